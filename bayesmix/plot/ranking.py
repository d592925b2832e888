"""Which model predicts best."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmix.errors import ModelError
from bayesmix.plot import style
from bayesmix.plot.observed import plot_function
from bayesmix.plot.text import name_ticks, short

_LINEAR_BIC = 10.0  # a gap that is usually read as decisive


@plot_function
def comparison(result: Any, *, ax: Axes | None = None) -> Axes:
    """How far each model's elpd, or after EM its criterion, is behind the best, with one and two standard errors.

    Parameters
    ----------
    result : DataFrame or Selection
        The table from `bm.compare`, or the result of `bm.select` or `bm.cluster`, whose recommendation is ringed.

    Examples
    --------
    >>> found = bm.select([bm.Mixture(1), bm.Mixture(2)], bm.datasets.faithful(), "em", progress=False)
    >>> bm.plot.comparison(found)
    <Axes...>
    """
    table = result if isinstance(result, pd.DataFrame) else getattr(result, "table", None)
    if not isinstance(table, pd.DataFrame) or not {"elpd_diff", "dse"} <= set(table.columns) or table.empty:
        raise ModelError("comparison takes the table from bm.compare, or the result of bm.select.")
    table = table[table["status"].isin(["finalist", "contender"])] if "status" in table else table
    gap, dse, places = table["elpd_diff"].to_numpy(), table["dse"].to_numpy(), np.arange(len(table))
    criterion = table.attrs.get("criterion")
    if by_em := f"{criterion}_diff" in table:
        gap, dse = -2 * gap, 2 * dse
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
    ax.set(ylim=(len(table) - 0.5, -0.6), ylabel="model")
    how = f", by {criterion.upper()}" if criterion else ""
    ax.set_xlabel(f"{str(criterion).upper()} less the best model's" if by_em else f"elpd less the best model's{how}")
    ax.margins(x=0.08)
    style.legend(ax, keys)
    return ax


@plot_function
def search(result: Any, *, most: int = 6, ax: Axes | None = None) -> Axes:
    """The BIC of every model that `bm.cluster` tried, against K, with a line for each family.

    The axis is linear near the best BIC and logarithmic far from it. Finalists are ringed, and the choice is starred.

    Parameters
    ----------
    result : Selection
        From `bm.cluster`.
    most : int, default 6
        How many families, from the best down, have a colour and a name. The rest are grey.

    Examples
    --------
    >>> bm.plot.search(bm.cluster(bm.datasets.faithful()["waiting"], [1, 2], "em", progress=False))
    <Axes...>
    """
    table = result if isinstance(result, pd.DataFrame) else getattr(result, "table", None)
    if not isinstance(table, pd.DataFrame) or not {"family", "status", "bic"} <= set(table.columns):
        raise ModelError("search takes the result of bm.cluster. For that of bm.select, use plot.comparison.")
    table = table[table["bic"].notna()].sort_values("bic")
    sound = table["status"] != "set aside"
    table = table.assign(behind=table["bic"] - table["bic"][sound if sound.any() else ~sound].min())
    ax, keys = style.axes(ax, 8.0, 4.6), dict[str, Any]()
    for place, (family, own) in enumerate(table[sound].groupby("family", sort=False)):
        own, named = own.sort_values("n_components"), place < most
        look: dict[str, Any] = (
            {"color": style.colour(place), "zorder": 2} if named else {"color": style.GREY, "zorder": 1}
        )
        (line,) = ax.plot(own["n_components"], own["behind"], marker=style.marker(place), markersize=4, lw=1, **look)
        keys[short(family, 60) if named else "other families"] = line
    marks = {
        "set aside": (~sound, "x", 5),
        "finalist": ((table["status"] == "finalist") & ~table["recommended"], "o", 11),
        "recommended": (table["recommended"], "*", 16),
    }
    for name, (which, marker, size) in marks.items():
        if which.any():
            points = table["n_components"][which], table["behind"][which]
            (keys[name],) = ax.plot(*points, marker, color=style.INK, markersize=size, fillstyle="none", zorder=3)
    ax.set_yscale("symlog", linthresh=_LINEAR_BIC)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylim(1.5 * max(table["behind"].max(), _LINEAR_BIC), min(1.5 * table["behind"].min(), 0) - 1.5)
    ax.set(xticks=sorted(set(table["n_components"])), xlabel="components", ylabel="BIC less the best model's")
    style.legend(ax, keys)
    return ax
