import io

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.cli import run, run_json
from tests.cli.test_structures import written
from tests.helpers import checked_fit
from tests.models.observation.oracles import ERRORS, catalogue
from tests.models.observation.test_binned import histogram
from tests.models.observation.test_truncated import survivors

CASES = {
    "errors and a cut": (
        catalogue()[0].query("x > -0.4"),
        "--errors x=x_sd --errors y=y_sd --errors x,y=r --truncated x=-0.4:",
        bm.Truncated(bm.Gaussian(errors=ERRORS), {"x": -0.4}),
        "beneath known normal errors",
    ),
    "histogram": (
        histogram(np.r_[-np.inf, 6:25:2, np.inf]),
        "--binned length=from:to --frequencies count",
        bm.Binned(bm.Gaussian(), "from", "to"),
        "known only to lie between from and to",
    ),
    "delayed entry": (
        survivors(600, cured=False).drop(columns="x"),
        "--family weibull --event time=status --truncated time=entry:",
        bm.Truncated(bm.Censored(bm.Weibull(), event="status"), "entry"),
        "truncated below at entry",
    ),
    "skew": (bm.datasets.faithful()[["waiting"]], "--family skew-t:8", bm.SkewT(8), "skew-t"),
}


@pytest.mark.parametrize("name", CASES)
def test_flags_give_the_fit_of_python_and_its_report(tmp_path, name):
    table, flags, family, words = CASES[name]
    data, out = written(table, tmp_path), tmp_path / "results"
    found = run_json("fit", data, "-k", 2, "--engine", "em", "--out", out, *flags.split())
    fit = checked_fit(bm.Mixture(2, family), table, "em", sample_weight=table.get("count"))
    assert found["ok"] and found["log_likelihood"] == pytest.approx(fit.log_likelihood)
    assigned = pd.read_csv(io.StringIO(run("predict", out, data)[1]))
    np.testing.assert_allclose(assigned["probability"], fit.predict_proba().max(1), atol=1e-3)
    page = (out / "report.html").read_text()
    assert words in page and "could not be computed" not in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--errors x", "--errors takes"),
        ("--errors x=x_sd --family studentt", "--errors is for Gaussian"),
        ("--binned x", "--binned takes"),
        ("--truncated x=0", "--truncated takes"),
        ("--truncated x=0:", "truncated, so that nothing outside 0 to inf"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    code, _, error = run("fit", written(catalogue()[0], tmp_path), "-k", 2, *flags.split())
    assert code and message in error
