"""The log probability of lying beyond a bound: accurate far out, and differentiable on both back ends.

JAX's incomplete gamma and beta functions loop until they converge, and the second has no derivative in its shapes.
Here such tails are integrals over a fixed number of points, on a scale s where the density is log-concave.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.nn import softplus
from jax.scipy.special import gammaln, log_ndtr

from bayesmix.families.integrals.student import log_beta, student_tail
from bayesmix.runtime.numerics import Tensor

Tail = tuple[Tensor, Tensor]  # a log mass, and whether it lies above the bound

_N_POINTS = 48
_FIRST_POINT = -3.2  # in t, where the weights have fallen to 1e-11
_NEGLIGIBLE = 36.0  # a fall in log density
TINY = 1e-300
NO_MASS = -1e300  # stands for minus infinity, whose differences are NaN
MAX_LOG_HAZARD = 300.0  # a component may overflow on rows that others explain, and 0 times infinity is NaN


def log_tail(distribution: dist.Distribution, bound: Tensor, above: Tensor) -> Tensor:
    """log P(Y >= bound) where `above` is true, and log P(Y <= bound) elsewhere. All three broadcast.

    For counts, the bound must lie between two whole numbers.
    """
    one: Any = by_cell(distribution)
    sign = jnp.where(above, 1.0, -1.0)
    if isinstance(one, dist.Normal | dist.LogNormal):
        return log_ndtr(-sign * standard_score(one, bound))
    if isinstance(one, dist.Delta):
        return jnp.where(sign * (one.v - bound) >= 0, 0.0, -jnp.inf)
    return either(accurate_tail(one, bound), above)


def accurate_tail(one: Any, bound: Tensor) -> Tail:
    """Of a distribution of single cells, the tail whose log mass loses no digits. It is usually the smaller."""
    if isinstance(one, dist.Normal | dist.LogNormal):
        score = standard_score(one, bound)
        return log_ndtr(jnp.where(score > 0, -score, score)), score > 0
    if isinstance(one, dist.Weibull):
        return -jnp.exp(jnp.minimum(one.concentration * jnp.log(bound / one.scale), MAX_LOG_HAZARD)), True
    if isinstance(one, dist.Exponential):
        return -one.rate * bound, True
    if isinstance(one, dist.Gamma):
        return _gamma_tail(one.concentration, one.rate * bound)
    if isinstance(one, dist.Beta):
        return _beta_tail(one.concentration1, one.concentration0, bound)
    if isinstance(one, dist.StudentT):
        return student_tail(one.df, (bound - one.loc) / one.scale)
    if isinstance(one, dist.Poisson | dist.GammaPoisson | dist.BinomialProbs | dist.BinomialLogits):
        return _count_tail(one, jnp.floor(bound) + 1)
    if hasattr(one, "accurate_tail"):
        return one.accurate_tail(bound)
    below = one.cdf(bound)
    return jnp.log(jnp.maximum(jnp.where(below > 0.5, 1 - below, below), TINY)), below > 0.5


def standard_score(one: dist.Normal | dist.LogNormal, value: Tensor) -> Tensor:
    return ((value if isinstance(one, dist.Normal) else jnp.log(value)) - one.loc) / one.scale


def by_cell(distribution: Any, columns: Any = slice(None)) -> dist.Distribution:
    """The distribution with its columns as a batch. One over whole rows gives its margins, in these columns."""
    if isinstance(distribution, dist.MultivariateStudentT):
        scale = jnp.sqrt((distribution.scale_tril[..., columns, :] ** 2).sum(-1))
        return dist.StudentT(jnp.asarray(distribution.df)[..., None], distribution.loc[..., columns], scale)
    if isinstance(distribution, dist.MultivariateNormal | dist.LowRankMultivariateNormal):
        return dist.Normal(distribution.loc[..., columns], jnp.sqrt(distribution.variance[..., columns]))
    if hasattr(distribution, "margins"):
        return distribution.margins(columns)
    return by_cell(distribution.base_dist) if isinstance(distribution, dist.Independent) else distribution


def either(tail: Tail, above: Tensor) -> Tensor:
    """The log mass of the wanted tail, from that of one of the two."""
    log_mass, is_above = tail
    return jnp.where(is_above == above, log_mass, jnp.log(-jnp.expm1(jnp.minimum(log_mass, -TINY))))


def _gamma_tail(shape: Tensor, x: Tensor) -> Tail:
    """s = log x."""
    at_bound = shape * jnp.log(x) - x - gammaln(shape)
    return integrate(lambda step: shape * step - x * jnp.expm1(step), at_bound, shape - x, x, (shape, 1 + x))


def _beta_tail(a: Tensor, b: Tensor, x: Tensor) -> Tail:
    """s = logit x."""
    s = jnp.log(x) - jnp.log1p(-x)
    at_bound = a * jnp.log(x) + b * jnp.log1p(-x) - log_beta(a, b)

    def change(step: Tensor) -> Tensor:
        return a * step - (a + b) * (softplus(s + step) - softplus(s))

    return integrate(change, at_bound, a - (a + b) * x, (a + b) * x * (1 - x), (a, b))


def _count_tail(one: Any, k: Tensor) -> Tail:
    """P(Y >= k) is the lower tail of a gamma or a beta distribution whose first shape is k."""
    if isinstance(one, dist.Poisson):
        log_mass, fewer = _gamma_tail(k, one.rate)
    elif isinstance(one, dist.GammaPoisson):
        log_mass, fewer = _beta_tail(k, one.concentration, 1 / (1 + one.rate))
    else:
        log_mass, fewer = _beta_tail(k, jnp.maximum(one.total_count - k + 1, 1), one.probs)
        log_mass, fewer = jnp.where(k > one.total_count, NO_MASS, log_mass), fewer & (k <= one.total_count)
    return log_mass, ~fewer


def integrate(
    change: Callable[[Tensor], Tensor], at_bound: Tensor, slope: Tensor, curvature: Tensor, rates: Any
) -> Tail:
    """The tail that leads away from the mode, by the trapezoid rule in t, with steps = unit exp(t - exp(-t)).

    The log density is `at_bound`, with this `slope` and `curvature`, and `change(step)` higher a step further on.
    Far to the left and right it falls at the two `rates`.
    """
    rightward = slope < 0
    unit = lax.stop_gradient(1 / (1 + jnp.abs(slope) + jnp.sqrt(curvature)))
    reach = lax.stop_gradient(jnp.log(_NEGLIGIBLE * (1 + 1 / (unit * jnp.where(rightward, rates[1], rates[0])))))
    spacing = (reach - _FIRST_POINT) / (_N_POINTS - 1)
    t = _FIRST_POINT + spacing * np.arange(_N_POINTS).reshape(-1, *[1] * spacing.ndim)
    decay = jnp.exp(-t)
    steps = unit * jnp.exp(t - decay)
    total = (jnp.exp(change(jnp.where(rightward, steps, -steps))) * steps * (1 + decay)).sum(0)
    return at_bound + jnp.log(total * spacing), rightward
