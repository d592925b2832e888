"""The figures that every contestant is judged by."""

import time

import numpy as np

from benchmarks.workloads import load


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def sampler_figures(sample, workload, shape, warm=False):
    """`sample(y, z)` returns draws of pi [chain, draw, K] and of mu [chain, draw, K, ...]."""
    figures = {}
    for stage in ("cold", "warm")[: 1 + warm]:
        y, z = load(workload, shape, again=stage == "warm")
        seconds, (pi, mu) = timed(lambda y=y, z=z: sample(y, z))
        figures[stage] = judge_draws(pi, mu, seconds)
    return figures


def judge_draws(pi, mu, seconds):
    from arviz_stats.base import array_stats  # after the clock has stopped, so that nobody gains its import

    order = np.argsort(-pi.mean((0, 1)))
    draws = np.concatenate([pi[:, :, order], mu[:, :, order].reshape(*mu.shape[:2], -1)], -1)
    ess = float(array_stats.ess(np.moveaxis(draws, -1, 0)).min())
    means, sds = draws.mean((0, 1)).tolist(), draws.std((0, 1)).tolist()
    return {"seconds": seconds, "ess": ess, "rate": ess / seconds, "means": means, "sds": sds}


def seconds_per_iteration(run, few, many):
    """The difference between a long and a short run, which leaves out the set-up. `run(n)` does n iterations."""
    run(few)
    short, long = (min(timed(lambda n=n: run(n))[0] for _ in range(2)) for n in (few, many))
    return (long - short) / (many - few)
