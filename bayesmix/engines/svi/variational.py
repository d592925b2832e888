"""Normal guides and their optimiser. The posterior enters only through its values and gradients, in whitened x."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesmix.runtime.numerics import Array

GUIDES = "full-rank", "low-rank", "mean-field"
STEPS_IN_ROUND = 100
_MAX_RANK = 20
_DECAYS = 0.9, 0.99  # of Adam's two moments
_MAX_RATE = 0.2

# From points x [S, P] and a source of minibatches, to estimates of the log posterior [S] and its gradient [S, P].
LogPosterior = Callable[[Array, np.random.Generator], tuple[Array, Array]]


class Sample(NamedTuple):
    """Draws of a guide, x = mean + exp(log_scale) z."""

    x: Array  # [S, P]
    log_density: Array  # [S], up to a constant
    z: Array  # [S, P]
    slope: Array  # [S, P]: the gradient of -log density with respect to z
    shared: Array  # [S, R]: the noise that the factor multiplies


class Guide(NamedTuple):
    """x = mean + exp(log_scale) (e + factor e'), for standard normal e [P] and e' [R].

    A full-rank guide has e' = e and a strictly lower triangular factor. A low-rank one has R < P and e' independent
    of e, and a mean-field one has R = 0.
    """

    mean: Array
    log_scale: Array
    factor: Array

    @classmethod
    def standard(cls, kind: str, size: int) -> "Guide":
        rank = {"full-rank": size, "low-rank": min(_MAX_RANK, size - 1), "mean-field": 0}[kind]
        return cls(np.zeros(size), np.zeros(size), np.zeros((size, rank)))

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Guide":
        """The full-rank guide with these moments."""
        root = np.linalg.cholesky(covariance)
        scale = np.diag(root)
        unit_root = root / scale[:, None]
        return cls(mean, np.log(scale), np.tril(unit_root, -1))

    @property
    def full_rank(self) -> bool:
        return len(self.factor) == self.factor.shape[1]

    def sample(self, n_draws: int, rng: np.random.Generator) -> Sample:
        size, rank = self.factor.shape
        noise = rng.standard_normal((n_draws, size))
        shared = noise if self.full_rank else rng.standard_normal((n_draws, rank))
        z, log_volume = noise + shared @ self.factor.T, self.log_scale.sum()
        if self.full_rank:
            slope = lapack.dtrtrs(self.factor.T, noise.T, unitdiag=True)[0].T
        else:  # by Woodbury's identity
            inner = np.eye(rank) + self.factor.T @ self.factor
            slope = z - z @ self.factor @ np.linalg.inv(inner) @ self.factor.T
            log_volume += np.linalg.slogdet(inner)[1] / 2
        return Sample(self.mean + np.exp(self.log_scale) * z, -(z * slope).sum(1) / 2 - log_volume, z, slope, shared)

    def path_gradient(self, sample: Sample, gradient: Array, weights: Array) -> "Guide":
        """Of sum_s weights_s (log p - log q)(x_s), through x alone (Roeder, Wu and Duvenaud 2017).

        It has no noise where the guide equals the posterior. `gradient` [S, P] is that of log p.
        """
        scale = np.exp(self.log_scale)
        by_z = weights[:, None] * (scale * gradient + sample.slope)
        by_factor = by_z.T @ sample.shared
        return Guide(
            by_z.sum(0) / scale, (by_z * sample.z).sum(0), np.tril(by_factor, -1) if self.full_rank else by_factor
        )


class State(NamedTuple):
    """The guide, Adam's running means of its gradient and of that squared, and the number of steps in them."""

    guide: Guide
    first: Guide
    second: Guide
    n_steps: Array

    @classmethod
    def at(cls, guide: Guide) -> "State":
        return cls(guide, Guide(*map(np.zeros_like, guide)), Guide(*map(np.zeros_like, guide)), np.zeros(()))


@dataclass(frozen=True)
class Optimiser:
    """Adam on the ELBO, or on the importance-weighted bound, from `particles` draws at each step.

    The ELBO cuts off skewed tails, as a small component's variance has. The importance-weighted bound keeps them
    (Tucker, Lawson, Gu and Maddison 2019), but it needs exact values of the log posterior.
    """

    log_posterior: LogPosterior
    particles: int
    importance_weighted: bool

    def take_round(self, state: State, damping: float, rng: np.random.Generator) -> tuple[State, Array]:
        """The state after a round at `damping` times the first step size, and the ELBO at each step."""
        guide, first, second = (Guide(*map(np.copy, part)) for part in state[:3])
        n_steps, elbo = int(state.n_steps), np.empty(STEPS_IN_ROUND)
        step_size, epsilons = self._step_sizes(guide)
        for step in range(STEPS_IN_ROUND):
            with np.errstate(all="ignore"):
                elbo[step], gradient = self._estimate(guide, rng)
            if gradient is None:
                continue
            n_steps += 1
            first_share, second_share = (1 - decay**n_steps for decay in _DECAYS)
            for value, mean, square, slope, epsilon in zip(guide, first, second, gradient, epsilons, strict=True):
                mean += (1 - _DECAYS[0]) * (slope - mean)
                square += (1 - _DECAYS[1]) * (slope * slope - square)
                value += damping * step_size / first_share * mean / (np.sqrt(square / second_share) + epsilon)
        return State(guide, first, second, np.array(n_steps)), elbo

    def _step_sizes(self, guide: Guide) -> tuple[float, tuple[float, ...]]:
        """Adam's step size, and its epsilon for each part of the guide.

        Adam moves every entry by about the step size, however small its gradient, and so would shake a guide that
        starts out right. A large epsilon turns small gradients into plain steps, at a rate that is stable in x.
        """
        size, rank = guide.factor.shape
        step_size = min(0.02, 0.1 / size**0.5) / (1 + size / 100) if guide.full_rank else min(0.02, 0.1 / size**0.15)
        rates = _MAX_RATE, _MAX_RATE, min(_MAX_RATE, self.particles / max(rank, 1))
        return step_size, tuple(step_size / rate for rate in rates)

    def _estimate(self, guide: Guide, rng: np.random.Generator) -> tuple[float, Guide | None]:
        """The ELBO, and the bound's gradient if that is finite."""
        sample = guide.sample(self.particles, rng)
        values, gradient = self.log_posterior(sample.x, rng)
        log_ratios = values - sample.log_density
        usable = np.isfinite(log_ratios) & np.isfinite(np.square(gradient).sum(1))
        if not (usable.any() if self.importance_weighted else usable.all()):
            return np.nan, None
        weights = usable / self.particles
        if self.importance_weighted:
            weights = np.where(usable, np.exp(log_ratios - log_ratios[usable].max()), 0.0)
            weights = self.particles * (weights / weights.sum()) ** 2
        return log_ratios[usable].mean(), guide.path_gradient(sample, np.where(usable[:, None], gradient, 0.0), weights)
