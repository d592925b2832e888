"""What a column looks like, when the user names no family for it."""

import re

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.column import as_numbers, distinct, is_yes_no, locate
from bayesmix.data.domains import BINARY, COUNT, LEVEL, REAL, Domain
from bayesmix.errors import DataError, DataWarning, NotAVariableError, warn
from bayesmix.runtime.numerics import Array, standardise

_ID_NAME = re.compile(r"(^|[\W_])(id|index|rowid|rownames)$|^unnamed: \d+$", re.IGNORECASE)
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DAYS = r"\d{4}[-/.]\d\d?[-/.]\d\d?", r"\d\d?[-/.]\d\d?[-/.]\d{4}", r"\d\d?/\d\d?/\d\d"
_DATE = re.compile(rf"({'|'.join(_DAYS)}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?, \d{{4}})([ T].*)?")
# Signs, brackets, currencies, per cent, and marks between the digits, in any script's digits.
_DRESSED_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥₩]?\s?[-+\u2212]?[.,]?\d[\d,.'\u2019\s]*([eE][-+]?\d+)?[%$€£¥₩)-]?")
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d,.]*\s?([^\d\s,.+-]\S{0,5})")
_MAX_CODES = 10
_MIN_STEPS = 3
_MAX_REFUSALS = 5
_N_INSPECTED = 10_000  # rows, for remarks that refuse nothing
_SKEWED = 2  # the skewness of an exponential distribution


def guess_domains(frame: pd.DataFrame) -> dict[str, Domain]:
    """Numbers are REAL; 0/1, booleans and yes/no are BINARY; other text and categories are LEVEL."""
    domains, refusals = {}, []
    for name in frame.columns:
        try:
            domains[name] = guess_domain(frame[name])
        except DataError as error:
            refusals.append(str(error))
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
        raise NotAVariableError(
            f"Column {cells.name!r} holds dates. Drop it, or turn it into a number such as days since a start."
        )
    plain = pd.to_numeric(pd.Series(words, dtype=object), errors="coerce").notna().to_numpy()
    dressed = ~plain & (_matches(_DRESSED_NUMBER, words) | _measured_in_one_unit(words))
    if dressed.any() and mostly(plain | dressed):
        raise DataError(
            f"{locate(present, dressed[codes])}: a number written as text, with a decimal comma, a thousands mark, "
            "a sign or a unit. Read the file with its decimal mark, or write plain numbers. If the column is one of "
            "categories, use Categorical() or give it the dtype 'category'."
        )
    if mostly(plain):
        # Refuses a stray word, which would otherwise turn measurements into categories.
        return guess_domain(pd.Series(as_numbers(cells)))
    if len(words) > max(_MAX_CODES, len(codes) / 2):
        raise NotAVariableError(
            f"Column {cells.name!r} has {len(words):,} different values in {len(codes):,} rows, like an "
            "ID or free text. Drop it, or make it the index."
        )
    return LEVEL


def _matches(pattern: re.Pattern[str], words: pd.Index) -> Array:
    return np.array([bool(pattern.fullmatch(word)) for word in words])


def _measured_in_one_unit(words: pd.Index) -> Array:
    """Which words are like "5.1 mm". A few whole numbers with a suffix, such as "2wd" and "4wd", are names."""
    units = [match[1] if (match := _NUMBER_WITH_UNIT.fullmatch(word)) else None for word in words]
    found = np.array([unit is not None for unit in units])
    many = found.sum() > _MAX_CODES or any("." in word for word in words[found])
    return found & (many and len(set(units) - {None}) == 1)


def _is_id(name: str, values: Array) -> bool:
    head = values[:_N_INSPECTED]
    if len(head) < 10 or (head != np.floor(head)).any() or len(np.unique(head)) < len(head):
        return False
    return bool(np.ptp(values) == len(values) - 1 or _ID_NAME.search(name))


def warn_if_id(name: str, values: Array) -> None:
    if _is_id(name, values):
        warn(
            f"Column {name!r} looks like an ID: a different whole number in every row. It is being "
            "clustered on. Drop it, or make it the index.",
            DataWarning,
        )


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
    if not len(seen) or _is_id(name, values):
        return None
    if seen.min() and is_rating(values):  # a printed fit names all such columns in one line
        return None
    if COUNT.contains(seen).all() and seen.min() <= 2:
        if seen.max() <= _MAX_CODES and seen.min() > 0:
            return f"Column {name!r} looks like codes. If it is, give it Categorical() through Columns."
        family = "Poisson()" if seen.var() < 2 * seen.mean() else "NegativeBinomial()"
        return f"Column {name!r} looks like counts or codes. If so, give it {family} or Categorical() through Columns."
    if seen.min() > 0 and seen.max() > 20 * seen.min() and (standardise(seen) ** 3).mean() > _SKEWED:
        return f"Column {name!r} is positive and very skewed. Take its logarithm, or give it LogNormal()."
    return None
