"""The density of linked rows on the native core."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayesmix.backends.base import Minibatch
from bayesmix.backends.native import core, lowering
from bayesmix.backends.native.density import NativeDensity, Tiled, by_draw
from bayesmix.backends.native.lowering import Role, Types
from bayesmix.data.links import Steps
from bayesmix.density.base import Target
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.tasks import allowance


@dataclass(frozen=True)
class NativeLinked(NativeDensity):
    """The tiles may hold the steps in any order, so rows that share a pattern of gaps still share a kernel."""

    steps: Steps = field(kw_only=True)

    @classmethod
    def of_steps(cls, target: Target, steps: Steps) -> Self:
        tiled = Tiled.of(target, steps, np.arange(len(steps)), Role.WHOLE)
        return cls(target, (tiled,), steps.label, steps.weight, steps=steps)

    @property
    def _links(self) -> Any:
        kind, *sizes = self.target.coupling
        slots = np.arange(self.n_slots, dtype=np.uint32)[self._slots]
        return core.Coupling[kind], *sizes, slots, self.steps.first.astype(float), self.steps.copies

    def gradients(self, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        return super().gradients(u, None)

    def _smoothed(self, tape: Any, inputs: Array, messages: Array | None, n_kept: int) -> tuple[Array, Array]:
        messages = np.zeros((1, 2, self.target.coupling.n_states)) if messages is None else messages
        return core.smoothed(tape, self._rows[0], inputs, np.ascontiguousarray(messages), n_kept, allowance())

    def smoothed(self, params: Params, messages: Array, n_kept: int) -> tuple[Array, Array]:
        tape = lowering.likelihood_tape(self.target, Types.of(params, 1), self.tiled[0].form)
        return self._smoothed(tape, by_draw(params, len(messages)), messages, n_kept)

    def responsibilities(self, u: Array) -> tuple[Array, Array]:
        (tape,) = self._em_tapes if self.target.has_m_step else self._gradient_tapes
        return self.steps.of_rows(self._smoothed(tape, np.append(u, 1.0)[None], None, self.target.n_components)[0][0])

    def pinned(self, label: Array, weight: Array) -> Self:
        steps = self.steps.pinned(label, weight)
        return replace(self, label=steps.label, weight=steps.weight, steps=steps)
