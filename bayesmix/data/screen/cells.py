"""Cells that are no values of their column: codes for "no answer", and slips that lie far beyond all others."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.column import distinct, locate
from bayesmix.data.domains import ANGLE, BINARY, LEVEL, UNIT
from bayesmix.data.groups import Subjects
from bayesmix.data.screen import codes
from bayesmix.data.screen.base import Input
from bayesmix.findings import Blank, Finding, Kind, UseFamily, thresholds
from bayesmix.runtime.numerics import Array
from bayesmix.text import either, listing

_MIN_ROWS = 10  # fewer have no ordinary spread to be far from
_SMALL_COUNT = 10  # a count is not far from others for being many times a smaller one
_MAX_NAMED = 3  # columns in one message
_SAMPLE = 2000  # rows that settle most columns, which are then never sorted
_CORRECT_OR_BLANK = either("correct or blank it", "correct it, or give it to --na")
_CODE = 'which looks like a code for "no answer" and is being read as a value'
_ADVICE_ON_CODES = (
    f"If it is one, {_CORRECT_OR_BLANK}. If it is an answer of its own, give it a word for a name and use "
    f"{UseFamily((), 'Categorical').text}."
)


class _Suspect(NamedTuple):
    """Some cells [N] of a column, with a clause that gives their labels."""

    cells: pd.Series
    marked: Array
    meaning: str = ""


def signs(inputs: Sequence[Input], subjects: Subjects | None) -> Iterator[Finding]:
    coded, outlying, under_normal = [], [], False
    for column in inputs:
        if column.domain is BINARY or column.cells.empty:
            continue
        is_code, meaning = _labelled_codes(column)
        if column.numbers is not None:
            values = column.unexpected
            is_code = is_code | np.isin(values, _find(values, column.modelled, subjects))
            if column.domain not in (LEVEL, UNIT, ANGLE) and not column.heavy_tailed:
                far = _outlying(np.where(is_code, np.nan, values), column)
                outlying.append(_Suspect(column.cells, far))
                under_normal |= column.normal and bool(far.any())
        coded.append(_Suspect(column.cells, is_code, meaning))
    yield from _finding(Kind.CODE, coded, _CODE, _ADVICE_ON_CODES)
    advice = (
        "A cell like that can decide the whole fit. If it is a slip or a code for a missing value, "
        f"{_CORRECT_OR_BLANK}."
    )
    if under_normal:
        advice += f" If it is real, {UseFamily((), 'StudentT').text} gives it less pull."
    yield from _finding(Kind.OUTLYING, outlying, "far beyond the column's other values", advice)


def signs_in_new_rows(new: Sequence[Input], training: Callable[[], Sequence[Input]]) -> Iterator[Finding]:
    """Codes in a few rows show only beside the training rows, which are fetched if any value has the form of one."""
    coded, known = [], functools.cache(lambda: {column.name: column.numbers for column in training()})
    for column in (column for column in new if column.domain.measures and column.numbers is not None):
        is_code, meaning = _labelled_codes(column)
        values = column.unexpected
        if _may_hold_codes(values) and (old := known().get(column.name)) is not None:
            found = np.setdiff1d(_find(np.append(old, values), column.modelled), _find(old, column.modelled))
            # A forecast at 9, or a density on a grid of whole numbers, is no cause for alarm.
            on_scale = column.modelled and len(np.unique(old)) <= codes.MAX_SCALE
            if not on_scale:
                found = found[(found < 0) | (found > 9)]
            is_code = is_code | np.isin(values, found)
        coded.append(_Suspect(column.cells, is_code, meaning))
    yield from _finding(Kind.CODE, coded, _CODE, _ADVICE_ON_CODES)


def _finding(kind: Kind, suspects: list[_Suspect], why: str, advice: str) -> Iterator[Finding]:
    if not (found := [suspect for suspect in suspects if suspect.marked.any()]):
        return
    places = ". ".join(locate(cells, marked) + meaning for cells, marked, meaning in found[:_MAX_NAMED])
    others = f" {len(found) - _MAX_NAMED} more column(s) have such cells." if len(found) > _MAX_NAMED else ""
    yield Finding(
        kind,
        f"{places}, {why}.{others} {advice}",
        Blank({str(cells.name): tuple(distinct(cells[marked])) for cells, marked, _ in found}),
        figures={"n_cells": sum(suspect.marked.sum() for suspect in found)},
    )


def _may_hold_codes(values: Array) -> bool:
    """A code is at an extreme, or is so common that a sample has it."""
    probes = np.append(values[:: len(values) // _SAMPLE + 1], [np.fmin.reduce(values), np.fmax.reduce(values)])
    return bool(codes.has_form(probes).any())


def _find(values: Array, modelled: bool, subjects: Subjects | None = None) -> Array:
    """The codes among values [N]. A value that a subject repeats counts once."""
    if not _may_hold_codes(values):
        return np.empty(0)
    seen = ~np.isnan(values)
    if subjects is not None:
        seen &= ~pd.MultiIndex.from_arrays([subjects.codes, values]).duplicated()
    return codes.find(*np.unique(values[seen], return_counts=True), modelled)


def _labelled_codes(column: Input) -> tuple[Array, str]:
    """The cells whose level or value label says that they are no answer, and a clause that gives those labels."""
    labels = codes.among_labels(column.value_labels)
    if column.order is not None:
        return column.cells.isin(codes.ends_of_scale(column.order, labels.values())).to_numpy(), ""
    if column.numbers is None or not column.domain.measures:
        return np.zeros(len(column.cells), bool), ""
    found = np.isin(column.numbers, [code for code in labels if code not in column.expected])
    words = listing(labels[code] for code in pd.unique(column.numbers[found]))
    return found, f", labelled {words}" if words else ""


def _outlying(values: Array, column: Input) -> Array:
    """Which cells lie beyond a gap that dwarfs the spread of all the others."""
    seen, none = values[~np.isnan(values)], np.zeros(len(values), bool)
    if len(seen) < _MIN_ROWS:
        return none
    factor = thresholds.OUTLYING_IF_LIGHT if column.light_tailed else thresholds.OUTLYING
    low, centre, high = np.quantile(seen[:: len(seen) // _SAMPLE + 1], [0.25, 0.5, 0.75])
    if max(seen.max() - centre, centre - seen.min()) <= factor * (high - low) / 4:
        return none
    distance = np.sort(np.abs(seen - centre))[-int(thresholds.OUTLYING_SHARE * len(seen)) - 1 :]
    if not (column.modelled and column.domain.continuous) and not np.any(seen % 1):
        distance = np.maximum(distance, _SMALL_COUNT if column.light_tailed else 1)
    for gap in np.flatnonzero((distance[1:] > factor * distance[:-1]) & (distance[:-1] > 0)):
        far = np.abs(values - centre) > distance[gap]
        if len(np.unique(values[far])) <= max(thresholds.OUTLYING_VALUES, thresholds.OUTLYING_FEW * len(seen)):
            return far
    return none
