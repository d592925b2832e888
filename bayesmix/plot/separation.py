"""Which columns separate the classes."""

import numpy as np
from matplotlib.axes import Axes

from bayesmix.plot import style
from bayesmix.plot.observed import Fitted, plot_function, record_of
from bayesmix.plot.text import name_ticks
from bayesmix.summaries.classes import separation


@plot_function
def relevance(fit: Fitted, *, most: int = 30, ax: Axes | None = None) -> Axes:
    """Each column's `Fit.relevance`, over a paler bar for the column judged alone.

    Parameters
    ----------
    most : int, default 30
        How many columns to show, from the most relevant down.
    """
    record = record_of(fit)
    every = separation.relevance(record, alone=False)
    shown = every.head(most)
    alone, places = separation.relevance(record, alone=True)[shown.index], np.arange(len(shown))
    ax = style.axes(ax, 6.8, 1.2 + 0.24 * len(shown))
    echoed = ax.barh(places, alone, 0.7, color=style.PALE)
    own = ax.barh(places, shown, 0.7, color=style.GREY)
    name_ticks(ax.yaxis, list(shown.index))
    ax.set(xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6), xlabel="share of the doubt about the class that it removes")
    style.note_columns(ax, len(shown), len(every))
    if (alone - shown).max() > 0.005:
        style.legend(ax, {"its own": own, "echoed from others": echoed})
    return ax
