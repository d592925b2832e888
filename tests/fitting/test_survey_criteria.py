"""AIC, BIC and ICL under a survey's design."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from tests.helpers import checked_fit
from tests.report import written
from tests.saved import NEWEST

pytestmark = pytest.mark.expect("noise", "rivals")

MODELS = [bm.Mixture(k) for k in (1, 2, 3)]
WEIGHTED = bm.Survey("w")


def noisy_weights(seed, gap=0.0):
    """Two classes `gap` sds apart, with weights that say nothing."""
    rng = np.random.default_rng(seed)
    size = rng.integers(400, 601)
    return pd.DataFrame({"y": rng.normal(gap * (rng.random(size) < 0.35)), "w": rng.lognormal(0, 1.2, size)})


def selected(table, design=WEIGHTED, models=MODELS):
    return bm.select(models, table, "em", survey=design, progress=False)


def test_the_criteria_are_those_from_scores_worked_out_by_hand(tmp_path):
    table = noisy_weights(0, gap=4).head(400).sort_values("y").assign(school=np.arange(400) // 5 % 40)
    design = bm.Survey("w", "stratum", "school")
    found = selected(table.assign(stratum=table["school"] % 4), design, MODELS[:2])
    fit, y, w = found.fits[2], table[["y"]].to_numpy(), (table["w"] / table["w"].mean()).to_numpy()
    pi, mu, sigma = (fit.posterior[name].to_numpy().ravel() for name in ("pi", "mu", "sigma"))
    joint, z = pi * stats.norm(mu, sigma).pdf(y), (y - mu) / sigma
    r = joint / joint.sum(1, keepdims=True)
    scores = np.c_[r[:, 0] - pi[0], r * z, r * (z**2 - 1)]
    totals = pd.DataFrame(w[:, None] * scores).groupby(table["school"].to_numpy()).sum()
    variance = sum(10 * own.cov().to_numpy() for _, own in totals.groupby(totals.index % 4))
    effect = np.trace(np.linalg.solve(scores.T * w @ scores, variance)) / 5
    deviance = -2 * w @ np.log(joint.sum(1))
    expected = {"aic": deviance + 10 * effect, "bic": deviance + 5 * effect * np.log(400 / effect)}
    expected["icl"] = expected["bic"] + 2 * w @ special.entr(r).sum(1)
    assert effect > 4

    fit.save(tmp_path / "fit.nc")
    loaded, line = bm.load(tmp_path / "fit.nc"), found.enumeration().loc[2]
    for name, value in expected.items():
        given = getattr(fit, name), getattr(loaded, name), line[name], bm.compare(found.fits, name).loc[2, name]
        np.testing.assert_allclose(given, value, atol=1e-3)
    assert line["design_effect"] == pytest.approx(effect, rel=1e-5)
    assert line["abic"] == pytest.approx(deviance + 5 * effect * np.log((400 / effect + 2) / 24))
    assert "Lumley and Scott" in written(found, tmp_path).text


def test_copies_of_a_row_in_one_cluster_are_worth_one_row():
    once = noisy_weights(0, gap=4)[["y"]].rename_axis("id")
    thrice = checked_fit(MODELS[1], pd.concat([once] * 3).reset_index(), "em", survey=bm.Survey(clusters="id"))
    # The design's variance has the factor n / (n - 1), and the penalty of about 31 has it too.
    assert thrice.bic / 3 == pytest.approx(checked_fit(MODELS[1], once, "em").bic, abs=31 / len(once))


@pytest.mark.parametrize("design", [bm.Survey(), WEIGHTED, bm.Survey("w", "stratum")], ids=repr)
def test_equal_weights_without_clusters_give_the_ordinary_criteria(design):
    table = noisy_weights(0, gap=4).assign(w=7.0, stratum=lambda own: own["y"] > 2)
    fit = checked_fit(MODELS[1], table[["y", *design.columns]], "em", survey=design)
    plain = checked_fit(MODELS[1], table["y"], "em")
    assert (fit.aic, fit.bic, fit.icl) == pytest.approx((plain.aic, plain.bic, plain.icl))


def test_an_empty_design_gives_sandwich_errors():
    y = np.random.default_rng(0).laplace(size=500)
    errors = checked_fit(MODELS[0], y, "em", survey=bm.Survey()).summary(["mu", "sigma"])["sd"]
    terms = np.c_[y, (y - y.mean()) ** 2 / (2 * y.std())]
    np.testing.assert_allclose(errors, stats.sem(terms, ddof=0), rtol=1e-3)


@pytest.mark.parametrize(("gap", "n_classes"), [(0, 1), (5, 2)])
def test_noise_in_the_weights_neither_makes_nor_hides_a_class(gap, n_classes):
    table = noisy_weights(0, gap)
    assert selected(table).best.model.n_components == n_classes
    found = bm.cluster(table, (1, 2, 3), "em", survey=WEIGHTED, progress=False)
    assert found.best.model.n_components == found.table.sort_values("bic")["n_components"].iloc[0] == n_classes
    assert found.table["bic"].iloc[0] == pytest.approx(found.best.bic, abs=0.1)


def test_a_class_made_of_one_heavy_row_is_charged_at_its_weight():
    """It would have probabilities of 0 and 1, which have no scores to measure an effect by."""
    rng = np.random.default_rng(0)
    answers = pd.DataFrame(rng.random((500, 10)) < np.repeat([[0.2], [0.8]], [300, 200], 0)).add_prefix("q")
    answers.iloc[0] = np.arange(10) % 2 == 0
    found = selected(answers.assign(w=np.r_[40, np.ones(499)]), models=MODELS[1:])
    assert found.fits[3].log_likelihood - found.fits[2].log_likelihood > 11 * np.log(500)  # twice the usual penalty
    assert found.best.model.n_components == 2


def test_a_spike_on_a_heavy_row_is_not_recommended():
    table = pd.DataFrame({"y": np.r_[stats.norm.ppf(np.linspace(0.01, 0.99, 100)), 3], "w": np.r_[np.ones(100), 20]})
    found = selected(table, models=MODELS[:2])
    assert found.table["problems"].iloc[0].startswith("collapsed")
    assert found.best.model.n_components == 1
    assert "collapsed" in found.reason


@pytest.mark.slow
@pytest.mark.parametrize(("gap", "n_classes"), [(0, 1), (5, 2)])
def test_the_same_over_many_samples(gap, n_classes):
    chosen = np.array([selected(noisy_weights(seed, gap)).best.model.n_components for seed in range(40)])
    assert (chosen != n_classes).sum() <= stats.binom(40, 0.02).ppf(0.99)


def test_a_fit_saved_with_unadjusted_criteria_keeps_them_but_is_compared_under_its_design(tmp_path):
    old = bm.load(NEWEST / "ordinal_survey_named.nc")
    old.save(tmp_path / "again.nc")
    assert bm.load(tmp_path / "again.nc").bic == pytest.approx(old.bic)
    with pytest.warns(bm.FitWarning, match="leaves out its survey design"):
        assert bm.compare({"old": old})["bic"].item() > old.bic
