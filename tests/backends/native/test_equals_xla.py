"""The core gives XLA's values and gradients, or declines: for random programs, known hard cases and whole fits."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import factor, plate, sample

import bayesmix as bm
from bayesmix.backends import choice
from bayesmix.backends.native import allowed, comparison, primitives
from bayesmix.backends.native.nodes import UnsupportedError
from bayesmix.runtime import computing
from tests.backends.native import random_programs
from tests.backends.native.random_programs import compare, in_numpy, on_tape, random_steps, single_steps
from tests.families.test_conformance import Logistic
from tests.helpers import blobs

nan, inf = np.nan, np.inf
EM, Y = bm.EM(starts=2), blobs([0.0, 6.0], 60)


@pytest.fixture(autouse=True)
def float64_and_nothing_told_yet(monkeypatch):
    monkeypatch.setattr(choice, "_told", set())
    monkeypatch.setattr(choice, "on_accelerator", lambda: False)
    with computing():
        yield


def assert_equal_or_declined(programs, n_points, least_share):
    shares, faults = zip(*(compare(steps, rng, n_points) for steps, rng in programs), strict=True)
    assert not any(faults), "\n".join(line for lines in faults for line in lines)
    for route in shares[0]:
        assert np.mean([share[route] for share in shares]) > least_share, route


@pytest.mark.parametrize("seeds", [range(16), pytest.param(range(16, 300), marks=pytest.mark.slow)], ids=str)
def test_random_programs(seeds):
    programs = [(random_steps(rng), rng) for rng in map(np.random.default_rng, seeds)]
    assert_equal_or_declined(programs, 64, least_share=0.4)


@pytest.mark.slow
def test_each_operation_alone():
    assert_equal_or_declined([(steps, np.random.default_rng(0)) for steps in single_steps()], 300, least_share=0.7)


def test_the_property_fails_on_a_wrong_rule(monkeypatch):
    monkeypatch.setitem(primitives.RULES, "max", lambda a, b, **_: np.where(a > b, a, b))  # loses NaN, and ties
    _, faults = compare([("jax.numpy.maximum", [0, 1])], np.random.default_rng(0), 48)
    assert len(faults) == 3


def test_every_rule_is_listed_with_its_dtypes():
    assert set(allowed.DTYPES) == set(primitives.RULES)


def test_a_parameter_that_no_rule_reads_is_declined():
    (equation,) = jax.make_jaxpr(lax.exp)(np.ones(2)).eqns
    allowed.require_allowed(equation, on_tape=False, sampling=False)
    with pytest.raises(UnsupportedError, match="exp, with base"):
        allowed.require_allowed(equation.replace(params={"base": 10}), on_tape=False, sampling=False)


X = np.array([[5.0, 6.0, 7.0], [nan, 1.0, 2.0], [0.0, -inf, -inf]])
I = np.array([[7, -7, 2**31 - 1], [0, 0, 2]])  # noqa: E741
THIRD = float(np.float32(1 / 3))
# Each with its value, and whether a tape takes it.
HARD = {
    "nanmedian": (lambda x, i: jnp.full(3, jnp.nanmedian(x[:2])), [5, 5, 5], True),
    "cumlogsumexp": (lambda x, i: lax.cumlogsumexp(x[2, ::-1]), [-inf, -inf, 0], False),
    "division by 0": (lambda x, i: lax.div(i[0], i[1]), [-1, -1, 2**30 - 1], True),
    "remainder by 0": (lambda x, i: lax.rem(i[0], i[1]), [7, -7, 1], True),
    "overflow": (lambda x, i: i[0].astype("int32") + 1, [8, -6, -(2**31)], False),
    "beyond 2**53": (lambda x, i: (i[0] * i[0]) % 4, [1, 1, 1], False),
    "float32": (lambda x, i: (x[0] / (3 * x[0])).astype("float32"), [THIRD] * 3, False),
    "float16": (lambda x, i: (x[0] * 1e5).astype("float16"), [inf] * 3, False),
    "int8": (lambda x, i: (i[0] * 40).astype("int8"), [24, -24, -40], False),
    "NaN as an integer": (lambda x, i: x[1].astype(int), [0, 1, 2], True),
    "booleans and integers in products": (
        lambda x, i: (i[1] > 0) @ x[0] + i[1] @ x[0] + (i[1] > 0) @ i[1] + x[0],
        [28, 29, 30],
        True,
    ),
    "complex": (lambda x, i: jnp.abs(3j + 4 + 0 * x[0]), [5, 5, 5], False),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_cases(name):
    function, expected, taken = HARD[name]

    def as_floats(x, i):
        return function(x, i).astype(float)

    np.testing.assert_array_equal(choice.preferred("native").call(as_floats, X, I), expected)
    for stage in ("Start", "Forward"):
        results = on_tape(as_floats, X[None], I[None], stage)
        assert bool(results) == taken
        for found in results.values():
            np.testing.assert_array_equal(found[:3], expected)


def test_the_slope_of_zero_to_the_power_zero():
    def function(x, i):
        return x[2, 0] ** i[1]

    np.testing.assert_array_equal(in_numpy(function, X[None], I[None])[0], [1, 1, 0])
    np.testing.assert_array_equal(on_tape(function, X[None], I[None], "Start")[0], [1, 1, 0, *[0] * 9])
    assert not jax.grad(lambda x: function(x, I) @ random_programs.SEEDS)(X).any()


def program(term):
    def model(y, count=0):
        pi, mu = sample("pi", dist.Dirichlet(jnp.ones(2))), sample("mu", dist.Normal(0, 9).expand([2]))
        with plate("row", len(y)):
            factor("y", term(y, mu[sample("z", dist.Categorical(pi))], count))

    return bm.from_numpyro(model)


def normal(y, mu, count):
    return dist.Normal(mu).log_prob(y)


def fit(model, data, **options):
    return bm.fit(model, data, EM, progress=False, **options)


def test_a_program_of_complex_numbers_finds_its_angles():
    """The wrapped Cauchy density, which is the Poisson kernel."""
    rng, truth = np.random.default_rng(0), np.array([-1.0, 2.0])
    data = {"y": truth.repeat(200) - np.log(0.8) * rng.standard_cauchy(400)}
    model = program(
        lambda y, mu, _: jnp.log(0.36 / (2 * np.pi)) - 2 * jnp.log(jnp.abs(jnp.exp(1j * y) - 0.8 * jnp.exp(1j * mu)))
    )
    with pytest.raises(bm.ModelError, match="complex128"):
        fit(model, data, backend="native")
    with pytest.warns(bm.BayesmixWarning, match="runs on XLA.*complex128"):
        found = fit(model, data)
    mu, pi = (found.posterior[name].values.ravel() for name in ("mu", "pi"))
    standard_error = 0.36 / np.sqrt(2 * 0.64 * 200)
    np.testing.assert_allclose(np.sort(np.angle(np.exp(1j * mu))), truth, atol=4 * standard_error)
    densities = 0.36 / (2 * np.pi) / (1.64 - 1.6 * np.cos(data["y"][:, None] - mu))
    np.testing.assert_allclose(found.score_samples(), np.log(densities @ pi), rtol=1e-9)


def test_an_integer_that_no_tape_holds_goes_to_xla_in_training_and_when_new():
    model = program(lambda y, mu, count: normal(y, mu, count) - count * count % 2)
    ones, odd = np.ones(len(Y), int), 2**30 + 1  # whose square is odd, and as a float64 even
    with pytest.raises(bm.ModelError, match=r"beyond 2\*\*53"):
        fit(model, {"y": Y, "count": odd + np.arange(len(Y))}, backend="native")
    found = fit(model, {"y": Y, "count": ones})
    assert found.backend == "native"
    scores = found.score_samples({"y": np.zeros(3), "count": [0, 1, odd]})
    np.testing.assert_allclose(scores - scores[0], [0, -1, -1], atol=1e-9)


def test_zero_times_infinity_in_one_row_is_declined():
    model = program(lambda y, mu, count: normal(y, mu, count) - jnp.isnan(0.0 * jnp.log(1.0 * count)))
    with pytest.raises(bm.ModelError, match="density differs"):
        fit(model, {"y": Y, "count": np.arange(len(Y))}, backend="native")


def test_a_mask_by_product_gets_xlas_answer():
    """XLA rewrites the product, so the NaN in one middling row is gone."""
    model = program(lambda y, mu, count: normal(y, mu, count) + (count != 7) * jnp.log(abs(count - 7.0)))
    with pytest.raises(bm.ModelError, match="density differs"):
        fit(model, {"y": Y, "count": np.arange(len(Y))}, backend="native")


def test_a_wrong_value_sends_the_fit_and_its_scores_to_xla(monkeypatch):
    model = program(lambda y, mu, count: normal(y, mu, count) + jnp.cos(y))
    expected = fit(model, {"y": Y}, backend="xla").score_samples()
    monkeypatch.setitem(primitives.RULES, "cos", lambda x, **_: np.sin(x))
    with pytest.warns(bm.BayesmixWarning, match="runs on XLA.*density differs"):
        found = fit(model, {"y": Y})
    assert found.backend == "xla"
    np.testing.assert_allclose(found.score_samples(), expected, rtol=1e-9)


def test_a_wrong_gradient_in_a_users_family_is_found(monkeypatch):
    model = bm.Mixture(2, Logistic())
    assert fit(model, Y).backend == "native"
    monkeypatch.setitem(primitives.RULES, "log", lambda x, **_: primitives.stop_gradient(np.log(x)))
    with pytest.raises(bm.ModelError, match="gradient differs"):
        fit(model, Y, backend="native")


def test_built_in_models_are_not_compared(monkeypatch):
    monkeypatch.setattr(comparison, "disagreement", None)
    assert fit(bm.Mixture(2), Y).backend == "native"
