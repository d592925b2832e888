"""The bounds at which a column's values stop being recorded."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.column import as_numbers
from bayesmix.errors import DataError, listing
from bayesmix.runtime.numerics import Array, Params

_NO_BOUND = {"lower": -np.inf, "upper": np.inf}


class Bounds(NamedTuple):
    """Each is a number, the name of a column, or None."""

    lower: float | str | None
    upper: float | str | None

    @property
    def columns(self) -> dict[str, str]:
        """The table's column behind each field [N, 1] of the rows that holds a bound."""
        return {f"{side}:{bound}": bound for side, bound in self._asdict().items() if isinstance(bound, str)}

    def at(self, fields: Params) -> tuple[Array, Array]:
        """The lower and upper bounds of some rows: numbers or [N, 1], and infinite where there is none."""

        def of(side: str, bound: float | str | None) -> Array:
            if isinstance(bound, str):
                return fields[f"{side}:{bound}"]
            return _NO_BOUND[side] if bound is None else bound

        return of("lower", self.lower), of("upper", self.upper)

    def reached(self, y: Array, fields: Params) -> tuple[Array, Array]:
        """Which cells y [N, D] are at the lower bound, and which at the upper."""
        lower, upper = self.at(fields)
        return y <= lower, y >= upper

    def read(self, table: pd.DataFrame) -> Params:
        """The fields for `at`. A row has no bound where its cell is blank or infinite, or if the column is absent."""
        fields = {}
        for field, name in self.columns.items():
            cells = table[name] if name in table else pd.Series(np.nan, table.index)
            values, none = as_numbers(cells.mask(cells.isin(_NO_BOUND.values()))), _NO_BOUND[field.partition(":")[0]]
            fields[field] = np.where(np.isnan(values), none, values)[:, None]
        lower, upper = self.at(fields)
        if (crossed := np.ravel(lower >= upper)).any():
            raise DataError(
                f"The lower bound, {self.lower!r}, is not below the upper, {self.upper!r}, in row "
                f"{listing(table.index[crossed])}. Correct the bounds."
            )
        return fields


def censor(fields: Params, names: list[str], bounds: Mapping[str, Bounds], table: pd.DataFrame) -> Params:
    """The fields with those of the bounds, and with each cell of `y` that is past a bound moved onto it."""
    fields = fields | {"y": np.array(fields["y"])}
    for name, own in bounds.items():
        cells = fields["y"][:, names.index(name), None]
        if (absent := [column for column in own.columns.values() if column not in table]) and np.isfinite(cells).any():
            raise DataError(
                f"The data lacks column {listing(absent)}, which holds the bounds of {name!r}. Add it, and leave it "
                "blank in rows that have no bound."
            )
        fields |= own.read(table)
        cells[:] = np.clip(cells, *own.at(fields))
    return fields
