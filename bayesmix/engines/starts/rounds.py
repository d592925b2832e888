"""The search proper: rounds of starts, each followed by moves from its best, until the best optimum keeps recurring.

What becomes of a start depends only on those before it, and moves follow only whole rounds. So asking for
more starts keeps every solution that fewer would have found.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmix import backends
from bayesmix.engines.base import Optimum, pass_seconds
from bayesmix.engines.starts.budget import Budget
from bayesmix.engines.starts.moves import Moves
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.engines.starts.seeding import Seeder
from bayesmix.engines.starts.solutions import Evaluator, Solution, rank, ranked
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import limit_threads

ROUND = 8  # starts
_GIVEN = -1  # the number of the start that the user gave
_BATCH = 4  # moves
_GLANCE, _SHORT_CLIMB, _MOVE_CLIMB, _FULL_CLIMB = 8, 25, 15, 400  # iterations
_ROUGH_TOLERANCE = 1e-6
_JITTER = 0.25  # the sd of a first guess at u, for a climb by gradients
_BLIND_JITTER = 1.0  # the same where no labels then steer it
_WORTH_THREADS = 1.5e-5  # a step, by `pass_seconds`
_MAX_HELD = 48  # solutions
_REPLICATES, _CONTESTED_REPLICATES = 3, 10  # starts that must reach the best optimum for the search to stop early


class Explorer:
    """Finds optima of the rows that `evaluator` holds. Starts set out from `origin` [P], which by default is 0."""

    def __init__(
        self,
        optimiser: Optimiser,
        evaluator: Evaluator,
        seed: int,
        max_iter: int,
        tol: float,
        origin: Array | None = None,
    ) -> None:
        self.optimiser, self.evaluator, self.seed = optimiser, evaluator, seed
        self.max_iter, self.tol = max_iter, max(tol, _ROUGH_TOLERANCE)
        target, rows = optimiser.target, evaluator.rows
        alike = {k for members in target.exchangeable if len(members) > 1 for k in members}
        unlike = tuple(k for k in range(target.n_components) if k not in alike)
        n_active = evaluator.n_active or target.n_components
        self.seeder = Seeder(target.embed(rows.fields), rows.weight, rows.label, n_active, unlike[:n_active])
        self.origin = np.zeros(target.size) if origin is None else origin
        self.budget = Budget.suited_to(target, len(rows), self.seeder.crowded)
        self._solutions: list[Solution] = []  # distinct, and best first
        self._leading: list[tuple[bool, float]] = []  # the best ranks after a short climb
        self._n_tried: dict[int, int] = {}  # moves from each optimum
        self.lost_digits = False  # whether a start may have failed only through rounding in the target's fast form

    def threads(self) -> AbstractContextManager[None]:
        """Where a climb takes a millisecond, threads only wait for each other's Python."""
        seconds = pass_seconds(self.optimiser.density.n_slots, len(self.origin))
        return limit_threads(
            None if (self.optimiser.target.has_m_step and seconds > _WORTH_THREADS) or not self.budget.cheap else 1
        )

    def consider(self, points: list[Array]) -> None:
        """Climb from a user's guesses at u, which count as one start."""
        climbed = (self.optimiser.climb(u, min(_FULL_CLIMB, self.max_iter), self.tol) for u in points)
        examined = (self.evaluator.examine(optimum, frozenset([_GIVEN])) for optimum in climbed)
        self._record([solution for solution in examined if solution is not None])

    def explore(self, n_starts: int | None) -> list[Solution]:
        """The distinct optima, best first. Without `n_starts`, it stops when it has settled or its budget ends."""
        several = self.seeder.n_components > 1
        limit = n_starts or (self.budget.max_starts if several else 1)
        self.optimiser.progress.extend(limit)
        with self.threads():
            for first in range(0, limit, ROUND):
                numbers = range(first, min(first + ROUND, limit))
                reached = self._round(numbers)
                self._record(reached)
                if reached and several and self.optimiser.target.owns_parameters and len(numbers) == ROUND:
                    self._improve(min(reached, key=rank), first)
                if n_starts is None and self._settled(numbers.stop):
                    break
        return self._solutions

    def glance(self, guesses: list[Array], numbers: range, with_moves: bool = False) -> Solution | None:
        """The best optimum in sight of some guesses at z [N] and a few starts. Only the most promising climb far."""

        def begin(way: Array | int) -> Solution | None:
            if isinstance(way, int):
                return self.start(way, _GLANCE)
            optimum = self._climb_from(self.origin, self.seeder.with_known(way), _GLANCE)
            return self.evaluator.examine(optimum, frozenset([_GIVEN]))

        with self.threads():
            self.budget = self.budget._replace(n_followed=1, patience=1)
            for begun in ranked(list(filter(None, _in_parallel(begin, [*guesses, *numbers])))):
                self._record(list(filter(None, [self._finish(begun.optimum, begun.origins)])))
                if self._solutions and not self._solutions[0].optimum.collapsed:
                    break
            if with_moves and self._solutions:
                self._local_search(self._solutions[0], (numbers.start, 1))
        return next(iter(self._solutions), None)

    def start(self, number: int, n_iter: int | None = None) -> Solution | None:
        """One first guess, and a climb from it that by default is short unless climbs are cheap."""
        rng, target = generator(self.seed, Purpose.STARTS, number), self.optimiser.target
        # The values of a latent count own no parameters, so no guess at z says where to start.
        labels = self.seeder(number, rng) if target.owns_parameters else None
        spread = _JITTER if target.owns_parameters else _BLIND_JITTER
        jitter = 0 if target.has_m_step or not number else spread * rng.normal(size=target.size)
        u = np.where(self.origin, self.origin, jitter)
        optimum = self._climb_from(u, labels, n_iter or (_FULL_CLIMB if self.budget.cheap else _SHORT_CLIMB))
        solution = self.evaluator.examine(optimum, frozenset([number]))
        if solution is not None and self.evaluator.collapsed_by_rounding(solution):
            self.lost_digits = True
        return solution

    def _round(self, numbers: range) -> list[Solution]:
        """The optima that these starts reach. Unless climbs are cheap, only the leading starts are finished."""
        # The very first start runs alone, so that the others find everything compiled.
        n_alone = 1 if numbers.start == 0 and backends.current().compiles else 0
        begun = [*map(self.start, numbers[:n_alone]), *_in_parallel(self.start, numbers[n_alone:])]
        solutions = [solution for solution in begun if solution is not None]
        if self.budget.cheap or not solutions:
            return solutions
        best = min(solutions, key=rank) if len(numbers) == ROUND else None
        followed = [s for s in solutions if self._leads(s) or s.optimum.converged or s is best]
        finished = _in_parallel(lambda s: s if s.optimum.converged else self._finish(s.optimum, s.origins), followed)
        return [solution for solution in finished if solution is not None]

    def _leads(self, solution: Solution) -> bool:
        """Enter a short climb among those so far, and say whether it is one of the best."""
        self._leading = sorted([*self._leading, rank(solution)])[: self.budget.n_followed]
        return rank(solution) <= self._leading[-1]

    def _climb_from(self, u: Array, labels: Array | None, n_iter: int) -> Optimum:
        if labels is not None:
            weight = self.evaluator.rows.weight
            weight = np.maximum(weight / self.evaluator.scale, np.minimum(weight, 1))  # as if the sample were the table
            u = self.optimiser.from_labels(u, labels, np.where(labels >= 0, weight, 0))
        optimum = self.optimiser.climb(u, min(n_iter, self.max_iter), self.tol)
        self.optimiser.progress.advance()
        return optimum

    def _finish(self, optimum: Optimum, origins: frozenset[int]) -> Solution | None:
        if not optimum.converged:
            spent = optimum.iterations - 1
            further = self.optimiser.climb(optimum.u, max(1, min(_FULL_CLIMB, self.max_iter - spent)), self.tol)
            optimum = replace(further, iterations=spent + further.iterations)
        return self.evaluator.examine(optimum, origins)

    def _record(self, reached: list[Solution]) -> None:
        self._solutions = ranked(self.evaluator.distinct(reached, self._solutions))[:_MAX_HELD]

    def _improve(self, leader: Solution, first: int) -> None:
        """Moves from a round's best start, which may reach the best optimum anew, and then from that optimum."""
        best = self._solutions[0]
        if not self.evaluator.same(leader, best) and len(best.origins) < _REPLICATES:
            self._local_search(leader, (first, 0), stop_at=best)
        best = self._solutions[0]
        if not (self._clear_winner() and self._key(best) in self._n_tried):
            self._local_search(best._replace(origins=frozenset([min(best.origins)])), (first, 1))

    def _local_search(self, solution: Solution, stream: tuple[int, int], stop_at: Solution | None = None) -> None:
        """Take the best of each batch of moves for as long as it is better."""
        moves, n_failed = Moves(solution, self.seeder), 0
        for batch in range(self.budget.max_batches):
            better = self._try_moves(moves, generator(self.seed, Purpose.MOVES, *stream, batch))
            if better is None:
                n_failed += 1
                if n_failed == self.budget.patience:
                    return
                continue
            self._record([better])
            if stop_at is not None and self.evaluator.same(better, stop_at):
                return
            moves, n_failed = Moves(better, self.seeder), 0

    def _try_moves(self, moves: Moves, rng: np.random.Generator) -> Solution | None:
        """A better solution from the next batch of moves, if it holds one."""
        solution, target = moves.solution, self.optimiser.target
        key = self._key(solution)
        first = self._n_tried.get(key, 0)
        self._n_tried[key] = first + _BATCH
        guesses = [moves(number, rng) for number in range(first, first + _BATCH)]
        u = self.origin if target.has_m_step or solution.optimum.collapsed else solution.optimum.u
        self.optimiser.progress.extend(_BATCH)
        n_iter = _FULL_CLIMB if self.budget.cheap else _MOVE_CLIMB
        tried = _in_parallel(lambda labels: self._climb_from(u, labels, n_iter), guesses)
        for optimum in sorted((one for one in tried if np.isfinite(one.objective)), key=lambda one: -one.objective):
            gap = solution.objective - optimum.objective
            hopeless = gap > (-self.evaluator.least_gain if optimum.converged else self.evaluator.slack)
            if hopeless and not solution.optimum.collapsed:
                continue
            found = self._finish(optimum, solution.origins)
            if found is not None and self.evaluator.improves(found, solution):
                return found
        return None

    def _key(self, solution: Solution) -> int:
        """Nearly always the same for two solutions at one optimum."""
        return round(solution.objective / self.evaluator.tolerance)

    def _clear_winner(self) -> bool:
        """The best optimum has recurred. Close rivals suggest more of their kind, so it must then recur often."""
        best, *rest = self._solutions
        contested = any(self.evaluator.contests(rival, best) for rival in rest)
        return len(best.origins) >= (_CONTESTED_REPLICATES if contested else _REPLICATES)

    def _settled(self, n_started: int) -> bool:
        """Whether to stop. With half of the budget spent, close rivals no longer prolong the search."""
        if n_started < self.budget.min_starts or not self._solutions:
            return False
        late = 2 * n_started >= self.budget.max_starts
        return self._clear_winner() or (late and len(self._solutions[0].origins) >= _REPLICATES)


def _in_parallel(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return backends.current().map_chains(work, items)
