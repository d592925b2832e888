import base64
import contextlib
import io
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli import main, models
from tests.conftest import ROOT

PRICE, WAIT = "$ per $<b>", "대기 é"
RESULTS = ["assignments.csv", "fit.nc", "report.html"]


def run(*words):
    """The exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit_:
            status = exit_.code
    return status, out.getvalue(), err.getvalue()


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
    assert headings == ["No problems found.", "Components", "Uncertain rows", "Comparison", "Checks"]
    assert "<b>" not in page
    assert "<i>" not in page
    assert "$ per $&lt;b&gt;" in page
    images = re.findall('src="(.*?)"', page)
    assert len(images) == 4
    for source in images[:2]:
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


def test_family_flags():
    table = pd.DataFrame({"a,b": [0.5, 1.5, 2.5], "n": [1, 2, 5], "m": [1, 3, 4], "ok": ["yes", "no", "no"]})

    def family(*flags):
        return models.mixtures(range(2, 3), list(flags), table)[0].family

    assert family("Negative-Binomial") == bm.NegativeBinomial()
    assert family("n, m=binomial:10") == bm.Columns(
        {("n", "m"): bm.Binomial(10), ("a,b",): bm.Gaussian(), ("ok",): bm.Bernoulli()}
    )
    assert family("categorical", "a,b=gaussian:tied") == bm.Columns(
        {("a,b",): bm.Gaussian("tied"), ("n", "m", "ok"): bm.Categorical()}
    )


MISTAKES = {
    "fit nowhere.csv -k 2": "no file 'nowhere.csv'",
    "fit faithful": "-k 3",
    "fit faithful -k 5-2": "rising range",
    "fit faithful -k 5000": "the limit is 1,000",
    "fit faithful -k 1-999999999": "the limit is",
    "fit faithful -k 2 --columns wait": "lacks column 'wait'",
    "fit faithful -k 2 --family normal": "'gaussian'",
    "fit faithful -k 2 --family binomial": "binomial:10",
    "fit faithful -k 2 --family poisson": "Column 'eruptions' holds 3.6 in row 1",
    "fit faithful -k 2 --engine em --draws 10": "--draws",
    "fit faithful -k auto --engine em": "gibbs",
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
