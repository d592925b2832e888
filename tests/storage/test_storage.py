import functools
import json
import operator
import pickle
import shutil
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace

import h5py
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr

import bayesmix as bm
from bayesmix.cli import main
from bayesmix.record.labelled import row_labels
from bayesmix.storage import netcdf, priors, specs, tables
from bayesmix.storage.values import Arrays
from tests import saved
from tests.conftest import ROOT
from tests.helpers import checked_fit
from tests.saved import FILES, FOLDER, KINDS, TABLE


@pytest.fixture(scope="module")
def fit():
    table = TABLE[["x", "region"]].set_axis(["mass $/kg$", "지역"], axis="columns").assign(name="Secret Person")
    table.index = pd.MultiIndex.from_product([["a", "b"], range(20)], names=["site", None])
    return checked_fit(bm.Mixture(2, bm.Columns({0: bm.Gaussian(), "지역": bm.Categorical()})), table, "em")


@pytest.fixture(scope="module")
def path(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit.save(path)
    return path


def altered(source, folder, change):
    document, arrays = netcdf.read_file(source)
    change(document, arrays)
    netcdf.write_file(folder / "altered.nc", {}, document, arrays)
    return folder / "altered.nc"


def put(place, value):
    """A change that sets one entry of the document, which `place` names by its keys with dots between."""

    def change(document, _):
        *outer, last = (int(key) if key.isdigit() else key for key in place.split("."))
        functools.reduce(operator.getitem, outer, document)[last] = value

    return change


@pytest.mark.parametrize("file", [f for f in FILES if f.stem in KINDS], ids=lambda f: f"{f.parent.name}/{f.stem}")
def test_a_permanent_file_gives_the_answers_that_it_gave_when_written(file):
    loaded = saved.verify(file.stem, file.parent, 1e-9)
    assert repr(loaded.model) == repr(KINDS[file.stem].model)


def test_every_public_kind_of_model_and_engine_has_a_permanent_file():
    documents = " ".join(json.dumps(netcdf.read_file(path)[0]) for path in FILES)
    assert '"survey": {' in documents  # a design is stored as each row's cluster, and not as the call that made it
    named = [name for name in bm.__all__ if is_dataclass(getattr(bm, name)) and name not in ("Fit", "Family", "Survey")]
    assert [name for name in named if f'"class": "{name}"' not in documents] == []


@pytest.mark.slow
def test_every_kind_gives_identical_answers_in_a_new_process(tmp_path):
    """Fitting every kind anew would take minutes, so most are loaded and saved again."""
    for name, kind in KINDS.items():
        anew = name in ("far_apart", "groups", "unknown_k", "own_program")
        saved.write(kind.fit() if anew else bm.load(saved.newest_file(name), kind.own), name, tmp_path)
    code = (
        "import sys, pathlib, tests.saved as s; [s.verify(name, pathlib.Path(sys.argv[1]), 1e-13) for name in s.KINDS]"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_loaded_fit_is_the_fit_and_can_be_saved_again(fit, path, tmp_path):
    bm.load(path).save(tmp_path / "again.nc")
    for twin in (bm.load(tmp_path / "again.nc"), pickle.loads(pickle.dumps(fit))):
        assert (twin.model, twin.engine, twin.seed, repr(twin)) == (fit.model, fit.engine, fit.seed, repr(fit))
        xr.testing.assert_identical(twin.posterior, fit.posterior)
        pd.testing.assert_frame_equal(twin.assignments(), fit.assignments(), check_exact=True)
        pd.testing.assert_frame_equal(twin.diagnostics.optima, fit.diagnostics.optima)
        pd.testing.assert_frame_equal(twin.sample(5), fit.sample(5))


@pytest.mark.parametrize("name", ["own_program", "regression", "gaussian_nuts"])
def test_a_used_fit_survives_pickle(name):
    loaded = saved.verify(name, FOLDER, 1e-9)
    assert saved.answers(pickle.loads(pickle.dumps(loaded)), KINDS[name]) == saved.answers(loaded, KINDS[name])


def test_a_fit_holds_nothing_that_the_format_leaves_out(fit):
    """A new field needs a place in the document, and a default for the files that lack it."""
    assert [len(fields(part)) for part in (fit.record, fit.record.draws, fit.record.rows)] == [16, 10, 4]


def test_unused_columns_are_not_stored(path):
    assert "Secret" not in json.dumps(netcdf.read_file(path)[0])


def test_the_default_priors_are_on_record(path):
    mu = netcdf.read_file(path)[0]["priors"]["mass $/kg$.mu"]
    assert mu["distribution"] == "Normal"
    assert mu["arguments"]["scale"] == pytest.approx([np.ptp(TABLE["x"])])


def test_the_saved_choice_of_families_outlives_the_rule_that_made_it(monkeypatch):
    monkeypatch.setattr("bayesmix.models.mixture.choice.guess_domains", lambda table: pytest.fail("chose again"))
    assert saved.verify("chosen_weighted_labelled", FOLDER, 1e-9).model.family is None


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_arviz_opens_the_file(penguins_fit, tmp_path):
    import arviz as az

    penguins_fit.save(tmp_path / "fit.nc")
    opened = az.from_netcdf(tmp_path / "fit.nc")
    np.testing.assert_array_equal(opened.posterior["mu"], penguins_fit.posterior["mu"])
    assert len(az.summary(opened, var_names=["pi"])) == 3
    loo = az.loo(opened)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(penguins_fit.loo().elpd, abs=0.1)
    assert bm.load(tmp_path / "fit.nc").diagnostics.verdict == penguins_fit.diagnostics.verdict


def test_a_failed_save_leaves_the_old_file_and_nothing_else(fit, path, tmp_path, monkeypatch):
    def run_out_of_room(_):
        raise OSError("No space left on device")

    shutil.copy(path, tmp_path / "fit.nc")
    monkeypatch.setattr("os.fsync", run_out_of_room)
    with pytest.raises(OSError, match="No space"):
        fit.save(tmp_path / "fit.nc")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [path.read_bytes()]


@pytest.mark.parametrize("kept", [0, 0.1, 0.999])
def test_a_truncated_file_is_refused(path, tmp_path, kept):
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(bm.DataError, match="cut short"):
        bm.load(tmp_path / "cut.nc")


def test_a_damaged_array_is_refused(path, tmp_path):
    with h5py.File(path) as file:
        offset = file["bayesmix/array_0"].id.get_chunk_info(0).byte_offset
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    (tmp_path / "bad.nc").write_bytes(content)
    with pytest.raises(bm.DataError, match="damaged"):
        bm.load(tmp_path / "bad.nc")


def test_foreign_and_newer_files_are_refused(path, tmp_path):
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    with pytest.raises(bm.DataError, match="not a saved fit"):
        bm.load(tmp_path / "foreign.nc")
    with h5py.File(shutil.copy(path, tmp_path / "newer.nc"), "r+") as file:
        file.attrs["bayesmix_format"] = 3
    with pytest.raises(bm.DataError, match=r"format 3.* newer bayesmix"):
        bm.load(tmp_path / "newer.nc")
    with pytest.raises(bm.DataError, match="newer bayesmix"):
        bm.load(altered(path, tmp_path, lambda document, _: document["engine"].update({"class": "Future"})))


def test_own_code_must_be_passed_again_unchanged():
    def wider(x):
        pi = numpyro.sample("pi", dist.Dirichlet(np.ones(2)))
        mu = numpyro.sample("mu", dist.Normal(0, 5).expand([2]).to_event(1))
        with numpyro.plate("row", len(x)):
            numpyro.sample("x", dist.Normal(mu[numpyro.sample("z", dist.Categorical(pi))], 2), obs=x)

    with pytest.raises(bm.ModelError, match=r"your own 'Waiting'.*bm.load\(path, model\)"):
        bm.load(FOLDER / "own_family.nc")
    with pytest.raises(bm.ModelError, match="has the parameters"):
        bm.load(FOLDER / "own_family.nc", bm.Mixture(3, saved.Waiting()))
    with pytest.raises(bm.ModelError, match="does not give the densities"):
        bm.load(FOLDER / "own_program.nc", wider)
    assert bm.load(FOLDER / "own_family.nc", KINDS["own_family"].model).model is KINDS["own_family"].model


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x + ('`' == print('ran') == '`'))",
        "center(print('ran')) ~ x",
        """y ~ center(x + ('"]) if print(1) else (["' == 0))""",
        "y ~ I(x + np.log(print('ran')))",
    ],
)
def test_loading_runs_nothing_that_a_formula_names(formula, tmp_path, capsys):
    path = altered(FOLDER / "regression.nc", tmp_path, put("model.arguments.family.arguments.formula", formula))
    with pytest.raises(bm.BayesmixError):
        bm.load(path)
    assert capsys.readouterr().out == ""


def test_a_formula_that_is_not_plain_opens_with_its_model(tmp_path, capsys):
    model = bm.Mixture(2, bm.Regression("y ~ I(x + ('`' == print('ran') == '`'))"))
    fit = checked_fit(model, TABLE, bm.EM(starts=2), expect=["noise", "search"])
    fit.save(tmp_path / "fit.nc")
    capsys.readouterr()
    with pytest.raises(bm.ModelError, match="runs no code"):
        bm.load(tmp_path / "fit.nc")
    assert main(["summary", str(tmp_path / "fit.nc")]) != 0
    assert "ran\n" not in capsys.readouterr().out
    for given in (model, model.family):
        np.testing.assert_allclose(bm.load(tmp_path / "fit.nc", given).score_samples(), fit.score_samples())


HUGE = 10**12
_FORMULA = "model.arguments.family.arguments.formula"
_PRIOR = "model.arguments.family.arguments.priors"


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("regression", "model.class", "os.system"),
        ("regression", "model.arguments.n_components", HUGE),
        ("regression", "data.table.index.range", [0, HUGE, 1]),
        ("regression", "data.table.columns.0.dtype", "U100000000"),
        ("regression", _FORMULA, "y ~ I(x + 9 ** 9 ** 9 ** 9)"),
        ("regression", _FORMULA, f"y ~ I(x + (I('a') * {HUGE} == 'b'))"),
        ("regression", _FORMULA, f"y ~ poly(x, {HUGE})"),
        ("regression", _FORMULA, f"y ~ hashed(x, levels={HUGE})"),
        ("regression", _FORMULA, f"y ~ (x + region) ** {HUGE}"),
        ("regression", _FORMULA, "y ~ " + "*".join(f"I(x + {n})" for n in range(40))),
        ("regression", _FORMULA, "y ~ " + ":".join(f"bs(x, df={n})" for n in range(900, 905))),
        ("regression", _FORMULA, "y ~ " + ":".join(f"hashed(x, {n})" for n in range(900, 903))),
        ("regression", _FORMULA, "y ~ I(" + "-" * 100_000 + "x)"),
        ("sparse_multinomial", "data.table.shape", [40, HUGE]),
        ("covariances", "model.arguments.family.arguments.blocks.mapping.2.0", {"range": [0, HUGE, 1]}),
        ("priors_svi", f"{_PRIOR}.mapping.0.1", {"distribution": "LKJ", "arguments": {"dimension": 10**6}}),
        ("priors_svi", f"{_PRIOR}.mapping.0.1.distribution", "biject_to"),
        ("unknown_k", "conditional.n_components", HUGE),
        ("own_program", "data.index.range", [0, HUGE, 1]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unknown_names_and_absurd_sizes_are_refused(name, place, value, tmp_path):
    with pytest.raises(bm.BayesmixError):
        bm.load(altered(FOLDER / f"{name}.nc", tmp_path, put(place, value)), KINDS[name].own)


def test_arrays_that_the_file_only_declares_are_not_read(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(8))
    for options in ({"shape": (HUGE,), "chunks": (1000,)}, {"shape": (1,), "external": tmp_path / "secret"}):
        with h5py.File(shutil.copy(FOLDER / "noise.nc", tmp_path / "hollow.nc"), "r+") as file:
            file["bayesmix"].create_dataset("array_99", dtype=float, **options)
        with pytest.raises(bm.DataError, match="damaged"):
            bm.load(tmp_path / "hollow.nc")


@pytest.mark.parametrize("locked", ["fit.nc", "."])
def test_saving_to_a_read_only_place_is_refused(fit, tmp_path, locked):
    (tmp_path / "fit.nc").write_bytes(b"precious")
    (tmp_path / locked).chmod(0o555)
    with pytest.raises(PermissionError, match=r"read-only.*fit\.nc"):
        fit.save(tmp_path / "fit.nc")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"precious"]


def test_a_formula_with_other_functions_is_not_evaluated(tmp_path):
    def use_a_method(document, _):
        document["model"]["arguments"]["family"]["arguments"]["formula"] = "y ~ I(x.clip(0, 1)) + C(region)"

    with pytest.raises(bm.ModelError, match="runs no code"):
        bm.load(altered(FOLDER / "regression.nc", tmp_path, use_a_method))


@pytest.mark.parametrize(
    "prior",
    [
        dist.LogNormal(0.0, 2.0),
        dist.InverseGamma(2.0, 3.0),
        dist.TruncatedNormal(1.0, 2.0, low=0.0),
        dist.Normal(0.0, 1.0).expand([2]).to_event(1),
        dist.MultivariateNormal(np.zeros(2), np.array([[2.0, 1.0], [1.0, 2.0]])),
        dist.Uniform(0.0, 3.0),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_a_prior_is_stored_by_name_and_arguments(prior):
    written = json.dumps(specs.write_spec(bm.Gaussian(priors={"mu": prior})))
    again = specs.read_spec(json.loads(written)).priors["mu"]
    point = np.full(prior.shape(), 0.7)
    assert again.log_prob(point) == pytest.approx(prior.log_prob(point))


def test_a_prior_that_has_no_such_form_counts_as_own_code():
    prior = dist.TransformedDistribution(dist.Normal(0.0, 1.0), dist.transforms.ExpTransform())
    assert priors.write_prior(prior) is None
    written = specs.write_spec(replace(bm.Gaussian(), priors={"sigma": prior}))
    with pytest.raises(bm.ModelError, match="TransformedDistribution"):
        specs.read_spec(written)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["a", "a", "=c"], name="id"),
        pd.Index([1, "1", 2.5]),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.CategoricalIndex(["x", "y", "x"]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_a_table_keeps_its_dtypes_and_index(index, tmp_path):
    columns = {
        "float": np.float32([0.1, np.nan, 3]),
        "big": [2**62 + 1, 0, -1],
        "flag": [True, False, True],
        "nullable": pd.array([1, None, 3], "Int64"),
        "answer": pd.array([True, None, False], "boolean"),
        "text": ["é", None, "NA"],
        "ordered": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
        "when": pd.to_datetime(["2024-01-01 12:00", None, "1900-01-01 00:00"]),
        "bins": pd.cut([1, 5, 9], [0, 3, 10]),
    }
    table, arrays = pd.DataFrame(columns).set_axis(index), Arrays()
    groups = {"log_likelihood": xr.Dataset(coords={"row": row_labels(index)})}
    netcdf.write_file(tmp_path / "table.nc", groups, tables.write_table(table, arrays), arrays)
    again = tables.read_table(*netcdf.read_file(tmp_path / "table.nc"))
    pd.testing.assert_frame_equal(again, table, check_exact=True, check_freq=False)
