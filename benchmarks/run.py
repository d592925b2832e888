"""The benchmark: `python -m benchmarks.run [quick | SECTION ...]`. Run nothing else beside it.

Each entry gets a new process with no compilation cache. Results are printed as rows of a Markdown table.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import numpy as np

from benchmarks.scoring import timed

LARGE, SMALL = ("gaussian", (10_000, 4, 4)), ("gaussian", (500, 4, 4))
TALL, MNIST = ("gaussian", (200_000, 8, 8)), ("mnist", (10_000, 784, 20))


class SkippedError(Exception):
    """A peer or a data set is absent."""


@functools.cache
def measure(entry, *args, **options):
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


def compare_rates(name, ours, peer, target, stage="cold"):
    mine, theirs = ours[stage], peer.get(stage, peer["cold"])
    # The answers are compared on the cold runs, which saw the same data.
    gap = np.max(np.abs(np.subtract(ours["cold"]["means"], peer["cold"]["means"])) / ours["cold"]["sds"])
    rates = (f"{run['rate']:,.0f} ESS/s in {run['seconds']:.1f} s" for run in (mine, theirs))
    ratio, memory = f"{mine['rate'] / theirs['rate']:.1f}x", f"{ours['peak_mb']:.0f} / {peer['peak_mb']:.0f}"
    row(f"{name}, {stage}", *rates, ratio, target, f"means within {gap:.2f} sd", memory)


def compare_times(name, first, second, target):
    times = (f"{s * 1e3:.3g} ms" if s < 1 else f"{s:.1f} s" for s in (first["seconds"], second["seconds"]))
    check = f"log density {first['log_density']:.4f} / {second['log_density']:.4f}" if "log_density" in first else ""
    ratio = f"{second['seconds'] / first['seconds']:.2f}x"
    row(name, *times, ratio, target, check, f"{first['peak_mb']:.0f} / {second['peak_mb']:.0f}")


def nuts_against_numpyro(workload, cold, warm=None):
    ours, peer = measure("ours.sampler", *workload), measure("peers.numpyro_nuts", *workload, warm=bool(warm))
    compare_rates(f"NUTS, {workload[0]}{workload[1]}, NumPyro", ours, peer, cold)
    if warm:
        compare_rates(f"NUTS, {workload[0]}{workload[1]}, NumPyro", ours, peer, warm, "warm")


def against_bayesm():
    peer = measure("peers.bayesm_gibbs", *LARGE)
    compare_rates("NUTS, gaussian(10000, 4, 4), bayesm", measure("ours.sampler", *LARGE), peer, "2x")
    compare_rates("Gibbs, gaussian(10000, 4, 4), bayesm", measure("ours.sampler", *LARGE, "gibbs"), peer, "5x", "warm")


def against_nutpie():
    compare_rates(
        "NUTS, gaussian(10000, 4, 4), nutpie",
        measure("ours.sampler", *LARGE),
        measure("peers.nutpie_nuts", *LARGE),
        "25x",
    )


def own_program():
    peer = measure("peers.numpyro_nuts", *LARGE, enumerate_z=True)
    compare_rates("from_numpyro, gaussian(10000, 4, 4), enumeration", measure("ours.own_program", *LARGE), peer, "4x")


def em_against_sklearn():
    for workload, target in ((TALL, "10x"), (("gaussian", (20_000, 50, 5)), "1.5x")):
        ours, peer = measure("ours.em_iteration", *workload), measure("peers.sklearn_iteration", *workload)
        compare_times(f"EM iteration, gaussian{workload[1]}, scikit-learn", ours, peer, target)
    ours, peer = measure("ours.whole_fit", *TALL, "em", starts=10), measure("peers.sklearn_fit", *TALL, n_init=10)
    compare_times("EM with 10 starts, gaussian(200000, 8, 8), scikit-learn, cold", ours, peer, "3x")


def em_against_stepmix():
    ours = measure("ours.em_iteration", *MNIST)
    compare_times("EM iteration, MNIST, K=20, StepMix", ours, measure("peers.stepmix_iteration", *MNIST), "3x")
    compare_times("Gibbs sweep, MNIST, K=20, our EM iteration", measure("ours.gibbs_sweep", *MNIST), ours, "0.5x")
    election = "election", (1311, 12, 3)
    ours, peer = (
        measure("ours.em_iteration", *election, many=3000),
        measure("peers.stepmix_iteration", *election, many=300),
    )
    compare_times("EM iteration, election, K=3, StepMix", ours, peer, "5x")


def svi_against_sklearn():
    workload = "gaussian", (1_000_000, 8, 8)
    ours = measure("ours.whole_fit", *workload, "svi", held_out=20_000)
    peer = measure("peers.sklearn_fit", *workload, bayesian=True, held_out=20_000)
    compare_times("SVI, gaussian(1000000, 8, 8), BayesianGaussianMixture, cold", ours, peer, "3x")


def gaps():
    whole, gappy = measure("ours.sampler", *LARGE), measure("ours.sampler", "gaussian_with_gaps", LARGE[1])
    for stage in ("cold", "warm"):
        first, second = (run[stage] | {"peak_mb": run["peak_mb"]} for run in (whole, gappy))
        compare_times(f"NUTS, gaussian(10000, 4, 4), with 10% gaps, {stage}", first, second, "at most 3x")


def scaling():
    for engine, n_rows in (("em", 50_000), ("svi", 50_000), ("nuts", 3000), ("gibbs", 3000)):
        runs = (measure("ours.whole_fit", "gaussian", (n, 4, 4), engine, warm=True) for n in (n_rows, 10 * n_rows))
        compare_times(f"{engine}, gaussian({n_rows}, 4, 4), ten times the rows, warm", *runs, "at most 11x")


def waiting():
    for module in ("numpyro", "bayesmix"):
        runs = [
            timed(lambda m=module: subprocess.run([sys.executable, "-c", f"import {m}"], check=True))[0]
            for _ in range(3)
        ]
        print(f"import {module}: {min(runs):.2f} s")
    for what in ("fit", "select"):
        for stage in ("cold", "warm"):
            print(
                what, stage, {name: round(s, 2) for name, s in measure("ours.waiting", what)[stage].items()}, flush=True
            )


def kernel():
    for workload in (LARGE, TALL, MNIST):
        figures = measure("ours.kernel", *workload)
        print(workload, {name: f"{figures[name] * 1e3:.2f} ms" for name in ("pass", "products", "read")}, flush=True)


@contextmanager
def parquet_of(n_rows):
    with tempfile.TemporaryDirectory() as folder:
        measure("scale.write_parquet", path := f"{folder}/rows.parquet", n_rows)
        yield path


def streams():
    for n_rows in (2_000_000, 20_000_000):
        with parquet_of(n_rows) as path:
            for engine in ("em", "svi"):
                print(f"{engine}, {n_rows:,} rows of Parquet:", measure("scale.from_parquet", path, engine), flush=True)


def minibatches():
    with parquet_of(1_000_000) as path:
        print("SVI against Gibbs on 1,000,000 rows:", measure("scale.minibatches", path), flush=True)


def devices():
    for n_rows in (1000, 10_000, 100_000, 1_000_000):
        plain = measure("scale.one_pass", n_rows)
        compare_times(
            f"One pass, {n_rows:,} rows, two devices and one", measure("scale.one_pass", n_rows, 2), plain, ""
        )
    compare_times("One pass, float32 and float64", measure("scale.one_pass", n_rows, precision="float32"), plain, "")
    for n_rows in (10_000, 1_000_000):
        print(f"float32 against float64, {n_rows:,} rows:", measure("scale.single_precision", n_rows), flush=True)


SECTIONS = {
    "small": lambda: nuts_against_numpyro(SMALL, "5x", "30x"),
    "large": lambda: nuts_against_numpyro(LARGE, "30x", "80x"),
    "bernoulli": lambda: nuts_against_numpyro(("bernoulli", (5000, 30, 5)), "20x"),
    "regression": lambda: nuts_against_numpyro(("regression", (10_000, 2, 3)), "10x"),
    "bayesm": against_bayesm,
    "nutpie": against_nutpie,
    "program": own_program,
    "sklearn": em_against_sklearn,
    "stepmix": em_against_stepmix,
    "svi": svi_against_sklearn,
    "gaps": gaps,
    "scaling": scaling,
    "waiting": waiting,
    "kernel": kernel,
    "streams": streams,
    "minibatches": minibatches,
    "devices": devices,
}
QUICK = ["small", "sklearn", "kernel"]

if __name__ == "__main__":
    row("Workload and peer", "bayesmix", "Peer", "Ratio", "Target", "Check", "Peak MB")
    row(*["---"] * 7)
    for section in QUICK if sys.argv[1:] == ["quick"] else sys.argv[1:] or SECTIONS:
        try:
            SECTIONS[section]()
        except SkippedError as reason:
            print(f"Not measured: {section} ({reason})", flush=True)
