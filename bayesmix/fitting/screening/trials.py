"""One candidate's BIC and ICL, from a few starts of EM and from the partitions that other candidates found."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from bayesmix import backends
from bayesmix.analysis.criteria import standard_error
from bayesmix.analysis.penalties import cost_of_parameter, criterion, design_effect
from bayesmix.backends.base import EmState
from bayesmix.backends.choice import for_fit
from bayesmix.data.rows import Rows
from bayesmix.data.survey import Sampling, with_mean_one
from bayesmix.density.base import Target
from bayesmix.engines.base import Optimum, params_at
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.engines.starts.rounds import ROUND, Explorer
from bayesmix.engines.starts.solutions import Evaluator, Solution, ranked
from bayesmix.errors import BayesmixError, BayesmixWarning, NoFiniteStartError
from bayesmix.findings import Kind
from bayesmix.fitting.intake import Annotations, Bound
from bayesmix.fitting.pipeline import bind
from bayesmix.fitting.screening.candidates import Candidate, Menu
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.tasks import limit_threads

HARD = "hard to sample"

_STARTS, _COSTLY_STARTS = 8, 3
_MAX_ITERATIONS, _TOLERANCE = 300, 1e-6
_MIN_ROWS = 2.5  # in a component. Fewer are outliers, and not a cluster
_DIFFERS = "_differs"  # ends the name of a shrunk parameter's switches


class Trial(NamedTuple):
    """What the screening found of one candidate."""

    fault: str = ""  # why it is set aside
    log_likelihood: float = np.nan
    n_parameters: float = np.nan
    bic: float = np.nan
    icl: float = np.nan
    responsibilities: Any = None  # [K, N]
    row_log_likelihood: Any = None  # [N]
    conjugate: bool = False  # Gibbs can sample it
    design_effect: float = 1.0
    error: BayesmixError | None = None


@dataclass(frozen=True)
class Screener:
    """Scores candidates on one table. `trials` keeps them all."""

    menu: Menu
    table: Any
    given: Annotations
    weights: Weights | None
    seed: int
    backend: str
    fewest: int = 1  # the least K
    sampling: Sampling | None = None  # of the table's rows, whose weights in `given` are then the survey's
    trials: dict[Candidate, Trial] = field(default_factory=dict)

    def model(self, candidate: Candidate) -> Mixture:
        return Mixture(candidate.k, self.menu.family(candidate), weights=self.weights)

    def ranking(self, criterion: str = "bic") -> list[Candidate]:
        """The sound candidates, best first."""
        sound = [candidate for candidate, trial in self.trials.items() if not trial.fault]
        return sorted(sound, key=lambda candidate: getattr(self.trials[candidate], criterion))

    def margin(self, difference: float) -> float:
        """A difference in BIC between independent rows, as the leader's design effect inflates it."""
        return difference * next((self.trials[leader].design_effect for leader in self.ranking()), 1.0)

    def score(self, candidate: Candidate, worthwhile: Callable[[float], bool]) -> None:
        """Try a candidate, unless `worthwhile` refuses the least that BIC could charge for its parameters."""
        try:
            bound = self._bind(candidate)
            if worthwhile(bound.binding.target.n_free * cost_of_parameter("bic", self._n_rows)):
                self.trials[candidate] = self._fit(bound, self._guesses(candidate), candidate.shrink)
        except BayesmixError as error:
            self.trials[candidate] = Trial("refused", error=error)

    def give_up_on(self, failed: Candidate) -> None:
        """Set aside the models of this form that need NUTS too, or after a second failure all that do."""
        again = any(trial.fault == HARD for trial in self.trials.values())
        for candidate in self.ranking():
            if not self.trials[candidate].conjugate and (again or candidate.form == failed.form):
                self.trials[candidate] = self.trials[candidate]._replace(fault=HARD)

    def lead(self, first: Candidate, second: Candidate) -> tuple[float, float]:
        """Akaike's estimate of how far the first's elpd is above the second's, and the standard error of that."""
        a, b, weight = self.trials[first], self.trials[second], self._whole.rows.weight
        gap = (
            a.log_likelihood - b.log_likelihood - (a.n_parameters * a.design_effect - b.n_parameters * b.design_effect)
        )
        return gap, standard_error(a.row_log_likelihood - b.row_log_likelihood, weight, self.sampling)

    def _bind(self, candidate: Candidate) -> Bound:
        """The finalists are bound again, and warn then."""
        with warnings.catch_warnings(action="ignore", category=BayesmixWarning):
            model = self.model(candidate)
            bound = bind(model, self.table, self.given, EM(), Placement(), Progress(False), self.backend)
        if self.sampling is None:
            return bound
        rows = replace(bound.rows, weight=with_mean_one(bound.rows.weight))
        return replace(bound, rows=rows, feed=Feed(rows.distinct))

    @cached_property
    def _whole(self) -> Bound:
        """All columns, under a model that suits any table."""
        return self._bind(Candidate(self.fewest))

    @cached_property
    def _n_rows(self) -> float:
        return float(self._whole.binding.without_blanks(self._whole.rows).weight.sum())

    def _guesses(self, candidate: Candidate) -> list[Array]:
        """Labels from the two best models with this K, and from the best with one more, less its smallest component."""
        found = [(other.k - candidate.k, self.trials[other].responsibilities) for other in self.ranking()]
        guesses = [own.argmax(0) for extra, own in found if extra == 0][:2]
        for own in [own for extra, own in found if extra == 1][:1]:
            guesses.append(np.delete(own, own.sum(1).argmin(), 0).argmax(0))
        return guesses if candidate.k > 1 else []

    def _fit(self, bound: Bound, guesses: Sequence[Array], shrink: bool) -> Trial:
        """Only a prior can shrink, so such a model is scored at its posterior mode."""
        target, rows = bound.binding.target, bound.rows
        if any(finding.kind is Kind.UNIDENTIFIED for finding in bound.findings):
            return Trial("unidentified", n_parameters=target.n_free)
        kept = np.flatnonzero(rows.weight)
        codes = np.zeros(len(rows), int)
        codes[kept], first = _copies(rows.take(kept))
        distinct, first = bound.feed.rows, kept[first]
        backend = for_fit(self.backend, Placement(), target, distinct, lambda own: _dry_run(target, own))
        with backends.using(backend):
            best = _maximise(target, distinct, [guess[first] for guess in guesses], float(shrink), self.seed)
            n_shared, cost, any_differs = _shrunk_away(target, best.optimum.u) if shrink else (0, 0.0, True)
            effect = design_effect(target, best.optimum.u, rows, self.sampling) if self.sampling else 1.0
        faults = {
            "collapsed": best.optimum.collapsed,
            "tiny component": target.n_components > 1 and (best.responsibilities @ distinct.weight).min() < _MIN_ROWS,
            "no column differs": not any_differs,
            "every column differs": shrink and not n_shared,
        }
        fault, n_free = next((name for name, found in faults.items() if found), ""), target.n_free - n_shared
        fitted, entropy = (best.optimum.log_likelihood, n_free), entr(best.responsibilities).sum(0) @ distinct.weight
        bic, icl = (criterion(name, *fitted, self._n_rows, effect, entropy) + cost * effect for name in ("bic", "icl"))
        by_row = best.responsibilities[:, codes], best.row_log_likelihood[codes]
        return Trial(fault, *fitted, bic, icl, *by_row, target.conjugate, effect)


def _shrunk_away(target: Target, u: Array) -> tuple[int, float, bool]:
    """How many parameters the components turn out to share, what that choice costs, and whether any is not shared.

    The cost is that of the extended BIC (Chen and Chen 2008): twice the log of the number of such choices.
    """
    params = params_at(target, u)
    n_shared, cost, any_differs = 0, 0.0, False
    for name, differs in params.items():
        if name.endswith(_DIFFERS):
            n_components, size, *levels = params[name.removesuffix(_DIFFERS)].shape
            n_alike = int((differs == 0).sum())
            n_shared += (n_components - 1) * n_alike * (levels[0] - 1 if levels else 1)
            cost += 2 * math.log(math.comb(size, n_alike))
            any_differs |= n_alike < size
    return n_shared, cost, any_differs


def _copies(rows: Rows) -> tuple[Array, Array]:
    """Each row's place in `rows.distinct`, and the first row at each place."""
    codes = pd.factorize(rows.hashes())[0]
    return codes, np.unique(codes, return_index=True)[1]


def _dry_run(target: Target, rows: Rows) -> None:
    """Only the step that the climb takes, since tracing one costs more than the climb itself."""
    density, u = Feed(rows).density(target), np.zeros(target.size)
    if target.has_m_step:
        density.em_steps(EmState.at(u), 1.0, 1, 0.0)
    else:
        density.value_and_gradient(u, 1.0)


def _maximise(
    target: Target, rows: Rows, guesses: list[Array], prior_weight: float, seed: int, exact: bool = False
) -> Solution:
    """The best of the optima above the guesses and a few fresh starts."""
    density = Feed(rows).density(target).pinned(rows.label, rows.weight)
    optimiser = Optimiser(density, float(rows.weight.sum()), prior_weight, Progress(False))
    evaluator = Evaluator(density, rows, False, 1.0)
    explorer = Explorer(optimiser, evaluator, seed, _MAX_ITERATIONS, _TOLERANCE)

    def climb(u: Array) -> Solution | None:
        optimum: Optimum = optimiser.climb(u, _MAX_ITERATIONS, _TOLERANCE)
        return evaluator.examine(optimum, frozenset())

    n_starts = max((_STARTS if explorer.budget.cheap else _COSTLY_STARTS) - 2 * len(guesses), 1)
    if target.n_components == 1:
        n_starts = 1
    elif prior_weight:  # where few columns matter, most starts and most other models see only noise
        n_starts = _STARTS
    with limit_threads(1 if explorer.budget.cheap else None):
        if explorer.budget.cheap and target.conjugate and target.n_components > 1:
            begun = explorer.explore(ROUND)  # with its moves, which here cost less than tracing the model did
        else:
            begun = ranked([solution for solution in map(explorer.start, range(n_starts)) if solution])
        found = [*begun, *(climb(leader.optimum.u) for leader in begun[:1] if not leader.optimum.converged)]
        for guess in guesses:
            labels = explorer.seeder.with_known(guess)
            found.append(climb(optimiser.from_labels(np.zeros(target.size), labels, rows.weight)))
    if explorer.lost_digits and not exact:
        return _maximise(target.exact(), rows, guesses, prior_weight, seed, exact=True)
    if not (solutions := ranked([solution for solution in found if solution])):
        raise NoFiniteStartError("The model's density is not finite at any start. Look for extreme cells in the data.")
    return solutions[0]
