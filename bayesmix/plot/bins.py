"""Histograms that suit a column, be it a measurement, a count or an answer."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesmix.data.rows import Rows
from bayesmix.models.binding import Observed
from bayesmix.plot import style
from bayesmix.plot.observed import per_cell
from bayesmix.plot.text import label, name_ticks, short
from bayesmix.runtime.numerics import Array

_MAX_BINS = 50
_MAX_NAMED_LEVELS = 30
_LETTERS_ACROSS = 36
_LONGEST_UPRIGHT = 16


def edges(column: Observed, rows: Rows) -> Array:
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
    return low - grain / 2 + width * np.arange(np.floor((high - low + grain / 2) / width) + 2)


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
