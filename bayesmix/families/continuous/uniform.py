"""Background noise, to take up outliers."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.domains import ANGLE, COUNT, REAL, TURN, Domain, wrap_angle
from bayesmix.errors import ModelError, require_between
from bayesmix.families.base import Cells, Family
from bayesmix.families.flat import Flat
from bayesmix.runtime.numerics import Array, Params, Tensor

_TAIL_MASS = 1e-9  # on each side of the box, so that no row has a density of 0


class Space(NamedTuple):
    """What the families beside a Uniform make of a column: REAL, COUNT or ANGLE, and any range that they span."""

    domain: Domain
    limits: tuple[float, float] | None = None


@dataclass(frozen=True, repr=False)
class Uniform(Flat):
    """A component of background noise, to take up outliers. It has no parameters to estimate.

        y_d ~ Uniform(low, high)

    Beside angles it is uniform on the circle, beside counts on whole numbers, and beside proportions from 0 to 1.

    Parameters
    ----------
    low, high : float, optional
        Hard bounds for all columns; give both or neither. Without them it spans the training data's box, and a new
        row beyond the box is assigned as if the box reached it, so that a distant one is still called noise.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> readings = [*rng.normal(0, 1, 400), *rng.uniform(-30, 30, 100)]
    >>> fit = bm.fit(bm.Mixture(2, [bm.Gaussian(), bm.Uniform()]), readings, "em")
    >>> fit.predict([0.5, 20.0, 1000.0]).tolist()
    [0, 1, 1]
    """

    low: float | None = None
    high: float | None = None

    traced = (*Flat.traced, "start", "width")  # type: ignore[assignment]
    spaces = (Space(REAL),)  # one for each column, or one for all
    with_tails = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.low is None) != (self.high is None):
            raise ModelError("Give Uniform both low and high, or neither to span the data.")
        if self.low is not None:
            require_between("low", self.low, -np.inf, np.inf)
            require_between("high", self.high, self.low, np.inf)

    def _shown_options(self) -> list[str]:
        return [] if self.low is None else super()._shown_options()

    def _on(self, domain: Domain) -> Array:
        """Which columns have this domain."""
        return np.array([space.domain is domain for space in self.spaces])

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        if self._on(ANGLE).all():
            return ANGLE
        shared, what = (COUNT, "whole numbers") if self._on(COUNT).all() else (REAL, "numbers")
        if self.low is None:
            return shared if shared is REAL else replace(shared, description=what)
        return replace(shared, description=f"{what} from {self.low:g} to {self.high:g}")

    @property
    def continuous(self) -> Array:
        return ~self._on(COUNT)

    def supports(self, y: Array) -> Array:
        possible = np.isfinite(y) & (self.continuous | (y == np.floor(y)))
        if self.low is None:
            return possible
        y = np.where(self._on(ANGLE), wrap_angle(y, self.low), y)
        return possible & (y >= self.low) & (y <= self.high)

    def bind(self, cells: Cells) -> Family:
        family: Any = super().bind(cells)
        low, high = family.scales.low, family.scales.high
        if self.low is None:
            limits = np.array([space.limits or (np.inf, -np.inf) for space in self.spaces]).T
            low, high = np.minimum(low, limits[0]), np.maximum(high, limits[1])
            low = np.where(self._on(ANGLE), np.where(low < 0, -np.pi, 0.0), low)
            high = np.where(self._on(ANGLE), low + TURN, high)
        else:
            low, high = np.full_like(low, self.low), np.full_like(high, self.high)
        # A whole number stands for the unit interval that it starts.
        low, high = np.where(self.continuous, [low, high], [np.ceil(low), np.floor(high) + 1])
        return family.replace(start=low, width=np.where(self._on(ANGLE), np.minimum(high - low, TURN), high - low))

    @property
    def _end(self: Any) -> Array:
        """The largest value in the box."""
        return self.start + self.width - np.where(self.continuous, 0.0, 1.0)

    def normalised(self) -> Self:
        return self.replace(with_tails=True) if self.low is None else self

    def distribution(self: Any, params: Params) -> dist.Distribution:
        return dist.Uniform(self.start, self.start + self.width, validate_args=False)

    def log_cell_density(self: Any, y: Array) -> Array:
        if not self.with_tails:
            return -np.log(self.width)
        # The tails fall as 1 / (1 + beyond)^2, where `beyond` is the distance from the box in widths.
        beyond = np.maximum(self.start - y, y - self._end) / self.width
        beyond = np.where(self._on(ANGLE) | ~(beyond > 1e-12), 0.0, beyond)
        return np.where(beyond > 0, np.log(_TAIL_MASS), 0.0) - 2 * np.log1p(beyond) - np.log(self.width)

    def sample(self: Any, key: Tensor, params: Params, n_rows: int) -> Tensor:
        cells = self.start + self.width * jax.random.uniform(key, (n_rows, self.n_columns))
        return jnp.where(self.continuous, cells, jnp.floor(cells))

    def expect(self: Any, params: Params, y: Tensor) -> Tensor:
        return jnp.where(jnp.isnan(y), (self.start + self._end) / 2, y)
