"""A fit as text and as HTML."""

import html
import math
import textwrap

import numpy as np
import pandas as pd

from bayesmix.result.labelled import entries
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array, interval_ends

PROB = 0.89
_MAX_LINES = 30
_MAX_COMPONENTS = 10


def estimate(draws: Array) -> str:
    """`mean [lower, upper]`, with the digits needed to tell the interval's ends apart."""
    mean, (lower, upper) = draws.mean(), np.quantile(draws, interval_ends(PROB))
    width = upper - lower
    if not width > 0 or not math.isfinite(width):
        return f"{mean:.6g}"
    last_digit = math.floor(math.log10(width)) - 1
    first_digit = math.floor(math.log10(max(abs(lower), abs(upper))))
    style = f".{max(0, -last_digit)}f" if -5 < first_digit < 9 else f".{max(1, first_digit - last_digit)}e"
    return f"{mean:{style}} [{lower:{style}}, {upper:{style}}]"


def component_table(record: Record) -> tuple[pd.DataFrame, int]:
    """One column for each component, and how many of the entries it leaves out."""
    shown = record.posterior.drop_vars(
        [name for name in record.posterior.data_vars if str(name).split(".")[-1] == "cov"]
    )
    # Entries that are zero by construction, such as a level that a column lacks, say nothing.
    n_entries = sum(int(variable.to_numpy().any((0, 1)).sum()) for variable in shown.data_vars.values())
    component_dims = [dim for dim in shown.dims if str(dim).split(".")[-1] == "component"]
    shown = shown.isel({dim: slice(_MAX_LINES) for dim in shown.dims if dim not in ("chain", "draw")})
    by_component = [name for name in shown.data_vars if set(shown[name].dims) & set(component_dims)]
    pieces = {}
    for name in record.classes[:_MAX_COMPONENTS]:
        absent = [dim for dim in component_dims if name not in shown[dim].to_numpy().tolist()]
        own = shown[by_component].drop_dims(absent, errors="ignore")
        pieces[f"component {name}"] = entries(own.sel({dim: name for dim in component_dims if dim in own.dims}))
    pieces["all components"] = entries(shown.drop_vars(by_component))
    cells = {title: {n: estimate(d.to_numpy()) for n, d in draws.items() if d.any()} for title, draws in pieces.items()}
    table = pd.DataFrame({title: own for title, own in cells.items() if own}).head(_MAX_LINES)
    return table.fillna(""), n_entries - int(table.notna().sum().sum())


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
    ]


def caption(record: Record, n_hidden: int) -> str:
    what = f"Posterior means with {PROB:.0%} intervals" if record.engine.has_posterior else "Point estimates"
    return what + (f"; summary() has {n_hidden:,} more." if n_hidden else ".")


def as_text(record: Record) -> str:
    table, n_hidden = component_table(record)
    messages = [textwrap.fill(m, 100, initial_indent="- ", subsequent_indent="  ") for m in record.diagnostics.messages]
    body = table.to_string(line_width=120)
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
