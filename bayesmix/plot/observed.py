"""The training data as plots see it: flat columns, whether the model is built in or a user's program."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesmix.data.domains import BINARY, COUNT, LEVEL, REAL, Domain
from bayesmix.data.groups import PRESENT
from bayesmix.data.rows import Rows
from bayesmix.data.schema import COVARIATES
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.result.fit import BaseFit
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array, Params


class Observed(NamedTuple):
    """One column. `levels` names the codes 0, 1, ... of a column of answers."""

    name: str
    field: str
    position: int
    domain: Domain
    levels: tuple[Any, ...] | None = None
    modelled: bool = True  # a covariate is not
    grouped: bool = False  # a row is a subject, with several cells

    def cells(self, fields: Params) -> Array:
        """Floats, row after row, with NaN for a gap and for the padding of a subject with few measurements."""
        field = fields[self.field]
        if self.grouped:
            return np.where(fields[PRESENT], field[..., self.position], np.nan).ravel()
        if sparse.issparse(field):
            return field[:, [self.position]].toarray().ravel()
        return np.asarray(field.reshape(len(field), -1)[:, self.position], float)


def per_cell(values: Array, cells: Array) -> Array:
    """A value for each row, repeated for each of the row's cells."""
    return np.repeat(values, len(cells) // len(values), axis=0)


def record_of(fit: object) -> Record:
    if not isinstance(fit, BaseFit):
        raise ModelError(f"A plot takes the result of bm.fit first, not a {type(fit).__name__}.")
    return fit.record


def all_columns(record: Record) -> list[Observed]:
    return _built_in_columns(record.mixture) if record.mixture else _program_columns(record)


def _built_in_columns(binding: MixtureBinding) -> list[Observed]:
    domains: dict[int, Domain] = {}
    for part in binding.target.parts:
        for position in part.columns:
            # Beside a point mass, a continuous component decides how the column is drawn.
            if position not in domains or part.family.domain.continuous:
                domains[position] = part.family.domain
    schema = binding.schema
    modelled = [
        Observed(column.name, "y", d, domains[d], column.levels or ((0, 1) if domains[d] == BINARY else None))
        for d, column in enumerate(schema.columns)
    ]
    covariates = [
        Observed(column.name, COVARIATES, d, LEVEL if column.levels else REAL, column.levels, modelled=False)
        for d, column in enumerate(schema.covariates)
        if column.name not in schema.names
    ]
    return [column._replace(grouped=schema.groups is not None) for column in modelled + covariates]


def _program_columns(record: Record) -> list[Observed]:
    target: Any = record.draws.target
    modelled = {argument for _, argument in target.observed}
    columns = []
    for field, values in record.rows.fields.items():
        for position, cells in enumerate(values.reshape(len(values), -1).T):
            name = field if values.ndim == 1 else f"{field}[{position}]"
            domain = COUNT if values.dtype.kind == "i" and cells.min() >= 0 else REAL
            levels = (0, 1) if BINARY.contains(cells).all() else None
            columns.append(Observed(name, field, position, BINARY if levels else domain, levels, field in modelled))
    return sorted(columns, key=lambda column: not column.modelled)


def choose(columns: list[Observed], wanted: Any, most: int | None = None) -> list[Observed]:
    """The columns that `wanted` gives by name or position. By default the first `most`."""
    if wanted is None:
        return columns[:most]
    by_name = {column.name: column for column in columns}

    def find(key: Any) -> Observed:
        if str(key) in by_name:
            return by_name[str(key)]
        if isinstance(key, int | np.integer) and 0 <= key < len(columns):
            return columns[key]
        raise DataError(f"There is no column {key!r} to plot. Choose from {listing(by_name, 12)}.")

    chosen = [find(key) for key in (wanted if np.iterable(wanted) and not isinstance(wanted, str) else [wanted])]
    if not chosen:
        raise DataError(f"columns is empty. Choose from {listing(by_name, 12)}.")
    return chosen


def some_rows(record: Record, most: int) -> Rows:
    """Distinct training rows to draw as points: at most `most`, or fewer subjects with that many measurements."""
    length = record.rows.fields[PRESENT].shape[1] if all_columns(record)[0].grouped else 1
    return record.rows.take(np.unique(representative(record.rows, max(1, most // length))))


def representative(rows: Rows, most: int) -> Array:
    """Positions of at most `most` rows, in proportion to their weights.

    With room for all, each row appears as often as its whole-number weight says.
    """
    total = rows.weight.sum()
    size = min(most, round(total) if not (rows.weight % 1).any() else max(round(total), len(rows)))
    order = np.random.default_rng(0).permutation(len(rows))
    return np.sort(order[np.searchsorted(np.cumsum(rows.weight[order]), (np.arange(size) + 0.5) * total / size)])
