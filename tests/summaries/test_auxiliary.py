"""Distal outcomes and predictors."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayesmix as bm
from tests import latent_classes as lca
from tests.helpers import checked_fit

MEANS = np.array([1.0, 0.0, -1.0])


@pytest.fixture(scope="module")
def study():
    items, z, rng = lca.three_classes(3000, 0)
    return checked_fit(bm.Mixture(3), items, "em"), z, rng.normal(MEANS[z])


@pytest.mark.parametrize(("name", "outcome", "k"), [("distal_sim", "y", 3), ("cheating_GPA", "GPA", 2)])
def test_bch_equals_stepmix(reference, name, outcome, k):
    expected = json.loads((reference / "applied.json").read_text())["distal"][name]
    table = pd.read_csv(reference / f"{name.removesuffix('_GPA')}.csv").dropna()
    table["GPA"] = table.get("GPA", 0) + 1 - np.min(table.get("GPA", 0))
    fit = checked_fit(bm.Mixture(k), table.iloc[:, : table.columns.get_loc(outcome)], "em")
    np.testing.assert_allclose(fit.distal(table[outcome]).means["mean"], expected["bch_modal"]["mean"], atol=2e-3)
    np.testing.assert_allclose(fit.classification().errors, expected["p_assigned_given_true"], atol=1e-3)
    assert fit.classification().entropy == pytest.approx(expected["entropy"], abs=1e-3)


def test_with_certain_classes_it_is_the_plain_mean_and_its_error():
    rng, z = np.random.default_rng(0), np.repeat([0, 1], [120, 80])
    y = rng.normal(z, 1 + z)
    found = checked_fit(bm.Mixture(2), rng.normal(50 * z), "em").distal(y)
    errors = [y[z == k].std() / np.sqrt((z == k).sum()) for k in (0, 1)]
    np.testing.assert_allclose(found.means[["mean", "sd"]].T, [[y[z == 0].mean(), y[z == 1].mean()], errors], rtol=1e-5)
    assert found.p_value == pytest.approx(found.differences["p_value"].item())
    assert found.differences["sd"].item() == pytest.approx(np.hypot(*errors))


def test_yes_no_and_categorical_outcomes(study):
    fit, z, _ = study
    truth, rng = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]), np.random.default_rng(1)
    level = np.array(list("abc"))[(rng.random((len(z), 1)) > truth.cumsum(1)[z]).sum(1)]
    means = fit.distal(level).means
    assert (abs(means["mean"] - truth[np.argsort(lca.true_order(fit))].ravel()) < 4 * means["sd"]).all()
    np.testing.assert_allclose(fit.distal(level == "c").means, means.xs("c", level="level"))


def test_rows_are_matched_by_index_and_gaps_are_counted(study, tmp_path):
    fit, _, y = study
    outcome = pd.Series(y, name="y").mask(np.arange(len(y)) % 3 == 0)
    found = fit.distal(outcome)
    assert found.n_rows == 2000
    fit.save(tmp_path / "fit.nc")
    for same in fit.distal(outcome[::-1]), bm.load(tmp_path / "fit.nc").distal(outcome.dropna()):
        np.testing.assert_allclose(same.means, found.means, atol=1e-6)
    assert (fit.predictors("~ y", outcome.to_frame())["n_rows"] == 2000).all()
    with pytest.raises(bm.DataError, match="2,000 rows, and the fit has 3,000"):
        fit.distal(outcome.dropna().reset_index(drop=True))
    with pytest.raises(bm.ModelError, match="clustered on"):
        fit.distal("u0")


def test_subjects_take_one_value_each():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    visits = pd.DataFrame({"who": who, "x": rng.normal(9 * (who < 20))})
    fit, outcome = checked_fit(bm.Mixture(2), visits, "em", groups="who"), rng.normal(size=60)
    for given in outcome, outcome[who]:
        np.testing.assert_allclose(fit.distal(given).means["mean"], [outcome[20:].mean(), outcome[:20].mean()])
    with pytest.raises(bm.DataError, match="varies within subject"):
        fit.distal(rng.normal(size=180))


@pytest.mark.slow
@pytest.mark.parametrize("engine", [bm.EM(starts=4), bm.NUTS(draws=200, chains=2, starts=4)], ids=["em", "nuts"])
def test_the_intervals_cover(engine):
    slopes, of_means, of_slopes, false_alarms = np.array([0, 0.8, -0.5]), [], [], []
    for seed in range(lca.N_SIMULATIONS):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame({"x": rng.normal(size=2000)})
        z = (rng.random((2000, 1)) > softmax(x.to_numpy() * slopes, 1).cumsum(1)).sum(1)
        fit = checked_fit(bm.Mixture(3), lca.answers(z, rng), engine, seed=seed, expect=["mixing"])
        order = lca.true_order(fit).tolist()
        of_means.append(lca.covers(fit.distal(MEANS[z] + rng.exponential(size=2000) - 1).means.loc[order], MEANS))
        false_alarms.append(fit.distal(rng.normal(size=2000)).p_value < 0.05)
        table = fit.predictors("~ x", x, reference=order[0]).xs("x", level="term")
        of_slopes.append(lca.covers(table.loc[order[1:]], slopes[1:]))
    lca.assert_covers(of_means, "Distal means")
    lca.assert_covers(of_slopes, "Predictors")
    print("Wald's test rejects", np.mean(false_alarms))
    assert np.mean(false_alarms) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / lca.N_SIMULATIONS)
