"""Tables of results as CSV, Parquet or a workbook, and the checks that come before any is written."""

import errno
import io
import os
import tempfile
import traceback
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.cli.arguments import fits_one_model
from bayesmix.data.formulas.formula import parse
from bayesmix.data.readers.files import PARQUET
from bayesmix.data.readers.labelled import READERS
from bayesmix.data.readers.numbers import MAX_DIGITS
from bayesmix.errors import BayesmixError, TooLargeError
from bayesmix.text import listing, percent

TABLES = (
    *("classes", "profiles", "enumeration", "outcomes", "predictors", "random_effects"),
    *("transitions", "groups", "invariance", "units", "contrasts", "accuracy", "goodness", "patterns"),
    *("outcome_differences", "outcome_coefficients", "survival", "bch_weights", "curves", "parameters"),
    "fitted_survival",
)
_NOT_WRITTEN = ".xls", ".xlsm", ".xlsb", ".ods", *READERS, ".sas7bcat", ".nc", ".json", ".html", ".gz"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_SHEET_ROWS = 2**20 - 1  # under the header


def result_files(options: Namespace) -> dict[str, Path]:
    """Where `fit --out` puts each result. A workbook holds all the tables."""
    asked = {"outcomes": options.outcomes, "predictors": options.predictors, "enumeration": not fits_one_model(options)}
    asked["random_effects"] = any(parse(formula).random for formula in options.regression)
    asked |= {"transitions": options.time, "groups": options.by, "invariance": options.criterion == "lrt"}
    asked |= {"units": options.nested, "contrasts": options.gated, "accuracy": options.accuracy is not None}
    asked |= dict.fromkeys(["outcome_differences", "outcome_coefficients", "survival"], options.outcomes)
    asked |= {"curves": options.regression, "fitted_survival": options.event or options.censored}
    tables = {
        name: options.out / f"{'assignments' if options.format == 'xlsx' else name}.{options.format}"
        for name in ("assignments", *TABLES)
        if asked.get(name, True)
    }
    return {"fit": options.out / "fit.nc", **tables, "report": options.out / "report.html"}


def require_room(paths: Iterable[Path], inputs: Sequence[Any], force: bool) -> None:
    """Refuse before the work is done, so that no fit is lost to a folder that can't take it, and no input ever.

    `inputs` are paths or None, and the first is the data.
    """
    data = Path(inputs[0]).resolve()
    paths, read = list(dict.fromkeys(paths)), [Path(one) for one in inputs if one is not None and Path(one).exists()]
    for path in paths:
        if any(path.exists() and path.samefile(one) for one in read):
            raise BayesmixError(f"{str(path)!r} is an input of this command, and is never overwritten. Change --out.")
        if (path.suffix.lower() in PARQUET or path.exists()) and data.is_dir() and path.resolve().is_relative_to(data):
            raise BayesmixError(f"{str(path)!r} would be part of the folder that is being read. Change --out.")
    taken = [str(path) for path in paths if path.exists()]
    if taken and not force:
        raise BayesmixError(f"Found earlier results: {listing(taken)}. Choose another --out, or pass --force.")
    for path in paths:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise BayesmixError(
                f"{str(path)!r} can't be written: it is a folder, or has no writable one. Change --out."
            )


def require_format(path: Path, n_rows: int = 0) -> None:
    if path.suffix.lower() in _NOT_WRITTEN:
        raise BayesmixError(f"Results can't be written as {path.suffix}. End --out in .csv, .tsv, .parquet or .xlsx.")
    if path.suffix.lower() == ".xlsx" and n_rows > _SHEET_ROWS:
        raise TooLargeError(f"A workbook holds {_SHEET_ROWS:,} rows, and there are {n_rows:,}. Write CSV or Parquet.")


def with_interval(table: pd.DataFrame, prob: float) -> pd.DataFrame:
    """A table that has intervals gets a last column that says what they hold, which a file's header has no room for."""
    has_intervals = not {"lower", "mean_lower"}.isdisjoint(table.columns.get_level_values(-1))
    table = table.rename_axis(columns=[None] * table.columns.nlevels)
    return table.assign(interval=percent(prob)) if has_intervals else table


def write_table(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    """One table, a piece at a time, in the format that the path's suffix says."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        write_workbook({"assignments": pieces}, path)
        return
    with _writing(path) as draft:
        if suffix in PARQUET:
            _write_parquet(iter(pieces), draft)
        else:
            with draft.open("w", encoding="utf-8-sig", newline="") as file:  # Excel reads UTF-8 only after this mark
                file.writelines(as_csv(pieces, "\t" if suffix == ".tsv" else ","))


def write_workbook(sheets: Mapping[str, Iterable[pd.DataFrame]], path: Path) -> None:
    """Text is stored as text, so that none is taken for a formula or a link. So is an ID too long for a float."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    # The writer keeps its sheets in files, which it leaves behind if it fails.
    with _writing(path) as draft, tempfile.TemporaryDirectory() as scratch:
        book = Workbook(archive := io.BytesIO(), {"constant_memory": True, "tmpdir": scratch})
        for name, pieces in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for row, cells in enumerate(_rows(pieces)):
                for column, cell in enumerate(cells):
                    if _fits_a_cell(cell):
                        sheet.write(row, column, cell)
                    elif not pd.isna(cell):
                        sheet.write_string(row, column, str(cell))
        try:
            book.close()
        except FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # else its archive is closed at exit, and fails aloud
            raise error.args[0] from None
        draft.write_bytes(archive.getbuffer())


def _fits_a_cell(cell: Any) -> bool:
    """Whether it is a number that a spreadsheet keeps as it is."""
    if isinstance(cell, int | np.integer):
        return abs(int(cell)) < 10**MAX_DIGITS
    return isinstance(cell, float | np.floating) and bool(np.isfinite(cell))


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """A draft that becomes `path`. If the disk fills up, the error names `path`, and no part of it is left."""
    from bayesmix.storage.atomic import replacing

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(error.errno, f"{os.strerror(error.errno)}, so it was not written", str(path)) from error


def _rows(pieces: Iterable[pd.DataFrame]) -> Iterator[Any]:
    for number, table in enumerate(map(flat, pieces)):
        if not number:
            yield table.columns
        yield from table.itertuples(index=False, name=None)


def _write_parquet(pieces: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    first = pa.Table.from_pandas(_named(next(pieces)))
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in pieces:
            writer.write_table(pa.Table.from_pandas(_named(table), first.schema))


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """With text for column names, and index names that differ from them. An index of bare positions is dropped."""
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in table.columns]
    table = table.set_axis(names, axis="columns")
    table.attrs = {}
    if isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        return table
    labels: list[str] = []
    for level in table.index.names:
        label = str(level or "row")
        while label in (*names, *labels):
            label += "_"
        labels.append(label)
    index = table.index.set_names(labels)
    return table.set_axis(pd.Index(index.to_numpy(), name=index.name) if isinstance(index, pd.RangeIndex) else index)


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as the first columns."""
    named = _named(table)
    return named if isinstance(named.index, pd.RangeIndex) else named.reset_index()


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A dict for each row, of values that JSON has."""

    def plain(cell: Any) -> Any:
        if pd.isna(cell) or (isinstance(cell, float) and np.isinf(cell)):
            return None
        return cell if isinstance(cell, bool | int | float) else str(cell)

    return [{name: plain(cell) for name, cell in row.items()} for row in flat(table).to_dict("records")]


def as_csv(pieces: Iterable[pd.DataFrame], separator: str = ",") -> Iterator[str]:
    """A CSV in which a spreadsheet finds no formula: text that starts like one gets a leading apostrophe."""
    for number, piece in enumerate(pieces):
        table = flat(piece).rename(columns=_as_text)
        for place in [place for place, dtype in enumerate(table.dtypes) if dtype.kind not in "biuf"]:
            table.isetitem(place, table.iloc[:, place].astype(object).map(_as_text))
        yield table.to_csv(index=False, header=not number, sep=separator, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
