"""Whatever the user passes as data, as a DataFrame or a sparse matrix."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.errors import DataError, DataWarning, warn
from bayesmix.text import listing

Table: TypeAlias = Any  # a DataFrame with distinct text column names, or a CSR array

VALUE_LABELS = "value_labels"  # in `attrs`: for each column, what the file calls some of its numbers
_OWN_LABELS = "bayesmix.labels"


def as_table(data: Any) -> Table:
    """Columns that come without names are called x0, x1, ..."""
    table = _as_csr(data) if sparse.issparse(data) else _as_frame(data)
    if table.shape[0] == 0:
        raise DataError("The data has no rows. Check the filter or the file that it came from.")
    if table.shape[1] == 0:
        raise DataError("The data has no columns. Pass the columns to cluster on.")
    return table


def as_column(values: Any, what: str) -> pd.Series:
    """One column of values, named by text. A Series keeps its index. `what` is its name if it has none."""
    if np.ndim(values) != 1:
        raise DataError(
            f"{what} must give one value for each row, not shape {np.shape(values)}. Pass a Series or an array."
        )
    if isinstance(values, list | tuple | pd.Index | pd.api.extensions.ExtensionArray):
        values = pd.Series(values)  # NumPy would turn a gap among words into "nan", and forget an order of levels
    cells = _as_frame(values).iloc[:, 0]
    return cells if has_names(values) else cells.rename(what)


def has_index(data: Any) -> bool:
    """Whether the rows come with labels. Those of arrays, and of Polars and Arrow tables, have only positions."""
    parts = data.values() if isinstance(data, Mapping) else [data]
    return any(isinstance(part, pd.Series | pd.DataFrame) for part in parts)


def has_names(data: Any) -> bool:
    """Whether columns are matched by name. Those of arrays are matched by position."""
    if isinstance(data, pd.DataFrame):
        return not isinstance(data.columns, pd.RangeIndex)
    if isinstance(data, pd.Series):
        return data.name is not None
    if nw.dependencies.is_into_series(data):
        return bool(nw.from_native(data, series_only=True).name)
    return isinstance(data, Mapping) or nw.dependencies.is_into_dataframe(data)


def column_labels(data: Any) -> tuple[str, ...] | None:
    """The labels, as text, of a pandas table or a record array. A bare array has none."""
    if isinstance(data, pd.DataFrame):
        return tuple(map(str, data.columns))
    if isinstance(data, pd.Series):
        return None if data.name is None else (str(data.name),)
    return data.dtype.names if isinstance(data, np.ndarray) else None


def numbered(n_columns: int) -> tuple[str, ...]:
    """The labels that pandas gives to the columns of an array."""
    return tuple(map(str, range(n_columns)))


def is_numbered(labels: tuple[str, ...]) -> bool:
    return labels == numbered(len(labels))


def warn_of_other_labels(given: tuple[str, ...], trained: tuple[str, ...]) -> None:
    """Warn if columns that are about to be matched by position have labels that disagree."""
    if not is_numbered(given) and given != trained:
        warn(
            f"The new columns are labelled {listing(given)}, and those of the training data {listing(trained)}, so "
            "they are matched by position. Give them the same labels, or pass an array.",
            DataWarning,
        )


def column_names(table: Table) -> list[str]:
    return default_names(table.shape[1]) if sparse.issparse(table) else list(table.columns)


def default_names(n_columns: int) -> list[str]:
    return [f"x{position}" for position in range(n_columns)]


def row_index(table: Table) -> pd.Index:
    return pd.RangeIndex(table.shape[0]) if sparse.issparse(table) else table.index


def _as_csr(data: Any) -> Table:
    if data.ndim != 2:
        raise DataError(f"A sparse matrix must be rows by columns, not of shape {data.shape}.")
    matrix = sparse.csr_array(data, dtype=float)
    if not matrix.has_canonical_format:
        # Entries for one cell must be added before any function is taken of them, and not in the user's copy.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.Series | pd.DataFrame):
        frame = _without_arrow_levels(pd.DataFrame(data))
    elif nw.dependencies.is_into_dataframe(data):
        frame = _from_narwhals(nw.from_native(data, eager_only=True))
    elif nw.dependencies.is_into_series(data):
        frame = _from_narwhals(nw.from_native(data, series_only=True).to_frame())
    elif nw.dependencies.is_polars_lazyframe(data):
        raise DataError("The data is a LazyFrame. Call .collect() on it first.")
    elif isinstance(data, Mapping):
        frame = _from_mapping(data)
    else:
        frame = _from_array(data)
    names = pd.Index(map(str, frame.columns) if has_names(data) else default_names(frame.shape[1]))
    if names.has_duplicates:
        raise DataError(f"More than one column is called {listing(names[names.duplicated()])}. Rename them.")
    named = frame.set_axis(names, axis="columns")
    if isinstance(data, pd.Series | pd.DataFrame) and VALUE_LABELS in data.attrs:
        named.attrs[VALUE_LABELS] = data.attrs[VALUE_LABELS]
    if isinstance(data, pd.DataFrame) and not names.equals(frame.columns):
        named.attrs[_OWN_LABELS] = frame.columns
    return named


def renamed(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The table under other column names, which `with_own_labels` undoes."""
    named = table.set_axis(names, axis="columns")
    named.attrs[_OWN_LABELS] = table.attrs.get(_OWN_LABELS, table.columns)
    return named


def with_own_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Undoes the renaming of columns whose labels were not text. It changes `table`."""
    table.columns = table.attrs.pop(_OWN_LABELS, table.columns)
    return table


def _from_narwhals(frame: Any) -> pd.DataFrame:
    def convert(column: Any) -> pd.Series:
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            return pd.Series(column.to_numpy())
        if column.dtype == nw.Enum:
            return pd.Series(pd.Categorical(column.to_list(), column.dtype.categories, ordered=True))
        if nw.is_ordered_categorical(column):
            return column.to_native().to_pandas()
        return pd.Series(column.to_list(), dtype="category" if column.dtype == nw.Categorical else None)

    return pd.DataFrame({name: convert(frame[name]) for name in frame.columns})


def _without_arrow_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas doesn't count its Arrow dictionaries as categories, so their order would be lost."""
    for place, dtype in enumerate(frame.dtypes):
        if hasattr(getattr(dtype, "pyarrow_dtype", None), "ordered"):
            frame = frame.copy(deep=False)
            frame.isetitem(place, frame.iloc[:, place].array.__arrow_array__().to_pandas().array)
    return frame


def shared_index(columns: Mapping[str, Any]) -> pd.Index | None:
    """The index of the first Series among the columns of one table. The others must be of the same rows."""
    indexes = {name: cells.index for name, cells in columns.items() if has_index(cells)}
    if not indexes:
        return None
    (first, index), *others = indexes.items()
    has_arrays = any(np.ndim(cells) and not has_index(cells) for cells in columns.values())
    for name, other in ((name, other) for name, other in others if not other.equals(index)):
        remedy = "Join them into one table first, or to match by position, pass arrays."
        if len(odd := other.symmetric_difference(index, sort=False)):
            raise DataError(f"{first!r} and {name!r} have other labels: only one has {listing(odd, 3)}. {remedy}")
        if has_arrays or other.has_duplicates or index.has_duplicates:
            raise DataError(f"{first!r} and {name!r} are in different orders, and can't all be matched. {remedy}")
    return index


def _from_mapping(data: Mapping[str, Any]) -> pd.DataFrame:
    index = shared_index(data)
    try:
        return pd.DataFrame(dict(data), index)
    except ValueError as error:
        raise DataError(f"A dict must hold one column under each key, all of one length: {error}") from error


def _from_array(data: Any) -> pd.DataFrame:
    try:
        array = data if isinstance(data, np.ndarray) else np.asarray(data)
    except ValueError as error:
        raise DataError("The rows differ in length. Mark the gaps with NaN.") from error
    if array.ndim not in (1, 2):
        got = f"an array of shape {array.shape}" if array.ndim else f"a {type(data).__name__}"
        raise DataError(f"The data must be a DataFrame, a Series or an array of rows by columns, not {got}.")
    return pd.DataFrame(array).infer_objects()
