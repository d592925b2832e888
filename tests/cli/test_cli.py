import base64
import io
import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import bayesmix as bm
from bayesmix.cli import main
from tests.cli import run, run_json
from tests.conftest import ROOT

PRICE, WAIT = "$ per $<b>", "대기 é"
TABLES = ["assignments", "bch_weights", "classes", "enumeration", "parameters", "profiles"]
RESULTS = sorted(["fit.nc", "report.html", *(f"{name}.csv" for name in TABLES)])


@pytest.fixture(scope="module")
def geyser(tmp_path_factory):
    """A file whose names would be mathematics to matplotlib, markup to a browser and formulas to a spreadsheet."""
    table = bm.datasets.faithful().set_axis([PRICE, WAIT], axis="columns")
    table.insert(0, "name", [f"=<i>{number}" for number in range(len(table))])
    path = tmp_path_factory.mktemp("cli") / "geyser.csv"
    table.to_csv(path, index=False, sep=";", decimal=",")
    return path


@pytest.fixture(scope="module")
def flags():
    return "--index", "name", "--decimal", ","


@pytest.fixture(scope="module")
def results(geyser, flags):
    status, out, err = run("fit", geyser, *flags, "-k", "1-2", "--engine", "em", "--out", geyser.parent / "out")
    assert status == 0, err
    assert out.startswith("Recommended: Mixture(2)")
    return geyser.parent / "out"


def test_the_demo_prints_the_summary_the_diagnostics_and_the_least_certain_birds():
    status, out, err = run("fit", "penguins", "-k", "3")
    assert status == 0
    assert "Using the measurements" in err
    assert "Sampling" in err
    assert "Sampling" not in out
    assert re.search(r"on 344 rows.*mu\[body_mass_g\].*No problems found.*Least certain rows", out, re.DOTALL)
    assert re.search(r"\n272 +0 +0\.44 .* missing", out)


def test_predict_repeats_the_assignments_and_a_spreadsheet_finds_no_formula(results, geyser, flags):
    assert sorted(path.name for path in results.iterdir()) == RESULTS
    status, out, _ = run("predict", results / "fit.nc", geyser, *flags)
    assert status == 0
    assert out == (results / "assignments.csv").read_text("utf-8-sig")
    table = pd.read_csv(io.StringIO(out))
    assert table["name"][0] == "'=<i>0"
    assert np.bincount(table["component"]).tolist() == [175, 97]


def test_summary_prints_a_saved_fit(results):
    status, out, _ = run("summary", results)
    assert status == 0
    assert f"cov[1, {PRICE}, {WAIT}]" in out


def test_the_report_is_whole_and_keeps_names_as_text(results):
    page = (results / "report.html").read_text("utf-8")
    headings = re.findall("<h2>(.*?)</h2>", page)
    assert headings[:4] == ["No problems found.", "Choice of model", "Profiles", "Classification quality"]
    assert "<pre>bayesmix fit " in page
    assert "<b>" not in page
    assert "<i>" not in page
    assert "$ per $&lt;b&gt;" in page
    images = re.findall('src="(.*?)"', page)
    assert len(images) == 4
    for source in images[1:3]:
        svg = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert {PRICE, WAIT} <= set(svg.itertext())


def test_results_are_overwritten_only_when_asked(results, geyser, flags, tmp_path):
    before = [(results / name).read_bytes() for name in RESULTS]
    status, _, err = run("fit", "faithful", "-k", "2", "--out", results)
    assert (status, "--force" in err) == (1, True)
    assert [(results / name).read_bytes() for name in RESULTS] == before
    (tmp_path / "new.csv").write_text("mine")
    predict = "predict", results, geyser, *flags, "--out", tmp_path / "new.csv"
    assert (run(*predict)[0], (tmp_path / "new.csv").read_text()) == (1, "mine")
    assert (run(*predict, "--force")[0], (tmp_path / "new.csv").read_bytes()) == (0, before[0])


def test_an_input_is_never_overwritten(results, geyser, flags, tmp_path):
    (link := tmp_path / "link.csv").symlink_to(geyser)
    for fit, out in [(results, geyser), (results, link), (results, results / "fit.nc"), (results / "fit.nc",) * 2]:
        before = out.read_bytes()
        for force in ([], ["--force"]):
            status, _, err = run("predict", fit, geyser, *flags, "--out", out, *force)
            assert (status, "is an input" in err, "--force" in err, out.read_bytes()) == (1, True, False, before)
    assert "is an input" in run("fit", results / "assignments.csv", "--out", results, "--force")[2]


def test_a_workbook_is_a_workbook_and_holds_text_as_text(results, geyser, tmp_path):
    assert run("predict", results, geyser, "--out", tmp_path / "p.xlsx")[0] == 0
    cell = openpyxl.load_workbook(tmp_path / "p.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=<i>0", "s")
    assert run("predict", results, geyser, "--out", tmp_path / "p.parquet")[0] == 0
    book, parquet = (
        pd.read_excel(tmp_path / "p.xlsx", index_col=0, engine="openpyxl"),
        pd.read_parquet(tmp_path / "p.parquet"),
    )
    pd.testing.assert_frame_equal(book, parquet, check_dtype=False)


def test_long_ids_are_text_in_a_workbook(results, tmp_path):
    ids = [1234567890123456781, 1234567890123456782, -1234567890123456783]
    pd.DataFrame({"name": ids, PRICE: 3.6, WAIT: 79}).to_parquet(tmp_path / "new.parquet")
    assert run("predict", results, tmp_path / "new.parquet", "--out", tmp_path / "p.xlsx")[0] == 0
    assert [cell.value for cell in openpyxl.load_workbook(tmp_path / "p.xlsx").active["A"][1:]] == list(map(str, ids))


@pytest.mark.skipif(sys.platform == "win32", reason="a limit on the size of files stands for the full disk")
def test_a_full_disk_gives_a_plain_error_and_leaves_no_part(tmp_path):
    script = """
import pathlib, resource, sys
import numpy as np, pandas as pd
from bayesmix.cli import _explain
from bayesmix.cli.output import write_table
import bayesmix.storage.atomic, pyarrow.parquet, xlsxwriter
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
for n_rows, suffix in [(2000, "csv"), (2000, "parquet"), (2000, "xlsx"), (2, "xlsx")]:
    try:
        write_table([pd.DataFrame({"x": np.sqrt(np.arange(n_rows))})], pathlib.Path(sys.argv[1], f"t.{suffix}"))
    except OSError as error:
        print(_explain(error))
"""
    (tmp_path / "t.csv").write_text("earlier")
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, cwd=ROOT, env=environment)
    names = "t.csv", "t.parquet", "t.xlsx", "t.xlsx"
    expected = [f"{tmp_path / name}: File too large, so it was not written." for name in names]
    assert (done.stdout.decode().splitlines(), done.stderr) == (expected, b"")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"t.csv": "earlier"}


def test_a_file_in_the_folder_that_is_read_is_never_overwritten(results, tmp_path):
    pd.DataFrame({PRICE: [3.6], WAIT: [79]}).to_parquet(part := tmp_path / "part-0")
    before = part.read_bytes()
    status, _, err = run("predict", results, tmp_path, "--out", part, "--force")
    assert (status, "folder that is being read" in err, part.read_bytes()) == (1, True, before)


def test_a_bad_cell_is_named_by_its_column_whatever_that_is_called(tmp_path):
    (tmp_path / "t.csv").write_text("x,sample_weight\n1.5,2.5\n2.5,oops\n3.5,4.5\n4.5,1.5\n")
    assert "Column 'sample_weight' holds 'oops' in row 2" in run("fit", tmp_path / "t.csv", "-k", 1)[2]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_subjects_keep_their_ids_among_other_new_rows(suffix, tmp_path):
    ids = np.repeat([f"{number:03}" for number in range(91, 111)], 3)
    table = pd.DataFrame({"id": ids, "y": np.random.default_rng(0).normal(9 * (ids > "100"))})
    for name, rows in {"old": table, "new": table[ids > "108"]}.items():
        (rows.to_csv if suffix == "csv" else rows.to_excel)(tmp_path / f"{name}.{suffix}", index=False)
    run_json("fit", tmp_path / f"old.{suffix}", "-k", 2, "--engine", "em", "--groups", "id", "--out", tmp_path / "o")
    assert bm.load(tmp_path / "o" / "fit.nc").assignments().index.tolist() == sorted(set(ids))
    assert [row["id"] for row in run_json("predict", tmp_path / "o", tmp_path / f"new.{suffix}")["assignments"]] == [
        "109",
        "110",
    ]


def test_values_that_share_a_label_are_told_apart_in_any_new_file(tmp_path):
    rng = np.random.default_rng(0)
    job = rng.choice([1, 2, 3], 90)
    table = pd.DataFrame({"job": job, "x": rng.normal(9 * (job == 3))})
    files = {"old": table, "gaps": table.mask(table.index.to_series() == 0, axis=0), "one": table[job == 3]}
    for name, rows in files.items():
        labels = {"job": {1: "clerk", 2: "other", 3: "other"}}
        pyreadstat.write_sav(rows, tmp_path / f"{name}.sav", variable_value_labels=labels)
    run_json("fit", tmp_path / "old.sav", "-k", 2, "--engine", "em", "--out", tmp_path)
    for name, rows in files.items():
        found = pd.DataFrame(run_json("predict", tmp_path, tmp_path / f"{name}.sav")["assignments"])
        assert found["component"].tolist() == (rows["job"] == 3).tolist()


def test_value_labels_reach_the_fit(tmp_path, monkeypatch):
    def stop(model, data, *_, **__):
        raise bm.DataError(repr(data.attrs["value_labels"]))

    monkeypatch.setattr("bayesmix.fitting.pipeline.fit", stop)
    table = pd.DataFrame({"age": [30, 41, 99], "x": [1.5, 2.5, 3.5], "w": [1, 2, 2]})
    pyreadstat.write_dta(table, tmp_path / "t.dta", variable_value_labels={"age": {98: "Unsure", 99: "Refused"}})
    for flags in ([], ["--family", "gaussian"]):
        assert "{'age': {99: 'Refused'}}" in run("fit", tmp_path / "t.dta", "-k", 1, "--frequencies", "w", *flags)[2]


def test_predict_names_the_rows_as_the_fit_did(results, geyser):
    assert run("predict", results, geyser)[1] == (results / "assignments.csv").read_text("utf-8-sig")
    assert run_json("predict", results, geyser)["assignments"][3]["name"] == "=<i>3"


def test_a_point_estimate_gives_every_probability_and_no_interval(results):
    table = pd.read_csv(results / "assignments.csv")
    assert list(table) == ["name", "component", "probability", "entropy", "probability_0", "probability_1"]
    np.testing.assert_allclose(table.filter(like="probability_"), bm.load(results / "fit.nc").predict_proba())


def test_a_pipe_gets_utf_8_whatever_the_locale(results, tmp_path, monkeypatch):
    pd.DataFrame({"name": ["가람"], PRICE: [3.6], WAIT: [79]}).to_csv(tmp_path / "new.csv", index=False)
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["predict", str(results), str(tmp_path / "new.csv")]) == 0
    assert "\n가람,0," in pipe.buffer.getvalue().decode("utf-8").replace(os.linesep, "\n")


def test_a_numeric_id_spoils_the_verdict_and_the_flag_is_named(tmp_path):
    bm.datasets.faithful().rename_axis("person id").to_csv(path := tmp_path / "ids.csv")
    command = "fit", path, "-k", 2, "--engine", "em", "--strict"
    status, out, _ = run(*command, "--json")
    assert (status, json.loads(out)["ok"]) == (3, False)
    assert "--index 'person id'" in json.loads(out)["findings"][0]["message"]
    assert run(*command, "--index", "person id")[0] == 0


def test_json_has_the_figures_or_the_error(results):
    found = run_json("summary", results)
    assert (found["ok"], found["n_components"], found["max_rhat"], found["columns"]) == (True, 2, None, [PRICE, WAIT])
    assert found["log_likelihood"] == pytest.approx(-1130.264, abs=0.01)  # as mclust finds
    assert [row["assigned"] for row in found["classes"]] == [175, 97]
    status, out, _ = run("fit", "nowhere.csv", "--json")
    assert (status, json.loads(out)["ok"]) == (1, False)


def test_help_and_a_refused_file_do_without_jax(tmp_path):
    (tmp_path / "word.csv").write_text("x,y\n1.5,2\noops,3\n2.5,4\n")
    script = """
import contextlib, sys
from bayesmix.cli import main
with contextlib.suppress(SystemExit):
    main(["fit", "--help"])
assert "pandas" not in sys.modules
assert main(["fit", sys.argv[1]]) == 1 and "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "word.csv"], capture_output=True, cwd=ROOT)
    assert (done.returncode, b"'oops' in row 2" in done.stderr) == (0, True), done.stderr


@pytest.mark.slow
def test_a_model_file_is_fitted_saved_and_asked_for_again(tmp_path):
    model = "--model", ROOT / "models" / "univariate_gaussian.py"
    status, out, err = run(
        "fit", "faithful", "--columns", "waiting", *model, "-k", 2, "--engine", "em", "--out", tmp_path
    )
    assert status == 0, err
    assert "2 components" in out
    assert "--model" in run("summary", tmp_path)[2]
    status, out, err = run("predict", tmp_path, "faithful", "--columns", "waiting", *model)
    assert out == (tmp_path / "assignments.csv").read_text("utf-8-sig"), err


@pytest.mark.slow
def test_an_unknown_k_goes_through_every_command(tmp_path):
    status, _, err = run("fit", "galaxies", "-k", "auto", "--draws", 200, "--out", tmp_path)
    assert status == 0, err
    assert "left to the data" in (tmp_path / "report.html").read_text("utf-8")
    assert run("predict", tmp_path, "galaxies")[1] == (tmp_path / "assignments.csv").read_text("utf-8-sig")
    assert "Probability of each number of clusters" in run("summary", tmp_path)[1]


MISTAKES = {
    "fit nowhere.csv -k 2": "no file 'nowhere.csv'",
    "fit faithful -k 2 --bootstrap 9": "-k 1-6",
    "fit faithful --shared x": "--regression",
    "fit faithful --censored waiting": "y=0:100",
    "fit faithful --event waiting": "time=status",
    "fit faithful --event waiting=died": "lacks column 'died'",
    "fit faithful --censored waiting=:90 --event waiting=eruptions": "Keep one",
    "fit faithful --show-rows": "Name a folder with --out",
    "fit faithful --columns waiting --outcomes waiting": "can't both form the classes",
    "fit faithful -k 2 --engine em --option chains=2": "Leave out --option chains",
    "predict fit.nc faithful --out p.sav": "can't be written as .sav",
    "fit faithful -k 5-2": "rising range",
    "fit faithful -k 5000": "the limit is 1,000",
    "fit faithful -k 1-999999999": "the limit is",
    "fit faithful -k 2 --columns wait": "lacks column 'wait'",
    "fit faithful -k 2 --family normal": "'gaussian'",
    "fit faithful -k 2 --family binomial": "binomial:10",
    "fit faithful -k 2 --family poisson": "Column 'eruptions' holds 3.6 in row 1",
    "fit faithful -k 2 --engine em --draws 10": "--draws",
    "fit faithful -k auto --engine em": "--engine gibbs",
    "fit faithful -k 2 --out pyproject.toml": "can't be written",
    "fit faithful --model tests/helpers.py": "no function called `model`",
    "fit faithful --model nowhere.py": "nowhere.py: No such file",
    "summary pyproject.toml": "not a saved fit",
    "summary nowhere.nc": "nowhere.nc: No such file",
    "predict tests/saved/format_1/gaussian_nuts.nc faithful": "lacks column 'x'",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_one_message_and_a_failing_status(command, monkeypatch):
    monkeypatch.chdir(ROOT)
    status, out, err = run(*command.split())
    assert (status > 0, out, err.count("error:")) == (True, "", 1)
    assert MISTAKES[command] in err
    assert "raceback" not in err


def test_ctrl_c_ends_quietly(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("bayesmix.fitting.pipeline.fit", interrupt)
    assert run("fit", "faithful", "-k", 2) == (130, "", "Interrupted.\n")


def test_the_module_runs_as_a_command():
    done = subprocess.run([sys.executable, "-m", "bayesmix", "--version"], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == f"bayesmix {bm.__version__}\n"
