"""Correlated normal values: conditioning on some of them, and two of them within a box.

Means are [..., D] and covariances [..., D, D], with any leading axes, since each row may have its own.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from numpy.polynomial.legendre import leggauss

from bayesmix.data.domains import REAL
from bayesmix.families.integrals.intervals import log_between, quantile_between
from bayesmix.families.integrals.tails import TINY
from bayesmix.runtime.numerics import LOG_TWO_PI, Tensor, Tree

_N_NODES = 24  # in each of four pieces
_REACH = 7.5  # sds from the box's highest point, where the density has fallen to 1e-12 of that
_OPEN = 1e6  # sds, for a side that the box lacks
_MAX_CORRELATION = 1 - 1e-12
_N_SWEEPS = 8


def condition(mean: Tensor, cov: Tensor, y: Tensor, seen: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The log density of those first cells y [..., d] that are `seen`, and the mean and covariance of all given them.

    It is Gaussian elimination, a column at a time, since a batch of tiny factorisations is slow.
    """
    log_density = 0.0
    for j in range(y.shape[-1]):
        column, residual = cov[..., j], y[..., j] - mean[..., j]
        variance = column[..., j] if seen is None else jnp.where(seen[..., j], column[..., j], 1.0)
        precision = (1.0 if seen is None else seen[..., j]) / variance
        log_width = jnp.log(variance) + LOG_TWO_PI * (1.0 if seen is None else seen[..., j])
        log_density -= (log_width + residual**2 * precision) / 2
        gain = column * precision[..., None]
        mean, cov = mean + gain * residual[..., None], cov - gain[..., None] * column[..., None, :]
    return log_density, mean, cov


class Box:
    """Two normal values between `lower` and `upper` [..., 2].

    With x their standard scores, and the second's sign chosen so that their correlation r is positive,

        x = (c u + d v, c u - d v)        c^2 = (1 + r) / 2        d^2 = (1 - r) / 2

    for independent standard normal u and v. Given v, u lies in an interval whose ends move no faster than v does.
    """

    def __init__(self, mean: Tensor, cov: Tensor, lower: Tensor, upper: Tensor) -> None:
        self.mean, sd = mean, jnp.sqrt(jnp.stack([cov[..., 0, 0], cov[..., 1, 1]], -1))
        r = cov[..., 1, 0] / (sd[..., 0] * sd[..., 1])
        sign = jnp.stack([jnp.ones_like(r), jnp.where(r < 0, -1.0, 1.0)], -1)
        self.unit, self.r = sign * sd, jnp.minimum(r * sign[..., 1], _MAX_CORRELATION)
        self.c, self.d = jnp.sqrt((1 + self.r) / 2), jnp.sqrt((1 - self.r) / 2)
        first, second = (
            jnp.where(jnp.isinf(end), side * sign * _OPEN, (jnp.where(jnp.isinf(end), 0.0, end) - mean) / self.unit)
            for end, side in ((lower, -1), (upper, 1))
        )
        self.low, self.high = jnp.where(sign > 0, first, second), jnp.where(sign > 0, second, first)

    def _peak(self) -> tuple[Tensor, Tensor]:
        """The box's highest point, as u and v. It is the centre, or lies on a side that faces the centre."""

        def within(x: Tensor, column: int) -> Tensor:
            return jnp.clip(x, self.low[..., column], self.high[..., column])

        second, first = within(self.r * within(0.0, 0), 1), within(self.r * within(0.0, 1), 0)
        points = (within(self.r * second, 0), second), (first, within(self.r * first, 1))
        (u, v), (other_u, other_v) = (((a + b) / (2 * self.c), (a - b) / (2 * self.d)) for a, b in points)
        nearer = u**2 + v**2 < other_u**2 + other_v**2
        return jnp.where(nearer, u, other_u), jnp.where(nearer, v, other_v)

    def log_mass(self) -> Tensor:
        """By Gauss-Legendre quadrature over v, in pieces that end at the peak and at the box's corners."""
        (a, c), (b, d) = (jnp.moveaxis(end, -1, 0) for end in (self.low, self.high))
        peak, corners = self._peak()[1], [(first - second) / (2 * self.d) for first, second in ((a, c), (b, d))]
        start, end = (
            jnp.maximum(peak - _REACH, (a - d) / (2 * self.d)),
            jnp.minimum(peak + _REACH, (b - c) / (2 * self.d)),
        )
        left, right = jnp.minimum(*corners), jnp.maximum(*corners)
        cuts = [start, jnp.minimum(left, peak), jnp.clip(peak, left, right), jnp.maximum(right, peak), end]
        # The integrand is continuous and vanishes at both ends, so moving the nodes changes nothing.
        edges = lax.stop_gradient(jnp.clip(jnp.stack(jnp.broadcast_arrays(*cuts)), start, end))[:, None]
        nodes, weights = (own.reshape(-1, *[1] * peak.ndim) for own in leggauss(_N_NODES))
        half = (edges[1:] - edges[:-1]) / 2
        v = edges[:-1] + half * (1 + nodes)
        low, high = jnp.maximum(a - self.d * v, c + self.d * v), jnp.minimum(b - self.d * v, d + self.d * v)
        heights = log_between(dist.Normal(), low / self.c, high / self.c, REAL) - (v**2 + LOG_TWO_PI) / 2
        top = lax.stop_gradient(heights.max((0, 1)))
        return top + jnp.log(jnp.maximum((half * weights * jnp.exp(heights - top)).sum((0, 1)), TINY))

    def draw(self, key: Tensor) -> Tensor:
        """[..., 2], by Gibbs sweeps from the peak: along u and v, which suit a wide box, and along its two sides."""
        c, d = self.c, self.d
        directions: Tree = (1.0, 0.0), (0.0, 1.0), (d, c), (d, -c)
        moves: Tree = [(c, c), (d, -d), (2 * c * d, None), (None, 2 * c * d)]  # of x, along each

        def sweep(point: tuple[Tensor, Tensor], levels: Tensor) -> tuple[tuple[Tensor, Tensor], None]:
            u, v = point
            for (along_u, along_v), move, level in zip(directions, moves, levels, strict=True):
                here, x = u * along_u + v * along_v, (c * u + d * v, c * u - d * v)
                ends = [
                    [here + (end[..., j] - x[j]) / move[j] for end in (self.low, self.high)]
                    for j in (0, 1)
                    if move[j] is not None
                ]
                low = jnp.stack([jnp.minimum(*pair) for pair in ends]).max(0)
                high = jnp.stack([jnp.maximum(*pair) for pair in ends]).min(0)
                step = jnp.where(low < high, quantile_between(dist.Normal(), low, high, level, REAL) - here, 0.0)
                u, v = u + step * along_u, v + step * along_v
            return (u, v), None

        start = self._peak()
        u, v = lax.scan(sweep, start, jax.random.uniform(key, (_N_SWEEPS, len(moves), *start[0].shape)))[0]
        return self.mean + self.unit * jnp.clip(jnp.stack([c * u + d * v, c * u - d * v], -1), self.low, self.high)


def log_inside(mean: Tensor, cov: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The log mass of one value or two between their bounds."""
    if mean.shape[-1] == 2:
        return Box(mean, cov, lower, upper).log_mass()
    return log_between(dist.Normal(mean, jnp.sqrt(cov[..., 0])), lower, upper, REAL)[..., 0]


def draw_inside(key: Tensor | None, mean: Tensor, cov: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """A draw of the same, or without a key their mean, which is mean + cov times the gradient of the log mass."""
    if key is None:
        score = jax.grad(lambda mean: log_inside(mean, cov, lower, upper).sum())(mean)
        return mean + (cov * score[..., None, :]).sum(-1)
    if mean.shape[-1] == 2:
        return jnp.clip(Box(mean, cov, lower, upper).draw(key), lower, upper)
    level = jax.random.uniform(key, mean.shape)
    return quantile_between(dist.Normal(mean, jnp.sqrt(cov[..., 0])), lower, upper, level, REAL)
