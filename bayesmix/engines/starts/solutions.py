"""Judging the solutions of the start search: is one sound, and are two the same?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmix.backends import for_each_draw
from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.relabel import share_moved
from bayesmix.engines.base import Optimum, params_at, unconstrained
from bayesmix.runtime.numerics import Array

_N_RELABELLING_ROWS = 384
_RELABELLING_ROWS_FOR_A_COMPONENT = 12
_MAX_ROUNDING_ERROR = 1e-8  # in one row's log density
_RUINOUS_ROUNDING_ERROR = 1e-3
# Two solutions are one optimum if they differ by less than these: in nats, in nats a row, and in the share of rows.
_SAME_OBJECTIVE, _SAME_FOR_A_ROW, _SAME_CLUSTERING = 0.5, 5e-5, 0.03
_SLACK, _SLACK_FOR_A_ROW = 10.0, 0.002  # what a short climb may yet gain
_CONTESTING_GAP, _CONTESTING_ERRORS = 3.0, 2.0  # nats, and standard errors
_LEAST_GAIN = 0.2  # of the tolerance, for a move to count as an improvement
_ORDER_BONUS = 1e-3  # nats
# A sliver has fewer rows than this for each column, and is narrower than this fraction of the typical width.
_SLIVER_ROWS, _SLIVER_WIDTH = 5, 0.03
# A spike has fewer rows than this, and a log density this far above the median.
_SPIKE_ROWS, _SPIKE_HEIGHT = 2.5, 7.0
_NUDGE, _LAST_BITS = 1e-12, 1e-14  # relative to each coordinate
_NO_ROWS = 0.01


class Solution(NamedTuple):
    """An optimum, and how it clusters the rows."""

    optimum: Optimum
    responsibilities: Array  # [K, N], on the rows of the search
    row_log_likelihood: Array  # [N]
    origins: frozenset[int]  # the numbers of the starts that led here

    @property
    def objective(self) -> float:
        return self.optimum.objective


def rank(solution: Solution) -> tuple[bool, float]:
    """Sound before collapsed, and then the highest first."""
    return solution.optimum.collapsed, -solution.objective


def ranked(solutions: list[Solution]) -> list[Solution]:
    return sorted(solutions, key=rank)


@for_each_draw
def _spread_and_rounding_error(target: Target, u: Array) -> tuple[Array, Array]:
    params, _ = target.constrain(u)
    return target.spread(params), target.rounding_error(params)


@for_each_draw
def _in_neck(target: Target, u: Array) -> Array:
    return target.in_neck(target.constrain(u)[0])


class Evaluator(NamedTuple):
    """Examines and compares solutions on the rows of the search."""

    density: Density
    rows: Rows
    has_prior: bool  # a built-in prior leaves no spurious optimum to set aside
    scale: float  # how many rows of the table each row here stands for
    n_active: int | None = None  # only the first so many components are switched on
    fewest_rows: float = 0.0  # a component with less counts as collapsed

    @property
    def tolerance(self) -> float:
        """A difference in the objective that is too small to tell two optima apart."""
        return max(_SAME_OBJECTIVE * self.scale, _SAME_FOR_A_ROW * self.rows.weight.sum())

    @property
    def least_gain(self) -> float:
        """How much a move must raise the objective."""
        return _LEAST_GAIN * self.tolerance

    @property
    def slack(self) -> float:
        """How far a short climb may trail and still be worth finishing."""
        return _SLACK + _SLACK_FOR_A_ROW * self.rows.weight.sum()

    def examine(self, optimum: Optimum, origins: frozenset[int]) -> Solution | None:
        """The optimum as a solution, marked if it has collapsed. None if the climb broke down."""
        if not np.isfinite(optimum.objective):
            return None
        if self.density.target.n_label_sets > 1:
            optimum = replace(optimum, u=self._matched(optimum.u))
        responsibilities, log_likelihood = self.density.responsibilities(optimum.u)
        responsibilities, log_likelihood = responsibilities[: self.n_active].copy(), log_likelihood.copy()
        if not self.has_prior:
            spread = self._spread(optimum.u)[0]
            optimum = replace(optimum, collapsed=self._collapsed(responsibilities, log_likelihood, spread))
        if self.fewest_rows and (responsibilities @ self.rows.weight).min() < self.fewest_rows:
            optimum = replace(optimum, collapsed=True)
        # A prior that allows a width of 0 leaves spikes of great height and no mass.
        target = self.density.target
        if not target.unit_free and not (self._nudged(optimum.u, _NUDGE) > log_likelihood - 1).all():
            optimum = replace(optimum, collapsed=True)
        if self.has_prior and target.funnels and _in_neck(target, optimum.u[None])[0]:
            optimum = replace(optimum, collapsed=True)
        # Under a flat prior, nothing holds the parameters of an empty component, and they run off.
        if not target.proper and target.owns_parameters and (responsibilities @ self.rows.weight).min() < _NO_ROWS:
            optimum = replace(optimum, collapsed=True)
        return Solution(optimum, responsibilities.astype(np.float32), log_likelihood, origins)

    def _matched(self, u: Array) -> Array:
        """The one of an optimum's equal copies that stands for all."""
        target, responsibilities = self.density.target, self.density.responsibilities(u)[0]
        params = target.matched(params_at(target, u[None]), responsibilities[None], self.rows.fields, self.rows.weight)
        return unconstrained(target, params)[0]

    def precise(self, solution: Solution) -> bool:
        """Whether the target's fast form keeps its digits here. A collapse may be a sign that it doesn't."""
        return not (solution.optimum.collapsed or self._rounding_error(solution) > _MAX_ROUNDING_ERROR)

    def collapsed_by_rounding(self, solution: Solution) -> bool:
        """Whether a component of many distinct rows seems to have collapsed, where the fast form has no digits left.

        Narrow groups far apart look like this. A true collapse is onto a few rows, or onto ties in coarse data.
        """
        if not solution.optimum.collapsed:
            return False
        spread, error = self._spread(solution.optimum.u)
        populous = solution.responsibilities.sum(1) > np.isfinite(spread).sum(1) + _SLIVER_ROWS
        return bool(error > _RUINOUS_ROUNDING_ERROR and (spread[populous] < 1).any())

    def _rounding_error(self, solution: Solution) -> float:
        if self.density.target.typical_rows is not None:  # it has no formula for that, so it is measured
            return float(np.abs(self._nudged(solution.optimum.u, _LAST_BITS) - solution.row_log_likelihood).max())
        return self._spread(solution.optimum.u)[1]

    def _spread(self, u: Array) -> tuple[Array, float]:
        """`Target.spread`, and the rounding error."""
        (spread,), (error,) = _spread_and_rounding_error(self.density.target, u[None])
        return spread[: self.n_active], float(error)

    def _collapsed(self, responsibilities: Array, log_likelihood: Array, spread: Array) -> bool:
        """The likelihood of a continuous mixture is unbounded, so its highest peaks may be artefacts."""
        n_rows = responsibilities.sum(1)
        n_columns = np.isfinite(spread).sum(1)
        if spread.size:
            known = np.where(np.isfinite(spread), spread, 0.0)
            typical = n_rows @ known / n_rows.sum()
            sliver = (n_rows < _SLIVER_ROWS * (n_columns + 1)) & (spread < _SLIVER_WIDTH * typical).any(1)
            return bool((spread < 1).any() or sliver.any())
        # Without widths, a spike shows as one or two distinct rows with a density far above the rest.
        height = responsibilities @ log_likelihood / np.maximum(n_rows, 1e-300)
        return bool(((n_rows < _SPIKE_ROWS) & (height > max(np.median(log_likelihood), 0) + _SPIKE_HEIGHT)).any())

    def _nudged(self, u: Array, size: float) -> Array:
        """Each row's log-likelihood when the parameters change in their last digits."""
        return self.density.responsibilities(u * (1 + size * np.cos(np.arange(len(u)))))[1]

    def moved(self, first: Solution, second: Solution) -> float:
        return share_moved(first.responsibilities, second.responsibilities, self.rows.weight.astype(np.float32))

    def gap_se(self, first: Solution, second: Solution) -> float:
        """The standard error of the difference in log-likelihood, over samples like this one (Vuong 1989)."""
        return float(np.sqrt(self._squared_gaps(first, second).sum()))

    def sample_se(self, first: Solution, second: Solution) -> float:
        """The same, as estimated from these rows alone. A row of weight 1 stands for no others."""
        return float(np.sqrt(self._squared_gaps(first, second) @ self.rows.weight.clip(1, self.scale)))

    def _squared_gaps(self, first: Solution, second: Solution) -> Array:
        difference, weight = first.row_log_likelihood - second.row_log_likelihood, self.rows.weight
        difference = difference.clip(-1e100, 1e100)  # a start that ran off may give a row a score too low to square
        return weight * (difference - weight @ difference / weight.sum()) ** 2

    def same(self, first: Solution, second: Solution) -> bool:
        """Whether both are at one optimum, up to their labels."""
        if (share := self.density.target.same_optimum) and first.optimum.collapsed == second.optimum.collapsed:
            return self.moved(first, second) < share
        return abs(first.objective - second.objective) < self.tolerance and self.moved(first, second) < _SAME_CLUSTERING

    def improves(self, solution: Solution, on: Solution) -> bool:
        """Whether it is another optimum, and a better one. One collapse is no better than another."""
        if solution.optimum.collapsed or on.optimum.collapsed:
            return not solution.optimum.collapsed
        return solution.objective > on.objective + self.least_gain and not self.same(solution, on)

    def contests(self, rival: Solution, best: Solution) -> bool:
        """Whether the rival trails by so little that another sample could prefer it."""
        reach = _CONTESTING_GAP + _CONTESTING_ERRORS * self.gap_se(best, rival)
        return rival.optimum.collapsed == best.optimum.collapsed and best.objective - rival.objective < reach

    def distinct(self, solutions: list[Solution], known: Sequence[Solution] = ()) -> list[Solution]:
        """One solution for each optimum, with all the starts that reached it. Those `known` are distinct already."""
        kept = list(known)
        for solution in solutions:
            for place, other in enumerate(kept):
                if self.same(solution, other):
                    # Of two mirror images, prefer the one whose components fall in size.
                    better = max(other, solution, key=lambda s: s.objective + _ORDER_BONUS * self._sizes_fall(s))
                    kept[place] = better._replace(origins=other.origins | solution.origins)
                    break
            else:
                kept.append(solution)
        return kept

    def _sizes_fall(self, solution: Solution) -> bool:
        return bool((np.diff(solution.responsibilities @ self.rows.weight) <= 0).all())

    def relabelling_rows(self, solution: Solution, rng: np.random.Generator) -> Rows:
        """Rows drawn evenly from the components, weighted to stand for all, so that small ones are seen."""
        target = self.density.target
        size = target.n_label_sets * max(_N_RELABELLING_ROWS, _RELABELLING_ROWS_FOR_A_COMPONENT * target.n_components)
        if len(self.rows) <= size:
            return self.rows
        responsibilities, weight = solution.responsibilities.astype(float), self.rows.weight
        odds = weight * (1 / np.maximum(responsibilities @ weight, 1) @ responsibilities + 1 / weight.sum())
        # Priority sampling (Duffield, Lund and Thorup 2007), whose weights are unbiased.
        priority = odds / rng.random(len(odds))
        order = np.argsort(-priority)
        chosen = np.sort(order[:size])
        chance = np.minimum(odds[chosen] / priority[order[size]], 1)
        return replace(self.rows.take(chosen), weight=weight[chosen] / chance)
