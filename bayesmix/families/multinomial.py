"""Counts that share out each row's total, such as the words of a document."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln, xlogy
from scipy import sparse, special

from bayesmix.data.domains import COUNT
from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.errors import DataError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.exponential import SparseStatistics, product, sketch
from bayesmix.runtime.numerics import Array, Params, Tree

_N_TOTALS = 128  # quantiles of the training rows' totals, from which new rows take theirs
_MAX_COLUMNS_UNSKETCHED = 512


class Shares(NamedTuple):
    """Kept apart, so that the gradient of `log_mu` is the counts alone."""

    log_mu: Array
    mu: Array


class GivenTotal(dist.Distribution):
    """The multinomial distribution of a row given its own total. New rows take one of `totals`."""

    pytree_data_fields = ("probs", "totals")
    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)

    def __init__(self, probs: Array, totals: Array) -> None:
        self.probs, self.totals = probs, totals
        super().__init__(probs.shape[:-1], probs.shape[-1:], validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        total_key, key = jax.random.split(key)
        totals = jax.random.choice(total_key, jnp.asarray(self.totals), sample_shape + self.batch_shape)
        return jax.random.multinomial(key, totals, jnp.broadcast_to(self.probs, self.shape(sample_shape)))

    def log_prob(self, value: Array) -> Array:
        return gammaln(value.sum(-1) + 1.0) + (xlogy(1.0 * value, self.probs) - gammaln(value + 1.0)).sum(-1)


class Multinomial(Family):
    """y ~ Multinomial(sum_d y_d, mu), with mu ~ Dirichlet(1). The total is taken as given.

    In a row with gaps, the observed cells are multinomial given their own total, with mu rescaled to them.
    """

    domain = COUNT
    reaches_bounds = True
    prior_names = fixed_names = ("mu",)
    takes_sparse = True
    traced = ("priors", "scales", "totals")

    totals: Array
    has_partial_rows: bool

    def bind(self, cells: Cells) -> Family:
        y, weight, columns = cells
        if len(columns) < 2:
            raise DataError(
                f"Multinomial needs a column for each outcome, and has only {columns[0].name!r}. "
                "Use Categorical() for one column of labels, or Poisson() for one of counts."
            )
        n_gaps = np.zeros(len(weight)) if sparse.issparse(y) else np.isnan(y).sum(1)
        totals, fullest = y.sum(1) if sparse.issparse(y) else np.nansum(y, 1), n_gaps == n_gaps.min()
        places = (np.arange(_N_TOTALS) + 0.5) / _N_TOTALS
        totals = np.quantile(totals[fullest], places, weights=weight[fullest], method="inverted_cdf")
        return super().bind(cells).replace(totals=totals, has_partial_rows=bool((n_gaps % len(columns)).any()))

    def parameters(self) -> dict[str, Parameter]:
        return {"mu": Parameter(dist.Dirichlet(np.ones(self.n_columns), validate_args=False))}

    def distribution(self, params: Params) -> dist.Distribution:
        return GivenTotal(params["mu"], self.totals)

    def features(self, y: Array, gaps: bool) -> Tree:
        if sparse.issparse(y):
            orders = sparse.csr_array((special.gammaln(y.data + 1), y.indices, y.indptr), y.shape).sum(1)
            return SparseStatistics.of(y), None, special.gammaln(y.sum(1) + 1) - orders
        counts = np.nan_to_num(y.T)
        log_base = special.gammaln(counts.sum(0) + 1) - special.gammaln(counts + 1).sum(0)
        # A wholly blank row has a total of 0, so any pattern gives it a density of 1.
        observed = ~np.isnan(y.T) | np.isnan(y.T).all(0)
        return counts, (observed.astype(float), counts.sum(0)) if gaps else None, log_base

    def coefficients(self, params: Params) -> Shares:
        return Shares(jnp.log(params["mu"]), params["mu"])

    def log_density(self, kernel: Shares, features: Tree) -> Array:
        counts, gaps, log_base = features
        rescaling = 0.0 if gaps is None else gaps[1] * jnp.log(kernel.mu @ gaps[0])
        return product(kernel.log_mu, counts, len(log_base)) - rescaling + log_base

    def _observed(self, params: Params, y: Array) -> tuple[Array, Array]:
        """The total of the observed cells and their share of mu. A blank row is given the usual total."""
        blank = jnp.isnan(y).all()
        return jnp.where(blank, self.totals.mean(), jnp.nansum(y)), jnp.where(blank, 1.0, params["mu"] @ ~jnp.isnan(y))

    def draw(self, key: Array, params: Params, y: Array) -> Array:
        """Negative multinomial: the counts that come up before the observed total is reached."""
        (total, share), (rate_key, key) = self._observed(params, y), jax.random.split(key)
        counts = jax.random.poisson(key, params["mu"] * jax.random.gamma(rate_key, total) / share)
        return jnp.where(jnp.isnan(y), counts, y)

    def expect(self, params: Params, y: Array) -> Array:
        total, share = self._observed(params, y)
        return jnp.where(jnp.isnan(y), params["mu"] * total / share, y)

    @property
    def conjugate(self) -> bool:
        return not self.has_partial_rows and type(self.priors.get("mu")) in (type(None), dist.Dirichlet)

    def update(self, params: Params, statistics: Shares, rule: Rule) -> Params:
        counts = rule.prior_weight * self.prior("mu").concentration + statistics.log_mu
        return {"mu": rule.pick("mu", conditionals.Dirichlet(counts))}

    def embed(self, y: Array) -> Array:
        """Square roots of the shares, whose distances are Hellinger's and ignore the totals."""
        if sparse.issparse(y):
            return sketch(y.sqrt())
        roots = np.sqrt(np.nan_to_num(y) / np.maximum(np.nansum(y, 1, keepdims=True), 1))
        return sketch(roots) if self.n_columns > _MAX_COLUMNS_UNSKETCHED else 3 * roots
