"""NUTS, Gibbs and SVI against exact and published posteriors, and against each other."""

import itertools

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import betaln, softmax
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from models import univariate_gaussian
from tests.helpers import assert_same_posterior, blobs, checked_fit, mcse

PRIORS = {"mu": dist.Normal(0, 2), "sigma": dist.HalfNormal(2)}


@pytest.mark.parametrize(
    "model",
    [bm.Mixture(2, bm.Gaussian(priors=PRIORS), weights=bm.Dirichlet(5)), bm.from_numpyro(univariate_gaussian.model)],
    ids=["built-in", "program"],
)
def test_nuts_matches_posteriordb(model, answers, reference):
    case = answers["low_dim_gauss_mix"]
    posterior = bm.fit(model, pd.read_csv(reference / case["file"]), progress=False).posterior.squeeze()
    ours = {f"{name}[{k + 1}]": posterior[name][..., k] for name in ("mu", "sigma") for k in range(2)}
    for name, draws in (ours | {"theta": posterior["pi"][..., 0]}).items():
        published = case["reference"][name]
        assert abs(draws.mean() - published["mean"]) < 4 * np.hypot(mcse(draws), published["mcse_mean"]), name
        assert abs(draws.std() - published["sd"]) < 4 * np.hypot(mcse(draws, "sd"), published["mcse_mean"]), name


@pytest.mark.parametrize(
    ("engine", "weights"), [("nuts", bm.Dirichlet(4)), ("gibbs", bm.Dirichlet(4)), ("gibbs", bm.StickBreaking(2.0))]
)
def test_a_tiny_bernoulli_mixture_matches_its_exact_posterior(engine, weights):
    """With the parameters integrated out, the posterior is a sum over all 2^8 assignments."""
    y = np.array(
        [[1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    )
    z = np.array(list(itertools.product((0, 1), repeat=len(y))))
    counts, ones = np.array([(1 - z).sum(1), z.sum(1)]), np.array([(1 - z) @ y, z @ y])
    first, second = (4, 4) if isinstance(weights, bm.Dirichlet) else (1, 2)
    log_joint = betaln(first + counts[0], second + counts[1]) + betaln(1 + ones, 1 + counts[..., None] - ones).sum(
        (0, 2)
    )
    shares = (counts + np.array([[first], [second]])) / (first + second + len(y))
    means = (1 + ones) / (2 + counts[..., None])
    expected_pair = softmax(log_joint) @ (shares * means[..., 0] * means[..., 1]).sum(0)
    expected_together = softmax(log_joint) @ (z[:, 0] == z[:, 4])

    fit = checked_fit(bm.Mixture(2, bm.Bernoulli(), weights=weights), y, engine, expect=["noise"])
    pi, mu, r = (values.to_numpy() for values in (fit.posterior["pi"], fit.posterior["mu"], fit.responsibilities()))
    pair, together = (pi * mu[..., 0] * mu[..., 1]).sum(-1), (r[:, :, 0] * r[:, :, 4]).sum(-1)
    assert abs(pair.mean() - expected_pair) < 4 * mcse(pair)
    assert abs(together.mean() - expected_together) < 4 * mcse(together)


def check_penguins(fit, penguins):
    assert fit.diagnostics.messages == []
    assert fit.diagnostics.max_rhat <= 1.01
    assert fit.diagnostics.min_ess >= 1000
    assert fit.diagnostics.divergences == 0
    agreement = adjusted_rand_score(bm.datasets.penguins()["species"][penguins.index], fit.predict())
    assert agreement >= 0.94
    return fit.diagnostics.max_rhat, fit.diagnostics.min_ess, agreement


def check_svi(svi, nuts):
    offset = abs(svi["mean"] - nuts["mean"]) / nuts["sd"]
    stretch = abs(svi["sd"] / nuts["sd"] - 1)
    assert offset.max() < 0.5
    assert stretch.max() < 0.25
    return offset.max(), stretch.max()


def test_penguins_converge_with_defaults(penguins_fit, penguins):
    check_penguins(penguins_fit, penguins)


def test_full_rank_svi_is_close_to_nuts(penguins_fit, penguins):
    check_svi(checked_fit(bm.Mixture(3), penguins, bm.SVI(guide="full-rank")).summary(), penguins_fit.summary())


@pytest.mark.slow
def test_penguins_on_ten_seeds(penguins):
    figures = []
    for seed in range(10):
        nuts, svi = (checked_fit(bm.Mixture(3), penguins, engine, seed=seed) for engine in ("nuts", "svi"))
        figures.append((*check_penguins(nuts, penguins), *check_svi(svi.summary(), nuts.summary())))
    print(pd.DataFrame(figures, columns=["rhat", "ess", "ari", "svi_offset", "svi_stretch"]).agg(["min", "max"]))


def test_gibbs_agrees_with_nuts_on_penguins(penguins_fit, penguins):
    assert_same_posterior(bm.fit(bm.Mixture(3), penguins, "gibbs", progress=False), penguins_fit)


@pytest.mark.slow
def test_gibbs_agrees_with_nuts_on_house_votes(answers, reference):
    case = answers["housevotes84_k2"]
    votes = pd.read_csv(reference / case["file"])[case["items"]]
    assert_same_posterior(
        *(checked_fit(bm.Mixture(2), votes, engine, expect=["dependence"]) for engine in ("gibbs", "nuts"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_gibbs_agrees_with_nuts_with_gaps_weights_and_labels(form):
    rng = np.random.default_rng(0)
    y = blobs([[0, 0], [5, 1]], 40) @ [[1, 0.6], [0, 0.8]]
    y[rng.random(y.shape) < 0.15] = np.nan
    options = {"sample_weight": rng.integers(0, 3, 80), "labels": np.r_[0, 0, 0, np.full(74, -1), 1, 1, 1]}
    assert_same_posterior(*(checked_fit(bm.Mixture(2, bm.Gaussian(form)), y, e, **options) for e in ("gibbs", "nuts")))


def test_gibbs_names_the_engine_for_a_prior_it_cannot_use():
    with pytest.raises(bm.ModelError, match='engine="nuts"'):
        bm.fit(bm.Mixture(2, bm.Gaussian(priors=PRIORS)), blobs([0.0, 4.0], 20), "gibbs")


@pytest.mark.slow
def test_svi_finds_both_groups_on_ten_seeds():
    y = blobs([-3.0, 3.0], 100)
    for seed in range(10):
        means = checked_fit(bm.Mixture(2), y, "svi", seed=seed).posterior["mu"].mean(("chain", "draw"))
        np.testing.assert_allclose(np.sort(means.squeeze()), [-3, 3], atol=0.4)


def test_tight_groups_far_apart_keep_their_own_widths():
    y = blobs([0.0, 1000.0], 100)
    posterior = bm.fit(bm.Mixture(2), y, progress=False).posterior.mean(("chain", "draw")).squeeze()
    order = posterior["mu"].to_numpy().argsort()
    np.testing.assert_allclose(posterior["sigma"].to_numpy()[order], y.reshape(2, -1).std(1), rtol=0.05)


@pytest.mark.slow
def test_strongly_correlated_groups_mix_well():
    noise = blobs([[0, 0]], 300) @ np.linalg.cholesky([[1, 0.9], [0.9, 1]]).T
    diagnostics = bm.fit(bm.Mixture(3), noise + np.repeat([[0, 0], [8, 0], [0, 8]], 100, 0), progress=False).diagnostics
    assert diagnostics.max_rhat < 1.01
    assert diagnostics.min_ess > 400
    assert diagnostics.divergences == 0


@pytest.mark.slow
def test_minibatches_give_the_full_batch_posterior():
    y = blobs([[0, 0], [3, 1]], 60_000)[:100_000]
    full, batched = (checked_fit(bm.Mixture(2), y, bm.SVI(batch_size=size)).summary() for size in (len(y), 500))
    check_svi(batched, full)


@pytest.mark.slow
@pytest.mark.parametrize("guide", ["low-rank", "mean-field"])
def test_smaller_guides_find_the_means(guide, penguins_fit, penguins):
    svi, nuts = (
        checked_fit(bm.Mixture(3), penguins, bm.SVI(guide=guide), expect=["approximation"]),
        penguins_fit.summary(["pi", "mu"]),
    )
    assert (abs(svi.summary(["pi", "mu"])["mean"] - nuts["mean"]) / nuts["sd"]).max() < 0.5
    if guide == "mean-field":  # it can't hold the correlations between the means, and has to say so
        assert "Pareto k" in svi.diagnostics.messages[0]
