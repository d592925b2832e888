"""Codes for "no answer", such as 99 or -999, and the words that label them.

A value is taken for a code if it has the form of one and doesn't belong with the column's other values. The rules
read only distinct values and their counts, so a code is found at any share of the rows.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from bayesmix.findings import thresholds
from bayesmix.runtime.numerics import Array

_NINES = [10**digits - less for digits in range(2, 13) for less in (1, 2, 3)]  # 99, 998, 9997
_NINES_WITH_DECIMALS = [9.9, 9.99, 9.999, 99.9, 99.99, 99.999, 999.9, 999.99, 9999.9, 9999.99, 999.25]
_REPEATED = [int(digit * length) for digit in "678" for length in range(2, 7)]  # 77, 888
_USUAL = np.array([*_NINES, *_NINES_WITH_DECIMALS])
_LONG = np.array([*_USUAL, *_REPEATED])
CODES = np.array([*_LONG, *-_LONG, 7, 8, 9, *range(-9, 0)])

_MIN_SCALE, MAX_SCALE = 3, 11  # points, as from 0 to 10
_N_NEIGHBOURS = 5  # values on a side, which give the local density

_NO_ANSWER = re.compile(
    r"\b(refus\w*|declined?|don.?t know|do not know|dk|dont know|no (answer|response|data|opinion)|non.?response"
    r"|not (applicable|answered|asked|ascertained|available|known|stated|reported|recorded|sure)|n/?a|inap\w*|iap"
    r"|does(n.?t| not) apply|missing|unknown|skip\w*|prefer not|rather not|can.?t (choose|say)|cannot (choose|say)"
    r"|keine angabe|wei(ß|ss) nicht|verweigert|ne sai[st] pas|sans réponse|nsp|no sabe|no contesta|ns/nc)\b",
    re.IGNORECASE,
)


def _says_no_answer(label: object) -> bool:
    return isinstance(label, str) and bool(_NO_ANSWER.search(label))


def ends_of_scale(levels: Sequence[object], labels_of_codes: Collection[str]) -> list[object]:
    """The levels that mean no answer and rank above or below all answers. In the middle they may be a neutral one."""
    answers = [place for place, level in enumerate(levels) if not (_says_no_answer(level) or level in labels_of_codes)]
    return [*levels[: answers[0]], *levels[answers[-1] + 1 :]] if answers else []


def among_labels(labels: Mapping[float, str]) -> dict[float, str]:
    """The value labels that mean no answer: by their words, or in any language by a number that is a code."""
    numbers = np.array(sorted(labels), float)
    apart = find(numbers, np.full(len(numbers), thresholds.GAP), True) if len(numbers) > 1 else numbers[:0]
    lone = numbers[has_form(np.abs(numbers), _USUAL)] if len(numbers) <= MAX_SCALE else numbers[:0]
    return {code: label for code, label in labels.items() if _says_no_answer(label) or code in (*apart, *lone)}


def has_form(values: Array, forms: Array = CODES) -> Array:
    """Float32 holds 99.9 only to seven digits."""
    return np.isin(values, forms) | np.isin(values, forms.astype(np.float32)[np.abs(forms) < 1e7])


def find(values: Array, counts: Array, modelled: bool) -> Array:
    """The codes among a column's distinct values, which rise.

    7 and 8 need a 9 beside them, except on a modelled scale: a covariate may be a design of weeks 0, 1, 2, 3 and 8.
    """
    possible = has_form(values)
    found = [*_at_top(values, counts, possible, modelled, 1), *_at_top(values, counts, possible, modelled, -1)]
    return np.unique([*found, *_piles(values, counts)])


def _piles(values: Array, counts: Array) -> Iterator[float]:
    """Usual codes that are far commoner than the values around them. Among few values, any one may be."""
    usual = has_form(np.abs(values), _USUAL)
    others = np.flatnonzero(~usual & (values != 0))
    for place in np.flatnonzero(usual & (counts >= thresholds.CODE_PILE)) if len(others) > MAX_SCALE else ():
        beside = np.searchsorted(others, place)
        neighbours = counts[others[max(0, beside - _N_NEIGHBOURS) : beside + _N_NEIGHBOURS]]
        tallest = beside in (0, len(others)) or counts[place] >= thresholds.ABOVE_ALL * counts[others].max()
        if tallest and counts[place] >= thresholds.ABOVE_NEIGHBOURS * neighbours.max():
            yield values[place]


def _at_top(values: Array, counts: Array, possible: Array, modelled: bool, sign: int) -> Iterator[float]:
    """The longest run of the largest values that stands apart from the rest; with sign -1, of the least."""
    values, counts, possible = values[::sign], counts[::sign], possible[::sign]
    if np.array_equal(values, -values[::-1]):  # a scale such as -2, -1, 1, 2
        return
    first = len(values) - int(np.argmin(np.append(possible[::-1], False)))
    for start in range(max(first, 1), len(values)):
        # Long codes at the other end would stretch the range.
        ordinary = np.flatnonzero(~has_form(np.abs(values[:start]), _USUAL) | (np.arange(start) == start - 1))
        if _stand_apart(values[start:], counts[start:].max(), values[ordinary], counts[ordinary], modelled):
            yield from values[start:].tolist()
            return


def _stand_apart(codes: Array, n_alike: int, others: Array, counts: Array, modelled: bool) -> bool:
    """`others` lead up to `codes`, the commonest of which is in `n_alike` rows."""
    gap, span, steps = abs(codes[0] - others[-1]), np.ptp(others), np.abs(np.diff(others))
    usual, short = has_form(np.abs(codes), _USUAL).any(), np.abs(codes).max() < 10
    nine = 9 in np.abs(codes)
    if len(others) <= 2 and not short:
        return bool(
            usual
            and n_alike >= (thresholds.CODE_REPEATS if span == 0 else 1)
            and gap > thresholds.CODE_DISTANCE * max(span, 1)
        )
    if short and len(others) <= MAX_SCALE:
        if len(others) < 2 or (steps != 1).any() or not (nine or (modelled and len(others) >= _MIN_SCALE)):
            return False
        tail = counts[-1] * min(1, counts[-1] / counts[-2]) ** np.arange(1, min(gap, MAX_SCALE))
        return max(tail.sum(), (n_alike - 1) * len(tail)) >= thresholds.GAP_ON_SCALE
    if short and codes[0] > 0 and not nine:
        return False
    n_steps = gap / steps[-_N_NEIGHBOURS:].max() - 1
    empty = n_steps * max(counts[-_N_NEIGHBOURS:].min(), n_alike - 1)
    # A heavy tail leaves wide gaps, but seldom ends in a tie.
    return gap > (span if n_alike > 1 and usual else thresholds.CODE_DISTANCE * span) or (
        empty >= thresholds.GAP and n_steps > 1
    )
