"""The partition of least expected variation of information, with its credible ball (Wade and Ghahramani 2018).

With f(x) = x log x, n_j rows in cluster j of c, m_k in component k of z and n_jk in both,

    N VI(c, z) = sum_j f(n_j) + sum_k f(m_k) - 2 sum_jk f(n_jk)

The loss is the mean of this over draws of z. The usual bound from the co-clustering matrix moves the mean
inside the logarithm, and can prefer another partition. Labels of z don't matter, and no N x N array is made.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import xlogy

from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

_SEARCH_WORK = 1e7  # rows x draws x starts
_MAX_STARTS = 16
_ROUNDING = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Partition:
    """`labels` [N] numbers the clusters from 0. Distances are in nats.

    The credible ball holds the partitions within `radius` of `labels`, and `prob` of the posterior. Three draws
    mark its edge: `farthest`, and the farthest of those with the fewest clusters (`coarsest`) and the most (`finest`).
    """

    labels: Array
    expected_vi: float
    prob: float
    radius: float
    coarsest: Array
    finest: Array
    farthest: Array

    def __repr__(self) -> str:
        sizes = np.bincount(self.labels)
        fewest, most = len(np.unique(self.coarsest)), len(np.unique(self.finest))
        return (
            f"{len(sizes)} cluster(s) of {', '.join(f'{size:,}' for size in sizes)} rows; "
            f"expected variation of information {self.expected_vi:.3f} nats\n"
            f"{self.prob:.0%} credible ball: radius {self.radius:.3f}, "
            f"with {fewest}{f' to {most}' * (most > fewest)} cluster(s)"
        )


def _f(counts: Array) -> Array:
    return xlogy(counts, counts)


class CrossTable:
    """A partition of N rows, counted against draws z [N, S]: `counts[j, s * K + k]` is n_jk in draw s.

    It always keeps an empty cluster, for a row that is best alone.
    """

    def __init__(self, z: Array, labels: Array, n_components: int) -> None:
        self.z, self.labels = z, np.unique(labels, return_inverse=True)[1]
        self._offsets = n_components * np.arange(z.shape[1])
        self._step = np.diff(_f(np.arange(len(z) + 2.0)))  # f(x + 1) - f(x)
        self.sizes = np.append(np.bincount(self.labels), 0)
        self.counts = np.zeros((len(self.sizes), z.shape[1] * n_components), np.int32)
        for label, draws in zip(self.labels, z, strict=True):
            self.counts[label, self._offsets + draws] += 1

    def distances(self) -> Array:
        """VI to each draw [S]."""
        counts = self.counts.reshape(len(self.counts), len(self._offsets), -1)
        total = _f(self.sizes).sum() + _f(counts.sum(0)).sum(1) - 2 * sum(_f(own).sum(1) for own in counts)
        return np.maximum(total / len(self.z), 0)

    def costs(self, draws: Array) -> Array:
        """What each cluster [J] would add to the loss by taking a row with these z [S]."""
        return self._step[self.sizes] - 2 * self._step[self.counts.take(self._offsets + draws, 1)].mean(1)

    def descend(self) -> None:
        while self._move_rows() or self._merge_clusters():
            pass

    def _move_rows(self) -> bool:
        before = self.labels.copy()
        for row, draws in enumerate(self.z):
            mode, cells = self.labels[row], self._offsets + draws
            self.counts[mode, cells] -= 1
            self.sizes[mode] -= 1
            costs = self.costs(draws)
            best = self.labels[row] = costs.argmin() if costs.min() < costs[mode] - _ROUNDING else mode
            self.counts[best, cells] += 1
            self.sizes[best] += 1
            if best != mode and self.sizes.all():
                self.sizes, self.counts = np.append(self.sizes, 0), np.pad(self.counts, [(0, 1), (0, 0)])
        return bool((before != self.labels).any())

    def _merge_clusters(self) -> bool:
        """Twin components form two clusters that no single row gains by leaving."""

        def loss(members: list[int]) -> float:
            return _f(self.sizes[members].sum()) - 2 * _f(self.counts[members].sum(0)).sum() / len(self._offsets)

        alone = {j: loss([j]) for j in np.flatnonzero(self.sizes).tolist()}
        changes = [(loss([a, b]) - alone[a] - alone[b], a, b) for a, b in combinations(alone, 2)]
        change, kept, emptied = min(changes, default=(0.0, 0, 0))
        if change > -_ROUNDING * len(self.z):
            return False
        self.labels[self.labels == emptied] = kept
        for tally in (self.sizes, self.counts):
            tally[kept] += tally[emptied]
            tally[emptied] = 0
        return True


def least_expected_vi(z: Array, n_components: int, progress: Progress) -> Array:
    """Labels [N] for draws z [N, S], by moving rows and merging clusters from several starts."""
    n_rows, n_draws = z.shape
    n_sampled = int(min(_MAX_STARTS, n_draws, _SEARCH_WORK // z.size))
    starts = [_usual(z), np.zeros(n_rows, int), *z[:, np.linspace(0, n_draws - 1, n_sampled, dtype=int)].T]
    if n_rows <= _MAX_STARTS:
        starts.append(np.arange(n_rows))
    progress.stage("Searching partitions", len(starts))

    def descend(start: Array) -> tuple[float, Array]:
        table = CrossTable(z, start, n_components)
        table.descend()
        progress.advance()
        return table.distances().mean(), table.labels

    return min(map(descend, starts), key=lambda found: found[0])[1]


def summarise(z: Array, n_copies: Array, n_components: int, prob: float, progress: Progress) -> Partition:
    """`z` [sum(max(n_copies, 1)), S] has draws for every copy of every row, and for one copy of a row with none.

    Rows with no copies shape nothing, and join the cluster that suits them best.
    """
    row = np.repeat(np.arange(len(n_copies)), np.maximum(n_copies, 1))
    first, counted = np.unique(row, return_index=True)[1], n_copies[row] > 0
    own = z if counted.all() else z[counted]
    labels = np.zeros(len(z), int)
    labels[counted] = least_expected_vi(own, n_components, progress)
    table = CrossTable(own, labels[first][row][counted], n_components)
    labels[counted] = table.labels
    labels[~counted] = [table.costs(draws)[:-1].argmin() for draws in z[~counted]]

    distances = table.distances()
    radius = float(np.quantile(distances, prob, method="inverted_cdf"))
    inside = np.flatnonzero(distances <= radius + _ROUNDING)
    inside = inside[np.argsort(-distances[inside], kind="stable")]
    n_clusters = np.count_nonzero(table.counts.sum(0).reshape(-1, n_components), axis=1)[inside]
    edges = (z[first, inside[place]].astype(int) for place in (n_clusters.argmin(), n_clusters.argmax(), 0))
    return Partition(_renumber(labels[first], _usual(z)[first]), float(distances.mean()), prob, radius, *edges)


def _usual(z: Array) -> Array:
    """Each row's most frequent component."""
    return np.array([np.bincount(draws).argmax() for draws in z])


def _renumber(labels: Array, components: Array) -> Array:
    """Clusters in the order of the components that they mostly come from, and any splinters after them."""
    by_size = np.argsort(-np.bincount(labels), kind="stable")[: len(np.unique(labels))]
    sources = [np.bincount(components[labels == cluster]).argmax() for cluster in by_size]
    is_splinter = [source in sources[:place] for place, source in enumerate(sources)]
    number = np.zeros(labels.max() + 1, int)
    number[by_size[np.lexsort(np.array([sources, is_splinter]))]] = np.arange(len(by_size))
    return number[labels]
