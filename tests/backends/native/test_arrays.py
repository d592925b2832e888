"""Large products, factorisations and solves, which the core takes as dense operations, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.linalg import solve_triangular

from bayesmix.backends.native import core, interpreter, lowering
from bayesmix.backends.native.nodes import Graph
from bayesmix.backends.native.tiles import one_group
from bayesmix.runtime import computing
from bayesmix.runtime.tasks import allowance


def factor(x):
    return jnp.linalg.cholesky(x @ x.T + len(x) * jnp.eye(len(x)))


FUNCTIONS = {
    "tall": lambda x: x @ x[:, :9],
    "flat": lambda x: x[:9] @ x,
    "triangles": lambda x: jnp.tril(x) @ jnp.tril(x),
    "diagonal alone": lambda x: jnp.diag(x @ x),
    "cholesky": factor,
    "lower": lambda x: solve_triangular(factor(x), x[:, :20], lower=True),
    "transposed": lambda x: solve_triangular(factor(x), x, lower=True, trans="T"),
    "upper, with a unit diagonal": lambda x: solve_triangular(x / 9, x, unit_diagonal=True),
    "exponentials": lambda x: jnp.log1p(jnp.exp(x)) @ jnp.log(jax.nn.sigmoid(x)),
}


def tape_of(function, x, seeds):
    graph = Graph(differentiable=True)
    inputs = graph.inputs("Start", x)
    value = interpreter.call(function, inputs)
    return lowering.make_tape(graph, inputs=inputs, outputs=[value, graph.gradient([value], [seeds], [inputs])])


@pytest.fixture(autouse=True)
def float64():
    with computing():
        yield
    core.choose_instruction_set(core.instruction_sets()[0])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_jax(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(37, 37))
    value, pull_back = jax.vjp(FUNCTIONS[name], x)
    seeds = rng.normal(size=value.shape)
    tape, rows = tape_of(FUNCTIONS[name], x, seeds), one_group(np.zeros((1, 0, core.TILE_ROWS)))
    for instruction_set in core.instruction_sets():
        core.choose_instruction_set(instruction_set)
        (found,) = core.evaluate(tape, rows, x.reshape(1, -1), allowance())
        np.testing.assert_allclose(found, np.r_[value.ravel(), pull_back(seeds)[0].ravel()], 1e-10, 1e-11)


def test_the_tape_of_a_factorisation_grows_more_slowly_than_its_arithmetic():
    small, large = (tape_of(factor, np.eye(size), np.ones((size, size))).scalar_work for size in (48, 96))
    assert large / small < 5  # where the arithmetic grows eightfold
