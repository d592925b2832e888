"""What each component is like."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes

from bayesmix.analysis.relabel import permute
from bayesmix.backends import traced
from bayesmix.data.scales import Scales
from bayesmix.density.base import Target
from bayesmix.errors import require_between, require_count
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.regression import RegressionPart
from bayesmix.plot import draws, style
from bayesmix.plot.observed import Observed, all_columns, blank_rows, choose, record_of
from bayesmix.plot.text import label, name_ticks
from bayesmix.result.fit import BaseFit
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array, Params, interval_ends

_STANDARD = "mean, in sds from the mean of all rows"
_PROBABILITY = "probability"


class Entry(NamedTuple):
    """One line of a profile. Entries on the same scale share a panel."""

    name: str
    scale: str
    values: Array  # [S, K]


def profiles(
    fit: BaseFit,
    columns: Any = None,
    *,
    var_name: str | None = None,
    most: int = 30,
    prob: float = 0.89,
    ax: Axes | None = None,
) -> Axes:
    """Each component's mean of each number and probability of each answer, with credible intervals.

    The response of a regression is shown by its coefficients.

    Parameters
    ----------
    fit : Fit
        The result of `bm.fit`.
    columns : names or positions, optional
        By default all.
    var_name : str, optional
        Show this variable of the posterior instead, in its own units. For your own program, the default is `mu`, or
        else another variable with a value for each component.
    most : int, default 30
        Of more lines than this, those on which the components differ most are kept.
    prob : float, default 0.89
        The mass of the central credible intervals.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    Axes
        The one drawn on.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
    >>> bm.plot.profiles(fit)
    <Axes...>
    """
    record = record_of(fit)
    require_between("prob", prob, 0, 1)
    require_count("most", most)
    chosen = choose([column for column in all_columns(record) if column.modelled], columns)
    if var_name is None and record.mixture:
        regressions = [part for part in record.parts if isinstance(part, RegressionPart)]
        plain = [column for column in chosen if all(column.position not in part.columns for part in regressions)]
        entries = _column_entries(record, record.mixture, plain) if plain else []
        for part in regressions:
            if any(column.position in part.columns for column in chosen):
                entries += _variable_entries(record, f"{part.prefix}coef")
    else:
        entries = _variable_entries(record, draws.main_variable(record, var_name))
    contrast = [np.ptp(np.ma.masked_invalid(entry.values.mean(0)).filled(0)) for entry in entries]
    kept = [entries[place] for place in np.sort(np.argsort(contrast, kind="stable")[::-1][:most])]

    groups = {scale: [e for e in kept if e.scale == scale] for scale in dict.fromkeys(e.scale for e in kept)}
    gap = 1.8  # lines, for the axis under each panel
    lines = len(kept) + gap * (len(groups) - 1)
    line_height = min(0.22 + 0.04 * len(record.classes), 0.5)
    ax, top = style.axes(ax, 7.2, max(2.6, 0.8 + line_height * lines)), 1.0
    for scale, group in groups.items():
        height = len(group) / lines
        panel = ax if len(groups) == 1 else style.inset(ax, (0, top - height, 1, height))
        _draw_profile(panel, group, prob)
        label(panel, scale)
        top -= height + gap / lines
    if len(kept) < len(entries):
        label(ax, title=f"The {len(kept)} of {len(entries):,} that differ most")
    style.legend(ax, style.component_keys(record.classes))
    return ax


def _draw_profile(ax: Axes, entries: list[Entry], prob: float) -> None:
    values = np.stack([entry.values for entry in entries], -1)
    (lower, upper), n_components = np.quantile(values, interval_ends(prob), axis=0), values.shape[1]
    for k, mean in enumerate(values.mean(0)):
        places = np.arange(len(entries)) + 0.7 * ((k + 0.5) / n_components - 0.5)
        ax.hlines(places, lower[k], upper[k], color=style.colour(k), linewidth=1.6)
        ax.plot(mean, places, style.marker(k), color=style.colour(k), markersize=4.5)
    for place in range(0, len(entries), 2):
        ax.axhspan(place - 0.5, place + 0.5, color=style.PALE, alpha=0.35, linewidth=0, zorder=0)
    name_ticks(ax.yaxis, [entry.name for entry in entries])
    ax.set_ylim(len(entries) - 0.5, -0.5)
    if entries[0].scale == _STANDARD:
        ax.axvline(0, color=style.GREY, linewidth=0.6, zorder=0)


def _variable_entries(record: Record, name: str) -> list[Entry]:
    values = draws.by_component(record, name).reshape(*record.permutation.shape, -1).transpose(2, 0, 1)
    return [Entry(at, name, own) for at, own in zip(draws.entry_names(record, name), values, strict=True)]


@traced
def _expected_rows(target: Target, params: Params, blank: Params) -> Array:
    return jax.vmap(lambda draw: target.complete(None, draw, blank)[:, 0])(params)


def _column_entries(record: Record, binding: MixtureBinding, columns: list[Observed]) -> list[Entry]:
    scorer = draws.thinned(record)
    with record.computing():
        means = _expected_rows(scorer.target, scorer.params, blank_rows(record, 1))
    means = permute(means, scorer.permutation, 0, tuple(range(len(binding.classes))))
    kept, posterior = draws.spaced(record.n_draws, draws.MAX_DRAWS), record.posterior
    owner = {column: (part, place) for part in binding.target.parts for place, column in enumerate(part.columns)}
    probs = {
        p: draws.by_component(record, name)[kept]
        for p in binding.target.parts
        if (name := f"{p.prefix}probs") in posterior
    }
    y = record.rows.fields["y"]
    weight, entries = np.repeat(record.rows.weight, math.prod(y.shape[1:-1])), []
    scales = Scales.of(y.reshape(len(weight), -1), weight)
    for column in columns:
        (part, place), mean = owner[column.position], means[..., column.position]
        if part in probs and column.levels is not None:
            slots = binding.coords[f"{part.prefix}level"]
            entries += [
                Entry(f"{column.name} = {level}", _PROBABILITY, probs[part][:, :, place, slots.index(str(level))])
                for level in (column.levels[1:] if len(column.levels) == 2 else column.levels)
            ]
        elif column.levels is not None:
            answer = "" if column.levels == (0, 1) else f" = {column.levels[1]}"
            entries.append(Entry(column.name + answer, _PROBABILITY, mean))
        else:
            centre, sd = scales.mean[column.position], scales.sd[column.position]
            entries.append(Entry(column.name, _STANDARD, (mean - centre) / (sd or 1)))
    return entries
