"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024), from ArviZ."""

import numpy as np

from bayesmix.findings import thresholds
from bayesmix.runtime.numerics import Array


def good_k(n_draws: int) -> float:
    """The highest Pareto k at which this many draws give a reliable estimate, as in ArviZ."""
    return min(1 - 1 / float(np.log10(max(n_draws, 2))), thresholds.MAX_PARETO_K)


def smooth(log_ratios: Array) -> tuple[Array, Array]:
    """Normalised log weights [rows, S] and the Pareto k [rows] of each row of log importance ratios."""
    from arviz_stats.base import array_stats  # slow to import, and not every fit needs it

    log_weights, pareto_k = np.empty_like(log_ratios), np.empty(len(log_ratios))
    for row, ratios in enumerate(log_ratios):
        try:
            with np.errstate(all="ignore"):
                log_weights[row], pareto_k[row] = array_stats.psislw(-ratios)
        except ValueError:  # no tail to fit: the largest ratios are equal, or there are too few draws
            log_weights[row] = np.nan
        if np.isnan(log_weights[row]).any():  # also where one ratio dwarfs the rest
            log_weights[row], pareto_k[row] = ratios - np.logaddexp.reduce(ratios), np.nan
        if not np.isfinite(pareto_k[row]):
            pareto_k[row] = 0.0 if np.ptp(ratios) < 1e-3 else np.inf
    return log_weights, pareto_k


def efficiency(log_weights: Array) -> float:
    """The effective sample size of normalised log weights [S], as a share of S."""
    return float(1 / (len(log_weights) * np.exp(2 * log_weights).sum()))


def resample(log_weights: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Positions [n_draws] in proportion to normalised log weights [S], in random order.

    The draw is systematic, so a position is repeated only if its weight is above 1 / n_draws.
    """
    ends = np.cumsum(np.exp(log_weights))
    return rng.permutation(np.searchsorted(ends, ends[-1] * (np.arange(n_draws) + rng.random()) / n_draws))
