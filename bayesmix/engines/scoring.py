"""Responsibilities and log-likelihoods for every draw, a few rows at a time.

Draws x rows x components is far too large to hold, so each block of rows is reduced as soon as it is made.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix import backends
from bayesmix.backends import for_each_draw
from bayesmix.backends.base import BlockScorer
from bayesmix.data.links import LinkedRows, Units
from bayesmix.data.rows import Rows, take_rows
from bayesmix.density.base import Target
from bayesmix.density.blocks import Layout, has_gaps, plan
from bayesmix.engines.base import Draws, params_at
from bayesmix.engines.smoothing import Smoother
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params, Tree
from bayesmix.runtime.tasks import map_tasks

_MAX_NUMBERS_IN_BLOCK = 3_000_000

# From responsibilities [S, K, B] and log-likelihoods [S, B] to arrays that lead with the B rows.
Reducer = Callable[[Array, Array], tuple[Array, ...]]


@for_each_draw
def _kernels(target: Target, params: Params, pattern: Array | None) -> Tree:
    return target.restrict(target.coefficients(params), pattern)


@dataclass(frozen=True)
class Scorer:
    """`params` leads with S draws. Component k of draw s is raw component `permutation[s, k]`."""

    target: Target
    params: Params
    permutation: Array

    def at(self, u: Array) -> Self:
        """The scorer of other points u [S, P], under the labels of the first draw."""
        return type(self)(self.target, params_at(self.target, u), self.permutation[:1].repeat(len(u), 0))

    def take(self, draws: Array) -> Self:
        """The scorer of the draws at these positions."""
        params = {name: values[draws] for name, values in self.params.items()}
        return type(self)(self.target, params, self.permutation[draws])

    def thinned(self, most: int) -> Self:
        """The scorer of at most `most` evenly spaced draws."""
        return self.take(spaced(len(self.permutation), most))

    def responsibilities(self, rows: Rows) -> Array:
        """[N, S, K], for rows and draws that are few enough to hold that."""
        return self.map(rows, lambda responsibilities, _: (responsibilities.transpose(2, 0, 1),), Progress(False))[0]

    def compact_responsibilities(self, rows: Rows, progress: Progress, stage: str = "Scoring rows") -> Array:
        """[S, K, N] in float32, which is enough to match and check components."""

        def by_row(responsibilities: Array, _: Array) -> tuple[Array]:
            return (responsibilities.transpose(2, 0, 1).astype(np.float32),)

        return np.ascontiguousarray(self.map(rows, by_row, progress, stage)[0].transpose(1, 2, 0))

    def map(self, rows: Rows, reduce: Reducer, progress: Progress, stage: str = "Scoring rows") -> tuple[Array, ...]:
        """`reduce` over all rows, in their order. Rows that repeat are scored once."""
        if isinstance(rows, LinkedRows | Units):
            smoother = Smoother(self.target, self.params, self.permutation)
            scores: Any = smoother.of_units if isinstance(rows, Units) else smoother.of_rows
            return scores(rows, reduce, progress, stage)
        if self.target.linked:
            return replace(self, target=self.target.marginal()).map(rows, reduce, progress, stage)
        codes, _ = pd.factorize(rows.hashes())
        distinct = rows.take(np.unique(codes, return_index=True)[1]) if codes.max() + 1 < len(rows) else rows
        backend, gaps, labelled = backends.current(), has_gaps(distinct), distinct.label.max() >= 0
        sizes = [size for size in backend.block_sizes if size * self.permutation.size <= _MAX_NUMBERS_IN_BLOCK]
        size = max(sizes, default=backend.block_sizes[0])
        blocks = [(own, place) for own in plan(self.target, distinct, size) for place in range(len(own.source))]

        @functools.lru_cache(maxsize=2)
        def scorer(pattern: tuple[bool, ...] | None) -> BlockScorer:
            kernels = _kernels(self.target, self.params, None if pattern is None else np.array(pattern))
            return backend.scorer(self.target, kernels, self.permutation)

        def score(layout: Layout, block: int) -> tuple[Array, ...]:
            n_real, pattern = layout.real[block].sum(), None if layout.pattern is None else tuple(layout.pattern[block])
            # Padding spares a compile for each size of block.
            own = layout.source[block, : None if backend.compiles else n_real]
            fields = take_rows(distinct.fields, own)
            responsibilities, log_likelihood = scorer(pattern)(fields, distinct.label[own] if labelled else None, gaps)
            reduced = reduce(responsibilities[..., :n_real], log_likelihood[..., :n_real])
            progress.advance()
            return reduced

        def store(number: int, reduced: tuple[Array, ...] | None = None) -> None:
            layout, block = blocks[number]
            for result, part in zip(results, reduced or score(layout, block), strict=True):
                own = layout.source[block, : len(part)]
                result[slice(own[0], own[-1] + 1) if (np.diff(own) == 1).all() else own] = part

        progress.stage(stage, len(blocks))
        first = score(*blocks[0])
        # In the parts' own order in memory, since transposing costs more than scoring.
        results: list[Any] = [np.empty_like(part, shape=(len(distinct), *part.shape[1:])) for part in first]
        store(0, first)
        map_tasks(store, range(1, len(blocks)))
        return tuple(results if distinct is rows else [result[codes] for result in results])


def responsibilities_of(target: Target, rows: Rows, params: Params) -> Array:
    """[S, K, N] under draws [S, ...], with their own labels."""
    identity = np.tile(np.arange(target.n_components), (len(next(iter(params.values()))), 1))
    return Scorer(target, params, identity).compact_responsibilities(rows, Progress(False))


def matched(target: Target, rows: Rows, params: Params) -> Params:
    """`Target.matched` of draws [S, ...]."""
    if target.n_label_sets == 1:
        return params
    return target.matched(params, responsibilities_of(target, rows, params), rows.fields, rows.weight)


def as_sampled(draws: Draws) -> Scorer:
    """The scorer of raw draws, under the labels that the sampler used."""
    identity = np.tile(np.arange(draws.target.n_components), (math.prod(draws.shape), 1))
    return Scorer(draws.target, draws.flat, identity)


def spaced(count: int, most: int) -> Array:
    """At most `most` evenly spaced positions among `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)
