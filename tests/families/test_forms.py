"""The 14 covariance forms, against SciPy, mclust's optima and their own definitions."""

import json

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesmix as bm
from bayesmix.engines.feed import Feed
from bayesmix.families.gaussian.forms import CODES, NAMED
from bayesmix.testing import check_family
from tests.families.test_conformance import MEANS, normal, student
from tests.helpers import checked_fit

pytestmark = pytest.mark.statistical

DEPEND_ON_UNITS = {"EII", "VII", "EVE", "VVE", "EEV", "VEV"}


def some_slow(codes, *quick):
    return [code if code in quick else pytest.param(code, marks=pytest.mark.slow) for code in codes]


def covariances(code):
    """Two matrices [3, 3] of this form, and of no simpler one."""
    volumes, shapes = np.array([0.6, 1.5]), np.array([[3, 1, 1 / 3], [0.5, 0.4, 5]])
    rotations = stats.ortho_group.rvs(3, 2, random_state=1)
    volume, shape, rotation = (
        {"V": own, "E": own[[0, 0]], "I": np.array([identity] * 2)}[letter]
        for letter, own, identity in zip(code, (volumes, shapes, rotations), (1, np.ones(3), np.eye(3)), strict=True)
    )
    return volume[:, None, None] * (rotation * shape[:, None]) @ rotation.mT


def draw(code, n_rows=300, gaps=0.0):
    rng = np.random.default_rng(0)
    y = np.vstack([rng.multivariate_normal(*own, n_rows // 2) for own in zip(MEANS, covariances(code), strict=True)])
    return np.where(rng.random(y.shape) < gaps, np.nan, y)


def gain_by_gradients(fit):
    """How much higher L-BFGS climbs from the fit's optimum."""
    with fit.record.computing():
        density, optimum = Feed(fit.record.rows.distinct).density(fit.record.draws.target), fit.record.draws.optima[0]

        def loss(u):
            objective, _, gradient = density.value_and_gradient(u, float(fit.engine.map))
            return -objective, -gradient

        return loss(optimum.u)[0] - optimize.minimize(loss, optimum.u, jac=True, method="L-BFGS-B").fun


def assert_has_form(cov, code):
    """cov is [..., 2, D, D]."""
    values = np.linalg.eigvalsh(cov)
    volume = np.exp(np.log(values).mean(-1, keepdims=True))
    first, second = np.moveaxis(cov / volume[..., None], -3, 0)
    assert np.allclose(volume[..., 0, :], volume[..., 1, :]) == (code[0] == "E")
    assert np.allclose(*np.moveaxis(values / volume, -2, 0)) == (code[1] != "V")
    assert np.allclose(first @ second, second @ first) == (code[2] != "V")
    assert np.allclose(cov, cov * np.eye(cov.shape[-1])) == (code[2] == "I")


@pytest.mark.parametrize("code", some_slow(CODES, "EVI", "VEV"))
def test_a_gaussian_form_conforms(code):
    check_family(bm.Gaussian(code), {"pi": [0.6, 0.4], "mu": MEANS, "cov": covariances(code)}, normal)


@pytest.mark.parametrize("code", some_slow(["VII", "EVI", "EEE", "EVV", "VVE", "EEV"], "VVE"))
def test_a_t_form_conforms(code):
    params = {"pi": [0.6, 0.4], "mu": MEANS, "cov": covariances(code), "df": [4, 4]}
    check_family(bm.StudentT(covariance=code), params, student)


@pytest.mark.parametrize("code", some_slow(CODES, "VEI", "VEE", "EVE"))
def test_em_with_gaps_ends_at_an_optimum_of_the_form(code):
    fit = checked_fit(bm.Mixture(2, bm.Gaussian(code)), draw("VVV", gaps=0.15), bm.EM(starts=2), expect=["dependence"])
    assert_has_form(fit.posterior["cov"].to_numpy(), code)
    assert gain_by_gradients(fit) < 1e-3
    sizes = [{"I": 0, "E": 1, "V": 2}[letter] * size for letter, size in zip(code, (1, 2, 3), strict=True)]
    assert fit.aic == pytest.approx(2 * (1 + 6 + sum(sizes)) - 2 * fit.log_likelihood)


@pytest.mark.parametrize("code", some_slow(["VEI", "EVI", "VVE", "EEV"], "VVE"))
def test_em_under_the_prior_ends_at_the_posterior_mode(code):
    fit = checked_fit(bm.Mixture(2, bm.StudentT(covariance=code)), draw("VVV", 40), bm.EM(starts=2, map=True))
    assert gain_by_gradients(fit) < 1e-3


@pytest.mark.parametrize("code", some_slow(CODES, "EEV"))
def test_only_the_stated_forms_depend_on_units(code):
    y, units = draw("VVV"), np.array([1e3, 1.0, 1e-3])
    plain, rescaled = (
        checked_fit(bm.Mixture(2, bm.Gaussian(code)), own, bm.EM(starts=2), expect=["dependence"])
        for own in (y, y * units)
    )
    assert (abs(plain.log_likelihood - rescaled.log_likelihood) > 1e-3) == (code in DEPEND_ON_UNITS)


@pytest.mark.slow
@pytest.mark.parametrize("table", ["iris", "banknote"])
def test_every_form_reaches_the_best_known_likelihood(reference, table):
    known = json.loads((reference / "applied.json").read_text())["covariance_forms"][table]
    data = pd.read_csv(reference / f"{table}.csv").select_dtypes("number")
    for form in known["forms"]:
        fit = checked_fit(
            bm.Mixture(known["k"], bm.Gaussian(form["form"])), data, "em", expect=["dependence", "rivals"]
        )
        posterior = {name: values.to_numpy()[0, 0] for name, values in fit.posterior.items()}
        components = zip(posterior["pi"], posterior["mu"], posterior["cov"], strict=True)
        reached = np.log(sum(pi * stats.multivariate_normal(mu, cov).pdf(data) for pi, mu, cov in components)).sum()
        assert reached > form["best_loglik"] - 0.05, form["form"]
        assert fit.record.draws.target.n_free == form["df"], form["form"]


@pytest.mark.slow
@pytest.mark.parametrize("engine", [bm.NUTS(draws=500), bm.SVI()], ids=["nuts", "svi"])
@pytest.mark.parametrize("code", ["EVI", "VEE", "VVE", "VEV"])
def test_a_posterior_with_gaps_has_the_form_and_covers_the_truth(code, engine):
    fit = checked_fit(bm.Mixture(2, bm.Gaussian(code)), draw(code, 600, gaps=0.05), engine)
    order = np.argsort(fit.posterior["mu"].mean(["chain", "draw"]).to_numpy()[:, 0])
    cov = fit.posterior["cov"].to_numpy()[:, :, order]
    assert_has_form(cov, code)
    assert (np.abs(cov.mean((0, 1)) - covariances(code)) <= 4 * cov.std((0, 1))).all()
    assert not fit.diagnostics.divergences


def test_a_name_and_its_code_are_one_model():
    y = draw("VVV", 60)
    for name, code in NAMED.items():
        named, coded = (
            checked_fit(bm.Mixture(2, bm.Gaussian(own)), y, bm.EM(starts=1, map=True), expect=["dependence", "search"])
            for own in (name, code)
        )
        assert named.posterior.identical(coded.posterior)


def test_one_column_has_only_a_volume():
    y = draw("VVV", 60)[:, 0]
    for code, name in ("EVV", "tied"), ("VEE", "full"):
        coded, named = (
            checked_fit(bm.Mixture(2, bm.Gaussian(own)), y, bm.EM(starts=1), expect=["search"]) for own in (code, name)
        )
        assert coded.bic == pytest.approx(named.bic)


def test_what_a_form_cannot_do_is_refused():
    y = draw("VVV", 60)
    with pytest.raises(bm.ModelError, match="The codes are 'EII', 'VII'"):
        bm.StudentT(covariance="VIV")
    with pytest.raises(bm.ModelError, match="no prior for 'sigma'"):
        checked_fit(bm.Mixture(2, bm.Gaussian("VEV", priors={"sigma": dist.HalfNormal(1.0)})), y)
    with pytest.raises(bm.ModelError, match="can't hold 'sigma' fixed"):
        checked_fit(bm.Mixture(2, bm.Gaussian("VEI", fixed={"sigma": 1.0})), y)
    with pytest.raises(bm.ModelError, match="Gibbs needs"):
        checked_fit(bm.Mixture(2, bm.Gaussian("VEI")), y, "gibbs")
    with pytest.raises(bm.ModelError, match="not valid parameters"):
        bm.simulate(bm.Mixture(2, bm.Gaussian("VEV")), 10, {"mu": MEANS, "cov": covariances("VVV")})
