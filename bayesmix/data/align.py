"""Match other input to a fit's rows: by an id column, by label, or by position, and never by a guess between them.

Row numbers are never ids. An index is one of row numbers if it is pandas' default, in any order, or a reader's.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.column import distinct, spelling, unpadded
from bayesmix.data.groups import Subjects
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing, row_listing

ROW = "row"  # the name of the index where a file's rows are numbered, from 1
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|rowid|rownames)$|^unnamed: \d+$)|[a-z]I[Dd]$")
UNMATCHED = -1
_N_COMPARED = 20  # shared columns. Any one that varies gives a wrong order away


@dataclass(frozen=True)
class Roster:
    """The rows that other input is matched to: the lines of a table, or its subjects."""

    lines: pd.Index
    subjects: Subjects | None = None
    table: pd.DataFrame | None = None  # the cells of the lines, by which other tables are recognised
    labelled: bool = True  # False for a bare array, whose lines have only their positions
    withheld: tuple[str, ...] = ()  # columns that the table had, and that a saved fit keeps only the names of

    @property
    def index(self) -> pd.Index:
        return self.subjects.index if self.subjects else self.lines

    @property
    def noun(self) -> str:
        return "subject" if self.subjects else "row"


def align(
    table: pd.DataFrame,
    roster: Roster,
    what: str,
    *,
    labelled: bool,
    columns: Sequence[str] | None = None,
    complete: bool = False,
) -> pd.DataFrame:
    """The table's `columns`, with one line for each of the roster's rows. `what` names the table in messages.

    `labelled` says whether its index came from the user. Rows that it lacks get gaps, unless it must be `complete`.
    With no `columns` named, it gives all that have one value for each row.
    """
    owner = _owners(table, roster, what, labelled, columns or ())
    if complete and (absent := ~np.isin(np.arange(len(roster.index)), owner)).any():
        raise DataError(
            f"{what} has no value for {roster.noun} {row_listing(roster.index[absent])}. Give one for each."
        )
    cells = (table if columns is None else table[list(columns)]).set_axis(owner)[owner != UNMATCHED]
    if cells.index.has_duplicates:
        cells = _one_line_each(cells, roster, what, every_column=columns is not None)
    matched = cells.reindex(np.arange(len(roster.index))).set_axis(roster.index)
    matched.attrs = table.attrs
    return matched


def positions(labels: pd.Index, known: pd.Index) -> Array:
    """Where each label is among the distinct `known` ones, or UNMATCHED. The number 1 is also the text "001"."""
    if labels.nlevels != known.nlevels:
        return np.full(len(labels), UNMATCHED)
    if labels.nlevels > 1 and None not in known.names and set(labels.names) == set(known.names):
        labels = labels.reorder_levels(known.names)
    found = known.get_indexer(labels)
    if (found == UNMATCHED).any():
        pairs = [_comparable(labels.get_level_values(n), known.get_level_values(n)) for n in range(known.nlevels)]
        theirs, ours = (pd.MultiIndex.from_arrays(levels) for levels in zip(*pairs, strict=True))
        if ours.is_unique and theirs.nunique() == labels.nunique():
            return ours.get_indexer(theirs)
    return found


def _comparable(first: pd.Index, second: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Both as text. Leading zeros count only if both are text already, since a number has lost its own."""
    numbers = types.is_any_real_numeric_dtype(np.asarray(first)) or types.is_any_real_numeric_dtype(np.asarray(second))
    as_text = unpadded if numbers else spelling
    return first.map(as_text).astype(object), second.map(as_text).astype(object)


def _owners(table: pd.DataFrame, roster: Roster, what: str, labelled: bool, wanted: Sequence[str]) -> Array:
    """The row of the roster that each line of the table belongs to, or UNMATCHED."""
    subjects = roster.subjects
    if (ids := _ids(table.drop(columns=list(wanted)), roster.index.names)) is not None and roster.index.is_unique:
        return _match(ids, roster.index, what, roster.noun)
    if subjects and len(table) != len(roster.lines) and not (labelled and _covers(table.index, roster.lines)):
        return _by_subject(table.index if labelled else None, len(table), subjects, what)
    if subjects and labelled and _are_subjects(table.index, subjects) and not table.index.equals(roster.lines):
        return _match(table.index, subjects.index, what, roster.noun)
    line = _by_key(table, roster, what, wanted)
    if line is None:
        line = _by_label(table.index, roster, what) if labelled else _by_position(len(table), roster, what)
        if not labelled or _is_numbering(table.index):
            _require_same_order(table, line, roster, what)
    return np.where(line == UNMATCHED, UNMATCHED, subjects.codes[line]) if subjects else line


def _ids(table: pd.DataFrame, names: Sequence[Any]) -> pd.Index | None:
    """The columns or index levels of the table that have these names, if it has them all."""
    if list(names) == [ROW] or not all(name is not None and name in (*table, *table.index.names) for name in names):
        return None
    levels = [table[name] if name in table else table.index.get_level_values(name) for name in names]
    return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])


def _match(labels: pd.Index, known: pd.Index, what: str, noun: str) -> Array:
    """One may have labels that the other lacks. If both do, some are mistyped, or they are labels of other things."""
    found = positions(labels, known)
    absent = ~np.isin(np.arange(len(known)), found)
    if absent.any() and (found == UNMATCHED).any():
        raise DataError(
            f"{what} has the label {row_listing(labels[found == UNMATCHED].unique(), 3)}, which the fit lacks, and "
            f"lacks the fit's {noun} {row_listing(known[absent], 3)}. Correct the ids, or drop the lines that are not "
            f"in the fit. To match by position, pass an array."
        )
    return found


def _is_numbering(index: pd.Index) -> bool:
    """Whether the labels are row numbers that nothing was dropped from."""
    if index.names not in ([None], [ROW]) or not types.is_integer_dtype(index) or not index.is_unique:
        return False
    first = int(index.name == ROW)
    return bool(index.min() == first and index.max() == first + len(index) - 1)


def _covers(labels: pd.Index, lines: pd.Index) -> bool:
    return lines.is_unique and len(labels) > len(lines) and bool((positions(labels, lines) >= 0).sum() >= len(lines))


def _are_subjects(labels: pd.Index, subjects: Subjects) -> bool:
    """Whether an index that is not named after the subjects holds their ids, and can't be one of row numbers."""
    if labels.name == ROW or _is_numbering(labels) or labels.nlevels > 1:
        return False
    found = positions(labels, subjects.index)
    if labels.name is None and types.is_integer_dtype(labels):
        return np.array_equal(np.unique(found), np.arange(len(subjects.index)))
    return bool((found != UNMATCHED).any())


def _by_subject(labels: pd.Index | None, n_lines: int, subjects: Subjects, what: str) -> Array:
    """For input that doesn't have a line for each measurement, and doesn't name its subjects."""
    ids, name = subjects.index, subjects.index.name
    remedy = f"Give it the subjects' ids, in a column or an index called {name!r}."
    if labels is None:
        if n_lines != len(ids):
            raise DataError(
                f"{what} has {n_lines:,} values, and the fit has {len(ids):,} subjects with "
                f"{len(subjects.measurements):,} measurements. {remedy}"
            )
        if not ids.is_monotonic_increasing:
            raise DataError(
                f"{what} has a value for each subject and no ids. It may be in sorted order, or in order of first "
                f"appearance, which starts {row_listing(ids, 3)}. {remedy}"
            )
        return np.arange(n_lines)
    if _are_subjects(labels, subjects):
        return _match(labels, ids, what, "subject")
    if subjects.measurements.is_unique and not _is_numbering(labels):
        line = positions(labels, subjects.measurements)
        # One measurement of each subject, as drop_duplicates leaves.
        if (line != UNMATCHED).all() and np.array_equal(np.sort(subjects.codes[line]), np.arange(len(ids))):
            return subjects.codes[line]
    raise DataError(
        f"{what} is labelled {row_listing(labels, 3)}, which may be row numbers, and the fit's subjects are "
        f"{row_listing(ids, 3)}. {remedy}"
    )


def _by_key(table: pd.DataFrame, roster: Roster, what: str, wanted: Sequence[str]) -> Array | None:
    """By a column that both tables have, in which each line has a value of its own. None if there is none."""
    if roster.table is None:
        return None
    for name in roster.table.columns.intersection([*table, *table.index.names], sort=False).difference(wanted, False):
        named, cells = bool(ID_NAME.search(name)), roster.table[name]
        if (named or not types.is_float_dtype(cells)) and cells.is_unique and not cells.hasnans:
            ours, theirs = pd.Index(cells), _ids(table, [name])
            if theirs is not None and (named or (len(theirs) == len(ours) and ours.isin(theirs).all())):
                return _match(theirs, ours, what, name)
    return None


def _by_label(labels: pd.Index, roster: Roster, what: str) -> Array:
    lines = roster.lines
    if not roster.labelled and len(labels) == len(lines) and labels.is_monotonic_increasing:
        return np.arange(len(lines))
    remedy = "Give both the same index of ids, or to match by position, pass an array."
    kinds = [(index.name == ROW, _is_numbering(index), any(index.names)) for index in (labels, lines)]
    (their_file, their_numbers, their_ids), (our_file, our_numbers, our_ids) = kinds
    # Tables that were numbered apart, from different starts or to different lengths, share numbers by chance.
    numbered_apart = their_file != our_file or (their_numbers and our_numbers and len(labels) != len(lines))
    if not roster.labelled or numbered_apart or (their_numbers != our_numbers and their_ids != our_ids):
        raise DataError(
            f"{what} has {len(labels):,} rows, and the fit has {len(lines):,}. The first are {_described(labels)} and "
            f"the second {_described(lines)}, and row numbers don't say who is who. {remedy}"
        )
    if labels.equals(lines):
        return np.arange(len(lines))
    for index, whose in ((lines, "The fit"), (labels, what)):
        if index.has_duplicates:
            raise DataError(f"{whose} has several rows labelled {row_listing(index[index.duplicated()], 3)}. {remedy}")
    return _match(labels, lines, what, "row")


def _described(index: pd.Index) -> str:
    return f"numbered from {index.min()}" if _is_numbering(index) else f"labelled {row_listing(index, 3)}"


def _by_position(n_lines: int, roster: Roster, what: str) -> Array:
    if n_lines != len(roster.lines):
        raise DataError(
            f"{what} has {n_lines:,} rows, and the fit has {len(roster.lines):,}. Give one value for each of the "
            f"{len(roster.lines):,} rows, or a Series with their labels."
        )
    return np.arange(n_lines)


def _require_same_order(table: pd.DataFrame, line: Array, roster: Roster, what: str) -> None:
    """A table that was sorted and numbered afresh gives itself away by the columns that it shares with the fit's."""
    if roster.table is None or not np.array_equal(np.sort(line), np.arange(len(roster.lines))):
        return
    confirmed = False
    for name in roster.table.columns.intersection(table.columns, sort=False)[:_N_COMPARED]:
        both = pd.concat([roster.table[name].iloc[line].astype(object), table[name].astype(object)])
        ours, theirs = np.split(pd.factorize(both)[0], 2)
        confirmed |= np.array_equal(ours, theirs)
        if (moved := ours != theirs).any() and np.array_equal(np.sort(ours), np.sort(theirs)):
            raise DataError(
                f"{what} has the rows of the fit in another order: column {name!r} has the same values, and differs "
                f"in row {row_listing(table.index[moved], 3)}. Give both the same index of ids, or the same order."
            )
    if not confirmed and (keys := [name for name in roster.withheld if name in table and ID_NAME.search(name)]):
        raise DataError(
            f"{what} can't be matched by column {listing(keys)}, which the saved fit doesn't hold. Add a column that "
            f"was fitted, to show that the order is the same, or fit with {keys[0]!r} as the index."
        )


def _one_line_each(cells: pd.DataFrame, roster: Roster, what: str, every_column: bool) -> pd.DataFrame:
    """Lines that belong to one row must agree, apart from gaps."""
    for name in cells.select_dtypes(["object", "string"]):
        cells = cells.assign(**{name: cells[name].where(cells[name].isin(distinct(cells[name])))})
    by_row = cells.groupby(level=0)
    varies = by_row.nunique() > 1
    if every_column and varies.any(axis=None):
        subject = what if len(cells.columns) == 1 else f"Column {listing(cells.columns[varies.any()])}"
        raise DataError(
            f"{subject} varies within {roster.noun} {row_listing(roster.index[varies.index[varies.any(axis=1)]])}. "
            f"A {roster.noun} has one class and counts as a whole, so give it one value."
        )
    return by_row.first().loc[:, ~varies.any()]
