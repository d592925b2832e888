"""Whether fits give a density to the same numbers, however each model names and arranges them."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from bayesmix.data.groups import Subjects
from bayesmix.data.links import UNIT, LinkedRows, Units
from bayesmix.data.rows import SUBJECT, Rows, count_rows, visit_numbers
from bayesmix.errors import DataError
from bayesmix.models.binding import Binding
from bayesmix.record.record import FullData
from bayesmix.runtime.numerics import Array, Params

_N_PROBES = 3


class Seen(Protocol):
    """A bound model, before or after it is fitted."""

    @property
    def binding(self) -> Binding: ...
    @property
    def rows(self) -> Rows: ...
    @property
    def full_data(self) -> FullData | None: ...


class _Columns(NamedTuple):
    """Random projections of each column, which stay small for any number of rows."""

    prints: Array  # [D, 2, probes]: of the cells as the model reads them, and as the user wrote them
    all_modelled: bool  # False if some may be covariates


def require_same_data(bound: Mapping[Hashable, Seen], by_units: bool = False) -> None:
    """`by_units` says that each independent unit is to be scored, and not what a sample size counts."""
    (first_name, first), *others = bound.items()
    for name, other in others:
        if reason := _difference(first, other, by_units):
            raise DataError(
                f"{first_name!r} and {name!r} are models of different data: {reason}. Scores compare only on the "
                "same rows, in the same order and units. Fit every model to one table; for a transformed column "
                "use a family such as LogNormal."
            )


def _as_scored(rows: Rows, by_units: bool) -> Rows:
    """Linked rows whose units are scored, gathered as subjects are."""
    if not isinstance(rows, LinkedRows) or not isinstance(units := rows.units if by_units else rows.sampled, Units):
        return rows
    gathered = Subjects(rows.names, rows.index, rows.fields[UNIT]).gather({"y": rows.fields["y"]})
    return replace(gathered, weight=units.weight)


def _difference(one: Seen, other: Seen, by_units: bool) -> str:
    a, b = _as_scored(one.rows, by_units), _as_scored(other.rows, by_units)
    counts = [own.full_data.n_rows if own.full_data else len(rows) for own, rows in ((one, a), (other, b))]
    if counts[0] != counts[1]:
        first, second = (
            "row" if SUBJECT not in rows.fields else own.binding.unit_noun for own, rows in ((one, a), (other, b))
        )
        return f"one has {counts[0]:,} {first}s and the other {counts[1]:,}" + f" {second}s" * (first != second)
    if len(one.rows) == len(other.rows) and not (np.array_equal(one.rows.label, other.rows.label)):
        return "their known labels differ"
    if len(a) != len(b) or bool(one.full_data) != bool(other.full_data):
        return "they hold different samples of the rows, as when only one is read from a file in batches"
    if not np.allclose(a.weight, b.weight, rtol=1e-12, atol=0):
        return "their sample weights differ"
    if not np.array_equal(a.label, b.label):
        return "their known labels differ"
    fewer, more = sorted(
        (_columns(one.binding, a), _columns(other.binding, b)), key=lambda columns: len(columns.prints)
    )
    if len(fewer.prints) < len(more.prints) and more.all_modelled:
        return f"one models {len(fewer.prints)} column(s) and the other {len(more.prints)}"
    if fewer.prints.shape == more.prints.shape and np.allclose(fewer.prints, more.prints, 1e-10, 0):
        return ""  # matching every pair is slow where each visit of a long subject is a column
    alike = [np.isclose(own[:, None, None], more.prints, 1e-10, 0).all(-1).any((0, 2)) for own in fewer.prints]
    partners = maximum_bipartite_matching(sparse.csr_array(np.array(alike)), "column")
    return "their values differ" if (partners < 0).any() else ""


def _columns(binding: Binding, rows: Rows) -> _Columns:
    fields, modelled, columns = rows.fields, binding.observed_fields, binding.schema.columns
    each = [_project(fields[name], fields) for name in modelled or fields]
    prints = np.concatenate(each)[:, None].repeat(2, 1)
    for place, column in enumerate(columns):
        if column.levels and all(isinstance(level, Real) for level in column.levels):
            codes = np.nan_to_num(fields["y"][..., place], nan=-1).astype(int)
            prints[place : len(each[0]) : len(columns), 1] = _project(
                np.array([*column.levels, np.nan], float)[codes], fields
            )
    return _Columns(prints, bool(modelled))


def _project(table: Array, fields: Params) -> Array:
    """[D, probes]. The last probe reads where the gaps are.

    Each visit of the subjects has columns of its own, as in a user's program that pads them with zeros.
    """
    probes = np.random.default_rng(0).normal(size=(count_rows(fields), _N_PROBES - 1))
    if sparse.issparse(table):
        return np.column_stack([table.T @ probes, np.zeros(table.shape[1])])
    cells = table.reshape(len(table), -1).astype(float)
    cells[np.isinf(cells)] = np.nan  # the open end of a bin
    if SUBJECT not in fields:
        return np.column_stack([np.nan_to_num(cells).T @ probes, np.isnan(cells).T @ probes[:, 0]])
    places = visit_numbers(fields), np.arange(len(cells))
    by_visit = [sparse.csr_array((probe[fields[SUBJECT]], places)) for probe in probes.T]
    prints = [own @ np.nan_to_num(cells) for own in by_visit] + [by_visit[0] @ np.isnan(cells).astype(float)]
    return np.column_stack([own.ravel() for own in prints])
