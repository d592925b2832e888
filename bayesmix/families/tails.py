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
from jax.nn import sigmoid, softplus
from jax.scipy.special import betaln, gammaln, log_ndtr

from bayesmix.runtime.numerics import Tensor

_N_POINTS = 48
_FIRST_POINT = -3.2  # in t, where the weights have fallen to 1e-11
_NEGLIGIBLE = 36.0  # a fall in log density
_TINY = 1e-300
MAX_LOG_HAZARD = 300.0  # a component may overflow on rows that others explain, and 0 times infinity is NaN


def log_tail(distribution: dist.Distribution, bound: Tensor, above: Tensor) -> Tensor:
    """log P(Y >= bound) where `above` is true, and log P(Y <= bound) elsewhere. All three broadcast."""
    one: Any = by_cell(distribution)
    sign = jnp.where(above, 1.0, -1.0)
    if isinstance(one, dist.Normal | dist.LogNormal):
        return log_ndtr(sign * (one.loc - (bound if isinstance(one, dist.Normal) else jnp.log(bound))) / one.scale)
    if isinstance(one, dist.Delta):
        return jnp.where(sign * (one.v - bound) >= 0, 0.0, -jnp.inf)
    if isinstance(one, dist.Weibull):
        log_hazard = jnp.minimum(one.concentration * jnp.log(bound / one.scale), MAX_LOG_HAZARD)
        return _either(-jnp.exp(log_hazard), True, above)
    if isinstance(one, dist.Exponential):
        return _either(-one.rate * bound, True, above)
    if isinstance(one, dist.Gamma):
        return _gamma_tail(one.concentration, one.rate * bound, above)
    if isinstance(one, dist.Beta):
        return _beta_tail(one.concentration1, one.concentration0, bound, above)
    if isinstance(one, dist.StudentT):
        return _student_tail(one.df, (bound - one.loc) / one.scale, above)
    below = one.cdf(bound)
    return jnp.log(jnp.maximum(jnp.where(above, 1 - below, below), _TINY))


def by_cell(distribution: Any) -> dist.Distribution:
    """The distribution with its columns as a batch. One over whole rows must have a single column."""
    if isinstance(distribution, dist.MultivariateStudentT):
        return dist.StudentT(jnp.asarray(distribution.df)[..., None], distribution.loc, distribution.scale_tril[..., 0])
    return by_cell(distribution.base_dist) if isinstance(distribution, dist.Independent) else distribution


def _either(log_mass: Tensor, is_above: Tensor, above: Tensor) -> Tensor:
    """The wanted tail, from the log mass of one of the two."""
    return jnp.where(is_above == above, log_mass, jnp.log(-jnp.expm1(jnp.minimum(log_mass, -_TINY))))


def _gamma_tail(shape: Tensor, x: Tensor, above: Tensor) -> Tensor:
    """s = log x."""
    at_bound = shape * jnp.log(x) - x - gammaln(shape)
    return _integrate(lambda step: shape * step - x * jnp.expm1(step), at_bound, shape - x, x, (shape, 1 + x), above)


def _beta_tail(a: Tensor, b: Tensor, x: Tensor, above: Tensor) -> Tensor:
    """s = logit x."""
    s = jnp.log(x) - jnp.log1p(-x)
    at_bound = a * jnp.log(x) + b * jnp.log1p(-x) - betaln(a, b)

    def change(step: Tensor) -> Tensor:
        return a * step - (a + b) * (softplus(s + step) - softplus(s))

    return _integrate(change, at_bound, a - (a + b) * x, (a + b) * x * (1 - x), (a, b), above)


def _student_tail(df: Tensor, t: Tensor, above: Tensor) -> Tensor:
    """s = asinh(t / sqrt(df)), whose density is proportional to cosh(s)^-df."""
    s = jnp.arcsinh(t / jnp.sqrt(df))

    def log_cosh(value: Tensor) -> Tensor:
        return softplus(2 * value) - value - np.log(2)

    def change(step: Tensor) -> Tensor:
        return df * (log_cosh(s) - log_cosh(s + step))

    tanh, at_bound = 2 * sigmoid(2 * s) - 1, -df * log_cosh(s) - betaln(df / 2, 0.5)
    return _integrate(change, at_bound, -df * tanh, df * (1 - tanh**2), (df, df), above)


def _integrate(
    change: Callable[[Tensor], Tensor], at_bound: Tensor, slope: Tensor, curvature: Tensor, rates: Any, above: Tensor
) -> Tensor:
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
    return _either(at_bound + jnp.log(total * spacing), rightward, above)


class CensoredCells(dist.Distribution):
    """`base` clipped to its bounds, as a NumPyro distribution. `inside` is any value within its support."""

    pytree_data_fields = ("base", "lower", "upper", "inside")
    support = dist.constraints.real

    def __init__(self, base: dist.Distribution, lower: Tensor, upper: Tensor, inside: Tensor) -> None:
        self.base, self.lower, self.upper, self.inside = by_cell(base), lower, upper, inside
        shape = lax.broadcast_shapes(self.base.batch_shape, jnp.shape(lower), jnp.shape(upper))
        super().__init__(shape, validate_args=False)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return jnp.clip(self.base.expand(self.batch_shape).sample(key, sample_shape), self.lower, self.upper)

    def log_prob(self, value: Tensor) -> Tensor:
        above, clipped = value >= self.upper, jnp.clip(value, self.lower, self.upper)
        censored = above | (value <= self.lower)
        tail = log_tail(self.base, jnp.where(censored, clipped, self.inside), above)
        return jnp.where(censored, tail, self.base.log_prob(jnp.where(censored, self.inside, value)))
