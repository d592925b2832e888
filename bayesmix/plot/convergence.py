"""How the engine ran."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmix.analysis.posterior import raw_report
from bayesmix.engines.scoring import spaced
from bayesmix.errors import ModelError
from bayesmix.plot import draws, style
from bayesmix.plot.observed import Fitted, plot_function, record_of
from bayesmix.plot.text import label, short
from bayesmix.runtime.numerics import Array

_MAX_DRAWS_IN_CHAIN = 500
_SMOOTHING = 50  # steps


@plot_function
def trace(fit: Fitted, var_names: Any = None, *, ax: Axes | None = None) -> Axes:
    """The chains end to end, under the sampler's own labels and after relabelling.

    Parameters
    ----------
    var_names : str or list, optional
        One row each, by default the weights and the means. Of a variable with several entries, the one that best tells
        the components apart is shown.
    """
    record = record_of(fit)
    record.require_posterior("A trace", "Use plot.profiles")
    names = draws.component_variables(record, var_names)
    if var_names is None:
        names = [name for name in names if name in ("pi", draws.main_variable(record))]
    with record.computing():
        stages = {"as sampled": raw_report(record.draws), "relabelled": record.reported()}
    ax = style.axes(ax, 9.0, 0.4 + 1.9 * len(names))
    for row, name in enumerate(names):
        before, after = (record.by_component(name, stage[name]) for stage in stages.values())
        entry = _most_informative(after)
        pair = [style.panel(ax, row, side, (len(names), 2), (0.28, 0.05)) for side in range(2)]
        pair[1].sharey(pair[0])
        for panel, title, values in zip(pair, stages, (before, after), strict=True):
            _draw_chains(panel, values[..., entry].reshape(*record.draws.shape, -1))
            panel.tick_params(labelbottom=row == len(names) - 1, labelleft=panel is pair[0])
            label(panel, title=f"{short(record.entry_names(name)[entry])}, {title}")
    style.legend(ax, style.component_keys(record.classes))
    return ax


def _most_informative(values: Array) -> int:
    """The entry of [S, K, entries] with the most variance between components for its variance within them."""
    present = values[:, ~np.isnan(values).all((0, 2))]
    return int(np.argmax(present.mean(0).var(0) / (present.var(0).mean(0) + 1e-300)))


def _draw_chains(ax: Axes, values: Array) -> None:
    n_chains, n_draws, _ = values.shape
    kept = spaced(n_draws, _MAX_DRAWS_IN_CHAIN)
    for chain in range(n_chains):
        for k, line in enumerate(values[chain, kept].T):
            ax.plot(chain + kept / n_draws, line, color=style.colour(k), linewidth=0.5, alpha=0.85)
        if chain:
            ax.axvline(chain, color=style.INK, linewidth=0.6)
    ax.set_xticks(np.arange(n_chains) + 0.5, [f"chain {chain}" for chain in range(n_chains)])
    ax.tick_params(bottom=False)
    ax.set_xlim(0, n_chains)


@plot_function
def elbo(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """The noisy ELBO at each step of SVI, and its running mean, which should end level.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "svi", progress=False)
    >>> bm.plot.elbo(fit)
    <Axes...>
    """
    record = record_of(fit)
    values = pd.Series(record.draws.elbo).replace([np.inf, -np.inf], np.nan)
    if values.empty:
        raise ModelError(f'Only a fit by engine="svi" has an ELBO, and this one is by {record.engine.name}.')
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
