"""Relabelling, and the right message for each way that a mixture goes wrong."""

import numpy as np
import pytest

import bayesmix as bm
from tests.helpers import blobs, concluded, kinds, quiet_fit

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


def test_chains_start_in_rival_modes_and_are_not_merged():
    noise = blobs([[0, 0]], 20)
    symmetric = np.concatenate([noise, noise[:, ::-1]])
    with pytest.warns(bm.FitWarning, match="different modes"):
        fit = bm.fit(
            bm.Mixture(2, bm.Gaussian("tied")), np.concatenate([symmetric + c for c in CORNERS]), progress=False
        )
    assert not fit.diagnostics.ok
    assert fit.diagnostics.max_rhat > 1.5
    np.testing.assert_allclose(fit.diagnostics.optima["mass"][:2], 0.5, atol=0.05)
    assert list(fit.diagnostics.optima["chains"][:2]) == [2, 2]


@pytest.mark.parametrize("engine", ["em", "nuts"])
def test_a_rival_that_loses_by_luck_is_flagged(engine):
    fit = quiet_fit(bm.Mixture(2, bm.Gaussian("tied")), blobs(CORNERS, 40), engine)
    assert kinds(fit) & {"rivals", "modes"}
    assert not fit.diagnostics.ok
    assert fit.diagnostics.optima["rows_moved"][1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("engine", ["em", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_component_on_one_value_is_named(engine):
    fit = quiet_fit(bm.Mixture(2), TIED, engine)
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
    assert "twins" in kinds(quiet_fit(bm.Mixture(6), y, engine))


@pytest.mark.parametrize("engine", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_sparse_prior_leaves_one_component(engine):
    fit = quiet_fit(bm.Mixture(15, weights=bm.Dirichlet(0.01)), blobs([0.0], 100), engine)
    assert all(np.isfinite(values).all() for values in fit.posterior.values())
    assert fit.n_clusters().idxmax() == 1
    assert "empty" in kinds(fit)


def test_too_few_draws_read_as_poor_mixing(penguins):
    assert kinds(quiet_fit(bm.Mixture(3), penguins, bm.NUTS(draws=20))) == {"mixing"}
