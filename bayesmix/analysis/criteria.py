"""Estimates of how well a fit predicts new rows, from the likelihood with z summed out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesmix.data.survey import Sampling
from bayesmix.engines.importance import smooth
from bayesmix.findings import thresholds
from bayesmix.runtime.numerics import Array


@dataclass(frozen=True, repr=False, eq=False)
class Elpd:
    """Expected log predictive density; higher is better. Arrays have one entry for each row in `index`.

    `elpd_i` is for one copy of a row, and `weight` says how many copies the totals count.
    `pareto_k` is 0 in a row that was refitted. Where the rows are a subsample, `offset` corrects their total by
    what is known of all rows, and `subsampling_se` is the error that is left. `good_k` is the highest Pareto k
    that its number of draws can be trusted at.
    """

    method: str
    index: pd.Index
    elpd_i: Array
    p_i: Array
    weight: Array
    pareto_k: Array | None = None
    offset: float = 0.0
    subsampling_se: float = 0.0
    good_k: float = thresholds.MAX_PARETO_K

    @property
    def elpd(self) -> float:
        return total(self.elpd_i, self.weight) + self.offset

    @property
    def se(self) -> float:
        return standard_error(self.elpd_i, self.weight)

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return total(self.p_i, self.weight)

    @property
    def doubtful(self) -> Array:
        """Positions of the rows whose Pareto k is too high for their estimate to be trusted."""
        if self.pareto_k is None:
            return np.zeros(0, int)
        # Under 10 draws the limit is negative, and a row that was refitted is exact all the same.
        return np.flatnonzero(~(self.pareto_k <= self.good_k) & (self.pareto_k != 0) & (self.weight > 0))

    def __repr__(self) -> str:
        doubts = f"; Pareto k above {self.good_k:.2g} in {len(self.doubtful)} row(s)" if len(self.doubtful) else ""
        sampled = ""
        if self.subsampling_se:
            sampled = f", subsampling se {self.subsampling_se:.1f} from {len(self.index):,} rows"
        return f"elpd_{self.method} = {self.elpd:.1f} (se {self.se:.1f}{sampled}), p = {self.p:.1f}{doubts}"


def total(per_row: Array, weight: Array) -> float:
    return float(per_row[weight > 0] @ weight[weight > 0])


def standard_error(per_row: Array, weight: Array, sampling: Sampling | None = None) -> float:
    """Of the total: under the design, or without one as if each row were written out `weight` times."""
    n_rows = weight.sum()
    if sampling is not None:
        centred = np.where(weight > 0, per_row - total(per_row, weight) / n_rows, 0)
        return float(np.sqrt(sampling.covariance((weight * centred)[:, None]).item()))
    squares = total((per_row - total(per_row, weight) / n_rows) ** 2, weight)
    return float(np.sqrt(n_rows * squares / (n_rows - 1))) if n_rows > 1 else np.nan


def _log_sum_exp(values: Array, axis: int) -> Array:
    """SciPy's, which also handles signs and weights, would take a third of LOO's time."""
    largest = np.nan_to_num(values.max(axis, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - largest).sum(axis)) + largest.squeeze(axis)


def log_mean_density(log_likelihood: Array) -> Array:
    """log mean_s p(y_n | theta_s) for log-likelihoods [S, N]."""
    return _log_sum_exp(log_likelihood, 0) - np.log(len(log_likelihood))


def loo_terms(
    log_likelihood: Array, log_correction: Array | float = 0.0, power: Array | float = 1.0
) -> tuple[Array, Array, Array]:
    """elpd_i, p_i and Pareto k by PSIS-LOO, for log-likelihoods [S, N].

    For draws from an approximation q, `log_correction` [S] is log p(theta, y) - log q(theta)
    (Magnusson, Andersen, Jonasson and Vehtari 2019). `power` [N] is how much of each row is left out.
    """
    by_row = np.ascontiguousarray(log_likelihood.T)
    log_weights, pareto_k = smooth(log_correction - np.reshape(power, (-1, 1)) * by_row)
    elpd = _log_sum_exp(log_weights + by_row, 1)
    return elpd, log_mean_density(log_likelihood) - elpd, pareto_k


def waic_terms(log_likelihood: Array) -> tuple[Array, Array]:
    """elpd_i and p_i by WAIC, for log-likelihoods [S, N]."""
    penalty = log_likelihood.var(0, ddof=1)
    return log_mean_density(log_likelihood) - penalty, penalty
