"""Which optimum a draw is nearest: the one whose components hold the most similar rows, under the best match of labels.

Components are compared by the Hellinger distance between their distributions over the rows. So it counts for much
where a small component is, and for little how two twins share their rows, which is what chains change quickly.
"""

from typing import NamedTuple

import jax
import numpy as np

from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.relabel import Groups, best_permutation
from bayesmix.engines.scoring import responsibilities_of
from bayesmix.runtime.numerics import Array, Params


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
        n_draws, n_components, n_rows = responsibilities.shape
        weight = self.rows.weight.astype(np.float32)
        # Each component's distribution over the rows is its responsibilities over its size + 1, so an empty one fades.
        sizes, centre_sizes = responsibilities @ weight, self.centres @ weight
        centres = np.sqrt(self.centres / (centre_sizes[..., None] + 1)) * weight
        products = np.sqrt(responsibilities).reshape(-1, n_rows) @ centres.reshape(-1, n_rows).T
        products = np.nan_to_num(products.reshape(n_draws, n_components, -1, n_components).swapaxes(1, 2))
        distances = (sizes / (sizes + 1))[:, None, :, None] + (centre_sizes / (centre_sizes + 1))[:, None]
        distances -= 2 * products / np.sqrt(sizes + 1)[:, None, :, None]
        return Located(params, *_nearest(np.nan_to_num(distances), self.target.exchangeable))

    def moved(self, optimum: int) -> Array:
        """[optima]: the share of the rows that each clusters otherwise than this one, whatever the labels."""
        centre, weight = self.centres[optimum], self.rows.weight
        match = best_permutation(self.centres @ (centre * weight).T, (tuple(range(len(centre))),))
        return np.abs(np.take_along_axis(self.centres, match[..., None], 1) - centre).sum(1) @ weight / weight.sum() / 2


def _nearest(distances: Array, groups: Groups) -> tuple[Array, Array, Array]:
    """Each draw's optimum, permutation and largest matched distance, from distances [S, optima, own K, its K].

    Matching labels is the costly step, and is left out wherever a lower bound rules the optimum out.
    """
    totals, draws = np.maximum(distances.min(2).sum(2), distances.min(3).sum(2)), np.arange(len(distances))
    permutations, exact = np.zeros(distances.shape[:3], int), np.zeros(totals.shape, bool)
    matched = np.zeros(distances.shape[:3])
    while len(unsure := np.flatnonzero(~exact[draws, (optimum := totals.argmin(1))])):
        pairs = unsure, optimum[unsure]
        permutations[pairs], exact[pairs] = best_permutation(-distances[pairs], groups), True
        matched[pairs] = np.take_along_axis(distances[pairs], permutations[pairs][:, None], 1)[:, 0]
        totals[pairs] = matched[pairs].sum(1)
    return optimum, permutations[draws, optimum], matched[draws, optimum].max(1)
