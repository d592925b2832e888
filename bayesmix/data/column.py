"""One column's cells as floats, with NaN for a gap, and back again."""

import unicodedata
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.domains import BINARY, LEVEL, Domain
from bayesmix.errors import DataError, DataWarning, NotAVariableError, TooLargeError, listing, warn
from bayesmix.runtime.numerics import Array

MAX_LEVELS = 1000
ANSWERS = {"no": 0.0, "n": 0.0, "false": 0.0, "0": 0.0, "yes": 1.0, "y": 1.0, "true": 1.0, "1": 1.0}


@dataclass(frozen=True)
class Column:
    """How a column is coded. `levels` holds the value behind each code 0, 1, ..., and is None for plain numbers."""

    name: str
    levels: tuple[Any, ...] | None = None
    yes_no: bool = False  # any spelling of yes and no is understood, in new data too
    ordered: bool = False  # the levels rise: they are numbers, or the table gave their order

    @classmethod
    def learn(cls, cells: pd.Series, domain: Domain) -> Self:
        name = str(cells.name)
        if domain is LEVEL:
            levels = _levels(cells)
            if isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
                return cls(name, levels, ordered=True)
            return cls(name, levels, ordered=_are_rising_numbers(levels))
        if domain is not BINARY:
            return cls(name)
        if types.is_bool_dtype(cells):
            return cls(name, (False, True), yes_no=True)
        if types.is_numeric_dtype(cells):
            return cls(name, yes_no=True)
        if is_yes_no(cells):
            spelling = {ANSWERS[_plain(value)]: value for value in reversed(distinct(cells))}
            return cls(name, (spelling.get(0.0, "no"), spelling.get(1.0, "yes")), yes_no=True)
        levels = _levels(cells)
        if len(levels) != 2:
            raise DataError(
                f"Column {name!r} holds {listing(levels)}, and Bernoulli needs two values. Use Categorical()."
            )
        return cls(name, levels)

    @property
    def scores(self) -> tuple[float, ...]:
        """A number for each level: its own if the levels are rising numbers, and otherwise 1, 2, ..."""
        levels = self.levels or (0, 1)
        return tuple(map(float, levels if _are_rising_numbers(levels) else range(1, len(levels) + 1)))

    def encode(self, cells: pd.Series) -> Array:
        if self.levels is None and types.is_numeric_dtype(cells):
            return as_numbers(cells)
        if self.yes_no:
            codes = {value: ANSWERS.get(_plain(value)) for value in distinct(cells)}
            return self._look_up(cells, codes, "is neither yes nor no. Correct it, or use Categorical()")
        if self.levels is None:
            return as_numbers(cells)
        known = {level: float(code) for code, level in enumerate(self.levels)}
        # One file may hold the level 1 as a number and another as text, according to what else is in the column.
        spelled = {_spelling(level): code for level, code in known.items()}
        codes = {value: known.get(_trimmed(value), spelled.get(_spelling(value))) for value in distinct(cells)}
        remedy = f"was not seen in training ({listing(self.levels)}). Recode it, blank it, or fit again with it"
        return self._look_up(cells, codes, remedy)

    def _look_up(self, cells: pd.Series, codes: dict[Any, Any], complaint: str) -> Array:
        unknown = [value for value, code in codes.items() if code is None]
        if unknown:
            raise DataError(f"{locate(cells, cells.isin(unknown).to_numpy())}, which {complaint}.")
        return cells.astype(object).map(codes).to_numpy(float, na_value=np.nan)

    def decode(self, values: Array) -> Array:
        return values if self.levels is None else pd.Index(self.levels).take(values.astype(int)).to_numpy()


def distinct(cells: pd.Series) -> list[Any]:
    """The values that occur, in order of appearance. Blank text is a gap."""
    return [value for value in cells.dropna().unique().tolist() if _trimmed(value) != ""]


def is_yes_no(cells: pd.Series) -> bool:
    return all(_plain(value) in ANSWERS for value in distinct(cells))


def locate(cells: pd.Series, bad: Array) -> str:
    """The start of a message that names the first bad cell."""
    first = int(np.argmax(bad))
    others = f" (and {bad.sum() - 1:,} more like it)" if bad.sum() > 1 else ""
    return f"Column {cells.name!r} holds {listing([cells.iloc[first]])} in row {listing([cells.index[first]])}{others}"


def as_numbers(cells: pd.Series) -> Array:
    if cells.dtype.kind in "Mmc" or isinstance(cells.dtype, pd.PeriodDtype):
        raise NotAVariableError(
            f"Column {cells.name!r} holds dates, times or complex values. Drop it, or turn it into a "
            "number such as days since a start."
        )
    if types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
        unread = np.isnan(values) & cells.isin(distinct(cells)).to_numpy()
        if unread.any():
            raise DataError(
                f"{locate(cells, unread)}, which is not a number. Correct or blank it. If the column is "
                "one of categories, use Categorical() or give it the dtype 'category'."
            )
    if np.isinf(values).any():
        raise DataError(f"{locate(cells, np.isinf(values))}. Replace infinity with a finite value or NaN.")
    return values


def _are_rising_numbers(levels: tuple[Any, ...]) -> bool:
    return all(isinstance(level, int | float) for level in levels) and list(levels) == sorted(levels)


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _spelling(value: Any) -> str:
    """The same text for 1, 1.0 and " 1"."""
    return str(value).strip().removesuffix(".0")


def _plain(value: Any) -> str:
    return _spelling(value).lower()


def _levels(cells: pd.Series) -> tuple[Any, ...]:
    seen = {_trimmed(value) for value in distinct(cells)}
    if len(seen) > MAX_LEVELS:
        raise TooLargeError(
            f"Column {cells.name!r} has {len(seen):,} levels, and the limit is {MAX_LEVELS:,}. "
            "Drop it if it is an ID, or merge its rare levels."
        )
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return tuple(dict.fromkeys(v for v in map(_trimmed, cells.cat.categories.tolist()) if v in seen))
    levels = sorted(seen, key=lambda level: (isinstance(level, str), level))
    folded = pd.Index([unicodedata.normalize("NFKC", str(level)).lower().rstrip(".") for level in levels])
    if folded.has_duplicates:
        alike = listing(level for level, twin in zip(levels, folded.duplicated(keep=False), strict=True) if twin)
        warn(
            f"Column {cells.name!r} has levels that differ only in case or form, {alike}. They are kept apart; "
            "recode them if they are one.",
            DataWarning,
        )
    return tuple(int(level) if isinstance(level, float) and level.is_integer() else level for level in levels)
