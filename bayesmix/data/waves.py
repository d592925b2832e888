"""The times of a panel or a series as waves 0, 1, 2, ..., which are one step of a Markov chain apart."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.column import Column, distinct, locate
from bayesmix.data.domains import LEVEL
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array
from bayesmix.text import row_listing

NUMBER_THE_WAVES = "Add a column that numbers the waves 1, 2, 3, ..., and name that as the time."
_OFF_GRID = 0.05  # of a step: months written as years to two decimals are as far off
_MONTHS, _SECONDS = "months", "seconds"
_EPOCH = pd.Timestamp(0)


@dataclass(frozen=True)
class Waves:
    """Wave w is at `origin + w * step`, or where the times are `levels`, at level w."""

    name: str
    origin: float = 0.0
    step: float = 1.0
    levels: Column | None = None
    calendar: str | None = None  # what dates are counted in
    first: Any = None  # the first wave, if it is a date

    @classmethod
    def learn(cls, cells: pd.Series, as_levels: bool) -> Self:
        """A step is the longest that meets every time. With `as_levels`, each time that occurs is one step on."""
        name = str(cells.name)
        if as_levels or (isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered):
            if (levels := Column.learn(cells, LEVEL)).ordered:
                return cls(name, levels=levels)
            if _as_dates(cells) is None:
                raise _unordered(cells)
            return cls(name, levels=Column.learn(cells.astype(object), LEVEL))
        waves = cls(name)
        if (dates := _as_dates(cells)) is not None:
            monthly = (dates.dt.day.nunique() == 1 or dates.dt.is_month_end.all()) and dates.dt.time.nunique() == 1
            waves = cls(name, calendar=_MONTHS if monthly else _SECONDS, first=dates.min())
        times = np.unique(waves._numbers(cells))
        if len(gaps := np.diff(times)) == 0:
            return replace(waves, origin=times[0])
        step = gaps.min() if (gaps % 1).any() else np.gcd.reduce(gaps.astype(np.int64))
        return replace(waves, origin=times[0], step=np.ptp(times) / np.round(gaps / step).sum())

    def _numbers(self, cells: pd.Series) -> Array:
        if (blank := (cells.isna() if cells.dtype.kind in "biufM" else ~cells.isin(distinct(cells))).to_numpy()).any():
            raise DataError(
                f"The time {self.name!r} is missing in row {row_listing(cells.index[blank])}. Give every row its time."
            )
        if self.levels is not None:
            return self.levels.encode(cells)
        if self.calendar is None:
            numbers = pd.to_numeric(cells.astype(object) if cells.dtype.kind in "OM" else cells, errors="coerce")
        elif (dates := _as_dates(cells)) is None:
            raise DataError(f"The time {self.name!r} held dates when it was fitted. Give it dates here too.")
        else:
            numbers = (
                12 * dates.dt.year + dates.dt.month if self.calendar == _MONTHS else (dates - _EPOCH).dt.total_seconds()
            )
        if not np.isfinite(values := numbers.to_numpy(float, na_value=np.nan)).all():
            raise _unordered(cells[~np.isfinite(values)])
        return values

    def encode(self, cells: pd.Series) -> Array:
        """Each row's wave [N]."""
        steps = (self._numbers(cells) - self.origin) / self.step
        if (between := np.abs(steps - np.round(steps)) > _OFF_GRID).any():
            raise DataError(
                f"{locate(cells, between)}, which is not a whole number of equal steps from the other times. "
                f"{NUMBER_THE_WAVES}"
            )
        return np.round(steps).astype(np.int64)

    def decode(self, waves: Array) -> Array:
        """The time of each wave."""
        if self.levels is not None:
            if waves.max() >= len(self.levels.levels or ()):
                raise DataError(
                    f"The waves are the values of {self.name!r} that were fitted, and none is known to follow the "
                    "last. To go further, fit with a numeric time and transitions that don't depend on its levels."
                )
            return self.levels.decode(waves)
        if self.calendar == _SECONDS:
            return (self.first + pd.to_timedelta(waves * self.step, "s")).to_numpy()
        if self.calendar == _MONTHS:
            months = pd.offsets.MonthEnd if self.first.is_month_end else lambda n: pd.DateOffset(months=n)
            kinds, kind = np.unique(waves, return_inverse=True)
            return pd.DatetimeIndex([self.first + months(round(w * self.step)) for w in kinds]).to_numpy()[kind]
        times = self.origin + waves * self.step
        return times if self.origin % 1 or self.step % 1 else times.astype(np.int64)

    @property
    def described(self) -> str:
        """What one step is."""
        if self.levels is not None:
            return f"from one value of {self.name!r} to the next"
        size = {None: f"{self.step:g}", _MONTHS: f"{self.step:g} month(s)"}.get(self.calendar)
        return f"{size or pd.Timedelta(seconds=self.step)} in {self.name!r}".replace(" 00:00:00", "")


def _as_dates(cells: pd.Series) -> pd.Series | None:
    """By the clock on the wall if that keeps them apart, so that summer time doesn't make days unequal."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.start_time
    if cells.dtype.kind != "M" and (
        types.is_numeric_dtype(cells) or pd.to_numeric(cells.astype(object), errors="coerce").notna().any()
    ):
        return None
    dates = (
        cells if cells.dtype.kind == "M" else pd.to_datetime(cells.astype(str), "coerce", format="ISO8601", utc=True)
    )
    if dates.isna().all() or distinct(cells[dates.isna()]):
        return None
    if dates.dt.tz is None:
        return dates
    local = dates.dt.tz_localize(None)
    return local if local.dt.time.nunique() == 1 else dates.dt.tz_convert(None)


def _unordered(cells: pd.Series) -> DataError:
    return DataError(
        f"The time {cells.name!r} holds {row_listing(distinct(cells), 3)}, whose order is not known. Use numbers, "
        "dates such as 2024-01-31, or an ordered category."
    )
