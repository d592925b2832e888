"""Files as people save them give the clean file's table, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli.batched import Batched
from bayesmix.cli.files import Layout, read_table
from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.kinds import guess_domains

CLEAN = "length,mass,site,tagged\n39.1,3750,Côte,yes\n,3800,None,no\n40.3,3250,Côte,no\n36.7,3450,None,yes\n"
EXPECTED = pd.DataFrame(
    {
        "length": [39.1, np.nan, 40.3, 36.7],
        "mass": [3750, 3800, 3250, 3450],
        "site": ["Côte", "None", "Côte", "None"],
        "tagged": ["yes", "no", "no", "yes"],
    },
    pd.RangeIndex(1, 5, name="row"),
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="birds [1].csv", **flags):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, Layout(**flags))

    return read


def assert_clean(table):
    pd.testing.assert_frame_equal(table, EXPECTED, check_dtype=False, check_exact=True, check_index_type=False)
    assert guess_domains(table) == {"length": REAL, "mass": REAL, "site": LEVEL, "tagged": BINARY}


SAME = {
    "clean": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "named tabs": (CLEAN.replace(",", "\t"), {"sep": "tab"}),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), {}),
    "CRLF": (CLEAN.replace("\n", "\r\n"), {}),
    "blank lines": ("\n" + CLEAN.replace("no\n", "no\n\n  \n") + ",,,\n", {}),
    "padding": (CLEAN.replace(",", " , "), {}),
    "trailing separator": (CLEAN.replace("\n", ",\n"), {}),
    "NA": (CLEAN.replace("\n,", "\nNA,"), {}),
    "#N/A at the start of a line": (CLEAN.replace("\n,", "\n#N/A,"), {}),
    "own mark for a gap": (CLEAN.replace("\n,", "\n-999,"), {"na": ("-999",)}),
    "decomposed accent": (CLEAN.replace("ô", "o\u0302", 1), {}),
    "decimal commas": (EUROPEAN, {"decimal": ","}),
    "title": ("Birds, 2024\n\n" + CLEAN, {"skip": 2}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("form", SAME)
def test_a_form_gives_the_clean_table(read, form):
    content, flags = SAME[form]
    assert_clean(read(content, **flags))


REFUSED = {
    "title": ("Birds\n\n" + CLEAN, "Line 1 .* 'Birds', has 1 cell.* --skip 2"),
    "title from a spreadsheet": ("Birds,,,\n" + CLEAN, "'Birds', which looks like a title.* --skip"),
    "footnote": (CLEAN + "Source: a survey\n", "Line 6 .* has 1 cell.* most lines have 4"),
    "extra cell": (CLEAN.replace("3800", "3,800"), "Line 3 .* has 5 cell"),
    "open quote": (CLEAN.replace("None", '"None', 1), "open quote"),
    "no header": (CLEAN.split("\n", 1)[1], "looks like data.* --no-header"),
    "no header over words": ("yes,no\nno,no\nyes,yes\n", "looks like data"),
    "repeated name": (CLEAN.replace("mass", "length"), "called 'length'"),
    "decimal commas": (EUROPEAN, "'39,1' in row 1.* decimal"),
    "decimal commas throughout": ("a;b\n1,5;2,5\n3,5;4,5\n", "Column 'a' holds '1,5'"),
    "decimal commas in one column": ("a\n1,5\n2,5\n3,5\n", "--decimal ,"),
    "stray word": (CLEAN.replace("3800", "heavy"), "Column 'mass' holds 'heavy' in row 2"),
    "other encoding": (CLEAN.encode("cp1252"), "--encoding"),
    "empty": ("", "is empty"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_doubtful_form_is_refused_with_its_cause(read, form):
    content, message = REFUSED[form]
    with pytest.raises(bm.DataError, match=message):
        guess_domains(read(content))


def test_a_decimal_comma_does_not_make_a_thousands_point_a_decimal_one(read):
    with pytest.raises(bm.DataError, match="Column 'mass'"):
        guess_domains(read(EUROPEAN.replace("3800", "3.800"), decimal=","))


def test_the_stray_word_is_blamed_among_decimal_commas(read):
    with pytest.raises(bm.DataError, match=r"'ca\. 40' in row 3"):
        guess_domains(read(EUROPEAN.replace("40,3", "ca. 40"), decimal=","))


def test_numbers_are_read_to_the_last_digit(read):
    values = np.random.default_rng(0).normal(size=200)
    assert read("x\n" + "\n".join(map(repr, values.tolist())))["x"].tolist() == values.tolist()


def test_header_flags_and_row_names(read):
    assert read("1,2\n3,4\n", header=False).to_dict("list") == {"x0": [1, 3], "x1": [2, 4]}
    assert read("2019,2020\n3,4\n", header=True).to_dict("list") == {"2019": [3], "2020": [4]}
    assert read("id,x\n007,1\nNA,2\n", index="id").index.tolist() == ["007", "NA"]


def test_an_empty_row_is_announced_and_keeps_its_number(read, capsys):
    assert read("a,b\n1,2\n,\nNA,NA\n3,4\n").index.tolist() == [1, 3, 4]
    assert "empty row(s) 2" in capsys.readouterr().err


def test_a_row_of_totals_is_doubted(read):
    with pytest.warns(bm.DataWarning, match="'Total'"):
        read("site,n\na,1\nb,2\nTotal,3\n")


def read_parquet(path):
    return Batched(path, None, lambda table: table).load("")


def test_parquet_keeps_its_index_and_categories(tmp_path):
    EXPECTED.reset_index(drop=True).to_parquet(tmp_path / "plain.parquet")
    assert_clean(read_parquet(tmp_path / "plain.parquet"))
    rich = EXPECTED.astype({"mass": "category", "site": "category"}).set_axis(list("abcd"))
    rich.to_parquet(tmp_path / "rich.parquet")
    table = read_parquet(tmp_path / "rich.parquet")
    assert table.index.tolist() == list("abcd")
    assert table["site"].dtype == "category"


def test_workbooks(tmp_path):
    path = tmp_path / "birds.xlsx"
    EXPECTED.to_excel(path, index=False, startrow=2, startcol=1)
    assert_clean(read_table(path, Layout()))
    assert_clean(read_table(path, Layout(decimal=",")))
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["Read me"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame({"Birds": []}).to_excel(book, sheet_name="Data", index=False, startrow=1)
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=3)
    with pytest.raises(bm.DataError, match=r"'Notes' and 'Data'.* --sheet"):
        read_table(path, Layout())
    assert_clean(read_table(path, Layout(sheet="Data", skip=3)))


def test_a_misnamed_file_is_refused(read, tmp_path):
    with pytest.raises(bm.DataError, match="can't be read as a workbook"):
        read(CLEAN, "birds.xlsx")
    (tmp_path / "birds.parquet").write_text(CLEAN)
    with pytest.raises(bm.DataError, match="can't be read as Parquet"):
        read_parquet(tmp_path / "birds.parquet")


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.5", "3.5", "oops"],
        ["1.5", "2.5", "3.5", *["n.d."] * 9],
        ["1", "2,5", "3", "4,5"] * 3,
        ["1.5 mm", "2.5 mm"] * 5,
        ["$1", "$2"] * 5,
        ["\u22121.5", "\u22122.5", "1.5"] * 5,
        ["3 Jan 2024", "4 Feb 2024"] * 5,
    ],
)
def test_numbers_and_dates_never_become_categories_unasked(cells):
    with pytest.raises(bm.DataError, match="Column 'x'"):
        guess_domains(pd.DataFrame({"x": cells}))


@pytest.mark.parametrize("levels", [["1st", "2nd", "3rd"], ["2wd", "4wd"], ["18-24", "25-34", "65+"]])
def test_names_that_start_with_digits_are_categories(levels):
    assert guess_domains(pd.DataFrame({"x": levels * 5})) == {"x": LEVEL}


def test_yes_and_no_in_any_spelling():
    cells = pd.Series(["Yes", "yes ", "NO", "no", None], name="x")
    np.testing.assert_array_equal(Column.learn(cells, BINARY).encode(cells), [1, 1, 0, 0, np.nan])


def test_a_level_is_known_as_a_number_or_as_text():
    column = Column.learn(pd.Series(["1", "2", "3+"], name="children"), LEVEL)
    np.testing.assert_array_equal(column.encode(pd.Series([2.0, 1.0, np.nan])), [1, 0, np.nan])
