"""Maps from the real line for the parameters that mixtures have, cheap to compile and to run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import ImproperUniform, biject_to, constraints

from bayesmix.runtime.numerics import Tensor


class Rescaled:
    """value = centre + unit * inner(u), so that u is free of the data's units.

    The Jacobian of the rescaling is left out, since only the evidence needs it.
    """

    def __init__(self, inner: Any, centre: Tensor, unit: Tensor) -> None:
        self.inner, self.centre, self.unit = inner, centre, unit
        self.inverse_shape = inner.inverse_shape

    def __call__(self, u: Tensor) -> Tensor:
        return self.centre + self.unit * self.inner(u)

    def inv(self, value: Tensor) -> Tensor:
        return self.inner.inv((value - self.centre) / self.unit)

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return self.inner.log_abs_det_jacobian(u, self.inner(u))

    def log_constant(self, u: Tensor, prior: Any) -> Tensor:
        """That log Jacobian, less the log of the prior's mass within reach. No entry of u may be 0."""
        inner = self.inner(u)
        terms = jnp.log(self.unit)
        if getattr(self.inner, "bounded", False):
            terms -= jnp.log(prior.cdf(self.centre + self.unit) - prior.cdf(self.centre + 1e-300))
        return jnp.where(inner == 0, 0.0, terms).sum()  # a triangular matrix has entries that never move


class LogSimplex:
    """Log probabilities [K] from log odds [K - 1] against the last. Densities are of the log odds."""

    def __call__(self, u: Tensor) -> Tensor:
        return jax.nn.log_softmax(jnp.concatenate([u, jnp.zeros((*u.shape[:-1], 1))], -1))

    def inv(self, value: Tensor) -> Tensor:
        return value[..., :-1] - value[..., -1:]

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] - 1)

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return jnp.zeros(())


class Simplex(LogSimplex):
    """Probabilities from log odds, which unlike stick-breaking keeps tiny probabilities exact."""

    def __call__(self, u: Tensor) -> Tensor:
        return jnp.exp(super().__call__(u))

    def inv(self, value: Tensor) -> Tensor:
        return super().inv(jnp.log(value))

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return super().__call__(u).sum(-1)


class PrecisionFactor:
    """L[i, j] = c[i, j] exp(d[j]) for i >= j, with c[j, j] = 1.

    -c[i, j] is a regression slope and d[j] a log residual precision. These are nearly independent in the
    posterior, while the raw entries of L lie on a curved ridge when columns are strongly correlated.
    """

    def __call__(self, u: Tensor) -> Tensor:
        size = self._size(u)
        slot = np.zeros((size, size), int)
        slot[np.tril_indices(size, -1)] = np.arange(size, u.shape[-1])
        slopes = jnp.where(np.tri(size, k=-1, dtype=bool), u[..., slot], np.eye(size))
        return slopes * jnp.exp(u[..., None, :size])

    def inv(self, value: Tensor) -> Tensor:
        diagonal = diagonal_of(value)
        below, left = np.tril_indices(value.shape[-1], -1)
        return jnp.concatenate([jnp.log(diagonal), (value / diagonal[..., None, :])[..., below, left]], -1)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        size = self._size(u)
        return u[..., :size] @ np.arange(size, 0.0, -1)

    @staticmethod
    def _size(u: Tensor) -> int:
        return int(np.sqrt(2 * u.shape[-1]))


class Switch:
    """0 or 1, by the sign of u. The density of u peaks at -1 and 1, far from the step."""

    @staticmethod
    def prior(shape: tuple[int, ...]) -> ImproperUniform:
        """For switches that are set by hand, and stay as they are set."""
        return ImproperUniform(constraints.real, (), shape, validate_args=False)

    def __call__(self, u: Tensor) -> Tensor:
        return jnp.where(u >= 0, 1.0, 0.0)

    def inv(self, value: Tensor) -> Tensor:
        return 2.0 * value - 1

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return -50 * (u - self.inv(value)) ** 2


class Covariance:
    """sd L L' sd, for columns' sds [D] and NumPyro's map to L L'."""

    def __init__(self, sd: Tensor) -> None:
        self.inner, self.units = biject_to(constraints.positive_definite), sd * sd[:, None]
        self.inverse_shape = self.inner.inverse_shape

    def __call__(self, u: Tensor) -> Tensor:
        return self.units * self.inner(u)

    def inv(self, value: Tensor) -> Tensor:
        return self.inner.inv(value / self.units)

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return self.inner.log_abs_det_jacobian(u, self.inner(u)) + jnp.tril(jnp.log(self.units)).sum()


class Supports(constraints.Constraint):
    """A range for each entry along the last axis, and the map to them."""

    def __init__(self, entries: list[Any]) -> None:
        self.entries = entries
        self.lower_bound, self.upper_bound = (
            [getattr(own, side, end) for own in entries]
            for side, end in (("lower_bound", -np.inf), ("upper_bound", np.inf))
        )

    def __call__(self, value: Tensor) -> Tensor:
        return _by_entry(self.entries, value)

    def tree_flatten(self) -> Any:
        return (self.entries,), (("entries",), {})


class _ToSupports:
    def __init__(self, supports: Supports) -> None:
        self.maps = list(map(biject_to, supports.entries))

    def __call__(self, u: Tensor) -> Tensor:
        return _by_entry(self.maps, u)

    def inv(self, value: Tensor) -> Tensor:
        return _by_entry([own.inv for own in self.maps], value)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return _by_entry([own.log_abs_det_jacobian for own in self.maps], u, value)


def _by_entry(functions: list[Any], *arrays: Tensor) -> Tensor:
    return jnp.stack([own(*(array[..., place] for array in arrays)) for place, own in enumerate(functions)], -1)


def diagonal_of(matrix: Tensor) -> Tensor:
    """By a mask, because the gradient of indexing is a scatter, which XLA runs as a slow loop."""
    return (matrix * np.eye(matrix.shape[-1])).sum(-1)


def base_constraint(support: Any) -> Any:
    return base_constraint(support.base_constraint) if hasattr(support, "base_constraint") else support


def bijection_to(support: Any) -> Any:
    if isinstance(support, Supports):
        return _ToSupports(support)
    return Simplex() if isinstance(base_constraint(support), type(constraints.simplex)) else biject_to(support)
