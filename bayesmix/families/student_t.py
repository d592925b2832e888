"""Measurements with outliers."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from bayesmix.errors import ModelError, require_between
from bayesmix.families.base import Cells, Family, FamilySpec, Parameter
from bayesmix.families.bounded import df_parameter
from bayesmix.families.correlated import CorrelatedGaussian, Whitener
from bayesmix.runtime.numerics import Array, Params, Tree


@dataclass(frozen=True, repr=False)
class StudentT(FamilySpec):
    """Multivariate t components, for measurements with outliers.

        y ~ t(df, mu, cov)

    The posterior has `mu`, `sigma`, `cov` and `df`. `cov` is the scale matrix, and the covariance is
    cov df / (df - 2). The default priors on `mu` and `cov` are those of `Gaussian`.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom. By default the components share df ~ Gamma(2, 0.1), above 1.
    priors : dict of str to Distribution, optional
        NumPyro distributions for "df", and for the names that `Gaussian` takes.
    fixed : dict, optional
        Known values of "df", "mu", and "sigma" or "cov".

    Examples
    --------
    >>> waiting = [*bm.datasets.faithful()["waiting"], 130]
    >>> fit = bm.fit(bm.Mixture(2, bm.StudentT(df=4)), waiting, "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([80., 54.])
    """

    df: float | None = None

    prior_names = ("mu", "sigma", "corr", "scale", "df")
    fixed_names = ("mu", "sigma", "cov", "df")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df is not None:
            require_between("df", self.df, 0, np.inf)
            if "df" in self.fixed:
                raise ModelError("df is given both as an option and in fixed. Drop one of the two.")
            if "df" in self.priors:
                raise ModelError("df is both fixed and given a prior. Drop one of the two.")

    def bind(self, cells: Cells) -> Family:
        return CorrelatedStudentT(df=None if self.df is None else float(self.df), priors=self.priors).bind(cells)


class Kernel(NamedTuple):
    """The log density is constant - power log(1 + |matrix @ [1, y]|^2)."""

    matrix: Array
    constant: Array
    power: Array


@dataclass(frozen=True, repr=False)
class CorrelatedStudentT(CorrelatedGaussian):
    """A t's margins are t's with the same df, so the Gaussian's whitener integrates its gaps out too."""

    df: float | None = None

    direct = True

    def bind(self, cells: Cells) -> Family:
        family = super().bind(cells)
        return family.replace(scales=family.scales.resistant(cells.y, cells.weight))

    def parameters(self) -> dict[str, Parameter]:
        if self.df is not None:
            return super().parameters()
        return {**super().parameters(), "df": df_parameter(self)}

    def _df(self, params: Params) -> Array:
        return params["df"] if self.df is None else jnp.asarray(self.df)

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.MultivariateStudentT(self._df(params), params["mu"], jnp.linalg.cholesky(self.covariance(params)))

    def report(self, params: Params) -> Params:
        return super().report(params) | ({"df": params["df"]} if self.df is None else {})

    def coefficients(self, params: Params) -> Tree:
        return self.whitener(params), self._df(params)

    def restrict(self, coefficients: Tree, pattern: Array | None) -> Kernel:
        whole, df = coefficients
        whitener: Whitener = self.marginal(whole, pattern)
        half = (self.n_columns if pattern is None else pattern.sum()) / 2  # of the number of observed cells
        constant = whitener.constant + gammaln(df / 2 + half) - gammaln(df / 2) - half * jnp.log(df / 2)
        return Kernel(whitener.matrix / jnp.sqrt(df), constant, df / 2 + half)

    def log_density(self, kernel: Kernel, features: Array) -> Array:
        return kernel.constant - kernel.power * jnp.log1p(((kernel.matrix @ features) ** 2).sum(0))

    def draw(self, key: Array, params: Params, y: Array) -> Array:
        """The gaps are a t with a degree of freedom more for each observed cell, and wider if those are far out."""
        mean, root = self.conditional(params, y)
        df = self._df(params)
        distance = ((self._whitening(params) @ ((mean - params["mu"]) / self.scales.sd)) ** 2).sum()
        normal_key, width_key = jax.random.split(key)
        width = jnp.sqrt((df + distance) / jax.random.chisquare(width_key, df + (~jnp.isnan(y)).sum()))
        return mean + width * root @ jax.random.normal(normal_key, y.shape)

    @property
    def conjugate(self) -> bool:
        return False

    def embed(self, y: Array) -> Array:
        # Unclipped, outliers would be chosen as the centres of most starts.
        return np.nan_to_num((y - self.scales.mean) / self.scales.sd).clip(-3, 3)
