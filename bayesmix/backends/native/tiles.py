"""Rows as the core reads them: each row's features as a flat list of numbers, in tiles of 64 rows."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from bayesmix.backends.native import core
from bayesmix.backends.native.nodes import Graph, Nodes, UnsupportedError
from bayesmix.density.base import Target
from bayesmix.runtime.numerics import Array, Params, Tree

TILE = core.TILE_ROWS
TRACED_ROWS = 2  # one row would be squeezed or broadcast away by some programs

_NUMBERS_AT_ONCE = 200_000  # features stay in the cache while they are rearranged
_CELLS_FOR_A_STORED_ONE = 8  # a sparse product costs about as much for each stored cell as a dense one for this many
_MAX_ZEROS, _MAX_ZEROS_IN_ROW = 10_000_000, 1024  # these cost less than compiling does


class FeatureLeaf(NamedTuple):
    """One array of the features. Along `axis`, it holds all the rows once for each of some measurements."""

    shape: tuple[int, ...]  # for one row
    dtype: np.dtype
    axis: int

    def by_row(self, values: Array) -> Array:
        """[numbers, rows]."""
        values = np.moveaxis(values, self.axis, -1)
        return values.reshape(math.prod(self.shape), -1 if values.size else 0)

    def inputs(self, graph: Graph) -> tuple[Nodes, Nodes]:
        """New inputs in the order of `by_row`, and the same as this array for TRACED_ROWS equal rows."""
        flat = graph.inputs("Forward", np.moveaxis(np.empty(self.shape, self.dtype), self.axis, -1))
        return flat, Nodes(graph, np.moveaxis(flat.ids.repeat(TRACED_ROWS, -1), -1, self.axis), self.dtype)


class FeatureForm(NamedTuple):
    """Where the rows lie in what `Target.features` returns."""

    structure: Any
    leaves: tuple[FeatureLeaf, ...]

    @classmethod
    def of(cls, target: Target, fields: Params, gaps: bool) -> "FeatureForm":
        """The row axis of each array is the one that grows with the rows."""
        n_rows = next(iter(fields.values())).shape[0]
        picks = np.array([0, n_rows - 1, n_rows // 2])
        (two, structure), (three, _) = (
            jax.tree.flatten(target.features(_dense(fields, picks[:n]), gaps)) for n in (2, 3)
        )
        leaves = []
        for fewer, more in zip(map(np.asarray, two), map(np.asarray, three), strict=True):
            axes = np.flatnonzero(np.subtract(more.shape, fewer.shape))
            if len(axes) != 1 or 3 * fewer.size != 2 * more.size:
                raise UnsupportedError("features without one axis for the rows")
            shape = tuple(size // 2 if axis == axes[0] else size for axis, size in enumerate(fewer.shape))
            leaves.append(leaf := FeatureLeaf(shape, fewer.dtype, int(axes[0])))
            if not np.allclose(leaf.by_row(fewer), leaf.by_row(more)[:, :2], 1e-9, 1e-9, equal_nan=True):
                raise UnsupportedError("features in which the rows don't come last")
        return cls(structure, tuple(leaves))

    @property
    def size(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in self.leaves)

    def inputs(self, graph: Graph) -> tuple[list[Nodes], Tree]:
        """One row's features as new inputs, and the same as `Target.log_joint` takes them."""
        flat, arrays = zip(*(leaf.inputs(graph) for leaf in self.leaves), strict=True)
        return list(flat), jax.tree.unflatten(self.structure, arrays)

    def tiles(self, target: Target, fields: Params, gaps: bool, source: Array) -> Array:
        """[tiles, features, TILE] of the rows at `source` [tiles, TILE]."""
        tiles = aligned((len(source), self.size, TILE))
        step = max(1, _NUMBERS_AT_ONCE // (TILE * self.size))
        for first in range(0, len(source), step):
            rows, start = source[first : first + step].ravel(), 0
            features = target.features(_dense(fields, rows), gaps)
            for leaf, values in zip(self.leaves, jax.tree.leaves(features), strict=True):
                by_tile = leaf.by_row(np.asarray(values)).reshape(-1, len(rows) // TILE, TILE).swapaxes(0, 1)
                tiles[first : first + step, start : (start := start + by_tile.shape[1])] = by_tile
        return tiles


def _dense(fields: Params, rows: Array) -> Params:
    return {name: own[rows].toarray() if sparse.issparse(own) else own[rows] for name, own in fields.items()}


def require_worth_filling(fields: Params) -> None:
    """Tiles hold a sparse matrix with its zeros written out. Beyond a point, XLA's sparse product is quicker."""
    for own in filter(sparse.issparse, fields.values()):
        excess = math.prod(own.shape) - _CELLS_FOR_A_STORED_ONE * own.nnz
        if excess > min(_MAX_ZEROS, _MAX_ZEROS_IN_ROW * own.shape[0]):
            raise core.TooLong("a large sparse matrix")


def aligned(shape: tuple[int, ...]) -> Array:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    buffer = np.empty(math.prod(shape) + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def in_order(n_rows: int) -> Array:
    """[tiles, TILE]: the rows in order, padded with the last."""
    return np.minimum(np.arange(-(-n_rows // TILE) * TILE), n_rows - 1).reshape(-1, TILE)


def one_group(tiles: Array, label: Array | None = None) -> Any:
    """The core's rows, where only their tables are wanted."""
    label = np.zeros((0, TILE)) if label is None else label.astype(float)
    return core.Rows(tiles, np.ones((len(tiles), TILE)), label, np.zeros(len(tiles), np.uint32), np.zeros((1, 0)))
