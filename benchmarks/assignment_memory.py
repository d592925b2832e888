"""Peak memory and time of what a fit computes row by row, on 50,000 rows, K=5 and 4,000 draws.

    python benchmarks/assignment_memory.py

Draws x rows x components would be 8 GB. The peak is the whole process's, with imports and the fit, and never falls.
"""

import resource
import sys
import time

import numpy as np

import bayesmix as bm
import bayesmix.fitting.selection  # names load on first use, which would be on the clock

LIMIT_GB = 1.5


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure(name, work):
    began, began_cpu = time.perf_counter(), time.process_time()
    result = work()
    seconds, cpu = time.perf_counter() - began, time.process_time() - began_cpu
    print(f"{name:<14}{seconds:7.1f} s{cpu:7.1f} s of CPU{peak_gb():7.2f} GB peak", flush=True)
    return result


def main():
    rng, angles = np.random.default_rng(0), 2 * np.pi * np.arange(5) / 5
    centres = 4 * np.column_stack([np.cos(angles), np.sin(angles)])
    y = rng.normal(centres[rng.integers(5, size=50_000)])
    fit = measure("fit", lambda: bm.fit(bm.Mixture(5), y, progress=False))
    for name in "assignments", "loo", "n_clusters", "partition":
        measure(name, getattr(fit, name))
    if peak_gb() > LIMIT_GB:
        sys.exit(f"The peak passed {LIMIT_GB} GB.")


if __name__ == "__main__":
    main()
