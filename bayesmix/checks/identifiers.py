"""A finding about classes that differ only in a column of codes, such as postcodes or dates stored as numbers."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from bayesmix.data.screen.identifiers import resemblance
from bayesmix.engines.scoring import spaced
from bayesmix.findings import Drop, Finding, Kind, UseFamily, thresholds
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array

_MAX_ROWS, _N_DRAWS = 5000, 20  # enough to tell 2.5 sds from 1
_MIN_ROWS = 10  # in a class, for its means to be worth comparing


def findings(record: Record) -> Iterator[Finding]:
    schema, table = record.binding.schema, record.binding.table
    if sparse.issparse(table) or record.n_components < 2 or len(schema.columns) < 2:
        return
    sample, subjects = spaced(len(record.rows), _MAX_ROWS), schema.subjects(table)
    lines = sample if subjects is None else np.unique(subjects.codes, return_index=True)[1][sample]
    columns = dict(zip(schema.columns, schema.encode(table.iloc[lines]).T, strict=True))
    suspects = [c for c, values in columns.items() if c.levels is None and resemblance(c.name, values, 0.0)]
    others = [
        indicator
        for column, values in columns.items()
        if column not in suspects
        for indicator in ([values] if column.levels is None else _indicators(values))
    ]
    if not suspects:
        return
    rows = record.rows.take(sample)
    members = record.scorer.thinned(_N_DRAWS).responsibilities(rows).mean(1) * rows.weight[:, None]
    members = members[:, members.sum(0) >= _MIN_ROWS * rows.weight.mean()]
    gaps = {column: _separation(columns[column], members) for column in suspects}
    elsewhere = np.max([_separation(values, members)[0] for values in others], axis=0, initial=0.0)
    for column, (apart, spread) in gaps.items():
        rivals = [gap for other, (gap, _) in gaps.items() if other != column and not others]
        alone = (apart >= thresholds.APART) & (
            np.maximum(elsewhere, np.max(rivals, axis=0, initial=0.0)) < thresholds.ALIKE
        )
        if alone.any() and (looks := resemblance(column.name, columns[column], spread)):
            drop, as_levels = Drop((column.name,)), UseFamily((column.name,), "Categorical")
            yield Finding(
                Kind.IDENTIFIER,
                f"Column {column.name!r} looks like {looks}, and some classes differ in nothing else. {drop.text}, or "
                f"if it is a code that should count, use {as_levels.text} for it.",
                drop,
                figures={"sds_apart": apart[alone].max()},
            )


def _indicators(codes: Array) -> list[Array]:
    return [np.where(np.isnan(codes), np.nan, codes == code) for code in np.unique(codes[~np.isnan(codes)])]


def _separation(values: Array, members: Array) -> tuple[Array, float]:
    """[K, K] differences of the classes' means, in their pooled sd; and the largest of their sds over their means."""
    seen = ~np.isnan(values)
    weight, values = members[seen] + 1e-300, values[seen, None]
    mean = (weight * values).sum(0) / weight.sum(0)
    variance = (weight * (values - mean) ** 2).sum(0) / weight.sum(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        apart = np.abs(mean - mean[:, None]) / np.sqrt((variance + variance[:, None]) / 2)
        return np.nan_to_num(apart), np.max(np.sqrt(variance) / np.abs(mean), initial=0.0)
