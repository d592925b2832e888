"""How well the rows can be classified, in the tables that latent class papers report."""

import html
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from bayesmix.analysis.assignments import entropy
from bayesmix.engines.scoring import Scorer
from bayesmix.glossary import with_mass
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.notebook import for_notebook


@dataclass(frozen=True, repr=False, eq=False)
class Classification:
    """The result of `Fit.classification`. A row is assigned to its most probable class.

    Attributes
    ----------
    entropy : float
        The relative entropy, 1 - mean_n H(r_n) / log K: 1 if every row is certain, 0 if none is, and NaN for one class.
    sizes : DataFrame
        Each class's share of the population, as `mean`, `sd`, `lower` and `upper`; the `expected` number of the rows
        in it; and the number `assigned` to it.
    mean_probabilities : DataFrame
        P(true class | assigned class), with a row for each assigned class.
    errors : DataFrame
        P(assigned class | true class), with a row for each true class.
    weights : DataFrame
        Each row's BCH weight in each class, for a model of an outcome in other software: enter every row once in each
        class with that weight, and take errors that are robust to the row's repeats. They add up to 1, and some are
        negative.
    """

    entropy: float
    sizes: pd.DataFrame
    mean_probabilities: pd.DataFrame
    errors: pd.DataFrame
    assigned: pd.Series  # the position of each row's class

    @cached_property
    def weights(self) -> pd.DataFrame:
        inverse = np.linalg.pinv(self.errors.fillna(0).to_numpy())
        return pd.DataFrame(inverse[self.assigned], self.assigned.index, self.sizes.index)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {
            f"Relative entropy {self.entropy:.3f}. Class sizes": self.sizes.round(3).round({"expected": 1}),
            "Mean probability of each class, by assigned class": self.mean_probabilities.round(3),
            "Probability of each assignment, by true class": self.errors.round(3),
        }

    def __repr__(self) -> str:
        return "\n\n".join(f"{caption}\n{table.to_string()}" for caption, table in self._tables().items())

    def _repr_html_(self) -> str:
        parts = (f"<p>{html.escape(caption)}</p>{table.to_html(border=0)}" for caption, table in self._tables().items())
        return for_notebook(*parts)


def relative_entropy(probabilities: Array, weight: Array) -> float:
    if (n_classes := probabilities.shape[1]) == 1:
        return np.nan
    return float(1 - np.average(entropy(probabilities, 1), weights=weight) / np.log(n_classes))


def class_sizes(record: Record, scorer: Scorer) -> Array:
    """[S, K]. For a program that doesn't report them, they are the mean responsibilities."""
    if record.binding.has_pi:
        return record.reported(scorer)["pi"]
    return np.array([np.average(table, 0, record.counted.weight) for table in external.each_draw(scorer, record.rows)])


def classification(record: Record, prob: float) -> Classification:
    probabilities, weight = record.probabilities(), record.counted.weight
    assigned = np.eye(record.n_components)[probabilities.argmax(1)] * weight[:, None]
    joint = assigned.T @ probabilities  # [assigned, true]
    sizes = tabulate(record, partial(class_sizes, record), prob).set_axis(pd.Index(record.classes, name="component"))

    def conditional(table: Array, given: str, of: str) -> pd.DataFrame:
        frame = pd.DataFrame(table, pd.Index(record.classes, name=given), pd.Index(record.classes, name=of))
        return frame.div(frame.sum(axis=1), axis=0)

    return Classification(
        entropy=relative_entropy(probabilities, weight),
        sizes=with_mass(sizes.assign(expected=joint.sum(0), assigned=joint.sum(1).round().astype(int)), prob),
        mean_probabilities=conditional(joint, "assigned", "true"),
        errors=conditional(joint.T, "true", "assigned"),
        assigned=pd.Series(probabilities.argmax(1), record.rows.index),
    )
