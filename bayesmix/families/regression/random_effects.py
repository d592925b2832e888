"""The covariance of a regression's random effects, kept in coordinates that are free of units.

With R'R = Z'Z / N, the columns of W = Z R^-1 are orthonormal, and a subject's deviation from its class is

    Z b = W L v        v ~ Normal(0, I)        cov(b) = R^-1 L L' R^-T

By default L is lower triangular with normal entries, a prior that no change of a covariate's unit or origin alters.
Its diagonal may take either sign, which leaves L L' as it is. A singular covariance is then an ordinary point, which
an optimiser reaches and a sampler passes through, and not the end of a log scale.

With one term, uncorrelated terms or a user's prior, the parameters are the effects' own sds and correlations.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.linalg import helmert, solve_triangular

from bayesmix.density.bijections import diagonal_of
from bayesmix.families.base import Parameter
from bayesmix.runtime.numerics import Array, Node, Params, Tensor

COVARIANCES = ("common", "proportional", "separate")
_PRIOR_WIDTH = 2.0  # in sds of a Gaussian response, and otherwise on the scale of the link
_START = 0.5  # in the same units
_RATIO_SD = 0.7  # of the log of a class's sds over their geometric mean


class _Centred:
    """K values that sum to zero, from K - 1 orthonormal contrasts."""

    def __call__(self, u: Tensor) -> Tensor:
        return u @ helmert(u.shape[-1] + 1)

    def inv(self, value: Tensor) -> Tensor:
        return value @ helmert(value.shape[-1]).T

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] - 1)

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return jnp.zeros(())


class CentredNormal(dist.Normal):
    """Normal values, one for each component, given that they sum to zero. `log_prob` omits `log_constant`."""

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        values = super().sample(key, sample_shape)
        return values - values.mean()

    def log_constant(self, value: Tensor) -> Tensor:
        return jnp.log(np.sqrt(2 * np.pi) * self.scale)


class RandomEffects(Node):
    """The Q random terms of one component. `by_sd` makes the parameters their sds and correlations, and not L."""

    traced = ("root", "basis", "unit")
    dims: ClassVar = {"random_sd": ("random_term",), "random_cov": ("random_term", "random_term_2")}

    def __init__(
        self, terms: Sequence[str], root: Array, unit: Array, covariance: str, diagonal: bool, by_sd: bool
    ) -> None:
        self.terms, self.root, self.unit = tuple(terms), root, unit
        self.basis = solve_triangular(root, np.eye(len(root)))
        self.covariance, self.diagonal, self.by_sd = covariance, diagonal, by_sd or diagonal or len(terms) == 1

    @property
    def size(self) -> int:
        return len(self.terms)

    @property
    def coords(self) -> dict[str, list[Any]]:
        return {dim: list(self.terms) for dim in self.dims["random_cov"]}

    def parameters(self) -> dict[str, Parameter]:
        size, shared = self.size, self.covariance != "separate"
        unit = self.unit / jnp.sqrt((self.root**2).sum(0)) if self.by_sd else self.unit
        width, start = _PRIOR_WIDTH * unit, _START * unit
        if self.by_sd:
            declared = {"random_sd": Parameter(dist.HalfNormal(width), (size,), shared, unit=start)}
            if size > 1 and not self.diagonal:
                declared["random_corr"] = Parameter(dist.LKJCholesky(size, 1.0), (size, size), shared)
        else:
            declared = {
                "random_diagonal": Parameter(dist.Normal(0.0, width), (size,), shared, centre=start, unit=start),
                "random_below": Parameter(dist.Normal(0.0, width), (size * (size - 1) // 2,), shared, unit=start),
            }
        if self.covariance == "proportional":
            declared["random_log_ratio"] = Parameter(CentredNormal(0.0, _RATIO_SD), (), bijection=_Centred())
        return declared

    def folded(self, params: Params) -> tuple[Params, float]:
        """A column of L may change its sign. Each is turned so that its diagonal entry is positive."""
        if "random_diagonal" not in params:
            return {}, 0.0
        diagonal, columns = params["random_diagonal"], np.tril_indices(self.size, -1)[1]
        below = params["random_below"] * np.sign(diagonal)[..., columns]
        return {"random_diagonal": np.abs(diagonal), "random_below": below}, diagonal[0].size * np.log(2)

    def _places_below(self) -> Array:
        """[Q (Q - 1) / 2, Q, Q]: an indicator of each entry below the diagonal."""
        rows, columns = np.tril_indices(self.size, -1)
        return np.eye(self.size)[rows, :, None] * np.eye(self.size)[columns, None, :]

    def _own_factor(self, params: Params) -> Tensor:
        """A root [..., Q, Q] of the covariance: of the effects themselves if `by_sd`, and otherwise L."""
        if self.by_sd:
            factor = params["random_sd"][..., None] * params.get("random_corr", np.eye(self.size))
        else:
            factor = params["random_diagonal"][..., None] * np.eye(self.size)
            factor += jnp.tensordot(params["random_below"], self._places_below(), 1)
        if self.covariance == "proportional":
            factor *= jnp.exp(params["random_log_ratio"])[..., None, None]
        return factor

    def factor(self, params: Params) -> Array:
        """L [..., Q, Q]. It is not triangular if `by_sd`."""
        return self.root @ self._own_factor(params) if self.by_sd else self._own_factor(params)

    def report(self, params: Params) -> Params:
        factor = self._own_factor(params) if self.by_sd else self.basis @ self._own_factor(params)
        return {"random_sd": jnp.sqrt((factor**2).sum(1)), "random_cov": factor @ factor.T}

    def from_report(self, reported: Params) -> Params:
        """Effects are uncorrelated if only `random_sd` is given."""
        if "random_cov" in reported:
            sd = jnp.sqrt(diagonal_of(reported["random_cov"]))
            corr = _cholesky(reported["random_cov"] / jnp.where(sd * sd[:, None] == 0, 1.0, sd * sd[:, None]))
        else:
            sd, corr = jnp.where(reported["random_sd"] >= 0, reported["random_sd"], jnp.nan), jnp.eye(self.size)
        whitened = self.root @ (sd[:, None] * corr)
        factor = _cholesky(whitened @ whitened.T)
        ratio = jnp.sqrt((factor**2).sum()) if self.covariance == "proportional" else 1.0
        return {
            "random_sd": sd / ratio,
            "random_corr": corr,
            "random_diagonal": diagonal_of(factor) / ratio,
            "random_below": (self._places_below() * factor).sum((1, 2)) / ratio,
            "random_log_ratio": jnp.log(ratio),
        }


def _cholesky(cov: Tensor) -> Tensor:
    """Of a matrix that may be singular, as when a variance is 0."""
    return jnp.linalg.cholesky(cov + (1e-14 * jnp.trace(cov) + 1e-300) * np.eye(len(cov)))
