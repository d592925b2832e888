"""How sure the clustering is: of each row, of each pair of rows, and of the number of clusters."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesmix.plot import style
from bayesmix.plot.observed import Fitted, grouped, plot_function, record_of, representative
from bayesmix.plot.text import label, name_ticks
from bayesmix.record.reading import read_rows
from bayesmix.summaries.classes import memberships
from bayesmix.summaries.classes.assignments import assignments as assignment_table
from bayesmix.summaries.classes.clusters import Clusters
from bayesmix.text import percent

_MAX_ROWS_IN_MATRIX = 500
_NEGLIGIBLE = 0.005


@plot_function
def assignments(
    fit: Fitted | Clusters, data: Any = None, *, most: int = 20, prob: float = 0.89, ax: Axes | None = None
) -> Axes:
    """The least certain rows: the probability of each one's component or cluster, with its credible interval.

    Parameters
    ----------
    fit : Fit or Clusters
        The result of `bm.fit`, or `found.clusters`.
    """
    record, grouping = grouped(fit)
    table = assignment_table(record.on_held_rows, data, prob, grouping).nsmallest(most, "probability")
    ax = style.axes(ax, 6.4, 1.2 + 0.18 * max(len(table), 8))
    for k, name in enumerate(grouping.names):
        places = np.flatnonzero(table[grouping.word] == name)
        own = table.iloc[places]
        ax.hlines(places, own["lower"], own["upper"], color=style.colour(k), linewidth=2)
        ax.plot(own["probability"].to_numpy(), places, style.marker(k), color=style.colour(k), markersize=5)
    ax.axvline(0.5, color=style.PALE, zorder=0)
    ax.set(xlim=(-0.02, 1.02), ylim=(len(table) - 0.4, -0.6))
    name_ticks(ax.yaxis, list(table.index.to_flat_index().astype(str)), fontsize="small")
    interval = f", with {percent(prob)} interval" if record.engine.has_posterior else ""
    label(ax, y=table.index.name or "row")
    ax.set_xlabel(f"probability of the {record.noun}'s {grouping.word}{interval}")
    style.legend(ax, style.component_keys(grouping.names, grouping.word))
    return ax


@plot_function
def coclustering(fit: Fitted, rows: Any = None, *, ax: Axes | None = None) -> Axes:
    """The probability that two rows share a component, with the rows in order of component and certainty.

    Parameters
    ----------
    rows : positions, slice or mask, optional
        By default all rows, or 500 at random from a larger table.
    """
    record = record_of(fit)
    sampled = np.unique(representative(record.rows, _MAX_ROWS_IN_MATRIX))
    chosen = record.rows.take(sampled) if rows is None else read_rows(record, rows=rows)
    matrix, responsibilities = memberships.together(record.unconditional, chosen), record.probabilities(chosen)
    order = np.lexsort((-responsibilities.max(1), responsibilities.argmax(1)))
    colours = style.colour(responsibilities.argmax(1)[order])

    ax = style.axes(ax, 6.4, 4.6)
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="Greys", vmin=0, vmax=1)
    for bounds, strip in (((-0.04, 0, 0.03, 1), colours[:, None]), ((0, 1.01, 1, 0.03), colours[None])):
        margin = ax.inset_axes(bounds)
        margin.imshow(strip, aspect="auto", interpolation="nearest")
        margin.set_axis_off()
    ax.spines[:].set_visible(True)
    among = f" of {record.n_rows:,}" if len(order) < record.n_rows else ""
    ax.set(xticks=[], yticks=[], xlabel=f"{len(order):,}{among} {record.noun}s, by component")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.05, 0, 0.04, 0.36)), label="P(same component)")
    style.legend(ax, style.component_keys(record.classes))
    return ax


@plot_function
def n_clusters(fit: Fitted | Clusters, *, ax: Axes | None = None) -> Axes:
    """The posterior probability of each number of occupied components, beside its prior, or of each number of clusters.

    Parameters
    ----------
    fit : Fit or Clusters
        The result of `bm.fit`, or `found.clusters`.
    """
    if isinstance(fit, Clusters):
        counted, chances = "clusters", [fit.n_clusters_proba]
    else:
        counted, chances = "occupied components", [memberships.n_clusters(record_of(fit), one) for one in (False, True)]
    ax = style.axes(ax, 5.6, 3.2)
    keys: dict[str, Any] = {"posterior": ax.bar(chances[0].index, chances[0].to_numpy(), color=style.GREY)}
    for prior in chances[1:]:
        (keys["prior"],) = ax.plot(prior.index, prior.to_numpy(), "o:", color=style.INK, markersize=4)
    last = max(own.index[own > _NEGLIGIBLE].max() for own in chances)
    ax.set(xlim=(0.4, last + 0.6), ylim=(0, None), xlabel=counted, ylabel="probability")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.legend(ax, keys)
    return ax
