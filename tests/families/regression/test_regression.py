"""Mixtures of regressions and gated weights: fits, predictions and refusals."""

import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.data.formulas.formula import parse
from bayesmix.models.mixture.stand_ins import with_stand_ins
from tests.helpers import checked_fit
from tests.regressions import COEF, GATE, SIGMA, crossing_lines

LINES, Z = crossing_lines(gated=True)
LINES["site"] = np.resize(["north", "south", "west"], len(LINES))
EXPERTS = bm.Mixture(2, bm.Regression("y ~ x + site", shared="site"), weights=bm.Gated("~ x"))


@pytest.fixture(scope="module")
def fit():
    return bm.fit(EXPERTS, LINES, "em", progress=False)


def point(fit):
    return {name: values.to_numpy()[0, 0] for name, values in fit.posterior.items()}


def test_crossing_lines_are_found_and_labelled(fit):
    assert fit.posterior["coef"].dims == ("chain", "draw", "component", "term")
    assert fit.posterior["term"].to_numpy().tolist() == ["Intercept", "x", "site[T.south]", "site[T.west]"]
    standard_error = SIGMA / np.sqrt(np.bincount(Z)) / LINES["x"].groupby(Z).std().to_numpy()
    assert (np.abs(point(fit)["coef"][:, 1] - COEF[:, 1]) < 4 * standard_error).all()
    # Two lines, two shared levels, two sigmas, and a gate with an intercept and a slope.
    assert fit.aic == pytest.approx(-2 * fit.score_samples().sum() + 2 * 10)


def test_units_and_origins_change_nothing(fit):
    moved = LINES.assign(x=1e6 + 1e3 * LINES["x"], y=1e-7 * LINES["y"] + 1)
    other = bm.fit(EXPERTS, moved, "em", progress=False)
    np.testing.assert_allclose(other.predict_proba(), fit.predict_proba(), atol=1e-3)
    np.testing.assert_allclose(other.score_samples(), fit.score_samples() - np.log(1e-7), atol=1e-3)
    np.testing.assert_allclose(point(other)["coef"][:, 1], 1e-10 * point(fit)["coef"][:, 1], rtol=1e-3)
    np.testing.assert_allclose(point(other)["gate"][:, 1], 1e-3 * point(fit)["gate"][:, 1], rtol=1e-3)


def test_weights_give_the_priors_of_repeated_rows():
    weight = np.random.default_rng(0).integers(4, size=len(LINES))
    weighted, repeated = EXPERTS._bind(LINES, weight), EXPERTS._bind(LINES.loc[LINES.index.repeat(weight)])
    for ours, theirs in zip(*(jax.tree.leaves(binding.target) for binding, _ in (weighted, repeated)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_predictions_without_a_response(fit):
    new = pd.DataFrame({"site": ["west", "west"], "x": [-1.5, 0.4]}, ["p", "q"])
    p, x = point(fit), new["x"].to_numpy()
    means, shares = p["coef"] @ [[1, 1], x, [0, 0], [1, 1]], special.softmax(p["gate"] @ [[1, 1], x], 0)
    overall, each = fit.predict_response(new, prob=0.8), fit.predict_response(new, by_component=True, prob=0.8)
    assert overall.index.equals(new.index)
    np.testing.assert_allclose(overall["mean"], (shares * means).sum(0))
    for end, level in ("lower", 0.1), ("upper", 0.9):
        mass = (shares * stats.norm.cdf(overall[end].to_numpy(), means, p["sigma"][:, None])).sum(0)
        np.testing.assert_allclose(mass, level, atol=1e-6)
        np.testing.assert_allclose(each[1][end], stats.norm.ppf(level, means[1], p["sigma"][1]))
    np.testing.assert_allclose(fit.class_probabilities(new[["x"]])[1]["mean"], shares[1])
    np.testing.assert_allclose(fit.predict_proba(new.assign(y=np.nan)), shares.T)
    np.testing.assert_allclose(fit.impute(new.assign(y=np.nan))["y"], overall["mean"])
    pd.testing.assert_frame_equal(fit.predict_response(new.assign(y=9.0), prob=0.8), overall)


def test_grids_and_contrasts(fit):
    curve = fit.predict_response(along="x", at={"site": "south"})
    assert curve.index.name == "x" and curve.index[[0, -1]].tolist() == [LINES["x"].min(), LINES["x"].max()]
    np.testing.assert_allclose(curve, fit.predict_response(pd.DataFrame({"x": curve.index, "site": "south"})))
    assert fit.predict_response(along="site").index.tolist() == ["north", "south", "west"]
    shares = fit.class_probabilities(along="x", at={"x": [0, 1]})
    intercept, slope = fit.contrasts(reference=1).loc[0, "mean"]
    np.testing.assert_allclose(special.logit(shares[0]["mean"]), [intercept, intercept + slope])
    np.testing.assert_allclose(fit.contrasts().loc[1, "mean"], [-intercept, -slope])
    np.testing.assert_allclose(fit.class_probabilities().xs("mean", axis=1, level=1).mean(), point(fit)["pi"])


def test_new_rows_keep_the_training_encodings_through_pickle():
    table = LINES.assign(dose=np.resize([10, 5, 20, 20], len(LINES)), treated=LINES["x"] ** 2 > 1)
    family = bm.Regression("y ~ poly(x, 2) + C(dose) + site * treated + center(np.exp(x))")
    binding, rows = bm.Mixture(2, family)._bind(table)
    one = table.iloc[[2], ::-1].astype({"dose": float, "site": "category"})
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(binding)).read(one).fields["design"], rows.fields["design"][[2]]
    )
    with pytest.raises(bm.DataError, match=r"'dose' holds 7 in row 2.*not seen in training"):
        binding.read(one.assign(dose=7))


def test_simulation_follows_the_given_lines_and_gate():
    model = bm.Mixture(2, bm.Regression("y ~ x"), weights=bm.Gated("~ x"))
    data, z, params = bm.simulate(model, 4000, {"coef": COEF, "sigma": SIGMA, "gate": [GATE, [0, 0]]})
    np.testing.assert_allclose(params["gate"], [GATE / 2, -GATE / 2])
    residuals = (data["y"] - COEF[z, 0] - COEF[z, 1] * data["x"]) / SIGMA[z]
    assert stats.kstest(residuals, "norm").pvalue > 1e-3
    first = special.expit(GATE[0] + GATE[1] * data["x"])
    for term in 1, data["x"]:
        assert abs((term * ((z == 0) - first)).sum()) < 4 * np.sqrt((term**2 * first * (1 - first)).sum())


@pytest.mark.parametrize("family", [bm.Gamma(), bm.Regression("y ~ x", bm.Binomial(2))])
def test_stand_in_columns_suit_every_family_of_a_list(family):
    model = bm.Mixture(2, [family, bm.PointMass(7)])
    assert model._bind(with_stand_ins(model, 5, {}, None, None))[0].target.parts[1].partial


def test_a_count_regression_beside_another_block():
    rng = np.random.default_rng(3)
    table = LINES.assign(hours=rng.uniform(1, 9, len(Z)), size=rng.normal(8 * Z))
    table["calls"] = rng.poisson(table["hours"] * np.exp(COEF[Z, 0] + COEF[Z, 1] / 4 * table["x"]))
    calls = bm.Regression("calls ~ x + offset(log(hours))", bm.Poisson())
    fit = bm.fit(bm.Mixture(2, bm.Columns({"calls": calls, "size": bm.Gaussian()})), table, "em", progress=False)
    assert (fit.predict() == Z).all()
    rates = np.exp(point(fit)["calls.coef"] @ [1, 0.5]) * 4
    new = pd.DataFrame({"x": 0.5, "hours": 4, "size": [8, np.nan]})
    found, shares = fit.predict_response(new), np.array([[0, 1], point(fit)["pi"]])
    np.testing.assert_allclose(found["mean"], shares @ rates)
    cumulative = shares @ stats.poisson.cdf(np.arange(99), rates[:, None])
    np.testing.assert_array_equal(found[["lower", "upper"]].T, [(cumulative < q).sum(1) for q in (0.055, 0.945)])
    assert fit.sample(5).columns.tolist() == ["x", "hours", "size", "calls"]


def test_one_component_is_least_squares():
    fit = checked_fit(bm.Mixture(1, bm.Regression("y ~ x"), weights=bm.Gated("~ x")), LINES, "em")
    np.testing.assert_allclose(point(fit)["coef"][0], np.polyfit(LINES["x"], LINES["y"], 1)[::-1], atol=1e-5)


def lines(formula, *args, **options):
    return bm.Mixture(2, bm.Regression(formula, *args, **options))


@pytest.mark.parametrize(
    ("make", "table", "message"),
    [
        (lambda: lines("y ~ x"), LINES.assign(x=LINES["x"].mask(LINES.index == 4)), "'x' is missing in row 4"),
        (lambda: lines("y ~ site"), LINES.replace("west", " "), "'site' is missing in row 2"),
        (lambda: lines("y ~ z"), LINES, "lacks column 'z'"),
        (lambda: lines("w ~ x"), LINES, "lacks column 'w'"),
        (lambda: lines("y ~ x + site + w"), LINES.assign(w=3 * LINES["x"]), "'w'.* collinear with 'x' in"),
        (lambda: lines("y ~ w"), LINES.assign(w=2.0), "'w'.* collinear with 'Intercept'"),
        (lambda: lines("y ~ site"), LINES.assign(site="north"), "'site'.* one level"),
        (lambda: lines("y ~ log(x)"), LINES, r"'log\(x\)' is not finite in row 1.*column 'x'"),
        (lambda: lines("y ~ mine(x)"), LINES, "fails on column 'x'"),
        (lambda: lines("y ~ x"), LINES.assign(x=pd.Timestamp(0)), "'x' holds dates"),
        (lambda: lines("y ~ x", bm.Poisson()), LINES, "'y' holds .* whole numbers"),
        (lambda: lines("y ~ x", bm.Gamma()), LINES, "no link for Gamma"),
        (lambda: lines("y ~ x", bm.Poisson), LINES, "parentheses"),
        (lambda: lines("~ x"), LINES, "no response"),
        (lambda: lines("y ~ ."), LINES, "name each covariate"),
        (lambda: lines("y ~ x +* 2"), LINES, "can't be read"),
        (lambda: lines("log(y) ~ x"), LINES, "one column's name"),
        (lambda: lines("y ~ x | site"), LINES, "groups="),
        (lambda: lines("y ~ x * (1 | site)"), LINES, "added in brackets"),
        (lambda: lines("y ~ x + y"), LINES, "both sides"),
        (lambda: lines("y ~ x", shared=["site"]), LINES, "no term 'site'"),
        (lambda: lines("y ~ x", priors={"mu": dist.Normal()}), LINES, "no parameter 'mu'"),
        (lambda: lines("y ~ x", priors={"coef": dist.Normal(np.zeros(3))}), LINES, "batch of 2"),
        (lambda: lines("y ~ x", priors={"coef": dist.HalfNormal()}), LINES, "any real value"),
        (lambda: bm.Mixture(2, bm.Columns({"x": bm.Regression("y ~ x")})), LINES, "describes 'y'"),
        (lambda: bm.Mixture(2, weights=bm.Gated("y ~ x")), LINES, "no response or offset"),
        (lambda: bm.Mixture(2, weights=bm.Gated("~ x + y + site")), LINES, "columns to cluster on"),
        (lambda: bm.Mixture(2, weights=bm.Gated("~ x + I(2 * x)")), LINES, "collinear with 'x'"),
        (lambda: bm.Mixture(2, bm.Regression("y ~ x"), weights=bm.Gated("~ y")), LINES, "'y' is used by Gated"),
    ],
)
def test_refusals_name_the_column_or_the_remedy(make, table, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(make(), table, "em", progress=False)


def test_refusals_of_predictions(fit):
    for ask, message in [
        (lambda: fit.predict_response(LINES.replace("west", "east")), "'site' holds 'east' in row 2"),
        (lambda: fit.predict_response(LINES[["x"]]), "lacks column 'site'"),
        (lambda: fit.predict_response(along="y"), "'y' is not a covariate"),
        (lambda: fit.predict_response(LINES, along="x"), "either data"),
        (lambda: fit.predict_response(response="x"), "one of 'y'"),
        (lambda: fit.contrasts(2), "one of the components"),
    ]:
        with pytest.raises(bm.BayesmixError, match=message):
            ask()


def test_plain_formulas_are_told_from_other_code():
    plain = "y ~ np.log(`a b` + 1) + bs(x, df=4) * C(g, contr.treatment('b')) + offset(log(t)) + I(x > 2)"
    assert parse(plain).is_plain
    for term in "np.load('x')", "x.cumsum()", "I(len(x))", "I([v for v in x])", "I(np.log.outer(x))":
        assert not parse(f"y ~ {term}").is_plain
