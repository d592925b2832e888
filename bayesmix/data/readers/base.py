"""What is asked of a reader, and what it offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesmix.data.column import locate
from bayesmix.data.readers.numbers import number, plain
from bayesmix.errors import DataError
from bayesmix.text import listing, option


@dataclass(frozen=True)
class Layout:
    """What the user says about a file. None leaves it to the reader."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: Sequence[str] = ()
    skip: int | None = None
    header: bool | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Wanted:
    """The columns to read, and what is known of them."""

    columns: Sequence[str]
    index: str | None = None
    codes: Collection[str] = ()  # names, which are read as numbers only if that loses nothing: 1.1 and 1.10 differ
    texts: Collection[str] = ()  # never numbers
    numbers: Collection[str] = ()  # numbers, even if they have leading zeros or value labels
    ordered: Collection[str] = ()  # value labels in the order of their codes, even if they are declared nominal
    not_na: Mapping[str | None, Collection[str]] = field(default_factory=dict)  # by column; under None, for all
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # from lowest to highest

    def as_numbers(self, name: str) -> bool:
        """Whether digits are numbers, however they are written or stored. Ranks are, unless levels list them."""
        return name in self.numbers or (name in self.ordered and name not in self.levels)


class Opened(ABC):
    """A file whose columns are known by name. Only those that are wanted get a type, so no other can be refused."""

    names: list[str]

    def read(self, wanted: Wanted) -> pd.DataFrame:
        """Rows are numbered from 1 unless a column names them."""
        table = self._read(wanted)
        for name in filter(table.__contains__, wanted.levels):
            table[name] = _in_order(table[name], wanted.levels[name])
        return table

    @abstractmethod
    def _read(self, wanted: Wanted) -> pd.DataFrame: ...


class TypedTable(Opened):
    """A table whose columns have their types already."""

    def __init__(self, table: pd.DataFrame, more_gaps: Sequence[str]) -> None:
        self._table, self._more_gaps, self.names = table, more_gaps, list(table.columns)

    def _read(self, wanted: Wanted) -> pd.DataFrame:
        table = _label_rows(self._table, wanted.index)[list(wanted.columns)]
        if self._more_gaps:
            return table.apply(lambda cells: cells.mask(marked(cells, self._more_gaps)))
        return table


def marked(cells: pd.Series, marks: Sequence[str]) -> np.ndarray:
    """Which cells hold one of the marks, as text or as a number. True is not the number 1."""
    values = [] if cells.dtype.kind == "b" else [number(mark, ".") for mark in marks]
    return cells.isin([*marks, *values]).to_numpy()


def require_names(wanted: Iterable[str], names: Sequence[str]) -> None:
    if absent := [name for name in wanted if name not in names]:
        raise DataError(f"The data lacks column {listing(absent)}; it has {listing(names, 30)}. Correct the name.")


def _label_rows(table: pd.DataFrame, index: str | None) -> pd.DataFrame:
    if index is not None and index != table.index.name:
        return table.set_index(index, drop=False)
    start = table.index.start if isinstance(table.index, pd.RangeIndex) else 0  # a batch goes on from the last
    if table.index.name is None and table.index.equals(pd.RangeIndex(start, start + len(table))):
        return table.set_axis(pd.RangeIndex(start + 1, start + len(table) + 1, name="row"))
    return table


def _in_order(cells: pd.Series, levels: Sequence[str]) -> pd.Series:
    words = cells.astype(object).map(plain, "ignore")
    if (unknown := words.notna() & ~words.isin(levels)).any():
        remedy = f"Add it to {option('levels')}, or if it marks a gap, to {option('na')}."
        raise DataError(f"{locate(cells, unknown.to_numpy())}. {remedy}")
    return words.astype(pd.CategoricalDtype(list(levels), ordered=True))
