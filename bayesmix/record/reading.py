"""Read the `data` and `rows` arguments of a fit's methods. `data=None` means the training rows."""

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
from bayesmix.errors import DataError
from bayesmix.record.record import Record
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array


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


def reduce_data(record: Record, data: Any, reduce: Reducer, stage: str = "Scoring rows") -> tuple[Any, ...]:
    """The index of `data`, and then the arrays of `Record.reduce`. A file is read in batches."""
    if (stream := _stream(record, data)) is None:
        rows = read_rows(record, data)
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


def _stream(record: Record, data: Any) -> Stream | None:
    """`data` as a stream, if it is to be read in batches."""
    if data is None and record.full_data:
        if record.full_data.stream is None:
            raise DataError(
                f"The saved fit holds only a sample of its {record.n_rows:,} rows. Pass the data, or its path."
            )
        return record.full_data.stream
    if record.parts and record.binding.groups is None and (source := as_source(data)):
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
