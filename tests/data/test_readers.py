"""`bm.read` gives each cell the value that its file means. tests/cli/test_files.py has the layouts of text files."""

import datetime
import subprocess
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

import bayesmix as bm
from bayesmix.errors import Notice

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.errors.Notice")

WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}


def cells(column):
    return column.astype(object).where(column.notna(), None).tolist()


@pytest.fixture
def text(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return bm.read(tmp_path / "t.csv", **options)

    return read


@pytest.fixture
def labelled(tmp_path):
    def write(values, suffix="sav", **about):
        about = {f"variable_{key}": {"x": value} for key, value in about.items()}
        WRITERS[suffix](pd.DataFrame({"x": values}), path := tmp_path / f"t.{suffix}", **about)
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(rows, edit=lambda sheet: None):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        edit(book.active)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


def test_the_options(text):
    content = "a:b:c:d:e\nid:often:region:x:y\n001:daily:NA:1.234:1\n002:never:Ünye:-9:2\n".encode("cp1254")
    options = {"sep": ":", "decimal": ",", "encoding": "cp1254", "skip": 1, "na": -9, "not_na": {"region": "NA"}}
    table = text(content, index="id", columns=["x", "region", "often"], levels={"often": ["never", "daily"]}, **options)
    assert table.index.tolist() == ["001", "002"]
    assert list(map(cells, dict(table).values())) == [[1234, None], ["NA", "Ünye"], ["daily", "never"]]
    assert table["often"].dtype == pd.CategoricalDtype(["never", "daily"], ordered=True)
    assert list(text(content, index="id", **options)) == ["often", "region", "x", "y"]
    assert text("1,2\n3,4\n", header=False).to_dict("list") == {"x0": [1, 3], "x1": [2, 4]}
    assert text("a,b\n007,1.10\n", types={"a": "numbers", "b": "text"}).to_dict("list") == {"a": [7], "b": ["1.10"]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1,2\n3,4\n", {}, "pass header=False.* skip="),
        ("a;b\n1;950\n2;3.750\n", {}, 'decimal="." if that is 3.75, or decimal="," if it is 3750'),
        ("a,b\n1,2\n3\n4,5\n", {}, "Line 3 .* sep="),
        (bytes(range(256)), {}, "not text.* encoding="),
        ("a\né\n", {"encoding": "ascii"}, "not text in the encoding 'ascii'"),
        ("a\nlow\nmid\n", {"levels": {"a": ["low", "high"]}}, "'mid' in row 2.* levels="),
        ("a\n1\n", {"levels": {"a": "low,high"}}, "two or more"),
        ("a\n1\n", {"levels": ["low", "high"]}, "a dict by column"),
        ("a\n1\n", {"columns": "b"}, "lacks column 'b'"),
        ("a\n1\n", {"index": "b"}, "lacks column 'b'"),
        ("a\n1\n", {"types": "float"}, "'numbers', 'text' and 'ordered'"),
        ("a\n1\n", {"decimal": ";"}, "decimal must be"),
        ("a\n1\n", {"skip": -1}, "skip= must be"),
    ],
)
def test_a_refusal_names_pythons_option(text, content, options, message):
    with pytest.raises(bm.BayesmixError, match=message) as refusal:
        text(content, **options)
    assert " --" not in str(refusal.value)


def test_a_notice_points_at_the_caller_and_a_clean_file_has_none(text):
    with pytest.warns(Notice, match=r"pass not_na=\{'region': 'NA'\}") as said:
        text("region,x\nEU,1.5\nNA,2.5\n")
    assert (said[0].filename, isinstance(said[0].message, bm.BayesmixWarning)) == (__file__, False)
    with warnings.catch_warnings(action="error"):
        assert text("zip,site,x\n02139,Côte,1.5\n10001,b,\n").shape == (2, 3)


def test_reading_does_without_jax(labelled, workbook, tmp_path):
    (table := pd.DataFrame({"x": [1.5]})).to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    paths = tmp_path / "t.csv", tmp_path / "t.parquet", labelled([1.5]), workbook([["x"], [1.5]])
    code = "import sys, bayesmix as bm; print(sum(bm.read(p).x.sum() for p in sys.argv[1:]), 'jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, *paths], text=True).strip() == "6.0 False"


HEADERS = {
    "cp1252": [
        "Temp (°C),Dose (µg)",
        "Area (m²),Cost (£)",
        "Price (€),Mean ± SD",
        "año,tamaño",
        "Größe,x",
        "população,x",
        "højde,vægt",
        "ikä,määrä",
        "été,à jeun",
    ],
    "cp949": ["나이,소득"],
    "cp932": ["年齢,身長"],
    "cp950": ["年齡,身高"],
}


@pytest.mark.parametrize(("encoding", "header"), [(name, header) for name in HEADERS for header in HEADERS[name]])
def test_an_encoding_is_found_from_the_header_alone(text, encoding, header):
    for n_rows in (3, 300):
        content = header + "\r\n" + "".join(f"{n % 37}.{n % 10},{n}\r\n" for n in range(n_rows))
        for one in (encoding, "utf-8", "utf-8-sig", "utf-16", "utf-32"):
            assert list(text(content.encode(one))) == header.split(","), one


def test_an_accent_far_down_a_file_is_read(text):
    content = "site,x\n" + "somewhere or other,1.5\n" * 12_000 + "Côte,2.5\n"
    assert [text(content.encode(encoding))["site"].iloc[-1] for encoding in ("utf-8", "cp1252")] == ["Côte"] * 2


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('x\n""\n1.5\n""\n2.5\n""\n', [None, 1.5, None, 2.5, None]),
        ("x\n1.5\n\n2.5\n3.5\n\n", [1.5, None, 2.5, 3.5]),
        ('x\n1,5\n""\n\n2,5\n', [1.5, None, None, 2.5]),
        ('"x"\n"a"\n""\n"b"\n"c"\n', ["a", None, "b", "c"]),
        ("x\r\r\n1.5\r\r\n2.5\r\r\n", [1.5, 2.5]),
    ],
)
def test_a_single_column_keeps_its_gaps(text, content, values):
    column = text(content)["x"]
    assert (cells(column), column.index.tolist()) == (values, list(range(1, len(values) + 1)))


def test_a_single_column_of_a_workbook_keeps_its_gaps(workbook):
    assert cells(bm.read(workbook([["x"], [1.5], [None], [2.5]]))["x"]) == [1.5, None, 2.5]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["02139", "10001", ""], ["02139", "10001", None]),
        (["02139", "10001", "K1A"], ["02139", "10001", "K1A"]),
        (["1234567890123456781", "-1234567890123456782"], ["1234567890123456781", "-1234567890123456782"]),
        (['"12"', '"7"', '"0"'], [12, 7, 0]),
        (["007.5", "012", "010.0"], [7.5, 12, 10]),
        (["-05", "03"], [-5, 3]),
        (["0.12345678901234567", "1e20"], [0.12345678901234567, 1e20]),
        (["<0.5", "1.50", "NA", "> 100", "<=0.5", "≥1e2"], ["<0.5", "1.5", None, ">100", "<0.5", ">100"]),
        (["< 0,5", "≤0,5", "1.200,25", "0,00001"], ["<0.5", "<0.5", "1200.25", "0.00001"]),
        (["<0.5 mg", "1.5 mg"], ["<0.5", "1.5"]),
        (["<=50K", ">50K"], ["<=50K", ">50K"]),
        (["<=50", "> 50"], ["<=50", "> 50"]),
        (["< 18", "18-64", "65+"], ["< 18", "18-64", "65+"]),
    ],
)
def test_codes_measurements_and_limits(text, written, values):
    assert cells(text("x;n\n" + "".join(f"{word};{n}\n" for n, word in enumerate(written)))["x"]) == values


def test_a_row_of_limits_is_no_heading_and_no_gap(text):
    table = text("lead,zinc\n<0.5,<2\n0.7,3\n0.9,4\n0.5,5\n", na=0.5)
    assert (cells(table["lead"]), cells(table["zinc"])) == (["<0.5", "0.7", "0.9", None], ["<2", "3", "4", "5"])
    assert cells(text("x\n<0,5\n1,5\n")["x"]) == ["<0.5", "1.5"]


def test_limits_in_typed_files(labelled, workbook):
    assert cells(bm.read(labelled(["< 0,5", "1,25", ""]))["x"]) == ["<0.5", "1.25", None]
    assert cells(bm.read(workbook([["x"], ["≤0.5"], [1.234], [2]]))["x"]) == ["<0.5", "1.234", "2"]


def test_digits_that_a_file_types_as_text_stay_text(labelled, workbook):
    path = workbook([["zip", "mixed", "huge", "decimal"], ["10001", "12", 6e23, "1.5"], ["94305", 7, 2e15, "2.5"]])
    with pytest.warns(Notice, match=r"'zip' holds digits.* types=\{'zip': 'numbers'\}"):
        table = bm.read(path)
    assert table.to_numpy().T.tolist() == [["10001", "94305"], [12, 7], [6e23, 2e15], [1.5, 2.5]]
    assert bm.read(path, types="numbers")["zip"].tolist() == [10001, 94305]
    assert bm.read(workbook([["n", "x"], ["12", "1.5"], ["7", "2.5"]]))["n"].tolist() == [12, 7]
    for suffix, display in {"sav": "N5", "dta": "%05.0f", "xpt": "Z5."}.items():
        assert cells(bm.read(labelled(["10001", "94305"], suffix))["x"]) == ["10001", "94305"]
        assert cells(bm.read(labelled([2139, None, 10001], suffix, format=display))["x"]) == ["02139", None, "10001"]


APRIL = pd.Timestamp("2021-04-01")
DAYS = (APRIL - pd.Timestamp("1960-01-01")).days
SPSS_SECONDS = (APRIL.date() - datetime.date(1582, 10, 14)).days * 86_400
DATES = [
    ("sav", "DATE11 ADATE10 EDATE8 SDATE10 JDATE7 QYR8 MOYR8 WKYR10 DATETIME23.2 YMDHMS19", SPSS_SECONDS, APRIL),
    ("sav", "TIME8 DTIME11 MTIME5", 90_000, pd.Timedelta(hours=25)),
    ("sav", "WKDAY9", 2, "Monday"),
    ("sav", "MONTH3", 4, "April"),
    ("sav", "F8.2 DOLLAR8 DOT8 E10.3", 7, 7),
    ("dta", "%td %tdnn/dd/CCYY %-tdMon_DD %d %dD_m_Y", DAYS, APRIL),
    ("dta", "%tc %tC %tcHH:MM", DAYS * 86_400_000, APRIL),
    ("dta", "%tm %tmCCYY-NN", 61 * 12 + 3, APRIL),
    ("dta", "%tq", 61 * 4 + 1, APRIL),
    ("dta", "%tq", -1, pd.Timestamp("1959-10-01")),
    ("dta", "%th", 61 * 2 + 1, pd.Timestamp("2021-07-01")),
    ("dta", "%tw", 61 * 52 + 2, pd.Timestamp("2021-01-15")),
    ("dta", "%ty", 2021, pd.Timestamp("2021-01-01")),
    ("dta", "%tbcal", 7, pd.Timedelta(days=7)),
    ("dta", "%9.0g %10.2fc", 7, 7),
    ("xpt", "DATE9. MONYY7. YYQ6. WORDDATE18. E8601DA10. MMDDYYS10. YEAR4. NLDATE20.", DAYS, APRIL),
    ("xpt", "DATETIME20. DTDATE9. E8601DT19. NLDATM30.", DAYS * 86_400, APRIL),
    ("xpt", "TIME8. HHMM5.", 5400, pd.Timedelta(minutes=90)),
    ("xpt", "BEST12. DOLLAR8. DAYSFMT.", 7, 7),
]


@pytest.mark.parametrize(("suffix", "formats", "stored", "meant"), DATES)
def test_a_date_format_is_a_date(labelled, suffix, formats, stored, meant):
    for display in formats.split():
        assert cells(bm.read(labelled([float(stored), None], suffix, format=display))["x"]) == [meant, None], display


def test_dates_and_times_of_a_workbook(workbook):
    def as_months(sheet):
        for cell in sheet["A"][1:]:
            cell.number_format = "mmm-yy"

    later = datetime.datetime(9999, 12, 31, 12, 30)
    rows = [[44287, APRIL.date(), datetime.time(1, 30), datetime.timedelta(hours=25), 1], ["NA", later, None, None, 2]]
    table = bm.read(workbook([list("abcdn"), *rows], as_months))
    hours = [[pd.Timedelta(hours=n), None] for n in (1.5, 25)]
    assert [cells(table[name]) for name in "abcd"] == [[APRIL, None], [APRIL, later], *hours]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize(
    ("labels", "values"),
    [
        ({1: "low", 2: " ", 3: "high"}, ["low", "2", "high"]),
        ({1: " ", 2: " ", 3: "\u00a0"}, [1, 2, 3]),
        ({1: "low", 2: "other", 3: "other"}, ["low", "other (2)", "other (3)"]),
        ({1: "2", 2: " ", 3: "NA"}, ["2 (1)", "2 (2)", "NA"]),
    ],
)
def test_a_blank_or_repeated_label_keeps_its_value(labelled, suffix, labels, values):
    for codes in ([1, 2, 3], [1, 2, 3, None]):
        table = bm.read(labelled(codes, suffix, value_labels=labels))
        assert cells(table["x"]) == [*values, None][: len(codes)]


def test_numbers_carry_the_labels_that_occur(labelled):
    path = labelled([30.5, 41, 99, None], value_labels={98: "Unsure", 99: "Refused"})
    table = bm.read(path)
    assert (cells(table["x"]), repr(table.attrs)) == ([30.5, 41, 99, None], "{'value_labels': {'x': {99: 'Refused'}}}")
    for mark in ("Refused", 99):
        table = bm.read(path, na=mark)
        assert (cells(table["x"]), table.attrs) == ([30.5, 41, None, None], {})


def test_nominal_labels_can_be_ordered_or_be_numbers(labelled):
    labels = {1: "never", 2: "at times", 3: "daily"}
    path = labelled([3, 1, 2], value_labels=labels, measure="nominal")
    assert not bm.read(path)["x"].cat.ordered
    assert bm.read(path, types="ordered")["x"].dtype == pd.CategoricalDtype(list(labels.values()), ordered=True)
    table = bm.read(path, types="numbers")
    assert (table["x"].tolist(), table.attrs["value_labels"]) == ([3, 1, 2], {"x": labels})


def test_ranks_that_are_numbers_stay_numbers(labelled, text):
    table = bm.read(labelled([0, 5, 10], value_labels={0: "worst", 10: "best"}), types="ordered")
    assert (table["x"].tolist(), text("x\n01\n02\n", types="ordered")["x"].tolist()) == ([0, 5, 10], [1, 2])


def test_merged_cells_are_named(workbook):
    def merge(sheet):
        for area in ("A1:D1", "A3:A5", "B4:B5", "C6:D6"):
            sheet.merge_cells(area)

    rows = [["a", 1.5, 1, 5], [None, 2.5, 2, 6], [None, None, 3, 7], ["b", 3.5, 4, None], [None, 4.5, 5, 8]]
    path = workbook([["Title"], ["site", "x", "y", "z"], *rows], merge)
    with pytest.warns(Notice, match="'site' has merged cells, so row 2 and 3 got the value above"):
        assert cells(bm.read(path, columns=["site", "y"])["site"]) == ["a", "a", "a", "b", None]
    with pytest.warns(bm.DataWarning, match="'x' has merged cells, so row 3 .* counts once for each"):
        assert cells(bm.read(path, columns="x")["x"]) == [1.5, 2.5, 2.5, 3.5, 4.5]
    with pytest.warns(bm.DataWarning, match="'z' is merged with the one on its left in row 4"):
        assert cells(bm.read(path, columns="z")["z"]) == [5, 6, 7, None, 8]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(workbook, state):
    def hide(sheet):
        sheet.sheet_state, shown = state, sheet.parent.create_sheet("Shown")
        sheet.parent.active = shown
        for row in (["x"], [1.5]):
            shown.append(row)

    path = workbook([["old"], *([n] for n in range(50))], hide)
    with pytest.warns(Notice, match="'Shown', and not the hidden 'Sheet'"):
        assert bm.read(path).to_dict("list") == {"x": [1.5]}
    assert bm.read(path, sheet="Sheet")["old"].tolist() == list(range(50))
    with pytest.raises(bm.DataError, match=r"the sheets 'Shown', and the hidden sheets 'Sheet'.* sheet="):
        bm.read(path, sheet="Data")


SCALE = ["never", "seldom", "often", "always"]


@pytest.mark.parametrize("writer", ["pandas", "arrow", "polars"])
def test_order_survives_parquet(writer, tmp_path):
    answers, path = ["often", "always", None, "seldom", "never", "often"], tmp_path / "t.parquet"
    ordered = pd.Categorical(answers, SCALE, ordered=True)
    if writer == "pandas":
        pd.DataFrame({"x": ordered}).to_parquet(path, row_group_size=2)
    elif writer == "arrow":
        pyarrow.parquet.write_table(pa.table({"x": pa.array(ordered)}), path, row_group_size=2)
    else:
        pl.DataFrame({"x": pl.Series(answers, dtype=pl.Enum(SCALE))}).write_parquet(path, row_group_size=2)
    column = bm.read(path)["x"]
    assert (cells(column), column.dtype) == (answers, ordered.dtype)


def test_marks_for_gaps_apply_to_parquet(tmp_path):
    table = pd.DataFrame({"id": ["001", "002"], "x": [-999, 2], "word": ["a", "?"], "ok": [True, False]})
    table.to_parquet(tmp_path / "t.parquet")
    table = bm.read(tmp_path / "t.parquet", index="id", na=[-999, "?", 1])
    assert table.index.tolist() == ["001", "002"]
    np.testing.assert_equal(list(map(cells, dict(table).values())), [[None, 2], ["a", None], [True, False]])


def test_a_code_on_a_scale_is_named_in_any_language(labelled):
    labels = {1: "nigdy", 2: "czasem", 3: "zawsze", 9: "odmowa"}
    table = bm.read(labelled([1, 2, 3, 9] * 20, "dta", value_labels=labels))
    with pytest.warns(bm.DataWarning, match="holds 'odmowa'"):
        assert not bm.fit(bm.Mixture(1, bm.Ordinal()), table[["x"]], "em", progress=False).diagnostics.ok
