"""Opening a file of any kind as a table, whose columns can then be read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from bayesmix.cli import labelled, shape, text
from bayesmix.cli.cells import TextTable, Wanted
from bayesmix.cli.messages import notice
from bayesmix.errors import DataError, listing, require_count

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LONGER = 5  # a sheet with this many times the rows of any other is the data, and they are its notes


@dataclass(frozen=True)
class Layout:
    """What the flags say about a file. None leaves it to the reader."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: Sequence[str] = ()
    skip: int | None = None
    header: bool | None = None
    sheet: str | None = None


class Opened(Protocol):
    @property
    def names(self) -> list[str]: ...

    def read(self, wanted: Wanted) -> Any:
        """The wanted columns. Rows are numbered from 1 unless a column names them."""


@dataclass(frozen=True)
class TypedTable:
    """A table whose columns have their types already."""

    table: pd.DataFrame

    @property
    def names(self) -> list[str]:
        return list(self.table.columns)

    def read(self, wanted: Wanted) -> pd.DataFrame:
        return label_rows(self.table, wanted.index)[list(wanted.columns)]


def open_table(path: Path, layout: Layout) -> Opened:
    """A text file, a workbook, or a file of SPSS, Stata or SAS, according to its suffix."""
    require_count("--skip", skip := layout.skip or 0, 0)
    if path.suffix.lower() in labelled.READERS:
        return labelled.LabelledTable(path, layout.encoding, layout.na)
    if path.suffix.lower() in _WORKBOOKS:
        lines, separator = _read_workbook(path, layout, skip), None
    else:
        lines, separator = text.split(text.decode(path, layout.encoding), path, layout.sep, skip)
        if lines and separator == "," and layout.sep is None:
            lines = shape.one_column_of_decimals(lines)
    cells = shape.find_table(lines, path, layout.header, at_top=layout.skip is not None)
    return TextTable(cells, layout.decimal, layout.na, semicolons=separator == ";")


def label_rows(table: pd.DataFrame, index: str | None) -> pd.DataFrame:
    if index is not None and index != table.index.name:
        return table.set_index(index, drop=False)
    start = table.index.start if isinstance(table.index, pd.RangeIndex) else 0  # a batch goes on from the last
    if table.index.name is None and table.index.equals(pd.RangeIndex(start, start + len(table))):
        return table.set_axis(pd.RangeIndex(start + 1, start + len(table) + 1, name="row"))
    return table


def _read_workbook(path: Path, layout: Layout, skip: int) -> shape.Lines:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise DataError(f"{path} can't be read as a workbook ({error}). Save it again as xlsx or CSV.") from error
    filled = [name for name, sheet in sheets.items() if sheet.size] or list(sheets)[:1]
    name, *others = sorted(filled, key=lambda name: -len(sheets[name]))
    if layout.sheet in sheets:
        name = layout.sheet
    elif layout.sheet is not None or any(len(sheets[name]) < _LONGER * len(sheets[other]) for other in others):
        raise DataError(f"{path} has the sheets {listing(filled, 20)}. Choose one with --sheet.")
    elif others:
        notice(f"Read the sheet {name!r}, which is much longer than {listing(others)}. --sheet chooses another.")
    rows = enumerate(sheets[name].to_numpy().tolist(), 1)
    return {line: [_as_written(cell, layout.decimal or ".") for cell in cells] for line, cells in rows if line > skip}


def _as_written(cell: Any, mark: str) -> str:
    """A stored number is written so that it has one reading, which 1.234 has not."""
    if type(cell) is not float:
        return str(cell)
    return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", repr(cell)).replace(".", mark)
