"""How a closed-form update picks a value from each conditional posterior.

A family writes its conjugate update once. The rule makes it the M-step of EM, a Gibbs step, or a proposal.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from bayesmix.density.conditionals import Conditional, Gamma, log_gamma_variates
from bayesmix.runtime.numerics import Params, Tensor

COMPONENT_AXIS = "component"

# Maximum likelihood keeps this much of the prior, so that an outcome never seen has a finite log
# probability. It moves the log-likelihood by less than any tolerance in use.
TRACE_OF_PRIOR = 1e-8


class Rule:
    """Takes each conditional's mode. An update multiplies its prior's pseudo-counts by `prior_weight`."""

    def __init__(self, prior_weight: Tensor) -> None:
        self.prior_weight = prior_weight

    @property
    def floor_weight(self) -> Tensor:
        """1 when the prior no longer keeps a variance from zero, and 0 when it does."""
        return 1 - self.prior_weight

    def pool(self, value: Tensor) -> Tensor:
        """The sum over components, for a parameter that they share."""
        return lax.psum(value, COMPONENT_AXIS)

    def copies(self, name: str) -> Tensor:
        """How many components hold each value of a parameter that was just picked for each of them."""
        return 1.0

    def pick(self, name: str, conditional: Conditional, shared: bool = False) -> Tensor:
        return conditional.mode()

    def pick_above(self, floor: Tensor, conditional: Gamma, current: Tensor) -> Tensor:
        """For a shared parameter whose prior is cut off at `floor`."""
        return floor + conditional.mode()

    def log_gamma(self, shape: Tensor) -> Tensor:
        """Stands for log Gamma(shape, 1) variates, from which mixing weights are made."""
        return jnp.log(shape)


class Sampler(Rule):
    """Draws from each conditional. `active` [K] marks the components that exist, when K is unknown."""

    def __init__(self, key: Tensor) -> None:
        super().__init__(1.0)
        self.active: Tensor | None = None
        self._root, self._uses = key, itertools.count()

    def _key(self, shared: bool = True) -> Tensor:
        key = jax.random.fold_in(self._root, next(self._uses))
        return key if shared else jax.random.fold_in(key, lax.axis_index(COMPONENT_AXIS))

    def pool(self, value: Tensor) -> Tensor:
        if self.active is None:
            return super().pool(value)
        return super().pool(jnp.where(self.active[lax.axis_index(COMPONENT_AXIS)], value, 0.0))

    def pick(self, name: str, conditional: Conditional, shared: bool = False) -> Tensor:
        return conditional.draw(self._key(shared))

    def pick_above(self, floor: Tensor, conditional: Gamma, current: Tensor) -> Tensor:
        # Keeping the current value when the draw falls below the floor is an exact Metropolis step.
        proposal = conditional.draw(self._key())
        return jnp.where(proposal > floor, proposal, current)

    def log_gamma(self, shape: Tensor) -> Tensor:
        return log_gamma_variates(self._key(), shape)

    def choice(self, log_odds: Tensor) -> Tensor:
        return jax.random.categorical(self._key(), log_odds)


class Proposal(Sampler):
    """Picks one component's own parameters and adds up their log density.

    Unless `last`, it takes the peaks. Then it draws, or if `keep` it takes those `given`.
    """

    def __init__(self, key: Tensor, given: Params, last: Tensor, keep: Tensor) -> None:
        super().__init__(key)
        self.given, self.last, self.keep, self.log_density = given, last, keep, jnp.zeros(())

    def pick(self, name: str, conditional: Conditional, shared: bool = False) -> Tensor:
        if shared:
            return self.given[name]
        value = jnp.where(self.keep, self.given[name], super().pick(name, conditional))
        value = jnp.where(self.last, value, conditional.mode())
        self.log_density += conditional.log_prob(value)
        return value

    def pick_above(self, floor: Tensor, conditional: Gamma, current: Tensor) -> Tensor:
        return current


class Holding:
    """Wraps a rule so that it leaves some parameters at their known values, on which later picks then condition."""

    def __init__(self, rule: Rule, held: Params) -> None:
        self._rule, self._held = rule, held

    def pick(self, name: str, conditional: Conditional, shared: bool = False) -> Tensor:
        return self._held[name] if name in self._held else self._rule.pick(name, conditional, shared)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)
