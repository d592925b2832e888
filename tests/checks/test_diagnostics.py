"""Relabelling, and the right message for each way that a mixture goes wrong."""

import numpy as np
import pytest

import bayesmix as bm
from tests.helpers import blobs, checked_fit, concluded, kinds

CORNERS = [[-3, -3], [-3, 3], [3, -3], [3, 3]]
TIED = np.r_[np.full(10, 2.0), blobs([0.0], 14).round(2), 40.0]


def test_shuffled_labels_are_mended_and_called_harmless():
    """Two groups share their first coordinate, so ordering by it would fail."""
    y = np.r_[blobs([[0, 0]], 130, seed=1), blobs([[0, 7]], 100, seed=2), blobs([[7, 0]], 70, seed=3)]
    fit = bm.fit(bm.Mixture(3), y, progress=False)
    order = np.random.default_rng(0).permuted(np.tile(np.arange(3), (4, 1000, 1)), axis=2)
    chain, draw, _ = np.indices(order.shape)
    params = {name: v if name == "scale" else v[chain, draw, order] for name, v in fit.record.draws.params.items()}
    mended = concluded(fit, params=params)
    np.testing.assert_allclose(mended.posterior["mu"], fit.posterior["mu"])
    np.testing.assert_allclose(mended.score_samples(), fit.score_samples())
    np.testing.assert_allclose(mended.coclustering(), fit.coclustering(), atol=1e-6)
    assert kinds(mended) == {"swapped"}
    assert mended.diagnostics.ok


@pytest.mark.slow
def test_chains_start_in_rival_modes_which_get_equal_shares_by_symmetry():
    noise = blobs([[0, 0]], 20)
    symmetric = np.concatenate([noise, noise[:, ::-1]])
    fit = checked_fit(bm.Mixture(2, bm.Gaussian("tied")), np.concatenate([symmetric + c for c in CORNERS]))
    optima = fit.diagnostics.optima
    assert fit.diagnostics.ok and "modes" in kinds(fit)
    np.testing.assert_allclose(optima["mass"][:2], 0.5, atol=4 * optima["mass_se"][0])
    assert optima["chains"][:2].min() >= 2


@pytest.mark.parametrize("engine", ["em", "nuts"])
def test_a_rival_with_real_mass_is_pooled_or_flagged(engine):
    fit = checked_fit(bm.Mixture(2, bm.Gaussian("tied")), blobs(CORNERS, 40), engine, expect=["rivals"])
    assert {"em": "rivals", "nuts": "modes"}[engine] in kinds(fit)
    assert fit.diagnostics.ok == (engine == "nuts")
    assert fit.diagnostics.optima["rows_moved"][1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("engine", ["em", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_component_on_one_value_is_named(engine):
    fit = checked_fit(bm.Mixture(2), TIED, engine, expect=["collapsed", "divergences", "mixing"])
    assert np.isfinite(fit.summary()["mean"]).all()
    assert np.isfinite(fit.score_samples()).all()
    assert not fit.diagnostics.ok
    assert "collapsed" in kinds(fit)


def test_one_binary_column_identifies_nothing():
    with pytest.warns(bm.FitWarning, match="can't identify"):
        fit = bm.fit(bm.Mixture(2), np.arange(60) % 3 == 0, "em", progress=False)
    assert not fit.diagnostics.ok


@pytest.mark.parametrize("engine", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_spare_components_are_named(engine):
    y = np.random.default_rng(0).random((400, 6)) < np.repeat([[0.15], [0.85]], 200, axis=0)
    assert "twins" in kinds(checked_fit(bm.Mixture(6), y, engine, expect=["twins"]))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["gibbs", "nuts"])
def test_a_sparse_prior_leaves_one_component(engine):
    fit = checked_fit(
        bm.Mixture(15, weights=bm.Dirichlet(0.01)), blobs([0.0], 100), engine, expect=["depth", "divergences", "mixing"]
    )
    assert all(np.isfinite(values).all() for values in fit.posterior.values())
    assert fit.n_clusters().idxmax() == 1
    assert "empty" in kinds(fit)


def test_too_few_draws_read_as_poor_mixing(penguins):
    assert kinds(checked_fit(bm.Mixture(3), penguins, bm.NUTS(draws=20), expect=["mixing"])) == {"mixing"}
