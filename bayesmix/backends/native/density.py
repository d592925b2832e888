"""A target's density on the native core."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from bayesmix.backends.base import ChainState, Controls, EmState, Minibatch, Preconditioner, Round, Trace
from bayesmix.backends.native import core, lowering
from bayesmix.backends.native.lowering import RowForm, Types
from bayesmix.backends.native.tiles import TILE, FeatureForm, aligned, in_order
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.blocks import FirstOrderCorrection, by_pattern, has_gaps
from bayesmix.runtime.numerics import Array, Params, Tree
from bayesmix.runtime.tasks import allowance

# A group's kernel, made one number at a time, costs about as much as this many rows' made with vectors.
_ROWS_FOR_A_GROUP = 12


def by_draw(tree: Tree, n_draws: int) -> Array:
    """[S, numbers] from arrays [S, ...]."""
    leaves = [np.reshape(leaf, (n_draws, leaf.size // n_draws)) for leaf in jax.tree.leaves(tree)]
    return np.concatenate([np.zeros((n_draws, 0)), *leaves], 1)


def plan(target: Target, rows: Rows) -> tuple[RowForm, Array | None, list[Array]]:
    """The form of the rows, their distinct patterns of gaps, and the rows that have each."""
    features = FeatureForm.of(target, rows.fields, has_gaps(rows))
    patterns, members = by_pattern(target.patterns(rows.fields), len(rows))
    if patterns is None:
        return RowForm(features), None, members
    rare = len(rows) < _ROWS_FOR_A_GROUP * len(patterns)
    return RowForm(features, patterns.shape[1], "Forward" if rare else "GroupStart"), patterns, members


@dataclass(frozen=True)
class NativeDensity:
    """See `Density`. `source` [tiles, TILE] gives the row in each slot, and `real` is False for padding."""

    target: Target
    form: RowForm
    source: Array
    real: Array
    tiles: Array
    group: Array  # of each tile
    patterns: Array  # of each group
    label: Array
    weight: Array
    correction: FirstOrderCorrection | None = None
    _tapes: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, target: Target, rows: Rows) -> Self:
        form, patterns, members = plan(target, rows)
        by_row = form.pattern_stage == "Forward"
        if patterns is None or by_row:
            patterns, members = np.zeros((1, 0)), [np.arange(len(rows))]
        source = np.concatenate([own[in_order(len(own))] for own in members])
        real = np.concatenate([np.arange(in_order(len(own)).size) < len(own) for own in members]).reshape(-1, TILE)
        group = np.repeat(np.arange(len(members), dtype=np.uint32), [-(-len(own) // TILE) for own in members])
        tiles = form.features.tiles(target, rows.fields, has_gaps(rows), source)
        if by_row:
            observed: Any = target.patterns(rows.fields)
            tiles = np.ascontiguousarray(np.concatenate([tiles, observed[source].swapaxes(1, 2)], 1))
        return cls(target, form, source, real, tiles, group, patterns.astype(float), rows.label, rows.weight)

    @cached_property
    def _rows(self) -> Any:
        return self._rows_in(slice(None))

    @cached_property
    def _labelled(self) -> bool:
        return bool(self.label.max() >= 0)

    def _rows_in(self, tiles: Array, times: float = 1.0) -> Any:
        source, real = self.source[tiles], self.real[tiles]
        label = np.where(real, self.label[source], -1.0) if self._labelled else np.zeros((0, TILE))
        return core.Rows(self.tiles[tiles], times * self.weight[source] * real, label, self.group[tiles], self.patterns)

    def _tape(self, build: Callable[..., Any]) -> Any:
        if build not in self._tapes:
            plain = self.correction is None
            own = (
                lowering.uncorrected(self.target, build, self.form)
                if plain
                else build(self.target, self.form, self.correction)
            )
            self._tapes[build] = own
        return self._tapes[build]

    @property
    def n_slots(self) -> int:
        return self.source.size

    def value_and_gradient(self, u: Array, prior_weight: float) -> tuple[Array, Array, Array]:
        inputs = np.append(u, prior_weight)[None]
        (outputs,) = core.evaluate(self._tape(lowering.gradient_tape), self._rows, inputs, allowance())
        return outputs[0], outputs[1], outputs[2:]

    def gradients(self, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        if batch is None:
            tape, rows = self._tape(lowering.gradient_tape), self._rows
        else:
            n_tiles = min(max(1, round(batch.n_rows / TILE)), len(self.tiles))
            chosen = np.sort(np.random.default_rng(batch.key).choice(len(self.tiles), n_tiles, replace=False))
            tape = lowering.uncorrected(self.target, lowering.gradient_tape, self.form)
            rows = self._rows_in(chosen, len(self.tiles) / n_tiles)
        outputs = core.evaluate(tape, rows, np.column_stack([u, np.ones(len(u))]), allowance())
        return outputs[:, 0], outputs[:, 2:]

    def em_steps(self, state: EmState, prior_weight: float, until: int, tol: float) -> EmState:
        inputs, outputs, n_steady, n_steps = core.iterate(
            self._tape(lowering.em_tape),
            self._rows,
            np.append(state.following, prior_weight),
            float(state.objective),
            int(state.n_steady),
            until - int(state.iterations),
            tol,
            allowance(),
        )
        return EmState(inputs[:-1], outputs[2:], outputs[0], outputs[1], np.int64(n_steady), state.iterations + n_steps)

    def nuts(
        self, preconditioner: Preconditioner, state: ChainState, controls: Controls, momenta: Array, keys: Array
    ) -> tuple[ChainState, Trace]:
        averaging, table = core.sample(
            self._tape(lowering.gradient_tape),
            self._rows,
            np.ones(1),
            [np.zeros(0) if part is None else part.ravel() for part in preconditioner],
            state.x,
            list(map(float, state.averaging)),
            controls.target_accept if controls.adapt else 0.0,
            controls.depth,
            momenta,
            keys.view(np.uint64).ravel(),
            allowance(),
        )
        (x, gradient), (lp, energy, n_steps, acceptance, diverging) = np.hsplit(table[:, :-5], 2), table[:, -5:].T
        trace = Trace(x, -gradient, lp, energy, n_steps.astype(int), acceptance, diverging > 0)
        return ChainState(x[-1], -lp[-1], -gradient[-1], tuple(averaging)), trace

    def gibbs(self, round: Round, state: tuple[Tree, Tree], key: Array, n_kept: int, thin: int) -> tuple[Tree, Tree]:
        given = {"number": self.source, "weight": self.weight[self.source] * self.real}
        given |= {"label": self.label[self.source]} if self.label.max() >= 0 else {}
        names, types = tuple(sorted([*given, *round.carried])), Types.of(state)
        carried = aligned((len(self.source), len(names), TILE))
        for place, name in enumerate(names):
            carried[:, place] = given.get(name, 0)
        tapes = [lowering.step_tape(self.target, step, types, names, self.form.features) for step, _ in round.steps]
        order = [place for place, (_, times) in enumerate(round.steps) for _ in range(times)]
        recorded, seed = Types.of(state[0]), int(key.view(np.uint64)[0])
        records, last = core.walk(
            tapes, order, self._rows, carried, by_draw(state, 1)[0], seed, n_kept, thin, recorded.size, allowance()
        )
        return recorded.filled(records), types.filled(last)

    def responsibilities(self, u: Array) -> tuple[Array, Array]:
        tape = self._tape(lowering.em_tape if self.target.has_m_step else lowering.gradient_tape)
        (table,) = core.tables(tape, self._rows, np.append(u, 1.0)[None], allowance())
        table = table[:, self._slots]
        return table[:-1], table[-1]

    def responsibilities_given(self, params: Params) -> Array:
        tape = lowering.likelihood_tape(self.target, Types.of(params), self.form)
        return core.tables(tape, self._rows, by_draw(params, 1), allowance())[0, :-1][:, self._slots]

    @cached_property
    def _slots(self) -> Array:
        """Each row's."""
        if len(self.patterns) == 1:
            return slice(len(self.weight))
        return np.flatnonzero(self.real)[np.argsort(self.source[self.real])]

    def log_likelihoods(self, params: Params) -> Array:
        tape = lowering.likelihood_tape(self.target, Types.of(params, 1), self.form)
        return core.evaluate(tape, self._rows, by_draw(params, len(next(iter(params.values())))), allowance())[:, 0]

    def statistics(self, u: Array) -> list[Tree]:
        tape, types = lowering.statistics_tape(self.target, self.form)
        (outputs,) = core.evaluate(tape, self._rows, u[None], allowance())
        return types.filled(outputs)

    def pinned(self, label: Array, weight: Array) -> Self:
        return replace(self, label=label, weight=weight)

    def corrected(self, correction: FirstOrderCorrection | None) -> Self:
        return replace(self, correction=correction, _tapes={})
