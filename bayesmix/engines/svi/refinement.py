"""A full-rank guide from exact gradients, for where minibatches or a stream's digest misled the optimiser."""

import numpy as np

from bayesmix.backends.base import Density, Preconditioner
from bayesmix.engines.base import constrain_draws
from bayesmix.engines.feed import Feed
from bayesmix.engines.importance import efficiency
from bayesmix.engines.svi.correction import weigh
from bayesmix.engines.svi.variational import Guide
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

_MAX_WORK = 2e11  # rows x parameters x draws, in all steps
_MIN_STEPS, _MAX_STEPS = 3, 10
_SPARE_DRAWS = 200  # beyond two for each parameter, which the regression needs
_RATES = 0.7, 0.3  # the last steps are shorter, so that they average out the noise
_MIN_CURVATURE = 0.1
_DRAWS_FOR_A_PARAMETER, _MIN_EFFICIENCY = 200, 0.1  # so a covariance rests on 20 effective draws for each


def refined(
    preconditioner: Preconditioner,
    feed: Feed,
    density: Density,
    rng: np.random.Generator,
    progress: Progress,
) -> Guide | None:
    """Natural-gradient steps on the ELBO from the mode, each one pass over all rows. None if that costs too much.

    With x = mean + root e for standard normal e, the gradients are regressed on e: gradient = slope - curvature e.
    The ELBO is stationary where the slope is 0 and the curvature is I.
    """
    size = density.target.size
    n_draws = 2 * size + _SPARE_DRAWS
    n_steps = min(_MAX_STEPS, int(_MAX_WORK / (feed.n_rows * size * n_draws)))
    if n_steps < _MIN_STEPS:
        return None
    progress.stage("Refining the guide on all rows")
    mean, root = np.zeros(size), np.eye(size)
    for step in range(n_steps):
        noise = rng.standard_normal((n_draws, size))
        gradients = feed.gradients(preconditioner.position(mean + noise @ root.T), density, progress)[1]
        if not np.isfinite(gradients).all():
            return None
        rate = _RATES[3 * step >= 2 * n_steps]
        mean, root = _natural_step(mean, root, noise, preconditioner.pull(gradients) @ root, rate)
    return _widened(Guide.of(mean, root @ root.T), preconditioner, feed, density, rng, progress)


def _widened(
    guide: Guide,
    preconditioner: Preconditioner,
    feed: Feed,
    density: Density,
    rng: np.random.Generator,
    progress: Progress,
) -> Guide:
    """The ELBO's optimum is too narrow along a curved ridge. Importance-weighted moments cover more of it."""
    target, size = density.target, len(guide.mean)
    n_draws = _DRAWS_FOR_A_PARAMETER * size
    if feed.n_rows * size * n_draws > _MAX_WORK:
        return guide
    sample = guide.sample(n_draws, rng)
    params, (log_prior,) = constrain_draws(target, preconditioner.position(sample.x)[None])
    totals = feed.log_likelihoods(target, {name: own[0] for name, own in params.items()}, density, progress)
    log_weights, _ = weigh(log_prior + totals - sample.log_density)
    if efficiency(log_weights) < _MIN_EFFICIENCY:
        return guide
    weights = np.exp(log_weights)
    return Guide.of(weights @ sample.x, np.atleast_2d(np.cov(sample.x.T, aweights=weights)))


def _natural_step(mean: Array, root: Array, noise: Array, gradients: Array, rate: float) -> tuple[Array, Array]:
    fitted = np.linalg.lstsq(np.column_stack([np.ones(len(noise)), noise]), gradients)[0]
    slope, curvature = fitted[0], -(fitted[1:] + fitted[1:].T) / 2
    values, vectors = np.linalg.eigh(curvature)
    precisions = 1 - rate + rate * np.maximum(values, _MIN_CURVATURE)
    return mean + rate * root @ vectors @ (slope @ vectors / precisions), root @ vectors / np.sqrt(precisions)
