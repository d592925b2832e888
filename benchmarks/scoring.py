"""The figures that every contestant is judged by."""

import json
import os
import resource
import sys
import threading
import time

import numpy as np

from benchmarks.workloads import load

limit = None  # seconds after which a timed call ends the process


def report(figures):
    """Print an entry's figures, with the process's peak memory."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(json.dumps(figures | {"peak_mb": peak}), flush=True)


def timed(work):
    """The seconds that `work()` takes, and its result."""

    def give_up():
        report({"seconds": limit, "stopped": True})
        os._exit(0)  # an exception could not interrupt compiled code

    watchdog = threading.Timer(limit, give_up)
    if limit:
        watchdog.start()
    try:
        began = time.perf_counter()
        result = work()
        return time.perf_counter() - began, result
    finally:
        watchdog.cancel()


def sampler_figures(sample, workload, shape):
    """`sample(y, z)` returns draws of pi [chain, draw, K] and of mu [chain, draw, K, ...]."""
    y, z = load(workload, shape)
    seconds, (pi, mu) = timed(lambda: sample(y, z))
    return judge_draws(pi, mu, seconds)


def judge_draws(pi, mu, seconds):
    """The least bulk and tail ESS of any weight or mean, for each second."""
    from arviz_stats.base import array_stats  # after the clock has stopped, so that nobody gains its import

    order = np.argsort(-pi.mean((0, 1)))
    draws = np.concatenate([pi[:, :, order], mu[:, :, order].reshape(*mu.shape[:2], -1)], -1)
    entries = np.moveaxis(draws, -1, 0)
    bulk, tail = array_stats.ess(entries).min(), array_stats.ess(entries, method="tail", prob=(0.05, 0.95)).min()
    means, sds = draws.mean((0, 1)).tolist(), draws.std((0, 1)).tolist()
    return {"seconds": seconds, "rate": bulk / seconds, "tail_rate": tail / seconds, "means": means, "sds": sds}


def seconds_per_iteration(run, few, many):
    """The difference between a long and a short run, which leaves out the set-up. `run(n)` does n iterations."""
    run(few)
    short, long = (min(timed(lambda n=n: run(n))[0] for _ in range(2)) for n in (few, many))
    return (long - short) / (many - few)
