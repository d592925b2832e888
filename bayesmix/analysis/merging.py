"""Join components that are parts of one cluster, as when a skewed or curved cluster takes several Gaussians.

Each component has a peak, the mixture's log density at its centre. Two that touch have a saddle, the lowest log
density on the best path between their centres. The valley between two groups is their lower peak less their highest
saddle, so a broad component that touches two clusters joins one, and is no bridge (Chazal and others 2013).
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import isotonic_regression
from scipy.special import expit

from bayesmix.runtime.numerics import Array

# Nats. Gaussians laid along a flat density leave ripples of up to about 0.6. A deep valley is beyond those, with
# half the density of its lower peak, as like normals have at 3.3 sd apart. A shallow one counts if the rows show it.
DEEP, SHALLOW = float(np.log(2)), 0.05
_PRIOR_LOG_ODDS = -1.5  # that it is real. The fit was tuned to these rows, which gives a ripple up to so much evidence
# With fewer rows than this for each column and one more, a peak may be the tightest of many chance clumps. A posterior
# allows for that. Under a point estimate its valley must be deeper by so many standard errors of its height.
_FEW_ROWS, _CLUMP_ERRORS = 3, 4.0
# An overlap; like normals have it at 4.4 sd apart. In many columns a narrow component within a wide one makes no
# valley, and yet their rows lie in different shells.
TOUCHING = 0.02
_N_POINTS, _N_FINE_POINTS = 17, 200  # on a path
_MAX_LOG_ODDS = 14.0
_RIDGE = 1e-6  # of a column's variance
_TIE = 1e-3  # nats for each unit of overlap, which decides between equal valleys
_NO_PATH = 1e6  # nats


class Grouping(NamedTuple):
    """Components in named groups. `word` is what a group is called."""

    members: list[tuple[int, ...]]
    names: list[Any]
    word: str = "cluster"

    @classmethod
    def of_components(cls, names: list[Any]) -> Self:
        return cls([(k,) for k in range(len(names))], names, "component")

    def summed(self, values: Array, axis: int) -> Array:
        """From a value for each component along `axis` to each group's total."""
        if self.members == [(k,) for k in range(values.shape[axis])]:
            return values
        return np.stack([values.take(own, axis).sum(axis) for own in self.members], axis)


class Step(NamedTuple):
    """The joining of two groups of components."""

    first: tuple[int, ...]
    second: tuple[int, ...]
    overlap: float
    valley: float


def overlaps(shared: Array) -> Array:
    """The share of the smaller one's rows that the posterior would give to the other, from sum_n r_na r_nb [K, K]."""
    smaller = np.minimum.outer(shared.sum(1), shared.sum(1))
    return np.divide(shared, smaller, out=np.ones(shared.shape), where=smaller > 0)


def moments(y: Array, members: Array) -> tuple[Array, Array]:
    """The mean [D] and covariance [D, D] of rows y [N, D] with weights `members` [N]. A gap counts at the mean."""
    weight = (members + 1e-100)[:, None] * ~np.isnan(y)
    mean = (weight * np.nan_to_num(y)).sum(0) / weight.sum(0)
    deviations = np.nan_to_num(y - mean) * np.sqrt(weight / weight.sum(0))
    return mean, deviations.T @ deviations


def paths(start: Array, a: Array, end: Array, b: Array) -> Array:
    """Two ways [2, T, D] between components with these centres [D] and covariances [D, D].

    Between two normals or t's the best is the ridgeline (Ray and Lindsay 2005). The other is straight, and so stays
    within any family's support.
    """
    return np.array([_ridgeline(start, end, a, b), np.linspace(start, end, _N_POINTS)])


def steadied(y: Array, covariance: Array) -> Array:
    """The covariance of some of the rows y [N, D], which may be too few or too alike, made positive definite."""
    return covariance + np.diag(_RIDGE * np.nanvar(y, 0) + 1e-300)


def _ridgeline(start: Array, end: Array, a: Array, b: Array) -> Array:
    """[T, D], evenly spaced, of the points that maximise (1 - w) log N(x; start, a) + w log N(x; end, b)."""
    share, axes = eigh(a, a + b)  # along these axes the variances are share and 1 - share
    share, distance = share.clip(1e-12, 1 - 1e-12), (end - start) @ axes
    log_odds = np.r_[-np.inf, np.linspace(-_MAX_LOG_ODDS, _MAX_LOG_ODDS, _N_FINE_POINTS), np.inf]
    fine = expit(log_odds[:, None] + np.log(share / (1 - share))) * distance
    length = np.r_[0, np.linalg.norm(np.diff(fine, axis=0), axis=1).cumsum()]
    even = np.column_stack([np.interp(np.linspace(0, length[-1], _N_POINTS), length, own) for own in fine.T])
    return start + even @ axes.T @ (a + b)


def chance_of_valley(y: Array, first: Array, second: Array) -> float:
    """That a valley between two components is in the rows y [N, D], and not only in the model.

    Along the line that parts them best, two normals are held against the nearest density that has a single mode.
    """
    (start, a), (end, b), sizes = moments(y, first), moments(y, second), np.array([first.sum(), second.sum()])
    direction, weight = np.linalg.solve(steadied(y, np.average([a, b], 0, sizes + 1e-100)), end - start), first + second
    expected = (np.outer(first, start) + np.outer(second, end)) / (weight + 1e-300)[:, None]
    means, sds = np.array([start, end]) @ direction, np.sqrt(np.array([a, b]) @ direction @ direction + 1e-300)
    grid = np.linspace((means - 3 * sds).min(), (means + 3 * sds).max(), _N_FINE_POINTS)
    density = np.exp(-(((grid[:, None] - means) / sds) ** 2) / 2) @ (sizes / sds) + 1e-300
    rising, falling = np.split(density, [density.argmax()])
    one_mode = np.r_[isotonic_regression(rising).x, isotonic_regression(falling, increasing=False).x]
    evidence = weight @ np.interp(
        np.where(np.isnan(y), expected, y) @ direction, grid, np.log(density / one_mode), 0, 0
    )
    return float(expit(_PRIOR_LOG_ODDS + evidence))


def depths_needed(y: Array, first: Array, second: Array, uniform: Array) -> Array:
    """For the valley between two components to count, in draws that each have a uniform variate [S]."""
    n_rows, size = min(first.sum(), second.sum()) + 1e-9, y.shape[1]
    suspect = len(uniform) == 1 and n_rows < _FEW_ROWS * (size + 1)
    allowance = _CLUMP_ERRORS * np.sqrt((1 + size / 2) / n_rows) if suspect else 0.0
    return np.where(uniform < chance_of_valley(y, first, second), SHALLOW, DEEP + allowance)


def count_clusters(peaks: Array, levels: Array) -> Array:
    """[S], from peaks [S, K] and the levels [S, K, K] above which both must rise for two components to be apart."""
    peaks, levels, draws = peaks.copy(), levels.copy(), np.arange(len(peaks))
    counts = np.full(len(peaks), peaks.shape[1])
    while (joining := (margins := _valleys(peaks, levels).reshape(len(peaks), -1)).min(1) < 0).any():
        _join(peaks, levels, draws[joining], *np.divmod(margins.argmin(1)[joining], peaks.shape[1]))
        counts -= joining
    return counts


def hierarchy(peaks: Array, levels: Array, saddles: Array, shared: Array) -> list[Step]:
    """The K - 1 joinings of one draw: first the pair that is least apart, and without a path that of most overlap."""
    peaks, both, shared = np.array([peaks, peaks]), np.array([levels, saddles]), shared.copy()
    groups: dict[int, tuple[int, ...]] = {k: (k,) for k in range(len(shared))}
    steps = []
    while len(groups) > 1:
        left = np.ix_(list(groups), list(groups))
        (margins, valleys), overlap = _valleys(peaks, both)[:, left[0], left[1]], overlaps(shared[left])
        cost = np.where(np.isfinite(margins), margins - _TIE * overlap, _NO_PATH - np.log(overlap + 1e-300))
        pair = np.unravel_index(np.where(np.tri(len(groups), dtype=bool), np.inf, cost).argmin(), cost.shape)
        a, b = (list(groups)[place] for place in pair)
        steps.append(Step(groups[a], groups[b], float(overlap[pair]), max(float(valleys[pair]), 0.0)))
        _join(peaks, both, np.arange(2), np.array([a, a]), np.array([b, b]))
        shared[a] += shared[b]
        shared[:, a] += shared[:, b]
        groups[a] = tuple(sorted(groups[a] + groups.pop(b)))
    return steps


def _valleys(peaks: Array, saddles: Array) -> Array:
    with np.errstate(invalid="ignore"):
        valleys = np.minimum(peaks[:, :, None], peaks[:, None]) - saddles
    return np.where(np.isfinite(valleys), valleys, np.inf)


def _join(peaks: Array, saddles: Array, draws: Array, kept: Array, gone: Array) -> None:
    """In each of these draws, one group takes in another."""
    peaks[draws, kept] = np.maximum(peaks[draws, kept], peaks[draws, gone])
    saddles[draws, kept] = saddles[draws, :, kept] = np.maximum(saddles[draws, kept], saddles[draws, gone])
    saddles[draws, gone] = saddles[draws, :, gone] = saddles[draws, kept, kept] = -np.inf


def cut(steps: list[Step], n_clusters: int) -> list[tuple[int, ...]]:
    """The groups of components when so many are left."""
    groups: list[tuple[int, ...]] = [(k,) for k in range(len(steps) + 1)]
    for step in steps[: len(groups) - n_clusters]:
        groups = [group for group in groups if group not in (step.first, step.second)]
        groups.append(tuple(sorted(step.first + step.second)))
    return groups
