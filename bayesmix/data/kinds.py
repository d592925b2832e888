"""What a column looks like, when the user names no family for it."""

import re

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.column import as_numbers, distinct, is_yes_no, locate
from bayesmix.data.domains import BINARY, COUNT, LEVEL, REAL, Domain
from bayesmix.errors import DataError, DataWarning, warn
from bayesmix.numerics import Array

_ID_NAME = re.compile(r"(^|[\W_])(id|index|rowid|rownames)$|^unnamed: \d+$", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?|\d\d?[/.]\d\d?[/.]\d{4}")
_DRESSED_NUMBER = re.compile(r"[-+]?[$€£]?\s?\d[\d,.' ]*\s?[%$€£]?")


def guess_domains(frame: pd.DataFrame) -> dict[str, Domain]:
    """Numbers are REAL; 0/1, booleans and yes/no are BINARY; other text and categories are LEVEL."""
    domains = {name: _guess(frame[name]) for name in frame.columns}
    binary = [name for name, domain in domains.items() if domain is BINARY]
    if all(types.is_numeric_dtype(frame[name]) and frame[name].nunique() < 2 for name in binary):
        # A constant 0 or 1 is an answer only in the company of other answers.
        domains.update(dict.fromkeys(binary, REAL))
    return domains


def _guess(cells: pd.Series) -> Domain:
    if cells.dtype.kind in "Mmcbiuf":
        values = as_numbers(cells)
        seen = values[~np.isnan(values)]
        if BINARY.contains(seen).all():
            return BINARY
        low, high = seen.min(), seen.max()
        return LEVEL if low < high and len(seen) > 2 and ((seen == low) | (seen == high)).all() else REAL
    if is_yes_no(cells):
        return BINARY
    return LEVEL if isinstance(cells.dtype, pd.CategoricalDtype) else _guess_text(cells)


def _guess_text(cells: pd.Series) -> Domain:
    present = cells[cells.isin(distinct(cells))]
    text = present.astype(str).str.strip()
    if text.str.fullmatch(_DATE).mean() > 0.5:
        raise DataError(
            f"Column {cells.name!r} holds dates. Drop it, or turn it into a number such as days since a start."
        )
    if pd.to_numeric(text, errors="coerce").notna().mean() > 0.5:
        # Refuses a stray word, which would otherwise turn measurements into categories.
        return _guess(pd.Series(as_numbers(cells)))
    dressed = text.str.fullmatch(_DRESSED_NUMBER).to_numpy(bool)
    if dressed.mean() > 0.5:
        raise DataError(
            f"{locate(present, dressed)}: numbers written as text, with a decimal comma, a thousands mark "
            "or a unit. Read the file with its decimal mark, or give the column the dtype 'category'."
        )
    if text.nunique() > max(10, len(text) / 2):
        raise DataError(
            f"Column {cells.name!r} has {text.nunique():,} different values in {len(text):,} rows, like an "
            "ID or free text. Drop it, or make it the index."
        )
    return LEVEL


def warn_if_id(name: str, values: Array) -> None:
    head = values[:10_000]
    if len(head) < 10 or (head != np.floor(head)).any() or len(np.unique(head)) < len(head):
        return
    if np.ptp(values) == len(values) - 1 or _ID_NAME.search(name):
        warn(
            f"Column {name!r} looks like an ID: a different whole number in every row. It is being "
            "clustered on. Drop it, or make it the index.",
            DataWarning,
        )


def hint(name: str, values: Array) -> str | None:
    """A remark on a column that was taken for a measurement and may be something else."""
    seen = values[:10_000][~np.isnan(values[:10_000])]
    if not len(seen) or not COUNT.contains(seen).all() or seen.min() > 2:
        return None
    if seen.max() <= 10 and seen.min() > 0:
        return f"Column {name!r} looks like codes. If it is, give it Categorical() through Columns."
    return f"Column {name!r} looks like counts or codes. If so, give it Poisson() or Categorical() through Columns."
