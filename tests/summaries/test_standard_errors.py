"""Standard errors after EM, against closed forms and repeated samples."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from tests import latent_classes as lca
from tests import saved
from tests.helpers import checked_fit

ENDS = "eti89_lb", "eti89_ub"


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_one_gaussian_has_the_textbook_errors(unit):
    y = unit * np.random.default_rng(0).normal(50, 3, 200)
    table = checked_fit(bm.Mixture(1), y, "em").summary(["mu", "sigma"])
    np.testing.assert_allclose(table["sd"], [y.std() / np.sqrt(200), y.std() / np.sqrt(400)], rtol=2e-3)


def test_a_proportion_has_its_interval_in_log_odds_and_none_at_a_boundary():
    y = pd.DataFrame({"rare": np.arange(100) < 3, "never": False})
    table = checked_fit(bm.Mixture(1, bm.Bernoulli()), y, "em").summary("mu")
    reach = stats.norm.ppf([0.055, 0.945]) / np.sqrt(100 * 0.03 * 0.97)
    assert table["sd"].iloc[0] == pytest.approx(np.sqrt(0.03 * 0.97 / 100), rel=1e-3)
    np.testing.assert_allclose(table[list(ENDS)].iloc[0], special.expit(special.logit(0.03) + reach), rtol=1e-3)
    assert table.iloc[1].isna().tolist() == [False, True, True, True]


def test_what_the_data_cannot_identify_has_no_error():
    fit = checked_fit(
        bm.Mixture(2), [[0, 0]] * 40 + [[0, 1], [1, 0]] * 15 + [[1, 1]] * 30, "em", expect=["unidentified"]
    )
    assert fit.summary("pi")["sd"].isna().all()


def test_a_gate_with_known_classes_has_the_errors_of_a_log_odds_ratio():
    counts = np.array([30, 20, 10, 40])
    table = pd.DataFrame({"x": np.repeat([0, 0, 1, 1], counts), "y": np.random.default_rng(0).normal(size=100)})
    labels = np.repeat([0, 1, 0, 1], counts)
    fit = checked_fit(bm.Mixture(2, weights=bm.Gated("~ x")), table, "em", labels=labels)
    apart = checked_fit(bm.Mixture(2), table[["y"]], "em", labels=labels).predictors("~ x", table)
    for slope in fit.contrasts().loc[1, "x"], apart.loc[1, "x"]:
        assert slope["odds_ratio"] == pytest.approx(6, rel=1e-3)
        assert slope["sd"] == pytest.approx(np.sqrt((1 / counts).sum()), rel=1e-3)


def test_a_program_of_ones_own_has_errors_too():
    x = np.random.default_rng(0).normal([-8] * 100 + [8] * 300)
    table = checked_fit(bm.from_numpyro(saved.program), {"x": x}, "em").summary(["pi", "mu"])
    expected = [np.sqrt(0.75 * 0.25 / 400)] * 2 + [300**-0.5, 100**-0.5]
    np.testing.assert_allclose(table["sd"], expected, rtol=1e-2)


@pytest.mark.slow
def test_the_intervals_cover():
    hits = []
    for seed in range(lca.N_SIMULATIONS):
        fit = checked_fit(bm.Mixture(3), lca.three_classes(2000, seed)[0], bm.EM(starts=4), seed=seed)
        back = np.argsort(lca.true_order(fit))
        hit = lca.covers(fit.summary(), np.r_[lca.SIZES[back], lca.YES[back].ravel()], ENDS)
        hits.append(np.r_[hit[:3][lca.true_order(fit)], hit[3:].reshape(3, 6)[lca.true_order(fit)].ravel()])
    lca.assert_covers(hits, "EM's errors")
