"""Regressions, gates and repeated measures, along one covariate."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesmix.data.formulas.formula import parse
from bayesmix.data.groups import lengths
from bayesmix.data.links import INITIAL
from bayesmix.data.rows import GATE, GROUP, visit_numbers
from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.plot import scatter, style
from bayesmix.plot.observed import Fitted, choose, plot_function, record_of, representative
from bayesmix.plot.text import keep_literal, short
from bayesmix.record.record import Record
from bayesmix.summaries.regression.regressions import class_probabilities, predict_response, regressions, require_gate
from bayesmix.text import listing, row_listing

_SUBJECT_MARKERS = "os^DvP<>X"
_LINE_POINTS = 50


@plot_function
def curves(
    fit: Fitted,
    along: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    response: str | None = None,
    prob: float = 0.89,
    ax: Axes | None = None,
) -> Axes:
    """Each component's regression over the data: its mean with a credible band, and where new values would fall.

    Parameters
    ----------
    along : str, optional
        The covariate, by default the formula's first number.

    Examples
    --------
    >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
    >>> fit = bm.fit(bm.Mixture(1, bm.Regression("body_mass_g ~ flipper_length_mm")), birds, progress=False)
    >>> bm.plot.curves(fit)
    <Axes...>
    """
    record = record_of(fit)
    response, parts = regressions(record, response)
    x, (y,) = _covariate(record, [part.field for part in parts.values()], along), choose(record.columns, response)
    table = predict_response(record, None, x.name, at, True, prob, response)
    cells, responsibilities = scatter.points(record, [x, y], jitter=0.1)
    ax = style.axes(ax, 6.8, 4.2)
    scatter.draw_points(ax, cells[0], cells[1], responsibilities, True, 12)
    keys = _draw_means(ax, record, x, table, ("mean_lower", "mean_upper"), prob)
    if x.levels is None and y.levels is None:
        for k in parts:
            ends = table[record.classes[k]][["lower", "upper"]]
            ax.plot(table.index, ends.to_numpy(), ":", color=style.colour(k), linewidth=1)
        keys[f"{prob:.0%} of new values"] = Line2D([], [], color=style.GREY, linestyle=":")
    scatter.name_axes(ax, x, y)
    style.legend(ax, keys | scatter.ring_key(responsibilities))
    return ax


@plot_function
def class_probability(
    fit: Fitted,
    along: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.89,
    ax: Axes | None = None,
) -> Axes:
    """Each class's probability under `Gated` or in each known group, before any response is seen.

    Parameters
    ----------
    along : str, optional
        The covariate, by default the formula's first number.

    Examples
    --------
    >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
    >>> fit = bm.fit(bm.Mixture(2, weights=bm.Gated("~ body_mass_g")), birds, "em", progress=False)
    >>> bm.plot.class_probability(fit)
    <Axes...>
    """
    record = record_of(fit)
    require_gate(record, any_formula=True)
    x = _covariate(record, [name for name in (GATE, INITIAL, GROUP) if name in record.binding.schema.designs], along)
    table = class_probabilities(record, None, x.name, at, prob)
    ax = style.axes(ax, 6.4, 3.6)
    keys = _draw_means(ax, record, x, table, ("lower", "upper"), prob)
    scatter.name_axes(ax, x, None)
    ax.set(ylim=(-0.02, 1.02), ylabel="probability of the class")
    style.legend(ax, keys)
    return ax


@plot_function
def trajectories(
    fit: Fitted,
    along: str | None = None,
    *,
    response: str | None = None,
    at: Mapping[str, Any] | None = None,
    subjects: Any = None,
    most: int = 200,
    prob: float = 0.89,
    ax: Axes | None = None,
) -> Axes:
    """A line for each of at most `most` subjects, in its classes' colours, under each class's regression.

    Parameters
    ----------
    along : str, optional
        The covariate, by default the formula's first number.
    response : str, optional
        Any modelled column, by default the first. If it has no regression, there are no class curves, and without
        `along` each subject's measurements are in the order of the table.
    subjects : list, optional
        Training subjects to pick out by name. Each gets its fitted line over the whole range, with a band.
    most : int, default 200
        How many subjects to draw.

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
    (y,) = choose(record.modelled, response, 1)
    parts = [part for part in record.parts if part.is_regression and y.position in part.columns]
    if parts:
        x: Observed | None = _covariate(record, [part.field for part in parts], along)
    else:
        x = None if along is None else choose(record.columns, along)[0]
    rows = record.rows.take(np.unique(representative(record.rows, most)))
    times = visit_numbers(rows.fields) + 1.0 if x is None else x.cells(rows.fields)
    paths = np.split(np.column_stack([times, y.cells(rows.fields)]), np.cumsum(lengths(rows.fields))[:-1])
    paths = [path[~np.isnan(path).any(1)] for path in paths]
    paths = [path[np.argsort(path[:, 0], kind="stable")] for path in paths]
    colours = style.blend(record.probabilities(rows))
    table = None
    if parts and x:
        table = predict_response(record, None, x.name, at, True, prob, y.name)

    chosen = {} if subjects is None else _subject_lines(record, subjects, x if parts else None, y, prob)
    alpha = 0.15 if chosen else 0.45

    ax = style.axes(ax, 6.8, 4.2)
    ax.add_collection(LineCollection(paths, colors=colours, linewidths=0.7, alpha=alpha))
    # Dots, or a subject with one measurement would not show.
    dots = np.concatenate(paths)
    ax.scatter(dots[:, 0], dots[:, 1], 4, np.repeat(colours, list(map(len, paths)), 0), alpha=alpha, linewidths=0)
    keys = style.component_keys(record.classes)
    if table is not None and x:
        keys = _draw_means(ax, record, x, table, ("mean_lower", "mean_upper"), prob)
    for (name, (seen, line)), marker in zip(chosen.items(), itertools.cycle(_SUBJECT_MARKERS)):
        look: dict[str, Any] = {"color": style.INK, "marker": marker, "markersize": 5, "markerfacecolor": "white"}
        ax.fill_between(line.index, line["mean_lower"], line["mean_upper"], color=style.INK, alpha=0.12, linewidth=0)
        ax.plot(line.index, line["mean"], color=style.INK, linewidth=1.1, linestyle="--")
        end = line.index[-1], line["mean"].iloc[-1]
        keep_literal(
            [ax.annotate(short(str(name)), end, (3, 0), textcoords="offset points", va="center", size="small")]
        )
        ax.plot(seen.index, seen, linestyle="", **look)
        keys[short(f"{record.binding.groups} {name}")] = Line2D([], [], linewidth=1.1, linestyle="--", **look)
    ax.set_xlabel("measurement")
    scatter.name_axes(ax, x, y)
    style.legend(ax, keys)
    return ax


def _subject_lines(
    record: Record, subjects: Any, x: Observed | None, y: Observed, prob: float
) -> dict[Any, tuple[pd.Series, pd.DataFrame]]:
    """Each named subject's measurements and fitted line, by x. Its other covariates stay as at its last visit."""
    binding = record.binding
    if x is None or x.levels is not None:
        raise ModelError(f"A subject's line needs a Regression of {y.name!r} along a number. Leave subjects= out.")
    names = list(dict.fromkeys(subjects if np.iterable(subjects) and not isinstance(subjects, str) else [subjects]))
    if unknown := [name for name in names if name not in record.rows.index]:
        raise ModelError(f"There is no subject {listing(unknown)}. The fit has {row_listing(record.rows.index)}.")
    table = binding.table[binding.schema.used].reset_index(drop=True)
    times = pd.to_numeric(table[x.name])
    grid, lines = np.linspace(times.min(), times.max(), _LINE_POINTS), {}
    for name in names:
        visits = table[table[binding.groups] == name]
        ahead = table.loc[[times[visits.index].idxmax()] * len(grid)].drop(
            columns=binding.schema.outcomes, errors="ignore"
        )
        both = pd.concat([visits, ahead.assign(**{x.name: grid})], ignore_index=True)
        line = predict_response(record, both, None, None, False, prob, y.name).tail(len(grid)).set_axis(grid)
        lines[name] = pd.Series(binding.schema.encode(visits)[:, y.position], times[visits.index]), line
    return lines


def _covariate(record: Record, designs: list[str], along: str | None) -> Observed:
    """The named covariate of these designs, or else their first that is a number."""
    formulas = [record.binding.schema.designs[design].formula for design in designs]
    names = list(dict.fromkeys(name for formula in formulas for name in parse(formula).columns))
    if not names or (along is not None and along not in names):
        raise ModelError(
            f"along must be a covariate of {listing(dict.fromkeys(formulas))}: {listing(names) or 'none'}."
        )
    columns = choose(record.columns, names if along is None else along)
    return min(columns, key=lambda column: column.levels is not None)


def _draw_means(
    ax: Axes, record: Record, x: Observed, table: pd.DataFrame, ends: tuple[str, str], prob: float
) -> dict[str, Any]:
    """Curves with bands along a number, and points with intervals along levels. Returns the legend's entries."""
    classes = record.classes
    for k, name in enumerate(classes):
        if name not in table.columns.get_level_values(0):
            continue
        mean, lower, upper = table[name][["mean", *ends]].to_numpy().T
        if x.levels is None:
            ax.fill_between(table.index, lower, upper, color=style.colour(k), alpha=0.25, linewidth=0)
            ax.plot(table.index, mean, color=style.colour(k), linewidth=2.2)
        else:
            places = np.array([x.levels.index(level) for level in table.index]) + 0.4 * ((k + 0.5) / len(classes) - 0.5)
            ax.vlines(places, lower, upper, color=style.colour(k), linewidth=2)
            ax.plot(places, mean, style.marker(k), color=style.colour(k), markersize=8, markeredgecolor="white")
    band = {f"{prob:.0%} interval": Patch(color=style.PALE)} if record.engine.has_posterior and not x.levels else {}
    return style.component_keys(classes) | band
