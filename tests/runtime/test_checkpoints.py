"""A run that is stopped goes on to the draws of an unbroken one."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import bayesmix as bm
from bayesmix.runtime.checkpoint import Journal
from tests.conftest import ROOT
from tests.helpers import checked_fit

MODEL, GEYSER = bm.Mixture(2), bm.datasets.faithful()
ENGINES = {"nuts": bm.NUTS(draws=500), "gibbs": bm.Gibbs(draws=500), "svi": bm.SVI()}


def run_until_killed(engine, path):
    keep, calls = Journal.step, iter(range(5))

    def step(*args):
        if next(calls, None) is None:
            signal.raise_signal(signal.SIGKILL)
        return keep(*args)

    Journal.step = step
    checked_fit(MODEL, GEYSER, ENGINES[engine], checkpoint=path)


def n_steps(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM steps").fetchone()[0]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["nuts", *(name for name in ("gibbs", "svi"))])
def test_a_killed_run_resumes_to_identical_draws(engine, tmp_path, monkeypatch):
    path, unbroken = tmp_path / "run.checkpoint", checked_fit(MODEL, GEYSER, ENGINES[engine])
    code = (
        "from tests import conftest; from tests.runtime import test_checkpoints as t; conftest.pytest_configure(None); "
    )
    killed = subprocess.run([sys.executable, "-c", f"{code} t.run_until_killed({engine!r}, {str(path)!r})"], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    n_kept, computed, keep = n_steps(path), [], Journal.step
    monkeypatch.setattr(
        Journal, "step", lambda self, name, work, like: keep(self, name, lambda: computed.append(1) or work(), like)
    )
    assert checked_fit(MODEL, GEYSER, ENGINES[engine], checkpoint=path).posterior.identical(unbroken.posterior)
    assert 0 < len(computed) == n_steps(path) - n_kept < n_steps(path)


def test_the_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.checkpoint"
    checked_fit(MODEL, GEYSER, "em", checkpoint=path)
    before, changed = path.read_bytes(), GEYSER.copy()
    changed.iloc[100, 0] += 0.001
    other_prior = bm.Mixture(2, weights=bm.Dirichlet(2))
    for model, data, seed in ((MODEL, changed, 0), (MODEL, GEYSER, 1), (other_prior, GEYSER, 0)):
        with pytest.raises(bm.ModelError, match="checkpoint of other data"):
            checked_fit(model, data, "em", seed=seed, checkpoint=path)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (path := tmp_path / "thesis.txt").write_text("Chapter one")
    with pytest.raises(bm.ModelError, match="can't be a checkpoint"):
        checked_fit(MODEL, GEYSER, "em", checkpoint=path)
    assert path.read_text() == "Chapter one"
