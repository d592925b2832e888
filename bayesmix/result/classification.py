"""How well the rows can be classified, in the tables that latent class papers report."""

import html
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesmix.analysis.assignments import entropy
from bayesmix.analysis.scoring import Scorer
from bayesmix.result import external
from bayesmix.result.record import Record
from bayesmix.result.uncertainty import reported, uncertainty
from bayesmix.runtime.numerics import Array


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
    """

    entropy: float
    sizes: pd.DataFrame
    mean_probabilities: pd.DataFrame
    errors: pd.DataFrame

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
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def mean_responsibilities(record: Record) -> Array:
    """[N, K] of the rows that the fit holds."""
    return record.reduce(record.rows, lambda responsibilities, _: (responsibilities.mean(0).T,))[0]


def relative_entropy(probabilities: Array, weight: Array) -> float:
    n_classes = probabilities.shape[1]
    return (
        float(1 - np.average(entropy(probabilities, 1), weights=weight) / np.log(n_classes))
        if n_classes > 1
        else np.nan
    )


def classification(record: Record, prob: float) -> Classification:
    probabilities, weight = mean_responsibilities(record), record.counted.weight
    assigned = np.eye(record.n_components)[probabilities.argmax(1)] * weight[:, None]
    joint = assigned.T @ probabilities  # [assigned, true]
    has_pi = "pi" in record.binding.variables and record.binding.variables["pi"].dims == ("component",)

    def shares(scorer: Scorer) -> Array:
        if has_pi:
            return reported(record, scorer)["pi"]
        return np.array([weight @ own / weight.sum() for own in external.each_draw(scorer, record.rows)])

    with record.computing():
        sizes = uncertainty(record).table(shares, prob).set_axis(pd.Index(record.classes, name="component"))

    def conditional(table: Array, given: str, of: str) -> pd.DataFrame:
        frame = pd.DataFrame(table, pd.Index(record.classes, name=given), pd.Index(record.classes, name=of))
        return frame.div(frame.sum(axis=1), axis=0)

    return Classification(
        entropy=relative_entropy(probabilities, weight),
        sizes=sizes.assign(expected=joint.sum(0), assigned=joint.sum(1).round().astype(int)),
        mean_probabilities=conditional(joint, "assigned", "true"),
        errors=conditional(joint.T, "true", "assigned"),
    )
