"""Join components that are parts of one cluster, as when a skewed or curved cluster takes several Gaussians.

Two groups of components are one cluster if the rows can hardly tell them apart, or if they touch and the density
doesn't dip between them. Both are read from the responsibilities and the rows' densities, so any family will do.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.runtime.numerics import Array

# The overlaps of two like normal components that are 2.1 and 3.9 sd apart. Below 2 sd they have one mode.
_INSEPARABLE, _TOUCHING = 0.2, 0.04
_RIPPLE = 0.15  # nats: Gaussians laid along a flat density leave dips about this deep


class Step(NamedTuple):
    """The joining of two groups of components."""

    first: tuple[int, ...]
    second: tuple[int, ...]
    overlap: float  # the share of the smaller group's rows that the posterior would give to the other
    valley: float  # how far the log density of the rows that they share lies below that of the sparser group's rows
    one_cluster: bool


@dataclass(frozen=True, repr=False, eq=False)
class Merged:
    """Components joined into clusters: the result of `Fit.merge`. Clusters are numbered from 0, largest first.

    Attributes
    ----------
    n_clusters : int
        How many there are.
    members : list of list
        The components of each.
    labels : array
        Each row's most probable cluster.
    proba : array
        [rows, clusters]: the sums of the components' probabilities.
    steps : DataFrame
        Every joining down to one cluster, indexed by the number left: the two groups, their `overlap`, the depth of
        the `valley` between them in nats, and whether that makes them `one_cluster`.
    """

    n_clusters: int
    members: list[list[Any]]
    labels: Array
    proba: Array
    steps: pd.DataFrame

    def __repr__(self) -> str:
        lines = [f"cluster {number}: component(s) {own}" for number, own in enumerate(self.members)]
        steps = ["", self.steps.to_string(float_format="{:.2f}".format)] if len(self.steps) else []
        return "\n".join(
            [f"{sum(map(len, self.members))} component(s) in {self.n_clusters} cluster(s)", *lines, *steps]
        )


def hierarchy(responsibilities: Array, log_density: Array, weight: Array) -> list[Step]:
    """The K - 1 joinings, from responsibilities r [N, K] and log densities l [N]. Those of one cluster come first.

    overlap_ab = sum_n r_na r_nb / min(sum_n r_na, sum_n r_nb)
    valley_ab = min(mean of l under r_a, mean of l under r_b) - mean of l under r_a r_b
    """
    log_density = log_density - np.average(log_density, weights=weight)
    groups: list[tuple[int, ...]] = [(k,) for k in range(responsibilities.shape[1])]
    steps: list[Step] = []
    while len(groups) > 1:
        shares = np.column_stack([responsibilities[:, group].sum(1) for group in groups])
        first, second = np.triu_indices(len(groups), 1)
        overlap, valley, error = (figure[first, second] for figure in _between(shares, log_density, weight))
        # In many columns the rows' densities vary so much that a real valley may not show.
        flat = valley + 2 * np.maximum(error - _RIPPLE, 0) < _RIPPLE
        joins = (overlap > _INSEPARABLE) | ((overlap > _TOUCHING) & flat)
        joins &= not steps or steps[-1].one_cluster
        pair = np.argmax(overlap + joins)
        a, b = first[pair], second[pair]
        steps.append(Step(groups[a], groups[b], float(overlap[pair]), float(valley[pair]), bool(joins[pair])))
        groups[a] = tuple(sorted(groups[a] + groups.pop(b)))
    return steps


def _between(shares: Array, log_density: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The overlap, the valley and the valley's standard error of each pair of groups, all [G, G]."""
    members = shares.T * weight
    sizes, shared = members.sum(1), members @ shares
    smaller = np.minimum.outer(sizes, sizes)
    with np.errstate(all="ignore"):
        typical, boundary = members @ log_density / sizes, (members * log_density) @ shares / shared
        variance = (members * log_density**2) @ shares / shared - boundary**2
        error = np.sqrt(np.maximum(variance, 0) * ((members * shares.T) @ shares**2)) / shared
        valley = np.minimum.outer(typical, typical) - boundary
        overlap = np.where(smaller > 0, shared / smaller, 1.0)  # an empty component is no cluster
    return overlap, np.where(np.isfinite(valley), valley, np.inf), np.nan_to_num(error)


def proposed(steps: list[Step]) -> int:
    """How many clusters are left once the parts of each have been joined."""
    return 1 + sum(not step.one_cluster for step in steps)


def cut(steps: list[Step], n_clusters: int) -> list[tuple[int, ...]]:
    """The groups of components when so many are left."""
    groups: list[tuple[int, ...]] = [(k,) for k in range(len(steps) + 1)]
    for step in steps[: len(groups) - n_clusters]:
        groups = [group for group in groups if group not in (step.first, step.second)]
        groups.append(tuple(sorted(step.first + step.second)))
    return groups
