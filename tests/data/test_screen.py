"""Input that is not what it seems is read rightly or named, and clean tables pass."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesmix as bm
from bayesmix.data import screen
from bayesmix.data.domains import REAL
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.pipeline import bind
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from tests.helpers import checked_fit, kinds

N, EM = 500, bm.EM(starts=4)
RNG, Z = np.random.default_rng(0), np.arange(500) < 300
TABLE = pd.DataFrame({"a": RNG.normal(np.where(Z, 0, 5)), "b": RNG.normal(np.where(Z, 0, 5))})
RATINGS = pd.DataFrame(np.digitize(RNG.logistic(np.where(Z, -1.5, 1.5), size=(5, N)).T, [-2, -0.7, 0.7, 2]) + 1)
RATINGS = RATINGS.add_prefix("q")
AGES = pd.Series(RNG.integers(18, 91, N), name="age")
SCALE = ["Never", "Seldom", "At times", "Often", "Always"]


def found(data, family=None, weights=None, **given):
    """The findings that come before any fitting, by kind."""
    bound = bind(
        bm.Mixture(2, family, weights=weights), data, Annotations(**given), bm.NUTS(), Placement(), Progress(False)
    )
    return {finding.kind: finding.message for finding in bound.findings if finding.kind != "unidentified"}


def coded(cells, code, share):
    return cells.mask(np.random.default_rng(1).permutation(len(cells)) < max(1, share * len(cells)), code)


@pytest.mark.parametrize("share", [0, 0.08, 0.6], ids=["once", "8%", "60%"])
@pytest.mark.parametrize(
    ("family", "cells", "code"),
    [
        *((bm.Ordinal(), RATINGS["q0"], code) for code in (99, 9, 8, -9, -1, 77, 999)),
        (bm.Categorical(), RATINGS["q0"], 99),
        (bm.Gaussian(), RATINGS["q0"], 9),
        (bm.Poisson(), RATINGS["q0"], 98),
        (bm.NegativeBinomial(), AGES, 999),
        (bm.StudentT(), TABLE["a"], -999),
        (bm.Gaussian(), TABLE["a"], -99),
        (bm.Gaussian(), TABLE["a"].astype("float32"), np.float32(99.9)),
        (bm.LogNormal(), AGES, 9999),
        (bm.Censored(bm.Gaussian(), lower=-1), TABLE["a"], -999),
        (bm.Censored(bm.Weibull(), upper=80), AGES, 999),
        (None, (TABLE["a"] > 2).astype(int), 9),
    ],
    ids=repr,
)
def test_a_code_is_named_in_any_family_and_at_any_share(family, cells, code, share):
    assert "code" not in found(cells, family)
    assert f"Column {cells.name!r} holds {int(code)}" in found(coded(cells, code, share), family)["code"]


@pytest.mark.parametrize(("code", "low", "high"), [(99, 18, 91), (-1, 18, 91), (99, 80, 180), (999, 500, 900)])
def test_a_code_close_to_the_values_is_named_by_its_pile(code, low, high):
    cells = pd.Series(np.random.default_rng(0).integers(low, high, N), name="x")
    assert f"holds {code} in" in found(coded(cells, code, 0.08))["code"]


def test_a_code_makes_the_fit_not_ok_and_a_blank_mends_it():
    items = RATINGS.apply(coded, code=99, share=0.08)
    with pytest.warns(bm.DataWarning, match="'q0' holds 99.*no answer"):
        assert not bm.fit(bm.Mixture(2, bm.Ordinal()), items, EM, progress=False).diagnostics.ok
    assert bm.fit(bm.Mixture(2, bm.Ordinal()), items.mask(items == 99), EM, progress=False).diagnostics.ok


def test_a_code_is_named_wherever_its_column_stands():
    table = TABLE.assign(age=coded(AGES, -999, 0.15))
    assert "'age'" in found(table, weights=bm.Gated("~ age"))["code"]
    assert "'age'" in found(table, bm.Regression("a ~ age"))["code"]
    assert "'age'" in found(table[["a", "age"]], bm.Censored(bm.Gaussian(), lower="age"))["code"]
    assert "'w'" in found(TABLE.assign(w=coded(AGES / 50, 999, 0.05)), survey=bm.Survey("w"))["code"]
    assert "'age'" in found(table.assign(id=np.arange(N) // 2), bm.Regression("a ~ age"), groups="id")["code"]


def test_a_value_that_the_model_expects_is_no_code():
    assert not found(coded(AGES, 999, 0.1), [bm.PointMass(999), bm.Gaussian()])
    assert not found(coded(AGES, 99, 0.1), bm.Censored(bm.Gaussian(), upper=99))
    assert not found(coded(RATINGS["q0"], 99, 0.1).astype("category"))
    assert not found(coded(AGES, 999, 0.1), sample_weight=(coded(AGES, 999, 0.1) < 999).astype(int))


def test_a_label_that_means_no_answer_is_named():
    words = coded(RATINGS["q0"].map(dict(enumerate(SCALE, 1))), "Refused", 0.05)
    ranked = words.astype(pd.CategoricalDtype([*SCALE, "Refused"], ordered=True))
    assert "'Refused'" in found(ranked, bm.Ordinal())["code"]
    assert not found(ranked, bm.Categorical())
    neutral = words.replace("Refused", "Unsure or unknown")
    neutral = neutral.astype(pd.CategoricalDtype([*SCALE[:2], "Unsure or unknown", *SCALE[2:]], ordered=True))
    assert not found(neutral, bm.Ordinal())
    for labels, named in ({91: "Refused"}, True), ({99: "Odmowa"}, True), ({91: "91 or older"}, False):
        table = coded(AGES, *labels, 0).to_frame()
        table.attrs["value_labels"] = {"age": labels}
        assert (f"labelled {next(iter(labels.values()))!r}" in found(table).get("code", "")) == named


CLEAN = {
    "normal": lambda rng, n: rng.normal(rng.uniform(-20, 120), rng.uniform(1, 30), n).round(rng.integers(3)),
    "lognormal": lambda rng, n: rng.lognormal(rng.uniform(0, 5), rng.uniform(0.3, 1.5), n).round(rng.integers(2)),
    "poisson": lambda rng, n: rng.poisson(rng.lognormal(1, 1.5), n),
    "overdispersed": lambda rng, n: rng.negative_binomial(rng.uniform(0.3, 3), rng.uniform(0.02, 0.6), n),
    "rating": lambda rng, n: rng.binomial(rng.integers(2, 11), rng.uniform(0.2, 0.8), n) + rng.integers(2),
    "percentile": lambda rng, n: rng.integers(1, 100, n),
    "heaped": lambda rng, n: np.where(rng.random(n) < 0.5, 1, 5) * rng.integers(1, 20, n),
    "two groups": lambda rng, n: rng.normal(rng.choice([5, 95], n), 3).round(),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CLEAN)
def test_clean_columns_are_not_taken_for_coded(kind):
    """At most one in 500, so that twenty columns pass 96 times in 100 even if all are of the worst kind."""
    rng = np.random.default_rng(0)
    columns = [pd.Series(CLEAN[kind](rng, rng.choice([50, 200, 1000])), name="x") for _ in range(1000)]
    signs = [sign for cells in columns for sign in screen.signs([screen.Input(cells, REAL, modelled=True)])]
    assert sum(sign.kind == "code" for sign in signs) <= 2


def test_designs_and_symmetric_scales_are_not_coded():
    for times in [0, 1, 2, 3, 4, 8], [0, 1, 2, 3, 7], [-7, 0, 1, 2], [0, 3, 6, 9], [-1, 1]:
        assert not found(TABLE.assign(t=np.resize(times, N)), bm.Regression("a ~ t"))
    assert not found(pd.Series(np.resize([-2, -1, 1, 2], N)), bm.Gaussian())


def test_labels_of_minus_and_plus_one():
    signed = pd.Series(np.where(Z, -1, 1))
    assert "-1" in found(TABLE, labels=signed)["labels"]
    fit = bm.fit(bm.Mixture(2), TABLE, EM, labels=signed.where(np.arange(N) % 10 == 0), progress=False)
    assert (fit.predict() == signed).mean() > 0.99
    assert not found(TABLE, labels=np.where(np.arange(N) % 10, -1, Z))


def test_text_that_is_digits_is_a_category():
    for codes in ["02139", "10001", "94110"], ["1", "2", "3"], [str(10001 + 3001 * n) for n in range(25)]:
        table = TABLE.assign(zip=np.random.default_rng(0).choice(codes, N))
        fit = bm.fit(bm.Mixture(2), table, EM, progress=False)
        assert fit.posterior["level" if "level" in fit.posterior.coords else "categorical.level"].size == len(codes)
        assert (fit.predict() == ~Z).mean() > 0.99
        assert (fit.predict(table.astype({"zip": int})) == fit.predict()).all()
    assert "categorical.probs" not in bm.fit(bm.Mixture(2), TABLE.assign(age=AGES.astype(str)), EM).posterior


def test_a_date_written_as_eight_digits_is_a_date():
    days = (pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(700, size=N), "D")).strftime("%Y%m%d")
    for cells in days, days.astype(int):
        with pytest.raises(bm.DataError, match="'seen' holds dates"):
            found(TABLE.assign(seen=cells))


@pytest.mark.parametrize(
    ("centres", "spread", "named"),
    [
        ([2139, 94110], 3, True),
        ([10001, 60601], 90, True),
        ([43900, 44600], 30, True),
        ([1.58e9, 1.63e9], 1e6, True),
        ([3700, 5100], 600, False),
        ([24_000, 81_000], 9000, False),
    ],
    ids=["postcodes", "districts", "serial dates", "unix times", "grams", "incomes"],
)
def test_a_column_of_codes_that_alone_decides_the_classes_is_named(centres, spread, named):
    rng = np.random.default_rng(0)
    table = (TABLE - 5 * ~Z[:, None]).assign(x=rng.choice(centres, N) + rng.integers(spread, size=N))
    assert ("identifier" in kinds(checked_fit(bm.Mixture(2), table, EM, expect=["identifier"]))) == named
    agreeing = TABLE.assign(x=np.where(Z, *centres) + rng.integers(spread, size=N))
    assert "identifier" not in kinds(checked_fit(bm.Mixture(2), agreeing, EM))


@pytest.mark.parametrize(
    "dummies",
    [
        lambda region: pd.get_dummies(region.to_frame()),
        lambda region: pd.get_dummies(region, dtype=int),
        lambda region: pd.get_dummies(region, drop_first=True, dtype=float),
        lambda region: pd.get_dummies(region.replace("w", "e").to_frame(), drop_first=True),
        lambda region: pd.get_dummies(region.to_frame(), dtype=float).apply(lambda d: (d - d.mean()) / d.std()),
    ],
    ids=["named", "bare", "first dropped", "two left", "standardised"],
)
def test_dummies_are_named(dummies):
    region = pd.Series(RNG.choice(list("nsew"), N), name="region")
    table = TABLE.join(columns := dummies(region))
    assert repr(columns.columns[0]) in found(table)["dummies"]
    assert not found(table, bm.Regression("a ~ " + " + ".join(columns.columns[1:])))
    assert not found(TABLE.assign(region=region))


@pytest.mark.slow
def test_cluster_names_dummies_and_codes():
    region = pd.get_dummies(pd.DataFrame({"region": RNG.choice(list("nsew"), N)}))
    for table, kind in (TABLE.join(region), "dummies"), (TABLE.assign(b=coded(TABLE["b"], -999, 0.15)), "code"):
        with (
            pytest.warns(bm.FitWarning, match="the most that k allows"),
            pytest.warns(bm.FitWarning, match="dummies|no answer"),
        ):
            assert kind in kinds(bm.cluster(table, range(1, 4), "em", progress=False).best)


def test_answers_that_seldom_go_together_are_not_dummies():
    rare = pd.DataFrame(RNG.random((N, 30)) < 0.02).add_prefix("symptom_")
    opposed = pd.DataFrame(RNG.random((N, 6)) < np.where(Z[:, None] == (np.arange(6) % 2 > 0), 0.95, 0.05))
    assert not found(rare)
    assert not found(opposed.add_prefix("q_"))


def lesions(n_series, kept=1.0):
    table = pd.MultiIndex.from_product([range(60), range(n_series), range(5)], names=["id", "lesion", "t"]).to_frame(
        False
    )
    table["y"] = RNG.normal(RNG.normal(size=60 * n_series).repeat(5) + table["t"], 0.3)
    return table.sample(frac=kept, random_state=0)


def test_several_series_under_one_id_are_named():
    growth = bm.Regression("y ~ t + (1 | id)")
    for table in lesions(3), lesions(3, kept=0.9), lesions(2):
        assert "'t' occurs about" in found(table, growth)["visits"]
        assert "visits" in found(table, bm.Regression("y ~ t"), groups="id")
        assert not found(table.assign(id=3 * table["id"] + table["lesion"]), growth)
    assert not found(lesions(3), bm.Regression("y ~ t + C(lesion) + (1 | id)"))
    pupils = lesions(4).assign(t=RNG.integers(4, size=1200))
    assert not found(pupils, growth)


def test_an_id_that_is_spelt_in_two_ways_is_named():
    table = lesions(1)[["id", "t", "y"]].astype({"id": object})
    assert (
        "two ways"
        in found(table.assign(id=table["id"].mask(table["t"] == 4, table["id"].astype(str))), groups="id")["spelling"]
    )


@pytest.mark.parametrize("family", [None, bm.Gaussian("diag")], ids=repr)
def test_a_subjects_value_counts_once_however_often_it_is_repeated(family, tmp_path):
    table = pd.DataFrame({"id": np.arange(N).repeat(3), "a": TABLE["a"].repeat(3).to_numpy()})
    table["b"] = RNG.normal(np.where(Z, 0, 5).repeat(3))
    once = table.assign(a=table["a"].mask(table["id"].duplicated()))
    expected = bm.fit(bm.Mixture(2, bm.Gaussian("diag")), once, EM, groups="id", progress=False)
    fit = bm.fit(bm.Mixture(2, family), table, EM, groups="id", progress=False)
    fit.save(tmp_path / "fit.nc")
    for own in fit, bm.load(tmp_path / "fit.nc"):
        assert own.score_samples(table).sum() == pytest.approx(expected.log_likelihood, abs=1e-4)
    assert (fit.sample(20).groupby("id")["a"].nunique() == 1).all()
    assert (
        "nearly all subjects"
        in found(table.assign(a=table["a"].mask(table.index == 1, 0.5)), family, groups="id")["visits"]
    )
    with pytest.raises(bm.DataError, match="'a' has one value for each subject"):
        found(table, bm.Gaussian(), groups="id")


def test_fractional_weights_that_claim_more_rows_are_named():
    assert "scale a sample up" in found(TABLE, sample_weight=RNG.uniform(20, 120, N))["weights"]
    assert "scale a sample up" in found(TABLE, sample_weight=RNG.uniform(1, 4, N))["weights"]
    assert not found(TABLE, sample_weight=RNG.integers(20, 97, N))


def test_an_order_of_levels_survives_arrow_and_polars():
    words = RATINGS["q0"].map(dict(enumerate(SCALE, 1)))
    arrow = pa.table({"q": pa.DictionaryArray.from_arrays(RATINGS["q0"].to_numpy() - 1, SCALE, ordered=True)})
    enum = pl.DataFrame({"q": pl.Series(words.tolist(), dtype=pl.Enum(SCALE))})
    for table in arrow, enum, arrow.to_pandas(types_mapper=pd.ArrowDtype):
        fit = bm.fit(bm.Mixture(1, bm.Ordinal()), table, EM, progress=False)
        assert fit.posterior["level"].to_numpy().tolist() == SCALE


def test_a_code_in_one_new_row_is_named():
    fit = bm.fit(bm.Mixture(2, bm.Gaussian("tied")), TABLE.assign(age=AGES), EM, progress=False)
    for age in 999, -999:
        with pytest.warns(bm.DataWarning, match=f"'age' holds {age}"):
            fit.predict({"a": [0], "b": [0], "age": [age]})
    fit.predict({"a": [9, -3, 8], "b": [9, 0, 7], "age": [97, 9, 77]})


def test_no_public_table_shows_a_sign(reference):
    """Each column of numbers is taken for modelled, but for those that number the rows."""
    tables = {path.stem: pd.read_csv(path) for path in sorted(reference.rglob("*.csv"))}
    tables |= {name: pd.DataFrame(getattr(bm.datasets, name)()) for name in bm.datasets.__all__}
    signs = {}
    for name, table in tables.items():
        columns = [cells for _, cells in table.select_dtypes("number").items() if not (cells.diff()[1:] == 1).all()]
        inputs = [screen.Input(cells, REAL, modelled=True, normal=True, independent=True) for cells in columns]
        signs |= {(name, sign.kind): sign.message for sign in screen.signs(inputs)}
    assert len(tables) > 40
    assert not signs
