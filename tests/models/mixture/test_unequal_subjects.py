"""Panels whose subjects differ widely in length: the answers are SciPy's, and the work follows the rows."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesmix as bm
from bayesmix import backends
from bayesmix.backends import native
from bayesmix.backends.base import EmState, Minibatch
from bayesmix.data.groups import Subjects, by_width, lengths
from bayesmix.engines.feed import Feed

pytestmark = pytest.mark.expect()

NATIVE = pytest.param("native", marks=pytest.mark.skipif(not native.BUILT, reason="the core is not built"))
BACKENDS = [NATIVE, "xla"]
SLOW_ON_XLA = [NATIVE, pytest.param("xla", marks=pytest.mark.slow)]
CEILING = 4.5


def panel(counts):
    """Rows in random order, with a few gaps. Three subjects in ten are of the second class."""
    rng = np.random.default_rng(0)
    subject = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    second, t = np.arange(len(counts)) % 10 < 3, rng.uniform(0, 2, len(subject))
    line, effect = np.where(second[subject], 4 - t, t), rng.normal(0, 0.6, len(counts))[subject]
    table = pd.DataFrame(
        {
            "id": subject,
            "t": t,
            "age": rng.normal(second)[subject],
            "level": rng.normal(2.0 * second[subject]),
            "line": rng.normal(line),
            "y": rng.normal(line + effect),
            "count": rng.poisson(np.exp(0.5 * line + effect)),
        }
    )
    table.loc[::17, ["level", "line", "y"]] = np.nan
    return table


COUNTS = [700, 1, *range(40, 50), 1, *[2, 3, 4] * 100, 650]
TABLE = panel(COUNTS)


def level(p, k, own):
    return np.nansum(stats.norm.logpdf(own["level"].to_numpy(), p["mu"][k, 0], p["sigma"][k, 0]))


def mean(p, k, own):
    return p["coef"][k, 0] + p["coef"][k, 1] * own["t"].to_numpy()


def line(p, k, own):
    return np.nansum(stats.norm.logpdf(own["line"], mean(p, k, own), p["sigma"][k]))


def integrated(p, k, own, log_density):
    """Over a random intercept, by the trapezoid rule on a grid far finer than any subject's posterior."""
    grid, step = np.linspace(-5, 5, 2001 if len(own) > 10 else 201, retstep=True)
    given = np.nansum(log_density(mean(p, k, own) + grid[:, None]), 1)
    return special.logsumexp(given + stats.norm.logpdf(grid, 0, p["random_sd"][k, 0])) + np.log(step)


def normal_intercept(p, k, own):
    return integrated(p, k, own, lambda eta: stats.norm.logpdf(own["y"].to_numpy(), eta, p["sigma"][k]))


def poisson_intercept(p, k, own):
    return integrated(p, k, own, lambda eta: stats.poisson.logpmf(own["count"].to_numpy(), np.exp(eta)))


def censored_intercept(p, k, own):
    y, sigma = own["y"].to_numpy(), p["sigma"][k]
    return integrated(
        p,
        k,
        own,
        lambda eta: np.where(y >= CEILING, special.log_ndtr((eta - CEILING) / sigma), stats.norm.logpdf(y, eta, sigma)),
    )


MODELS = {
    "plain": (bm.Mixture(2, bm.Gaussian("diag")), level),
    "gated": (bm.Mixture(2, bm.Regression("line ~ t"), weights=bm.Gated("~ age")), line),
    "normal": (bm.Mixture(2, bm.Regression("y ~ t + (1 | id)", bm.Gaussian())), normal_intercept),
    "poisson": (bm.Mixture(2, bm.Regression("count ~ t + (1 | id)", bm.Poisson())), poisson_intercept),
    "censored": (
        bm.Mixture(2, bm.Regression("y ~ t + (1 | id)", bm.Censored(bm.Gaussian(), upper=CEILING))),
        censored_intercept,
    ),
}


def table_for(name, table=TABLE):
    return table[["id", "level"]] if name == "plain" else table


def log_joint(name, p):
    """[subjects, K], in order of first appearance."""

    def of(own):
        log_pi = special.log_softmax(p["gate"] @ [1, own["age"].iloc[0]]) if "gate" in p else np.log(p["pi"])
        return log_pi + [MODELS[name][1](p, k, own) for k in range(2)]

    return np.array([of(own) for _, own in TABLE.groupby("id", sort=False)])


@pytest.mark.parametrize(
    "name, backend",
    [
        pytest.param(
            name, backend, marks=[pytest.mark.slow] * (name == "censored" or (backend == "xla" and name != "plain"))
        )
        for name in MODELS
        for backend in (["native", "xla"] if native.BUILT else ["xla"])
    ],
)
def test_likelihoods_and_assignments_are_scipys(name, backend):
    fit = bm.fit(MODELS[name][0], table_for(name), bm.EM(starts=2), groups="id", backend=backend, progress=False)
    assert len(by_width(fit.record.rows.fields)) == 3
    table = log_joint(name, {key: values.to_numpy()[0, 0] for key, values in fit.posterior.items()})
    expected = special.logsumexp(table, 1)
    assert fit.record.draws.stats["total_log_likelihood"].item() == pytest.approx(expected.sum(), abs=1e-5)
    np.testing.assert_allclose(fit.score_samples(table_for(name)), expected, atol=1e-6)
    np.testing.assert_allclose(fit.predict_proba(), special.softmax(table, 1), atol=1e-6)


def plain_optimum():
    """pi, mu and sigma by SciPy's optimiser, and the standard errors of the means."""
    by_subject = TABLE.groupby("id")["level"]
    n, first, second = (
        own.to_numpy()[:, None]
        for own in (by_subject.count(), by_subject.sum(), (TABLE["level"] ** 2).groupby(TABLE["id"]).sum())
    )

    def table(x):
        mu, sigma = x[1:3], np.exp(x[3:])
        squares = second - 2 * mu * first + n * mu**2
        return special.log_softmax([0, x[0]]) - n * np.log(sigma) - squares / sigma**2 / 2

    x = optimize.minimize(lambda x: -special.logsumexp(table(x), 1).sum(), [0, 0, 2, 0, 0]).x
    sigma = np.exp(x[3:])
    return special.softmax([0, x[0]]), x[1:3], sigma, sigma / np.sqrt((special.softmax(table(x), 1) * n).sum(0))


@pytest.mark.parametrize("backend", SLOW_ON_XLA)
@pytest.mark.parametrize(
    "engine", ["em", "nuts", "gibbs", pytest.param(bm.SVI(batch_size=100), marks=pytest.mark.slow, id="svi")]
)
def test_every_engine_finds_scipys_estimates(engine, backend):
    fit = bm.fit(MODELS["plain"][0], table_for("plain"), engine, groups="id", backend=backend, progress=False)
    pi, mu, sigma, error = plain_optimum()
    found = {name: fit.summary(name) for name in ("pi", "mu", "sigma")}
    # A posterior mean differs from the optimum by the prior and by Monte Carlo error: each a tenth of an sd, or less.
    sds = 0.01 if engine == "em" else 0.35
    np.testing.assert_allclose(found["mu"]["mean"], mu, atol=sds * error.min())
    np.testing.assert_allclose(found["sigma"]["mean"], sigma, atol=sds * error.min())
    np.testing.assert_allclose(found["pi"]["mean"], pi, atol=sds * np.sqrt(pi.prod() / len(COUNTS)))
    np.testing.assert_allclose(found["mu"]["sd"], error, rtol=0.15)


@pytest.mark.parametrize("backend", SLOW_ON_XLA)
@pytest.mark.parametrize("name", ["plain", "poisson"])
def test_a_density_is_the_sum_of_its_subjects_and_so_is_its_gradient(name, backend):
    """With weights and labels, against differences of the log-likelihoods that the first test holds to SciPy's."""
    weight = np.random.default_rng(0).uniform(0.5, 2, len(COUNTS))
    label = np.where(np.arange(len(COUNTS)) % 4, -1, 0).astype(np.int32)
    with backends.using(backends.preferred(backend)):
        binding, rows = MODELS[name][0]._bind(table_for(name), groups="id")
        density, size = Feed(rows).density(binding.target).pinned(label, weight), binding.target.size
        u, steps = np.linspace(-0.3, 0.4, size), 1e-5 * np.eye(size)

        def total(u):
            return density.responsibilities(u)[1] @ weight

        _, value, gradient = density.value_and_gradient(u, 0.0)
        assert value == pytest.approx(total(u), rel=1e-12)
        assert density.statistics(u)[1] == pytest.approx(value, rel=1e-12)
        assert (density.responsibilities(u)[0][0, label == 0] == 1).all()
        np.testing.assert_allclose(gradient, [(total(u + own) - total(u - own)) / 2e-5 for own in steps], 1e-6, 1e-4)
        if binding.target.has_m_step:
            assert density.em_steps(EmState.at(u), 0.0, 1, 0.0).log_likelihood == pytest.approx(value, rel=1e-12)
        keys = np.random.default_rng(0).integers(2**32, size=(200, 2), dtype=np.uint32)
        batches = np.array([density.gradients(u[None], Minibatch(64, key))[0][0] for key in keys])
        assert abs(batches.mean() - density.gradients(u[None], None)[0][0]) < 4 * stats.sem(batches) + 1e-6


def test_what_follows_a_fit_keeps_each_subjects_rows_together(tmp_path):
    fit = bm.fit(MODELS["normal"][0], TABLE, bm.EM(starts=2), groups="id", progress=False)
    p = {key: values.to_numpy()[0, 0] for key, values in fit.posterior.items()}

    def effect(k, own):
        residuals = (own["y"] - mean(p, k, own)).dropna()
        return residuals.sum() / (len(residuals) + (p["sigma"][k] / p["random_sd"][k, 0]) ** 2)

    effects = pd.DataFrame({name: [effect(0, own), effect(1, own)] for name, own in TABLE.groupby("id", sort=False)}).T
    shares = pd.DataFrame(np.asarray(fit.predict_proba()), effects.index)
    np.testing.assert_allclose(fit.random_effects().iloc[:, 0], (effects * shares).sum(axis=1), atol=1e-9)
    own_lines = np.column_stack([mean(p, k, TABLE) for k in range(2)]) + effects.loc[TABLE["id"]].to_numpy()
    expected = (own_lines * shares.loc[TABLE["id"]].to_numpy()).sum(1)
    np.testing.assert_allclose(fit.predict_response(TABLE)["mean"], expected, atol=1e-9)

    drawn = fit.sample(1000).reset_index()
    sizes = drawn.groupby("id")["id"].transform("size")
    assert set(sizes) <= set(COUNTS) and sizes.min() < 5 and sizes.max() > 600
    assert (drawn.groupby("id")["component"].nunique() == 1).all()
    for _, own in drawn[sizes > 600].groupby("id"):
        k = own["component"].iloc[0]
        assert (own["y"] - mean(p, k, own)).std() == pytest.approx(p["sigma"][k], rel=4 / np.sqrt(2 * len(own)))

    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bm.load(tmp_path / "fit.nc").predict_proba(), fit.predict_proba(), atol=1e-12)


def bytes_held(name, counts, backend):
    with backends.using(backends.preferred(backend)):
        binding, rows = MODELS[name][0]._bind(table_for(name, panel(counts)), groups="id")
        density = Feed(rows).density(binding.target)
    laid_out = [own.tiles for own in density.tiled] if backend == "native" else [own.features for own in density.blocks]
    return sum(array.nbytes for array in jax.tree.leaves([rows.fields, laid_out]))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["plain", "poisson"])
def test_the_bytes_held_follow_the_rows(name, backend):
    """Padding to the longest would take 370 times as much, 200 times, and on the core 13 times."""
    heavy_tailed = np.append(5000, np.minimum(np.random.default_rng(0).pareto(0.8, 1000) + 1, 5000).astype(int))
    in_a_row = bytes_held(name, [5] * 5000, backend) / 25_000
    for counts, most in ([5] * 5000 + [2000], 1.5), (heavy_tailed, 5), ([5000] * 5, 1.5):
        assert bytes_held(name, counts, backend) < most * in_a_row * sum(counts)


def test_a_mildly_unbalanced_panel_has_one_width():
    ids = pd.Series(np.repeat(np.arange(5000), np.random.default_rng(0).integers(1, 20, 5000)))
    assert len(by_width(Subjects.of(ids).gather({"y": np.zeros((len(ids), 1))}).fields)) == 1


def test_subjects_are_taken_whole_and_told_apart_by_the_order_of_their_rows():
    y = np.array([1, 2, 7, 2, 1, 1, 2, 1], float)[:, None]
    rows = Subjects.of(pd.Series(list("aabccdde"))).gather({"y": y})
    taken = rows.take(np.array([2, 1, 2]))
    assert taken.fields["y"].ravel().tolist() == [2, 1, 7, 2, 1] and lengths(taken.fields).tolist() == [2, 1, 2]
    assert dict(zip(rows.distinct.index, rows.distinct.weight, strict=True)) == {"a": 2, "b": 1, "c": 1, "e": 1}
