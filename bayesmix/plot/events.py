"""Times to an event, by class."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.plot import draws, style
from bayesmix.plot.observed import Fitted, plot_function, record_of
from bayesmix.plot.text import label
from bayesmix.record.record import Record
from bayesmix.summaries.outcomes.distal import Distal
from bayesmix.summaries.regression.survival import NO_EVENT, event_column, fitted, observed


@plot_function
def survival(fit: Fitted | Distal, *, response: str | None = None, prob: float = 0.89, ax: Axes | None = None) -> Axes:
    """Each class's chance of having had no event, against time.

    Parameters
    ----------
    fit : Fit or Distal
        The result of `distal` with an event, which keeps its own intervals. Or a fit with a `Censored` time, whose
        curves are those of `Fit.survival`, beside Kaplan and Meier's.
    response : str, optional
        Which column of times, if the model has several.

    Examples
    --------
    >>> times = np.random.default_rng(0).weibull(4, 400) * np.repeat([2, 9], 200)
    >>> fit = bm.fit(bm.Mixture(2, bm.Censored(bm.Weibull(), upper=10)), times.clip(max=10), "em", progress=False)
    >>> bm.plot.survival(fit)
    <Axes...>
    """
    if isinstance(fit, Distal):
        if fit.survival is None:
            raise ModelError(NO_EVENT)
        ax, classes = style.axes(ax, 6.8, 4.0), fit.means.index.tolist()
        _draw_curves(ax, fit.survival, "time", steps=True)
        style.legend(ax, style.component_keys(classes) | style.band_key(fit.survival.attrs["prob"]))
        return ax
    record = record_of(fit)
    column, ax = event_column(record, response), style.axes(ax, 6.8, 4.0)
    keys = draw_fitted(ax, record, column, prob)
    style.legend(ax, style.component_keys(record.classes, shares=draws.weights(record)) | style.band_key(prob) | keys)
    return ax


def draw_fitted(ax: Axes, record: Record, column: Observed, prob: float) -> dict[str, Any]:
    """Returns the legend's entry for the data."""
    _draw_curves(ax, fitted(record, column, prob), column.name, steps=False)
    for _, curve in observed(record, column).items():
        ax.step(curve.index, curve, where="post", color=style.INK, linewidth=0.8, zorder=3)
    return {"Kaplan-Meier": Line2D([], [], color=style.INK, linewidth=0.8)}


def _draw_curves(ax: Axes, table: pd.DataFrame, name: str, steps: bool) -> None:
    for k, (_, own) in enumerate(table.groupby("component", sort=False)):
        times, colour = own.index.get_level_values("time"), style.colour(k)
        ax.fill_between(
            times, own["lower"], own["upper"], step="post" if steps else None, color=colour, alpha=0.25, lw=0
        )
        ax.plot(times, own["mean"], drawstyle="steps-post" if steps else "default", color=colour, linewidth=2)
    ax.set_ylim(-0.02, 1.02)
    label(ax, name, "probability of no event yet")
