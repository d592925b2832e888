"""A fit as text and as HTML."""

import html
import itertools
import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.models.mixture.weights import NEXT, UNIT_CLASS
from bayesmix.record.labelled import entries
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array, interval_ends
from bayesmix.summaries.classes import profiles
from bayesmix.summaries.criteria import criteria
from bayesmix.summaries.notebook import for_notebook
from bayesmix.text import either, percent, render

if TYPE_CHECKING:
    import xarray as xr

PROB = 0.89
_MAX_LINES, _MAX_ITEMS = 30, 60  # a table grows beyond the first only to give each item a line
_MIN_ITEMS = 3  # for a line each, in place of one for each level
_MAX_DRAWS = 1000  # give the two digits that are printed
_MAX_DECIMALS = 6
_MAX_COMPONENTS = 10  # fit across a wide screen


def estimate(draws: Array, decimals: int | None = None, prob: float = PROB) -> str:
    """`mean [lower, upper]`, with the digits needed to tell the interval's ends apart. A point gets `decimals`."""
    mean, (lower, upper) = draws.mean(), np.quantile(draws, interval_ends(prob))
    width = upper - lower
    if not width > 0 or not math.isfinite(width):
        return f"{mean:.6g}" if decimals is None else f"{mean:z.{decimals}f}"
    last_digit = math.floor(math.log10(width)) - 1
    first_digit = math.floor(math.log10(max(abs(lower), abs(upper))))
    style = f".{max(0, -last_digit)}f" if -5 < first_digit < 9 else f".{max(1, first_digit - last_digit)}e"
    return f"{mean:{style}} [{lower:{style}}, {upper:{style}}]"


def line_decimals(means: Array) -> int | None:
    """For one line of a table: three digits of its largest value, and up to two of the components' differences."""
    means = means[np.isfinite(means)]
    if not means.size or not 1e-4 < (size := np.abs(means).max()) < 1e9:
        return None
    differences = np.ptp(means) if np.ptp(means) > 1e-9 * size else size
    digits = 2 - math.floor(math.log10(size))
    return max(0, digits, min(digits + _MAX_DECIMALS * (size > 100), 1 - math.floor(math.log10(differences))))


def component_table(record: Record, prob: float = PROB) -> tuple[pd.DataFrame, int]:
    """One column for each component, and how many of the entries it leaves out."""
    shown = record.posterior.drop_vars([name for name in record.binding.variables if name.split(".")[-1] == "cov"])
    # Entries that are zero by construction, such as a level that a column lacks, say nothing.
    counts = {name: int(variable.to_numpy().any((0, 1)).sum()) for name, variable in shown.data_vars.items()}
    if counts.keys() - record.binding.unshown:
        shown = shown.drop_vars(record.binding.unshown, errors="ignore")
    parts = [part for part in record.parts if part.has_levels and not part.partial]
    items: dict[str, list[str]] = {}
    columns = {column for part in parts for column in part.columns}
    if len(columns) >= _MIN_ITEMS and sum(counts.values()) > _MAX_LINES * record.n_components:
        items = _item_lines(record, columns, prob)
        others = [name for name in shown.data_vars if name in parts[0].of_weights]
        prefixes = tuple(part.prefix for part in parts)
        shown = shown.drop_vars([name for name in counts if str(name).startswith(prefixes) and name not in others])
    n_lines = max(_MAX_LINES, min(1 + len(record.binding.schema.columns), _MAX_ITEMS))
    shown = shown.isel({dim: slice(n_lines) for dim in shown.dims if dim not in ("chain", "draw")})
    table = _entry_lines(record, shown, prob)
    n_shown = int(table.head(n_lines).notna().sum().sum())
    if items:
        by_item = pd.DataFrame(items, [_title(name) for name in record.classes[:_MAX_COMPONENTS]]).T
        table = pd.concat([table[:1], by_item.head(n_lines), table[1:].head(_MAX_LINES)])
    return (table if items else table.head(n_lines)).fillna(""), sum(counts.values()) - n_shown


def _title(name: Any) -> str:
    return name if isinstance(name, str) else f"component {name}"


def _entry_lines(record: Record, shown: "xr.Dataset", prob: float) -> pd.DataFrame:
    words = {NEXT: "to", UNIT_CLASS: "unit class"}  # a bare number would not say which way to read the table
    shown = shown.assign_coords(
        {dim: [f"{word} {name}" for name in shown[dim].to_numpy()] for dim, word in words.items() if dim in shown.dims}
    )
    pieces, held = _by_component(record, shown), _by_component(record, _fixed(record, shown))
    means = pd.DataFrame({title: draws.mean() for title, draws in pieces.items()})
    decimals = {name: line_decimals(line.to_numpy(float)) for name, line in means.iterrows()}
    cells = {
        title: {name: estimate(own.to_numpy(), decimals[name], prob) for name, own in draws.items() if own.any()}
        | {name: f"{draws[name].iloc[0]:g} (fixed)" for name, own in held[title].items() if own.any()}
        for title, draws in pieces.items()
    }
    table, places = pd.DataFrame({title: own for title, own in cells.items() if own}), list(map(str, shown.data_vars))
    owner = [max((name for name in places if line.startswith(name)), key=len) for line in table.index]
    return table.iloc[np.argsort(list(map(places.index, owner)), kind="stable")]


def _by_component(record: Record, shown: "xr.Dataset") -> dict[str, pd.DataFrame]:
    """The draws of the entries in each column of the table."""
    component_dims = [dim for dim in shown.dims if str(dim).split(".")[-1] == "component"]
    by_component = [name for name in shown.data_vars if set(shown[name].dims) & set(component_dims)]
    pieces = {}
    for name in record.classes[:_MAX_COMPONENTS]:
        absent = [dim for dim in component_dims if name not in shown[dim].to_numpy().tolist()]
        own = shown[by_component].drop_dims(absent, errors="ignore")
        pieces[_title(name)] = entries(own.sel({dim: name for dim in component_dims if dim in own.dims}))
    return pieces | {"all components": entries(shown.drop_vars(by_component))}


def _fixed(record: Record, shown: "xr.Dataset") -> "xr.Dataset":
    """Which of its entries were given, as one draw."""
    given = {name: ~np.isnan(own) for part in record.parts for name, own in part.named(dict(part.family.fixed)).items()}
    first, marks = shown.isel(chain=[0], draw=[0]), {}
    for name, own in first.data_vars.items():
        mark = given.get(str(name), np.zeros((), bool))
        marks[name] = np.broadcast_to(mark[tuple(map(slice, own.shape[own.ndim - mark.ndim :]))], own.shape)
    return first.copy(data=marks)


def _item_lines(record: Record, columns: set[int], prob: float) -> dict[str, list[str]]:
    """One line for each item with levels: its mean if they are ordered, and otherwise its commonest answer."""
    lines = profiles.lines(record, record.scorer.thinned(_MAX_DRAWS), True, columns)
    cells = {}
    for item, group in itertools.groupby(lines, lambda line: line.label):
        own = list(group)
        values = np.array([line.values[:, :_MAX_COMPONENTS] for line in own]).T  # [K, S, lines]
        if len(own) == 1:
            name = f"mean[{item}]" if own[0].kind == profiles.SCORE else f"P({item} = {own[0].level})"
            cells[name] = [estimate(draws[:, 0], 2, prob) for draws in values]
        else:
            means = values.mean(1)
            cells[f"commonest[{item}]"] = [f"{own[one.argmax()].level} ({one.max():.0%})" for one in means]
    return cells


def _heading(record: Record) -> list[str]:
    n_chains, n_draws = record.draws.shape
    if record.engine.has_chains:
        how = f"{n_chains} chain(s) of {n_draws:,} draws"
    elif record.engine.has_posterior:
        how = f"{n_draws:,} draws"
    else:
        how = f"log-likelihood {record.draws.stats['total_log_likelihood'][0, 0]:,.3f}"
        if record.finite and not (record.engine.uses_prior or record.draws.target.row_latents):
            aic, bic = (criteria.of_fit(record, name) for name in ("aic", "bic"))
            how += f", {record.draws.target.n_free:,} parameters, AIC {aic:,.1f}, BIC {bic:,.1f}"
    noun = record.noun + "s" * (record.n_rows != 1)
    title = f"{record.model!r} on {record.n_rows:,} {noun} by {record.engine.name}: {how}"
    return [
        title,
        *record.binding.description,
        *record.binding.hints(record.rows, getattr(record.model, "family", None) is None),
    ]


def _caption(record: Record, n_hidden: int, prob: float = PROB) -> str:
    what = f"Posterior means with {percent(prob)} intervals" if record.engine.has_posterior else "Point estimates"
    return what + (f"; {either('summary()', '`bayesmix summary`')} has {n_hidden:,} more." if n_hidden else ".")


def as_text(record: Record, prob: float = PROB) -> str:
    """With the marks of `bayesmix.text`."""
    table, n_hidden = component_table(record, prob)
    messages = [textwrap.fill(m, 100, initial_indent="- ", subsequent_indent="  ") for m in record.diagnostics.messages]
    body = table.to_string(line_width=130)
    return "\n".join(
        [*_heading(record), "", _caption(record, n_hidden, prob), body, "", record.diagnostics.verdict, *messages]
    )


def as_html(record: Record) -> str:
    table, n_hidden = component_table(record)
    title, *lines = (html.escape(render(line)) for line in _heading(record))
    messages = "".join(f"<li>{html.escape(message)}</li>" for message in record.diagnostics.messages)
    return for_notebook(
        f"<p><b>{title}</b><br>{'<br>'.join(lines)}</p>",
        f"<p><b>{html.escape(record.diagnostics.verdict)}</b></p><ul>{messages}</ul>",
        f"{table.to_html(escape=True, border=0)}<p>{html.escape(render(_caption(record, n_hidden)))}</p>",
    )
