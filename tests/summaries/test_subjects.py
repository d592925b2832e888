"""Each subject's effects and forecasts, and the findings about subjects."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesmix as bm
from tests.helpers import checked_fit, kinds
from tests.trajectories import estimates, one_population, two_populations

GROWTH = "y ~ t + (1 + t | id)"
TABLE = two_populations(0)
NEW = pd.DataFrame({"id": "new", "t": [0.5, 1.0, 3.0], "y": [3.0, 2.5, np.nan]})


@pytest.fixture(scope="module")
def fit():
    return bm.fit(bm.Mixture(2, bm.Regression(GROWTH)), TABLE, "em", progress=False)


def ends(cdf):
    return [optimize.brentq(lambda y, level=level: cdf(y) - level, -99, 99) for level in (0.055, 0.945)]


def test_a_new_subject_has_the_conditionals_of_the_joint_normal(fit):
    p, x, y = estimates(fit), np.array([[1, 0.5], [1, 1]]), np.array([3, 2.5])
    shares, means, covs = [], [], []
    for pi, coef, sigma, cov in zip(p["pi"], p["coef"], p["sigma"], p["random_cov"], strict=True):
        of_y = x @ cov @ x.T + sigma**2 * np.eye(2)
        gain = cov @ x.T @ np.linalg.inv(of_y)
        shares.append(pi * stats.multivariate_normal(x @ coef, of_y).pdf(y))
        means.append(gain @ (y - x @ coef))
        covs.append(cov - gain @ x @ cov)
    shares, means, covs = np.array(shares) / sum(shares), np.array(means), np.array(covs)
    assert 0.1 < shares[0] < 0.9

    slope = stats.norm(means[:, 1], np.sqrt(covs[:, 1, 1]))
    sd = np.sqrt(shares @ slope.moment(2) - (shares @ slope.mean()) ** 2)
    expected = [shares @ slope.mean(), sd, *ends(lambda b: shares @ slope.cdf(b))]
    np.testing.assert_allclose(fit.random_effects(NEW).loc["new", "t"], expected, atol=1e-6)

    line = stats.norm((p["coef"] + means) @ [1, 3], np.sqrt(covs @ [1, 3] @ [1, 3]))
    value = stats.norm(line.mean(), np.hypot(line.std(), p["sigma"]))
    expected = [shares @ line.mean(), *ends(lambda y: shares @ line.cdf(y)), *ends(lambda y: shares @ value.cdf(y))]
    np.testing.assert_allclose(fit.predict_response(NEW).iloc[-1], expected, atol=1e-6)


def test_a_class_curve_is_that_of_a_subject_with_no_history(fit):
    p, curves = estimates(fit), fit.predict_response(NEW, by_component=True)
    mean = p["coef"][1] @ [1, 3]
    value = stats.norm(mean, np.sqrt(p["random_cov"][1] @ [1, 3] @ [1, 3] + p["sigma"][1] ** 2))
    np.testing.assert_allclose(curves[1].iloc[-1][["mean", "lower", "upper"]], [mean, *ends(value.cdf)], atol=1e-6)
    assert np.isclose(fit.predict_response(NEW[["t"]])["mean"].iloc[-1], p["pi"] @ p["coef"] @ [1, 3])


def test_a_training_subject_brings_its_history_unless_the_table_has_one(fit):
    future = pd.DataFrame({"id": [3, -1, 4], "t": 6.0})
    expected = fit.predict_response(pd.concat([TABLE, future])).tail(3)
    pd.testing.assert_frame_equal(fit.predict_response(future), expected)
    pd.testing.assert_frame_equal(fit.predict_response(NEW.assign(id=3)), fit.predict_response(NEW))


def test_a_count_forecast_integrates_over_the_subjects_intercept():
    table = TABLE.assign(
        y=np.random.default_rng(0).poisson(np.exp(TABLE["y"].groupby(TABLE["id"]).transform("first") / 2))
    )
    fit = checked_fit(bm.Mixture(1, bm.Regression("y ~ t + (1 | id)", bm.Poisson())), table, "em")
    (level, slope), sd = estimates(fit)["coef"][0], estimates(fit)["random_sd"].item()
    new, b = NEW.assign(y=[0, 9, np.nan]), np.linspace(-8, 8, 8001)
    rates = np.exp(level + slope * new[["t"]].to_numpy() + b)
    mass = special.softmax(stats.norm.logpdf(b, 0, sd) + stats.poisson.logpmf([[0], [9]], rates[:2]).sum(0))
    band = np.interp([0.055, 0.945], mass.cumsum(), b)
    spread = np.sqrt(mass @ b**2 - (mass @ b) ** 2)
    found = fit.random_effects(new).iloc[0].to_numpy()
    np.testing.assert_allclose(found[:2], [mass @ b, spread], rtol=1e-6)
    np.testing.assert_allclose(found[2:], band, atol=0.03 * spread)  # 400 quantiles stand for the posterior
    counts = np.searchsorted(stats.poisson.cdf(np.arange(60)[:, None], rates[2]) @ mass, [0.055, 0.945])
    np.testing.assert_allclose(
        fit.predict_response(new).iloc[-1][["mean", "lower", "upper"]], [mass @ rates[2], *counts]
    )
    population = fit.predict_response(new, by_component=True)[0]["mean"].iloc[-1]
    assert np.isclose(population, np.exp(level + 3 * slope + sd**2 / 2))


def test_chosen_subjects_are_drawn_with_their_forecasts(fit):
    ax = bm.plot.trajectories(fit, subjects=[4, 9])
    t, mean = next(line for line in ax.lines if line.get_linestyle() == "--").get_data()
    np.testing.assert_allclose(mean, fit.predict_response(pd.DataFrame({"id": 4, "t": t}))["mean"])
    assert [text.get_text() for text in ax.get_legend().get_texts()][-2:] == ["id 4", "id 9"]
    with pytest.raises(bm.ModelError, match="no subject 'nobody'"):
        bm.plot.trajectories(fit, subjects="nobody")


@pytest.mark.parametrize(("formula", "n_components"), [("y ~ t", 1), ("y ~ t", 6), ("y ~ t + (1 | id)", 2)])
def test_differences_between_subjects_that_the_model_lacks_are_reported(formula, n_components):
    fit = checked_fit(
        bm.Mixture(n_components, bm.Regression(formula)),
        one_population(0),
        bm.EM(starts=4),
        groups="id",
        expect=["correlated", "search"],
    )
    assert not fit.diagnostics.ok
    assert any(f"Regression('{GROWTH}')" in message for message in fit.diagnostics.messages)


@pytest.mark.parametrize("family", [bm.Poisson(), bm.Censored(bm.Gaussian(), upper=3)], ids=repr)
def test_other_families_are_checked_too(family):
    table, rng = one_population(0)[["id"]], np.random.default_rng(0)
    for spread in (0, 0.5):
        counts = rng.poisson(2 * np.exp(spread * rng.normal(size=200)).repeat(5))
        fit = checked_fit(bm.Mixture(1, family), table.assign(n=counts), "em", groups="id", expect=["correlated"])
        advice = [message for message in fit.diagnostics.messages if f"'n ~ 1 + (1 | id)', {family!r}" in message]
        assert bool(advice) == bool(spread)


def test_a_variance_at_zero_and_a_correlation_at_one_are_reported():
    """Noise with no mean or tilt in any subject leaves less variation than the model expects of it."""
    table, rng = one_population(0, 60), np.random.default_rng(0)
    noise = (rng.normal(size=(60, 3)) @ np.linalg.svd([np.ones(5), np.arange(5)])[2][2:]).ravel()
    own, model = rng.normal(0, 3, 60).repeat(5), bm.Mixture(1, bm.Regression(GROWTH))
    level = checked_fit(
        bm.Mixture(1, bm.Regression("y ~ t + (t || id)")), table.assign(y=own + noise), "em", expect=["boundary"]
    )
    fanned = checked_fit(model, table.assign(y=own * (1 + table["t"]) + noise), "em", expect=["boundary"])
    assert not level.diagnostics.ok and "random 't' of 'y' is estimated at zero" in level.diagnostics.messages[0]
    assert not fanned.diagnostics.ok and "correlation estimated at one" in fanned.diagnostics.messages[0]
    posterior = checked_fit(level.model, table.assign(y=own + noise)).diagnostics
    assert posterior.ok and "random 't' of 'y' may well be zero" in posterior.messages[0]


def test_too_few_nodes_are_reported():
    table = one_population(0).assign(y=lambda table: table["y"] - table["t"] > 10)
    coarse, fine = (
        checked_fit(
            bm.Mixture(1, bm.Regression("y ~ (1 | id)", bm.Bernoulli(), nodes=nodes)),
            table,
            "em",
            expect=["quadrature"],
        )
        for nodes in (1, 21)
    )
    assert abs(coarse.log_likelihood - fine.log_likelihood) > 1
    assert "quadrature" in kinds(coarse) and fine.diagnostics.ok


@pytest.mark.slow
def test_one_population_is_one_class():
    models = [bm.Mixture(k, bm.Regression(GROWTH)) for k in (1, 2, 3)]
    best = [bm.select(models, one_population(seed), "em", progress=False).best for seed in range(20)]
    assert sum(fit.model.n_components == 1 and fit.diagnostics.ok for fit in best) >= 19


@pytest.mark.slow
def test_forecasts_of_last_visits_cover_at_their_rate():
    table = two_populations(1, 1200)
    last = ~table["id"].duplicated(keep="last")
    fit = checked_fit(bm.Mixture(2, bm.Regression(GROWTH)), table[~last & (table["id"] < 600)])
    for prob in 0.5, 0.89:
        forecast = fit.predict_response(table.assign(y=table["y"].mask(last)), prob=prob)[last]
        inside = table["y"][last].between(forecast["lower"], forecast["upper"])
        for subjects in inside[:600], inside[600:]:  # in the training data, and new
            assert abs(subjects.mean() - prob) < 3 * np.sqrt(prob * (1 - prob) / 600)
