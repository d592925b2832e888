"""The densities of models with covariates, against SciPy and against NumPyro programs."""

from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from scipy import special, stats

import bayesmix as bm
from bayesmix.runtime import computing
from models import experts, growth, regression
from tests.regressions import crossing_lines, padded, probe, visits

PRIORS = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": RNG.normal(50, 9, 40), "g": np.resize(["a", "b", "c"], 40), "hours": RNG.uniform(1, 3, 40)}
).assign(y=np.where(np.arange(40) == 7, np.nan, RNG.integers(6, size=40)))
X = np.column_stack([np.ones(40), TABLE["x"], TABLE["g"] == "b", TABLE["g"] == "c"])

RESPONSES = {
    "gaussian": (bm.Gaussian(), lambda y, eta, p: stats.norm.logpdf(y, eta, p["sigma"])),
    "t": (bm.StudentT(), lambda y, eta, p: stats.t.logpdf(y, p["df"], eta, p["sigma"])),
    "poisson": (bm.Poisson(), lambda y, eta, p: stats.poisson.logpmf(y, np.exp(eta))),
    "negative binomial": (
        bm.NegativeBinomial(),
        lambda y, eta, p: stats.nbinom.logpmf(y, p["concentration"], 1 / (1 + np.exp(eta) / p["concentration"])),
    ),
    "bernoulli": (bm.Bernoulli(), lambda y, eta, p: stats.bernoulli.logpmf(y, special.expit(eta))),
    "binomial": (bm.Binomial(5), lambda y, eta, p: stats.binom.logpmf(y, 5, special.expit(eta))),
}


def program_densities(program, n_rows):
    """A function from sites' values to their log priors and log_joint [2, N], by running with each z."""

    @jax.jit
    def run(values):
        tables = []
        for k in range(2):
            trace = handlers.trace(handlers.substitute(program, values | {"z": np.full(n_rows, k)})).get_trace()
            logs = {name: s["fn"].log_prob(s["value"]) for name, s in trace.items() if s["type"] == "sample"}
            tables.append(sum(log for name, log in logs.items() if name not in values))
        return sum(logs[name].sum() for name in values), tables

    def densities(values):
        with computing():
            return jax.device_get(run(values))

    return densities


@pytest.mark.parametrize("name", RESPONSES)
def test_each_response_with_an_offset_a_shared_term_and_a_gap(name):
    family, log_density = RESPONSES[name]
    table = TABLE.assign(y=TABLE["y"] % 2) if name == "bernoulli" else TABLE
    model = bm.Mixture(2, bm.Regression("y ~ x + g + offset(log(hours))", family, shared=["x"]))
    ((params, reported, _, found),) = probe(model, table, n_points=1)
    eta = reported["coef"] @ X.T + np.log(table["hours"].to_numpy())
    noise = {key: value[:, None] for key, value in reported.items()}
    expected = np.log(noise["pi"]) + np.nan_to_num(log_density(table["y"].to_numpy(), eta, noise))
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert np.isclose(*reported["coef"][:, 1], rtol=1e-12) and not np.isclose(*reported["coef"][:, 2])

    values = {key: value for key, value in params.items() if key != "log_pi"} | {"pi": reported["pi"]}
    np.testing.assert_allclose(program_densities(model.program(table), 40)(values)[1], expected, rtol=1e-5)


def test_default_priors_are_g_priors():
    model = bm.Mixture(3, bm.Regression("y ~ x + g", bm.Binomial(5)), weights=bm.Gated("~ x + g", scale=1.5))
    table, differences = TABLE.fillna(2), []
    spread = np.linalg.inv(X.T @ X / len(X))
    flat_line = [special.logit((table["y"] + 0.5) / 6).mean(), 0, 0, 0]
    for _, reported, log_prior, _ in probe(model, table):
        expected = stats.multivariate_normal(flat_line, 2.5**2 * spread).logpdf(reported["coef"]).sum()
        expected += stats.multivariate_normal(cov=1.5**2 * spread).logpdf(reported["gate"]).sum()
        differences.append(log_prior - expected)
        np.testing.assert_allclose(reported["gate"].sum(0), 0, atol=1e-12)
        np.testing.assert_allclose(reported["pi"], special.softmax(reported["gate"] @ X.T, 0).mean(1))
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)


def test_a_prior_for_each_term_counts_a_shared_one_once():
    loc, scale = np.array([1.0, 0.0, 2.0, -1.0]), np.array([3.0, 0.1, 1.0, 2.0])
    family = bm.Regression("y ~ x + g", bm.Poisson(), shared="x", priors={"coef": dist.Laplace(loc, scale)})
    differences = []
    for _, reported, log_prior, _ in probe(bm.Mixture(2, family, weights=bm.Dirichlet(1)), TABLE):
        terms = stats.laplace.logpdf(reported["coef"], loc, scale)
        differences.append(log_prior - terms.sum() + terms[0, 1] - np.log(reported["pi"]).sum())
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)


@pytest.mark.parametrize("name", ["regression", "experts", "growth"])
def test_built_ins_equal_their_programs(name):
    table = visits([3, 1, 5, 2, 4], shuffle=True)[0] if name == "growth" else crossing_lines(30)[0]
    family = bm.Regression("y ~ time" if name == "growth" else "y ~ x", priors=PRIORS)
    model = bm.Mixture(2, family, weights=bm.Gated("~ x") if name == "experts" else None)
    groups, n_rows = ("subject", 5) if name == "growth" else (None, 30)
    arguments = padded(table) if groups else {column: cells.to_numpy() for column, cells in table.items()}
    program = {"regression": regression, "experts": experts, "growth": growth}[name].model
    standalone = program_densities(partial(program, **arguments), n_rows)
    written, differences = program_densities(model.program(table, groups), n_rows), []
    for params, reported, log_prior, found in probe(model, table, groups):
        weights = {"score": reported["gate"]} if name == "experts" else {"pi": reported["pi"]}
        expected_prior, expected = standalone({"coef": reported["coef"], "sigma": reported["sigma"]} | weights)
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        # The built-in's prior is a density of log sigma and of the log odds.
        jacobian = np.log(reported["sigma"]).sum() + np.log(weights.get("pi", 1)).sum()
        differences.append(log_prior - expected_prior - jacobian)
        raw = {key: value for key, value in (params | weights).items() if key not in ("log_pi", "score")}
        np.testing.assert_allclose(written(raw)[1], expected, rtol=1e-9)
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)


def test_subjects_with_correlated_columns_counts_and_a_gate():
    rng = np.random.default_rng(2)
    subject = rng.permutation(np.repeat(np.arange(6), [1, 4, 2, 3, 5, 2]))
    table = pd.DataFrame(rng.normal(size=(17, 2)), columns=["a", "b"])
    table = table.assign(n=rng.poisson(2, 17).astype(float), subject=subject, age=20 + subject**2)
    table.loc[3, ["a", "b"]] = table.loc[5, "n"] = np.nan
    model = bm.Mixture(2, bm.Columns({("a", "b"): bm.Gaussian(), "n": bm.Poisson()}), weights=bm.Gated("~ age"))
    ((_, p, _, found),) = probe(model, table, "subject", n_points=1)
    first = table.drop_duplicates("subject")
    expected = special.log_softmax(p["gate"][:, :1] + p["gate"][:, 1:] * first["age"].to_numpy(), 0)
    for k in range(2):
        pair = stats.multivariate_normal(p["gaussian.mu"][k], p["gaussian.cov"][k]).logpdf(table[["a", "b"]])
        each = np.nansum([pair, stats.poisson.logpmf(table["n"], p["n.mu"][k])], 0)
        expected[k] += np.bincount(subject, each)[first["subject"]]
    np.testing.assert_allclose(found, expected, rtol=1e-9)
