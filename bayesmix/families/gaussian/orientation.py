"""Orientations: orthogonal matrices, as the Gram-Schmidt basis of a free matrix.

Angles have poles and cuts, where samplers stall. A free matrix M = Q R has none, and any prior that depends on M'M
alone makes Q uniform. The price is R, which the likelihood ignores and the prior keeps near the identity.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.linalg import solve_triangular

from bayesmix.density.bijections import diagonal_of
from bayesmix.runtime.numerics import Tensor

# R's diagonal has an sd of 0.13. Wider makes a funnel with the angles, and narrower a thin ring of a vague angle.
_STIFFNESS = 30.0


def orthonormalised(matrix: Tensor) -> Tensor:
    """Q' for M [..., D, any], so that each row is an axis."""
    return solve_triangular(jnp.linalg.cholesky(matrix.mT @ matrix), matrix.mT, lower=True)


class NearlyOrthogonal(dist.Distribution):
    """Matrices [D, Q] with density proportional to (det(M'M) exp(-|M|^2))^(stiffness / 2), highest at M'M = I.

    Each row beyond Q adds volume that pushes M outward, so the stiffness grows with them.
    """

    support = dist.constraints.real_matrix

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__((), shape, validate_args=False)

    @property
    def _stiffness(self) -> float:
        return _STIFFNESS + 2 * (self.event_shape[0] - self.event_shape[1])

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        (size, rank), (first, second) = self.event_shape, jax.random.split(key)
        gram = dist.WishartCholesky(self._stiffness + size, scale_tril=jnp.eye(rank) / np.sqrt(self._stiffness))
        axes = orthonormalised(jax.random.normal(first, self.shape(sample_shape)))
        return axes.mT @ gram.sample(second, sample_shape).mT

    def log_prob(self, value: Tensor) -> Tensor:
        gram = value.mT @ value
        terms = jnp.log(diagonal_of(jnp.linalg.cholesky(gram))) - (diagonal_of(gram) - 1) / 2
        return self._stiffness * terms.sum(-1)


def jacobi_sweep(
    axes: Tensor, root: Tensor, precision: Tensor, pool: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Turn each pair of axes once, by the angle that minimises pool(sum_d precision_d scatter_d).

    `axes` is Q' [D, D], and root root' is the scatter matrix. Returns the new axes, and the scatter [D] along them.
    For one component this is Jacobi's eigenvalue method, and pooled it finds common principal components.
    """
    size = len(axes)
    place = np.arange(size)
    partners = (place[:, None] - place) % size  # in D rounds each pair meets once, and an axis alone sits out

    def turn(state: tuple[Tensor, Tensor], round_: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, Tensor], None]:
        (axes, projected), (partner, side) = state, round_
        scatter = jnp.einsum("dm,dm->d", projected, projected)
        cross = jnp.einsum("dm,dm->d", projected, projected[partner])
        contrast = precision[partner] - precision
        # The objective falls by along cos(2 angle) + across sin(2 angle), less a constant.
        along, across = pool(contrast * (scatter - scatter[partner]) / 2), pool(contrast * cross * side)
        angle = (side * jnp.arctan2(across, along + 1e-300) / 2)[:, None]
        axes, projected = (jnp.cos(angle) * rows + jnp.sin(angle) * rows[partner] for rows in state)
        return (axes, projected), None

    axes, projected = lax.scan(turn, (axes, axes @ root), (partners, np.sign(partners - place)))[0]
    return axes, jnp.einsum("dm,dm->d", projected, projected)
