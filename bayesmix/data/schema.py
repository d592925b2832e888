"""How a table's columns become the matrix `y` and the design matrices, frozen at fit time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.censoring import Bounds, censor
from bayesmix.data.column import Column
from bayesmix.data.design import Design, as_frame, encode_covariate, learn_covariate
from bayesmix.data.formula import parse
from bayesmix.data.groups import GATE, PRESENT, Subjects
from bayesmix.data.rows import Rows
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
from bayesmix.errors import DataError, DataWarning, listing, warn
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array

COVARIATES = "covariates"  # the field that keeps them as they were given, for writing rows out again


@dataclass(frozen=True)
class Schema:
    """`inputs` names the training table's columns in order, for new data that comes without names.

    `designs` holds each formula's encoding, under the name of the field that it makes.
    `labels` are the table's own for its `inputs`, where those are x0, x1, ... because it was numbered.
    `bounds` are those of each censored column.
    """

    columns: tuple[Column, ...]
    inputs: tuple[str, ...]
    covariates: tuple[Column, ...] = ()
    designs: Mapping[str, Design] = field(default_factory=dict)
    groups: str | None = None
    labels: tuple[str, ...] | None = None
    bounds: Mapping[str, Bounds] = field(default_factory=dict)

    def with_formulas(self, formulas: Mapping[str, str], table: Table, format_1: bool = False) -> Self:
        if not formulas:
            return self
        parsed = [parse(text) for text in formulas.values()]
        names = list(dict.fromkeys(name for formula in parsed for name in formula.columns))
        require_columns(table, names)
        categorical = {name for formula in parsed for name in formula.categorical}
        covariates = tuple(learn_covariate(table[name], name in categorical) for name in names)
        widths = {column.name: len(column.levels or ()) for column in covariates}
        widest = listing(sorted(widths, key=widths.__getitem__)[-1:])
        remedy = f"Merge the rare levels of column {widest}, or pass it as groups= if it names subjects."
        require_memory(4 * len(table) * sum(widths.values()), "The design matrix", remedy, share=1)
        frame = as_frame(covariates, _codes(covariates, table), table.index)
        designs = {name: Design.learn(text, frame, format_1) for name, text in formulas.items()}
        return replace(self, covariates=covariates, designs=designs)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def _bound_columns(self) -> dict[str, str]:
        return {field: name for own in self.bounds.values() for field, name in own.columns.items()}

    @property
    def used(self) -> list[str]:
        """The modelled columns, their bounds, the covariates and the groups column, in the training table's order."""
        wanted = {*self.names, *self._bound_columns.values(), *(c.name for c in self.covariates), self.groups}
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
        require_columns(table, self.names)
        return np.column_stack([column.encode(table[column.name]) for column in self.columns])

    def _covariates_of(self, design: str) -> tuple[Column, ...]:
        read = parse(self.designs[design].formula).columns
        return tuple(column for column in self.covariates if column.name in read)

    def design_matrix(self, name: str, table: Table) -> Array:
        """One formula's [N, P + 1], for which the table needs no other columns."""
        own = self._covariates_of(name)
        return self.designs[name].matrix(as_frame(own, _codes(own, table), table.index))

    def measurements(self, table: Table) -> Rows:
        """One row for each of the table's."""
        fields = {"y": self.encode(table)}
        if self.bounds and not sparse.issparse(table):  # no family that takes a sparse matrix can be censored
            fields = censor(fields, self.names, self.bounds, table)
        if self.designs:
            fields[COVARIATES] = _codes(self.covariates, table)
            frame = as_frame(self.covariates, fields[COVARIATES], table.index)
            fields |= {name: design.matrix(frame) for name, design in self.designs.items()}
        return Rows.of(fields, row_index(table))

    def subjects(self, table: Table) -> Subjects | None:
        if self.groups is None:
            return None
        require_columns(table, [self.groups])
        subjects = Subjects.of(table[self.groups])
        for column in self._covariates_of(GATE) if GATE in self.designs else ():
            remedy = "A subject has one class, so Gated needs one value for each, such as the first or the mean."
            subjects.one_each(f"Column {column.name!r}", _codes((column,), table)[:, 0], remedy)
        return subjects

    def write(self, fields: dict[str, Array]) -> pd.DataFrame:
        """The table behind some rows. Its index is the position of the row that each of its lines belongs to."""
        present = fields.get(PRESENT, np.ones(len(fields["y"]), bool))
        owners = np.nonzero(present)[0]
        table = self.decode(fields["y"][present], pd.Index(owners) if self.groups else None)
        for key, name in self._bound_columns.items():
            table[name] = np.where(np.isfinite(fields[key]), fields[key], np.nan)[present, 0]
        for place, column in enumerate(self.covariates):
            table[column.name] = column.decode(fields[COVARIATES][present, place])
        if self.groups is not None:
            table[self.groups] = owners
        return table[self.used] if self.designs or self.groups or self.bounds else table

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
