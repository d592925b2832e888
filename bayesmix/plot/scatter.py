"""The rows, coloured by component."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bayesmix.analysis.merging import Grouping
from bayesmix.engines.scoring import spaced
from bayesmix.models.binding import Observed
from bayesmix.plot import bins, style
from bayesmix.plot.observed import Fitted, choose, grouped, per_cell, plot_function, some_rows
from bayesmix.plot.text import label, name_ticks
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes.clusters import Clusters
from bayesmix.summaries.classes.ellipsoids import ellipsoids

_MAX_COLUMNS = 4
_MAX_POINTS = 5000
_N_ELLIPSES = 20
_MAX_ERROR_BARS = 300
_SURE = 0.9


@plot_function
def clusters(
    fit: Fitted | Clusters, columns: Any = None, *, soft: bool = True, ellipses: bool = True, ax: Axes | None = None
) -> Axes:
    """The rows in their components' colours, with a panel for each pair beyond two columns.

    Parameters
    ----------
    fit : Fit or Clusters
        The result of `bm.fit`, or `found.clusters`.
    columns : names or positions, optional
        By default the first four, measurements first. One column is drawn against the probability of each row's
        component. Counts and answers are jittered.
    soft : bool, default True
        Blend the colours by probability, and ring the doubtful rows. Otherwise each row takes one colour.
    ellipses : bool, default True
        Draw Gaussian, t and skewed components at two standard deviations: the posterior mean in bold, among twenty
        draws.
    """
    record, grouping = grouped(fit)
    chosen = _default_columns(record) if columns is None else choose(record.columns, columns)
    cells, responsibilities = points(record, chosen)
    responsibilities = grouping.summed(responsibilities, 1)

    side, keys = len(chosen) - 1, ring_key(responsibilities) if soft else {}
    ax = style.axes(ax, 6.4, 4.4) if side < 2 else style.axes(ax, 0.9 + 2.2 * side, 0.7 + 2.0 * side)
    if not side:
        draw_points(ax, cells[0], responsibilities.max(1), responsibilities, soft, 18)
        name_axes(ax, chosen[0], None)
        ax.set(ylim=(0, 1.04), ylabel=f"probability of the row's {grouping.word}")
    for i, j in itertools.combinations(range(len(chosen)), 2):
        panel = ax if side == 1 else style.panel(ax, j - 1, i, (side, side), (0.06, 0.06))
        draw_points(panel, cells[i], cells[j], responsibilities, soft, 18 if side == 1 else 10)
        keys |= _draw_error_bars(panel, record, chosen[i], chosen[j]) | bins.draw_cuts(
            panel, record, chosen[i], chosen[j]
        )
        if ellipses:
            _draw_ellipses(panel, record, grouping, chosen[i], chosen[j])
        name_axes(panel, chosen[i] if j == side else None, chosen[j] if i == 0 else None)
        panel.tick_params(labelbottom=j == side, labelleft=i == 0, bottom=j == side, left=i == 0)
        panel.set(xlim=_limits(cells[i]), ylim=_limits(cells[j]))

    if columns is None:
        style.note_columns(ax, len(chosen), len(record.columns))
    style.legend(
        ax,
        style.component_keys(grouping.names, grouping.word) | keys,
        outside=side < 2,
    )
    return ax


def ring_key(responsibilities: Array) -> dict[str, Any]:
    """The legend's entry for doubtful rows, if there are any."""
    ring = Line2D([], [], color=style.INK, marker="o", fillstyle="none", linestyle="")
    return {f"under {_SURE:.0%} sure": ring} if (responsibilities.max(1) < _SURE).any() else {}


def _default_columns(record: Record) -> list[Observed]:
    """Measurements if there are two. Covariates fill any room, and come first so that they lie along the bottom."""
    every = record.columns
    measured = [column for column in every if column.modelled and column.domain.continuous]
    ranked = measured if len(measured) > 1 else sorted(every, key=lambda c: (not c.modelled, not c.domain.continuous))
    return sorted(ranked[:_MAX_COLUMNS], key=lambda column: column.modelled)


def points(record: Record, columns: list[Observed], jitter: float = 0.3) -> tuple[list[Array], Array]:
    """Each column's cells in some of the rows, and the probabilities [cells, K] of those rows' components."""
    rows, rng = some_rows(record, _MAX_POINTS), np.random.default_rng(0)
    cells = [column.cells(rows.fields) for column in columns]
    shifts = rng.uniform(-jitter, jitter, np.shape(cells)) * [[not column.domain.continuous] for column in columns]
    return list(cells + shifts), per_cell(record.probabilities(rows), rows)


def _limits(cells: Array) -> tuple[float, float]:
    """Set by the data alone: the ellipse of an empty component is as wide as its prior."""
    low, high = np.nanmin(cells), np.nanmax(cells)
    margin = 0.08 * (high - low) or 0.5
    return low - margin, high + margin


def name_axes(ax: Axes, *columns: Observed | None) -> None:
    label(ax, *(column and column.name for column in columns))
    for axis, column in zip((ax.xaxis, ax.yaxis), columns, strict=True):
        if column is not None and column.levels is not None:
            name_ticks(axis, column.levels)


def draw_points(ax: Axes, x: Array, y: Array, responsibilities: Array, soft: bool, size: float) -> None:
    component, doubtful = responsibilities.argmax(1), soft & (responsibilities.max(1) < _SURE)
    colours = style.blend(responsibilities) if soft else style.colour(component)
    size *= min(1.0, (400 / len(x)) ** 0.5)
    for ringed, k in itertools.product((False, True), np.unique(component)):
        own = (component == k) & (doubtful == ringed)
        if own.any():
            ring, area = (0.22 * size**0.5, 1.8 * size) if ringed else (0, size)
            ax.scatter(
                x[own], y[own], area, colours[own], marker=style.marker(k), edgecolors=style.INK, linewidths=ring
            )


def _draw_error_bars(ax: Axes, record: Record, *pair: Observed) -> dict[str, Any]:
    """Of some of the rows, and their entry in a legend."""
    if not {column.name for column in pair} & {*record.binding.schema.noisy}:
        return {}
    fields = some_rows(record, _MAX_ERROR_BARS).fields
    sds = {own.names[d]: sd[:, 0] for own in record.binding.schema.errors for d, sd in own.sds(fields).items()}
    x, y = (column.cells(fields) for column in pair)
    look: dict[str, Any] = {"fmt": "none", "ecolor": style.INK, "elinewidth": 0.5, "alpha": 0.25, "zorder": 0.4}
    ax.errorbar(x, y, sds.get(pair[1].name), sds.get(pair[0].name), **look)
    return {"error of one sd": Line2D([], [], color=style.INK, marker="+", markersize=10, linestyle="", alpha=0.4)}


def _draw_ellipses(ax: Axes, record: Record, grouping: Grouping, *pair: Observed) -> None:
    reported = {str(name): draws.to_numpy().reshape(-1, *draws.shape[2:]) for name, draws in record.posterior.items()}
    mean, cov = ellipsoids(record, reported, pair)
    colours = {k: style.colour(place) for place, own in enumerate(grouping.members) for k in own}
    angles = np.linspace(0, 2 * np.pi, 73)
    circle = 2 * np.stack([np.cos(angles), np.sin(angles)], 1)

    def outline(mean: Array, cov: Array) -> Array:
        return mean[..., None, :] + circle @ np.linalg.cholesky(cov).mT

    for k in np.flatnonzero(np.isfinite(mean).all((0, 2)) & (np.linalg.det(np.nan_to_num(cov)) > 0).all(0)).tolist():
        if len(mean) > 1:
            some = spaced(len(mean), _N_ELLIPSES)
            lines = list(outline(mean[some, k], cov[some, k]))
            ax.add_collection(LineCollection(lines, colors=[colours[k]], linewidths=0.6, alpha=0.25, zorder=0.5))
        ax.plot(*outline(mean[:, k].mean(0), cov[:, k].mean(0)).T, color=colours[k], linewidth=1.6)
