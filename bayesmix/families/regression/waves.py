"""A Gaussian response whose residual variance differs from wave to wave."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np

from bayesmix.data.column import Column
from bayesmix.families.base import Parameter
from bayesmix.families.fixed import positive
from bayesmix.families.gaussian.independent import held_width
from bayesmix.families.regression.base import Linear
from bayesmix.families.regression.responses import GaussianLinear
from bayesmix.runtime.numerics import Params, Tensor

_OF_ROWS = "sigma_of_rows"


@dataclass(frozen=True, repr=False)
class WaveLinear(GaussianLinear):
    """y ~ Normal(eta, sigma_w) in wave w. Each sigma has the prior of a Gaussian column."""

    waves: tuple[Any, ...] = ()

    dims: ClassVar = {**Linear.dims, "sigma": ("wave",)}

    def noise_parameters(self) -> dict[str, Parameter]:
        return {name: own._replace(shape=(len(self.waves),)) for name, own in super().noise_parameters().items()}

    def _sigmas(self, params: Params) -> Tensor:
        return params["sigma"] if "sigma" in params else params["precision"] ** -0.5

    def in_waves(self, params: Params, waves: Tensor | None) -> Params:
        return params if waves is None else params | {_OF_ROWS: (waves * self._sigmas(params)).sum(-1)}

    def sigma(self, params: Params) -> Tensor:
        """Of the rows that `in_waves` was given, and otherwise of an average wave."""
        return params[_OF_ROWS] if _OF_ROWS in params else jnp.sqrt((self._sigmas(params) ** 2).mean(-1))

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        return {**super().coords(columns), "wave": list(self.waves)}

    def report(self, params: Params) -> Params:
        return super().report(params) | {"sigma": self._sigmas(params)}

    def from_report(self, reported: Params) -> Params:
        sigma = jnp.where(reported["sigma"] > 0, reported["sigma"], jnp.nan)
        return Linear.from_report(self, reported) | {"sigma": sigma, "precision": sigma**-2}

    def fix(self, reported: Params) -> Self:
        family = Linear.fix(self, reported)
        held = dict(family.held)
        if "sigma" in held:
            held |= held_width(self, positive("sigma", np.asarray(held.pop("sigma"))))
        return family.replace(held=held)

    def spread(self, params: Params) -> Tensor:
        """Random effects keep the likelihood bounded where one wave's noise vanishes."""
        return (self.sigma(params) if self.random else self._sigmas(params).min())[None]
