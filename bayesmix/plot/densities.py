"""The fitted density over one column or two."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LightSource

from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.plot import bins, draws, style
from bayesmix.plot.draws import MAX_DRAWS
from bayesmix.plot.observed import Fitted, choose, per_cell, plot_function, record_of, some_rows
from bayesmix.plot.text import label
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array, interval_ends
from bayesmix.summaries.classes.marginals import marginal
from bayesmix.text import listing, percent

_MAX_PANELS = 6
_MAX_POINTS = 2000
_MASSES = (0.95, 0.8, 0.5)


@plot_function
def density(fit: Fitted, columns: Any = None, *, prob: float = 0.89, ax: Axes | None = None) -> Axes:
    """The data's histogram under the mixture's density, its credible band, and each weighted component.

    With known errors the curves are of the true values, and under truncation of the rows that can be seen.

    Parameters
    ----------
    columns : names or positions, optional
        One panel each, with the rest integrated out. By default the first six.
    """
    record = record_of(fit)
    modelled = record.modelled
    chosen = choose(modelled, columns, _MAX_PANELS)
    grids = [_line(column, column.cells(record.rows.fields)) for column in chosen]
    marginals = [
        marginal(record, [column], grid[:, None], MAX_DRAWS) for column, grid in zip(chosen, grids, strict=True)
    ]
    ax, panels = style.panels(ax, len(chosen), any(map(bins.crowded, chosen)))
    lines: dict[str, Any] = {}
    for panel, column, grid, fitted in zip(panels, chosen, grids, marginals, strict=True):
        bounds = bins.edges(column, record)
        heights = bins.heights(column.cells(record.rows.fields), bounds, per_cell(record.rows.weight, record.rows))
        keys = {"data": bins.draw(panel, column, bounds, heights)}
        keys |= (_draw_curves if column.levels is None else _draw_levels)(panel, grid, *fitted, prob)
        if column.name in record.binding.schema.noisy:  # which are narrower than the data
            keys["true values"] = keys.pop("mixture")
        lines |= bins.draw_cuts(panel, record, column)
        # A density may be unbounded, as a Gamma's is at 0, and its peak would flatten all the rest.
        panel.set_ylim(0, min(panel.get_ylim()[1], 2.5 * heights.max()))
    if columns is None:
        style.note_columns(ax, len(chosen), len(modelled))
    style.legend(ax, keys | lines | style.component_keys(record.classes))
    return ax


def _line(column: Observed, cells: Array, size: int = 256, margin: float = 0.08) -> Array:
    """Even steps, and steps that follow the data, so that a narrow component is not missed."""
    if column.levels is not None:
        return np.arange(len(column.levels), dtype=float)
    low, high = np.nanmin(cells), np.nanmax(cells)
    even = np.linspace(low - margin * (high - low), high + margin * (high - low), size)
    if not column.domain.continuous:
        return np.unique(even.round().clip(0))
    # Midpoints, since a point mass at a recorded value has no place on a curve of density.
    quantiles = np.unique(np.nanquantile(cells, np.linspace(0, 1, size // 2)))
    return np.unique([*even, *(quantiles[1:] + quantiles[:-1]) / 2])


def _draw_curves(ax: Axes, grid: Array, components: Array, total: Array, prob: float) -> dict[str, Any]:
    dots: dict[str, Any] = {"marker": "o", "markersize": 3} if len(grid) < 50 else {}
    keys: dict[str, Any] = {"mixture": ax.plot(grid, total.mean(1), color=style.INK, linewidth=1.8, **dots)[0]}
    if total.shape[1] > 1:
        band = np.quantile(total, interval_ends(prob), axis=1)
        keys[f"{percent(prob)} interval"] = ax.fill_between(grid, *band, color=style.INK, alpha=0.28, linewidth=0)
    for k, curve in enumerate(components.T):
        ax.plot(grid, curve, color=style.colour(k), linewidth=1.3, **dots)
    return keys


def _draw_levels(ax: Axes, grid: Array, components: Array, total: Array, prob: float) -> dict[str, Any]:
    """Levels have no order, so components are stacked and not joined by lines."""
    for k, (height, top) in enumerate(zip(components.T, components.cumsum(1).T, strict=True)):
        ax.bar(grid, height, 0.4, top - height, color=style.colour(k))
    keys: dict[str, Any] = {"mixture": ax.plot(grid, total.mean(1), "o", color=style.INK, markersize=4)[0]}
    if total.shape[1] > 1:
        band = np.quantile(total, interval_ends(prob), axis=1)
        keys[f"{percent(prob)} interval"] = ax.vlines(grid, *band, color=style.INK)
    return keys


@plot_function
def contours(fit: Fitted, columns: Any = None, *, ax: Axes | None = None) -> Axes:
    """The mixture's density over two columns in grey, and contours around 50%, 80% and 95% of each component.

    Parameters
    ----------
    columns : two names or positions, optional
        The rest are integrated out.
    """
    record = record_of(fit)
    pair, (x, y), joint, total = _plane(record, columns, follow_data=True)
    ax = style.axes(ax, 6.4, 4.4)
    ax.contourf(x, y, total, np.linspace(0.02, 1, 12) * total.max(), cmap="Greys", vmin=0, vmax=2.5 * total.max())
    rows = some_rows(record, _MAX_POINTS)
    ax.scatter(pair[0].cells(rows.fields), pair[1].cells(rows.fields), s=4, color=style.INK, alpha=0.4, linewidths=0)
    area = np.outer(np.gradient(y), np.gradient(x))
    seen = np.tensordot(area, joint, 2)
    for k, weight in enumerate(seen / seen.sum() if record.binding.schema.windows else draws.weights(record)):
        if len(levels := _enclosing(joint[..., k], area, weight)):
            ax.contour(x, y, joint[..., k], levels, colors=[style.colour(k)], linewidths=1.3)
    label(ax, pair[0].name, pair[1].name)
    style.legend(ax, style.component_keys(record.classes) | bins.draw_cuts(ax, record, *pair))
    return ax


def _enclosing(heights: Array, area: Array, mass: float) -> Array:
    """The heights above which each of `_MASSES` lies, less those for which the grid holds too little."""
    order = np.argsort(-heights, axis=None)
    places = np.searchsorted(np.cumsum((heights * area).ravel()[order]), mass * np.array(_MASSES))
    reached = places[places < len(order)]
    lowest = order[reached]
    levels = np.unique(heights.take(lowest))
    return levels[(levels > heights.min()) & (levels < heights.max())]


@plot_function
def surface(fit: Fitted, columns: Any = None, *, ax: Axes | None = None) -> Axes:
    """The mixture's density over two columns, coloured by responsibility. `ax` needs `projection="3d"`.

    Parameters
    ----------
    columns : two names or positions, optional
        The rest are integrated out.
    """
    record = record_of(fit)
    if ax is not None and getattr(ax, "name", None) != "3d":
        raise ModelError('surface needs 3-D axes. Make them with figure.add_subplot(projection="3d"), or omit ax.')
    pair, (x, y), joint, total = _plane(record, columns, follow_data=False)
    space: Any = style.axes(ax, 6.4, 4.6, "3d")
    relief = total / total.max()
    blend = style.blend(joint / np.maximum(joint.sum(2, keepdims=True), 1e-300))
    fade = np.clip(8 * relief, 0, 1)[..., None]
    light = 0.7 + 0.3 * LightSource(315, 55).hillshade(relief, vert_exag=20)[..., None]
    colours = np.clip((fade * blend + 1 - fade) * light, 0, 1)
    space.plot_surface(
        *np.meshgrid(x, y), total, facecolors=colours, rstride=1, cstride=1, shade=False, linewidth=0.3, rasterized=True
    )
    space.set_box_aspect((4, 4, 2.4), zoom=0.95)
    space.view_init(35, -72)
    space.locator_params(nbins=5)
    label(space, pair[0].name, pair[1].name)
    space.set_zlabel("density")
    return space


def _plane(record: Record, columns: Any, follow_data: bool) -> tuple[list[Observed], list[Array], Array, Array]:
    """Two columns, a grid along each, the weighted density of each component [y, x, K], and the mixture's [y, x]."""
    measured = [column for column in record.modelled if column.domain.continuous]
    pair = measured[:2] if columns is None else choose(record.columns, columns)
    if len(pair) != 2 or pair[0] == pair[1] or not all(column in measured for column in pair):
        raise ModelError(
            f"This needs two continuous columns, and the fit models {listing(c.name for c in measured) or 'none'}. "
            "Name two, or use plot.density or plot.clusters."
        )
    lines = [_line(column, column.cells(record.rows.fields), 80, 0.12) for column in pair]
    lines = lines if follow_data else [np.linspace(line[0], line[-1], 80) for line in lines]
    points = np.stack(np.meshgrid(*lines), -1)
    components, total = marginal(record, pair, points.reshape(-1, 2), MAX_DRAWS)
    return pair, lines, components.reshape(*points.shape[:2], -1), total.mean(1).reshape(points.shape[:2])
