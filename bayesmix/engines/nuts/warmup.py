"""Warm-up: short where the curvature at the mode describes the posterior, and fuller where it doesn't."""

import numpy as np

from bayesmix.backends.base import Preconditioner, Trace
from bayesmix.engines.nuts.chain import Chain
from bayesmix.runtime.numerics import Array

SHORT = 150
FULL = 650
_WINDOWS = (0.12, 0.23, 0.45)  # shares of the fuller warm-up; the rest tunes the step size alone
_PRIOR_DRAWS = 5
_RANK, _LOW_RANK_SHRINKAGE = 64, 0.05
_EARLY_DEPTH = 6  # a poor metric is not worth long trajectories


def warm_up_briefly(chain: Chain, n_iterations: int, depth: int, target_accept: float) -> bool:
    """Tune the step size, and say whether the preconditioner is good enough as it is."""
    trace = chain.run(n_iterations, min(depth, depth_for_normal(0.8 * chain.ideal_step_size)), target_accept)
    settled = trace.x[n_iterations // 3 :]
    return bool(chain.step_size > 0.4 * chain.ideal_step_size and (settled**2).mean(0).max() < 4)


def depth_for_normal(step_size: float) -> int:
    """The least depth whose trajectory crosses a standard normal.

    Such a trajectory turns after a length of pi. One doubling more can carry it full circle, where NUTS
    misses the turn and spends many times the steps for nothing.
    """
    return int(np.ceil(np.log2(1 + 2.3 / step_size)))


def mixed_well(trace: Trace) -> bool:
    """No divergence, and no coordinate that lingers over ten draws."""
    centred = trace.x - trace.x.mean(0)
    lingering = np.abs((centred[10:] * centred[:-10]).sum(0)) > (0.05 + 5 / len(centred) ** 0.5) * (centred**2).sum(0)
    return not (trace.diverging.any() or lingering.any())


def warm_up_fully(chain: Chain, n_iterations: int, depth: int, target_accept: float) -> None:
    windows = [int(share * n_iterations) for share in _WINDOWS if share * n_iterations >= 10]
    for window in windows:
        trace = chain.run(window, min(depth, _EARLY_DEPTH), 0.8)
        chain.move_to(refit(chain.preconditioner, trace))
    chain.run(n_iterations - sum(windows), depth, target_accept)


def refit(preconditioner: Preconditioner, trace: Trace) -> Preconditioner:
    """The coordinates in which draws and gradients have the same covariance (Seyboldt, Carlson and Carpenter).

    For a normal posterior that is exact after P draws, where the draws' own covariance needs many more. A diagonal
    scale stays diagonal, and gains a low-rank factor for the directions that it fits worst.
    """
    centre, (n_draws, size) = preconditioner.position(trace.x.mean(0)), trace.x.shape
    x, gradient, stretched = (
        trace.x - trace.x.mean(0),
        trace.gradient - trace.gradient.mean(0),
        preconditioner.stretched,
    )
    sd = ((x.var(0) + _PRIOR_DRAWS / n_draws) / (gradient.var(0) + _PRIOR_DRAWS / n_draws)) ** 0.25
    x, gradient = stretched(stretched(x) / sd, -1), stretched(stretched(gradient, -1) * sd)
    scale = preconditioner.scale * sd
    if scale.ndim == 2:
        covariance = _matched_covariance(x, gradient, (_PRIOR_DRAWS + size / 4) / n_draws)
        return Preconditioner(centre, scale @ _power(covariance, 0.5))

    # One window has too few draws to learn a direction exactly, so each corrects the factor of the one before.
    known = [] if preconditioner.directions is None else [preconditioner.directions]
    basis = np.linalg.qr(np.vstack([x, gradient, *known]).T)[0]
    factor = stretched(basis.T) @ basis
    correction = _matched_covariance(x @ basis, gradient @ basis, _LOW_RANK_SHRINKAGE)
    variances, vectors = np.linalg.eigh(factor @ correction @ factor)
    worst = np.argsort(-np.abs(np.log(variances)))[:_RANK]
    return Preconditioner(centre, scale, (basis @ vectors[:, worst]).T, np.sqrt(variances[worst]))


def _matched_covariance(x: Array, gradient: Array, shrinkage: float) -> Array:
    """The C for which C cov(gradient) C = cov(x), from centred draws [n, P].

    Both covariances shrink toward the identity, so the old scale stays in force along directions not yet explored.
    """
    spread, steepness = (own.T @ own / (len(own) - 1) + shrinkage * np.eye(own.shape[1]) for own in (x, gradient))
    root, inverse_root = _power(steepness, 0.5), _power(steepness, -0.5)
    return inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
