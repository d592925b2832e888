"""Awkward names in a fit's tables, and ArviZ's predictive checks."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats

import bayesmix as bm
from tests.helpers import blobs, checked_fit
from tests.saved import FOLDER, KINDS, TABLE, program

OLD = az.__version__.startswith("0.")


def loo_pit(idata, name):
    return np.asarray(az.loo_pit(idata, y=name) if OLD else az.loo_pit(idata, var_names=name)[name])


@pytest.fixture(scope="module")
def fit():
    table = pd.DataFrame({"mg/dl": blobs([0.0, 6.0], 40), "component": np.random.default_rng(1).poisson(3, 80)})
    model = bm.Mixture(2, bm.Columns({"mg/dl": bm.Gaussian(), "component": bm.Poisson()}))
    return checked_fit(model, table.mask(np.arange(160).reshape(80, 2) == 7), bm.Gibbs(draws=500, chains=2))


def test_a_slash_in_a_columns_name(fit):
    name = "mg/dl.mu" if OLD else "mg%2Fdl.mu"
    np.testing.assert_array_equal(fit.idata.posterior[name], fit.posterior["mg/dl.mu"])
    assert len(az.summary(fit.idata, var_names=[name])) == 2
    assert fit.summary("mg/dl.mu").index[0] == "mg/dl.mu[0, mg/dl]"


def test_a_slash_from_a_scope():
    def scoped(x):
        handlers.scope(program, "part")(x)

    fit = checked_fit(bm.from_numpyro(scoped), TABLE[["x"]], bm.EM(starts=2))
    np.testing.assert_array_equal(fit.idata.posterior["part/mu" if OLD else "part%2Fmu"], fit.posterior["part/mu"])


def test_a_column_called_component(fit):
    drawn = fit.sample(50).reset_index()
    assert list(drawn) == ["component_", "mg/dl", "component"]
    assert drawn["component"].max() > 1 == drawn["component_"].max()


def test_loo_pit_is_the_weighted_distribution_function(fit):
    checks, name = fit.predictive_idata(), "mg/dl" if OLD else "mg%2Fdl"
    pi, mu, sigma = (fit.posterior[key].to_numpy().reshape(-1, 1, 2) for key in ("pi", "mg/dl.mu", "mg/dl.sigma"))
    below = (pi * stats.norm.cdf(checks.observed_data[name].to_numpy()[:, None], mu, sigma)).sum(-1)
    weight = np.exp(-fit.idata.log_likelihood["y"].to_numpy().reshape(below.shape))
    weight /= weight.sum(0)
    error = np.sqrt((weight**2).sum(0) / 4)
    assert (abs(loo_pit(checks, name) - (weight * below).sum(0)) < 4.5 * error).all()
    assert len(loo_pit(checks, "component")) == 79


def test_arviz_draws_its_predictive_plot(fit):
    checks = fit.predictive_idata(thin=10)
    assert checks.posterior.sizes["draw"] == checks.posterior_predictive.sizes["draw"] == 50
    az.plot_ppc(checks) if OLD else az.plot_ppc_dist(checks, var_names=["mg%2Fdl"], backend="matplotlib")
    assert any(axes.has_data() for axes in plt.gcf().axes)


@pytest.mark.parametrize(
    ("name", "column"), [("groups", "x"), ("own_program", "x"), ("regression", "y"), ("chosen_weighted_labelled", "x")]
)
def test_observed_data_is_the_data_and_predictive_rows_are_new(name, column):
    kind = KINDS[name]
    checks = bm.load(FOLDER / f"{name}.nc", kind.own).predictive_idata()
    cells = np.repeat(kind.data[column].to_numpy(), (kind.options or {}).get("sample_weight", 1))
    np.testing.assert_array_equal(np.sort(checks.observed_data[column]), np.sort(cells))
    assert checks.posterior_predictive[column].shape == checks.log_likelihood[column].shape == (1, 1, len(cells))
    assert len(set(checks.posterior_predictive[column].to_numpy().ravel()) - set(cells)) == len(cells)


def test_arvizs_functions_take_our_objects(fit):
    loo = fit.loo()
    az.plot_khat(loo) if OLD else az.plot_khat(loo, backend="matplotlib")
    assert any(axes.has_data() for axes in plt.gcf().axes)
    assert az.compare({"one": loo, "same": loo})["elpd_diff"].tolist() == [0, 0]
    scaled = az.psens(fit.idata) if OLD else az.psense(fit.idata)
    np.testing.assert_allclose(scaled["pi"], fit.sensitivity()["prior"][:2], rtol=0.1)
    assert (fit.idata.attrs["inference_library_version"], fit.idata.attrs["seed"]) == (bm.__version__, 0)


@pytest.mark.parametrize("columns", [["waiting"], ["eruptions", "waiting"]])
def test_arvizs_loo_of_the_predictive_groups_is_ours(columns):
    fit = checked_fit(bm.Mixture(2), bm.datasets.faithful()[columns])
    found = az.loo(fit.predictive_idata())
    assert (found.elpd_loo if OLD else found.elpd) == pytest.approx(fit.loo().elpd, abs=0.05)
