"""Random small JAX programs over awkward numbers, and their values and gradients by each route through the core."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg, special

from bayesmix.backends.native import core, interpreter
from bayesmix.backends.native.nodes import Graph, UnsupportedError
from bayesmix.backends.native.primitives import RULES
from bayesmix.backends.native.tiles import in_order, one_group
from bayesmix.runtime.tasks import allowance

SIZE = 3
SEEDS = np.array([1.0, 0.37, -1.9])  # unlike, so that no two slopes cancel
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, 2.5, 0.1, 0.49999999999999994, 1e-12, 30.0, -30.0]
FLOATS += [300.0, 1e10, -1e19, np.inf, -np.inf, np.nan]
INTEGERS = [0, 0, 1, 1, 2, 2, 3, -1, -2, -4, 7, 64, 300, 2**31 - 1, -(2**31), 2**40, 2**53 + 1, -(2**63), 2**63 - 1]


@jax.custom_jvp
def steeper(x):
    return jnp.sin(x)


steeper.defjvp(lambda x, t: (jnp.sin(x[0]), 3 * t[0]))


def bounded(x):
    """XLA's series run for hours on a huge argument, and LAPACK defines nothing for a matrix that is not finite."""
    return jnp.clip(x, -9, 300)


def whole(x):
    """Which entries of a failed factorisation or solve are not finite depends on the LAPACK in use."""
    return jnp.where(jnp.isfinite(x).all(), x, jnp.nan)


def matrix(a, b):
    """Its diagonal is kept clear of 0, where a pivot would be all rounding error."""
    return jnp.diag(jnp.where(abs(a) < 1e-6, -1.0, bounded(a))) + jnp.outer(bounded(b), bounded(b))


def _named(module, names):
    return {f"{module.__name__}.{name}": getattr(module, name) for name in names.split()}


def _over_all(names):
    return {name: lambda x, name=name: jnp.full(SIZE, getattr(jnp, name)(x)) for name in names.split()}


def _written(kind):
    return {
        f"at.{how}, {mode}": lambda x, i, how=how, mode=mode: getattr(x.at[i], how)(x[::-1], mode=mode)
        for how in kind.split()
        for mode in ("drop", "clip")
    }


def _cast(*dtypes):
    return {f"as {dtype}": lambda x, dtype=dtype: x.astype(dtype) for dtype in dtypes}


CASTS = _cast("int64", "int32", "int8", "uint8", "uint32", "bool", "float32", "float16", "float64")
# By the kinds of their operands: f for float64, i for int64, and a for whatever an earlier step made.
OPERATIONS = {
    "f": {
        **_named(jnp, "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh exp exp2 expm1 log"),
        **_named(jnp, "log2 log10 log1p sqrt cbrt floor ceil rint trunc isnan isinf isfinite nan_to_num signbit"),
        **_named(lax, "rsqrt round cummax cummin cumlogsumexp stop_gradient"),
        **_named(jax.nn, "softplus sigmoid log_sigmoid relu softmax log_softmax elu"),
        **_named(special, "erf erfc erfinv gammaln i0e i1e ndtr ndtri logit entr"),
        **_over_all("nanmedian median nanmax nansum var mean"),
        **{f"** {y}": lambda x, y=y: x**y for y in (0, 3, -1, -2, 0.0, 0.5, -0.5, 2.0, -3.0, 0.3)},
        "log_ndtr": lambda x: special.log_ndtr(
            jnp.where(x < -1e9, -jnp.inf, x)
        ),  # JAX's slope has no digits left there
        "digamma": lambda x: special.digamma(jnp.where(x == 0, -1.0, x)),  # at 0, JAX's versions differ
        "0 * x": lambda x: 0 * x,
        "0 / x": lambda x: 0 / x,
        "x / 3": lambda x: x / 3,
        "x / -0": lambda x: x / -0.0,
        "a mask": lambda x: x * np.array([1.0, 0.0, 1.0]),
        "a sparse product": lambda x: np.tri(SIZE) @ x,
        "logsumexp": lambda x: x - special.logsumexp(x),
        "trigamma": lambda x: special.polygamma(1, bounded(x)),
        "interp": lambda x: jnp.interp(x, np.array([-1.0, 0.5, 2.0]), np.array([3.0, 1.0, 2.0])),
        "custom_jvp": steeper,
        "written": lambda x: x.at[np.array([2, 2, 5])].add(x).at[0].mul(x[1]),
        "on the circle": lambda x: jnp.exp(1j * x),
    },
    "a": {
        **_named(jnp, "abs negative sign square sort argsort cumsum cumprod flip real"),
        **_over_all("sum prod max min argmax argmin any all"),
        **CASTS,
        "x + 1": lambda x: x + 1,
        "pad": lambda x: jnp.pad(x[1:], (1, 0)),
    },
    "ff": {
        **_named(jnp, "power arctan2 logaddexp hypot copysign fmax heaviside"),
        **_named(special, "xlogy xlog1py"),
        "betaln": lambda a, b: special.betaln(abs(bounded(a)) + 1e-9, abs(bounded(b)) + 1e-9),
        "gammainc": lambda a, b: special.gammainc(bounded(a), bounded(b)),
        "gammaincc": lambda a, b: special.gammaincc(bounded(a), bounded(b)),
        "nextafter": lambda a, b: jnp.nextafter(jnp.where(a == 0, 1.0, a), b),  # XLA has no subnormal numbers
        "complex": lax.complex,
        "betainc": lambda a, b: special.betainc(bounded(a), bounded(b), 0.3),
        "cholesky": lambda a, b: whole(jnp.linalg.cholesky(matrix(a, b)).sum(1)),
        "solve": lambda a, b: whole(jnp.linalg.solve(jnp.diag(bounded(a)) + np.tri(SIZE)[::-1], bounded(b))),
        "triangular": lambda a, b: whole(linalg.solve_triangular(matrix(a, b), bounded(b), lower=True)),
        "scan": lambda a, b: lax.scan(lambda c, x: (c * x, c + x), a[0], b)[1],
        "cond": lambda a, b: lax.cond(a[0] > 0, lambda: jnp.log(a[0]) * b, lambda: a - b),
    },
    "aa": {
        **_named(jnp, "add subtract multiply divide floor_divide mod fmod maximum minimum less equal greater_equal"),
        **_named(jnp, "logical_and logical_xor"),
        "dot": lambda a, b: jnp.full(SIZE, a @ b),
        "where": lambda a, b: jnp.where(a > b, a, b),
    },
    "ii": {
        **_named(lax, "div rem shift_left shift_right_logical shift_right_arithmetic bitwise_and bitwise_xor"),
        "lexsort": lambda a, b: jnp.lexsort((a, b)),
        "take integers": lambda a, b: jnp.take(a, b),
    },
    "fi": {
        **_written("add min"),
        **{f"get, {mode}": lambda x, i, mode=mode: x.at[i].get(mode=mode) for mode in ("fill", "clip")},
        "index": lambda x, i: x[i],
        "integer power": lambda x, i: lax.pow(x, i % 4),
        "slice": lambda x, i: jnp.resize(lax.dynamic_slice(x, i[:1], (2,)), SIZE),
        "update": lambda x, i: lax.dynamic_update_slice(x, x[:1], i[:1]),
        "switch": lambda x, i: lax.switch(i[0], [jnp.sin, jnp.negative], x),
    },
    "fff": {"clamp": lax.clamp, "clip": jnp.clip},
}
STEPS = {name: (kinds, function) for kinds, group in OPERATIONS.items() for name, function in group.items()}


def as_floats(x):
    return (jnp.real(x) + 2 * jnp.imag(x) if jnp.iscomplexobj(x) else x).astype(float)


def _as_kind(x, kind):
    if kind == "a":
        return x.astype(int) if x.dtype == bool else x
    return as_floats(x) if kind == "f" else jnp.real(x).astype(int)


def _nudged(x, nudges, name):
    """With other last bits, and other signs of zero. What is left of a cancellation has no digits at all."""
    if name.endswith(("gammaln", "betaln")):  # near their zeros, XLA's are exact to 1e-15 and not to 15 digits
        x = jnp.where(x == 0, x, x + nudges)
    cancelled = (abs(x) < 1e-15 * jnp.where(jnp.isfinite(x), abs(x), 0).max()) & (nudges != 0)
    return x * jnp.where(x == 0, jnp.where(nudges < 0, -1, 1), jnp.where(cancelled, 2, 1 + nudges))


def program(steps):
    """A function of floats x [3, 3] and integers i [2, 3]. A step is a name and the places of its operands."""

    def function(x, i, nudges=None):
        values = [*x, *i]
        for number, (name, places) in enumerate(steps):
            kinds, operation = STEPS[name]
            result = operation(*(_as_kind(values[place], kind) for place, kind in zip(places, kinds, strict=True)))
            if nudges is not None and result.dtype == float and number < len(steps) - 1:
                result = _nudged(result, nudges[number], name)
            values.append(result)
        return as_floats(values[-1])

    return function


def random_steps(rng):
    """Two to four steps, each of which reads the one before."""
    steps = []
    for number in range(rng.integers(2, 5)):
        name = rng.choice(list(STEPS))
        kinds = STEPS[name][0]
        places = [rng.integers(3, 5) if kind == "i" else rng.integers(3 if kind == "f" else 5) for kind in kinds]
        if number:
            places[rng.integers(len(places))] = 4 + number
        steps.append((str(name), [int(place) for place in places]))
    return steps


def random_points(rng, n_points):
    """From points with no awkward number to points with nothing else."""
    share = rng.choice([0.0, 0.2, 0.5, 1.0], (n_points, 1, 1))
    x, i = rng.normal(size=(n_points, 3, SIZE)), rng.integers(-2, 4, (n_points, 2, SIZE))
    x = np.where(rng.random((n_points, 1, 1)) < 0.3, abs(x), x)
    x = np.where(rng.random(x.shape) < share, rng.choice(FLOATS, x.shape), x)
    return x, np.where(rng.random(i.shape) < share, rng.choice(INTEGERS, i.shape), i)


def on_xla(function):
    """A function of points, that gives the values and then the gradient [points, 3 + 9]."""

    def both(x, i, nudges):
        value, pull_back = jax.vjp(lambda x: function(x, i, nudges), x)
        return jnp.concatenate([value, pull_back(SEEDS)[0].ravel()])

    def value_alone(x, i, nudges):
        return jnp.concatenate([function(x, i, nudges), jnp.full(x.size, jnp.nan)])

    def run(*args):
        try:
            return np.asarray(compiled[both](*args))
        except (NotImplementedError, ValueError):  # JAX has no derivative
            return np.asarray(compiled[value_alone](*args))

    options = {"xla_backend_optimization_level": 0}
    compiled = {f: jax.jit(jax.vmap(f, (0, 0, None)), compiler_options=options) for f in (both, value_alone)}
    return run


def op_by_op(function, x, i):
    """JAX's answer at one point without XLA's rewrites, which turn a product with a boolean into a selection."""
    value, pull_back = jax.vjp(lambda x: function(x, jnp.asarray(i)), x)
    return np.concatenate([value, pull_back(SEEDS)[0].ravel()])


def _at_each_point(work, x, i):
    """The result at each point that is not declined, by its number."""
    results = {}
    for number, point in enumerate(zip(x, i, strict=True)):
        try:
            results[number] = work(*point)
        except UnsupportedError:
            continue
    return results


def in_numpy(function, x, i):
    return _at_each_point(lambda *point: interpreter.call(function, *point), x, i)


def on_tape(function, x, i, stage):
    """With inputs at stage "Start" the core takes one number at a time, and at "Forward" it takes vectors."""
    graph, flat = Graph(differentiable=True), np.hstack([x.reshape(len(x), -1), i.reshape(len(x), -1)])
    inputs = [graph.inputs(stage, x[0]), graph.inputs(stage, i[0])]
    try:
        value = interpreter.call(function, *inputs)
        results = [value, *graph.gradient([value], [SEEDS], inputs[:1])]
    except UnsupportedError:
        return {}
    if stage == "Start":
        tape = core.Tape(graph.core, *map(graph.flat, (inputs, [], [], [], [], [], results, [], [])))
        found = core.evaluate(tape, one_group(np.zeros((1, 0, core.TILE_ROWS))), flat, allowance())
    else:
        tape = core.Tape(graph.core, *map(graph.flat, ([], [], inputs, results, [], [], [], [], [])))
        rows = one_group(np.ascontiguousarray(flat[in_order(len(flat))].swapaxes(1, 2)))
        found = core.tables(tape, rows, np.zeros((1, 0)), allowance())[0].T
    exact = _at_each_point(lambda *point: interpreter.audit_integers(function, *point), x, i)
    return {number: found[number].copy() for number in exact}


def _zero_meets_infinity(function, x, i):
    """Whether some product or quotient has an operand that is 0 and a result that is NaN.

    If that 0 is a constant, a tape has the limit instead. A fit finds that by comparing the tape with NumPy.
    """
    met = []

    def watched(rule):
        def run(*operands, **params):
            result = rule(*operands, **params)
            met.append(np.isnan(result).any() and any((operand == 0).any() for operand in operands))
            return result

        return run

    names = "mul", "div", "dot_general", "reduce_prod", "cumprod", "cholesky", "triangular_solve"
    with mock.patch.dict(RULES, {name: watched(RULES[name]) for name in names}):
        interpreter.call(function, x, i)
    return any(met)


def _agree(found, expected):
    """Values must be the same even where they are not finite. A gradient that JAX leaves undefined may be anything."""
    if not np.allclose(found[:SIZE], expected[:SIZE], rtol=1e-8, atol=1e-12, equal_nan=True):
        return False
    if len(found) == SIZE or not np.isfinite(expected).all():
        return True
    return np.allclose(found[SIZE:], expected[SIZE:], rtol=1e-7, atol=1e-9 * max(1, abs(expected[SIZE:]).max()))


def compare(steps, rng, n_points):
    """The share of points that each route takes, and a line for each route that differs from XLA at one of them.

    A point is passed over if XLA's own answer turns on the last bits, or the sign of a zero, between two steps.
    """
    function, (x, i) = program(steps), random_points(rng, n_points)
    xla = on_xla(function)
    expected = xla(x, i, np.zeros((len(steps), SIZE)))
    nudged = [xla(x, i, nudges) for nudges in rng.choice([-4e-15, 0, 4e-15], (20, len(steps), SIZE))]
    routes = {"NumPy": in_numpy(function, x, i), **{at: on_tape(function, x, i, at) for at in ("Start", "Forward")}}
    faults = []
    for route, results in routes.items():
        wrong = [n for n, found in results.items() if not _agree(found, expected[n])]
        wrong = [n for n in wrong if route == "NumPy" or not _zero_meets_infinity(function, x[n], i[n])]
        wrong = [n for n in wrong if all(_agree(other[n], expected[n]) for other in nudged)]
        if wrong := [n for n in wrong if not _agree(results[n], op_by_op(function, x[n], i[n]))]:
            n = wrong[0]
            point = f"x = {x[n].tolist()}, i = {i[n].tolist()}"
            faults.append(f"{steps} by {route} at {point}: {results[n].tolist()}, and XLA has {expected[n].tolist()}")
    return {route: len(results) / n_points for route, results in routes.items()}, faults


def single_steps():
    """Each operation alone, on floats and on integers where it takes both."""
    for name, (kinds, _) in STEPS.items():
        for first in (0, 3) if "a" in kinds else (0,):
            starts = {"f": 0, "i": 3 - kinds.find("i"), "a": first}
            yield [(name, [starts[kind] + place for place, kind in enumerate(kinds)])]
