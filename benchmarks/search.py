"""How often default EM reaches the best optimum, over seeded tables of many kinds.

    python -m benchmarks.search [--tables 200] [--first 0] [--no-peers] [--results FILE] [--seconds N]

The mark for each table is a plain NumPy EM, started from the true labels. scikit-learn and, if `Rscript` has it,
mclust fit the Gaussian tables, on standardised columns. With --results, a later run resumes where this one stopped.
"""

import argparse
import json
import math
import shutil
import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesmix as bm
import bayesmix.fitting.selection  # names load on first use, which would be on the clock
from benchmarks.search_tables import GAUSSIAN, Table, climb, from_truth, make_table

WITHIN = 1.0  # nats
MCLUST_MODELS = {"full": "VVV", "tied": "EEE", "diag": "VVI"}
MCLUST = """
suppressMessages(library(mclust))
given <- commandArgs(TRUE)
set.seed(0)
fit <- try(Mclust(read.table(given[1]), as.integer(given[2]), given[3], verbose = FALSE), silent = TRUE)
if (inherits(fit, "Mclust")) write.table(fit$z, given[4], row.names = FALSE, col.names = FALSE)
"""


def by_bayesmix(table):
    data = pd.DataFrame(table.y).add_prefix("x")
    if table.family == "regression":
        family = bm.Regression(f"{data.columns[-1]} ~ {' + '.join(data.columns[:-1])}")
    elif table.family in GAUSSIAN:
        family = bm.Gaussian(table.family)
    else:
        family = {"bernoulli": bm.Bernoulli, "categorical": bm.Categorical, "poisson": bm.Poisson}[table.family]()
    began = time.process_time()
    found = bm.fit(bm.Mixture(table.k, family), data, "em", progress=False).diagnostics
    seconds = time.process_time() - began
    return dict(zip(Table._fields[:-2], table, strict=False)) | {
        "truth": from_truth(table.family, table.y, table.z),
        "bayesmix": found.optima["log_likelihood"][0],
        "ok": found.ok,
        "replicated": found.replicated,
        "findings": " ".join(finding.kind for finding in found.findings),
        "seconds": seconds,
    }


def by_scikit_learn(table, n_init):
    from sklearn.mixture import GaussianMixture

    y = table.y / table.y.std(0)
    peer = GaussianMixture(table.k, covariance_type=table.family, n_init=n_init, random_state=0).fit(y)
    return finished(table, peer.predict_proba(y).T)


def by_mclust(table):
    with tempfile.TemporaryDirectory() as folder:
        script, rows, answer = (Path(folder, name) for name in ("fit.R", "rows", "responsibilities"))
        script.write_text(MCLUST)
        np.savetxt(rows, table.y / table.y.std(0))
        subprocess.run(["Rscript", script, rows, str(table.k), MCLUST_MODELS[table.family], answer], check=True)
        return finished(table, np.loadtxt(answer).T) if answer.exists() else -np.inf


def finished(table, responsibilities):
    """A peer's optimum, climbed to the top so that its looser tolerance is not held against it."""
    try:
        return np.nan_to_num(climb(table.family, table.y, responsibilities), nan=-np.inf)
    except np.linalg.LinAlgError:
        return -np.inf


PEERS = {
    "scikit-learn": partial(by_scikit_learn, n_init=1),
    "scikit-learn, 10 starts": partial(by_scikit_learn, n_init=10),
    "mclust": by_mclust,
}


def has_mclust():
    check = ["Rscript", "-e", "library(mclust)"]
    return bool(shutil.which("Rscript")) and subprocess.run(check, capture_output=True, check=False).returncode == 0


def complete(result, table, peers):
    """Add to a table's result whatever it still lacks."""
    if "bayesmix" not in result:
        result |= by_bayesmix(table)
    if table.family in GAUSSIAN:
        result |= {name: PEERS[name](table) for name in peers if name not in result}


def report(results):
    fitters = [name for name in ("bayesmix", *PEERS) if name in results]
    reached = results[fitters].ge(results["truth"] - WITHIN, axis=0).astype(float).where(results[fitters].notna())
    right, ok = reached["bayesmix"] == 1, results["ok"]
    print(f"Within {WITHIN:g} nat of EM from the truth: {right.sum()} of {len(results)}")
    print(f"Wrong and ok: {(~right & ok).sum()}")
    print(f"Right and not ok: {(right & ~ok).sum()}")
    print(f"Processor seconds for a fit: median {results['seconds'].median():.2f}, most {results['seconds'].max():.1f}")
    gaussian = results["family"].isin(GAUSSIAN)
    sizes = pd.cut(results["k"], [1, 5, 12, 30])
    for title, rows, by in [("family", slice(None), results["family"]), ("K, Gaussian", gaussian, sizes)]:
        groups = reached[rows].groupby(by, observed=True)
        print(f"\nBy {title}:\n{groups.sum(min_count=1).assign(tables=groups.size()).to_string()}")
    doubtful = results.assign(gap=results["bayesmix"] - results["truth"])[~right | ~ok]
    print(f"\nMissed or not ok:\n{doubtful.drop(columns=[*fitters, 'truth']).round(1).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first table's seed")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--results", type=Path, help="a JSON file that keeps each table's result")
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin no table after this long")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    deadline = time.monotonic() + options.seconds
    peers = [] if options.no_peers else [name for name in PEERS if name != "mclust" or has_mclust()]
    kept = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    done = []
    for seed in range(options.first, options.first + options.tables):
        if time.monotonic() > deadline:
            print(f"Out of time after {len(done)} of {options.tables} tables.\n")
            break
        done.append(kept.setdefault(str(seed), {}))
        complete(done[-1], make_table(seed), peers)
        if options.results:
            options.results.write_text(json.dumps(kept))
    report(pd.DataFrame(done).set_index("seed"))


if __name__ == "__main__":
    main()
