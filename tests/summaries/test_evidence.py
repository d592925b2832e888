"""The evidence, against enumeration, the mean likelihood under the prior, and published values."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import bayesmix as bm
from bayesmix import backends
from bayesmix.density.splitmix import as_key
from bayesmix.engines.base import random_key
from bayesmix.engines.feed import Feed
from tests.engines.test_modes import TORN
from tests.enumeration import POISSON, RATE, SHAPE, exact
from tests.helpers import ANYTHING, checked_fit, expecting

COUNTS = np.array([3, 5, 4, 7, 15, 18, 22, 16, 9])
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 6))
FEW = pd.DataFrame({"x": X, "y": 50 + 7 * Y, "id": [0, 0, 0, 1, 1, 1]})


def assert_near(found, truth, error=0.0):
    assert found.se < 0.05
    assert found.log_evidence == pytest.approx(truth, abs=4 * np.hypot(found.se, error) + 0.01)


@pytest.mark.parametrize(
    ("y", "k", "engine"), [(COUNTS, 1, "nuts"), (COUNTS, 2, "gibbs"), (COUNTS, 3, "gibbs"), (TORN, 2, "nuts")]
)
def test_it_is_that_of_enumeration(y, k, engine):
    assert_near(checked_fit(bm.Mixture(k, POISSON), y, engine).evidence(), exact(y, k).log_evidence)


@pytest.mark.parametrize("other_rate", [1.2 * RATE, 5 * RATE])
def test_labellings_that_the_priors_tell_apart_count_too(other_rate):
    y, other = np.array([3, 5, 4, 7, 55, 58, 62, 56]), bm.Poisson(priors={"mu": dist.Gamma(SHAPE, other_rate)})
    fit = checked_fit(bm.Mixture(2, [POISSON, other]), y)
    assert_near(fit.evidence(), exact(y, 2, rate=np.array([RATE, other_rate])).log_evidence)


# Every prior and bijection that leaves a constant out.
CASES = {
    "full": (bm.Mixture(2), FEW[["x", "y"]][:4]),
    "diag": (bm.Mixture(2, bm.Gaussian("diag")), FEW[["x", "y"]][:4]),
    "VEE": (bm.Mixture(1, bm.Gaussian("VEE")), FEW[["x", "y"]][:4]),
    "sigma and corr": (bm.Mixture(1, bm.Gaussian(priors={"sigma": dist.HalfNormal(9)})), FEW[["x", "y"]][:4]),
    "t": (bm.Mixture(1, bm.StudentT()), FEW["y"]),
    "gamma": (bm.Mixture(2, bm.Gamma()), FEW["y"]),
    "weibull": (bm.Mixture(1, bm.Weibull()), FEW["y"]),
    "log-normal": (bm.Mixture(1, bm.LogNormal()), FEW["y"]),
    "beta": (bm.Mixture(1, bm.Beta()), FEW["y"] / 100),
    "angles": (bm.Mixture(2, bm.VonMises()), FEW["x"]),
    "counts": (bm.Mixture(2, bm.NegativeBinomial()), COUNTS),
    "categories": (bm.Mixture(2, bm.Categorical()), pd.DataFrame({"a": list("aabbca"), "b": list("xxyyzx")})),
    "ordinal": (bm.Mixture(2, bm.Ordinal()), pd.DataFrame({"a": [1, 2, 3, 4, 4, 1], "b": [1, 1, 2, 3, 3, 2]})),
    "gated": (bm.Mixture(3, weights=bm.Gated("~ x")), FEW[["x", "y"]]),
    "coefficients": (bm.Mixture(2, bm.Regression("y ~ x", priors={"coef": dist.Normal(20, 30)})), FEW[["x", "y"]]),
    "random slopes": (bm.Mixture(1, bm.Regression("y ~ x + (1 + x | id)")), FEW),
    "proportional": (
        bm.Mixture(2, bm.Regression("y ~ 1 + (1 | id)", random_covariance="proportional")),
        FEW[["y", "id"]],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_is_the_mean_likelihood_of_draws_from_the_prior(name):
    """The priors' samplers share no code with their densities."""
    fit = checked_fit(*CASES[name], "nuts", expect=ANYTHING)
    target, n_draws = fit.record.draws.target, 20_000

    def drawn(key):
        keys = iter(jax.random.split(as_key(key), 50))
        return target.visit(lambda _name, prior, _bijection: prior.sample(next(keys)))

    with backends.using(backends.preferred()):
        draw = backends.traced(jax.vmap(drawn))
        batches = [draw(random_key(np.random.default_rng(batch), 1000)) for batch in range(n_draws // 1000)]
        params = jax.tree.map(lambda *own: np.concatenate(own), *batches)
        log_likelihood = np.nan_to_num(Feed(fit.record.rows).density(target).log_likelihoods(params), nan=-np.inf)
    truth = logsumexp(log_likelihood) - np.log(n_draws)
    error, found = np.exp(log_likelihood - truth).std() / np.sqrt(n_draws), fit.evidence()
    print(f"{name}: {found.log_evidence:.3f} ± {found.se:.3f}, and from the prior {truth:.3f} ± {error:.3f}")
    assert found.log_evidence == pytest.approx(truth, abs=4 * np.hypot(found.se, error))


def chib(k, free):
    def model(y):
        pi = numpyro.sample("pi", dist.Dirichlet(np.ones(k)))
        mu = numpyro.sample("mu", dist.Normal(20, 10).expand([k]).to_event(1))
        variance = numpyro.sample("variance", dist.InverseGamma(3, 20).expand([k] * free).to_event())
        with numpyro.plate("n", len(y)):
            z = numpyro.sample("z", dist.Categorical(pi))
            numpyro.sample("y", dist.Normal(mu[z], (variance[z] if free else variance) ** 0.5), obs=y)

    return bm.from_numpyro(model)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "free", "published"), [(2, False, -239.764), (3, False, -226.803), (3, True, -226.791)])
def test_the_galaxies_have_their_published_evidence(k, free, published, reference):
    y = pd.read_csv(reference / "galaxies_rg.csv").iloc[:, -1].to_numpy()
    found = checked_fit(chib(k, free), y, expect=["divergences"]).evidence()
    print(f"K={k}, free={free}: {found.log_evidence:.3f} ± {found.se:.3f}")
    assert found.log_evidence == pytest.approx(published, abs=0.1)


def test_select_gives_a_probability_for_each_k():
    k_prior, models = np.array([0.2, 0.2, 0.6]), [bm.Mixture(k, POISSON) for k in (1, 2, 3)]
    truth = softmax([exact(COUNTS, k).log_evidence for k in (1, 2, 3)] + np.log(k_prior))
    with expecting():
        found = bm.select(models, COUNTS, "gibbs", criterion="evidence", k_prior=k_prior.tolist(), progress=False)
    np.testing.assert_allclose(found.table["probability"].sort_index(), truth, atol=found.table["se"].max() * 2)
    assert found.best.model.n_components == 1 + truth.argmax()
    assert "depends on the priors" in found.reason
    assert bm.compare(found.fits, "evidence")["log_evidence"].equals(found.table["log_evidence"])


def test_it_is_refused_where_it_has_no_meaning():
    flat = bm.Gaussian(priors={"mu": dist.ImproperUniform(dist.constraints.real, (), ())})
    with pytest.raises(bm.ModelError, match="'mu' is improper"):
        checked_fit(bm.Mixture(1, flat), FEW["y"], expect=ANYTHING).evidence()
    with pytest.raises(bm.ModelError, match="needs posterior draws"):
        checked_fit(bm.Mixture(1), COUNTS, "em").evidence()
    with pytest.raises(bm.ModelError, match="StickBreaking"):
        checked_fit(bm.Mixture(2, POISSON, weights=bm.StickBreaking()), COUNTS, expect=ANYTHING).evidence()
