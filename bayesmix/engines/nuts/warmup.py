"""Warm-up: short where the curvature at the mode describes the posterior, and fuller where it doesn't."""

import numpy as np

from bayesmix.backends.base import Trace
from bayesmix.engines.nuts.chain import Chain
from bayesmix.engines.whitening import refit

SHORT = 150
FULL = 650
_WINDOWS = (0.12, 0.23, 0.45)  # shares of the fuller warm-up; the rest tunes the step size alone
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
        chain.move_to(refit(chain.preconditioner, trace.x, trace.gradient))
    chain.run(n_iterations - sum(windows), depth, target_accept)
