"""Undoing label switching by matching each draw's responsibilities (Stephens 2000).

Ordering a parameter fails as soon as two components share its value. Responsibilities tell components
apart by every parameter at once.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.runtime.numerics import Array

_MAX_ROUNDS = 20
_FIRST_DRAWS = 500  # the rounds that move most are taken on so few

Groups = tuple[tuple[int, ...], ...]


def match_draws(responsibilities: Array, weight: Array, groups: Groups, pivot: int) -> Array:
    """The permutation [S, K] that brings responsibilities [S, K, N] nearest their mean, in KL divergence.

    Labels move only within `groups`. Matching begins from draw `pivot`.
    """
    few = np.ascontiguousarray(responsibilities[:: 1 + len(responsibilities) // _FIRST_DRAWS])
    _, reference = _matched(few, responsibilities[pivot], weight, groups)
    return _matched(responsibilities, reference, weight, groups)[0]


def _matched(responsibilities: Array, reference: Array, weight: Array, groups: Groups) -> tuple[Array, Array]:
    """The permutation, and the mean [K, N] under it, by turns from a first `reference` for that mean."""
    n_draws, n_components, _ = responsibilities.shape
    permutation = np.tile(np.arange(n_components), (n_draws, 1))
    stacked = responsibilities.reshape(n_draws * n_components, -1)
    for round_ in range(_MAX_ROUNDS):
        log_reference = (weight * np.log(reference + 1e-6)).astype(responsibilities.dtype)
        gain = (stacked @ log_reference.T).reshape(n_draws, n_components, n_components)  # [draw, raw, new]
        before, permutation = permutation, best_permutation(gain, groups)
        if round_ and (permutation != before).any(1).mean() < 1e-3:
            break
        selection = np.eye(n_components, dtype=responsibilities.dtype)[permutation].transpose(1, 0, 2)
        reference = selection.reshape(n_components, -1) @ stacked / n_draws
    return permutation, reference


def best_permutation(gain: Array, groups: Groups) -> Array:
    """[S, K] that moves labels only within `groups`, and gains most, by gain [S, raw component, new component]."""
    permutation = np.tile(np.arange(gain.shape[1]), (len(gain), 1))
    for members in (np.array(group) for group in groups if len(group) > 1):
        permutation[:, members] = members[_assign(gain[:, members[:, None], members])]
    return permutation


def _assign(gain: Array) -> Array:
    """The raw component for each new one. Only draws where two want the same partner need the solver."""
    favourite = gain.argmax(2)
    chosen = np.argsort(favourite, axis=1)
    for draw in np.flatnonzero((np.sort(favourite, axis=1) != np.arange(gain.shape[1])).any(1)):
        chosen[draw] = linear_sum_assignment(gain[draw].T, maximize=True)[1]
    return chosen


def matching(first: Array, second: Array, weight: Array) -> Array:
    """[K]: the component of the `second` table [K, N] that stands for each of the `first`."""
    return linear_sum_assignment((first * weight) @ second.T, maximize=True)[1]


def share_moved(first: Array, second: Array, weight: Array) -> float:
    """The share of rows that change component between two tables [K, N], under the best match of labels."""
    return float(np.abs(first - second[matching(first, second, weight)]).sum(0) @ weight / weight.sum() / 2)


def falling_order(weights: Array, groups: Groups) -> Array:
    """[K]: the components by falling weight, within each group."""
    order = np.arange(len(weights))
    for members in map(np.array, groups):
        order[members] = members[np.argsort(-weights[members], kind="stable")]
    return order


def permute(values: Array, permutation: Array, axis: int, components: tuple[int, ...]) -> Array:
    """Relabel draws [S, ...] along `axis` of one draw, which runs over `components`."""
    place = np.zeros(permutation.shape[1], int)
    place[list(components)] = np.arange(len(components))
    index = place[permutation[:, list(components)]]
    return np.moveaxis(np.moveaxis(values, axis + 1, 1)[np.arange(len(index))[:, None], index], 1, axis + 1)
