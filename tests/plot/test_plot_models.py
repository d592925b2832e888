"""Plots of fits that are not plain Gaussians under NUTS: mixed tables, other families, users' own programs."""

import io
import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import sparse, stats

import bayesmix as bm
from bayesmix.data.rows import Rows
from bayesmix.plot.observed import representative
from tests.helpers import blobs, checked_fit

PRICE, CLASSES = r"US$ to \oops_$", ["$^$ café", "_펭귄"]


@pytest.fixture(scope="module")
def table():
    """Two named classes, a tenth of the cells blank, and names that are broken as mathematics."""
    rng, z = np.random.default_rng(0), np.repeat([0, 1], 60)
    frame = pd.DataFrame(blobs([[0, 0], [4, 3]], 60), [f"$_{n}^$" for n in range(120)], [PRICE, "größe"])
    frame["pet"] = np.array(["$^$", "cat", "dog"])[z + rng.integers(2, size=120)]
    frame["smokes"] = np.where(rng.random(120) < 0.2 + 0.6 * z, "yes", "no")
    return frame.mask(rng.random(frame.shape) < 0.1)


@pytest.fixture(scope="module")
def mixed_fit(table):
    return checked_fit(bm.Mixture(2), table, "em", labels=[CLASSES[0]] * 5 + [None] * 110 + [CLASSES[1]] * 5)


def own_program(y):
    pi = numpyro.sample("pi", dist.Dirichlet(np.full(2, 4.0)))
    centre = numpyro.sample("centre", dist.Normal(0, 10).expand([2]).to_event())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Logistic(centre[numpyro.sample("z", dist.Categorical(pi))], 1), obs=y)


@pytest.fixture(scope="module")
def program_fit():
    return checked_fit(bm.from_numpyro(own_program), {"y": blobs([-4, 4], 40, 1.8)}, "svi")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("density", [PRICE, "$^$", *CLASSES]),
        ("contours", [PRICE, "größe", *CLASSES]),
        ("surface", [PRICE]),
        ("clusters", [PRICE, *CLASSES]),
        ("assignments", CLASSES),
        ("coclustering", CLASSES),
        ("profiles", [PRICE, "pet = $^$", "smokes = yes"]),
        ("ppc", [PRICE, "$^$"]),
    ],
)
def test_a_mixed_table_with_gaps_is_drawn_under_its_own_names(mixed_fit, name, shown):
    figure = getattr(bm.plot, name)(mixed_fit).figure
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the machine may have no Korean font
        figure.savefig(io.BytesIO(), dpi=30)
    assert set(shown) <= {text.get_text() for text in figure.findobj(Text)}


def test_a_letter_that_the_default_font_lacks_comes_from_another():
    table = pd.DataFrame({"elpd_diff": [0, -3], "dse": [0, 1]}, ["plain", "ℊ ⨌ ⦀"])  # noqa: RUF001
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ax = bm.plot.comparison(table)
        ax.figure.savefig(io.BytesIO(), dpi=30)
    assert [len(text.get_fontfamily()) > 1 for text in ax.get_yticklabels()] == [False, True]


def test_levels_get_their_probabilities(mixed_fit):
    posterior = mixed_fit.posterior.squeeze(["chain", "draw"])
    probs = posterior["categorical.probs"].sel({"categorical.feature": "pet"})
    ax = bm.plot.profiles(mixed_fit, "pet")
    np.testing.assert_allclose([line.get_xdata() for line in ax.lines], probs, atol=1e-12)
    ax = bm.plot.density(mixed_fit, "pet")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), posterior["pi"].to_numpy() @ probs.to_numpy(), atol=1e-9)


def test_one_point_has_no_trace(mixed_fit):
    with pytest.raises(bm.ModelError, match="EM gives one point"):
        bm.plot.trace(mixed_fit)


def test_density_follows_each_components_own_family_and_support():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(-2, 1, 80), rng.lognormal(1, 0.4, 80)]
    fit = checked_fit(bm.Mixture(2, [bm.Gaussian(), bm.LogNormal()]), y, "em")
    values = {name: variable.to_numpy().ravel() for name, variable in fit.posterior.items()}
    _, (x, normal), (_, skewed) = (line.get_data() for line in bm.plot.density(fit).lines)
    expected = stats.lognorm.pdf(x, values["lognormal.sdlog"], scale=np.exp(values["lognormal.meanlog"]))
    np.testing.assert_allclose(skewed, values["pi"][1] * expected, atol=1e-9)
    expected = stats.norm.pdf(x, values["gaussian.mu"], values["gaussian.sigma"])
    np.testing.assert_allclose(normal, values["pi"][0] * expected, atol=1e-9)


def test_images_are_the_means_of_a_sparse_table_under_their_weights():
    bar = np.tile([0.95, 0.05, 0.05, 0.05], (4, 1))
    pixels = np.random.default_rng(0).random((80, 16)) < np.repeat([bar.ravel(), bar.T.ravel()], [60, 20], axis=0)
    fit = checked_fit(bm.Mixture(2, bm.Bernoulli()), sparse.csr_array(pixels), "em")
    panels, weights = bm.plot.images(fit).child_axes, fit.posterior["pi"].to_numpy().ravel()
    assert [panel.get_title() for panel in panels] == [f"{k}: {pi:.1%}" for k, pi in enumerate(weights)]
    np.testing.assert_array_equal([panel.images[0].get_array() > 0.5 for panel in panels], [bar > 0.5, bar.T > 0.5])
    assert bm.plot.images(fit, (2, 8)).child_axes[0].images[0].get_array().shape == (2, 8)


def test_a_programs_density_and_profile_come_from_the_program(program_fit):
    x, total = bm.plot.density(program_fit).lines[0].get_data()
    pi, centre = (program_fit.posterior[name].to_numpy()[0] for name in ("pi", "centre"))
    np.testing.assert_allclose(total, (pi * stats.logistic.pdf(x[:, None, None], centre)).sum(2).mean(1), atol=0.003)
    means = [line.get_xdata()[0] for line in bm.plot.profiles(program_fit).lines]
    np.testing.assert_allclose(means, centre.mean(0))
    assert bm.plot.trace(program_fit).child_axes[-1].get_title().endswith("relabelled")
    assert bm.plot.ppc(program_fit).get_xlabel() == "y"


def test_elbo_shows_every_step(program_fit):
    np.testing.assert_array_equal(bm.plot.elbo(program_fit).lines[0].get_ydata(), program_fit.record.draws.elbo)


def test_rows_are_drawn_in_proportion_to_their_weights():
    rows = Rows({}, np.array([0.0, 3, 1, 2]), np.zeros(4), pd.RangeIndex(4))
    np.testing.assert_array_equal(representative(rows, 100), [1, 1, 1, 2, 3, 3])
    heavy = Rows({}, 1000 * rows.weight, rows.label, rows.index)
    np.testing.assert_allclose(np.bincount(representative(heavy, 60)), [0, 30, 10, 20], atol=1)
