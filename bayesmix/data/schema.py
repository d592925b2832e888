"""How a table's columns become the matrix `y`, frozen at fit time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.column import Column
from bayesmix.data.table import Table, as_table, has_names
from bayesmix.errors import DataError, listing
from bayesmix.numerics import Array


@dataclass(frozen=True)
class Schema:
    """`inputs` names the training table's columns in order, for new data that comes without names."""

    columns: tuple[Column, ...]
    inputs: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def align(self, data: Any) -> Table:
        """New data under the training table's column names."""
        table = as_table(data)
        if has_names(data):
            return table
        if table.shape[1] != len(self.inputs):
            raise DataError(
                f"The new data has {table.shape[1]} column(s), and the fit expects {len(self.inputs)}: "
                f"{listing(self.inputs)}. Pass one row as shape (1, {len(self.inputs)})."
            )
        return table if sparse.issparse(table) else table.set_axis(list(self.inputs), axis="columns")

    def encode(self, table: Table) -> Array:
        """[N, D] floats. Levels become codes and gaps become NaN."""
        if sparse.issparse(table):
            return table
        require_columns(table, self.names)
        return np.column_stack([column.encode(table[column.name]) for column in self.columns])

    def decode(self, values: Array, index: pd.Index | None = None) -> pd.DataFrame:
        return pd.DataFrame({c.name: c.decode(v) for c, v in zip(self.columns, values.T, strict=True)}, index)


def require_columns(table: pd.DataFrame, names: list[str]) -> None:
    absent = [name for name in names if name not in table.columns]
    if absent:
        raise DataError(
            f"The data lacks column {listing(absent)}; it has {listing(table.columns)}. Add it, or correct its name."
        )
