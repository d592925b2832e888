"""From one start up to an optimum: by EM where the model has a closed form, and by L-BFGS otherwise."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesmix.backends.base import Density, EmState
from bayesmix.density.base import Target
from bayesmix.engines.base import Optimum
from bayesmix.engines.feed import Feed
from bayesmix.runtime import Progress, checkpoint
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.tasks import raise_if_stopped

_MAX_RESCALED = 200  # parameters; each costs a gradient
_WORK_BETWEEN_CHECKS = 2e9  # rows x parameters x iterations: a fraction of a second, so Ctrl-C is prompt


class Optimiser(NamedTuple):
    """Climbs log p(y | u) + prior_weight log p(u), where the weight is 0 or 1."""

    density: Density
    total_weight: float
    prior_weight: float
    progress: Progress
    recorded: bool = False  # its steps are costly enough for a checkpoint to keep

    @property
    def target(self) -> Target:
        return self.density.target

    def __call__(self, u: Array, max_iter: int, tol: float) -> Optimum:
        """`tol` bounds the last change in the objective, for each row."""
        return (self._by_em if self.target.conjugate else self._by_gradient)(u, max_iter, tol)

    def from_labels(self, u: Array, label: Array, weight: Array) -> Array:
        """The fit to rows pinned to a first guess at z. The prior keeps small groups from collapsing."""
        pinned = self._replace(density=self.density.pinned(label, weight), prior_weight=1.0)
        return pinned(u, 3 if self.target.conjugate else 40 if self.target.unit_free else 200, 1e-5).u

    def _by_em(self, u: Array, max_iter: int, tol: float) -> Optimum:
        state = EmState.at(u)
        stride = max(1, int(_WORK_BETWEEN_CHECKS / (self.density.n_slots * max(self.target.size, 1))))
        while state.iterations < max_iter and state.n_steady < 2 and not np.isnan(state.objective):
            until = min(int(state.iterations) + stride, max_iter)
            steps = partial(self.density.em_steps, state, self.prior_weight, until, tol * self.total_weight)
            state = checkpoint.step((state, until), steps, state) if self.recorded else steps()
            raise_if_stopped()
        converged = bool(state.n_steady >= 2)
        return Optimum(state.u, float(state.objective), float(state.log_likelihood), converged, int(state.iterations))

    def _by_gradient(self, u: Array, max_iter: int, tol: float) -> Optimum:
        """Coordinates in the user's units may differ in scale a millionfold, so they are rescaled as it goes."""
        if self.target.unit_free or self.target.size > _MAX_RESCALED:
            return self._l_bfgs(u, 1.0, max_iter, tol)
        reached = Optimum(u, -np.inf, -np.inf, converged=False, iterations=0)
        while reached.iterations < max_iter and not reached.converged:
            n_iter = min(max(15, reached.iterations), max_iter - reached.iterations)
            further = self._l_bfgs(reached.u, self._widths(reached.u), n_iter, tol)
            converged = not further.objective > reached.objective + tol * self.total_weight
            reached = replace(further, converged=converged, iterations=reached.iterations + max(1, further.iterations))
        return reached

    def _evaluate(self, u: Array) -> tuple[Array, Array, Array]:
        raise_if_stopped()
        evaluate = partial(self.density.value_and_gradient, u, self.prior_weight)
        return checkpoint.step(u, evaluate, (0, 0, u)) if self.recorded else evaluate()

    def _widths(self, u: Array) -> Array:
        """Units for each coordinate in which the first step of L-BFGS, of length 1, is Newton's."""
        steps, here = 1e-4 * (1 + np.abs(u)), self._evaluate(u)[2]
        there = np.array([self._evaluate(u + move)[2][i] for i, move in enumerate(np.diag(steps))])
        with np.errstate(all="ignore"):
            widths = np.minimum(np.sqrt(self.total_weight * steps / np.abs(there - here)), 1e3 * (1 + np.abs(u)))
            widths *= np.clip(np.linalg.norm(widths * here) / self.total_weight, 0.1, None)
        return np.where(np.isfinite(widths) & (widths > 0), widths, 1.0)

    def _l_bfgs(self, start: Array, widths: Array, max_iter: int, tol: float) -> Optimum:
        best: list[Any] = [-np.inf, -np.inf, start]

        def loss(x: Array) -> tuple[float, Array]:
            u = start + widths * x
            objective, log_likelihood, gradient = self._evaluate(u)
            if not (np.isfinite(objective) and np.isfinite(gradient).all()):
                # A finite, worse value makes the line search step back.
                return np.nan_to_num(1 - best[0] / self.total_weight), np.zeros_like(u)
            if objective > best[0]:
                best[:] = float(objective), float(log_likelihood), u
            return -objective / self.total_weight, -widths * gradient / self.total_weight

        # L-BFGS stops on a relative change, and its steps shrink less evenly than EM's.
        options = {"maxiter": max_iter, "maxfun": 5 * max_iter, "maxcor": 25, "ftol": tol / 100, "gtol": 0.0}
        with np.errstate(all="ignore"):
            result = minimize(loss, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
        return Optimum(best[2], best[0], best[1], result.status != 1, result.nit)


def climb_stream(climb: Optimiser, feed: Feed, u: Array, max_iter: int, tol: float) -> tuple[Optimum, Density]:
    """An optimum of all rows of a stream in a few passes, and the digest's density tilted there.

    Between passes it climbs on the digest, tilted to the gradient of all rows where the last pass was made.
    Only the digest's curvature is off, so a pass gains about a digit however slowly EM itself converges.
    """
    stride = 300

    def anchored(u: Array, passes: int) -> tuple[Optimum, Density]:
        density = feed.near(u, climb.density, climb.progress)
        objective, log_likelihood, _ = density.value_and_gradient(u, climb.prior_weight)
        return Optimum(u, float(objective), float(log_likelihood), False, passes), density

    best, density = anchored(u, 1)
    slack = tol * climb.total_weight
    while best.iterations < max_iter and stride >= 2:
        hoped = climb._replace(density=density)(best.u, stride, tol / 10)
        promised = abs(hoped.objective - best.objective)
        if promised <= slack:
            return replace(best, converged=True), density
        found, tilted = anchored(hoped.u, best.iterations + 1) if np.isfinite(promised) else (hoped, density)
        # Under a prior, EM's fixed point is only near the mode of the objective, so a promise may be a small fall.
        kept = found.objective > hoped.objective - promised / 2
        if np.isfinite(found.objective) and (kept or found.objective > best.objective):
            best, density = found, tilted
        else:
            best = replace(best, iterations=best.iterations + 1)
        if not kept:  # the digest is too flat along some ridge; a stride of 2 is one exact step of EM
            stride = min(stride, hoped.iterations) // 2
    return best, density
