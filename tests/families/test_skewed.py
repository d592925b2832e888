"""Skewed families, beyond the conformance suite."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesmix as bm
from tests.helpers import checked_fit, kinds
from tests.models.observation.oracles import assert_scores, estimated, published, rough, skewed

TRUTH = {"xi": [[1.0, -2.0]], "omega": [[[2.0, 0.8], [0.8, 1.0]]], "alpha": [[5.0, -2.0]]}


@pytest.mark.parametrize("name", ["skew_ais", "skew_bmi"])
@pytest.mark.parametrize(("key", "family"), [("skew_normal", bm.SkewNormal()), ("skew_t", bm.SkewT())])
def test_published_fits_are_matched_or_beaten(reference, name, key, family):
    table, entry = published(reference, name)
    # On the athletes a skew-t has a second mode, with some of the posterior.
    fit = checked_fit(bm.Mixture(2, family), table[entry["columns"]], "em", expect=["rivals"] * (name == "skew_ais"))
    answer = entry["fits"][key]
    assert fit.log_likelihood > answer["loglik"] - 0.05 and fit.record.draws.target.n_free == answer["n_parameters"]
    assert not {"boundary", "collapsed"} & kinds(fit)
    if fit.log_likelihood < answer["loglik"] + 0.3:
        np.testing.assert_allclose(fit.posterior["alpha"][0, 0], answer["bfgs_from_here"]["alpha"], atol=0.1)


@pytest.mark.parametrize("family", [bm.SkewNormal(), bm.SkewT(7)])
def test_reported_moments_and_filled_gaps_are_those_of_the_density(family):
    table = bm.simulate(bm.Mixture(1, family), 300, TRUTH).data
    fit, (own,) = estimated(family, table, 1)
    step = np.linspace(-5, 5, 601)
    grid = np.stack(np.meshgrid(np.sinh(step), np.sinh(step)), -1).reshape(-1, 2)
    mass = np.exp(skewed(grid, **own, df=getattr(family, "df", None))) * np.hypot(1, grid).prod(1)
    np.testing.assert_allclose(own["mu"], np.average(grid, 0, mass), atol=1e-4)
    np.testing.assert_allclose(own["cov"], np.cov(grid.T, aweights=mass, ddof=0), atol=1e-3)

    far = np.array([[0.0, 2.0], [30.0, 0.0], [-6.0, -30.0]])
    np.testing.assert_allclose(fit.score_samples(far), skewed(far, **own, df=getattr(family, "df", None)), rtol=1e-8)

    line = np.sinh(np.linspace(-6, 6, 4001))
    along = np.exp(skewed(np.column_stack([line, 0 * line]), **own, df=getattr(family, "df", None)))
    cdf = integrate.cumulative_trapezoid(along, line, initial=0) / np.trapezoid(along, line)
    gappy = pd.DataFrame({"x0": np.nan, "x1": [0.0] * 2000})
    assert fit.impute(gappy[:1])["x0"][0] == pytest.approx(
        np.trapezoid(along * line, line) / np.trapezoid(along, line), 1e-4
    )
    assert stats.kstest(fit.impute(gappy, draws=1)[0]["x0"], lambda x: np.interp(x, line, cdf)).pvalue > 1e-3


def test_a_shape_that_runs_to_infinity_is_a_finding_and_the_prior_stops_it():
    y = np.random.default_rng(0).exponential(size=(60, 1))  # more skewed than any finite shape
    fit, _ = estimated(bm.SkewNormal(), y, 1, expect=["boundary"])
    assert "runs to infinity" in fit.diagnostics.messages[0]
    for engine in bm.EM(map=True), None:
        assert 2 < checked_fit(bm.Mixture(1, bm.SkewNormal()), y, engine).posterior["alpha"][..., 0].median() < 30


@pytest.mark.parametrize("n_columns", [1, 3])
def test_symmetric_data_has_a_sound_posterior(n_columns):
    y = np.random.default_rng(0).normal(size=(400, n_columns))
    fit = checked_fit(bm.Mixture(1, bm.SkewNormal()), y)
    assert fit.diagnostics.ok and 0.05 < (fit.posterior["alpha"] > 0).mean() < 0.95
    np.testing.assert_allclose(fit.posterior["mu"].std(("chain", "draw"))[0], stats.sem(y), rtol=0.1)


@pytest.mark.parametrize("df", [None, 5])
def test_a_skewed_response_is_scored_and_predicted(df):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200)})
    table["y"] = table["x"] * rng.choice([-3, 3], 200) + stats.skewnorm(4).rvs(200, rng)
    fit, components = rough(bm.Regression("y ~ x", bm.SkewT(df) if df else bm.SkewNormal()), table)
    z = np.sinh(np.linspace(-8, 8, 20_001))

    def noise(own):
        """Its values on a grid, and their density."""
        density = np.exp(skewed(z[:, None], np.zeros(1), np.eye(1), own["alpha"][None], df))
        mean = np.trapezoid(z * density, z)
        unit = own["sigma"] / np.sqrt(np.trapezoid((z - mean) ** 2 * density, z))
        return unit, mean, density

    def log_density(own):
        unit, mean, _ = noise(own)
        standard = (table["y"] - own["coef"][0] - own["coef"][1] * table["x"]).to_numpy() / unit + mean
        return skewed(standard[:, None], np.zeros(1), np.eye(1), own["alpha"][None], df) - np.log(unit)

    assert_scores(fit, components, log_density)
    unit, mean, density = noise(components[0])
    ends = np.interp([0.055, 0.945], integrate.cumulative_trapezoid(density, z, initial=0), z)
    found = fit.predict_response({"x": [0.0]}, by_component=True)[0]
    np.testing.assert_allclose(
        found[["lower", "upper"]].iloc[0], components[0]["coef"][0] + unit * (ends - mean), atol=2e-3
    )


def test_known_values_and_priors():
    y = bm.simulate(bm.Mixture(1, bm.SkewT(7)), 300, TRUTH).data
    _, (own,) = estimated(bm.SkewT(fixed={"mu": [2.0, -1.5], "df": 6}), y, 1)
    assert own["df"] == 6 and own["mu"].tolist() == [2.0, -1.5]
    timid = checked_fit(bm.Mixture(1, bm.SkewNormal(priors={"skew": dist.Normal(0, 1e-3)})), y, bm.EM(map=True))
    assert abs(timid.posterior["alpha"]).max() < 0.5
    for make in (
        lambda: bm.SkewT(2),
        lambda: bm.SkewT(fixed={"df": 1}),
        lambda: bm.SkewT(priors={"df": dist.Uniform(1, 9)}),
    ):
        with pytest.raises(bm.ModelError, match="above 2"):
            make()
