"""Every kind of fit has a report."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.report import budget, estimates
from tests.helpers import checked_fit
from tests.report import figures, written
from tests.saved import KINDS

pytestmark = pytest.mark.slow

WORDS = {
    "gated": "The odds of each class against Class 0",
    "groups": "10 subjects with 37 measurements",
    "ordinal_survey_named": "10 primary sampling units",
    "own_program": "NumPyro program",
    "random_effects": "random_sd",
    "unknown_k": "left to the data",
}


@pytest.mark.parametrize("name", KINDS)
def test_a_loaded_fit_of_every_kind_has_a_whole_report(name, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_N_TABLES", (19,))
    KINDS[name].fit().save(tmp_path / "fit.nc")
    fit = bm.load(tmp_path / "fit.nc", KINDS[name].own)
    page = written(fit, tmp_path)
    assert page.texts["h2"][0] == fit.diagnostics.verdict
    assert {"Profiles", "Checks", "Methods"} <= set(page.sections)
    assert any("profile" in caption or "parameters" in caption for caption in page.plots)
    assert not re.search(r"\bnan\b|could not be computed", page.text)
    assert WORDS.get(name, "") in page.text


def test_every_item_of_a_long_questionnaire_is_in_the_table_and_in_a_plot(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_N_TABLES", ())
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((300, 100)) < np.repeat([[0.2], [0.7]], 150, 0)).add_prefix("q").astype(int)
    page = written(checked_fit(bm.Mixture(2), data, "em"), tmp_path)
    assert [row[0] for row in page.table("The profile")[1:]] == list(data)
    assert set(data) <= set().union(*(texts for caption, texts in page.plots.items() if "profile" in caption))


def test_a_profile_that_is_cut_keeps_the_columns_that_differ(tmp_path, monkeypatch):
    monkeypatch.setattr(estimates, "_MAX_LINES", 150)
    monkeypatch.setattr(estimates, "_KEPT_LINES", 10)
    x = np.random.default_rng(0).normal(size=(200, 200)) * np.r_[np.full(190, 100), np.ones(10)]
    x[:120, -10:] += 5
    page = written(checked_fit(bm.Mixture(2, bm.Gaussian("diag")), x, "em"), tmp_path)
    rows = page.table("10 of 200 lines that differ most")[1:]
    assert [row[0] for row in rows] == [f"x{d}" for d in range(190, 200)]
    np.testing.assert_allclose([figures(row[1])[0] for row in rows], x[:120, -10:].mean(0), atol=0.006)
    assert "too many pairs" in page.text


def test_a_fit_read_in_batches_says_that_its_counts_are_of_a_sample(tmp_path):
    x = np.random.default_rng(0).normal(np.repeat([0, 8], [180_000, 120_000]))
    pd.DataFrame({"x": x}).to_parquet(tmp_path / "x.parquet")
    fit = checked_fit(bm.Mixture(2), tmp_path / "x.parquet", "em")
    assert fit.record.full_data
    page = written(fit, tmp_path)
    assert "300,000 rows" in page.texts["p"][0]
    assert "weighted sample of" in page.text
    assert figures(page.table("sizes")[1][1])[0] == pytest.approx(60, abs=0.06)
