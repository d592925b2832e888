"""Opening a file of any kind, and reading it as a table."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.data.readers.base import Layout, Opened, Wanted, require_names
from bayesmix.data.readers.labelled import READERS, LabelledTable
from bayesmix.data.readers.numbers import plain
from bayesmix.data.readers.text import open_text
from bayesmix.data.readers.workbook import WORKBOOKS, Sheet
from bayesmix.errors import DataError, ModelError, require_count
from bayesmix.text import listing

PARQUET = ".parquet", ".pq"
_TYPES = "numbers", "text", "ordered"

Values = str | float | Iterable[str | float]


def read(
    path: str | os.PathLike[str],
    *,
    columns: str | Iterable[str] | None = None,
    index: str | None = None,
    types: str | Mapping[str, str] | None = None,
    levels: Mapping[str, Iterable[str | float]] | None = None,
    na: Values = (),
    not_na: Values | Mapping[str, Values] = (),
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a file as a DataFrame, as the command line reads it.

    A choice that is made for you, such as leaving out a title, is announced by a plain `UserWarning`. What the file
    leaves in doubt is refused with a `DataError`, which names the option that settles it.

    Parameters
    ----------
    path
        A text table, a workbook, a file of SPSS, Stata or SAS, or a Parquet file or folder.
    columns
        The columns to read. By default, all but `index`.
    index
        The column that names the rows. By default they are numbered from 1.
    types
        For all columns, or as a dict by column. `"numbers"` gives the codes behind value labels, and 7 for `007`.
        `"text"` keeps cells as they are written. `"ordered"` orders value labels by their codes.
    levels
        For some columns, their answers from lowest to highest. They become ordered categories.
    na
        Further marks for a gap: words, numbers or value labels.
    not_na
        Answers that look like gaps, such as `"NA"`: for all columns of words, or as a dict by column.
    sep, decimal, encoding
        The separator, the decimal mark (`"."` or `","`) and the encoding. By default they are found.
    skip
        How many lines lie above the header.
    header
        Whether the first row holds names.
    sheet
        The name of a workbook's sheet.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("wells.csv").write_text("zip;depth;lead\\n02139;3,5;<0,5\\n10001;-999;1,25\\n")
    >>> bm.read("wells.csv", na=-999)
           zip  depth  lead
    row
    1    02139    3.5  <0.5
    2    10001    NaN  1.25
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"read takes the path of a file, not a {type(path).__name__}.")
    opened = open_table(Path(path).expanduser(), Layout(sep, decimal, encoding, _words(na), skip, header, sheet))
    chosen = [name for name in opened.names if name != index] if columns is None else _words(columns)
    typed = dict.fromkeys(chosen, types) if isinstance(types, str) else dict(types or {})
    if unknown := [kind for kind in typed.values() if kind not in _TYPES]:
        raise ModelError(f"types must be among {listing(_TYPES)}, not {unknown[0]!r}.")
    if not isinstance(levels := levels or {}, Mapping):
        raise ModelError("levels is a dict by column, such as {'q1': ['never', 'often']}.")
    orders = {name: _words(answers) for name, answers in levels.items()}
    if odd := [name for name, answers in orders.items() if len(set(answers)) < max(2, len(answers))]:
        raise ModelError(f"The levels of column {listing(odd)} must be two or more different answers.")
    answers: Mapping[Any, Values] = not_na if isinstance(not_na, Mapping) else {None: not_na}
    require_names([name for name in (*chosen, index, *typed, *orders, *answers) if name is not None], opened.names)
    numbers, texts, ordered = ({name for name in typed if typed[name] == kind} for kind in _TYPES)
    kept = {name: _words(words) for name, words in answers.items()}
    return opened.read(Wanted(chosen, index, (), texts, numbers, ordered, kept, orders))


def open_table(path: Path, layout: Layout) -> Opened:
    """The suffix says what kind of file it is."""
    require_count("skip=", layout.skip or 0, 0)
    if layout.decimal not in (None, ".", ","):
        raise ModelError(f"decimal must be '.' or ',', not {layout.decimal!r}.")
    if not path.exists():
        raise DataError(f"There is no file {str(path)!r}.")
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in PARQUET:
        from bayesmix.data.readers.parquet import Batched  # which loads SciPy, and would slow every other refusal

        return Batched(path, layout.na)
    if suffix in READERS:
        return LabelledTable(path, layout.encoding, layout.na)
    return Sheet(path, layout) if suffix in WORKBOOKS else open_text(path, layout)


def _words(values: Values) -> list[str]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return [plain(value) for value in (values if several else [values])]  # type: ignore[union-attr]
