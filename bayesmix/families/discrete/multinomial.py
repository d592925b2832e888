"""Counts that divide each row's total, such as the words of a document."""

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
from bayesmix.findings import UseFamily
from bayesmix.runtime.numerics import Array, Matrix, Params, Tensor, Tree

_N_TOTALS = 128  # quantiles of the training rows' totals, from which new rows take theirs
_MAX_COLUMNS_UNSKETCHED = 512


class Probabilities(NamedTuple):
    """`mu` in two forms, so that the gradient with respect to `log_mu` is the counts alone."""

    log_mu: Tensor
    mu: Tensor


class GivenTotal(dist.Distribution):
    """The multinomial distribution of a row given its own total. New rows take one of `totals`."""

    pytree_data_fields = ("probs", "totals")
    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)

    def __init__(self, probs: Array, totals: Array) -> None:
        self.probs, self.totals = probs, totals
        super().__init__(probs.shape[:-1], probs.shape[-1:], validate_args=False)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        total_key, key = jax.random.split(key)
        totals = jax.random.choice(total_key, jnp.asarray(self.totals), sample_shape + self.batch_shape)
        return jax.random.multinomial(key, totals, jnp.broadcast_to(self.probs, self.shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return gammaln(value.sum(-1) + 1.0) + (xlogy(1.0 * value, self.probs) - gammaln(value + 1.0)).sum(-1)


class Multinomial(Family):
    """Multinomial components, for counts that divide each row's total, such as the words of a document.

        y ~ Multinomial(sum_d y_d, mu)

    The total is taken as given. In a row with gaps, the observed cells are multinomial given their own total, with
    `mu` rescaled to them. Sparse matrices are taken as they are.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        A NumPyro distribution for "mu", in place of Dirichlet(1).
    fixed : dict, optional
        Known values of "mu", which sum to 1.

    Examples
    --------
    >>> words = np.random.default_rng(0).multinomial(30, [[0.7, 0.2, 0.1]] * 150 + [[0.1, 0.3, 0.6]] * 50)
    >>> fit = bm.fit(bm.Mixture(2, bm.Multinomial()), words, "em")
    >>> fit.posterior["mu"].values.squeeze().round(1)
    array([[0.7, 0.2, 0.1],
           [0.1, 0.3, 0.6]])
    """

    domain = COUNT
    reaches_bounds = True
    prior_names = fixed_names = ("mu",)
    takes_sparse = given_total = True
    traced = ("priors", "scales", "totals")

    totals: Array
    has_partial_rows: bool

    def bind(self, cells: Cells) -> Family:
        y, weight, columns = cells
        if len(columns) < 2:
            raise DataError(
                f"Multinomial needs a column for each outcome, and has only {columns[0].name!r}. "
                f"Use {UseFamily((), 'Categorical').text} for one column of labels, or {UseFamily((), 'Poisson').text} "
                "for one of counts."
            )
        if sparse.issparse(y):
            totals, n_gaps = y.sum(1), np.zeros(len(weight), int)
        else:
            totals, n_gaps = np.nansum(y, 1), np.isnan(y).sum(1)
        fullest, partial = n_gaps == n_gaps.min(), (n_gaps > 0) & (n_gaps < len(columns))
        places = (np.arange(_N_TOTALS) + 0.5) / _N_TOTALS
        totals = np.quantile(totals[fullest], places, weights=weight[fullest], method="inverted_cdf")
        return super().bind(cells).replace(totals=totals, has_partial_rows=bool(partial.any()))

    def parameters(self) -> dict[str, Parameter]:
        return {"mu": Parameter(dist.Dirichlet(np.ones(self.n_columns), validate_args=False))}

    def distribution(self, params: Params) -> dist.Distribution:
        return GivenTotal(params["mu"], self.totals)

    def features(self, y: Matrix, gaps: bool) -> Tree:
        if sparse.issparse(y):
            orders = sparse.csr_array((special.gammaln(y.data + 1), y.indices, y.indptr), y.shape).sum(1)
            return SparseStatistics.of(y), None, special.gammaln(y.sum(1) + 1) - orders
        counts = np.nan_to_num(y.T)
        log_base = special.gammaln(counts.sum(0) + 1) - special.gammaln(counts + 1).sum(0)
        # A wholly blank row has a total of 0, so any pattern gives it a density of 1.
        observed = ~np.isnan(y.T) | np.isnan(y.T).all(0)
        return counts, (observed.astype(float), counts.sum(0)) if gaps else None, log_base

    def coefficients(self, params: Params) -> Probabilities:
        return Probabilities(jnp.log(params["mu"]), params["mu"])

    def log_density(self, kernel: Probabilities, features: Tree) -> Tensor:
        counts, gaps, log_base = features
        rescaling: Tensor = 0.0
        if gaps is not None:
            observed, total = gaps
            rescaling = total * jnp.log(kernel.mu @ observed)
        return product(kernel.log_mu, counts, len(log_base)) - rescaling + log_base

    def _observed(self, params: Params, y: Tensor) -> tuple[Tensor, Tensor]:
        """The total of the observed cells and their share of mu. A blank row is given the usual total."""
        blank = jnp.isnan(y).all()
        return jnp.where(blank, self.totals.mean(), jnp.nansum(y)), jnp.where(blank, 1.0, params["mu"] @ ~jnp.isnan(y))

    def draw(self, key: Tensor, params: Params, y: Tensor) -> Tensor:
        """Negative multinomial: the counts that come up before the observed total is reached."""
        total, share = self._observed(params, y)
        rate_key, key = jax.random.split(key)
        counts = jax.random.poisson(key, params["mu"] * jax.random.gamma(rate_key, total) / share)
        return jnp.where(jnp.isnan(y), counts, y)

    def expect(self, params: Params, y: Tensor) -> Tensor:
        total, share = self._observed(params, y)
        return jnp.where(jnp.isnan(y), params["mu"] * total / share, y)

    @property
    def conjugate(self) -> bool:
        return not self.has_partial_rows and type(self.priors.get("mu")) in (type(None), dist.Dirichlet)

    def update(self, params: Params, statistics: Probabilities, rule: Rule) -> Params:
        counts = rule.prior_weight * self.prior("mu").concentration + statistics.log_mu
        return {"mu": rule.pick("mu", conditionals.Dirichlet(counts))}

    def embed(self, y: Matrix) -> Array:
        """Square roots of the proportions, whose distances are Hellinger's and ignore the totals."""
        if sparse.issparse(y):
            return sketch(y.sqrt())
        roots = np.sqrt(np.nan_to_num(y) / np.maximum(np.nansum(y, 1, keepdims=True), 1))
        return sketch(roots) if self.n_columns > _MAX_COLUMNS_UNSKETCHED else 3 * roots
