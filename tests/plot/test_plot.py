"""What the plots draw, read back from the artists and held against outside formulas."""

from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy import stats

import bayesmix as bm
from bayesmix.plot.style import colour
from tests.helpers import altered, checked_fit


def stacked(fit, name):
    return fit.posterior[name].stack(sample=("chain", "draw")).transpose("sample", ...).to_numpy()


def drawn(ax, kind):
    return [collection for collection in ax.collections if isinstance(collection, kind)]


@pytest.mark.parametrize(
    "name", ["density", "contours", "clusters", "assignments", "coclustering", "profiles", "ppc", "trace", "n_clusters"]
)
def test_a_plot_stays_on_the_given_axes_and_leaves_settings_alone(penguins_fit, name):
    settings, figure = dict(matplotlib.rcParams), Figure(layout="constrained")
    ax, neighbour = figure.subplots(1, 2)
    assert getattr(bm.plot, name)(penguins_fit, ax=ax) is ax
    figure.draw_without_rendering()
    assert any(panel.has_data() for panel in (ax, *ax.child_axes))
    assert not neighbour.has_data()
    assert not plt.get_fignums()
    assert dict(matplotlib.rcParams) == settings


def test_density_is_the_marginal_of_the_mixture_inside_its_band(penguins_fit):
    ax = bm.plot.density(penguins_fit, "flipper_length_mm")
    (x, total), *components = (line.get_data() for line in ax.lines)
    pi, mu, sigma = (stacked(penguins_fit, name)[::4] for name in ("pi", "mu", "sigma"))
    exact = pi * stats.norm.pdf(x[:, None, None], mu[..., 2], sigma[..., 2])
    # The plot averages 400 draws, and the density's posterior sd is under a tenth of its peak.
    np.testing.assert_allclose([y for _, y in components], exact.mean(1).T, atol=0.02 * total.max())
    np.testing.assert_allclose(sum(y for _, y in components), total)
    band = drawn(ax, PolyCollection)[0].get_paths()[0]
    assert band.contains_points(np.column_stack([x, total])[30:-30]).all()


def test_contours_enclose_the_stated_mass_of_each_component(penguins_fit):
    ax = bm.plot.contours(penguins_fit, ["bill_length_mm", "body_mass_g"])
    rows = penguins_fit.sample(6000)[["bill_length_mm", "body_mass_g"]]
    for k, lines in enumerate(own for own in drawn(ax, ContourSet) if not own.filled):
        inside = [path.contains_points(rows.loc[k]).mean() for path in lines.get_paths()]
        np.testing.assert_allclose(inside, [0.95, 0.8, 0.5], atol=0.05)
    assert k == 2


def test_surface_is_as_high_as_the_density(penguins_fit):
    ax = bm.plot.surface(penguins_fit)
    pi, mu, cov = (stacked(penguins_fit, name).mean(0) for name in ("pi", "mu", "cov"))
    peak = max(pi[k] * stats.multivariate_normal.pdf(mu[k, :2], mu[k, :2], cov[k, :2, :2]) for k in range(3))
    assert ax.zz_dataLim.intervalx[1] == pytest.approx(peak, rel=0.1)
    with pytest.raises(bm.ModelError, match="3d"):
        bm.plot.surface(penguins_fit, ax=Figure().add_subplot())


@pytest.mark.parametrize("soft", [False, True])
def test_each_row_has_the_colour_of_its_components(penguins_fit, penguins, soft):
    ax = bm.plot.clusters(penguins_fit, [0, 1], soft=soft)
    shown = np.vstack([np.c_[dots.get_offsets(), dots.get_facecolors()[:, :3]] for dots in drawn(ax, PathCollection)])
    shares = penguins_fit.predict_proba() if soft else np.eye(3)[penguins_fit.predict()]
    expected = np.c_[penguins.iloc[:, :2], shares @ colour(range(3))]
    np.testing.assert_allclose(*(rows[np.lexsort(rows.round(6).T[::-1])] for rows in (shown, expected)), atol=1e-6)


def test_ellipses_lie_two_standard_deviations_out_in_every_pair(penguins_fit):
    ax = bm.plot.clusters(penguins_fit)
    mu, cov = (stacked(penguins_fit, name).mean(0) for name in ("mu", "cov"))
    for panel, pair in zip(ax.child_axes, ([0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]), strict=True):
        assert [len(lines.get_segments()) for lines in drawn(panel, LineCollection)] == [20] * 3
        for k, line in enumerate(panel.lines):
            offset = line.get_xydata() - mu[k, pair]
            np.testing.assert_allclose((offset @ np.linalg.inv(cov[k][np.ix_(pair, pair)]) * offset).sum(1), 4)
            assert Path(line.get_xydata()).contains_point(mu[k, pair])
            np.testing.assert_array_equal(line.get_color(), colour(k))


def test_assignments_shows_the_least_certain_rows_with_their_intervals(penguins_fit):
    ax = bm.plot.assignments(penguins_fit, most=5, prob=0.5)
    table = penguins_fit.assignments(prob=0.5).sort_values("probability").head(5)
    assert [text.get_text() for text in ax.get_yticklabels()] == list(map(str, table.index))
    segments = sorted((s for lines in drawn(ax, LineCollection) for s in lines.get_segments()), key=lambda s: s[0, 1])
    np.testing.assert_allclose(np.array(segments)[..., 0], table[["lower", "upper"]])


def test_coclustering_is_ordered_into_blocks(penguins_fit):
    matrix = np.asarray(bm.plot.coclustering(penguins_fit).images[0].get_array())
    component = np.sort(penguins_fit.predict())
    together = component[:, None] == component
    assert matrix[together].mean() > 0.95
    assert matrix[~together].mean() < 0.02


def test_profiles_are_standardised_means_and_keep_the_columns_that_differ_most(penguins_fit, penguins):
    expected = (stacked(penguins_fit, "mu").mean(0) - penguins.mean().to_numpy()) / penguins.std(ddof=0).to_numpy()
    ax = bm.plot.profiles(penguins_fit)
    np.testing.assert_allclose([line.get_xdata() for line in ax.lines[:3]], expected, atol=0.02)
    (kept,) = bm.plot.profiles(penguins_fit, most=1).get_yticklabels()
    assert kept.get_text() == penguins.columns[np.ptp(expected, axis=0).argmax()]


def test_trace_shows_swapped_labels_before_and_none_after(penguins_fit):
    order = np.array([1, 2, 0])
    params = {name: values.copy() for name, values in penguins_fit.record.draws.params.items()}
    for name in ("log_pi", "mu", "precision_factor"):
        params[name][1] = params[name][1][:, order]
    permutation = penguins_fit.record.permutation.reshape(*penguins_fit.record.draws.shape, 3).copy()
    permutation[1] = np.argsort(order)[permutation[1]]
    swapped = altered(
        penguins_fit, draws=replace(penguins_fit.record.draws, params=params), permutation=permutation.reshape(-1, 3)
    )

    def disagreement(panel):
        means = [line.get_ydata().mean() for line in panel.lines if len(line.get_ydata()) > 2]
        return np.ptp(np.reshape(means, (-1, 3)), axis=0).max()

    before, after = bm.plot.trace(swapped, "pi").child_axes
    assert disagreement(before) > 0.1
    assert disagreement(after) < 0.02


def test_ppc_passes_a_good_model_and_exposes_a_poor_one(penguins_fit, penguins):
    def share_covered(fit):
        ax = bm.plot.ppc(fit, "flipper_length_mm")
        heights = ax.patches[0].get_data().values
        lower, upper = np.array(drawn(ax, LineCollection)[0].get_segments())[..., 1].T
        return ((lower <= heights) & (heights <= upper)).mean()

    assert share_covered(penguins_fit) > 0.8
    assert share_covered(checked_fit(bm.Mixture(1), penguins["flipper_length_mm"], "em")) < 0.65


def test_n_clusters_shows_the_posterior_beside_its_prior(penguins_fit):
    ax = bm.plot.n_clusters(penguins_fit)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], penguins_fit.n_clusters())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), penguins_fit.n_clusters(prior=True))


def test_comparison_draws_the_differences_and_rings_the_recommendation():
    table = pd.DataFrame(
        {"elpd_diff": [0, -1.5, -40], "dse": [0, 2, 9], "recommended": [False, True, False]}, [4, 3, 2]
    )
    ax = bm.plot.comparison(table)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["4", "3", "2"]
    np.testing.assert_allclose(drawn(ax, LineCollection)[0].get_segments()[2], [[-49, 2], [-31, 2]])
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[-1.5, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: bm.plot.density(fit, "beak"), "no column 'beak'.*'bill_length_mm'"),
        (lambda fit: bm.plot.clusters(fit, []), "empty"),
        (lambda fit: bm.plot.contours(fit, [0, 1, 2]), "two continuous columns"),
        (lambda fit: bm.plot.images(fit), "shape="),
        (lambda fit: bm.plot.elbo(fit), 'engine="svi"'),
        (lambda fit: bm.plot.trace(fit, "mean"), "'mu'"),
        (lambda fit: bm.plot.profiles(fit, prob=89), "prob"),
        (lambda fit: bm.plot.comparison(fit), "bm.compare"),
        (lambda fit: bm.plot.clusters(fit.model), "result of bm.fit"),
        (lambda fit: bm.plot.clusters(fit, ax=Figure().subplots(2)), "one matplotlib Axes"),
    ],
)
def test_a_refusal_gives_the_remedy_and_opens_no_figure(penguins_fit, call, message):
    with pytest.raises(bm.BayesmixError, match=message):
        call(penguins_fit)
    assert not plt.get_fignums()
