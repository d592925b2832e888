"""Which optimum a draw is nearest: the one whose components hold the most similar rows, under the best match of labels.

Components are compared by the Hellinger distance between their distributions over the rows. So it counts for much
where a small component is, and for little how two twins share their rows, which is what chains change quickly.
"""

from typing import NamedTuple

import jax
import numpy as np

from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.relabel import best_permutation
from bayesmix.engines.scoring import Scorer
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.tasks import map_tasks


class Located(NamedTuple):
    """Draws [S, ...], each with its optimum [S] and the permutation [S, K] that gives it that optimum's labels."""

    params: Params
    optimum: Array
    permutation: Array
    distance: Array  # [S]: squared, of the component that is furthest from its match. It is at most 2

    def take(self, draws: Array) -> "Located":
        return jax.tree.map(lambda values: values[draws], self)


class Regions(NamedTuple):
    """The parameter space, cut into a region for each optimum and each labelling of it."""

    target: Target
    rows: Rows
    centres: Array  # [optima, K, N]: each one's responsibilities

    def locate(self, params: Params, responsibilities: Array | None = None) -> Located:
        """Pass the draws' `responsibilities` [S, K, N] if they are at hand."""
        if responsibilities is None:
            responsibilities = responsibilities_of(self.target, self.rows, params)
        (own, squares), (n_draws, n_components, n_rows) = self._roots(responsibilities), responsibilities.shape

        def compared(centre: Array) -> tuple[Array, Array]:
            roots, centre_squares = self._roots(centre)
            gain = np.nan_to_num(own.reshape(-1, n_rows) @ roots.T).reshape(n_draws, n_components, n_components)
            permutation = best_permutation(gain, self.target.exchangeable)
            matched = np.take_along_axis(gain, permutation[:, None], 1)[:, 0]
            return permutation, np.take_along_axis(squares, permutation, 1) + centre_squares - 2 * matched

        permutations, distances = map(np.array, zip(*map_tasks(compared, self.centres), strict=True))
        nearest = distances.sum(2).argmin(0), np.arange(n_draws)
        return Located(params, nearest[0], permutations[nearest], distances[nearest].max(1))

    def _roots(self, responsibilities: Array) -> tuple[Array, Array]:
        """The root of each component's distribution over the rows, and its squared length. An empty one fades to 0."""
        held = responsibilities.astype(np.float32) * self.rows.weight.astype(np.float32)
        sizes = held.sum(-1, keepdims=True)
        held /= sizes + 1
        return np.sqrt(held, out=held), (sizes / (sizes + 1))[..., 0]

    def moved(self, optimum: int) -> Array:
        """[optima]: the share of the rows that each clusters otherwise than this one, whatever the labels."""
        centre, weight = self.centres[optimum], self.rows.weight
        match = best_permutation(self.centres @ (centre * weight).T, (tuple(range(len(centre))),))
        return np.abs(np.take_along_axis(self.centres, match[..., None], 1) - centre).sum(1) @ weight / weight.sum() / 2


def responsibilities_of(target: Target, rows: Rows, params: Params) -> Array:
    """[S, K, N] under draws [S, ...], with their own labels."""
    identity = np.tile(np.arange(target.n_components), (len(next(iter(params.values()))), 1))
    return Scorer(target, params, identity).compact_responsibilities(rows, Progress(False))
