"""Rows that each own a z, and are not independent: the waves of a subject, or the pupils of a school.

The rows that hang together are a *unit*. Back ends take them as `Steps`, and criteria as `Units`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.data.groups import Subjects
from bayesmix.data.rows import UNLABELLED, Rows, hashed, take_rows
from bayesmix.data.waves import Waves
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import GROUPS, row_listing

# Fields [N]. The last two are of chains only.
UNIT = "unit of row"
COPIES = "copies of row"  # how often it counts within its unit. Its weight is that times the unit's
WAVE, START = "wave of row", "first wave of unit"
INITIAL, TRANSITION = "initial design", "transition design"
GIVEN_Z = "given z"  # tells `Target.draw_rows` each row's z, which it can't draw one row at a time

_WINDOW = 256  # rows. A sample cuts longer units into these, or it would hold too few to stand for all


class Links(NamedTuple):
    """How a table's rows hang together: in a chain over `waves`, or without those by sharing a unit."""

    unit: str | None  # the column that names the units. Without one, the table is one series
    waves: Waves | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.unit, self.waves.name if self.waves else None) if name is not None]

    @property
    def noun(self) -> str:
        return "unit" if self.waves is None else "series" if self.unit is None else "subject"

    def units(self, table: pd.DataFrame) -> Subjects:
        if self.unit is None:
            return Subjects(pd.RangeIndex(1, name="series"), table.index, np.zeros(len(table), int))
        return Subjects.of(table[self.unit], self.noun)

    def linked(self, rows: Rows, table: pd.DataFrame, at_waves: Callable[[Params], Params]) -> "LinkedRows":
        """The table's `rows`, linked. A chain starts at the first wave of the training data, or at an earlier row."""
        units = self.units(table)
        fields = rows.fields | {UNIT: units.codes, COPIES: np.ones(len(rows))}
        if self.waves is not None:
            wave = self.waves.encode(table[self.waves.name])
            self._refuse_repeats(table, units, wave)
            first = pd.Series(wave).groupby(units.codes).min().to_numpy()
            fields |= {WAVE: wave, START: np.minimum(first, 0)[units.codes]}
        return LinkedRows(fields, rows.weight, rows.label, rows.index, self, units.index, at_waves)

    def _refuse_repeats(self, table: pd.DataFrame, units: Subjects, wave: Array) -> None:
        if not (again := pd.MultiIndex.from_arrays([units.codes, wave]).duplicated()).any():
            return
        line, name = int(again.argmax()), self.columns[-1]
        alike = table.index[(units.codes == units.codes[line]) & (wave == wave[line])]
        whose = f" for subject {row_listing([units.index[units.codes[line]]])}" if self.unit else ""
        remedy = "Keep one row for each time" + (
            "." if self.unit else f", or if there are several series, name them by {GROUPS}."
        )
        raise DataError(
            f"The time {name!r} repeats{whose}: it is {row_listing([table[name].iloc[line]])} in rows "
            f"{row_listing(alike)}. {remedy}"
        )


class _Context(NamedTuple):
    whole: "LinkedRows"
    positions: Array
    fields: Params  # those that were taken, by which a later change to them is noticed


@dataclass(frozen=True)
class LinkedRows(Rows):
    """Rows that were taken from others are scored among those. Fitted, they stand alone, and the others are gaps."""

    links: Links
    names: pd.Index  # of the units, by their codes
    at_waves: Callable[[Params], Params]  # makes the designs of fields anew, for the waves that they now have
    taken_from: _Context | None = field(default=None, repr=False)

    @property
    def context(self) -> tuple["LinkedRows", Array]:
        """The rows among which these are scored, and their positions there."""
        if self.taken_from is None or self.taken_from.fields is not self.fields:
            return self, np.arange(len(self))
        return self.taken_from[:2]

    def take(self, positions: Array) -> Self:
        (whole, among), taken = self.context, super().take(positions)
        return replace(taken, taken_from=_Context(whole, among[positions], taken.fields))

    def _alone(self, positions: Array, weight: Array, **changes: Any) -> Self:
        rows = super().take(positions)
        return replace(rows, fields=rows.fields | changes, weight=weight, taken_from=None)

    def hashes(self) -> Array:
        return hashed([own for name, own in self.fields.items() if name not in (UNIT, COPIES, START)] + [self.label])

    @cached_property
    def order(self) -> Array:
        """The positions of the rows, unit after unit, and by wave."""
        return np.lexsort([self.fields[name] for name in (WAVE, UNIT) if name in self.fields])

    @cached_property
    def _ends(self) -> Array:
        """Where each code's rows begin in `order`, and then where the last ends."""
        return np.searchsorted(self.fields[UNIT][self.order], np.arange(len(self.names) + 1))

    @cached_property
    def rank(self) -> Array:
        """Each row's place within its unit."""
        return np.argsort(self.order) - self._ends[self.fields[UNIT]]

    def _members(self, codes: Array) -> tuple[Array, Array]:
        """The positions of these units' rows, in order, and the place in `codes` that each belongs to."""
        begin, end = self._ends[codes], self._ends[codes + 1]
        owner = np.repeat(np.arange(len(codes)), end - begin)
        return self.order[np.arange(len(owner)) + (end - np.cumsum(end - begin))[owner]], owner

    def unit_weights(self, weight: Array) -> Array:
        """By code, from the rows' [N]."""
        found = np.zeros(len(self.names))
        np.maximum.at(found, self.fields[UNIT], weight / np.where(self.fields[COPIES] > 0, self.fields[COPIES], np.inf))
        return found

    @cached_property
    def unit_hashes(self) -> Array:
        """By code."""
        found = np.zeros(len(self.names), np.uint64)
        own = [self.fields[name] for name in (COPIES, START) if name in self.fields]
        np.add.at(found, self.fields[UNIT], hashed([self.hashes(), self.rank, *own]))
        return found

    @property
    def units(self) -> "Units":
        codes = np.flatnonzero(np.diff(self._ends))
        label = np.full(len(codes), UNLABELLED, np.int32)
        return Units({UNIT: codes}, self.unit_weights(self.weight)[codes], label, self.names[codes], self.context[0])

    @property
    def sampled(self) -> Rows:
        """A panel's subjects, unless they are fewer than their waves."""
        units = self.units
        return units if self.links.noun == "subject" and len(units) ** 2 >= len(self) else self

    def of_units(self, units: Rows) -> Self:
        positions, owner = self._members(units.fields[UNIT])
        weight = units.weight[owner] * self.fields[COPIES][positions]
        return replace(self._alone(positions, weight, **{UNIT: owner}), names=units.index)

    @cached_property
    def distinct(self) -> Self:
        """Each distinct unit once, and unless it is a chain, each distinct row of it once."""
        rows = self.positive
        if self.links.waves is None:
            kind = pd.factorize(hashed([rows.hashes(), rows.fields[UNIT]]))[0]
            first, copies = np.unique(kind, return_index=True)[1], np.bincount(kind, rows.fields[COPIES])
            rows = rows._alone(first, np.bincount(kind, rows.weight), **{COPIES: copies})
        rows = replace(rows, taken_from=None)
        return rows.of_units(rows.units.distinct)

    def written_out(self) -> Self:
        rows = self.positive
        rows = rows.of_units(rows.units.written_out())
        positions = np.repeat(np.arange(len(rows)), rows.fields[COPIES].astype(int))
        return rows._alone(positions, np.ones(len(positions)), **{COPIES: np.ones(len(positions))})

    def _in_windows(self, rng: np.random.Generator) -> Self:
        """The same rows, in the same places, with long units cut into short ones."""
        chained = self.links.waves is not None
        order = self.order if chained else np.lexsort([rng.random(len(self)), self.fields[UNIT]])
        unit = self.fields[UNIT][order]
        opens = (place := np.arange(len(self)) - self._ends[unit]) % _WINDOW == 0
        window, back = np.cumsum(opens) - 1, np.argsort(order)
        changes = {UNIT: window[back]}
        if chained:
            starts = np.where(place > 0, self.fields[WAVE][order], self.fields[START][order])
            changes[START] = starts[opens][window][back]
        return replace(self, fields=self.fields | changes, names=self.names[unit[opens]], taken_from=None)

    def _sample(self, size: int, rng: np.random.Generator, choose: Callable[[Self, int], Rows]) -> Self:
        if len(self) <= size:
            return self
        rows = self._in_windows(rng)
        return rows.of_units(choose(rows, max(1, size * len(rows.names) // len(self))))

    def subsample(self, size: int, rng: np.random.Generator) -> Self:
        return self._sample(size, rng, lambda rows, count: rows.units.subsample(count, rng))

    def pick(self, size: int, rng: np.random.Generator) -> Self:
        return self._sample(size, rng, lambda rows, count: rows.units.pick(count, rng))

    def stratified(self, certain: Array, size: int, rng: np.random.Generator) -> Self:
        """Of the units that hold the `certain` rows, those with the most, up to a quarter of the sample."""

        def choose(rows: Self, count: int) -> Rows:
            return rows.units.stratified(
                pd.Series(rows.fields[UNIT][certain]).value_counts().index.to_numpy()[: count // 4], count, rng
            )

        return self._sample(size, rng, choose)

    def resampled(self, size: int, rng: np.random.Generator | None) -> Self:
        """Whole units, of which the last may be cut short. One series goes on, with the covariates of its last row."""
        rows = self.written_out() if not (self.fields[COPIES] % 1).any() and self.links.waves is None else self
        if self.links.unit is None:
            positions = rows.order[np.minimum(np.arange(size), len(rows) - 1)]
            wave = rows.fields[WAVE][positions] + np.maximum(np.arange(size) - len(rows) + 1, 0)
            rows = rows._alone(positions, np.ones(size), **{WAVE: wave})
            return replace(rows, fields=rows.at_waves(rows.fields))
        units = rows.units.resampled(size, rng)
        enough = np.searchsorted(np.cumsum(np.diff(rows._ends)[units.fields[UNIT]]), size) + 1
        return rows.of_units(units.take(np.arange(enough)))._alone(
            np.arange(size), np.ones(size), **{COPIES: np.ones(size)}
        )

    @property
    def apart(self) -> Self:
        """One copy of each row, in a unit of its own."""
        alone = {UNIT: np.arange(len(self)), COPIES: np.ones(len(self))}
        return replace(self._alone(alone[UNIT], alone[COPIES], **alone), names=self.index)

    def continued(self, n_waves: int) -> Self:
        """Blank rows for the waves after each unit's last, with the covariates of that. They are scored among these."""
        last, ahead = self._last.repeat(n_waves), np.tile(np.arange(1, n_waves + 1), len(self._last))
        positions, new = np.r_[np.arange(len(self)), last], np.arange(len(self), len(self) + len(last))
        rows = self._alone(positions, self.weight[positions])
        rows.fields[WAVE][new] += ahead
        rows.fields["y"][new], rows.label[new] = np.nan, UNLABELLED
        return replace(rows, fields=self.at_waves(rows.fields)).take(new)

    @property
    def _last(self) -> Array:
        return self.order[self._ends[1:][np.diff(self._ends) > 0] - 1]

    @property
    def n_steps(self) -> int:
        """The rows, and the waves that their units skipped."""
        return int((self.fields[WAVE] - self.fields[START] + 1)[self._last].sum()) if WAVE in self.fields else len(self)

    def steps(self) -> "Steps":
        order = self.order
        opens, spans = np.r_[True, np.diff(self.fields[UNIT][order]) != 0], np.ones(len(self), int)
        if WAVE in self.fields:
            wave = self.fields[WAVE][order]
            spans = wave - np.where(opens, self.fields[START][order] - 1, np.roll(wave, 1))
        source, ends = np.repeat(order, spans), np.cumsum(spans)
        first, places = np.zeros(len(source), bool), np.empty(len(self), int)
        first[(ends - spans)[opens]], places[order] = True, ends - 1
        fields = take_rows(self.fields, source)
        if len(source) > len(self):
            fields = self.at_waves(fields | {WAVE: fields[WAVE] + np.arange(len(source)) - places[source]})
        blank = Steps(
            fields,
            np.zeros(len(source)),
            self.label[source],
            pd.RangeIndex(len(source)),
            first,
            np.zeros(len(source)),
            self,
            places,
        )
        return blank.pinned(self.label, self.weight)


@dataclass(frozen=True)
class Units(Rows):
    """A row for each of some units of linked `rows`. Its one field is their codes."""

    rows: LinkedRows

    def hashes(self) -> Array:
        return self.rows.unit_hashes[self.fields[UNIT]]


@dataclass(frozen=True)
class Steps(Rows):
    """Linked `rows` in order, each with its unit's weight. A skipped wave is an unseen copy of the next row."""

    first: Array  # whether each starts a unit
    copies: Array  # 0 for one that is not seen
    rows: LinkedRows
    places: Array  # of `rows` among the steps

    def steps(self) -> Self:
        return self

    def pinned(self, label: Array, weight: Array) -> Self:
        """With other labels and weights for `rows`. One of no weight, in a unit that has some, is not seen."""
        of_unit = self.rows.unit_weights(weight)[self.fields[UNIT]]
        labels, copies = np.full(len(self), UNLABELLED, np.int32), np.zeros(len(self))
        labels[self.places] = label
        copies[self.places] = self.rows.fields[COPIES] * ((weight > 0) | (of_unit[self.places] == 0))
        return replace(self, weight=of_unit, label=labels, copies=copies)

    def take(self, positions: Array) -> Self:
        """Neighbouring steps, which no longer stand for `rows`."""
        return replace(super().take(positions), first=self.first[positions], copies=self.copies[positions])

    def of_rows(self, table: Array) -> tuple[Array, Array]:
        """The responsibilities [K, N] and log-likelihoods [N] of one copy of each row, from both [K + 1, steps]."""
        copies = self.copies[self.places]
        return table[:-1, self.places], table[-1, self.places] / np.where(copies > 0, copies, 1)
