"""Coordinates in which to look for groups. Each view shows groups that the others hide.

All start from `Target.embed`, so none depends on the columns' units.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, xlogy

from bayesmix.runtime.numerics import Array

MAX_ROWS = 2000  # for anything that is estimated here, or by a first guess
_MAX_DIMENSIONS = 48
_NEGLIGIBLE_VARIANCE = 1e-9  # relative to the largest

_PURSUIT_STEPS = 25
_PURSUIT_STEP_SIZE = 0.5
_MAX_RANDOM_DIRECTIONS = 32
_OUTLYING = 3.0  # standard deviations; a projection is clipped there, so that outliers don't steer it
_MAX_COSINE = 0.5  # between two directions that count as different
_N_BINS = 40
_MIN_NEGENTROPY = 1e-3
_NORMAL_PROPORTIONS = np.diff(np.r_[0, ndtr(np.linspace(-_OUTLYING, _OUTLYING, _N_BINS + 1)[1:-1]), 1])


class Views(NamedTuple):
    """The rows in two systems of coordinates."""

    principal: Array  # [N, d]: principal components, the widest first
    sphered: Array  # the same, each with variance 1, which shrinks the long axis that correlated groups share
    columns: Array  # [any, d]: the directions of the table's own columns, in sphered coordinates

    @classmethod
    def of(cls, points: Array) -> Self:
        points = points - points.mean(0)
        sample = points[:: max(1, len(points) // MAX_ROWS)]
        variances, axes = principal_axes(sample - sample.mean(0))
        keep = np.flatnonzero(variances >= _NEGLIGIBLE_VARIANCE * variances[0])[:_MAX_DIMENSIONS]
        axes, sd = axes[:, keep], np.sqrt(np.maximum(variances[keep], 1e-300))
        principal = points @ axes
        return cls(principal, principal / sd, axes[:_MAX_DIMENSIONS] * sd)


def principal_axes(centred: Array) -> tuple[Array, Array]:
    """The variances of rows [N, D] along their principal axes, falling, and those axes [D, min(N, D)]."""
    n_rows, n_columns = centred.shape
    if n_rows >= n_columns:
        variances, axes = np.linalg.eigh(centred.T @ centred / n_rows)
    else:
        variances, scores = np.linalg.eigh(centred @ centred.T / n_rows)
        axes = _unit(scores.T @ centred).T
    # The sign of an eigenvector may turn on rounding, and so on the units.
    signs = np.where(1 / np.arange(1, n_columns + 1) @ axes < 0, -1, 1)
    return variances[::-1], (axes * signs)[:, ::-1]


def pursue(sphered: Array, hints: Array, n_wanted: int, rng: np.random.Generator) -> Array:
    """Projection pursuit: sphered rows [N, d] along their least normal directions, each scaled by its interest.

    Groups of like size show as low kurtosis, and unlike ones as skewness (Peña and Prieto 2001). Both are
    followed from the `hints` [any, d], from the principal axes and from random directions.
    """
    n_dimensions = sphered.shape[1]
    n_random = min(2 * n_dimensions, _MAX_RANDOM_DIRECTIONS)
    given = _unit(np.vstack([hints, np.eye(n_dimensions)]))
    given = given[np.argsort(-_negentropy(given @ sphered.T), kind="stable")[: n_random // 2 + 1]]
    origins = np.vstack([given, _unit(rng.normal(size=(n_random, n_dimensions)))])
    directions = np.vstack([given, _follow_moments(sphered, origins, origins[: 2 * len(given)])])
    interest = _negentropy(directions @ sphered.T)
    alike = np.abs(directions @ directions.T) > _MAX_COSINE
    chosen: list[int] = []
    for place in np.argsort(-interest, kind="stable"):
        if len(chosen) < n_wanted and not alike[place, chosen].any():
            chosen.append(place)
    # A random power varies how much the less interesting directions count.
    return sphered @ directions[chosen].T * interest[chosen] ** rng.uniform(0.5, 1)


def _follow_moments(sphered: Array, to_flatten: Array, to_skew: Array) -> Array:
    """Gradient steps that lower the kurtosis along some directions, and raise the skewness along the others."""
    directions, flat = np.vstack([to_flatten, to_skew]), slice(len(to_flatten))
    step = np.repeat([-_PURSUIT_STEP_SIZE, 2 * _PURSUIT_STEP_SIZE], [len(to_flatten), len(to_skew)])[:, None]
    for _ in range(_PURSUIT_STEPS):
        projected = (directions @ sphered.T).clip(-_OUTLYING, _OUTLYING)
        powers = projected * projected
        powers[flat] *= projected[flat]
        slope = powers @ sphered / len(sphered)
        slope -= np.einsum("md,md->m", slope, directions)[:, None] * directions
        directions = _unit(directions + step * slope)
    return directions


def _negentropy(projected: Array) -> Array:
    """How far each of the standardised projections [M, N] is from normal, by its histogram."""
    n_projections, n_rows = projected.shape
    bins = ((projected / _OUTLYING + 1) * (_N_BINS / 2)).clip(0, _N_BINS - 1).astype(int)
    bins += _N_BINS * np.arange(n_projections)[:, None]
    observed = np.bincount(bins.ravel(), minlength=n_projections * _N_BINS).reshape(-1, _N_BINS) / n_rows
    by_chance = (_N_BINS - 1) / (2 * n_rows)
    return np.maximum(xlogy(observed, observed / _NORMAL_PROPORTIONS).sum(1) - by_chance, _MIN_NEGENTROPY)


def _unit(rows: Array) -> Array:
    return rows / np.sqrt(np.einsum("md,md->m", rows, rows) + 1e-300)[:, None]
