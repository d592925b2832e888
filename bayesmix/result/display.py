"""A fit as text and as HTML."""

import html
import itertools
import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.kinds import is_rating
from bayesmix.errors import listing
from bayesmix.families.categorical import Categorical
from bayesmix.families.gaussian import Gaussian
from bayesmix.families.levels import Levels
from bayesmix.result import profiles
from bayesmix.result.labelled import entries
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array, interval_ends

if TYPE_CHECKING:
    import xarray as xr

PROB = 0.89
_MAX_LINES, _MAX_ITEMS = 30, 60  # a table grows beyond the first only to give each item a line
_MIN_ITEMS = 3  # for a line each, in place of one for each level
_MAX_DRAWS = 1000
_MAX_DECIMALS = 6
_MAX_COMPONENTS = 10


def estimate(draws: Array, decimals: int | None = None) -> str:
    """`mean [lower, upper]`, with the digits needed to tell the interval's ends apart. A point gets `decimals`."""
    mean, (lower, upper) = draws.mean(), np.quantile(draws, interval_ends(PROB))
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


def component_table(record: Record) -> tuple[pd.DataFrame, int]:
    """One column for each component, and how many of the entries it leaves out."""
    shown = record.posterior.drop_vars(
        [name for name in record.posterior.data_vars if str(name).split(".")[-1] == "cov"]
    )
    # Entries that are zero by construction, such as a level that a column lacks, say nothing.
    counts = {name: int(variable.to_numpy().any((0, 1)).sum()) for name, variable in shown.data_vars.items()}
    parts = [part for part in record.parts if isinstance(part.family, Levels) and not part.partial]
    items: dict[str, list[str]] = {}
    columns = {column for part in parts for column in part.columns}
    if len(columns) >= _MIN_ITEMS and sum(counts.values()) > _MAX_LINES * record.n_components:
        items = _item_lines(record, columns)
        others = [name for name in shown.data_vars if name in ("pi", "gate")]
        prefixes = tuple(part.prefix for part in parts)
        shown = shown.drop_vars([name for name in counts if str(name).startswith(prefixes) and name not in others])
    n_lines = max(_MAX_LINES, min(1 + len(record.mixture.schema.columns) if record.mixture else 0, _MAX_ITEMS))
    shown = shown.isel({dim: slice(n_lines) for dim in shown.dims if dim not in ("chain", "draw")})
    table = _entry_lines(record, shown)
    n_shown = int(table.head(n_lines).notna().sum().sum())
    if items:
        by_item = pd.DataFrame(items, [_title(name) for name in record.classes[:_MAX_COMPONENTS]]).T
        table = pd.concat([table[:1], by_item.head(n_lines), table[1:].head(_MAX_LINES)])
    return (table if items else table.head(n_lines)).fillna(""), sum(counts.values()) - n_shown


def _title(name: Any) -> str:
    return name if isinstance(name, str) else f"component {name}"


def _entry_lines(record: Record, shown: "xr.Dataset") -> pd.DataFrame:
    component_dims = [dim for dim in shown.dims if str(dim).split(".")[-1] == "component"]
    by_component = [name for name in shown.data_vars if set(shown[name].dims) & set(component_dims)]
    pieces = {}
    for name in record.classes[:_MAX_COMPONENTS]:
        absent = [dim for dim in component_dims if name not in shown[dim].to_numpy().tolist()]
        own = shown[by_component].drop_dims(absent, errors="ignore")
        pieces[_title(name)] = entries(own.sel({dim: name for dim in component_dims if dim in own.dims}))
    pieces["all components"] = entries(shown.drop_vars(by_component))
    means = pd.DataFrame({title: draws.mean() for title, draws in pieces.items()})
    decimals = {name: line_decimals(line.to_numpy(float)) for name, line in means.iterrows()}
    cells = {
        title: {name: estimate(own.to_numpy(), decimals[name]) for name, own in draws.items() if own.any()}
        for title, draws in pieces.items()
    }
    return pd.DataFrame({title: own for title, own in cells.items() if own})


def _item_lines(record: Record, columns: set[int]) -> dict[str, list[str]]:
    """One line for each item with levels: its mean if they are ordered, and otherwise its commonest answer."""
    with record.computing():
        lines = profiles.lines(record, record.scorer.thinned(_MAX_DRAWS), True, columns)
    cells = {}
    for item, group in itertools.groupby(lines, lambda line: line.item):
        own = list(group)
        values = np.array([line.values[:, :_MAX_COMPONENTS] for line in own]).T  # [K, S, lines]
        if len(own) == 1:
            name = f"mean[{item}]" if own[0].kind == profiles.SCORE else f"P({item} = {own[0].level})"
            cells[name] = [estimate(draws[:, 0], 2) for draws in values]
        else:
            means = values.mean(1)
            cells[f"commonest[{item}]"] = [f"{own[one.argmax()].level} ({one.max():.0%})" for one in means]
    return cells


def _ordinal_hint(record: Record) -> list[str]:
    """For Likert numbers and ordered categories that the model takes for measurements or unordered levels."""
    if (binding := record.mixture) is None or sparse.issparse(y := record.rows.fields["y"]):
        return []
    kinds = {name: type(choice.family) for choice in binding.choices for name in choice.columns}
    guessed, names = getattr(record.model, "family", None) is None, []
    for column, cells in zip(binding.schema.columns, y.reshape(-1, y.shape[-1]).T, strict=True):
        if kinds[column.name] is Categorical and column.ordered and len(column.scores) > 2:
            stated = isinstance(binding.table[column.name].dtype, pd.CategoricalDtype)
            names += [column.name] * (stated or (len(column.scores) > 3 and is_rating(np.array(column.scores))))
        elif kinds[column.name] is Gaussian and guessed and is_rating(cells):
            names.append(column.name)
    if not names:
        return []
    return [f"Ordered ratings, it seems: {listing(names, 3)}. If so, Ordinal() models them as such."]


def heading(record: Record) -> list[str]:
    n_chains, n_draws = record.draws.shape
    if record.engine.has_chains:
        how = f"{n_chains} chain(s) of {n_draws:,} draws"
    elif record.engine.has_posterior:
        how = f"{n_draws:,} draws"
    else:
        how = f"log-likelihood {record.draws.stats['total_log_likelihood'][0, 0]:,.3f}"
    return [
        f"{record.model!r} on {record.n_rows:,} {record.noun}s by {type(record.engine).__name__}: {how}",
        *record.binding.description,
        *_ordinal_hint(record),
    ]


def caption(record: Record, n_hidden: int) -> str:
    what = f"Posterior means with {PROB:.0%} intervals" if record.engine.has_posterior else "Point estimates"
    return what + (f"; summary() has {n_hidden:,} more." if n_hidden else ".")


def as_text(record: Record) -> str:
    table, n_hidden = component_table(record)
    messages = [textwrap.fill(m, 100, initial_indent="- ", subsequent_indent="  ") for m in record.diagnostics.messages]
    body = table.to_string(line_width=130)
    return "\n".join([*heading(record), "", caption(record, n_hidden), body, "", record.diagnostics.verdict, *messages])


def as_html(record: Record) -> str:
    table, n_hidden = component_table(record)
    title, *lines = map(html.escape, heading(record))
    messages = "".join(f"<li>{html.escape(message)}</li>" for message in record.diagnostics.messages)
    # The classes stop a notebook from reading a dollar sign in a column's name as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title}</b><br>{"<br>".join(lines)}</p>'
        f"<p><b>{html.escape(record.diagnostics.verdict)}</b></p><ul>{messages}</ul>"
        f"{table.to_html(escape=True, border=0)}<p>{html.escape(caption(record, n_hidden))}</p></div>"
    )
