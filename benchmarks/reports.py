"""How long a report takes, beside the fit that it describes."""

import tempfile
import warnings
from pathlib import Path

import bayesmix as bm
from benchmarks.scoring import timed
from benchmarks.table import compare_costs
from benchmarks.workloads import load


def report_cost():
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    y, model = load("bfi", ())[0], bm.Mixture(4, bm.Ordinal())
    for engine in ("em", "nuts"):
        fitting, fit = timed(lambda engine=engine: bm.fit(model, y, engine, progress=False))
        with tempfile.TemporaryDirectory() as folder:
            writing, _ = timed(lambda fit=fit: fit.report(Path(folder, "report.html")))
        compare_costs(f"Report on bfi by {engine}; the fit", {"seconds": writing}, {"seconds": fitting}, "under 30 s")
