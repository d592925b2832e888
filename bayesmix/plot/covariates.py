"""Regressions and gates, along one covariate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesmix.data.formulas.formula import parse
from bayesmix.data.links import INITIAL
from bayesmix.data.rows import GATE, GROUP
from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.plot import scatter, style
from bayesmix.plot.observed import Fitted, choose, plot_function, record_of
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.regression.regressions import class_probabilities, predict_response, regressions, require_gate
from bayesmix.text import listing, percent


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
    x, (y,) = covariate(record, [part.field for part in parts.values()], along), choose(record.columns, response)
    table = predict_response(record, None, x.name, at, True, prob, response)
    cells, responsibilities = scatter.points(record, [x, y], jitter=0.1)
    ax = style.axes(ax, 6.8, 4.2)
    scatter.draw_points(ax, cells[0], cells[1], responsibilities, True, 12)
    keys = style.component_keys(record.classes) | draw_means(ax, record, x, table, ("mean_lower", "mean_upper"), prob)
    if x.levels is None and y.levels is None and len(table) > 2:
        for k in parts:
            ends = table[record.classes[k]][["lower", "upper"]]
            ax.plot(table.index, ends.to_numpy(), ":", color=style.colour(k), linewidth=1)
        keys[f"{percent(prob)} of new values"] = Line2D([], [], color=style.GREY, linestyle=":")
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
    x = covariate(record, [name for name in (GATE, INITIAL, GROUP) if name in record.binding.schema.designs], along)
    table = class_probabilities(record, None, x.name, at, prob)
    ax = style.axes(ax, 6.4, 3.6)
    keys = style.component_keys(record.classes) | draw_means(ax, record, x, table, ("lower", "upper"), prob)
    scatter.name_axes(ax, x, None)
    ax.set(ylim=(-0.02, 1.02), ylabel="probability of the class")
    style.legend(ax, keys)
    return ax


def covariate(record: Record, designs: list[str], along: str | None) -> Observed:
    """The named covariate of these designs, or else their first that is a number."""
    formulas = [record.binding.schema.designs[design].formula for design in designs]
    names = list(dict.fromkeys(name for formula in formulas for name in parse(formula).columns))
    if not names or (along is not None and along not in names):
        raise ModelError(
            f"along must be a covariate of {listing(dict.fromkeys(formulas))}: {listing(names) or 'none'}."
        )
    columns = choose(record.columns, names if along is None else along)
    return min(columns, key=lambda column: not is_numeric(column))


def is_numeric(x: Observed) -> bool:
    """Whether it belongs on a line of numbers, as waves 0, 1 and 4 do though they are levels."""
    return x.levels is None or (len(x.levels) > 2 and all(type(level) in (int, float) for level in x.levels))


def positions(x: Observed, codes: Array) -> Array:
    return np.array(x.levels, float)[codes.astype(int)] if x.levels and is_numeric(x) else codes


def name_axis(ax: Axes, x: Observed | None) -> None:
    """For points at `positions`."""
    scatter.name_axes(ax, x._replace(levels=None) if x and is_numeric(x) else x, None)


def draw_means(
    ax: Axes, record: Record, x: Observed, table: pd.DataFrame, ends: tuple[str, str], prob: float, joined: bool = False
) -> dict[str, Any]:
    """Curves with bands along a number, and points with intervals along levels, unless those are `joined` as waves."""
    classes, codes = record.classes, np.array([x.levels.index(own) for own in table.index] if x.levels else table.index)
    curved = joined or (x.levels is None and len(table) > 2)
    for k, name in enumerate(classes):
        if name not in table.columns.get_level_values(0):
            continue
        mean, lower, upper = table[name][["mean", *ends]].to_numpy().T
        if curved:
            ax.fill_between(positions(x, codes), lower, upper, color=style.colour(k), alpha=0.25, linewidth=0)
            ax.plot(positions(x, codes), mean, color=style.colour(k), linewidth=2.2)
        else:
            places = codes + 0.4 * ((k + 0.5) / len(classes) - 0.5)
            ax.vlines(places, lower, upper, color=style.colour(k), linewidth=2)
            ax.plot(places, mean, style.marker(k), color=style.colour(k), markersize=8, markeredgecolor="white")
            ax.set_xticks(codes)
    return style.band_key(prob, bars=not curved)
