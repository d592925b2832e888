"""Maximum likelihood against published optima and scikit-learn, and its awkward cases."""

import gzip

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import bayesmix as bm
from tests.helpers import blobs, checked_fit, kinds

GAUSSIAN = [
    "faithful_k2_full",
    "faithful_k3_tied",
    *(f"iris_k3_{form}" for form in ("full", "tied", "diag", "spherical")),
    "penguins_k3_full",
    "banknote_k2_full",
    "galaxies_k3_full",
    "enzyme_k2_full",
    "pml_fig3_12",
]
BINARY = ["carcinoma_k2", "carcinoma_k3", "carcinoma_k4", "values_k2", "cheating_k2"]


def check_reference_case(name, seeds, answers, reference):
    case = {"K": 5, "covariance": "full", "columns": ["x1", "x2"], "n_params": 29} | answers[name]
    family = bm.Bernoulli() if name in BINARY else bm.Gaussian(case["covariance"])
    data = pd.read_csv(reference / case["file"])[case.get("items", case["columns"])]
    for seed in seeds:
        fit = checked_fit(bm.Mixture(case["K"], family), data, "em", seed=seed, expect=["dependence", "rivals"])
        log_likelihood = fit.score_samples().sum()
        assert log_likelihood > case["must_reach"] - 0.02, f"seed {seed}"
        assert "collapsed" not in kinds(fit)
        assert fit.bic == pytest.approx(-2 * log_likelihood + case["n_params"] * np.log(len(data)))


@pytest.mark.parametrize("name", ["penguins_k3_full", "faithful_k3_tied", "galaxies_k3_full", "carcinoma_k4"])
def test_reaches_the_best_known_optimum(name, answers, reference):
    check_reference_case(name, [0], answers, reference)


@pytest.mark.slow
@pytest.mark.parametrize("name", GAUSSIAN + BINARY)
def test_reaches_the_best_known_optimum_on_ten_seeds(name, answers, reference):
    check_reference_case(name, range(10), answers, reference)


@pytest.mark.slow
def test_mnist_by_em_and_svi(reference):
    with gzip.open(reference / "t10k-images-idx3-ubyte.gz") as file:
        digits = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784) > 127
    model = bm.Mixture(20, bm.Bernoulli())
    by_em, by_svi = (
        checked_fit(model, digits, engine, expect=["approximation", "dependence", "search"])
        for engine in ("em", bm.SVI(draws=200))
    )
    scores = by_em.score_samples().mean(), by_svi.score_samples().mean()
    print("MNIST log density for each image, by EM and SVI:", scores)
    assert scores[0] >= -151.33  # what one start of StepMix 3.0.0 reached
    # Beta(1, 1) costs each of a component's pixels about one nat in all: 20 x 784 / 10,000 for each image.
    assert scores[1] >= -151.33 - 20 * 784 / 10_000


@pytest.mark.parametrize("form", ["full", "diag", "spherical"])
def test_agrees_with_scikit_learn(form):
    y = bm.datasets.faithful()
    fit = checked_fit(bm.Mixture(2, bm.Gaussian(form)), y, "em")
    peer = GaussianMixture(2, covariance_type=form, tol=1e-10, reg_covar=0, max_iter=1000, random_state=0).fit(y)
    order = np.argsort(-peer.weights_)
    np.testing.assert_allclose(fit.posterior["mu"][0, 0], peer.means_[order], rtol=1e-4)
    np.testing.assert_allclose(fit.predict_proba(), peer.predict_proba(y)[:, order], atol=2e-3)
    assert (fit.aic, fit.bic) == pytest.approx((peer.aic(y), peer.bic(y)), abs=1e-3)
    assert fit.icl == pytest.approx(peer.bic(y) + 2 * stats.entropy(peer.predict_proba(y), axis=1).sum(), abs=0.05)


def test_numerical_update_finds_the_closed_form_optimum():
    y = bm.datasets.faithful()
    closed = checked_fit(bm.Mixture(2), y, "em")
    numerical = checked_fit(
        bm.Mixture(2, bm.Gaussian(priors={"sigma": dist.HalfNormal(20)})), y, "em", expect=["ignored"]
    )
    assert not numerical.record.draws.target.conjugate
    assert numerical.bic == pytest.approx(closed.bic, abs=1e-3)


def test_map_follows_the_prior_and_maximum_likelihood_ignores_it():
    y = blobs([0.0], 50)
    model = bm.Mixture(1, bm.Gaussian(priors={"mu": dist.Normal(5, 0.001)}))
    assert checked_fit(model, y, "em", expect=["ignored"]).posterior["mu"].item() == pytest.approx(y.mean(), abs=1e-3)
    assert checked_fit(model, y, bm.EM(map=True)).posterior["mu"].item() == pytest.approx(5, abs=0.01)


def test_units_change_nothing_but_the_jacobian():
    y = blobs([5000.0, 9000.0], 120, sd=300)[:-40]
    large, small = (checked_fit(bm.Mixture(2), y * unit, "em") for unit in (1, 1e-9))
    np.testing.assert_array_equal(large.predict(), small.predict())
    np.testing.assert_allclose(small.posterior["mu"] * 1e9, large.posterior["mu"], rtol=1e-8)
    np.testing.assert_allclose(small.score_samples(), large.score_samples() + np.log(1e9), rtol=1e-8)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_narrow_groups_far_apart_keep_their_digits(shape):
    """Squares expanded about the table's centre would lose all of them."""
    y = blobs([np.zeros(shape), np.full(shape, 1e9)], 100)[:-10]
    sigma = checked_fit(bm.Mixture(2), y, "em").posterior["sigma"][0, 0]
    np.testing.assert_allclose(sigma.squeeze(), [y[:100].std(0), y[100:].std(0)], rtol=1e-4)


def test_everything_comes_from_the_best_start_and_more_starts_never_lower_it():
    y = np.random.default_rng(0).random((150, 2))
    fits = [
        checked_fit(bm.Mixture(4), y, bm.EM(starts=starts), expect=["rivals", "search"]) for starts in (1, 3, 10, 40)
    ]
    totals = [fit.score_samples().sum() for fit in fits]
    assert (np.diff(totals) > -1e-5).all()
    assert totals[-1] > totals[0]
    best = fits[-1].posterior.isel(chain=0, draw=0)
    densities = [stats.multivariate_normal.logpdf(y, best["mu"][k], best["cov"][k]) for k in range(4)]
    table = np.log(best["pi"].to_numpy()) + np.transpose(densities)
    assert logsumexp(table, axis=1).sum() == pytest.approx(fits[-1].diagnostics.optima["log_likelihood"][0])
    np.testing.assert_array_equal(table.argmax(1), fits[-1].predict())


def test_an_answer_never_seen_has_a_finite_density():
    y = np.random.default_rng(0).random((200, 6)) < np.repeat([[0.2], [0.8]], 100, axis=0)
    y[:, 0] = False
    fit = checked_fit(bm.Mixture(2), y.astype(int), "em")
    assert np.isfinite(fit.score_samples(np.ones((1, 6)))).all()
    assert fit.predict_proba(np.ones((1, 6))).sum() == pytest.approx(1)


def test_a_large_table_is_searched_on_a_sample_and_polished_on_all_rows():
    y = blobs([[0, 0], [4, 0], [0, 4]], 7000)
    fit = bm.fit(bm.Mixture(3), y, "em", progress=False)
    peer = GaussianMixture(3, tol=1e-9, reg_covar=0, random_state=0).fit(y)
    assert fit.bic == pytest.approx(peer.bic(y), abs=0.01)
    assert adjusted_rand_score(fit.predict(), peer.predict(y)) > 0.999


def test_stopping_early_is_reported():
    with pytest.warns(bm.FitWarning, match="still improving"):
        bm.fit(bm.Mixture(2), blobs([0.0, 2.0], 100), bm.EM(max_iter=3), progress=False)
