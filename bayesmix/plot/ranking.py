"""Which model predicts best."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmix.errors import ModelError
from bayesmix.plot import style
from bayesmix.plot.text import name_ticks


def comparison(result: Any, *, ax: Axes | None = None) -> Axes:
    """How far each model's elpd is behind the best, with one and two standard errors of that difference.

    Parameters
    ----------
    result : DataFrame or Selection
        The table from `bm.compare`, or the result of `bm.select`, whose recommendation is ringed.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    Axes
        The one drawn on.

    Examples
    --------
    >>> found = bm.select([bm.Mixture(1), bm.Mixture(2)], bm.datasets.faithful(), "em", progress=False)
    >>> bm.plot.comparison(found)
    <Axes...>
    """
    table = result if isinstance(result, pd.DataFrame) else getattr(result, "table", None)
    if not isinstance(table, pd.DataFrame) or not {"elpd_diff", "dse"} <= set(table.columns) or table.empty:
        raise ModelError("comparison takes the table from bm.compare, or the result of bm.select.")
    gap, dse, places = table["elpd_diff"].to_numpy(), table["dse"].to_numpy(), np.arange(len(table))
    ax = style.axes(ax, 6.8, 1.3 + 0.36 * len(table))
    ax.axvline(0, color=style.PALE, zorder=0)
    keys: dict[str, Any] = {
        "1 standard error": ax.hlines(places, gap - dse, gap + dse, color=style.GREY, linewidth=3),
        "2 standard errors": ax.hlines(places, gap - 2 * dse, gap + 2 * dse, color=style.GREY, linewidth=1),
    }
    ax.plot(gap, places, "o", color=style.INK, markersize=5)
    if "recommended" in table:
        own = table["recommended"].to_numpy(bool)
        (keys["recommended"],) = ax.plot(gap[own], places[own], "o", color=style.INK, markersize=11, fillstyle="none")
    # One poor model can squeeze the rest together, so the numbers are written out too.
    for place in np.flatnonzero(gap):
        text = f"{gap[place]:,.1f} ± {dse[place]:,.1f}"
        ax.annotate(text, (gap[place], place), (0, 8), textcoords="offset points", ha="center", fontsize="x-small")
    name_ticks(ax.yaxis, list(table.index))
    criterion = table.attrs.get("criterion")
    ax.set(ylim=(len(table) - 0.5, -0.6), ylabel="model")
    ax.set_xlabel("elpd less the best model's" + (f", by {criterion.upper()}" if criterion else ""))
    ax.margins(x=0.08)
    style.legend(ax, keys)
    return ax
