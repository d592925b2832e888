"""Rows that are seen only within bounds."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesmix as bm
from bayesmix.testing import check_mixture
from tests.families.regression.test_covariate_densities import program_densities
from tests.families.test_censored import FAMILIES
from tests.helpers import checked_fit, kinds
from tests.models.observation.oracles import (
    ERRORS,
    assert_scores,
    catalogue,
    error_matrices,
    estimated,
    normal,
    published,
    rough,
    skewed,
)

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(0.2, 0.9, (40, 2)), columns=["a", "b"]).mask(RNG.random((40, 2)) < 0.15)
TABLE["start"] = np.resize([0.2, np.nan, 0.0, 0.1], 40)
START = TABLE[["start"]].fillna(-np.inf).to_numpy()


def test_the_athletes_in_a_box_match_the_exact_maximum(reference):
    table, entry = published(reference, "truncated_ais_box")
    lower, upper = (dict(zip(table.columns, entry[side], strict=True)) for side in ("lower", "upper"))
    fit, answer = (
        checked_fit(bm.Mixture(2, bm.Truncated(bm.Gaussian(), lower, upper)), table, "em"),
        entry["fits"]["exact_maximum"],
    )
    assert fit.log_likelihood == pytest.approx(answer["loglik"], abs=1e-3)
    assert fit.record.draws.target.n_free == answer["n_parameters"] and kinds(fit) == {"unseen"}
    np.testing.assert_allclose(fit.posterior["pi"][0, 0], answer["weights"][::-1], atol=2e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_independent_columns_with_gaps_and_bounds_by_row(name):
    (family, latent), table = FAMILIES[name], TABLE.drop(columns="b") if name == "t" else TABLE
    fit, components = rough(bm.Truncated(family, "start", 0.95), table)
    y = table.drop(columns="start").to_numpy()

    def inside(own):
        return latent(own).cdf(0.95) - latent(own).cdf(START)

    def log_density(own):
        return np.where(np.isnan(y), np.log(inside(own)), latent(own).logpdf(y)).sum(1)

    assert_scores(fit, components, log_density, lambda own: inside(own).prod(1))


def in_box(mean, cov, lower, upper):
    """Of one or two normal values."""
    if len(mean) == 1:
        return np.diff(stats.norm.cdf([lower[0], upper[0]], mean[0], cov[0, 0] ** 0.5))[0]
    slope = cov[0, 1] / cov[0, 0]

    def along(x):
        given = in_box(mean[1:] + slope * (x - mean[0]), cov[1:, 1:] - slope * cov[0, 1], lower[1:], upper[1:])
        return stats.norm.pdf(x, mean[0], cov[0, 0] ** 0.5) * given

    return integrate.quad(along, max(lower[0], -9), min(upper[0], 9), points=[0, 2], epsabs=1e-10)[0]


@pytest.mark.parametrize(("columns", "n_bounded", "noisy"), [("xy", 2, False), ("xyz", 2, True), ("xyz", 1, False)])
def test_correlated_columns_with_gaps(columns, n_bounded, noisy):
    table, (lower, upper) = catalogue(24)[0], np.array([[-0.3, -np.inf], [2.4, 1.3]])[:, :n_bounded]
    table = table[table["x"].between(-0.3, 2.4) & (table["y"] < 1.3)].reset_index(drop=True)
    table.loc[[1, 3], "x"] = table.loc[[2, 3], "y"] = table.loc[4, "z"] = np.nan
    y, size = table[list(columns)].to_numpy(), len(columns)
    family = bm.Truncated(
        bm.Gaussian(errors=ERRORS if noisy else None), *(dict(zip("xy", end, strict=False)) for end in (lower, upper))
    )
    table["r"] *= table[["x", "y"]].notna().all(axis=1)
    fit, components = rough(family, table if noisy else table[list(columns)])
    noise = error_matrices(table)[:, :size, :size] * noisy

    def gaps_inside(row, mean, cov):
        gaps, seen = np.flatnonzero(np.isnan(row[:n_bounded])), np.flatnonzero(~np.isnan(row))
        gain = cov[np.ix_(gaps, seen)] @ np.linalg.inv(cov[np.ix_(seen, seen)])
        given = mean[gaps] + gain @ (row - mean)[seen], cov[np.ix_(gaps, gaps)] - gain @ cov[np.ix_(seen, gaps)]
        return in_box(*given, lower[gaps], upper[gaps]) if len(gaps) else 1.0

    def log_density(own):
        inside = [gaps_inside(row, own["mu"], own["cov"] + extra) for row, extra in zip(y, noise, strict=True)]
        return normal(y, own["mu"], own["cov"] + noise) + np.log(np.maximum(inside, 1e-300))

    def seen(own):
        return np.array(
            [
                gaps_inside(np.full(size, np.nan), own["mu"], own["cov"] + extra)
                for extra in noise[: None if noisy else 1]
            ]
        )

    assert_scores(fit, components, log_density, seen)
    for filled in fit.sample(200), *([] if noisy else [fit.impute(), *fit.impute(draws=3)]):
        assert ((lower <= filled[["x", "y"][:n_bounded]]) & (filled[["x", "y"][:n_bounded]] <= upper)).all(axis=None)


@pytest.mark.slow
def test_one_of_several_skewed_columns():
    table = catalogue(80)[0][["x", "y"]].query("x > -0.2")
    table = table.assign(y=table["y"].mask(table.index % 9 == 0))
    fit, components = rough(bm.Truncated(bm.SkewT(6), {"x": -0.2}), table)

    def seen(own):
        return integrate.quad(
            lambda x: np.exp(skewed(np.array([[x, np.nan]]), **own, df=6))[0], -0.2, 200, points=[0, 2, 5]
        )[0]

    assert_scores(fit, components, lambda own: skewed(table.to_numpy(), **own, df=6), seen)
    with pytest.raises(bm.DataError, match="Row 0 has a gap in the truncated column 'x'"):
        fit.predict({"x": [np.nan], "y": [0.0]})


DRAWN = {
    "correlated": (
        bm.Gaussian(),
        {"mu": [[0, 0], [2, 1]], "cov": [[[1, 0.8], [0.8, 1]], [[1, -0.5], [-0.5, 1]]]},
        0.5,
        3,
    ),
    "one of two": (bm.StudentT(4), {"mu": [[0, 0], [2, 1]], "cov": [[[1, 0.8], [0.8, 1]]] * 2}, {"x0": 0.5}, None),
    "gamma": (bm.Gamma(), {"mu": [1, 6], "concentration": [2, 9]}, 1.5, None),
    "counts": (bm.Poisson(), {"mu": [0.5, 6]}, 1, 7),
}


@pytest.mark.parametrize("name", DRAWN)
def test_draws_are_those_that_a_cut_would_leave(name):
    family, params, lower, upper = DRAWN[name]
    whole, z, _ = bm.simulate(bm.Mixture(2, family), 40_000, params | {"pi": [0.7, 0.3]})
    inside = (
        whole["x0"] >= 0.5 if isinstance(lower, dict) else ((whole >= lower) & (whole <= (upper or np.inf))).all(axis=1)
    )
    drawn, classes, _ = bm.simulate(
        bm.Mixture(2, bm.Truncated(family, lower, upper)), 3000, params | {"pi": [0.7, 0.3]}, seed=1
    )
    assert stats.binomtest(classes.sum(), 3000, z[inside].mean()).pvalue > 1e-3
    assert min(stats.ks_2samp(drawn[column], whole[column][inside]).pvalue for column in whole) > 1e-3


@pytest.mark.parametrize(
    "families", [[bm.Gaussian(), bm.Uniform()], [bm.SkewT(), bm.Weibull()], [bm.Poisson(), bm.NegativeBinomial()]]
)
def test_the_mixture_integrates_to_one(families):
    y = np.clip(np.random.default_rng(0).gamma(3, 2, 200), 1.01, 14.9)
    check_mixture(
        [bm.Truncated(family, 1, 15) for family in families], y if families[0].domain.continuous else y.round()
    )


def test_two_normals_cut_at_zero_stay_two():
    y = np.random.default_rng(0).normal(np.repeat([0.5, 4], [1200, 800]))
    chosen = bm.select(
        [bm.Mixture(k, bm.Truncated(bm.Gaussian(), 0)) for k in (1, 2, 3)], y[y > 0], "em", progress=False
    )
    assert chosen.best.model.n_components == 2
    fit = checked_fit(chosen.best.model, y[y > 0])
    table = fit.summary(["pi", "mu", "sigma"])
    assert fit.diagnostics.ok and (abs(table["mean"] - [0.6, 0.4, 0.5, 4, 1, 1]) < 3.5 * table["sd"]).all()
    assert fit.loo().elpd == pytest.approx(chosen.best.log_likelihood - 5, abs=1.5)  # as Akaike expects


def survivors(n=150, cured=True):
    rng = np.random.default_rng(0)
    time, entry, end = (
        rng.weibull(2, n) * rng.choice([3, 9, np.inf] if cured else [2, 12], n),
        rng.uniform(0, 3, n),
        rng.uniform(4, 25, n),
    )
    table = pd.DataFrame(
        {"time": np.minimum(time, end), "status": 1 * (time < end), "entry": entry, "x": rng.normal(size=n)}
    )
    return table[time > entry].reset_index(drop=True)


@pytest.mark.parametrize("by_subject", [False, True])
def test_delayed_entry_beside_a_cured_class(by_subject):
    table, family = survivors(), bm.Truncated(bm.Censored(bm.Weibull(), event="status"), "entry")
    model = bm.Mixture(2, [bm.Regression("time ~ x", family), bm.PointMass(np.inf)])
    visits = table.assign(id=table.index).loc[table.index.repeat(1 + table.index % 3)] if by_subject else table
    fit = checked_fit(model, visits, "em", groups="id" if by_subject else None)
    (pi, cured), coef, shape = (
        fit.posterior[name].to_numpy().squeeze() for name in ("pi", "regression.coef", "regression.concentration")
    )
    own = stats.weibull_min(shape, scale=np.exp(coef[0] + coef[1] * table["x"]))
    seen = np.where(table["status"], pi * own.pdf(table["time"]), pi * own.sf(table["time"]) + cured)
    np.testing.assert_allclose(fit.score_samples(), np.log(seen / (pi * own.sf(table["entry"]) + cured)), atol=1e-8)
    drawn = fit.sample(4000)
    assert (drawn["time"] >= drawn["entry"]).all()
    share = np.mean(cured / (pi * own.sf(table["entry"]) + cured))
    assert np.mean(drawn.index == 1) == pytest.approx(share, abs=0.04)


def test_a_truncated_count_is_scored_as_seen_and_predicted_before_the_cut():
    table = pd.DataFrame({"x": RNG.normal(size=200)})
    table = table.assign(y=RNG.poisson(np.exp(table["x"] / 2) * RNG.choice([1, 8], 200))).query("y > 0").astype(float)
    table.iloc[0, 1] = np.nan
    fit, components = estimated(bm.Regression("y ~ x", bm.Truncated(bm.Poisson(), 1)), table)

    def counts(own):
        return stats.poisson(np.exp(own["coef"][0] + own["coef"][1] * table["x"]))

    assert_scores(
        fit,
        components,
        lambda own: np.where(table["y"].isna(), counts(own).logsf(0), counts(own).logpmf(table["y"])),
        lambda own: counts(own).sf(0),
    )
    np.testing.assert_allclose(
        fit.predict_response(table[["x"]])["mean"], sum(own["pi"] * counts(own).mean() for own in components)
    )


def test_the_program_has_the_same_density():
    model = bm.Mixture(2, bm.Truncated(bm.Censored(bm.Gaussian("diag"), upper=0.8), "start"))
    fit, _ = rough(model.family, TABLE)
    values = {name: own[0] for name, own in fit.record.scorer.params.items()}
    values["pi"] = np.exp(values.pop("log_pi"))
    table = program_densities(model.program(TABLE), len(TABLE))(values)[1]
    np.testing.assert_allclose(np.logaddexp(*table), fit.score_samples(), atol=1e-6)


PANEL = TABLE.assign(id=np.arange(40) // 4, wave=np.arange(40) % 4).drop(columns=["b", "start"])


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        (lambda: bm.Truncated(bm.Gaussian()), TABLE, "needs a bound"),
        (lambda: bm.Truncated(bm.Gaussian(), {"a": 2}, 1), TABLE, "must be below upper"),
        (lambda: bm.Truncated(bm.Gaussian(), {"c": 0}), TABLE, "bound for 'c'"),
        (
            lambda: bm.Truncated(bm.Gaussian(), upper=0.85),
            TABLE["a"],
            r"'a' holds 0.8\d+ in row \d+.*outside -inf to 0.85",
        ),
        (lambda: bm.Truncated(bm.Gaussian(), -1), TABLE.fillna(0.1), "at most 2 of them bounded"),
        (lambda: bm.Truncated(bm.StudentT(), "start"), TABLE, "at most 1 of them bounded"),
        (lambda: bm.Truncated(bm.Bernoulli(), 0), TABLE, "measurements on a line"),
        (lambda: [bm.Truncated(bm.Gaussian(), 0), bm.Gamma()], TABLE["a"], "not truncated at the same bounds"),
        (lambda: bm.Regression("a ~ 1 + (1 | id)", bm.Truncated(bm.Gaussian(), 0)), PANEL, "unless truncated"),
    ],
)
def test_bad_input_is_refused(model, table, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(bm.Mixture(2, model()), table, "em", progress=False)


def test_lost_visits_are_refused():
    family = bm.Columns({"a": bm.Truncated(bm.Gaussian(), 0)})
    for weights, message in (None, "selects whole subjects"), (bm.Markov("wave"), "Under Markov or Nested"):
        with pytest.raises(bm.BayesmixError, match=message):
            bm.fit(bm.Mixture(2, family, weights=weights), PANEL, "em", groups="id", progress=False)
