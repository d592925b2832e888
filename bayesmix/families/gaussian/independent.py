"""Gaussian components without correlation: diagonal, spherical, or a single column."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Family, Parameter
from bayesmix.families.fixed import known, positive
from bayesmix.families.priors.scale import EXTRA_DF, FlooredGamma, scale_floor, shared_scale
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree

_DF = 1 + EXTRA_DF
MAX_COLUMNS_WITH_COV = 32  # beyond this, a matrix of zeros in every draw costs real memory
VARIANCE_FLOOR = 1e-4  # under maximum likelihood, in squared steps of the column's resolution


class Whitener(NamedTuple):
    """w = slope y - shift is standard normal, for standardised y. The log density is constant - w^2 / 2."""

    slope: Tensor
    shift: Tensor
    constant: Tensor


def root_mean_square(widths: Tensor) -> Tensor:
    """One width [1] for all columns."""
    return jnp.sqrt(jnp.mean(widths**2, keepdims=True))


def mean_parameter(family: Family) -> Parameter:
    scales = family.scales
    return Parameter(dist.Normal(scales.middle, scales.span), centre=scales.mean, unit=scales.sd)


def has_conjugate_priors(family: Family, **others: tuple[type, ...]) -> bool:
    """Whether the user's priors, if any, keep the closed-form updates. `others` adds the kinds for more names."""
    conjugate = {"mu": (dist.Normal,), "scale": (dist.Gamma, FlooredGamma), **others}
    return all(type(prior) in conjugate.get(name, ()) for name, prior in family.priors.items())


def held_width(family: Family, sigma: Array) -> Params:
    """The parameters behind a known sd. Nothing then depends on the shared scale, so that is held too."""
    if "sigma" in family.priors:
        return {"sigma": sigma}
    return {"precision": sigma**-2, "scale": sigma**2}


def update_scale(family: Family, current: Tensor, df: Tensor, precision: Tensor, tied: bool, rule: Rule) -> Tensor:
    """The shared scale's conditional, given one component's degrees of freedom and the diagonal of its precision."""
    if not tied:
        df, precision = rule.pool(df), rule.pool(precision)
    prior: FlooredGamma = family.prior("scale")
    conditional = conditionals.Gamma(prior.concentration + df / 2, prior.rate + precision)
    return rule.pick_above(scale_floor(prior), conditional, current)


@dataclass(frozen=True, repr=False)
class IndependentGaussian(Family):
    """mu_d ~ Normal(midrange_d, range_d) and 1 / sigma_d^2 ~ Gamma(2, scale_d)."""

    tied: bool = False
    spherical: bool = False

    direct = False  # whiten each cell, in place of one product with precomputed squares
    normal = True
    dims: ClassVar = {"cov": ("feature", "feature_2")}

    def parameters(self) -> dict[str, Parameter]:
        span, sd, resolution = self.scales.span, self.scales.sd, self.scales.resolution
        if self.spherical:
            span, sd = root_mean_square(span), root_mean_square(sd)
            resolution = resolution.min(keepdims=True)
        if "sigma" in self.priors:
            return {"mu": mean_parameter(self), "sigma": Parameter(dist.HalfNormal(sd), sd.shape, self.tied, unit=sd)}
        return {
            "scale": shared_scale(self.priors.get("scale"), span, sd, resolution, _DF),
            "mu": mean_parameter(self),
            "precision": Parameter(lambda p: dist.Gamma(_DF / 2, p["scale"]), sd.shape, self.tied, unit=sd**-2),
        }

    def sigma(self, params: Params) -> Tensor:
        sigma = params["sigma"] if "sigma" in params else params["precision"] ** -0.5
        return sigma * jnp.ones(self.n_columns)

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Normal(params["mu"], self.sigma(params))

    def report(self, params: Params) -> Params:
        sigma = self.sigma(params)
        cov = {"cov": jnp.diag(sigma**2)} if self.n_columns <= MAX_COLUMNS_WITH_COV else {}
        return {"mu": params["mu"], "sigma": sigma, **cov}

    def from_report(self, reported: Params) -> Params:
        sigma = jnp.sqrt(jnp.diag(reported["cov"])) if "cov" in reported else reported["sigma"]
        return {**reported, "sigma": sigma, "precision": jnp.where(sigma > 0, sigma**-2, jnp.nan)}

    def fix(self, reported: Params) -> Self:
        given = known(reported)
        held = {"mu": given["mu"]} if "mu" in given else {}
        if "cov" in given:
            if np.any(given["cov"] != np.diag(np.diag(given["cov"]))):
                raise ModelError('These columns are uncorrelated, so a fixed "cov" must be diagonal. Fix "sigma".')
            given["sigma"] = np.sqrt(positive("cov", np.diag(given["cov"])))
        if "sigma" in given:
            sigma = positive("sigma", given["sigma"])
            if self.spherical and np.ptp(sigma):
                raise ModelError(
                    'A spherical component has one "sigma" for all columns. Fix one number, or use "diag".'
                )
            held |= held_width(self, sigma[:1] if self.spherical else sigma)
        return self.replace(held=held)

    def features(self, y: Array, gaps: bool) -> Tree:
        standard = ((y - self.scales.mean) / self.scales.sd).T
        observed = (~np.isnan(standard)).astype(float) if gaps else None
        standard = np.nan_to_num(standard)
        statistics = standard if self.direct else np.concatenate([standard, standard**2])
        return statistics, observed

    def coefficients(self, params: Params) -> Whitener:
        sigma = self.sigma(params)
        shift = (params["mu"] - self.scales.mean) / sigma
        return Whitener(self.scales.sd / sigma, shift, -jnp.log(sigma) - LOG_TWO_PI / 2)

    def restrict(self, coefficients: Whitener, pattern: Tensor | None) -> Tree:
        if self.direct:
            return coefficients
        slope, shift, constant = coefficients
        return jnp.concatenate([slope * shift, -(slope**2) / 2]), constant - shift**2 / 2

    def log_density(self, kernel: Tree, features: Tree) -> Tensor:
        statistics, observed = features
        if self.direct:
            slope, shift, constant = (part[:, None] for part in kernel)
            cells = constant - (slope * statistics - shift) ** 2 / 2
            return (cells if observed is None else cells * observed).sum(0)
        eta, constant = kernel
        return eta @ statistics + (constant.sum() if observed is None else constant @ observed)

    def moments(self, whitener: Whitener) -> tuple[Tensor, Tensor, Tensor]:
        """As a correlated Gaussian's, for each column."""
        sigma = self.scales.sd / whitener.slope
        return sigma * whitener.shift, sigma**2, whitener.constant + jnp.log(sigma) + LOG_TWO_PI / 2

    @property
    def conjugate(self) -> bool:
        return has_conjugate_priors(self)

    def update(self, params: Params, statistics: Whitener, rule: Rule) -> Params:
        sigma, prior = self.sigma(params), self.prior("mu")
        slope, shift, _ = self.coefficients(params)
        # Moments of y - mu, which the gradient holds in whitened form.
        count = statistics.constant
        first = sigma * statistics.shift
        second = -(sigma**2) * (statistics.slope * slope + statistics.shift * shift)

        pull = rule.prior_weight * (sigma / prior.scale) ** 2
        step = (first + pull * (prior.loc - params["mu"])) / (count + pull)
        mu = rule.pick("mu", conditionals.Normal(params["mu"] + step, sigma / jnp.sqrt(count + pull)))
        step = mu - params["mu"]
        scatter = jnp.maximum(second - 2 * step * first + count * step**2, 1e-13 * jnp.abs(second))
        scatter += self.least_scatter(count, rule)

        return {"mu": mu} | self.update_widths(params, count, scatter, rule)

    def least_scatter(self, count: Array, rule: Rule) -> Array:
        """What keeps a variance from zero where the prior doesn't."""
        return rule.floor_weight * count * VARIANCE_FLOOR * self.scales.resolution**2

    def update_widths(self, params: Params, count: Tensor, scatter: Tensor, rule: Rule) -> Params:
        """The parameters of the variances, from each column's count and scatter [D] about the new mean."""
        if self.spherical:
            count, scatter = count.sum(keepdims=True), scatter.sum(keepdims=True)
        if self.tied:
            count, scatter = rule.pool(count), rule.pool(scatter)
        shape = (rule.prior_weight * _DF + count) / 2
        rate = rule.prior_weight * params["scale"] + scatter / 2
        precision = rule.pick("precision", conditionals.Gamma(shape, rate), self.tied)
        copies = rule.copies("precision")
        scale = update_scale(self, params["scale"], _DF / copies, precision / copies, self.tied, rule)
        return {"scale": scale, "precision": precision}

    def spread(self, params: Params) -> Tensor:
        return self.sigma(params)

    def rounding_error(self, params: Params) -> Tensor:
        return jnp.zeros(()) if self.direct else 1e-16 * (self.coefficients(params).shift ** 2).sum()

    def exact(self) -> Self:
        return self.replace(direct=True)
