"""How often default EM reaches the best optimum, over seeded tables of many kinds.

    python -m benchmarks.search [--tables 200] [--first 0] [--no-peers]

The mark for each table is a plain NumPy EM, started from the true labels. scikit-learn and, if `Rscript` has it,
mclust fit the Gaussian tables with their defaults, on standardised columns.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.special import gammaln, logsumexp, softmax, xlogy

import bayesmix as bm

WITHIN = 1.0  # nats
FAMILIES = "full", "full", "full", "full", "tied", "diag", "bernoulli", "categorical", "poisson", "regression"
COMPONENTS = 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30
MCLUST_MODELS = {"full": "VVV", "tied": "EEE", "diag": "VVI"}
MCLUST = """
suppressMessages(library(mclust))
for (line in strsplit(readLines(commandArgs(TRUE)[1]), " ")) {
  fit <- try(Mclust(read.table(line[1]), as.integer(line[2]), line[3], verbose = FALSE), silent = TRUE)
  if (inherits(fit, "Mclust")) write.table(fit$z, paste0(line[1], ".z"), row.names = FALSE, col.names = FALSE)
}
"""


class Table(NamedTuple):
    seed: int
    family: str
    k: int
    noise: int  # columns that are the same in every component
    separation: int  # 0 for groups that overlap, up to 2 for groups far apart
    balanced: bool
    shape: str
    y: np.ndarray
    z: np.ndarray


def make_table(seed):
    rng = np.random.default_rng([seed, 2024])
    family = FAMILIES[seed % len(FAMILIES)]
    k = int(rng.choice(COMPONENTS[:5] if family == "regression" else COMPONENTS))
    noise, separation, balanced = int(rng.choice([0, 2, 5])), int(rng.integers(3)), bool(rng.integers(2))
    largest = 400 if k <= 6 else 150
    sizes = np.full(k, 150 if k <= 6 else 60) if balanced else np.geomspace(40, largest, k).astype(int)
    z = rng.permutation(np.repeat(np.arange(k), sizes))
    if family in MCLUST_MODELS:
        shape = str(rng.choice(["round", "parallel", "unlike"] if family != "tied" else ["round", "parallel"]))
        y = draw_gaussian(rng, z, noise, (3.5, 6, 10)[separation], shape, rotate=family != "diag")
    else:
        shape, y = "", DRAWS[family](rng, z, noise, separation)
    return Table(seed, family, k, noise, separation, balanced, shape, y, z)


def spaced(rng, k, n_columns, least):
    """Centres whose closest pair is `least` apart: of many random points, each the farthest from those before."""
    pool = rng.uniform(size=(4 * k, n_columns))
    centres = pool[:1]
    while len(centres) < k:
        centres = np.vstack([centres, pool[((pool[:, None] - centres) ** 2).sum(2).min(1).argmax()]])
    return centres * least / pdist(centres).min()


def draw_gaussian(rng, z, noise, distance, shape, rotate):
    k, d = z.max() + 1, int(rng.choice([2, 3, 5]))

    def turn(size):
        return np.linalg.qr(rng.normal(size=(size, size)))[0] if rotate else np.eye(size)

    y = rng.normal(size=(len(z), d + noise))
    if shape == "unlike":
        roots = np.array([np.exp(rng.uniform(-1, 0.4, (d, 1))) * turn(d) for _ in range(k)])
        y[:, :d] = np.einsum("nd,nde->ne", y[:, :d], roots[z])
    y[:, :d] += spaced(rng, k, d, distance)[z]
    if shape == "parallel":  # long in a direction that all share, which mixes the noise into every column
        y = y @ turn(d + noise) * np.geomspace(1, 10, d + noise) @ turn(d + noise)
    return y * 10 ** rng.uniform(-2, 2, d + noise)


def draw_items(rng, z, noise, separation, levels):
    k = z.max() + 1
    n_items = int((3, 5, 8)[separation] * np.log2(2 * k) / np.log2(levels))
    chances = 0.9 * rng.dirichlet(np.full(levels, 0.6), (k, n_items + 3 * noise)) + 0.1 / levels
    chances[:, n_items:] = chances[0, n_items:]
    return (chances[z].cumsum(2)[..., :-1] < rng.random((len(z), chances.shape[1], 1))).sum(2)


def draw_counts(rng, z, noise, separation):
    """The square root of a count has a standard deviation of about a half."""
    roots = 1 + spaced(rng, z.max() + 1, 4, (3.5, 6, 10)[separation] / 2)
    return rng.poisson(np.c_[roots[z] ** 2, np.full((len(z), noise), 5.0)])


def draw_lines(rng, z, noise, separation):
    """The response comes last."""
    x = rng.normal(size=(len(z), 1 + noise))
    lines = spaced(rng, z.max() + 1, 2, (3.5, 6, 10)[separation])[z]
    return np.c_[x, lines[:, 0] + lines[:, 1] * x[:, 0] + rng.normal(size=len(z))]


DRAWS = {
    "bernoulli": lambda *args: draw_items(*args, levels=2),
    "categorical": lambda *args: draw_items(*args, levels=4),
    "poisson": draw_counts,
    "regression": draw_lines,
}


def fitted_densities(family, y, shares):
    """One M-step from responsibilities [K, N], and then each row's log density in each component [K, N]."""
    sizes = shares.sum(1, keepdims=True)
    if family in ("bernoulli", "categorical"):
        answers = np.eye(y.max() + 1)[y].reshape(len(y), -1)
        return np.log(shares @ answers / sizes + 1e-300) @ answers.T
    if family == "regression":
        x, response = np.c_[np.ones(len(y)), y[:, :-1]], y[:, -1]
        residuals = np.array([response - x @ np.linalg.solve(x.T * r @ x, x.T * r @ response) for r in shares])
        return stats.norm.logpdf(residuals, 0, np.sqrt((shares * residuals**2).sum(1, keepdims=True) / sizes))
    means = (shares @ y / sizes)[:, None]
    if family == "poisson":
        return (xlogy(y, means) - means).sum(2) - gammaln(y + 1).sum(1)
    residuals = y - means
    scatter = (residuals.mT * shares[:, None]) @ residuals
    covariances = scatter.sum(0, keepdims=True) / len(y) if family == "tied" else scatter / sizes[..., None]
    roots = np.linalg.cholesky(covariances * np.eye(y.shape[1]) if family == "diag" else covariances)
    log_volumes = np.log(np.sqrt(2 * np.pi) * roots.diagonal(0, 1, 2)).sum(1, keepdims=True)
    return -((residuals @ np.linalg.inv(roots).mT) ** 2).sum(2) / 2 - log_volumes


def from_truth(table):
    return climb(table, np.eye(table.k)[:, table.z])


def climb(table, shares):
    """The log-likelihood that EM reaches from these responsibilities [K, N]."""
    before = -np.inf
    for _ in range(500):
        joint = np.log(shares.mean(1, keepdims=True)) + fitted_densities(table.family, table.y, shares)
        shares, total = softmax(joint, 0), logsumexp(joint, 0).sum()
        if total < before + 1e-3:
            break
        before = total
    return total


def by_bayesmix(table):
    data = pd.DataFrame(table.y).add_prefix("x")
    if table.family == "regression":
        family = bm.Regression(f"{data.columns[-1]} ~ {' + '.join(data.columns[:-1])}")
    else:
        others = {"bernoulli": bm.Bernoulli, "categorical": bm.Categorical, "poisson": bm.Poisson}
        family = others[table.family]() if table.family in others else bm.Gaussian(table.family)
    began = time.process_time()
    found = bm.fit(bm.Mixture(table.k, family), data, "em", progress=False).diagnostics
    return {
        "bayesmix": found.optima["log_likelihood"][0],
        "ok": found.ok,
        "replicated": found.replicated,
        "findings": " ".join(finding.kind for finding in found.findings),
        "seconds": time.process_time() - began,
    }


def by_scikit_learn(table, n_init):
    from sklearn.mixture import GaussianMixture

    sd = table.y.std(0)
    peer = GaussianMixture(table.k, covariance_type=table.family, n_init=n_init, random_state=0).fit(table.y / sd)
    return finished(table, peer.predict_proba(table.y / sd).T)


def finished(table, shares):
    """A peer's optimum, climbed to the top so that its looser tolerance is not held against it."""
    try:
        return np.nan_to_num(climb(table, shares), nan=-np.inf)
    except np.linalg.LinAlgError:
        return -np.inf


def by_mclust(tables):
    """One log-likelihood for each table, or None without R's mclust."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        jobs = Path(folder, "jobs")
        for table in tables:
            np.savetxt(Path(folder, str(table.seed)), table.y / table.y.std(0))
        jobs.write_text("".join(f"{Path(folder, str(t.seed))} {t.k} {MCLUST_MODELS[t.family]}\n" for t in tables))
        Path(folder, "fit.R").write_text(MCLUST)
        if subprocess.run(["Rscript", Path(folder, "fit.R"), jobs], check=False).returncode:
            return None
        files = [(table, Path(folder, f"{table.seed}.z")) for table in tables]
        return [finished(table, np.loadtxt(file).T) if file.exists() else -np.inf for table, file in files]


def report(results):
    peers = [name for name in ("bayesmix", "scikit-learn", "scikit-learn, 10 starts", "mclust") if name in results]
    reached = results[peers].ge(results["truth"] - WITHIN, axis=0).astype(float).where(results[peers].notna())
    missed = results[reached["bayesmix"] == 0]
    print(f"Within {WITHIN:g} nat of EM from the truth: {len(results) - len(missed)} of {len(results)}")
    print(f"Wrong and ok: {missed['ok'].sum()}")
    print(f"Right and not ok: {(~results['ok']).sum() - (~missed['ok']).sum()}")
    print(f"Seconds of processor time for a fit: median {results['seconds'].median():.2f}")
    gaussian = results["family"].isin(list(MCLUST_MODELS))
    sizes = pd.cut(results["k"], [1, 5, 12, 30])
    for title, rows, by in [("family", slice(None), results["family"]), ("K, Gaussian", gaussian, sizes)]:
        groups = reached[rows].groupby(by, observed=True)
        print(f"\nBy {title}:\n{groups.sum(min_count=1).assign(tables=groups.size()).to_string()}")
    doubtful = results[(reached["bayesmix"] == 0) | ~results["ok"]]
    doubtful = doubtful.assign(gap=doubtful["bayesmix"] - doubtful["truth"]).drop(columns=[*peers, "truth"])
    print(f"\nMissed or not ok:\n{doubtful.round(1).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first table's seed")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tables = [make_table(seed) for seed in range(options.first, options.first + options.tables)]
    rows = [dict(zip(Table._fields[:-2], t, strict=False), truth=from_truth(t), **by_bayesmix(t)) for t in tables]
    results = pd.DataFrame(rows).set_index("seed")
    if not options.no_peers:
        gaussian = [table for table in tables if table.family in MCLUST_MODELS]
        seeds = [table.seed for table in gaussian]
        for name, n_init in [("scikit-learn", 1), ("scikit-learn, 10 starts", 10)]:
            results[name] = pd.Series([by_scikit_learn(table, n_init) for table in gaussian], seeds)
        if (totals := by_mclust(gaussian)) is not None:
            results["mclust"] = pd.Series(totals, seeds)
    report(results)


if __name__ == "__main__":
    main()
