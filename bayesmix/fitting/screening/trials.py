"""One candidate's BIC and ICL, from a few starts of EM and from the partitions that other candidates found."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from bayesmix import backends
from bayesmix.analysis.criteria import standard_error
from bayesmix.backends.base import EmState
from bayesmix.backends.choice import for_fit
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import Optimum
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.engines.starts.rounds import Explorer
from bayesmix.engines.starts.solutions import Evaluator, Solution, ranked
from bayesmix.errors import BayesmixError, BayesmixWarning, ModelError
from bayesmix.fitting.intake import Annotations, Bound
from bayesmix.fitting.pipeline import bind
from bayesmix.fitting.screening.candidates import Candidate, Menu
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.weights import Weights
from bayesmix.result.separation import informations
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.tasks import limit_threads

_STARTS, _COSTLY_STARTS = 8, 3
_MAX_ITERATIONS, _TOLERANCE = 300, 1e-6
_MIN_ROWS = 2.5  # in a component. Fewer are outliers, and not a cluster
_MAX_SELECTIONS, _MIN_FIRST_SELECTED = 4, 4


class Trial(NamedTuple):
    """What the screening found of one candidate."""

    fault: str = ""  # why it is set aside: "collapsed", "tiny component", "unidentified" or "refused"
    log_likelihood: float = np.nan
    n_parameters: float = np.nan
    bic: float = np.nan
    icl: float = np.nan
    responsibilities: Array = None  # [K, N]
    row_log_likelihood: Array = None  # [N]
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
    trials: dict[Candidate, Trial] = field(default_factory=dict)

    def model(self, candidate: Candidate, columns: Collection[str] | None = None) -> Mixture:
        return Mixture(candidate.k, self.menu.family(candidate, columns), weights=self.weights)

    def ranking(self, criterion: str = "bic") -> list[Candidate]:
        """The sound candidates, best first."""
        sound = [candidate for candidate, trial in self.trials.items() if not trial.fault]
        return sorted(sound, key=lambda candidate: getattr(self.trials[candidate], criterion))

    def score(self, candidate: Candidate, worthwhile: Callable[[int, float], bool] = lambda *_: True) -> None:
        """Try a candidate, unless `worthwhile` refuses its number of parameters and the cost of each."""
        try:
            if candidate.shrink:
                self.trials[candidate] = self._on_relevant_columns(candidate)
            elif worthwhile((bound := self._bind(candidate)).binding.target.n_free, self._cost_of_parameter):
                self.trials[candidate] = self._fit(bound, self._guesses(candidate))
        except BayesmixError as error:
            self.trials[candidate] = Trial("refused", error=error)

    def lead(self, first: Candidate, second: Candidate) -> tuple[float, float]:
        """Akaike's estimate of how far the first's elpd is above the second's, and the standard error of that."""
        a, b, weight = self.trials[first], self.trials[second], self._whole.rows.weight
        gap = (a.log_likelihood - a.n_parameters) - (b.log_likelihood - b.n_parameters)
        return gap, standard_error(a.row_log_likelihood - b.row_log_likelihood, weight)

    def _bind(self, candidate: Candidate, columns: Collection[str] | None = None) -> Bound:
        """The finalists are bound again, and warn then."""
        with warnings.catch_warnings(action="ignore", category=BayesmixWarning):
            model = self.model(candidate, columns)
            return bind(model, self.table, self.given, EM(), Placement(), Progress(False), self.backend)

    @cached_property
    def _whole(self) -> Bound:
        """All columns, under a model that suits any table."""
        return self._bind(Candidate(self.fewest))

    @cached_property
    def _cost_of_parameter(self) -> float:
        binding: Any = self._whole.binding
        return float(np.log(binding.without_blanks(self._whole.rows).weight.sum()))

    def _guesses(self, candidate: Candidate) -> list[Array]:
        """Labels from the two best models with this K, and from the best with one more, less its smallest component."""
        found = [(other.k - candidate.k, self.trials[other].responsibilities) for other in self.ranking()]
        guesses = [own.argmax(0) for extra, own in found if extra == 0][:2]
        for own in [own for extra, own in found if extra == 1][:1]:
            guesses.append(np.delete(own, own.sum(1).argmin(), 0).argmax(0))
        return guesses if candidate.k > 1 else []

    def _fit(self, bound: Bound, guesses: Sequence[Array]) -> Trial:
        target, rows = bound.binding.target, bound.rows
        if any(doubt.kind == "unidentified" for doubt in bound.doubts):
            return Trial("unidentified", n_parameters=target.n_free)
        kept = np.flatnonzero(rows.weight)
        codes = np.zeros(len(rows), int)
        codes[kept], first = _copies(rows.take(kept))
        distinct, first = bound.feed.rows, kept[first]
        backend = for_fit(self.backend, Placement(), distinct, lambda own: _rehearse(target, own))
        with backends.using(backend):
            best = _maximise(target, distinct, [guess[first] for guess in guesses], self.seed)
        small = target.n_components > 1 and (best.responsibilities @ distinct.weight).min() < _MIN_ROWS
        fault = "collapsed" if best.optimum.collapsed else "tiny component" if small else ""
        bic = -2 * best.optimum.log_likelihood + target.n_free * self._cost_of_parameter
        entropy = entr(best.responsibilities).sum(0) @ distinct.weight
        figures = best.optimum.log_likelihood, target.n_free, bic, bic + 2 * entropy
        return Trial(fault, *figures, best.responsibilities[:, codes], best.row_log_likelihood[codes])

    def _on_relevant_columns(self, candidate: Candidate) -> Trial:
        """BIC can't count what a prior shrinks away. So it scores the limit, in which the other columns have one class.

        The columns and the partition are chosen in turn, as by Law, Figueiredo and Jain (2004).
        """
        plain = candidate._replace(shrink=False)
        known = sorted(self.ranking(), key=lambda other: (not other.shrink, other.k != candidate.k))
        trial = next((self.trials[other] for other in known if other.k > 1), Trial("refused"))
        guesses, columns = self._guesses(candidate), list[str]()
        for turn in range(_MAX_SELECTIONS):
            if trial.fault or (relevant := self._relevant(trial, 1 if turn else _MIN_FIRST_SELECTED)) == columns:
                break
            trial, columns = self._fit(self._bind(plain, relevant), guesses), relevant
            guesses = [] if trial.fault else [trial.responsibilities.argmax(0)]
        if trial.fault or not (rest := [name for name in self.menu.kinds if name not in columns]):
            return trial._replace(fault=trial.fault or "all columns matter")
        unlabelled = Screener(self.menu, self.table, self.given._replace(labels=None), None, self.seed, self.backend)
        other = unlabelled._fit(unlabelled._bind(plain._replace(k=1), rest), [])
        # Each column costs the choice of whether it is in or out (Chen and Chen 2008).
        choice = 2 * len(self.menu.kinds) * entr([share := len(rest) / len(self.menu.kinds), 1 - share]).sum()
        return trial._replace(
            fault=other.fault,
            log_likelihood=trial.log_likelihood + other.log_likelihood,
            n_parameters=trial.n_parameters + other.n_parameters,
            bic=trial.bic + other.bic + choice,
            icl=trial.icl + other.bic + choice,
            row_log_likelihood=trial.row_log_likelihood + other.row_log_likelihood,
        )

    def _relevant(self, trial: Trial, fewest: int) -> list[str]:
        """The columns that tell enough of this partition to pay for two parameters in each class."""
        rows = self._whole.rows
        gains = rows.weight.sum() * informations(self._whole.binding, rows, trial.responsibilities.T.astype(float))
        enough = gains > (len(trial.responsibilities) - 1) * self._cost_of_parameter
        return gains.index[enough | (gains.rank(ascending=False, method="first") <= fewest)].tolist()


def _copies(rows: Rows) -> tuple[Array, Array]:
    """Each row's place in `rows.distinct`, and the first row at each place."""
    codes = pd.factorize(rows.hashes())[0]
    return codes, np.unique(codes, return_index=True)[1]


def _rehearse(target: Target, rows: Rows) -> None:
    """Only the step that the climb takes, since tracing one costs more than the climb itself."""
    density, u = Feed(rows).density(target), np.zeros(target.size)
    if target.has_m_step:
        density.em_steps(EmState.at(u), 1.0, 1, 0.0)
    else:
        density.value_and_gradient(u, 1.0)


def _maximise(target: Target, rows: Rows, guesses: list[Array], seed: int, exact: bool = False) -> Solution:
    """The best of the optima above the guesses and a few fresh starts."""
    density = Feed(rows).density(target).pinned(rows.label, rows.weight)
    optimiser = Optimiser(density, float(rows.weight.sum()), 0.0, Progress(False))
    evaluator = Evaluator(density, rows, False, 1.0)
    explorer = Explorer(optimiser, evaluator, seed, _MAX_ITERATIONS, _TOLERANCE)

    def climb(u: Array) -> Solution | None:
        optimum: Optimum = optimiser.climb(u, _MAX_ITERATIONS, _TOLERANCE)
        return evaluator.examine(optimum, frozenset())

    n_starts = _STARTS if explorer.budget.cheap else _COSTLY_STARTS
    n_starts = 1 if target.n_components == 1 else max(n_starts - 2 * len(guesses), 1)
    with limit_threads(1 if explorer.budget.cheap else None):
        begun = ranked([solution for solution in map(explorer.start, range(n_starts)) if solution])
        found = [*begun, *(climb(leader.optimum.u) for leader in begun[:1] if not leader.optimum.converged)]
        for guess in guesses:
            labels = explorer.seeder.with_known(guess)
            found.append(climb(optimiser.from_labels(np.zeros(target.size), labels, rows.weight)))
    if explorer.lost_digits and not exact:
        return _maximise(target.exact(), rows, guesses, seed, exact=True)
    if not (solutions := ranked([solution for solution in found if solution])):
        raise ModelError("The model's density is not finite at any start. Look for extreme cells in the data.")
    return solutions[0]
