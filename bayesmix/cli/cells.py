"""What the text in a file's cells means: a gap, a number, or a word."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bayesmix.cli.messages import notice
from bayesmix.cli.numbers import MARKS, marks_shown, number, numbers, without_unit
from bayesmix.errors import DataError

_SPREADSHEET_ERRORS = "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"
# "None" is not here, because it is a real answer in many surveys.
GAPS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", *_SPREADSHEET_ERRORS})
_N_INSPECTED = 300  # rows, for the decimal mark of the file. A column that they leave in doubt is read whole.
_NOT_ONLY_A_VALUE = re.compile(r"0\d|\d{16}")  # leading zeros, or more digits than a float holds


@dataclass(frozen=True)
class Wanted:
    """The columns to read, and what is known of them.

    `codes` hold names, so that 042 and 42 differ. `numbers` want the codes behind their value labels.
    `levels` lists, by column, words that are answers although they look like gaps; under None, for all columns.
    """

    columns: Sequence[str]
    index: str | None = None
    codes: Collection[str] = ()
    numbers: Collection[str] = ()
    levels: Mapping[str | None, Collection[str]] = field(default_factory=dict)


def trimmed(cell: str) -> str:
    """Text without padding, and with one spelling for each accented letter."""
    return unicodedata.normalize("NFC", cell.strip())


@dataclass
class TextTable:
    """Cells as they were written. Only the columns that are wanted get a type, each from its distinct words."""

    cells: pd.DataFrame
    decimal: str | None = None
    more_gaps: Sequence[str] = ()
    semicolons: bool = False  # then 1.234 may well be a thousand and more

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def read(self, wanted: Wanted) -> pd.DataFrame:
        table = pd.DataFrame({name: self._column(name, wanted) for name in wanted.columns}, self.cells.index)
        if wanted.index is None:
            return table
        return table.set_axis(pd.Index([trimmed(cell) for cell in self.cells[wanted.index]], name=wanted.index))

    @cached_property
    def _marks(self) -> list[str]:
        """The decimal marks that the columns show. Those that are not wanted are evidence too."""
        if self.decimal:
            return [self.decimal]
        gaps, head = GAPS.union(self.more_gaps), self.cells.iloc[:_N_INSPECTED]
        return marks_shown(list({trimmed(cell) for cell in cells} - gaps) for _, cells in head.items())

    def _column(self, name: str, wanted: Wanted) -> pd.Series:
        positions, distinct = pd.factorize(self.cells[name].to_numpy())
        words = np.array([trimmed(word) for word in distinct], object)
        gaps = GAPS.union(self.more_gaps)
        present = np.array([word not in gaps for word in words], bool)
        values = np.full(len(words), np.nan)
        values[present] = self._numbers(name, words[present].tolist())
        coded_gaps = np.isin(values, [number(gap, ".") for gap in self.more_gaps])  # -999 is -999.0 too
        present, values[coded_gaps] = present & ~coded_gaps, np.nan
        unread = present & np.isnan(values)
        worded = unread.any() or name in wanted.codes
        kept = {*wanted.levels.get(name, ()), *(wanted.levels.get(None, ()) if worded else ())}
        answers = np.array([word in kept for word in words], bool) & ~present
        if not (unread.any() or answers.any() or (name in wanted.codes and _are_names(words[present], values))):
            whole = bool(np.all(np.abs(values) < 2**53)) and not np.any(values % 1)
            return pd.Series((values.astype(np.int64) if whole else values)[positions], self.cells.index)
        if name not in wanted.codes and unread.sum() <= present.sum() / 2:
            # Written plainly, the numbers leave the stray word to take the blame.
            words[present & ~unread] = [f"{value:.15g}" for value in values[present & ~unread]]
        if "NA" in words and "NA" not in kept and _are_abbreviations(words[present]):
            notice(f"'NA' in column {name!r} is read as a gap. If it is an answer, pass --not-na '{name}=NA'.")
        words[~(present | answers)] = None
        return pd.Series(words[positions], self.cells.index).infer_objects()

    def _numbers(self, name: str, written: list[str]) -> np.ndarray:
        """NaN for a word that is no number."""
        words, unit = without_unit(written)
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
                f"decimal one. Pass --decimal . if that is {point[first]:g}, or --decimal , if it is {comma[first]:g}."
            )


def _are_names(words: np.ndarray, values: np.ndarray) -> bool:
    """Whether reading the words as numbers would lose something."""
    merged = len(set(words)) > len(set(values[~np.isnan(values)]))
    return merged or any(_NOT_ONLY_A_VALUE.match(word) for word in words)


def _are_abbreviations(words: np.ndarray) -> bool:
    return all(word.isupper() and 2 <= len(word) <= 5 for word in words) and any(len(word) == 2 for word in words)
