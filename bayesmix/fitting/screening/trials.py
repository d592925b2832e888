"""One candidate's BIC and ICL, from a few starts of EM and from the partitions that other candidates found."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from bayesmix import backends
from bayesmix.analysis.criteria import Elpd, total
from bayesmix.analysis.penalties import cost_of_parameter, criterion, design_effect
from bayesmix.data.rows import Rows
from bayesmix.data.survey import Sampling, with_mean_one
from bayesmix.density.base import Target
from bayesmix.density.relabel import share_moved
from bayesmix.engines.base import params_at
from bayesmix.engines.starts.moves import Moves
from bayesmix.engines.starts.rounds import ROUND, Explorer
from bayesmix.engines.starts.solutions import Solution
from bayesmix.errors import BayesmixError, BayesmixWarning, ModelError, NoFiniteStartError
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.screening.candidates import SKEWED, Candidate, Menu
from bayesmix.fitting.screening.hosts import MIN_ROWS, Host, n_slots
from bayesmix.models.mixture.slots import Slots
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing

HARD, NONE_SHARED = "hard to sample", "every column differs"  # two of the faults
DECISIVE = 10.0  # in BIC (Kass and Raftery 1995)
FAR = 50.0  # in BIC: a model that trails by more won't win by another K or a better start

_SEED = 0  # of the starts. The user's is left to the posterior, so that a table has one answer
_STARTS, _N_BORROWED = 3, 3  # guesses in all, and the most that come from other models with the same K
_ALIKE = 0.03  # partitions that differ in a smaller share of the rows make one guess
_DIFFERS = "_differs"  # ends the name of a shrunk parameter's switches


class Trial(NamedTuple):
    """What the screening found of one candidate."""

    fault: str = ""  # why it is set aside
    log_likelihood: float = np.nan
    n_parameters: float = np.nan
    bic: float = np.nan
    icl: float = np.nan
    solution: Any = None  # for all the table's rows
    design_effect: float = 1.0
    error: BayesmixError | None = None


@dataclass(frozen=True)
class Screener:
    """Scores candidates on one table. `trials` keeps them all."""

    menu: Menu
    table: Any
    given: Annotations
    weights: Weights | None
    backend: str
    fewest: int = 1  # the least K
    sampling: Sampling | None = None  # of the table's rows, whose weights in `given` are then the survey's
    sample: Array | None = None  # the positions of the table's rows among all, if it is a sample
    trials: dict[Candidate, Trial] = field(default_factory=dict)
    _shared: dict[Any, Host | None] = field(default_factory=dict)
    _n_started: Counter[int] = field(default_factory=Counter)  # for each K, so that each start is of a new kind

    def model(self, candidate: Candidate) -> Mixture:
        return Mixture(candidate.k, self.menu.family(candidate), weights=self.weights)

    def name(self, candidate: Candidate) -> str:
        return f"K={candidate.k} {self.menu.describe(candidate)}"

    def ranking(self) -> list[Candidate]:
        """The sound candidates, best first."""
        sound = [candidate for candidate, trial in self.trials.items() if not trial.fault]
        return sorted(sound, key=lambda candidate: self.trials[candidate].bic)

    def margin(self, difference: float) -> float:
        """A difference in BIC between independent rows, as the leader's design effect inflates it."""
        return difference * next((self.trials[leader].design_effect for leader in self.ranking()), 1.0)

    def score(self, candidate: Candidate, worthwhile: Callable[[float], bool]) -> None:
        """Try a candidate, unless `worthwhile` refuses the least that BIC could charge for its parameters."""
        try:
            host = self._host(candidate)
            if missing := [name for name in self.menu.kinds if name not in host.binding.schema.names]:
                raise ModelError(
                    f"{self.menu.describe(candidate)} leaves out column {listing(missing)}, so it can't be compared "
                    "with models of them all. Give each column a family, or drop it from the table."
                )
            if (n_free := host.n_free(candidate)) >= host.binding.n_cells and not host.target.sparse:
                self.trials[candidate] = Trial("unidentified", n_parameters=n_free)
            elif worthwhile(n_free * cost_of_parameter("bic", min(self.n_rows, self.menu.fewest_charged))):
                self.trials[candidate] = self._fit(host, candidate, thorough=False)
        except BayesmixError as error:
            if self.menu.recorded and isinstance(error, ModelError) and candidate.given is None and self.trials:
                return  # a form that can't be recorded so, such as correlated columns that are censored
            self.trials[candidate] = Trial("refused", error=error)

    def search_again(self, candidate: Candidate, thorough: bool) -> float:
        """From what others have found since, and if `thorough` with new starts and moves. Returns the gain in BIC."""
        before, found = self.trials[candidate], self._fit(self._host(candidate), candidate, thorough)
        if found.fault or not (before.fault or found.bic < before.bic):
            return 0.0
        self.trials[candidate] = found
        return np.inf if before.fault else before.bic - found.bic

    def can_do_without_nuts(self) -> bool:
        """Whether Gibbs could sample some sound model."""
        return self._whole.target.conjugate and any(one.conjugate for one in self.ranking())

    def give_up_on(self, failed: Candidate) -> None:
        """Set aside the models of this form that need NUTS too, or after a second failure all that do."""
        again = any(trial.fault == HARD for trial in self.trials.values())
        for candidate in self.ranking():
            if candidate == failed or (not candidate.conjugate and (again or candidate.form == failed.form)):
                self.trials[candidate] = self.trials[candidate]._replace(fault=HARD)

    def agree(self, first: Candidate, second: Candidate) -> bool:
        """Whether two with one K found nearly the same partition."""
        a, b = (self.trials[one].solution.responsibilities for one in (first, second))
        return share_moved(a, b, self._rows.weight) < _ALIKE

    def elpd(self, candidate: Candidate) -> Elpd:
        """Akaike's estimate, shared out over the rows so that differences have standard errors."""
        trial, rows = self.trials[candidate], self._rows
        p_i, fitted = (
            np.full(len(rows), trial.n_parameters * trial.design_effect / self.n_rows),
            trial.solution.row_log_likelihood,
        )
        return Elpd("aic", rows.index, fitted - p_i, p_i, rows.weight)

    def measurements(self, candidate: Candidate) -> tuple[Array, Array]:
        """The cells [N, D] that its family of measurements describes, and the rows' weights."""
        names, rows = self._whole.binding.schema.names, self._rows
        kinds = "measurement", *["count"] * (candidate.counts == "Gaussian")
        return rows.fields["y"][:, list(map(names.index, self.menu.columns(*kinds)))], rows.weight

    def _host(self, candidate: Candidate) -> Host:
        """A design effect, a gate or a prior would count the spare slots, and a user's family may not bear them."""
        n_measured = self.menu.n_measured(candidate)
        slots = n_slots(candidate.k, len(self._whole.rows.distinct), n_measured, len(self.menu.kinds) - n_measured)
        plain = self.sampling is None and not (self.weights and (self.weights.formulas or self.weights.sparse))
        if slots and plain and (family := self.menu.with_switches(candidate)):
            if (key := (slots, repr(family))) not in self._shared:
                try:
                    self._shared[key] = self._bind(Mixture(slots, family, weights=Slots()))
                except BayesmixError:  # such as collinear columns, which the diagonal forms can take
                    self._shared[key] = None
            if shared := self._shared[key]:
                return shared
        return self._bind(self.model(candidate))

    def _bind(self, model: Mixture) -> Host:
        """The finalists are bound again, and warn then."""
        with (
            warnings.catch_warnings(action="ignore", category=BayesmixWarning),
            backends.using(backends.preferred(self.backend)),
        ):
            binding, rows = model._bind(self.table, self.given.sample_weight, self.given.labels, self.given.groups)
            binding.require_fit(rows, False, False)
        return Host(
            binding, rows if self.sampling is None else replace(rows, weight=with_mean_one(rows.weight)), self.backend
        )

    @cached_property
    def _whole(self) -> Host:
        """All columns, under a model that suits any table."""
        return self._bind(self.model(Candidate(self.fewest)))

    @cached_property
    def _rows(self) -> Rows:
        return self._whole.binding.without_blanks(self._whole.rows)

    @cached_property
    def n_rows(self) -> float:
        return float(self._rows.weight.sum())

    def _guesses(self, host: Host, candidate: Candidate, explorer: Explorer) -> Iterator[Array]:
        """Labels from the best unlike solutions with this K, and from the best with the nearest K on either side."""
        found = [(other.k, _of_rows(self.trials[other].solution, host.copies[1])) for other in self._tutors(candidate)]
        borrowed: list[Array] = []
        for k, solution in found:
            own, weight = solution.responsibilities, explorer.seeder.weight
            if k != candidate.k:
                yield Moves(solution, explorer.seeder.for_components(k)).resized(candidate.k)
            elif len(borrowed) < _N_BORROWED and all(share_moved(own, other, weight) > _ALIKE for other in borrowed):
                borrowed.append(own)
                yield own.argmax(0)

    def _tutors(self, candidate: Candidate) -> list[Candidate]:
        ranking = self.ranking()
        alike = [other for other in ranking if other.k == candidate.k][: 2 * _N_BORROWED]
        kin = [other for other in ranking if other.kind == candidate.kind] or ([] if alike else ranking)
        below = max((other for other in kin if other.k < candidate.k), key=lambda other: other.k, default=None)
        above = min((other for other in kin if other.k > candidate.k), key=lambda other: other.k, default=None)
        return [*alike, *filter(None, (below, above))] if candidate.k > 1 else []

    def _maximise(self, host: Host, candidate: Candidate, thorough: bool) -> tuple[Solution | None, bool]:
        """The best of the optima above the guesses and some fresh starts, and whether rounding may have spoilt any."""
        explorer = host.explorer(candidate, _SEED)
        guesses = list(self._guesses(host, candidate, explorer))
        # Where few columns matter, most starts and most other models see only noise.
        n_starts = ROUND if candidate.shrink else _STARTS if thorough else max(_STARTS - len(guesses), 0)
        if guesses and (candidate.tails in SKEWED or (candidate.traits and not thorough)):
            n_starts = 0  # fresh ones would cost most of the search
        first = 0 if candidate.shrink or candidate.k == 1 else self._n_started[candidate.k]
        self._n_started[candidate.k] += n_starts
        numbers = range(first, first + (1 if candidate.k == 1 else n_starts))
        return explorer.glance(guesses, numbers, thorough and candidate.k > 1), explorer.lost_digits

    def _fit(self, host: Host, candidate: Candidate, thorough: bool) -> Trial:
        target, weight = host.target, host.binding.without_blanks(host.rows.distinct).weight
        with backends.using(host.backend):
            best, lost_digits = self._maximise(host, candidate, thorough)
            if lost_digits:
                best, _ = self._maximise(host.exact(), candidate, thorough)
            if best is None:
                raise NoFiniteStartError(
                    "The model's density is not finite at any start. Look for extreme cells in the data."
                )
            n_shared, cost, any_differs = _shrunk_away(target, best.optimum.u) if candidate.shrink else (0, 0.0, True)
            effect = design_effect(target, best.optimum.u, host.rows, self.sampling) if self.sampling else 1.0
        sizes = best.responsibilities @ weight
        if not candidate.shrink:  # whose components have few parameters of their own
            cost = (
                host.n_in_component
                * np.log(np.minimum(np.maximum(sizes, self.menu.fewest_charged) / self.n_rows, 1)).sum()
            )
        faults = {
            "tiny component": candidate.k > 1 and sizes.min() < MIN_ROWS,
            "collapsed": best.optimum.collapsed,
            "no column differs": not any_differs,
            NONE_SHARED: candidate.shrink and not n_shared,
        }
        fault, n_free = next((name for name, found in faults.items() if found), ""), host.n_free(candidate) - n_shared
        fitted, entropy = (best.optimum.log_likelihood, n_free), total(entr(best.responsibilities).sum(0), weight)
        bic, icl = (criterion(name, *fitted, self.n_rows, effect, entropy) + cost * effect for name in ("bic", "icl"))
        return Trial(fault, *fitted, bic, icl, _of_rows(best, host.copies[0]), effect)


def _of_rows(solution: Solution, rows: Array) -> Solution:
    return solution._replace(
        responsibilities=solution.responsibilities[:, rows], row_log_likelihood=solution.row_log_likelihood[rows]
    )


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
