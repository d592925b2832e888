"""How uncertain any function of a fit's parameters is: over the draws, or after EM by the delta method.

Either way the function is evaluated at a batch of parameter values, so a summary is written once for all engines.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.analysis.estimates import Drawn, Linearised
from bayesmix.data.survey import covariance_of_total
from bayesmix.engines.base import unconstrained
from bayesmix.engines.curvature import MAX_PARAMETERS, matrix_root, row_scores, settled
from bayesmix.engines.feed import Feed
from bayesmix.engines.scoring import Scorer
from bayesmix.record.record import Record, cached
from bayesmix.runtime.numerics import Array, interval_ends

Function: TypeAlias = Callable[[Scorer], Array]  # from S values of the parameters to quantities [S, Q]

_STEP, _FLAT_STEP = 0.02, 0.5  # in standard errors, and in the coordinates' own units
_DIRECTIONS_AT_ONCE, _NUMBERS_AT_ONCE = 200, 4_000_000  # bound the memory
_MAX_CURVED_INTERVALS = 3000  # each costs two more evaluations of all the quantities


@dataclass(frozen=True)
class OverDraws:
    """The uncertainty of a posterior."""

    scorer: Scorer

    def thinned(self, most: int) -> Self:
        return type(self)(self.scorer.thinned(most))

    def of(self, function: Function) -> Drawn:
        return Drawn(function(self.scorer))

    def table(self, function: Function, prob: float) -> pd.DataFrame:
        """`mean`, `sd`, `lower` and `upper` of each quantity."""
        return self.of(function).table(prob)[["mean", "sd", "lower", "upper"]]


@dataclass(frozen=True)
class AroundEstimate:
    """The uncertainty of an estimate u [P], whose covariance is errors' errors. See `Curvature.directions`."""

    scorer: Scorer  # of the estimate alone
    u: Array
    errors: Array | None  # None where there are too many parameters to measure it
    flat: Array

    def thinned(self, most: int) -> Self:
        return self

    def _slopes(self, function: Function, directions: Array, step: float, n_quantities: int) -> Iterator[Array]:
        """Pieces [any, Q]."""
        yield np.zeros((0, n_quantities))
        size = int(np.clip(_NUMBERS_AT_ONCE // max(n_quantities, 1), 1, _DIRECTIONS_AT_ONCE))
        for start in range(0, len(directions), size):
            moves = step * directions[start : start + size]
            above, below = np.split(function(self.scorer.at(self.u + np.vstack([moves, -moves]))), 2)
            with np.errstate(invalid="ignore"):  # an infinite quantity has no slope
                slopes = (above - below) / (2 * step)
            yield slopes

    def of(self, function: Function, jointly: bool = True) -> Linearised:
        """Unless `jointly`, only each quantity's own error is kept, which takes far less memory."""
        (mean,) = function(self.scorer)
        if self.errors is None:
            return Linearised(mean, np.full((1, len(mean)), np.nan), np.zeros((0, len(mean))))

        def along(directions: Array, step: float) -> Array:
            pieces = self._slopes(function, directions, step, len(mean))
            return np.concatenate(list(pieces)) if jointly else np.sqrt([sum((own**2).sum(0) for own in pieces)])

        return Linearised(mean, along(self.errors, _STEP), along(self.flat, _FLAT_STEP))

    def table(self, function: Function, prob: float) -> pd.DataFrame:
        """`mean`, `sd`, `lower` and `upper` of each quantity.

        An interval is Wald's in the unconstrained coordinates, along the direction in which its quantity changes most.
        So that of a probability is made in log odds, and that of a width in logarithms, and both keep to their range.
        """
        estimates = self.of(function)
        table = estimates.table(prob)[["mean", "sd", "lower", "upper"]].copy()
        moving = np.flatnonzero(estimates.sd > 0)
        if self.errors is None or len(moving) > _MAX_CURVED_INTERVALS:
            return table
        for start in range(0, len(moving), _DIRECTIONS_AT_ONCE):
            chunk = moving[start : start + _DIRECTIONS_AT_ONCE]
            moves = (estimates.errors[:, chunk] / estimates.sd[chunk]).T @ self.errors
            for name, reach in zip(("lower", "upper"), special.ndtri(interval_ends(prob)), strict=True):
                ends = function(self.scorer.at(self.u + reach * moves))[np.arange(len(chunk)), chunk]
                on_its_side = np.isfinite(ends) & (reach * (ends - estimates.mean[chunk]) > 0)
                table.loc[chunk[on_its_side], name] = ends[on_its_side]
        return table


def uncertainty(record: Record) -> OverDraws | AroundEstimate:
    """Call it, and its methods, within `record.computing()`."""
    return OverDraws(record.scorer) if record.engine.has_posterior else around_estimate(record)


def tabulate(record: Record, function: Function, prob: float, most_draws: int | None = None) -> pd.DataFrame:
    """`mean`, `sd`, `lower` and `upper` of each of a function's quantities."""
    with record.computing():
        return uncertainty(record).thinned(most_draws or record.n_draws).table(function, prob)


@cached
def around_estimate(record: Record) -> AroundEstimate:
    target, none = record.draws.target, np.zeros((0, record.draws.target.size))
    if not 0 < target.size <= MAX_PARAMETERS:
        return AroundEstimate(record.scorer, np.zeros(target.size), None if target.size else none, none)
    (u,) = unconstrained(target, record.draws.flat)
    units = np.ones(len(u)) if target.unit_free else 1 + np.abs(u)
    u, curvature, least = settled(Feed(record.rows.distinct).density(target), u, float(record.engine.uses_prior), units)
    errors, flat = curvature.directions(units, least)
    if record.sampling is not None:
        scores = row_scores(Feed(record.rows).density(target), u, curvature.steps) @ errors.T
        errors = matrix_root(covariance_of_total(scores, record.rows.weight, record.design)) @ errors
    return AroundEstimate(record.scorer, u, errors, flat)
