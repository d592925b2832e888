"""The last stage of the search: the optima that could be the best climb to the top on all rows."""

from dataclasses import replace

from bayesmix import backends
from bayesmix.backends.base import Density
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts.budget import Budget
from bayesmix.engines.starts.optimiser import Optimiser, climb_stream
from bayesmix.engines.starts.solutions import Evaluator, Solution, rank, ranked

MAX_OPTIMA = 8  # that a fit reports
_MAX_CHEAP_CONTENDERS = 24
_CONTENDING_GAP, _CONTENDING_ERRORS = 10.0, 3.0  # nats, and standard errors
_ITERATIONS_TO_SCORE = 2  # for an optimum that can't be the best

Shortlist = list[tuple[Solution, bool]]  # each solution, and whether it is a contender


def shortlist(solutions: list[Solution], evaluator: Evaluator, budget: Budget) -> Shortlist:
    """The solutions to report. A contender might yet be the best, given more iterations or the rest of the rows."""
    best, max_contenders = solutions[0], budget.n_followed or _MAX_CHEAP_CONTENDERS

    def contends(solution: Solution) -> bool:
        slack = _CONTENDING_GAP + _CONTENDING_ERRORS * evaluator.sample_se(best, solution)
        return rank(solution) <= (best.optimum.collapsed, slack - best.objective)

    marked = [(solution, place < max_contenders and contends(solution)) for place, solution in enumerate(solutions)]
    return [(solution, close) for place, (solution, close) in enumerate(marked) if close or place < MAX_OPTIMA]


def polish(listed: Shortlist, optimiser: Optimiser, evaluator: Evaluator, max_iter: int, tol: float) -> list[Solution]:
    """The distinct optima of the rows that `optimiser` holds, best first."""

    def finish(entry: tuple[Solution, bool]) -> Solution | None:
        before, contends = entry[0].optimum, entry[1]
        # All rows get a budget of their own.
        spent = before.iterations - 1 if optimiser.density is evaluator.density else 0
        left = max(1, max_iter - spent)
        after = optimiser.climb(before.u, left if contends else min(left, _ITERATIONS_TO_SCORE), tol)
        optimiser.progress.advance()
        return evaluator.examine(replace(after, iterations=before.iterations + after.iterations - 1), entry[0].origins)

    optimiser.progress.extend(len(listed))
    return _best(backends.current().map_chains(finish, listed), evaluator)


def polish_stream(
    listed: Shortlist, optimiser: Optimiser, feed: Feed, evaluator: Evaluator, max_iter: int, tol: float
) -> tuple[list[Solution], Density]:
    """Passes are costly, so an optimum that can't be the best only keeps the gap that it had on the sample."""
    contenders = [solution for solution, close in listed if close]
    others = [solution for solution, close in listed if not close]
    climbed = [climb_stream(optimiser, feed, solution.optimum.u, max_iter, tol) for solution in contenders]
    optima = [optimum for optimum, _ in climbed]
    shift = optima[0].log_likelihood - contenders[0].optimum.log_likelihood
    for rest in (solution.optimum for solution in others):
        optima.append(replace(rest, objective=rest.objective + shift, log_likelihood=rest.log_likelihood + shift))
    examined = map(evaluator.examine, optima, (solution.origins for solution in contenders + others))
    return _best(list(examined), evaluator), max(climbed, key=lambda pair: pair[0].objective)[1]


def _best(solutions: list[Solution | None], evaluator: Evaluator) -> list[Solution]:
    return ranked(evaluator.distinct([solution for solution in solutions if solution is not None]))[:MAX_OPTIMA]
