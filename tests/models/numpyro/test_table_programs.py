"""The latent class and mixed-type programs against their built-in twins."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesmix as bm
from models import latent_class, mixed_types
from tests.helpers import checked_fit

# A posterior mode tests the priors as well as the likelihood. Two optimisers agree on it to about this.
ENGINE, TOLERANCE = bm.EM(starts=2, map=True, tol=1e-12), 1e-4


def assert_twins(own, built_in, names):
    for name, twin in names.items():
        found, expected = own.posterior[name].squeeze(), built_in.posterior[twin].squeeze()
        np.testing.assert_allclose(found, expected, atol=TOLERANCE, err_msg=name)
    np.testing.assert_allclose(own.predict_proba(), built_in.predict_proba(), atol=TOLERANCE)
    np.testing.assert_allclose(own.score_samples(), built_in.score_samples(), atol=10 * TOLERANCE)


@pytest.mark.slow
def test_latent_class():
    rng, z = np.random.default_rng(0), np.repeat([0, 1], [120, 60])
    codes = np.where(rng.random((180, 5)) < 0.6, 2 * z[:, None], rng.integers(3, size=(180, 5)))
    codes[rng.random(codes.shape) < 0.1] = -1
    program = bm.from_numpyro(latent_class.model, dims=latent_class.DIMS)
    own = checked_fit(program, {"y": codes, "n_components": 2, "n_levels": 3}, ENGINE)
    built_in = checked_fit(bm.Mixture(2, bm.Categorical()), np.where(codes < 0, np.nan, codes), ENGINE)
    assert_twins(own, built_in, {"pi": "pi", "probs": "probs"})


@pytest.mark.slow
def test_mixed_types():
    rng, z = np.random.default_rng(0), np.repeat([0, 1], [120, 60])
    table = pd.DataFrame(
        {
            "score": rng.normal(3 * z),
            "member": rng.binomial(1, 0.2 + 0.6 * z),
            "visits": rng.poisson(2 + 5 * z),
            "region": rng.binomial(2, 0.3 + 0.4 * z),
        }
    )
    blocks = {
        "score": bm.Gaussian(priors={"mu": dist.Normal(0, 10), "sigma": dist.HalfNormal(5)}),
        "member": bm.Bernoulli(),
        "visits": bm.Poisson(priors={"mu": dist.Gamma(1, 0.1)}),
        "region": bm.Categorical(),
    }
    own = checked_fit(bm.from_numpyro(mixed_types.model, dims=mixed_types.DIMS), table, ENGINE)
    built_in = checked_fit(bm.Mixture(2, bm.Columns(blocks)), table, ENGINE)
    names = {"mu": "score.mu", "sigma": "score.sigma", "share": "member.mu", "rate": "visits.mu"}
    assert_twins(own, built_in, names | {"pi": "pi", "probs": "region.probs"})
    with pytest.raises(bm.ModelError, match="complete data"):
        own.impute()
