"""How true values became the cells of a table: with errors, only within a window, in bins, or censored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesmix.data.instrument.bins import Bins
from bayesmix.data.instrument.censoring import Bounds
from bayesmix.data.instrument.error_bars import ErrorBars
from bayesmix.runtime.numerics import Array, Params

NO_BOUNDS = Bounds(None, None)


class Instrument(NamedTuple):
    """What befell the values of a block of columns, in this order. The default records them as they are."""

    errors: ErrorBars | None = None
    windows: tuple[Bounds, ...] = ()  # for each column, outside which a row is never seen
    bins: Bins | None = None
    bounds: Bounds | None = None  # at which every column is censored

    @property
    def fields(self) -> list[str]:
        """Those of the rows that it reads, each [N, 1]."""
        limits = [field for bounds in (*self.windows, self.bounds or NO_BOUNDS) for field in bounds.columns]
        return list(
            dict.fromkeys([*limits, *(field for own in (self.errors, self.bins) if own for field in own.fields)])
        )

    @property
    def sources(self) -> list[str]:
        """The table's columns behind those."""
        limits = [name for bounds in (*self.windows, self.bounds or NO_BOUNDS) for name in bounds.columns.values()]
        return list(
            dict.fromkeys([*limits, *(name for own in (self.errors, self.bins) if own for name in own.sources)])
        )

    @property
    def by_row(self) -> bool:
        """Whether it treats some rows otherwise than others."""
        return bool(self.sources)

    @property
    def truncated(self) -> Sequence[int]:
        """The places of the columns that have a window."""
        return [place for place, window in enumerate(self.windows) if window != NO_BOUNDS]

    def correlates(self, joint: bool, n_columns: int) -> bool:
        """Whether recorded cells depend on each other, given whether the true values do."""
        return n_columns > 1 and (joint or bool(self.errors and self.errors.correlated))

    def inexact(self, y: Array, fields: Params) -> Array:
        """Which cells y [N, D] are known only to lie in a bin, or past a bound."""
        censored = np.logical_or(*(self.bounds or NO_BOUNDS).reached(y, fields))
        return censored | (self.bins.holds(fields) & ~np.isnan(y)) if self.bins else censored
