"""A target's density on the native core."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypedDict

import jax
import numpy as np

from bayesmix.backends.base import ChainState, Controls, EmState, Minibatch, Preconditioner, Round, Trace
from bayesmix.backends.native import core, lowering
from bayesmix.backends.native.lowering import Role, RowForm, Types
from bayesmix.backends.native.tiles import TILE, FeatureForm, aligned, one_group
from bayesmix.data.groups import by_width
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.blocks import FirstOrderCorrection, by_pattern, has_gaps
from bayesmix.runtime.numerics import Array, Params, Tree
from bayesmix.runtime.tasks import allowance

# A group's kernel, made one number at a time, costs about as much as this many rows' made with vectors.
_ROWS_FOR_A_GROUP = 12
_TILES_AT_ONCE = 256


def by_draw(tree: Tree, n_draws: int) -> Array:
    """[S, numbers] from arrays [S, ...]."""
    leaves = [np.reshape(leaf, (n_draws, leaf.size // n_draws)) for leaf in jax.tree.leaves(tree)]
    return np.concatenate([np.zeros((n_draws, 0)), *leaves], 1)


@dataclass(frozen=True)
class Tiled:
    """Rows of one form. `source` [tiles, TILE] gives the row in each slot, and `real` is False for padding."""

    form: RowForm
    source: Array
    real: Array
    tiles: Array
    group: Array  # of each tile
    patterns: Array  # of each group
    _columns: list[Array] = field(default_factory=list)

    @classmethod
    def of(cls, target: Target, rows: Rows, positions: Array, role: Role) -> Self:
        """Of the rows at some positions. Only subjects come in several forms, and they have no patterns of gaps."""
        gaps, observed = has_gaps(rows), target.patterns(rows.fields)
        form = RowForm(FeatureForm.of(target, rows.fields, gaps, positions), role=role)
        patterns, members = np.zeros((1, 0)), [positions]
        if observed is not None:
            kinds, by_kind = by_pattern(observed, len(rows))
            rare = len(rows) < _ROWS_FOR_A_GROUP * len(kinds)
            form = form._replace(n_columns=kinds.shape[1], pattern_stage="Forward" if rare else "GroupStart")
            patterns, members = (patterns, members) if rare else (kinds, by_kind)
        sources, reals = zip(*map(form.features.slots, members), strict=True)
        source, real = np.concatenate(sources), np.concatenate(reals)
        group = np.repeat(np.arange(len(members), dtype=np.uint32), list(map(len, sources)))
        tiles = form.features.tiles(target, rows.fields, gaps, source)
        if observed is not None and form.pattern_stage == "Forward":
            tiles = np.ascontiguousarray(np.concatenate([tiles, observed[source].swapaxes(1, 2)], 1))
        return cls(form, source, real, tiles, group, patterns.astype(float))

    def columns(self, target: Target) -> Array:
        """The tiles as the target's expanded tape reads them. They are made once."""
        if not self._columns:
            preparation, columns = lowering.expanded_tapes(target, self.form)[1], None
            for first in range(0, len(self.tiles), _TILES_AT_ONCE):
                part = self.tiles[first : first + _TILES_AT_ONCE]
                (table,) = core.tables(preparation, one_group(part), np.zeros((1, 0)), allowance())
                columns = aligned((len(self.tiles), len(table), TILE)) if columns is None else columns
                columns[first : first + len(part)] = table.reshape(len(table), len(part), TILE).swapaxes(0, 1)
            assert columns is not None
            self._columns.append(columns)
        return self._columns[0]


class _Work(TypedDict):
    tape: core.Tape
    rows: core.Rows
    limits: tuple[int, Array]
    addends: list[tuple[core.Tape, core.Rows]]


def _work(tapes: Sequence[core.Tape], rows: Sequence[core.Rows]) -> _Work:
    """What each of the core's loops takes, from a tape and rows for each form. All but the last are addends."""
    addends = list(zip(tapes[:-1], rows[:-1], strict=True))
    return _Work(tape=tapes[-1], rows=rows[-1], limits=allowance(), addends=addends)


@dataclass(frozen=True)
class NativeDensity:
    """See `Density`. `tiled` has an entry for each width of subject."""

    target: Target
    tiled: tuple[Tiled, ...]
    label: Array
    weight: Array
    correction: FirstOrderCorrection | None = None
    _tapes: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, target: Target, rows: Rows) -> Self:
        *wider, narrowest = by_width(rows.fields)
        addends = [Tiled.of(target, rows, positions, Role.ADDEND) for positions in wider]
        last = Tiled.of(target, rows, narrowest, Role.LAST if wider else Role.WHOLE)
        return cls(target, (*addends, last), rows.label, rows.weight)

    @cached_property
    def _rows(self) -> list[Any]:
        return [self._rows_in(own, slice(None)) for own in self.tiled]

    @cached_property
    def _labelled(self) -> bool:
        return bool(self.label.max() >= 0)

    def _rows_in(self, own: Tiled, tiles: Array | slice, times: float = 1.0, expanded: bool = False) -> Any:
        source, real = own.source[tiles], own.real[tiles]
        label = np.where(real, self.label[source], -1.0) if self._labelled else np.zeros((0, TILE))
        features = own.columns(self.target) if expanded else own.tiles
        weight = times * self.weight[source] * real
        return core.Rows(features[tiles], weight, label, own.group[tiles], own.patterns, self._links)

    @property
    def _links(self) -> Any:
        return None

    def _tape(self, build: Callable[..., Any], form: RowForm) -> Any:
        if self.correction is None or form.role is Role.ADDEND:
            return lowering.uncorrected(self.target, build, form)
        if (build, form) not in self._tapes:
            self._tapes[build, form] = build(self.target, form, self.correction)
        return self._tapes[build, form]

    @cached_property
    def _em_tapes(self) -> list[Any]:
        return [self._tape(lowering.em_tape, own.form) for own in self.tiled]

    @cached_property
    def _expands(self) -> bool:
        return self.target.typical_rows is not None and self.correction is None

    def _gradient_tape(self, form: RowForm) -> Any:
        return (
            lowering.expanded_tapes(self.target, form)[0] if self._expands else self._tape(lowering.gradient_tape, form)
        )

    @cached_property
    def _uncorrected(self) -> Self:
        return self.corrected(None)

    @cached_property
    def _gradient_rows(self) -> list[Any]:
        return [self._rows_in(own, slice(None), expanded=True) for own in self.tiled] if self._expands else self._rows

    @cached_property
    def _gradient_tapes(self) -> list[Any]:
        return [self._gradient_tape(own.form) for own in self.tiled]

    @property
    def n_slots(self) -> int:
        return sum(own.source.size for own in self.tiled)

    def value_and_gradient(self, u: Array, prior_weight: float) -> tuple[Array, Array, Array]:
        inputs = np.append(u, prior_weight)[None]
        (outputs,) = core.evaluate(**_work(self._gradient_tapes, self._gradient_rows), inputs=inputs)
        return outputs[0], outputs[1], outputs[2:]

    def gradients(self, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        if batch is None:
            tapes, rows = self._gradient_tapes, self._gradient_rows
        else:
            plain = self if self.correction is None else self._uncorrected
            tapes = plain._gradient_tapes
            rng, rows = np.random.default_rng(batch.key), []
            n_rows = sum(len(own.tiles) * own.form.features.rows_in_tile for own in self.tiled)
            for own in self.tiled:  # each gives the same share of its tiles, and at least one
                n_tiles = min(max(1, round(batch.n_rows * len(own.tiles) / n_rows)), len(own.tiles))
                chosen = np.sort(rng.choice(len(own.tiles), n_tiles, replace=False))
                rows.append(self._rows_in(own, chosen, len(own.tiles) / n_tiles, plain._expands))
        outputs = core.evaluate(**_work(tapes, rows), inputs=np.column_stack([u, np.ones(len(u))]))
        return outputs[:, 0], outputs[:, 2:]

    def em_steps(self, state: EmState, prior_weight: float, until: int, tol: float) -> EmState:
        inputs, outputs, n_steady, n_steps = core.iterate(
            **_work(self._em_tapes, self._rows),
            start=np.append(state.following, prior_weight),
            objective=float(state.objective),
            n_steady=int(state.n_steady),
            max_steps=until - int(state.iterations),
            tolerance=tol,
        )
        return EmState(inputs[:-1], outputs[2:], outputs[0], outputs[1], np.int64(n_steady), state.iterations + n_steps)

    def nuts(
        self, preconditioner: Preconditioner, state: ChainState, controls: Controls, momenta: Array, keys: Array
    ) -> tuple[ChainState, Trace]:
        averaging, table = core.sample(
            **_work(self._gradient_tapes, self._gradient_rows),
            rest=np.ones(1),
            preconditioner=[np.zeros(0) if part is None else part.ravel() for part in preconditioner],
            x=state.x,
            averaging=list(map(float, state.averaging)),
            target_accept=float(controls.target_accept) if controls.adapt else 0.0,
            max_depth=int(controls.depth),
            momenta=momenta,
            seeds=keys.view(np.uint64).ravel(),
        )
        (x, gradient), (lp, energy, n_steps, acceptance, diverging) = np.hsplit(table[:, :-5], 2), table[:, -5:].T
        trace = Trace(x, -gradient, lp, energy, n_steps.astype(int), acceptance, diverging > 0)
        return ChainState(x[-1], -lp[-1], -gradient[-1], tuple(averaging)), trace

    def gibbs(self, round: Round, state: tuple[Tree, Tree], key: Array, n_kept: int, thin: int) -> tuple[Tree, Tree]:
        source = np.concatenate([own.source for own in self.tiled])
        given = {"number": source, "weight": self.weight[source] * np.concatenate([own.real for own in self.tiled])}
        given |= {"label": self.label[source]} if self._labelled else {}
        names, types = tuple(sorted([*given, *round.carried])), Types.of(state)
        carried = aligned((len(source), len(names), TILE))
        for place, name in enumerate(names):
            carried[:, place] = given.get(name, 0)
        tapes, addends = [], []
        for step, _ in round.steps:
            *others, last = (lowering.step_tape(self.target, step, types, names, own.form) for own in self.tiled)
            tapes.append(last)
            addends.append(list(zip(others, self._rows[:-1], strict=True)))
        order = [place for place, (_, times) in enumerate(round.steps) for _ in range(times)]
        recorded, seed, start = Types.of(state[0]), int(key.view(np.uint64)[0]), by_draw(state, 1)[0]
        records, last = core.walk(
            tapes, order, self._rows[-1], carried, start, seed, n_kept, thin, recorded.size, allowance(), addends
        )
        return recorded.filled(records), types.filled(last)

    def responsibilities(self, u: Array) -> tuple[Array, Array]:
        inputs = np.append(u, 1.0)[None]
        if self.target.has_m_step:
            table = self._table(partial(self._tape, lowering.em_tape), self._rows, inputs)
        else:
            table = self._table(self._gradient_tape, self._gradient_rows, inputs)
        return table[:-1], table[-1]

    def responsibilities_given(self, params: Params) -> Array:
        tape_of = partial(lowering.likelihood_tape, self.target, Types.of(params))
        return self._table(tape_of, self._rows, by_draw(params, 1))[:-1]

    def _table(self, tape_of: Callable[[RowForm], Any], all_rows: list[Any], inputs: Array) -> Array:
        """[K + 1, N]: the responsibilities, and then the log-likelihoods. No row's depend on an addend."""
        forms = [*(own.form for own in self.tiled[:-1]), self.tiled[-1].form._replace(role=Role.WHOLE)]
        pairs = zip(forms, all_rows, strict=True)
        tables = [core.tables(tape_of(form), rows, inputs, allowance())[0] for form, rows in pairs]
        return (np.hstack(tables) if len(tables) > 1 else tables[0])[:, self._slots]

    @cached_property
    def _slots(self) -> Array | slice:
        """Each row's."""
        if len(self.tiled) == len(self.tiled[0].patterns) == 1:
            step = TILE // self.tiled[0].form.features.rows_in_tile
            return slice(0, len(self.weight) * step, step)
        real = np.concatenate([own.real for own in self.tiled])
        return np.flatnonzero(real)[np.argsort(np.concatenate([own.source for own in self.tiled])[real])]

    def log_likelihoods(self, params: Params) -> Array:
        tapes = [lowering.likelihood_tape(self.target, Types.of(params, 1), own.form) for own in self.tiled]
        return core.evaluate(**_work(tapes, self._rows), inputs=by_draw(params, len(next(iter(params.values())))))[:, 0]

    def statistics(self, u: Array) -> list[Tree]:
        tapes, types = zip(*(lowering.statistics_tape(self.target, own.form) for own in self.tiled), strict=True)
        (outputs,) = core.evaluate(**_work(tapes, self._rows), inputs=u[None])
        return types[-1].filled(outputs)

    def pinned(self, label: Array, weight: Array) -> Self:
        return replace(self, label=label, weight=weight)

    def corrected(self, correction: FirstOrderCorrection | None) -> Self:
        return replace(self, correction=correction, _tapes={})
