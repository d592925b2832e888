"""A regression whose noise leans to one side."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from scipy import special

from bayesmix.families.base import Parameter
from bayesmix.families.gaussian.azzalini import SkewedCells, mean_of_half
from bayesmix.families.priors import skew
from bayesmix.families.regression.responses import GaussianLinear
from bayesmix.runtime.numerics import Array, Params, Tensor

_REACH, _N_POINTS = 12.0, 1201  # of the grid in asinh, on which a distribution function is right to 1e-4


@dataclass(frozen=True, repr=False)
class SkewNormalLinear(GaussianLinear):
    """y is skew-normal, with the mean eta, the sd `sigma` and the shape `alpha`."""

    df: float | None = None

    normal = False
    seldom_reported = ("skew",)
    noise_names: ClassVar[tuple[str, ...]] = ("scale", "skew")

    @classmethod
    def of(cls, family: Any, priors: dict[str, Any]) -> Self:
        return cls(df=getattr(family, "df", None), priors=priors)

    def noise_parameters(self) -> dict[str, Parameter]:
        return super().noise_parameters() | {"skew": skew.skew_parameter(1)}

    def _df(self, params: Params) -> Tensor | None:
        return jnp.maximum(params["df"], np.nextafter(skew.LEAST_DF, 3)) if "df" in params else self.df

    def given(self, params: Params, eta: Tensor) -> SkewedCells:
        alpha, df = skew.slant_of(params["skew"])[..., 0], self._df(params)
        scale = self.sigma(params) / _sd(alpha, None)
        return SkewedCells(eta - scale * mean_of_half(df) * alpha / jnp.sqrt(1 + alpha**2), scale, alpha, df)

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        return self.given(noise, eta).log_prob(y)

    def slant(self, params: Params) -> Array:
        return np.linalg.norm(skew.slant_of(params["skew"]), axis=-1)

    def report(self, params: Params) -> Params:
        own = self.given(params, 0.0)
        others = {name: value for name, value in super().report(params).items() if name != "skew"}
        return others | {"sigma": own.scale * _sd(own.alpha, own.df), "alpha": own.alpha}

    def from_report(self, reported: Params) -> Params:
        alpha = reported["alpha"]
        sigma = reported["sigma"] * _sd(alpha, None) / _sd(alpha, self._df(reported))
        return super().from_report(reported | {"sigma": sigma}) | {"skew": skew.skew_of(alpha[None])}

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        return eta, _Tabulated(eta, reported["sigma"], reported["alpha"], reported.get("df", self.df))

    def mean_below(self, reported: Params, eta: Array, bound: Array) -> Array:
        return self.predictive(reported, eta)[1].mean_below(bound)


@dataclass(frozen=True, repr=False)
class SkewTLinear(SkewNormalLinear):
    """The same with a skew-t, whose df is known or shared by the components."""

    noise_names = ("scale", "skew", "df")

    def noise_parameters(self) -> dict[str, Parameter]:
        return super().noise_parameters() | ({"df": skew.skewed_df_parameter(self)} if self.df is None else {})


def _sd(alpha: Tensor, df: Tensor | None) -> Tensor:
    """Where the scale is 1."""
    return jnp.sqrt((1 if df is None else df / (df - 2)) - mean_of_half(df) ** 2 * alpha**2 / (1 + alpha**2))


class _Tabulated:
    """Responses [S, B] with these means. SciPy has no skew-t, so the noise of each draw [S, 1] is put on a grid."""

    def __init__(self, mean: Array, sd: Array, alpha: Array, df: Array | float | None) -> None:
        self.alpha, self.df = alpha, 1e8 if df is None else df
        half = np.sqrt(self.df) / np.pi * special.beta((self.df - 1) / 2, 0.5) * alpha / np.sqrt(1 + alpha**2)
        self.scale = sd / np.sqrt(self.df / (self.df - 2) - half**2)
        self.loc, self.unit = mean - self.scale * half, 1 / (1 + np.minimum(np.abs(alpha), 100))

    @cached_property
    def sums(self) -> Array:
        """[2, S, points]: the mass of the standard values below each point, and their partial mean."""
        z, df = self.unit * np.sinh(np.linspace(-_REACH, _REACH, _N_POINTS)), self.df
        tilt = special.stdtr(df + 1, self.alpha * z * np.sqrt((df + 1) / (df + z**2)))
        heights = np.exp(-(df + 1) / 2 * np.log1p(z**2 / df)) * tilt * np.hypot(self.unit, z)
        sums = np.array([heights, heights * z])
        return (sums.cumsum(-1) - sums / 2) / heights.sum(-1, keepdims=True)

    def _below(self, y: Array, moment: int) -> Array:
        place = np.arcsinh((y - self.loc) / (self.scale * self.unit)).clip(-_REACH, _REACH)
        place = (place + _REACH) / (2 * _REACH) * (_N_POINTS - 1)
        before = np.nan_to_num(place).astype(int).clip(max=_N_POINTS - 2)
        first, second = (np.take_along_axis(self.sums[moment], at, 1) for at in (before, before + 1))
        return first + (place - before) * (second - first)

    def cdf(self, y: Array) -> Array:
        return self._below(y, 0)

    def mean_below(self, y: Array) -> Array:
        return self.loc * self._below(y, 0) + self.scale * self._below(y, 1)

    def ppf(self, level: float) -> Array:
        """Values [2 S, B] that bracket its quantiles."""
        after = (self.sums[0] < level).sum(1, keepdims=True)
        places = np.stack([after - 1, after]) / (_N_POINTS - 1) * 2 * _REACH - _REACH
        return np.concatenate(self.loc + self.scale * self.unit * np.sinh(places))
