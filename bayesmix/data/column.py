"""One column's cells as floats, with NaN for a gap, and back again."""

import re
import shlex
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.domains import BINARY, LEVEL, Domain
from bayesmix.errors import DataError, NotAVariableError, TooLargeError
from bayesmix.findings import Blank, Censor, Drop, UseFamily
from bayesmix.runtime.numerics import Array
from bayesmix.text import either, listing, row_listing

MAX_LEVELS = 1000
CORRECT_OR_BLANK = either("Correct or blank it.", "Correct it, or if it marks a gap, give it to --na.")
ANSWERS = {"no": 0.0, "n": 0.0, "false": 0.0, "0": 0.0, "yes": 1.0, "y": 1.0, "true": 1.0, "1": 1.0}
_LIMIT = re.compile(r"\s*(?:(?P<lower><=?|≤)|>=?|≥)\s*(?P<number>[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*")
_PADDED_NUMBER = re.compile(r"^0+(?=\d+$)")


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
            remedy = UseFamily((name,), "Categorical")
            raise DataError(
                f"Column {name!r} holds {listing(levels)}, and Bernoulli needs two values. Use {remedy.text}."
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
            remedy = UseFamily((self.name,), "Categorical").text
            return self._look_up(cells, codes, f"is neither yes nor no. Correct it, or use {remedy}")
        if self.levels is None:
            return as_numbers(cells)
        known = {level: float(code) for code, level in enumerate(self.levels)}
        # One file may hold the level 1 as a number and another as text, according to what else is in the column.
        spelled = {spelling(level): code for level, code in known.items()}
        if len(bare := {unpadded(level): code for level, code in known.items()}) == len(known):
            numbers = types.is_numeric_dtype(cells) or _are_rising_numbers(self.levels)
            spelled |= {spelling(v): bare[unpadded(v)] for v in distinct(cells) if numbers and unpadded(v) in bare}
        codes = {value: known.get(_trimmed(value), spelled.get(spelling(value))) for value in distinct(cells)}
        remedy = f"was not seen in training ({listing(self.levels)}). Recode it, {Blank.text}, or fit again with it"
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
    cell, row = row_listing([cells.iloc[first]]), row_listing([cells.index[first]])
    return f"Column {cells.name!r} holds {cell} in row {row}{others}"


def drop_or_index(name: str) -> str:
    """Advice on a column that names the rows."""
    as_index = either("make it the index", f"name the rows by it with --index {shlex.quote(name)}")
    return f"{Drop((name,)).text}, or {as_index}."


def drop_or_count_days(name: str) -> str:
    """Advice on a column of dates."""
    return f"{Drop((name,)).text}, or turn it into a number such as days since a start."


def if_categories(name: str) -> str:
    """Advice on a column that was taken for numbers and may not be."""
    as_levels = either("Categorical() or give it the dtype 'category'", UseFamily((name,), "Categorical").flag)
    return f"If the column is one of categories, use {as_levels}."


def as_numbers(cells: pd.Series) -> Array:
    if cells.dtype.kind in "Mmc" or isinstance(cells.dtype, pd.PeriodDtype):
        raise NotAVariableError(
            f"Column {cells.name!r} holds dates, times or complex values.", drop_or_count_days(str(cells.name))
        )
    if types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
        unread = np.isnan(values) & cells.isin(distinct(cells)).to_numpy()
        if unread.any() and (limit := _LIMIT.fullmatch(str(cells.iloc[unread.argmax()]))):
            censor = Censor(str(cells.name), **{"lower" if limit["lower"] else "upper": float(limit["number"])})
            raise DataError(
                f"{locate(cells, unread)}, which is a limit and not a value. If the column is modelled, "
                f"{censor.text}. Otherwise it needs numbers."
            )
        if unread.any():
            raise DataError(
                f"{locate(cells, unread)}, which is not a number. {CORRECT_OR_BLANK} {if_categories(str(cells.name))}"
            )
    if np.isinf(values).any():
        raise DataError(f"{locate(cells, np.isinf(values))}. Replace infinity with a finite value or NaN.")
    return values


def without_limits(cells: pd.Series) -> tuple[pd.Series, Array]:
    """The cells with "<0.5" and ">9" as their numbers, and for each -1 if it lies below that, 1 if above, or else 0."""
    words = [] if cells.dtype.kind in "biufMmc" else [value for value in distinct(cells) if isinstance(value, str)]
    limits = {word: match for word in words if (match := _LIMIT.fullmatch(word))}
    if not limits:
        return cells, np.zeros(len(cells))
    cells = cells.astype(object)
    sides = cells.map({word: -1 if match["lower"] else 1 for word, match in limits.items()}).fillna(0).to_numpy(float)
    return cells.mask(sides != 0, cells.map({word: match["number"] for word, match in limits.items()})), sides


def _are_rising_numbers(levels: tuple[Any, ...]) -> bool:
    return all(isinstance(level, int | float) for level in levels) and list(levels) == sorted(levels)


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def spelling(value: Any) -> str:
    """The same text for 1, 1.0 and " 1"."""
    return str(value).strip().removesuffix(".0")


def unpadded(value: Any) -> str:
    """The same for "001" too, to compare text with a number, which has lost its zeros."""
    return _PADDED_NUMBER.sub("", spelling(value))


def _plain(value: Any) -> str:
    return spelling(value).lower()


def _levels(cells: pd.Series) -> tuple[Any, ...]:
    seen = {_trimmed(value) for value in distinct(cells)}
    if len(seen) > MAX_LEVELS:
        raise TooLargeError(
            f"Column {cells.name!r} has {len(seen):,} levels, and the limit is {MAX_LEVELS:,}. "
            f"{Drop((str(cells.name),)).text} if it is an ID, or merge its rare levels."
        )
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return tuple(dict.fromkeys(v for v in map(_trimmed, cells.cat.categories.tolist()) if v in seen))
    levels = sorted(seen, key=lambda level: (isinstance(level, str), level))
    return tuple(int(level) if isinstance(level, float) and level.is_integer() else level for level in levels)
