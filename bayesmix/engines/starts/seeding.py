"""Varied first guesses at z. Each kind finds optima that the others miss."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.data.rows import UNLABELLED
from bayesmix.numerics import Array

_MOST_ROWS = 2000
_MOST_DIMENSIONS = 48


class Seeder:
    """Guesses labels for rows given as unit-free points [N, any]. UNLABELLED rows sit the guess out."""

    def __init__(self, points: Array, weight: Array, known: Array, n_components: int) -> None:
        self.weight, self.known, self.n_components = weight, known, n_components
        points = points - points.mean(0)
        sample = points[:: max(1, len(points) // _MOST_ROWS)]
        variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
        keep = np.flatnonzero(variances >= 1e-9 * variances[-1])[-_MOST_DIMENSIONS:]
        self.plain = points @ axes[:, keep] if len(keep) < points.shape[1] else points
        # Sphering shrinks the long axis that correlated groups share, which otherwise attracts every cut.
        self.sphered = points @ (axes[:, keep] / np.sqrt(np.maximum(variances[keep], 1e-300)))

    def __call__(self, number: int, rng: np.random.Generator) -> Array:
        kinds = (
            self._k_means,
            self._sphered,
            self._neighbourhoods,
            self._handfuls,
            self._k_means,
            self._slices,
            self._neighbourhoods,
            self._shuffle,
        )
        rows = rng.permutation(len(self.weight))[: max(_MOST_ROWS, 50 * self.n_components)]
        labels = np.full(len(self.weight), UNLABELLED, np.int32)
        labels[rows] = kinds[number % len(kinds)](rows, rng)
        return self._respect_known(labels)

    def _k_means(self, rows: Array, rng: np.random.Generator, points: Array = None) -> Array:
        points, weight = (self.plain if points is None else points)[rows], self.weight[rows]
        centres = _spread_centres(points, weight, self.n_components, rng)
        for _ in range(rng.integers(1, 10)):
            labels = _squared_distances(centres, points).argmin(0)
            members = (labels == np.arange(self.n_components)[:, None]) * weight
            centres = (members @ points + 1e-9 * centres) / (members.sum(1, keepdims=True) + 1e-9)
        return labels

    def _sphered(self, rows: Array, rng: np.random.Generator) -> Array:
        return self._k_means(rows, rng, self.sphered)

    def _neighbourhoods(self, rows: Array, rng: np.random.Generator) -> Array:
        """The rows nearest to random centres, so that components may start small or nested."""
        points = self.plain[rows]
        distances = _squared_distances(points[rng.choice(len(rows), self.n_components, replace=False)], points)
        share = rng.uniform(0.1, 1, self.n_components) / self.n_components
        radius = [np.quantile(row, part) for row, part in zip(distances, share, strict=True)]
        labels = distances.argmin(0)
        return np.where(distances.min(0) <= np.take(radius, labels), labels, UNLABELLED)

    def _handfuls(self, rows: Array, rng: np.random.Generator) -> Array:
        """A few random rows each, which finds groups that are not compact, such as crossing lines."""
        each = min(self.plain.shape[1], 8) + rng.integers(1, 4)
        place = np.arange(len(rows))
        return np.where(place < each * self.n_components, place % self.n_components, UNLABELLED)

    def _slices(self, rows: Array, rng: np.random.Generator) -> Array:
        position = self.sphered[rows] @ rng.normal(size=self.sphered.shape[1])
        cuts = np.quantile(position, np.cumsum(rng.dirichlet(np.full(self.n_components, 3.0)))[:-1].clip(0, 1))
        return rng.permutation(self.n_components)[np.searchsorted(cuts, position)]

    def _shuffle(self, rows: Array, rng: np.random.Generator) -> Array:
        place = np.arange(len(rows))
        return np.where(place < 25 * self.n_components, place % self.n_components, UNLABELLED)

    def _respect_known(self, labels: Array) -> Array:
        both = (self.known >= 0) & (labels >= 0)
        if both.any():
            agreement = np.zeros((self.n_components, self.n_components))
            np.add.at(agreement, (labels[both], self.known[both]), 1)
            renamed = linear_sum_assignment(agreement, maximize=True)[1]
            labels = np.where(labels >= 0, renamed[labels], UNLABELLED)
        return np.asarray(np.where(self.known >= 0, self.known, labels), np.int32)


def _squared_distances(centres: Array, points: Array) -> Array:
    norms = np.einsum("nd,nd->n", points, points)
    return np.maximum(np.einsum("kd,kd->k", centres, centres)[:, None] - 2 * centres @ points.T + norms, 0)


def _spread_centres(points: Array, weight: Array, n_centres: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): the best of a few far-flung candidates each time."""
    nearest = np.full(len(points), np.inf)
    centres: list[Array] = []
    for _ in range(n_centres):
        odds = np.cumsum(weight * (nearest + 1e-300) if centres else weight)
        candidates = points[np.searchsorted(odds, odds[-1] * rng.random(4 if centres else 1))]
        distances = np.minimum(_squared_distances(candidates, points), nearest)
        best = (distances @ weight).argmin()
        nearest = distances[best]
        centres.append(candidates[best])
    return np.array(centres)
