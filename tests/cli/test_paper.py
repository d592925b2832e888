"""The tables of a paper, from the shell."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.cli import run, run_json
from tests.cli.test_structures import written
from tests.families.regression.test_trajectories import JOINT, panel
from tests.families.test_latent_trait import answers
from tests.helpers import checked_fit
from tests.summaries.test_outcomes import study


def test_a_survey_gets_every_table_at_the_mass_and_reference_asked_for(tmp_path):
    (items, others), out = study(700, 0), tmp_path / "results"
    flags = "-k 2-3 --engine em --sandwich --prob 0.95 --names a,b,c --reference c --predictors x --accuracy a"
    flags += " --columns u0:u5 --outcomes y,yes,time --event time=status --adjust x"
    status, printed, err = run("fit", written(items.join(others), tmp_path), "--out", out, *flags.split())
    assert status == 0 and "95% interval" in printed and "89%" not in printed and "Goodness of fit" in printed, err
    files = {path.stem: pd.read_csv(path) for path in out.glob("*.csv")}
    assert {"accuracy", "bch_weights", "goodness", "patterns", "survival", "outcome_coefficients"} <= set(files)
    assert all(set(own["interval"]) == {"95%"} for own in files.values() if "lower" in own)

    fit = checked_fit(bm.Mixture(3), items, "em", survey=bm.Survey()).rename([*"abc"])
    wanted, figures = {"reference": "c", "prob": 0.95}, ["mean", "lower", "upper"]
    hazards = fit.distal("time ~ x", others, event="status", **wanted).coefficients
    np.testing.assert_allclose(
        files["outcome_coefficients"].query("outcome == 'time'")[figures], hazards[figures], atol=1e-3
    )
    np.testing.assert_allclose(
        files["predictors"][figures], fit.predictors("~ x", others, **wanted)[figures], atol=1e-3
    )
    assert files["enumeration"]["lmr_p"].notna().tolist() == [False, True]
    page = (out / "report.html").read_text()
    assert all(words in page for words in ("LMR p", "Hazard ratio", "Sensitivity", "Goodness of fit", "against c"))
    assert "89%" not in page and "could not be computed" not in page


@pytest.mark.parametrize(
    ("table", "flags", "family"),
    [
        (
            panel(),
            ["--regression", "y ~ t + (1 | id)", "--sigma-by", "t"],
            bm.Regression("y ~ t + (1 | id)", sigma_by="t"),
        ),
        (
            answers(500, 5),
            ["--family", "latenttrait:bernoulli", "--dependent", 1, "--nodes", 15],
            [bm.LatentTrait(bm.Bernoulli(), nodes=15), bm.Bernoulli()],
        ),
    ],
    ids=["waves", "trait"],
)
def test_flags_give_the_model_of_python(tmp_path, table, flags, family):
    found = run_json("fit", written(table, tmp_path), "-k", 2, "--engine", "em", "--starts", 2, *flags)
    assert found["model"] == repr(bm.Mixture(2, family)) and found["prob"] == 0.89


@pytest.mark.slow
def test_an_outcome_of_codes_may_be_a_category_and_its_doubts_reach_the_report(tmp_path):
    items, others = study(300, 0)
    others["vote"] = np.where(items.sum(axis=1) > 3, 1, 2 + np.arange(300) % 2)
    flags = "-k 2 --engine em --columns u0:u5 --outcomes vote --family vote=categorical --adjust x"
    found = run_json("fit", written(items.join(others), tmp_path), "--out", tmp_path / "out", *flags.split())
    assert {str(row["level"]) for row in found["outcomes"]} == {"1", "2", "3"}
    assert "its odds ratios have no finite estimate" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_a_joint_model(reference, tmp_path):
    flags = [
        "--regression",
        JOINT["y1"].formula,
        "--regression",
        "time ~ x",
        "--family",
        "time=weibull",
        "--shared",
        "x",
    ]
    flags += ["--event", "time=event", "--truncated", "time=entry:", "--proportional-hazards", "--out", tmp_path]
    found = run_json("fit", reference / "paquid_joint.csv", "-k", 2, "--engine", "em", *flags)
    assert found["log_likelihood"] == pytest.approx(-5751.4433, abs=1e-3)
    assert all(row["mean_lower"] < row["mean"] for row in found["curves"])
    assert {row["response"] for row in found["curves"]} == {"y1"} and len(found["fitted_survival"]) == 100
    assert "time.hazard_ratio[0, x]" in {row["parameter"] for row in found["parameters"]}
    page = (tmp_path / "report.html").read_text()
    assert "could not be computed" not in page and "Missing values" not in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prob 95", "between 0 and 1"),
        ("--reference 1", "--predictors"),
        ("--adjust x", "--outcomes"),
        ("--sigma-by x", "--regression"),
        ("--family latenttrait", "latenttrait:ordinal"),
        ("--family bernoulli --columns u0:u5 --dependent 1", "--dependent"),
        ("--outcomes time --censored time=0:1", "takes only --event"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    items, others = study(60, 0)
    status, _, err = run("fit", written(items.join(others), tmp_path), "-k", 2, *flags.split())
    assert status and message in err
