"""LOO, WAIC and stacking, against R's loo package, ArviZ and exact refits."""

import warnings

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.analysis import criteria
from bayesmix.analysis.stacking import stacking_weights
from bayesmix.resampling import cross_validation
from bayesmix.runtime import Progress
from bayesmix.summaries.criteria.criteria import loo as quiet_loo
from tests.helpers import blobs, checked_fit, kinds

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

TWO_GROUPS = blobs([-3, 3], 40)


@pytest.fixture(scope="module")
def fit():
    return bm.fit(bm.Mixture(2), TWO_GROUPS, progress=False)


@pytest.fixture(scope="module")
def torn():
    """Three groups for two components: the middle one can join either side."""
    group = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    return checked_fit(bm.Mixture(2), np.concatenate([group - 15, group, group + 15]), expect=["modes"])


def test_loo_and_waic_match_r(reference, answers):
    case = answers["loo_oracle"]
    log_likelihood = pd.read_csv(reference / case["file"]).drop(columns=["chain", "draw"]).to_numpy()
    expected, once = case["reference"], np.ones(40)
    elpd_i, p_i, pareto_k = criteria.loo_terms(log_likelihood)
    loo = criteria.Elpd("loo", None, elpd_i, p_i, once, pareto_k)
    for found in loo, criteria.Elpd("waic", None, *criteria.waic_terms(log_likelihood), once):
        print(found.method, found.elpd - expected["estimates"][f"elpd_{found.method}"])
        assert found.elpd == pytest.approx(expected["estimates"][f"elpd_{found.method}"], abs=0.01)
        assert found.p == pytest.approx(expected["estimates"][f"p_{found.method}"], abs=0.01)
        assert found.se == pytest.approx(expected["se"][f"elpd_{found.method}"], abs=0.01)
    np.testing.assert_array_equal(loo.doubtful, np.flatnonzero(np.array(expected["pareto_k"]) > 0.7))


def test_plain_arviz_accepts_idata(fit):
    assert az.summary(fit.idata).loc["pi[0]", "ess_bulk"] > 400
    theirs = az.loo(fit.idata, reff=1.0)
    assert fit.loo().elpd == pytest.approx(getattr(theirs, "elpd_loo", None) or theirs.elpd, abs=0.01)
    az.loo(fit.idata)
    az.plot_trace(fit.idata)


def test_integer_weights_give_the_criteria_of_the_expanded_table():
    weight = np.arange(80) % 4
    weighted = checked_fit(bm.Mixture(2), TWO_GROUPS, sample_weight=weight)
    expanded = checked_fit(bm.Mixture(2), TWO_GROUPS.repeat(weight))
    for ours, theirs in (weighted.loo(), expanded.loo()), (weighted.waic(), expanded.waic()):
        np.testing.assert_allclose([ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p], rtol=1e-6)
    np.testing.assert_allclose(weighted.loo().elpd_i[weight == 0], weighted.score_samples()[weight == 0])


def test_a_light_row_loses_only_its_own_weight():
    light = checked_fit(bm.Mixture(2), TWO_GROUPS, sample_weight=np.full(80, 0.5))
    # To second order, leaving out w of a row costs w times the variance of its log-likelihood.
    assert light.loo().p == pytest.approx(0.5 * light.waic().p, rel=0.1)


def test_correction_turns_draws_from_an_approximation_into_exact_loo():
    rng = np.random.default_rng(0)
    y = rng.normal(size=20)
    guide = stats.norm(y.mean() + 0.2, 0.35)  # a flat prior and unit variance give N(mean, 1 / 20)
    mu = guide.rvs(40_000, rng)
    log_likelihood = stats.norm.logpdf(y, mu[:, None])
    exact = stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(1 + 1 / 19))
    corrected = criteria.loo_terms(log_likelihood, log_likelihood.sum(1) - guide.logpdf(mu))[0]
    np.testing.assert_allclose(corrected, exact, atol=4 * log_likelihood.std(0).max() / np.sqrt(10_000))
    assert abs(criteria.loo_terms(log_likelihood)[0].sum() - exact.sum()) > 1


def test_loo_of_svi_is_close_to_that_of_nuts(fit):
    approximate = checked_fit(bm.Mixture(2), TWO_GROUPS, bm.SVI(draws=4000))
    assert quiet_loo(approximate.record).elpd == pytest.approx(fit.loo().elpd, abs=0.5)


def test_a_far_row_is_named_and_a_refit_gives_its_exact_density():
    y = pd.Series([*np.random.default_rng(0).normal(size=20), 12.0], [*range(20), "far"])
    model = bm.Mixture(1, bm.Gaussian(priors={"mu": dist.Normal(0, 10), "sigma": dist.LogNormal(0, 1)}))
    fit = checked_fit(model, y)
    with pytest.warns(bm.FitWarning, match=r"1 row.*'far'.*refit=True"):
        rough = fit.loo()
    with pytest.warns(bm.FitWarning, match=r"LOO of model 'only'.*'far'"):
        assert bm.compare({"only": fit}).loc["only", "high_k"] == 1
    with pytest.warns(bm.FitWarning, match=r"WAIC of model 'only'.*'far'"):
        bm.compare({"only": fit}, "waic")
    mended = fit.loo(refit=True)
    without = checked_fit(model, y, sample_weight=[1] * 20 + [0]).posterior
    expected = special.logsumexp(stats.norm.logpdf(12, without["mu"], without["sigma"])) - np.log(4000)
    # The density of so far a row rests on a few draws, so only its order of magnitude is shared by two runs.
    assert abs(mended.elpd_i[-1] - expected) < abs(rough.elpd_i[-1] - expected) / 2
    np.testing.assert_array_equal(mended.elpd_i[:-1], rough.elpd_i[:-1])
    assert bm.compare({"only": fit}, refit=True, progress=False).loc["only", "elpd"] == mended.elpd


def test_stacking_weights_find_a_known_blend():
    # Rows that only one candidate can explain give each its share of the rows.
    only = np.where(np.eye(3), 0.0, -np.inf)
    np.testing.assert_allclose(stacking_weights(only, np.array([6.0, 3, 1])), [0.6, 0.3, 0.1], atol=1e-5)
    elpd_i = np.random.default_rng(0).normal([0, -0.1, -0.3, -3], size=(500, 4))
    expected = np.full(4, 0.25)
    for _ in range(3000):  # EM for the weights of fixed densities
        expected = special.softmax(elpd_i + np.log(expected + 1e-300), 1).mean(0)
    np.testing.assert_allclose(stacking_weights(elpd_i, np.ones(500)), expected, atol=1e-4)


def test_stacked_chains_blend_the_modes_and_say_so(torn):
    assert "modes" in kinds(torn)
    stacked = torn.stack_chains()
    assert not stacked.diagnostics.ok and "stacked" in kinds(stacked) and "stacked by LOO" in repr(stacked)
    assert "stacked" not in kinds(torn) and stacked.diagnostics.max_rhat == torn.diagnostics.max_rhat
    # The data is symmetric, so the middle group joins each side half of the time.
    np.testing.assert_allclose(stacked.coclustering([45, 15, 75]).iloc[0, 1:], 0.5, atol=0.05)
    assert stacked.loo().elpd > quiet_loo(torn.record).elpd
    assert 0 < stacked.loo().p < 10
    for refused in stacked.stack_chains, stacked.waic, lambda: bm.compare({"a": stacked}, "kfold", progress=False):
        with pytest.raises(bm.ModelError, match="stacked"):
            refused()


def test_stacking_chains_that_agree_changes_little(fit):
    stacked = fit.stack_chains()
    assert stacked.loo().elpd == pytest.approx(fit.loo().elpd, abs=0.3)
    with pytest.raises(bm.ModelError, match="two or more"):
        checked_fit(bm.Mixture(2), TWO_GROUPS, "em").stack_chains()


@pytest.mark.slow
def test_psis_is_within_half_a_nat_of_exact_leave_one_out():
    y = blobs([-3, 3], 20)
    fit = bm.fit(bm.Mixture(2), y, progress=False)
    exact = sum(
        cross_validation.held_out_density(fit.record, left_out, Progress(False))[0] for left_out in np.eye(len(y))
    )
    print(f"PSIS {fit.loo().elpd:.3f}, exact {exact:.3f}, largest k {fit.loo().pareto_k.max():.2f}")
    assert fit.loo().elpd == pytest.approx(exact, abs=0.5)
