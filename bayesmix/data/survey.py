"""How a sample was drawn: with unequal chances, within strata, and in clusters."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.column import as_numbers, distinct, locate
from bayesmix.data.groups import Subjects
from bayesmix.data.schema import require_columns
from bayesmix.errors import DataError, ModelError
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing, row_listing


@dataclass(frozen=True)
class Survey:
    """A sampling design, for `bm.fit(..., survey=)`. Its columns are not clustered on.

    Each row's log-likelihood is multiplied by its weight, after the weights are scaled to a mean of 1. Standard errors
    and the posterior's spread then come from the design's sandwich variance, with clusters drawn with replacement.
    AIC, BIC and ICL allow for the design effect. `Survey()` with no arguments asks only for the sandwich errors of
    independent rows, which are Mplus's MLR, and may go with `sample_weight`.

    Parameters
    ----------
    weights : str, optional
        The column of sampling weights, on any scale. A weight of 0 puts a row outside the population of interest and
        keeps it in the design. By default all are equal.
    strata : str, optional
        The column of strata, each of which needs two clusters or more.
    clusters : str, optional
        The column of primary sampling units, which may be numbered afresh in each stratum. By default each row is one.

    Examples
    --------
    >>> geyser = bm.datasets.faithful().assign(w=np.tile([1, 3], 136), day=np.arange(272) // 8)
    >>> fit = bm.fit(bm.Mixture(2), geyser, "em", survey=bm.Survey("w", clusters="day"), progress=False)
    >>> fit.summary("pi")[["mean", "sd"]].round(2).iloc[0].tolist()
    [0.69, 0.03]
    """

    weights: str | None = None
    strata: str | None = None
    clusters: str | None = None

    def __post_init__(self) -> None:
        for role, name in vars(self).items():
            if not isinstance(name, str | None):
                raise ModelError(
                    f"A Survey's {role} must be the name of a column, not a {type(name).__name__}. Add it to the table."
                )

    @property
    def columns(self) -> list[str]:
        """The names of those that it reads."""
        return list(dict.fromkeys(name for name in vars(self).values() if name is not None))


class Sampling(NamedTuple):
    """A `Survey` that has met its rows. Clusters are numbered from 0, across the strata."""

    survey: Survey
    cluster: Array  # [N]
    stratum: Array  # [clusters]
    adjusted_criteria: bool = True  # False in a fit that was saved when AIC, BIC and ICL left out the design

    @classmethod
    def of(cls, survey: Survey, table: pd.DataFrame, subjects: Subjects | None) -> Self:
        """Refuses a design whose variance can't be estimated."""
        n_rows = len(subjects.index if subjects else table)
        strata = np.zeros(n_rows, int) if survey.strata is None else _codes(table[survey.strata], subjects)
        units = np.arange(n_rows) if survey.clusters is None else _codes(table[survey.clusters], subjects)
        _, first, cluster = np.unique(strata * n_rows + units, return_index=True, return_inverse=True)
        if (lone := np.bincount(strata[first]) < 2).any():
            where = "The sample"
            if survey.strata is not None:
                where = f"Stratum {listing(table[survey.strata].unique()[lone])} of column {survey.strata!r}"
            raise DataError(
                f"{where} has only one sampling unit, so its variance can't be estimated. Merge it with a similar "
                "stratum, or check the column of clusters."
            )
        return cls(survey, cluster, strata[first])

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.stratum) - len(set(self.stratum.tolist()))

    def take(self, positions: Array) -> Self:
        """The design of some of the rows. Clusters that are left without a row stay in it."""
        return self._replace(cluster=self.cluster[positions])

    def is_simple(self, weight: Array) -> bool:
        """Whether the rows that have a weight [N] all have the same one, and no two share a cluster."""
        return bool(np.ptp(weight[weight > 0]) == 0 and np.bincount(self.cluster[weight > 0]).max() == 1)

    def covariance(self, terms: Array) -> Array:
        """Of the total of the rows' weighted terms [N, P], over samples drawn in this way.

        V = sum_h n_h / (n_h - 1) sum_c (t_hc - mean_c t_hc) (t_hc - mean_c t_hc)', for cluster totals t
        """
        totals, sizes = _totals(self.cluster, len(self.stratum), terms), np.bincount(self.stratum)[:, None]
        centred = totals - (_totals(self.stratum, len(sizes), totals) / sizes)[self.stratum]
        return (centred * (sizes / (sizes - 1))[self.stratum]).T @ centred


def covariance_of_total(terms: Array, weight: Array, sampling: Sampling | None) -> Array:
    """Of sum_n weight_n terms_n [N, P], which is near 0. Without a design, the weights count independent rows."""
    weighted = terms * weight[:, None]
    return weighted.T @ terms if sampling is None else sampling.covariance(weighted)


def survey_weights(survey: Survey, table: pd.DataFrame) -> Array:
    """The weight of each of the table's rows, on the user's scale."""
    require_columns(table, survey.columns)
    if survey.weights is None:
        return np.ones(len(table))
    cells = table[survey.weights]
    weight = as_numbers(cells)
    if (bad := ~(weight >= 0)).any():
        raise DataError(f"{locate(cells, bad)}, and a survey weight is a number from 0 up. Use 0 to leave a row out.")
    if not weight.any():
        raise DataError(f"Column {survey.weights!r} is 0 in every row. Give some rows a positive weight.")
    return weight / weight.max()


def with_mean_one(weight: Array) -> Array:
    """Sampling weights, scaled to add up to the number of rows that have one."""
    return weight * np.count_nonzero(weight) / weight.sum()


def _codes(cells: pd.Series, subjects: Subjects | None) -> Array:
    if (blank := ~cells.isin(distinct(cells)).to_numpy()).any():
        raise DataError(
            f"The design column {cells.name!r} is missing in row {row_listing(cells.index[blank])}. Fill it."
        )
    codes = pd.factorize(cells)[0]
    remedy = "A subject is sampled once, so give it one value."
    return codes if subjects is None else subjects.one_each(f"Column {cells.name!r}", codes, remedy)


def _totals(group: Array, n_groups: int, values: Array) -> Array:
    return sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (n_groups, len(group))) @ values
