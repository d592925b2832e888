"""Repeated measures: all of a subject's measurements become one row.

`Rows` holds them without padding. They are padded a block at a time, and only subjects of like length share a block.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesmix.data.column import distinct
from bayesmix.data.rows import OF_SUBJECT, SUBJECT, WIDTH, Rows, count_rows
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import row_listing

# Each width is traced or compiled apart, which takes longer than a whole fit spends on this much padding.
_FREE_PADDING = 2000


@dataclass(frozen=True)
class Subjects:
    """Subjects are in order of first appearance."""

    index: pd.Index
    measurements: pd.Index  # the table's own
    codes: Array  # [N]: the subject of each measurement

    @classmethod
    def of(cls, cells: pd.Series, noun: str = "subject") -> Self:
        blank = ~cells.isin(distinct(cells)).to_numpy()
        if blank.any():
            raise DataError(
                f"The {'groups ' * (noun == 'subject')}column {cells.name!r} is missing in row "
                f"{row_listing(cells.index[blank])}. Give every row its {noun}."
            )
        codes, names = pd.factorize(cells)
        return cls(pd.Index(names.tolist(), name=cells.name, tupleize_cols=False), cells.index, codes)

    def gather(self, fields: Params) -> Rows:
        """A row for each subject, from fields [N, ...]. A subject's measurements keep their order."""
        order, counts = np.argsort(self.codes, kind="stable"), np.bincount(self.codes)
        first = order[np.cumsum(counts) - counts]
        gathered = {name: field[first if name in OF_SUBJECT else order] for name, field in fields.items()}
        return Rows.of(gathered | {SUBJECT: self.codes[order], WIDTH: _widths(counts)}, self.index)

    def one_each(self, name: str, values: Array, remedy: str) -> Array:
        """[subjects] from values [N] that must agree within each subject, apart from gaps."""
        by_subject = pd.Series(values).groupby(self.codes)
        varies = by_subject.nunique().to_numpy() > 1
        if varies.any():
            raise DataError(
                f"{name} varies within subject {row_listing(self.index[varies])} of {self.index.name!r}. {remedy}"
            )
        return by_subject.first().to_numpy()


def _widths(counts: Array) -> Array:
    """What to pad each of these lengths to: a few widths, each of which saves more slots than there are measurements.

    So a mildly unbalanced panel has one. They are chosen once, so that any sample of the subjects reuses their code.
    """
    distinct, kind, n_subjects = np.unique(counts, return_inverse=True, return_counts=True)
    shorter, price = np.append(0, np.cumsum(n_subjects)), counts.sum() + _FREE_PADDING
    # The least cost of the first i lengths, and where the last width then starts.
    cost, start = np.zeros(len(shorter)), np.zeros(len(shorter), int)
    for i, width in enumerate(distinct, 1):
        options = cost[:i] + (shorter[i] - shorter[:i]) * width + price
        cost[i], start[i] = options.min(), options.argmin()
    widths, end = distinct.copy(), len(distinct)
    while end:
        widths[start[end] : end] = distinct[end - 1]
        end = start[end]
    return widths[kind]


def owners(fields: Params) -> Array:
    """The row of each measurement. Without groups, rows are their own measurements."""
    return fields[SUBJECT] if SUBJECT in fields else np.arange(count_rows(fields))


def lengths(fields: Params) -> Array:
    """How many measurements each row has."""
    return np.bincount(owners(fields))


def totals(values: Array, fields: Params, axis: int = 0) -> Array:
    """Values of the measurements, along one axis, added up for each row. Booleans are counted."""
    if SUBJECT not in fields:
        return values
    return np.add.reduceat(values, np.searchsorted(fields[SUBJECT], np.arange(count_rows(fields))), axis)


def by_width(fields: Params) -> list[Array]:
    """The positions of the rows that have each width, widest first."""
    if WIDTH not in fields:
        return [np.arange(count_rows(fields))]
    return [np.flatnonzero(fields[WIDTH] == width) for width in np.unique(fields[WIDTH])[::-1]]


def width_of(fields: Params, positions: Array | slice = slice(None)) -> int:
    """How many measurements a block of these rows gives each."""
    return int(fields[WIDTH][positions].max()) if WIDTH in fields else 1


def padded(fields: Params, gaps_in: str | None = "y") -> Params:
    """B subjects' measurements as [T B, ...]: the first visit of each, then the second, and so on up to their width.

    Padding repeats the subject's first measurement, but has gaps in the field `gaps_in`.
    """
    if WIDTH not in fields:
        return fields
    counts, real = lengths(fields), present(fields)
    source = (np.cumsum(counts) - counts + real * np.arange(len(real))[:, None]).ravel()
    block = {name: field if name in OF_SUBJECT else field[source] for name, field in fields.items()}
    if gaps_in is not None:
        block[gaps_in][~real.ravel()] = np.nan
    return block


def present(fields: Params) -> Array:
    """[T, B]: which slots of `padded(fields)` hold a measurement."""
    return np.arange(width_of(fields))[:, None] < lengths(fields)
