"""A different family for each component."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesmix as bm
from bayesmix.runtime import computing
from bayesmix.storage.formats import SeparateSpaces
from tests.helpers import blobs, checked_fit


def value(fit, name):
    return fit.posterior[name].mean(("chain", "draw")).to_numpy().squeeze()


@pytest.fixture(scope="module")
def inflated():
    rng = np.random.default_rng(0)
    return rng.poisson(2.5, 600) * (rng.random(600) > 0.3)


def test_a_point_mass_gives_the_zero_inflated_poisson_estimate(inflated):
    fit = bm.fit(bm.Mixture(2, [bm.PointMass(), bm.Poisson()]), inflated, "em", progress=False)
    rate = optimize.brentq(lambda rate: rate / -np.expm1(-rate) - inflated[inflated > 0].mean(), 0.1, 10)
    assert value(fit, "poisson.mu") == pytest.approx(rate, rel=1e-4)
    assert value(fit, "pi")[0] == pytest.approx(1 - inflated.mean() / rate, rel=1e-3)
    assert (fit.predict_proba()[inflated > 0, 0] == 0).all()
    assert fit.aic == pytest.approx(-2 * fit.score_samples().sum() + 2 * 2)


@pytest.mark.slow
def test_unlike_components_keep_their_places_under_nuts(inflated):
    fit = bm.fit(bm.Mixture(2, [bm.PointMass(), bm.Poisson()]), inflated, progress=False)
    share = fit.posterior["pi"][..., 0].to_numpy()
    assert fit.diagnostics.ok
    assert abs(share.mean() - 0.3) < 4 * share.std()
    assert (fit.sample(500).loc[0] == 0).all().all()


def test_a_uniform_component_takes_the_outliers_and_only_like_components_are_ordered():
    rng = np.random.default_rng(0)
    y = np.vstack([rng.uniform(-30, 30, (25, 2)), blobs([[-4, 0]], 100), blobs([[4, 0]], 200, seed=1)])
    fit = bm.fit(bm.Mixture(3, [bm.Uniform(), bm.Gaussian(), bm.Gaussian()]), y, "em", progress=False)
    pi, mu, cov = (value(fit, name) for name in ("pi", "gaussian.mu", "gaussian.cov"))
    np.testing.assert_allclose(mu, [[4, 0], [-4, 0]], atol=4 / np.sqrt(100))
    groups = sum(pi[1 + k] * stats.multivariate_normal(mu[k], cov[k]).pdf(y) for k in range(2))
    np.testing.assert_allclose(fit.score_samples(), np.log(pi[0] / np.ptp(y, axis=0).prod() + groups))
    assert fit.predict([[500, 500], [4, 0], [-4, 0]]).tolist() == [0, 1, 2]


def test_supports_may_differ():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(0, 1, 150), rng.lognormal(2.5, 0.5, 200)])
    fit = bm.fit(bm.Mixture(2, [bm.Gaussian(), bm.LogNormal()]), y, "em", progress=False)
    densities = [
        stats.norm.pdf(y, value(fit, "gaussian.mu"), value(fit, "gaussian.sigma")),
        stats.lognorm.pdf(y, value(fit, "lognormal.sdlog"), scale=np.exp(value(fit, "lognormal.meanlog"))),
    ]
    np.testing.assert_allclose(fit.score_samples(), np.log(value(fit, "pi") @ densities))
    assert value(fit, "lognormal.meanlog") == pytest.approx(2.5, abs=4 * 0.5 / np.sqrt(200))
    assert (fit.predict_proba()[y <= 0, 1] == 0).all()


def test_a_row_that_no_component_can_produce_is_named():
    cells = pd.Series([0, 1.5, 2.5, -1.0], name="spend")
    with pytest.raises(bm.DataError, match=r"'spend' holds -1\.0 in row 3"):
        bm.fit(bm.Mixture(2, [bm.PointMass(), bm.Gamma()]), cells)


def circle_integral(fit):
    return 2 * np.pi * np.exp(fit.score_samples(np.linspace(-np.pi, np.pi, 360, endpoint=False))).mean()


@pytest.mark.parametrize("noise", [bm.Uniform(), bm.Uniform(0, 2 * np.pi)], ids=repr)
def test_guessers_on_a_circle_have_the_circles_density(noise):
    angles = np.random.default_rng(0).vonmises(0, 4, 200)
    fit, turned = (
        checked_fit(bm.Mixture(2, [bm.VonMises(), noise]), y, bm.EM(starts=2), expect=["empty"])
        for y in (angles, angles + 2 * np.pi)
    )
    assert value(fit, "pi")[1] < 0.05
    assert circle_integral(fit) == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(fit.score_samples(angles + 2 * np.pi), fit.score_samples(), atol=1e-9)
    assert turned.bic == pytest.approx(fit.bic, abs=1e-3)


def test_a_continuous_component_has_no_mass_at_a_point_mass_whatever_the_unit():
    y = np.r_[np.zeros(30), blobs([0.5], 70)]
    for unit in 1, 1e-3:
        fit = bm.fit(bm.Mixture(2, [bm.PointMass(), bm.Gaussian()]), unit * y, bm.EM(starts=2), progress=False)
        assert value(fit, "pi")[0] == pytest.approx(0.3)
        assert value(fit, "gaussian.sigma") == pytest.approx(unit * y[30:].std(), rel=1e-5)


def test_only_a_subject_that_is_always_zero_belongs_to_the_point_mass():
    y = np.r_[np.zeros(13), blobs([0.5], 27)]
    table = pd.DataFrame({"y": y, "id": np.arange(40) // 4})
    fit = checked_fit(bm.Mixture(2, [bm.PointMass(), bm.Gaussian()]), table, bm.EM(starts=2), groups="id")
    np.testing.assert_allclose(fit.predict_proba()[:, 0], np.arange(10) < 3)


@pytest.mark.parametrize(
    ("families", "message"),
    [([bm.Poisson(), bm.Gamma()], "weighed against a probability"), ([bm.Multinomial(), bm.Poisson()], "total of")],
)
def test_families_that_share_no_space_are_refused(families, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(bm.Mixture(2, families), np.random.default_rng(0).poisson(9, (30, 2)) + 1)


def test_densities_of_format_1_are_kept_for_its_files():
    y = np.r_[np.zeros(5), np.linspace(-1, 2, 20), 8.0]
    with computing():
        binding, rows = bm.Mixture(3, [bm.PointMass(), bm.VonMises(), bm.Uniform()])._bind(y, spaces=SeparateSpaces())
    _, (_, angles, noise) = binding.target.normalised().features(rows.fields, False)
    assert angles[1].tolist() == (y > 6.29).tolist()
    np.testing.assert_allclose(noise[0], -np.log(9))
    assert not noise[1].any()
