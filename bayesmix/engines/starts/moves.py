"""Guesses at z that differ from a solution in one or two components.

With many components nearly every start leaves one astride two groups and another with little to do. A move
frees the component that is missed least and puts it where it is needed, as in split-and-merge EM (Ueda, Nakano,
Ghahramani and Hinton 2000). Moves are made of labels, so they serve any model.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesmix.data.rows import UNLABELLED
from bayesmix.engines.starts.heuristics import clumps, diffused, halve, k_means, neighbours, squared_distances
from bayesmix.engines.starts.seeding import Seeder, alternate
from bayesmix.engines.starts.solutions import Solution
from bayesmix.engines.starts.views import MAX_ROWS, Views, principal_axes, pursue
from bayesmix.runtime.numerics import Array

_MIN_SPLIT = 4  # rows
_MAX_ROW_LOSS = 20.0  # nats; float32 responsibilities say little beyond
_POORLY_FITTED = 0.05  # the share of the rows among which a new component is looked for
_RIDGE = 1e-4
_MEAN_RANK_OF_ANOTHER, _MEAN_RANK_OF_WORST = 1 / 0.6, 4  # of a split other than the best, and of a badly fitted row
_MIN_HOST_SIZE = 4  # a clump is taken only from a component this many times as large
_VOTERS = 2, 9  # the range of the number of neighbours that vote
_FORGOTTEN = 0.5  # the fraction of labels that thinning drops


class _Split(NamedTuple):
    component: int
    rows: Array  # those that leave it
    promise: float  # a rough gain in log-likelihood


class Moves:
    """The moves from one solution. The first of each kind is the most promising, and later ones are more random."""

    def __init__(self, solution: Solution, seeder: Seeder) -> None:
        self.solution, self.seeder, self.weight = solution, seeder, seeder.weight
        self.labels = solution.responsibilities.argmax(0)
        self.n_components = seeder.n_components
        self._mean_rank = 1  # of the choices that a move makes, where the most promising has rank 1

    def __call__(self, number: int, rng: np.random.Generator) -> Array:
        """Labels [N] for the move with this number."""
        kinds: tuple[Callable[[np.random.Generator], Array], ...] = (
            *(self._split, self._to_worst_rows, self._split_another, self._thin),
            *(self._split_another, self._to_clump, self._recut, self._swap if self.seeder.unlike else self._scatter),
        )
        if self.seeder.crowded:
            kinds = alternate((self._vote, self._reconnect), kinds)
        self._mean_rank = 1 + number // len(kinds)
        return self.seeder.with_known(kinds[number % len(kinds)](rng))

    def resized(self, n_components: int) -> Array:
        """Labels [N] for another K: those that most look like two are split, or the least missed go."""
        if n_components < self.n_components:
            fewer = np.delete(self.solution.responsibilities + np.float32(1e-30), self._least_missed[0], 0)
            solution = self.solution._replace(responsibilities=fewer / fewer.sum(0))
            return Moves(solution, self.seeder.for_components(len(fewer))).resized(n_components)
        labels = self.labels.copy()
        for new in range(self.n_components, min(n_components, self.n_components + len(self._splits))):
            labels[self._splits[new - self.n_components].rows] = new
        return labels

    def _split(self, rng: np.random.Generator) -> Array:
        """Split the component that most looks like two."""
        return self._make_split(self._pick(rng), self._pick(rng))

    def _split_another(self, rng: np.random.Generator) -> Array:
        """The same, but with a less likely choice of the component to split or of the one to free."""
        ranks = self._pick(rng), self._pick(rng) + rng.geometric(1 / _MEAN_RANK_OF_ANOTHER)
        return self._make_split(*rng.permutation(ranks))

    def _make_split(self, split_rank: int, spare_rank: int) -> Array:
        if not self._splits:
            return self.labels
        split = self._splits[split_rank % len(self._splits)]
        spares = self._least_missed[self._least_missed != split.component]
        return self._relocated(spares[spare_rank % len(spares)], split.rows)

    def _to_worst_rows(self, rng: np.random.Generator) -> Array:
        """Start a component on rows that fit badly and lie together."""
        size, points = self.seeder.clump_size(rng), self.seeder.views.principal
        worst = np.argsort(self.solution.row_log_likelihood)[: max(2 * size, int(_POORLY_FITTED * len(points)))]
        centre = worst[(rng.geometric(1 / (_MEAN_RANK_OF_WORST * self._mean_rank)) - 1) % len(worst)]
        nearest = np.argsort(squared_distances(points[centre, None], points[worst])[0])
        return self._relocated(self._spare(rng), worst[nearest[: (size + 1) // 2]])

    def _to_clump(self, rng: np.random.Generator) -> Array:
        """Start a component on a dense clump inside a much larger one."""
        rows = rng.permutation(len(self.labels))[:MAX_ROWS]
        found = rows[clumps(self.seeder.views.principal[rows], self.seeder.clump_size(rng), rng)]
        host_sizes = np.bincount(self.labels[rows], minlength=self.n_components)[self.labels[found[:, 0]]]
        return self._relocated(self._spare(rng), found[np.argmax(host_sizes > _MIN_HOST_SIZE * found.shape[1])])

    def _recut(self, rng: np.random.Generator) -> Array:
        """Join two components that overlap, and cut them along their least normal direction."""
        spare, labels, rows = self._joined(rng)
        if len(rows) >= _MIN_SPLIT:
            views = Views.of(self.seeder.views.principal[rows])
            halves = k_means(pursue(views.sphered, views.columns, 1, rng), self.weight[rows], 2, rng)
            labels[rows[halves == 1]] = spare
        return labels

    def _vote(self, rng: np.random.Generator) -> Array:
        """Give rows the commonest label around them. One that is astray in a small component would never leave it."""
        rows, labels = rng.permutation(len(self.labels))[:MAX_ROWS], self.labels.copy()
        around = neighbours(self.seeder.views.principal[rows], int(rng.integers(*_VOTERS)))
        own = np.eye(self.n_components)[labels[rows]]
        labels[rows] = (around @ own - rng.random((len(rows), 1)) * own).argmax(1)
        return labels

    def _reconnect(self, rng: np.random.Generator) -> Array:
        """Join the two components that neighbours link most, and split the one that they hold together least."""
        rows = np.sort(rng.permutation(len(self.labels))[:MAX_ROWS])
        points, own = diffused(self.seeder.views.principal[rows], rng), self.labels[rows]
        members = own == np.arange(self.n_components)[:, None]
        sizes = members.sum(1) + 1e-9
        centres = members @ points / sizes[:, None]
        # What a join adds to the sum of squares (Ward 1963). For unit vectors that sum follows from the centre.
        cost = squared_distances(centres, centres) / (1 / sizes + 1 / sizes[:, None]) + np.diag(sizes * np.inf)
        host, spare = np.divmod(np.argsort(cost, axis=None)[2 * self._pick(rng) % cost.size], self.n_components)
        loosest = np.argsort(sizes * ((centres**2).sum(1) - 1))[self._pick(rng) % self.n_components]
        labels, inside = np.where(self.labels == spare, host, self.labels), np.flatnonzero(own == loosest)
        if len(inside) >= _MIN_SPLIT:
            labels[self.labels == loosest] = UNLABELLED
            halves = k_means(points[inside], self.weight[rows[inside]], 2, rng)
            labels[rows[inside]] = np.where(halves, spare, host if loosest == spare else loosest)
        return labels

    def _scatter(self, rng: np.random.Generator) -> Array:
        """Start a spare component and a large one afresh, each on a few of the large one's rows."""
        spare, size = self._spare(rng), self.seeder.subset_size(rng)
        labels = self._without(spare)
        rows = rng.permutation(np.flatnonzero(labels == rng.choice(labels)))
        labels[rows[:size]], labels[rows[2 * size :]] = spare, UNLABELLED
        return labels

    def _thin(self, rng: np.random.Generator) -> Array:
        """Forget half of the labels. With many parameters, a row holds itself in whichever component it is in."""
        return np.where(rng.random(len(self.labels)) < 1 - _FORGOTTEN, self.labels, UNLABELLED)

    def _swap(self, rng: np.random.Generator) -> Array:
        """Give one component's rows to an unlike one, and the other way round."""
        names, unlike = np.arange(self.n_components), rng.choice(self.seeder.unlike)
        others = self.labels[self.labels != unlike]
        other = rng.choice(others if len(others) else names)
        names[[unlike, other]] = other, unlike
        return names[self.labels]

    def _pick(self, rng: np.random.Generator) -> int:
        """A random place in a list that is sorted by promise. It is 0 for the first move of each kind."""
        return int(rng.geometric(1 / self._mean_rank)) - 1

    def _spare(self, rng: np.random.Generator) -> int:
        return int(self._least_missed[self._pick(rng) % self.n_components])

    def _joined(self, rng: np.random.Generator) -> tuple[int, Array, Array]:
        """A component, the labels once it has joined the one that it overlaps most, and the rows of both."""
        spare, responsibilities = self._spare(rng), self.solution.responsibilities
        overlap = responsibilities @ (responsibilities[spare] * self.weight)
        overlap[spare] = -1
        labels = np.where(self.labels == spare, overlap.argmax(), self.labels)
        return spare, labels, np.flatnonzero(labels == overlap.argmax())

    def _relocated(self, component: int, rows: Array) -> Array:
        labels = self._without(component)
        labels[rows] = component
        return labels

    def _without(self, component: int) -> Array:
        """The labels, with this component's rows given to their second choice if they have one."""
        labels, own = self.labels.copy(), self.labels == component
        others = self.solution.responsibilities[:, own]
        others[component] = 0
        labels[own] = np.where(others.max(0) > 0, others.argmax(0), UNLABELLED)
        return labels

    @cached_property
    def _least_missed(self) -> Array:
        """The components, by the log-likelihood that is lost if the others take over their weight."""
        responsibilities, total = self.solution.responsibilities, self.weight.sum()
        lost = -np.log(np.maximum(1 - responsibilities, np.exp(-_MAX_ROW_LOSS))) @ self.weight
        return np.argsort(
            lost + total * np.log(np.maximum(1 - responsibilities @ self.weight / total, 1e-12)), kind="stable"
        )

    @cached_property
    def _splits(self) -> list[_Split]:
        """For each component, a cut across its longest axis, plain or relative to the pooled covariance."""
        members = {k: np.flatnonzero(self.labels == k) for k in range(self.n_components)}
        members = {k: rows for k, rows in members.items() if len(rows) >= _MIN_SPLIT}
        plain, sphered = self.seeder.views.principal, self.seeder.views.sphered
        residuals = {k: sphered[rows] - sphered[rows].mean(0) for k, rows in members.items()}
        pooled = sum(own.T @ own for own in residuals.values()) / len(sphered) + _RIDGE * np.eye(sphered.shape[1])
        whiten = np.linalg.inv(np.linalg.cholesky(pooled)).T
        splits = []
        for k, rows in members.items():
            views = residuals[k] @ whiten, plain[rows] - plain[rows].mean(0)
            (lengths, axes), (_, plain_axes) = map(principal_axes, views)
            cuts = (
                halve(views[0] @ axes[:, 0], self.weight[rows]),
                halve(views[1] @ plain_axes[:, 0], self.weight[rows]),
            )
            above, gain = max(cuts, key=lambda cut: cut[1])
            # Some of the excess length is chance, the more so with few rows (Marchenko and Pastur 1967).
            excess = max(lengths[0] / (1 + np.sqrt(sphered.shape[1] / len(rows))) ** 2, 1)
            splits.append(_Split(k, rows[above], gain + self.weight[rows].sum() * np.log(excess) / 2))
        return sorted(splits, key=lambda split: -split.promise)
