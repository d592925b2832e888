"""Ways in which people write a mixture, each against SciPy or a sum over all values of z."""

import itertools
import warnings
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, plate, sample
from scipy import special, stats

import bayesmix as bm
from models import annotators, hidden_markov, line_and_background, occupancy
from tests.helpers import ANYTHING, blobs, checked_fit, mcse

EM, SHORT = bm.EM(starts=2), bm.NUTS(draws=100, chains=2, starts=2)
Y, COUNTS = blobs([-3.0, 3.0], 30), np.random.default_rng(0).poisson(np.repeat([2, 9, 2], 20))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def head():
    return sample("pi", dist.Dirichlet(jnp.ones(2))), sample("mu", dist.Normal(0, 3).expand([2]))


def estimates(fit, *names):
    return (fit.posterior[name].to_numpy()[0, 0] for name in names)


def same_family(y):
    pi, mu = head()
    sample("y", dist.MixtureSameFamily(dist.Categorical(pi), dist.Normal(mu)), obs=y)


def no_plate(y):
    pi, mu = head()
    sample("y", dist.Normal(mu[sample("cluster", dist.Categorical(pi).expand([len(y)]))]), obs=y)


def literal_size(y):
    pi, mu = head()
    with plate("row", 60):
        sample("y", dist.Normal(mu[sample("z", dist.Categorical(pi))]), obs=y)


def subsampled(y):
    pi, mu = head()
    with plate("batch", len(y), subsample_size=10) as rows:
        sample("y", dist.Normal(mu[sample("z", dist.Categorical(pi))]), obs=y[rows])


def outside_the_plate(y):
    pi, mu = head()
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(pi))
    sample("y", dist.Normal(mu[z]), obs=y)


def with_spread(spread, shift=lambda y: 0):
    def program(y):
        pi, mu = head()
        with plate("row", len(y)):
            sample("y", dist.Normal(mu[sample("z", dist.Categorical(pi))] + shift(y), spread(y)), obs=y)

    return program


@pytest.mark.parametrize(
    ("program", "sd", "shift"),
    [
        *((program, 1, 0) for program in (same_family, no_plate, literal_size, subsampled, outside_the_plate)),
        (with_spread(lambda y: y.std() / 3), Y.std() / 3, 0),
        (with_spread(lambda y: 60 / len(y)), 1, 0),
        (with_spread(lambda y: 1, lambda y: jnp.arange(len(y)) / 90), 1, np.arange(60)[:, None] / 90),
    ],
)
def test_the_table_is_scipys(program, sd, shift):
    fit = checked_fit(bm.from_numpyro(program), {"y": Y}, EM)
    pi, mu = estimates(fit, "pi", "mu")
    table = np.log(pi) + stats.norm.logpdf(Y[:, None], mu + shift, sd)
    np.testing.assert_allclose(fit.score_samples(), special.logsumexp(table, 1), atol=1e-9)
    np.testing.assert_allclose(fit.predict_proba(), special.softmax(table, 1), atol=1e-6)
    np.testing.assert_allclose(pi, 0.5, atol=0.02)


def test_narrow_groups_far_apart_keep_their_digits():
    """Expanded into y and its square, these densities would cancel to nothing."""

    def program(y):
        pi, mu = sample("pi", dist.Dirichlet(jnp.ones(2))), sample("mu", dist.Normal(0, 1e6).expand([2]))
        sample("y", dist.MixtureSameFamily(dist.Categorical(pi), dist.Normal(mu, 0.01)), obs=y)

    y = blobs([0.0, 1e6], 30, 0.01)
    fit = checked_fit(bm.from_numpyro(program), {"y": y}, "em")
    groups = y.reshape(2, 30)
    expected = stats.norm.logpdf(groups, groups.mean(1, keepdims=True), 0.01).sum() + 60 * np.log(0.5)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)


def test_a_whole_table_for_each_draw_must_fit_in_memory():
    with pytest.raises(bm.TooLargeError, match="all rows' probabilities"):
        bm.fit(bm.from_numpyro(one_change), {"y": np.tile(Y, 30)}, bm.NUTS(draws=100_000, chains=100), progress=False)


def test_a_program_may_hold_its_own_data():
    fit = checked_fit(bm.from_numpyro(lambda: same_family(Y)), {}, EM)
    np.testing.assert_allclose(np.sort(*estimates(fit, "mu")), Y.reshape(2, -1).mean(1), atol=0.02)


def test_a_further_discrete_site_is_summed_out_and_deterministic_sites_stand_anywhere():
    def program(y):
        pi, mu = head()
        with plate("row", len(y)):
            z, extra = sample("z", dist.Categorical(pi)), sample("extra", dist.Bernoulli(0.3))
            sample("y", dist.Normal(mu[z] + extra), obs=y)
        deterministic("gap", jnp.abs(mu[0] - mu[1]))

    fit = checked_fit(bm.from_numpyro(program), {"y": Y}, EM)
    pi, mu, gap = estimates(fit, "pi", "mu", "gap")
    density = 0.7 * stats.norm.pdf(Y[:, None], mu) + 0.3 * stats.norm.pdf(Y[:, None], mu + 1)
    np.testing.assert_allclose(fit.score_samples(), np.log(density @ pi), atol=1e-9)
    assert gap == pytest.approx(np.ptp(mu))


def test_zero_inflation_supplies_z(rng):
    def program(y):
        gate, rate = sample("gate", dist.Beta(1, 1)), sample("rate", dist.Exponential(0.2))
        sample("y", dist.ZeroInflatedPoisson(gate, rate), obs=y)

    y = rng.poisson(2.5, 200) * (rng.random(200) > 0.3)
    fit = checked_fit(bm.from_numpyro(program), {"y": y}, EM)
    gate, rate = estimates(fit, "gate", "rate")
    assert (1 - gate) * rate == pytest.approx(y.mean(), rel=1e-3)
    np.testing.assert_allclose(fit.predict_proba()[:, 0], (y == 0) * gate / (gate + (1 - gate) * np.exp(-rate)), 1e-6)


def test_long_format_has_a_result_for_each_item(rng, tmp_path):
    item, annotator = rng.permutation(np.repeat(np.arange(40), rng.integers(2, 7, 40))), rng.integers(3, size=999)
    label = np.where(rng.random(len(item)) < 0.85, item % 2, 1 - item % 2)
    table = pd.DataFrame({"item": item, "annotator": annotator[: len(item)], "label": label})
    model = bm.from_numpyro(annotators.model, dims=annotators.DIMS)
    fit = checked_fit(model, table, bm.EM(map=True))
    pi, confusion = estimates(fit, "pi", "confusion")
    joint = np.log(pi) + pd.DataFrame(np.log(confusion[table["annotator"], :, label])).groupby(item).sum().to_numpy()
    np.testing.assert_allclose(fit.score_samples(), special.logsumexp(joint, 1), atol=1e-9)
    np.testing.assert_allclose(fit.score_samples(table[item < 5]), fit.score_samples()[:5])
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bm.load(tmp_path / "fit.nc", model).assignments(), fit.assignments())


def test_masked_gaps_and_a_function_of_z(rng):
    habitat = rng.normal(size=80)
    seen = (rng.random((80, 4)) < 0.5 * (rng.random((80, 1)) < special.expit(habitat[:, None]))).astype(float)
    seen[rng.random(seen.shape) < 0.2] = np.nan
    fit = checked_fit(bm.from_numpyro(occupancy.model, dims=occupancy.DIMS), {"habitat": habitat, "seen": seen})
    coef, p = fit.posterior["coef"].to_numpy(), fit.posterior["detection"].to_numpy()[..., None]
    psi, hits, misses = special.expit(coef[..., :1] + coef[..., 1:] * habitat), *((seen == v).sum(1) for v in (1, 0))
    present = psi * p**hits * (1 - p) ** misses
    chance = present / (present + (1 - psi) * (hits == 0))
    residual = (fit.posterior["n_occupied"] - chance.sum(-1)) / np.sqrt((chance * (1 - chance)).sum(-1))
    assert abs(residual.mean()) < 4 * mcse(residual) and abs(residual.std() - 1) < 4 * mcse(residual, "sd")


def test_predictions_at_new_covariates(rng):
    x, error = rng.uniform(-2, 2, 80), np.full(80, 0.2)
    y = np.where(rng.random(80) < 0.85, rng.normal(1 + 2 * x, error), rng.normal(0, 3, 80))
    fit = checked_fit(bm.from_numpyro(line_and_background.model), pd.DataFrame({"x": x, "error": error, "y": y}))
    new = pd.DataFrame({"x": [0.0, 10.0], "error": 0.01})
    drawn, own = fit.predictive_idata(data=new)["posterior_predictive"]["y"].to_numpy(), fit.posterior
    mean = own["share"] * (own["coef"][..., 0] + 10 * own["coef"][..., 1]) + (1 - own["share"]) * own["centre"]
    assert abs(drawn[..., 1].mean() - mean.mean()) < 4 * mcse(drawn[..., 1])


def test_a_chain_equals_the_sum_over_all_paths(tmp_path):
    y, model = np.array([1, 0, 2, 9, 5, 11, 4, 1]), bm.from_numpyro(hidden_markov.model, dims=hidden_markov.DIMS)
    fit = checked_fit(model, {"y": y}, bm.EM(starts=2, map=True), expect=ANYTHING)
    transitions, rate = estimates(fit, "transitions", "rate")
    paths = np.array(list(itertools.product([0, 1], repeat=8)))
    joint = transitions[paths[:, :-1], paths[:, 1:]].prod(1) * stats.poisson.pmf(y, rate[paths]).prod(1) / 2
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum()))
    np.testing.assert_allclose(fit.predict_proba()[:, 1], joint @ paths / joint.sum(), atol=1e-6)
    counts = np.bincount(fit.draw_assignments(4000) @ 2 ** np.arange(8)[::-1], minlength=256)
    cell = np.where(joint / joint.sum() > 0.002, np.arange(256), -1)
    found, expected = (pd.Series(own).groupby(cell).sum() for own in (counts, 4000 * joint / joint.sum()))
    assert stats.chisquare(found, expected).pvalue > 0.001
    assert "through NumPyro's own enumeration, because site 'z' is a chain" in repr(fit)
    for refused in (fit.score_samples, lambda: fit.predict({"y": y}), lambda: fit.distal(np.arange(8.0))):
        with pytest.raises(bm.ModelError, match="site 'z' is a chain"):
            refused()
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bm.load(tmp_path / "fit.nc", model).predict_proba(), fit.predict_proba())


def centred(y, group):
    pi, mu = head()
    tau = sample("tau", dist.HalfNormal(1))
    with plate("groups", len(np.unique(group))):
        effect = sample("effect", dist.Normal(0, tau))
    with plate("row", len(y)):
        sample("y", dist.Normal(mu[sample("z", dist.Categorical(pi))] + effect[group]), obs=y)


def test_a_centred_hierarchy_with_no_spread_in_the_data(tmp_path):
    """The groups are far enough apart for z to be known, and then mu and the effects integrate out."""
    y, z, group = blobs([-6.0, 6.0], 40), np.repeat([0, 1], 40), np.arange(80) % 8
    fit = checked_fit(bm.from_numpyro(centred), {"y": y, "group": group})
    assert "It runs on XLA" not in repr(fit)
    tau, fixed = np.linspace(0.0025, 3, 600), np.eye(80) + 9 * (z == z[:, None])
    likelihood = [stats.multivariate_normal.logpdf(y, cov=fixed + t**2 * (group == group[:, None])) for t in tau]
    expected = special.softmax(likelihood + stats.halfnorm.logpdf(tau)) @ tau
    assert abs(fit.posterior["tau"].mean() - expected) < 4 * mcse(fit.posterior["tau"])
    fit.save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc", fit.model).evidence() == pytest.approx(fit.evidence())


def row_latent(y):
    pi, mu = head()
    with plate("row", len(y)):
        sample("y", dist.Normal(sample("truth", dist.Normal(mu[sample("z", dist.Categorical(pi))]))), obs=y)


def one_change(y):
    _, mu = head()
    change = sample("change", dist.Categorical(logits=jnp.zeros(len(y))))
    with plate("row", len(y)) as place:
        sample("y", dist.Normal(jnp.where(place < change, mu[0], mu[1])), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(("program", "y"), [(row_latent, Y), (one_change, Y), (hidden_markov.model, COUNTS)])
@pytest.mark.parametrize("engine", [SHORT, "svi"])
def test_every_summary_of_a_program_on_xla_works_or_is_refused_in_our_words(program, y, engine, tmp_path):
    fit = checked_fit(bm.from_numpyro(program), {"y": y}, engine, expect=ANYTHING)
    for works in (fit.summary, fit.assignments, fit.coclustering, fit.sensitivity, fit._repr_html_, lambda: fit.idata):
        works()
    assert fit.draw_assignments(3).shape == (3, len(fit.predict()))
    fit.report(tmp_path / "page.html")
    with pytest.raises(bm.ModelError, match="LOO"):
        fit.loo()
    plots = [partial(getattr(bm.plot, name), fit) for name in ("ppc", "assignments", "trace", "clusters", "density")]
    prior = partial(bm.prior_predictive, fit.model, {"y": y}, 5)
    for call in (fit.waic, fit.evidence, fit.predictive_idata, lambda: fit.sample(5), fit.merge, prior, *plots):
        with warnings.catch_warnings(action="ignore", category=bm.FitWarning):
            try:
                call()
            except (bm.ModelError, bm.DataError) as error:
                assert str(error).endswith(".")


def shifted_z(y):
    pi, mu = head()
    with plate("row", len(y)):
        sample("y", dist.Normal(mu[jnp.roll(sample("z", dist.Categorical(pi)), 1)]), obs=y)


def sticky(y):
    pi, mu = head()
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(pi))
        sample("y", dist.Normal(mu[z]), obs=y)
    numpyro.factor("sticky", -jnp.abs(jnp.diff(jnp.atleast_1d(z))).sum())


def countless(y):
    with plate("row", len(y)):
        sample("y", dist.Normal(sample("z", dist.Poisson(sample("rate", dist.Exponential())))), obs=y)


def branching(y):
    pi, mu = head()
    with plate("row", len(y)):
        sample("y", dist.Normal(mu[0] if sample("z", dist.Categorical(pi)).any() else mu[1]), obs=y)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (shifted_z, "reads other rows' 'z'.*scan"),
        (sticky, "site 'sticky' reads several rows' 'z'.*scan"),
        (countless, r"'z' is discrete, and its values can't be listed.*Categorical\(logits="),
        (branching, r"in line \d+ \(sample.*jnp.where in place of `if`"),
        (with_spread(lambda y: 1, lambda y: y[:, None]), r"'y' has a density for each of 60 by 60.*\[N, 1\]"),
        (lambda y: numpyro.param("mu", 0.0), "'mu' is a numpyro.param. Give it a prior"),
        (row_latent, "'truth' has a value for each row, which EM would fit"),
    ],
)
def test_what_cannot_be_read_is_refused_with_a_rewrite(program, message):
    with pytest.raises(bm.ModelError, match=message):
        bm.fit(bm.from_numpyro(program), {"y": Y}, "em", progress=False)
