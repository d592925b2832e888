"""Which of many columns show signs of classes before any is fitted, so that the start search can attend to them."""

import numpy as np
from scipy.special import ndtri

from bayesmix.runtime.numerics import Array, standardise

_N_SAMPLED = 2000
_MAX_COORDINATES = 5000  # all pairs are compared
_FALSE_ALARM = 0.1  # for the whole table


def emphasised(points: Array, owner: Array, continuous: bool) -> Array:
    """Points [N, C], stretched so that the telling columns weigh as much as all others. `owner` [C] gives the column.

    Where columns are independent within a class, only classes can make them correlate, or flatten a normal one.
    """
    sample = standardise(points[:: 1 + len(points) // _N_SAMPLED]).astype(np.float32)
    n_rows, size = sample.shape
    if size > _MAX_COORDINATES:
        return points
    # Both are about standard normal by chance.
    evidence = (np.abs(sample.T @ sample) * (owner != owner[:, None])).max(1) / np.sqrt(n_rows)
    if continuous:
        evidence = np.maximum(evidence, (3 - (sample**4).mean(0)) * np.sqrt(n_rows / 24))
    telling = np.isin(owner, owner[evidence > -ndtri(_FALSE_ALARM / size**2)])
    if not telling.any():
        return points
    return points * np.where(telling, np.sqrt(max(1, (~telling).sum() / telling.sum())), 1)
