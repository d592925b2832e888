"""The tables of an analysis, and the folder that `fit --out` writes."""

import shlex
import warnings
from argparse import Namespace
from pathlib import Path

import pandas as pd

from bayesmix import report
from bayesmix.cli.analysis import Analysis
from bayesmix.cli.messages import tell
from bayesmix.cli.output import TABLES, result_files, with_interval, write_table, write_workbook
from bayesmix.cli.prediction import OF_A_POSTERIOR, assigned_in_batches
from bayesmix.errors import FitWarning
from bayesmix.record.labelled import unused
from bayesmix.record.uncertainty import tabulate
from bayesmix.result.fit import Fit
from bayesmix.storage.atomic import replacing
from bayesmix.summaries.outcomes.distal import Distal
from bayesmix.summaries.regression.survival import event_columns
from bayesmix.text import listing


def tables(found: Analysis, with_weights: bool = False) -> dict[str, pd.DataFrame]:
    """Those that the analysis has, apart from the assignments, each with one line of column names."""
    fit, prob = Fit(found.fit.record.on_held_rows), found.prob
    quality = fit.classification(prob=prob)
    made = {"classes": quality.sizes, "parameters": fit.summary(prob=prob).rename_axis("parameter")}
    made |= {
        name: getattr(found, name) for name in ("enumeration", "predictors", "contrasts", "accuracy", "invariance")
    }
    if fit.record.parts:
        made["profiles"] = _by_component(fit.profiles(prob=prob))
        made |= _of_regressions(fit, prob)
    if found.goodness:
        made |= {"goodness": found.goodness.table, "patterns": found.goodness.patterns}
    if with_weights and fit.record.n_components > 1 and not (found.source or fit.record.binding.schema.links):
        made["bch_weights"] = quality.weights.add_prefix("weight_")
    made |= structure(fit, prob) | _of_outcomes(found.outcomes)
    if times := event_columns(fit.record):
        curves = {own.name: fit.survival(response=own.name, prob=prob) for own in times}
        made["fitted_survival"] = pd.concat(curves, names=["response"])
    return {name: with_interval(table, prob) for name in TABLES if (table := made.get(name)) is not None}


def _by_component(table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat({name: table[name] for name in table.columns.unique(0)}, names=["component"])


def _of_regressions(fit: Fit, prob: float) -> dict[str, pd.DataFrame]:
    """Each subject's effects, and each class's curve along the first number of its formula."""
    record, effects, curves = fit.record, {}, {}
    times = [own.name for own in event_columns(record) if own.name in record.binding.schema.recording.per_subject]
    for response, part in {
        record.modelled[own.columns[0]].name: own for own in record.parts if own.is_regression
    }.items():
        if part.effects:
            effects[response] = fit.random_effects(response=response, prob=prob)
        if (covariates := record.binding.schema.covariates_of(part.field)) and response not in times:
            along = min(covariates, key=lambda column: not (column.levels is None or column.ordered)).name
            table = fit.predict_response(along=along, by_component=True, response=response, prob=prob)
            curves[response, along] = _by_component(table.rename_axis("value"))
    made = {"random_effects": pd.concat(effects, axis="columns")} if effects else {}
    return made | ({"curves": pd.concat(curves, names=["response", "along"])} if curves else {})


def _of_outcomes(outcomes: dict[str, Distal]) -> dict[str, pd.DataFrame]:
    each = {
        "outcomes": {name: own.means.assign(p_value=own.p_value) for name, own in outcomes.items()},
        "outcome_differences": {name: own.differences for name, own in outcomes.items()},
        "outcome_coefficients": {name: own.coefficients for name, own in outcomes.items()},
        "survival": {name: own.survival for name, own in outcomes.items()},
    }
    made = {}
    for title, tables in each.items():
        if known := {name: table for name, table in tables.items() if table is not None}:
            keys = list(dict.fromkeys(key for table in known.values() for key in table.index.names))
            joined = pd.concat({name: table.reset_index() for name, table in known.items()}, names=["outcome"])
            made[title] = joined.droplevel(1).set_index(keys, append=True)
    return made


def structure(fit: Fit, prob: float) -> dict[str, pd.DataFrame]:
    """The tables of known groups, of transitions and of units, where the model has them."""
    record, schema, made = fit.record, fit.record.binding.schema, {}
    if schema.by:
        sizes = tabulate(
            record, lambda at: record.reported(at)["pi_by_group"].swapaxes(1, 2).reshape(len(at.permutation), -1), prob
        )
        names = [unused(schema.by.name, ["component"]), "component"]
        made["groups"] = sizes.set_axis(pd.MultiIndex.from_product([schema.known_groups, record.classes], names=names))
    if schema.links and schema.links.waves:
        made["transitions"] = fit.transitions(prob=prob)
    elif schema.links:
        made["units"] = fit.assignments(prob=prob, units=True).drop(
            columns=[] if fit.engine.has_posterior else OF_A_POSTERIOR
        )
    return made


def write(found: Analysis, options: Namespace) -> list[Path]:
    """The fit, which cost most, is written first. Returns the files."""
    paths = result_files(options)
    options.out.mkdir(parents=True, exist_ok=True)
    with replacing(paths["fit"]) as draft:  # --force has allowed it, whatever is there
        found.fit.save(draft)
    pieces = {
        "assignments": assigned_in_batches(found.fit, found.source, found.prob) if found.source else [found.assignments]
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # the report states them
        pieces |= {name: [table] for name, table in tables(found, with_weights=True).items()}
        if options.format == "xlsx":
            write_workbook(pieces, paths["assignments"])
        else:
            for name, own in pieces.items():
                write_table(own, paths[name])
        with replacing(paths["report"]) as draft:
            shown = found.table if options.show_rows else None  # to give a table is to ask for its rows
            about = (
                found.outcomes,
                found.predictors,
                options.show_rows,
                shown,
                found.prob,
                found.selection,
                found.enumeration,
            )
            study = report.Study(
                found.shown.record,
                *about,
                found.accuracy,
                found.reference,
                command=shlex.join(["bayesmix", *options.words]),
            )
            report.write(draft, study, Path(options.data).name)
    written = list(dict.fromkeys(paths[name] for name in ("fit", *pieces, "report")))
    tell(f"Wrote {listing([path.name for path in written], 20)} in {options.out}.")
    others = [
        path for name in ("assignments", *TABLES) for path in options.out.glob(f"{name}.*") if path not in written
    ]
    if others:
        tell(f"{listing(path.name for path in others)} in that folder did not come from this fit.")
    return written
