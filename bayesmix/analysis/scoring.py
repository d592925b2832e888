"""Responsibilities and log-likelihoods for every draw, a few rows at a time.

Draws x rows x components is far too large to hold, so each block of rows is reduced as soon as it is made.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import pin
from bayesmix.data.rows import Rows
from bayesmix.numerics import Array, Params, Tree
from bayesmix.runtime import Progress
from bayesmix.runtime.tasks import map_tasks
from bayesmix.target.base import Target
from bayesmix.target.blocks import block_features, plan

_MOST_NUMBERS_IN_BLOCK = 3_000_000

# From responsibilities [S, K, B] and log-likelihoods [S, B] to arrays that lead with the B rows.
Reducer = Callable[[Array, Array], tuple[Array, ...]]


@partial(Compiled, light=True)
def _kernels(target: Target, params: Params, pattern: Array | None) -> Tree:
    return jax.vmap(lambda draw: target.restrict(target.coefficients(draw), pattern))(params)


@Compiled
def _score(
    target: Target, kernels: Tree, permutation: Array, features: Tree, label: Array | None
) -> tuple[Array, Array]:
    def of_draw(draw: tuple[Tree, Array]) -> tuple[Array, Array]:
        table = pin(target.log_joint(draw[0], features), label)[draw[1]]
        peak = table.max(0)
        shares = jnp.exp(table - peak)
        total = shares.sum(0)
        return shares / total, peak + jnp.log(total)

    return lax.map(of_draw, (kernels, permutation), batch_size=math.gcd(len(permutation), 200))


@dataclass(frozen=True)
class Scorer:
    """`params` leads with S draws. Component k of draw s is raw component `permutation[s, k]`."""

    target: Target
    params: Params
    permutation: Array

    def map(self, rows: Rows, reduce: Reducer, progress: Progress, stage: str = "Scoring rows") -> tuple[Array, ...]:
        """`reduce` over all rows, in their order. Rows that repeat are scored once."""
        codes, _ = pd.factorize(rows.hashes())
        distinct = rows.take(np.unique(codes, return_index=True)[1]) if codes.max() + 1 < len(rows) else rows
        size = max((s for s in (24, 96, 384, 1536) if s * self.permutation.size <= _MOST_NUMBERS_IN_BLOCK), default=6)
        layout = plan(self.target, distinct, size)
        labelled = distinct.label.max() >= 0

        @functools.lru_cache(maxsize=2)
        def kernels(pattern: tuple[bool, ...] | None) -> Tree:
            return _kernels.jitted(self.target, self.params, None if pattern is None else np.array(pattern))

        def score(block: int) -> tuple[Array, ...]:
            pattern = None if layout.pattern is None else tuple(layout.pattern[block])
            features = block_features(self.target, distinct, layout, block)
            label = distinct.label[layout.source[block]] if labelled else None
            shares, log_likelihood = _score(self.target, kernels(pattern), self.permutation, features, label)
            n_real = layout.real[block].sum()
            reduced = reduce(shares[..., :n_real], log_likelihood[..., :n_real])
            progress.advance()
            return reduced

        def store(block: int, reduced: tuple[Array, ...] | None = None) -> None:
            for result, part in zip(results, reduced or score(block), strict=True):
                result[layout.source[block, : len(part)]] = part

        progress.stage(stage, len(layout.source))
        first = score(0)
        results: list[Any] = [np.empty((len(distinct), *part.shape[1:]), part.dtype) for part in first]
        store(0, first)
        map_tasks(store, range(1, len(layout.source)))
        return tuple(results if distinct is rows else [result[codes] for result in results])
