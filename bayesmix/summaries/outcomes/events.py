"""A time to an event as an outcome: each class's survival curve, and the hazard ratios."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from bayesmix.analysis.estimates import Estimates
from bayesmix.analysis.survival import Cox, KaplanMeier, RiskSets
from bayesmix.data.column import as_numbers, locate
from bayesmix.data.instrument.censoring import read_events
from bayesmix.engines.scoring import spaced
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.outcomes.correction import Corrector
from bayesmix.text import FEWER_COMPONENTS, listing

_MAX_TIMES = 100  # of a curve
_FEW_EVENTS = 5  # in a class


@dataclass(frozen=True)
class Times:
    """Of each training row. `time` is NaN where it lacks the outcome."""

    time: Array
    event: Array
    entry: Array

    @classmethod
    def of(cls, time: pd.Series, event: pd.Series, entry: pd.Series | None) -> Self:
        """A blank entry is one at the very beginning."""
        exit_, start = as_numbers(time), np.full(len(time), np.nan) if entry is None else as_numbers(entry)
        if (negative := exit_ < 0).any():
            raise DataError(f"{locate(time, negative)}, and a time to an event can't be negative. Correct or blank it.")
        if entry is not None and (late := start >= exit_).any():
            raise DataError(f"{locate(entry, late)}, which is not before its {time.name!r}. Correct one of the two.")
        return cls(exit_, read_events(event, exit_), np.nan_to_num(start, nan=-np.inf))


class Survival(NamedTuple):
    """`means` [K] are those of the time, cut off at the `horizon`, of rows with no event by the `origin`."""

    means: Estimates
    log_hazards: Estimates  # as from `Cox`
    curves: pd.DataFrame
    origin: float
    horizon: float
    doubts: list[str]


def survival(corrector: Corrector, times: Times, x: Array, seen: Array, prob: float) -> Survival:
    """`x` [seen, C] are the covariates of the hazard."""
    record, central, event = corrector.record, corrector.central, times.event[seen]
    weight, weights, size = record.rows.weight[seen], central.weights[seen], record.n_components
    if not event.any():
        raise DataError(f"No {record.noun} has the event. Check its column, which is 1 for an event and 0 for none.")
    doubts = []
    if (few := (weight * event) @ weights < _FEW_EVENTS).any():
        doubts.append(
            f"Component {listing(np.array(record.classes)[few])} has under {_FEW_EVENTS} events, so its intervals are "
            f"too narrow. Don't read them, or use {FEWER_COMPONENTS}."
        )
    sets = RiskSets.of(times.time[seen], event, times.entry[seen])
    starts, ends = np.array([sets.followed(own, weight) for own in weights.T]).T
    if (start := starts.max()) >= ends.min():
        raise DataError(
            f"There is no time at which every class surely has some {record.noun}s at risk. Use {FEWER_COMPONENTS}."
        )
    cox = Cox.of(sets, x, central.responsibilities[seen] * weight[:, None])

    places = np.arange(len(sets.times))
    shown = [start + spaced(end - start, _MAX_TIMES) for end in ends]
    widths = np.diff(sets.times, append=sets.times[-1]) * ((start <= places) & (places < ends.min() - 1))
    areas = KaplanMeier(sets, start, [np.outer(widths, unit) for unit in np.eye(size)])
    each = [
        KaplanMeier(sets, start, [1.0 * (places[:, None] == own) if k == other else None for other in range(size)])
        for k, own in enumerate(shown)
    ]
    area, log_hazards, *curves = corrector.estimates([areas, cox, *each], seen)
    if np.isnan(log_hazards.mean).any():
        doubts.append(
            "The hazard ratios have no finite estimate: some class, or some level of a covariate, has next to no "
            "events once misclassification is allowed for. Read the survival curves, or leave covariates out."
        )
    origin = 0.0 if np.isinf(times.entry[seen]).all() else max(times.entry[seen].min(), 0, *sets.times[:start])
    present = weight * (times.entry[seen] <= origin) * (times.time[seen] >= origin)
    tables = {
        name: _curve(own, sets.times[at], sets.at_risk(weight * members)[at], origin, present @ members, prob)
        for name, own, at, members in zip(record.classes, curves, shown, weights.T, strict=True)
    }
    means, horizon = area.plus(sets.times[start]), sets.times[ends.min() - 1]
    return Survival(means, log_hazards, pd.concat(tables, names=["component"]), origin, horizon, doubts)


def _curve(
    estimates: Estimates, times: Array, at_risk: Array, origin: float, at_origin: float, prob: float
) -> pd.DataFrame:
    """An event with a negative weight would make a curve rise, so it is replaced by the nearest that never does."""
    table = estimates.table(prob)[["mean", "sd", "lower", "upper"]]
    for name in "mean", "lower", "upper":
        if np.isfinite(table[name]).all():
            table[name] = isotonic_regression(table[name], increasing=False).x.clip(0, 1)
    table = table.assign(at_risk=at_risk).set_axis(pd.Index(times, name="time"))
    first = pd.DataFrame([[1.0, 0.0, 1.0, 1.0, max(at_origin, 0.0)]], pd.Index([origin], name="time"), table.columns)
    return pd.concat([first, table]) if origin < times[0] else table
