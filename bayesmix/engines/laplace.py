"""The curvature at a mode: it whitens the posterior for NUTS and SVI, and weighs modes against each other."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesmix.backends.base import Preconditioner
from bayesmix.engines.base import Optimum
from bayesmix.engines.starts import SearchResult
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks

MAX_DENSE = 600  # parameters; beyond this a dense matrix costs more than the pass over the data
_HOPELESS_GAP = 25.0
_MAX_WEIGHED = 5


class Modes(NamedTuple):
    """Where chains start."""

    found: SearchResult
    optima: list[Optimum]  # by falling posterior mass
    preconditioners: list[Preconditioner]


def weigh_modes(
    found: SearchResult, dense: bool, seed: int, progress: Progress
) -> tuple[list[Optimum], list[Preconditioner]]:
    """The optima by falling posterior mass, and a preconditioner for each that has any.

    mass is proportional to p(y, u) |H|^(-1/2) at the mode. H comes from differences of the gradient,
    which needs no further compiling.
    """
    progress.stage("Measuring curvature")
    best = found.optima[0].objective
    serious = [optimum for optimum in found.optima[:_MAX_WEIGHED] if optimum.objective > best - _HOPELESS_GAP]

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
    masses = softmax(log_masses)
    order = np.argsort(-masses, kind="stable")
    optima = [replace(serious[place], mass=float(masses[place])) for place in order]
    if order[0]:
        # The optima were compared with the highest, and are now compared with the heaviest.
        highest = list(order).index(0)
        optima[highest] = replace(optima[highest], moved=optima[0].moved, gap_se=optima[0].gap_se)
        optima[0] = replace(optima[0], moved=0.0, gap_se=0.0)
    optima += [replace(optimum, mass=0.0) for optimum in found.optima[len(serious) :]]
    return optima, [preconditioners[place] for place in order]


def _dense_scale(gradient: Callable[[Array], Array], u: Array) -> Array:
    def hessian(steps: Array) -> Array:
        return np.array([gradient(u - move) - gradient(u + move) for move in np.diag(steps)]) / (2 * steps[:, None])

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
