"""What the commands print and write."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from bayesmix.data.sources import is_parquet
from bayesmix.errors import BayesmixError, listing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tell(message: str) -> None:
    """Write to standard error, without breaking a progress bar."""
    tqdm.write(message, file=sys.stderr)


def require_room(paths: Iterable[Path], force: bool) -> None:
    """Refuse before the work is done, so that no fit is lost to a folder that can't take it."""
    paths = list(paths)
    taken = [str(path) for path in paths if path.exists()]
    if taken and not force:
        raise BayesmixError(f"Found earlier results: {listing(taken)}. Choose another --out, or pass --force.")
    for path in paths:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise BayesmixError(f"{path} can't be written: it is a folder, or has no writable one. Change --out.")


def write_tables(tables: Iterable[pd.DataFrame], path: Path | None) -> None:
    """One after another, as Parquet if the path says so and otherwise as CSV. No path means standard output."""
    from bayesmix.storage.atomic import replacing

    texts = (as_csv(table, header=not number) for number, table in enumerate(tables))
    if path is None:
        sys.stdout.writelines(texts)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        if is_parquet(path):
            _write_parquet(iter(tables), draft)
        else:
            with draft.open("w", encoding="utf-8-sig", newline="") as file:  # Excel reads UTF-8 only after this mark
                file.writelines(texts)


def _write_parquet(tables: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    first = pa.Table.from_pandas(_named(next(tables)), preserve_index=True)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(pa.Table.from_pandas(_named(table), first.schema, preserve_index=True))


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename_axis(table.index.names if any(table.index.names) else "row")


def as_csv(table: pd.DataFrame, header: bool = True) -> str:
    """A CSV in which a spreadsheet finds no formula: text that starts like one gets a leading apostrophe."""
    flat = _named(table).reset_index(allow_duplicates=True).rename(columns=_as_text)
    words = [place for place, dtype in enumerate(flat.dtypes) if dtype.kind not in "biuf"]
    for place in words:
        flat.isetitem(place, flat.iloc[:, place].astype(object).map(_as_text))
    return flat.to_csv(index=False, header=header, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
