"""Files as people save them give the clean file's table, or a message that names the cause."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesmix as bm
from bayesmix.cli.arguments import build_parser
from bayesmix.cli.inputs import training_data
from bayesmix.cli.messages import worded
from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.kinds import guess_domains
from bayesmix.errors import Notice

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.errors.Notice")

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
HEADER, BODY = CLEAN.split("\n", 1)


def read_file(path, *flags):
    """The table that `bayesmix fit` would fit. Notices and errors are worded as the command words them."""
    try:
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            table, roles = training_data(build_parser().parse_args(["fit", str(path), *flags]))
    except bm.DataError as error:
        error.args = (worded(error),)
        raise
    for one in said:
        warnings.warn(worded(one.message), one.category, stacklevel=1)
    return table[roles.modelled]


@pytest.fixture
def read(tmp_path):
    def read(content, *flags, name="birds [1].csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(tmp_path / name, *flags)

    return read


def assert_clean(table):
    pd.testing.assert_frame_equal(table, EXPECTED, check_dtype=False, check_exact=True, check_index_type=False)
    assert guess_domains(table) == {"length": REAL, "mass": REAL, "site": LEVEL, "tagged": BINARY}


def masses(text, form):
    """The file with each mass, such as 3750, written as `form` says."""
    for mass in map(str, EXPECTED["mass"]):
        text = text.replace(mass, form.format(mass[0], mass[1:]))
    return text


SAME = {
    "clean": [CLEAN],
    "semicolons": [CLEAN.replace(",", ";")],
    "tabs": [CLEAN.replace(",", "\t")],
    "bars": [CLEAN.replace(",", "|")],
    "named tabs": [CLEAN.replace(",", "\t"), "--sep", "tab"],
    "a separator of two characters": [CLEAN.replace(",", "::"), "--sep", "::"],
    "byte-order mark": [CLEAN.encode("utf-8-sig")],
    "CRLF": [CLEAN.replace("\n", "\r\n")],
    "CR": [CLEAN.replace("\n", "\r")],
    "blank lines": ["\n" + CLEAN.replace("no\n", "no\n\n  \n") + ",,,\n"],
    "padding": [CLEAN.replace(",", " , ")],
    "padding round quotes": [CLEAN.replace("Côte", ' "Côte" ')],
    "trailing separator": [CLEAN.replace("\n", ",\n")],
    "trailing separator under the header": [HEADER + "\n" + BODY.replace("\n", ",\n")],
    "NA": [CLEAN.replace("\n,", "\nNA,")],
    "#N/A at the start of a line": [CLEAN.replace("\n,", "\n#N/A,")],
    "own mark for a gap": [CLEAN.replace("\n,", "\n-999.0,"), "--na=-999"],
    "decomposed accent": [CLEAN.replace("ô", "o\u0302", 1)],
    "decimal commas": [EUROPEAN],
    "named decimal commas": [EUROPEAN, "--decimal", ","],
    "thousands commas": [masses(CLEAN, '"{},{}"')],
    "thousands points": [masses(EUROPEAN, "{}.{}")],
    "thousands spaces": [masses(EUROPEAN, "{}\u00a0{}")],
    "thousands apostrophes": [masses(CLEAN, "{}'{}.00")],
    "a unit": [masses(CLEAN, "{}{}.0 g")],
    "a currency": [masses(CLEAN, '"${},{}"')],
    "title": ["Birds, 2024\n\n" + CLEAN],
    "title from a spreadsheet": ["Birds,,,\nExported:,2024,,\n,,,\n" + CLEAN],
    "title over decimal commas": ["Birds, by site, in 2024\n" + EUROPEAN],
    "named title": ["a,b,c,d\n" + CLEAN, "--skip", "1"],
    "Excel's line for the separator": ["sep=,\n" + CLEAN],
    "two lines of header": ["Size,,Where,How\n" + CLEAN],
    "units under the header": [f"{HEADER}\nmm,g,,\n{BODY}"],
    "footnote": [CLEAN + "Source: a survey\n"],
    "footnote from a spreadsheet": [CLEAN + ",,,\nFrom a survey,,,\n"],
    "totals": [CLEAN + "Total,14250,,\n"],
    "R's row numbers": ['"",' + "".join(f"{line}\n{n + 1}," for n, line in enumerate(CLEAN.splitlines()))[:-2]],
    "R's row numbers with no heading": ["\n".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.split()))[1:]],
    "dates": [CLEAN.replace("\n", ",2024-01-05\n").replace("2024-01-05", "seen", 1)],
    "cp1252": [CLEAN.encode("cp1252")],
    "utf-16": [CLEAN.encode("utf-16")],
    "utf-16 with no mark": [CLEAN.encode("utf-16-le")],
    "named encoding": [CLEAN.encode("mac_roman"), "--encoding", "mac_roman"],
}


@pytest.mark.parametrize("form", SAME)
def test_a_form_gives_the_clean_table(read, form):
    assert_clean(read(*SAME[form]))


@pytest.mark.parametrize("form", [form for form in SAME if len(SAME[form]) == 1])
def test_python_reads_a_form_as_the_shell_does(read, form, tmp_path):
    in_shell = read(*SAME[form], name="birds.csv")
    pd.testing.assert_frame_equal(bm.read(tmp_path / "birds.csv")[list(in_shell)], in_shell)


@pytest.mark.parametrize(("word", "encoding"), [("매우 그렇다", "cp949"), ("España", "cp1252")])
def test_an_encoding_is_found_and_announced(read, word, encoding):
    with pytest.warns(Notice, match=f"as {encoding}.*{word.split()[0]}.* --encoding"):
        assert read(CLEAN.replace("Côte", word).encode(encoding))["site"][1] == word


@pytest.mark.parametrize(("name", "encoding"), [("durée", "cp1252"), ("Größe", "cp1252"), ("대기 시간", "cp949")])
def test_an_encoding_is_found_from_one_name_over_numbers(read, name, encoding):
    table = bm.datasets.faithful().rename(columns={"waiting": name})
    assert name in read(table.to_csv(index=False, sep=";", decimal=",").encode(encoding))


@pytest.mark.parametrize(
    ("form", "left_out"),
    [
        ("title", "Birds"),
        ("footnote", "Source"),
        ("totals", "Total"),
        ("units under the header", "mm g"),
        ("dates", "seen"),
    ],
)
def test_what_is_left_out_is_announced(read, form, left_out):
    with pytest.warns(Notice, match=left_out):
        read(*SAME[form])


REFUSED = {
    "extra cell": (CLEAN.replace("3800", "3,800"), "Line 3 .* has 5 cell"),
    "too few cells": (CLEAN.replace(",None,no", ",no"), "Line 3 .* has 3 cell"),
    "cut off": (CLEAN + "38.2", "Line 6 .* has 1 cell"),
    "open quote": (CLEAN.replace("None", '"None', 1), "Line 3 .* open quote"),
    "open quote in the last column": (CLEAN.replace(",no", ',"no', 1), "Line 3 .* open quote"),
    "no header": (BODY, "looks like data.* --no-header"),
    "no header under a title": ("Birds\n" + BODY, "Line 2 .* looks like data"),
    "no header over words": ("yes,no\nno,no\nyes,yes\n", "looks like data"),
    "only a header": (HEADER, "no rows"),
    "repeated name": (CLEAN.replace("mass", "length"), "called 'length'"),
    "thousands or decimals, with a comma": ('a,b\n1,"3,750"\n2,950\n', "'3,750' in row 1.*3750.*--decimal , .* 3.75"),
    "thousands or decimals, with a point": ("a;b\n1;950\n2;3.750\n", "'3.750' in row 2.*--decimal"),
    "both marks in one column": (CLEAN.replace("40.3", '"40,3"'), "'40,3' in row 3"),
    "two answers among decimal points": ('x,pets\n1.5,"1,2"\n2.5,"1,3"\n3.5,2\n', "Column 'pets' holds '1,2'"),
    "stray word": (CLEAN.replace("3800", "heavy"), "Column 'mass' holds 'heavy' in row 2"),
    "stray word in the first row": (CLEAN.replace("3750", "heavy"), "Column 'mass' holds 'heavy' in row 1"),
    "stray word among decimal commas": (EUROPEAN.replace("40,3", "ca. 40"), r"'ca\. 40' in row 3"),
    "grades": ("grade,x\n1-,1\n1,2\n2,3\n", "'1-' in row 1"),
    "spaces": ("a b\n1.5 2\n2.5 3\n", "--sep"),
    "not text": (bytes(range(256)) * 9, "--encoding"),
    "empty": ("", "is empty"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_doubtful_form_is_refused_with_its_cause(read, form):
    content, message = REFUSED[form]
    with pytest.raises(bm.DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "flags", "values"),
    [
        ("x\n1,5\n2\n-3,25\n", [], [1.5, 2, -3.25]),
        ("x;y\n1,5;2,5\n3,5;4,5\n", [], [1.5, 3.5]),
        ("x,y\n1.234,1\n2.345,2\n", [], [1.234, 2.345]),
        ("x;y\n1.234;1\n950;2\n", ["--decimal", ","], [1234, 950]),
        ("x;y\n1,234;1\n0,950;2\n", [], [1.234, 0.95]),
        ('x,y\n"1,234,567",1\n"12,34,568",2\n', [], [1234567, 1234568]),
        ("x,y\n(1.5),1\n2.5-,2\n\u22123.5,3\n\uff14.5,4\n", [], [-1.5, -2.5, -3.5, 4.5]),
    ],
)
def test_numbers_that_have_one_reading(read, content, flags, values):
    assert read(content, *flags)["x"].tolist() == values


def test_numbers_are_read_to_the_last_digit(read):
    values = np.random.default_rng(0).normal(size=200)
    assert read("x\n" + "\n".join(map(repr, values.tolist())))["x"].tolist() == values.tolist()


def test_header_flags_and_row_names(read):
    assert read("1,2\n3,4\n", "--no-header").to_dict("list") == {"x0": [1, 3], "x1": [2, 4]}
    assert read("Sales\n2019;2020\n3;4\n", "--header").to_dict("list") == {"2019": [3], "2020": [4]}
    assert read("id,x\n007,1\nNA,2\n", "--index", "id").index.tolist() == ["007", "NA"]


def test_no_row_of_words_is_taken_for_a_heading(read):
    assert len(read("name,pet,town\nAnn,cat,Rome\nBo,dog,Oslo\nCy,dog,Oslo\nDi,,\n")) == 4


def test_a_name_may_be_one_of_its_own_answers(read):
    assert list(read("male,smoker,x\nmale,no,1.5\nfemale,smoker,2.5\n")) == ["male", "smoker", "x"]


def test_an_empty_row_is_announced_and_keeps_its_number(read):
    with pytest.warns(Notice, match=r"empty row\(s\) 2"):
        assert read("a,b\n1,2\n,\nNA,NA\n3,4\n").index.tolist() == [1, 3, 4]


def test_a_row_that_is_called_a_total_and_is_none_is_doubted(read):
    with pytest.warns(bm.DataWarning, match="'Total'"):
        assert len(read("site,n\na,1\nb,2\nTotal,7\n")) == 3


def test_codes_are_kept_apart(read):
    codes = ["250.1", "250.10", "042", "42"]
    content = "code,n\n" + "".join(f"{code},{n}\n" for n, code in enumerate(codes))
    table = read(content, "--family", "code=categorical", "--family", "n=categorical")
    assert table.to_dict("list") == {"code": codes, "n": [0, 1, 2, 3]}


@pytest.mark.parametrize("flag", ["NA", "region=NA"])
def test_a_region_called_na_can_be_kept(read, flag):
    content = "region,x\nEU,1.5\nNA,NA\nAPAC,2.5\n"
    with pytest.warns(Notice, match="--not-na region=NA"):
        assert read(content)["region"].isna().sum() == 1
    table = read(content, "--not-na", flag)
    assert (table["region"].tolist(), table["x"].isna().sum()) == (["EU", "NA", "APAC"], 1)


def test_words_can_be_given_an_order(read):
    content = "a,b\noften,never\nnever,\nat times,often\n"
    table = read(content, "--levels", "a:b=never,at times,often")
    assert (table["a"].cat.codes.tolist(), table["b"].cat.codes.tolist()) == ([2, 0, 1], [0, -1, 2])
    with pytest.raises(bm.DataError, match=r"'at times' in row 3.* --levels"):
        read(content, "--levels", "a=never,often")


def test_a_line_over_two_megabytes_is_read(read):
    assert_clean(
        read(CLEAN.replace("\n", ",\n").replace(",\n", ",notes\n", 1)[:-1] + "x" * 3_000_000, "--drop", "notes")
    )


def test_a_column_that_is_not_used_is_never_refused(read):
    assert list(read('a,b\n1,"3,750"\n2,950\n', "--drop", "b")) == ["a"]


def test_text_ids_are_set_aside_unless_asked_for(read):
    content = "who,x\n" + "".join(f"p{n},{n % 7}.5\n" for n in range(30))
    with pytest.warns(Notice, match="'who' has 30 different values.* set aside.* --index"):
        assert list(read(content)) == ["x"]
    with pytest.raises(bm.DataError, match="'who' has 30"):
        read(content, "--columns", "who,x")


def test_parquet_keeps_its_index_and_categories(tmp_path):
    EXPECTED.reset_index(drop=True).to_parquet(tmp_path / "plain.parquet")
    assert_clean(read_file(tmp_path / "plain.parquet"))
    rich = EXPECTED.astype({"mass": "category", "site": "category"}).set_axis(list("abcd"))
    rich.to_parquet(tmp_path / "rich.parquet")
    table = read_file(tmp_path / "rich.parquet")
    assert table.index.tolist() == list("abcd")
    assert table["site"].dtype == "category"


def test_workbooks(tmp_path):
    path = tmp_path / "birds.xlsx"
    EXPECTED.to_excel(path, index=False, startrow=2, startcol=1)
    assert_clean(read_file(path))
    assert_clean(read_file(path, "--decimal", ","))
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["Read me"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame({"Birds": []}).to_excel(book, sheet_name="Data", index=False, startrow=1)
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=3)
    with pytest.raises(bm.DataError, match=r"'Notes' and 'Data'.* --sheet"):
        read_file(path)
    assert_clean(read_file(path, "--sheet", "Data"))
    assert_clean(read_file(path, "--sheet", "Data", "--skip", "3"))


def test_a_stored_number_is_not_subject_to_the_marks_of_text_beside_it(tmp_path):
    pd.DataFrame({"x": [1.234, 2.345], "y": ["1,5", "2,5"], "z": ["3,5", "4,5"]}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    assert read_file(tmp_path / "t.xlsx").to_dict("list") == {"x": [1.234, 2.345], "y": [1.5, 2.5], "z": [3.5, 4.5]}


SURVEY = pd.DataFrame({"id": [7, 8, 9, 10], "often": [3, 1, 2, 9], "pet": [1, 2, 2, 1], "age": [30.5, 41, 99, 25]})
OFTEN = {1: "never", 2: "at times", 3: "daily"}


def test_spss_gives_labels_their_order_and_declared_gaps(tmp_path):
    pyreadstat.write_sav(
        SURVEY.assign(seen=datetime.date(2024, 1, 5)),
        path := tmp_path / "survey.SAV",
        variable_value_labels={"often": OFTEN | {9: "refused"}, "pet": {1: "dog", 2: "cat"}, "age": {99: "unknown"}},
        missing_ranges={"often": [9]},
        variable_measure={"often": "ordinal", "pet": "nominal", "age": "scale"},
    )
    with pytest.warns(Notice, match="'age' is read as numbers.*'unknown'.* --na"):
        table = read_file(path, "--index", "id")
    assert (table.index.tolist(), list(table)) == ([7, 8, 9, 10], ["often", "pet", "age"])
    assert table["often"].dtype == pd.CategoricalDtype(list(OFTEN.values()), ordered=True)
    assert table["often"].cat.codes.tolist() == [2, 0, 1, -1]
    assert (table["pet"].tolist(), table["pet"].cat.ordered) == (["dog", "cat", "cat", "dog"], False)
    table = read_file(path, "--family", "often=gaussian", "--na", "unknown")
    np.testing.assert_array_equal(table[["often", "age"]].T, [[3, 1, 2, np.nan], [30.5, 41, np.nan, 25]])


def test_an_ordinal_family_orders_nominal_labels_by_their_codes(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"often": [3, 1, 2, 1]}),
        path := tmp_path / "survey.sav",
        variable_value_labels={"often": OFTEN},
        variable_measure={"often": "nominal"},
    )
    assert read_file(path, "--family", "ordinal")["often"].dtype == pd.CategoricalDtype(list(OFTEN.values()), True)


def test_a_censored_column_keeps_its_limits(read):
    table = read("lead;x\n< 0,5;1,5\n1,25;2,5\n0,75;3,5\n2;4,5\n", "--censored", "lead=0.5:")
    assert table["lead"].tolist() == ["<0.5", "1.25", "0.75", "2"]


def test_digits_are_numbers_if_a_flag_says_so(read):
    assert read("n,x\n007,1.5\n012,2.5\n", "--family", "n=poisson")["n"].tolist() == [7, 12]


def test_stata_gives_labels_their_order_and_extended_gaps(tmp_path):
    pyreadstat.write_dta(
        SURVEY.assign(often=[3, 1, 2, "a"]),
        path := tmp_path / "survey.dta",
        variable_value_labels={"often": OFTEN},
        missing_user_values={"often": ["a"]},
    )
    often = read_file(path)["often"]
    assert often.dtype == pd.CategoricalDtype(list(OFTEN.values()), ordered=True)
    assert often.cat.codes.tolist() == [2, 0, 1, -1]


def test_a_sas_transport_file(tmp_path):
    pyreadstat.write_xport(EXPECTED, tmp_path / "birds.xpt")
    assert_clean(read_file(tmp_path / "birds.xpt"))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta", "sas7bdat"])
def test_a_misnamed_file_is_refused(read, suffix):
    with pytest.raises(bm.DataError, match="can't be read as"):
        read(CLEAN, name=f"birds.{suffix}")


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
