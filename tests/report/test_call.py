"""The Python on the page makes the same fit."""

import numpy as np
import numpyro.distributions as dist
import pytest

import bayesmix as bm
from bayesmix.models.specs import code
from bayesmix.storage.specs import write_spec
from tests.helpers import checked_fit
from tests.report import Page, written
from tests.saved import KINDS, TABLE, Waiting, program


@pytest.mark.parametrize("name", KINDS)
def test_every_model_and_engine_is_written_as_the_code_that_makes_it(name):
    names = {"bm": bm, "np": np, "dist": dist, "program": program, "Waiting": Waiting}
    for spec in (KINDS[name].model, KINDS[name].engine):
        assert write_spec(eval(code(spec), names)) == write_spec(spec)


def test_defaults_are_left_out():
    assert code(bm.Mixture(3, bm.Gaussian("full"))) == "bm.Mixture(3, bm.Gaussian())"
    assert code(bm.Mixture("auto", k_prior=[1, 3])) == "bm.Mixture('auto', k_prior=[0.25, 0.75], max_components=2)"


def assert_repeats(page, fit, **inputs):
    exec(page.texts["pre"][0], inputs)
    assert inputs["fit"].posterior.identical(fit.posterior)


@pytest.mark.slow
@pytest.mark.expect("approximation", "design", "mixing")
@pytest.mark.parametrize("name", ["chosen_weighted_labelled", "priors_svi", "stacked", "ordinal_survey_named"])
def test_the_call_repeats_a_fit(name, tmp_path):
    kind = KINDS[name]
    fit, options = kind.fit(), kind.options or {}
    given = {"sample_weight": options.get("sample_weight"), "labels": options.get("labels")}
    assert_repeats(written(fit, tmp_path), fit, data=kind.data, **given)


@pytest.mark.slow
@pytest.mark.expect("twins")
@pytest.mark.parametrize("k", [2, 4])  # for which the default engine is NUTS, and Gibbs
def test_the_call_repeats_the_default_engine(k, tmp_path):
    data = bm.datasets.faithful()["waiting"]
    fit = checked_fit(bm.Mixture(k), data, None, seed=3, expect=["twins"])
    assert_repeats(written(fit, tmp_path), fit, data=data)


@pytest.mark.slow
@pytest.mark.expect()
def test_the_call_repeats_a_start_and_a_prior_on_k(tmp_path):
    data = bm.datasets.faithful()["waiting"]
    started = checked_fit(bm.Mixture(2), data, "em", init=1 * (data > 70))
    page = written(started, tmp_path)
    assert "init=init" in page.texts["pre"][0]
    assert_repeats(page, started, data=data, init=1 * (data > 70))
    models = [bm.Mixture(1), bm.Mixture(2)]
    found = bm.select(models, data, criterion="evidence", k_prior=[1, 1e-30], progress=False)
    found.report(tmp_path / "found.html")
    assert found.best.model.n_components == 1
    assert_repeats(Page(tmp_path / "found.html"), found.best, data=data)


@pytest.mark.slow
@pytest.mark.expect()
def test_the_call_repeats_a_selection_and_a_search(tmp_path):
    data = bm.datasets.faithful()
    selection = bm.select([bm.Mixture(k) for k in (1, 2, 3)], data, seed=2, progress=False)
    search = bm.cluster(TABLE[["x", "y"]], range(1, 4), "em", progress=False)
    for found, table, words in ((selection, data, "leave-one-out"), (search, TABLE[["x", "y"]], "We screened")):
        found.report(tmp_path / "report.html")
        page = Page(tmp_path / "report.html")
        assert words in page.text
        assert_repeats(page, found.best, data=table)
