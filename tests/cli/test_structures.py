import io

import pandas as pd
import pytest

import bayesmix as bm
from tests.cli import run, run_json
from tests.models.structures.oracles import panel, schools
from tests.models.structures.test_known_groups import survey


def written(table, folder):
    table.to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


@pytest.mark.parametrize("dated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_chain_from_the_file_to_its_tables_and_back(tmp_path, dated):
    table = panel(80).drop(columns=["z", "sex"]).drop(index=[1, 6])
    table = table.assign(
        id="p" + table["id"].astype(str), wave=table["wave"].map("2024-0{}-01".format) if dated else table["wave"]
    )
    data, out = written(table, tmp_path), tmp_path / "results"
    found = run_json(
        "fit", data, "-k", 2, "--groups", "id", "--time", "wave", "--transitions", "x", "--engine", "em", "--out", out
    )
    fit = bm.fit(bm.Mixture(2, weights=bm.Markov("wave", "~ x")), table, "em", groups="id", progress=False)
    assert found["ok"] and found["log_likelihood"] == pytest.approx(fit.log_likelihood)
    pd.testing.assert_frame_equal(
        pd.read_csv(out / "transitions.csv"),
        fit.transitions().rename_axis(columns=None).assign(interval="89%"),
        atol=1e-5,
    )
    assigned = pd.read_csv(out / "assignments.csv")
    assert assigned["path"].tolist() == fit.path().tolist() and assigned["id"].tolist() == table["id"].tolist()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(run("predict", out, data)[1])), assigned)
    page = (out / "report.html").read_text()
    assert "first-order Markov chain" in page and "against staying" in page and "could not be computed" not in page


def test_known_groups_and_their_test(tmp_path):
    data, out = written(survey(shift=0.2), tmp_path), tmp_path / "results"
    found = run_json(
        "fit", data, "-k", 2, "--by", "region", "--varying", "a", "--criterion", "lrt", "--engine", "em", "--out", out
    )
    assert found["invariance"][1]["df"] == 2 and found["invariance"][1]["p"] < 0.01
    assert pd.read_csv(out / "groups.csv").groupby("region")["mean"].sum().tolist() == pytest.approx([1, 1])
    assert set(pd.read_csv(out / "profiles.csv")["region"]) == {"north", "south"}
    page = (out / "report.html").read_text()
    assert "a [north]" in page and "sizes in each group" in page and "could not be computed" not in page


@pytest.mark.slow
def test_nested_classes_with_k_left_to_choose(tmp_path):
    data, out = written(schools(40, 10)[["school", "a", "b"]], tmp_path), tmp_path / "results"
    found = run_json("fit", data, "--nested", "school", "--engine", "em", "--out", out)
    assert found["n_components"] == 2 and len(pd.read_csv(out / "units.csv")) == 40
    page = (out / "report.html").read_text()
    assert "40 units in school" in page and "subject" not in page and "could not be computed" not in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--transitions x", "with --time"),
        ("--time wave --nested id", "can't go with --nested"),
        ("--n-classes 3", "with --nested"),
        ("-k 2 --varying a", "Name those by --by"),
        ("-k 2 --by sex --criterion lrt", "Give --by, --varying and one -k"),
        ("-k 2 --time wave", "name them by --groups"),
    ],
)
def test_flags_that_make_no_sense(tmp_path, flags, message):
    status, _, err = run("fit", written(panel().drop(columns="z"), tmp_path), *flags.split())
    assert status == 1 and message in err
