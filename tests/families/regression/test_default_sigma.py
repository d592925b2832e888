"""With random effects the classes share one sigma, unless the family is named."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.models.specs import code
from tests import saved
from tests.helpers import checked_fit

GROWTH = "y ~ t + (1 | id)"
EM = bm.EM(starts=4)


@pytest.fixture(scope="module")
def visits():
    """Two classes of slope, and across them subjects that differ in their noise."""
    rng, subject, t = np.random.default_rng(0), np.arange(720) // 6, np.arange(720) % 6
    slope, noise = np.where(subject % 2, 0.3, -0.3), np.where(subject // 2 % 2, 0.1, 1)
    return pd.DataFrame({"id": subject, "t": t, "y": rng.normal(rng.normal(size=120)[subject] + slope * t, noise)})


def fitted(visits, *family, **options):
    return checked_fit(bm.Mixture(2, bm.Regression(GROWTH, *family, **options)), visits, EM)


def sigmas(fit):
    return np.sort(fit.posterior["sigma"].to_numpy().ravel())


def test_the_default_is_one_sigma_and_a_named_family_has_one_for_each_class(visits):
    default = fitted(visits)
    assert default.log_likelihood == fitted(visits, bm.Gaussian("tied")).log_likelihood
    assert np.ptp(sigmas(default)) == 0
    slopes = default.summary("coef").filter(like=", t]", axis=0).sort_values("mean")
    assert (abs(slopes["mean"] - [-0.3, 0.3]) < 3 * slopes["sd"]).all()
    assert np.ptp(sigmas(fitted(visits, bm.Gaussian()))) > 0


def test_sigma_can_be_known_or_have_a_prior(visits):
    np.testing.assert_allclose(sigmas(fitted(visits, fixed={"sigma": 0.7})), 0.7)
    family = bm.Regression(GROWTH, priors={"sigma": dist.LogNormal(np.log(2), 1e-4)})
    np.testing.assert_allclose(
        sigmas(checked_fit(bm.Mixture(2, family), visits, bm.EM(2, map=True), expect=["correlated"])), 2, rtol=1e-3
    )


@pytest.mark.parametrize("formula", [GROWTH, "y ~ t"])
@pytest.mark.parametrize("family", [None, bm.Gaussian(), bm.Gaussian("tied")], ids=repr)
def test_the_printed_call_makes_the_same_model(formula, family):
    model = bm.Regression(formula, family)
    assert model.family == (family or bm.Gaussian("tied" if "|" in formula else "full"))
    assert eval(repr(model), {"Regression": bm.Regression, "Gaussian": bm.Gaussian}) == model == eval(code(model))
    assert family or "Gaussian" not in repr(model) + code(model)


def test_an_older_fit_keeps_its_model_when_its_old_call_is_passed():
    path, formula = saved.NEWEST / "random_effects.nc", "y ~ x + (x | subject)"
    expected, old_call = bm.load(path), bm.Regression(formula, random_covariance="proportional")
    assert expected.model.family.family == bm.Gaussian()
    for given in bm.Mixture(2, old_call), old_call:
        loaded = bm.load(path, given)
        assert loaded.model == expected.model
        np.testing.assert_array_equal(loaded.score_samples(), expected.score_samples())
    with pytest.raises(bm.ModelError, match="Pass the model"):
        bm.load(path, bm.Mixture(2, bm.Regression(formula, bm.Gaussian("tied"), random_covariance="proportional")))


@pytest.mark.parametrize("family", [None, bm.Gaussian()], ids=repr)
def test_so_does_one_whose_formula_must_be_passed(visits, tmp_path, family):
    def model(family):
        return bm.Mixture(2, bm.Columns({"y": bm.Regression("y ~ I(t - t.mean()) + (1 | id)", family)}))

    checked_fit(model(family), visits, EM).save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc", model(None)).model == model(family)


@pytest.mark.parametrize("family", [None, bm.Gaussian()], ids=repr)
def test_advice_to_add_a_slope_keeps_the_choice_of_sigma(visits, family):
    spread = np.random.default_rng(1).normal(size=120)[visits["id"]] * visits["t"]
    fit = checked_fit(
        bm.Mixture(1, bm.Regression(GROWTH, family)), visits.assign(y=visits["y"] + spread), "em", expect=["correlated"]
    )
    named = f", {family!r}" if family else ""
    assert f"use Regression('y ~ t + (1 + t | id)'{named})" in repr(fit.diagnostics)
