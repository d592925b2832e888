"""A mixture whose number of components is unknown: a mixture of finite mixtures, in arrays of fixed size.

    K ~ prior_on_k        pi | K ~ Dirichlet(gamma, ..., gamma)

Slots beyond K stay in the arrays with a weight of exp(INACTIVE).
"""

from dataclasses import replace
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from numpyro.distributions import Distribution
from scipy.special import betaln

from bayesmix.density.base import Target
from bayesmix.density.rules import Proposal
from bayesmix.errors import ModelError
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

INACTIVE = -1e4
DEFAULT_MOST = 20


def read_k_prior(k_prior: Any, most: int | None) -> Array:
    """P(K = 1), ..., P(K = most). The default is K - 1 ~ BNB(1, 4, 3), with a mode at 1 and a heavy tail."""
    k = np.arange(1, (most or DEFAULT_MOST) + 1)
    if k_prior is None:
        odds = np.exp(betaln(5, k + 2))
    elif isinstance(k_prior, Distribution):
        odds = np.exp(np.asarray(k_prior.log_prob(k), float))
    else:
        odds = np.asarray(k_prior)
    if odds.ndim != 1 or odds.dtype.kind not in "iuf" or not (np.isfinite(odds).all() and odds.min() >= 0 < odds.sum()):
        raise ModelError("k_prior must be a NumPyro distribution of K, or a list of P(K = 1), P(K = 2), ...")
    if most not in (None, len(odds)):
        raise ModelError(f"k_prior has {len(odds)} entries and max_components is {most}. Give one or make them agree.")
    return odds / odds.sum()


class UnknownKTarget(MixtureTarget):
    traced = (*MixtureTarget.traced, "prior_on_k")

    prior_on_k: Array
    unknown_k = True

    def _log_k_given(self, n_occupied: Tensor, n_rows: Tensor) -> Tensor:
        """log p(K) K! / (K - K+)! Gamma(gamma K) / Gamma(N + gamma K), for each K."""
        k, gamma = np.arange(1, self.n_components + 1), self.weights.concentration
        arrangements = gammaln(k + 1.0) - gammaln(jnp.maximum(k - n_occupied, 0) + 1.0)
        terms = jnp.log(self.prior_on_k) + arrangements + gammaln(gamma * k) - gammaln(n_rows + gamma * k)
        return jnp.where(k >= n_occupied, terms, -jnp.inf)

    def log_partition_prior(self, counts: Tensor) -> Tensor:
        """The prior probability of a partition with these cluster sizes, with K and pi summed out."""
        gamma = self.weights.concentration
        sizes = (gammaln(counts + gamma) - gammaln(gamma)).sum()
        return logsumexp(self._log_k_given((counts > 0).sum(), counts.sum())) + sizes

    def update(self, params: Params, statistics: Tree, rule: Any) -> Params:
        """The telescoping step (Frühwirth-Schnatter, Malsiner-Walli and Grün 2021): K given the partition first."""
        counts = statistics[0]
        occupied = counts > 0
        n_empty = 1 + rule.choice(self._log_k_given(occupied.sum(), counts.sum())) - occupied.sum()
        rule.active = occupied | (jnp.cumsum(~occupied) <= n_empty)
        updated = super().update(params, statistics, rule)
        log_pi = jnp.where(rule.active, updated["log_pi"], -jnp.inf)
        log_pi = jnp.maximum(log_pi - logsumexp(log_pi), INACTIVE / 2)
        return updated | {"log_pi": jnp.where(rule.active, log_pi, INACTIVE)}

    def propose(
        self, key: Tensor, params: Params, statistics: Tree, given: Params, last: Tensor, keep: Tensor
    ) -> tuple[Params, Tensor]:
        """Each component's own parameters by the rule `Proposal`, and their log prior over proposal density [K]."""
        proposed, log_ratio = dict(params), jnp.zeros(self.n_components)

        def add_prior(name: str, prior: Distribution, _bijection: Any) -> Tensor:
            nonlocal log_ratio
            if name in self.per_component:
                log_ratio += prior.log_prob(proposed[name]).reshape(self.n_components, -1).sum(1)
            return proposed[name]

        for number, (part, totals) in enumerate(zip(self.parts, statistics[1], strict=True)):

            def one(own: Params, totals: Tree, given: Params, keep: Tensor, part: Any = part, n: int = number) -> Any:
                rule = Proposal(jax.random.fold_in(key, n), given, last, keep)
                return part.update_one(own, totals, rule), rule.log_density

            values, log_density = part.each(one, params, totals, part.each(lambda own: own, given), keep)
            proposed |= {name: value for name, value in part.named(values).items() if name in self.per_component}
            log_ratio -= log_density
            part.visit(add_prior)
        return proposed, log_ratio

    def n_active(self, params: Params) -> Array:
        """K, for parameters with any leading axes."""
        return (params["log_pi"] > INACTIVE).sum(-1)

    def with_slots(self, n_components: int) -> Self:
        everyone = tuple(range(n_components))
        parts = tuple(part.replace(components=everyone) for part in self.parts)
        return self.replace(n_components=n_components, parts=parts, exchangeable=(everyone,))

    def gather(self, params: Params, slots: Tensor) -> Params:
        """Some components, with log weights of 0 so that their table is the likelihood alone."""
        own = {name: params[name][slots] for name in self.per_component}
        return params | own | {"log_pi": jnp.zeros(len(slots))}

    def overwrite(self, params: Params, where: Tensor, source: Params, slot: Tensor) -> Params:
        """The components marked in `where` [K] take the parameters of one slot of `source`."""
        own = {name: jnp.where(where, source[name][slot].T[..., None], params[name].T).T for name in self.per_component}
        return params | own

    def shared(self, params: Params) -> Params:
        return {name: value for name, value in params.items() if name not in ("log_pi", *self.per_component)}

    def fresh(self, params: Params) -> Params:
        """The shared parameters as they are, with every component's own at one fixed value."""
        neutral = self.visit(lambda _name, prior, to: to(jnp.zeros(to.inverse_shape(prior.shape()))))
        return params | {name: neutral[name] for name in self.per_component}


class UnknownKBinding(MixtureBinding):
    @classmethod
    def of(cls, binding: MixtureBinding, prior_on_k: Array) -> "UnknownKBinding":
        target = object.__new__(UnknownKTarget).replace(**vars(binding.target), prior_on_k=prior_on_k)
        return cls(**vars(replace(binding, target=target)))

    def with_components(self, target: Target, n_components: int, remark: str) -> Binding:
        slots = cast(UnknownKTarget, target).with_slots(n_components)
        fixed = replace(
            self,
            target=MixtureTarget(n_components, slots.weights, slots.parts, slots.exchangeable),
            choices=[choice._replace(components=slots.exchangeable[0]) for choice in self.choices],
            classes=list(range(n_components)),
            remarks=[*self.remarks, remark],
        )
        return MixtureBinding(**vars(fixed))
