"""What the responsibilities show of components that are not really there: empty, twins, on one row, or never seen."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesmix.findings import thresholds
from bayesmix.runtime.numerics import Array


def empty(responsibilities: Array, weight: Array) -> Array:
    """Which components [K] hold less than one row in most draws, from responsibilities [S, K, N]."""
    return np.median(responsibilities @ weight.astype(responsibilities.dtype), axis=0) < min(
        1, 0.1 * weight.sum() / responsibilities.shape[1]
    )


def suspect(responsibilities: Array, weight: Array) -> bool:
    """Whether a sample of the rows leaves room for any component to be empty, alone on one row, or a twin."""
    held = responsibilities[:: len(responsibilities) // 50 + 1] * weight.astype(responsibilities.dtype)
    counts = np.median(held.sum(2), axis=0)
    few = counts < np.maximum(thresholds.FEW_ROWS, 2 * np.median(held.max(2), axis=0))
    return bool(few.any() or (np.triu(overlaps(responsibilities, weight), 1) > thresholds.POSSIBLE_TWINS - 0.1).any())


def overlaps(responsibilities: Array, weight: Array) -> Array:
    """[K, K]: how little a row tells about which of two components it is from, given that it is one of them.

        overlap = sum_n r_j r_k / (r_j + r_k) / (n_j n_k / (n_j + n_k))

    It is 1 for identical components and 0 for disjoint ones. Two equal normals one sd apart give 0.8, and
    two sd apart 0.45.
    """
    mean = responsibilities.mean(0, dtype=float) + 1e-300
    counts = mean @ weight
    shared = np.array([(one / (one + mean) * mean) @ weight for one in mean])
    return shared * (1 / counts + 1 / counts[:, None])


def twins(responsibilities: Array, weight: Array, ignore: Array) -> list[Array]:
    """Sets of components that the data can hardly tell apart.

    Crossing regression lines overlap much and are still well known, so moderate overlap counts only if the
    split of the rows between the two also changes from draw to draw.
    """
    overlap = np.triu(overlaps(responsibilities, weight), 1) * (~ignore & ~ignore[:, None])
    alike = overlap > thresholds.SURE_TWINS
    for j, k in zip(*np.nonzero(~alike & (overlap > thresholds.POSSIBLE_TWINS)), strict=True):
        both = responsibilities[:, j] + responsibilities[:, k] + 1e-30
        split, row_weight = responsibilities[:, j] / both, both.mean(0) * weight
        signal = np.cov(split.mean(0), aweights=row_weight, bias=True)
        alike[j, k] = signal < 2 * np.average(split.var(0), weights=row_weight)
    n_sets, membership = connected_components(alike, directed=False)
    return [members for number in range(n_sets) if len(members := np.flatnonzero(membership == number)) > 1]


def collapsed(narrowest: Array) -> Array:
    """Which components [K] are narrower than the data's own rounding in a real share of draws [S, K]."""
    return (narrowest < 1).mean(0) > thresholds.OFTEN


def on_one_row(responsibilities: Array, weight: Array, narrowest: Array) -> Array:
    """Which continuous components [K] hold a single distinct row in most draws. A prior keeps them wide."""
    held = responsibilities * weight.astype(responsibilities.dtype)
    return ((held.max(2) > thresholds.ONE_ROW * held.sum(2)).mean(0) > 0.5) & np.isfinite(narrowest[0])


def seldom_observed(responsibilities: Array, weight: Array, observed: Array) -> Array:
    """[K, D]: where a component's rows have a column far less often than another's, or hardly at all."""
    held = responsibilities.mean(0, dtype=float) * weight
    counts = held @ observed
    rate = counts / np.maximum(held.sum(1, keepdims=True), 1e-300)
    return (counts < thresholds.FEW_ROWS) | (rate < thresholds.SELDOM_OBSERVED * rate.max(0))


def never_observed(responsibilities: Array, weight: Array, observed: Array) -> Array:
    """[K, D]: where what a component seems to know of a column comes from rows that belong to others.

    Such rows are in it by small probabilities, so their mean responsibility is well below that of its own rows.
    """
    mean = responsibilities.mean(0, dtype=float) + 1e-100
    held = mean * weight
    counts = held @ observed + 1e-300
    certainty, usual = held * mean @ observed / counts, (held * mean).sum(1) / held.sum(1)
    borrowed = certainty < thresholds.BORROWED * usual[:, None]
    lone = (counts < thresholds.FEW_ROWS) & (counts < 0.02 * held.sum(1, keepdims=True))
    return (counts < 0.5) | (seldom_observed(responsibilities, weight, observed) & (borrowed | lone))
