"""Rows laid out in equal blocks, each small enough to stay in cache.

Shapes are rounded up to a few sizes, so that a table with a few more rows reuses compiled code.
Padding repeats a real row with weight 0, which keeps every density finite.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from bayesmix.data.rows import Rows
from bayesmix.numerics import Array, Tree
from bayesmix.target.base import Target

# No step lies near a round number of rows, where tables tend to be.
BLOCK_SIZES = (96, 192, 384, 576, 768, 1152, 1536)
_ROWS_PER_BLOCK_OVERHEAD = 96  # starting a block costs about as much as this many rows


class Blocks(NamedTuple):
    """Arrays lead with a block axis, of which the first `count` entries are in use."""

    features: Tree
    weight: Array  # [blocks, B]
    label: Array | None  # [blocks, B]
    pattern: Array | None  # [blocks, D]: the cells that all rows of the block observe
    count: Array


class Layout(NamedTuple):
    """`source` [blocks, B] gives the row in each slot, and `real` is False for padding."""

    source: Array
    real: Array
    pattern: Array | None
    gaps: bool

    def spread(self, per_row: Array, padding: float) -> Array:
        """A value for each row, in block order."""
        return np.where(self.real, per_row[self.source], padding).astype(per_row.dtype)


def plan(target: Target, rows: Rows, size: int | None = None) -> Layout:
    """Choose the slot of each row. Rows share a block only if they share a pattern of gaps."""
    patterns = target.patterns(rows.fields)
    if patterns is None:
        kinds, members = None, [np.arange(len(rows))]
        size = size or next((size for size in BLOCK_SIZES if size >= len(rows)), BLOCK_SIZES[-1])
    else:
        kinds, kind, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
        members = np.split(np.argsort(kind.ravel(), kind="stable"), np.cumsum(counts)[:-1])
        size = min(
            (s for s in (4, 12, 48, *BLOCK_SIZES) if s <= (size or s)),
            key=lambda s: np.ceil(counts / s).sum() * (s + _ROWS_PER_BLOCK_OVERHEAD),
            default=size,
        )
    assert size
    padded = [np.pad(group, (0, -len(group) % size), constant_values=-1).reshape(-1, size) for group in members]
    source = np.concatenate(padded)
    pattern = None if kinds is None else np.repeat(kinds, [len(blocks) for blocks in padded], axis=0)
    gaps = any(not sparse.issparse(field) and np.isnan(field).any() for field in rows.fields.values())
    return Layout(np.where(source < 0, source[:, :1], source), source >= 0, pattern, gaps)


def block_features(target: Target, rows: Rows, layout: Layout, block: int) -> Tree:
    return target.features({name: field[layout.source[block]] for name, field in rows.fields.items()}, layout.gaps)


def arrange(target: Target, rows: Rows, layout: Layout | None = None) -> Blocks:
    layout = layout or plan(target, rows)
    count = len(layout.source)
    capacity = round_up(count)
    pieces = [block_features(target, rows, layout, block) for block in range(count)]
    features = jax.tree.map(lambda *leaves: _stack(leaves, capacity), *pieces)
    del pieces
    pattern = None if layout.pattern is None else pad_blocks(layout.pattern, capacity, True)
    label = pad_blocks(layout.spread(rows.label, -1), capacity) if rows.label.max() >= 0 else None
    weight = pad_blocks(layout.spread(rows.weight, 0), capacity)
    return jax.device_put(Blocks(features, weight, label, pattern, np.int32(count)))


def round_up(count: int) -> int:
    """Powers of two up to 16, then four steps to each doubling."""
    step = 2 ** max(0, math.ceil(math.log2(count)) - (0 if count <= 16 else 3))
    return math.ceil(count / step) * step


def pad_blocks(array: Array, capacity: int, value: float = 0) -> Array:
    return np.pad(array, [(0, capacity - len(array)), (0, 0)], constant_values=value)


def _stack(leaves: tuple[Array, ...], capacity: int) -> Array:
    """Blocks of a sparse matrix differ in length, and are filled out with zeros."""
    shape = max(leaf.shape for leaf in leaves)
    stacked = _aligned_zeros((capacity, *shape), leaves[0].dtype)
    for slot, leaf in zip(stacked, leaves, strict=False):
        slot[..., : leaf.shape[-1]] = leaf
    return stacked


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """JAX takes over a buffer that starts on a 64-byte boundary, and copies any other."""
    n_bytes = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
