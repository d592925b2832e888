"""Yes/no answers."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import sparse

from bayesmix.data.domains import BINARY
from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.families.base import Parameter
from bayesmix.families.exponential import ExponentialFamily, Natural, sketch
from bayesmix.runtime.numerics import Array, Params


class Bernoulli(ExponentialFamily):
    """Bernoulli components, for yes/no answers: the latent class model of binary items.

        y_d ~ Bernoulli(mu_d)

    A column holds 0 and 1, booleans, yes and no, or any two words. Sparse matrices are taken as they are.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        A NumPyro distribution for "mu", in place of Beta(1, 1). A Beta keeps the closed-form update.
    fixed : dict, optional
        Known values of "mu", which may be 0 or 1.

    Examples
    --------
    >>> answers = np.random.default_rng(0).random((2000, 4)) < np.repeat([[0.9], [0.2]], [1500, 500], axis=0)
    >>> fit = bm.fit(bm.Mixture(2, bm.Bernoulli()), answers, "em")
    >>> fit.posterior["mu"].values.squeeze().round(1)
    array([[0.9, 0.9, 0.9, 0.9],
           [0.2, 0.2, 0.2, 0.2]])
    """

    domain = BINARY
    reaches_bounds = True
    prior_names = fixed_names = ("mu",)
    takes_sparse = True

    @property
    def n_trials(self) -> Array:
        return 1.0

    def parameters(self) -> dict[str, Parameter]:
        return {"mu": Parameter(dist.Beta(1.0, 1.0))}

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Bernoulli(params["mu"])

    def n_cells(self) -> float:
        return 2.0 ** min(self.n_columns, 64)

    def coefficients(self, params: Params) -> Natural:
        log_no = jnp.log1p(-params["mu"])
        return Natural(jnp.log(params["mu"]) - log_no, self.n_trials * log_no)

    @property
    def conjugate(self) -> bool:
        return "mu" not in self.priors or isinstance(self.priors["mu"], dist.Beta)

    def update(self, params: Params, statistics: Natural, rule: Rule) -> Params:
        prior = self.prior("mu")
        yes = rule.prior_weight * prior.concentration1 + statistics.eta
        failures = jnp.maximum(self.n_trials * statistics.constant - statistics.eta, 0)
        no = rule.prior_weight * prior.concentration0 + failures
        return {"mu": rule.pick("mu", conditionals.Beta(yes, no))}

    def embed(self, y: Array) -> Array:
        # Standardising would let the rarest answers dominate every distance.
        return sketch(y) if sparse.issparse(y) else 2 * np.nan_to_num((y - self.scales.mean) / self.n_trials)
