"""Weights with a switch for each component, so that one traced model serves every smaller K.

A component that is off gets no rows, and so adds nothing to what the others share. That holds for the likelihood. A
prior would still count it, so these are not for posteriors.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from bayesmix.density.base import Chooser
from bayesmix.density.bijections import Switch
from bayesmix.density.rules import Rule
from bayesmix.models.mixture.weights import Dirichlet
from bayesmix.runtime.numerics import Params, Tensor

ACTIVE = "active"


@dataclass(frozen=True, repr=False)
class Slots(Dirichlet):
    hyperparameters = (ACTIVE,)

    def visit(self, choose: Chooser, n_components: int) -> Params:
        return {ACTIVE: choose(ACTIVE, Switch.prior((n_components,)), Switch())} | super().visit(choose, n_components)

    def log_pi(self, params: Params) -> Tensor:
        return jax.nn.log_softmax(jnp.where(params[ACTIVE] > 0, params["log_pi"], -jnp.inf))

    def update(self, params: Params, counts: Tensor, rule: Rule) -> Params:
        return {ACTIVE: params[ACTIVE]} | super().update(params, counts, rule)
