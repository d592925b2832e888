"""The information and the rows' scores at a point, by differences, from which standard errors follow."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayesmix.backends.base import Density
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.tasks import map_tasks

MAX_PARAMETERS = 2500  # each costs two passes over the rows, and the matrix is factorised
_FIRST_STEP, _MAX_STEP = 1e-5, 1e-3
_STEP_IN_SDS = 0.01
# A probability with this information has an expected count of 0.01, and a standard error of 10 in its log odds.
MIN_INFORMATION = 0.01
_WEAK, _NONE = 1e-3, 1e-4  # the least information that is believed at an exact optimum, and that worth a second look
_NEWTON_STEPS, _SETTLED, _MAX_SETTLED = 8, 0.01, 300  # the last step, in a coordinate's units; parameters


class Curvature(NamedTuple):
    """Minus the Hessian of an objective [P, P], and the steps [P] over which it was measured."""

    information: Array
    steps: Array

    @classmethod
    def at(cls, density: Density, u: Array, prior_weight: float) -> Self:
        """Of log p(y | u) + prior_weight log p(u)."""

        def along(place: int) -> tuple[Array, float]:
            row, step = difference(place, _FIRST_STEP), _FIRST_STEP
            wanted = min(_STEP_IN_SDS / np.sqrt(abs(row[place]) + 1e-300), _MAX_STEP * (1 + abs(u[place])))
            if wanted < step or not density.target.unit_free:  # the step was out of proportion to the width
                row, step = difference(place, wanted), wanted
            return row, step

        difference = partial(information_row, lambda point: density.value_and_gradient(point, prior_weight)[2], u)
        rows, steps = map(np.array, zip(along(0), *map_tasks(along, range(1, len(u))), strict=True))
        return cls(np.nan_to_num(rows + rows.T, posinf=0, neginf=0) / 2, steps)

    def directions(self, units: Array, least: float = MIN_INFORMATION) -> tuple[Array, Array]:
        """R [any, P] with R'R the inverse information, and the directions [any, P] that have none.

        The likelihood is flat toward a boundary, which lies at infinity, and along a ridge of equally good values.
        `units` [P] gives the size of each coordinate, and is the length of a flat direction.
        """
        values, vectors = np.linalg.eigh(units[:, None] * self.information * units)
        curved, directions = values > least, vectors.T * units
        return directions[curved] / np.sqrt(values[curved, None]), directions[~curved]


def settled(density: Density, u: Array, prior_weight: float, units: Array) -> tuple[Array, Curvature, float]:
    """An optimum with its curvature, and the least information that counts there.

    A climb stops early where there is little, and a weak direction then looks like the way to a boundary. Newton's
    method tells them apart: it comes to rest on the one, and follows the other until the information is gone.
    """
    first = curvature = Curvature.at(density, u, prior_weight)
    point = u
    for n_steps in range(_NEWTON_STEPS * (len(u) <= _MAX_SETTLED)):
        values, vectors = np.linalg.eigh(units[:, None] * curvature.information * units)
        if not n_steps and not ((values > _NONE) & (values <= MIN_INFORMATION)).any():
            break
        slopes = (units * density.value_and_gradient(point, prior_weight)[2]) @ vectors
        step = np.where(values > _NONE, slopes / np.maximum(values, _NONE), 0.0)
        if np.abs(step[values > _WEAK]).max(initial=0) < _SETTLED:
            return point, curvature, _WEAK
        point = point + units * (vectors @ step.clip(-1, 1))
        curvature = Curvature.at(density, point, prior_weight)
    return u, first, MIN_INFORMATION


def information_row(gradient: Callable[[Array], Array], u: Array, place: int, step: float) -> Array:
    """One row [P] of minus the Hessian at u, by a central difference of the gradient."""
    move = step * (np.arange(len(u)) == place)
    return (gradient(u - move) - gradient(u + move)) / (2 * step)


def row_scores(density: Density, u: Array, steps: Array) -> Array:
    """The gradient of each row's log-likelihood [N, P], in the coordinates whose step is not 0."""

    def along(place: int) -> Array:
        move = steps * (np.arange(len(u)) == place)
        above = density.responsibilities(u + move)[1].copy()
        return above - density.responsibilities(u - move)[1]

    places = np.flatnonzero(steps)
    return np.column_stack(map_tasks(along, places.tolist())) / (2 * steps[places])


def matrix_root(matrix: Array) -> Array:
    """The symmetric square root of covariance matrices [..., P, P], which may be singular."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.swapaxes(-1, -2)
