"""The tables of an analysis, and the folder that `fit --out` writes."""

import shlex
import warnings
from argparse import Namespace
from pathlib import Path

import pandas as pd

from bayesmix import report
from bayesmix.cli.analysis import Analysis
from bayesmix.cli.messages import tell
from bayesmix.cli.output import TABLES, result_files, write_table, write_workbook
from bayesmix.cli.prediction import OF_A_POSTERIOR, assigned_in_batches
from bayesmix.errors import FitWarning
from bayesmix.record.labelled import unused
from bayesmix.record.uncertainty import tabulate
from bayesmix.result.fit import Fit
from bayesmix.storage.atomic import replacing
from bayesmix.summaries.parameters.display import PROB
from bayesmix.text import listing


def tables(found: Analysis) -> dict[str, pd.DataFrame]:
    """Those that the analysis has, apart from the assignments, each with one line of column names."""
    fit = Fit(found.fit.record.on_held_rows)
    made = {"classes": fit.classification().sizes, "enumeration": found.enumeration, "predictors": found.predictors}
    if fit.record.parts:
        profiles = fit.profiles()
        made["profiles"] = pd.concat({name: profiles[name] for name in fit.record.classes}, names=["component"])
        if responses := [fit.record.modelled[part.columns[0]].name for part in fit.record.parts if part.effects]:
            effects = {response: fit.random_effects(response=response) for response in responses}
            made["random_effects"] = pd.concat(effects, axis="columns")
    made |= structure(fit) | {"invariance": found.invariance}
    if found.outcomes:
        parts = {name: own.means.reset_index().assign(p_value=own.p_value) for name, own in found.outcomes.items()}
        outcomes = pd.concat(parts, names=["outcome"]).droplevel(1)
        made["outcomes"] = outcomes.set_index(
            [name for name in ("component", "level") if name in outcomes], append=True
        )
    return {name: table for name in TABLES if (table := made.get(name)) is not None}


def structure(fit: Fit) -> dict[str, pd.DataFrame]:
    """The tables of known groups, of transitions and of units, where the model has them."""
    record, schema, made = fit.record, fit.record.binding.schema, {}
    if schema.by:
        sizes = tabulate(
            record, lambda at: record.reported(at)["pi_by_group"].swapaxes(1, 2).reshape(len(at.permutation), -1), PROB
        )
        names = [unused(schema.by.name, ["component"]), "component"]
        made["groups"] = sizes.set_axis(pd.MultiIndex.from_product([schema.known_groups, record.classes], names=names))
    if schema.links and schema.links.waves:
        made["transitions"] = fit.transitions()
    elif schema.links:
        made["units"] = fit.assignments(units=True).drop(columns=[] if fit.engine.has_posterior else OF_A_POSTERIOR)
    return made


def write(found: Analysis, options: Namespace) -> list[Path]:
    """The fit, which cost most, is written first. Returns the files."""
    paths = result_files(options)
    options.out.mkdir(parents=True, exist_ok=True)
    with replacing(paths["fit"]) as draft:  # --force has allowed it, whatever is there
        found.fit.save(draft)
    pieces = {"assignments": assigned_in_batches(found.fit, found.source) if found.source else [found.assignments]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # the report states them
        pieces |= {name: [table] for name, table in tables(found).items()}
        if options.format == "xlsx":
            write_workbook(pieces, paths["assignments"])
        else:
            for name, own in pieces.items():
                write_table(own, paths[name])
        with replacing(paths["report"]) as draft:
            shown = found.table if options.show_rows else None  # to give a table is to ask for its rows
            about = found.outcomes, found.predictors, options.show_rows, shown, PROB, found.selection, found.enumeration
            study = report.Study(found.shown.record, *about, command=shlex.join(["bayesmix", *options.words]))
            report.write(draft, study, Path(options.data).name)
    written = list(dict.fromkeys(paths[name] for name in ("fit", *pieces, "report")))
    tell(f"Wrote {listing([path.name for path in written], 10)} in {options.out}.")
    others = [
        path for name in ("assignments", *TABLES) for path in options.out.glob(f"{name}.*") if path not in written
    ]
    if others:
        tell(f"{listing(path.name for path in others)} in that folder did not come from this fit.")
    return written
