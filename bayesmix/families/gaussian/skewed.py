"""Measurements whose clusters lean to one side."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from bayesmix.density.bijections import diagonal_of
from bayesmix.errors import ModelError, require_between
from bayesmix.families.base import Cells, Family, FamilySpec, Parameter
from bayesmix.families.fixed import known
from bayesmix.families.gaussian.azzalini import LEAST_REST, SkewedRows, log_tilt, mean_of_half
from bayesmix.families.gaussian.correlated import CorrelatedGaussian, Whitener
from bayesmix.families.priors import skew
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree

_HALF = 2 / np.pi  # the squared mean of a half-normal, whose variance is 1 less that


@dataclass(frozen=True, repr=False)
class SkewNormal(FamilySpec):
    """Multivariate skew-normal components, for clusters that lean to one side.

        p(y) = 2 Normal(y; xi, omega) Phi(alpha' (y - xi) / sqrt(diag omega))

    The posterior has each component's mean `mu`, `sigma` and covariance `cov`, and its own `xi`, `omega` and `alpha`,
    as R's sn package names them. The default priors on `mu` and `cov` are those of `Gaussian`. That on the shape is
    about flat in the skewness near zero, and keeps the shape finite.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "mu" and "scale", as in `Gaussian`, and for "skew": a vector whose length is about
        the skewness in the direction where that is greatest.
    fixed : dict, optional
        A known value of "mu".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> leaning = np.abs(rng.normal(size=1000)) + rng.normal(np.repeat([0, 5], [600, 400]), 0.3)
    >>> fit = bm.fit(bm.Mixture(2, bm.SkewNormal()), leaning, "em")
    >>> fit.posterior["mu"].values.squeeze().round(1), fit.posterior["xi"].values.squeeze().round()
    (array([0.8, 5.7]), array([0., 5.]))
    """

    prior_names = ("mu", "scale", "skew")
    fixed_names = ("mu",)

    def bind(self, cells: Cells) -> Family:
        return Skewed(priors=self.priors).bind(cells)


@dataclass(frozen=True, repr=False)
class SkewT(FamilySpec):
    """Multivariate skew-t components, for clusters that lean to one side and have outliers.

        y = xi + (a skew-normal with omega and alpha) / sqrt(w)        df w ~ chi-squared(df)

    The posterior has `df` and all that `SkewNormal`'s has. `mu` and `cov` are the mean and the covariance themselves.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom, above 2. By default the components share df ~ Gamma(2, 0.1), above 2.
    priors : dict of str to Distribution, optional
        NumPyro distributions for "df", and for the names that `SkewNormal` takes.
    fixed : dict, optional
        Known values of "df" and "mu".

    Examples
    --------
    >>> waiting = [*bm.datasets.faithful()["waiting"], 130]
    >>> fit = bm.fit(bm.Mixture(2, bm.SkewT(df=4)), waiting, "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([80., 58.])
    """

    df: float | None = None

    prior_names = ("mu", "scale", "skew", "df")
    fixed_names = ("mu", "df")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df is not None:
            require_between("df", self.df, 0, np.inf)
            if "df" in {*self.fixed, *self.priors}:
                raise ModelError("df is given as an option, and also in fixed or priors. Drop one of the two.")
        skew.require_covariance(self.fixed.get("df", self.df), self.priors.get("df"))

    def bind(self, cells: Cells) -> Family:
        family = Skewed(heavy=True, df=None if self.df is None else float(self.df), priors=self.priors).bind(cells)
        return family.replace(scales=family.scales.resistant(cells.y, cells.weight))


class Kernel(NamedTuple):
    """For standardised y, the squared distance is |matrix @ [1, y]|^2, and the score along the shape slant @ [1, y]."""

    matrix: Tensor
    slant: Tensor
    constant: Tensor
    df: Tensor | None
    n_cells: Tensor


@dataclass(frozen=True, repr=False)
class Skewed(CorrelatedGaussian):
    """Held by its mean, the covariance that it would have with w = 1, and `priors.skew`, which are nearly orthogonal.

    Its margins are of its own kind, so the Gaussian's whitener of omega integrates its gaps out too.
    """

    heavy: bool = False
    df: float | None = None

    direct = True
    normal = False
    seldom_reported = ("skew",)
    dims: ClassVar = dict.fromkeys(("cov", "omega"), ("feature", "feature_2"))

    @property
    def light_tailed(self) -> bool:  # type: ignore[override]
        return not self.heavy

    @property
    def conjugate(self) -> bool:
        return False

    def parameters(self) -> dict[str, Parameter]:
        df = {"df": skew.skewed_df_parameter(self)} if self.heavy and self.df is None else {}
        return super().parameters() | {"skew": skew.skew_parameter(self.n_columns)} | df

    def _df(self, params: Params) -> Tensor | None:
        """A draw from the prior may fall below its bound."""
        return jnp.maximum(params["df"], np.nextafter(skew.LEAST_DF, 3)) if "df" in params else self.df

    def _lean(self, params: Params) -> tuple[Tensor, Tensor]:
        """delta [..., D] where the component is white, and in the data's units."""
        slant = skew.slant_of(params["skew"])
        white = slant / jnp.sqrt(1 + (1 - _HALF) * (slant**2).sum(-1, keepdims=True))
        return white, self.scales.sd * (self._root(params) * white[..., None, :]).sum(-1)

    def distribution(self, params: Params) -> SkewedRows:
        delta, df = self._lean(params)[1], self._df(params)
        omega = self.covariance(params) + _HALF * delta[..., None] * delta[..., None, :]
        return SkewedRows(params["mu"] - jnp.expand_dims(mean_of_half(df), -1) * delta, omega, delta, df)

    def whitener(self, params: Params) -> Whitener:
        """Of omega, which is the covariance stretched along delta."""
        white, whitening = self._lean(params)[0], self._whitening(params)
        stretch = jnp.sqrt(1 + _HALF * (white**2).sum())
        whitening -= _HALF / (stretch * (1 + stretch)) * white[:, None] * (white @ whitening)
        shift = whitening @ ((self.distribution(params).xi - self.scales.mean) / self.scales.sd)
        constant = ((self._log_precisions(params) - LOG_TWO_PI) / 2).sum() - jnp.log(stretch)
        return Whitener(jnp.concatenate([-shift[:, None], whitening], 1), constant)

    def coefficients(self, params: Params) -> Tree:
        return self.whitener(params), self._lean(params)[1] / self.scales.sd, self._df(params)

    def restrict(self, coefficients: Tree, pattern: Tensor | None) -> Kernel:
        whole, delta, df = coefficients
        (matrix, constant), n_cells = (
            self.marginal(whole, pattern),
            self.n_columns if pattern is None else pattern.sum(),
        )
        white = matrix[:, 1:] @ delta
        slant = white @ matrix / jnp.sqrt(jnp.maximum(1 - white @ white, LEAST_REST))
        if df is not None:
            constant += gammaln((df + n_cells) / 2) - gammaln(df / 2) - n_cells / 2 * jnp.log(df / 2)
        return Kernel(matrix, slant, constant, df, jnp.asarray(n_cells, float))

    def log_density(self, kernel: Kernel, features: Tensor) -> Tensor:
        matrix, slant, constant, df, n_cells = kernel
        distance = ((matrix @ features) ** 2).sum(0)
        fall = distance if df is None else (df + n_cells) * jnp.log1p(distance / df)
        return constant - fall / 2 + log_tilt(slant @ features, distance, df, n_cells)

    def report(self, params: Params) -> Params:
        own, whitening = self.distribution(params), self.whitener(params).matrix[:, 1:] / self.scales.sd
        white, offset = whitening @ own.delta, params["mu"] - own.xi
        direction = white @ whitening / jnp.sqrt(jnp.maximum(1 - white @ white, LEAST_REST))
        cov = own.omega * (1 if own.df is None else own.df / (own.df - 2)) - offset[:, None] * offset
        moments = {"mu": params["mu"], "sigma": jnp.sqrt(diagonal_of(cov)), "cov": cov}
        direct = {"xi": own.xi, "omega": own.omega, "alpha": jnp.sqrt(diagonal_of(own.omega)) * direction}
        return moments | direct | ({"df": params["df"]} if "df" in params else {})

    def from_report(self, reported: Params) -> Params:
        omega, direction = reported["omega"], reported["alpha"] / jnp.sqrt(diagonal_of(reported["omega"]))
        stretch = jnp.sqrt(1 + direction @ omega @ direction)
        delta = omega @ direction / stretch
        mu = reported["xi"] + mean_of_half(self._df(reported)) * delta
        params = super().from_report(reported | {"mu": mu, "cov": omega - _HALF * delta[:, None] * delta})
        white = delta @ params["precision_factor"]
        return params | {"skew": skew.skew_of(white * jnp.sqrt(stretch**2 - _HALF * (stretch**2 - 1)))}

    def fix(self, reported: Params) -> Self:
        return self.replace(held=known(reported))

    def draw(self, key: Tensor, params: Params, y: Tensor) -> Tensor:
        return self.distribution(params).complete(key, y)

    def expect(self, params: Params, y: Tensor) -> Tensor:
        return self.distribution(params).complete(None, y)

    def slant(self, params: Params) -> Array:
        return np.linalg.norm(skew.slant_of(params["skew"]), axis=-1)

    def embed(self, y: Array) -> Array:
        return np.nan_to_num((y - self.scales.mean) / self.scales.sd).clip(-3, 3) if self.heavy else super().embed(y)
