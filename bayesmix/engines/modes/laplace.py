"""The curvature at a mode: it whitens the posterior for NUTS and SVI, and weighs modes against each other."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesmix.backends.base import Preconditioner
from bayesmix.engines.base import Optimum
from bayesmix.engines.curvature import information_row
from bayesmix.engines.starts import SearchResult
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks

MAX_DENSE = 600  # parameters; beyond this a dense matrix costs more than the pass over the data
_HOPELESS_GAP = 25.0
_VISIBLE_MASS = 0.003  # far below any that matters, since the approximation misses most of a ridge


class Modes(NamedTuple):
    """Where chains start."""

    found: SearchResult
    optima: list[Optimum]  # by falling posterior mass, at first
    preconditioners: list[Preconditioner]  # of those that have any mass
    confined: int = 0  # if not 0, the draws are to be of this many of the first alone

    @property
    def n_visible(self) -> int:
        """How many of them may matter."""
        return 1 if self.confined else sum(optimum.mass >= _VISIBLE_MASS for optimum in self.optima)


def weigh_modes(found: SearchResult, dense: bool, seed: int, progress: Progress) -> Modes:
    """By Laplace's approximation, in which mass is proportional to p(y, u) |H|^(-1/2) at the mode.

    H comes from differences of the gradient, which needs no further compiling.
    """
    progress.stage("Measuring curvature")
    best = found.optima[0]
    # A program's highest optimum may be a spike, which says nothing of how high one with mass must be.
    floor = best.objective - _HOPELESS_GAP if found.target.unit_free else -np.inf
    serious = [
        one for one in found.optima if found.confined or (one.objective > floor and one.collapsed == best.collapsed)
    ]

    def gradient(u: Array) -> Array:
        progress.advance()
        slopes = found.sample.value_and_gradient(u, 1.0)[2]
        return np.where(np.isfinite(slopes), slopes, 0.0)

    def measure(optimum: Optimum) -> tuple[Preconditioner, float]:
        scale = _dense_scale(gradient, optimum.u) if dense else _diagonal_scale(gradient, optimum.u, seed)
        preconditioner, height = _recentre(found, Preconditioner(optimum.u, scale))
        return preconditioner, height + preconditioner.log_volume

    progress.extend(len(serious) * (2 * found.target.size if dense else 80))
    gradient(serious[0].u)  # compiles once, before the threads
    preconditioners, log_masses = zip(*map_tasks(measure, serious), strict=True)
    masses = np.eye(len(serious))[0] if found.confined else softmax(np.nan_to_num(log_masses, nan=-1e300))
    weighed = [replace(optimum, mass=float(mass)) for optimum, mass in zip(serious, masses, strict=True)]
    optima, order = by_mass([*weighed, *(replace(optimum, mass=0.0) for optimum in found.optima[len(serious) :])])
    return Modes(found, optima, [preconditioners[place] for place in order[: len(serious)]], found.confined)


def by_mass(optima: list[Optimum]) -> tuple[list[Optimum], Array]:
    """The optima by the falling mass of their modes and then by their own, and where each stood before."""
    mass, mode = np.array([(optimum.mass, optimum.mode) for optimum in optima]).T
    order, optima = np.lexsort([-mass, -np.where(mode < 0, mass, (mode == mode[:, None]) @ mass)]), list(optima)
    if heaviest := order[0]:  # they were compared with the first, and are now compared with the heaviest
        optima[0] = replace(optima[0], moved=optima[heaviest].moved, gap_se=optima[heaviest].gap_se)
        optima[heaviest] = replace(optima[heaviest], moved=0.0, gap_se=0.0)
    return [optima[place] for place in order], order


def _dense_scale(gradient: Callable[[Array], Array], u: Array) -> Array:
    def hessian(steps: Array) -> Array:
        return np.array([information_row(gradient, u, place, step) for place, step in enumerate(steps)])

    curvature = hessian(np.full(len(u), 1e-5))
    sd = 1 / np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-16))
    if sd.min() < 1e-4 or sd.max() > 1e3:  # the step was out of proportion to the posterior's width
        curvature = hessian(sd / 100)
        sd = 1 / np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-16))
    values, vectors = np.linalg.eigh(sd[:, None] * (curvature + curvature.T) / 2 * sd)
    # The symmetric root keeps each coordinate of x close to its own parameter.
    return sd[:, None] * (vectors / np.sqrt(np.maximum(np.abs(values), 1e-8))) @ vectors.T


def _diagonal_scale(gradient: Callable[[Array], Array], u: Array, seed: int) -> Array:
    """Rescale until a standard normal cloud of points has gradients of variance 1."""
    rng, scale = generator(seed, Purpose.CURVATURE), np.full(len(u), 0.02)
    for _ in range(5):
        slopes = np.array([gradient(u + scale * rng.choice([-0.5, 0.5], len(u))) for _ in range(16)])
        scale /= np.sqrt(np.clip(2 * scale * slopes.std(0), 1e-2, 1e8))
    return scale


def _recentre(found: SearchResult, preconditioner: Preconditioner) -> tuple[Preconditioner, float]:
    """A few Newton steps on all rows, since EM's fixed point is only near the mode in these coordinates."""
    height, _, gradient = found.density.value_and_gradient(preconditioner.centre, 1.0)
    length = 1.0
    for _ in range(8):
        step = length * preconditioner.pull(gradient)
        if step @ step < 1e-3:
            break
        centre = preconditioner.position(step)
        new_height, _, new_gradient = found.density.value_and_gradient(centre, 1.0)
        if new_height > height:
            preconditioner, height, gradient = preconditioner._replace(centre=centre), new_height, new_gradient
        else:
            length /= 3
    return preconditioner, float(height)
