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
    """y_d ~ Bernoulli(mu_d), with mu_d ~ Beta(1, 1)."""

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
        no = rule.prior_weight * prior.concentration0 + jnp.maximum(
            self.n_trials * statistics.constant - statistics.eta, 0
        )
        return {"mu": rule.pick("mu", conditionals.Beta(yes, no))}

    def embed(self, y: Array) -> Array:
        # Standardising would let the rarest answers dominate every distance.
        return sketch(y) if sparse.issparse(y) else 2 * np.nan_to_num((y - self.scales.mean) / self.n_trials)
