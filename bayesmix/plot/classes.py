"""The checks of a latent class analysis: how many classes, and whether their items are independent."""

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesmix.errors import ModelError
from bayesmix.plot import style
from bayesmix.plot.observed import plot_function
from bayesmix.plot.text import name_ticks

_CRITERIA = {"aic": "AIC", "bic": "BIC", "abic": "adjusted BIC"}  # ICL often lies so far above as to flatten these
_LEVEL = 0.05
_MAX_COLUMNS = 60


@plot_function
def enumeration(result: Any, *, ax: Axes | None = None) -> Axes:
    """The elbow plot: AIC, BIC and adjusted BIC against the number of classes, with their lowest points ringed.

    Parameters
    ----------
    result : Selection or DataFrame
        The result of `bm.select`, or of its `enumeration`. Where models share a K, the lowest of them is drawn.

    Examples
    --------
    >>> found = bm.select([bm.Mixture(1), bm.Mixture(2)], bm.datasets.faithful(), "em", progress=False)
    >>> bm.plot.enumeration(found)
    <Axes...>
    """
    table = result if isinstance(result, pd.DataFrame) or not hasattr(result, "fits") else result.enumeration()
    if not isinstance(table, pd.DataFrame) or not {"n_components", *_CRITERIA} <= set(table.columns):
        raise ModelError("enumeration takes the result of bm.select, or the table from its enumeration().")
    lowest = table.groupby("n_components")[list(_CRITERIA)].min()
    ax, keys = style.axes(ax, 6.4, 3.8), {}
    for (name, title), marker, dashes in zip(_CRITERIA.items(), "os^", (":", "-", "--"), strict=True):
        colour = style.INK if name == "bic" else style.GREY
        (keys[title],) = ax.plot(lowest[name], marker=marker, linestyle=dashes, color=colour, markersize=4)
        ax.plot(lowest[name].idxmin(), lowest[name].min(), "o", color=colour, markersize=11, fillstyle="none")
    ax.set(xticks=lowest.index, xlabel="number of classes", ylabel="criterion (lower is better)")
    ax.yaxis.set_major_formatter("{x:,.10g}")
    style.legend(ax, keys)
    return ax


@plot_function
def local_dependence(result: Any, *, ax: Axes | None = None) -> Axes:
    """A heat map of the bivariate residuals, with a dot on each pair that chance can't explain.

    Parameters
    ----------
    result : Fit or DataFrame
        A fit, or the table from its `local_dependence`. Of more than 60 columns, those in the worst pairs are drawn.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2, bm.Gaussian("diag")), bm.datasets.faithful(), "em", progress=False)
    >>> bm.plot.local_dependence(fit.local_dependence(19))
    <Axes...>
    """
    table = result.local_dependence() if hasattr(result, "record") else result
    if not isinstance(table, pd.DataFrame) or not {"first", "second", "residual", "p_adjusted"} <= set(table.columns):
        raise ModelError("local_dependence takes a fit, or the table from its local_dependence().")
    if table.empty:
        raise ModelError("The model holds no two columns independent, so there is no local dependence to draw.")
    worst_first = pd.unique(table[["first", "second"]].to_numpy().ravel())
    kept = set(worst_first[:_MAX_COLUMNS])
    names = pd.Index([name for name in table.attrs.get("columns", worst_first) if name in kept])
    table = table[table["first"].isin(kept) & table["second"].isin(kept)]
    places = np.sort([names.get_indexer(table["first"]), names.get_indexer(table["second"])], axis=0)
    cells = np.full((len(names), len(names)), np.nan)
    cells[places[1], places[0]] = table["residual"]

    side = np.clip(1.8 + 0.2 * len(names), 3.2, 11)
    ax = style.axes(ax, side + 1, side)
    scale = matplotlib.colors.PowerNorm(0.5, 0, max(table["residual"].max(), 10))
    image = ax.imshow(cells[1:, :-1], "Oranges", norm=scale)
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="bivariate residual")
    if (beyond := table["p_adjusted"].to_numpy() <= _LEVEL).any():
        ax.plot(places[0, beyond], places[1, beyond] - 1, ".", color=style.INK, markersize=3)
        key = Line2D([], [], color=style.INK, marker=".", linestyle="")
        style.legend(ax, {f"adjusted p at most {_LEVEL}": key}, outside=False)
    name_ticks(ax.xaxis, list(names[:-1]), rotation=90, fontsize="small")
    name_ticks(ax.yaxis, list(names[1:]), fontsize="small")
    style.note_columns(ax, len(names), len(worst_first))
    return ax
