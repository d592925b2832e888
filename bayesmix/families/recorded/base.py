"""What `Censored`, `Truncated` and `Binned` share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.data.domains import ANGLE, Domain
from bayesmix.data.instrument import Instrument
from bayesmix.errors import ModelError, require_between
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.columns import require_family
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.integrals.tails import log_tail
from bayesmix.runtime.numerics import Array
from bayesmix.text import either


@dataclass(frozen=True, repr=False)
class Recorded(FamilySpec):
    """A family of true values, with one thing that befell them. The part that holds it adds that to the density."""

    family: FamilySpec

    def __post_init__(self) -> None:
        require_family(self.family)
        self._check_family()
        self._check_options()
        family = self.family
        if self.priors or self.fixed:
            family = replace(family, priors={**family.priors, **self.priors}, fixed={**family.fixed, **self.fixed})
        vars(self).update(family=family, priors=family.priors, fixed=family.fixed)

    @abstractmethod
    def _check_options(self) -> None: ...

    @abstractmethod
    def _added_to(self, instrument: Instrument, columns: Sequence[str]) -> Instrument: ...

    def _suits(self, family: FamilySpec) -> bool:
        return family.domain is not ANGLE and family.domain.continuous

    def _check_family(self) -> None:
        name, layers = type(self).__name__, self.family.layers
        if hasattr(self.family, "formula"):
            regression: Any = self.family
            raise ModelError(
                f"{name} goes around the regression's response, as in Regression({regression.formula!r}, "
                f"{name}({regression.family!r}, ...))."
            )
        if getattr(self.latent, "shrink", False):
            raise ModelError(f"{name} columns can't be shrunk together. Drop shrink from {self.family!r}.")
        if any(type(layer) is type(self) for layer in layers):
            raise ModelError(f"Give both bounds to one {name}, as in {name}(Gaussian(), lower=..., upper=...).")
        if {"Censored", "Binned"} <= {type(layer).__name__ for layer in (self, *layers)}:
            raise ModelError(
                "A censored value is a bin with an open end, so leave that end blank and use Binned alone."
            )
        if not isinstance(self.latent, PointMass) and not self._suits(self.latent):
            raise ModelError(
                f"{name} takes a family of measurements on a line, and {self.family!r} describes "
                f"{self.domain.description}. Use one such as "
                + either(
                    "Gaussian(), LogNormal(), Gamma() or Weibull().", "--family gaussian, lognormal, gamma or weibull."
                )
            )

    def _shown_options(self) -> list[str]:
        options = ((name, getattr(self, name, None)) for name in ("lower", "upper", "event"))
        return [repr(self.family), *(f"{name}={value!r}" for name, value in options if value is not None)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._shown_options())})"

    @property
    def layers(self) -> tuple[FamilySpec, ...]:
        return self, *self.family.layers

    def around(self, latent: FamilySpec) -> FamilySpec:
        return replace(self, family=self.family.around(latent), priors={}, fixed={})

    def instrument(self, columns: Sequence[str]) -> Instrument:
        return self._added_to(self.family.instrument(columns), columns)

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return self.family.domain

    def _unwrapped(self) -> FamilySpec:
        return LatentPoint(self.family.value) if isinstance(self.family, PointMass) else self.family

    def supports(self, y: Array) -> Array:
        return self._unwrapped().supports(y)

    def bind(self, cells: Cells) -> Family:
        family = self._unwrapped().bind(cells)
        try:
            jax.eval_shape(_any_tail, family)
        except NotImplementedError as error:
            raise ModelError(
                f"{self.family!r} can't be {type(self).__name__.lower()}, because its distribution has no `cdf`. "
                "Add that method."
            ) from error
        return family


class LatentPoint(PointMass):
    """A point mass behind bounds. It is seen at a bound that it lies past, so no value is ruled out beforehand."""

    def supports(self, y: Array) -> Array:
        return np.isfinite(y)

    def features(self, y: Array, gaps: bool) -> Array:
        return np.where((np.isnan(y) | (y == self.value)).all(1), 0.0, -np.inf)


def read_bound(side: str, bound: Any) -> float | str | None:
    """A number as a float, which may be infinite on its own side."""
    if isinstance(bound, str | None):
        return bound
    if not (np.isscalar(bound) and bound == (-np.inf if side == "lower" else np.inf)):
        require_between(f"{side}, unless it is the name of a column,", bound, -np.inf, np.inf)
    return float(bound)


def _any_tail(family: Family) -> Array:
    params = {
        name: jnp.ones((family.n_columns,) if parameter.shape is None else parameter.shape)
        for name, parameter in family.parameters().items()
    }
    return log_tail(family.distribution(params), family.scales.mean, True)
