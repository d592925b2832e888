import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.sklearn import BayesianMixture

FAITHFUL = bm.datasets.faithful()


@pytest.mark.parametrize(
    "covariance", ["full", "tied", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("diag", "spherical"))]
)
def test_em_stands_in_for_gaussian_mixture(covariance):
    ours = BayesianMixture(2, covariance_type=covariance, engine="em", random_state=0).fit(FAITHFUL)
    theirs = GaussianMixture(2, covariance_type=covariance, tol=1e-10, reg_covar=0, max_iter=1000, random_state=0)
    order = np.argsort(-theirs.fit(FAITHFUL).weights_)
    covariances = theirs.covariances_ if covariance == "tied" else theirs.covariances_[order]
    np.testing.assert_allclose(ours.weights_, theirs.weights_[order], rtol=1e-3)
    np.testing.assert_allclose(ours.means_, theirs.means_[order], rtol=1e-3)
    np.testing.assert_allclose(ours.covariances_, covariances, rtol=5e-3, strict=True)
    np.testing.assert_allclose(ours.predict_proba(FAITHFUL), theirs.predict_proba(FAITHFUL)[:, order], atol=5e-3)
    assert ours.score(FAITHFUL) == pytest.approx(theirs.score(FAITHFUL), abs=1e-5)


def test_the_default_is_the_posterior_of_bm_fit(penguins, penguins_fit):
    estimator = BayesianMixture(3, random_state=0)
    np.testing.assert_array_equal(estimator.fit_predict(penguins), penguins_fit.predict())
    np.testing.assert_allclose(estimator.score_samples(penguins), penguins_fit.score_samples())
    assert estimator.converged_
    assert estimator.result_.assignments().index.equals(penguins.index)
    assert list(estimator.result_.posterior["feature"]) == list(penguins.columns)
    rows, components = estimator.sample(2000)
    np.testing.assert_allclose(rows[components == 1].mean(0), estimator.means_[1], rtol=0.03)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(penguins), estimator.predict(penguins))


def test_a_grid_search_over_a_pipeline_finds_two_components():
    pipeline = make_pipeline(StandardScaler(), BayesianMixture(engine="em", random_state=0))
    search = GridSearchCV(pipeline, {"bayesianmixture__n_components": [1, 2]}, cv=KFold(2)).fit(FAITHFUL)
    assert search.best_params_ == {"bayesianmixture__n_components": 2}
    assert np.bincount(search.predict(FAITHFUL)).tolist() == [175, 97]


def test_misuse_gets_the_errors_that_scikit_learn_users_expect():
    with pytest.raises(NotFittedError):
        BayesianMixture().predict(FAITHFUL)
    with pytest.raises(ValueError, match="covariance"):
        BayesianMixture(covariance_type="round").fit(FAITHFUL)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_estimator_checks():
    results = check_estimator(BayesianMixture(engine="em"), on_fail=None)
    assert [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"] == []
    assert len(results) > 30


@pytest.mark.parametrize("covariance", ["tied", pytest.param("auto", marks=pytest.mark.slow)])
def test_auto_chooses_the_number_of_components(covariance):
    waiting = FAITHFUL[["waiting"]]
    ours = BayesianMixture("auto", covariance_type=covariance, engine="em", random_state=0).fit(waiting)
    assert ours.n_components_ == 2
    assert ours.selection_.best is ours.result_
    shares = ours.predict_proba(waiting).T
    np.testing.assert_allclose(ours.means_, [np.average(waiting, 0, own) for own in shares], rtol=1e-4)
    assert ours.covariances_.shape == ((2, 1, 1) if covariance == "auto" else (1, 1))
    variances = np.array([np.cov(waiting["waiting"], aweights=own, ddof=0) for own in shares])
    expected = variances if covariance == "auto" else ours.weights_ @ variances
    np.testing.assert_allclose(ours.covariances_.ravel(), expected, rtol=1e-3)
