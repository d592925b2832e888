"""The summed-out density against brute force, funsor, SciPy and the hierarchical programs."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.contrib import funsor
from numpyro.infer.util import log_density as joint_density
from scipy import stats
from scipy.special import logsumexp

import bayesmix as bm
from bayesmix.backends.xla.kernel import density_and_gradient, log_density, sweep
from bayesmix.density.bijections import PrecisionFactor, Simplex
from bayesmix.density.blocks import arrange, round_up
from bayesmix.families.priors.scale import WishartFactor
from models import bernoulli, multivariate_gaussian, stick_breaking, univariate_gaussian

RNG = np.random.default_rng(0)
MEASURED = RNG.normal(size=(6, 3)) * [1.0, 20.0, 0.1] + [0.0, 300.0, -4.0]
ANSWERS = np.array([[0, 1, 1], [1, 0, 1], [0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 1, 1]], float)
BUILT_INS = {
    **{form: (bm.Gaussian(form), MEASURED) for form in ("full", "tied", "diag", "spherical")},
    "bernoulli": (bm.Bernoulli(), ANSWERS),
}
UNIT_PRIORS = {"mu": dist.Normal(0, 2), "sigma": dist.HalfNormal(2)}
WIDE_PRIORS = {"mu": dist.Normal(0, 3), "sigma": dist.HalfNormal(2), "corr": dist.LKJCholesky(3, 2.0)}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def bound(model, data):
    binding, rows = model._bind(data)
    return binding.target, arrange(binding.target, rows.distinct)


def point(target, seed=1):
    return np.random.default_rng(seed).normal(size=target.size) / 2


def as_sites(params):
    return {"pi": jnp.exp(params["log_pi"]), **{name: value for name, value in params.items() if name != "log_pi"}}


@pytest.mark.parametrize("name", BUILT_INS)
def test_matrix_product_equals_the_sum_over_every_assignment(name):
    """K equals D here, so an axis taken for the wrong one would show."""
    family, y = BUILT_INS[name]
    model = bm.Mixture(3, family)
    target, blocks = bound(model, y)
    program = model.program(y)
    every_z = np.array(list(itertools.product(range(3), repeat=len(y))))

    def brute_force(u):
        sites = as_sites(target.constrain(u)[0])

        def given_z(z):
            _, trace = joint_density(program, (), {}, {**sites, "z": z})
            return sum(trace[site]["fn"].log_prob(trace[site]["value"]).sum() for site in ("z", "y"))

        return jax.nn.logsumexp(jax.vmap(given_z)(every_z))

    u = point(target)
    expected, expected_gradient = jax.jit(jax.value_and_grad(brute_force))(u)
    _, value, gradient = density_and_gradient(target, u, blocks, 0.0)
    np.testing.assert_allclose(value, expected, rtol=1e-10)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("form", ["full", "diag"])
def test_direct_form_equals_the_matrix_product(form):
    model = bm.Mixture(3, bm.Gaussian(form))
    binding, rows = model._bind(MEASURED)
    fast, exact = binding.target, binding.target.exact()
    results = [density_and_gradient(target, point(fast), arrange(target, rows), 0.0) for target in (fast, exact)]
    for first, second in zip(*results, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-9, atol=1e-9)


def test_own_program_equals_funsor_enumeration():
    y = RNG.normal(size=(2000, 2))  # more than one block
    target, blocks = bound(bm.from_numpyro(multivariate_gaussian.model), {"y": y})
    enumerated = funsor.enum(funsor.config_enumerate(multivariate_gaussian.model), first_available_dim=-2)

    def both(u):
        params, _ = target.constrain(u)
        _, trace = joint_density(multivariate_gaussian.model, (y,), {}, {**params, "z": np.zeros(len(y), int)})
        prior = sum(trace[name]["fn"].log_prob(params[name]).sum() for name in params)
        return log_density(target, u, blocks)[1] + prior, funsor.log_density(enumerated, (y,), {}, params)[0]

    np.testing.assert_allclose(*jax.jit(both)(point(target)), rtol=1e-10)


@pytest.mark.parametrize(
    ("program", "twin", "y"),
    [
        (univariate_gaussian, bm.Mixture(2, bm.Gaussian(priors=UNIT_PRIORS), weights=bm.Dirichlet(5)), MEASURED[:, 0]),
        (multivariate_gaussian, bm.Mixture(3, bm.Gaussian(priors=WIDE_PRIORS)), RNG.normal(size=(9, 3))),
        (bernoulli, bm.Mixture(2, bm.Bernoulli()), ANSWERS),
        (stick_breaking, bm.Mixture(6, bm.Gaussian(priors=UNIT_PRIORS), weights=bm.StickBreaking()), MEASURED[:, 0]),
    ],
)
def test_programs_agree_with_their_built_in_twins(program, twin, y):
    """The same likelihood, and log posteriors that differ by the constant for the data's units."""
    own, own_blocks = bound(bm.from_numpyro(program.model, dims=program.DIMS), {"y": y})
    built_in, blocks = bound(twin, y)

    @jax.jit
    def differences(u):
        params, _ = own.constrain(u)
        shapes = built_in.constrain(u)[0]
        same = {"log_pi": jnp.log(params["pi"])} | {
            n: params[n].reshape(shapes[n].shape) for n in shapes if n in params
        }
        return jnp.array(log_density(own, u, own_blocks)) - jnp.array(
            log_density(built_in, built_in.unconstrain(same), blocks)
        )

    first, second = differences(point(own, 1)), differences(point(own, 2))
    np.testing.assert_allclose([first[1], second[1], first[0] - second[0]], 0, atol=1e-8)


def test_a_weight_of_zero_gives_the_smaller_mixture():
    y = MEASURED[:, 0]
    target, blocks = bound(bm.Mixture(3), y)
    params = {
        "log_pi": np.array([np.log(0.3), np.log(0.7), -np.inf]),
        "mu": np.array([[-1.0], [1.0], [9.0]]),
        "precision": np.full((3, 1), 4.0),
        "scale": np.ones(1),
    }
    value, gradient = jax.jit(lambda params: sweep(target, target.coefficients(params), blocks))(params)
    expected = logsumexp(stats.norm.logpdf(y[:, None], [-1, 1], 0.5), axis=1, b=[0.3, 0.7]).sum()
    assert value == pytest.approx(expected)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_wishart_factor_against_scipy():
    scale, factor = np.array([0.5, 2.0, 7.0]), np.linalg.cholesky(np.cov(RNG.normal(size=(3, 9))))
    jacobian = 3 * np.log(2) + np.log(np.diag(factor)) @ [3, 2, 1]
    expected = stats.wishart.logpdf(factor @ factor.T, 6, np.diag(1 / (2 * scale))) + jacobian
    assert jax.jit(lambda: WishartFactor(scale).log_prob(factor))() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("bijection", "free_entries"), [(PrecisionFactor(), np.tril_indices(3)), (Simplex(), slice(-1))]
)
def test_jacobians_against_differentiation(bijection, free_entries):
    @jax.jit
    def check(u):
        jacobian = jax.jacfwd(lambda u: bijection(u)[free_entries])(u)
        return jnp.linalg.slogdet(jacobian)[1], bijection.log_abs_det_jacobian(u, None), bijection.inv(bijection(u))

    u = RNG.normal(size=6)
    expected, claimed, back = check(u)
    assert claimed == pytest.approx(expected)
    np.testing.assert_allclose(back, u)


@settings(derandomize=True, max_examples=200, database=None)
@given(st.integers(1, 10**7))
def test_rounding_up_wastes_little(count):
    assert count <= round_up(count) <= max(16, 1.25 * count)


def test_the_program_runs_in_numpyro_and_draws_new_rows():
    from numpyro.infer import Predictive

    program = partial(bm.Mixture(2).program(MEASURED), y=None, n_rows=11)
    draws = jax.jit(Predictive(program, num_samples=3))(jax.random.key(0))
    assert draws["z"].shape == (3, 11)
    assert draws["y"].shape == (3, 11, 3)
    assert np.isfinite(draws["y"]).all()
