"""What is too large is refused from its size, before any work, with the figure."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.models.mixture import limits


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr("bayesmix.runtime.memory.memory_bytes", lambda: 1e9)


def refused(match, *arguments):
    with pytest.raises(bm.TooLargeError, match=match):
        bm.fit(*arguments, progress=False)


def test_components_and_draws():
    with pytest.raises(bm.TooLargeError, match="1,001, and the limit is 1,000"):
        bm.Mixture(1001)
    with pytest.raises(bm.TooLargeError, match="the limit is 1,000,000"):
        bm.NUTS(draws=1_000_001)


def test_columns(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 10)
    refused("11 columns, and the limit is 10", bm.Mixture(2), np.eye(11))


def test_levels():
    refused("'code' has 1,001 levels", bm.Mixture(2, bm.Categorical()), pd.DataFrame({"code": range(1001)}))


def test_memory_for_full_covariances():
    wide = np.random.default_rng(0).normal(size=(30, 1000))
    refused(r'10,030,000 parameters would take 1\.3 GB.*"diag"', bm.Mixture(20, bm.Gaussian()), wide, "em")


def test_memory_for_many_levels_in_many_rows():
    codes = pd.DataFrame({"code": np.arange(200_000) % 1000})
    refused(r"200,000 rows of 1 columns would take 1\.6 GB", bm.Mixture(2, bm.Categorical()), codes, "em")


def test_memory_for_draws():
    refused(
        r"4,000,000 draws of 13 parameters would take 1\.7 GB", bm.Mixture(2), bm.datasets.faithful(), bm.NUTS(10**6)
    )
