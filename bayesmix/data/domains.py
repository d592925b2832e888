"""The sets of values that a family can describe."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from bayesmix.runtime.numerics import Array, Tensor

TURN = 2 * np.pi


@dataclass(frozen=True)
class Domain:
    """A set of values. Two that differ only in `description` are equal, so a family that narrows one may reword it."""

    description: str = field(compare=False)
    contains: Callable[[Array], Array]
    stand_in: float  # takes the place of a gap, because a NaN under `where` still spoils gradients
    continuous: bool

    @property
    def measures(self) -> bool:
        """Whether its values are amounts, and not answers or levels."""
        return self not in (BINARY, LEVEL)

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest of its values, or their limits."""
        return 0.0 if self in (POSITIVE, UNIT, COUNT) else -np.inf, 1.0 if self == UNIT else np.inf

    def __reduce__(self) -> str | tuple[type, tuple]:
        """Those of this module are pickled and copied by name, since they are told apart with `is`."""
        name = next((name for name, value in globals().items() if value is self), None)
        return name or (Domain, (self.description, self.contains, self.stand_in, self.continuous))


# A fit may hold a domain, and a lambda can't be pickled.
def _is_positive(y: Array) -> Array:
    return y > 0


def _is_fraction(y: Array) -> Array:
    return (y > 0) & (y < 1)


def _is_angle(y: Array) -> Array:
    """A function of its own, or ANGLE would equal REAL."""
    return np.isfinite(y)


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y == np.floor(y))


def _is_binary(y: Array) -> Array:
    return (y == 0) | (y == 1)


REAL = Domain("numbers", np.isfinite, 0.0, continuous=True)
POSITIVE = Domain("numbers above 0", _is_positive, 1.0, continuous=True)
UNIT = Domain("numbers strictly between 0 and 1", _is_fraction, 0.5, continuous=True)
ANGLE = Domain("angles in radians", _is_angle, 0.0, continuous=True)
COUNT = Domain("whole numbers from 0 up", _is_count, 0.0, continuous=False)
BINARY = Domain("0 and 1", _is_binary, 0.0, continuous=False)
LEVEL = Domain("categories", np.isfinite, 0.0, continuous=False)


def counts_up_to(trials: int) -> Domain:
    """COUNT, described for a family whose `supports` stops at `trials`."""
    return replace(COUNT, description=f"whole numbers from 0 to {trials}")


def angle_origin(angles: Array) -> Array:
    """Where each column of angles [N, D] starts its turn: at -pi if it has negative values, and otherwise at 0."""
    return np.where((angles < 0).sum(0) > 0, -np.pi, 0.0)


def wrap_angle(angle: Tensor, start: Tensor) -> Tensor:
    """The same direction, in the turn that begins at `start`."""
    return start + (angle - start) % TURN
