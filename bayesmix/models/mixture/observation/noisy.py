"""Normal values with known normal errors: extreme deconvolution (Bovy, Hogg and Roweis 2011).

y_n = x_n + e_n        e_n ~ Normal(0, S_n)        so        y_n ~ Normal(mu, cov + S_n)
"""

from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.instrument.error_bars import ErrorBars
from bayesmix.families.base import Family
from bayesmix.families.integrals.normal import condition
from bayesmix.families.integrals.tails import by_cell
from bayesmix.families.regression.base import Linear
from bayesmix.models.mixture.observation.exact import Observation, Responses, Truth, as_columns
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree

_JITTER = 1e-8  # lets correlations of exactly 1 be factorised


@dataclass(frozen=True)
class WithErrors(Observation):
    """The density is the integral over x of the family's own, as a function of the family's own coefficients.

    By Fisher's identity its gradient then holds the moments of the true values, so the family's M-step still serves.
    """

    exact = by_pattern = False

    @property
    def errors(self) -> ErrorBars:
        return cast(ErrorBars, self.instrument.errors)

    def _joint(self, family: Family) -> bool:
        return self.instrument.correlates(family.joint, family.n_columns)

    def _sds(self, fields: Params) -> Tensor:
        """[..., D]."""
        sds = self.errors.sds(fields)
        zero = jnp.zeros_like(next(iter(sds.values())))
        return jnp.concatenate([sds.get(place, zero) for place in range(len(self.errors.names))], -1)

    def _correlations(self, fields: Params) -> Tensor:
        """[..., D, D]."""
        size, one = len(self.errors.names), jnp.ones_like(fields[self.errors.fields[0]])
        entries = {frozenset(entry[:2]): fields[entry.field] for entry in self.errors.entries}
        cells = [one if i == j else entries.get(frozenset((i, j)), 0 * one) for i in range(size) for j in range(size)]
        return jnp.concatenate(cells, -1).reshape(*one.shape[:-1], size, size)

    def covariances(self, fields: Params) -> Tensor:
        """Each row's S [..., D, D]."""
        sds = self._sds(fields)
        return sds[..., None] * sds[..., None, :] * self._correlations(fields)

    def features(self, family: Family, y: Array, gaps: bool, fields: Params) -> Tree:
        return np.nan_to_num(y - family.scales.mean).T, ~np.isnan(y.T) if gaps else None, self.by_row(fields)

    def restrict(self, family: Family, coefficients: Tree, pattern: Tensor | None) -> Tree:
        return cast(Any, family).moments(coefficients)

    def log_density(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        (mean, cov, log_mass), (y, seen, fields) = kernel, features
        if self._joint(family):
            cov = (cov if family.joint else jnp.diag(cov)) + self.covariances(self.by_row(fields))
            return condition(mean, cov, y.T, None if seen is None else seen.T)[0] + log_mass.sum()
        cells = log_mass + _log_normal(y.T - mean, cov.ravel() + self._sds(self.by_row(fields)) ** 2)
        return (cells if seen is None else jnp.where(seen.T, cells, 0.0)).sum(-1)

    def _variance(self, family: Linear, noise: Params, responses: Responses) -> Tensor:
        return family.sigma(noise) ** 2 + self._sds(as_columns(responses.fields))[..., 0] ** 2

    def log_response(self, family: Linear, noise: Params, eta: Tensor, responses: Responses) -> Tensor:
        return _log_normal(responses.y - eta, self._variance(family, noise, responses))

    def slopes(self, family: Linear, noise: Params, eta: Tensor, responses: Responses) -> tuple[Tensor, Tensor]:
        precision = jnp.ones_like(eta) / self._variance(family, noise, responses)
        return (responses.y - eta) * precision, precision

    def measured(self, latent: dist.Distribution, fields: Params) -> dist.Distribution:
        one: Any = by_cell(latent)
        return dist.Normal(one.loc, jnp.sqrt(one.scale**2 + self._sds(fields) ** 2))

    def _noise(self, key: Tensor, shape: tuple[int, ...], fields: Params) -> Tensor:
        scores = jax.random.normal(jax.random.fold_in(key, 1), shape)
        if self.errors.correlated:
            root = jnp.linalg.cholesky(self._correlations(fields) + _JITTER * np.eye(shape[-1]))
            scores = (root * scores[..., None, :]).sum(-1)
        return self._sds(fields) * scores

    def sample(self, family: Family, key: Tensor, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        return truth.draw(key) + self._noise(key, y.shape, fields)

    def complete(self, family: Family, key: Tensor | None, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        """A draw of x and y from the prior, with x moved as its mean would be by the data (Matheron's rule)."""
        latent, seen, size = truth.distribution(), ~jnp.isnan(y), y.shape[-1]
        true = jnp.broadcast_to(latent.mean, y.shape) if key is None else truth.draw(key)
        measured = true if key is None else true + self._noise(key, y.shape, fields)
        y = jnp.where(seen, y, measured)
        if not self._joint(family):
            return true + (y - measured) * latent.variance / (latent.variance + self._sds(fields) ** 2)
        cov = jnp.broadcast_to(covariance(latent), (*y.shape, size))
        both = jnp.block([[cov + self.covariances(fields), cov], [cov, cov]])
        return condition(jnp.concatenate([measured, true], -1), both, y, seen)[1][..., size:]

    def log_cells(self, family: Family, latent: dist.Distribution, y: Tensor, fields: Params) -> Tensor:
        if not self._joint(family):
            return self.measured(latent, fields).log_prob(y)
        return condition(latent.mean, covariance(latent) + self.covariances(fields), y, None)[0]


def covariance(latent: Any) -> Tensor:
    """[..., D, D], of a normal distribution whose columns may be a batch."""
    if latent.event_shape:
        return latent.covariance_matrix
    return latent.variance[..., None] * np.eye(latent.batch_shape[-1])


def _log_normal(residual: Tensor, variance: Tensor) -> Tensor:
    return -(jnp.log(variance) + LOG_TWO_PI + residual**2 / variance) / 2
