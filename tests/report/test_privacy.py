"""A report names no row unless it is asked to."""

import datetime
import re
import uuid

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.data.column import locate
from bayesmix.report import budget
from bayesmix.storage.old_findings import from_message
from bayesmix.text import render, row_listing
from tests.conftest import ROOT
from tests.helpers import blobs, checked_fit
from tests.report import written

IDS = [
    ["MRN1", "O'Neil, J.", 'say "it\'s" (so)'],
    [70001, -70002, 70003],
    [1.5, 2.5e20, 3.5],
    [("a)", 1), ("b", 2), ("c", 3)],
    pd.date_range("2020-01-01", periods=3),
    [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    [uuid.UUID(int=number) for number in range(3)],
]


@pytest.fixture(autouse=True)
def no_bootstrap(monkeypatch):
    monkeypatch.setattr(budget, "_N_TABLES", ())


def everything(page):
    return " ".join([page.text, *page.plots, *(text for texts in page.plots.values() for text in texts)])


@pytest.mark.parametrize("ids", IDS)
def test_ids_of_any_type_and_their_cells_leave_a_message(ids):
    cells = pd.Series([-99.5, 1, -99.5], pd.Index(ids), name="row 2's")
    found = f"{locate(cells, cells.to_numpy() < 0)}, which is far."
    cases = {found: 'Column "row 2\'s" holds [withheld] in row [withheld] (and 1 more like it), which is far.'}
    sentence = "It's off for 3 subject(s), at index {}. See 'x' in component 1."
    cases |= {sentence.format(row_listing(cells.index, most)): sentence.format("[withheld]") for most in (2, 6)}
    for text, without_rows in cases.items():
        assert render(text, rows=False) == without_rows
        saved_as_a_sentence = {"kind": "code", "message": render(text)}
        assert render(from_message(saved_as_a_sentence)["text"], rows=False) == without_rows


def test_no_message_lists_rows_without_marking_them():
    of_rows = re.compile(r"(?<![\w.])listing\([\w.]*\b(rows|cells|subjects|elpd|loo)\.index")
    assert [path.name for path in (ROOT / "bayesmix").rglob("*.py") if of_rows.search(path.read_text("utf-8"))] == []
    assert of_rows.search("listing(record.rows.index[broken])")


def test_rows_are_shown_only_on_request(tmp_path):
    table = pd.DataFrame({"x": blobs([0, 2.5], 60).round(6)}, [f"MRN{n}" for n in range(120)])
    with pytest.warns(bm.FitWarning, match="MRN7"):
        found = bm.select([bm.Mixture(3)], table.assign(x=table["x"].mask(table.index == "MRN7", 4321.5)), "em")
    found.best.save(tmp_path / "fit.nc")
    for subject in found, bm.load(tmp_path / "fit.nc"):
        page = written(subject, tmp_path)
        assert "MRN" not in everything(page)
        assert "Column 'x' holds [withheld] in row [withheld], far beyond" in page.texts["header"][0]
    assert "holds 4321.5 in row 'MRN7'" in written(found, tmp_path, rows=True).text

    fit = checked_fit(bm.Mixture(2), table, "em", expect=["noise"])
    least_sure = table.index[fit.predict_proba().max(1).argmin()]
    cell = f"{table.loc[least_sure, 'x']:.10g}"
    hidden = everything(written(fit, tmp_path))
    assert "MRN" not in hidden and cell not in hidden
    for asking in {"rows": True}, {"table": table}:
        assert written(fit, tmp_path, **asking).table("least sure")[1][::3] == [least_sure, cell]


def test_no_subject_is_named_beside_random_effects(tmp_path):
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"id": np.repeat([f"MRN{n}" for n in range(40)], 4), "t": np.tile(np.arange(4.0), 40)})
    visits["y"] = np.repeat(blobs([0, 3], 20), 4) + rng.normal(size=160)
    fit = checked_fit(bm.Mixture(2, bm.Regression("y ~ t + (1 | id)")), visits, "em", expect=["noise", "rivals"])
    assert "MRN" not in everything(written(fit, tmp_path))
