"""What the commands print and write."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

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


def as_csv(table: pd.DataFrame) -> str:
    """A CSV in which a spreadsheet finds no formula: text that starts like one gets a leading apostrophe."""
    named = table.rename_axis(table.index.names if any(table.index.names) else "row")
    flat = named.reset_index(allow_duplicates=True).rename(columns=_as_text)
    words = [place for place, dtype in enumerate(flat.dtypes) if dtype.kind not in "biuf"]
    for place in words:
        flat.isetitem(place, flat.iloc[:, place].astype(object).map(_as_text))
    return flat.to_csv(index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
