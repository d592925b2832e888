"""`ok` is false when a reported number may be wrong, and only then."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from tests.helpers import ANYTHING, blobs, checked_fit, expecting, kinds
from tests.remedies import Call, applied


def finding(fit, kind):
    return next(one for one in fit.diagnostics.findings if one.kind == kind)


@pytest.mark.parametrize("engine", ["em", pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["normal", "items"])
def test_noise_cut_into_classes_is_not_ok(kind, seed, engine):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(200, 3)) if kind == "normal" else rng.random((300, 12)) < 0.4
    fit = checked_fit(bm.Mixture(2), y, engine, expect=["noise", "twins"])
    assert {problem.kind for problem in fit.diagnostics.problems} & {"noise", "twins"}


def test_faint_classes_that_bic_would_miss_are_not_called_noise():
    rng, z = np.random.default_rng(0), np.arange(80) % 2
    y = rng.random((80, 300)) < (0.5 + 0.15 * rng.choice([-1, 1], 300) * (2 * z[:, None] - 1) * (np.arange(300) < 120))
    one, two = (checked_fit(bm.Mixture(k), y, "em") for k in (1, 2))
    assert one.bic < two.bic and two.diagnostics.ok
    assert abs(np.corrcoef(two.predict(), z)[0, 1]) > 0.95


def test_priors_may_identify_what_the_data_cannot():
    """Two tests for Strongyloides, with the priors and posterior medians of Joseph, Gyorkos and Coupal (1995)."""
    results = pd.DataFrame(
        np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [38, 2, 87, 35], axis=0), columns=["stool", "serum"]
    )
    ill = bm.Bernoulli(priors={"mu": dist.Beta(np.array([4.44, 21.96]), np.array([13.31, 5.49]))})
    well = bm.Bernoulli(priors={"mu": dist.Beta(np.array([3.75, 1.76]), np.array([71.25, 4.1]))})
    fit = checked_fit(bm.Mixture(2, [ill, well], weights=bm.Dirichlet(1)), results)
    assert fit.diagnostics.ok and "priors identify" in finding(fit, "unidentified").message
    assert float(fit.posterior["pi"].median(("chain", "draw"))[0]) == pytest.approx(0.76, abs=0.03)


@pytest.mark.slow
def test_the_values_of_a_latent_count_are_neither_empty_nor_twins():
    def model(y):
        rate, p = numpyro.sample("rate", dist.HalfCauchy(10)), numpyro.sample("p", dist.Uniform(0, 1))
        with numpyro.plate("site", len(y)):
            z = numpyro.sample("z", dist.Categorical(logits=dist.Poisson(rate).log_prob(np.arange(31))))
            numpyro.sample("y", dist.Binomial(z[..., None], p).to_event(1), obs=y)

    rng = np.random.default_rng(0)
    assert not kinds(checked_fit(bm.from_numpyro(model), {"y": rng.binomial(rng.poisson(4, (150, 1)), 0.4, (150, 3))}))


@pytest.mark.slow
def test_a_rival_far_behind_is_a_note_with_its_gap(reference):
    items = pd.read_csv(reference / "election.csv").iloc[:, :12].dropna()
    fit = checked_fit(bm.Mixture(3, bm.Ordinal()), items, "em", expect=["dependence"])
    rival = finding(fit, "rivals")
    assert rival.harmless and f"{rival.figures['gap']:.1f} lower" in rival.message
    assert fit.log_likelihood - fit.mode(1).log_likelihood > 10


@pytest.mark.parametrize("n_linked", [3, 9])
def test_advice_on_dependent_items_comes_to_an_end(n_linked):
    rng = np.random.default_rng(0)
    logits = rng.choice([-1.5, 1.5], (1500, 1)) * (np.arange(16) >= n_linked) + 2.5 * rng.normal(size=(1500, 1)) * (
        np.arange(16) < n_linked
    )
    items = pd.DataFrame(1 * (rng.logistic(size=(1500, 16)) < logits)).add_prefix("q")
    call = Call(bm.Mixture(2, bm.Categorical()), items, "em")
    for _ in range(3):
        fit = call.fit()
        if not fit.diagnostics.has("dependence") or (remedy := finding(fit, "dependence").remedy) is None:
            break
        call = applied(remedy, call, fit)
    assert fit.diagnostics.ok and "LatentTrait" in repr(fit.model)


def test_dependence_in_a_wide_table_names_factors():
    rng = np.random.default_rng(0)
    y = blobs([np.zeros(24), np.full(24, 4)], 200) + rng.normal(size=(400, 1)) * rng.choice([-1, 1], 24)
    call = Call(bm.Mixture(2, bm.Gaussian("spherical")), y, "em")
    remedy = finding(fit := call.fit(), "dependence").remedy
    assert remedy.code == "Factors(3)"
    assert applied(remedy, call, fit).fit().diagnostics.ok


def test_one_extreme_subject_does_not_hide_the_correlation():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    level = np.r_[100, rng.lognormal(1.5, 0.7, 59)]
    table = pd.DataFrame({"id": subject, "y": rng.poisson(level[subject])})
    fit = checked_fit(bm.Mixture(1, bm.Regression("y ~ 1", bm.Poisson())), table, "em", groups="id", expect=ANYTHING)
    assert "correlated" in kinds(fit)


def test_heaps_on_a_scale_are_named():
    rng = np.random.default_rng(0)
    ratings = np.round(blobs([[4] * 3, [9] * 3], 300, sd=1.8)).clip(1, 12)
    heaped = np.where(rng.random(ratings.shape) < 0.35, np.array([1, 6, 12])[np.digitize(ratings, [3.5, 9.5])], ratings)
    with_heaps, without = (checked_fit(bm.Mixture(2), y, "em") for y in (heaped, ratings))
    assert any("heaped" in message and "6" in message for message in with_heaps.diagnostics.messages)
    assert not any("heaped" in message for message in without.diagnostics.messages)
    assert with_heaps.diagnostics.ok
    assert not finding(Call(bm.Mixture(7, bm.Gaussian("EEI")), heaped, "em").fit(), "pile").harmless


@pytest.mark.parametrize(("end", "too_short"), [(2.0, True), (12.0, False)])
def test_a_cure_model_needs_follow_up_to_the_plateau(end, too_short):
    rng = np.random.default_rng(0)
    time = np.where(rng.random(500) < 0.4, np.inf, 4 * rng.weibull(1.5, 500))
    cure = bm.Mixture(2, [bm.Censored(bm.Weibull(), upper=end), bm.PointMass(np.inf)])
    fit = checked_fit(cure, np.minimum(time, end), expect=["follow-up", "divergences"])
    assert ("follow-up" in kinds(fit)) == too_short == (not fit.diagnostics.ok)
    assert "twins" not in kinds(fit)


def test_an_odds_ratio_without_bound_says_why():
    y, level = blobs([0, 9], 100), np.r_[np.resize(["a", "b"], 100), np.resize(["a", "b", "c"], 100)]
    fit = checked_fit(bm.Mixture(2), pd.Series(y), "em")
    with pytest.warns(bm.BayesmixWarning, match="next to no rows at that level"):
        assert fit.predictors("~ level", pd.DataFrame({"level": level}))["lower"].isna().sum() == 1


def test_a_bootstrap_p_that_no_table_reached_is_a_bound():
    with expecting():
        found = bm.select([bm.Mixture(1), bm.Mixture(2)], blobs([0, 9], 50), "em", progress=False)
    assert found.enumeration(bootstrap=19)["blrt"].tolist() == ["", "< 0.05"]


def two_groups(noise):
    """600 rows of three columns, with the first 400 about 0 and the rest about 4."""
    z = np.arange(600) >= 400
    return 4.0 * z[:, None] + noise, z


def test_a_component_that_is_spent_on_heavy_tails_is_not_ok():
    y, z = two_groups(stats.multivariate_t(np.zeros(3), df=2).rvs(600, 0))
    call = Call(bm.Mixture(2), y, "em")
    found = finding(fit := call.fit(), "family")
    mended = applied(found.remedy, call, fit).fit()
    assert not found.harmless and found.remedy.family == "StudentT"
    assert adjusted_rand_score(z, fit.predict()) < 0.5 < 0.8 < adjusted_rand_score(z, mended.predict())
    assert mended.diagnostics.ok


def test_heavy_tails_that_move_no_row_are_a_note():
    y = 30.0 * (np.arange(600) >= 400)[:, None] + stats.multivariate_t(np.zeros(3), df=5).rvs(600, 0)
    assert finding(checked_fit(bm.Mixture(2), y, "em"), "family").harmless


def test_counts_that_vary_too_much_are_not_taken_for_classes():
    means = np.exp(two_groups(0)[0] / 4 + np.ones(3))
    y = np.random.default_rng(0).negative_binomial(1, 1 / (1 + means))
    found = finding(Call(bm.Mixture(2, bm.Poisson()), y, "em").fit(), "family")
    assert not found.harmless and found.remedy.family == "NegativeBinomial"


@pytest.mark.parametrize("counts", [False, True], ids=["heavy tails", "counts"])
def test_a_regression_is_held_against_a_wider_response(counts):
    rng, z = np.random.default_rng(0), np.arange(600) % 3 == 0
    linear = (x := rng.normal(size=600)) / 2 + 1.6 * z
    y = rng.negative_binomial(3, 3 / (3 + np.exp(3 + linear))) if counts else linear + 0.4 * rng.standard_t(1.5, 600)
    model = bm.Mixture(2, bm.Regression("y ~ x", bm.Poisson() if counts else None))
    call = Call(model, pd.DataFrame({"x": x, "y": y.clip(-15, None if counts else 15)}), "em")
    found = finding(fit := call.fit(), "family")
    assert found.remedy.family == ("NegativeBinomial()" if counts else "StudentT()")
    assert not found.harmless and applied(found.remedy, call, fit).fit().diagnostics.ok


def test_serial_numbers_with_gaps_are_named_and_counts_are_not():
    rng, y = np.random.default_rng(0), blobs([0, 6], 150)
    serial = 10_000 * rng.integers(1, 4, 300) + rng.permutation(300)
    for column, named in (serial, True), (rng.poisson(10_000, 300), False):
        fit = checked_fit(bm.Mixture(2), pd.DataFrame({"y": y, "n": column}), "em", expect=ANYTHING)
        assert ("identifier" in kinds(fit)) == named


def test_a_wide_normal_component_is_not_called_a_tail():
    y = np.r_[blobs([[0, 0, 0]], 400), blobs([[1, 1, 1]], 200, sd=4.0, seed=1)]
    assert "family" not in kinds(checked_fit(bm.Mixture(2), y, "em"))


@pytest.mark.slow
def test_chains_that_stay_in_one_of_many_optima_are_not_ok(reference):
    """With the parameters integrated out, clusterings 13 rows apart are equally likely, and Gibbs stays in one."""
    table = pd.read_csv(reference / "wine27.csv").drop(columns="class")
    assert not checked_fit(bm.Mixture(3), table, expect=ANYTHING).diagnostics.ok
