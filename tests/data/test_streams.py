"""Data read in batches gives the answers of data in memory."""

import os
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.data import sources
from bayesmix.data.digest import WEIGHT, digest
from bayesmix.data.stream import annotated
from bayesmix.fitting import intake
from bayesmix.runtime.devices import Placement
from benchmarks.workloads import gaussian
from tests.cli.test_cli import run
from tests.helpers import checked_fit

N_ROWS, MODEL = 30_000, bm.Mixture(3)
CELLS, Z = gaussian(N_ROWS, 2, 3)
TABLE = pd.DataFrame(CELLS * [1, 100] + [0, 5000], columns=["a", "b"])


@pytest.fixture(scope="module", autouse=True)
def small_batches():
    """So that 30,000 rows count as large, and come in several batches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intake, "DIGEST_CELLS", 0)
        patch.setattr(sources, "_CELLS_IN_BATCH", 13_000)
        yield


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("streams") / "rows.parquet"
    TABLE.to_parquet(path, row_group_size=7000)
    return path


@pytest.fixture(scope="module")
def held():
    return bm.fit(MODEL, TABLE, bm.EM(tol=1e-12), progress=False)


@pytest.fixture(scope="module")
def streamed(path):
    return bm.fit(MODEL, str(path), bm.EM(tol=1e-12), progress=False)


def assert_same_point(first, second):
    assert first.bic == pytest.approx(second.bic, abs=1e-3)
    np.testing.assert_allclose(first.summary()["mean"], second.summary()["mean"], rtol=1e-3, atol=1e-4)


def test_em_from_a_file_is_em_in_memory(streamed, held):
    assert len(streamed.record.rows) < N_ROWS / 2
    assert "on 30,000 rows" in repr(streamed)
    assert_same_point(streamed, held)


@pytest.mark.slow
def test_a_folder_sorted_by_cluster_gives_the_same_fit(streamed, tmp_path):
    for k in range(3):
        TABLE[k == Z].to_parquet(tmp_path / f"{k}.parquet")
    assert_same_point(bm.fit(MODEL, tmp_path, bm.EM(tol=1e-12), progress=False), streamed)


@pytest.mark.slow
def test_a_mapped_array_is_read_in_batches(held, tmp_path):
    np.save(tmp_path / "rows.npy", TABLE.to_numpy())
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    fit = bm.fit(MODEL, mapped, bm.EM(tol=1e-12), progress=False)
    assert len(fit.record.rows) < N_ROWS / 2
    assert_same_point(fit, held)
    np.testing.assert_array_equal(held.predict(mapped), held.predict())


def test_the_digest_has_the_scales_and_levels_of_all_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.lognormal(sigma=2, size=N_ROWS), "kind": rng.choice(["p", "q"], N_ROWS)})
    table.loc[123, "kind"], table.loc[456, "x"] = "rare", np.nan
    small = digest(annotated(sources.Held(table), {}), 2000, Placement())
    assert len(small) < 2010
    assert set(small["kind"]) == {"p", "q", "rare"}
    assert small["x"].isna().any()
    assert (small["x"].min(), small["x"].max()) == (table["x"].min(), table["x"].max())
    assert small[WEIGHT].sum() == pytest.approx(N_ROWS)
    seen = small.dropna()
    assert np.average(seen["x"], weights=seen[WEIGHT]) == pytest.approx(table["x"].mean(), rel=1e-5)
    assert np.cov(seen["x"], aweights=seen[WEIGHT], ddof=0) == pytest.approx(table["x"].var(ddof=0), rel=1e-5)


@pytest.mark.slow
def test_gaps_categories_weights_and_labels_stream_too(tmp_path):
    rng = np.random.default_rng(1)
    table = TABLE.mask(rng.random(TABLE.shape) < 0.05).assign(
        kind=np.array(list("pqrs"))[Z + rng.integers(2, size=N_ROWS)]
    )
    table.loc[29_000, "kind"] = "rare"
    table.to_parquet(tmp_path / "mixed.parquet")
    given = {
        "sample_weight": rng.integers(3, size=N_ROWS) + (table["kind"] == "rare"),
        "labels": np.where(np.arange(N_ROWS) % 50, -1, Z),
    }
    first, second = (
        checked_fit(MODEL, data, bm.EM(tol=1e-12), **given) for data in (tmp_path / "mixed.parquet", table)
    )
    assert_same_point(first, second)
    np.testing.assert_allclose(first.predict_proba(), second.predict_proba(), atol=1e-3)
    pd.testing.assert_frame_equal(first.impute(), second.impute(), rtol=1e-3, atol=1e-3)


def test_results_are_for_all_rows_in_their_order(streamed, held, path):
    expected = streamed.assignments(TABLE)
    pd.testing.assert_frame_equal(streamed.assignments(), expected)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(streamed)).assignments(), expected)
    np.testing.assert_array_equal(held.score_samples(path), held.score_samples())
    picked = streamed.responsibilities(rows=[29_999, 5, 7000])
    np.testing.assert_allclose(picked[0, 0], streamed.predict_proba(TABLE.iloc[[29_999, 5, 7000]]))
    for plot in (bm.plot.assignments, bm.plot.coclustering, bm.plot.clusters):
        assert plot(streamed).has_data()


def test_a_saved_fit_asks_for_the_rows_that_it_lacks(streamed, path, tmp_path):
    streamed.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert (repr(loaded), loaded.bic) == (repr(streamed), streamed.bic)
    np.testing.assert_array_equal(loaded.predict(path), streamed.predict())
    with pytest.raises(bm.DataError, match="only a sample of its 30,000 rows"):
        loaded.predict()
    with pytest.raises(bm.ModelError, match="Refitting needs all"):
        bm.compare({"it": streamed}, "kfold")


@pytest.mark.slow
def test_svi_from_a_file_has_the_widths_of_nuts_where_clusters_overlap(path):
    streamed = checked_fit(MODEL, path, "svi", expect=["approximation"])  # the overlap puts Pareto k near its limit
    ratios = streamed.summary()["sd"] / bm.fit(MODEL, TABLE, "nuts", progress=False).summary()["sd"]
    print("sds of streamed SVI over those of NUTS:", ratios.min(), ratios.max())
    assert abs(ratios - 1).max() < 0.15


def test_svi_from_a_file_is_ok_where_the_posterior_is_near_normal(tmp_path):
    (TABLE + np.outer(Z, [3, 0]) + np.outer(Z == 1, [0, 500])).to_parquet(tmp_path / "apart.parquet")
    assert bm.fit(MODEL, tmp_path / "apart.parquet", "svi", progress=False).diagnostics.ok


@pytest.mark.slow
def test_svi_is_not_ok_when_resampling_leaves_few_distinct_draws(path, monkeypatch):
    """Unrefined, this guide has a passable Pareto k, and sds that are 40% too small."""
    monkeypatch.setattr("bayesmix.engines.svi.engine.refined", lambda *_: None)
    with pytest.warns(bm.FitWarning, match="intervals may be too narrow"):
        bm.fit(MODEL, path, "svi", progress=False)


@pytest.mark.slow
def test_svi_from_a_file_has_the_posterior_and_loo_of_svi_in_memory(path):
    first, second = (
        checked_fit(MODEL, data, bm.SVI(draws=400), expect=["approximation", "rivals"]) for data in (path, TABLE)
    )
    ours, theirs = first.summary(), second.summary()
    assert (abs(ours["mean"] - theirs["mean"]) / theirs["sd"]).max() < 4.5 * np.sqrt(2 / 400)
    assert abs(np.log(ours["sd"] / theirs["sd"])).max() < 4.5 * np.sqrt(1 / 400)
    whole = second.waic()
    assert whole.subsampling_se == 0
    sampled = second.waic(subsample=1000)
    assert 0 < sampled.subsampling_se < 2
    assert sampled.elpd == pytest.approx(whole.elpd, abs=4 * sampled.subsampling_se)
    assert sampled.se == pytest.approx(whole.se, rel=0.15)
    # Two sets of draws differ in their mean log-likelihood by sqrt(2 x 17 / 2 / 400) = 0.2.
    with warnings.catch_warnings():  # from 400 draws, one k in a thousand may pass its limit by chance
        warnings.filterwarnings("ignore", "LOO.* is unreliable for 1 row")
        loo, compared = first.loo(subsample=1000), bm.compare({"it": first}, subsample=1000)
    assert loo.elpd == pytest.approx(whole.elpd, abs=4 * np.hypot(loo.subsampling_se, 0.2))
    assert "subsampling se" in repr(loo)
    assert compared["subsampling_se"].item() == loo.subsampling_se


@pytest.mark.slow
def test_select_reads_a_file(path):
    assert bm.select([bm.Mixture(2), MODEL], path, "em", progress=False).best.model == MODEL


def test_row_names_survive_batches(tmp_path):
    for index in (pd.RangeIndex(500, 500 + N_ROWS, name="id"), pd.Index(np.arange(N_ROWS) ** 2)):
        TABLE.set_axis(index).to_parquet(tmp_path / "named.parquet")
        pd.testing.assert_index_equal(sources.Parquet(tmp_path / "named.parquet").load("").index, index)


@pytest.mark.slow
def test_the_command_line_streams_in_and_out(path, tmp_path):
    status, out, err = run("fit", path, "-k", 3, "--engine", "em", "--family", "a=gaussian", "--out", tmp_path)
    assert (status, "on 30,000 rows" in out) == (0, True), err
    assert "sampled rows" in (tmp_path / "report.html").read_text("utf-8")
    assert run("predict", tmp_path, path, "--out", tmp_path / "new.parquet")[0] == 0
    fit = bm.load(tmp_path / "fit.nc")
    expected = fit.assignments(TABLE)[["component", "probability", "entropy"]].rename_axis(columns=None)
    expected[[f"probability_{k}" for k in range(3)]] = fit.predict_proba(TABLE)
    expected.index = pd.RangeIndex(1, N_ROWS + 1, name="row")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "new.parquet"), expected)
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "assignments.csv", index_col="row"), expected, check_dtype=False
    )
    assert run("summary", tmp_path)[0] == 0


def test_bad_files_are_named(tmp_path):
    with pytest.raises(bm.DataError, match="no file or folder"):
        bm.fit(MODEL, tmp_path / "absent.parquet", "em")
    with pytest.raises(bm.DataError, match="holds no rows"):
        bm.fit(MODEL, tmp_path, "em")
    TABLE.to_parquet(tmp_path / "1.parquet")
    TABLE[["a"]].to_parquet(tmp_path / "2.parquet")
    with pytest.raises(bm.DataError, match=r"2\.parquet lacks column 'b'"):
        bm.fit(MODEL, tmp_path, "em", progress=False)
    TABLE.assign(b=TABLE["b"].mask(TABLE.index == 77, np.inf)).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(bm.DataError, match=r"'b'.*30077"):
        bm.fit(MODEL, tmp_path, "em", progress=False)


def assert_refuses_its_rows(fit):
    for ask in fit.predict, fit.score_samples, fit.impute, lambda: fit.responsibilities(rows=[N_ROWS - 1]):
        with pytest.raises(bm.DataError, match="has changed since it was first read"):
            ask()


def test_a_file_that_was_rewritten_is_not_taken_for_the_training_rows(tmp_path):
    path, layout = tmp_path / "rows.parquet", {"compression": None, "use_dictionary": False, "index": False}
    TABLE.to_parquet(path, **layout)
    fit, status = checked_fit(bm.Mixture(1), path, "em"), path.stat()
    expected = fit.score_samples()
    TABLE[::-1].to_parquet(path, **layout)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert_refuses_its_rows(fit)
    assert_refuses_its_rows(pickle.loads(pickle.dumps(fit)))
    np.testing.assert_allclose(fit.score_samples(path), expected[::-1])
    TABLE.to_parquet(path, **layout)
    np.testing.assert_allclose(fit.score_samples(), expected)


def test_nor_is_a_mapped_array_that_was_changed_or_cut_short(tmp_path):
    np.save(tmp_path / "rows.npy", TABLE.to_numpy())
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r+")
    fit = checked_fit(bm.Mixture(1), mapped, "em")
    expected, twin = fit.score_samples(), pickle.loads(pickle.dumps(fit))
    mapped[-2, 0] += 1
    assert_refuses_its_rows(fit)
    np.save(tmp_path / "rows.npy", TABLE[:10].to_numpy())
    assert_refuses_its_rows(fit)
    np.testing.assert_allclose(twin.score_samples(), expected)


def test_a_pickle_of_a_streamed_fit_holds_no_unused_column(tmp_path):
    secret, model = np.float64(123456.789), bm.Mixture(1, bm.Columns({(0, 1): bm.Gaussian()}))
    table = TABLE.assign(income=np.resize([secret, 0], N_ROWS))
    table.to_parquet(tmp_path / "rows.parquet")
    np.save(tmp_path / "rows.npy", table.to_numpy())
    for data in tmp_path / "rows.parquet", np.load(tmp_path / "rows.npy", mmap_mode="r"):
        fit = checked_fit(model, data, "em")
        pickled = pickle.dumps(fit)
        assert secret.tobytes() not in pickled
        given = data if isinstance(data, np.memmap) else None
        np.testing.assert_allclose(pickle.loads(pickled).score_samples(given), fit.score_samples())


def test_a_constant_column_leaves_the_digest_its_weights():
    small = digest(annotated(sources.Held(TABLE.assign(unused=123456.789)), {}), 2000, Placement())
    assert np.cov(small["a"], aweights=small[WEIGHT], ddof=0) == pytest.approx(TABLE["a"].var(ddof=0), rel=1e-5)
