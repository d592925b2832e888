"""`Mixture("auto")` against exact enumeration of partitions and Richardson and Green's table."""

import itertools

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, multigammaln, softmax

import bayesmix as bm
from bayesmix.density import conditionals
from bayesmix.density.splitmix import fast_key
from tests.helpers import blobs, checked_fit, kinds, mcse

ANSWERS = np.array(
    [[1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 1], [0] * 4, [0, 1, 0, 0], [0] * 4]
)
K_PRIOR = np.array([5, 4, 3, 2, 1, 1]) / 16


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [(items[0],), *rest]
        for place, cluster in enumerate(rest):
            yield [*rest[:place], (items[0], *cluster), *rest[place + 1 :]]


def exact_posterior(log_evidence, n_rows=8):
    """P(number of clusters), with K and Dirichlet(1) weights summed out (Miller and Harrison 2018)."""
    subsets = (c for size in range(1, n_rows + 1) for c in itertools.combinations(range(n_rows), size))
    terms = {cluster: log_evidence(list(cluster)) + gammaln(len(cluster) + 1) for cluster in subsets}
    totals = np.full(len(K_PRIOR), -np.inf)
    for partition in partitions(tuple(range(n_rows))):
        if (size := len(partition)) <= len(K_PRIOR):
            k = np.arange(size, len(K_PRIOR) + 1)
            prior = logsumexp(
                gammaln(k + 1) - gammaln(k - size + 1) + gammaln(k) - gammaln(k + n_rows), b=K_PRIOR[k - 1]
            )
            totals[size - 1] = np.logaddexp(totals[size - 1], prior + sum(terms[cluster] for cluster in partition))
    return softmax(totals)


def assert_matches(fit, exact):
    n_clusters = fit.record.unconditional.draws.stats["n_occupied"]
    for number, (found, expected) in enumerate(zip(fit.n_clusters(), exact, strict=True), 1):
        error = max(mcse(1.0 * (n_clusters == number)), np.sqrt(expected / n_clusters.size))
        assert abs(found - expected) < 4 * error, number


@pytest.fixture(scope="module")
def tiny_fit():
    # Two sweeps to each jump, so that an error in the jumps can't hide behind the sweeps.
    return checked_fit(bm.Mixture("auto", bm.Bernoulli(), k_prior=K_PRIOR), ANSWERS, bm.Gibbs(draws=10_000, thin=1))


def test_yes_no_rows_match_exact_enumeration(tiny_fit):
    assert_matches(
        tiny_fit, exact_posterior(lambda c: betaln(1 + ANSWERS[c].sum(0), 1 + (1 - ANSWERS[c]).sum(0)).sum())
    )


def test_components_are_conditional_and_scores_are_not(tiny_fit):
    n_clusters = tiny_fit.n_clusters().idxmax()
    assert tiny_fit.posterior.sizes["component"] == n_clusters
    assert f"conditional on the most probable number of clusters, {n_clusters}" in repr(tiny_fit)
    np.testing.assert_allclose(tiny_fit.predict_proba().sum(1), 1)
    raw = tiny_fit.record.unconditional.draws.flat
    expected = (np.exp(raw["log_pi"]) * raw["mu"].prod(-1)).sum(1).mean()
    assert np.exp(tiny_fit.score_samples(np.ones((1, 4)))) == pytest.approx(expected)
    np.testing.assert_allclose(tiny_fit.n_clusters(prior=True, occupied=False), K_PRIOR)


@pytest.mark.slow
def test_pressing_against_the_largest_k_is_reported():
    y = np.repeat(np.eye(8).repeat(4, 1), 10, axis=0)
    assert "limit" in kinds(
        checked_fit(bm.Mixture("auto", bm.Bernoulli(), k_prior=K_PRIOR), y, expect=["dependence", "limit"])
    )


@pytest.mark.slow
def test_correlated_rows_match_exact_enumeration():
    """Given its mean, a cluster's precision integrates out; the mean is summed over a grid."""
    y = blobs([[-1.2, 0], [1.2, 0.5]], 4, sd=0.6)
    grid = np.stack(np.meshgrid(*[np.linspace(-9, 9, 181)] * 2), -1).reshape(-1, 2)

    def log_evidence(cluster):
        residuals, n = y[cluster] - grid[:, None], len(cluster)
        scatter = np.linalg.slogdet(2 * np.eye(2) + residuals.mT @ residuals)[1]
        given_mean = multigammaln((5 + n) / 2, 2) - multigammaln(2.5, 2) + 2.5 * np.log(4) - (5 + n) / 2 * scatter
        return logsumexp(given_mean - n * np.log(np.pi) + stats.norm.logpdf(grid, 0, 2).sum(1)) + np.log(0.01)

    family = bm.Gaussian(priors={"mu": dist.Normal(0, 2), "scale": dist.Gamma(1e8, 1e8)})
    fit = checked_fit(bm.Mixture("auto", family, k_prior=K_PRIOR), y, bm.Gibbs(draws=10_000, thin=1))
    assert_matches(fit, exact_posterior(log_evidence))


@pytest.mark.slow
def test_galaxies_match_richardson_and_green(answers, reference):
    """The default Gaussian prior on one column is theirs."""
    case = answers["galaxies_posterior_k"]
    model = bm.Mixture("auto", k_prior=np.ones(30))
    fit = checked_fit(model, pd.read_csv(reference / case["file"]), bm.Gibbs(draws=4000))
    published = pd.Series(case["reference"]["p"], case["reference"]["K"])
    largest = fit.n_clusters(occupied=False).sub(published, fill_value=0).abs().max()
    print(f"Largest difference from the published P(K): {largest:.3f}")
    assert largest < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("start", [None, 1, 15])
def test_penguins_have_three_clusters_and_a_gaussian_has_one(start, penguins):
    for data, truth in ((penguins, 3), (blobs([np.zeros(4)], 342), 1)):
        assert (
            checked_fit(bm.Mixture("auto"), data, bm.Gibbs(start_clusters=start), expect=["mixing"])
            .n_clusters()
            .idxmax()
            == truth
        )


@pytest.mark.slow
def test_separated_groups_are_counted_from_one_cluster_or_many():
    right = {1: 0, 15: 0}
    for seed in range(20):
        rng, n_columns, truth = np.random.default_rng(seed), (1, 2, 4, 6)[seed % 4], 2 + seed // 5
        while True:
            centres = rng.normal(size=(truth, n_columns)) * (15 if n_columns < 3 else 4)
            if np.linalg.norm(centres[:, None] - centres, axis=2)[np.triu_indices(truth, 1)].min() > 6:
                break
        y = blobs(centres, 300 // truth, seed=seed)
        for start in right:
            fit = checked_fit(bm.Mixture("auto"), y, bm.Gibbs(draws=250, start_clusters=start), seed=seed)
            right[start] += fit.n_clusters().idxmax() == truth
    print("Right out of 20, by the number of clusters at the start:", right)
    assert min(right.values()) >= 18


def test_conditionals_against_scipy():
    root = np.array([[2.0, 0], [-1, 0.5]])
    wishart = conditionals.WishartCholesky(7.0, root)

    @jax.jit
    def run(raw):
        keys = jax.random.split(fast_key(raw), 20_000)
        factors = jax.vmap(wishart.draw)(keys)
        return (
            conditionals.Gamma(np.tile([0.3, 1.0, 40.0], (20_000, 1)), 2.0).draw(keys[0]),
            factors,
            wishart.log_prob(factors[0]),
        )

    with jax.enable_x64(True):
        gammas, factors, log_prob = jax.device_get(run(np.array([0, 1], np.uint32)))
    for draws, shape in zip(gammas.T, (0.3, 1.0, 40.0), strict=True):
        assert stats.kstest(draws, stats.gamma(shape, scale=0.5).cdf).pvalue > 1e-3
    matrices, peer = factors @ factors.mT, stats.wishart(7, np.linalg.inv(root.T @ root))
    assert (np.abs(matrices.mean(0) - peer.mean()) < 4 * np.sqrt(peer.var() / len(matrices))).all()
    assert log_prob == pytest.approx(peer.logpdf(matrices[0]) + np.log(4) + np.log(np.diag(factors[0])) @ [2, 1])
