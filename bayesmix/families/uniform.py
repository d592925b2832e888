"""Background noise, to take up outliers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayesmix.data.domains import REAL, Domain
from bayesmix.errors import ModelError, require_between
from bayesmix.families.flat import Flat
from bayesmix.numerics import Array, Params


@dataclass(frozen=True, repr=False)
class Uniform(Flat):
    """y_d ~ Uniform(low, high), as in `Mixture(3, [Gaussian(), Gaussian(), Uniform()])`.

    Without bounds it spans the training data's box, and keeps that density beyond the box, so that
    a new row far outside is still called noise.
    """

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.low is None) != (self.high is None):
            raise ModelError("Give Uniform both low and high, or neither to span the data.")
        if self.low is not None:
            require_between("low", self.low, -np.inf, np.inf)
            require_between("high", self.high, self.low, np.inf)

    def __repr__(self) -> str:
        return "Uniform()" if self.low is None else super().__repr__()

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return REAL if self.low is None else replace(REAL, description=f"numbers from {self.low:g} to {self.high:g}")

    def supports(self, y: Array) -> Array:
        return np.isfinite(y) if self.low is None else (y >= self.low) & (y <= self.high)

    def _bounds(self) -> tuple[Any, Any]:
        return (self.scales.low, self.scales.high) if self.low is None else (self.low, self.high)

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Uniform(*self._bounds(), validate_args=self.low is not None)

    def log_cell_density(self) -> Array:
        low, high = self._bounds()
        return -np.log(high - low)
