"""Yes/no columns as diagnostic tests, with a class in place of a gold standard (Hui and Walter 1980)."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError, warn
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes import profiles
from bayesmix.text import class_listing, either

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
    named = None if diseased is None else external.class_place(record, "diseased", diseased)

    def positives(scorer: Scorer) -> tuple[Array, Array]:
        """[S, tests, K], and a mask [S, K] of the diseased. Unlike classes may trade roles from one mode to another."""
        positive = np.stack([line.values for line in tests(scorer)], 1)
        places = positive.mean(1).argmax(1) if named is None else np.full(len(positive), named)
        return positive, np.arange(record.n_components) == places[:, None]

    def measures(scorer: Scorer) -> Array:
        sizes, (positive, ill) = record.reported(scorer)["pi"], positives(scorer)
        prevalence, healthy = ((sizes * own).sum(1, keepdims=True) for own in (ill, ~ill))
        true, false = ((positive * own[:, None]).sum(-1) for own in (ill, sizes * ~ill))
        found, cleared = prevalence * true, np.maximum(healthy - false, 0)
        with np.errstate(invalid="ignore"):
            each = true, cleared / healthy, found / (found + false), cleared / (cleared + prevalence - found)
        return np.hstack([prevalence, np.stack(each, -1).reshape(len(sizes), -1)])

    place = int(positives(record.scorer.thinned(external.MAX_DRAWS))[1].sum(0).argmax())
    ill = np.arange(record.n_components) == place
    table = tabulate(record, measures, prob)
    held = [[_is_fixed(record, line.item, k) for k in range(record.n_components)] for line in lines]
    by_test = np.array(held)
    fixed = np.column_stack([by_test[:, place], by_test[:, ~ill].all(1), np.zeros((len(lines), 2), bool)])
    names = [("all", "prevalence"), *((line.label, measure) for line in lines for measure in MEASURES)]
    table = table.assign(fixed=[False, *fixed.ravel()]).set_axis(
        pd.MultiIndex.from_tuples(names, names=["test", "measure"])
    )
    linked = (part for part in record.parts if part.family.joint and len({*part.columns} & {*columns}) > 1)
    dependent = [record.classes[k] for k in sorted({k for part in linked for k in part.components})]
    table.attrs |= {"diseased": record.classes[place], "dependent": dependent}
    if named is None and dependent and record.classes[place] not in dependent:
        prior = 'a prior such as Bernoulli(priors={"mu": Beta(1, 4)}) in the other class, or labels='
        warn(
            f"The tests depend on each other only in component {class_listing(dependent)}, which the data does not "
            f"make the diseased one. To have them depend among the diseased, fit with {either(prior, '--labels')} for "
            f"patients whose state is known. If this is what you meant, name the diseased class, as in "
            f"{either(f'diseased={record.classes[place]!r}', f'--accuracy {place}')}."
        )
    return table


def _is_fixed(record: Record, test: str, k: int) -> bool:
    column = record.binding.schema.names.index(test)
    return all(part.all_held for part in record.parts if column in part.columns and k in part.components)
