"""A path gives the table that pandas reads from it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesmix as bm
from bayesmix.data.sources import Parquet
from tests.helpers import blobs, checked_fit

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": blobs([0.0, 8.0], 30),
        "postcode": RNG.choice([10115, 2000, 80331], 60),
        "town": RNG.choice(["São Paulo", "a/b", "Oslo"], 60),
        "answer": pd.array(RNG.choice([True, False, None], 60), "boolean"),
        "size": pd.Categorical(RNG.choice(["low", "high"], 60), ["low", "mid", "high"], ordered=True),
    }
)


def assert_as_in_pandas(path):
    pd.testing.assert_frame_equal(Parquet(path).load(""), pd.read_parquet(path), check_index_type=False)


@pytest.mark.parametrize("keys", [["postcode"], ["town"], ["town", "postcode"], ["size"]], ids=str)
def test_a_partitioned_folder(keys, tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=keys)
    assert_as_in_pandas(tmp_path)


def test_the_folders_above_a_path_add_nothing(tmp_path):
    (folder := tmp_path / "seed=3").mkdir()
    TABLE.set_axis(pd.Index(range(100, 160), name="id")).to_parquet(folder / "rows.parquet")
    for path in (folder / "rows.parquet", folder):
        assert Parquet(path).names == list(TABLE.columns)
        assert_as_in_pandas(path)


def test_files_with_different_levels(tmp_path):
    for number, levels in enumerate([["west", "east"], ["north", "east"]]):
        pd.DataFrame({"side": pd.Categorical(levels, levels)}).to_parquet(tmp_path / f"{number}.parquet")
    assert_as_in_pandas(tmp_path)


def test_a_missing_key_is_a_gap_and_keys_may_be_in_the_files_too(tmp_path):
    table = TABLE[["x", "town"]].assign(town=TABLE["town"].mask(TABLE["x"] > 9))
    table.to_parquet(tmp_path / "pandas", partition_cols=["town"])
    pl.from_pandas(TABLE[["x", "postcode"]]).write_parquet(tmp_path / "polars", partition_by="postcode")
    for name, expected in ("pandas", table), ("polars", TABLE[["x", "postcode"]]):
        found, expected = (
            one.sort_values("x", ignore_index=True) for one in (Parquet(tmp_path / name).load(""), expected)
        )
        pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected)


def test_a_postcode_is_a_category_and_the_fit_is_that_of_the_table(tmp_path):
    TABLE[["x", "postcode"]].to_parquet(tmp_path, partition_cols=["postcode"])
    by_path, by_table = (
        checked_fit(bm.Mixture(2), data, bm.EM(starts=2), expect=["noise"])
        for data in (tmp_path, pd.read_parquet(tmp_path))
    )
    assert "Categorical() for 'postcode'" in repr(by_path)
    np.testing.assert_allclose(by_path.score_samples(), by_table.score_samples(tmp_path))
