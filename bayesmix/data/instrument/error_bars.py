"""The known errors of each row's measurements, as catalogues give them: standard deviations and correlations."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.data.column import as_numbers, locate
from bayesmix.errors import DataError, ModelError
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import listing, row_listing

Source = str | float  # a column's name, or one number for all rows

_EXAMPLE = 'errors={"x": "x_sd", "y": "y_sd", ("x", "y"): "xy_corr"}'
_ROUNDING = 1e-9  # by which an eigenvalue of the correlations may be negative
_ROWS_AT_ONCE = 20_000


def read_errors(errors: Any) -> dict[Any, Source]:
    """Check the option, and spell it plainly."""
    if not isinstance(errors, Mapping) or not errors:
        raise ModelError(f"errors is a dict from columns to those of their errors, as in {_EXAMPLE}, not {errors!r}.")
    plain: dict[Any, Source] = {}
    for key, source in errors.items():
        names = tuple(map(str, key)) if isinstance(key, tuple) else (str(key),)
        if len(names) not in (1, 2) or len(set(names)) < len(names) or not isinstance(source, str | Real):
            raise ModelError(f"errors can't have the entry {key!r}: {source!r}. Write it like {_EXAMPLE}.")
        if not isinstance(source, str) and not (0 <= source < np.inf if len(names) == 1 else abs(source) <= 1):  # type: ignore[arg-type,operator]
            raise ModelError(f"An sd is at least 0, and a correlation between -1 and 1. That of {key!r} is {source}.")
        if names[::-1] in plain:
            raise ModelError(f"errors has the pair {key!r} in both orders. Drop one of the two.")
        plain[names if len(names) == 2 else names[0]] = source if isinstance(source, str) else float(source)
    if lacking := [name for key in plain if isinstance(key, tuple) for name in key if name not in plain]:
        raise ModelError(f"errors has a correlation for {listing(lacking)}, but no sd. Write it like {_EXAMPLE}.")
    return plain


class Entry(NamedTuple):
    """An sd if the two places are one, and otherwise a correlation."""

    first: int
    second: int
    source: Source
    field: str


class ErrorBars(NamedTuple):
    """Of a block of columns. One that has no entry is exact."""

    names: tuple[str, ...]
    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, errors: Mapping[Any, Source], names: Sequence[str]) -> Self:
        pairs = {key if isinstance(key, tuple) else (key, key): source for key, source in errors.items()}
        if unknown := list(dict.fromkeys(name for pair in pairs for name in pair if name not in names)):
            raise DataError(
                f"errors names {listing(unknown)}, and the family describes {listing(names)}. Correct the name. Only a "
                "modelled column can have errors, and not a covariate."
            )
        entries = (Entry(*map(names.index, pair), source, f"error {pair}: {source}") for pair, source in pairs.items())  # type: ignore[arg-type,call-arg]
        return cls(tuple(names), tuple(entries))

    @property
    def fields(self) -> list[str]:
        return [entry.field for entry in self.entries]

    @property
    def sources(self) -> list[str]:
        return [entry.source for entry in self.entries if isinstance(entry.source, str)]

    @property
    def correlated(self) -> bool:
        return any(entry.first != entry.second for entry in self.entries)

    def sds(self, fields: Params) -> dict[int, Array]:
        """[N, 1], by the place of each column that has them."""
        return {entry.first: fields[entry.field] for entry in self.entries if entry.first == entry.second}

    def read(self, table: pd.DataFrame, y: Array) -> Params:
        """The fields [N, 1] for cells y [N, D]. A gap needs no error."""
        fields = {}
        for first, second, source, field in self.entries:
            needed, is_sd = ~np.isnan(y[:, first] + y[:, second]), first == second
            what = listing(dict.fromkeys([self.names[first], self.names[second]]))
            if isinstance(source, str) and source not in table and needed.any():
                raise DataError(f"The data lacks column {source!r}, which holds the errors of {what}. Add it.")
            cells = table.get(source, np.nan) if isinstance(source, str) else source
            values = as_numbers(cells := pd.Series(cells, table.index, name=source))
            valid = values >= 0 if is_sd else np.abs(values) <= 1
            if (bad := needed & ~valid).any():
                wanted = (
                    f"the sd of the error in {what}, from 0 up" if is_sd else f"a correlation of {what}, from -1 to 1"
                )
                raise DataError(
                    f"{locate(cells, bad)}, and must be {wanted}. Correct it, or blank the value that it belongs to."
                )
            fields[field] = np.where(valid & (needed | is_sd), values, 0.0)[:, None]
        if sum(entry.first != entry.second for entry in self.entries) > 1:
            self._require_possible(fields, table.index)
        return fields

    def _require_possible(self, fields: Params, index: pd.Index) -> None:
        least = np.zeros(len(index))
        for start in range(0, len(index), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            matrices = np.tile(np.eye(len(self.names)), (len(least[rows]), 1, 1))
            for first, second, _, field in (entry for entry in self.entries if entry.first != entry.second):
                matrices[:, first, second] = matrices[:, second, first] = fields[field][rows, 0]
            least[rows] = np.linalg.eigvalsh(matrices)[:, 0]
        if (impossible := least < -_ROUNDING).any():
            raise DataError(
                f"The correlations of the errors in {listing(self.names)} can't all hold together in row "
                f"{row_listing(index[impossible])}. Correct them, and check that each is named with its own pair."
            )

    def write(self, fields: Params) -> Params:
        """The table's columns [N] behind the fields."""
        return {source: fields[field][:, 0] for *_, source, field in self.entries if isinstance(source, str)}
