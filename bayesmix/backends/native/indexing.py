"""XLA's gather, scatter, dynamic slices and padding, in NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesmix.backends.native.nodes import Nodes, UnsupportedError, stop_gradient, writable
from bayesmix.runtime.numerics import Array


def _windows(
    shape: tuple[int, ...], indices: Array, sizes: Sequence[int], numbers: Any
) -> tuple[list[Array], list[Array], Array]:
    """For each axis of the operand: where each element's window starts, and its place in it. Then which fit.

    All broadcast to the shape of the gathered values. `numbers` is a gather's or a scatter's dimension numbers.
    """
    if not isinstance(indices, Nodes) and (indices != indices.astype(np.int32)).any():
        raise UnsupportedError("an index beyond 32 bits")  # which JAX may cut short
    window_axes, collapsed, indexed, batched, index_batched = numbers
    n_axes = len(window_axes) + indices.ndim - 1
    batch_axes = [axis for axis in range(n_axes) if axis not in window_axes]

    def count_along(axis: int, n: int) -> Array:
        return np.arange(n).reshape([-1 if own == axis else 1 for own in range(n_axes)])

    starts: list[Array] = [np.zeros((1,) * n_axes, int)] * len(shape)
    places, fits = list(starts), np.ones((1,) * n_axes, bool)
    sliced = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batched)]
    for axis, own in zip(sliced, window_axes, strict=True):
        places[axis] = count_along(own, sizes[axis])
    for axis, own in zip(batched, index_batched, strict=True):
        places[axis] = count_along(batch_axes[own], shape[axis])
    for number, axis in enumerate(indexed):
        start = np.reshape(
            indices[..., number], np.expand_dims(np.empty(indices.shape[:-1], bool), tuple(window_axes)).shape
        )
        start = start.settled(np.dtype(int)) if isinstance(start, Nodes) else start.astype(int)
        starts[axis] = np.minimum(np.maximum(start, 0), shape[axis] - sizes[axis])
        fits = np.logical_and(fits, starts[axis] == start)
    return starts, places, fits


def _take(x: Array, starts: list[Array], places: list[Array]) -> Array:
    """A start that depends on the data selects among the values at every start that it could be."""
    for axis, start in enumerate(starts):
        if isinstance(start, Nodes):
            taken = None
            for value in range(x.shape[axis] - places[axis].max()):
                option = _take(x, [*starts[:axis], value, *starts[axis + 1 :]], places)
                taken = option if taken is None else np.where(start == value, option, taken)
            return taken
    return x[tuple(start + place for start, place in zip(starts, places, strict=True))]


def gather(
    x: Array, indices: Array, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any, **_: Any
) -> Array:
    starts, places, fits = _windows(x.shape, indices, slice_sizes, dimension_numbers)
    taken = _take(x, starts, places)
    if mode.name == "FILL_OR_DROP":
        return np.where(fits, taken, x.dtype.type(fill_value))
    if mode.name == "CLIP" or not isinstance(taken, Nodes) or not taken.graph.differentiable:
        return taken
    return np.where(fits, taken, stop_gradient(taken))  # JAX clamps a broken promise, and drops its derivative


def dynamic_slice(x: Array, *starts: Array, slice_sizes: Any) -> Array:
    clamped = [np.minimum(np.maximum(s, 0), n - size) for s, n, size in zip(starts, x.shape, slice_sizes, strict=True)]
    return _take(x, clamped, list(np.indices(slice_sizes, sparse=True)))


def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    first = np.clip(np.array(starts, int), 0, np.subtract(x.shape, update.shape))
    result = writable(x, update)
    result[tuple(map(slice, first, first + update.shape))] = update
    return result


def scatter(combine: Any) -> Callable[..., Array]:
    """The rule for writing updates over the values, or with a ufunc `combine`, into them."""

    def rule(
        x: Array, indices: Array, updates: Array, *, dimension_numbers: Any, mode: Any, update_jaxpr: Any, **_: Any
    ) -> Array:
        if isinstance(indices, Nodes) or (combine is None and update_jaxpr is not None):
            raise UnsupportedError("writing at an index that depends on the parameters or the data")
        window_axes, collapsed, _indexed, batched, _index_batched = dimension_numbers
        lengths = (updates.shape[axis] for axis in window_axes)
        sizes = [1 if axis in (*collapsed, *batched) else next(lengths) for axis in range(x.ndim)]
        starts, places, fits = _windows(x.shape, indices, sizes, dimension_numbers)
        kept = np.broadcast_to(fits | (mode.name == "CLIP"), updates.shape)
        where = _take(np.arange(math.prod(x.shape)).reshape(x.shape), starts, places)
        where, values = np.broadcast_to(where, updates.shape)[kept], updates[kept]
        result = np.reshape(writable(x, updates), -1)
        if combine is None:
            result[where] = values
        elif not isinstance(result, Nodes):
            combine.at(result, where, values)
        else:
            while len(where):  # one update of each place at a time
                first = np.unique(where, return_index=True)[1]
                result[where[first]] = combine(result[where[first]], values[first])
                where, values = np.delete(where, first), values[np.delete(np.arange(len(where)), first)]
        return np.reshape(result, x.shape)

    return rule


def pad(x: Array, value: Array, *, padding_config: Any) -> Array:
    """A negative amount cuts off."""
    shape, source, destination = [], [], []
    for n, (before, after, between) in zip(x.shape, padding_config, strict=True):
        shape.append(before + n + max(n - 1, 0) * between + after)
        places = before + np.arange(n) * (between + 1)
        source.append(np.flatnonzero((places >= 0) & (places < shape[-1])))
        destination.append(places[source[-1]])
    result = writable(np.broadcast_to(value, shape), x)
    result[np.ix_(*destination)] = x[np.ix_(*source)]
    return result
