"""Rows laid out in equal blocks, each small enough to stay in cache.

Shapes are rounded up to a few sizes, so that a table with a few more rows reuses compiled code.
Padding repeats a real row with weight 0, which keeps every density finite. Subjects of each width have blocks of
their own, so a table has a tuple of layouts, and usually just one.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from bayesmix.data.groups import by_width, width_of
from bayesmix.data.rows import SUBJECT, Rows, take_rows
from bayesmix.density.base import Target
from bayesmix.runtime.devices import Placement, on_accelerator
from bayesmix.runtime.numerics import Array, Tensor, Tree

# No step lies near a round number of rows, where tables tend to be.
BLOCK_SIZES = (96, 192, 384, 576, 768, 1152, 1536)
_SIZES_FOR_LONG_SUBJECTS = (1, 3, 6, 12, 24, 48)
LONG_SUBJECT = 32  # measurements, beyond which a block of spare subjects costs more than compiling another size
_ROWS_PER_BLOCK_OVERHEAD = 96  # starting a block costs about as much as this many rows
_ACCELERATOR_SCALE = 64  # how many times both are larger on a device that has thousands of cores to fill
_HERE = Placement()


class FirstOrderCorrection(NamedTuple):
    """What a sample's log-likelihood lacks of the whole's, to first order around some coefficients."""

    coefficients: Tree
    value: Tensor
    gradient: Tree


class Blocks(NamedTuple):
    """Arrays lead with a block axis, of which the first `count` entries are in use.

    On a mesh that holds for each device's part of the axis, and `count` has an entry for each device.
    """

    features: Tree
    weight: Tensor  # [blocks, B]
    label: Tensor | None  # [blocks, B]
    pattern: Tensor | None  # [blocks, D]: the cells that all rows of the block observe
    count: Any
    placement: Placement = _HERE
    correction: FirstOrderCorrection | None = None
    order: Any = None  # of linked rows


class Layout(NamedTuple):
    """`source` [blocks, B] gives the row in each slot, and `real` is False for padding."""

    source: Array
    real: Array
    pattern: Array | None
    gaps: bool
    labelled: bool
    capacity: int  # blocks on each device
    placement: Placement

    def spread(self, per_row: Tensor, padding: float) -> Tensor:
        """A value for each row, in block order."""
        return np.where(self.real, per_row[self.source], padding).astype(per_row.dtype)

    @property
    def slots(self) -> Array:
        """Each block's place on the block axis. Devices take them in turn."""
        turn, device = np.divmod(np.arange(len(self.source)), self.placement.n_local)
        return device * self.capacity + turn

    def fill(self, per_block: Array, value: float = 0) -> Array:
        """An array [blocks, ...] laid along the whole block axis."""
        filled = np.full((self.capacity * self.placement.n_local, *per_block.shape[1:]), value, per_block.dtype)
        filled[self.slots] = per_block
        return filled


def plan(
    target: Target, rows: Rows, size: int | None = None, like: Rows | None = None, placement: Placement = _HERE
) -> tuple[Layout, ...]:
    """Choose the slot of each row. Rows share a block only if they share a width and a pattern of gaps.

    Processes must all compile the same code, so its form is decided by rows `like` that they have in common.
    """
    like, n_devices = like or rows, placement.n_local * placement.n_processes
    if SUBJECT in rows.fields:  # subjects have no patterns, and one process holds them all
        return tuple(
            _layout(None, [own], _subjects_in_block(rows, own, size, n_devices), rows, placement)
            for own in by_width(rows.fields)
        )
    kinds, members = by_pattern(target.patterns(like.fields), len(like))
    size = _block_size(np.array([len(group) for group in members]), size, n_devices)
    if like is not rows:
        own = None if kinds is None else target.patterns(rows.fields)
        whole = kinds is not None and own is None
        kinds, members = by_pattern(np.ones((len(rows), kinds.shape[1]), bool) if whole else own, len(rows))
    return (_layout(kinds, members, size, like, placement),)


def _layout(kinds: Array | None, members: list[Array], size: int, like: Rows, placement: Placement) -> Layout:
    padded = [np.pad(group, (0, -len(group) % size), constant_values=-1).reshape(-1, size) for group in members]
    n_blocks = sum(map(len, padded))
    # Devices get equally many blocks, so the first few may come again, with no weight.
    order = np.arange(n_blocks + -n_blocks % placement.n_local)
    source = np.concatenate(padded)[order % n_blocks]
    return Layout(
        source=np.where(source < 0, source[:, :1], source),
        real=(source >= 0) & (order < n_blocks)[:, None],
        pattern=None if kinds is None else np.repeat(kinds, list(map(len, padded)), axis=0)[order % n_blocks],
        gaps=has_gaps(like),
        labelled=bool(like.label.max() >= 0),
        capacity=round_up(int(placement.gather(len(order) // placement.n_local).max())),
        placement=placement,
    )


def has_gaps(rows: Rows) -> bool:
    """The visits that a subject lacks of the longest's count as gaps."""
    if SUBJECT in rows.fields and len(rows.fields[SUBJECT]) < len(rows) * width_of(rows.fields):
        return True
    return any(not sparse.issparse(field) and np.isnan(field).any() for field in rows.fields.values())


def by_pattern(patterns: Array | None, n_rows: int) -> tuple[Tensor, list[Array]]:
    """The distinct patterns, and the rows that have each."""
    if patterns is None:
        return None, [np.arange(n_rows)]
    packed = np.packbits(patterns, axis=1)  # sorting rows as byte strings is many times faster
    _, first, kind, counts = np.unique(
        packed.view(f"S{packed.shape[1]}").ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    return patterns[first], np.split(np.argsort(kind, kind="stable"), np.cumsum(counts)[:-1])


def _block_size(counts: Array, most: int | None, n_devices: int) -> int:
    """For groups of rows that may not share a block."""
    scale = _ACCELERATOR_SCALE if on_accelerator() else 1
    sizes = [*BLOCK_SIZES, *(BLOCK_SIZES[-1] * times for times in (4, 16, 64) if times <= scale)]
    if len(counts) == 1:
        return most or next((size for size in sizes if size * n_devices >= counts[0]), sizes[-1])
    return min(
        (size for size in (4, 12, 48, *sizes) if size <= (most or size)),
        key=lambda size: np.ceil(counts / size).sum() * (size + scale * _ROWS_PER_BLOCK_OVERHEAD),
        default=most or 1,
    )


def _subjects_in_block(rows: Rows, positions: Array, most: int | None, n_devices: int) -> int:
    """For the subjects at some positions, who have one width."""
    usual, count = _block_size(np.array([len(positions)]), most, n_devices), len(positions)
    if width_of(rows.fields, positions) <= LONG_SUBJECT:
        return usual
    return min([usual, *(size for size in (*_SIZES_FOR_LONG_SUBJECTS, *BLOCK_SIZES) if size * n_devices >= count)])


def block_features(target: Target, rows: Rows, layout: Layout, block: int) -> Tree:
    return target.features(take_rows(rows.fields, layout.source[block]), layout.gaps)


def arrange(target: Target, rows: Rows, layouts: tuple[Layout, ...] | None = None) -> tuple[Blocks, ...]:
    return tuple(_arrange(target, rows, layout) for layout in layouts or plan(target, rows))


def _arrange(target: Target, rows: Rows, layout: Layout) -> Blocks:
    placement, n_blocks = layout.placement, len(layout.source)
    features = _stack((block_features(target, rows, layout, block) for block in range(n_blocks)), layout)
    weight = layout.fill(layout.spread(rows.weight, 0))
    label = layout.fill(layout.spread(rows.label, -1)) if layout.labelled else None
    pattern = None if layout.pattern is None else layout.fill(layout.pattern, True)
    count = np.full(() if placement.mesh is None else placement.n_local, n_blocks // placement.n_local, np.int32)
    return placement.put(Blocks(features, weight, label, pattern, count, placement))


def round_up(count: int) -> int:
    """Powers of two up to 16, then four steps to each doubling."""
    step = 2 ** max(0, math.ceil(math.log2(count)) - (0 if count <= 16 else 3))
    return math.ceil(count / step) * step


def _stack(pieces: Iterator[Tree], layout: Layout) -> Tree:
    """Each block goes to its place as it is made, so that the features are held only once."""
    stacks: dict[int, Array] = {}
    for slot, piece in zip(layout.slots, pieces, strict=True):
        leaves, structure = jax.tree.flatten(piece)
        for number, leaf in enumerate(leaves):
            before = stacks.get(number)
            if before is None or before.shape[-1] < leaf.shape[-1]:  # blocks of a sparse matrix differ in length
                dtype = np.dtype(np.float32) if layout.placement.single and leaf.dtype == float else leaf.dtype
                stacks[number] = _aligned_zeros((layout.capacity * layout.placement.n_local, *leaf.shape), dtype)
                if before is not None:
                    stacks[number][..., : before.shape[-1]] = before
            stacks[number][slot, ..., : leaf.shape[-1]] = leaf
    return jax.tree.unflatten(structure, stacks.values())


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """JAX takes over a buffer that starts on a 64-byte boundary, and copies any other."""
    n_bytes = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
