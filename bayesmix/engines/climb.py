"""From one start up to an optimum: by EM where the model has a closed form, and by L-BFGS otherwise."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.optimize import minimize

from bayesmix.engines.base import Optimum
from bayesmix.numerics import Array
from bayesmix.runtime import Compiled, Progress
from bayesmix.target.base import Target
from bayesmix.target.blocks import Blocks
from bayesmix.target.kernel import density_and_gradient, sweep
from bayesmix.target.rules import TRACE_OF_PRIOR, Rule

_WORK_BETWEEN_CHECKS = 2e9  # rows x parameters x iterations: a fraction of a second, so Ctrl-C is prompt


class _State(NamedTuple):
    u: Array
    following: Array
    objective: Array
    log_likelihood: Array
    calm: Array  # iterations in a row that changed the objective by less than the tolerance
    iterations: Array


@Compiled
def _em_steps(target: Target, blocks: Blocks, state: _State, prior_weight: Array, until: Array, tol: Array) -> _State:
    def step(state: _State) -> _State:
        params, log_prior = target.constrain(state.following)
        log_likelihood, statistics = sweep(target, target.coefficients(params), blocks)
        updated = target.update(params, statistics, Rule(jnp.maximum(prior_weight, TRACE_OF_PRIOR)))
        objective = log_likelihood + jnp.where(prior_weight > 0, log_prior, 0.0)
        calm = jnp.where(jnp.abs(objective - state.objective) < tol, state.calm + 1, 0)
        return _State(
            state.following, target.unconstrain(updated), objective, log_likelihood, calm, state.iterations + 1
        )

    return lax.while_loop(lambda s: (s.iterations < until) & (s.calm < 2) & ~jnp.isnan(s.objective), step, state)


class Climber(NamedTuple):
    """Climbs log p(y | u) + prior_weight log p(u), where the weight is 0 or 1."""

    target: Target
    blocks: Blocks
    total_weight: float
    prior_weight: float
    progress: Progress

    def __call__(self, u: Array, max_iter: int, tol: float) -> Optimum:
        """`tol` bounds the last change in the objective, for each row."""
        return (self._by_em if self.target.conjugate else self._by_gradient)(u, max_iter, tol)

    def from_labels(self, u: Array, label: Array, weight: Array) -> Array:
        """The fit to rows pinned to a first guess at z. The prior keeps small groups from collapsing."""
        pinned = self._replace(blocks=self.blocks._replace(label=label, weight=weight), prior_weight=1.0)
        return pinned(u, 3 if self.target.conjugate else 40, 1e-5).u

    def _by_em(self, u: Array, max_iter: int, tol: float) -> Optimum:
        state = _State(u, u, np.float64(-np.inf), np.float64(-np.inf), np.int64(0), np.int64(0))
        stride = max(1, int(_WORK_BETWEEN_CHECKS / (self.blocks.weight.size * self.target.size)))
        while state.iterations < max_iter and state.calm < 2 and not np.isnan(state.objective):
            until = min(int(state.iterations) + stride, max_iter)
            state = _em_steps(self.target, self.blocks, state, self.prior_weight, until, tol * self.total_weight)
            self.progress.advance(0)
        converged = bool(state.calm >= 2)
        return Optimum(state.u, float(state.objective), float(state.log_likelihood), converged, int(state.iterations))

    def _by_gradient(self, u: Array, max_iter: int, tol: float) -> Optimum:
        best: list[Any] = [-np.inf, -np.inf, u]

        def loss(u: Array) -> tuple[float, Array]:
            self.progress.advance(0)
            objective, log_likelihood, gradient = density_and_gradient(self.target, u, self.blocks, self.prior_weight)
            if not (np.isfinite(objective) and np.isfinite(gradient).all()):
                # A finite, worse value makes the line search step back.
                return np.nan_to_num(1 - best[0] / self.total_weight), np.zeros_like(u)
            if objective > best[0]:
                best[:] = float(objective), float(log_likelihood), u.copy()
            return -objective / self.total_weight, -gradient / self.total_weight

        # L-BFGS stops on a relative change, and its steps shrink less evenly than EM's.
        options = {"maxiter": max_iter, "maxfun": 5 * max_iter, "maxcor": 25, "ftol": tol / 100, "gtol": 0.0}
        result = minimize(loss, u, jac=True, method="L-BFGS-B", options=options)
        return Optimum(best[2], best[0], best[1], result.status != 1, result.nit)
