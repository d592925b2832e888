"""The target on which a candidate is climbed: its own, or one with switches that many candidates share.

Tracing a model takes a tenth of a second, and climbing it on a small table a hundredth. So there one target stands for
every K up to its number of slots, and for every form of the measurements.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix import backends
from bayesmix.backends.base import Backend, Density, EmState
from bayesmix.backends.choice import for_fit
from bayesmix.data.rows import Rows
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.engines.starts.rounds import Explorer
from bayesmix.engines.starts.solutions import Evaluator
from bayesmix.families.gaussian.any_form import SWITCHES, AnyForm
from bayesmix.families.gaussian.forms import Form
from bayesmix.fitting.screening.candidates import Candidate
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.slots import ACTIVE
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array

MIN_ROWS = 2.5  # in a component. Fewer are outliers, and not a cluster
_MAX_ITERATIONS, _TOLERANCE = 300, 1e-6
_SLOTS, _USUAL_SLOTS = (4, 11, 22, 44), 11
# Seconds for a step of EM. Below the first, spare slots cost less than a second trace. Above the other, a candidate's
# few hundred steps cost more than a trace of its own.
_TRIVIAL_STEP, _COSTLY_STEP = 4e-4, 2e-3


def n_slots(k: int, n_rows: int, n_measured: int, n_others: int) -> int | None:
    """How many a shared target for K components should have, or None if it would not pay."""
    for_a_slot = 1e-10 * n_rows * (n_measured**2 + 4 * n_others + 30) + 2e-8 * n_measured**3
    enough = [slots for slots in _SLOTS if k <= slots <= n_rows and slots * for_a_slot < _COSTLY_STEP]
    if _USUAL_SLOTS in enough and _USUAL_SLOTS * for_a_slot < _TRIVIAL_STEP:
        return _USUAL_SLOTS
    return min(enough, default=None)


@dataclass(frozen=True)
class Host:
    """A bound model and its rows. Without switches, it serves the one candidate that it was bound for."""

    binding: MixtureBinding
    rows: Rows
    requested_backend: str

    @property
    def target(self) -> MixtureTarget:
        return self.binding.target

    def exact(self) -> Self:
        return replace(self, binding=replace(self.binding, target=self.target.exact()))

    def origin(self, candidate: Candidate) -> Array:
        """u [P] at the centre of the prior, with any switches set for the candidate."""
        settings: dict[str, Any] = {ACTIVE: np.arange(self.target.n_components) < candidate.k}
        settings |= {part.prefix + SWITCHES: AnyForm.setting(*_form(candidate)) for part in self.target.parts}
        sites = self.target.sites
        return np.concatenate(
            [np.where(settings[s.name], 1.0, -1.0) if s.name in settings else np.zeros(s.size) for s in sites]
        )

    @property
    def n_in_component(self) -> int:
        """The free parameters that each component has to itself, apart from its weight."""
        return sum(site.n_free for site in self.target.sites if site.per_component) // self.target.n_components

    def n_free(self, candidate: Candidate) -> int:
        target, for_a_slot = self.target, 1 + self.n_in_component
        forms = [part.family for part in target.parts if isinstance(part.family, AnyForm)]
        spared = sum(family.n_spared(*_form(candidate), candidate.k) for family in forms)
        return target.n_free - (target.n_components - candidate.k) * for_a_slot - spared

    def explorer(self, candidate: Candidate, seed: int) -> Explorer:
        rows = self.rows.distinct
        optimiser = Optimiser(self._density, float(rows.weight.sum()), float(candidate.needs_prior), Progress(False))
        evaluator = Evaluator(self._density, rows, False, 1.0, candidate.k, MIN_ROWS * (candidate.k > 1))
        return Explorer(optimiser, evaluator, seed, _MAX_ITERATIONS, _TOLERANCE, self.origin(candidate))

    @cached_property
    def copies(self) -> tuple[Array, Array]:
        """Each row's place in `rows.distinct`, and the first row at each place."""
        kept, codes = np.flatnonzero(self.rows.weight), np.zeros(len(self.rows), int)
        codes[kept] = pd.factorize(self.rows.take(kept).hashes())[0]
        return codes, kept[np.unique(codes[kept], return_index=True)[1]]

    @cached_property
    def backend(self) -> Backend:
        return for_fit(self.requested_backend, Placement(), self.target, self.rows.distinct, self._dry_run)

    @cached_property
    def _density(self) -> Density:
        rows = self.rows.distinct
        with backends.using(self.backend):
            return Feed(rows).density(self.target).pinned(rows.label, rows.weight)

    def _dry_run(self, rows: Rows) -> None:
        """Only the step that the climb takes, since tracing one costs more than the climb itself."""
        density, u = Feed(rows).density(self.target), np.zeros(self.target.size)
        if self.target.has_m_step:
            density.em_steps(EmState.at(u), 1.0, 1, 0.0)
        else:
            density.value_and_gradient(u, 1.0)


def _form(candidate: Candidate) -> tuple[Form, bool]:
    return Form.named("VVI" if candidate.n_factors else candidate.form), candidate.tails == "StudentT"
