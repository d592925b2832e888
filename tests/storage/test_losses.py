"""Writing a fit loses nothing and leaks nothing."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesmix as bm
from tests.helpers import blobs, checked_fit

SECRET, SECRET_NUMBER = "someone@example.org", 123456.789


@pytest.fixture(scope="module")
def table():
    table = pd.DataFrame(np.c_[blobs([0, 6], 40), np.full(80, SECRET_NUMBER), blobs([1, 2], 40, seed=1)])
    table = table.set_axis(["x", "income", "age"], axis=1).assign(email=SECRET)
    table.attrs["contact"] = SECRET
    return table


@pytest.fixture(scope="module")
def fit(table):
    return checked_fit(bm.Mixture(2, bm.Columns({"x": bm.Gaussian()})), table, "em")


def assert_no_secret(subject):
    pickled = pickle.dumps(subject)
    assert SECRET.encode() not in pickled
    assert np.float64(SECRET_NUMBER).tobytes() not in pickled
    return pickle.loads(pickled)


def test_a_pickle_holds_no_unused_column(fit, table):
    before = fit.distal("age").means
    fit.summary(), fit.impute(), fit.idata  # which fill the caches
    twin = assert_no_secret(fit)
    np.testing.assert_array_equal(twin.predict_proba(table), fit.predict_proba())
    assert list(twin.impute()) == ["x"]
    pd.testing.assert_frame_equal(fit.distal("age").means, before)


def test_nor_does_that_of_a_selection_a_search_or_an_unknown_k(table):
    family, design = bm.Columns({"x": bm.Gaussian()}), bm.Survey("income")
    assert_no_secret(bm.select([bm.Mixture(k, family) for k in (1, 2)], table, "em", survey=design, progress=False))
    assert_no_secret(bm.cluster(table[["x", "income"]], 2, "em", survey=design, progress=False))
    assert_no_secret(
        checked_fit(bm.Mixture("auto", family), table, bm.Gibbs(draws=20, warmup=20, chains=1), expect=["mixing"])
    )


def test_nor_does_that_of_an_estimator_of_a_view(table):
    from bayesmix.sklearn import BayesianMixture

    for view in table[["x"]], table[["x", "income"]].to_numpy()[:, :1]:
        assert_no_secret(BayesianMixture(2, engine="em", random_state=0).fit(view))


def test_a_pickle_keeps_the_labels_of_numbered_columns(table):
    numbered = table.set_axis([7, 5, 3, 1], axis=1)
    twin = assert_no_secret(checked_fit(bm.Mixture(2, bm.Columns({(0, 2): bm.Gaussian()})), numbered, "em"))
    assert list(twin.impute()) == [7, 3]


@pytest.mark.parametrize("write", ["save", "report"])
def test_no_other_file_is_written_over(fit, table, tmp_path, write):
    table.to_csv(tmp_path / "data.csv")
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(tmp_path / "data.nc", engine="h5netcdf")
    (tmp_path / "index.html").write_text('<!doctype html>\n<html lang="en">\n<head><title>Mine</title>')
    (tmp_path / "link").symlink_to("data.csv")
    if write == "report":
        fit.save(tmp_path / "other")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for file in before:
        with pytest.raises(bm.DataError, match="left as it is"):
            getattr(fit, write)(file)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before

    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(bm.DataError, match="left as it is"):
        getattr(fit, write)(tmp_path / "pipe")
    (path := tmp_path / "result").touch()  # as tempfile makes it
    getattr(fit, write)(path)
    first = path.read_bytes()
    getattr(fit.rename(["low", "high"]), write)(path)
    assert path.read_bytes() not in (b"", first)


@pytest.mark.parametrize("content", ["1", "x\n1\n", "x,y\n" + "1,2\n" * 1000], ids=len)
def test_a_checkpoint_is_not_written_over_data(tmp_path, content):
    (path := tmp_path / "data.csv").write_text(content)
    with pytest.raises(bm.ModelError, match="can't be a checkpoint"):
        bm.fit(bm.Mixture(2), blobs([0, 6], 40), "em", checkpoint=path, progress=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]


ON_A_FULL_DISK = """
import resource
from pathlib import Path
import bayesmix as bm

waiting = bm.datasets.faithful()["waiting"]
fit = bm.fit(bm.Mixture(2), waiting, "em", progress=False)
fit.save("fit.nc")
fit.report("fit.html")
before = {file: file.read_bytes() for file in Path().iterdir()}

def checkpoint(path):
    bm.fit(bm.Mixture(2), waiting, "gibbs", checkpoint=path, progress=False)

def fails(write, path, room):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        write(path)
    except OSError as error:
        print(Path(error.filename).name)

for room in 0, 5000:
    fails(fit.save, "fit.nc", room)
    fails(fit.report, "fit.html", room)
assert {file: file.read_bytes() for file in Path().iterdir()} == before
for room in 5000, 30_000:
    fails(checkpoint, "run", room)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
checkpoint("run")
fit.save("fit.nc")
assert (bm.load("fit.nc").predict() == fit.predict()).all()
"""


def test_a_full_disk_is_an_error_that_costs_nothing(tmp_path):
    done = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["fit.nc", "fit.html"] * 2 + ["run"] * 2
    assert sorted(file.name for file in tmp_path.iterdir()) == ["fit.html", "fit.nc", "run"]
