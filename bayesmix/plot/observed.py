"""The fit that a plot is given, and which of its columns and rows to draw."""

from typing import Any, TypeAlias

import numpy as np

from bayesmix.analysis.merging import Grouping
from bayesmix.data.groups import owners
from bayesmix.data.rows import Rows
from bayesmix.errors import DataError, ModelError
from bayesmix.glossary import Function, public
from bayesmix.models.binding import Observed
from bayesmix.record.record import HasRecord, Record
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes.clusters import Clusters
from bayesmix.text import listing

Fitted: TypeAlias = HasRecord | Record  # a `Fit`, or from a report its record


def plot_function(function: Function) -> Function:
    """`public`, with the result that every plot has, and the example that serves for most."""
    example = (
        ">>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)\n"
        f">>> bm.plot.{function.__name__}(fit)\n<Axes...>"
    )
    return public(function, Returns="Axes\n    The one drawn on.", Examples=example)


def per_cell(values: Array, rows: Rows) -> Array:
    """A value for each row, repeated for each of the row's measurements."""
    return values[owners(rows.fields)]


def record_of(fit: Fitted | Clusters) -> Record:
    if isinstance(fit, Clusters):
        raise ModelError(
            "This plot is of components, so give it the fit. Those that take clusters are plot.clusters, profiles, "
            "assignments and n_clusters."
        )
    if not isinstance(record := getattr(fit, "record", fit), Record):
        raise ModelError(f"A plot takes the result of bm.fit first, not a {type(fit).__name__}.")
    return record


def grouped(fit: Fitted | Clusters) -> tuple[Record, Grouping]:
    """For the plots that draw clusters as they draw components."""
    if isinstance(fit, Clusters):
        return fit.of_fit, fit.grouping
    return record_of(fit), Grouping.of_components(record_of(fit).classes)


def choose(columns: list[Observed], wanted: Any, most: int | None = None) -> list[Observed]:
    """The columns that `wanted` gives by name or position. By default the first `most`."""
    if not columns:
        raise DataError("This fit has no column with a value for each row to plot. See summary() and plot.trace.")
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
    n_subjects = most * len(record.rows) // len(owners(record.rows.fields))
    return record.rows.take(np.unique(representative(record.rows, max(1, n_subjects))))


def representative(rows: Rows, most: int) -> Array:
    """Positions of at most `most` rows, in proportion to their weights.

    With room for all, each row appears as often as its whole-number weight says.
    """
    total = rows.weight.sum()
    size = min(most, round(total) if not (rows.weight % 1).any() else max(round(total), len(rows)))
    order = np.random.default_rng(0).permutation(len(rows))
    return np.sort(order[np.searchsorted(np.cumsum(rows.weight[order]), (np.arange(size) + 0.5) * total / size)])
