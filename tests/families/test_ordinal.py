"""Ordered levels, and blocks of categorical columns that depend on each other."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import bayesmix as bm
from tests import calibration
from tests.helpers import ANYTHING, checked_fit, mcse

WORDS = ["never", "seldom", "often", "always"]


def level_probabilities(thresholds, location):
    below = stats.logistic.cdf(thresholds, np.asarray(location)[..., None])
    return np.diff(below, prepend=0, append=1)


def ratings(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    return np.digitize(rng.logistic(np.where(rng.random((n_rows, 1)) < 0.6, 1.5, -1.5), 1, (n_rows, 4)), [-1.5, 0, 1.5])


def test_words_follow_their_stated_order_and_unordered_ones_are_refused():
    codes = ratings()
    words = pd.DataFrame(
        {f"x{d}": pd.Categorical.from_codes(own, WORDS, ordered=True) for d, own in enumerate(codes.T)}
    )
    by_code, by_word = (checked_fit(bm.Mixture(2, bm.Ordinal()), own, "em") for own in (codes, words))
    assert by_word.log_likelihood == pytest.approx(by_code.log_likelihood)
    assert by_word.record.draws.target.n_free == 1 + 4 * 3 + 4
    assert "Ordinal()" in repr(checked_fit(bm.Mixture(1), words, "em", expect=["dependence"]))
    assert "Ordinal()" in repr(gaussian := checked_fit(bm.Mixture(1), codes + 1, "em"))
    assert "cov" in gaussian.posterior  # the default is unchanged
    with pytest.raises(bm.DataError, match=r"'x0' holds .* no stated order"):
        bm.fit(bm.Mixture(2, bm.Ordinal()), words.astype(str))


def test_items_may_differ_in_their_number_of_levels():
    codes = np.minimum(ratings(), [1, 2, 3, 3])
    fit = checked_fit(bm.Mixture(1, bm.Ordinal()), codes, "em", expect=["dependence"])
    saturated = sum(np.bincount(own) @ np.log(np.bincount(own) / len(own)) for own in codes.T)
    assert fit.log_likelihood == pytest.approx(saturated, abs=1e-4)


def test_an_ordinal_response_is_the_proportional_odds_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    code = np.digitize(rng.logistic(1.2 * x), [-1, 0.2, 1.5])

    def loss(point):
        return -np.log(level_probabilities(np.sort(point[1:]), point[0] * x)[np.arange(400), code]).sum()

    best = optimize.minimize(loss, [0, -1, 0, 1])
    fit = checked_fit(bm.Mixture(1, bm.Regression("y ~ x", bm.Ordinal())), pd.DataFrame({"x": x, "y": code + 1}), "em")
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert fit.posterior["coef"].sel(term="x").item() == pytest.approx(best.x[0], abs=1e-3)
    found = fit.predict_response(pd.DataFrame({"x": [2.0]})).iloc[0]
    assert found["mean"] == pytest.approx(level_probabilities(best.x[1:], 2 * best.x[0]) @ [1, 2, 3, 4], abs=1e-3)
    assert (found["lower"], found["upper"]) == (2, 4)


@pytest.fixture(scope="module")
def pair():
    rng = np.random.default_rng(0)
    first = rng.integers(3, size=80)
    y = np.column_stack([first, (first + (rng.random(80) < 0.2)) % 2]).astype(float)
    y[:20, 1] = np.nan
    return y


def test_a_joint_block_with_gaps_has_the_factored_estimate(pair):
    """With one column always seen, the maximum is its margin times the complete rows' conditionals (Anderson 1957)."""
    fit = checked_fit(bm.Mixture(1, bm.Categorical(joint=True)), pair, "em")
    conditional = pd.crosstab(*pair.T, normalize="index").to_numpy()
    expected = np.bincount(pair[:, 0].astype(int))[:, None] / 80 * conditional
    np.testing.assert_allclose(fit.posterior["joint"].squeeze(), expected.ravel(), atol=1e-4)
    np.testing.assert_allclose(fit.posterior["probs"].squeeze()[1, :2], expected.sum(0), atol=1e-4)
    assert fit.impute([[1, np.nan]]).iloc[0, 1] == conditional[1].argmax()
    assert fit.sample(50).isin([0, 1, 2]).all(axis=None)


@pytest.mark.parametrize("engine", [bm.Gibbs(draws=300), "nuts"], ids=["gibbs", "nuts"])
def test_a_joint_block_with_gaps_has_the_factored_posterior(pair, engine):
    draws = checked_fit(bm.Mixture(1, bm.Categorical(joint=True)), pair, engine).posterior["joint"].squeeze("component")
    cells = pd.crosstab(*pair.T).to_numpy() + 1
    margin = np.bincount(pair[:, 0].astype(int)) + 2
    expected = (margin / margin.sum())[:, None] * cells / cells.sum(1, keepdims=True)
    assert (abs(draws.mean(("chain", "draw")) - expected.ravel()) < 4 * mcse(draws)).all()


@pytest.mark.slow
def test_ordinal_is_calibrated():
    family, found = bm.Ordinal(priors={"location": dist.Normal(0, 1), "spacing": dist.LogNormal(0.3, 0.2)}), []

    def quantities(pi, location, thresholds, y):
        logs = np.log(level_probabilities(thresholds, location))[:, :, np.arange(4), y].sum(-1)
        total = logsumexp(np.log(pi)[..., None] + logs, 1).sum(1)
        return np.column_stack([total, pi.max(1), (pi * location[..., 0]).sum(1), thresholds[:, 0, 0, 0]])

    for seed in range(calibration.N_REPLICATES):
        rng, y = np.random.default_rng(seed), np.zeros((1, 4))
        while any(len(set(column)) < 3 for column in y.T):  # a rule on the data alone leaves the ranks uniform
            pi, location = rng.dirichlet([4, 4]), rng.normal(size=(2, 4))
            thresholds = np.tile(rng.lognormal(0.3, 0.2, (4, 1)) * [-0.5, 0.5], (2, 1, 1))
            y = (rng.logistic(location[rng.choice(2, 40, p=pi)])[..., None] > thresholds[0]).sum(-1)
        engine = bm.NUTS(draws=200, chains=2, starts=4)
        posterior = checked_fit(bm.Mixture(2, family), y, engine, seed=seed, expect=ANYTHING).posterior
        kept = np.linspace(0, 399, calibration.N_RANKED).astype(int)
        draws = [np.concatenate(posterior[name].to_numpy())[kept] for name in ("pi", "location", "thresholds")]
        found.append((quantities(*draws, y) < quantities(pi[None], location[None], thresholds[None], y)).sum(0))
    print("Ordinal's calibration:", calibration.uniformity(np.array(found)))
    assert calibration.uniformity(np.array(found)).min() > 0.001
