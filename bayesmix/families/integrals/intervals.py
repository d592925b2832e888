"""A distribution of single cells within an interval: its mass, quantiles and mean.

An end is None if no cell has it, and infinite for a cell that lacks it. Both ends are included.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.nn import sigmoid
from jax.scipy.special import log_ndtr, logit, ndtri
from scipy import special

from bayesmix.data.domains import POSITIVE, UNIT, Domain
from bayesmix.families.integrals.tails import NO_MASS, TINY, accurate_tail, by_cell, log_tail
from bayesmix.runtime.numerics import LOG_TWO_PI, Tensor, Tree

_N_BISECTIONS, _N_NEWTON_STEPS, _N_LEVELS = 14, 3, 15
_REACH, _MAX_LOG, _LEAST_REST = 30.0, 300.0, 1e-15  # of the bisection: in an asinh, in a logarithm, and short of 1
_LEAST_LOG_MASS = -80.0  # whose exponential float32 still holds
_LEAST_LEVEL = 1e-7


def log_between(distribution: Any, lower: Tensor | None, upper: Tensor | None, domain: Domain) -> Tensor:
    """log P(lower <= Y <= upper), from the two tails that lose no digits. The interval must meet the domain."""
    one = by_cell(distribution)
    if isinstance(one, dist.Delta):
        inside = (one.v >= (-np.inf if lower is None else lower)) & (one.v <= (np.inf if upper is None else upper))
        return jnp.where(inside, 0.0, -jnp.inf)
    if lower is None or upper is None:
        end, closed = _end(upper if lower is None else lower, lower is None, domain)
        return jnp.where(closed, log_tail(one, end, upper is None), 0.0)
    tails = []
    for given, is_upper in (lower, False), (upper, True):
        end, closed = _end(given, is_upper, domain)
        log_mass, above = accurate_tail(one, end)
        tails.append((jnp.where(closed, log_mass, NO_MASS), jnp.where(closed, above, is_upper)))
    (first, first_above), (second, second_above) = tails
    larger, smaller = jnp.where(first > second, first, second), jnp.where(first > second, second, first)
    nested = first_above == second_above
    rest = -jnp.expm1(jnp.where(nested, smaller - larger, larger)) - jnp.where(nested, 0.0, jnp.exp(smaller))
    return jnp.where(nested, larger, 0.0) + jnp.log(jnp.maximum(rest, TINY))


def _end(end: Tensor, is_upper: bool, domain: Domain) -> tuple[Tensor, Tensor]:
    """Where to take its tail, and whether it cuts anything off. A stand-in keeps the others' gradients finite."""
    if not domain.continuous:
        end = jnp.floor(end) + 0.5 if is_upper else jnp.ceil(end) - 0.5
    low, high = domain.ends
    closed = (end > low) & (end < high)
    return jnp.where(closed, end, domain.stand_in), closed


def quantile_between(distribution: Any, lower: Tensor, upper: Tensor, level: Tensor, domain: Domain) -> Tensor:
    """The value below which this share of the interval's mass lies."""
    one: Any = by_cell(distribution)
    if isinstance(one, dist.Delta):
        return one.v + 0 * level
    level, inside = jnp.clip(level, _LEAST_LEVEL, 1 - _LEAST_LEVEL), log_between(one, lower, upper, domain)
    tails = []
    for given, is_upper, share in (lower, False, level), (upper, True, 1 - level):
        end, closed = _end(given, is_upper, domain)
        tails.append(jnp.logaddexp(jnp.where(closed, log_tail(one, end, is_upper), NO_MASS), jnp.log(share) + inside))
    value = _invert(one, jnp.minimum(*tails), tails[1] < tails[0], domain)
    return jnp.clip(value, lower, upper) if domain.continuous else jnp.round(value)


def mean_between(distribution: Any, lower: Tensor, upper: Tensor, domain: Domain) -> Tensor:
    """The mean of the quantiles, by Gauss-Hermite quadrature over the normal scores of their levels."""
    one, (scores, weights) = by_cell(distribution), special.roots_hermitenorm(_N_LEVELS)
    n_axes = max(len(one.batch_shape), jnp.ndim(lower), jnp.ndim(upper))
    values = quantile_between(one, lower, upper, special.ndtr(scores).reshape(-1, *[1] * n_axes), domain)
    return jnp.tensordot(weights / weights.sum(), values, 1)


def _invert(one: Any, log_mass: Tensor, above: Tensor, domain: Domain) -> Tensor:
    """The bound whose upper or lower tail has this mass, which is at most a half."""
    if isinstance(one, dist.Normal | dist.LogNormal):
        far = -jnp.sqrt(-2 * log_mass)
        score = jnp.where(log_mass > _LEAST_LOG_MASS, ndtri(jnp.exp(jnp.maximum(log_mass, _LEAST_LOG_MASS))), far)
        for _ in range(_N_NEWTON_STEPS):
            reached = log_ndtr(score)
            score -= (reached - log_mass) * jnp.exp(jnp.minimum(reached + (score**2 + LOG_TWO_PI) / 2, 1.0))
        value = one.loc + one.scale * jnp.where(above, -score, score)
        return value if isinstance(one, dist.Normal) else jnp.exp(value)
    if isinstance(one, dist.Weibull):
        return one.scale * jnp.where(above, -log_mass, -jnp.log1p(-jnp.exp(log_mass))) ** (1 / one.concentration)
    return _bisect(one, log_mass, above, domain)


def _bisect(one: Any, log_mass: Tensor, above: Tensor, domain: Domain) -> Tensor:
    """On a scale that is even near the centre and grows away from it. The last bracket is interpolated."""
    unit: Tensor
    if not domain.continuous or isinstance(one, dist.Gamma | dist.Beta):
        centre, unit, n_steps = one.mean, jnp.sqrt(one.variance), _N_BISECTIONS
    elif isinstance(one, dist.StudentT) or hasattr(one, "accurate_tail"):
        centre, unit, n_steps = one.loc, one.scale, _N_BISECTIONS
    else:  # of which nothing is known
        centre, unit, n_steps = domain.stand_in, 1.0, 3 * _N_BISECTIONS

    def at(place: Tensor) -> Tensor:
        step = unit * jnp.sinh(place)
        if domain == POSITIVE:
            return centre * jnp.exp(jnp.clip(step / centre, -_MAX_LOG, _MAX_LOG))
        if domain == UNIT:
            return sigmoid(jnp.clip(logit(centre) + step / (centre * (1 - centre)), -_MAX_LOG, -np.log(_LEAST_REST)))
        return centre + step

    def excess(place: Tensor) -> Tensor:
        """It rises with the place."""
        value = at(place)
        reached = log_tail(one, value if domain.continuous else jnp.maximum(value, 0), above)
        reached = reached if domain.continuous else jnp.where(value < 0, jnp.where(above, 0.0, NO_MASS), reached)
        return jnp.where(above, log_mass - reached, reached - log_mass)

    def halve(bracket: Tree, width: Tensor) -> tuple[Tree, None]:
        (start, at_start, at_end), here = bracket, excess(bracket[0] + width)
        short = here < 0
        return (start + short * width, jnp.where(short, here, at_start), jnp.where(short, at_end, here)), None

    widths, ones = _REACH * 0.5 ** np.arange(n_steps), jnp.ones_like(log_mass)
    start, at_start, at_end = lax.scan(halve, (-_REACH * ones, -ones, ones), widths)[0]
    return at(start + widths[-1] * at_start / (at_start - at_end))
