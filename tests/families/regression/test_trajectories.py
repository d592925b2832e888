"""Several outcomes, joint models, a variance for each wave, and random effects of counts and answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from tests.families.regression.test_covariate_densities import program_densities
from tests.helpers import ANYTHING, checked_fit, kinds
from tests.models.observation.oracles import estimated, published, rough

GROWTH = {name: bm.Regression(f"{name} ~ t + (1 + t | id)") for name in ("y1", "y2")}
EVENT = bm.Truncated(bm.Censored(bm.Weibull(), event="event"), "entry")
JOINT = {"y1": GROWTH["y1"], "time": bm.Regression("time ~ x", EVENT, shared="x", proportional_hazards=True)}


def panel(n_subjects=120, seed=0):
    rng = np.random.default_rng(seed)
    who, t = np.repeat(np.arange(n_subjects), 4), np.tile([0, 1, 2, 4], n_subjects)
    effects = (rng.normal(size=(n_subjects, 2)) * [1, 0.3])[who]
    eta = np.where(who % 3, 1 - 0.6 * t, -2 + t) + effects[:, 0] + effects[:, 1] * t
    latent = eta + rng.logistic(size=len(t))
    table = pd.DataFrame({"id": who, "t": t, "y": rng.normal(eta, 0.5 + t / 4), "yes": 1.0 * (latent > 0)})
    table = table.assign(grade=1.0 + np.digitize(latent, [-1.5, 0, 1.5]), n=1.0 * rng.poisson(np.exp(eta / 2)))
    table.loc[::7, ["y", "yes", "grade", "n"]] = np.nan
    return table.drop(index=[5, 10, 11])


def test_two_outcomes_match_lcmm(reference):
    table, answers = published(reference, "growth2_paquid")
    (fit, components), expected = estimated(bm.Columns(GROWTH), table), answers["fits"]["k2"]
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=1e-3)
    assert fit.record.draws.target.n_free == expected["n_parameters"]
    for name in GROWTH:
        found = np.array([own[f"{name}.coef"] for own in components[::-1]])
        np.testing.assert_allclose(found.T, [expected[name]["intercepts"], expected[name]["slopes"]], atol=0.01)


def test_a_joint_model_matches_lcmm_and_gets_a_panel_for_each_outcome(reference):
    table, answers = published(reference, "joint_paquid")
    (fit, components), expected = estimated(bm.Columns(JOINT), table), answers["fits"]["k2"]
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=1e-3)
    assert fit.record.draws.target.n_free == expected["n_parameters"]
    coef, shape = (np.array([own[f"time.{name}"] for own in components]) for name in ("coef", "concentration"))
    np.testing.assert_allclose(shape, expected["weibull_shape"], rtol=1e-3)
    np.testing.assert_allclose(np.exp(coef[:, 0] / shape), expected["weibull_rate"], rtol=1e-3)
    assert components[0]["time.hazard_ratio"][1] == pytest.approx(np.exp(expected["beta"]), abs=1e-3)

    ax = bm.plot.trajectories(fit)
    assert [panel.get_ylabel() for panel in ax.child_axes] == ["y1", "probability of no event yet"]
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == [
        "component 0 (68%)",
        "component 1 (32%)",
        "89% interval",
    ]
    times, drawn = ax.child_axes[1].lines[0].get_data()
    ends = [np.exp(-(times ** shape[0]) * np.exp(coef[0] @ [1, x])) for x in (0, 1)]
    assert (ends[0] - 1e-9 <= drawn).all() and (drawn <= ends[1] + 1e-9).all()
    np.testing.assert_allclose(fit.survival().loc[0, "mean"], drawn)


def test_a_curve_ends_with_its_class_and_says_where_other_covariates_are_held():
    rng, who, t = np.random.default_rng(0), np.repeat(np.arange(60), 10), np.tile(np.arange(10.0), 60)
    table = pd.DataFrame({"id": who, "t": t, "x": who % 2, "y": rng.normal(np.where(who < 20, -5 - t, t))})
    fit = checked_fit(bm.Mixture(2, bm.Regression("y ~ t + x")), table[(who >= 20) | (t < 5)], "em", groups="id")
    ax = bm.plot.trajectories(fit, at={"x": 1})
    ends = [line.get_xdata()[np.isfinite(line.get_ydata())].max() for line in ax.lines[:2]]
    assert ends == pytest.approx([9, 4], abs=0.1) and ax.get_title() == "x = 1"
    assert fit.predict_response(along="x").index.tolist() == [0, 1]


def test_proportional_hazards_of_one_class_are_its_accelerated_times():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300)})
    table["time"] = 1e4 * rng.weibull(2, 300) * np.exp(table["x"] / 2)
    (times, (aft,)), (hazards, (ph,)) = (
        estimated(bm.Regression("time ~ x", bm.Censored(bm.Weibull(), upper=2e4), proportional_hazards=kind), table, 1)
        for kind in (False, True)
    )
    np.testing.assert_allclose(ph["coef"], -aft["coef"] * aft["concentration"], rtol=1e-4)
    np.testing.assert_allclose(hazards.predict_response(along="x"), times.predict_response(along="x"), rtol=1e-3)


@pytest.mark.parametrize("formula", ["y ~ t + (1 + t | id)", "y ~ t"])
def test_a_variance_for_each_wave_is_scipys_normal(formula):
    table, random = panel(), "|" in formula
    fit, components = estimated(bm.Regression(formula, sigma_by="t"), table, expect=["correlated"], groups="id")

    def log_density(own, visits):
        x, sigma = (
            np.column_stack([np.ones(len(visits)), visits["t"]]),
            own["sigma"][np.searchsorted([0, 1, 2, 4], visits["t"])],
        )
        cov = np.diag(sigma**2) + (x @ own["random_cov"] @ x.T if random else 0)
        return np.log(own["pi"]) + stats.multivariate_normal(x @ own["coef"], cov).logpdf(visits["y"])

    each = [[log_density(own, visits) for own in components] for _, visits in table.dropna().groupby("id")]
    np.testing.assert_allclose(fit.score_samples(), special.logsumexp(each, 1), atol=1e-8)
    assert fit.record.draws.target.n_free == (1 + 4 + 3 + 4 if random else 1 + 4 + 8)
    new, own = fit.predict_response(pd.DataFrame({"t": [4]}), by_component=True)[0].iloc[0], components[0]
    variance = own["sigma"][3] ** 2 + ([1, 4] @ own["random_cov"] @ [1, 4] if random else 0)
    assert new["upper"] - new["mean"] == pytest.approx(stats.norm.ppf(0.945) * np.sqrt(variance), rel=1e-4)
    drawn = fit.sample(3000).query("t == 4").loc[0, "y"]
    assert drawn.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / len(drawn)))


def test_the_program_has_a_variance_for_each_wave():
    table = panel(20).dropna()
    fit = rough(bm.Regression("y ~ t", sigma_by="t"), table)[0]
    values = {name: own[0] for name, own in fit.record.draws.flat.items() if name != "log_pi"}
    values["pi"] = np.exp(fit.record.draws.flat["log_pi"][0])
    log_joint = program_densities(fit.model.program(table), len(table))(values)[1]
    np.testing.assert_allclose(special.logsumexp(log_joint, 0), fit.score_samples(), atol=1e-8)


def test_a_wave_with_no_noise_is_a_finding():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(200), 3)
    level = rng.normal(size=200)[who] * np.tile([0.7, 1, 1], 200)
    table = pd.DataFrame(
        {"id": who, "wave": np.tile([1, 2, 3], 200), "y": rng.normal(level, np.tile([0.1, 0.5, 0.5], 200))}
    )
    assert "boundary" in kinds(estimated(bm.Regression("y ~ (1 | id)", sigma_by="wave"), table, 1, ANYTHING)[0])


def ordinal(y, eta, own):
    cuts = np.r_[-np.inf, own["thresholds"], np.inf]
    return special.expit(cuts[int(y)] - eta) - special.expit(cuts[int(y) - 1] - eta)


RESPONSES = {
    "grade ~ t + (1 | id)": (bm.Ordinal(), ordinal),
    "n ~ t + (1 + t | id)": (bm.Poisson(), lambda y, eta, own: stats.poisson.pmf(y, np.exp(eta))),
    "yes ~ t + (1 + t | id)": (bm.Bernoulli(), lambda y, eta, own: special.expit((2 * y - 1) * eta)),
}


@pytest.mark.parametrize(
    "formula", [pytest.param(own, marks=[pytest.mark.slow] * own.startswith("yes")) for own in RESPONSES]
)
def test_scores_and_effects_agree_with_a_fine_grid(formula):
    (family, chance), table, name = RESPONSES[formula], panel(40), formula.split()[0]
    fit, components = rough(bm.Regression(formula, family), table)
    size, axis = len(components[0]["random_sd"]), np.linspace(-7, 7, 141)
    scores = np.stack(np.meshgrid(*[axis] * size), -1).reshape(-1, size)
    effects = scores @ np.linalg.cholesky(components[0]["random_cov"]).T
    prior, found = special.softmax(-(scores**2).sum(1) / 2), fit.random_effects(table[table["id"] < 6])
    for (who, visits), score in zip(table.dropna().groupby("id"), fit.score_samples()[:6], strict=False):
        mass = 0
        for own in components:
            each = [
                chance(y, own["coef"] @ [1, t] + effects @ [1, t][:size], own)
                for t, y in visits[["t", name]].to_numpy()
            ]
            mass = mass + own["pi"] * prior * np.prod(each, 0)
        assert score == pytest.approx(np.log(mass.sum()), abs=1e-3)
        last, shares = effects[:, -1], mass / mass.sum()
        mean, order = shares @ last, np.argsort(last)
        sd, upper = (
            np.sqrt(shares @ (last - mean) ** 2),
            np.interp(0.945, np.cumsum(shares[order]) - shares[order] / 2, last[order]),
        )
        own = found.iloc[who, -4:].droplevel(0)
        np.testing.assert_allclose(own[["mean", "sd"]], [mean, sd], atol=1e-3)
        assert own["upper"] == pytest.approx(upper, abs=0.1 * sd)


def test_answers_are_drawn_as_curves_and_observed_means():
    table = panel()
    families = {"yes": bm.Regression("yes ~ t", bm.Bernoulli()), "grade": bm.Regression("grade ~ t", bm.Ordinal())}
    fit = rough(bm.Columns(families), table, groups="id")[0]
    weight = fit.predict_proba()[table["id"], 0]
    for panel_, name in zip(bm.plot.trajectories(fit).child_axes, families, strict=True):
        assert len(panel_.collections) == 2  # the bands, and no subject's path
        seen = table.assign(weight=weight, total=weight * table[name]).dropna().groupby("t").sum()
        np.testing.assert_allclose(panel_.lines[2].get_xydata(), np.c_[seen.index, seen["total"] / seen["weight"]])


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("n ~ t", bm.Poisson(), {"sigma_by": "t"}, "needs a Gaussian"),
        ("y ~ t", None, {"proportional_hazards": True}, "Weibull"),
        ("y ~ t", None, {"sigma_by": "id"}, "numbers the waves"),
        ("y ~ t + (C(t) | id)", None, {"sigma_by": "t"}, "too few, or too alike"),
        ("n ~ t + (C(t) | id)", bm.Poisson(), {}, "at most 3"),
    ],
)
def test_bad_input_is_refused(formula, family, options, message):
    with pytest.raises(bm.BayesmixError, match=message):
        checked_fit(bm.Mixture(2, bm.Regression(formula, family, **options)), panel(), "em")
