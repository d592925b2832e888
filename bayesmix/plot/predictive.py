"""The data beside data sets that the fit could have produced."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesmix.data.rows import Rows, numbers_in_row
from bayesmix.engines.scoring import spaced
from bayesmix.models.binding import Observed
from bayesmix.plot import bins, prior, style
from bayesmix.plot.observed import Fitted, choose, plot_function, record_of, representative
from bayesmix.record.record import Record
from bayesmix.resampling.simulate import tables
from bayesmix.runtime.numerics import Array, interval_ends
from bayesmix.text import percent

_MAX_PANELS = 6
_N_REPLICATES = 200
_MAX_ROWS = 5000
_FEWEST_ROWS = 100
_MAX_NUMBERS = 500_000  # rows x columns x components in one replicate


@plot_function
def ppc(fit: Fitted, columns: Any = None, *, prob: float = 0.89, seed: int = 0, ax: Axes | None = None) -> Axes:
    """A predictive check: each column's histogram, and the range of those of replicated data sets.

    Each replicate comes from one draw, and has the data's size, gaps and covariates. Of a large table, a
    random part is checked.

    Parameters
    ----------
    fit : Fit, or the result of `bm.prior_predictive`
        The second is drawn as a curve for each of some tables, since they may lie far from the data and each other.
    columns : names or positions, optional
        One panel each. By default the first six.
    """
    if hasattr(fit, "prior_predictive"):
        return prior.beside_data(fit, columns, _MAX_PANELS, ax)
    record = record_of(fit)
    modelled = record.modelled
    chosen = choose(modelled, columns, _MAX_PANELS)
    record = record.unconditional
    width = numbers_in_row(record.rows.fields)
    affordable = _MAX_NUMBERS // (width * len(record.classes))
    rows = record.rows.take(representative(record.rows, max(_FEWEST_ROWS, min(_MAX_ROWS, affordable))))
    replicates = _replicate(record, rows, chosen, seed)
    ax, panels = style.panels(ax, len(chosen), any(map(bins.crowded, chosen)))
    for panel, column, replicated in zip(panels, chosen, replicates, strict=True):
        cells = column.cells(rows.fields)
        bounds = bins.edges(column, record)
        heights = np.array([bins.heights(np.where(np.isnan(cells), np.nan, one), bounds) for one in replicated])
        centres = (bounds[1:] + bounds[:-1]) / 2
        keys = {
            "data": bins.draw(panel, column, bounds, bins.heights(cells, bounds)),
            "mean of replicates": panel.plot(centres, heights.mean(0), "o", color=style.INK, markersize=3)[0],
            f"{percent(prob)} of replicates": panel.vlines(
                centres, *np.quantile(heights, interval_ends(prob), axis=0), color=style.INK, linewidth=1
            ),
        }
    if columns is None:
        style.note_columns(ax, len(chosen), len(modelled))
    style.legend(ax, keys)
    return ax


def _replicate(record: Record, rows: Rows, columns: list[Observed], seed: int) -> Array:
    """[columns, replicates, rows]."""
    scorer = record.scorer.take(np.resize(spaced(record.n_draws, _N_REPLICATES), _N_REPLICATES))
    with record.computing():
        drawn = tables(scorer.target, scorer.params, rows, np.random.default_rng(seed))
        return np.swapaxes([[column.cells(fields) for column in columns] for _, fields in drawn], 0, 1)
