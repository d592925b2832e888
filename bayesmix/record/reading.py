"""Read the `data` and `rows` arguments of a fit's methods. `data=None` means the training rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.loading import loaded
from bayesmix.data.rows import Rows
from bayesmix.data.sources import as_source
from bayesmix.data.stream import Stream
from bayesmix.engines.scoring import Reducer
from bayesmix.errors import DataError, ModelError
from bayesmix.models.binding import Binding
from bayesmix.record.record import Record
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing

_GRID_POINTS = 100  # for a smooth curve


def in_memory(record: Record, data: Any) -> Any:
    """`data`, loaded if it is a file. It stays None if it means training rows that the fit holds."""
    stream = _stream(record, data)
    return loaded(stream.source if stream else data, "Pass a part of the data at a time.")


def read_rows(record: Record, data: Any = None, rows: Any = None) -> Rows:
    """The rows of `data`, or those of them at positions `rows`."""
    if stream := _stream(record, data):
        positions = _positions(slice(None) if rows is None else rows, stream.source.n_rows)
        return stream.take(positions, "Pass rows= to pick some.")
    found = record.rows if data is None else record.binding.read_screened(in_memory(record, data), record.rows)
    return found if rows is None else found.take(_positions(rows, len(found)))


def reduce_data(
    record: Record, data: Any, reduce: Reducer, stage: str = "Scoring rows", units: bool = False
) -> tuple[Any, ...]:
    """The index of the rows of `data` or of its `units`, and then the arrays of `Record.reduce`.

    A file is read in batches.
    """
    if (stream := _stream(record, data)) is None:
        rows = read_rows(record, data)
        rows = rows.units if units else rows
        return rows.index, *record.reduce(rows, reduce, stage)
    quiet, n_rows, start = replace(record, show_progress=False), stream.source.n_rows, 0
    indexes: list[pd.Index] = []
    with record.computing(), record.progress(n_rows) as progress:
        progress.stage(stage, n_rows)
        for batch in stream.batches():
            parts = quiet.reduce(stream.encode(batch), reduce)
            if not start:
                remedy = "Write it to Parquet with `bayesmix predict`, or pass a part of the data at a time."
                require_memory(n_rows * sum(part[0].size for part in parts), "The answer", remedy)
                results = [np.empty((n_rows, *part.shape[1:]), part.dtype) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + len(batch)] = part
            indexes.append(batch.index)
            start += len(batch)
            progress.advance(len(batch))
    return indexes[0].append(indexes[1:]), *results


def covariate_table(record: Record, data: Any, along: str | None, at: Mapping[str, Any] | None) -> pd.DataFrame:
    """`data`, or a grid `along` one covariate with the others `at` given or typical values."""
    binding = record.binding
    if along is not None and data is None:
        return _grid(binding, along, dict(at or {}))
    if along is not None or at:
        raise ModelError("Pass either data, or along= to name a covariate, with at= for the values of the others.")
    data = in_memory(record, data)
    return binding.table if data is None else binding.new_table(data)


def _grid(binding: Binding, along: str, at: dict[str, Any]) -> pd.DataFrame:
    columns = {column.name: column for column in binding.schema.covariates}
    if unknown := [name for name in (along, *at) if name not in columns]:
        raise ModelError(f"{listing(unknown)} is not a covariate. The model has {listing(columns, 20) or 'none'}.")
    cells: dict[str, Any] = {}
    for name, column in columns.items():
        codes = column.encode(binding.table[name])
        if name != along:
            typical = (
                np.bincount(codes.astype(int)).argmax() if column.levels else np.quantile(codes, 0.5, method="lower")
            )
            cells[name] = column.decode(np.array([typical]))[0]
        elif column.levels:
            cells[name] = list(column.levels)
        else:  # there is nothing between the 0 and 1 of a dummy
            cells[name] = np.linspace(codes.min(), codes.max(), 2 if np.isin(codes, (0, 1)).all() else _GRID_POINTS)
    cells |= at
    cells[along] = np.atleast_1d(cells[along]) if np.ndim(cells[along]) == 0 else cells[along]
    if several := [name for name in at if name != along and np.ndim(at[name])]:
        raise ModelError(f"at must give one value for {listing(several)}. For other rows, pass them as data.")
    return pd.DataFrame(cells).set_axis(pd.Index(cells[along], name=along))


def _stream(record: Record, data: Any) -> Stream | None:
    """`data` as a stream, if it is to be read in batches."""
    if data is None and record.full_data:
        if record.full_data.stream is None:
            raise DataError(
                f"The saved fit holds only a sample of its {record.n_rows:,} rows. Pass the data, or its path."
            )
        return record.full_data.stream
    if record.parts and record.binding.unit_noun == "row" and (source := as_source(data)):
        return Stream(source, partial(record.binding.read_screened, training=record.rows))
    return None


def _positions(rows: Any, n_rows: int) -> Array:
    try:
        positions = np.atleast_1d(np.arange(n_rows)[list(rows) if isinstance(rows, tuple) else rows])
    except IndexError as error:
        raise DataError(
            f"rows must be positions from 0 to {n_rows - 1}, a slice, or a mask of {n_rows} booleans."
        ) from error
    if not len(positions):
        raise DataError("rows selects nothing. Pass at least one position.")
    return positions
