"""What each component is like."""

import itertools
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bayesmix.analysis.merging import Grouping
from bayesmix.data.scales import Scales
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.plot import draws, style
from bayesmix.plot.observed import Fitted, choose, grouped, per_cell, plot_function, record_of
from bayesmix.plot.text import label, name_ticks, short
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes import profiles as profile
from bayesmix.summaries.classes.clusters import Clusters
from bayesmix.text import listing

_STANDARD = "mean, in sds from the mean of all rows"
_SCALES = {profile.MEAN: _STANDARD, profile.SCORE: "mean answer", profile.PROBABILITY: "probability"}
_KINDS = "auto", "means", "levels", "bars"
_MAX_LINES, _MAX_ITEMS = 30, 60
_MIN_JOINED = 5  # items on one scale, from which a line joins each class's means
_MAX_LEVELS_IN_LEGEND = 12


class Entry(NamedTuple):
    """One line of a profile. Entries on the same scale share a panel."""

    name: str
    scale: str
    figures: Array  # [3, K]: the mean and the ends of its interval


@plot_function
def profiles(
    fit: Fitted | Clusters,
    columns: Any = None,
    *,
    kind: str = "auto",
    var_name: str | None = None,
    most: int | None = None,
    prob: float = 0.89,
    ax: Axes | None = None,
) -> Axes:
    """Each component's mean of each number and probability of each answer, with intervals, in the table's order.

    The response of a regression is shown by its coefficients. The legend gives the classes' sizes.

    Parameters
    ----------
    fit : Fit or Clusters
        The result of `bm.fit`, or `found.clusters`.
    columns : names or positions, optional
        By default all.
    kind : {"auto", "means", "levels", "bars"}, default "auto"
        For items with levels: the mean of those that are ordered, a point for each level, or stacked bars. By default
        `Ordinal` items get means, and `Categorical` ones get points, or bars if they have over 30 levels in all.
    var_name : str, optional
        Show this variable of the posterior instead, in its own units. For your own program, the default is `mu`, or
        else another variable with a value for each component.
    most : int, optional
        Of more lines than this, those on which the components differ most are kept. By default up to 60 lines are all
        shown, and 30 of any more.
    """
    record, grouping = grouped(fit)
    if kind not in _KINDS:
        raise ModelError(f"kind must be one of {listing(_KINDS)}, not {kind!r}.")
    chosen = choose(record.modelled, columns)
    if var_name is not None or not record.parts:
        record = record_of(fit)  # a cluster has no parameters of its own
        return _points(
            record, grouping, _variable_entries(record, draws.main_variable(record, var_name), prob), most, prob, ax
        )
    lines = _lines(record, grouping, record.scorer.thinned(draws.MAX_DRAWS), chosen, False)
    kind = _suited(record, lines, len(chosen), most) if kind == "auto" else kind
    if kind == "bars":
        return _bars(record, grouping, lines, ax)
    return _points(record, grouping, _column_entries(record, grouping, chosen, kind == "means", prob), most, prob, ax)


def _lines(
    record: Record, grouping: Grouping, scorer: Scorer, columns: list[Observed], means: bool
) -> list[profile.Line]:
    """In the order of `columns`."""
    order = {column.name: place for place, column in enumerate(columns)}
    found = profile.lines(record, scorer, means, {column.position for column in columns}, grouping)
    return sorted(found, key=lambda line: order[line.item])


def _suited(record: Record, lines: list[profile.Line], n_items: int, most: int | None) -> str:
    if any("thresholds" in part.family.dims for part in record.parts):
        return "means"
    if len(lines) <= (most or _MAX_LINES):
        return "levels"
    only_levels = all(line.kind == profile.PROBABILITY for line in lines)
    return "bars" if only_levels and most is None and len(lines) / 2 > n_items <= _MAX_ITEMS else "means"


def _sized_keys(record: Record, grouping: Grouping) -> dict[str, Any]:
    return style.component_keys(grouping.names, grouping.word, grouping.summed(draws.weights(record), 0))


def _points(
    record: Record, grouping: Grouping, entries: list[Entry], most: int | None, prob: float, ax: Axes | None
) -> Axes:
    most = most or (_MAX_ITEMS if len(entries) <= _MAX_ITEMS else _MAX_LINES)
    contrast = [np.ptp(np.ma.masked_invalid(entry.figures[0]).filled(0)) for entry in entries]
    kept = [entries[place] for place in np.sort(np.argsort(contrast, kind="stable")[::-1][:most])]
    groups = {scale: [e for e in kept if e.scale == scale] for scale in dict.fromkeys(e.scale for e in kept)}

    gap = 1.8  # lines, for the axis under each panel
    lines = len(kept) + gap * (len(groups) - 1)
    line_height = min(0.22 + 0.04 * len(grouping.names), 0.5, 10 / lines if lines < _MAX_ITEMS else 0.2)
    ax, top = style.axes(ax, 7.2, max(2.6, 0.8 + line_height * lines)), 1.0
    for scale, group in groups.items():
        height = len(group) / lines
        panel = ax if len(groups) == 1 else style.inset(ax, (0, top - height, 1, height))
        _draw_profile(panel, group)
        label(panel, scale)
        top -= height + gap / lines
    if len(kept) < len(entries):
        label(ax, title=f"The {len(kept)} of {len(entries):,} that differ most")
    style.legend(ax, _sized_keys(record, grouping) | style.band_key(prob, bars=True))
    return ax


def _draw_profile(ax: Axes, entries: list[Entry]) -> None:
    means, lower, upper = np.stack([entry.figures for entry in entries], -1)
    joined = entries[0].scale in (_STANDARD, _SCALES[profile.SCORE]) and len(entries) >= _MIN_JOINED
    for k, mean in enumerate(means):
        places = np.arange(len(entries)) + (0.3 if joined else 0.7) * ((k + 0.5) / len(means) - 0.5)
        ax.hlines(places, lower[k], upper[k], color=style.colour(k), linewidth=1.6)
        line: dict[str, Any] = {"linestyle": "-" if joined else "", "linewidth": 0.8}
        ax.plot(mean, places, marker=style.marker(k), color=style.colour(k), markersize=4.5, **line)
    for place in range(0, len(entries), 2):
        ax.axhspan(place - 0.5, place + 0.5, color=style.PALE, alpha=0.35, linewidth=0, zorder=0)
    name_ticks(ax.yaxis, [entry.name for entry in entries])
    ax.set_ylim(len(entries) - 0.5, -0.5)
    if entries[0].scale == _STANDARD:
        ax.axvline(0, color=style.GREY, linewidth=0.6, zorder=0)


def _bars(record: Record, grouping: Grouping, lines: list[profile.Line], ax: Axes | None) -> Axes:
    """A panel for each class, with a bar for each item that its answers divide."""
    if numbers := [line.item for line in lines if line.kind != profile.PROBABILITY]:
        raise ModelError(f"Bars divide an item among its levels, and {listing(numbers)} has none. Pass columns=.")
    items = {item: list(own) for item, own in itertools.groupby(lines, lambda line: line.label)}
    levels = list(dict.fromkeys(line.level for own in sorted(items.values(), key=len, reverse=True) for line in own))
    shared = len(levels) <= _MAX_LEVELS_IN_LEGEND  # otherwise a colour stands for a place in each item's own list
    names = list(map(short, levels)) if shared else [f"level {n + 1}" for n in range(max(map(len, items.values())))]
    colours = matplotlib.colormaps["viridis"](np.linspace(0.05, 0.95, len(names)))
    shares = np.zeros((len(grouping.names), len(names), len(items)))
    for row, own in enumerate(items.values()):
        for place, line in enumerate(own):
            shares[:, levels.index(line.level) if shared else place, row] = line.values.mean(0)

    ax = style.axes(ax, 2.6 + 1.5 * len(grouping.names), max(2.4, 1.1 + 0.24 * len(items)))
    for k, (title, widths) in enumerate(zip(_sized_keys(record, grouping), shares, strict=False)):
        panel = style.panel(ax, 0, k, (1, len(grouping.names)), (0, 0.12))
        for width, end, colour in zip(widths, widths.cumsum(0), colours, strict=True):
            panel.barh(range(len(items)), width, 0.8, end - width, color=colour)
        name_ticks(panel.yaxis, list(items) if k == 0 else [])
        panel.set(xlim=(0, 1), ylim=(len(items) - 0.5, -0.5))
        panel.set_xticks([0, 0.5, 1], ["0", ".5", "1"])
        label(panel, "probability", title=title.replace(" (", "\n("))
    style.legend(ax, {name: Patch(color=colour) for name, colour in zip(names, colours, strict=True)})
    return ax


def _variable_entries(record: Record, name: str, prob: float) -> list[Entry]:
    def flat(scorer: Scorer) -> Array:
        return record.by_component(name, record.reported(scorer)[name]).reshape(len(scorer.permutation), -1)

    figures = (
        tabulate(record, flat, prob)[profile.STATISTICS]
        .to_numpy()
        .reshape(record.n_components, -1, 3)
        .transpose(1, 2, 0)
    )
    return [Entry(entry, name, three) for entry, three in zip(record.entry_names(name), figures, strict=True)]


def _column_entries(
    record: Record, grouping: Grouping, columns: list[Observed], means: bool, prob: float
) -> list[Entry]:
    lines = _lines(record, grouping, record.first, columns, means)
    figures = profile.figures(
        record, lambda scorer: _lines(record, grouping, scorer, columns, means), prob, draws.MAX_DRAWS
    )
    y, by_name = record.rows.fields["y"], {column.name: column for column in columns}
    weight, entries = per_cell(record.rows.weight, record.rows), []
    scales = Scales.of(y, weight)
    for line, values in zip(lines, figures.swapaxes(1, 2), strict=True):
        column, name = by_name[line.item], line.label
        if line.kind == profile.MEAN:
            values = (values - scales.mean[column.position]) / (scales.sd[column.position] or 1)
        elif line.kind == profile.COEFFICIENT:
            name = f"{name}.coef[{line.level}]" if y.shape[-1] > 1 or line.group is not None else f"coef[{line.level}]"
        elif line.kind == profile.PROBABILITY and column.levels is not None:
            if len(column.levels) == 2 and line.level != column.levels[1]:
                continue
            name = name if column.levels == (0, 1) else f"{name} = {line.level}"
        entries.append(Entry(name, _SCALES.get(line.kind, f"coefficient, for {line.item}"), values))
    return entries
