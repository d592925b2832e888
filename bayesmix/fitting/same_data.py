"""Whether fits give a density to the same numbers, however each model names and arranges them."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from bayesmix.data.groups import PRESENT
from bayesmix.data.rows import Rows
from bayesmix.density.base import Binding
from bayesmix.errors import DataError
from bayesmix.result.record import FullData
from bayesmix.runtime.numerics import Array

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


def require_same_data(bound: Mapping[Hashable, Seen]) -> None:
    (first_name, first), *others = bound.items()
    for name, other in others:
        if reason := _difference(first, other):
            raise DataError(
                f"{first_name!r} and {name!r} are models of different data: {reason}. Scores compare only on the "
                "same rows, in the same order and units. Fit every model to one table; for a transformed column "
                "use a family such as LogNormal."
            )


def _difference(one: Seen, other: Seen) -> str:
    a, b = one.rows, other.rows
    counts = [own.full_data.n_rows if own.full_data else len(own.rows) for own in (one, other)]
    if counts[0] != counts[1]:
        return f"one has {counts[0]:,} rows and the other {counts[1]:,}"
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
    alike = [np.isclose(own[:, None, None], more.prints, 1e-10, 0).all(-1).any((0, 2)) for own in fewer.prints]
    partners = maximum_bipartite_matching(sparse.csr_array(np.array(alike)), "column")
    return "their values differ" if (partners < 0).any() else ""


def _columns(binding: Binding, rows: Rows) -> _Columns:
    fields, target = rows.fields, binding.target
    if PRESENT in fields:  # zeros are how a user's own program would pad its subjects
        fields = fields | {"y": np.where(fields[PRESENT][..., None], fields["y"], 0)}
    modelled = [argument for _, argument in target.observed] if hasattr(target, "observed") else ["y"]
    tables = [fields[name] for name in dict.fromkeys(modelled) or fields]
    prints = np.concatenate([_project(table) for table in tables])[:, None].repeat(2, 1)
    columns = getattr(getattr(binding, "schema", None), "columns", ())
    for place, column in enumerate(columns):
        if column.levels and all(isinstance(level, Real) for level in column.levels):
            codes = np.nan_to_num(fields["y"][..., place], nan=-1).astype(int)
            prints[place :: len(columns), 1] = _project(np.array([*column.levels, np.nan], float)[codes])
    return _Columns(prints, bool(modelled))


def _project(table: Array) -> Array:
    """[D, probes]. The last probe reads where the gaps are."""
    probes = np.random.default_rng(0).normal(size=(table.shape[0], _N_PROBES - 1))
    if sparse.issparse(table):
        return np.column_stack([table.T @ probes, np.zeros(table.shape[1])])
    cells = table.reshape(len(table), -1).T.astype(float)
    return np.column_stack([np.nan_to_num(cells) @ probes, np.isnan(cells) @ probes[:, 0]])
