"""What a column looks like, when the user names no family for it."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.column import (
    as_numbers,
    distinct,
    drop_or_count_days,
    drop_or_index,
    if_categories,
    is_yes_no,
    locate,
    without_limits,
)
from bayesmix.data.domains import BINARY, COUNT, LEVEL, REAL, Domain
from bayesmix.errors import DataError, NotAVariableError
from bayesmix.findings import Censor, UseFamily
from bayesmix.runtime.numerics import Array, standardise
from bayesmix.text import either

_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DAYS = r"\d{4}[-/.]\d\d?[-/.]\d\d?", r"\d\d?[-/.]\d\d?[-/.]\d{4}", r"\d\d?/\d\d?/\d\d"
_DATE = re.compile(rf"({'|'.join(_DAYS)}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?, \d{{4}})([ T].*)?")
# Signs, brackets, currencies, per cent, and marks between the digits, in any script's digits.
_DRESSED_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥₩]?\s?[-+\u2212]?[.,]?\d[\d,.'\u2019\s]*([eE][-+]?\d+)?[%$€£¥₩)-]?")
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d,.]*\s?([^\d\s,.+-]\S{0,5})")
_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?")
_MAX_CODES = 10
_CODE_DIGITS = 5  # as in a postcode. Amounts that are all so long seldom repeat
_MIN_STEPS = 3
_MAX_REFUSALS = 5
_N_INSPECTED = 10_000  # rows, for remarks that refuse nothing
_SKEWED = 2  # the skewness of an exponential distribution
_NAME_THE_MARK = either("Read the file with its decimal mark", "Name the decimal mark with --decimal")


def guess_domains(frame: pd.DataFrame) -> dict[str, Domain]:
    """Numbers are REAL; 0/1, booleans and yes/no are BINARY; other text, even "02139", and categories are LEVEL."""
    domains, refusals = {}, []
    for name in frame.columns:
        try:
            domains[name] = guess_domain(frame[name])
        except DataError as error:
            refusals.append(error.text)
    if refusals:  # together, so that one round of mending is enough
        raise DataError(" ".join(refusals[:_MAX_REFUSALS]))
    binary = [name for name, domain in domains.items() if domain is BINARY]
    if all(types.is_numeric_dtype(frame[name]) and frame[name].nunique() < 2 for name in binary):
        # A column of only 0 or only 1 counts as yes/no only if another yes/no column is there too.
        domains.update(dict.fromkeys(binary, REAL))
    return domains


def guess_domain(cells: pd.Series) -> Domain:
    """As `guess_domains`, for one column."""
    if cells.dtype.kind in "Mmcbiuf":
        values = as_numbers(cells)
        seen = values[~np.isnan(values)]
        if BINARY.contains(seen).all():
            return BINARY
        low, high = seen.min(), seen.max()
        if _are_packed_dates(seen):
            raise _dates_error(cells)
        two_values = low < high and len(seen) > 2 and ((seen == low) | (seen == high)).all()
        return LEVEL if two_values else REAL
    if is_yes_no(cells):
        return BINARY
    return LEVEL if isinstance(cells.dtype, pd.CategoricalDtype) else _guess_text(cells)


def _guess_text(cells: pd.Series) -> Domain:
    present = cells[cells.isin(distinct(cells))]
    codes, words = pd.factorize(present.astype(str).str.strip())

    def mostly(flags: Array) -> bool:
        """True of most rows, or of most values: a word for "missing" may fill more rows than the numbers do."""
        return bool(flags[codes].mean() > 0.5 or flags.mean() > 0.5)

    if _matches(_DATE, words)[codes].mean() > 0.5:
        raise _dates_error(cells)
    if limits(cells):
        return REAL
    plain = pd.to_numeric(pd.Series(words, dtype=object), errors="coerce").notna().to_numpy()
    dressed = ~plain & (_matches(_DRESSED_NUMBER, words) | _measured_in_one_unit(words))
    if dressed.any() and mostly(plain | dressed):
        raise DataError(
            f"{locate(present, dressed[codes])}: a number written as text, with a decimal comma, a thousands mark, "
            f"a sign or a unit. {_NAME_THE_MARK}, or write plain numbers. {if_categories(str(cells.name))}"
        )
    if mostly(plain) and not (types.infer_dtype(present) == "string" and _are_names(words, len(codes))):
        # Refuses a stray word, which would otherwise turn measurements into categories.
        return guess_domain(pd.Series(as_numbers(cells), name=cells.name))
    if len(words) > max(_MAX_CODES, len(codes) / 2):
        raise NotAVariableError(
            f"Column {cells.name!r} has {len(words):,} different values in {len(codes):,} rows, like an ID or free "
            f"text.",
            drop_or_index(str(cells.name)),
        )
    return LEVEL


def limits(cells: pd.Series) -> dict[str, Any]:
    """The "lower" and "upper" bounds of a column of measurements with cells such as "<0.5", if it has one of each."""
    bare, sides = without_limits(cells)
    if not sides.any() or cells.nunique() <= _MAX_CODES or isinstance(cells.dtype, pd.CategoricalDtype):
        return {}
    values, found = pd.to_numeric(bare, errors="coerce").to_numpy(float, na_value=np.nan), {}
    for name, side in ("lower", -1), ("upper", 1):
        if len(bounds := np.unique(values[sides == side])):
            if len(bounds) > 1 or (side * values > side * bounds[0]).any():
                raise DataError(
                    f"{locate(cells, sides == side)}, and its other cells don't keep to that limit. Put each row's "
                    f"limit in a column, and {Censor(str(cells.name), **{name: 'limit'}).text}."
                )
            found[name] = float(bounds[0])
    return found


def _are_names(words: pd.Index, n_rows: int) -> bool:
    """Whether text that is all digits is a set of codes. Many numbers of ordinary form are amounts, read as text."""
    if not words.str.fullmatch(r"[0-9]+").all() or _are_packed_dates(words.to_numpy(float)):
        return False
    widths = words.str.len()
    alike = widths.nunique() == 1 and widths[0] >= _CODE_DIGITS and len(words) <= n_rows / 2
    return bool(words.str.match(r"0\d").any() or len(words) <= min(_MAX_CODES, n_rows / 2) or alike)


def _are_packed_dates(values: Array) -> bool:
    """Such as 20210314. A quarter of a per cent of eight-digit numbers are one."""
    head = np.unique(values[:_N_INSPECTED]) if values[0] > 1e7 else values[:0]
    return len(head) > 1 and all(not value % 1 and _PACKED_DATE.fullmatch(f"{value:.0f}") for value in head)


def _dates_error(cells: pd.Series) -> NotAVariableError:
    return NotAVariableError(f"Column {cells.name!r} holds dates.", drop_or_count_days(str(cells.name)))


def _matches(pattern: re.Pattern[str], words: pd.Index) -> Array:
    return np.array([bool(pattern.fullmatch(word)) for word in words])


def _measured_in_one_unit(words: pd.Index) -> Array:
    """Which words are like "5.1 mm". A few whole numbers with a suffix, such as "2wd" and "4wd", are names."""
    units = [match[1] if (match := _NUMBER_WITH_UNIT.fullmatch(word)) else None for word in words]
    found = np.array([unit is not None for unit in units])
    many = found.sum() > _MAX_CODES or any("." in word for word in words[found])
    return found & (many and len(set(units) - {None}) == 1)


def is_rating(values: Array) -> bool:
    """Whether a column looks like a Likert item: every step of a short scale of whole numbers, and nothing else."""
    head = values[:_N_INSPECTED]
    seen = np.unique(head[~np.isnan(head)])
    if not _MIN_STEPS <= len(seen) <= _MAX_CODES + 1 or (seen % 1).any() or np.ptp(seen) >= len(seen):
        return False
    return bool(seen[0] in (0, 1, -seen[-1]))


def hint(name: str, values: Array) -> str | None:
    """A remark on a column that was taken for a Gaussian measurement and may be something else."""
    head = values[:_N_INSPECTED]
    seen = head[~np.isnan(head)]
    if not len(seen):
        return None
    if seen.min() and is_rating(values):  # a printed fit names all such columns in one line
        return None

    def give_it(*families: str) -> str:
        remedies = [UseFamily((name,), family) for family in families]
        python, shell = " or ".join(one.code for one in remedies), " or ".join(one.flag for one in remedies)
        return either(f"give it {python} through Columns", f"use {shell}")

    if COUNT.contains(seen).all() and seen.min() <= 2:
        if seen.max() <= _MAX_CODES and seen.min() > 0:
            return f"Column {name!r} looks like codes. If it is, {give_it('Categorical')}."
        family = "Poisson" if seen.var() < 2 * seen.mean() else "NegativeBinomial"
        return f"Column {name!r} looks like counts or codes. If so, {give_it(family, 'Categorical')}."
    if seen.min() > 0 and seen.max() > 20 * seen.min() and (standardise(seen) ** 3).mean() > _SKEWED:
        return f"Column {name!r} is positive and very skewed. Take its logarithm, or {give_it('LogNormal')}."
    return None
