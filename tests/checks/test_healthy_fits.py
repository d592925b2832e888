"""Twenty healthy fits, of varied families, raise no warning. The suite turns any into an error."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

N = 300


def tables():
    """Each model with rows drawn from it in NumPy, and any options of the fit."""
    rng = np.random.default_rng(0)
    z, three = (rng.random(N) < 0.4).astype(int), rng.integers(3, size=N)
    x, noise = rng.uniform(-2, 2, N), rng.normal(size=(N, 2))
    blobs = (np.array([[0, 0], [6, 0], [2, 6]])[three] + noise) @ [[1, 0.4], [0, 30]]
    answers = rng.random((N, 12)) < (0.15 + 0.7 * np.eye(3).repeat(4, 1))[three]
    levels = np.where(rng.random((N, 6)) < 0.6, 2 * z[:, None], rng.integers(3, size=(N, 6)))
    lines = pd.DataFrame({"x": x, "y": 6 * z + (1 - 2 * z) * x + noise[:, 0] / 2})
    gated = rng.random(N) < 1 / (1 + np.exp(-x))
    panel = pd.DataFrame({"y": 3 * z[np.arange(N) // 5] + noise[:, 0], "who": np.arange(N) // 5})
    mixed = pd.DataFrame(
        {"size": 5 * z + noise[:, 0], "kind": np.array(list("abc"))[levels[:, 0]], "yes": levels[:, 1] > 0}
    )
    counts, edges = np.histogram(6 * z + noise[:, 0], 40)
    guessed = np.where(rng.random(N) < 0.25, rng.uniform(-np.pi, np.pi, N), rng.vonmises(1, 12, N))
    words = rng.multinomial(20, np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])[z])
    return {
        "full": (bm.Mixture(3), blobs),
        "tied with gaps": (bm.Mixture(3, bm.Gaussian("tied")), np.where(rng.random((N, 2)) < 0.1, np.nan, blobs)),
        "known sd": (bm.Mixture(2, bm.Gaussian("diag", fixed={"sigma": 1})), 4 * z[:, None] + noise),
        "histogram": (bm.Mixture(2), edges[1:], {"sample_weight": counts}),
        "student": (bm.Mixture(2, bm.StudentT()), 10 * z + rng.standard_t(4, N)),
        "bernoulli": (bm.Mixture(3), answers),
        "binomial": (bm.Mixture(2, bm.Binomial(12)), rng.binomial(12, 0.2 + 0.55 * z)),
        "categorical": (bm.Mixture(2, bm.Categorical()), levels),
        "multinomial": (bm.Mixture(2, bm.Multinomial()), words),
        "poisson": (bm.Mixture(2, bm.Poisson()), rng.poisson(2 + 10 * z)),
        "negative binomial": (bm.Mixture(2, bm.NegativeBinomial()), rng.negative_binomial(4, 4 / (9 + 90 * z))),
        "zero-inflated": (bm.Mixture(2, [bm.PointMass(), bm.Poisson()]), (1 - z) * rng.poisson(4, N)),
        "log-normal": (bm.Mixture(2, bm.LogNormal()), rng.lognormal(3 * z, 0.5)),
        "gamma": (bm.Mixture(2, bm.Gamma()), rng.gamma(6, 1 + 9 * z)),
        "beta": (bm.Mixture(2, bm.Beta()), rng.beta(4 + 12 * z, 16 - 12 * z)),
        "guessed angles": (bm.Mixture(2, [bm.VonMises(), bm.Uniform()]), guessed),
        "mixed columns": (bm.Mixture(2), mixed),
        "regression": (bm.Mixture(2, bm.Regression("y ~ x")), lines),
        "gated": (bm.Mixture(2, weights=bm.Gated("~ x")), pd.DataFrame({"x": x, "y": 6 * gated + noise[:, 0]})),
        "subjects": (bm.Mixture(2), panel, {"groups": "who"}),
    }


HEALTHY = tables()


@pytest.mark.parametrize("engine", ["em", pytest.param("nuts", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_fit_gets_no_message(name, engine):
    model, data, *options = HEALTHY[name]
    assert bm.fit(model, data, engine, progress=False, **dict(*options)).diagnostics.messages == []
