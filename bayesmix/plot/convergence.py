"""How the engine ran."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmix.errors import ModelError
from bayesmix.plot import draws, style
from bayesmix.plot.observed import record_of
from bayesmix.plot.text import label, short
from bayesmix.result.fit import BaseFit
from bayesmix.result.labelled import posterior_dataset
from bayesmix.runtime.numerics import Array

_MAX_DRAWS_IN_CHAIN = 500
_SMOOTHING = 50  # steps


def trace(fit: BaseFit, var_names: Any = None, *, ax: Axes | None = None) -> Axes:
    """The chains end to end, under the sampler's own labels and after relabelling.

    Parameters
    ----------
    fit : Fit
        The result of `bm.fit`.
    var_names : str or list, optional
        One row each, by default the weights and the means. Of a variable with several entries, the one that best tells
        the components apart is shown.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    Axes
        The one drawn on.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
    >>> bm.plot.trace(fit)
    <Axes...>
    """
    record = record_of(fit)
    record.require_posterior("A trace", "Use plot.profiles")
    names = draws.component_variables(record, var_names)
    if var_names is None:
        names = [name for name in names if name in ("pi", draws.main_variable(record))]
    as_sampled = posterior_dataset(record.reported(relabelled=False), record.binding, record.draws.shape)
    stages = {"as sampled": as_sampled, "relabelled": record.posterior}
    ax = style.axes(ax, 9.0, 0.4 + 1.9 * len(names))
    for row, name in enumerate(names):
        before, after = (
            draws.by_component(record, name, stage).reshape(*record.permutation.shape, -1) for stage in stages.values()
        )
        entry = _most_telling(after)
        pair = [style.panel(ax, row, side, (len(names), 2), (0.28, 0.05)) for side in range(2)]
        pair[1].sharey(pair[0])
        for panel, title, values in zip(pair, stages, (before, after), strict=True):
            _draw_chains(panel, values[..., entry].reshape(*record.draws.shape, -1))
            panel.tick_params(labelbottom=row == len(names) - 1, labelleft=panel is pair[0])
            label(panel, title=f"{short(draws.entry_names(record, name)[entry])}, {title}")
    style.legend(ax, style.component_keys(record.classes))
    return ax


def _most_telling(values: Array) -> int:
    """The entry of [S, K, entries] with the most variance between components for its variance within them."""
    present = values[:, ~np.isnan(values).all((0, 2))]
    return int(np.argmax(present.mean(0).var(0) / (present.var(0).mean(0) + 1e-300)))


def _draw_chains(ax: Axes, values: Array) -> None:
    n_chains, n_draws, _ = values.shape
    kept = draws.spaced(n_draws, _MAX_DRAWS_IN_CHAIN)
    for chain, own in enumerate(values):
        for k, line in enumerate(own[kept].T):
            ax.plot(chain + kept / n_draws, line, color=style.colour(k), linewidth=0.5, alpha=0.85)
        if chain:
            ax.axvline(chain, color=style.INK, linewidth=0.6)
    ax.set_xticks(np.arange(n_chains) + 0.5, [f"chain {chain}" for chain in range(n_chains)])
    ax.tick_params(bottom=False)
    ax.set_xlim(0, n_chains)


def elbo(fit: BaseFit, *, ax: Axes | None = None) -> Axes:
    """The noisy ELBO at each step of SVI, and its running mean, which should end level.

    Parameters
    ----------
    fit : Fit
        The result of `bm.fit`.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    Axes
        The one drawn on.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "svi", progress=False)
    >>> bm.plot.elbo(fit)
    <Axes...>
    """
    record = record_of(fit)
    values = pd.Series(record.draws.elbo).replace([np.inf, -np.inf], np.nan)
    if values.empty:
        raise ModelError(f'Only a fit by engine="svi" has an ELBO, and this one is by {type(record.engine).__name__}.')
    smooth = values.rolling(_SMOOTHING, min_periods=1, center=True).mean()
    ax = style.axes(ax, 6.4, 3.2)
    keys = {
        "each step": ax.plot(values.to_numpy(), color=style.PALE, linewidth=0.7)[0],
        f"mean of {_SMOOTHING}": ax.plot(smooth.to_numpy(), color=style.INK)[0],
    }
    ax.set(xlabel="step", ylabel="ELBO, up to a constant")
    ax.ticklabel_format(axis="y", useOffset=False)
    style.legend(ax, keys)
    return ax
