"""Factor analysers on 1,000 rows of 500 columns."""

import warnings

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.scoring import timed
from benchmarks.table import duration, measure, row


def factors(engine, shared):
    from bayesmix import BayesmixWarning, Factors, Mixture, fit

    warnings.simplefilter("ignore", BayesmixWarning)
    rng = np.random.default_rng(0)
    z = rng.integers(3, size=1000)
    y = 0.5 * rng.normal(size=(3, 500))[z] + rng.normal(size=(1000, 4)) @ rng.normal(size=(4, 500))
    y += rng.normal(size=y.shape)
    seconds, found = timed(lambda: fit(Mixture(3, Factors(4, shared)), y, engine, progress=False))
    verdict = "ok" if found.diagnostics.ok else "not ok"
    return {"seconds": seconds, "check": f"ARI {adjusted_rand_score(z, found.predict()):.2f}, {verdict}"}


def wide():
    for engine, shared in ("em", True), ("em", False), ("svi", True), ("nuts", True):
        found = measure("wide.factors", engine, shared)
        cells = duration(found["seconds"]), "", "", "under 90 s and 1.5 GB", found["check"], f"{found['peak_mb']:.0f}"
        row(f"1,000 x 500, K=3, Factors(4, shared={shared}), {engine}", *cells)
