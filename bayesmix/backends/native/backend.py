"""The native core as a `Backend`. What it lacks after a fit, it quietly hands to XLA."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from bayesmix.backends.base import Backend, BlockScorer, Density
from bayesmix.backends.native import core, interpreter, lowering
from bayesmix.backends.native.comparison import require_exact_scores
from bayesmix.backends.native.density import NativeDensity, by_draw
from bayesmix.backends.native.linked import NativeLinked
from bayesmix.backends.native.lowering import LIMITS, Types
from bayesmix.backends.native.nodes import UnsupportedError, split_like
from bayesmix.backends.native.tiles import TILE, FeatureForm, in_order, one_group, require_worth_filling
from bayesmix.data.rows import Rows, count_rows
from bayesmix.density.base import Target
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array, Params, Tree
from bayesmix.runtime.tasks import allowance, map_tasks

_NUMBERS_AT_ONCE = 4_000_000


def _xla() -> Backend:
    from bayesmix.backends.xla.backend import XLA

    return XLA


@functools.cache
def _vectorised(function: Callable[..., Tree]) -> Callable[..., Tree]:
    return lambda target, draws, *shared: jax.vmap(lambda draw: function(target, draw, *shared))(draws)


class Native:
    name = "native"
    compiles = False
    block_sizes: tuple[int, ...] = 4, 16, TILE, 2 * TILE, 4 * TILE, 8 * TILE, 32 * TILE

    def obstacle(self, rows: Rows, dry_run: Callable[[Rows], object]) -> tuple[str, bool]:
        try:
            require_worth_filling(rows.fields)
            dry_run(rows)
        except UnsupportedError as error:
            return f"the model needs something that it lacks ({error})", True
        except core.TooLong:
            return "the model is so large that XLA is quicker", False
        return "", False

    def call(self, function: Callable[..., Tree], *args: Tree) -> Tree:
        try:
            results = interpreter.call(function, *args)
        except UnsupportedError:
            return _xla().call(function, *args)
        return jax.tree.map(np.array, results)

    def each_draw(self, function: Callable[..., Tree], target: Target, draws: Tree, *shared: Tree) -> Tree:
        try:
            tape, types = lowering.draws_tape(target, function, Types.of(draws, 1), Types.of(shared))
        except LIMITS:
            return self.call(_vectorised(function), target, draws, *shared)
        n_draws, inputs = len(jax.tree.leaves(draws)[0]), by_draw(shared, 1)
        results = [np.empty((n_draws, *own.shape), own.dtype) for own in types.leaves]
        stride = TILE * max(_NUMBERS_AT_ONCE // (TILE * max(types.size, 1) * 4), 1)
        for first in range(0, n_draws, stride):  # in parts, since each is copied several times
            part, size = slice(first, first + stride), min(stride, n_draws - first)
            flat = by_draw(jax.tree.map(operator.itemgetter(part), draws), size)
            (table,) = core.tables(
                tape, one_group(np.ascontiguousarray(flat[in_order(size)].swapaxes(1, 2))), inputs, allowance()
            )
            for result, leaf in zip(results, split_like(table[:, :size].T, list(types.leaves)), strict=True):
                result[part] = leaf
        return jax.tree.unflatten(types.structure, results)

    def density(
        self, target: Target, rows: Rows, like: Rows | None, placement: Placement, block_size: int | None
    ) -> Density:
        return NativeLinked.of_steps(target, rows.steps()) if target.linked else NativeDensity.of(target, rows)

    def scorer(self, target: Target, kernels: Tree, permutation: Array) -> BlockScorer:
        (n_draws, n_components), types = permutation.shape, Types.of(kernels, 1)
        inputs, on_xla = by_draw(kernels, n_draws), functools.cache(lambda: _xla().scorer(target, kernels, permutation))
        swapped = np.flatnonzero((permutation != np.arange(n_components)).any(1))[:, None]

        def score(fields: Params, label: Array | None, gaps: bool) -> tuple[Array, Array]:
            try:
                require_worth_filling(fields)
                require_exact_scores(target, kernels, fields, gaps)
                form = FeatureForm.of(target, fields, gaps)
                tape = lowering.table_tape(target, types, form)
            except LIMITS:
                return on_xla()(fields, label, gaps)
            n_rows = count_rows(fields)
            (source, _), step = form.slots(np.arange(n_rows)), TILE // form.rows_in_tile
            rows = one_group(form.tiles(target, fields, gaps, source), None if label is None else label[source])
            # A few rows still fill a tile, so with very many draws and components they go in parts.
            parts = np.array_split(inputs, min(n_draws, 1 + source.size * permutation.size // _NUMBERS_AT_ONCE))
            pieces = (core.tables(tape, rows, part, allowance())[..., : n_rows * step : step] for part in parts)
            tables = next(pieces) if len(parts) == 1 else np.concatenate([piece.copy() for piece in pieces])
            tables[swapped[:, 0], :-1] = tables[swapped, permutation[swapped[:, 0]]]
            return tables[:, :-1], tables[:, -1]

        return score

    def map_chains(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return map_tasks(work, items)


NATIVE = Native()
