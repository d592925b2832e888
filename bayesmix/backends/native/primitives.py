"""JAX's primitives in NumPy, for numbers and for `Nodes`. A rule takes the operands and the primitive's parameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesmix.backends.native import indexing, linalg, random
from bayesmix.backends.native.nodes import Nodes, UnsupportedError, graph_of, stop_gradient
from bayesmix.backends.native.special import polynomial
from bayesmix.runtime.numerics import Array

Rule = Callable[..., Any]

_MAX_UNROLLED_POWER = 16


def _convert(x: Array, *, new_dtype: Any, **_: Any) -> Array:
    if not isinstance(x, Nodes) or new_dtype.kind == "f":
        return x
    if new_dtype.kind == "b":
        return x != 0
    return np.trunc(x) if x.dtype.kind == "f" else x


def _divide(a: Array, b: Array) -> Array:
    """Integers are divided toward zero."""
    if a.dtype.kind not in "iu":
        return a / b
    whole = a - np.fmod(a, b)
    return np.rint(whole / b) if isinstance(whole, Nodes) else whole // b


def _integer_power(x: Array, *, y: int) -> Array:
    if y <= 0:
        return 1 / _integer_power(x, y=-y) if y else np.ones(x.shape)
    if y == 1:
        return x
    root = _integer_power(x, y=y // 2)
    return root * root * x if y % 2 else root * root


def _power(x: Array, y: Array) -> Array:
    """The usual exponents need no call to `pow` for each row."""
    if isinstance(x, Nodes) and not isinstance(y, Nodes) and y.size and (y == (exponent := y.flat[0])).all():
        if abs(exponent) == 0.5:
            return np.sqrt(x) if exponent > 0 else 1 / np.sqrt(x)
        if exponent % 1 == 0 and abs(exponent) <= _MAX_UNROLLED_POWER:
            return _integer_power(x, y=int(exponent))
    return np.power(x, y)


def _select(which: Array, *cases: Array) -> Array:
    if which.dtype.kind == "b":
        return np.where(which, cases[-1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = np.where(which == number, case, chosen)
    return chosen


def _logical(of_truths: Any, of_bits: Any) -> Rule:
    return lambda *operands: (of_truths if operands[0].dtype.kind == "b" else of_bits)(*operands)


def _round(x: Array, *, rounding_method: Any) -> Array:
    return np.rint(x) if rounding_method.name == "TO_NEAREST_EVEN" else np.sign(x) * np.floor(abs(x) + 0.5)


def _broadcast(x: Array, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(np.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: Array, *, new_sizes: tuple[int, ...], dimensions: Any, **_: Any) -> Array:
    return np.reshape(x if dimensions is None else np.transpose(x, dimensions), new_sizes)


def _split(x: Array, *, sizes: tuple[int, ...], axis: int) -> list[Array]:
    ends = np.cumsum(sizes)
    return [x[(slice(None),) * axis + (slice(end - size, end),)] for size, end in zip(sizes, ends, strict=True)]


def _dot_general(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    """A stack of matrix products, once the axes are in the order batch, free, contracted."""

    def as_matrices(x: Array, contracted: Any, batch: Any) -> tuple[Array, list[int], list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        shapes = [[x.shape[axis] for axis in axes] for axes in (batch, free, contracted)]
        matrices = np.reshape(np.transpose(x, [*batch, *free, *contracted]), list(map(math.prod, shapes)))
        return matrices, shapes[0], shapes[1]

    (left, batch, rows), (right, _batch, columns) = map(as_matrices, (a, b), *dimension_numbers)
    return np.reshape(left @ np.swapaxes(right, 1, 2), batch + rows + columns)


def _reduction(ufunc: Any, empty: float | None = None) -> Rule:
    def rule(x: Array, *, axes: tuple[int, ...], **_: Any) -> Array:
        initial = {} if empty is None or math.prod(x.shape) else {"initial": empty}
        return ufunc.reduce(x, axis=tuple(axes), **initial)

    return rule


def _cumulative(ufunc: Any) -> Rule:
    def rule(x: Array, *, axis: int, reverse: bool) -> Array:
        return (
            np.flip(ufunc.accumulate(np.flip(x, axis), axis=axis), axis) if reverse else ufunc.accumulate(x, axis=axis)
        )

    return rule


def _first_extreme(of_numbers: Any, beats: Any) -> Rule:
    def rule(x: Array, *, axes: tuple[int], **_: Any) -> Array:
        if graph_of(x) is None:
            return of_numbers(x, *axes)
        best, *others = np.moveaxis(x, *axes, 0)
        place = np.zeros(best.shape)
        for number, other in enumerate(others, 1):
            better = np.logical_or(beats(other, best), (other != other) > (best != best))  # the first NaN wins
            best, place = np.where(better, other, best), np.where(better, number, place)
        return place

    return rule


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    if graph_of(*operands) is None:
        order = np.lexsort(operands[:num_keys][::-1], axis=dimension)
        return [np.take_along_axis(operand, order, dimension) for operand in operands]
    if num_keys > 1:
        raise UnsupportedError("sorting by several keys")
    # A bubble sort, whose comparisons don't depend on the values.
    columns = [list(np.moveaxis(operand, dimension, 0)) for operand in operands]
    for end in range(len(columns[0]) - 1, 0, -1):
        for i in range(end):
            swap = columns[0][i] > columns[0][i + 1]
            for own in columns:
                own[i], own[i + 1] = np.where(swap, own[i + 1], own[i]), np.where(swap, own[i], own[i + 1])
    return [np.stack(own, dimension) for own in columns]


def _bitcast(x: Array, *, new_dtype: Any) -> Array:
    x = np.asarray(x, order="C")
    if x.itemsize > new_dtype.itemsize:
        return x[..., None].view(new_dtype)
    return x.view(new_dtype)[..., 0] if x.itemsize < new_dtype.itemsize else x.view(new_dtype)


def _platform(*, platforms: tuple[Any, ...]) -> int:
    return next(number for number, names in enumerate(platforms) if names is None or "cpu" in names)


# The parameters of these say nothing about their values.
_PLAIN: dict[str, Rule] = {
    "abs": np.absolute,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "add": np.add,
    "add_any": np.add,
    "and": _logical(np.logical_and, np.bitwise_and),
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "bessel_i0e": special.i0e,
    "bessel_i1e": special.i1e,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "ceil": np.ceil,
    "cholesky": linalg.cholesky,
    "clamp": lambda low, x, high: np.where(x < low, low, np.where(x > high, high, x)),
    "copy": lambda x: x,
    "cos": np.cos,
    "cosh": np.cosh,
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2.0)),
    "digamma": special.digamma,
    "div": _divide,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "eq": np.equal,
    "eq_to": lambda a, b: np.logical_or(a == b, np.logical_and(a != a, b != b)),
    "erf": special.erf,
    "erf_inv": special.erfinv,
    "erfc": special.erfc,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "floor": np.floor,
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "ge": np.greater_equal,
    "gt": np.greater,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "le_to": lambda a, b: np.logical_or(a <= b, b != b),
    "lgamma": special.gammaln,
    "log": np.log,
    "log1p": np.log1p,
    "log2": lambda x: np.log(x) / math.log(2),
    "logistic": special.expit,
    "lt": np.less,
    "lt_to": lambda a, b: np.logical_or(a < b, np.logical_and(b != b, a == a)),
    "lu": linalg.lu,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "name": lambda x: x,
    "ne": np.not_equal,
    "neg": np.negative,
    "nextafter": np.nextafter,
    "not": _logical(np.logical_not, np.invert),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "optimization_barrier": lambda *values: values,
    "or": _logical(np.logical_or, np.bitwise_or),
    "polygamma": special.polygamma,
    "polynomial": polynomial,
    "pow": _power,
    "regularized_incomplete_beta": special.betainc,
    "rem": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": _select,
    "sharding_constraint": lambda x: x,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "shift_right_logical": lambda x, n: np.asarray(x).view(f"u{x.dtype.itemsize}") >> np.asarray(n, np.uint8),
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2.0)),
    "sqrt": np.sqrt,
    "square": lambda x: x * x,
    "stage": lambda x: x,
    "stop_gradient": stop_gradient,
    "sub": np.subtract,
    "tan": np.tan,
    "tanh": np.tanh,
    "xor": _logical(np.not_equal, np.bitwise_xor),
}


def _without_parameters(rule: Rule) -> Rule:
    return lambda *operands, **_: rule(*operands)


RULES: dict[str, Rule] = {
    **{name: _without_parameters(rule) for name, rule in _PLAIN.items()},
    **random.RULES,
    "argmax": _first_extreme(np.argmax, np.greater),
    "argmin": _first_extreme(np.argmin, np.less),
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "convert_element_type": _convert,
    "cumlogsumexp": _cumulative(np.logaddexp),
    "cummax": _cumulative(np.maximum),
    "cummin": _cumulative(np.minimum),
    "cumprod": _cumulative(np.multiply),
    "cumsum": _cumulative(np.add),
    "device_put": lambda *values, **_: values,
    "dot_general": _dot_general,
    "dynamic_slice": indexing.dynamic_slice,
    "empty": lambda *, shape, **_: np.zeros(shape),
    "gather": indexing.gather,
    "integer_pow": _integer_power,
    "iota": lambda *, shape, dimension, **_: np.indices(shape, sparse=True)[dimension],
    "pad": indexing.pad,
    "platform_index": _platform,
    "psum": lambda *values, axes, **_: [np.add.reduce(value, axis=tuple(axes)) for value in values],
    "reduce_and": _reduction(np.logical_and),
    "reduce_max": _reduction(np.maximum, -np.inf),
    "reduce_min": _reduction(np.minimum, np.inf),
    "reduce_or": _reduction(np.logical_or),
    "reduce_prod": _reduction(np.multiply),
    "reduce_sum": _reduction(np.add),
    "reshape": _reshape,
    "rev": lambda x, *, dimensions: np.flip(x, tuple(dimensions)),
    "round": _round,
    "scatter": indexing.scatter(None),
    "scatter-add": indexing.scatter(np.add),
    "scatter-max": indexing.scatter(np.maximum),
    "scatter-min": indexing.scatter(np.minimum),
    "scatter-mul": indexing.scatter(np.multiply),
    "scatter-sub": indexing.scatter(np.subtract),
    "slice": lambda x, *, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "sort": _sort,
    "split": _split,
    "squeeze": lambda x, *, dimensions: np.squeeze(x, tuple(dimensions)),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "tile": lambda x, *, reps: np.tile(x, reps),
    "transpose": lambda x, *, permutation: np.transpose(x, permutation),
    "triangular_solve": linalg.triangular_solve,
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
}
