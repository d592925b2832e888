"""Adjusted outcomes, times to an event, and the coverage of intervals after EM."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesmix as bm
from tests import latent_classes as lca
from tests.helpers import checked_fit

SLOPES, MEANS, LOG_HAZARDS = np.array([0, 0.8, -0.5]), np.array([1.0, 0.0, -1.0]), np.array([0, 0.7, 1.2])


def study(n_rows, seed):
    """Items, and a covariate that bears on both the class and each outcome."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    z = (rng.random((n_rows, 1)) > special.softmax(x[:, None] * SLOPES, 1).cumsum(1)).sum(1)
    time, end, eta = rng.exponential(np.exp(-LOG_HAZARDS[z] - x / 2)), rng.uniform(0, 2, n_rows), MEANS[z] + 0.7 * x
    others = {"x": x, "y": rng.normal(eta), "yes": rng.logistic(size=n_rows) < eta, "z": z}
    return lca.answers(z, rng), pd.DataFrame(others | {"time": np.minimum(time, end), "status": time < end})


@pytest.fixture(scope="module")
def certain():
    """A fit whose classes are beyond doubt, so that every correction leaves the textbook's estimate."""
    table = study(400, 0)[1]
    fit = checked_fit(bm.Mixture(3), np.random.default_rng(0).normal(100 * table["z"]), "em")
    return fit, table.assign(z=fit.predict(), time=table["time"].round(2) + 0.01), np.eye(3)[fit.predict()]


def test_an_adjusted_mean_is_that_of_least_squares(certain):
    fit, table, classes = certain
    x = np.column_stack([classes, table["x"] - table["x"].mean()])
    coef, found = np.linalg.lstsq(x, table["y"])[0], fit.distal("y ~ x", table, reference=2)
    np.testing.assert_allclose(found.means["mean"], coef[:3])
    np.testing.assert_allclose(found.coefficients["mean"], [*(coef[:2] - coef[2]), coef[3]])
    influence = np.linalg.solve(x.T @ x, x.T * (table["y"] - x @ coef).to_numpy())
    assert found.coefficients.loc["x", "sd"] == pytest.approx(np.linalg.norm(influence[3]), rel=1e-4)
    assert "adjusted for 'x'" in repr(found) and "89% interval" in repr(found.coefficients)


@pytest.mark.parametrize("n_levels", [2, 3])
def test_adjusted_probabilities_are_those_of_logistic_regression(certain, n_levels):
    fit, table, classes = certain
    level, x = np.digitize(table["y"], [0, 1][: n_levels - 1]), np.column_stack([classes, table["x"]])

    def logs(coef, x):
        return special.log_softmax(np.c_[np.zeros(len(x)), x @ coef.reshape(4, -1)], 1)

    coef = optimize.minimize(lambda coef: -logs(coef, x)[np.arange(len(x)), level].sum(), np.zeros(4 * n_levels - 4)).x
    chances = [np.exp(logs(coef, np.c_[np.tile(own, (len(x), 1)), x[:, 3]])).mean(0) for own in np.eye(3)]
    found = fit.distal("level ~ x", table.assign(level=np.array([*"abc"])[level]))
    np.testing.assert_allclose(found.means["mean"], np.array(chances)[:, int(n_levels == 2) :].ravel(), atol=1e-3)
    np.testing.assert_allclose(
        found.coefficients["odds_ratio"][1 - n_levels :], np.exp(coef[1 - n_levels :]), rtol=0.01
    )


@pytest.mark.parametrize("late", [False, True])
def test_hazard_ratios_are_coxs(certain, late):
    fit, table, classes = certain
    table = table.assign(entry=table["time"] * np.resize([0, 0.5, np.nan], len(table)))
    x, time, status = np.column_stack([classes[:, 1:], table["x"]]), table["time"].to_numpy(), table["status"]
    at_risk = (time >= time[status, None]) & ~(late & (table["entry"].to_numpy() >= time[status, None]))
    best = optimize.minimize(
        lambda coef: np.log(at_risk @ np.exp(x @ coef)).sum() - (x @ coef)[status].sum(), np.zeros(3)
    )
    found = fit.distal("time ~ x", table, event="status", entry="entry" if late else None)
    np.testing.assert_allclose(found.coefficients["mean"], best.x, atol=1e-4)
    np.testing.assert_allclose(found.hazard_ratios["hazard_ratio"], np.exp(best.x[:2]), rtol=1e-3)


def test_curves_are_kaplan_and_meiers_with_greenwoods_errors(certain):
    fit, table, _ = certain
    found = fit.distal("time", table, event="status")
    horizon = found.survival.reset_index().groupby("component")["time"].max().min()
    for k, own in table.groupby("z"):
        expected = stats.ecdf(stats.CensoredData.right_censored(own["time"], ~own["status"])).sf
        curve, grid = found.survival.loc[k].iloc[1:-1], np.arange(0.005, horizon, 0.01)
        np.testing.assert_allclose(curve["mean"], expected.evaluate(curve.index), atol=1e-9)
        inside = curve[curve["lower"].between(0.05, 0.9)]
        with (
            np.errstate(all="ignore"),
            pytest.warns(RuntimeWarning) if expected.probabilities[-1] == 0 else np.errstate(),
        ):
            lower = expected.confidence_interval(0.89).low.evaluate(inside.index)
        np.testing.assert_allclose(inside["lower"], lower, atol=1e-6)
        assert found.means.loc[k, "mean"] == pytest.approx(expected.evaluate(grid).sum() * 0.01)
    assert len(bm.plot.survival(found).lines) == 3


def test_exported_weights_give_the_corrected_means():
    items, table = study(600, 1)
    fit = checked_fit(bm.Mixture(3), items, "em")
    weights = fit.classification().weights
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(table["y"] @ weights / weights.sum(), fit.distal("y", table).means["mean"])


def test_an_outcome_that_one_class_often_lacks_is_not_biased():
    items, table = study(20_000, 2)
    fit = checked_fit(bm.Mixture(3), items, "em")
    lost = (table["z"] == 0) & (np.arange(len(table)) % 4 > 0)
    means = fit.distal("y ~ x", table.assign(y=table["y"].mask(lost), x=table["x"])).coefficients
    truth = MEANS[np.argsort(lca.true_order(fit))]
    assert (abs(means["mean"] - [*(truth[1:] - truth[0]), 0.7]) < 4 * means["sd"]).all()


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("~ x", {}, "no outcome"),
        ("y ~ 0 + x", {}, "own intercept"),
        ("y", {"event": "status"}, "can't be negative"),
        ("time", {"event": "z"}, "an event is 1"),
        ("time", {"entry": "x"}, "column of events"),
        ("time", {"event": "status", "entry": "x"}, "not before"),
        ("y", {"reference": 7}, "one of the components"),
    ],
)
def test_bad_input_is_refused(certain, outcome, options, message):
    with pytest.raises(bm.BayesmixError, match=message):
        certain[0].distal(outcome, certain[1], **options)


def test_a_curves_band_after_em_is_the_textbooks():
    table = study(300, 3)[1][["x", "y"]]
    fit, x = checked_fit(bm.Mixture(1, bm.Regression("y ~ x")), table, "em"), np.c_[np.ones(300), table["x"]]
    error = np.sqrt(np.linalg.lstsq(x, table["y"])[1] / 300 * (x @ np.linalg.inv(x.T @ x) * x).sum(1))
    for found in fit.predict_response(prob=0.95), fit.predict_response(by_component=True, prob=0.95)[0]:
        np.testing.assert_allclose(found["mean_upper"] - found["mean"], 1.96 * error, rtol=1e-3)
        assert "95% interval" in repr(found)


def assert_cover(hits):
    """Of 90% intervals [simulations, quantities] for each kind. One quantity's share may be 3.5 errors off."""
    print({name: np.mean(own, 0).round(3).tolist() for name, own in hits.items()})
    print({name: np.mean(own).round(3).item() for name, own in hits.items()})
    for own in hits.values():
        assert 0.87 <= np.mean(own) <= 0.93 and abs(np.mean(own, 0) - 0.9).max() < 3.5 * np.sqrt(0.09 / len(own))


@pytest.mark.slow
@pytest.mark.parametrize("engine", [bm.EM(starts=4), bm.NUTS(draws=200, chains=1, starts=2)], ids=["em", "nuts"])
def test_intervals_for_shares_outcomes_and_predictors_cover(engine):
    x, hits, p_values = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None], {}, []
    members = special.softmax(x * SLOPES, 1)
    for seed in range(500):
        items, table = study(800, seed)
        fit = checked_fit(bm.Mixture(3), items, engine, seed=seed, expect=["mixing", "rivals", "divergences"])
        order = lca.true_order(fit).tolist()
        wanted = {"reference": order[0], "prob": 0.9}
        found = {
            "shares": (fit.classification(prob=0.9).sizes.loc[order], members.mean(0)),
            "predictors": (fit.predictors("~ x", table, **wanted).xs("x", level="term").loc[order[1:]], SLOPES[1:]),
            "means": (fit.distal("y ~ x", table, **wanted).means.loc[order], MEANS),
        }
        if not engine.has_posterior:  # the rest share the means' way through the draws, at several times the cost
            found["chances"] = (
                fit.distal("yes ~ x", table, **wanted).means.loc[order],
                special.expit(MEANS + 0.7 * x).mean(0),
            )
            event = fit.distal("time ~ x", table, event="status", **wanted)
            found["hazards"] = event.hazard_ratios.loc[order[1:]], LOG_HAZARDS[1:]
            at = event.survival.query("time < 0.3").reset_index().groupby("component").last().loc[order]
            found["survival"] = at, np.average(np.exp(-at["time"].to_numpy() * np.exp(LOG_HAZARDS + x / 2)), 0, members)
            unrelated = table.assign(y=table["y"] - MEANS[table["z"]])
            p_values.append(fit.distal("y ~ x", unrelated).p_value)
        for name, (estimates, truth) in found.items():
            hits.setdefault(name, []).append(lca.covers(estimates, truth))
    assert_cover(hits)
    if p_values:
        print("Wald's test rejects", np.mean(np.less(p_values, 0.05)))
        assert stats.binomtest(np.less(p_values, 0.05).sum(), 500, 0.05).pvalue > 0.003


@pytest.mark.slow
def test_intervals_for_curves_and_shares_along_a_covariate_cover():
    who, t, hits = (
        np.repeat(np.arange(300), 4),
        np.tile(np.arange(4.0), 300),
        {"lines": [], "chances": [], "shares": []},
    )
    families = {"y": bm.Regression("y ~ t + (1 | id)"), "yes": bm.Regression("yes ~ t", bm.Bernoulli())}
    model, new = bm.Mixture(2, bm.Columns(families), weights=bm.Gated("~ x")), pd.DataFrame({"t": [0, 3], "x": [-1, 1]})
    lines = np.array([[0, 0], [1, 2.5]])  # [class, new row]
    for seed in range(500):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=300)
        eta = (rng.logistic(size=300) < x - 0.5)[who] * (1 + t / 2)
        table = pd.DataFrame({"id": who, "t": t, "x": x[who], "y": rng.normal(eta + rng.normal(0, 0.7, 300)[who])})
        fit = checked_fit(model, table.assign(yes=rng.logistic(size=1200) < eta - 1), "em", seed=seed)
        order = np.argsort(fit.posterior["y.coef"].to_numpy()[0, 0, :, 1])
        for name, response, truth in ("lines", "y", lines), ("chances", "yes", special.expit(lines - 1)):
            curves = fit.predict_response(new, by_component=True, response=response, prob=0.9)
            hits[name].append(
                lca.covers(pd.concat([curves[k] for k in order]), truth.ravel(), ("mean_lower", "mean_upper"))
            )
        hits["shares"].append(lca.covers(fit.class_probabilities(new, prob=0.9)[order[1]], special.expit([-1.5, 0.5])))
    assert_cover(hits)
