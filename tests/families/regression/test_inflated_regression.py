"""A response's predictive distribution where only some components are regressions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from tests.helpers import checked_fit

RNG = np.random.default_rng(0)
X, KEPT = RNG.uniform(-1, 1, 300), RNG.random(300) < 0.7
NEW = pd.DataFrame({"x": [-1.0, 0.0, 2.0]})


def fitted(families, y):
    fit = checked_fit(bm.Mixture(2, families), pd.DataFrame({"x": X, "y": y}), bm.EM(starts=2))
    point = {name.partition(".")[2] or name: values.to_numpy()[0, 0] for name, values in fit.posterior.items()}
    return fit, point, point["coef"][0, 0] + point["coef"][0, 1] * NEW["x"].to_numpy()


def test_a_zero_inflated_poisson():
    fit, point, eta = fitted([bm.PointMass(), bm.Regression("y ~ x", bm.Poisson())], KEPT * RNG.poisson(np.exp(1 + X)))
    zero, found = point["pi"][0], fit.predict_response(NEW, prob=0.8)
    np.testing.assert_allclose(found["mean"], (1 - zero) * np.exp(eta))
    np.testing.assert_array_equal(found["lower"], 0)
    np.testing.assert_array_equal(found["upper"], stats.poisson.ppf((0.9 - zero) / (1 - zero), np.exp(eta)))


def test_a_quantile_at_an_atom_is_exact():
    fit, point, eta = fitted([bm.PointMass(), bm.Regression("y ~ x")], KEPT * RNG.normal(9 + X))
    zero, found = point["pi"][0], fit.predict_response(NEW, prob=0.8)
    np.testing.assert_array_equal(found["lower"], 0)
    np.testing.assert_allclose(found["upper"], stats.norm.ppf((0.9 - zero) / (1 - zero), eta, point["sigma"]), 1e-6)


def test_a_regression_beside_noise():
    y = np.where(KEPT, RNG.normal(X, 0.3), RNG.uniform(-10, 20, 300))
    fit, point, eta = fitted([bm.Regression("y ~ x"), bm.Uniform(-10, 20)], y)
    (line, noise), found = point["pi"], fit.predict_response(NEW, prob=0.9)
    np.testing.assert_allclose(found["mean"], line * eta + noise * 5)
    below = line * stats.norm.cdf(found["upper"], eta, point["sigma"]) + noise * (found["upper"] + 10) / 30
    assert below.tolist() == pytest.approx([0.95] * 3, abs=4 * noise * np.sqrt(0.25 / 200_000))
