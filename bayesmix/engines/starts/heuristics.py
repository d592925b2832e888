"""Quick ways to group points [N, d] that have weights [N]. They know nothing of the model."""

import numpy as np
from scipy import sparse

from bayesmix.runtime.numerics import Array, log_normalise

_MAX_K_MEANS_STEPS = 10
_TIED_STEPS = 15
_RIDGE = 1e-4  # on a covariance of sphered points
_N_CLUMP_CENTRES = 96
_N_NEIGHBOURS, _DIFFUSION_STEPS, _DIFFUSION_DIMENSIONS = 8, 30, 48
_SURROUNDINGS = 4  # a clump is compared with this many times as many rows


def squared_distances(centres: Array, points: Array) -> Array:
    """From each centre to each point: [centres, N]."""
    norms = np.einsum("nd,nd->n", points, points)
    return np.maximum(np.einsum("kd,kd->k", centres, centres)[:, None] - 2 * centres @ points.T + norms, 0)


def k_means(points: Array, weight: Array, n_groups: int, rng: np.random.Generator) -> Array:
    """Labels [N]. It stops after a random number of steps, which keeps starts varied."""
    centres, numbers = _spread_centres(points, weight, n_groups, rng), np.arange(n_groups)[:, None]
    labels = np.full(len(points), -1)
    for _ in range(rng.integers(2, _MAX_K_MEANS_STEPS + 1)):
        before, labels = labels, (points @ centres.T - np.einsum("kd,kd->k", centres, centres) / 2).argmax(1)
        if (labels == before).all():
            break
        members = (labels == numbers) * weight
        # A trace of the old centre keeps an empty group where it was.
        centres = (members @ points + 1e-9 * centres) / (members.sum(1, keepdims=True) + 1e-9)
    return labels


def _spread_centres(points: Array, weight: Array, n_centres: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): the best of a few far-flung candidates each time."""
    norms, n_candidates = np.einsum("nd,nd->n", points, points), 3 + int(np.log(n_centres))
    nearest = np.full(len(points), np.inf)
    chosen: list[int] = []
    for _ in range(n_centres):
        odds = np.cumsum(weight * (nearest + 1e-300) if chosen else weight)
        candidates = np.searchsorted(odds, odds[-1] * rng.random(n_candidates if chosen else 1))
        distances = norms[candidates, None] - 2 * points[candidates] @ points.T + norms
        distances = np.minimum(np.maximum(distances, 0), nearest)
        best = (distances @ weight).argmin()
        nearest = distances[best]
        chosen.append(candidates[best])
    return points[chosen]


def tied_gaussians(sphered: Array, weight: Array, labels: Array, n_groups: int) -> Array:
    """Better labels, from EM for normal groups with one covariance: a simpler model, which has fewer optima."""
    weight = weight / weight.sum()
    second_moment = (sphered.T * weight) @ sphered + _RIDGE * np.eye(sphered.shape[1])
    responsibilities = labels == np.arange(n_groups)[:, None]
    for _ in range(_TIED_STEPS):
        members = responsibilities * weight
        sizes = members.sum(1, keepdims=True) + 1e-12
        means = members @ sphered / sizes
        slopes = np.linalg.solve(second_moment - means.T @ (sizes * means), means.T).T
        table = slopes @ sphered.T + (np.log(sizes) - (slopes * means).sum(1, keepdims=True) / 2)
        responsibilities = log_normalise(table, 0)[0]
    return table.argmax(0)


def clumps(points: Array, size: int, rng: np.random.Generator) -> Array:
    """Neighbourhoods [any, size] of random rows, in falling order of how much denser they are than around them."""
    outer = min(_SURROUNDINGS * size, len(points)) - 1
    distances = squared_distances(points[rng.permutation(len(points))[:_N_CLUMP_CENTRES]], points)
    nearest = np.argpartition(distances, [size - 1, outer], axis=1)
    radii = np.take_along_axis(distances, nearest[:, [size - 1, outer]], 1) + 1e-12
    return nearest[np.argsort(radii[:, 0] / radii[:, 1], kind="stable"), :size]


def neighbours(points: Array, n_nearest: int = _N_NEIGHBOURS) -> sparse.csr_array:
    """[N, N], with ones in each row for the point itself and its nearest others."""
    n_linked = min(n_nearest + 1, len(points))
    nearest = np.argpartition(squared_distances(points, points), n_linked - 1, axis=1)[:, :n_linked]
    ends = np.arange(len(points)).repeat(n_linked), nearest.ravel()
    return sparse.csr_array((np.ones(nearest.size), ends), (len(points), len(points)))


def diffused(points: Array, rng: np.random.Generator) -> Array:
    """Unit vectors [N, any] that are alike for points with short paths between them, whatever their group's shape.

    Noise is smoothed over the graph of nearest neighbours (Lin and Cohen 2010).
    """
    graph = neighbours(points)
    graph = graph + graph.T
    degrees, values = graph.sum(1)[:, None], rng.normal(size=(len(points), _DIFFUSION_DIMENSIONS))
    for _ in range(_DIFFUSION_STEPS):
        values = graph @ values / degrees
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def halve(positions: Array, weight: Array) -> tuple[Array, float]:
    """The best cut of positions [N] in two: which lie above it, and how much it gains on a cut of normal ones.

    The gain is in the log-likelihood of two groups with one variance, and the best cut is that of 2-means.
    """
    order, total = np.argsort(positions), weight.sum()
    centred = positions - weight @ positions / total
    below = (np.cumsum(weight[order])[:-1] / total).clip(1e-12, 1 - 1e-12)
    between = (np.cumsum((weight * centred)[order])[:-1] / total) ** 2 / (below * (1 - below))
    cut = between.argmax()
    within = max(1 - between[cut] / (weight @ centred**2 / total + 1e-300), 1e-6)
    entropy = -below[cut] * np.log(below[cut]) - (1 - below[cut]) * np.log1p(-below[cut])
    gain = np.log((1 - 2 / np.pi) / within) / 2 + np.log(2) - entropy
    return positions > positions[order[cut]], float(total * gain)
