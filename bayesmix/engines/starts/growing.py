"""A quick search for an optimum with K + 1 components, from the clustering with K. The bootstrap makes hundreds."""

import numpy as np

from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.engines.starts.solutions import Evaluator
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

_MIN_STARTS, _N_FINISHED = 3, 2
_SHORT_CLIMB = 8
_POWER_STEPS = 4


def grow(density: Density, rows: Rows, labels: Array, rng: np.random.Generator, max_iter: int, tol: float) -> float:
    """The highest sound log-likelihood found by cutting each of the groups in `labels` [N] in two."""
    target, new = density.target, density.target.n_components - 1
    optimiser = Optimiser(density, rows.weight.sum(), 0.0, Progress(False))
    points, begun = target.embed(rows.fields), []
    for number in range(max(new, _MIN_STARTS)):
        guess, own = labels.astype(np.int32), np.flatnonzero(labels == number % new)
        guess[own[_halves(points[own], rows.weight[own], rng)]] = new
        begun.append(
            optimiser.climb(optimiser.from_labels(np.zeros(target.size), guess, rows.weight), _SHORT_CLIMB, tol)
        )
    leading = sorted(begun, key=lambda optimum: -np.nan_to_num(optimum.objective, nan=-np.inf))[:_N_FINISHED]
    evaluator = Evaluator(density, rows, has_prior=False, scale=1.0)
    found = [evaluator.examine(optimiser.climb(start.u, max_iter, tol), frozenset()) for start in leading]
    return max((one.objective for one in found if one and not one.optimum.collapsed), default=-np.inf)


def _halves(points: Array, weight: Array, rng: np.random.Generator) -> Array:
    """Which points lie on one side, along an axis that is near their longest and differs from start to start."""
    centred = points - weight @ points / (weight.sum() + 1e-300)
    direction = rng.normal(size=points.shape[1])
    for _ in range(_POWER_STEPS):
        direction = (centred @ direction * weight) @ centred
        direction /= np.linalg.norm(direction) + 1e-300
    return centred @ direction > 0
