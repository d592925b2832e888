"""Warm-up: short where the curvature at the mode describes the posterior, and fuller where it doesn't."""

import numpy as np

from bayesmix.backends.base import Preconditioner, Trace
from bayesmix.engines.nuts.chain import Chain
from bayesmix.runtime.numerics import Array

SHORT = 150
FULL = 650
_WINDOWS = (0.12, 0.23, 0.45)  # shares of the fuller warm-up; the rest tunes the step size alone
_EARLY_DEPTH = 6  # a poor metric is not worth long trajectories


def warm_up_briefly(chain: Chain, n_iterations: int, depth: int, target_accept: float) -> bool:
    """Tune the step size, and say whether the frame is good enough as it is."""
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
        chain.move_to(_refit(chain.preconditioner, trace))
    chain.run(n_iterations - sum(windows), depth, target_accept)


def _refit(preconditioner: Preconditioner, trace: Trace) -> Preconditioner:
    """The frame in which draws and gradients have the same covariance (Seyboldt, Carlson and Carpenter).

    For a normal posterior that is exact after P draws, where the draws' own covariance needs many more.
    """
    centre = preconditioner.position(trace.x.mean(0))
    n_draws, size = trace.x.shape
    # Both covariances shrink toward the old frame, which stays in force along directions not yet explored.
    shrinkage = (5 + size / 4) / n_draws
    sd = ((trace.x.var(0) + 5 / n_draws) / (trace.gradient.var(0) + 5 / n_draws)) ** 0.25
    if preconditioner.scale.ndim == 1:
        return Preconditioner(centre, preconditioner.scale * sd)
    spread = np.cov(trace.x / sd, rowvar=False) + shrinkage * np.eye(size)
    steepness = np.cov(trace.gradient * sd, rowvar=False) + shrinkage * np.eye(size)
    root, inverse_root = _power(steepness, 0.5), _power(steepness, -0.5)
    covariance = inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root
    return Preconditioner(centre, (preconditioner.scale * sd) @ _power(covariance, 0.5))


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
