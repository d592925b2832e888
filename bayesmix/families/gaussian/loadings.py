"""Factor loadings: where they start, how many the data can identify, and their rotation."""

import jax.numpy as jnp
import numpy as np

from bayesmix.families.gaussian.orientation import jacobi_sweep, orthonormalised
from bayesmix.runtime.numerics import Array, Tensor, standardise

_N_SAMPLED = 2000
_POWER_STEPS, _ALIGNING_ROUNDS, _SWEEPS = 4, 4, 2
_ALIGNED_FOR_THE_MEAN = 500  # draws


def leading_directions(y: Array, n_factors: int) -> Array:
    """[D, Q]: roughly the principal axes of the standardised rows y [N, D], by subspace iteration."""
    sample = standardise(y[:: max(1, len(y) // _N_SAMPLED)])
    basis = np.random.default_rng(0).normal(size=(y.shape[1], n_factors))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(sample.T @ (sample @ basis) + basis)[0]
    return basis


def n_unidentified(n_columns: int, n_factors: int) -> int:
    """By how many the loadings and noises outnumber the entries of a covariance matrix (Ledermann 1937)."""
    return max(0, (n_columns + n_factors - (n_columns - n_factors) ** 2) // 2)


def principal_form(loadings: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal directions [D, Q] and falling squared lengths [Q] of nearly orthogonal loadings, once rotated."""
    gram, identity = loadings.T @ loadings, np.eye(loadings.shape[1])
    root = jnp.linalg.cholesky(gram + 1e-13 * (gram * identity).sum() * identity)
    axes: Tensor = jnp.asarray(identity)
    for _ in range(_SWEEPS):
        axes, _ = jacobi_sweep(axes, root, jnp.arange(len(gram), dtype=float), lambda own: own)
    turned = loadings @ axes.T
    squares = (turned**2).sum(0)
    return orthonormalised(turned / jnp.sqrt(squares)).T, squares


def align(loadings: Array) -> Array:
    """Draws [S, D, Q], each rotated as near their mean as it goes (generalised Procrustes analysis; Gower 1975).

    The mean has orthogonal columns, the longest first, each pointing the way of its largest entries.
    """

    def toward(reference: Array, draws: Array) -> Array:
        left, _, right = np.linalg.svd(draws.mT @ reference)
        return draws @ (left @ right)

    if not np.isfinite(loadings).all():
        return loadings
    mean, some = loadings[0], loadings[:: 1 + len(loadings) // _ALIGNED_FOR_THE_MEAN]
    for _ in range(_ALIGNING_ROUNDS):
        mean = toward(mean, some).mean(0)
    mean = mean @ np.linalg.svd(mean, full_matrices=False)[2].T
    return toward(mean * np.where((mean**3).sum(0) < 0, -1, 1), loadings)
