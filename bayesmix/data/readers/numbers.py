"""Numbers as people write them: with either decimal mark, thousands marks, a currency, a unit or a `<`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

MARKS = ".,"
MAX_DIGITS = 15  # that a float always holds, and that a spreadsheet keeps
_LIMIT = re.compile(r"(?:(?P<below><=?|=<|[≤≦⩽\uff1c])|>=?|=>|[≥≧⩾\uff1e])\s*")
_PLAIN_SIGNS = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c\u00a0\u202f\u2009\u2019", "---.,   '")
_AFFIXES = re.compile(r"(?P<sign>[-+]?)(?P<before>[$€£¥₩]?) ?(?P<number>.*\d) ?(?P<after>[^\d\s,.+)-][^\d\s]{0,5})?")
_ACCOUNTANTS_NEGATIVE = re.compile(r"\((.{2,})\)|(.{2,})-")  # but (1) and 2- are a code and a grade
_MAX_NAMES = 10  # a few whole numbers with one suffix, such as 2wd and 4wd, are names


def _grammar(mark: str) -> re.Pattern[str]:
    between = f"[{MARKS.replace(mark, '')} ']"
    grouped = rf"[1-9]\d{{0,2}}(?:{between}\d{{3}})+|[1-9]\d?(?:{between}\d\d)+{between}\d{{3}}"  # the second is Indian
    return re.compile(rf"([-+]?)(?=[{mark}]?\d)({grouped}|\d*)(?:[{mark}](\d*))?([eE][-+]?\d+)?")


_GRAMMARS = {mark: _grammar(mark) for mark in MARKS}


def number(word: str, mark: str) -> float:
    """The word's value with `mark` as the decimal mark, or NaN."""
    word = word.translate(_PLAIN_SIGNS)
    if negative := _ACCOUNTANTS_NEGATIVE.fullmatch(word):
        word = f"-{negative[1] or negative[2]}"
    if not (match := _GRAMMARS[mark].fullmatch(word)):
        return np.nan
    sign, whole, fraction, exponent = match.groups("")
    return float(f"{sign}0{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}")


def is_number(word: str) -> bool:
    return any(not np.isnan(number(word, mark)) for mark in MARKS)


def split_limit(word: str) -> tuple[str, str]:
    """The side of a limit such as "≤ 0.5", as "<" or ">", and the rest of the word. Any other word has no side."""
    match = _LIMIT.match(word)
    return ("<" if match["below"] else ">", word[match.end() :]) if match else ("", word)


def is_limit(word: str) -> bool:
    side, rest = split_limit(word)
    return bool(side) and is_number(rest)


def is_reading(word: str) -> bool:
    """Whether the word is a number or a limit."""
    return is_number(split_limit(word)[1])


def plain(value: Any) -> str:
    """A value as text. A number gets a decimal point only if it needs one, and every digit."""
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)


def numbers(words: Sequence[str], mark: str) -> np.ndarray:
    """`number` of each word."""
    dotted = np.array(words if mark == "." else [word.replace(".", "_").replace(",", ".") for word in words], object)
    quick = pd.notna(pd.to_numeric(dotted, errors="coerce"))
    values = np.empty(len(dotted))
    values[quick] = dotted[quick].astype(float)  # unlike to_numeric, this is exact to the last digit
    values[~quick] = [number(words[position], mark) for position in np.flatnonzero(~quick).tolist()]
    return values


def without_unit(words: Sequence[str]) -> tuple[Sequence[str], str]:
    """The words without the currency or unit that each of them has, and that unit. Otherwise the words, and ""."""
    bare, units = [], set()
    for word in words:
        match = _AFFIXES.fullmatch(word.translate(_PLAIN_SIGNS))
        units.add(unit := match["before"] + (match["after"] or "") if match else "")
        if not match or not unit or len(units) > 1 or not is_number(match["number"]):
            return words, ""
        bare.append(match["sign"] + match["number"])
    measured = len(bare) > _MAX_NAMES or not all(word.isdigit() for word in bare)
    return (bare, units.pop()) if measured else (words, "")


def marks_shown(columns: Iterable[Sequence[str]]) -> list[str]:
    """The decimal mark of each column that is mostly numbers, and that one mark reads better than the other."""
    shown = []
    for words in columns:
        bare = without_unit([split_limit(word)[1] for word in words])[0]
        n_read = {mark: int((~np.isnan(numbers(bare, mark))).sum()) for mark in MARKS}
        if n_read["."] != n_read[","] and max(n_read.values()) > len(words) / 2:
            shown.append(max(n_read, key=n_read.__getitem__))
    return shown
