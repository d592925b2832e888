"""The skew-normal and skew-t distributions of Azzalini and Dalla Valle (1996) and Azzalini and Capitanio (2003).

    y = xi + (delta |t| + e) / sqrt(w)        (t, delta t + e) ~ Normal(0, [[1, delta'], [delta, omega]])

For the skew-normal w is 1 and `df` is None. Otherwise df w is chi-squared.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import log_ndtr

from bayesmix.data.domains import REAL
from bayesmix.families.integrals.intervals import quantile_between
from bayesmix.families.integrals.normal import condition
from bayesmix.families.integrals.student import log_beta, log_student, student_tail
from bayesmix.families.integrals.tails import TINY, Tail, either, integrate
from bayesmix.runtime.numerics import LOG_TWO_PI, Tensor

LEAST_REST = 1e-14  # of t's variance, that y leaves. Rounding could make it negative
_STEP = 1e-2  # of the differences that scale a quadrature
_RATE = 4.0  # at which a normal log density has fallen, on average, by the time it is negligible


def mean_of_half(df: Tensor | None) -> Tensor:
    """The mean of |t| / sqrt(w)."""
    return np.sqrt(2 / np.pi) if df is None else jnp.sqrt(df) / np.pi * jnp.exp(log_beta((df - 1) / 2, 0.5))


def log_tilt(score: Tensor, distance: Tensor, df: Tensor | None, n_cells: Tensor) -> Tensor:
    """What skewing adds to the symmetric log density, at a row's score along the shape and its squared distance."""
    if df is None:
        return np.log(2) + log_ndtr(score)
    more = df + n_cells
    return np.log(2) + either(student_tail(more, score * jnp.sqrt(more / (df + distance))), False)


class SkewedCells(dist.Distribution):
    """Single values: (y - loc) / scale has the shape `alpha`."""

    pytree_data_fields = ("loc", "scale", "alpha", "df")
    support = dist.constraints.real

    def __init__(self, loc: Tensor, scale: Tensor, alpha: Tensor, df: Tensor | None) -> None:
        self.loc, self.scale, self.alpha, self.df = loc, scale, alpha, df
        shapes = (jnp.shape(own) for own in (loc, scale, alpha, df) if own is not None)
        super().__init__(lax.broadcast_shapes(*shapes), validate_args=False)

    def _log_standard(self, z: Tensor) -> Tensor:
        symmetric = -(z**2 + LOG_TWO_PI) / 2 if self.df is None else log_student(self.df, z)
        return symmetric + log_tilt(self.alpha * z, z**2, self.df, 1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_standard((value - self.loc) / self.scale) - jnp.log(self.scale)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        (normal_key, width_key), shape = jax.random.split(key), self.shape(sample_shape)
        half, noise = jax.random.normal(normal_key, (2, *shape))
        z = (self.alpha * jnp.abs(half) + noise) / jnp.sqrt(1 + self.alpha**2)
        return self.loc + self.scale * z * _width(width_key, self.df, shape)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * mean_of_half(self.df) * self.alpha / jnp.sqrt(1 + self.alpha**2)

    def accurate_tail(self, bound: Tensor) -> Tail:
        """Over s = z, or for a t over s = root asinh(z / root), on which its tails fall off exponentially."""
        root = None if self.df is None else jnp.sqrt(self.df)

        def log_density(s: Tensor) -> Tensor:
            if root is None:
                return self._log_standard(s)
            z = root * jnp.sinh(jnp.clip(s / root, -80, 80))
            return self._log_standard(z) + jnp.log1p((z / root) ** 2) / 2

        z, step = (bound - self.loc) / self.scale, _STEP / (1 + jnp.abs(self.alpha))
        s, rate = (z, _RATE) if root is None else (root * jnp.arcsinh(z / root), jnp.minimum(root, _RATE))
        before, here, after = (log_density(s + side * step) for side in (-1, 0, 1))
        # It leads away from 0 and not from the mode, so that it never meets the edge of a large shape from afar.
        slope = jnp.where(z > 0, -1, 1) * (jnp.abs(after - before) / (2 * step) + TINY)
        curvature = jnp.abs(after + before - 2 * here) / step**2
        return integrate(lambda further: log_density(s + further) - here, here, slope, curvature, (rate, rate))


class SkewedRows(dist.Distribution):
    """Whole rows, with `xi` and `delta` [..., D], and `omega` [..., D, D]."""

    pytree_data_fields = ("xi", "omega", "delta", "df")
    support = dist.constraints.real_vector

    def __init__(self, xi: Tensor, omega: Tensor, delta: Tensor, df: Tensor | None) -> None:
        self.xi, self.omega, self.delta, self.df = xi, omega, delta, df
        super().__init__(lax.broadcast_shapes(xi.shape, delta.shape)[:-1], xi.shape[-1:], validate_args=False)

    def margins(self, columns: Any) -> SkewedCells:
        variance, delta = (self.omega * np.eye(self.event_shape[0])).sum(-1)[..., columns], self.delta[..., columns]
        alpha = delta / jnp.sqrt(jnp.maximum(variance - delta**2, LEAST_REST * variance))
        df = None if self.df is None else jnp.asarray(self.df)[..., None]
        return SkewedCells(self.xi[..., columns], jnp.sqrt(variance), alpha, df)

    def log_prob(self, value: Tensor) -> Tensor:
        root = jnp.linalg.cholesky(self.omega)
        whitening = jnp.linalg.inv(root)
        white, delta = ((whitening * own[..., None, :]).sum(-1) for own in (value - self.xi, self.delta))
        score = (white * delta).sum(-1) / jnp.sqrt(jnp.maximum(1 - (delta**2).sum(-1), LEAST_REST))
        if self.df is None:
            symmetric = dist.MultivariateNormal(self.xi, scale_tril=root).log_prob(value)
        else:
            symmetric = dist.MultivariateStudentT(self.df, self.xi, root).log_prob(value)
        return symmetric + log_tilt(score, (white**2).sum(-1), self.df, self.event_shape[0])

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        (half_key, noise_key, width_key), shape = jax.random.split(key, 3), sample_shape + self.batch_shape
        size = self.event_shape[0]
        rest = self.omega * (1 + LEAST_REST * 100 * np.eye(size)) - self.delta[..., None] * self.delta[..., None, :]
        noise = (jnp.linalg.cholesky(rest) * jax.random.normal(noise_key, (*shape, 1, size))).sum(-1)
        half = jnp.abs(jax.random.normal(half_key, (*shape, 1)))
        return self.xi + (self.delta * half + noise) * jnp.expand_dims(_width(width_key, self.df, shape), -1)

    @property
    def mean(self) -> Tensor:
        return self.xi + jnp.expand_dims(mean_of_half(self.df), -1) * self.delta

    def complete(self, key: Tensor | None, y: Tensor) -> Tensor:
        """One row y [D] with its gaps drawn, or without a key at their mean.

        With t's sign left free, t and y are jointly normal or t. So t is drawn above 0 given the row's other cells,
        and then the gaps given both.
        """
        seen, size = ~jnp.isnan(y), len(y)
        joint = jnp.block([[self.omega, self.delta[:, None]], [self.delta[None], jnp.ones((1, 1))]])
        residual = jnp.where(seen, y - self.xi, 0.0)
        log_density, mean, cov = condition(jnp.zeros(size + 1), joint, residual, seen)
        distance = 2 * (condition(jnp.zeros(size + 1), joint, 0 * residual, seen)[0] - log_density)
        rest = jnp.maximum(cov[-1, -1], LEAST_REST)
        if self.df is None:
            half: Any = dist.Normal(mean[-1], jnp.sqrt(rest))
        else:
            df = self.df + seen.sum()
            half = dist.StudentT(df, mean[-1], jnp.sqrt(rest * (self.df + distance) / df))
        keys: Any = [None] * 3 if key is None else jax.random.split(key, 3)
        step = _above_zero(keys[0], half) - mean[-1]
        filled = self.xi + mean[:-1] + cov[:-1, -1] * step / rest
        if key is not None:
            jitter = jnp.diag(jnp.where(seen, 1.0, 100 * LEAST_REST) * jnp.diag(self.omega))
            root = jnp.linalg.cholesky(cov[:-1, :-1] - cov[:-1, -1:] * cov[-1:, :-1] / rest + jitter)
            noise = root @ jax.random.normal(keys[1], (size,))
            if self.df is not None:
                noise *= jnp.sqrt((self.df + distance + step**2 / rest) / jax.random.chisquare(keys[2], df + 1))
            filled += noise
        return jnp.where(seen, y, filled)


def _above_zero(key: Tensor | None, one: Any) -> Tensor:
    """A draw of a normal or a t that is known to be positive, or without a key its mean."""
    if key is not None:
        return quantile_between(one, 0.0, np.inf, jax.random.uniform(key), REAL)
    z = one.loc / one.scale
    if isinstance(one, dist.Normal):
        return one.loc + one.scale * jnp.exp(-(z**2 + LOG_TWO_PI) / 2 - log_ndtr(z))
    ratio = jnp.exp(log_student(one.df, z) - either(student_tail(one.df, z), False))
    return one.loc + one.scale * (one.df + z**2) / (one.df - 1) * ratio


def _width(key: Tensor, df: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    return 1.0 if df is None else jnp.sqrt(df / jax.random.chisquare(key, df, shape))
