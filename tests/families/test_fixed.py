"""`fixed=` holds a parameter at a known value, checked against SciPy and closed forms."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesmix as bm
from tests.helpers import blobs, checked_fit, kinds, mcse

RNG = np.random.default_rng(0)
Y = np.r_[blobs([0.0], 60), blobs([5.0], 30, 1.5, seed=1)]
PAIRS = RNG.multivariate_normal([1, -2], [[2, 0.9], [0.9, 1]], 80)
AMOUNTS = RNG.lognormal(1, 0.5, 80)
LINE = pd.DataFrame({"x": RNG.normal(3, 2, 80), "t": RNG.normal(size=80)})
LINE["y"] = 1 + 2 * LINE["x"] - LINE["t"] + RNG.normal(size=80)
EM = bm.EM(starts=4, tol=1e-12)


def value(fit, name):
    return fit.posterior[name].to_numpy()[0, 0].squeeze()


def n_parameters(fit):
    return round((fit.bic - fit.aic) / (np.log(len(fit.predict())) - 2), 6)


def one(family, data):
    return bm.fit(bm.Mixture(1, family), data, EM, progress=False)


def test_a_known_mean_gives_the_constrained_optimum_and_is_not_counted():
    def loss(v):
        table = stats.norm.logpdf(Y[:, None], [v[0], 6.0], np.exp(v[1:3])) + special.log_softmax([0, v[3]])
        return -special.logsumexp(table, 1).sum()

    best = optimize.minimize(loss, np.zeros(4))
    fit = bm.fit(bm.Mixture(2, [bm.Gaussian(), bm.Gaussian(fixed={"mu": 6.0})]), Y, EM, progress=False)
    assert value(fit, "gaussian2.mu") == 6.0
    assert value(fit, "gaussian2.sigma") == pytest.approx(np.exp(best.x[2]), rel=1e-4)
    assert fit.bic == pytest.approx(2 * best.fun + 4 * np.log(len(Y)))


@pytest.mark.parametrize("engine", ["gibbs", "nuts", "svi"])
def test_a_known_sd_gives_the_conjugate_posterior(engine):
    family = bm.Gaussian(fixed={"sigma": 3.0}, priors={"mu": dist.Normal(1.0, 0.5)})
    fit = bm.fit(bm.Mixture(1, family), Y, engine, progress=False)
    precision, mu = 4 + len(Y) / 9, fit.posterior["mu"].to_numpy()[..., 0, 0]
    assert (fit.posterior["sigma"] == 3).all()
    assert abs(mu.mean() - (4 + Y.sum() / 9) / precision) < 4.5 * mcse(mu)
    assert abs(mu.std() - precision**-0.5) < 4.5 * mcse(mu, "sd")


def test_unknown_k_with_a_known_sd_matches_the_sum_over_partitions():
    y, k_prior = np.array([-1.0, 0.5, 3.0]), np.array([0.5, 0.3, 0.2])
    family = bm.Gaussian(fixed={"sigma": 1.0}, priors={"mu": dist.Normal(0.0, 2.0)})
    fit = checked_fit(bm.Mixture("auto", family, k_prior=k_prior), y, expect=["limit"])
    k, exact = np.arange(1, 4), np.zeros(3)
    for blocks in [[0, 1, 2]], [[0], [1, 2]], [[1], [0, 2]], [[2], [0, 1]], [[0], [1], [2]]:
        prior = k_prior @ (special.perm(k, len(blocks)) / special.poch(k, 3))
        terms = [
            special.factorial(len(b)) * stats.multivariate_normal(cov=4 + np.eye(len(b))).pdf(y[b]) for b in blocks
        ]
        exact[len(blocks) - 1] += prior * np.prod(terms)
    seen = fit.record.unconditional.draws.stats["n_occupied"][..., None] == k
    assert (np.abs(fit.n_clusters() - exact / exact.sum()) < 4.5 * mcse(1.0 * seen)).all()
    assert (fit.posterior["sigma"] == 1).all()


def test_a_known_mean_vector_leaves_the_scatter_about_it():
    fit = one(bm.Gaussian(fixed={"mu": pd.Series({"x1": -1.0, "x0": 0.0})}), PAIRS)
    np.testing.assert_allclose(value(fit, "cov"), (PAIRS - [0, -1]).T @ (PAIRS - [0, -1]) / 80, rtol=1e-5)
    assert n_parameters(fit) == 3


def test_a_known_covariance_leaves_the_mean():
    cov = np.array([[1, 0.5], [0.5, 3]])
    fit = one(bm.Gaussian(fixed={"cov": cov}), PAIRS)
    np.testing.assert_allclose(fit.score_samples(), stats.multivariate_normal(PAIRS.mean(0), cov).logpdf(PAIRS))
    assert n_parameters(fit) == 2


def test_known_sds_leave_the_correlation():
    def loss(rho):
        return -stats.multivariate_normal(PAIRS.mean(0), [[4, 2 * rho], [2 * rho, 1]]).logpdf(PAIRS).sum()

    fit = one(bm.Gaussian(fixed={"sigma": [2, 1]}), PAIRS)
    assert fit.aic == pytest.approx(2 * optimize.minimize_scalar(loss, bounds=(-0.99, 0.99)).fun + 2 * 3)


@pytest.mark.parametrize(
    ("family", "log_density"),
    [
        (bm.LogNormal(fixed={"mu": 4}), lambda s: stats.lognorm.logpdf(AMOUNTS, s, scale=4 * np.exp(-(s**2) / 2))),
        (bm.LogNormal(fixed={"sdlog": 2}), lambda m: stats.lognorm.logpdf(AMOUNTS, 2, scale=m)),
        (bm.Gamma(fixed={"concentration": 1}), lambda m: stats.expon.logpdf(AMOUNTS, scale=m)),
        (bm.StudentT(fixed={"df": 3, "sigma": 2}), lambda m: stats.t.logpdf(AMOUNTS, 3, m, 2)),
    ],
    ids=["mean", "sdlog", "shape", "t"],
)
def test_one_free_parameter_reaches_scipys_optimum(family, log_density):
    best = optimize.minimize_scalar(lambda v: -log_density(v).sum(), bounds=(0.1, 10))
    assert one(family, AMOUNTS).aic == pytest.approx(2 * best.fun + 2)


def test_a_rate_fixed_at_zero_is_the_zero_inflated_poisson():
    counts = np.random.default_rng(0).poisson(2.5, 200) * (np.arange(200) % 3 > 0)
    fit = bm.fit(bm.Mixture(2, [bm.Poisson(fixed={"mu": 0}), bm.Poisson()]), counts, EM, progress=False)
    rate = optimize.brentq(lambda rate: rate / -np.expm1(-rate) - counts[counts > 0].mean(), 0.1, 10)
    assert (value(fit, "poisson1.mu"), value(fit, "poisson2.mu")) == (0, pytest.approx(rate, rel=1e-4))


def test_with_every_component_known_only_the_weights_are_fitted():
    answers = np.repeat(["a", "b", "c"], [50, 30, 20])
    known = [bm.Categorical(fixed={"probs": p}) for p in ({"a": 1, "b": 0, "c": 0}, [0, 0.5, 0.5])]
    fit = bm.fit(bm.Mixture(2, known), answers, EM, progress=False)
    assert fit.aic == pytest.approx(-2 * 50 * np.log(0.5 * 0.25) + 2)


def test_a_known_coefficient_is_an_offset():
    family = bm.Regression("y ~ x + t", bm.Gaussian(fixed={"sigma": 2}), fixed={"coef": {"x": 1.5}})
    fit = one(family, LINE)
    slope, intercept = np.polyfit(LINE["t"], LINE["y"] - 1.5 * LINE["x"], 1)
    np.testing.assert_allclose(value(fit, "coef"), [intercept, 1.5, slope], rtol=1e-5)
    assert (value(fit, "sigma"), n_parameters(fit)) == (2, 2)


class Waiting(bm.Family):
    """Reports a mean in place of its own parameter."""

    traced = ("priors", "scales")

    def parameters(self):
        return {"rate": bm.Parameter(dist.LogNormal(0.0, 2.0)), "shape": bm.Parameter(dist.LogNormal(0.0, 2.0))}

    def distribution(self, params):
        return dist.Gamma(params["shape"], params["rate"])

    def report(self, params):
        return {"scale": 1 / params["rate"], "shape": params["shape"], "mean": params["shape"] / params["rate"]}

    def from_report(self, reported):
        return {"rate": 1 / reported["scale"], "shape": reported["shape"]}


def test_your_own_family_is_fixed_by_its_reported_names():
    fit = one(Waiting(fixed={"scale": 2.0}), AMOUNTS)
    assert value(fit, "shape") == pytest.approx(stats.gamma.fit(AMOUNTS, floc=0, fscale=2)[0], rel=1e-4)
    with pytest.raises(bm.ModelError, match="can't hold 'mean'"):
        one(Waiting(fixed={"mean": 2.0}), AMOUNTS)


def test_a_known_width_is_never_called_a_collapse():
    assert kinds(one(bm.Gaussian(fixed={"sigma": 0.1}), Y.round())) == set()


def test_simulation_and_saved_fits_keep_the_value(tmp_path):
    model = bm.Mixture(2, bm.Gaussian(fixed={"sigma": 0.5}))
    data, z, _ = bm.simulate(model, 400, {"mu": [0, 9]})
    assert stats.kstest(data["x0"] - 9 * z, stats.norm(0, 0.5).cdf).pvalue > 1e-5
    fit = bm.fit(model, data, EM, progress=False)
    fit.save(tmp_path / "fit.nc")
    again = bm.load(tmp_path / "fit.nc")
    assert (again.model, again.bic) == (model, fit.bic)


@pytest.mark.parametrize(
    ("make", "data", "message"),
    [
        (lambda: bm.Gaussian(fixed={"mean": 0}), Y, "no parameter 'mean'.*'mu'"),
        (lambda: bm.Gaussian(fixed={"mu": np.nan}), Y, "finite number"),
        (lambda: bm.Gaussian(fixed={"mu": [0, 5]}), Y, "list of families"),
        (lambda: bm.Gaussian(fixed={"mu": {"x0": 1}}), PAIRS, "Columns"),
        (lambda: bm.Gaussian(fixed={"sigma": -1}), Y, "above 0"),
        (lambda: bm.Gaussian(fixed={"cov": 1}), PAIRS, "positive definite"),
        (lambda: bm.Gaussian(fixed={"mu": 0}, priors={"mu": dist.Normal()}), Y, "both fixed"),
        (lambda: bm.Gaussian(fixed={"sigma": 1}, priors={"scale": dist.Gamma(1.0)}), Y, "no use for a prior"),
        (lambda: bm.Bernoulli(fixed={"mu": 1.5}), PAIRS > 0, "outside the parameter's range"),
        (lambda: bm.Multinomial(fixed={"mu": [0.5, 0.4]}), 1 * (PAIRS > 0), "sum to 1"),
        (lambda: bm.Regression("y ~ x", fixed={"coef": {"z": 1}}), LINE, "no entry 'z'"),
        (lambda: bm.Uniform(fixed={"mu": 0}), Y, "no parameters"),
    ],
)
def test_a_value_that_makes_no_sense_is_refused(make, data, message):
    with pytest.raises(bm.ModelError, match=message):
        bm.fit(bm.Mixture(2, make()), data, EM, progress=False)
