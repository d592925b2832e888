"""The density of linked rows on XLA."""

import math
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np
from jax import lax

from bayesmix.backends.base import Minibatch
from bayesmix.backends.xla import coupling
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.density import XlaDensity
from bayesmix.backends.xla.kernel import linked_table
from bayesmix.data.links import Steps
from bayesmix.density.base import Target, constrain
from bayesmix.density.blocks import Blocks, arrange, plan, round_up
from bayesmix.runtime.numerics import Array, Params, Tensor

_BATCH_OF_DRAWS = 100
_constrain = Compiled(constrain, light=True)


@Compiled
def _smoothed(target: Target, params: Params, messages: Tensor, blocks: Blocks, kept: Tensor) -> tuple[Tensor, Tensor]:
    def of_draw(draw: tuple[Params, Tensor]) -> tuple[Tensor, Tensor]:
        table = linked_table(target, target.coefficients(draw[0]), blocks)
        table, passed = coupling.smooth(target.coupling, table, blocks.order, draw[1])
        return table[kept], passed

    return lax.map(of_draw, (params, messages), batch_size=math.gcd(len(messages), _BATCH_OF_DRAWS))


@dataclass(frozen=True)
class XlaLinked(XlaDensity):
    """The table is made in any blocks, and then put in order."""

    steps: Steps

    @classmethod
    def of(cls, target: Target, steps: Steps) -> Self:
        layouts = plan(target, steps)
        return cls(target, arrange(target, steps, layouts), layouts, steps)._ordered()

    def _ordered(self) -> Self:
        (layout,), steps = self.layouts, self.steps
        slot, padding = (
            np.flatnonzero(layout.real)[np.argsort(layout.source[layout.real])],
            (0, round_up(len(steps)) - len(steps)),
        )
        order = coupling.Order(*(np.pad(own, padding) for own in (slot, steps.first, steps.copies, steps.weight)))
        return replace(self, blocks=(self.blocks[0]._replace(order=jax.device_put(order)),))

    def gradients(self, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        return super().gradients(u, None)

    def smoothed(self, params: Params, messages: Array, n_kept: int) -> tuple[Array, Array]:
        table, passed = _smoothed(self.target, params, messages, self.blocks[0], np.append(np.arange(n_kept), -1))
        return table[..., : len(self.steps)], passed

    def responsibilities(self, u: Array | Params) -> tuple[Array, Array]:
        params, (_, size, n_states) = u if isinstance(u, dict) else _constrain(self.target, u)[0], self.target.coupling
        (table,), _ = self.smoothed({name: own[None] for name, own in params.items()}, np.zeros((1, 2, n_states)), size)
        return self.steps.of_rows(table)

    def pinned(self, label: Array, weight: Array) -> Self:
        steps = self.steps.pinned(label, weight)
        return replace(super().pinned(steps.label, steps.weight), steps=steps)._ordered()
