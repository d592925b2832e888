"""A sheet of a workbook, whose cells have types and may be merged."""

import datetime
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.readers.base import Layout, Wanted
from bayesmix.data.readers.cells import TextTable, trimmed
from bayesmix.data.readers.numbers import MAX_DIGITS
from bayesmix.data.readers.shape import find_table
from bayesmix.errors import DataError, DataWarning, notice, warn
from bayesmix.findings import UseFamily
from bayesmix.text import either, listing, option, row_listing

WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_LONGER = 5  # a sheet with this many times the rows of any other is the data, and they are its notes
_DECIMAL = re.compile(r"-?\d+[.,]\d+")


# The table is found among cells of text, as in a text file. These keep what the workbook knows of a cell.
class _Number(str): ...


class _Date(str): ...


class _Duration(str): ...


class _MergedDown(str): ...


class _MergedAcross(str): ...


class Sheet(TextTable):
    def __init__(self, path: Path, layout: Layout) -> None:
        rows, areas = _load(path, layout.sheet)
        grid = [[_as_written(cell, layout.decimal or ".") for cell in row] for row in rows]
        for area in areas:
            _mark_merged(grid, *area)
        lines = {line: cells for line, cells in enumerate(grid, 1) if line > (layout.skip or 0)}
        cells = find_table(lines, path, layout.header, at_top=layout.skip is not None)
        super().__init__(cells, layout.decimal, layout.na)
        # A program that stores even its decimals as text says nothing by storing digits so.
        types = set(map(type, flat := cells.to_numpy().ravel()))
        self._has_types = _Number in types or not any(map(_DECIMAL.fullmatch, flat))

    def _written(self, name: str, wanted: Wanted) -> pd.Series:
        """A cell that is merged down several rows holds its value in each."""
        cells = self.cells[name]
        down, across = (_are(cells, kind) for kind in (_MergedDown, _MergedAcross))
        if across.any():
            warn(
                f"Column {name!r} is merged with the one on its left in row {row_listing(cells.index[across])}, and is "
                "read as a gap there. Unmerge the cells, and give each its value.",
                DataWarning,
            )
        if not down.any():
            return cells
        source = np.maximum.accumulate(np.where(down, 0, np.arange(len(cells))))
        filled = pd.Series(cells.to_numpy()[source], cells.index, object)
        said = f"Column {name!r} has merged cells, so row {row_listing(cells.index[down])} got the value above"
        if _are(filled[down], _Number).any() and name not in {wanted.index, *wanted.codes, *wanted.texts}:
            warn(f"{said}, which then counts once for each. If that is meant, unmerge and fill them.", DataWarning)
        else:
            notice(f"{said}.")
        return filled

    def _column(self, name: str, cells: pd.Series, wanted: Wanted) -> pd.Series:
        column = super()._column(name, cells, wanted)
        types = set(map(type, cells[column.notna()]))
        if name in {*wanted.texts, *wanted.levels}:
            return column
        if types == {_Date} and name not in wanted.codes:
            return pd.Series(column.fillna("NaT").to_numpy(object).astype("datetime64[us]"), column.index)
        if types == {_Duration} and name not in wanted.codes:
            return pd.to_timedelta(column)
        if types == {str} and self._has_types and column.dtype.kind in "if" and not wanted.as_numbers(name):
            words = cells.map(trimmed).where(column.notna())
            if all(map(str.isdigit, words.dropna())):
                if name not in wanted.codes:
                    remedy = either(f"types={ {name: 'numbers'} }", UseFamily((name,), "Gaussian").flag)
                    notice(
                        f"Column {name!r} holds digits that the workbook stores as text, so it is read as text. "
                        f"If they are measurements, pass {remedy}."
                    )
                return words.infer_objects()
        return column


def _are(cells: pd.Series, kind: type) -> np.ndarray:
    return np.array([type(cell) is kind for cell in cells.to_numpy()], bool)


def _load(path: Path, name: str | None) -> tuple[list[list[Any]], list[Any]]:
    """The rows of the sheet that holds the data, and the corners of its merged areas."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = book.get_sheet_by_name(_choose(book, path, name), load_merged_cells=path.suffix.lower() != ".ods")
            return sheet.to_python(skip_empty_area=False), sheet.merged_cell_ranges or []
    except CalamineError as error:
        raise DataError(
            f"{str(path)!r} can't be read as a workbook ({error}). Save it again as xlsx or CSV."
        ) from error


def _choose(book: Any, path: Path, named: str | None) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if named is not None and named in [sheet.name for sheet in sheets]:
        return named
    heights = {sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).height for sheet in sheets}
    hidden = [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible and heights[sheet.name]]
    filled = [name for name in heights if heights[name] and name not in hidden]
    if not (filled or hidden):
        raise DataError(f"{str(path)!r} is empty.")
    name, *others = sorted(filled, key=lambda name: -heights[name]) or [""]
    if named is not None or not filled or any(heights[name] < _LONGER * heights[other] for other in others):
        kinds = {"sheets": filled, "hidden sheets": hidden}
        has = ", and ".join(f"the {kind} {listing(names, 20)}" for kind, names in kinds.items() if names)
        raise DataError(f"{str(path)!r} has {has}. Choose one with {option('sheet')}.")
    if others:
        notice(
            f"Read the sheet {name!r}, which is much longer than {listing(others)}. Choose another with "
            f"{option('sheet')}."
        )
    if hidden:
        notice(f"Read the sheet {name!r}, and not the hidden {listing(hidden)}. Choose another with {option('sheet')}.")
    return name


def _mark_merged(grid: list[list[str]], first: tuple[int, int], last: tuple[int, int]) -> None:
    """The cells that a merged one covers stay empty for now, so that a merged title is not taken for a row."""
    (top, left), (bottom, right) = first, last
    if top >= len(grid) or left >= len(grid[top]) or not grid[top][left].strip():
        return
    for line, cells in enumerate(grid[top : bottom + 1], top):
        cells[left + 1 : right + 1] = [_MergedAcross() for _ in cells[left + 1 : right + 1]]
        if line > top:
            cells[left] = _MergedDown()


def _as_written(cell: Any, mark: str) -> str:
    """A stored number is written so that it has one reading, which 1.234 has not."""
    if isinstance(cell, datetime.date):
        return _Date(pd.Timestamp(cell))
    if isinstance(cell, datetime.time | datetime.timedelta):
        return _Duration(cell if isinstance(cell, datetime.time) else pd.Timedelta(cell))
    if type(cell) not in (int, float):
        return str(cell)
    if abs(cell) < 10**MAX_DIGITS and cell == int(cell):
        return _Number(int(cell))
    return _Number(re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", repr(float(cell))).replace(".", mark))
