"""What separates a fit's classes: which columns, and whether components are apart at all."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis import merging
from bayesmix.analysis.criteria import log_mean_density
from bayesmix.analysis.relevance import class_entropy, information, without_echoes
from bayesmix.data.domains import LEVEL
from bayesmix.data.groups import owners
from bayesmix.data.rows import Rows
from bayesmix.errors import ModelError, require_count
from bayesmix.models.binding import Binding
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes.assignments import predict_proba

_MAX_ROWS, _MAX_DRAWS = 100_000, 200  # beyond which no merge or rank would change
_MAX_FOLLOWED = 10  # of the most relevant columns, which the others may echo


def relevance(record: Record, alone: bool) -> pd.Series:
    """The result of `Fit.relevance`."""
    rows, responsibilities, _ = _scored(record)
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


def merge(record: Record, n_clusters: int | None, data: Any) -> merging.Merged:
    """The result of `Fit.merge`."""
    _require_cluster_count(record, n_clusters)
    probabilities = predict_proba(record, data)
    rows, responsibilities, log_density = _scored(record)
    steps = merging.hierarchy(responsibilities, log_density, rows.weight)
    sizes = rows.weight @ responsibilities
    groups = merging.cut(steps, n_clusters or merging.proposed(steps))
    groups.sort(key=lambda group: -sizes[list(group)].sum())
    proba = np.column_stack([probabilities[:, list(group)].sum(1) for group in groups])

    def named(group: tuple[int, ...]) -> list[Any]:
        return [record.classes[k] for k in group]

    lines = [(named(step.first), named(step.second), *step[2:]) for step in steps]
    table = pd.DataFrame(lines, pd.RangeIndex(len(steps), 0, -1, name="n_clusters"), list(merging.Step._fields))
    return merging.Merged(len(groups), list(map(named, groups)), proba.argmax(1), proba, table)


def proposed_clusters(record: Record) -> int:
    """How many clusters `Fit.merge` would propose."""
    rows, responsibilities, log_density = _scored(record)
    return merging.proposed(merging.hierarchy(responsibilities, log_density, rows.weight))


def _require_cluster_count(record: Record, n_clusters: int | None) -> None:
    if n_clusters is None:
        return
    require_count("n_clusters", n_clusters)
    if n_clusters > record.n_components:
        raise ModelError(
            f"n_clusters is {n_clusters}, and the fit has {record.n_components} component(s) to join. Ask for fewer."
        )


def _scored(record: Record) -> tuple[Rows, Array, Array]:
    """Training rows with weights that count, their mean responsibilities [N, K], and their log densities [N]."""
    counted = record.counted.positive
    rows = counted.subsample(_MAX_ROWS, np.random.default_rng(record.seed))
    if record.full_data or len(rows) < len(counted):  # a sample knows no more than its own rows do
        rows = Rows(rows.fields, rows.weight / rows.weight.mean(), rows.label, rows.index)
    with record.computing():
        responsibilities, log_density = record.scorer.thinned(_MAX_DRAWS).map(
            rows, lambda table, values: (table.mean(0).T, log_mean_density(values)), Progress(False)
        )
    return rows, responsibilities, log_density
