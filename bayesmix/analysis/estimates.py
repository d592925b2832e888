"""Some quantities with their uncertainty: as draws from a posterior, or as an estimate with standard errors."""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.engines.curvature import matrix_root
from bayesmix.runtime.numerics import Array, interval_ends

_MIN_DRAWS = 8000  # for the ends of an interval, where noise is added to the draws
_FLAT_OVER_ERROR = 0.1  # along a flat direction the standard error is 10 or more


class Drawn(NamedTuple):
    """Draws [S, Q]."""

    draws: Array

    @property
    def mean(self) -> Array:
        return self.draws.mean(0)

    @property
    def covariance(self) -> Array:
        return np.atleast_2d(np.cov(self.draws.T))

    def times(self, matrix: Array) -> Self:
        """The linear combinations in the rows of `matrix` [any, Q]."""
        return type(self)(self.draws @ matrix.T)

    def take(self, places: slice) -> Self:
        return type(self)(self.draws[:, places])

    def plus(self, constant: Array | float) -> Self:
        return type(self)(self.draws + constant)

    def with_noise(self, covariance: Array, rng: np.random.Generator) -> Self:
        """With normal noise added, whose covariance is [Q, Q]."""
        noise = rng.normal(size=(-(-_MIN_DRAWS // len(self.draws)), *self.draws.shape))
        noise = np.concatenate([noise, -noise]) @ matrix_root(covariance)
        return type(self)((self.draws + noise).reshape(-1, self.draws.shape[1]))

    def table(self, prob: float) -> pd.DataFrame:
        lower, upper = np.quantile(self.draws, interval_ends(prob), axis=0)
        figures = {"sd": self.draws.std(0, ddof=1), "lower": lower, "upper": upper}
        return pd.DataFrame({"mean": self.mean, **figures, "p_positive": (self.draws > 0).mean(0)})


class Linearised(NamedTuple):
    """An estimate [Q] with the covariance errors' errors, for `errors` [any, Q].

    `flat` [any, Q] is how it moves along directions of the parameters in which the likelihood has no curvature.
    """

    mean: Array
    errors: Array
    flat: Array

    @property
    def sd(self) -> Array:
        """NaN at a boundary, and for what the data does not identify."""
        sd = np.linalg.norm(self.errors, axis=0)
        return np.where(np.linalg.norm(self.flat, axis=0) > _FLAT_OVER_ERROR * sd, np.nan, sd)

    @property
    def covariance(self) -> Array:
        return self.errors.T @ self.errors + 0 * self.sd

    def times(self, matrix: Array) -> Self:
        """The linear combinations in the rows of `matrix` [any, Q]."""
        return type(self)(*(values @ matrix.T for values in self))

    def take(self, places: slice) -> Self:
        return type(self)(*(values[..., places] for values in self))

    def plus(self, constant: Array | float) -> Self:
        return self._replace(mean=self.mean + constant)

    def with_noise(self, covariance: Array, rng: np.random.Generator) -> Self:
        """With this covariance [Q, Q] added."""
        return self._replace(errors=np.vstack([self.errors, matrix_root(covariance)]))

    def ends_within(self, low: float, high: float, prob: float) -> Array:
        """Wald's intervals [Q, 2] of quantities that lie in a range. They are made in logarithms or log odds."""
        mean, moves = self.mean[:, None], self.sd[:, None] * special.ndtri(interval_ends(prob))
        with np.errstate(all="ignore"):
            if np.isfinite(high):
                share = (mean - low) / (high - low)
                curved = low + (high - low) * special.expit(special.logit(share) + moves / (mean - low) / (1 - share))
            else:
                curved = low + (mean - low) * np.exp(moves / (mean - low))
        return np.where(
            np.isinf(mean), mean, np.where((low < mean) & np.isfinite(low) & (mean < high), curved, mean + moves)
        )

    def table(self, prob: float) -> pd.DataFrame:
        sd, reach = self.sd, special.ndtri(interval_ends(prob)[1])
        with np.errstate(divide="ignore", invalid="ignore"):
            z = self.mean / sd
        figures = {"sd": sd, "lower": self.mean - reach * sd, "upper": self.mean + reach * sd}
        return pd.DataFrame(
            {"mean": self.mean, **figures, "p_positive": special.ndtr(z), "p_value": 2 * special.ndtr(-abs(z))}
        )


Estimates: TypeAlias = Drawn | Linearised


def wald_test(estimates: Estimates) -> float:
    """The p-value for all of them being 0. Those that follow from the others add no degree of freedom."""
    covariance = estimates.covariance
    if not covariance.size or not np.isfinite(covariance).all():
        return np.nan
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-9 * values.max()
    return float(special.chdtrc(kept.sum(), ((estimates.mean @ vectors[:, kept]) ** 2 / values[kept]).sum()))


def with_ratios(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A table of logarithms, with the ratios themselves under `name`."""
    with np.errstate(over="ignore"):
        ratios = np.exp(table[["mean", "lower", "upper"]])
    return table.join(ratios.set_axis([name, f"{name}_lower", f"{name}_upper"], axis="columns"))
