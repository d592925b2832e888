"""From one start up to an optimum: by EM where the model has an M-step, and by L-BFGS otherwise."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesmix import backends
from bayesmix.backends.base import Density, EmState
from bayesmix.density.base import Target
from bayesmix.engines.base import Optimum
from bayesmix.engines.feed import Feed
from bayesmix.runtime import Progress, checkpoint
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.tasks import raise_if_stopped

_PINNED_EM_STEPS, _PINNED_GRADIENT_STEPS, _PINNED_UNSCALED_STEPS = 3, 40, 200
_PINNED_PARTIAL_STEPS = 8  # where an M-step goes only part of the way
_PINNED_COSTLY_STEPS, _COSTLY_STEP = 15, 3e5  # by gradients, over so many rows x parameters. It is only a guess
_PINNED_TOLERANCE = 1e-5

_N_STEADY = 2  # iterations in a row within the tolerance, as in `Density.em_steps`
_EM_STEPS_BETWEEN_JUMPS = 4
_MAX_JUMP = 64.0  # the most steps of EM that one extrapolation may stand for
_WORK_BETWEEN_CHECKS = 2e9  # rows x parameters x iterations: a fraction of a second, so Ctrl-C is prompt
_RECENT, _MAX_ROUNDING = 12, 1e-6  # values of the objective, and their range for each row

_MAX_RESCALED = 200  # parameters; each costs a gradient
_MIN_STEPS_BETWEEN_RESCALINGS = 15
_DIFFERENCE_STEP, _MAX_WIDTH = 1e-4, 1e3  # relative to a coordinate's size
_MIN_WIDTH_FACTOR = 0.1
_L_BFGS_MEMORY, _EVALUATIONS_FOR_A_STEP = 25, 5
_L_BFGS_TIGHTENING = 100  # it stops on a relative change, and its steps shrink less evenly than EM's

_STEPS_BETWEEN_PASSES = 300  # on a stream's digest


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

    def climb(self, u: Array, max_iter: int, tol: float) -> Optimum:
        """The optimum above u. `tol` bounds the last change in the objective, for each row."""
        return (self._by_em if self.target.has_m_step else self._by_gradient)(u, max_iter, tol)

    def from_labels(self, u: Array, label: Array, weight: Array) -> Array:
        """The fit to rows pinned to a first guess at z. The prior keeps small groups from collapsing."""
        pinned = self._replace(density=self.density.pinned(label, weight), prior_weight=1.0)
        costly = self.density.n_slots * self.target.size > _COSTLY_STEP
        scaled_steps = _PINNED_COSTLY_STEPS if costly else _PINNED_GRADIENT_STEPS
        gradient_steps = scaled_steps if self.target.unit_free else _PINNED_UNSCALED_STEPS
        em_steps = _PINNED_EM_STEPS if self.target.conjugate else _PINNED_PARTIAL_STEPS
        u = self.target.seeded(u, label)
        return pinned.climb(u, em_steps if self.target.has_m_step else gradient_steps, _PINNED_TOLERANCE).u

    def _by_em(self, u: Array, max_iter: int, tol: float) -> Optimum:
        state = self._em_steps(EmState.at(u), min(max_iter, 2 * _EM_STEPS_BETWEEN_JUMPS), tol)
        heights, wavering = list[float](), False
        while _unfinished(state, max_iter) and not wavering:
            before, state = state, self._em_steps(state, state.iterations + 1, tol)
            if _unfinished(state, max_iter - _N_STEADY):
                state = self._jump(before, state, tol)
            state = self._em_steps(state, min(max_iter, state.iterations + _EM_STEPS_BETWEEN_JUMPS), tol)
            heights.append(float(state.objective) / self.total_weight)
            wavering = tol > 0 and _wavers(heights[-_RECENT:])
        converged = wavering or bool(state.n_steady >= _N_STEADY)
        return Optimum(state.u, float(state.objective), float(state.log_likelihood), converged, int(state.iterations))

    def _jump(self, before: EmState, state: EmState, tol: float) -> EmState:
        """Extrapolate two steps of EM by SQUAREM (Varadhan and Roland 2008), if that raises the objective.

            u' = u + 2 a r + a^2 v, where r is the first step, v is the second less the first, and a = |r| / |v|

        Where components overlap, plain EM takes such small steps that it stops well short of the optimum.
        """
        step = state.u - before.u
        change = state.following - state.u - step
        with np.errstate(all="ignore"):
            length = np.clip(np.sqrt((step @ step) / (change @ change)), 1, _MAX_JUMP)
            guess = before.u + 2 * length * step + length**2 * change
        if not np.isfinite(guess).all():
            return state
        landed = self._em_steps(EmState.at(guess)._replace(iterations=state.iterations), state.iterations + 2, tol)
        kept = landed.objective >= state.objective and np.isfinite(landed.following).all()
        return landed if kept else state._replace(iterations=landed.iterations)

    def _em_steps(self, state: EmState, max_iter: int | Array, tol: float) -> EmState:
        stride = max(1, int(_WORK_BETWEEN_CHECKS / (self.density.n_slots * max(self.target.size, 1))))
        least_change = float(tol * self.total_weight)  # XLA would compile again for a NumPy scalar
        while _unfinished(state, max_iter):
            until = min(int(state.iterations) + stride, int(max_iter))
            steps = partial(self.density.em_steps, state, self.prior_weight, until, least_change)
            state = checkpoint.step((state, until), steps, state) if self.recorded else steps()
            raise_if_stopped()
        return state

    def _by_gradient(self, u: Array, max_iter: int, tol: float) -> Optimum:
        """Coordinates in the user's units may differ in scale a millionfold, so they are rescaled as it goes."""
        if self.target.unit_free or self.target.size > _MAX_RESCALED:
            return self._l_bfgs(u, 1.0, max_iter, tol)
        reached = Optimum(u, -np.inf, -np.inf, converged=False, iterations=0)
        while reached.iterations < max_iter and not reached.converged:
            n_iter = min(max(_MIN_STEPS_BETWEEN_RESCALINGS, reached.iterations), max_iter - reached.iterations)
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
        sizes, here = 1 + np.abs(u), self._evaluate(u)[2]
        steps = _DIFFERENCE_STEP * sizes
        if backends.current().compiles:
            change = np.array([self._evaluate(u + move)[2][i] for i, move in enumerate(np.diag(steps))]) - here
        else:  # in one call. The prior's curvature is then included, which does a unit no harm
            gradients = self.density.gradients(np.vstack([u + np.diag(steps), u]), None)[1]
            change = np.diag(gradients[:-1]) - gradients[-1]
        with np.errstate(all="ignore"):
            widths = np.minimum(np.sqrt(self.total_weight * steps / np.abs(change)), _MAX_WIDTH * sizes)
            widths *= np.clip(np.linalg.norm(widths * here) / self.total_weight, _MIN_WIDTH_FACTOR, None)
        return np.where(np.isfinite(widths) & (widths > 0), widths, 1.0)

    def _l_bfgs(self, start: Array, widths: Array | float, max_iter: int, tol: float) -> Optimum:
        best = Optimum(start, -np.inf, -np.inf, converged=False, iterations=0)

        def loss(x: Array) -> tuple[float, Array]:
            nonlocal best
            u = start + widths * x
            objective, log_likelihood, gradient = self._evaluate(u)
            if not (np.isfinite(objective) and np.isfinite(gradient).all()):
                # A finite, worse value makes the line search step back.
                return np.nan_to_num(1 - best.objective / self.total_weight), np.zeros_like(u)
            if objective > best.objective:
                best = replace(best, u=u, objective=float(objective), log_likelihood=float(log_likelihood))
            return -float(objective) / self.total_weight, -widths * gradient / self.total_weight

        options: dict[str, float] = {
            "maxiter": max_iter,
            "maxfun": _EVALUATIONS_FOR_A_STEP * max_iter,
            "maxcor": _L_BFGS_MEMORY,
        }
        options |= {"ftol": tol / _L_BFGS_TIGHTENING, "gtol": 0.0}
        with np.errstate(all="ignore"):
            result = minimize(loss, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
        out_of_steps = result.status == 1
        return replace(best, converged=not out_of_steps, iterations=result.nit)


def _wavers(heights: list[float]) -> bool:
    """Whether the objective only goes up and down by rounding, which may be coarser than the tolerance."""
    changes = np.diff(heights)
    return bool(min((changes > 0).sum(), (changes < 0).sum()) >= _RECENT // 3 and np.ptp(heights) < _MAX_ROUNDING)


def _unfinished(state: EmState, max_iter: int | Array) -> bool:
    return bool(state.iterations < max_iter and state.n_steady < _N_STEADY and not np.isnan(state.objective))


def climb_stream(optimiser: Optimiser, feed: Feed, u: Array, max_iter: int, tol: float) -> tuple[Optimum, Density]:
    """An optimum of all rows of a stream in a few passes, and the digest's density corrected there.

    Between passes it climbs on the digest, corrected to the gradient of all rows where the last pass was made.
    Only the digest's curvature is off, so a pass gains about a digit however slowly EM itself converges.
    """
    stride = _STEPS_BETWEEN_PASSES

    def anchored(u: Array, passes: int) -> tuple[Optimum, Density]:
        density = feed.near(u, optimiser.density, optimiser.progress)
        objective, log_likelihood, _ = density.value_and_gradient(u, optimiser.prior_weight)
        return Optimum(u, float(objective), float(log_likelihood), False, passes), density

    best, density = anchored(u, 1)
    slack = tol * optimiser.total_weight
    while best.iterations < max_iter and stride >= 2:
        hoped = optimiser._replace(density=density).climb(best.u, stride, tol / 10)
        promised = abs(hoped.objective - best.objective)
        if promised <= slack:
            return replace(best, converged=True), density
        found, corrected = anchored(hoped.u, best.iterations + 1) if np.isfinite(promised) else (hoped, density)
        # Under a prior, EM's fixed point is only near the mode of the objective, so a promise may be a small fall.
        kept = found.objective > hoped.objective - promised / 2
        if np.isfinite(found.objective) and (kept or found.objective > best.objective):
            best, density = found, corrected
        else:
            best = replace(best, iterations=best.iterations + 1)
        if not kept:  # the digest is too flat along some ridge; a stride of 2 is one exact step of EM
            stride = min(stride, hoped.iterations) // 2
    return best, density
