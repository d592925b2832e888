"""Factor analysers, against SciPy's full normal density and scikit-learn's factor analysis."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.families.gaussian.loadings import align
from tests.families.test_conformance import LOADINGS, MU, NOISE
from tests.families.test_forms import gain_by_gradients
from tests.helpers import checked_fit, kinds

pytestmark = pytest.mark.statistical


def draw(n_rows, shared=False):
    rng, z = np.random.default_rng(1), np.arange(n_rows) % 3 // 2
    common = np.einsum("ndq,nq->nd", LOADINGS[0 * z if shared else z], rng.normal(size=(n_rows, 2)))
    return MU[z] + common + NOISE[z] * rng.normal(size=(n_rows, 8))


def test_one_component_is_factor_analysis():
    y = draw(600)[np.arange(600) % 3 < 2]
    fit = checked_fit(bm.Mixture(1, bm.Factors(2)), y, "em")
    peer = FactorAnalysis(2, tol=1e-9, max_iter=10_000, svd_method="lapack").fit(y)
    assert fit.log_likelihood == pytest.approx(peer.score(y) * len(y), abs=1e-3)
    np.testing.assert_allclose(fit.posterior["cov"].squeeze(), peer.get_covariance(), atol=2e-3)
    assert fit.aic == pytest.approx(2 * (8 + 8 + 2 * 8 - 1) - 2 * fit.log_likelihood)


@pytest.mark.parametrize("shared", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_gaps_are_integrated_out_and_filled_with_their_conditional_means(shared):
    y = draw(450, shared)
    y[np.random.default_rng(2).random(y.shape) < 0.1] = np.nan
    fit = checked_fit(bm.Mixture(2, bm.Factors(2, shared)), y, bm.EM(starts=2))
    assert gain_by_gradients(fit) < 1e-3
    mu, cov, filled = fit.posterior["mu"].to_numpy()[0, 0], fit.posterior["cov"].to_numpy()[0, 0], fit.impute()
    for row, proba, found in zip(y[:20], np.asarray(fit.predict_proba()), np.asarray(filled), strict=False):
        seen = ~np.isnan(row)
        means = [
            m + c[:, seen] @ np.linalg.solve(c[np.ix_(seen, seen)], (row - m)[seen])
            for m, c in zip(mu, cov, strict=True)
        ]
        np.testing.assert_allclose(found, proba @ means, atol=1e-5)


@pytest.mark.slow
def test_units_and_distance_change_nothing():
    """Groups a million sds apart need the form of the density that keeps its digits."""
    second, units = (np.arange(300) % 3 // 2)[:, None], 10.0 ** np.arange(-4, 4)
    y, far = draw(300) + 100 * second, draw(300) + 1e6 * second  # neither overlaps, so they have one likelihood
    fits = [checked_fit(bm.Mixture(2, bm.Factors(2)), own, "em") for own in (y, y * units, far)]
    reached = [fit.log_likelihood for fit in fits] + np.array([0, 300 * np.log(units).sum(), 0])
    np.testing.assert_allclose(reached, reached[0], atol=0.01)


def test_rotated_copies_are_aligned():
    aligned = align(LOADINGS[0] @ stats.ortho_group.rvs(2, 50, random_state=0))
    np.testing.assert_allclose(aligned, aligned[[0] * 50], atol=1e-12)
    np.testing.assert_allclose(aligned[0] @ aligned[0].T, LOADINGS[0] @ LOADINGS[0].T, atol=1e-12)
    np.testing.assert_allclose(aligned[0].T @ aligned[0], np.diag(np.linalg.svdvals(LOADINGS[0]) ** 2), atol=1e-12)


@pytest.mark.slow
def test_spare_factors_fade_and_the_others_are_recovered():
    fit = checked_fit(bm.Mixture(2, bm.Factors(4, shared=True)), draw(900, shared=True), expect=["divergences"])
    loadings = fit.posterior["loadings"].to_numpy()[:, :, 0].reshape(-1, 8, 4)
    assert fit.diagnostics.max_rhat < 1.05
    explained = (loadings**2).sum(1).mean(0)
    assert explained[2:].sum() < 0.05 * explained[:2].sum()
    # Unaligned draws would average toward zero.
    mean, products = loadings.mean(0)[:, :2], loadings @ loadings.mT
    assert (np.abs(mean @ mean.T - LOADINGS[0] @ LOADINGS[0].T) < 4 * products.std(0)).all()


@pytest.mark.slow
def test_shared_factors_find_the_three_wines(reference):
    table = pd.read_csv(reference / "wine27.csv")
    cultivar = table.pop("class")
    fit = checked_fit(bm.Mixture(3, bm.Factors(4, shared=True)), (table - table.mean()) / table.std(), "em")
    assert fit.log_likelihood > -5024.45
    assert fit.record.draws.target.n_free == 266
    assert adjusted_rand_score(cultivar, fit.predict()) > 0.95


def test_too_many_factors_are_flagged_or_refused():
    y = draw(90)[:, :4]
    fit = checked_fit(bm.Mixture(1, bm.Factors(2)), y, bm.EM(max_iter=20), expect=["unconverged", "unidentified"])
    assert "unidentified" in kinds(fit)
    assert fit.record.draws.target.n_free == 4 + 10
    with pytest.raises(bm.ModelError, match="more columns than factors"):
        checked_fit(bm.Mixture(2, bm.Factors(4)), y)
    with pytest.raises(bm.ModelError, match="shared must be True or False"):
        bm.Factors(2, "yes")
