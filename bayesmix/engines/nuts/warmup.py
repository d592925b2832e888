"""Warm-up: short where the curvature at the mode describes the posterior, and fuller where it doesn't."""

import numpy as np

from bayesmix.engines.nuts.chain import Chain
from bayesmix.engines.whitening import refit
from bayesmix.runtime.numerics import Array

SHORT = 150
FULL = 650
_WINDOWS = (0.12, 0.23, 0.45)  # shares of the fuller warm-up; the rest tunes the step size alone
_EARLY_DEPTH = 6  # a poor metric is not worth long trajectories


def warm_up_briefly(chain: Chain, n_iterations: int, depth: int, target_accept: float) -> bool:
    """Tune the step size, and say whether the preconditioner is good enough as it is."""
    # Short trajectories tune a step size as well as long ones, and a wide model's are dear.
    depth = min(depth, depth_for_normal(0.8 * chain.ideal_step_size) - 2 * chain.wide)
    if chain.wide and (n_first := n_iterations // 3):  # with so many parameters, the bulk lies far from the mode
        middle = chain.run(n_first, depth, target_accept).x[n_first // 2 :].mean(0)
        chain.move_to(chain.preconditioner._replace(centre=chain.preconditioner.position(middle)))
        n_iterations -= n_first
    settled = chain.run(n_iterations, depth, target_accept).x[n_iterations // 3 :]
    # A few coordinates of a wide model may drift along a symmetry.
    spread = np.quantile(settled.var(0), 0.99) if chain.wide else (settled**2).mean(0).max()
    return bool(chain.step_size > 0.4 * chain.ideal_step_size and spread < 4)


def depth_for_normal(step_size: float) -> int:
    """The least depth whose trajectory crosses a standard normal.

    Such a trajectory turns after a length of pi. One doubling more can carry it full circle, where NUTS
    misses the turn and spends many times the steps for nothing.
    """
    return int(np.ceil(np.log2(1 + 2.3 / step_size)))


def mixed_well(draws: Array) -> bool:
    """Whether no coordinate of draws [n, any] lingers over ten of them."""
    centred = draws - draws.mean(0)
    moving = centred.std(0) > 1e-12 * np.abs(draws[0])
    lingering = np.abs((centred[10:] * centred[:-10]).sum(0)) > (0.05 + 5 / len(centred) ** 0.5) * (centred**2).sum(0)
    return not (lingering & moving).any()


def warm_up_fully(chain: Chain, n_iterations: int, depth: int, target_accept: float) -> None:
    windows = [int(share * n_iterations) for share in _WINDOWS if share * n_iterations >= 10]
    for window in windows:
        trace = chain.run(window, min(depth, _EARLY_DEPTH), 0.8)
        chain.move_to(refit(chain.preconditioner, trace.x, trace.gradient))
    chain.run(n_iterations - sum(windows), depth, target_accept)
