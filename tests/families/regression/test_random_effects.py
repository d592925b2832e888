"""Random effects against SciPy's dense densities and integrals, against programs, and against lcmm."""

import json
from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import Predictive
from scipy import integrate, special, stats

import bayesmix as bm
from bayesmix.data.formulas.formula import parse
from bayesmix.density.splitmix import as_key
from bayesmix.runtime import computing
from models import censored_trajectories, count_trajectories, growth_mixture
from tests.families.regression.test_covariate_densities import program_densities
from tests.helpers import assert_same_posterior, checked_fit, kinds
from tests.regressions import padded
from tests.trajectories import estimates, look, one_population, two_populations

RNG = np.random.default_rng(0)
SUBJECT = RNG.permutation(np.repeat(np.arange(7), [1, 2, 3, 4, 5, 14, 2]))
TABLE = pd.DataFrame({"id": SUBJECT, "t": RNG.uniform(3, 9, 31), "age": 20 + SUBJECT**2, "h": RNG.uniform(size=31)})
TABLE["y"] = np.where((SUBJECT == 6) | (np.arange(31) % 9 == 4), np.nan, RNG.integers(6, size=31))
GROWTH = "y ~ t + (1 + t | id)"


def by_subject(table):
    return [own.dropna() for _, own in table.groupby("id", sort=False)]


@pytest.mark.parametrize(
    ("random", "covariance", "powers", "n_variances"),
    [
        ("(t + I(t**2) | id)", "common", [0, 1, 2], 6),
        ("(1 + t | id)", "separate", [0, 1], 9),
        ("(1 + t || id)", "proportional", [0, 1], 4),
        ("(0 + t | id)", "common", [1], 1),
    ],
)
def test_a_subject_is_multivariate_normal(random, covariance, powers, n_variances):
    family = bm.Regression(
        f"y ~ t + {random} + age + offset(h)", bm.Gaussian(), shared="age", random_covariance=covariance
    )
    model = bm.Mixture(3, family, weights=bm.Gated("~ age"))
    ((_, p, _, found),) = look(model, TABLE)
    expected = special.log_softmax(p["gate"] @ [[1] * 7, TABLE.groupby("id", sort=False)["age"].first()], 0)
    for (k, i), _ in np.ndenumerate(expected):
        if len(own := by_subject(TABLE)[i]):
            z = own[["t"]].to_numpy() ** powers
            mean = np.column_stack([np.ones(len(own)), own[["t", "age"]]]) @ p["coef"][k] + own["h"]
            cov = z @ p["random_cov"][k] @ z.T + p["sigma"][k] ** 2 * np.eye(len(own))
            expected[k, i] += stats.multivariate_normal(mean, cov).logpdf(own["y"])
    np.testing.assert_allclose(found, expected, rtol=1e-9)

    first, second = p["random_cov"][:2]
    assert np.allclose(first, second) == (covariance == "common")
    assert np.allclose(first / first.trace(), second / second.trace()) == (covariance != "separate")
    assert (np.count_nonzero(first) < first.size) == ("||" in random)
    with computing():
        assert model._bind(TABLE)[0].target.n_free == 4 + 7 + 3 + n_variances


def censored_normal(y, eta, p):
    own = stats.norm(eta, p["sigma"])
    return np.select([y <= 1, y >= 4], [own.logcdf(1), own.logsf(4)], own.logpdf(y))


RESPONSES = {
    "large counts": (bm.Poisson(), lambda y: y**4, lambda y, eta, p: stats.poisson.logpmf(y, np.exp(eta))),
    "negative binomial": (
        bm.NegativeBinomial(),
        lambda y: y,
        lambda y, eta, p: stats.nbinom.logpmf(y, p["concentration"], special.expit(np.log(p["concentration"]) - eta)),
    ),
    "yes or no": (bm.Bernoulli(), lambda y: y % 2, lambda y, eta, p: stats.bernoulli.logpmf(y, special.expit(eta))),
    "binomial": (bm.Binomial(5), lambda y: y, lambda y, eta, p: stats.binom.logpmf(y, 5, special.expit(eta))),
    "censored": (bm.Censored(bm.Gaussian(), 1, 4), lambda y: y, censored_normal),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_random_intercept_is_integrated_out(name):
    family, transform, log_density = RESPONSES[name]
    table = TABLE.assign(y=transform(TABLE["y"]))
    ((_, p, _, found),) = look(bm.Mixture(2, bm.Regression("y ~ t + (1 | id)", family)), table)
    intercepts, expected = np.linspace(-12, 12, 6001), np.empty((2, 7))
    for (k, i), _ in np.ndenumerate(expected):
        own, values = by_subject(table)[i], {key: value[k] for key, value in p.items()}
        eta = values["coef"][0] + values["coef"][1] * own[["t"]].to_numpy() + intercepts
        joint = log_density(own[["y"]].to_numpy(), eta, values).sum(0)
        joint = joint + stats.norm.logpdf(intercepts, 0, values["random_sd"])
        area = integrate.trapezoid(np.exp(joint - joint.max()), intercepts)
        expected[k, i] = np.log(values["pi"] * area) + joint.max()
    np.testing.assert_allclose(found, expected, atol=1e-7)


LINES = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
SPREAD = {"random_sd": dist.HalfNormal(2), "random_corr": dist.LKJCholesky(2, 2.0)}
COUNTS = {"coef": dist.Normal(0, 1), "random_sd": dist.HalfNormal(1)}
TWINS = {
    "growth": (growth_mixture, bm.Regression("y ~ time + (1 + time | subject)", bm.Gaussian(), priors=LINES | SPREAD)),
    "counts": (count_trajectories, bm.Regression("y ~ time + (1 | subject)", bm.Poisson(), priors=COUNTS)),
    "censored": (censored_trajectories, bm.Regression("y ~ time", bm.Censored(bm.Gaussian(), -1, 1), priors=LINES)),
}


def panel(name, n_subjects):
    table = two_populations(0, n_subjects, 4).set_axis(["subject", "time", "y"], axis="columns")
    counts = np.random.default_rng(0).poisson(np.exp(table["y"] / 2 - 1))
    return table.assign(y={"growth": table["y"], "counts": counts, "censored": (table["y"] / 2 - 1).clip(-1, 1)}[name])


@pytest.mark.parametrize("name", TWINS)
def test_built_ins_equal_their_programs(name):
    (module, family), table, differences = TWINS[name], panel(name, 9), []
    standalone = program_densities(partial(module.model, **padded(table)), 9)
    for params, reported, log_prior, found in look(bm.Mixture(2, family), table, "subject", 3):
        values = {key: reported[key] for key in ("pi", "coef", "sigma") if key in reported}
        values |= {key: params[key].squeeze() for key in ("random_sd", "random_corr") if key in params}
        expected_prior, expected = standalone(values)
        np.testing.assert_allclose(found, expected, rtol=1e-7)
        # The built-in's prior is a density of the log odds, of log sds, and of the correlation's inverse tanh.
        jacobian = sum(np.log(values.get(key, 1)).sum() for key in ("pi", "sigma", "random_sd"))
        jacobian += np.log1p(-(values["random_corr"][1, 0] ** 2)) if "random_corr" in values else 0
        differences.append(log_prior - expected_prior - jacobian)
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)


@pytest.mark.slow
def test_the_program_has_the_built_in_posterior():
    (module, family), table = TWINS["growth"], panel("growth", 120)
    program = checked_fit(bm.from_numpyro(module.model, dims=module.DIMS), padded(table)).summary(
        ["pi", "coef", "sigma"]
    )
    ours = checked_fit(bm.Mixture(2, family), table).summary(["pi", "coef", "sigma"]).set_axis(program.index)
    assert_same_posterior(*(type("Summarised", (), {"summary": own.copy}) for own in (program, ours)))


def test_the_default_prior_is_free_of_units_and_origins():
    model, moved = bm.Mixture(2, bm.Regression(GROWTH)), TABLE.assign(t=2000 + TABLE["t"] / 12, y=50 + 30 * TABLE["y"])
    here, there = (np.array([own[2] + own[3].sum() for own in look(model, t, n_points=3)]) for t in (TABLE, moved))
    np.testing.assert_allclose(np.diff(here), np.diff(there), rtol=1e-7)


def test_a_long_history_takes_no_more_features():
    def size(n_visits):
        t = np.tile(np.arange(n_visits), 3)
        table = pd.DataFrame({"id": np.repeat(range(3), n_visits), "t": t, "y": np.sin(np.arange(len(t)))})
        with computing():
            binding, rows = bm.Mixture(2, bm.Regression(GROWTH))._bind(table)
        return [len(row) for row in binding.target.features(rows.fields, False)[1][0][0][1]]

    assert size(6) == size(600)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_em_reaches_a_singular_optimum_and_says_so(seed):
    """With the same times for all, the optimum has a closed form, as in probabilistic PCA."""
    rng, size = np.random.default_rng(seed), 2 + seed % 2
    t = np.arange(6.0) + rng.choice([0, -2.5, 10])
    axes = np.linalg.qr(t[:, None] ** np.arange(size))[0]
    factor = np.tril(rng.normal(size=(size, size))) * rng.choice([0, 0.3, 1, 30], (size, 1))
    y = rng.normal(size=(40, size)) @ factor.T @ axes.T + rng.normal(rng.choice([0, 20]) * t, size=(40, 6))
    residuals = y - y.mean(0) @ axes @ axes.T
    total, variances = (residuals**2).sum() / 40, np.linalg.svd(residuals @ axes)[1] ** 2 / 40
    noise = [(total - variances[:rank].sum()) / (6 - rank) for rank in range(size + 1)]
    rank = max(rank for rank in range(size + 1) if (variances[:rank] > noise[rank]).all())
    best = -20 * (6 * np.log(2 * np.pi * np.e) + np.log(variances[:rank]).sum() + (6 - rank) * np.log(noise[rank]))

    terms = " + ".join(["t", "I(t**2)"][: size - 1])
    table = pd.DataFrame({"id": np.repeat(range(40), 6), "t": np.tile(t, 40), "y": y.ravel()})
    fit = checked_fit(bm.Mixture(1, bm.Regression(f"y ~ {terms} + ({terms} | id)")), table, "em", expect=["boundary"])
    assert abs(fit.log_likelihood - best) < 0.01
    assert ("boundary" in kinds(fit)) == (rank < size)


def assert_covariance(visits, cov):
    error = np.sqrt((cov**2 + np.outer(cov.diagonal(), cov.diagonal())) / len(visits))
    assert (abs(np.cov(visits.T) - cov) < 4 * error).all()


def test_simulated_subjects_have_the_stated_covariance():
    model, like = bm.Mixture(1, bm.Regression(GROWTH)), one_population(0, 4000)
    params = {"coef": [[10, 1]], "sigma": [1], "random_cov": [[[4, -0.6], [-0.6, 0.25]]]}
    x = np.column_stack([np.ones(5), np.arange(5)])
    cov = x @ params["random_cov"][0] @ x.T + np.eye(5)
    simulated = bm.simulate(model, 4000, params, like=like.drop(columns="y")).data["y"].to_numpy().reshape(-1, 5)
    assert_covariance(simulated, cov)


@pytest.mark.slow
def test_the_written_program_draws_each_subjects_effects():
    family = bm.Regression("y ~ t + (t || id)", fixed={"coef": [10, 1], "sigma": 1, "random_sd": [2, 0.5]})
    like, x = one_population(0, 4000), np.column_stack([np.ones(5), np.arange(5)])
    with computing():
        program = Predictive(bm.Mixture(1, family).program(like), num_samples=1)
        written = program(as_key(np.zeros(2, np.uint32)), y=None)["y"].reshape(-1, 5)
    assert_covariance(written, x @ np.diag([4, 0.25]) @ x.T + np.eye(5))


@pytest.fixture(scope="module")
def lcmm(reference):
    return json.loads((reference / "applied.json").read_text())["growth"]


def assert_published(fit, published):
    found, n_own = estimates(fit), len(published["class_coef"][0])
    np.testing.assert_allclose(found["coef"][:, :n_own], published["class_coef"], atol=5e-3)
    np.testing.assert_allclose(found["coef"][0, n_own:], published["shared_coef"], atol=1e-3)
    np.testing.assert_allclose(found["random_cov"][0], published["re_cov"], rtol=1e-3)
    np.testing.assert_allclose(found["sigma"], published["residual_sd"], rtol=1e-4)
    assert abs(fit.bic - published["bic"]) < 0.01


def test_data_hlme_has_the_answers_of_lcmm(reference, lcmm):
    table, published = pd.read_csv(reference / "data_hlme.csv"), lcmm["lcmm_published"]
    family = bm.Regression("Y ~ Time * X1 + (1 + Time | ID)", shared=["X1", "Time:X1"])
    one, two = (
        checked_fit(bm.Mixture(k, family, weights=bm.Gated("~ X2 + X3")), table, "em", expect=["rivals"])
        for k in (1, 2)
    )
    for fit, expected in zip((one, two), lcmm["data_hlme_classmb"]["fits"], strict=False):
        assert abs(fit.log_likelihood - expected["loglik"]) < 1e-3
        assert fit.record.draws.target.n_free == expected["npm"]
    assert_published(one, published["data_hlme_ng1"])
    assert_published(two, published["data_hlme_classmb_ng2"])
    assert np.bincount(two.predict()).tolist() == published["data_hlme_classmb_ng2"]["modal_sizes"]
    errors = two.summary("coef")["sd"].to_numpy().reshape(2, 4)[:, :2]
    np.testing.assert_allclose(errors, published["data_hlme_classmb_ng2"]["class_coef_se"], rtol=2e-3)


def test_paquid_has_the_answers_of_lcmm(reference, lcmm):
    table, terms = pd.read_csv(reference / "paquid.csv"), "age65 + I(age65**2)"
    family = bm.Regression(f"normMMSE ~ {terms} + CEP + ({terms} | ID)", shared="CEP")
    for expected in lcmm["paquid_quadratic"]["fits"]:
        fit = checked_fit(bm.Mixture(expected["ng"], family), table, "em", expect=["rivals"])
        assert abs(fit.log_likelihood - expected["loglik"]) < 1e-3
        assert fit.record.draws.target.n_free == expected["npm"]
        assert "boundary" not in kinds(fit)
        if expected["ng"] == 2:
            assert_published(fit, lcmm["lcmm_published"]["paquid_quadratic_ng2"])


@pytest.mark.slow
def test_svi_has_the_posterior_of_nuts_with_splines_and_a_gate():
    table = two_populations(1, 400).assign(older=lambda table: table["id"] % 2)
    family = bm.Regression("y ~ bs(t, df=3) + (1 + t | id)", random_covariance="proportional")
    model = bm.Mixture(2, family, weights=bm.Gated("~ older"))
    exact, rough = (checked_fit(model, table, engine).summary() for engine in ("nuts", "svi"))
    assert (abs(exact["mean"] - rough["mean"]) < 0.3 * exact["sd"]).all()


@pytest.mark.parametrize(
    ("formula", "terms", "random"),
    [
        ("y ~ (1 | id)", ["1"], ("~ 1", "id", False)),
        ("y ~ (t || `the id`) + 0 + t", ["t"], ("~ t", "the id", True)),
        ("y ~ t + (0 + bs(t, df=3) | id) - 1", ["t"], ("~ 0 + bs(t, df=3)", "id", False)),
        ("y ~ I((a > 0) | (b > 0)) + `c|d`", ["1", "I((a > 0) | (b > 0))", "c|d"], None),
    ],
)
def test_the_random_term_is_taken_out_of_a_formula(formula, terms, random):
    assert ([str(term) for term in parse(formula).terms], parse(formula).random) == (terms, random)


def test_code_in_a_random_term_is_not_plain():
    assert not parse("y ~ t + (1 + t.rank() | id)").is_plain


ONCE, TWICE = one_population(0, 20).query("t == id % 5"), one_population(0, 20).query("t < 2")


@pytest.mark.parametrize(
    ("family", "table", "options", "message"),
    [
        (lambda: bm.Regression("y ~ t + (1 | id) + (0 + t | id)"), TABLE, {}, r"2 random terms.*\|\|"),
        (lambda: bm.Regression("y ~ t + (1 | age/id)"), TABLE, {}, "no crossed or nested"),
        (lambda: bm.Regression("y ~ t + (offset(h) | id)"), TABLE, {}, "terms that vary"),
        (lambda: bm.Regression("y ~ id + (1 | id)"), TABLE, {}, "can't be a term too"),
        (lambda: bm.Regression("y ~ t + (1 | who)"), TABLE, {}, "lacks column 'who'"),
        (lambda: bm.Regression(GROWTH), TABLE, {"groups": "age"}, "one kind of subject"),
        (lambda: bm.Regression("y ~ (1 | id)", bm.StudentT()), TABLE, {}, "StudentT.* takes no random effects"),
        (lambda: bm.Regression("y ~ t", random_covariance="separate"), TABLE, {}, "has none"),
        (lambda: bm.Regression(GROWTH, random_covariance="tied"), TABLE, {}, "must be one of"),
        (lambda: bm.Regression(GROWTH, priors={"random_cov": dist.Normal()}), TABLE, {}, "takes priors for"),
        (lambda: bm.Regression("y ~ t + (1 | id)"), ONCE, {}, "one measurement"),
        (lambda: bm.Regression(GROWTH), TWICE, {}, "too few, or too alike"),
        (lambda: bm.Regression("y ~ (1 + I(id2 % 2) | id)"), TABLE.assign(id2=SUBJECT), {}, "vary within subjects"),
        (lambda: bm.Regression("y ~ (1 | id)", bm.Bernoulli()), ONCE.assign(y=ONCE["y"] > 12), {}, "one measurement"),
    ],
)
def test_bad_input_is_refused(family, table, options, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(bm.Mixture(2, family()), table, "em", progress=False, **options)
