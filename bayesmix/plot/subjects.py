"""Repeated measures: the figure of a trajectory paper."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bayesmix.data.domains import BINARY, LEVEL
from bayesmix.data.groups import lengths
from bayesmix.data.rows import visit_numbers
from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.plot import draws, events, style
from bayesmix.plot.covariates import covariate, draw_means, is_numeric, name_axis, positions
from bayesmix.plot.observed import Fitted, choose, per_cell, plot_function, record_of, representative
from bayesmix.plot.text import keep_literal, label, short
from bayesmix.record.reading import covariate_table
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array, Params
from bayesmix.summaries.regression.regressions import predict_response
from bayesmix.summaries.regression.survival import event_columns
from bayesmix.text import listing, row_listing

_SUBJECT_MARKERS = "PXd*<>ph"  # unlike those of the classes' means
_LINE_POINTS, _MAX_PANELS = 50, 9
_MAX_WAVES, _N_BINS = 16, 10  # with more distinct times, they are put in bins of equal counts
_FLATTENED = 2.0  # times the range of nearly all the data
_FEWEST = 3.0  # measurements in a class, for their mean to be drawn


@plot_function
def trajectories(
    fit: Fitted,
    along: str | None = None,
    *,
    response: Any = None,
    at: Mapping[str, Any] | None = None,
    subjects: Any = None,
    most: int = 200,
    prob: float = 0.89,
    ax: Axes | None = None,
) -> Axes:
    """A panel for each outcome, with each class's fitted curve and band, and its observed mean at each wave.

    Observed means weigh each subject by its responsibilities, and times that differ between subjects are put in bins.
    A curve ends where its class's measurements do. A time to an event gets its survival curves. The legend gives the
    classes' shares.

    Parameters
    ----------
    along : str, optional
        The covariate, by default the formula's first number.
    response : str or list, optional
        The outcomes, by default all, up to nine. One with no regression has no fitted curves, and without `along` each
        subject's measurements are in the order of the table.
    subjects : list, optional
        Training subjects to pick out by name. Each gets its fitted line over the whole range, with a band.
    most : int, default 200
        How many subjects' own paths to draw faintly. Those of yes/no and ordered answers are never drawn.

    Examples
    --------
    >>> visits = pd.DataFrame({"who": np.repeat(range(20), 5), "t": np.tile(range(5), 20)})
    >>> visits["y"] = np.random.default_rng(0).normal(3 * visits["t"] * (visits["who"] < 8))
    >>> fit = bm.fit(bm.Mixture(2, bm.Regression("y ~ t")), visits, "em", groups="who", progress=False)
    >>> bm.plot.trajectories(fit)
    <Axes...>
    """
    record = record_of(fit)
    if record.binding.unit_noun == "subject" and record.binding.groups is None:
        raise ModelError("These subjects change class, so they have no class's trajectory. Use plot.transitions.")
    if record.binding.groups is None:
        raise ModelError("A trajectory joins one subject's rows. Pass groups= to bm.fit, or use plot.curves.")
    once, schema = record.binding.schema.recording.per_subject, record.binding.schema
    timed = [column for column in event_columns(record) if column.name in once]
    unordered = {own.name for own in schema.columns if len(own.scores) > 2 and not own.ordered}
    every = [own for own in record.modelled if own.name not in {*once, *unordered}] + timed or record.modelled
    outcomes = every[:_MAX_PANELS] if response is None else choose(record.modelled, response)

    host, panels = style.panels(ax, len(outcomes), height=3.2)
    keys = style.component_keys(record.classes, shares=draws.weights(record))
    for panel, y in zip(panels, outcomes, strict=True):
        if y in timed:
            keys |= style.band_key(prob) | events.draw_fitted(panel, record, y, prob)
        else:
            keys |= _draw_outcome(panel, record, y, along, at, subjects, most, prob)
    style.note_columns(host, len(outcomes), len(every) * (response is None))
    style.legend(host, keys)
    return host


def _draw_outcome(
    ax: Axes, record: Record, y: Observed, along: str | None, at: Any, subjects: Any, most: int, prob: float
) -> dict[str, Any]:
    parts = [part for part in record.parts if part.is_regression and y.position in part.columns]
    if (column := record.binding.schema.columns[y.position]).yes_no or (column.levels and y.domain != LEVEL):
        y = y._replace(domain=BINARY, levels=column.levels or (0, 1))  # which a regression takes for a count
    if parts:
        x: Observed | None = covariate(record, [part.field for part in parts], along)
    else:
        x = None if along is None else choose(record.columns, along)[0]

    def points(fields: Params) -> Array:
        times = visit_numbers(fields) + 1.0 if x is None else positions(x, x.cells(fields))
        return np.column_stack([times, _scores(record, y, y.cells(fields))])

    chosen = {} if subjects is None else _subject_lines(record, subjects, x if parts else None, y, prob)
    if y.levels is None:
        rows = record.rows.take(np.unique(representative(record.rows, most)))
        paths = np.split(points(rows.fields), np.cumsum(lengths(rows.fields))[:-1])
        _draw_paths(ax, paths, style.blend(record.probabilities(rows)), 0.08 if chosen else 0.16)
    keys: dict[str, Any] = {}
    every, members = (
        points(record.rows.fields),
        per_cell(record.probabilities() * record.rows.weight[:, None], record.rows),
    )
    seen = ~np.isnan(every).any(1)
    if parts and x:
        table = predict_response(record, None, x.name, at, True, prob, y.name)
        if x.levels is None and x.name not in (at or {}):
            table = _where_measured(table, record.classes, every[seen, 0], members[seen])
        keys = draw_means(ax, record, x, table, ("mean_lower", "mean_upper"), prob, joined=True)
        held = [own.name for part in parts for own in record.binding.schema.covariates_of(part.field)]
        values = covariate_table(record, None, x.name, at)[[name for name in dict.fromkeys(held) if name != x.name]]
        words = (
            f"{name} = {own:.4g}" if isinstance(own, float) else f"{name} = {own}"
            for name, own in values.iloc[0].items()
        )
        label(ax, title=short(", ".join(words)) or None)
    keys |= _draw_observed(ax, every[seen], members[seen], joined=not parts)
    keys |= _draw_chosen(ax, chosen, str(record.binding.groups))
    ax.set_xlabel("measurement")
    name_axis(ax, x)
    if y.levels is None:
        label(ax, y=y.name)
        _without_outliers(ax, y.cells(record.rows.fields))
    else:
        low, high = _scores(record, y, np.array([0, len(y.levels) - 1]))
        ax.set_ylim(low - (high - low) / 50, high + (high - low) / 50)
        if len(y.levels) > 2 and not is_numeric(y):
            ranks = _scores(record, y, np.arange(len(y.levels)))
            keep_literal(tick.label1 for tick in ax.set_yticks(ranks, [short(level) for level in y.levels]))
        label(ax, y=f"P({y.name} = {y.levels[1]})" if (low, high) == (0, 1) else f"mean of {y.name}")
    return keys


def _where_measured(table: pd.DataFrame, classes: Sequence[Any], times: Array, members: Array) -> pd.DataFrame:
    """Each class's curve is blank outside the times [N] at which it has measurements, by their weights [N, K]."""
    table, order = table.copy(), np.argsort(times)
    for name, weight in zip(classes, members[order].T, strict=True):
        before = weight.cumsum()
        inside = times[order][(before >= _FEWEST) & (before[-1] - before + weight >= _FEWEST)]
        if name in table.columns.get_level_values(0) and len(np.unique(inside)) > 1:
            step = table.index[1] - table.index[0]
            table.loc[(table.index <= inside[0] - step) | (table.index >= inside[-1] + step), name] = np.nan
    return table


def _scores(record: Record, y: Observed, codes: Array) -> Array:
    """On the scale on which the response is predicted."""
    if y.levels is None or y.domain == BINARY:
        return codes
    scores = record.binding.schema.columns[y.position].scores
    return np.interp(codes, np.arange(len(scores)), scores)


def _without_outliers(ax: Axes, cells: Array) -> None:
    """A few paths that run far off would flatten the curves."""
    lines = (np.asarray(line.get_ydata(), float) for line in ax.lines)
    values = np.concatenate([np.nanquantile(cells, [0.01, 0.99]), *lines])
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    if 0 < _FLATTENED * (high - low) < np.ptp(ax.get_ylim()):
        ax.set_ylim(low - (high - low) / 20, high + (high - low) / 20)


def _draw_paths(ax: Axes, paths: list[Array], colours: Array, alpha: float) -> None:
    paths = [path[~np.isnan(path).any(1)] for path in paths]
    paths = [path[np.argsort(path[:, 0], kind="stable")] for path in paths]
    ax.add_collection(LineCollection(paths, colors=colours, linewidths=0.6, alpha=alpha, zorder=0))
    # Dots, or a subject with one measurement would not show.
    dots = np.concatenate(paths)
    ax.scatter(
        dots[:, 0], dots[:, 1], 3, np.repeat(colours, list(map(len, paths)), 0), alpha=alpha, linewidths=0, zorder=0
    )


def _draw_observed(ax: Axes, points: Array, members: Array, joined: bool) -> dict[str, Any]:
    """The means of the points [N, 2] in each wave, by their weights in the classes [N, K]."""
    times, wave = np.unique(points[:, 0], return_inverse=True)
    if len(times) > _MAX_WAVES:
        wave = np.searchsorted(np.quantile(points[:, 0], np.arange(1, _N_BINS) / _N_BINS), points[:, 0])
    look: dict[str, Any] = {"markersize": 5, "markerfacecolor": "white", "markeredgewidth": 1.3, "zorder": 3}
    for k, weight in enumerate(members.T):
        count, *totals = (np.bincount(wave, weight * own) for own in (1, *points.T))
        means = [total[count >= _FEWEST] / count[count >= _FEWEST] for total in totals]
        ax.plot(*means, marker=style.marker(k), color=style.colour(k), linestyle="-" * joined, linewidth=2, **look)
    return {"observed mean": Line2D([], [], color=style.GREY, marker="o", linestyle="", **look)}


def _draw_chosen(ax: Axes, chosen: dict[Any, tuple[pd.Series, pd.DataFrame]], groups: str) -> dict[str, Any]:
    keys = {}
    for (name, (seen, line)), marker in zip(chosen.items(), itertools.cycle(_SUBJECT_MARKERS)):
        look: dict[str, Any] = {"color": style.INK, "marker": marker, "markersize": 5, "markerfacecolor": "white"}
        ax.fill_between(line.index, line["mean_lower"], line["mean_upper"], color=style.INK, alpha=0.12, linewidth=0)
        ax.plot(line.index, line["mean"], color=style.INK, linewidth=1.1, linestyle="--")
        end = line.index[-1], line["mean"].iloc[-1]
        keep_literal(
            [ax.annotate(short(str(name)), end, (3, 0), textcoords="offset points", va="center", size="small")]
        )
        ax.plot(seen.index, seen, linestyle="", **look)
        keys[short(f"{groups} {name}")] = Line2D([], [], linewidth=1.1, linestyle="--", **look)
    return keys


def _subject_lines(
    record: Record, subjects: Any, x: Observed | None, y: Observed, prob: float
) -> dict[Any, tuple[pd.Series, pd.DataFrame]]:
    """Each named subject's measurements and fitted line, by x. Its other covariates stay as at its last visit."""
    binding = record.binding
    if x is None or not is_numeric(x):
        raise ModelError(f"A subject's line needs a Regression of {y.name!r} along a number. Leave subjects= out.")
    names = list(dict.fromkeys(subjects if np.iterable(subjects) and not isinstance(subjects, str) else [subjects]))
    if unknown := [name for name in names if name not in record.rows.index]:
        raise ModelError(f"There is no subject {listing(unknown)}. The fit has {row_listing(record.rows.index)}.")
    table = binding.table[binding.schema.used].reset_index(drop=True)
    times = pd.to_numeric(table[x.name])
    grid, lines = np.array(x.levels or np.linspace(times.min(), times.max(), _LINE_POINTS)), {}
    for name in names:
        visits = table[table[binding.groups] == name]
        ahead = table.loc[[times[visits.index].idxmax()] * len(grid)].drop(
            columns=binding.schema.outcomes, errors="ignore"
        )
        both = pd.concat([visits, ahead.assign(**{x.name: grid})], ignore_index=True)
        line = predict_response(record, both, None, None, False, prob, y.name).tail(len(grid)).set_axis(grid)
        lines[name] = (
            pd.Series(_scores(record, y, binding.schema.encode(visits)[:, y.position]), times[visits.index]),
            line,
        )
    return lines
