"""Which columns separate a fit's classes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis.relevance import class_entropy, information, without_echoes
from bayesmix.data.domains import LEVEL
from bayesmix.data.groups import owners
from bayesmix.data.rows import Rows
from bayesmix.models.binding import Binding
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

_MAX_ROWS, _MAX_DRAWS = 100_000, 200  # beyond which no merge or rank would change
_MAX_FOLLOWED = 10  # of the most relevant columns, which the others may echo


def relevance(record: Record, alone: bool) -> pd.Series:
    """The result of `Fit.relevance`."""
    rows, responsibilities = scored_rows(record)
    most = class_entropy(responsibilities, rows.weight)
    shares = informations(record.binding, rows, responsibilities, alone) / (most if most > 1e-9 else np.inf)
    return shares.clip(upper=1).sort_values(ascending=False, kind="stable").rename("relevance").rename_axis("column")


def informations(binding: Binding, rows: Rows, responsibilities: Array, alone: bool = True) -> pd.Series:
    """Each modelled column's mutual information with the class, in nats. A subject's measurements count one by one."""
    owner = owners(rows.fields)
    members, weight = responsibilities[owner], rows.weight[owner]
    parts = binding.parts
    levels = {column for part in parts if part.family.domain is LEVEL for column in part.columns}
    measured = {column for part in parts if part.family.domain.continuous for column in part.columns}
    found, numbers = {}, {}
    for place, (name, cells) in enumerate(_columns(binding, rows)):
        found[name] = information(cells, members, weight, ordered=place not in levels)
        if not alone and found[name] > 0 and (place in measured or not parts):
            numbers[name] = cells
    order = sorted(numbers, key=lambda name: -found[name])
    for place, name in enumerate(order[1:], 1):
        earlier = np.column_stack([numbers[other] for other in order[: min(place, _MAX_FOLLOWED)]])
        left = without_echoes(numbers[name], earlier, members, weight)
        found[name] = min(found[name], information(left, members, weight))
    return pd.Series(found, dtype=float)


def _columns(binding: Binding, rows: Rows) -> Iterator[tuple[str, Array]]:
    if sparse.issparse(y := rows.fields.get("y")):
        by_column = sparse.csc_array(y)
        yield from ((name, by_column[:, [d]].toarray().ravel()) for d, name in enumerate(binding.schema.names))
        return
    for name, cells in binding.observations(rows.fields).items():
        yield name, np.asarray(cells, float)


def scored_rows(record: Record, rows: Rows | None = None) -> tuple[Rows, Array]:
    """Rows, by default training ones with weights that count, and their mean responsibilities [N, K]."""
    if rows is None:
        counted = record.counted.positive
        rows = counted.subsample(_MAX_ROWS, np.random.default_rng(record.seed))
        if record.full_data or len(rows) < len(counted):  # a sample knows no more than its own rows do
            rows = replace(rows, weight=rows.weight / rows.weight.mean())
    with record.computing():
        scorer = record.scorer.thinned(_MAX_DRAWS)
        return rows, scorer.map(rows, lambda table, _: (table.mean(0).T,), Progress(False))[0]
