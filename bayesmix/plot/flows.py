"""How subjects move between the classes over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesmix.plot import style
from bayesmix.plot.observed import Fitted, plot_function, record_of
from bayesmix.plot.text import label, name_ticks
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes.transitions import flows

_BAR, _GAP = 0.09, 0.025  # half a bar's width in waves, and the space between classes as a share of all


@plot_function
def transitions(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """Under `Markov`, a bar for each class and wave, and ribbons as thick as the number expected to move between them.

    A ribbon has the colour of the class that it leaves. Over 12 waves are pooled into one step, and each known group
    has a panel.

    Examples
    --------
    >>> geyser = bm.datasets.faithful().assign(eruption=range(272))
    >>> fit = bm.fit(bm.Mixture(2, weights=bm.Markov("eruption")), geyser, "em", progress=False)
    >>> bm.plot.transitions(fit)
    <Axes...>
    """
    record = record_of(fit)
    levels = record.binding.schema.known_groups
    each = [flows(record.in_group(group)) for group in range(len(levels))] or [flows(record)]
    ax = style.axes(ax, min(4.2 + 0.8 * len(each[0].times), 12), 3.8 if len(each) == 1 else 0.6 + 2.6 * len(each))
    for place, own in enumerate(each):
        panel = ax if len(each) == 1 else style.panel(ax, place, 0, (len(each), 1), (0.35, 0))
        _draw(panel, own.sizes, own.moves)
        name_ticks(panel.xaxis, own.times)
        label(panel, own.name if place == len(each) - 1 else None, title=levels[place] if levels else None)
    style.legend(ax, style.component_keys(record.classes))
    return ax


def _draw(ax: Axes, sizes: Array, moves: Array) -> None:
    """From the numbers in each class [waves, K], and those who move [waves - 1, from, to]."""
    total = sizes.sum(1).max()
    tops = np.cumsum(sizes + _GAP * total, 1) - sizes - _GAP * total
    along = np.linspace(0, 1, 40)
    eased = along**2 * (3 - 2 * along)
    for wave, own in enumerate(moves):
        leaving, arriving = tops[wave, :, None] + own.cumsum(1) - own, tops[wave + 1] + own.cumsum(0) - own
        for pair in np.ndindex(*own.shape):
            edge = leaving[pair] + (arriving[pair] - leaving[pair]) * eased
            look: dict[str, Any] = {"color": style.colour(pair[0]), "alpha": 0.25 if pair[0] == pair[1] else 0.55}
            ax.fill_between(wave + _BAR + along * (1 - 2 * _BAR), edge, edge + own[pair], linewidth=0, **look)
    for k, (size, top) in enumerate(zip(sizes.T, tops.T, strict=True)):
        ax.bar(range(len(size)), size, 2 * _BAR, top, color=style.colour(k))
        for wave in np.flatnonzero(size > 0.05 * total).tolist():
            box = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1.2}
            share = f"{size[wave] / sizes[wave].sum():.0%}"
            ax.text(wave, top[wave] + size[wave] / 2, share, ha="center", va="center", fontsize="x-small", bbox=box)
    ax.set(yticks=[], ylim=((tops + sizes).max() + _GAP * total, -_GAP * total))
    ax.spines["left"].set_visible(False)
