"""The data beside data sets that the fit could have produced."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from bayesmix.backends import traced
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import as_key, random_key
from bayesmix.errors import require_between, require_count
from bayesmix.plot import bins, draws, style
from bayesmix.plot.observed import Observed, all_columns, choose, record_of, representative
from bayesmix.result.fit import BaseFit
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array, Params, interval_ends

_MAX_PANELS = 6
_N_REPLICATES = 200
_MAX_ROWS = 5000
_FEWEST_ROWS = 100
_MAX_NUMBERS = 500_000  # rows x columns x components in one replicate


def ppc(fit: BaseFit, columns: Any = None, *, prob: float = 0.89, seed: int = 0, ax: Axes | None = None) -> Axes:
    """A posterior predictive check: each column's histogram, and the range of those of replicated data sets.

    Each replicate comes from one draw, and has the data's size, gaps and covariates. Of a large table, a
    random part is checked.

    Parameters
    ----------
    fit : Fit
        The result of `bm.fit`.
    columns : names or positions, optional
        One panel each. By default the first six.
    prob : float, default 0.89
        The mass of the central credible intervals.
    seed : int, default 0
        The same seed gives the same draws.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    Axes
        The one drawn on.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
    >>> bm.plot.ppc(fit)
    <Axes...>
    """
    record = record_of(fit)
    require_between("prob", prob, 0, 1)
    require_count("seed", seed, 0)
    modelled = [column for column in all_columns(record) if column.modelled]
    chosen = choose(modelled, columns, _MAX_PANELS)
    record = record.unconditional
    width = sum(math.prod(field.shape[1:]) for field in record.rows.fields.values())
    affordable = _MAX_NUMBERS // (width * len(record.classes))
    rows = record.rows.take(representative(record.rows, max(_FEWEST_ROWS, min(_MAX_ROWS, affordable))))
    replicates = _replicate(record, rows, chosen, seed)
    ax, panels = style.panels(ax, len(chosen), any(map(bins.crowded, chosen)))
    for panel, column, replicated in zip(panels, chosen, replicates, strict=True):
        cells = column.cells(rows.fields)
        bounds = bins.edges(column, record.rows)
        heights = np.array([bins.heights(np.where(np.isnan(cells), np.nan, own), bounds) for own in replicated])
        centres = (bounds[1:] + bounds[:-1]) / 2
        keys = {
            "data": bins.draw(panel, column, bounds, bins.heights(cells, bounds)),
            "mean of replicates": panel.plot(centres, heights.mean(0), "o", color=style.INK, markersize=3)[0],
            f"{prob:.0%} of replicates": panel.vlines(
                centres, *np.quantile(heights, interval_ends(prob), axis=0), color=style.INK, linewidth=1
            ),
        }
    if columns is None:
        style.note_columns(ax, len(chosen), len(modelled))
    style.legend(ax, keys)
    return ax


@traced
def _draw_rows(target: Target, key: Array, params: Params, fields: Params) -> Params:
    return target.draw_rows(as_key(key), params, fields)[1]


def _replicate(record: Record, rows: Rows, columns: list[Observed], seed: int) -> Array:
    """[columns, replicates, rows]."""
    scorer = draws.thinned(record, _N_REPLICATES)
    fields = {name: field.toarray() if sparse.issparse(field) else field for name, field in rows.fields.items()}
    replicates = []
    with record.computing():
        for number, key in enumerate(random_key(np.random.default_rng(seed), _N_REPLICATES)):
            params = {name: values[number % len(values)] for name, values in scorer.params.items()}
            drawn = _draw_rows(scorer.target, key, params, fields)
            replicates.append([column.cells(drawn) for column in columns])
    return np.swapaxes(replicates, 0, 1)
