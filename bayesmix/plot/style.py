"""Colours, panels and legends that all plots share. Nothing here touches rcParams."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesmix.errors import ModelError
from bayesmix.plot.text import keep_literal, short
from bayesmix.runtime.numerics import Array
from bayesmix.text import percent

# Okabe and Ito's colours, less yellow and black, then four of Paul Tol's. Both sets suit colour-blind readers.
_PALETTE = to_rgba_array(
    ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#DDCC77"]
)[:, :3]
_MARKERS = "os^Dv"
_MAX_IN_LEGEND = 30
_LEGEND_LINES = 10

INK = "#222222"
GREY = "#777777"
PALE = "#E2E2E2"


def colour(component: Any) -> Any:
    """RGB of the component, or array of components, at this position."""
    return _PALETTE[np.asarray(component) % len(_PALETTE)]


def blend(responsibilities: Array) -> Array:
    """The components' colours, mixed in the proportions [..., K]."""
    return (responsibilities @ colour(range(responsibilities.shape[-1]))).clip(0, 1)


def marker(component: int) -> str:
    """Tells components apart once the colours repeat."""
    return _MARKERS[component // len(_PALETTE) % len(_MARKERS)]


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.0, projection: str | None = None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # it picks a backend, which those who bring their own Axes may not want

        ax = plt.figure(figsize=(width, height), layout="constrained").add_subplot(projection=projection)
        ax.spines[["top", "right"]].set_visible(False)
    elif not isinstance(ax, Axes):
        raise ModelError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}. Any panels are drawn inside it.")
    return ax


def panel(host: Axes, row: int, column: int, shape: tuple[int, int], gaps: tuple[float, float]) -> Axes:
    """One cell of a grid that fills `host`. `gaps` are between rows and between columns, as shares of a cell."""
    height, width = (1 / (count + (count - 1) * gap) for count, gap in zip(shape, gaps, strict=True))
    return inset(host, (column * width * (1 + gaps[1]), 1 - height - row * height * (1 + gaps[0]), width, height))


def inset(host: Axes, bounds: tuple[float, float, float, float]) -> Axes:
    host.set_axis_off()
    inner = host.inset_axes(bounds)
    inner.spines[["top", "right"]].set_visible(False)
    inner.tick_params(labelsize="small")
    return inner


def panels(ax: Axes | None, count: int, tall_labels: bool = False, height: float = 2.5) -> tuple[Axes, list[Axes]]:
    """The host, and `count` panels in reading order with room for their own labels. A lone panel is the host."""
    if count == 1:
        ax = axes(ax)
        return ax, [ax]
    n_columns = 2 if count in (2, 4) else 3
    shape = math.ceil(count / n_columns), n_columns
    ax = axes(ax, 1.6 + 3.1 * n_columns, 0.3 + (3.4 if tall_labels else height) * shape[0])
    gaps = 0.8 if tall_labels else 0.38, 0.36
    return ax, [panel(ax, *divmod(place, n_columns), shape, gaps) for place in range(count)]


def note_columns(ax: Axes, n_shown: int, n_columns: int) -> None:
    """Say so if the default choice left some out."""
    if n_shown < n_columns:
        ax.set_title(f"{n_shown} of {n_columns:,} columns", fontsize="medium")


def component_keys(classes: Sequence[Any], word: str = "component", shares: Array | None = None) -> dict[str, Artist]:
    """Legend entries. Numbered components say so while there is room, and named ones go by their names."""
    word = f"{word} " if len(classes) <= _LEGEND_LINES else ""
    names = [short(name) if isinstance(name, str) else f"{word}{name}" for name in classes[:_MAX_IN_LEGEND]]
    names = names if shares is None else [f"{name} ({share:.0%})" for name, share in zip(names, shares, strict=False)]
    return {name: Line2D([], [], color=colour(k), marker=marker(k), linestyle="") for k, name in enumerate(names)}


def band_key(prob: float, bars: bool = False) -> dict[str, Artist]:
    """The entry that says what the intervals hold."""
    return {f"{percent(prob)} interval": Line2D([], [], color=GREY, linewidth=1.6) if bars else Patch(color=PALE)}


def legend(ax: Axes, keys: dict[str, Any], outside: bool = True) -> None:
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)} if outside else {"loc": "upper right"}
    place |= {"ncols": math.ceil(len(keys) / _LEGEND_LINES), "columnspacing": 0.6, "handletextpad": 0.4}
    # Names are set afterwards, because matplotlib drops entries that start with an underscore.
    box = ax.legend(list(keys.values()), ["key"] * len(keys), frameon=False, fontsize="small", **place)
    for text, name in zip(box.get_texts(), keys, strict=True):
        text.set_text(name)
    keep_literal(box.get_texts())
