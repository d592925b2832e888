"""Plots of regressions, gates and repeated measures."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import bayesmix as bm
from bayesmix.plot.style import colour
from tests.helpers import checked_fit


@pytest.fixture(scope="module")
def visits():
    """Forty subjects with one to four visits, out of order. Class depends on the site, and shows in pain and pulse."""
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(40), 1 + np.arange(40) % 4)
    north = rng.random(40) < 0.5
    z = (rng.random(40) < 0.2 + 0.4 * north)[subject]
    week = rng.uniform(0, 5, len(subject))
    table = pd.DataFrame({"subject": subject, "site": np.where(north, "north", "south")[subject], "week": week})
    table["pain"] = rng.normal(np.where(z, 6, 5 - week), 0.4)
    table["pulse"] = rng.normal(60 + 20 * z, 4)
    return table.sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def fit(visits):
    family = bm.Columns({"pain": bm.Regression("pain ~ week"), "pulse": bm.Gaussian()})
    return checked_fit(bm.Mixture(2, family, weights=bm.Gated("~ site")), visits, "em", groups="subject")


def estimate(fit, name):
    return fit.posterior[name].to_numpy()[0, 0]


def test_curves_are_the_regression_lines_between_their_predictive_limits(fit):
    lines = bm.plot.curves(fit).lines
    for k, (intercept, slope) in enumerate(estimate(fit, "pain.coef")):
        week, mean = lines[k].get_data()
        np.testing.assert_allclose(mean, intercept + slope * week, atol=1e-9)
        limits = stats.norm.interval(0.89, mean, estimate(fit, "pain.sigma")[k])
        np.testing.assert_allclose([line.get_ydata() for line in lines[2 + 2 * k : 4 + 2 * k]], limits, atol=1e-6)


def test_class_probability_is_the_softmax_of_the_gate_at_each_level(fit):
    ax = bm.plot.class_probability(fit)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["north", "south"]
    expected = softmax(estimate(fit, "gate") @ [[1, 1], [0, 1]], axis=0)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected)


def test_a_trajectory_joins_one_subjects_visits_in_order_and_in_its_colour(fit, visits):
    paths = bm.plot.trajectories(fit).child_axes[0].collections[0]
    subjects = visits.sort_values("week").groupby("subject")
    for name, path in zip(fit.assignments().index, paths.get_segments(), strict=True):
        np.testing.assert_allclose(path, subjects.get_group(name)[["week", "pain"]])
    np.testing.assert_allclose(paths.get_colors()[:, :3], fit.predict_proba() @ colour(range(2)), atol=1e-9)
    assert bm.plot.trajectories(fit, response="pulse").get_xlabel() == "measurement"


def test_density_under_a_gate_weights_components_by_their_share_of_all_rows(fit):
    x, total = bm.plot.density(fit, "pulse").lines[0].get_data()
    each = stats.norm.pdf(x, estimate(fit, "pulse.mu"), estimate(fit, "pulse.sigma"))
    np.testing.assert_allclose(total, estimate(fit, "pi") @ each, atol=1e-9)


def test_the_other_plots_show_each_measurement_once(fit, visits):
    ax = bm.plot.clusters(fit, ["week", "pain"])
    shown = np.vstack([np.ma.compress_rows(dots.get_offsets()) for dots in ax.collections])
    np.testing.assert_allclose(shown[np.argsort(shown[:, 0])], visits.sort_values("week")[["week", "pain"]])
    heights, edges, _ = bm.plot.ppc(fit, "pain").patches[0].get_data()
    np.testing.assert_allclose(heights, np.histogram(visits["pain"], edges, density=True)[0])
    names = [text.get_text() for panel in bm.plot.profiles(fit).child_axes for text in panel.get_yticklabels()]
    assert names == ["pain.coef[Intercept]", "pain.coef[week]", "pulse"]  # as in the table
    ax = bm.plot.assignments(fit)
    ax.figure.savefig(io.BytesIO(), dpi=30)
    assert ax.get_ylabel() == "subject"


def test_refusals_name_the_plot_or_option_to_use(fit, penguins_fit):
    for call, message in [
        (lambda: bm.plot.density(fit, "pain"), "plot.curves"),
        (lambda: bm.plot.curves(fit, "site"), "'week'"),
        (lambda: bm.plot.curves(penguins_fit), "bm.Regression"),
        (lambda: bm.plot.class_probability(penguins_fit), "bm.Gated"),
        (lambda: bm.plot.trajectories(penguins_fit), "groups="),
    ]:
        with pytest.raises(bm.ModelError, match=message):
            call()
    assert not plt.get_fignums()
