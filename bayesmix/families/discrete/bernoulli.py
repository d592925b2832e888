"""Yes/no answers."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import sparse

from bayesmix.data.domains import BINARY
from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.exponential import ExponentialFamily, Natural, sketch
from bayesmix.families.priors.shrunk import Shrunk, check_shrink
from bayesmix.runtime.numerics import Array, Params


@dataclass(frozen=True, repr=False)
class Bernoulli(ExponentialFamily):
    """Bernoulli components, for yes/no answers: the latent class model of binary items.

        y_d ~ Bernoulli(mu_d)

    A column holds 0 and 1, booleans, yes and no, or any two words. Sparse matrices are taken as they are.

    Parameters
    ----------
    shrink : bool, default False
        For many columns, of which few may matter. The classes share a column's probability
        unless the data parts them, and the posterior's `differs` is 1 where it does. It needs the default engine,
        Gibbs or `EM(map=True)`.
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

    shrink: bool = field(default=False, kw_only=True)

    domain = BINARY
    reaches_bounds = True
    prior_names = fixed_names = ("mu",)
    takes_sparse = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_shrink(self, self.shrink)
        if self.shrink and type(self) is not Bernoulli:
            raise ModelError(f"{type(self).__name__} has no shrink=True. Gaussian, Bernoulli and Categorical have.")

    def bind(self, cells: Cells) -> Family:
        family = super().bind(cells)
        return ShrunkBernoulli.of(family, cells) if self.shrink else family

    @property
    def n_trials(self) -> float:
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


class ShrunkBernoulli(Shrunk, Bernoulli):
    def pooled_posteriors(self, cells: Cells) -> dict[str, dist.Distribution]:
        gaps = np.zeros(self.n_columns) if sparse.issparse(cells.y) else cells.weight @ np.isnan(cells.y)
        count, mean = cells.weight.sum() - gaps, self.scales.mean
        return {"mu": dist.Beta(1 + count * mean, 1 + count * (1 - mean), validate_args=False)}
