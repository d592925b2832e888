"""Columns that name things and measure nothing: ids, postcodes and dates. Also names that are spelt in two ways."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bayesmix.data.align import ID_NAME
from bayesmix.data.column import distinct, drop_or_index
from bayesmix.data.domains import LEVEL, REAL
from bayesmix.data.screen.base import Input
from bayesmix.findings import Drop, Finding, Kind, UseFamily, thresholds
from bayesmix.runtime.numerics import Array
from bayesmix.text import either, listing

_CODE_NAME = re.compile(r"zip|postal|postcode|plz|fips|(^|[\W_])(code|date|dob|phone|tel|serial)($|[\W_])", re.I)
_N_INSPECTED = 10_000  # rows
_MIN_ROWS = 10
# Spreadsheets' days from 1980 to 2040, and Unix seconds and milliseconds from 1990 to 2040.
_DATE_RANGES = (29221, 51136), (6.3e8, 2.21e9), (6.3e11, 2.21e12)


def signs(inputs: Sequence[Input]) -> Iterator[Finding]:
    for column in inputs:
        if column.modelled and column.domain == REAL and _is_id(column.name, np.asarray(column.numbers)):
            yield Finding(
                Kind.IDENTIFIER,
                f"Column {column.name!r} looks like an ID: a different whole number in every row. It is being "
                f"clustered on. {drop_or_index(column.name)}",
                Drop((column.name,)),
            )
        if column.domain is LEVEL and (alike := _respelt(column.cells)):
            as_levels = either(
                "give the column the dtype 'category'", f"use {UseFamily((column.name,), 'Categorical').flag}"
            )
            yield Finding(
                Kind.SPELLING,
                f"Column {column.name!r} has levels that differ only in case or form, {listing(alike)}. They are "
                f"kept apart. Recode them if they are one, or {as_levels} if they are not.",
            )


def _is_id(name: str, values: Array) -> bool:
    head = values[:_N_INSPECTED]
    if len(head) < _MIN_ROWS or (head != np.floor(head)).any() or len(np.unique(head)) < len(head):
        return False
    # Measurements that are often one apart would sometimes be equal. Serial numbers never are, however many are absent.
    in_runs = (np.diff(np.sort(head)) == 1).sum() >= thresholds.SERIAL_NEIGHBOURS
    return bool(in_runs or np.ptp(values) == len(values) - 1 or ID_NAME.search(name))


def _respelt(cells: pd.Series) -> list[str]:
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "biuf":
        return []
    levels = sorted({level.strip() if isinstance(level, str) else level for level in distinct(cells)}, key=str)
    folded = pd.Index([unicodedata.normalize("NFKC", str(level)).lower().rstrip(".") for level in levels])
    return [level for level, twin in zip(levels, folded.duplicated(keep=False), strict=True) if twin]


def resemblance(name: str, values: Array, relative_spread: float) -> str | None:
    """What a column of numbers looks like, if that is a code. `relative_spread` is its sd in a class over its mean.

    Real measurements can look like this too, so it matters only if the column decides the classes.
    """
    seen = values[~np.isnan(values)]
    if len(seen) < _MIN_ROWS:
        return None
    whole, named = not (seen % 1).any(), _CODE_NAME.search(name) or ID_NAME.search(name)
    if (whole or named) and any(low <= seen.min() and seen.max() <= high for low, high in _DATE_RANGES):
        return "dates that are stored as numbers" if named or (seen % 10).any() else None
    if not whole:
        return None
    levels = np.unique(seen).astype(np.int64)
    large = np.median(seen) >= thresholds.MIN_POSTCODE and levels[0] >= 0
    n_possible = np.ptp(levels) // max(np.gcd.reduce(np.diff(levels)), 1)
    # Amounts tie at round numbers, and codes at any.
    ties = thresholds.POSTCODE_TIES
    tied = ties * len(levels) <= len(seen) and ties**2 * len(levels) < n_possible and (seen % 5).any()
    return (
        "codes, such as postcodes"
        if named or (large and (tied or relative_spread < thresholds.POSTCODE_SPREAD))
        else None
    )
