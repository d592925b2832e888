"""Factorisations and solves of stacks of matrices, in steps that unroll into a tape.

Small ones go a row or column at a time. Large ones are halved, which leaves most of the work to dense matrix products,
each of which is one operation of the core.
"""

from typing import Any

import numpy as np

from bayesmix.backends.native.nodes import writable
from bayesmix.runtime.numerics import Array

_MAX_WHOLE = 15  # rows of a matrix that is not halved


def cholesky(a: Array) -> Array:
    factor, half = writable(np.zeros(a.shape), a), a.shape[-1] // 2
    if a.shape[-1] > _MAX_WHOLE:
        factor[..., :half, :half] = corner = cholesky(a[..., :half, :half])
        side = _forward(corner, np.swapaxes(a[..., half:, :half], -1, -2), False)
        factor[..., half:, :half] = below = np.swapaxes(side, -1, -2)
        factor[..., half:, half:] = cholesky(a[..., half:, half:] - below @ side)
        return factor
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None])[..., 0]
        root = np.sqrt(np.where(column[..., :1] > 0, column[..., :1], np.nan))
        factor[..., j:, j] = np.concatenate([root, column[..., 1:] / root], -1)
    return factor


def triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **_: Any
) -> Array:
    """x with a x = b, or x a = b."""
    if transpose_a == left_side:
        a, lower = np.swapaxes(a, -1, -2), not lower
    b, order = b if left_side else np.swapaxes(b, -1, -2), slice(None, None, 1 if lower else -1)
    x = _forward(a[..., order, order], b[..., order, :], unit_diagonal)[..., order, :]
    return x if left_side else np.swapaxes(x, -1, -2)


def _forward(lower: Array, b: Array, unit_diagonal: bool) -> Array:
    """x with lower x = b."""
    x, half = writable(b, lower), lower.shape[-1] // 2
    if lower.shape[-1] > _MAX_WHOLE:
        x[..., :half, :] = top = _forward(lower[..., :half, :half], b[..., :half, :], unit_diagonal)
        rest = b[..., half:, :] - lower[..., half:, :half] @ top
        x[..., half:, :] = _forward(lower[..., half:, half:], rest, unit_diagonal)
        return x
    for i in range(lower.shape[-1]):
        row = x[..., i, :] - (lower[..., i : i + 1, :i] @ x[..., :i, :])[..., 0, :]
        x[..., i, :] = row if unit_diagonal else row / lower[..., i, i, None]
    return x


def lu(a: Array) -> tuple[Array, Array, Array]:
    """Gaussian elimination with partial pivoting: both factors in one matrix, the pivots, and the rows' order."""
    n_rows, n_columns = a.shape[-2:]
    # Each row's number travels with it, as a last column.
    work = writable(np.concatenate([a, np.broadcast_to(np.arange(n_rows)[:, None], (*a.shape[:-1], 1))], -1))
    pivots = []
    for j in range(min(n_rows, n_columns)):
        best, pivot = work[..., j, :], np.full((*a.shape[:-2], 1), j)
        for i in range(j + 1, n_rows):
            larger = abs(work[..., i, j, None]) > abs(best[..., j, None])
            best, pivot = np.where(larger, work[..., i, :], best), np.where(larger, i, pivot)
        moved = pivot[..., None] == np.arange(j + 1, n_rows)[:, None]
        below = writable(np.where(moved, work[..., j, None, :], work[..., j + 1 :, :]), work)
        head = best[..., None, j : j + 1]
        ratios = below[..., j : j + 1] / np.where(head == 0, 1.0, head)
        below[..., j + 1 : -1] = below[..., j + 1 : -1] - ratios * best[..., None, j + 1 : -1]
        below[..., j : j + 1] = ratios
        work[..., j:, :] = np.concatenate([best[..., None, :], below], -2)
        pivots.append(pivot)
    return work[..., :-1], np.concatenate(pivots, -1), work[..., -1]
