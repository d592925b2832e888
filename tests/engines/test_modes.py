"""Several modes are sampled apart, weighed, and pooled."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.engines.feed import Feed
from bayesmix.engines.gibbs.chains import Sweeper
from bayesmix.engines.modes.bridge import Estimate
from bayesmix.engines.modes.shares import shares
from bayesmix.engines.scoring import responsibilities_of
from bayesmix.findings import thresholds
from bayesmix.runtime import Progress
from bayesmix.runtime.tasks import map_tasks
from tests.enumeration import POISSON, RATE, SHAPE, exact
from tests.helpers import blobs, checked_fit, kinds

# Two components for three groups. The middle one joins either side, and no chain crosses from one way to the other.
TORN = np.array([98, 100, 101, 103, 198, 200, 201, 204, 332, 335, 336, 339])
MODE = bm.EM(map=True)
TRUTH = exact(TORN, 2).coclustering


def own_poisson(y):
    pi = numpyro.sample("pi", dist.Dirichlet(4 * np.ones(2)))
    mu = numpyro.sample("mu", dist.Gamma(SHAPE, RATE).expand([2]).to_event(1))
    with numpyro.plate("n", len(y)):
        numpyro.sample("y", dist.Poisson(mu[numpyro.sample("z", dist.Categorical(pi))]), obs=y)


@pytest.fixture(scope="module")
def torn():
    return checked_fit(bm.Mixture(2, POISSON), TORN, "nuts")


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (bm.Mixture(2, POISSON), "nuts"),
        (bm.Mixture(2, POISSON), "gibbs"),
        pytest.param(bm.from_numpyro(own_poisson), "nuts", marks=pytest.mark.slow),
    ],
)
def test_pooled_shares_are_those_of_enumeration(model, engine):
    assert 0.1 < TRUTH[0, 4] < 0.4, "the modes must differ in mass, and both matter"
    fit = checked_fit(model, TORN, engine)
    optima = fit.diagnostics.optima
    assert fit.diagnostics.ok
    assert fit.posterior["pi"].shape == (4, 1000, 2)
    assert 0 < optima["mass_se"][1] < 0.01
    assert optima["mass"][1] == pytest.approx(TRUTH[0, 4], abs=4 * optima["mass_se"][1])
    np.testing.assert_allclose(fit.coclustering(), TRUTH, atol=4 * 0.01)


def test_the_print_gives_each_share_and_the_difference(torn):
    (note,) = (finding for finding in torn.diagnostics.findings if finding.kind == "modes")
    assert f"Mode 1 has {torn.diagnostics.optima['mass'][1]:.0%} ± 1%, and clusters 33% of the rows" in note.message
    assert note.harmless and "several modes" in repr(torn)


@pytest.mark.parametrize("engine", ["nuts", "gibbs", "svi", MODE])
def test_a_mode_alone_is_a_fit(engine, tmp_path):
    checked_fit(bm.Mixture(2, POISSON), TORN, engine, expect=["rivals"]).save(tmp_path / "fit.nc")
    fit = bm.load(tmp_path / "fit.nc")
    for i, means in enumerate([[TORN[4:].mean(), TORN[:4].mean()], [TORN[:8].mean(), TORN[8:].mean()]]):
        alone = fit.mode(i)
        np.testing.assert_allclose(alone.posterior["mu"].mean(("chain", "draw")).squeeze(), means, rtol=0.02)
        assert alone.diagnostics.ok and "conditional" in kinds(alone)
    with pytest.raises(bm.ModelError, match="i must"):
        fit.mode(len(fit.diagnostics.optima))


@pytest.mark.parametrize("engine", [MODE, "svi"])
def test_one_point_or_one_normal_owns_up_to_the_mass_that_it_ignores(engine):
    fit = checked_fit(bm.Mixture(2, POISSON), TORN, engine, expect=["rivals"])
    (problem,) = fit.diagnostics.problems
    assert (problem.kind, problem.remedy.engine) == ("rivals", "Gibbs")


def test_modes_that_cannot_be_weighed_are_a_fault():
    fit = checked_fit(bm.Mixture(2, POISSON, weights=bm.StickBreaking()), TORN, expect=["modes"])
    assert "could not weigh" in fit.diagnostics.problems[0].message


def test_shares_are_counted_where_chains_cross_and_weighed_where_they_do_not():
    rng = np.random.default_rng(0)
    nearest = np.r_[1 * (rng.random((3, 1000)) < 0.25), np.full((1, 1000), 2)]
    found = shares(nearest, np.ones(4), lambda draws: Estimate(np.log(1 if draws[-1] else 9), 0.01), rng)
    assert found.mode.tolist() == [0, 0, 2, -1]
    np.testing.assert_allclose(found.mass, [0.675, 0.225, 0.1, 0], atol=0.03)
    assert found.se[1] == pytest.approx(0.9 * np.sqrt(0.25 * 0.75 / 3000), rel=0.25)


def test_many_stuck_chains_do_not_pass_for_a_count():
    nearest = np.repeat(np.arange(200) < 10, 100).reshape(200, 100) * 1
    found = shares(nearest, np.ones(2), lambda _: Estimate(), np.random.default_rng(0))
    assert np.isinf(found.se).all()


@pytest.mark.slow
def test_a_spike_with_no_mass_loses():
    """Each group shifts every mean, so a component of no width can sit on one row of each."""
    rng = np.random.default_rng(0)
    g, weights = rng.integers(0, 8, 600), rng.dirichlet([3, 3, 3], 8)
    z = np.array([rng.choice(3, p=weights[i]) for i in g])
    y = rng.normal(np.array([-4, 0, 4.0])[z] + rng.normal(0, 0.3, (8, 3))[g, z], 0.8)

    def model(g, y):
        with numpyro.plate("k", 3):
            mu, sigma = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("sigma", dist.HalfNormal(2))
        tau, pi = numpyro.sample("tau", dist.HalfNormal(1)), numpyro.sample("pi", dist.Dirichlet(np.ones(3)))
        shift = numpyro.sample("shift", dist.Normal(0, 1).expand([8, 3]).to_event(2))
        with numpyro.plate("n", len(g)):
            z = numpyro.sample("z", dist.Categorical(pi))
            numpyro.sample("y", dist.Normal(mu[z] + tau * shift[g, z], sigma[z]), obs=y)

    fit = checked_fit(bm.from_numpyro(model), {"g": g, "y": y})
    np.testing.assert_allclose(np.sort(fit.summary("mu")["mean"]), [-4, 0, 4], atol=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("k", [4, 5, 6])
def test_the_penguins_settle_with_spare_components(k, penguins):
    assert checked_fit(bm.Mixture(k), penguins).diagnostics.ok


@pytest.mark.slow
@pytest.mark.parametrize("crossings", ["rare", "frequent"])
def test_pooled_assignments_are_those_of_very_long_gibbs_chains(crossings):
    """The long chains are neither weighed nor pooled. Which of two groups owns a spare component changes rarely."""
    y, k, thin = (blobs([[0, 0], [5, 5]], 300), 3, 800) if crossings == "rare" else (bm.datasets.faithful(), 4, 200)
    fit = checked_fit(bm.Mixture(k), y)
    record, optima = fit.record, fit.diagnostics.optima
    assert (optima["mass"] > 0.1).sum() == (2 if crossings == "rare" else 1)

    def together(number):
        start = {name: values[0] for name, values in record.draws.flat.items()}
        params = sweeper.run(start, 1000, thin, np.random.default_rng(number)).params
        stacked = responsibilities_of(sweeper.target, record.rows, params).reshape(-1, len(y))
        return stacked.T @ stacked / 1000

    with record.computing():
        sweeper = Sweeper(record.draws.target, Feed(record.rows), Progress(False))
        by_chain = np.array(map_tasks(together, range(8)))
    expected, error = by_chain.mean(0), by_chain.std(0, ddof=1) / np.sqrt(len(by_chain))
    assert error.max() < 0.05, "the long chains must cross often enough to be a reference"
    variance = error**2 + expected * (1 - expected) / thresholds.MIN_ESS + optima["mass_se"].max() ** 2
    assert (np.triu(np.abs(np.asarray(fit.coclustering()) - expected), 1) <= 4 * np.sqrt(variance + 1e-6)).all()


def test_under_a_survey_several_modes_are_a_fault():
    table = pd.DataFrame({"y": TORN, "w": 1.0})
    fit = checked_fit(bm.Mixture(2, POISSON), table, "nuts", survey=bm.Survey("w"), expect=["modes"])
    assert "around one mode only" in fit.diagnostics.problems[0].message
