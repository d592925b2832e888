"""Components joined into clusters, against densities whose valleys are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, ndimage, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.analysis import merging
from tests.helpers import ANYTHING, blobs, checked_fit


def by_em(model, table, **options):
    return checked_fit(model, table, bm.EM(starts=8), expect=ANYTHING, **options)


@pytest.fixture(scope="module")
def skewed():
    lean = np.random.default_rng(0).lognormal(0, 0.6, (600, 2))
    table, z = np.r_[lean, blobs([[-8, 0], [-8, 6]], 150)], np.repeat([0, 1, 2], [600, 150, 150])
    return checked_fit(bm.Mixture(5), table, bm.EM(starts=8)), table, z


@pytest.fixture(scope="module")
def doubtful():
    """Two normals with a shallow valley, and a third far off."""
    y = np.random.default_rng(0).normal(np.repeat([0, 3.1, 20], 70))
    return checked_fit(bm.Mixture(3, bm.Gaussian("tied")), y), y


def test_overlap_is_the_integral_for_two_normals():
    rng, n = np.random.default_rng(0), 40_000
    joint = stats.norm.pdf(rng.normal(3 * rng.integers(2, size=n))[:, None], [0, 3])
    responsibilities = joint / joint.sum(1, keepdims=True)
    exact = integrate.quad(lambda y: 1 / (1 / stats.norm.pdf(y) + 1 / stats.norm.pdf(y, 3)), -10, 13)[0]
    assert merging.overlaps(responsibilities.T @ responsibilities)[0, 1] == pytest.approx(exact, abs=0.8 / np.sqrt(n))


def test_a_valley_is_as_deep_as_the_level_at_which_two_hills_part():
    """The ellipses cross at an angle, so that the straight line between them runs far below the saddle."""
    rng = np.random.default_rng(0)
    table = np.r_[rng.normal([0, 0], [3, 0.6], (500, 2)), rng.normal([4, 4], [0.6, 3], (500, 2))]
    fit = by_em(bm.Mixture(2), table)
    pi, mu, cov = (fit.posterior[name].to_numpy()[0, 0] for name in ("pi", "mu", "cov"))
    axis = np.linspace(-3, 7, 500)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1)
    heights = np.log(sum(p * stats.multivariate_normal(m, c).pdf(grid) for p, m, c in zip(pi, mu, cov, strict=True)))
    centres = tuple(np.searchsorted(axis, mu).T)
    depths = np.arange(0.01, 3, 0.01)
    joined = [np.ptp(ndimage.label(heights > heights[centres].min() - depth)[0][centres]) == 0 for depth in depths]
    assert fit.merge().steps["valley"].item() == pytest.approx(depths[np.argmax(joined)], abs=0.05)


def test_the_parts_of_a_skewed_cluster_are_joined_and_the_others_kept_apart(skewed):
    fit, table, z = skewed
    merged = fit.merge()
    assert (merged.n_clusters, merged.n_clusters_proba.to_dict()) == (3, {1: 0, 2: 0, 3: 1, 4: 0, 5: 0})
    assert merged.steps["one_cluster"].to_dict() == {4: True, 3: True, 2: False, 1: False}
    assert sorted(k for members in merged.members for k in members) == list(range(5))
    assert adjusted_rand_score(z, merged.labels) > 0.98
    np.testing.assert_allclose(merged.proba[:, 0], fit.predict_proba()[:, merged.members[0]].sum(1))
    np.testing.assert_allclose(fit.merge(data=table[:5]).proba, merged.proba[:5])
    assert [len(fit.merge(n).members) for n in (1, 2, 5)] == [1, 2, 5]
    for bad in 0, 6, 2.5:
        with pytest.raises(bm.ModelError, match="n_clusters"):
            fit.merge(bad)


def test_a_clusters_size_and_mean_have_the_errors_of_its_rows(skewed):
    fit, table, z = skewed
    summary, own, reach = fit.merge().summary(0.9), table[z == 0, 0], stats.norm.ppf(0.95)
    for name, mean, error in ("size", 2 / 3, np.sqrt(2 / 9 / 900)), ("x0", own.mean(), stats.sem(own)):
        found = summary.loc[0, name]
        assert found["mean"] == pytest.approx(mean, abs=error / 4)
        assert found["upper"] - found["lower"] == pytest.approx(2 * reach * error, rel=0.05)


def test_the_posterior_of_the_number_counts_the_valleys_of_the_draws(doubtful):
    fit, y = doubtful
    pi, mu, sigma = (fit.posterior[name].to_numpy().reshape(-1, 3, 1) for name in ("pi", "mu", "sigma"))
    grid = np.linspace(y[:70].mean(), y[70:140].mean(), 200)
    heights = np.log((pi * stats.norm.pdf(grid, mu, sigma)).sum(1))
    depth = heights[:, [0, -1]].min(1) - heights.min(1)
    members = fit.predict_proba().T[np.argsort(mu.mean(0).ravel())]
    shown = merging.chance_of_valley(y[:, None], *members[:2])
    expected = shown * np.mean(depth > merging.SHALLOW) + (1 - shown) * np.mean(depth > merging.DEEP)
    chances = fit.merge().n_clusters_proba
    assert 0.1 < expected < 0.9
    assert chances[3] == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(400))
    assert chances[2] + chances[3] == pytest.approx(1)


def test_assignments_add_up_the_draws_of_the_members(doubtful):
    fit, merged = doubtful[0], doubtful[0].merge(2)
    table, draws = merged.assignments(prob=0.8), fit.responsibilities().sel(component=merged.members[0])
    own = table[table["cluster"] == 0]
    assert len(own) == 140
    np.testing.assert_allclose(own["lower"], np.quantile(draws.sum("component")[..., own.index], 0.1, axis=(0, 1)))
    np.testing.assert_array_equal(table["cluster"], merged.labels)


def test_the_rows_tell_a_shallow_valley_from_the_ripples_of_a_flat_density():
    rng, model = np.random.default_rng(0), bm.Mixture(2, bm.Gaussian("tied"))
    flat, parted = by_em(model, rng.uniform(size=2000)), by_em(model, rng.normal(np.arange(2000) % 2 * 3.0))
    assert all(0.3 < fit.merge().steps["valley"].item() < merging.DEEP for fit in (flat, parted))
    assert (flat.merge().n_clusters, parted.merge().n_clusters) == (1, 2)


def test_a_broad_component_is_no_bridge_between_two_clusters():
    y = np.random.default_rng(0).normal(np.repeat([-4, 4, 0], 400), np.repeat([0.6, 0.6, 6], 400))
    assert by_em(bm.Mixture(3), y).merge().n_clusters == 2


def test_classes_stay_apart_that_differ_in_answers_or_that_the_user_told_apart():
    rng, z = np.random.default_rng(0), np.arange(600) % 2
    answers = pd.DataFrame(rng.random((600, 5)) < (0.3 + 0.4 * z)[:, None], columns=list("abcde"))
    size = rng.normal(z * 1.0)
    assert by_em(bm.Mixture(2), answers).merge().n_clusters == 2
    assert by_em(bm.Mixture(2), answers.assign(size=size)).merge().n_clusters == 2
    assert by_em(bm.Mixture(2), size, labels=np.where(np.arange(600) < 200, z, -1)).merge().n_clusters == 2
    lean = pd.DataFrame({"size": rng.lognormal(0, 0.6, 600), "coin": rng.random(600) < 0.5})
    assert by_em(bm.Mixture(2), lean).merge().n_clusters == 1


def test_clusters_are_printed_and_plotted_as_components_are(skewed):
    merged = skewed[0].merge()
    assert repr(merged).startswith("3 clusters.\n\nPoint estimates.")
    assert "cluster 2" in merged._repr_html_()
    for plot in bm.plot.clusters, bm.plot.profiles, bm.plot.assignments:
        names = [text.get_text()[:9] for text in plot(merged).get_legend().get_texts()]
        assert [name for name in names if name.startswith("c")] == ["cluster 0", "cluster 1", "cluster 2"]
    assert [bar.get_height() for bar in bm.plot.n_clusters(merged).patches] == [0, 0, 1, 0, 0]
    with pytest.raises(bm.ModelError, match="give it the fit"):
        bm.plot.trace(merged)


@pytest.mark.parametrize("k", [6, 8])
def test_the_four_clusters_of_baudry(reference, k):
    table = pd.read_csv(reference / "baudry_ex41.csv")
    merged = checked_fit(bm.Mixture(k), table, bm.EM(starts=8), expect=["search"]).merge()
    np.testing.assert_allclose(np.bincount(merged.labels), [228, 132, 122, 118], atol=4)  # those of mclust's clustCombi
