"""JAX's primitives in NumPy, for numbers and for `Nodes`. A rule takes the operands and the primitive's parameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesmix.backends.native import indexing, linalg, random
from bayesmix.backends.native.nodes import Nodes, UnsupportedError, cast, graph_of, stop_gradient, with_slope
from bayesmix.backends.native.special import polynomial
from bayesmix.runtime.numerics import Tensor

Rule = Callable[..., Any]

_MAX_UNROLLED_POWER = 16
_POSITIVE = 0, np.inf


def _convert(x: Tensor, *, new_dtype: Any, **_: Any) -> Tensor:
    if not isinstance(x, Nodes):
        return cast(x, new_dtype)
    if new_dtype.kind == "b":
        return x != 0
    if x.dtype.kind != "f" or new_dtype.kind == "f":
        return x
    ends = np.iinfo(new_dtype)
    return np.trunc(np.where(x == x, np.minimum(np.maximum(x, ends.min), ends.max), 0.0))


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers are divided toward zero, and by zero they give all bits set."""
    if a.dtype.kind == "f":
        return a / b
    divisor = np.where(b == 0, b.dtype.type(1), b)
    whole = a - np.fmod(a, divisor)
    return np.where(b == 0, ~b.dtype.type(0), np.rint(whole / divisor) if graph_of(a, b) else whole // divisor)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    return np.fmod(a, b) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b))


def _integer_power(x: Tensor, *, y: int) -> Tensor:
    if y < 0:
        return with_slope(lambda x: 1 / _integer_power(x, y=-y), lambda x, value: y * value / x, x)
    if y < 2:
        return x if y else np.ones(x.shape, x.dtype)
    root = _integer_power(x, y=y // 2)
    return root * root * x if y % 2 else root * root


def _power(x: Tensor, y: Tensor) -> Tensor:
    """The usual exponents need no call to `pow` for each row."""
    if x.dtype.kind != "f":
        raise UnsupportedError("a base that is an integer")
    if not isinstance(y, Nodes) and y.size and (y == (exponent := y.flat[0])).all():
        if abs(exponent) == 0.5:
            return with_slope(
                lambda x: _integer_power(abs(np.sqrt(np.where(x == -np.inf, np.inf, x))), y=int(2 * exponent)),
                lambda x, value: 0.5 / value if exponent > 0 else -0.5 * value * value * value,
                x,
            )
        if exponent % 1 == 0 and abs(exponent) <= _MAX_UNROLLED_POWER:
            return _integer_power(x, y=int(exponent))
    # To the integer power 0, even 0 has a slope of 0.
    return np.power(x if y.dtype.kind == "f" else np.where(y == 0, 1.0, x), y)


def _arctan2(a: Tensor, b: Tensor) -> Tensor:
    """The angle of a point at infinity has no slope."""
    if graph_of(a, b):
        finite = np.isfinite(abs(a) + abs(b))
        a, b = (np.where(finite, side, stop_gradient(side)) for side in (a, b))
    return np.arctan2(a, b)


def _clamp(low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    """On a bound, neither side has a derivative."""
    value, graph = np.minimum(np.maximum(low, x), high), graph_of(low, x, high)
    if not (graph and graph.differentiable):
        return value
    between, below = np.logical_and(low < x, x < high), np.logical_and(x < low, low < high)
    sides = (between, x), (below, low), (high < x, high)
    inside, at_low, at_high = (np.where(holds, side, 0.0) for holds, side in sides)
    return graph.override(value, inside + at_low + at_high)


def _shift(shift: Any, kind: str) -> Rule:
    """The bits are read as this kind of integer. A negative count is a huge one."""

    def rule(x: Tensor, count: Tensor) -> Tensor:
        size = x.dtype.itemsize
        count = np.minimum(count.astype(f"u{size}"), 8 * size)
        return shift(x.astype(f"{kind}{size}"), count.astype(f"{kind}{size}"))

    return rule


def _inside(function: Rule, *domain: tuple[float, float]) -> Rule:
    """SciPy's function, for operands in these open intervals. At their ends and beyond, XLA has other conventions."""

    def rule(*operands: Tensor) -> Tensor:
        if not all(((low < x) & (x < high)).all() for x, (low, high) in zip(operands, domain, strict=True)):
            raise UnsupportedError("an argument at or beyond the edge of its domain")
        return function(*operands)

    return rule


def _at_poles(function: Rule, value: float) -> Rule:
    """A function of the gamma family, with XLA's value at 0, -1, ... and -inf. The core's has that already."""
    return lambda x: function(x) if graph_of(x) else np.where((x <= 0) & (x == np.floor(x)), value, function(x))


def _select(which: Tensor, *cases: Tensor) -> Tensor:
    if which.dtype.kind == "b":
        return np.where(which, cases[-1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = np.where(which == number, case, chosen)
    return chosen


def _logical(of_truths: Any, of_bits: Any) -> Rule:
    return lambda *operands: (of_truths if operands[0].dtype.kind == "b" else of_bits)(*operands)


def _round(x: Tensor, *, rounding_method: Any) -> Tensor:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return np.rint(x)
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _broadcast(x: Tensor, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: Any) -> Tensor:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(np.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: Tensor, *, new_sizes: tuple[int, ...], dimensions: Any, **_: Any) -> Tensor:
    return np.reshape(x if dimensions is None else np.transpose(x, dimensions), new_sizes)


def _split(x: Tensor, *, sizes: tuple[int, ...], axis: int) -> list[Tensor]:
    ends = np.cumsum(sizes)
    return [x[(slice(None),) * axis + (slice(end - size, end),)] for size, end in zip(sizes, ends, strict=True)]


def _dot_general(a: Tensor, b: Tensor, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Tensor:
    """A stack of matrix products, once the axes are in the order batch, free, contracted."""
    dtype = np.dtype(preferred_element_type or a.dtype)  # JAX leaves it to the product to widen its operands
    if dtype.kind == "b" or not all(np.can_cast(x.dtype, dtype) for x in (a, b)):
        raise UnsupportedError(f"a result of {dtype}")
    a, b = (x if isinstance(x, Nodes) else x.astype(dtype, copy=False) for x in (a, b))

    def as_matrices(x: Tensor, contracted: Any, batch: Any) -> tuple[Tensor, list[int], list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        shapes = [[x.shape[axis] for axis in axes] for axes in (batch, free, contracted)]
        matrices = np.reshape(np.transpose(x, [*batch, *free, *contracted]), list(map(math.prod, shapes)))
        return matrices, shapes[0], shapes[1]

    (left, batch, rows), (right, _batch, columns) = map(as_matrices, (a, b), *dimension_numbers)
    return np.reshape(left @ np.swapaxes(right, 1, 2), batch + rows + columns)


def _reduction(ufunc: Any, empty: float | None = None) -> Rule:
    def rule(x: Tensor, *, axes: tuple[int, ...], **_: Any) -> Tensor:
        initial = {} if empty is None or math.prod(x.shape) else {"initial": cast(np.array(empty), x.dtype)[()]}
        return ufunc.reduce(x, axis=tuple(axes), **initial)

    return rule


def _cumulative(ufunc: Any) -> Rule:
    def rule(x: Tensor, *, axis: int, reverse: bool) -> Tensor:
        return (
            np.flip(ufunc.accumulate(np.flip(x, axis), axis=axis), axis) if reverse else ufunc.accumulate(x, axis=axis)
        )

    return rule


def _first_extreme(of_numbers: Any, beats: Any) -> Rule:
    def rule(x: Tensor, *, axes: tuple[int], **_: Any) -> Tensor:
        if graph_of(x) is None:
            return of_numbers(x, *axes)
        best, *others = np.moveaxis(x, *axes, 0)
        place = np.zeros(best.shape)
        for number, other in enumerate(others, 1):
            better = np.logical_or(beats(other, best), (other != other) > (best != best))  # the first NaN wins
            best, place = np.where(better, other, best), np.where(better, number, place)
        return place

    return rule


def _at_most(a: Tensor, b: Tensor) -> Tensor:
    """In the order of sorting, where NaN comes last."""
    return np.logical_or(a <= b, b != b)


def _sort(*operands: Tensor, dimension: int, num_keys: int, **_: Any) -> list[Tensor]:
    if graph_of(*operands) is None:
        order = np.lexsort(operands[:num_keys][::-1], axis=dimension)
        return [np.take_along_axis(operand, order, dimension) for operand in operands]
    if num_keys > 1:
        raise UnsupportedError("sorting by several keys")
    # A bubble sort, whose comparisons don't depend on the values.
    columns = [list(np.moveaxis(operand, dimension, 0)) for operand in operands]
    for end in range(len(columns[0]) - 1, 0, -1):
        for i in range(end):
            swap = np.logical_not(_at_most(columns[0][i], columns[0][i + 1]))
            for own in columns:
                own[i], own[i + 1] = np.where(swap, own[i + 1], own[i]), np.where(swap, own[i], own[i + 1])
    return [np.stack(own, dimension) for own in columns]


def _bitcast(x: Tensor, *, new_dtype: Any) -> Tensor:
    x = np.asarray(x, order="C")
    if x.itemsize > new_dtype.itemsize:
        return x[..., None].view(new_dtype)
    return x.view(new_dtype)[..., 0] if x.itemsize < new_dtype.itemsize else x.view(new_dtype)


def _platform(*, platforms: tuple[Any, ...]) -> int:
    return next(number for number, names in enumerate(platforms) if names is None or "cpu" in names)


# These read no parameters.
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
    "atan2": _arctan2,
    "atanh": np.arctanh,
    "bessel_i0e": special.i0e,
    "bessel_i1e": special.i1e,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "cholesky": linalg.cholesky,
    "clamp": _clamp,
    "copy": lambda x: x,
    "cos": np.cos,
    "cosh": np.cosh,
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2.0)),
    "digamma": _at_poles(special.digamma, np.nan),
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
    "igamma": _inside(special.gammainc, _POSITIVE, _POSITIVE),
    "igammac": _inside(special.gammaincc, _POSITIVE, _POSITIVE),
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "le_to": _at_most,
    "lgamma": _at_poles(special.gammaln, np.inf),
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
    "polygamma": _inside(special.polygamma, (-1, np.inf), _POSITIVE),
    "polynomial": polynomial,
    "pow": _power,
    "regularized_incomplete_beta": _inside(special.betainc, _POSITIVE, _POSITIVE, (0, 1)),
    "rem": _remainder,
    "rsqrt": lambda x: with_slope(lambda x: 1 / np.sqrt(x), lambda x, value: -0.5 * value / x, x),
    "select_n": _select,
    "sharding_constraint": lambda x: x,
    "shift_left": _shift(np.left_shift, "u"),
    "shift_right_arithmetic": _shift(np.right_shift, "i"),
    "shift_right_logical": _shift(np.right_shift, "u"),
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
