"""Yes/no columns as diagnostic tests, with a class in place of a gold standard (Hui and Walter 1980)."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes import profiles

MEASURES = "sensitivity", "specificity", "ppv", "npv"


def accuracy(record: Record, diseased: Any, prob: float) -> pd.DataFrame:
    """The result of `Fit.accuracy`. All the other classes together are those without the condition."""
    record.binding.require_families("The accuracy of tests", "summary()")
    columns = [column.position for column in record.modelled if len(column.levels or ()) == 2]

    def tests(scorer: Scorer) -> list[profiles.Line]:
        return [line for line in profiles.lines(record, scorer, True, columns) if line.kind == profiles.PROBABILITY]

    if record.n_components < 2 or not (lines := tests(record.scorer.thinned(external.MAX_DRAWS))):
        raise ModelError(
            "Accuracy is that of yes/no columns in telling one class from the others. Fit two classes to such columns."
        )
    rates = np.mean([line.values.mean(0) for line in lines], 0)
    place = rates.argmax() if diseased is None else external.class_place(record, "diseased", diseased)
    ill = np.arange(record.n_components) == place

    def measures(scorer: Scorer) -> Array:
        sizes, positive = record.reported(scorer)["pi"], np.stack([line.values for line in tests(scorer)], 1)
        prevalence, true, false = (
            sizes[:, [place]],
            positive[..., place],
            (sizes[:, None] * positive)[..., ~ill].sum(-1),
        )
        healthy, found = sizes[:, ~ill].sum(1, keepdims=True), prevalence * true
        with np.errstate(invalid="ignore"):
            each = true, 1 - false / healthy, found / (found + false), (healthy - false) / (1 - found - false)
        return np.hstack([prevalence, np.stack(each, -1).reshape(len(sizes), -1)])

    table = tabulate(record, measures, prob)
    held = [[_is_fixed(record, line.item, k) for k in range(record.n_components)] for line in lines]
    by_test = np.array(held)
    fixed = np.column_stack([by_test[:, place], by_test[:, ~ill].all(1), np.zeros((len(lines), 2), bool)])
    names = [("all", "prevalence"), *((line.label, measure) for line in lines for measure in MEASURES)]
    table = table.assign(fixed=[False, *fixed.ravel()]).set_axis(
        pd.MultiIndex.from_tuples(names, names=["test", "measure"])
    )
    table.attrs["diseased"] = record.classes[place]
    return table


def _is_fixed(record: Record, test: str, k: int) -> bool:
    column = record.binding.schema.names.index(test)
    return all(part.all_held for part in record.parts if column in part.columns and k in part.components)
