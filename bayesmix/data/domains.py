"""The sets of values that a family can describe."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from bayesmix.runtime.numerics import Array

TURN = 2 * np.pi


@dataclass(frozen=True)
class Domain:
    """A set of values. Two that differ only in `description` are equal, so a family that narrows one may reword it."""

    description: str = field(compare=False)
    contains: Callable[[Array], Array]
    stand_in: float  # takes the place of a gap, because a NaN under `where` still spoils gradients
    continuous: bool


REAL = Domain("numbers", np.isfinite, 0.0, continuous=True)
POSITIVE = Domain("numbers above 0", lambda y: y > 0, 1.0, continuous=True)
UNIT = Domain("numbers strictly between 0 and 1", lambda y: (y > 0) & (y < 1), 0.5, continuous=True)
ANGLE = Domain("angles in radians", lambda y: np.isfinite(y), 0.0, continuous=True)  # a lambda, or it would equal REAL
COUNT = Domain("whole numbers from 0 up", lambda y: (y >= 0) & (y == np.floor(y)), 0.0, continuous=False)
BINARY = Domain("0 and 1", lambda y: (y == 0) | (y == 1), 0.0, continuous=False)
LEVEL = Domain("categories", np.isfinite, 0.0, continuous=False)


def counts_up_to(trials: int) -> Domain:
    """COUNT, described for a family whose `supports` stops at `trials`."""
    return replace(COUNT, description=f"whole numbers from 0 to {trials}")


def angle_origin(angles: Array) -> Array:
    """Where each column of angles [N, D] starts its turn: at -pi if it has negative values, and otherwise at 0."""
    return np.where((angles < 0).sum(0) > 0, -np.pi, 0.0)


def wrap_angle(angle: Array, start: Array) -> Array:
    """The same direction, in the turn that begins at `start`."""
    return start + (angle - start) % TURN
