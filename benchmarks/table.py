"""Measuring an entry in a process of its own, and printing two entries as a row of a Markdown table."""

import functools
import json
import os
import subprocess
import sys
import tempfile

import numpy as np


class SkippedError(Exception):
    """A peer or a data set is absent."""


@functools.cache
def measure(entry, *args, **options):
    """The figures that `entry`, such as "ours.sampler", returns in a new process with no compilation cache.

    With the option `limit`, a timed call is stopped after that many seconds, and the figures say `stopped`.
    """
    with tempfile.TemporaryDirectory() as caches:
        environment = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
        environment |= {"NUMBA_CACHE_DIR": caches, "PYTENSOR_FLAGS": f"base_compiledir={caches}"}
        command = [sys.executable, "-m", "benchmarks.measure", json.dumps([entry, args, options])]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        reason = done.stderr.strip().splitlines()[-1:] or [f"it ended with status {done.returncode}"]
        raise SkippedError(f"{entry}: {reason[0]}")
    return json.loads(done.stdout.splitlines()[-1])


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header():
    row("Workload and peer", "bayesmix", "Peer", "Ratio", "Target", "Check", "Peak MB")
    row(*["---"] * 7)


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def _memory(*runs):
    return " / ".join(f"{run['peak_mb']:.0f}" for run in runs) if all("peak_mb" in run for run in runs) else ""


def _rates(run):
    bulk, tail = (f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}" for rate in (run["rate"], run["tail_rate"]))
    return f"{bulk} ESS/s (tail {tail}) in {duration(run['seconds'])}"


def compare_rates(name, ours, peer, target=""):
    """The ratio is of bulk ESS/s. The check is the largest gap between posterior means, in posterior sds."""
    gap = np.max(np.abs(np.subtract(ours["means"], peer["means"])) / ours["sds"])
    rates = _rates(ours), _rates(peer)
    row(name, *rates, f"{ours['rate'] / peer['rate']:.1f}x", target, f"means within {gap:.2f} sd", _memory(ours, peer))


def compare_times(name, ours, peer, target=""):
    """The ratio is how many times quicker the first is. A peer that was stopped gives a lower bound."""
    bound = "over " if peer.get("stopped") else ""
    times = duration(ours["seconds"]), bound + duration(peer["seconds"])
    check = " / ".join(run["check"] for run in (ours, peer) if "check" in run)
    row(name, *times, f"{bound}{peer['seconds'] / ours['seconds']:.2f}x", target, check, _memory(ours, peer))


def compare_costs(name, ours, baseline, target=""):
    """The ratio is how many times as long the first takes."""
    ratio = f"{ours['seconds'] / baseline['seconds']:.2f} times as long"
    check = " / ".join(run["check"] for run in (ours, baseline) if "check" in run)
    row(name, duration(ours["seconds"]), duration(baseline["seconds"]), ratio, target, check, _memory(ours, baseline))
