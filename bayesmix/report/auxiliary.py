"""How the classes relate to other variables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesmix import plot
from bayesmix.data.rows import GATE
from bayesmix.report import markup
from bayesmix.report.figures import figure
from bayesmix.report.study import Study
from bayesmix.report.wording import class_title, counted, estimates, number, p_value, plain
from bayesmix.summaries.outcomes.distal import Distal
from bayesmix.summaries.outcomes.predictors import contrasts
from bayesmix.text import percent

_FIGURES = ["mean", "lower", "upper"]
_MAX_DIFFERENCES = 45  # every pair of ten classes


def outcomes(study: Study) -> Iterator[str]:
    for name, outcome in study.outcomes.items():
        yield markup.text("h3", name)
        yield from map(markup.note, outcome.doubts)
        alike = "are all alike in it" if outcome.survival is None else "all have the same hazard"
        test = f"Wald's test that the classes {alike} gives {p_value(outcome.p_value, 'p')}."
        yield markup.paragraph(test) if np.isfinite(outcome.p_value) else ""
        yield from _outcome(outcome)
        if outcome.coefficients is not None:
            yield _coefficients(outcome.coefficients)
        if outcome.survival is not None:
            yield figure("Each class's survival curve, corrected for classification error.", plot.survival, outcome)


def _outcome(outcome: Distal) -> Iterator[str]:
    means, differences = outcome.means, outcome.differences
    if "level" in means.index.names:
        levels, classes = means.index.unique("level"), means.index.unique("component")
        figures = means[_FIGURES].to_numpy().reshape(len(classes), len(levels), 3).swapaxes(0, 1)
        rows = ([plain(level), *estimates(own, ".2f")] for level, own in zip(levels, figures, strict=True))
        yield markup.table(outcome.description, ["Level", *map(class_title, classes)], rows)
        return
    cells = zip(map(class_title, means.index), estimates(means[_FIGURES].to_numpy()), strict=True)
    yield markup.table(outcome.description, ["Class", "Estimate"], cells)
    if len(differences) <= _MAX_DIFFERENCES:
        title, evidence = _evidence(differences)
        pairs = zip(differences.index, estimates(differences[_FIGURES].to_numpy()), evidence, strict=True)
        yield markup.table(
            f"The difference between each two classes, with {_intervals(differences)} and no allowance for the "
            "number of comparisons.",
            ["Class", "Less", "Difference", title],
            ([*map(class_title, pair), *figures] for pair, *figures in pairs),
            (0, 1),
        )


def _intervals(table: pd.DataFrame) -> str:
    return f"{percent(table.attrs['prob'])} intervals" if "prob" in table.attrs else "intervals"


def _ratios(table: pd.DataFrame, name: str) -> list[markup.Estimate | str]:
    figures = table[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()
    return [estimates(own[None], "#.3g" if abs(np.log(own[0] + 1e-300)) > 0.1 else ".3f")[0] for own in figures]


def _coefficients(table: pd.DataFrame) -> str:
    title, evidence = _evidence(table)
    columns: dict[str, Any] = {str(name).title(): table.index.get_level_values(name) for name in table.index.names}
    columns["Coefficient"] = [estimates(own[None])[0] for own in table[_FIGURES].to_numpy()]
    columns |= {
        name.replace("_", " ").capitalize(): _ratios(table, name)
        for name in ("odds_ratio", "hazard_ratio")
        if name in table
    }
    rows = zip(*columns.values(), evidence, strict=True)
    return markup.table(
        f"The regression's terms, with {_intervals(table)}.", [*columns, title], rows, range(table.index.nlevels)
    )


def _evidence(table: pd.DataFrame) -> tuple[str, list[str]]:
    """The title and the cells of a column that says how sure each sign is."""
    if "p_value" in table:
        return "p", list(map(p_value, table["p_value"]))
    return "P(above 0)", [number(share, ".2f") for share in table["p_positive"]]


def predictors(study: Study) -> Iterator[str]:
    if GATE in study.record.binding.schema.designs and study.record.n_components > 1:
        how = f"The covariates were part of the model. The intervals are {study.interval}s."
        yield _odds(
            study,
            contrasts(study.titled, None if study.reference is None else class_title(study.reference), study.prob),
            how,
        )
        caption = "Each class's probability along a covariate, with any other at its middle."
        yield figure(caption, plot.class_probability, study.titled, prob=study.prob)
    if (table := study.predictors) is not None:
        how = "The covariates played no part in finding the classes, and classification error is allowed for."
        if "n_rows" in table:
            how += f" It is from the {counted(table['n_rows'].iloc[0], study.noun)} with every covariate."
        how += f" It gives {_intervals(table)}."
        yield _odds(study, table, how)


def _odds(study: Study, table: pd.DataFrame, how: str) -> str:
    classes = list(map(class_title, table.index.get_level_values("component")))
    (reference,) = set(study.titles) - set(classes)
    title, evidence = _evidence(table)
    columns = (
        [name if place == 0 or name != classes[place - 1] else "" for place, name in enumerate(classes)],
        table.index.get_level_values("term"),
        [estimates(own[None])[0] for own in table[_FIGURES].to_numpy()],
        _ratios(table, "odds_ratio"),
        evidence,
    )
    return markup.table(
        f"The odds of each class against {reference}, by multinomial logistic regression. {how}",
        ["Class", "Term", "Log odds", "Odds ratio", title],
        zip(*columns, strict=True),
        (0, 1),
    )
