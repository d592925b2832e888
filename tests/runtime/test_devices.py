"""Rows shared among devices, chains as one vectorised computation, and float32."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import bayesmix as bm
from bayesmix.backends.xla import backend, lockstep
from bayesmix.density import blocks
from bayesmix.engines.starts.rounds import ROUND
from tests.conftest import ROOT
from tests.helpers import assert_same_posterior, blobs, checked_fit, kinds

MODEL, ROWS = bm.Mixture(2), blobs([[0, 0], [3, 2]], 400) * [1, 10] + np.repeat([0, 1], 400)[:, None]
ROWS = ROWS[250:]


@pytest.fixture(scope="module")
def posterior():
    return checked_fit(MODEL, ROWS)


def on_devices(check):
    """The number of devices is fixed once JAX has started, so the check runs in a new process."""
    code = "from tests import conftest; from tests.runtime import test_devices; "
    code += f"conftest.pytest_configure(None); test_devices.{check}()"
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


def mesh():
    return jax.make_mesh((3,), ("any name",))


def check_em():
    gappy = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.1, np.nan, ROWS)
    plain, sharded = (checked_fit(MODEL, gappy, bm.EM(tol=1e-14), mesh=own) for own in (None, mesh()))
    np.testing.assert_allclose(sharded.bic, plain.bic, rtol=1e-12)
    np.testing.assert_allclose(sharded.summary(), plain.summary(), rtol=1e-5)


def check_samplers():
    gappy = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.1, np.nan, ROWS)
    plain = checked_fit(MODEL, gappy)
    for engine in ("nuts", "gibbs"):
        assert_same_posterior(checked_fit(MODEL, gappy, engine, mesh=mesh()), plain)
    ours, theirs = checked_fit(MODEL, gappy, bm.SVI(batch_size=96), mesh=mesh()).summary(), plain.summary()
    assert (abs(ours["mean"] - theirs["mean"]) / theirs["sd"]).max() < 0.5
    assert checked_fit(bm.Mixture("auto"), ROWS, bm.Gibbs(draws=200), mesh=mesh()).n_clusters().idxmax() == 2


def check_own_program():
    from models.univariate_gaussian import DIMS, model

    data = {"y": ROWS[:, 0], "n_components": 2}
    plain, sharded = (checked_fit(bm.from_numpyro(model, dims=DIMS), data, "em", mesh=own) for own in (None, mesh()))
    np.testing.assert_allclose(sharded.bic, plain.bic, rtol=1e-8)


@pytest.mark.slow
def test_em_on_a_mesh_is_em_on_one_device():
    on_devices("check_em")


@pytest.mark.slow
@pytest.mark.parametrize("check", ["check_samplers", "check_own_program"])
def test_every_engine_runs_on_a_mesh(check):
    on_devices(check)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["nuts", "gibbs"])
def test_vectorised_chains_give_the_posterior_of_threaded_ones(posterior, engine, monkeypatch):
    sizes = []
    together = lockstep._together
    monkeypatch.setattr(lockstep, "_together", lambda work, calls: sizes.append(len(calls)) or together(work, calls))
    for module in (backend, blocks):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    fit = checked_fit(MODEL, ROWS, engine, backend="xla")
    assert {4, ROUND} <= set(sizes), "the chains, and a round of starts"
    assert_same_posterior(fit, posterior)
    assert fit.posterior.identical(checked_fit(MODEL, ROWS, engine, backend="xla").posterior)


@pytest.mark.slow
def test_float32_moves_em_by_far_less_than_a_posterior_sd(posterior):
    double, single = (checked_fit(MODEL, ROWS, "em", precision=own) for own in ("float64", "float32"))
    assert single.diagnostics.ok
    assert 0 < abs(single.bic - double.bic) < 0.01
    assert (abs(single.summary()["mean"] - double.summary()["mean"]) / posterior.summary()["sd"]).max() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["nuts", "gibbs"])
def test_float32_gives_the_same_posterior(posterior, engine):
    assert_same_posterior(checked_fit(MODEL, ROWS, engine, precision="float32"), posterior)


def test_float32_says_when_it_is_too_coarse():
    far = blobs([[0, 0], [3000, 3000]], 275)
    assert "precision" in kinds(
        checked_fit(MODEL, far, "em", precision="float32", expect=["precision", "twins", "unconverged"])
    )


@pytest.mark.parametrize("option", [{"mesh": 2}, {"precision": "half"}])
def test_bad_options_are_named(option):
    with pytest.raises(bm.ModelError, match=f"{next(iter(option))} must be"):
        bm.fit(MODEL, ROWS, **option)
