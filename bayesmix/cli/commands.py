"""`fit`, `predict` and `summary`."""

import warnings
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix import api, datasets
from bayesmix.cli import models
from bayesmix.cli.files import Layout, label_rows, read_table
from bayesmix.cli.output import as_csv, require_room, tell
from bayesmix.comparison import Selection, select
from bayesmix.errors import DataError, FitWarning, ModelError, listing
from bayesmix.report import render, tables
from bayesmix.result.fit import Fit
from bayesmix.result.unknown import OpenFit
from bayesmix.target.user import Program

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
    table = _chosen_columns(_read(options), options)
    if _is_shipped(options.data) and options.data in _MEASUREMENTS and not (options.columns or options.drop):
        table = table[[name for name in _MEASUREMENTS[options.data] if name in table]]
        tell(f"Using the measurements {listing(table.columns)}. Choose other columns with --columns.")
    try:
        result, selection = _fit(options, table)
    except DataError as error:
        error.add_note(_READING_FLAGS)
        raise
    assignments = _assignments(result, table)
    if options.out:  # before printing, which a closed pipe can cut short
        _write_results(options.out, options.data, result, assignments, table, selection)
    if selection is not None:
        print(selection, end="\n\n")
    _print_fit(result, assignments, table)


def predict(options: Namespace) -> None:
    if options.out:
        require_room([options.out], options.force)
    result, table = _load(options), _chosen_columns(_read(options), options)
    try:
        data = models.program_data(result.model, table) if options.model else table
        text = as_csv(_assignments(result, table, data))
    except DataError as error:
        error.add_note("On the command line, --decimal , reads decimal commas, and --na marks a gap.")
        raise
    if options.out:
        _write_text(options.out, text, "utf-8-sig")
    else:
        print(text, end="")


def summary(options: Namespace) -> None:
    result = _load(options)
    _print_fit(result, result.assignments(), getattr(result._binding, "table", None))
    print(f"\nEvery parameter\n{result.summary().to_string()}")


def _is_shipped(data: str) -> bool:
    return data in datasets.__all__ and not Path(data).is_file()


def _read(options: Namespace) -> pd.DataFrame:
    if _is_shipped(options.data):
        return label_rows(getattr(datasets, options.data)(), options.index)
    path = Path(options.data)
    if path.is_dir() or not path.exists():
        raise DataError(f"There is no file {options.data!r}. The shipped data sets are {listing(datasets.__all__)}.")
    flags = {field.name: getattr(options, field.name) for field in fields(Layout)}
    return read_table(path, Layout(**flags))


def _chosen_columns(table: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    if options.columns:
        return table[models.column_list(options.columns, table)]
    if options.drop:
        return table.drop(columns=models.column_list(options.drop, table))
    return table


def _fit(options: Namespace, table: pd.DataFrame) -> tuple[Fit, Selection | None]:
    """The fit, or the recommended one of several with their comparison."""
    data: Any = table
    if options.model:
        if options.family:
            raise ModelError("--model is a whole model, so it takes no --family. Leave one of them out.")
        candidates: list[Any] = [models.program(options.model)]
        data = models.program_data(candidates[0], table, options.k)
    else:
        candidates = models.mixtures(options.k, options.family, table)
    engine = models.engine(options.engine, candidates[0], options.draws)
    if len(candidates) == 1:
        return api.fit(candidates[0], data, engine, seed=options.seed), None
    selection = select(candidates, data, engine, seed=options.seed)
    return selection.best, selection


def _assignments(result: Fit, table: pd.DataFrame, data: Any = None) -> pd.DataFrame:
    """A program's arguments carry no index, so its rows take the table's again."""
    assignments = result.assignments(data)
    return assignments.set_axis(table.index) if isinstance(result.model, Program) else assignments


def _load(options: Namespace) -> Fit:
    from bayesmix.storage import load

    path = options.fit / FIT if options.fit.is_dir() else options.fit
    return load(path, *([models.program(options.model)] if options.model else []))


def _print_fit(result: Fit, assignments: pd.DataFrame, table: pd.DataFrame | None) -> None:
    print(result)
    if isinstance(result, OpenFit):
        likely = (f"{count}: {share:.2f}" for count, share in result.n_clusters().items() if share >= _NEGLIGIBLE)
        print(f"\nProbability of each number of clusters\n{', '.join(likely)}")
    rows = tables.least_certain(result, assignments, table, n_rows=8, n_columns=4)
    print(f"\nLeast certain rows\n{rows.to_string(index=False)}" if len(rows) else "\nNo row's component is in doubt.")


def _write_results(
    folder: Path, title: str, result: Fit, assignments: pd.DataFrame, table: pd.DataFrame, selection: Selection | None
) -> None:
    """The dearest result is written first."""
    from bayesmix.storage import save

    folder.mkdir(parents=True, exist_ok=True)
    save(result, folder / FIT)
    _write_text(folder / ASSIGNMENTS, as_csv(assignments), "utf-8-sig")  # Excel reads UTF-8 only after this mark
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # the report states them
        _write_text(folder / REPORT, render(result, Path(title).name, assignments, table, selection), "utf-8")
    tell(f"Wrote {FIT}, {ASSIGNMENTS} and {REPORT} in {folder}.")


def _write_text(path: Path, text: str, encoding: str) -> None:
    from bayesmix.storage.atomic import replacing

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(text, encoding, newline="")
