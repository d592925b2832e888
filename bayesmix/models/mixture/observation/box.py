"""Correlated columns of which one is truncated, or two if they are normal."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from bayesmix.families.base import Family
from bayesmix.families.integrals.intervals import log_between, mean_between, quantile_between
from bayesmix.families.integrals.normal import condition, draw_inside, log_inside
from bayesmix.families.integrals.tails import by_cell
from bayesmix.models.mixture.observation.exact import Truth
from bayesmix.models.mixture.observation.intervals import InIntervals
from bayesmix.models.mixture.observation.noisy import WithErrors, covariance
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree


@dataclass(frozen=True)
class InBox(InIntervals):
    """A gap in a bounded column lay within its bounds. Given the other cells, only normal ones have a mass there."""

    @property
    def by_pattern(self) -> bool:  # type: ignore[override]
        return self.inner.by_pattern

    @property
    def _bounded(self) -> Array:
        return np.array(self.instrument.truncated)

    def _box(self, fields: Params, among: Tensor = True) -> tuple[Tensor, Tensor]:
        """The ends of the bounded columns, which are open but for the cells marked in `among`."""
        lower, upper = (
            jnp.where(among, side if end is None else end[..., self._bounded], side) * jnp.ones(len(self._bounded))
            for end, side in zip(self.window(fields), (-np.inf, np.inf), strict=True)
        )
        return lower, upper

    def _moments(self, latent: Distribution, fields: Params) -> tuple[Tensor, Tensor]:
        """Of normal values, with any errors."""
        errors = self.inner.covariances(fields) if isinstance(self.inner, WithErrors) else 0.0
        return latent.mean, covariance(latent) + errors

    def _of_bounded(self, mean: Tensor, cov: Tensor) -> tuple[Tensor, Tensor]:
        return mean[..., self._bounded], cov[..., self._bounded, :][..., self._bounded]

    def _given(self, latent: Distribution, y: Tensor, gap: Tensor, fields: Params) -> tuple[Tensor, ...]:
        """The mean, covariance and box of the bounded gaps, given the other cells. One that is seen is left free."""
        mean, cov = self._of_bounded(*condition(*self._moments(latent, fields), y, ~gap)[1:])
        missing = gap[..., self._bounded]
        cov = jnp.where(missing[..., None] & missing[..., None, :], cov, np.eye(len(self._bounded)))
        return mean, cov, *self._box(fields, missing)

    def features(self, family: Family, y: Array, gaps: bool, fields: Params) -> Tree:
        cells = (np.nan_to_num(y.T), np.isnan(y.T)) if gaps else None
        return self.inner.features(family, y, gaps, fields), cells, self.by_row(fields)

    def log_density(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        (inner, cells, fields), latent = features, family.distribution(kernel[1])
        exact = self.inner.log_density(family, kernel[0], inner)
        if cells is None:
            return exact
        y, gap, fields = cells[0].T, cells[1].T, self.by_row(fields)
        whole = self.log_inside(family, latent, fields)
        if not family.normal:  # such rows are refused, unless they are blank
            return exact + jnp.where(gap.all(-1), whole, jnp.where(gap[..., self._bounded[0]], jnp.nan, 0.0))
        mean, cov, lower, upper = self._given(latent, y, gap, fields)
        if family.n_columns > 2:
            return exact + log_inside(mean, cov, lower, upper)
        # Two gaps are then the whole row, which spares each row a quadrature.
        each = (
            log_inside(mean[..., [d]], cov[..., [d], :][..., [d]], lower[..., [d]], upper[..., [d]])
            for d in range(len(self._bounded))
        )
        return exact + jnp.where(gap.all(-1), whole, sum(each))

    def log_inside(self, family: Family, latent: Distribution, fields: Params) -> Tensor:
        if not family.normal:
            return jnp.atleast_1d(
                log_between(by_cell(latent, self._bounded), *self._box(fields), family.domain)[..., 0]
            )
        return jnp.atleast_1d(log_inside(*self._of_bounded(*self._moments(latent, fields)), *self._box(fields)))

    def _with_bounded(self, family: Family, key: Tensor | None, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        """y with the gaps of its bounded columns filled by measured values."""
        latent, gap, key = truth.distribution(), jnp.isnan(y), None if key is None else jax.random.fold_in(key, 2)
        if family.normal:
            values = draw_inside(key, *self._given(latent, jnp.nan_to_num(y), gap, fields))
        else:
            margin, box = by_cell(latent, self._bounded), self._box(fields, jnp.ones((len(y), 1), bool))
            if key is None:
                values = mean_between(margin, *box, family.domain)
            else:
                values = quantile_between(margin, *box, jax.random.uniform(key, (len(y), 1)), family.domain)
        return jnp.asarray(y).at[:, self._bounded].set(jnp.where(gap[:, self._bounded], values, y[:, self._bounded]))

    def sample(self, family: Family, key: Tensor, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        y = self._with_bounded(family, key, truth, jnp.full(y.shape, jnp.nan), fields)
        if not family.normal:
            return truth.fill(key, y)
        free, cov = self.inner.sample(family, key, truth, y, fields), self._moments(truth.distribution(), fields)[1]
        return jnp.where(jnp.isnan(y), condition(free, cov, jnp.nan_to_num(y), ~jnp.isnan(y))[1], y)

    def complete(self, family: Family, key: Tensor | None, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        return self.inner.complete(family, key, truth, self._with_bounded(family, key, truth, y, fields), fields)

    def residuals(self, family: Family, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        return jnp.full(y.shape, jnp.nan)

    def log_cells(self, family: Family, latent: Distribution, y: Tensor, fields: Params) -> Tensor:
        return self.inner.log_cells(family, latent, y, fields) - self.log_inside(family, latent, fields)
