"""Components whose columns are pixels."""

import math

import numpy as np
from matplotlib.axes import Axes

from bayesmix.errors import ModelError
from bayesmix.plot import draws, style
from bayesmix.plot.observed import Fitted, plot_function, record_of
from bayesmix.plot.text import label, short

_SMALLEST_SIDE = 4  # a table of four or nine columns is hardly ever a picture


@plot_function
def images(
    fit: Fitted, shape: tuple[int, int] | None = None, *, var_name: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each component's means as a picture, under its weight.

    Parameters
    ----------
    shape : (int, int), optional
        The height and width of a picture, whose pixels are the columns. By default a square.
    var_name : str, optional
        The variable to show, by default `mu`.

    Examples
    --------
    >>> pixels = np.random.default_rng(0).random((200, 16)) < np.tile([[0.9, 0.1], [0.1, 0.9]], (100, 8))
    >>> fit = bm.fit(bm.Mixture(2), pixels, "em", progress=False)
    >>> bm.plot.images(fit)
    <Axes...>
    """
    record = record_of(fit)
    name, classes = draws.main_variable(record, var_name), record.classes
    means = record.by_component(name, record.reported()[name]).mean(0)
    n_pixels = means.shape[1]
    shape = (max(_SMALLEST_SIDE, math.isqrt(n_pixels)),) * 2 if shape is None else shape
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != n_pixels:
        raise ModelError(
            f"{name!r} has {n_pixels:,} value(s) for each component, which is no picture of shape {shape}. "
            "Pass shape=(height, width), or use plot.profiles."
        )
    low, high = np.nanmin(means), np.nanmax(means)
    low, high = (0, 1) if low >= 0 and 0.5 < high <= 1 else (low, high)
    n_columns = len(classes) if len(classes) <= 6 else math.ceil(len(classes) ** 0.5)
    grid = math.ceil(len(classes) / n_columns), n_columns
    ax = style.axes(ax, 1.15 * grid[1], 1.35 * grid[0])
    for k, weight in enumerate(draws.weights(record)):
        panel = style.panel(ax, *divmod(k, n_columns), grid, (0.26, 0.08))
        panel.imshow(means[k].reshape(shape), cmap="Greys", vmin=low, vmax=high, interpolation="nearest")
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set(visible=True, color=style.colour(k), linewidth=2)
        label(panel, title=f"{short(classes[k])}: {weight:.1%}")
    return ax
