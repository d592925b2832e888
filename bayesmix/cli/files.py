"""A text file or workbook as a table. A reader splits it, `shape` finds the header, and `cells` reads the text."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.cli import cells, shape
from bayesmix.data.schema import require_columns
from bayesmix.errors import DataError, listing, require_count

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class Layout:
    """What the flags say about a file. None leaves it to the reader."""

    index: str | None = None
    sep: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    na: Sequence[str] = ()
    skip: int = 0
    header: bool | None = None
    sheet: str | None = None


def read_table(path: Path, layout: Layout) -> pd.DataFrame:
    """Rows are numbered from 1, below the header, unless the layout names them."""
    require_count("--skip", layout.skip, 0)
    grid = _read_workbook(path, layout) if path.suffix.lower() in _WORKBOOKS else _read_text(path, layout)
    table = shape.under_header(grid.apply(cells.trimmed), path, layout.header)
    typed = {name: cells.typed(table[name], layout.decimal, layout.na) for name in table if name != layout.index}
    return label_rows(pd.DataFrame(dict(table.items()) | typed), layout.index)


def label_rows(table: pd.DataFrame, index: str | None) -> pd.DataFrame:
    if index is not None:
        require_columns(table, [index])
        return table.set_index(index)
    start = table.index.start if isinstance(table.index, pd.RangeIndex) else 0  # a batch goes on from the last
    if table.index.name is None and table.index.equals(pd.RangeIndex(start, start + len(table))):
        return table.set_axis(pd.RangeIndex(start + 1, start + len(table) + 1, name="row"))
    return table


def _read_workbook(path: Path, layout: Layout) -> pd.DataFrame:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise DataError(f"{path} can't be read as a workbook ({error}). Save it again as xlsx or CSV.") from error
    filled = [name for name, sheet in sheets.items() if sheet.size]
    if layout.sheet not in sheets and (layout.sheet is not None or len(filled) > 1):
        raise DataError(f"{path} has the sheets {listing(filled, 20)}. Choose one with --sheet.")
    sheet = sheets[layout.sheet or next(iter(filled or sheets))].iloc[layout.skip :]
    # A cell that is stored as a number is not subject to the decimal mark.
    return sheet.map(lambda cell: repr(cell).replace(".", layout.decimal) if type(cell) is float else str(cell))


def _read_text(path: Path, layout: Layout) -> pd.DataFrame:
    import duckdb

    separator: dict[str, Any] = (
        {} if layout.sep is None else {"sep": "\t" if layout.sep in ("tab", "\\t") else layout.sep}
    )
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        copy = Path(folder, "table.csv")  # DuckDB knows few encodings, and takes some names for patterns
        try:
            with path.open(encoding=layout.encoding) as source, copy.open("w", encoding="utf-8", newline="") as target:
                target.writelines(line if line.strip(" \n") else "\n" for line in islice(source, layout.skip, None))
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"{path} is not text in the encoding {layout.encoding!r}. Name the right one with --encoding: Excel "
                "writes cp1252 in Western Europe and the Americas, cp949 in Korea, and utf-16 for 'Unicode text'."
            ) from error
        try:
            # Left to guess at titles and comments, it drops the header of a file with decimal commas, and "#N/A" rows.
            every_line: dict[str, Any] = {"header": False, "skiprows": 0, "comment": "", "sample_size": -1}
            grid = database.read_csv(str(copy), all_varchar=True, quotechar='"', **every_line, **separator).df()
        except duckdb.Error as error:
            raise DataError(
                f"{path} is not one table with equally many cells in each line. Close any open quote and mend ragged "
                "lines, or describe the file with --sep, --skip and --encoding."
            ) from error
    if grid.shape[1] == 1 and not separator:
        shape.refuse_unsplit_lines(cells.trimmed(grid.iloc[:, 0]), path, layout.decimal, layout.skip)
    return grid
