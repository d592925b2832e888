"""Known errors of measurement."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.testing import _check_update
from tests.helpers import checked_fit
from tests.models.observation.oracles import (
    ERRORS,
    assert_scores,
    catalogue,
    error_matrices,
    estimated,
    normal,
    published,
    rough,
)

TABLE, TRUE = catalogue()
GAPPY = TABLE.assign(x=TABLE["x"].mask(TABLE.index % 7 == 0), z=TABLE["z"].mask(TABLE.index % 5 == 0))
GAPPY = GAPPY.assign(x_sd=GAPPY["x_sd"].where(GAPPY["x"].notna()), r=GAPPY["r"].where(GAPPY["x"].notna()))


def test_the_quasars_match_astroml(reference):
    table, entry = published(reference, "xd_quasars")
    sds = table[["var_ug", "var_gr"]] ** 0.5
    table = table[["ug", "gr"]].assign(a=sds["var_ug"], b=sds["var_gr"], r=table["cov_ug_gr"] / sds.prod(axis=1))
    fit, answer = (
        checked_fit(bm.Mixture(2, bm.Gaussian(errors={"ug": "a", "gr": "b", ("ug", "gr"): "r"})), table, "em"),
        entry["fits"]["k2"],
    )
    assert fit.log_likelihood == pytest.approx(answer["loglik"], abs=1e-3)
    assert fit.record.draws.target.n_free == answer["n_parameters"]
    np.testing.assert_allclose(fit.posterior["cov"][0, 0], answer["covariances"], atol=1e-4)


@pytest.mark.parametrize(
    ("form", "correlated"), [("full", True), ("diag", True), ("diag", False), ("VEV", True), ("EII", False)]
)
def test_the_density_is_scipys_and_em_reaches_its_maximum(form, correlated):
    errors = ERRORS if correlated else {"x": "x_sd", "y": "y_sd"}
    table = GAPPY if correlated else GAPPY.drop(columns="r")
    fit, components = estimated(bm.Gaussian(form, errors=errors), table)
    y, noise = GAPPY[["x", "y", "z"]].to_numpy(), error_matrices(GAPPY, correlated)
    assert_scores(fit, components, lambda own: normal(y, own["mu"], own["cov"] + noise))
    assert fit.record.draws.target.has_m_step
    _check_update(fit)


@pytest.mark.parametrize("form", ["full", "diag"])
def test_impute_gives_the_true_values(form):
    table = GAPPY if form == "full" else GAPPY.drop(columns="r")
    fit, components = estimated(
        bm.Gaussian(form, errors={key: own for key, own in ERRORS.items() if own in table}), table
    )
    y, noise, expected = (
        GAPPY[["x", "y", "z"]].to_numpy(),
        error_matrices(GAPPY, form == "full"),
        np.zeros((len(GAPPY), 3)),
    )
    for own, shares in zip(components, fit.predict_proba().T, strict=True):
        for n, seen in enumerate(~np.isnan(y)):
            solved = np.linalg.solve((own["cov"] + noise[n])[np.ix_(seen, seen)], (y[n] - own["mu"])[seen])
            expected[n] += shares[n] * (own["mu"] + own["cov"][:, seen] @ solved)
    value, lower, upper = (one[["x", "y", "z"]].to_numpy() for one in fit.impute(prob=0.8))
    np.testing.assert_allclose(value, expected, atol=1e-8)
    covered = ((lower <= TRUE) & (upper >= TRUE))[:, :2].mean()
    assert abs(covered - 0.8) < 0.08  # four binomial errors, and some for the estimates


def test_the_posterior_describes_the_true_spread_and_new_rows_bring_their_errors():
    fit = checked_fit(bm.Mixture(2, bm.Gaussian(errors=ERRORS)), TABLE)
    sigma = fit.summary("sigma")
    assert fit.diagnostics.ok and (abs(sigma["mean"] - 0.2) < 3.5 * sigma["sd"]).all()
    between = pd.DataFrame({"x": 0.7, "y": np.nan, "z": np.nan, "x_sd": [0.01, 5], "y_sd": np.nan, "r": np.nan})
    sharp, vague = fit.predict_proba(between)[:, 0]
    assert sharp > 0.99 and vague == pytest.approx(fit.summary("pi")["mean"].iloc[0], abs=0.02)
    drawn = fit.sample(20_000).loc[0]
    slope = np.polyfit(
        drawn["x_sd"] * drawn["y_sd"] * drawn["r"],
        (drawn["x"] - drawn["x"].mean()) * (drawn["y"] - drawn["y"].mean()),
        1,
    )[0]
    assert slope == pytest.approx(1, abs=0.1)
    with pytest.raises(bm.DataError, match="lacks column 'y_sd'"):
        fit.predict(TABLE.drop(columns="y_sd"))


def test_a_line_with_error_bars_and_upper_limits():
    family = bm.Regression("x ~ z", bm.Censored(bm.Gaussian(errors={"x": "x_sd"}), lower=-0.2))
    fit, components = rough(family, TABLE)

    def log_density(own):
        measured = stats.norm(own["coef"][0] + own["coef"][1] * TABLE["z"], np.hypot(own["sigma"], TABLE["x_sd"]))
        return np.where(TABLE["x"] <= -0.2, measured.logcdf(-0.2), measured.logpdf(TABLE["x"]))

    assert_scores(fit, components, log_density)


def test_a_random_intercept_beneath_errors():
    table = TABLE[:60].assign(id=np.arange(60) // 3)
    fit, components = rough(bm.Regression("x ~ z + (1 | id)", bm.Gaussian(errors={"x": "x_sd"})), table)

    def log_density(own):
        return np.array(
            [
                stats.multivariate_normal(
                    own["coef"][0] + own["coef"][1] * rows["z"],
                    own["random_sd"] ** 2 + np.diag(own["sigma"] ** 2 + rows["x_sd"] ** 2),
                ).logpdf(rows["x"])
                for _, rows in table.groupby("id")
            ]
        )

    assert_scores(fit, components, log_density)


def at_row_4(**cells):
    return TABLE.assign(**{name: TABLE[name].mask(TABLE.index == 4, cell) for name, cell in cells.items()})


@pytest.mark.parametrize(
    ("errors", "table", "message"),
    [
        (ERRORS, at_row_4(x_sd=-0.1), "'x_sd' holds -0.1 in row 4.*from 0 up"),
        (ERRORS, at_row_4(y_sd=np.nan), "'y_sd' holds nan in row 4"),
        (ERRORS, at_row_4(r=1.2), "'r' holds 1.2 in row 4.*-1 to 1"),
        (
            ERRORS | {"z": 0.1, ("x", "z"): 0.6, ("z", "y"): 0.6},
            TABLE[:5].assign(r=[0, 0, 0, 0, -0.9]),
            "can't all hold together in row 4",
        ),
        ({"x": "x_sd", ("x", "y"): "r"}, TABLE, "but no sd"),
        ({"w": "x_sd"}, TABLE, "errors names 'w'"),
        ({"x": "sd"}, TABLE, "lacks column 'sd'"),
        ("x_sd", TABLE, "errors is a dict"),
    ],
)
def test_bad_errors_are_refused(errors, table, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(bm.Mixture(2, bm.Gaussian(errors=errors)), table, "em", progress=False)
