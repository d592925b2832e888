"""Assigning rows, which a saved fit reads as it read its own."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from bayesmix.cli import models
from bayesmix.cli.columns import column_list
from bayesmix.cli.output import as_csv, records, require_format, with_interval, write_table
from bayesmix.cli.roles import answers
from bayesmix.data.readers.base import Opened, Wanted, require_names
from bayesmix.data.readers.parquet import Batched
from bayesmix.errors import warn
from bayesmix.models.numpyro.user import Program
from bayesmix.record.labelled import unused
from bayesmix.result.fit import Fit, load
from bayesmix.runtime import Progress

OF_A_POSTERIOR = ["lower", "upper", "overlap", "parameter_uncertainty"]


def load_fit(options: Namespace) -> Fit:
    path = options.fit / "fit.nc" if options.fit.is_dir() else options.fit
    return load(path, *([models.program(options.model)] if options.model else []))


def assignment_table(fit: Fit, data: Any, prob: float) -> pd.DataFrame:
    """With every class's probability. A point estimate has no interval, and one of no width would read as certainty."""
    table = fit.assignments(data, prob).drop(columns=[] if fit.engine.has_posterior else OF_A_POSTERIOR)
    if links := fit.record.binding.schema.links:  # a row number alone would not say whose row it is
        cells = (fit.record.binding.table if data is None else data)[links.columns]
        table = pd.concat([cells.rename(columns=lambda name: unused(name, table)), table], axis="columns")
    names = [f"probability_{name}" for name in fit.record.classes]
    if links and links.waves:
        table["path"] = fit.path(data).to_numpy()
    table = pd.concat([table, pd.DataFrame(fit.predict_proba(data), table.index, names)], axis="columns")
    return with_interval(table, prob)


def assigned_in_batches(fit: Fit, source: Batched, prob: float) -> Iterator[pd.DataFrame]:
    quiet = Fit(replace(fit.record, show_progress=False))
    with Progress(True) as progress:
        progress.stage("Assigning rows", source.n_rows)
        for batch in source.batches():
            yield assignment_table(quiet, batch, prob)
            progress.advance(len(batch))


def predict(options: Namespace, opened: Opened) -> tuple[bool, Iterable[str]]:
    fit = load_fit(options)
    if not fit.diagnostics.ok:
        warn("The saved fit is in doubt, and so are these assignments. `bayesmix summary` gives the reasons.")
    wanted = _wanted(fit, options, opened.names)
    pieces: Iterable[pd.DataFrame]
    if isinstance(opened, Batched) and fit.record.parts and fit.record.binding.unit_noun == "row":
        pieces, n_rows = assigned_in_batches(fit, opened.only(wanted), options.prob), opened.n_rows
    else:
        table = opened.read(wanted)
        if isinstance(fit.model, Program):
            pieces = [assignment_table(fit, models.program_data(fit.model, table), options.prob)]
        else:
            pieces = [assignment_table(fit, table, options.prob)]
        n_rows = len(table)
    if not options.out:
        return fit.diagnostics.ok, _as_json(pieces, fit.diagnostics.ok) if options.json else as_csv(pieces)
    require_format(options.out, n_rows)
    write_table(pieces, options.out)
    written = json.dumps({"ok": fit.diagnostics.ok, "files": [str(options.out)]}, ensure_ascii=False)
    return fit.diagnostics.ok, [f"{written}\n"] if options.json else []


def _wanted(fit: Fit, options: Namespace, names: list[str]) -> Wanted:
    """A column's type is the one that it had in training, whatever its new cells look like."""
    dropped = column_list(options.drop or [], names)
    chosen = [name for name in column_list(options.columns or [], names) or names if name not in dropped]
    index, not_na = options.index, answers(options.not_na, names)
    require_names([] if index is None else [index], names)
    if not fit.record.parts:
        return Wanted([name for name in chosen if name != index], index, not_na=not_na)
    schema, trained_index = fit.record.binding.schema, fit.record.rows.index.name
    if index is None and schema.groups is None and trained_index != "row" and trained_index in names:
        index = trained_index
    require_names(schema.used, chosen)
    columns = (*schema.columns, *schema.covariates)
    words = {c.name: {level for level in c.levels or () if isinstance(level, str)} for c in columns}
    texts = {name for name, levels in words.items() if levels}
    subjects = {name for name in (schema.groups, schema.links and schema.links.unit) if name}
    times = {schema.links.waves.name} if schema.links and schema.links.waves else set()
    if pd.api.types.is_string_dtype(
        fit.record.rows.units.index
    ):  # "100" is the same subject with or without "001" beside it
        texts |= subjects
    return Wanted(
        schema.used,
        index,
        codes=subjects,
        texts=texts,
        numbers=set(schema.used) - texts - subjects - times,
        not_na=not_na | {name: levels | not_na.get(name, set()) for name, levels in words.items()},
    )


def _as_json(pieces: Iterable[pd.DataFrame], ok: bool) -> Iterator[str]:
    """One object, written a piece at a time."""
    for number, piece in enumerate(pieces):
        yield ", " if number else f'{{"ok": {json.dumps(ok)}, "assignments": ['
        yield json.dumps(records(piece), ensure_ascii=False)[1:-1]
    yield "]}\n"
