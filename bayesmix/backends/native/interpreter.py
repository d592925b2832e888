"""Running a JAX function without XLA: JAX traces it, and each equation goes to its rule in NumPy."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core as jax_core

from bayesmix.backends.native.allowed import require_allowed, require_exact_integers
from bayesmix.backends.native.nodes import Nodes, UnsupportedError, graph_of, stop_gradient
from bayesmix.backends.native.primitives import RULES
from bayesmix.backends.native.random import variates
from bayesmix.backends.native.special import BY_NAME
from bayesmix.backends.tracing import MAX_TRACES, quick_tracing
from bayesmix.runtime import tracing
from bayesmix.runtime.numerics import Tensor, Tree

_MAX_MAPPED_IN_TURN = 8
_KEY = np.dtype(np.uint64)
_JAX_FUNCTION = re.compile(r"_?(\w+) at .*\bjax[/\\]_src\b")


class _Traced(NamedTuple):
    jaxpr: Any
    results: Any  # the tree's structure


class _Body(NamedTuple):
    """As much of a closed jaxpr as running it takes."""

    constvars: Any
    invars: Any
    eqns: Any
    outvars: Any
    consts: Any


class _Mode(NamedTuple):
    follow: bool = True  # custom derivatives count. Inside one, they are already taken care of.
    audit: bool = False  # integers must stay where a tape holds them exactly
    sampling: bool = False  # inside JAX's Poisson sampler, which some versions run in float32


def call(function: Callable[..., Tree], *args: Tree) -> Tree:
    """`function(*args)`, where arrays may be `Nodes`. It is traced once for each structure of its arguments."""
    traced, leaves = _traced_on(function, args)
    with np.errstate(all="ignore"):
        return jax.tree.unflatten(traced.results, _run(traced.jaxpr, leaves, _Mode()))


def audit_integers(function: Callable[..., Tree], *args: Tree) -> None:
    """Decline if a tape of `function` would get an integer wrong at these numbers. Only what that takes is run."""
    traced, leaves = _traced_on(function, args)
    with np.errstate(all="ignore"):
        _run(_integer_part(traced.jaxpr), leaves, _Mode(audit=True))


def uses_only(primitives: frozenset[str], function: Callable[..., Tree], *args: Tree) -> bool:
    """Whether `function` needs no other primitives than these."""

    def plain(jaxpr: Any) -> bool:
        steps = _needed(getattr(jaxpr, "jaxpr", jaxpr))
        bodies = (body for step in steps for body in jax_core.jaxprs_in_params(step.params))
        return all(step.primitive.name in primitives for step in steps) and all(map(plain, bodies))

    return plain(_traced_on(function, args)[0].jaxpr)


@functools.lru_cache(MAX_TRACES)
def _integer_part(closed: Any) -> Any:
    def counts(equation: Any) -> bool:
        inner = (step for body in jax_core.jaxprs_in_params(equation.params) for step in body.eqns)
        reads_integers = any(str(variable.aval.dtype).startswith(("int", "uint")) for variable in equation.invars)
        return reads_integers or any(map(counts, inner))

    results = [variable for equation in _needed(closed.jaxpr) if counts(equation) for variable in equation.outvars]
    return _Body(closed.jaxpr.constvars, closed.jaxpr.invars, closed.jaxpr.eqns, results, closed.consts)


def _traced_on(function: Callable[..., Tree], args: Tree) -> tuple[_Traced, list[Tensor]]:
    leaves, structure = jax.tree.flatten(args)
    leaves = [leaf if isinstance(leaf, Nodes) else np.asarray(leaf) for leaf in leaves]
    with tracing:
        return _trace(function, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)), leaves


@functools.lru_cache(MAX_TRACES)
def _trace(function: Callable[..., Tree], structure: Any, types: tuple[Any, ...]) -> _Traced:
    results = []

    def flat(*leaves: Tensor) -> list[Tensor]:
        values, own = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        results.append(own)
        return values

    return _Traced(_jaxpr(flat, types), results[0])


def _jaxpr(function: Callable[..., Any], types: Any) -> Any:
    with quick_tracing():
        return jax.make_jaxpr(function)(*itertools.starmap(jax.ShapeDtypeStruct, types))


def _typed(value: Any, aval: Any) -> Tensor:
    """Rules may leave broadcasting and the conversion of their results to this."""
    dtype = aval.dtype if isinstance(aval.dtype, np.dtype) else _KEY
    value = value.settled(dtype) if isinstance(value, Nodes) else np.asarray(value).astype(dtype, copy=False)
    return value if value.shape == aval.shape else np.broadcast_to(value, aval.shape)


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on."""
    live, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not live.isdisjoint(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def _run(closed: Any, args: Sequence[Tensor], mode: _Mode) -> list[Tensor]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    if any(not isinstance(variable.aval.dtype, np.dtype) for variable in jaxpr.constvars):
        raise UnsupportedError("a random key made outside the function")
    values = {variable: _typed(own, variable.aval) for variable, own in zip(jaxpr.constvars, constants, strict=True)}
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(variable: Any) -> Tensor:
        return _typed(variable.val, variable.aval) if isinstance(variable, jax_core.Literal) else values[variable]

    for equation in _needed(jaxpr):
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name in _NESTED:
            results = _by_name(equation, operands) or _NESTED[name](equation, operands, mode)
        else:
            results = _by_rule(equation, operands, mode)
        results = [_typed(result, variable.aval) for variable, result in zip(equation.outvars, results, strict=True)]
        if mode.audit:
            require_exact_integers(equation, operands, results)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _by_rule(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    require_allowed(equation, on_tape=graph_of(*operands) is not None, sampling=mode.sampling)
    try:
        results = RULES[equation.primitive.name](*operands, **equation.params)
    except UnsupportedError as error:
        raise UnsupportedError(f"{equation.primitive.name}, with {error}") from None
    return list(results) if isinstance(results, list | tuple) else [results]


def _by_name(equation: Any, operands: list[Tensor]) -> list[Tensor] | None:
    """The results of a call to one of JAX's functions, if we have our own version of it."""
    body = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
    source = getattr(getattr(body, "jaxpr", body), "debug_info", None)
    if not source or not (found := _JAX_FUNCTION.match(source.func_src_info)) or len(equation.outvars) != 1:
        return None
    if equation.outvars[0].aval.dtype != float:
        return None
    if found[1] in BY_NAME:
        return [BY_NAME[found[1]](*operands)] if _agrees(body, found[1]) else None
    drawn = variates(found[1], operands, equation.outvars[0].aval.shape)
    return None if drawn is None else [drawn]


@functools.lru_cache(MAX_TRACES)
def _agrees(body: Any, name: str) -> bool:
    """A function keeps its name under vmap and grad, which may reorder its axes or change it, so try both."""
    rng = np.random.default_rng(0)
    trial = [_typed(rng.uniform(0.1, 0.9, own.aval.shape), own.aval) for own in getattr(body, "jaxpr", body).invars]
    try:
        return np.allclose(BY_NAME[name](*trial), _run(body, trial, _Mode(follow=False))[0], 1e-6, 1e-6)
    except (TypeError, ValueError, UnsupportedError):  # other operands, or ones that don't line up
        return False


def _take(values: Sequence[Tensor], *counts: int) -> list[list[Tensor]]:
    """Lists of these lengths, and then the rest."""
    remaining = iter(values)
    return [*(list(itertools.islice(remaining, count)) for count in counts), list(remaining)]


def _inline(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    mode = mode._replace(sampling=True) if equation.params.get("name") == "_poisson" else mode
    return _run(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands, mode)


def _scan(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    params = equation.params
    if "ft_in" in params:
        n_constants, n_carried, _ = (len(list(part)) for part in params["ft_in"].update(operands).unpack())
    else:
        n_constants, n_carried = params["num_consts"], params["num_carry"]
    is_map = not n_carried and len(operands) > n_constants
    if is_map and params["length"] > _MAX_MAPPED_IN_TURN and not graph_of(*operands):
        return _run(_vectorised(params["jaxpr"], n_constants, tuple(_types_of(equation))), operands, mode)
    constants, carried, sequences = _take(operands, n_constants, n_carried)
    order, steps = slice(None, None, -1 if params["reverse"] else 1), []
    for i in range(params["length"])[order]:
        results = _run(params["jaxpr"], [*constants, *carried, *(own[i, ...] for own in sequences)], mode)
        carried, outputs = _take(results, n_carried)
        steps.append(outputs)
    empty = [np.zeros(variable.aval.shape) for variable in equation.outvars[n_carried:]]
    return [*carried, *(map(np.stack, zip(*steps[order], strict=True)) if steps else empty)]


@functools.lru_cache(MAX_TRACES)
def _vectorised(body: Any, n_constants: int, types: tuple[Any, ...]) -> Any:
    """A scan that carries nothing is a map. NumPyro draws binomials so, and one at a time they take minutes here."""
    axes = (None,) * n_constants + (0,) * (len(types) - n_constants)
    return _jaxpr(jax.vmap(jax_core.jaxpr_as_fun(body), axes), types)


def _while(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    params = equation.params
    for_test, for_body, state = _take(operands, params["cond_nconsts"], params["body_nconsts"])
    # Under vmap each element has its own test, and keeps its state once that fails.
    while True:
        (going,) = _run(params["cond_jaxpr"], [*for_test, *state], mode)
        if not (going if isinstance(going, Nodes) else going.any()):
            return state
        after = _run(params["body_jaxpr"], [*for_body, *state], mode)
        state = after if going.all() else [np.where(going.T, a.T, b.T).T for a, b in zip(after, state, strict=True)]


def _cond(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    (index, *operands), branches = operands, equation.params["branches"]
    if not isinstance(index, Nodes):
        return _run(branches[int(np.clip(index, 0, len(branches) - 1))], operands, mode)
    chosen: list[Tensor] = []
    for number, branch in enumerate(branches):
        # A branch that isn't taken must not send a NaN back to its operands.
        guarded = [
            _typed(np.where(index == number, own, stop_gradient(own)), own) if isinstance(own, Nodes) else own
            for own in operands
        ]
        results = _run(branch, guarded, mode)
        chosen = [np.where(index == number, new, old) for new, old in zip(results, chosen or results, strict=True)]
    return chosen


def _custom_jvp(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    """The body gives the values, and JAX's rule the derivative.

    The rule is linear in its tangents, so with the operands themselves as tangents it has the derivative wanted.
    """
    values, graph = _run(_body_of(equation), operands, mode._replace(follow=False)), graph_of(*operands)
    moving = tuple(place for place, own in enumerate(operands) if isinstance(own, Nodes) and own.dtype.kind == "f")
    real = tuple(place for place, own in enumerate(values) if own.dtype.kind == "f")
    if not (mode.follow and graph and graph.differentiable and moving and real):
        return values
    rule = _tangents_of(equation, moving, real)
    proxies = _run(rule, [*map(stop_gradient, operands), *(operands[place] for place in moving)], _Mode(follow=False))
    for place, proxy in zip(real, proxies, strict=True):
        values[place] = graph.override(values[place], proxy)
    return values


def _types_of(equation: Any) -> list[tuple[Any, Any]]:
    return [(variable.aval.shape, variable.aval.dtype) for variable in equation.invars]


@functools.lru_cache(MAX_TRACES)
def _body_of(equation: Any) -> Any:
    params = equation.params
    return params.get("call_jaxpr") or _jaxpr(
        functools.partial(equation.primitive.to_lojax, **params), _types_of(equation)
    )


@functools.lru_cache(MAX_TRACES)
def _tangents_of(equation: Any, moving: tuple[int, ...], real: tuple[int, ...]) -> Any:
    """From the operands, and tangents of those at the places `moving`, to tangents of the results at `real`."""
    body, types = _body_of(equation), _types_of(equation)
    variables = [jax_core.Var(variable.aval) for variable in equation.invars]
    alone = getattr(body, "jaxpr", body).replace(
        constvars=[], invars=variables, outvars=equation.outvars, eqns=[equation.replace(invars=variables)]
    )
    function = jax_core.jaxpr_as_fun(jax_core.ClosedJaxpr(alone, []))

    def tangents(*args: Tensor) -> list[Tensor]:
        primals, directions = _take(args, len(types))

        def of_moving(*own: Tensor) -> list[Tensor]:
            results = function(*(dict(enumerate(primals)) | dict(zip(moving, own, strict=True))).values())
            return [results[place] for place in real]

        return jax.jvp(of_moving, [primals[place] for place in moving], directions)[1]

    try:
        return _jaxpr(tangents, types + [types[place] for place in moving])
    except (TypeError, NotImplementedError) as error:
        raise UnsupportedError("a derivative that JAX has in reverse mode only") from error


def _custom_vjp(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    if (graph := graph_of(*operands)) and graph.differentiable:
        raise UnsupportedError("custom_vjp")
    return _inline(equation, operands, mode)


def _linear_solve(equation: Any, operands: list[Tensor], mode: _Mode) -> list[Tensor]:
    """JAX hides the factors from differentiation. The derivative of x is that of solve(b - A x) with x held."""
    jaxprs = equation.params["jaxprs"]
    for_product, _, for_solve, _, sides = _take(operands, *equation.params["const_lengths"])
    for_solve = list(map(stop_gradient, for_solve))
    solutions, graph = _run(jaxprs.solve, [*for_solve, *sides], mode), graph_of(*operands)
    if not (graph and graph.differentiable):
        return solutions
    products = _run(jaxprs.matvec, [*for_product, *map(stop_gradient, solutions)], mode)
    proxies = _run(jaxprs.solve, [*for_solve, *map(np.subtract, sides, products)], mode)
    return list(map(graph.override, solutions, proxies))


_NESTED = {
    "call_hi_primitive": _custom_jvp,
    "checkpoint": _inline,
    "closed_call": _inline,
    "cond": _cond,
    "custom_jvp_call": _custom_jvp,
    "custom_linear_solve": _linear_solve,
    "custom_vjp_call": _custom_vjp,
    "eval_jaxpr": _inline,
    "jit": _inline,
    "remat2": _inline,
    "scan": _scan,
    "while": _while,
}
