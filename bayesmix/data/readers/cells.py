"""What the text in a file's cells means: a gap, a number, a limit such as <0.5, or a word."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from bayesmix.data.readers.base import Opened, Wanted
from bayesmix.data.readers.numbers import (
    MARKS,
    MAX_DIGITS,
    marks_shown,
    number,
    numbers,
    plain,
    split_limit,
    without_unit,
)
from bayesmix.errors import DataError, notice
from bayesmix.text import either, option

_SPREADSHEET_ERRORS = "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"
# "None" is not here, because it is a real answer in many surveys.
GAPS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", *_SPREADSHEET_ERRORS})
_N_INSPECTED = 300  # rows, for the decimal mark of the file. A column that they leave in doubt is read whole.
_NOT_ONLY_A_VALUE = re.compile(rf"0\d|-?\d{{{MAX_DIGITS + 1}}}")  # leading zeros, or more digits than a float holds
_DIGITS = re.compile(rf"\d+|-\d{{{MAX_DIGITS + 1},}}")  # a long ID may be a signed hash


def trimmed(cell: str) -> str:
    """Text without padding, and with one spelling for each accented letter."""
    return unicodedata.normalize("NFC", cell.strip())


class TextTable(Opened):
    """Cells as they were written. A column gets its type from its distinct words."""

    def __init__(
        self, cells: pd.DataFrame, decimal: str | None = None, more_gaps: Sequence[str] = (), semicolons: bool = False
    ) -> None:
        self.cells, self.names = cells, list(cells.columns)
        self.decimal, self.more_gaps = decimal, more_gaps
        self.semicolons = semicolons  # then 1.234 may well be a thousand and more

    def _read(self, wanted: Wanted) -> pd.DataFrame:
        table = pd.DataFrame({name: self.column(name, wanted) for name in wanted.columns}, self.cells.index)
        if wanted.index is None:
            return table
        ids = [trimmed(cell) for cell in self._written(wanted.index, wanted)]
        return table.set_axis(pd.Index(ids, name=wanted.index))

    def column(self, name: str, wanted: Wanted) -> pd.Series:
        return self._column(name, self._written(name, wanted), wanted)

    def _written(self, name: str, wanted: Wanted) -> pd.Series:
        return self.cells[name]

    @cached_property
    def _marks(self) -> list[str]:
        """The decimal marks that the columns show. Those that are not wanted are evidence too."""
        if self.decimal:
            return [self.decimal]
        gaps, head = GAPS.union(self.more_gaps), self.cells.iloc[:_N_INSPECTED]
        return marks_shown(list({trimmed(cell) for cell in cells} - gaps) for _, cells in head.items())

    def _column(self, name: str, cells: pd.Series, wanted: Wanted) -> pd.Series:
        positions, distinct = pd.factorize(cells.to_numpy())
        words = np.array([trimmed(word) for word in distinct], object)
        gaps = GAPS.union(self.more_gaps)
        present = np.array([word not in gaps for word in words], bool)
        values, sides = np.full(len(words), np.nan), np.array([split_limit(word)[0] for word in words], object)
        as_text = name in wanted.texts
        values[present] = (
            numbers(words[present].tolist(), ".") if as_text else self._numbers(name, words[present].tolist())
        )
        limits = (sides != "") & ~np.isnan(values)
        coded_gaps = ~limits & np.isin(values, [number(gap, ".") for gap in self.more_gaps])  # -999 is -999.0 too
        present, values[coded_gaps] = present & ~coded_gaps, np.nan
        read = ~np.isnan(values)
        unread = present & ~read
        coded = as_text or name in wanted.codes
        kept = {*wanted.not_na.get(name, ()), *wanted.levels.get(name, ())}
        kept.update(wanted.not_na.get(None, ()) if coded or unread.any() else ())
        answers = np.array([word in kept for word in words], bool) & ~present
        if not (wanted.as_numbers(name) or as_text):
            as_text = _are_names(words[read], values[read]) if coded else _are_digit_codes(words[read])
            # Limits are names too if no number stands among them, as with <=50 and >50.
            as_text |= limits.any() and (coded or name in wanted.levels or bool(limits[read].all()))
        if not (as_text or unread.any() or answers.any() or limits.any()):
            whole = bool(np.all(np.abs(values) < 2**53)) and not np.any(values % 1)
            return pd.Series((values.astype(np.int64) if whole else values)[positions], cells.index)
        if not (as_text or coded or name in wanted.levels) and unread.sum() <= present.sum() / 2:
            # Written plainly, the numbers can be read beside limits, and leave a stray word to take the blame.
            words[read] = [side + plain(value) for side, value in zip(sides[read], values[read], strict=True)]
        if "NA" in words and "NA" not in kept and _are_abbreviations(words[present]):
            remedy = either(f"not_na={ {name: 'NA'} }", f"--not-na {shlex.quote(f'{name}=NA')}")
            notice(f"'NA' in column {name!r} is read as a gap. If it is an answer, pass {remedy}.")
        words[~(present | answers)] = None
        return pd.Series(words[positions], cells.index).infer_objects()

    def _numbers(self, name: str, written: list[str]) -> np.ndarray:
        """A limit gives its number, and a word that has none gives NaN."""
        words, unit = without_unit([split_limit(word)[1] for word in written])
        mark = "," if self._marks.count(",") > self._marks.count(".") else "."
        values, agreed = numbers(words, mark), len(set(self._marks)) == 1
        # Among decimal points, 1,2 is as likely to be two answers as a number, so it is left as text.
        if np.isnan(values).any() and (mark == "," or not self._marks):
            other = numbers(words, MARKS.replace(mark, ""))
            values = values if np.isnan(other).any() else other
        elif not agreed and not np.isnan(values).any():
            self._refuse_two_readings(name, written, words)
        if unit and not np.isnan(values).any():
            notice(f"Column {name!r} is read as numbers, without their {unit!r}.")
        return values

    def _refuse_two_readings(self, name: str, written: Sequence[str], words: Sequence[str]) -> None:
        point, comma = (numbers(words, mark) for mark in MARKS)
        if np.isnan(point + comma).any() or (point == comma).all():
            return
        first = int(np.argmax(point != comma))
        if self.semicolons or self._marks or any("," in word for word in words):
            row = self.cells.index[self.cells[name].map(trimmed).eq(written[first]).argmax()]
            raise DataError(
                f"Column {name!r} holds {written[first]!r} in row {row}, and the file doesn't show which mark is the "
                f"decimal one. Pass {option('decimal', '.')} if that is {point[first]:g}, or {option('decimal', ',')} "
                f"if it is {comma[first]:g}."
            )


def _are_names(words: np.ndarray, values: np.ndarray) -> bool:
    """Whether reading the words as numbers would lose something."""
    return len(set(words)) > len(set(values)) or any(map(_NOT_ONLY_A_VALUE.match, words))


def _are_digit_codes(words: np.ndarray) -> bool:
    """Whether the words are postcodes or IDs, such as 02139. A decimal or a sign shows padded measurements."""
    return all(map(_DIGITS.fullmatch, words)) and any(map(_NOT_ONLY_A_VALUE.match, words))


def _are_abbreviations(words: np.ndarray) -> bool:
    return all(word.isupper() and 2 <= len(word) <= 5 for word in words) and any(len(word) == 2 for word in words)
