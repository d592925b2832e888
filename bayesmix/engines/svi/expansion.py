"""The log posterior of all rows, expanded around its mode. As a control variate, it lets a minibatch stand for all."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesmix.backends.base import Density, Minibatch, Preconditioner
from bayesmix.engines.feed import Feed, corrected_to, gradients_at
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

_STEP = 0.1  # of a finite difference, in posterior sds: large enough for float32
_SHRINK = 0.02  # of a draw's offset, for the same purpose
_ALWAYS_EXACT = 100  # parameters; a pass for each then costs no more than checking the guide does
_N_PROBES = 8
_FIRST_SAMPLE = 24_576
_MAX_ERROR = 0.3  # the whitened curvature's summed squared error: twice the variance that it adds to log p - log q


class Expansion(NamedTuple):
    """The log posterior at `centre`, its gradient [P] and, if it was measured, minus its Hessian [P, P]."""

    centre: Array
    value: Array
    gradient: Array
    curvature: Array | None = None

    def estimate(self, density: Density, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        """The log posterior [S] and gradient at u [S, P]: this expansion, plus what the batch has beyond its own."""
        offset = u - self.centre
        near = [] if self.curvature is None else [self.centre + _SHRINK * offset]
        values, gradients = density.gradients(np.vstack([self.centre, u, *near]), batch)
        drawn = slice(1, 1 + len(u))
        linear, quadratic = self.gradient - gradients[0], 0.0
        if self.curvature is not None:
            quadratic = -offset @ self.curvature - (gradients[drawn.stop :] - gradients[0]) / _SHRINK
        correction = self.value - values[0] + (offset * (linear + quadratic / 2)).sum(1)
        return values[drawn] + correction, gradients[drawn] + linear + quadratic


def first_order(density: Density, centre: Array) -> Expansion:
    value, _, gradient = density.value_and_gradient(centre, 1.0)
    return Expansion(centre, value, gradient)


def second_order(
    feed: Feed, density: Density, preconditioner: Preconditioner, rng: np.random.Generator, progress: Progress
) -> tuple[Expansion, Preconditioner]:
    """The expansion, and a preconditioner from its curvature. The one given is dense, and rests on a small sample.

    Where components overlap, the curvature along a ridge is a small difference of large sums, which a sample misses.
    """
    progress.stage("Measuring curvature on all rows")

    def on_all_rows(u: Array) -> tuple[Array, Array]:
        return feed.gradients(u, density, progress)

    size = len(preconditioner.centre)
    sample = _sufficient_sample(feed, density, preconditioner, rng, progress) if size > _ALWAYS_EXACT else None
    evaluate = on_all_rows if sample is None else lambda u: gradients_at(sample, u, 1.0, progress)
    value, gradient, products = _differences(evaluate, preconditioner, np.eye(size))
    if not np.isfinite(products).all():
        return first_order(density, preconditioner.centre), preconditioner
    whitened, inverse = (products + products.T) / 2, np.linalg.inv(preconditioner.scale)
    values, vectors = np.linalg.eigh(whitened)
    # The optimiser widens a guide more easily than it narrows one, so no direction is widened over tenfold.
    scale = preconditioner.scale @ (vectors / np.sqrt(np.maximum(np.abs(values), 1e-2))) @ vectors.T
    return Expansion(preconditioner.centre, value, gradient, inverse.T @ whitened @ inverse), preconditioner._replace(
        scale=scale
    )


def _differences(
    evaluate: Callable[[Array], tuple[Array, Array]], preconditioner: Preconditioner, directions: Array
) -> tuple[Array, Array, Array]:
    """The value and gradient at the centre, and the whitened curvature times each of the unit `directions` [S, P]."""
    values, gradients = evaluate(np.vstack([preconditioner.centre, preconditioner.position(_STEP * directions)]))
    return values[0], gradients[0], preconditioner.pull(gradients[0] - gradients[1:]) / _STEP


def _sufficient_sample(
    feed: Feed, density: Density, preconditioner: Preconditioner, rng: np.random.Generator, progress: Progress
) -> Density | None:
    """A sample whose curvature matches that of all rows in a few random directions, if a small one does.

    It is corrected to the sufficient statistics of all rows, which leaves only the overlap of components to chance.
    """
    n_rows, max_rows, size = _FIRST_SAMPLE, min(len(feed.sample), feed.n_rows // 2), len(preconditioner.centre)
    if n_rows > max_rows:
        return None
    probes = rng.choice([-1.0, 1.0], (_N_PROBES, size)) / np.sqrt(size)
    exact = _differences(lambda u: feed.gradients(u, density, progress), preconditioner, probes)[2]
    statistics = feed.statistics(preconditioner.centre, density, progress)
    while True:
        sample = Feed(feed.sample.subsample(n_rows, rng)).density(density.target)
        sample = corrected_to(statistics, preconditioner.centre, sample)
        products = _differences(
            partial(gradients_at, sample, prior_weight=1.0, progress=progress), preconditioner, probes
        )[2]
        error = size * np.square(products - exact).sum(1).mean()
        if error <= _MAX_ERROR:
            return sample
        if n_rows == max_rows or not np.isfinite(error):
            return None
        n_rows = int(min(max_rows, 1.5 * n_rows * error / _MAX_ERROR))
