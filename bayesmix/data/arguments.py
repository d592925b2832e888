"""Data for a user's own program: a table or dict whose keys name the program's arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.column import as_numbers
from bayesmix.data.table import as_table, has_names
from bayesmix.errors import DataError, listing
from bayesmix.numerics import Array


def read_arguments(
    data: Any, accepted: list[str], required: list[str]
) -> tuple[dict[str, Array], dict[str, Any], pd.Index | None]:
    """The array arguments, the scalar ones, and the table's index. A bare array is the first argument."""
    index = None
    if not isinstance(data, Mapping):
        table = as_table(data)
        index = table.index
        data = dict(table.items()) if has_names(data) else {accepted[0]: np.asarray(data)}
    absent = [name for name in required if name not in data]
    if absent or not any(name in data for name in accepted):
        raise DataError(
            f"The program takes {listing(absent or accepted)}, and the data has {listing(data)}. Rename the "
            f"columns, or pass a dict such as {{{(absent or accepted)[0]!r}: values}}."
        )
    given = {name: data[name] for name in accepted if name in data}
    options = {name: np.asarray(value).item() for name, value in given.items() if np.ndim(value) == 0}
    return ({name: _as_array(name, value) for name, value in given.items() if name not in options}, options, index)


def _as_array(name: str, value: Any) -> Array:
    array = np.asarray(value)
    if not len(array):
        raise DataError(f"{name!r} has no rows. Check the filter or the file that it came from.")
    if array.dtype.kind in "biu":
        return array.astype(np.int64)
    labels = value.index if isinstance(value, pd.Series | pd.DataFrame) else pd.RangeIndex(len(array))
    cells = pd.Series(array.ravel(), labels.repeat(array[0:1].size), name=name)
    numbers = as_numbers(cells)
    if np.isnan(numbers).any():
        raise DataError(
            f"Column {name!r} has a gap in row {listing(cells.index[np.isnan(numbers)][:1])}. Your own program needs "
            "complete data: fill the gaps and mask them in the program, or use a built-in family."
        )
    return numbers.reshape(array.shape)
