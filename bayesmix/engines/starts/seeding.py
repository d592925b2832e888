"""Varied first guesses at z. Each kind finds optima that the others miss."""

import copy
from collections.abc import Callable
from itertools import chain, cycle
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.data.rows import UNLABELLED
from bayesmix.engines.starts.heuristics import clumps, diffused, k_means, squared_distances, tied_gaussians
from bayesmix.engines.starts.views import MAX_ROWS, Views, pursue
from bayesmix.runtime.numerics import Array

_ROWS_FOR_A_COMPONENT = 50  # a guess labels at least this many for each
_SHUFFLED_ROWS = 25  # for each component
_MAX_SUBSET = 8
_CLUMP_SIZES = 15, 45
_MAX_PURSUED = 8  # directions
_MIN_NEIGHBOURHOOD = 0.1  # of an equal part of the rows
_MANY_DIMENSIONS, _MANY_COMPONENTS = 16, 8  # from which k-means seldom finds every group
_SLICE_CONCENTRATION = 3.0  # of the Dirichlet distribution of the slices' sizes


def alternate(few: tuple[Any, ...], many: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each of `many` after one of `few`, which take turns."""
    return tuple(chain.from_iterable(zip(cycle(few), many)))


class Seeder:
    """Guesses labels for rows given as unit-free points [N, any]. UNLABELLED rows sit the guess out.

    `unlike` lists the components that are like no other, which often stand for a background.
    """

    def __init__(
        self, points: Array, weight: Array, known: Array, n_components: int, unlike: tuple[int, ...] = ()
    ) -> None:
        self.views, self.weight, self.known = Views.of(points), weight, known
        self.n_components, self.unlike = n_components, unlike

    @property
    def crowded(self) -> bool:
        return self.views.principal.shape[1] >= _MANY_DIMENSIONS and self.n_components >= _MANY_COMPONENTS

    def for_components(self, n_components: int) -> "Seeder":
        other = copy.copy(self)
        other.n_components = n_components
        return other

    def __call__(self, number: int, rng: np.random.Generator) -> Array:
        """Labels [N] for the start with this number."""
        kinds: tuple[Callable[[Array, np.random.Generator], Array], ...] = (
            *(self._k_means, self._pursuit, self._leading, self._tied),
            *(
                self._neighbourhoods,
                self._small_subsets,
                self._tied_pursuit,
                self._clumps if self.unlike else self._k_means,
            ),
            *(self._leading, self._sphered, self._tied_pursuit, self._slices),
            *(self._neighbourhoods, self._small_subsets, self._shuffle, self._clumps),
        )
        rows = rng.permutation(len(self.weight))[: max(MAX_ROWS, _ROWS_FOR_A_COMPONENT * self.n_components)]
        labels = np.full(len(self.weight), UNLABELLED, np.int32)
        if self.crowded:
            kinds = alternate((self._connected,), kinds)
        labels[rows] = kinds[number % len(kinds)](rows, rng)
        return self._respect_known(labels)

    def subset_size(self, rng: np.random.Generator) -> int:
        """A number of rows that is just enough to place a component."""
        return min(self.views.principal.shape[1], _MAX_SUBSET) + int(rng.integers(1, 4))

    def clump_size(self, rng: np.random.Generator) -> int:
        """A number of rows for a small component, yet too many for it to collapse onto."""
        return max(1, min(int(rng.integers(*_CLUMP_SIZES)), len(self.weight) // (2 * self.n_components)))

    def _k_means(self, rows: Array, rng: np.random.Generator) -> Array:
        return k_means(self.views.principal[rows], self.weight[rows], self.n_components, rng)

    def _connected(self, rows: Array, rng: np.random.Generator) -> Array:
        """Groups that are longer than they are far apart, which k-means would cut across."""
        return k_means(diffused(self.views.principal[rows], rng), self.weight[rows], self.n_components, rng)

    def _sphered(self, rows: Array, rng: np.random.Generator) -> Array:
        return k_means(self.views.sphered[rows], self.weight[rows], self.n_components, rng)

    def _leading(self, rows: Array, rng: np.random.Generator) -> Array:
        """K centres span K - 1 dimensions, so with many columns the other principal components are mostly noise."""
        leading = self.views.principal[rows, : max(1, self.n_components - 1)]
        return k_means(leading, self.weight[rows], self.n_components, rng)

    def _pursuit(self, rows: Array, rng: np.random.Generator) -> Array:
        n_wanted = int(np.clip(self.n_components - 1, 1, _MAX_PURSUED))
        projected = pursue(self.views.sphered[rows], self.views.columns, n_wanted, rng)
        return k_means(projected, self.weight[rows], self.n_components, rng)

    def _tied(self, rows: Array, rng: np.random.Generator) -> Array:
        return tied_gaussians(self.views.sphered[rows], self.weight[rows], self._k_means(rows, rng), self.n_components)

    def _tied_pursuit(self, rows: Array, rng: np.random.Generator) -> Array:
        return tied_gaussians(self.views.sphered[rows], self.weight[rows], self._pursuit(rows, rng), self.n_components)

    def _neighbourhoods(self, rows: Array, rng: np.random.Generator) -> Array:
        """The rows nearest to random centres, so that components may start small or nested."""
        points = self.views.principal[rows]
        distances = squared_distances(points[rng.choice(len(rows), self.n_components, replace=False)], points)
        sizes = (rng.uniform(_MIN_NEIGHBOURHOOD, 1, self.n_components) * len(rows) / self.n_components).astype(int)
        radius = np.array([np.partition(row, size)[size] for row, size in zip(distances, sizes, strict=True)])
        labels = distances.argmin(0)
        near = distances.min(0) <= radius[labels]
        return np.where(near, labels, UNLABELLED)

    def _clumps(self, rows: Array, rng: np.random.Generator) -> Array:
        """Dense clumps on a background, which takes all other rows."""
        background = rng.choice(self.unlike or self.n_components)
        labels = np.full(len(rows), background)
        waiting = [k for k in rng.permutation(self.n_components) if k != background]
        for clump in clumps(self.views.principal[rows], self.clump_size(rng), rng):
            if waiting and (labels[clump] == background).all():
                labels[clump] = waiting.pop()
        return labels

    def _small_subsets(self, rows: Array, rng: np.random.Generator) -> Array:
        """A few random rows each, which finds groups that are not compact, such as crossing lines."""
        return self._deal(len(rows), self.subset_size(rng))

    def _shuffle(self, rows: Array, _: np.random.Generator) -> Array:
        return self._deal(len(rows), _SHUFFLED_ROWS)

    def _deal(self, n_rows: int, each: int) -> Array:
        """Label the first rows in turn, until every component has `each`."""
        place = np.arange(n_rows)
        return np.where(place < each * self.n_components, place % self.n_components, UNLABELLED)

    def _slices(self, rows: Array, rng: np.random.Generator) -> Array:
        """Slices of random thickness across a random direction."""
        position = self.views.sphered[rows] @ rng.normal(size=(self.views.sphered.shape[1],))
        quantiles = np.cumsum(rng.dirichlet(np.full(self.n_components, _SLICE_CONCENTRATION)))[:-1]
        cuts = np.sort(position)[(quantiles * (len(rows) - 1)).astype(int)]
        return rng.permutation(self.n_components)[np.searchsorted(cuts, position)]

    def _respect_known(self, labels: Array) -> Array:
        """Rename the guess's components to agree with the labels that the user gave."""
        both = (self.known >= 0) & (labels >= 0)
        if both.any():
            agreement = np.zeros((self.n_components, self.n_components))
            np.add.at(agreement, (labels[both], self.known[both]), 1)
            renamed = linear_sum_assignment(agreement, maximize=True)[1]
            labels = np.where(labels >= 0, renamed[labels], UNLABELLED)
        return self.with_known(labels)

    def with_known(self, labels: Array) -> Array:
        """The labels, with those that the user gave put back."""
        return np.asarray(np.where(self.known >= 0, self.known, labels), np.int32)
