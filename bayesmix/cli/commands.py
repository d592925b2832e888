"""`fit`, `predict` and `summary`."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix import datasets
from bayesmix.cli import models
from bayesmix.cli.batched import Batched
from bayesmix.cli.files import Layout, label_rows, read_table
from bayesmix.cli.output import require_room, tell, write_tables
from bayesmix.data.sources import is_parquet
from bayesmix.errors import DataError, FitWarning, ModelError, listing
from bayesmix.fitting import pipeline
from bayesmix.fitting.fit import Fit, load
from bayesmix.fitting.intake import is_large
from bayesmix.fitting.selection import Selection, select
from bayesmix.models.numpyro.user import Program
from bayesmix.report import render, tables
from bayesmix.runtime import Progress

_MEASUREMENTS = {"penguins": ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]}
_NEGLIGIBLE = 0.005
_RESULTS = FIT, ASSIGNMENTS, REPORT = "fit.nc", "assignments.csv", "report.html"
_READING_FLAGS = (
    "On the command line, --drop or --columns leaves a column out, --index makes it the rows' names, "
    "--family NAME=categorical reads it as categories, --decimal , reads decimal commas, and --na marks a gap."
)


def fit(options: Namespace) -> None:
    if options.out:
        require_room((options.out / name for name in _RESULTS), options.force)
    data = _read(options, in_batches=options.engine in ("em", "svi") and not options.model)
    if _is_shipped(options.data) and options.data in _MEASUREMENTS and not (options.columns or options.drop):
        data = data[[name for name in _MEASUREMENTS[options.data] if name in data]]
        tell(f"Using the measurements {listing(data.columns)}. Choose other columns with --columns.")
    try:
        result, selection = _fit(options, data)
    except DataError as error:
        error.add_note(_READING_FLAGS)
        raise
    table = _training_table(result) if isinstance(data, Batched) else data
    assignments = _assignments(Fit(result.record.on_held_rows), table)
    if options.out:  # before printing, which a closed pipe can cut short
        _write_results(options, result, assignments, table, selection, data)
    if selection is not None:
        print(selection, end="\n\n")
    _print_fit(result, assignments, table)


def predict(options: Namespace) -> None:
    if options.out:
        require_room([options.out], options.force)
    result = _load(options)
    table = _read(options, in_batches=not options.model and result.record.noun == "row")
    try:
        if isinstance(table, Batched):
            write_tables(_assigned(result, table), options.out)
        else:
            data = models.program_data(result.model, table) if isinstance(result.model, Program) else table
            write_tables([_assignments(result, table, data)], options.out)
    except DataError as error:
        error.add_note("On the command line, --decimal , reads decimal commas, and --na marks a gap.")
        raise


def summary(options: Namespace) -> None:
    result = _load(options)
    _print_fit(result, Fit(result.record.on_held_rows).assignments(), _training_table(result))
    print(f"\nEvery parameter\n{result.summary().to_string()}")


def _training_table(result: Fit) -> pd.DataFrame | None:
    mixture = result.record.mixture
    return mixture.table if mixture else None


def _is_shipped(data: str) -> bool:
    return data in datasets.__all__ and not Path(data).is_file()


def _read(options: Namespace, in_batches: bool) -> Any:
    """The chosen columns as a table, or as `Batched` where that is allowed and the data is large."""
    if _is_shipped(options.data):
        return _chosen_columns(label_rows(getattr(datasets, options.data)(), options.index), options)
    path = Path(options.data)
    if not path.exists():
        raise DataError(f"There is no file {options.data!r}. The shipped data sets are {listing(datasets.__all__)}.")
    if path.is_dir() or is_parquet(path):
        source = Batched(path, options.index, lambda table: _chosen_columns(table, options))
        if in_batches and is_large(source):
            return source
        return source.load("With --engine em or --engine svi, it is read in batches.")
    flags = {field.name: getattr(options, field.name) for field in fields(Layout)}
    return _chosen_columns(read_table(path, Layout(**flags)), options)


def _chosen_columns(table: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    if options.columns:
        return table[models.column_list(options.columns, table)]
    if options.drop:
        return table.drop(columns=models.column_list(options.drop, table))
    return table


def _fit(options: Namespace, data: Any) -> tuple[Fit, Selection | None]:
    """The fit, or the recommended one of several with their comparison."""
    table = data.sample() if isinstance(data, Batched) and options.family else data
    if options.model:
        if options.family:
            raise ModelError("--model is a whole model, so it takes no --family. Leave one of them out.")
        candidates: list[Any] = [models.program(options.model)]
        data = models.program_data(candidates[0], table, options.k)
    else:
        candidates = models.mixtures(options.k, options.family, table)
    engine = models.engine(options.engine, candidates[0], options.draws)
    if len(candidates) == 1:
        return pipeline.fit(candidates[0], data, engine, seed=options.seed), None
    selection = select(candidates, data, engine, seed=options.seed)
    return selection.best, selection


def _assignments(result: Fit, table: pd.DataFrame, data: Any = None) -> pd.DataFrame:
    """A program's arguments carry no index, so its rows take the table's again."""
    assignments = result.assignments(data)
    return assignments.set_axis(table.index) if isinstance(result.model, Program) else assignments


def _assigned(result: Fit, source: Batched) -> Iterator[pd.DataFrame]:
    quiet = Fit(replace(result.record, show_progress=False))
    with Progress(True) as progress:
        progress.stage("Assigning rows", source.n_rows)
        for batch in source.batches():
            yield quiet.assignments(batch)
            progress.advance(len(batch))


def _load(options: Namespace) -> Fit:
    path = options.fit / FIT if options.fit.is_dir() else options.fit
    return load(path, *([models.program(options.model)] if options.model else []))


def _print_fit(result: Fit, assignments: pd.DataFrame, table: pd.DataFrame | None) -> None:
    print(result)
    if result.record.unknown_k:
        likely = (f"{count}: {share:.2f}" for count, share in result.n_clusters().items() if share >= _NEGLIGIBLE)
        print(f"\nProbability of each number of clusters\n{', '.join(likely)}")
    rows = tables.least_certain(result, assignments, table, n_rows=8, n_columns=4)
    row = "sampled row" if result.record.full_data else "row"
    sure = f"No {row}'s component is in doubt."
    print(f"\nLeast certain {row}s\n{rows.to_string(index=False)}" if len(rows) else f"\n{sure}")


def _write_results(
    options: Namespace,
    result: Fit,
    assignments: pd.DataFrame,
    table: pd.DataFrame,
    selection: Selection | None,
    data: Any,
) -> None:
    """The fit, which cost most, is written first. `assignments` and `table` are of the rows that the fit holds."""
    from bayesmix.storage.atomic import replacing

    folder = options.out
    folder.mkdir(parents=True, exist_ok=True)
    result.save(folder / FIT)
    write_tables(_assigned(result, data) if isinstance(data, Batched) else [assignments], folder / ASSIGNMENTS)
    with warnings.catch_warnings(), replacing(folder / REPORT) as draft:
        warnings.simplefilter("ignore", FitWarning)  # the report states them
        draft.write_text(render(result, Path(options.data).name, assignments, table, selection), "utf-8", newline="")
    tell(f"Wrote {FIT}, {ASSIGNMENTS} and {REPORT} in {folder}.")
