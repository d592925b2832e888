"""Gaussian components with a full covariance matrix, held as the Cholesky factor of the precision."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.linalg import solve_triangular

from bayesmix.data.collinearity import check_collinearity
from bayesmix.data.scales import Scales
from bayesmix.density import conditionals
from bayesmix.density.bijections import Covariance, PrecisionFactor, diagonal_of
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.fixed import known, positive
from bayesmix.families.gaussian.independent import VARIANCE_FLOOR, has_conjugate_priors, mean_parameter, update_scale
from bayesmix.families.priors.scale import EXTRA_DF, WishartFactor, shared_scale
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree

_MAX_COLUMNS_FOR_PRODUCT = 16  # the D^2 / 2 statistics of a wider block no longer fit in cache
_MAX_COLUMNS_UNROLLED = 6


class Whitener(NamedTuple):
    """w = matrix @ [1, y] is standard normal, for standardised y. The log density is constant - |w|^2 / 2."""

    matrix: Tensor  # [D, 1 + D]
    constant: Tensor


def inverse_root(matrix: Tensor) -> Tensor:
    """The lower triangular R with R'R = matrix. Reversing the order makes it from a Cholesky factor."""
    return jnp.linalg.cholesky(matrix[::-1, ::-1])[::-1, ::-1].T


def inverse_factor(matrix: Tensor) -> Tensor:
    """The Cholesky factor of the inverse of a matrix."""
    return solve_triangular(inverse_root(matrix), jnp.eye(len(matrix)), lower=True)


def _for_matrices(priors: Mapping[str, Any]) -> dict[str, Any]:
    """The correlations are held as their Cholesky factor, and the covariance as it is."""
    priors, supports = dict(priors), {"corr": dist.constraints.corr_cholesky, "cov": dist.constraints.positive_definite}
    if isinstance(priors.get("corr"), dist.LKJ):
        priors["corr"] = priors["corr"].base_dist
    for name in (name for name in supports if name in priors and priors[name].support is not supports[name]):
        example = "LKJCholesky or LKJ" if name == "corr" else "InverseWishart or Wishart"
        raise ModelError(f"{type(priors[name]).__name__} can't be the prior for {name!r}. Use one such as {example}.")
    return priors


@dataclass(frozen=True, repr=False)
class CorrelatedGaussian(Family):
    """mu_d ~ Normal(midrange_d, range_d), and the precision L L' has the prior of `scale_priors`."""

    tied: bool = False

    direct = False  # whiten each row, in place of one product with precomputed squares
    joint = normal = True
    dims: ClassVar = {"cov": ("feature", "feature_2")}

    def bind(self, cells: Cells) -> Family:
        scales = Scales.of(cells.y, cells.weight)
        if self.correlated:
            check_collinearity(cells.y, [column.name for column in cells.columns], scales)
        direct = self.direct or len(cells.columns) > _MAX_COLUMNS_FOR_PRODUCT
        return self.replace(scales=scales, direct=direct, priors=_for_matrices(self.priors))

    @property
    def correlated(self) -> bool:
        """Whether it has correlations to estimate."""
        return True

    @property
    def _by_sigma(self) -> bool:
        """Whether the parameters are each column's sd and the correlations, in place of the precision."""
        return "sigma" in self.priors or "corr" in self.priors or "sigma" in self.held

    def parameters(self) -> dict[str, Parameter]:
        scales, size = self.scales, self.n_columns
        if "cov" in self.priors:
            cov = Parameter(self.priors["cov"], (size, size), self.tied, bijection=Covariance(scales.sd))
            return {"mu": mean_parameter(self), "cov": cov}
        if self._by_sigma:
            sigma = Parameter(dist.HalfNormal(scales.span), shared=self.tied, unit=scales.sd)
            corr = {"corr": Parameter(dist.LKJCholesky(size, 1.0), (size, size), self.tied)} if size > 1 else {}
            return {"mu": mean_parameter(self), "sigma": sigma, **corr}
        factor = Parameter(
            lambda params: WishartFactor(params["scale"]),
            (size, size),
            self.tied,
            unit=1 / scales.sd[:, None],
            bijection=PrecisionFactor(),
        )
        scale = shared_scale(self.priors.get("scale"), scales.span, scales.sd, scales.resolution, size + EXTRA_DF)
        return {"scale": scale, "mu": mean_parameter(self), "precision_factor": factor}

    def _whitening(self, params: Params) -> Tensor:
        """A W [D, D] for which W (y - mu) / sd is standard normal."""
        if "precision_factor" in params:
            return params["precision_factor"].mT * self.scales.sd
        if "cov" in params:
            root = jnp.linalg.cholesky(params["cov"] / self.scales.sd / self.scales.sd[:, None])
        else:
            root = (params["sigma"] / self.scales.sd)[..., None] * params.get("corr", 1.0)
        return solve_triangular(root, jnp.broadcast_to(jnp.eye(self.n_columns), root.shape), lower=True)

    def _root(self, params: Params) -> Tensor:
        """The inverse of `_whitening`."""
        whitening = self._whitening(params)
        identity = jnp.broadcast_to(jnp.eye(self.n_columns), whitening.shape)
        return solve_triangular(whitening, identity, lower="precision_factor" not in params)

    def _log_precisions(self, params: Params) -> Tensor:
        """Terms [D] that add up to the log determinant of the precision."""
        return 2 * jnp.log(diagonal_of(self._whitening(params)) / self.scales.sd)

    def covariance(self, params: Params) -> Tensor:
        root = self.scales.sd[:, None] * self._root(params)
        return root @ root.mT

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.MultivariateNormal(params["mu"], scale_tril=jnp.linalg.cholesky(self.covariance(params)))

    def report(self, params: Params) -> Params:
        cov = self.covariance(params)
        sigma = jnp.sqrt(diagonal_of(cov))
        corr = {"corr": jnp.where(np.eye(len(cov)), 1.0, cov / sigma / sigma[:, None])} if "corr" in self.priors else {}
        return {"mu": params["mu"], "sigma": sigma, "cov": cov, **corr}

    def from_report(self, reported: Params) -> Params:
        cov = reported.get("cov")
        if cov is None:
            cov = reported.get("corr", np.eye(self.n_columns)) * reported["sigma"] * reported["sigma"][:, None]
        sigma = jnp.sqrt(diagonal_of(cov))
        forms = {"cov": cov, "sigma": sigma, "corr": jnp.linalg.cholesky(cov) / sigma[:, None]}
        return {**reported, **forms, "precision_factor": jnp.linalg.cholesky(jnp.linalg.inv(cov))}

    def fix(self, reported: Params) -> Self:
        held = known(reported)
        if "cov" not in held:
            if "sigma" in held:
                positive("sigma", held["sigma"])
            return self.replace(held=held)
        cov = held.pop("cov")
        held.pop("sigma", None)
        sigma = np.sqrt(positive("cov", np.diag(cov)))
        corr = cov / sigma / sigma[:, None]
        if not np.allclose(corr, corr.T) or np.linalg.eigvalsh(corr).min() < 1e-12:
            raise ModelError(f'The fixed "cov" must be a symmetric, positive definite matrix of shape {cov.shape}.')
        if self._by_sigma:
            held |= {"sigma": sigma} | ({"corr": np.linalg.cholesky(corr)} if len(cov) > 1 else {})
        else:
            held |= {"precision_factor": np.linalg.cholesky(np.linalg.inv(corr)) / sigma[:, None], "scale": sigma**2}
        return self.replace(held=held)

    def features(self, y: Array, gaps: bool) -> Array:
        standard = np.ones((1 + self.n_columns, len(y)))
        standard[1:] = ((y - self.scales.mean) / self.scales.sd).T
        if gaps:
            standard[np.isnan(standard)] = 0
        if self.direct:
            return standard
        return np.concatenate([row * standard[position:] for position, row in enumerate(standard)])

    def coefficients(self, params: Params) -> Tree:
        return self.whitener(params)

    def whitener(self, params: Params) -> Whitener:
        whitening = self._whitening(params)
        shift = (whitening * ((params["mu"] - self.scales.mean) / self.scales.sd)).sum(1, keepdims=True)
        constant = ((self._log_precisions(params) - LOG_TWO_PI) / 2).sum()
        return Whitener(jnp.concatenate([-shift, whitening], 1), constant)

    def marginal(self, whitener: Whitener, pattern: Tensor | None) -> Whitener:
        """Integrating a cell out projects its column out of the whitening matrix."""
        if pattern is None:
            return whitener

        def integrate(whitener: Whitener, cell: tuple[Tensor, ...]) -> tuple[Whitener, None]:
            selector, observed, sd = cell
            column = (whitener.matrix * selector).sum(1, keepdims=True)
            precision = jnp.where(observed, 1.0, (column**2).sum())
            projection = column * (column * whitener.matrix).sum(0) / precision
            log_integral = jnp.log(sd) + (LOG_TWO_PI - jnp.log(precision)) / 2
            missing = ~observed
            return Whitener(whitener.matrix - missing * projection, whitener.constant + missing * log_integral), None

        cells = np.eye(1 + self.n_columns)[1:], pattern, self.scales.sd
        return lax.scan(integrate, whitener, cells, unroll=self.n_columns <= _MAX_COLUMNS_UNROLLED)[0]

    def restrict(self, coefficients: Whitener, pattern: Tensor | None) -> Tree:
        whitener = self.marginal(coefficients, pattern)
        if self.direct:
            return whitener
        # The weight of each product of two entries of [1, y], in the order of `features`.
        matrix, constant = whitener
        first, second = np.triu_indices(1 + self.n_columns)
        selector = np.eye(1 + self.n_columns)
        quadratic = ((matrix @ selector[:, first]) * (matrix @ selector[:, second])).sum(0)
        return np.where(first == second, -0.5, -1.0) * quadratic + constant * (second == 0)

    def log_density(self, kernel: Tree, features: Tensor) -> Tensor:
        if self.direct:
            return kernel.constant - ((kernel.matrix @ features) ** 2).sum(0) / 2
        return kernel @ features

    def moments(self, whitener: Whitener) -> tuple[Tensor, Tensor, Tensor]:
        """The mean less `scales.mean`, the covariance, and the log integral, which is 0 but has a gradient."""
        (matrix, constant), sd = whitener, self.scales.sd
        root = sd[:, None] * jnp.linalg.inv(matrix[:, 1:])
        log_volume = (jnp.log(sd) + LOG_TWO_PI / 2).sum() - jnp.linalg.slogdet(matrix[:, 1:])[1]
        return -root @ matrix[:, 0], root @ root.T, constant + log_volume

    def conditional(self, params: Params, y: Tensor) -> tuple[Tensor, Tensor]:
        """The row y [D] with its gaps at their conditional mean, and a root [D, D] of their covariance."""
        missing, whitening = jnp.isnan(y), self._whitening(params)
        precision = whitening.T @ whitening
        factor = jnp.linalg.cholesky(jnp.where(missing & missing[:, None], precision, jnp.eye(len(y))))
        root = missing[:, None] * solve_triangular(factor, jnp.eye(len(y)), lower=True).T
        residual = jnp.where(missing, 0.0, y - params["mu"]) / self.scales.sd
        mean = params["mu"] - self.scales.sd * (root @ (root.T @ (precision @ residual)))
        return jnp.where(missing, mean, y), self.scales.sd[:, None] * root

    def draw(self, key: Tensor, params: Params, y: Tensor) -> Tensor:
        mean, root = self.conditional(params, y)
        return mean + root @ jax.random.normal(key, y.shape)

    def expect(self, params: Params, y: Tensor) -> Tensor:
        return self.conditional(params, y)[0]

    @property
    def conjugate(self) -> bool:
        return has_conjugate_priors(self) and not self._by_sigma

    def update(self, params: Params, statistics: Whitener, rule: Rule) -> Params:
        """The mean, the precision and the shared scale in turn, from standardised moments of y - mu."""
        sd, prior = self.scales.sd, self.prior("mu")
        matrix, root = self.whitener(params).matrix, self._root(params)
        whitening, count = matrix[:, 1:], statistics.constant
        # By Fisher's identity these are the moments of the completed rows, so gaps need no more care.
        whitened = -statistics.matrix @ matrix.T
        first, second = -root @ statistics.matrix[:, 0], root @ whitened @ root.T
        weight = self._total_weight(params, count, diagonal_of(whitened).sum())

        precision, pull = whitening.T @ whitening, rule.prior_weight * (sd / prior.scale) ** 2
        factor = jnp.linalg.cholesky(weight * precision + jnp.diag(pull))
        half = solve_triangular(factor, precision @ first + pull * (prior.loc - params["mu"]) / sd, lower=True)
        mean = params["mu"] + sd * solve_triangular(factor, half, lower=True, trans="T")
        mu = rule.pick("mu", conditionals.MultivariateNormal(mean, factor / sd[:, None]))

        step = (mu - params["mu"]) / sd
        scatter = second - step[:, None] * first - (first - weight * step)[:, None] * step
        floor = rule.floor_weight * count * VARIANCE_FLOOR * (self.scales.resolution / sd) ** 2
        scatter += jnp.diag(floor + 1e-13 * diagonal_of(second))
        return {"mu": mu} | self.update_widths(params, count, scatter, rule)

    def _total_weight(self, params: Params, count: Array, distance: Array) -> Array:
        """What the rows weigh in the moments, given their weighted sum of squared distances."""
        return count

    def update_widths(self, params: Params, count: Tensor, scatter: Tensor, rule: Rule) -> Params:
        """The parameters of the covariance, from the standardised scatter matrix about the new mean."""
        sd, df = self.scales.sd, self.n_columns + EXTRA_DF
        if self.tied:
            count, scatter = rule.pool(count), rule.pool(scatter)
        scatter += jnp.diag(rule.prior_weight * 2 * params["scale"] / sd**2)
        conditional = conditionals.WishartCholesky(rule.prior_weight * df + count, inverse_root(scatter) * sd)
        precision_factor = rule.pick("precision_factor", conditional, self.tied)
        scale = update_scale(self, params["scale"], df, (precision_factor**2).sum(1), self.tied, rule)
        return {"scale": scale, "precision_factor": precision_factor}

    def spread(self, params: Params) -> Tensor:
        return self.scales.sd / jnp.linalg.norm(self._whitening(params), axis=0)

    def rounding_error(self, params: Params) -> Tensor:
        return jnp.zeros(()) if self.direct else 1e-16 * (self.whitener(params).matrix ** 2).sum()

    def exact(self) -> Self:
        return self.replace(direct=True)
