"""Other input reaches the right people, or is refused."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest

import bayesmix as bm

N, EM = 400, bm.EM(starts=4)
RNG, Z = np.random.default_rng(0), np.random.default_rng(1).random(400) < 0.6
PEOPLE = pd.DataFrame(
    {"y": RNG.normal(np.where(Z, 0, 10)), "outcome": RNG.normal(np.where(Z, 10, 15)), "age": RNG.uniform(20, 80, N)}
)
MEANS = [PEOPLE["outcome"][Z].mean(), PEOPLE["outcome"][~Z].mean()]
BY_AGE = PEOPLE["age"].argsort().to_numpy()
IDS = {
    "from 0": np.arange(N),
    "from 1": np.arange(N) + 1,
    "unsorted": np.random.default_rng(2).permutation(N),
    "text": np.array([f"p{n}" for n in range(N)], object),
}


def fit_to(data, model=None, **given):
    return bm.fit(model or bm.Mixture(2), data, EM, progress=False, **given)


def means(fit, *outcome):
    return fit.distal(*outcome).means["mean"].tolist()


def assert_right(fit, *outcome):
    assert means(fit, *outcome) == pytest.approx(MEANS, abs=1e-3)


def assert_refused(fit, *outcome, match):
    with pytest.raises(bm.DataError, match=match):
        fit.distal(*outcome)


def visits(ids, by_wave=False):
    table = pd.DataFrame({"id": ids.repeat(3), "y": RNG.normal(np.where(Z, 0, 10).repeat(3))})
    return table.iloc[np.argsort(np.arange(3 * N) % 3, kind="stable")].reset_index(drop=True) if by_wave else table


@pytest.fixture(scope="module")
def numbered():
    return fit_to(PEOPLE[["y"]])


def test_a_series_is_matched_by_label_whatever_type_its_labels_have(numbered):
    shuffled = PEOPLE["outcome"].iloc[BY_AGE]
    for labels in shuffled.index, shuffled.index.astype(str), shuffled.index.astype(float):
        assert_right(numbered, shuffled.set_axis(labels))
    assert_refused(numbered, shuffled.rename({7: 4007}), match="label 4007, which the fit lacks.*row 7")
    assert_refused(numbered, shuffled.rename({7: 8}), match="several rows labelled 8")
    assert_refused(numbered, shuffled.set_axis(IDS["text"][BY_AGE]), match="which the fit lacks")


def test_an_outcome_may_lack_rows_or_have_more(numbered):
    assert numbered.distal(PEOPLE["outcome"].iloc[BY_AGE[50:]]).n_rows == N - 50
    assert fit_to(PEOPLE[["y"]].iloc[BY_AGE[50:]]).distal(PEOPLE["outcome"]).n_rows == N - 50
    assert_refused(numbered, PEOPLE["outcome"].iloc[BY_AGE[50:]].reset_index(drop=True), match="row numbers")


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_row_numbers_are_never_ids(ids):
    baseline = PEOPLE.assign(id=ids).iloc[BY_AGE].reset_index(drop=True)[["id", "outcome"]]
    by_row, by_subject = fit_to(PEOPLE[["y"]].set_axis(pd.Index(ids, name="id"))), fit_to(visits(ids), groups="id")
    for fit in by_row, by_subject, fit_to(visits(ids, by_wave=True), groups="id"):
        assert_right(fit, "outcome", baseline)
        assert_right(fit, "outcome", pl.DataFrame(baseline.to_dict("list")))
        assert_right(fit, baseline.set_index("id")["outcome"])
        assert_refused(fit, baseline["outcome"], match="(?i)row numbers")
        assert_refused(fit, baseline.sample(frac=1, random_state=0)["outcome"], match="(?i)row numbers")
        assert_refused(fit, baseline["outcome"].set_axis(pd.RangeIndex(1, N + 1, name="row")), match="(?i)row numbers")


def test_a_subject_takes_the_one_value_on_its_visits():
    table = visits(IDS["unsorted"]).assign(outcome=PEOPLE["outcome"].to_numpy().repeat(3))
    fit = fit_to(table[["id", "y"]], groups="id")
    for cells in table["outcome"], table["outcome"][::-1], table["outcome"].to_numpy():
        assert_right(fit, cells)
    assert_right(fit, table.drop_duplicates("id")["outcome"][::-1])
    assert_right(fit, "outcome", table.sample(frac=0.99, random_state=0))
    assert_refused(fit, table["outcome"].to_numpy()[np.r_[1 : 3 * N, 0]], match="varies within subject")
    assert_refused(fit, "outcome", table.replace({"id": {7: 4007}}), match="4007")


def test_an_array_for_subjects_is_taken_only_in_its_one_possible_order():
    weight = np.where(Z, 6, 1)
    share = weight[Z].sum() / weight.sum()
    for given, ids in (weight, IDS["from 1"]), (pd.Series(weight, IDS["text"])[::-1], IDS["text"]):
        fit = fit_to(visits(ids), groups="id", sample_weight=given)
        assert fit.summary("pi")["mean"].iloc[0] == pytest.approx(share, abs=1e-4)
    for argument in "sample_weight", "labels":
        with pytest.raises(bm.DataError, match="sorted order, or in order of first appearance"):
            fit_to(visits(IDS["unsorted"]), groups="id", **{argument: weight})


def test_weights_must_cover_every_row():
    with pytest.raises(bm.DataError, match="sample_weight has no value for row 7"):
        fit_to(PEOPLE[["y"]], sample_weight=pd.Series(1, PEOPLE.index).drop(7))


def test_a_bare_array_has_only_positions():
    fit = fit_to(PEOPLE["y"].to_numpy())
    assert_right(fit, PEOPLE["outcome"].set_axis(3 * PEOPLE.index))
    assert_refused(fit, PEOPLE["outcome"].iloc[BY_AGE], match="pass an array")


def test_a_table_that_was_sorted_and_numbered_afresh_is_noticed(numbered):
    resorted = PEOPLE.iloc[BY_AGE].reset_index(drop=True)
    for table in resorted, pl.DataFrame(resorted.to_dict("list")):
        assert_refused(numbered, "outcome", table, match="another order: column 'y'")
    assert_right(numbered, "outcome", PEOPLE.assign(y=PEOPLE["y"] * 2))


def test_an_id_column_that_the_model_left_out_matches_tables(tmp_path):
    table = PEOPLE.assign(patient_id=IDS["text"])
    fit = fit_to(table[["patient_id", "y"]], bm.Mixture(2, bm.Columns({"y": bm.Gaussian()})))
    other = table.iloc[BY_AGE].reset_index(drop=True)[["patient_id", "outcome"]]
    assert_right(fit, "outcome", other)
    fit.save(tmp_path / "fit.nc")
    assert_refused(bm.load(tmp_path / "fit.nc"), "outcome", other, match="'patient_id', which the saved fit")
    assert_right(bm.load(tmp_path / "fit.nc"), "outcome", table)


def test_several_columns_may_make_an_id():
    table = PEOPLE.assign(site=np.arange(N) % 4, n=np.arange(N) // 4)
    fit = fit_to(table.set_index(["site", "n"])[["y"]])
    assert_right(fit, "outcome", table.iloc[BY_AGE].astype({"n": str}))
    assert_right(fit, table.set_index(["n", "site"])["outcome"].sort_index())


def test_a_streamed_file_matches_weights_by_its_index(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesmix.fitting.intake._digest_rows", lambda source: 200)
    PEOPLE[["y"]].set_axis(pd.Index(IDS["text"], name="id")).to_parquet(tmp_path / "people.parquet")
    weight = pd.Series(np.where(Z, 6, 1), IDS["text"]).iloc[BY_AGE]
    fit = fit_to(tmp_path / "people.parquet", sample_weight=weight)
    assert fit.record.full_data
    assert fit.summary("pi")["mean"].iloc[0] == pytest.approx(6 * Z.sum() / weight.sum(), abs=1e-3)


def test_the_series_of_a_program_are_matched_by_label():
    def line(x, y):
        slope = numpyro.sample("slope", dist.Normal(0, 10).expand([1]))
        with numpyro.plate("row", len(y)):
            z = numpyro.sample("z", dist.Categorical(np.ones(1)))
            numpyro.sample("obs", dist.Normal(slope[z] * x, 1), obs=y)

    x, y = PEOPLE["y"], PEOPLE["outcome"]
    fit = fit_to({"x": x, "y": y.iloc[BY_AGE]}, bm.from_numpyro(line))
    assert fit.summary("slope")["mean"].item() == pytest.approx(x @ y / (x @ x), rel=1e-4)
    with pytest.raises(bm.DataError, match="4007"):
        fit_to({"x": x, "y": y.rename({7: 4007})}, bm.from_numpyro(line))


@pytest.mark.parametrize(("trained", "asked"), [("{:03d}".format, 1), (int, "001"), (int, 1.0), (str, " 1")])
def test_a_forecast_finds_its_subject_however_the_id_is_typed(trained, asked):
    table = pd.DataFrame({"id": np.arange(40).repeat(5), "t": np.tile(np.arange(5), 40)})
    table["y"] = RNG.normal(np.linspace(-9, 9, 40).repeat(5) + table["t"], 0.5)
    fit = fit_to(table.assign(id=table["id"].map(trained)), bm.Mixture(1, bm.Regression("y ~ t + (1 | id)")))
    exact, found = (fit.predict_response(pd.DataFrame({"id": [one], "t": [5]})) for one in (trained(1), asked))
    assert exact["mean"].item() < 0  # the population's is 5
    pd.testing.assert_frame_equal(found, exact)
