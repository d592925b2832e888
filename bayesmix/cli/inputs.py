"""From the `data` argument to the table that is fitted."""

from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix import datasets
from bayesmix.cli.roles import Roles
from bayesmix.data.kinds import guess_domain, guess_domains
from bayesmix.data.readers.base import Layout, Opened, TypedTable
from bayesmix.data.readers.files import open_table
from bayesmix.errors import DataError, NotAVariableError, notice
from bayesmix.text import listing

_MEASUREMENTS = {"penguins": ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]}


def open_data(options: Namespace) -> Opened:
    path = Path(options.data)
    if _is_shipped(options.data):
        return TypedTable(getattr(datasets, options.data)(), options.na)
    if not path.exists():
        raise DataError(f"There is no file {options.data!r}. The shipped data sets are {listing(datasets.__all__)}.")
    return open_table(path, Layout(**{field.name: getattr(options, field.name) for field in fields(Layout)}))


def training_data(options: Namespace) -> tuple[Any, Roles]:
    """The columns that the flags use: as a table, or as `Batched` where the engine and the flags allow it."""
    opened: Any = open_data(options)
    roles = Roles.of(options, opened.names)
    if _is_shipped(options.data) and options.data in _MEASUREMENTS and not (options.columns or options.drop):
        kept = [name for name in roles.items if name in _MEASUREMENTS[options.data] or name in roles.named]
        if kept != roles.items:
            notice(f"Using the measurements {listing(kept)}. Choose other columns with --columns.")
        roles = replace(roles, items=kept)
    wanted = roles.wanted(options, opened.names)
    in_memory = options.model or options.levels or options.merge is not None or roles.beside or roles.covariates
    if hasattr(opened, "batches") and options.engine in ("em", "svi") and options.k is not None and not in_memory:
        roles = _without_labels(next(opened.only(wanted).batches()), roles, whole=False)
        return opened.only(roles.wanted(options, opened.names)), roles
    table = opened.read(wanted)
    if not options.model:
        roles = _without_labels(table, roles, whole=True)
        guessed = [name for name in roles.items if roles.family_of(name) is None and name not in roles.recorded.names]
        _refuse_stray_words(table[guessed], opened)
    return table, roles


def _is_shipped(data: str) -> bool:
    return data in datasets.__all__ and not Path(data).is_file()


def _refuse_stray_words(table: pd.DataFrame, opened: Opened) -> None:
    """As the fit would, only sooner."""
    try:
        guess_domains(table)
    except DataError as error:
        if len(opened.names) == 1:
            error.add_note("The file was read as one column. If it has more, name their separator, as in --sep ' '.")
        raise


def _without_labels(table: pd.DataFrame, roles: Roles, whole: bool) -> Roles:
    """Set aside the columns that no family describes, unless a flag names them. `table` may be a first batch."""
    reasons = {name: _why_not(table[name], whole) for name in roles.items if name not in roles.named}
    for reason in filter(None, reasons.values()):
        notice(reason)
    if not (items := [name for name in roles.items if not reasons.get(name)]):
        raise DataError(
            "No column is left to cluster on. Choose some with --columns, or if the lines were not split into "
            "cells, name the separator with --sep."
        )
    return replace(roles, items=items)


def _why_not(cells: pd.Series, whole: bool) -> str | None:
    aside = "It is set aside"
    if cells.isna().all():
        return f"Column {cells.name!r} is empty. {aside}." if whole else None
    if whole and len(cells) > 1 and cells.nunique(dropna=False) == 1:
        return f"Column {cells.name!r} is the same in every row. {aside}."
    if cells.name == "Unnamed: 0" and cells.is_unique and cells.dtype.kind != "f":
        return f"The first column has no name, and numbers or names the rows. {aside}; --index 'Unnamed: 0' keeps it."
    try:
        guess_domain(cells)
    except NotAVariableError as error:
        return f"{error.cause} {aside}" + (
            "; with --index it names the rows in the results." if cells.is_unique else "."
        )
    except DataError:
        return None  # the family that a flag gives it may accept it
    return None
