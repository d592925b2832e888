"""Columns whose parameters differ between known groups. Each group has a part of its own for them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.density.relabel import Groups, match_draws, permute
from bayesmix.errors import DataError, ModelError
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array
from bayesmix.text import OWN_BLOCK, VARYING, listing


def by_group(choices: list[Choice], varying: bool | Sequence[str], levels: Sequence[Any]) -> list[Choice]:
    """The choices, with those of the `varying` columns split off and repeated."""
    if not varying:
        return choices
    modelled = list(dict.fromkeys(name for choice in choices for name in choice.columns))
    names = modelled if isinstance(varying, bool) else varying
    if unknown := [name for name in names if name not in modelled]:
        raise DataError(
            f"{VARYING} names {listing(unknown)}, and the model describes {listing(modelled)}. Correct the name."
        )
    found = []
    for choice in choices:
        label = choice.prefix[:-1] or type(choice.family.latent).__name__.lower()
        if equal := tuple(name for name in choice.columns if name not in names):
            found.append(choice._replace(prefix=f"{label}.", columns=equal))
        if own := tuple(name for name in choice.columns if name in names):
            found += [
                choice._replace(prefix=f"{label}[{level}].", columns=own, group=group)
                for group, level in enumerate(levels)
            ]
    return found


def require_separable(
    written: Sequence[Choice], whole: Sequence[Part], pieces: Sequence[Part], varying: Sequence[str]
) -> None:
    """Splitting a block must leave its model as it is. `whole` are the parts of the blocks as `written`."""

    def size(part: Part) -> int:
        return sum(math.prod(part.shape(own)) for own in part.family.parameters().values() if not own.hyper)

    for choice, part in zip(written, whole, strict=True):
        own = [
            one
            for one in pieces
            if not one.group and one.components == part.components and one.columns[0] in part.columns
        ]
        if len(own) > 1 and (part.family.joint or part.family.given_total or sum(map(size, own)) != size(part)):
            raise ModelError(
                f"{choice.family!r} describes {listing(choice.columns)} together, so they vary together or not at all. "
                f"Name them all in {VARYING}, or give {listing(name for name in choice.columns if name in varying)} "
                f"{OWN_BLOCK}."
            )


def matched_across(
    responsibilities: Array, weight: Array, group: Array, points: Array, exchangeable: Groups, n_groups: int
) -> Array:
    """A permutation [groups, S, K] for groups that share no parameter, and so might each have any labels.

    A group's draws are matched to each other by their responsibilities [S, K, N]. Its classes then take the names of
    the largest group's whose rows lie nearest theirs, as `points` [N, any].
    """
    n_draws, size, _ = responsibilities.shape
    found, centres = np.tile(np.arange(size), (n_groups, n_draws, 1)), np.zeros((n_groups, size, points.shape[1]))
    for number in np.unique(group):
        own = np.ascontiguousarray(np.nan_to_num(responsibilities[..., group == number]))
        found[number] = match_draws(own, weight[group == number], exchangeable, 0)
        members = permute(own, found[number], 0, tuple(range(size))).mean(0) * weight[group == number]
        centres[number] = members @ points[group == number] / (members.sum(1, keepdims=True) + 1e-9)
    reference = centres[np.bincount(group, weight).argmax()]
    for orders, centre in zip(found, centres, strict=True):
        for alike in map(list, exchangeable):
            distances = ((reference[alike, None] - centre[alike]) ** 2).sum(-1)
            orders[:, alike] = orders[:, alike][:, linear_sum_assignment(distances)[1]]
    return found
