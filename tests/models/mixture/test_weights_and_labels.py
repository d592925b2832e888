"""`sample_weight` as frequencies, and `labels` for partly known classes."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from tests.helpers import blobs, checked_fit, mcse


@pytest.fixture(scope="module")
def weighted():
    """Rows of weight 0 include a wild one, which must not stretch the priors."""
    y, weight = blobs([0, 4], 50), np.random.default_rng(0).integers(0, 4, 100)
    y[np.argmin(weight)] = 1e6
    return y, weight


@pytest.mark.parametrize("engine", [bm.EM(), bm.EM(map=True)], ids=["likelihood", "priors"])
def test_whole_weights_give_the_fit_of_the_expanded_table(weighted, engine):
    y, weight = weighted
    fit = checked_fit(bm.Mixture(2), y, engine, sample_weight=weight)
    expanded = checked_fit(bm.Mixture(2), np.random.default_rng(0).permutation(np.repeat(y, weight)), engine)
    for name in ("pi", "mu", "sigma"):
        np.testing.assert_allclose(fit.posterior[name], expanded.posterior[name], atol=1e-4)
    assert (fit.aic, fit.bic, fit.icl) == pytest.approx((expanded.aic, expanded.bic, expanded.icl), abs=0.02)
    assert len(fit.predict()) == len(y)


@pytest.mark.slow
def test_whole_weights_give_the_posterior_and_criteria_of_the_expanded_table(weighted):
    y, weight = weighted
    fit, expanded = (
        checked_fit(bm.Mixture(2), y, sample_weight=weight),
        checked_fit(bm.Mixture(2), np.repeat(y, weight)),
    )
    for name in ("pi", "mu", "sigma"):
        draws, other = fit.posterior[name].to_numpy(), expanded.posterior[name].to_numpy()
        assert (np.abs(draws.mean((0, 1)) - other.mean((0, 1))) < 4 * np.hypot(mcse(draws), mcse(other))).all()
    # Both fits see the same distinct rows in the same order, and so make the same draws.
    for own, other in ((fit.loo(), expanded.loo()), (fit.waic(), expanded.waic())):
        assert (own.elpd, own.se, own.p) == pytest.approx((other.elpd, other.se, other.p))


@pytest.mark.parametrize(
    ("weight", "message"), [([1, -1, 1], "row 1"), ([1, 1, np.nan], "row 2"), ([0, 0, 0], "every row"), ([1], "3 rows")]
)
def test_bad_weights_are_refused(weight, message):
    with pytest.raises(bm.DataError, match=f"sample_weight.*{message}"):
        bm.fit(bm.Mixture(2), [0.5, 1.5, 4.0], sample_weight=weight)


@pytest.fixture(scope="module")
def labelled():
    y = np.concatenate([blobs([0], 20), blobs([5], 60, seed=1)])
    labels = pd.Series(None, range(80), object)
    labels[:5], labels[20:25] = "ill", "well"
    y[0] = 3.5  # by its value alone it would be called well
    return y, labels, bm.fit(bm.Mixture(2), y, "em", labels=labels, progress=False)


def test_labels_name_their_components_whatever_the_weights(labelled):
    *_, fit = labelled
    assert fit.posterior["component"].to_numpy().tolist() == ["ill", "well"]
    assert fit.posterior["pi"].sel(component="ill") < 0.5
    assert fit.predict([-1.0, 6.0]).tolist() == ["ill", "well"]


def test_a_labelled_row_is_pinned_and_counts_its_joint_density(labelled):
    y, labels, fit = labelled
    pi, mu, sigma = (fit.posterior[name].to_numpy().ravel() for name in ("pi", "mu", "sigma"))
    table = np.log(pi) + stats.norm.logpdf(y[:, None], mu, sigma)
    table[labels == "ill", 1] = table[labels == "well", 0] = -np.inf
    assert fit.aic == pytest.approx(-2 * special.logsumexp(table, 1).sum() + 2 * 5)
    np.testing.assert_allclose(fit.predict_proba(), special.softmax(table, 1), atol=1e-12)
    assert fit.predict(y[:1]).tolist() == ["well"]


def test_with_every_label_known_the_estimates_are_the_classes_own(labelled):
    y, z = labelled[0], np.repeat([7, 3], [20, 60])
    fit = bm.fit(bm.Mixture(2), y, "em", labels=z, progress=False)
    for name in (3, 7):
        own = fit.posterior.sel(component=name)
        expected = (z == name).mean(), y[z == name].mean(), y[z == name].std()
        assert (own["pi"].item(), own["mu"].item(), own["sigma"].item()) == pytest.approx(expected, rel=1e-5)


def test_more_classes_than_components_are_refused():
    with pytest.raises(bm.DataError, match="3 classes"):
        bm.fit(bm.Mixture(2), [0.5, 1.5, 4.0], labels=["a", "b", "c"])
