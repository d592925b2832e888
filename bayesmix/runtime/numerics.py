"""Array helpers and type names that every layer shares.

Shapes in docstrings use N rows, B rows in a block, D columns, K components, S draws and
P unconstrained parameters.
"""

import math
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# In a formula that JAX may trace. Its uses are checked as an array's, and a tracer or a plain number may be given.
Tensor: TypeAlias = Array | Any
Matrix: TypeAlias = Any  # cells [N, D], as an array or one of SciPy's sparse ones, which have no types
Tree: TypeAlias = Any  # arrays nested as a family chooses
Params: TypeAlias = dict[str, Any]  # arrays by name, traced or not

LOG_TWO_PI = math.log(2 * math.pi)


class Node:
    """An immutable object that compiled functions take as an argument.

    Attributes named in `traced` hold arrays, so new values reuse the compiled code. The others
    decide the code's structure and must be hashable.
    """

    traced: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        import jax  # here, so that a table can be read and refused without waiting for it

        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        state = vars(self)
        names = tuple(name for name in self.traced if name in state)
        static = tuple(sorted(item for item in state.items() if item[0] not in names))
        return [state[name] for name in names], (names, static)

    @classmethod
    def _unflatten(cls, structure: tuple[Any, ...], children: Any) -> Self:
        names, static = structure
        node = object.__new__(cls)
        vars(node).update(static, **dict(zip(names, children, strict=True)))
        return node

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes set anew."""
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node


def log_normalise(table: Array, axis: int) -> tuple[Array, Array]:
    """The softmax of `table` along `axis` and its logsumexp, for one round of exponentials."""
    largest = table.max(axis, keepdims=True)
    softmax = table - largest
    np.exp(softmax, out=softmax)
    total = softmax.sum(axis, keepdims=True)
    softmax /= total
    return softmax, np.squeeze(largest + np.log(total), axis)


def standardise(values: Array) -> Array:
    """Centre and scale each column of [N, D], with zero for gaps and constant columns."""
    observed = ~np.isnan(values)
    count = np.maximum(observed.sum(0), 1)
    centred = np.where(observed, values - np.nansum(values, 0) / count, 0.0)
    sd = np.sqrt((centred**2).sum(0) / count)
    return centred / np.where(sd > 0, sd, 1.0)


def interval_ends(prob: float) -> list[float]:
    """The quantiles that bound a central interval of mass `prob`."""
    return [(1 - prob) / 2, (1 + prob) / 2]
