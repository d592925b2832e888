"""Priors on the mixing weights pi. They work on log pi, so that a tiny weight stays finite."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln, logsumexp

from bayesmix.errors import ModelError
from bayesmix.numerics import Array, Node, Params
from bayesmix.target.base import Chooser
from bayesmix.target.bijections import LogSimplex
from bayesmix.target.rules import Rule


class Weights(Node, ABC):
    @abstractmethod
    def visit(self, choose: Chooser, n_components: int) -> Params:
        """The prior as engines see it."""

    @abstractmethod
    def program(self, n_components: int) -> Array:
        """The prior as NumPyro statements. Returns pi."""

    @abstractmethod
    def update(self, counts: Array, rule: Rule) -> Params:
        """The conjugate update, from the rows in each component [K]."""

    @abstractmethod
    def alike(self, n_components: int) -> list[Any]:
        """A key for each component. Those with equal keys may be relabelled into each other."""

    def log_pi(self, params: Params) -> Array:
        return params["log_pi"]

    def from_pi(self, pi: Array) -> Params:
        return {"log_pi": jnp.log(pi)}


class LogOddsDirichlet(dist.Distribution):
    """log pi for a Dirichlet pi. The density is that of the log odds: prod_k pi_k^alpha_k / B(alpha)."""

    pytree_data_fields = ("concentration",)
    support = dist.constraints.real_vector

    def __init__(self, concentration: Array) -> None:
        self.concentration = concentration
        super().__init__((), concentration.shape, validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        logs = jax.random.loggamma(key, self.concentration, self.shape(sample_shape))
        return logs - logsumexp(logs, -1, keepdims=True)

    def log_prob(self, value: Array) -> Array:
        alpha = self.concentration
        return value @ alpha - gammaln(alpha).sum() + gammaln(alpha.sum())


@dataclass(frozen=True)
class Dirichlet(Weights):
    """pi ~ Dirichlet(concentration), given as one number or one for each component.

    The default keeps components from emptying. Far below 1, components that the data doesn't need empty out.
    """

    concentration: Any = 4.0

    traced = ("concentration",)

    def __post_init__(self) -> None:
        values = np.asarray(self.concentration)
        if values.dtype.kind not in "iuf" or values.ndim > 1 or not np.all((values > 0) & np.isfinite(values)):
            raise ModelError(f"concentration must be a positive number or a list of them, not {self.concentration!r}.")
        vars(self)["concentration"] = tuple(map(float, values)) if values.ndim else float(values)

    def _alpha(self, n_components: int) -> Array:
        return jnp.broadcast_to(jnp.asarray(self.concentration), (n_components,))

    def alike(self, n_components: int) -> list[Any]:
        if np.size(self.concentration) not in (1, n_components):
            raise ModelError(f"concentration has {len(self.concentration)} values for {n_components} components.")
        return list(np.broadcast_to(self.concentration, n_components))

    def visit(self, choose: Chooser, n_components: int) -> Params:
        return {"log_pi": choose("log_pi", LogOddsDirichlet(self._alpha(n_components)), LogSimplex())}

    def program(self, n_components: int) -> Array:
        return numpyro.sample("pi", dist.Dirichlet(self._alpha(n_components)))

    def update(self, counts: Array, rule: Rule) -> Params:
        logs = rule.log_gamma(rule.prior_weight * self._alpha(len(counts)) + counts)
        return {"log_pi": logs - logsumexp(logs)}
