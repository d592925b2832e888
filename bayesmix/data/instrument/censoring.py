"""The bounds at which a column's values stop being recorded."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.data.column import ANSWERS, as_numbers, distinct, locate, spelling, without_limits
from bayesmix.errors import DataError, ModelError
from bayesmix.findings import Censor
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.text import listing, row_listing

_NO_BOUND = {"lower": -np.inf, "upper": np.inf}
_FLOAT32 = 2.0**-23  # its relative step
_MAX_DIGITS = 10
_MAX_ROUND_OFF = 0.05  # of the values' sd. A coarser bound is a round number by design, and was not rounded
_BAND, _PILE = 5, 3  # values pile up within the round-off if they are thrice as dense as in five times its width


class Event(str):
    """The name of a column that is 1 where a value is exact, and 0 where it is only a lower limit."""


class Bounds(NamedTuple):
    """Each is a number, the name of a column, or None. An `Event` stands for the upper bounds that it implies."""

    lower: float | str | None
    upper: float | str | None

    @classmethod
    def of(cls, lower: float | str | None, upper: float | str | None) -> Self:
        """An infinite bound is none."""
        return cls(*(None if bound in (-np.inf, np.inf) else bound for bound in (lower, upper)))

    def require_ordered(self) -> None:
        if self.lower == self.upper is not None or (not self.columns and np.greater(*self.at({}))):
            raise ModelError(f"lower must be below upper, and they are {self.lower!r} and {self.upper!r}.")

    @property
    def columns(self) -> dict[str, str]:
        """The table's column behind each field [N, 1] of the rows that holds a bound."""
        return {f"{side}:{bound}": bound for side, bound in self._asdict().items() if isinstance(bound, str)}

    def at(self, fields: Params) -> tuple[Tensor, Tensor]:
        """The lower and upper bounds of some rows: numbers or [N, 1], and infinite where there is none."""

        def of(side: str, bound: float | str | None) -> Tensor:
            if isinstance(bound, str):
                return fields[f"{side}:{bound}"]
            return _NO_BOUND[side] if bound is None else bound

        return of("lower", self.lower), of("upper", self.upper)

    def reached(self, y: Array, fields: Params) -> tuple[Array, Array]:
        """Which cells y [N, D] are at the lower bound, and which at the upper."""
        lower, upper = self.at(fields)
        return y <= lower, y >= upper

    def read(self, table: pd.DataFrame) -> Params:
        """The fields for `at`. A row has no bound where its cell is blank or infinite, or if the column is absent.

        An event is an outcome, so without the values it bounds nothing.
        """
        fields = {}
        for field, name in self.columns.items():
            cells = table[name] if name in table and not isinstance(name, Event) else pd.Series(np.nan, table.index)
            values, none = as_numbers(cells.mask(cells.isin(_NO_BOUND.values()))), _NO_BOUND[field.partition(":")[0]]
            fields[field] = np.where(np.isnan(values), none, values)[:, None]
        lower, upper = self.at(fields)
        if (crossed := np.ravel(lower >= upper)).any():
            raise DataError(
                f"The lower bound, {self.lower!r}, is not below the upper, {self.upper!r}, in row "
                f"{row_listing(table.index[crossed])}. Correct the bounds."
            )
        return fields

    def write(self, y: Array, fields: Params) -> Params:
        """The table's columns [N] behind the fields, for values y [N, 1]."""
        cells = {name: np.where(np.isfinite(fields[key]), fields[key], np.nan) for key, name in self.columns.items()}
        if isinstance(self.upper, Event):
            cells[self.upper] = np.where(np.isnan(y), np.nan, y < self.at(fields)[1])
        return {str(name): values[:, 0] for name, values in cells.items()}


def censor(
    y: Array, cells: pd.Series, bounds: Bounds, table: pd.DataFrame, round_off: float | None
) -> tuple[Array, Params, float]:
    """The values y [N, 1] of `cells` with each censored one on its bound, the bounds' fields, and the round-off.

    A value within the round-off of its bound is at it. It is at least the one given, and none is allowed if None.
    """
    if (absent := [column for column in bounds.columns.values() if column not in table]) and np.isfinite(y).any():
        meaning = "holds the bounds of {!r}. Add it, and leave it blank in rows that have no bound."
        if isinstance(bounds.upper, Event) and bounds.upper in absent:
            meaning = "says whether {!r} is exact. Add it: 1 where it is, and 0 where it is a lower limit."
        raise DataError(f"The data lacks column {listing(absent)}, which {meaning.format(cells.name)}")
    fields, found = bounds.read(table), round_off or 0.0
    for side, bound, limit in zip((-1, 1), bounds, bounds.at(fields), strict=True):
        if round_off is not None and bound is not None and not isinstance(bound, Event):
            found = max(found, _round_off(y, np.broadcast_to(limit, y.shape), side))
            y = np.where(np.abs(y - limit) <= found + _FLOAT32 * np.abs(y), limit, y)
    if isinstance(bounds.upper, Event) and bounds.upper in table:
        fields[f"upper:{bounds.upper}"] = _follow_up(y[:, 0], read_events(table[bounds.upper], y[:, 0]))[:, None]
    _require_limits_reached(cells, *bounds.reached(y, fields))
    return np.clip(y, *bounds.at(fields)), fields, found


def _round_off(y: Array, bound: Array, side: int) -> float:
    """How far from their bounds censored values were left by rounding one or the other. `side` is 1 for upper bounds.

    It shows as a pile of values just short of their bounds, within a step of the last decimal of either column.
    """
    paired = np.isfinite(y + bound)
    y, bound = y[paired], bound[paired]
    shortfall = side * (bound - y)
    at_bound = np.abs(shortfall) <= _FLOAT32 * np.abs(y)
    if at_bound.all():
        return 0.0
    step, one_bound = max(_last_digit(y), _last_digit(bound)), np.ptp(bound) == 0
    # Rounding to the nearest leaves some values past their bounds, unless all were rounded from one bound.
    past = (shortfall[~at_bound] < 0).any()
    width = step / 2 if past else step - 3 * _FLOAT32 * np.abs(y).max()  # a whole step short is another value
    if width <= 0 or (one_bound and past):
        return 0.0
    if (one_bound or step > _last_digit(y)) and width > _MAX_ROUND_OFF * y.std():
        return 0.0
    n_short = (~at_bound & (shortfall > 0) & (shortfall <= width)).sum()
    expected = ((width < shortfall) & (shortfall <= _BAND * width)).sum() / (_BAND - 1)
    return width if n_short > max(at_bound.sum() / 2, _PILE * (expected + np.sqrt(expected) + 1)) else 0.0


def _last_digit(values: Array) -> float:
    """The place of the last digit that the largest values were written with, up to 1. It is 0 if they have all."""
    values = values[values != 0]
    first = 10.0 ** np.floor(np.log10(np.abs(values)))
    for step in (first / 10**n for n in range(_MAX_DIGITS)):
        rounded = np.round(values / step) * step
        if (np.isclose(values, rounded, 1e-14, 0) | (values == rounded.astype(np.float32))).all():
            return min(step.max(initial=0.0), 1.0)
    return 0.0


def read_events(cells: pd.Series, y: Array) -> Array:
    """Whether each value of y [N] is exact."""
    answers = {value: ANSWERS.get(spelling(value).lower()) for value in distinct(cells)}
    happened = cells.astype(object).map(answers).to_numpy(float, na_value=np.nan)
    if (unread := np.isnan(happened) & ~np.isnan(y)).any():
        raise DataError(
            f"{locate(cells, unread)}, and an event is 1 where the value is exact and 0 where it is a lower limit. "
            "Recode the column. Where R has 2 for the event and 1 for none, subtract 1."
        )
    return happened == 1


def _follow_up(time: Array, happened: Array) -> Array:
    """Each row's upper bound. That of a row with the event is unknown, and any later time gives the same likelihood.

    Simulated rows need a real one, so it is drawn from the Kaplan-Meier estimate of the ends of follow-up, given
    that it is later: the conditional bootstrap of Davison and Hinkley (1997, section 3.5).
    """
    seen = ~np.isnan(time)
    ends, n_ended = np.unique(time[seen & ~happened], return_counts=True)
    if not len(ends):
        return np.full(len(time), np.inf)
    n_later = seen.sum() - np.searchsorted(np.sort(time[seen]), ends, "right")
    with np.errstate(divide="ignore"):
        hazard = np.cumsum(-np.log(n_later / (n_later + n_ended)))
    first = np.searchsorted(ends, time, "right")
    reached = np.append(0, hazard)[first] + np.random.default_rng(0).exponential(size=len(time))
    drawn = np.append(ends, np.nextafter(np.nanmax(time), np.inf))[np.maximum(np.searchsorted(hazard, reached), first)]
    return np.where(seen, np.where(happened, drawn, time), np.inf)


def _require_limits_reached(cells: pd.Series, below: Array, above: Array) -> None:
    """A cell such as "<2" is censored only if its row's bound is 2 or more."""
    sides = without_limits(cells)[1]
    for name, unmet in ("lower", (sides < 0) & ~below[:, 0]), ("upper", (sides > 0) & ~above[:, 0]):
        if unmet.any():
            raise DataError(
                f"{locate(cells, unmet)}, which is not at or past the row's {name} bound. Correct the bound. If rows "
                f"have different limits, put them in a column, and {Censor(str(cells.name), **{name: 'limit'}).text}."
            )
