"""Before and after the data: draws from the prior, power-scaling, and a prior that the data contradicts."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, handlers, plate, sample
from scipy import special, stats

import bayesmix as bm
from bayesmix.findings import Kind
from models import signal_and_outliers
from tests.helpers import ANYTHING, blobs, checked_fit, kinds, mcse

Y = blobs([0.0, 8.0], 20)


def two_normals(y, centre=4.0, width=5.0, power=1.0):
    pi = sample("pi", dist.Dirichlet(np.full(2, 1 + power)))
    mu = sample("mu", dist.Normal(centre, width / power**0.5).expand([2]))
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(pi))
        sample("y", dist.Normal(mu[z]), obs=y)
    deterministic("n_first", (z == 0).sum())


def built_in(centre=4.0, width=5.0, power=1.0):
    family = bm.Gaussian(priors={"mu": dist.Normal(centre, width / power**0.5)}, fixed={"sigma": 1.0})
    return bm.Mixture(2, family, weights=bm.Dirichlet(1 + power))


@pytest.mark.parametrize("model", [bm.from_numpyro(two_normals), built_in()], ids=["program", "built-in"])
def test_prior_draws_follow_the_prior(model):
    checks = bm.prior_predictive(model, pd.DataFrame({"y": Y}), 1000)
    prior, tables = checks["prior"], checks["prior_predictive"]["y"].to_numpy()[0]
    assert stats.kstest(prior["pi"][0, :, 0], stats.beta(2, 2).cdf).pvalue > 0.001
    assert stats.kstest(prior["mu"].to_numpy().ravel(), stats.norm(4, 5).cdf).pvalue > 0.001
    assert stats.kstest(tables[:, 0], stats.norm(4, 26**0.5).cdf).pvalue > 0.001
    assert abs(tables[..., None] - prior["mu"].to_numpy().reshape(-1, 1, 2)).min(-1).max() < 6
    np.testing.assert_array_equal(checks["observed_data"]["y"], Y)
    assert len(bm.plot.ppc(checks).figure.axes[0].lines) > 20


def test_a_flat_prior_has_no_draws():
    def flat(y):
        handlers.mask(lambda: sample("shift", dist.Normal()), mask=False)()
        two_normals(y)

    with pytest.raises(bm.ModelError, match="'shift'"):
        bm.prior_predictive(bm.from_numpyro(flat), {"y": Y})


@pytest.mark.parametrize("program", [True, False])
def test_a_prior_in_other_units_is_a_finding(program):
    def fitted(**prior):
        model, data = (bm.from_numpyro(two_normals), {"y": Y} | prior) if program else (built_in(**prior), Y)
        return checked_fit(model, data, expect=[Kind.CONFLICT, Kind.FAMILY] if prior else [])

    assert fitted().diagnostics.ok
    wrong = fitted(centre=0.0, width=0.7)
    assert not wrong.diagnostics.ok and "prior for 'mu' conflicts" in repr(wrong)
    assert wrong.sensitivity().filter(like="mu", axis=0)["diagnosis"].str.contains("conflict").any()


@pytest.mark.slow
def test_data_from_the_prior_is_seldom_in_conflict_with_it():
    model, alarms = bm.from_numpyro(signal_and_outliers.model), 0
    for seed in range(100):
        data = bm.simulate(model, 30, like={"y": Y}, seed=seed).data
        alarms += Kind.CONFLICT in kinds(checked_fit(model, data, bm.NUTS(draws=400, chains=2), expect=ANYTHING))
    assert alarms <= 1


@pytest.mark.slow
@pytest.mark.parametrize("program", [True, False])
@pytest.mark.parametrize("width", [5.0, 1.0, 0.6])
def test_sensitivities_agree_with_refits(program, width):
    """The distance to refits with the prior raised to a power, over log2 of the power."""

    def fitted(power):
        given = {"width": width, "power": power}
        model, data = (bm.from_numpyro(two_normals), {"y": Y[5:]} | given) if program else (built_in(**given), Y[5:])
        return checked_fit(model, data, bm.NUTS(draws=25_000), expect=ANYTHING, seed=int(10 * power))

    def distance(first, second):
        """The cumulative Jensen-Shannon distance, from whichever end gives more."""
        grid = np.linspace(min(first.min(), second.min()), max(first.max(), second.max()), 2000)
        below = np.array([np.searchsorted(np.sort(own, None), grid) / own.size for own in (first, second)])
        return max(
            np.sqrt(special.rel_entr(own, own.mean(0)).sum() / np.log(2) / own.sum()) for own in (below, 1 - below)
        )

    fit, power = fitted(1.0), 1.2
    for name in ("mu", "pi"):
        own, *refits = (one.posterior[name].to_numpy()[:, :, 0] for one in (fit, fitted(1 / power), fitted(power)))
        moved = np.mean([distance(own, other) for other in refits]) / np.log2(power)
        floor = distance(own[:2], own[2:]) / np.log2(power)  # what Monte Carlo error alone gives
        found = fit.sensitivity().filter(like=f"{name}[0", axis=0)["prior"].item()
        assert abs(found - moved) < 2 * floor + 0.05 * moved  # the slope is not quite a secant


def test_joint_draws_of_z_carry_the_doubt_about_the_parameters():
    y = blobs([0.0, 2.0], 40)
    fit = checked_fit(built_in(), y, expect=ANYTHING)
    sizes, chances = fit.draw_assignments(4000).sum(1), fit.responsibilities().to_numpy()[..., 1]
    variance = chances.sum(-1).var() + (chances * (1 - chances)).sum(-1).mean()
    assert abs(sizes.mean() - chances.sum(-1).mean()) < 4 * sizes.std() / 4000**0.5
    assert abs(sizes.std() - variance**0.5) < 4 * mcse(sizes[None], "sd")
