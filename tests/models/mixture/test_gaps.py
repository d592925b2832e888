"""Missing cells: integrated out in fitting and prediction, and filled by `impute`."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from tests.helpers import checked_fit

MEANS = np.array([[0.0, 0.0, 100.0], [4.0, -3.0, 120.0]])
CORRELATIONS = np.array([[[1, 0.8, 0.5], [0.8, 1, 0.6], [0.5, 0.6, 1]], [[1, -0.7, 0.3], [-0.7, 1, 0], [0.3, 0, 1]]])
SD = np.array([1.0, 2.0, 10.0])


def correlated(n_rows, n_columns=3, df=None, seed=0):
    """The full table, and the same with a fifth of the cells and the whole first row blank."""
    rng = np.random.default_rng(seed)
    z = (rng.random(n_rows) < 0.4).astype(int)
    noise = np.einsum("nij,nj->ni", np.linalg.cholesky(CORRELATIONS)[z], rng.normal(size=(n_rows, 3)))
    noise /= np.sqrt(rng.chisquare(df, (n_rows, 1)) / df) if df else 1
    full = pd.DataFrame(MEANS[z] + SD * noise, 10 * np.arange(n_rows)[::-1], list("abc")).iloc[:, :n_columns]
    blank = rng.random(full.shape) < 0.2
    blank[0] = True
    return full, full.mask(blank)


def point(fit):
    return {name: values[0, 0].to_numpy() for name, values in fit.posterior.items()}


def log_joint(row, p):
    seen = ~np.isnan(row)
    if not seen.any():
        return np.log(p["pi"])
    parts = zip(p["mu"][:, seen], p["cov"][:, seen][:, :, seen], strict=True)
    return np.log(p["pi"]) + [stats.multivariate_normal(mu, cov).logpdf(row[seen]) for mu, cov in parts]


def coverage(fit, full, gappy):
    _, lower, upper = fit.impute(prob=0.89)
    return ((lower <= full) & (full <= upper)).to_numpy()[gappy.isna().to_numpy()].mean()


@pytest.fixture(scope="module")
def tables():
    return correlated(2000)


@pytest.fixture(scope="module")
def em_fit(tables):
    return bm.fit(bm.Mixture(2), tables[1], "em", progress=False)


def test_the_likelihood_is_scipys_on_the_observed_cells(em_fit, tables):
    p = point(em_fit)
    table = np.array([log_joint(row, p) for row in tables[1].to_numpy()])
    np.testing.assert_allclose(em_fit.score_samples(), special.logsumexp(table, 1), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(em_fit.predict_proba(), special.softmax(table, 1), atol=1e-9)
    assert em_fit.aic == pytest.approx(-2 * special.logsumexp(table, 1).sum() + 2 * 19, abs=1e-5)


def test_the_estimate_is_a_fixed_point_of_textbook_em(em_fit, tables):
    """Ghahramani and Jordan (1994): complete each row under each component, and add the conditional covariance."""
    p, y = point(em_fit), tables[1].to_numpy()[:, None, :].repeat(2, 1)
    shares, extra = em_fit.predict_proba(), np.zeros((*y.shape, 3))
    for n, k in np.ndindex(y.shape[:2]):
        gap, cov = np.isnan(y[n, k]), p["cov"][k]
        slope = np.linalg.solve(cov[np.ix_(~gap, ~gap)], cov[np.ix_(~gap, gap)]).T
        y[n, k, gap] = p["mu"][k, gap] + slope @ (y[n, k] - p["mu"][k])[~gap]
        extra[n, k][np.ix_(gap, gap)] = cov[np.ix_(gap, gap)] - slope @ cov[np.ix_(~gap, gap)]
    np.testing.assert_allclose(em_fit.impute(), np.einsum("nk,nkd->nd", shares, y), rtol=1e-8, atol=1e-8)
    weights, residual = shares / shares.sum(0), y - p["mu"]
    np.testing.assert_allclose(np.einsum("nk,nkd->kd", weights, residual) / SD, 0, atol=1e-4)
    cov = np.einsum("nk,nkij->kij", weights, residual[..., None] * residual[..., None, :] + extra)
    np.testing.assert_allclose((cov - p["cov"]) / np.outer(SD, SD), 0, atol=1e-4)


def test_no_row_is_dropped_and_a_blank_row_gets_pi(em_fit, tables):
    assert em_fit.assignments().index.equals(tables[1].index)
    np.testing.assert_allclose(em_fit.predict_proba()[0], point(em_fit)["pi"])
    assert f"{tables[1].isna().sum().sum():,} missing cells are integrated out" in str(em_fit)


def test_intervals_cover_the_removed_cells(em_fit, tables):
    assert 0.85 < coverage(em_fit, *tables) < 0.93


@pytest.mark.slow
def test_gaps_in_two_correlated_columns_under_nuts():
    full, gappy = correlated(3000, 2)
    fit = bm.fit(bm.Mixture(2), gappy, progress=False)
    assert fit.diagnostics.ok
    assert len(fit.loo().elpd_i) == 3000
    np.testing.assert_allclose(fit.predict_proba()[0], fit.posterior["pi"].mean(("chain", "draw")))
    assert 0.85 < coverage(fit, full, gappy) < 0.93


@pytest.mark.slow
def test_student_t_intervals_cover_the_removed_cells():
    full, gappy = correlated(2000, df=3)
    fit = bm.fit(bm.Mixture(2, bm.StudentT()), gappy, bm.EM(starts=4), progress=False)
    assert 0.85 < coverage(fit, full, gappy) < 0.93


def test_draws_vary_in_the_gaps_alone_and_keep_their_correlation(em_fit, tables):
    gappy = tables[1].head(20)
    copies = em_fit.impute(gappy, draws=1000)
    assert all(copy.mask(gappy.isna()).equals(gappy) for copy in copies[:5])
    p, blank_row = point(em_fit), np.array([copy.iloc[0] for copy in copies])
    residual = p["mu"] - p["pi"] @ p["mu"]
    expected = np.einsum("k,kij->ij", p["pi"], p["cov"] + residual[:, None] * residual[..., None])
    centred = blank_row - p["pi"] @ p["mu"]
    products = centred[:, None] * centred[..., None]
    assert (np.abs(products.mean(0) - expected) < 4 * stats.sem(products)).all()
    assert em_fit.impute(gappy, draws=1000)[0].equals(copies[0])
    assert not em_fit.impute(gappy, draws=1000, seed=1)[0].equals(copies[0])


def test_new_data_comes_back_with_its_own_columns(em_fit, tables):
    new = tables[1].head(20)[["c", "a", "b"]].assign(note="kept")
    filled = em_fit.impute(new)
    assert list(filled.columns) == ["c", "a", "b", "note"]
    pd.testing.assert_frame_equal(filled[["a", "b", "c"]], em_fit.impute().head(20))
    assert new.isna().any().any()
    numbered = tables[1].head(20).set_axis(range(3), axis="columns")
    assert em_fit.impute(numbered).columns.equals(numbered.columns)
    assert em_fit.impute(tables[0].head(20)).equals(tables[0].head(20))


@pytest.mark.parametrize("options", [{"prob": 89}, {"draws": 0}, {"prob": 0.9, "draws": 5}, {"seed": -1}], ids=str)
def test_a_senseless_request_is_refused(em_fit, options):
    with pytest.raises(bm.ModelError, match=next(iter(options))):
        em_fit.impute(**options)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    z = rng.random(300) < 0.4
    answer = lambda *options: np.array(options, object)[np.where(rng.random(300) < 0.85, z, ~z).astype(int)]  # noqa: E731
    full = pd.DataFrame(
        {
            "smokes": answer("No", "Yes"),
            "drives": pd.array(answer(False, True), "boolean"),
            "votes": pd.array(answer(0, 1), "Int64"),
            "town": np.where(rng.random(300) < 0.2, "Ely", answer("York", "Bath")),
            "size": pd.Categorical(answer("small", "large"), ["small", "medium", "large"], ordered=True),
        }
    )
    gappy = full.mask(rng.random(full.shape) < 0.15)
    gappy.loc[0, "town"] = None
    return gappy


@pytest.fixture(scope="module")
def survey_fit(survey):
    return checked_fit(bm.Mixture(2), survey, "em")


def test_levels_are_filled_by_name_with_the_most_probable(survey_fit, survey):
    filled, gaps = survey_fit.impute(), survey["town"].isna()
    assert filled.notna().all().all()
    assert (filled.astype(object) == survey.astype(object).where(survey.notna(), filled.astype(object))).all().all()
    assert filled["size"].dtype == survey["size"].dtype
    assert set(filled["smokes"]) == {"No", "Yes"}
    assert set(filled["votes"]) == {0, 1}
    probs = survey_fit.posterior["categorical.probs"][0, 0].sel({"categorical.feature": "town"})
    expected = probs["categorical.level"].to_numpy()[(survey_fit.predict_proba() @ probs.to_numpy()).argmax(1)]
    assert filled["town"][gaps].tolist() == expected[gaps].tolist()


def test_levels_have_draws_but_no_intervals(survey_fit, survey):
    value, lower, _ = survey_fit.impute(prob=0.5)
    assert value.equals(survey_fit.impute())
    assert lower["town"].isna().equals(survey["town"].isna())
    assert {copy.loc[0, "town"] for copy in survey_fit.impute(draws=200)} == {"York", "Bath", "Ely"}


def test_a_level_unseen_in_training_is_named(survey_fit, survey):
    with pytest.raises(bm.DataError, match=r"'town' holds 'Hull' in row 0.*not seen in training"):
        survey_fit.predict(survey.head(3).assign(town="Hull"))


def test_a_negative_fill_in_a_positive_column_is_reported():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 60)
    fit = bm.fit(bm.Mixture(1), {"x": x, "y": x + rng.uniform(-0.5, 0.5, 60)}, "em", progress=False)
    assert fit.impute({"x": [2.0], "y": [np.nan]})["y"].item() > 0
    with pytest.warns(bm.FitWarning, match="'y' got negative values"):
        fit.impute({"x": [-10.0], "y": [np.nan]})
