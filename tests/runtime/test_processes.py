"""Two real processes, each with its own uneven share of the rows."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.conftest import ROOT
from tests.helpers import assert_same_posterior, checked_fit
from tests.runtime.worker import ENGINES, MODEL, SHARES, TABLE

PATIENCE = 400  # seconds, after which a process counts as hung


@contextmanager
def workers(folder, *jobs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = [sys.executable, "-m", "tests.runtime.worker", str(free.getsockname()[1])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": ROOT}
    with (
        subprocess.Popen([*command, "0", folder, *jobs], **pipes) as first,
        subprocess.Popen([*command, "1", folder, *jobs], **pipes) as second,
    ):
        try:
            yield first, second
        finally:
            first.kill()
            second.kill()


def finish(folder, *jobs):
    with workers(folder, *jobs) as processes:
        for process in processes:
            output = process.communicate(timeout=PATIENCE)[0]
            assert process.returncode == 0, output[-3000:]
    return folder


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return finish(tmp_path_factory.mktemp("processes"), "refuse", "em")


@pytest.mark.slow
def test_likelihood_and_em_are_those_of_one_process(results):
    alone = checked_fit(MODEL, TABLE, ENGINES["em"])
    for number, share in enumerate(SHARES):
        shared = bm.load(results / f"em-{number}.nc")
        log_likelihood = shared.record.draws.stats["total_log_likelihood"].item()
        assert log_likelihood == pytest.approx(shared.score_samples(TABLE).sum(), rel=1e-13)
        assert shared.bic == pytest.approx(alone.bic, rel=1e-12)
        np.testing.assert_allclose(shared.summary()["mean"], alone.summary()["mean"], atol=1e-6)
        # The curvature is that of a sample, of which a component has some 4,000 rows: an error of 2% in an sd.
        np.testing.assert_allclose(shared.summary()["sd"], alone.summary()["sd"], rtol=0.06)
        own = pd.read_parquet(results / f"em-{number}.parquet")
        pd.testing.assert_frame_equal(own, alone.assignments()[share], atol=1e-5)


@pytest.mark.slow
def test_the_nuts_posterior_is_that_of_one_process(tmp_path):
    finish(tmp_path, "nuts")
    first, second = (bm.load(tmp_path / f"nuts-{number}.nc") for number in range(2))
    assert first.posterior.identical(second.posterior)
    assert_same_posterior(first, checked_fit(MODEL, TABLE, ENGINES["nuts"]))


def test_bad_input_in_one_process_is_an_error_in_both(results):
    assert "Process 1 can't go on: There is no file" in (results / "refuse-0.txt").read_text()
    assert "There is no file" in (results / "refuse-1.txt").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("victim", [1, 0])
def test_when_one_is_killed_the_other_stops_with_an_error(victim, tmp_path):
    with workers(tmp_path, "endless") as processes:
        assert any(line.startswith("Sampling") for line in processes[victim].stdout)
        processes[victim].kill()
        processes[1 - victim].communicate(timeout=PATIENCE)
        assert processes[1 - victim].returncode not in (0, None)


@pytest.mark.slow
def test_gibbs_and_svi_are_those_of_one_process(tmp_path):
    finish(tmp_path, "gibbs", "svi")
    alone = checked_fit(MODEL, TABLE)
    assert_same_posterior(bm.load(tmp_path / "gibbs-0.nc"), alone)
    ours, theirs = bm.load(tmp_path / "svi-1.nc").summary(), alone.summary()
    assert (abs(ours["mean"] - theirs["mean"]) / theirs["sd"]).max() < 0.5


@pytest.mark.slow
def test_streams_are_those_of_one_process(tmp_path):
    finish(tmp_path, "stream")
    twice = checked_fit(MODEL, pd.concat([TABLE, TABLE]), ENGINES["em"])
    assert bm.load(tmp_path / "stream-1.nc").bic == pytest.approx(twice.bic, abs=1e-4)
