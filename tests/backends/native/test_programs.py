"""JAX functions give XLA's values and gradients on the core: a list of awkward ones, and seeded random programs."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from jax.scipy import linalg, special

from bayesmix.backends.native import core, interpreter
from bayesmix.backends.native.nodes import Graph
from bayesmix.backends.native.tiles import TILE, in_order, one_group
from bayesmix.runtime import computing
from bayesmix.runtime.tasks import allowance

N_ROWS, SIZE = 70, 3


@pytest.fixture(autouse=True)
def float64():
    with computing():
        yield


def lowered(function):
    """The tape of sum_n logsumexp(function(theta, row_n)) and its gradient, for theta [3, 3] and rows [3]."""
    graph = Graph(differentiable=True)
    theta, row = graph.inputs("Start", np.empty((SIZE, SIZE))), graph.inputs("Forward", np.empty(SIZE))
    table = interpreter.call(function, theta, row)
    seeds, total = graph.inputs("Backward", table), graph.inputs("End", np.empty(()))
    ports = [theta], [], [row], [table], [seeds], [total], [total, *graph.gradient([table], [seeds], [theta])], [], []
    return core.Tape(graph.core, *map(graph.flat, ports))


def assert_equals_xla(function, theta, rows):
    source = in_order(len(rows))
    weight = (np.arange(source.size) < len(rows)).reshape(source.shape) * 1.0
    held = core.Rows(
        rows[source].swapaxes(1, 2).copy(), weight, np.zeros((0, TILE)), 0 * source[:, 0], np.zeros((1, 0))
    )
    total = jax.value_and_grad(
        lambda theta: jax.vmap(lambda row: special.logsumexp(function(theta, row)))(jnp.asarray(rows)).sum()
    )
    value, gradient = jax.jit(total, compiler_options={"xla_backend_optimization_level": 0})(theta)
    assert np.isfinite(value)
    tape, names = lowered(function), core.instruction_sets()
    for name in reversed(names):  # ends with the default
        core.choose_instruction_set(name)
        (found,) = core.evaluate(tape, held, theta.reshape(1, -1), allowance())
        np.testing.assert_allclose(found, np.append(value, gradient), rtol=1e-9, atol=1e-9, err_msg=name)


def positive(x):
    return 0.1 + x**2


def matrix(theta):
    return theta @ theta.T + jnp.eye(SIZE)


def level(row):
    return (jnp.abs(row) * 1.4).astype(int) % SIZE


@jax.custom_jvp
def steeper(x):
    return jnp.sin(x)


steeper.defjvp(lambda x, t: (jnp.sin(x[0]), 3 * t[0]))

UNARY = [
    *(jnp.sin, jnp.cos, jnp.tanh, jnp.abs, jnp.arctan, jnp.square, jnp.negative, jnp.sign, jnp.floor, jnp.ceil),
    *(jax.nn.softplus, jax.nn.sigmoid, jax.nn.log_sigmoid, jax.nn.relu, jax.nn.softmax, jax.nn.log_softmax),
    *(special.erf, special.erfc, special.i0e, special.i1e, special.ndtr, jnp.cumsum, jnp.sort, jnp.flip),
    *(lambda x, f=f: f(positive(x)) for f in (jnp.log, jnp.sqrt, lax.rsqrt, special.gammaln, jnp.log1p, jnp.log2)),
    *(lambda x, f=f: f(jnp.tanh(x) / 2) for f in (jnp.exp, jnp.expm1, jnp.arcsin, jnp.arccos, jnp.arctanh, jnp.tan)),
    lambda x: positive(x) ** -2,
    lambda x: positive(x) ** 0.3,
    lambda x: x - x.max(),
    lambda x: x * jnp.tanh(x).prod(),
    lambda x: jnp.roll(x, 1) / jnp.linalg.norm(x + 0.1),
    lambda x: jnp.clip(x, -0.51, 0.73),
    lambda x: x.at[1].set(x[0]).at[np.array([2, 2])].add(x[1:]),
    lambda x: jnp.pad(x[1:], (1, 0)),
    lax.stop_gradient,
    steeper,
]
BINARY = [
    *(jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, jnp.minimum, jnp.logaddexp),
    lambda a, b: a / positive(b),
    lambda a, b: jnp.arctan2(a, positive(b)),
    lambda a, b: positive(a) ** jnp.tanh(b),
    lambda a, b: special.xlogy(a, positive(b)),
    lambda a, b: jnp.where(a > b + 0.01, a, 2 * b),
    lambda a, b: jnp.outer(a, b).sum(0) / 3,
    lambda a, b: a + a @ b / 3,
    lambda a, b: a[level(b + 0.01)],
]


def random_program(seed):
    def program(theta, row):
        rng, values = np.random.default_rng(seed), [*theta, row, theta @ row]
        for _ in range(12):
            first, second = (values[place] for place in rng.integers(len(values), size=2))
            unary = rng.random() < 0.5
            values.append(rng.choice(UNARY)(first) if unary else rng.choice(BINARY)(first, second))
        return sum(values[4:]) / 4

    return program


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))])
def test_random_programs(seed):
    rng = np.random.default_rng([1, seed])
    assert_equals_xla(random_program(seed), rng.normal(size=(SIZE, SIZE)), rng.normal(size=(N_ROWS, SIZE)))


AWKWARD = {
    "cholesky": lambda t, y: linalg.solve_triangular(jnp.linalg.cholesky(matrix(t)), y, lower=True, trans="T"),
    "solve": lambda t, y: jnp.linalg.solve(t + 0.3 * np.eye(SIZE)[::-1], y) / 9,
    "inverse and determinant": lambda t, y: jnp.linalg.inv(matrix(t)) @ y + jnp.linalg.slogdet(matrix(t))[1],
    "scan": lambda t, y: lax.scan(lambda c, x: (jnp.tanh(c * x + y), c @ x), y, t, reverse=True)[1],
    "cond": lambda t, y: lax.cond(y[0] > 0, lambda: t[0] * y[0], lambda: t[1] ** 2),
    "einsum": lambda t, y: jnp.einsum("ij,jk,k->i", t, t, y),
    "lookup": lambda t, y: t[level(y)[0]] + t[level(y), level(y[::-1])] + lax.dynamic_slice(t[0], level(y)[:1], (1,)),
    "impossible entries": lambda t, y: jnp.where((y > 0) & (np.arange(SIZE) > 0), -jnp.inf, t[0] * y),
    "gaps": lambda t, y: jnp.nan_to_num(gappy := jnp.where(y > 1, jnp.nan, y)) * t[0] + jnp.isnan(gappy) * t[1],
    "ties": lambda t, y: t.max(0) * y + jnp.maximum(t[0], t[1]) + jnp.abs(t[2]) + jax.nn.relu(t[0]),
    "negative log gamma": lambda t, y: special.gammaln(t[0] + y + 0.01) / 9,
    "far tails": lambda t, y: special.log_ndtr(t[0] + 20 * y) / 50 + special.i0e(t[1] + 40 * y),
    "beta-binomial": lambda t, y: dist.BetaBinomial(positive(t[0]), 9 * positive(t[1]), 3).log_prob(level(y)),
    "quantiles": lambda t, y: special.ndtri(special.expit(t[0] + 9 * y - 20)) + jnp.arcsinh(t[1] + y),
    "large beta": lambda t, y: special.betaln(positive(t[0] + y), 1e6 * positive(t[1])) / 99,
    "categorical": lambda t, y: dist.Categorical(logits=t).log_prob(level(y)),
    "truncated": lambda t, y: dist.TruncatedNormal(t[0], positive(t[1]) + 1, low=-5.0).log_prob(y),
    "student": lambda t, y: dist.MultivariateStudentT(3 + t[0, 0] ** 2, t, jnp.linalg.cholesky(matrix(t))).log_prob(y),
    "ordered logit": lambda t, y: dist.OrderedLogistic(t[0], jnp.cumsum(positive(t[1, :2]))).log_prob(level(y)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_functions_anywhere_and_at_zero(name):
    rng = np.random.default_rng(2)
    for theta in (rng.normal(size=(SIZE, SIZE)), np.zeros((SIZE, SIZE))):
        assert_equals_xla(AWKWARD[name], theta, rng.normal(size=(N_ROWS, SIZE)))


@pytest.mark.parametrize("name", AWKWARD)
def test_numpy_alone_gives_the_same_values(name):
    rng, batched = np.random.default_rng(3), jax.vmap(AWKWARD[name])
    args = rng.normal(size=(5, SIZE, SIZE)), rng.normal(size=(5, SIZE))
    np.testing.assert_allclose(interpreter.call(batched, *args), jax.jit(batched)(*args), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("instruction_set", core.instruction_sets()[::-1])
def test_vector_functions_over_their_whole_range(instruction_set):
    from scipy import special

    core.choose_instruction_set(instruction_set)
    sizes = np.r_[np.logspace(-300, 300, 601), np.linspace(0.01, 30, 500), 700, 709.7, 710, 750]
    x = np.r_[sizes, -sizes[sizes < 1e9] * 1.0000123, 0, -1, np.inf, -np.inf, np.nan]
    rows = one_group(x[in_order(len(x))][:, None])
    for function in (np.exp, np.log, np.log1p, special.expit, special.gammaln, special.digamma, special.i0e):
        graph = Graph()
        value = graph.inputs("Forward", np.empty(()))
        tape = core.Tape(graph.core, *map(graph.flat, ([], [], [value], [function(value)], [], [], [], [], [])))
        found = core.tables(tape, rows, np.zeros((1, 0)), allowance())[0, 0, : len(x)]
        with np.errstate(all="ignore"):
            expected = function(x)
        # At a pole, JAX and SciPy differ from each other.
        poles = (
            (x <= 0) & (x == np.floor(x)) if function in (special.gammaln, special.digamma) else np.zeros(len(x), bool)
        )
        floor = 1e-13 if poles.any() else 1e-300
        np.testing.assert_allclose(found[~poles], expected[~poles], rtol=1e-13, atol=floor, err_msg=str(function))


def test_random_bits_are_those_of_jax():
    def draw(raw):
        first, second = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(raw, impl="threefry2x32"), 7))
        return jax.random.normal(first, (4, 2)), jax.random.randint(second, (5,), 0, 9), jax.random.key_data(first)

    keys, batched = np.random.default_rng(0).integers(2**32, size=(3, 2), dtype=np.uint32), jax.vmap(draw)
    for ours, theirs in zip(interpreter.call(batched, keys), jax.jit(batched)(keys), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_map_is_taken_at_once_and_gives_jaxs_binomials(monkeypatch):
    def draw(raw, chances):
        return dist.Binomial(40, chances).sample(jax.random.wrap_key_data(raw, impl="threefry2x32"))

    args, loops, loop = (np.array([1, 2], np.uint32), np.linspace(0, 1, 500)), [], interpreter._NESTED["while"]
    monkeypatch.setitem(interpreter._NESTED, "while", lambda *own: loops.append(1) or loop(*own))
    np.testing.assert_array_equal(interpreter.call(draw, *args), jax.jit(draw)(*args))
    assert 0 < len(loops) < 20


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Gamma(0.3, 2.0),
        lambda: dist.Beta(0.5, 3.0),
        lambda: dist.Poisson(3.0),
        lambda: dist.Poisson(400.0),
        lambda: dist.Binomial(50, 0.3),
        lambda: dist.NegativeBinomial2(4.0, 2.0),
    ],
)
def test_variates_drawn_in_loops_have_their_moments(make):
    def draw(raw):
        values = make().sample(jax.random.wrap_key_data(raw, impl="threefry2x32"), (500,))
        return (values - make().mean) / jnp.sqrt(make().variance)

    keys = np.random.default_rng(0).integers(2**32, size=(40, 2), dtype=np.uint32)
    scores = interpreter.call(jax.vmap(draw), keys).ravel()
    for moment in (scores, scores**2 - 1):
        assert abs(moment.mean()) < 4 * moment.std() / np.sqrt(len(moment))
