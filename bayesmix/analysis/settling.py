"""Whether the start search settled on its best optimum, judged from the optima that a fit holds."""

import numpy as np

from bayesmix.engines.base import Optimum
from bayesmix.runtime.numerics import Array

_DISTINCT = 0.01  # the share of the rows that a rival must cluster differently
_NEAR_GAP, _NEAR_ERRORS = 5.0, 3.0  # nats, and standard errors
_RUGGED = 4  # with this many rivals, one start's luck says little, however far they trail
_MAX_DRAWS = 200


def unsettled_rivals(optima: tuple[Optimum, ...]) -> list[Optimum]:
    """The next best optima that cluster differently, if only one start reached the best. Otherwise none."""
    if not optima:
        return []
    reported, highest = optima[0], min(optima, key=lambda optimum: (optimum.collapsed, -optimum.objective))
    if reported.starts > 1 or highest.starts > 1:
        return []
    rivals = [rival for rival in optima[1:] if rival.moved > _DISTINCT]
    if len(rivals) > 1 and all(optimum.starts == 1 for optimum in optima):  # no two starts agreed on anything
        return rivals
    rivals = [rival for rival in rivals if rival.collapsed == reported.collapsed]
    if len(rivals) >= _RUGGED:
        return rivals
    return [r for r in rivals if reported.objective - r.objective < _NEAR_GAP + _NEAR_ERRORS * r.gap_se]


def reach_of_draws(responsibilities: Array, weight: Array) -> float:
    """The largest share of rows that two relabelled draws [S, K, N] far apart in the run cluster differently."""
    kept = responsibilities[:: max(1, len(responsibilities) // _MAX_DRAWS)]
    differences = np.abs(kept - np.roll(kept, len(kept) // 2, 0)).sum(1)
    return float((differences @ weight).max() / weight.sum() / 2)
