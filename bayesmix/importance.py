"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024), from ArviZ."""

import numpy as np

from bayesmix.numerics import Array

GOOD_K = 0.7


def smooth(log_ratios: Array) -> tuple[Array, Array]:
    """Normalised log weights [rows, S] and the Pareto k [rows] of each row of log importance ratios."""
    from arviz_stats.base import array_stats  # slow to import, and not every fit needs it

    log_weights, pareto_k = np.empty_like(log_ratios), np.empty(len(log_ratios))
    for row, ratios in enumerate(log_ratios):
        try:
            with np.errstate(all="ignore"):
                log_weights[row], pareto_k[row] = array_stats.psislw(-ratios)
        except ValueError:  # no tail to fit: the largest ratios are equal, or there are too few draws
            log_weights[row] = ratios - np.logaddexp.reduce(ratios)
            pareto_k[row] = np.nan
        if not np.isfinite(pareto_k[row]):
            pareto_k[row] = 0.0 if np.ptp(ratios) < 1e-3 else np.inf
    return log_weights, pareto_k
