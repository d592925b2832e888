"""Posteriors with several modes or spare components, and the default engine's choice of sampler."""

import itertools

import numpy as np
import pytest
from scipy.special import betaln, gammaln, softmax

import bayesmix as bm
from bayesmix.backends.base import Preconditioner
from bayesmix.engines.whitening import refit, with_low_rank
from tests.helpers import assert_same_posterior, blobs, checked_fit, mcse


def exact_coassignment(y, n_components):
    """P(z_i = z_j | y) [N, N] for Bernoulli rows, over all K^N assignments, with the parameters integrated out."""
    z = np.array(list(itertools.product(range(n_components), repeat=len(y))))
    members = z[:, None] == np.arange(n_components)[:, None]
    counts, ones = members.sum(2), members @ y
    log_joint = gammaln(4 + counts).sum(1) + betaln(1 + ones, 1 + counts[..., None] - ones).sum((1, 2))
    return np.einsum("s,ski,skj->ij", softmax(log_joint), members, members, optimize=True)


@pytest.mark.parametrize(
    ("n_components", "sizes"), [(2, (4, 3, 3)), (3, (5, 4))], ids=["two of three groups share", "one is spare"]
)
def test_modes_get_their_exact_weights(n_components, sizes):
    """Each group of rows says yes to three items of its own. Which groups share a component tells the modes apart."""
    y = np.repeat(np.repeat(np.eye(len(sizes), dtype=int), 3, 1), sizes, 0)
    y = np.column_stack([y, np.arange(len(y)) % 2])
    fit = checked_fit(bm.Mixture(n_components, bm.Bernoulli(), weights=bm.Dirichlet(4)), y, expect=["empty", "rivals"])
    exact, r = exact_coassignment(y, n_components), fit.responsibilities().to_numpy()
    firsts = np.cumsum([0, *sizes[:-1]])
    for i, j in [*itertools.combinations(firsts, 2), *zip(firsts, firsts + 1, strict=True)]:
        together = (r[:, :, i] * r[:, :, j]).sum(-1)
        assert mcse(together) < 0.02, "too few effective draws to see a fault"
        assert abs(together.mean() - exact[i, j]) < 4 * mcse(together), (i, j)


@pytest.mark.parametrize("centres", [[0.0], pytest.param([0.0, 8.0], marks=pytest.mark.slow)])
def test_spare_components_go_to_gibbs_which_converges_and_the_fit_says_so(centres):
    fit = checked_fit(bm.Mixture(2 * len(centres)), blobs(centres, 60), expect=["twins"])
    assert isinstance(fit.engine, bm.Gibbs)
    assert "Sampled by Gibbs" in repr(fit)
    assert fit.diagnostics.max_rhat <= 1.01
    assert fit.diagnostics.min_ess >= 400


def test_an_easy_posterior_stays_with_nuts(penguins_fit):
    assert isinstance(penguins_fit.engine, bm.NUTS)
    assert not penguins_fit.idata["sample_stats"]["reached_max_treedepth"].any()


def test_trajectories_that_hit_the_depth_limit_are_reported():
    fit = checked_fit(
        bm.Mixture(2), blobs([0.0, 6.0], 50), bm.NUTS(draws=100, max_tree_depth=1), expect=["depth", "mixing"]
    )
    (finding,) = (finding for finding in fit.diagnostics.findings if finding.kind == "depth")
    assert finding.message.startswith("100% of the trajectories")
    assert "NUTS(max_tree_depth=3)" in finding.message
    assert not finding.harmless


def test_a_diagonal_metric_learns_the_directions_that_it_fits_worst():
    """A normal of 300 dimensions, thirty times as wide along one diagonal direction and a tenth along another."""
    rng, size = np.random.default_rng(0), 300
    truth = Preconditioner(np.zeros(size), np.ones(size), np.linalg.qr(rng.normal(size=(size, 2)))[0].T, np.r_[30, 0.1])
    preconditioner = Preconditioner(truth.centre, truth.scale)
    for _ in range(2):
        noise = rng.normal(size=(100, size))
        x, gradient = preconditioner.coordinates(truth.position(noise)), preconditioner.pull(truth.stretched(noise, -1))
        preconditioner = refit(preconditioner, x, gradient)
    widths = np.linalg.svd(preconditioner._replace(centre=0).coordinates(truth.position(np.eye(size))))[1]
    assert widths.max() / widths.min() < 10  # 300 at first


@pytest.mark.parametrize("backend", ["native", pytest.param("xla", marks=pytest.mark.slow)])
def test_a_low_rank_metric_leaves_the_posterior_as_it_is(backend, monkeypatch):
    y, engine = blobs([[0, 0], [5, 1]], 40) @ [[1, 0.6], [0, 0.8]], bm.NUTS(warmup=500)
    dense = checked_fit(bm.Mixture(2), y, "nuts", backend=backend)
    monkeypatch.setattr("bayesmix.engines.nuts.engine.MAX_DENSE", 0)
    assert_same_posterior(checked_fit(bm.Mixture(2), y, engine, backend=backend), dense)


def test_the_curvature_gives_a_low_rank_metric_its_directions():
    """More of them than one round finds, and many with one and the same width."""
    rng, size = np.random.default_rng(0), 900
    axes = np.linalg.qr(rng.normal(size=(size, size)))[0]
    hessian = axes * np.r_[np.full(40, 1e-3), 30, 200, rng.uniform(0.7, 1.4, size - 42)] @ axes.T

    def evaluate(u):
        return -((u @ hessian) * u).sum(1) / 2, -u @ hessian

    found = with_low_rank(Preconditioner(np.zeros(size), np.ones(size)), evaluate, rng)
    root = found.position(np.eye(size))
    assert len(found.stretch) == 42
    assert (
        0.65
        < np.linalg.eigvalsh(root @ hessian @ root.T).min()
        < np.linalg.eigvalsh(root @ hessian @ root.T).max()
        < 1.5
    )


def test_the_tangent_of_a_ring_gets_the_rings_width():
    size, radius, width = 700, 400.0, 5.0

    def evaluate(u):
        length = np.linalg.norm(u[:, :2], axis=1, keepdims=True)
        across = (length - radius) / width
        return -(across[:, 0] ** 2 + (u[:, 2:] ** 2).sum(1)) / 2, -np.c_[across / width * u[:, :2] / length, u[:, 2:]]

    found = with_low_rank(Preconditioner(radius * np.eye(size)[0], np.ones(size)), evaluate, np.random.default_rng(0))
    assert len(found.stretch) == 2
    assert (found.stretch < 3 * width).all()
