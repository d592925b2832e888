"""A message is true of this fit, names the column or row, and gives a remedy that applies."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import bayesmix as bm
from bayesmix.checks.chains import poor_mixing
from bayesmix.engines.mixing import Mixing, measure_mixing
from bayesmix.summaries.criteria import criteria
from tests.helpers import altered, blobs, checked_fit, concluded, kinds


def test_a_component_too_rare_for_the_relabelling_rows_is_counted_on_all_rows():
    y = np.r_[blobs([0.0], 5000), blobs([30.0], 20)]
    fit = bm.fit(bm.Mixture(2), y, bm.EM(starts=2), labels=np.r_[0, np.full(5018, -1), 1], progress=False)
    for seen in 0, 1:
        relabelling_rows = fit.record.rows.take(np.r_[:384, 5000 : 5000 + seen])
        relabelling_rows = replace(relabelling_rows, weight=relabelling_rows.weight * 13)
        assert concluded(fit, relabelling_rows=relabelling_rows).diagnostics.messages == []


@pytest.mark.slow
def test_twenty_distant_rows_in_200_000_are_not_called_empty():
    y = np.r_[blobs([0.0, 6.0], 99_990), blobs([36.0], 20)]
    labels = np.r_[np.full(199_999, -1), 0]
    fit = checked_fit(bm.Mixture(3), y, "em", labels=labels)
    assert (fit.predict() == 0).sum() == 20
    assert not kinds(fit) & {"empty", "collapsed"}


@pytest.mark.slow
@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_the_digits_collapse_in_pixels_that_are_named(covariance):
    pixels = load_digits(as_frame=True).data
    pixels = pixels.loc[:, pixels.nunique() > 1]
    fit = checked_fit(bm.Mixture(10, bm.Gaussian(covariance)), pixels, bm.EM(starts=2), expect=["collapsed", "search"])
    (message,) = [finding.message for finding in fit.diagnostics.findings if finding.kind == "collapsed"]
    assert "'pixel_" in message
    assert "tied" not in message


@pytest.mark.parametrize("covariance", ["diag", "tied"])
def test_a_collapse_names_its_column_and_advises_what_would_help(covariance):
    table = pd.DataFrame(blobs([[0, 0], [9, 0]], 100), columns=["fine", "rare"])
    table["rare"] = np.where(np.arange(200) % 50 == 0, [1, 1, 2, 2] * 50, 0) * 1.0
    fit = checked_fit(bm.Mixture(2, bm.Gaussian(covariance)), table, bm.EM(starts=1), expect=["collapsed", "search"])
    (message,) = [finding.message for finding in fit.diagnostics.findings if finding.kind == "collapsed"]
    assert "column 'rare':" in message
    assert "tied" not in message


def test_a_class_of_one_subject_is_described_truly():
    rng, subject, day = np.random.default_rng(0), np.repeat(np.arange(18), 10), np.tile(np.arange(10), 18)
    slope = np.repeat([0, 3, 6, 20], [6, 6, 5, 1])[subject]
    table = pd.DataFrame({"y": slope * day + rng.normal(size=180), "day": day, "who": subject + 300})
    model = bm.Mixture(4, bm.Regression("y ~ day", bm.Gaussian("tied")))
    fit = checked_fit(model, table, bm.EM(starts=8), groups="who", expect=["single"])
    (message,) = fit.diagnostics.messages
    assert "one distinct subject, at index 317" in message
    assert "prior" not in message
    assert "on 18 subjects" in repr(fit)


def test_pareto_k_is_held_to_the_limit_for_that_many_draws():
    fit = checked_fit(bm.Mixture(2), blobs([0.0, 6.0], 50), bm.SVI(draws=100), expect=["approximation"])
    assert criteria.loo(fit.record).good_k == pytest.approx(0.5)
    assert concluded(fit, pareto_k=0.49).diagnostics.ok
    for k in 0.6, np.nan:
        assert "limit for this many draws is 0.50" in concluded(fit, pareto_k=k).diagnostics.messages[0]
    loo = replace(criteria.loo(fit.record), pareto_k=np.r_[0.6, np.nan, np.full(98, 0.4)])
    assert loo.doubtful.tolist() == [0, 1]


@pytest.mark.parametrize(
    "engine", [bm.EM(starts=2), bm.Gibbs(draws=200), bm.SVI(draws=100)], ids=["em", "gibbs", "svi"]
)
def test_a_draw_that_is_nan_is_never_ok(engine):
    fit = checked_fit(bm.Mixture(2), blobs([0.0, 6.0], 50), engine, expect=["approximation"])
    mu = fit.record.draws.params["mu"].copy()
    mu[-1, -1, 0] = np.nan
    broken = concluded(fit, params=fit.record.draws.params | {"mu": mu}).diagnostics
    assert not broken.ok
    assert "not finite, in 'mu'" in broken.messages[0]


def test_a_figure_that_is_nan_reads_as_poor_mixing(penguins_fit):
    assert poor_mixing(penguins_fit.record, Mixing(np.nan, 5000, "mu"))
    assert poor_mixing(penguins_fit.record, Mixing(1.0, np.nan, "mu"))
    assert not poor_mixing(penguins_fit.record, Mixing(1.0, 5000, "mu"))


def test_rivals_are_a_fault_by_their_mass_and_not_by_other_samples():
    fit = checked_fit(bm.Mixture(2), blobs([0.0, 6.0], 50), bm.EM(starts=2))
    best = fit.record.draws.optima[0]

    def verdict(gap, moved):
        lower = {"objective": best.objective - gap, "log_likelihood": best.log_likelihood - gap}
        found = concluded(fit, optima=(best, replace(best, **lower, gap_se=55, starts=1, moved=moved)))
        return found.diagnostics.ok, kinds(found)

    assert verdict(1, 0.23) == (False, {"rivals"})
    assert verdict(9, 0.36) == (True, {"rivals"})
    assert verdict(9, 0.23) == (True, set())


@pytest.mark.slow
def test_seven_classes_on_25_six_level_items_get_one_verdict():
    """The answers come from five continuous traits, which classes can cut up in many ways."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(2400, 5)) @ np.linalg.cholesky(0.75 * np.eye(5) + 0.25).T
    scores = 0.65 * traits.repeat(5, 1) + 0.75 * rng.normal(size=(2400, 25))
    items = np.digitize(scores * rng.lognormal(0, 0.35, (2400, 1)), [-1.3, -0.7, -0.3, 0.3, 1])
    fits = [
        checked_fit(bm.Mixture(7, bm.Categorical()), items, "em", seed=seed, expect=["dependence", "rivals", "search"])
        for seed in range(3)
    ]
    assert [fit.diagnostics.ok for fit in fits] == [False] * 3


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_broken_draw_among_good_ones_reads_as_poor_mixing(value, penguins_fit):
    good = np.random.default_rng(0).normal(size=(4000, 3))
    assert not poor_mixing(penguins_fit.record, measure_mixing({"pi": good, "mu": good}, (4, 1000)))
    broken = good.copy()
    broken[1234, 1] = value
    finding = poor_mixing(penguins_fit.record, measure_mixing({"pi": good, "mu": broken}, (4, 1000)))
    assert "for mu" in finding.message


def test_an_rhat_that_cannot_be_computed_does_not_pass():
    assert measure_mixing({"mu": np.arange(5.0)}, (1, 5)).max_rhat == np.inf


def test_divergences_advise_a_higher_target_accept_only_if_there_is_one():
    fit = checked_fit(bm.Mixture(2), blobs([0.0, 6.0], 50), bm.Gibbs(draws=500))
    stats = fit.record.draws.stats | {"diverging": np.eye(4, 500, dtype=bool)}
    for asked, advised in (None, True), (0.9, True), (0.99, False):
        (message,) = concluded(altered(fit, engine=bm.NUTS(target_accept=asked)), stats=stats).diagnostics.messages
        assert message.startswith("4 draw(s) diverged")
        assert ("target_accept" in message) == advised


def test_the_report_gives_this_fits_limit_and_calls_subjects_subjects(tmp_path):
    table = pd.DataFrame({"y": blobs([0.0, 6.0], 50), "who": np.arange(100) // 5})
    fit = checked_fit(bm.Mixture(2), table, bm.SVI(draws=100), groups="who", expect=["approximation"])
    fit.report(tmp_path / "panel.html")
    page = (tmp_path / "panel.html").read_text("utf-8")
    assert "at most 0.50" in page
    assert "2 classes from 20 subjects" in page
    assert "% of the subjects belong to their class" in page


def test_a_fit_that_is_not_finite_never_ranks_first():
    fit = checked_fit(bm.Mixture(2), blobs([0.0, 6.0], 50), bm.EM(starts=2))
    broken = concluded(fit, stats={"total_log_likelihood": np.full((1, 1), np.nan)})
    with pytest.warns(bm.FitWarning, match="'broken' has no BIC"):
        table = bm.compare({"broken": broken, "sound": fit})
    assert table["weight"].to_dict() == {"sound": 1, "broken": 0}


def test_too_few_subjects_are_called_subjects():
    table = pd.DataFrame({"y": [0.1, 0.4, 2.2, 2.9], "who": [0, 0, 1, 1]})
    with pytest.raises(bm.DataError, match=r"2 distinct subject\(s\)"):
        bm.fit(bm.Mixture(3), table, "em", groups="who")
