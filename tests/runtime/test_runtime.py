"""The process keeps within its own limits, and is quiet in a log file."""

import gc
import multiprocessing
import re
import sys
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

import bayesmix as bm
from bayesmix.backends.xla import compiled
from bayesmix.runtime import Progress, cgroups, computing, progress, tasks
from bayesmix.runtime.memory import memory_bytes
from tests.conftest import ROOT
from tests.helpers import blobs, checked_fit

MAPS = Path("/proc/self/maps")
CONTAINERS = {  # each allows 300 MB and 2.5 cores
    "version 2": ("0::/", {"memory.max": "300000000", "cpu.max": "250000 100000"}),
    "version 2, limited above": (
        "0::/job/step",
        {
            "job/memory.max": "300000000",
            "job/step/memory.max": "max",
            "job/cpu.max": "250000 100000",
            "job/step/cpu.max": "400000 100000",
        },
    ),
    "version 1": (
        "5:memory:/job\n4:cpu,cpuacct:/job",
        {
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/job/memory.limit_in_bytes": "300000000",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/job/cpu.cfs_quota_us": "250000",
            "cpu/job/cpu.cfs_period_us": "100000",
        },
    ),
    "version 1, with only its own group mounted": (
        "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc",
        {
            "memory/memory.limit_in_bytes": "300000000",
            "cpu/cpu.cfs_quota_us": "250000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ),
}
UNLIMITED = {
    "no limit": ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}),
    "no control groups, as on Windows": (None, {}),
}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts the process in made-up control groups, on a host with 64 cores."""

    def enter(membership, files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")
        if membership:
            (tmp_path / "membership").write_text(membership + "\n")
        monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
        monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(tasks.os, "sched_getaffinity", lambda _: range(64), raising=False)

    return enter


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_containers_limits_replace_the_hosts(name, container):
    container(*CONTAINERS[name])
    assert (memory_bytes(), tasks.n_cores()) == (300_000_000, 3)


@pytest.mark.parametrize("name", UNLIMITED)
def test_without_limits_the_hosts_figures_hold(name, container):
    container(*UNLIMITED[name])
    assert (memory_bytes(), tasks.n_cores()) == (psutil.virtual_memory().total, 64)


def test_a_fit_too_large_for_its_container_is_refused(container):
    container(*CONTAINERS["version 2"])
    with pytest.raises(bm.TooLargeError, match=r"0\.[12] GB is the most"):
        bm.fit(bm.Mixture(2), blobs([0.0, 6.0], 50), bm.NUTS(draws=1_000_000), progress=False)


def n_maps():
    gc.collect()
    return len(MAPS.read_text().splitlines())


def test_a_compiled_function_keeps_code_for_a_bounded_number_of_shapes(monkeypatch):
    monkeypatch.setattr(compiled, "MAX_SHAPES", 3)
    function, counts = compiled.Compiled(lambda x: jax.numpy.sin(x).sum(), light=True), []
    for size in range(2, 22):
        assert function(np.ones(size, np.float32)) == pytest.approx(size * np.sin(1), rel=1e-5)
        counts.append(function._jitted._cache_size())
    assert max(counts) == 4


def maps_and_memory():
    maps, memory = [], []
    for n_columns in range(1, 31):
        checked_fit(
            bm.Mixture(2, bm.Gaussian("diag")), blobs([[0] * n_columns, [6] * n_columns], 40), "em", backend="xla"
        )
        maps.append(n_maps())
        memory.append(psutil.Process().memory_info().rss)
    return maps, memory


@pytest.mark.slow
@pytest.mark.skipif(not MAPS.exists(), reason="only Linux lists a process's memory maps")
def test_memory_and_maps_level_off_over_many_model_shapes():
    with multiprocessing.get_context("spawn").Pool(1) as fresh:  # this process holds the code of earlier tests
        measured = fresh.apply(maps_and_memory)
    for used in measured:
        at_first = (used[7] - used[1]) / 6  # for each shape, before any code is dropped
        assert max(used[15:]) - max(used[:15]) < 15 * at_first / 3


def test_threads_that_factorise_large_batches_all_finish():
    """Under jaxlib 0.10 they would wait for each other for ever."""
    roots = np.random.default_rng(0).normal(size=(2, 5, 60, 60))
    matrices = roots @ roots.swapaxes(-1, -2) + np.eye(60)

    def factorise(matrices):
        root = jax.numpy.linalg.cholesky(matrices)
        return root, jax.scipy.linalg.solve_triangular(root, matrices, lower=True), jax.numpy.linalg.inv(matrices)

    function = compiled.Compiled(factorise)
    with computing():
        root, solved, inverse = tasks.map_tasks(function, [matrices] * 100)[-1]
    np.testing.assert_allclose(root, np.linalg.cholesky(matrices), atol=1e-9)
    np.testing.assert_allclose(solved, root.swapaxes(-1, -2), atol=1e-9)
    np.testing.assert_allclose(inverse, np.linalg.inv(matrices), atol=1e-9)


@pytest.mark.parametrize("engine", [bm.EM(starts=4), bm.Gibbs(draws=500)], ids=["em", "gibbs"])
def test_progress_in_a_file_is_a_few_lines(engine, capfd, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    bm.fit(bm.Mixture(2), blobs([0.0, 6.0], 50), engine)
    written = capfd.readouterr()
    assert not written.out
    assert "\r" not in written.err
    assert 1 <= len(written.err.splitlines()) <= 10


@pytest.mark.parametrize("terminal", [False, True], ids=["file", "terminal"])
def test_progress_only_advances_when_work_is_added(terminal, capsys, monkeypatch):
    """A stage of 20 minutes, in which every fifth step finds three more."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(progress, "_can_redraw", lambda: terminal)
    with Progress(True) as bar:
        bar.stage("Sampling", 500)
        for step in range(1200):
            clock.now += 1
            bar.extend(0 if step % 5 else 3)
            bar.advance()
            if terminal:
                bar._bar.refresh()
    shown = [int(percent) for percent in re.findall(r"(\d+)%", capsys.readouterr().err)]
    assert shown == sorted(shown)
    assert 5 <= len(list(groupby(shown))) <= (101 if terminal else 6)


def test_the_manuals_mesh_holds_every_device_and_gives_the_same_fit():
    recipe = (ROOT / "docs" / "how-to" / "large-data.md").read_text("utf-8").split("# job.py")[1].split("```")[0]
    lines = [line for line in recipe.splitlines() if line.startswith(("import ", "from ", "mesh = "))]
    exec("\n".join(lines), scope := {})
    assert "Mesh(np.array(jax.devices())" in lines[-1]
    assert scope["mesh"].devices.tolist() == jax.devices()
    plain, shared = (
        bm.fit(bm.Mixture(2), blobs([0.0, 6.0], 50), bm.EM(starts=4), mesh=mesh, progress=False)
        for mesh in (None, scope["mesh"])
    )
    assert shared.bic == pytest.approx(plain.bic)
