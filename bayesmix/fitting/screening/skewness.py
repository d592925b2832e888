"""Whether skewed components could win, from the third moments within the Gaussian partitions. Each try is costly."""

import numpy as np

from bayesmix.fitting.screening.candidates import SKEWED, Candidate
from bayesmix.fitting.screening.trials import Screener
from bayesmix.runtime.numerics import Array

# Twice the gain in log-likelihood is n skewness^2 / 6 at first, and at most 0.37 n, which is a half-normal's.
_GAIN_FOR_SKEWNESS, _MOST_GAIN = 0.4, 0.4
_MAX_TRIES = 2


def worth_trying(screener: Screener, least: float) -> Candidate | None:
    """The skew-normal with the fewest components whose BIC might fall below `least`."""
    tried = {one.k for one in screener.trials if one.tails in SKEWED}
    if len(tried) >= _MAX_TRIES or screener.given.groups is not None:
        return None
    for symmetric in sorted(
        (one for one in screener.ranking() if one.k not in tried and one.given is None), key=lambda one: one.k
    ):
        options = screener.menu.suitable([symmetric._replace(tails="SkewNormal")] * (symmetric.tails != "LogNormal"))
        for skewed in (one for one in options if one.tails in SKEWED):  # it is not, in a table with no measurements
            (y, weight), trial = screener.measurements(skewed), screener.trials[symmetric]
            gain = sum(_gain(y, weight * own) for own in trial.solution.responsibilities)
            if trial.bic - gain + trial.design_effect * skewed.k * y.shape[1] * np.log(screener.n_rows) < least:
                return skewed
    return None


def _gain(y: Array, weight: Array) -> float:
    """From the skewness vector of Móri, Rohatgi and Székely (1994), less its size in normal rows."""
    seen, n_rows, size = ~np.isnan(y), weight.sum(), y.shape[1]
    centred = np.where(seen, y - weight @ np.nan_to_num(y) / (weight @ seen + 1e-300), 0.0)
    centred /= np.sqrt(weight @ centred**2 / n_rows) + 1e-300
    variances, axes = np.linalg.eigh(centred.T * weight @ centred / n_rows)
    white = centred @ axes / np.sqrt(np.maximum(variances, 1e-12))
    skewness = (weight * (white**2).sum(1)) @ white / n_rows
    return np.clip(_GAIN_FOR_SKEWNESS * (n_rows * skewness @ skewness - 2 * size * (size + 2)), 0, _MOST_GAIN * n_rows)
