"""A file as a table. The readers find the layout; `cells` decides what the text in it means."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bayesmix.cli import cells
from bayesmix.cli.output import tell
from bayesmix.data.schema import require_columns
from bayesmix.data.table import default_names
from bayesmix.errors import DataError, listing

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class Layout:
    """What the flags say about a file. None leaves it to the reader."""

    index: str | None = None
    sep: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    na: tuple[str, ...] = ()
    skip: int | None = None
    header: bool | None = None
    sheet: str | None = None


def read_table(path: Path, layout: Layout) -> pd.DataFrame:
    """Rows are numbered from 1, below the header, unless the layout or a Parquet file names them."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return label_rows(_read_parquet(path), layout.index)
    grid = _read_workbook(path, layout) if path.suffix.lower() in _WORKBOOKS else _read_text(path, layout)
    table = _under_header(grid.apply(cells.trimmed), path, layout.header)
    typed = {name: cells.typed(table[name], layout.decimal, layout.na) for name in table if name != layout.index}
    return label_rows(pd.DataFrame(dict(table.items()) | typed), layout.index)


def label_rows(table: pd.DataFrame, index: str | None) -> pd.DataFrame:
    if index is not None:
        require_columns(table, [index])
        return table.set_index(index)
    if table.index.name is None and table.index.equals(pd.RangeIndex(len(table))):
        return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))
    return table


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path).rename(columns=str)
    except (ValueError, OSError) as error:
        raise DataError(f"{path} can't be read as Parquet: {error}") from error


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

    given = {"sep": "\t" if layout.sep in ("tab", "\\t") else layout.sep, "skiprows": layout.skip}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        copy = Path(folder, "table.csv")  # DuckDB knows few encodings, and takes some names for patterns
        try:
            with path.open(encoding=layout.encoding) as source, copy.open("w", encoding="utf-8", newline="") as target:
                shutil.copyfileobj(source, target)
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"{path} is not text in the encoding {layout.encoding!r}. Name the right one with --encoding: Excel "
                "writes cp1252 in Western Europe and the Americas, cp949 in Korea, and utf-16 for 'Unicode text'."
            ) from error
        try:
            return database.read_csv(
                str(copy),
                header=False,
                all_varchar=True,
                quotechar='"',
                sample_size=-1,
                **{flag: value for flag, value in given.items() if value is not None},
            ).df()
        except duckdb.Error as error:
            raise DataError(
                f"{path} is not one table with equally many cells in each line. Remove notes below the table and mend "
                "ragged lines or open quotes, or describe it with --sep and --skip."
            ) from error


def _under_header(grid: pd.DataFrame, path: Path, header: bool | None) -> pd.DataFrame:
    """Name the columns of a grid of text, and leave out rows and columns with nothing at all in them."""
    filled = grid != ""
    if not filled.to_numpy().any():
        raise DataError(f"{path} is empty.")
    grid = grid.loc[filled.any(axis=1).idxmax() : filled.any(axis=1)[::-1].idxmax(), filled.any()]
    names = default_names(grid.shape[1]) if header is False else _names(grid.iloc[0].tolist(), path, header)
    body = grid if header is False else grid.iloc[1:]
    body = body.set_axis(names, axis="columns").set_axis(pd.RangeIndex(1, len(body) + 1, name="row"))
    blank = (body == "").all(axis=1)
    if blank.any():
        tell(f"Skipped the empty row(s) {listing(body.index[blank])}.")
    return body[~blank]


def _names(first: list[str], path: Path, header: bool | None) -> list[str]:
    if header is None and (doubt := cells.doubt_about_header(first)):
        raise DataError(
            f"The first row of {path} holds {listing(first)}, {doubt}. If these are the columns' names, pass --header."
        )
    names = pd.Index([name or f"Unnamed: {position}" for position, name in enumerate(first)])
    if names.has_duplicates:
        raise DataError(f"More than one column of {path} is called {listing(names[names.duplicated()])}. Rename them.")
    return names.tolist()
