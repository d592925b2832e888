"""The families beside each other in one table, their closed forms, and what they refuse."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from tests.helpers import blobs, checked_fit, mcse

WORDS = ("ash", "birch", "cedar")
EVERY_FAMILY = bm.Columns(
    {
        "calls": bm.Poisson(),
        "claims": bm.NegativeBinomial(),
        "hits": bm.Binomial(8),
        WORDS: bm.Multinomial(),
        "error": bm.StudentT(),
        "income": bm.LogNormal(),
        "wait": bm.Gamma(),
        "share": bm.Beta(),
        "wind": bm.VonMises(),
    }
)


@pytest.fixture(scope="module")
def table():
    rng, z = np.random.default_rng(0), np.repeat([0, 1], [220, 140])
    words = rng.multinomial(rng.integers(5, 30, len(z)), np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])[z])
    full = pd.DataFrame(
        {
            "calls": rng.poisson(2 + 6 * z),
            "claims": rng.negative_binomial(3, 0.5 - 0.4 * z),
            "hits": rng.binomial(8, 0.2 + 0.5 * z),
            **dict(zip(WORDS, words.T, strict=True)),
            "error": 6 * z + rng.standard_t(4, len(z)),
            "income": rng.lognormal(10 + z, 0.4),
            "wait": rng.gamma(4, 1e-3 * (1 + 4 * z)),
            "share": rng.beta(2 + 8 * z, 6),
            "wind": rng.vonmises(np.pi * z, 8) % (2 * np.pi),
        }
    )
    return full.mask(rng.random(full.shape) < 0.08)


@pytest.fixture(scope="module")
def every_family_fit(table):
    return bm.fit(bm.Mixture(2, EVERY_FAMILY), table, bm.EM(starts=2), progress=False)


def test_each_density_equals_scipys_on_the_observed_cells(every_family_fit, table):
    def log_joint(k):
        p = {name: values[0, 0, k].to_numpy() for name, values in every_family_fit.posterior.items()}
        size, shape, total = (p[f"{name}.concentration"] for name in ("claims", "wait", "share"))
        cells = [
            stats.poisson.logpmf(table.calls, p["calls.mu"]),
            stats.nbinom.logpmf(table.claims, size, size / (size + p["claims.mu"])),
            stats.binom.logpmf(table.hits, 8, p["hits.mu"]),
            stats.t.logpdf(table.error, p["error.df"], p["error.mu"], p["error.sigma"]),
            stats.lognorm.logpdf(table.income, p["income.sdlog"], scale=np.exp(p["income.meanlog"])),
            stats.gamma.logpdf(table.wait, shape, scale=p["wait.mu"] / shape),
            stats.beta.logpdf(table.share, p["share.mu"] * total, (1 - p["share.mu"]) * total),
            stats.vonmises.logpdf(table.wind, p["wind.concentration"], p["wind.mu"]),
        ]
        counts = table[list(WORDS)].to_numpy()
        counts, shares = np.nan_to_num(counts), p["multinomial.mu"] * ~np.isnan(counts)
        words = stats.multinomial.logpmf(counts, counts.sum(1), shares / shares.sum(1, keepdims=True))
        return np.log(p["pi"]) + np.nansum(cells, 0) + words

    expected = special.logsumexp([log_joint(0), log_joint(1)], 0)
    np.testing.assert_allclose(every_family_fit.score_samples(), expected, rtol=1e-8)


def test_mu_is_each_groups_mean(every_family_fit, table):
    for name in ("calls", "claims", "wait", "income", "share"):
        groups = table[name].groupby(np.arange(len(table)) >= 220)
        mu = every_family_fit.posterior[f"{name}.mu"].to_numpy().ravel()
        assert (np.abs(mu - groups.mean()) < groups.sem()).all(), name


def test_imputed_values_are_ones_the_families_can_produce(every_family_fit, table):
    filled = every_family_fit.impute()
    assert filled.notna().all().all()
    every_family_fit.predict(filled)  # refuses a fraction of a count, or a share above 1
    # The first group points at 0, so its angles lie at both ends of the range and their plain mean is pi.
    wind = filled.wind[:220][table.wind[:220].isna()]
    assert (np.cos(wind) > 0.9).all()
    assert wind.between(0, 2 * np.pi).all()


COUNTS = np.array([[0, 3, 1], [2, 5, 0], [1, 4, 0], [0, 6, 0]])
CONJUGATE = bm.Columns(
    {
        0: bm.Poisson(priors={"mu": dist.Gamma(2.0, 3.0)}),
        1: bm.Binomial(6, priors={"mu": dist.Beta(2.0, 5.0)}),
        (2, 3): bm.Multinomial(priors={"mu": dist.Dirichlet(np.array([2.0, 4.0]))}),
    }
)
EXACT_POSTERIORS = {
    "x0.mu": stats.gamma(2 + 3, scale=1 / (3 + 4)),
    "x1.mu": stats.beta(2 + 18, 5 + 6),
    "multinomial.mu": stats.beta(2 + 1, 4 + 3),
}


def test_closed_forms_use_the_prior():
    """With positive parameters on the log scale, the mode of each of these posteriors is its usual mean."""
    fit = checked_fit(bm.Mixture(1, CONJUGATE), COUNTS[:, [0, 1, 2, 0]], bm.EM(map=True))
    for name, exact in EXACT_POSTERIORS.items():
        assert fit.posterior[name][0, 0, 0, 0] == pytest.approx(exact.mean())


@pytest.mark.slow
def test_gibbs_draws_the_exact_conjugate_posteriors():
    fit = checked_fit(bm.Mixture(1, CONJUGATE), COUNTS[:, [0, 1, 2, 0]], "gibbs")
    for name, exact in EXACT_POSTERIORS.items():
        draws = fit.posterior[name][:, :, 0, 0].to_numpy()
        assert abs(draws.mean() - exact.mean()) < 4 * mcse(draws)
        assert abs(draws.std() - exact.std()) < 4 * mcse(draws, "sd")


@pytest.mark.parametrize(
    ("engine", "reach"), [("em", 50), ("em", 1e4), pytest.param("nuts", 1e4, marks=pytest.mark.slow)]
)
def test_student_t_recovers_two_groups_despite_gross_outliers(engine, reach):
    centres, rng = np.array([[-3.0, 0.0], [3.0, 2.0]]), np.random.default_rng(1)
    y = np.vstack([blobs(centres, 242), rng.uniform(-reach, reach, (15, 2))])
    fit = bm.fit(bm.Mixture(2, bm.StudentT()), y, engine, progress=False)
    mu = fit.posterior["mu"].mean(("chain", "draw")).to_numpy()
    # A heavy-tailed fit finds a normal centre no worse than the median does, whose error is 1.25 / sqrt(n).
    np.testing.assert_allclose(mu[mu[:, 0].argsort()], centres, atol=4 * 1.25 / np.sqrt(242))
    assert (mu[:, 0].argsort().argsort()[fit.predict()[:484]] == np.repeat([0, 1], 242)).mean() > 0.99


@pytest.mark.slow
def test_a_direction_on_the_seam_has_one_narrow_posterior():
    rng = np.random.default_rng(0)
    angles = np.concatenate([rng.vonmises(np.pi, 6, 200), rng.vonmises(0, 6, 100)])
    fit = bm.fit(bm.Mixture(2, bm.VonMises()), angles, progress=False)
    mu = fit.posterior["mu"].to_numpy()[..., 0]
    assert fit.diagnostics.ok
    np.testing.assert_allclose(mu.std((0, 1)), 1 / np.sqrt(5.5 * np.array([200, 100])), rtol=0.25)
    assert (np.abs(np.abs(mu.mean((0, 1))) - [np.pi, 0]) < 4 * mu.std((0, 1))).all()


@pytest.mark.parametrize(
    ("family", "bad", "message"),
    [
        (bm.Poisson(), 1.5, "whole numbers from 0 up"),
        (bm.NegativeBinomial(), -1, "whole numbers from 0 up"),
        (bm.Binomial(3), 4, "whole numbers from 0 to 3"),
        (bm.LogNormal(), 0, "above 0"),
        (bm.Gamma(), -2, "above 0"),
        (bm.Beta(), 1, "between 0 and 1"),
        (bm.VonMises(), 270, "radians"),
        (bm.Uniform(0, 3), 4, "from 0 to 3"),
    ],
    ids=str,
)
def test_a_value_outside_the_support_is_named(family, bad, message):
    good = [0.2, 0.4, 0.6] if family.domain.continuous else [0, 1, 2]
    cells = pd.Series([*good, bad], list("abcd"), name="amount")
    with pytest.raises(bm.DataError, match=f"'amount' holds .* in row 'd'.*{message}"):
        bm.fit(bm.Mixture(2, family), cells)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bm.Binomial(0), "trials"),
        (lambda: bm.Binomial(2.5), "trials"),
        (lambda: bm.StudentT(-1), "df"),
        (lambda: bm.StudentT(4, priors={"df": dist.Gamma(2.0, 0.1)}), "both fixed"),
        (lambda: bm.Uniform(0), "both low and high"),
        (lambda: bm.Uniform(2, 1), "high"),
        (lambda: bm.PointMass(np.nan), "value"),
        (lambda: bm.PointMass(priors={"mu": dist.Normal()}), "no parameters"),
        (lambda: bm.Poisson(priors={"rate": dist.Gamma(1.0)}), "no parameter 'rate'.*'mu'"),
        (lambda: bm.LogNormal(priors={"mu": dist.Normal()}), "'meanlog'"),
        (lambda: bm.fit(bm.Mixture(2, bm.Poisson(priors={"mu": dist.Normal()})), COUNTS), "can't be the prior"),
        (lambda: bm.fit(bm.Mixture(2, bm.Multinomial()), COUNTS[:, 0]), "a column for each outcome"),
    ],
)
def test_a_senseless_option_is_refused(make, message):
    with pytest.raises(bm.BayesmixError, match=message):
        make()
