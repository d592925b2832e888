"""How a table's columns become the matrix `y` and the design matrices, frozen at fit time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.column import Column, without_limits
from bayesmix.data.formulas.design import Design, as_frame, encode_covariate, learn_covariate
from bayesmix.data.formulas.formula import parse
from bayesmix.data.groups import Subjects, owners
from bayesmix.data.instrument import Instrument
from bayesmix.data.instrument.bins import Bins
from bayesmix.data.instrument.censoring import Bounds, censor
from bayesmix.data.instrument.error_bars import ErrorBars
from bayesmix.data.instrument.truncation import truncate
from bayesmix.data.links import INITIAL, TRANSITION, UNIT, WAVE, Links
from bayesmix.data.rows import GATE, GROUP, Rows
from bayesmix.data.table import (
    Table,
    as_table,
    column_labels,
    default_names,
    has_names,
    is_numbered,
    numbered,
    renamed,
    row_index,
    warn_of_other_labels,
)
from bayesmix.errors import DataError, DataWarning, warn
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import GROUPS, listing

COVARIATES = "covariates"  # the field that keeps them as they were given, for writing rows out again


class Recording(NamedTuple):
    """What the training table showed of how its cells were written down."""

    round_off: Mapping[str, float] = {}  # within which a censored column is at its bound. Others are compared exactly
    per_subject: tuple[str, ...] = ()  # columns that repeat a subject's one value on its visits, and count once


@dataclass(frozen=True)
class Schema:
    """`inputs` names the training table's columns in order, for new data that comes without names.

    `designs` holds each formula's encoding, under the name of the field that it makes.
    `labels` are the table's own for its `inputs`, where those are x0, x1, ... because it was numbered.
    `instruments` has that of each column that is truncated, binned or censored, and `errors` belong to whole blocks.
    `groups` names subjects that are one row each, and `links` ties rows that stay apart.
    """

    columns: tuple[Column, ...]
    inputs: tuple[str, ...]
    covariates: tuple[Column, ...] = ()
    designs: Mapping[str, Design] = field(default_factory=dict)
    groups: str | None = None
    labels: tuple[str, ...] | None = None
    instruments: Mapping[str, Instrument] = field(default_factory=dict)
    errors: tuple[ErrorBars, ...] = ()
    recording: Recording = field(default_factory=Recording)
    links: Links | None = None

    def with_formulas(self, formulas: Mapping[str, str], table: Table, saved: bool = False) -> Self:
        if not formulas:
            return self
        parsed = [parse(text) for text in formulas.values()]
        names = list(dict.fromkeys(name for formula in parsed for name in formula.columns))
        require_columns(table, names)
        categorical = {name for formula in parsed for name in formula.categorical}
        covariates = tuple(learn_covariate(table[name], name in categorical) for name in names)
        widths = {column.name: len(column.levels or ()) for column in covariates}
        widest = listing(sorted(widths, key=widths.__getitem__)[-1:])
        remedy = f"Merge the rare levels of column {widest}, or pass it as {GROUPS} if it names subjects."
        require_memory(4 * len(table) * sum(widths.values()), "The design matrix", remedy, share=1)
        frame = as_frame(covariates, _codes(covariates, table), table.index)
        designs = {name: Design.learn(text, frame, saved) for name, text in formulas.items()}
        return replace(self, covariates=covariates, designs=designs)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def by(self) -> Column | None:
        """The column of known groups."""
        return self.covariates_of(GROUP)[0] if GROUP in self.designs else None

    @property
    def known_groups(self) -> tuple[Any, ...]:
        return (self.by and self.by.levels) or ()

    @property
    def subject_column(self) -> str | None:
        """What was passed as `groups=`."""
        return self.links.unit if self.links and self.links.waves else self.groups

    @property
    def bounds(self) -> dict[str, Bounds]:
        """Those of each censored column."""
        return {name: own.bounds for name, own in self.instruments.items() if own.bounds}

    @property
    def windows(self) -> dict[str, Bounds]:
        """Those of each truncated column."""
        return {name: own.windows[0] for name, own in self.instruments.items() if own.windows}

    @property
    def bins(self) -> dict[str, Bins]:
        """Those of each binned value, which need not be a column of the table."""
        return {name: own.bins for name, own in self.instruments.items() if own.bins}

    @property
    def noisy(self) -> list[str]:
        """The columns that have known errors."""
        return list(dict.fromkeys(own.names[entry.first] for own in self.errors for entry in own.entries))

    @property
    def outcomes(self) -> list[str]:
        """The columns that tell of the modelled values themselves."""
        return [*self.names, *(name for bins in self.bins.values() for name in bins.sources)]

    def sources_of(self, name: str) -> list[str]:
        """The columns that hold a modelled column's bounds, event, bins or errors."""
        errors = (
            e.source for own in self.errors for e in own.entries if name in (own.names[e.first], own.names[e.second])
        )
        sources = [*self.instruments.get(name, Instrument()).sources, *errors]
        return list(dict.fromkeys(str(source) for source in sources if isinstance(source, str)))

    @property
    def used(self) -> list[str]:
        """The modelled columns, their sources, the covariates, subjects and times, in the training table's order."""
        sources = [source for name in (*self.instruments, *self.noisy) for source in self.sources_of(name)]
        wanted = {*self.names, *sources, *(c.name for c in self.covariates), self.groups}
        wanted |= set(self.links.columns if self.links else ())
        return [name for name in self.inputs if name in wanted]

    def align(self, data: Any) -> Table:
        """New data under the training table's column names."""
        if isinstance(data, pd.Series) and len(self.used) > 1 and set(self.used) <= set(map(str, data.index)):
            raise DataError("A Series is read as a column, and this one holds a row. Pass table.iloc[[position]].")
        table = as_table(data)
        for design in self.designs.values():
            if design.reads_other_rows:
                warn(design.coupling, DataWarning)
        labels = column_labels(data)
        if labels is not None and (names := self._names_behind(labels)):
            return renamed(table, names)
        if has_names(data):
            return table
        if table.shape[1] != len(self.inputs):
            raise DataError(
                f"The new data has {table.shape[1]} column(s), and the fit expects {len(self.inputs)}: "
                f"{listing(self.inputs)}. Pass one row as shape (1, {len(self.inputs)})."
            )
        if labels is not None and self.labels is not None:
            warn_of_other_labels(labels, self.labels)
        return table if sparse.issparse(table) else table.set_axis(list(self.inputs), axis="columns")

    def _names_behind(self, labels: tuple[str, ...]) -> list[str] | None:
        """Our names for columns that bear the training table's labels, in any order. None if they don't."""
        unnamed = list(self.inputs) == default_names(len(self.inputs))
        trained = self.labels or (numbered(len(self.inputs)) if unnamed else self.inputs)
        if is_numbered(labels) and is_numbered(trained) and len(labels) != len(trained):
            return None  # two arrays of different widths
        known = dict(zip(trained, self.inputs, strict=True))
        names = [known.get(label, label) for label in labels]
        matched = set(labels) <= set(known) or set(self.used) <= {known.get(label) for label in labels}
        return names if matched and len(set(names)) == len(names) else None

    def encode(self, table: Table) -> Array:
        """[N, D] floats. Levels become codes and gaps become NaN."""
        if sparse.issparse(table):
            return table
        table, censored = self.modelled(table), self.bounds
        cells = (without_limits(table[name])[0] if name in censored else table[name] for name in self.names)
        return np.column_stack([column.encode(own) for column, own in zip(self.columns, cells, strict=True)])

    def modelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, in which a point of each bin stands for a binned value."""
        if binned := self.bins:
            table = table.assign(**{name: bins.read(table)[0][:, 0] for name, bins in binned.items()})
        require_columns(table, self.names)
        return table

    def with_round_off(self, table: Table) -> Self:
        """The schema with the round-off at the bounds of the training table."""
        if not self.bounds or sparse.issparse(table):
            return self
        y = dict(zip(self.names, self.encode(table).T[..., None], strict=True))
        found = {name: censor(y[name], table[name], bounds, table, 0.0)[2] for name, bounds in self.bounds.items()}
        return replace(self, recording=self.recording._replace(round_off=found))

    def covariates_of(self, design: str) -> tuple[Column, ...]:
        read = parse(self.designs[design].formula).columns
        return tuple(column for column in self.covariates if column.name in read)

    def design_matrix(self, name: str, table: Table) -> Array:
        """One formula's [N, P + 1], for which the table needs no other columns."""
        own = self.covariates_of(name)
        return self.designs[name].matrix(as_frame(own, _codes(own, table), table.index))

    def measurements(self, table: Table) -> Rows:
        """One row for each of the table's."""
        fields = {"y": self.encode(table)}
        y = fields["y"]
        for name in self.recording.per_subject if self.groups else ():
            y[self._repeats(name, y[:, self.names.index(name)], table), self.names.index(name)] = np.nan
        if not sparse.issparse(table):  # the families of a sparse matrix are recorded exactly
            fields |= self._recorded(y, table)
        if self.designs:
            fields[COVARIATES] = _codes(self.covariates, table)
            frame = as_frame(self.covariates, fields[COVARIATES], table.index)
            fields |= {name: design.matrix(frame) for name, design in self.designs.items()}
        return Rows.of(fields, row_index(table))

    def _recorded(self, y: Array, table: pd.DataFrame) -> Params:
        """The instruments' fields. Censored cells of y are moved onto their bounds."""
        fields: Params = {}
        for name, instrument in self.instruments.items():
            place = [self.names.index(name)]
            if instrument.bins:
                fields |= instrument.bins.read(table)[1]
            if instrument.bounds:
                cells, round_off = table[name].mask(np.isnan(y[:, place[0]])), self.recording.round_off.get(name)
                y[:, place], of_bounds, _ = censor(y[:, place], cells, instrument.bounds, table, round_off)
                fields |= of_bounds
            if instrument.windows:
                fields |= truncate(y[:, place], name, instrument, table, fields)
        for errors in self.errors:
            fields |= errors.read(table, y[:, [self.names.index(name) for name in errors.names]])
        return fields

    def linked(self, rows: Rows, table: Table) -> Rows:
        """`measurements`, tied together if they have links."""
        if self.links is None:
            return rows
        require_columns(table, self.links.columns)
        if self.by and self.links.unit:
            remedy = "A subject stays in one known group. For a covariate that changes, use the formula of transitions."
            self.links.units(table).one_each(f"Column {self.by.name!r}", _codes((self.by,), table)[:, 0], remedy)
        return self.links.linked(rows, table, self.at_waves)

    def at_waves(self, fields: Params) -> Params:
        """Rows whose waves were changed, with the chain's designs for those."""
        waves = self.links and self.links.waves
        timed = [
            name
            for name in (INITIAL, TRANSITION)
            if waves and name in self.designs and waves.name in parse(self.designs[name].formula).columns
        ]
        if not (waves and timed):
            return fields
        place, codes = [column.name for column in self.covariates].index(waves.name), fields[COVARIATES].copy()
        codes[:, place] = self.covariates[place].encode(pd.Series(waves.decode(fields[WAVE]), name=waves.name))
        frame = as_frame(self.covariates, codes, pd.RangeIndex(len(codes)))
        return fields | {COVARIATES: codes} | {name: self.designs[name].matrix(frame) for name in timed}

    def _repeats(self, name: str, values: Array, table: pd.DataFrame) -> Array:
        """Which of a subject's values [N] follow its first. They must agree, and so must their bounds."""
        require_columns(table, [str(self.groups)])
        subjects, seen = Subjects.of(table[self.groups]), ~np.isnan(values)
        remedy = f"A subject has one value of {name!r}, so make it the same on all its visits."
        subjects.one_each(f"Column {name!r}", values, remedy)
        for bound in self.sources_of(name):
            if bound in table:
                codes = pd.factorize(table[bound], use_na_sentinel=False)[0]
                subjects.one_each(f"Column {bound!r}", np.where(seen, codes, np.nan), remedy)
        return seen & pd.Index(np.where(seen, subjects.codes, -1)).duplicated()

    def subjects(self, table: Table) -> Subjects | None:
        if self.groups is None:
            return None
        require_columns(table, [self.groups])
        subjects = Subjects.of(table[self.groups])
        for column in self.covariates_of(GATE) if GATE in self.designs else ():
            remedy = "A subject has one class, so Gated needs one value for each, such as the first or the mean."
            subjects.one_each(f"Column {column.name!r}", _codes((column,), table)[:, 0], remedy)
        if self.by:
            remedy = "A subject has one class, so it must be in one known group."
            subjects.one_each(f"Column {self.by.name!r}", _codes((self.by,), table)[:, 0], remedy)
        return subjects

    def write(self, fields: Params) -> pd.DataFrame:
        """The table behind some rows. Its index is the position of the row that each of its lines belongs to."""
        owner = owners(fields)
        table = self.decode(fields["y"], pd.Index(owner) if self.groups else None)
        for name, instrument in self.instruments.items():
            for own in filter(None, (*instrument.windows, instrument.bins, instrument.bounds)):
                table = table.assign(**own.write(fields["y"][:, [self.names.index(name)]], fields))
        for errors in self.errors:
            table = table.assign(**errors.write(fields))
        for name in self.recording.per_subject if self.groups else ():
            once = [name, *self.sources_of(name)]
            table[once] = table[once].iloc[np.searchsorted(owner, owner)].set_axis(table.index)
        for place, column in enumerate(self.covariates):
            table[column.name] = column.decode(fields[COVARIATES][:, place])
        if self.groups is not None:
            table[self.groups] = owner
        if self.links and self.links.unit:
            table[self.links.unit] = fields[UNIT]
        if self.links and self.links.waves:
            table[self.links.waves.name] = self.links.waves.decode(fields[WAVE])
        return (
            table[self.used] if self.designs or self.groups or self.instruments or self.errors or self.links else table
        )

    def decode(self, values: Array, index: pd.Index | None = None) -> pd.DataFrame:
        return pd.DataFrame({c.name: c.decode(v) for c, v in zip(self.columns, values.T, strict=True)}, index)


def _codes(covariates: tuple[Column, ...], table: pd.DataFrame) -> Array:
    require_columns(table, [column.name for column in covariates])
    codes = [encode_covariate(column, table[column.name]) for column in covariates]
    return np.column_stack(codes) if codes else np.empty((len(table), 0))


def require_columns(table: pd.DataFrame, names: list[str]) -> None:
    if sparse.issparse(table):
        raise DataError("Formulas and groups read columns by name, and a sparse matrix has none. Pass a DataFrame.")
    absent = [name for name in names if name not in table.columns]
    if absent:
        raise DataError(
            f"The data lacks column {listing(absent)}; it has {listing(table.columns)}. Add it, or correct its name."
        )
