"""Judging the solutions of the start search: is one sound, and are two the same?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.backends import for_each_draw
from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.engines.base import Optimum
from bayesmix.numerics import Array
from bayesmix.target.base import Target

_N_LANDMARKS = 384
_MOST_ROUNDING_ERROR = 1e-8


class Solution(NamedTuple):
    optimum: Optimum
    responsibilities: Array  # [K, N], on the rows of the search
    row_log_likelihood: Array  # [N]
    imprecise: bool

    @property
    def objective(self) -> float:
        return self.optimum.objective


@for_each_draw
def _look(target: Target, u: Array) -> tuple[Array, Array]:
    params, _ = target.constrain(u)
    return target.spread(params), target.rounding_error(params)


class Judge(NamedTuple):
    density: Density
    rows: Rows
    has_prior: bool  # a proper prior leaves no spurious optimum to set aside
    scale: float  # how many rows of the table each row here stands for

    def examine(self, optimum: Optimum) -> Solution | None:
        """None if the climb broke down."""
        if not np.isfinite(optimum.objective):
            return None
        shares, log_likelihood = self.density.responsibilities(optimum.u)
        (spread,), (rounding_error,) = _look(self.density.target, optimum.u[None])
        collapsed = not self.has_prior and self._collapsed(shares, log_likelihood, spread)
        optimum = replace(optimum, collapsed=collapsed)
        return Solution(optimum, shares.astype(np.float32), log_likelihood, rounding_error > _MOST_ROUNDING_ERROR)

    def _collapsed(self, shares: Array, log_likelihood: Array, spread: Array) -> bool:
        """The likelihood of a continuous mixture is unbounded, so its highest peaks may be artefacts."""
        n_rows = shares.sum(1)
        n_columns = np.isfinite(spread).sum(1)
        if spread.size:
            typical = np.nansum(np.where(np.isfinite(spread), spread, np.nan) * n_rows[:, None], 0) / n_rows.sum()
            sliver = (n_rows < 5 * (n_columns + 1)) & (spread < 0.03 * typical).any(1)
            return bool((spread < 1).any() or sliver.any())
        # Without widths, a spike shows as one or two distinct rows with a density far above the rest.
        peak = shares @ log_likelihood / np.maximum(n_rows, 1e-300)
        return bool(((n_rows < 2.5) & (peak > max(np.median(log_likelihood), 0) + 7)).any())

    def moved(self, first: Solution, second: Solution) -> float:
        """The share of rows that change component, under the best match of labels."""
        a, b, weight = first.responsibilities, second.responsibilities, self.rows.weight.astype(np.float32)
        match = linear_sum_assignment((a * weight) @ b.T, maximize=True)[1]
        return float(np.abs(a - b[match]).sum(0) @ weight / weight.sum() / 2)

    def gap_se(self, first: Solution, second: Solution) -> float:
        """The standard error of the difference in log-likelihood, over samples like this one (Vuong 1989)."""
        difference, weight = first.row_log_likelihood - second.row_log_likelihood, self.rows.weight
        return float(np.sqrt(weight @ (difference - np.average(difference, weights=weight)) ** 2))

    def distinct(self, solutions: list[Solution]) -> list[Solution]:
        """One solution for each optimum, with the starts that reached it added up."""
        kept: list[Solution] = []
        for solution in solutions:
            for place, other in enumerate(kept):
                gap = abs(solution.objective - other.objective)
                if gap < 0.5 * self.scale and self.moved(solution, other) < 0.03:
                    # Of two mirror images, prefer the one whose components fall in size.
                    better = max(other, solution, key=lambda s: s.objective + 1e-3 * self._falling(s))
                    starts = other.optimum.starts + solution.optimum.starts
                    kept[place] = better._replace(optimum=replace(better.optimum, starts=starts))
                    break
            else:
                kept.append(solution)
        return kept

    def _falling(self, solution: Solution) -> bool:
        return bool((np.diff(solution.responsibilities @ self.rows.weight) <= 0).all())

    def landmarks(self, solution: Solution, rng: np.random.Generator) -> Rows:
        """Rows drawn evenly from the components, weighted to stand for all, so that small ones are seen."""
        size = max(_N_LANDMARKS, 12 * self.density.target.n_components)
        if len(self.rows) <= size:
            return self.rows
        shares, weight = solution.responsibilities.astype(float), self.rows.weight
        odds = weight * (1 / np.maximum(shares @ weight, 1) @ shares + 1 / weight.sum())
        # Priority sampling (Duffield, Lund and Thorup 2007), whose weights are unbiased.
        priority = odds / rng.random(len(odds))
        order = np.argsort(-priority)
        chosen = np.sort(order[:size])
        chance = np.minimum(odds[chosen] / priority[order[size]], 1)
        return replace(self.rows.take(chosen), weight=weight[chosen] / chance)
