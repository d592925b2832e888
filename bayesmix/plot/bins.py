"""Histograms that suit a column, be it a measurement, a count or an answer."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesmix.models.binding import Observed
from bayesmix.plot import style
from bayesmix.plot.observed import per_cell
from bayesmix.plot.text import label, name_ticks, short
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array

_MAX_BINS = 50
_MAX_NAMED_LEVELS = 30
_LETTERS_ACROSS = 36
_LONGEST_UPRIGHT = 16


def edges(column: Observed, record: Record) -> Array:
    """A histogram keeps its own, with a bin of the usual width for each open end."""
    rows, bins = record.rows, record.binding.schema.bins.get(column.name)
    if bins and 1 < len(bins.edges) <= 2 * _MAX_BINS:
        points = column.cells(rows.fields)
        below, above = np.nanmin(points) < bins.edges[0], np.nanmax(points) > bins.edges[-1]
        first, last = max(bins.edges[0] - bins.width, bins.limits[0]), min(bins.edges[-1] + bins.width, bins.limits[1])
        return np.array([*[first] * int(below), *bins.edges, *[last] * int(above)])
    if column.levels is not None:
        return np.arange(len(column.levels) + 1) - 0.5
    cells = column.cells(rows.fields)
    values = cells[~np.isnan(cells) & (per_cell(rows.weight, rows) > 0)]
    low, high, steps = values.min(), values.max(), np.diff(np.unique(values))
    if not column.domain.continuous:
        width = np.ceil((high - low + 1) / _MAX_BINS)
        return np.arange(low, high + width + 0.5, width) - 0.5
    if not len(steps):
        return low + np.array([-0.5, 0.5])
    usual_count = max(8, 1.3 * len(values) ** 0.5)
    # The Freedman-Diaconis width suits long tails, and is too coarse for several modes.
    width = min(2 * np.ptp(np.quantile(values, [0.25, 0.75])) / len(values) ** (1 / 3), (high - low) / usual_count)
    # Whole steps of the recording resolution, or rounded values would make a comb of the histogram.
    grain = steps.min()
    width = grain * np.ceil(max(width, (high - low) / _MAX_BINS) / grain)
    found = low - grain / 2 + width * np.arange(np.floor((high - low + grain / 2) / width) + 2)
    if found[-1] <= cuts(column, record)[1]:
        return found
    return np.linspace(found[0], high + grain / 2, len(found))  # or the last would be partly past the cut


def cuts(column: Observed, record: Record) -> tuple[float, float]:
    """Where all rows are truncated, or infinity."""
    lower, upper = record.binding.schema.windows.get(column.name, (None, None))
    return lower if isinstance(lower, float) else -np.inf, upper if isinstance(upper, float) else np.inf


def draw_cuts(ax: Axes, record: Record, x: Observed, y: Observed | None = None) -> dict[str, Any]:
    """Lines where the columns are truncated, and their entry in a legend."""
    look: dict[str, Any] = {"color": style.INK, "linestyle": "--", "linewidth": 0.9}
    lines = [ax.axvline(end, **look) for end in cuts(x, record) if np.isfinite(end)]
    lines += [ax.axhline(end, **look) for end in (cuts(y, record) if y else ()) if np.isfinite(end)]
    return {"truncation": lines[0]} if lines else {}


def heights(cells: Array, bounds: Array, weight: Array | None = None) -> Array:
    """The density in each bin. Cells beyond the bins count toward the total, and gaps don't."""
    seen = ~np.isnan(cells)
    weight = np.ones(len(cells)) if weight is None else weight
    return (
        np.histogram(cells[seen], bounds, weights=weight[seen])[0] / max(weight[seen].sum(), 1e-300) / np.diff(bounds)
    )


def crowded(column: Observed) -> bool:
    """Whether the names of its levels must stand upright, which takes room below the panel."""
    lengths = [len(str(level)) + 1 for level in column.levels or ()]
    return 0 < len(lengths) <= _MAX_NAMED_LEVELS and max(lengths) * len(lengths) > _LETTERS_ACROSS


def draw(ax: Axes, column: Observed, bounds: Array, values: Array) -> Any:
    """The data's histogram, with labelled axes. Returns it, for a legend."""
    label(ax, column.name, "density" if column.domain.continuous else "probability")
    if column.levels is None:
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=not column.domain.continuous))
        return ax.stairs(values, bounds, fill=True, color=style.PALE, linewidth=0)
    if crowded(column):
        names = [short(level, _LONGEST_UPRIGHT) for level in column.levels]
        name_ticks(ax.xaxis, names, rotation=90, fontsize=min(8, 150 / len(names)))
    elif len(column.levels) <= _MAX_NAMED_LEVELS:
        name_ticks(ax.xaxis, column.levels)
    return ax.bar(range(len(values)), values, color=style.PALE)
