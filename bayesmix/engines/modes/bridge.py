"""The posterior's mass in some of its optima, by bridge sampling (Meng and Wong 1996).

Each optimum gets a normal proposal, fitted to one half of its draws and bridged to the other half, and then the other
way round. A proposal that lands outside its own region counts as zero. So no labelling and no optimum is counted
twice, however much they overlap.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from bayesmix.backends.base import Density, Preconditioner
from bayesmix.engines.base import params_at, unconstrained
from bayesmix.engines.convergence import ess, split
from bayesmix.engines.modes.laplace import MAX_DENSE
from bayesmix.engines.modes.regions import Located, Regions
from bayesmix.engines.scoring import spaced
from bayesmix.engines.whitening import refit
from bayesmix.runtime.numerics import LOG_TWO_PI, Array
from bayesmix.runtime.tasks import map_tasks, raise_if_stopped

_MIN_DRAWS = 40  # of an optimum with a proposal of its own. Rarer ones count by their share of the draws
_MAX_DRAWS = 4000
_N_REFITS = 3  # each shrinks toward the one before
_LOW_RANK_DRAWS = 100  # in a refit, whose cost grows with their cube
_BATCH, _WORK_IN_BATCH = 200, 2e7  # points, and points x rows x parameters
_MARGIN = 50.0  # nats beyond every ratio, between which the estimate lies


class Estimate(NamedTuple):
    """A log mass, in the units of the density, and its Monte Carlo error."""

    log_mass: float = np.nan
    se: float = np.inf


class _Points(NamedTuple):
    """Points [S, P] in their optima [S], with the log density [S] summed over its equal copies, and its gradient."""

    u: Array
    optimum: Array
    log_density: Array
    gradient: Array

    def take(self, which: Array) -> "_Points":
        return _Points(*(column[which] for column in self))


def log_mass(density: Density, regions: Regions, draws: Located, rng: np.random.Generator) -> Estimate:
    """Of the optima that the draws are in, over all labellings. The draws are in their chains' order."""
    draws = draws.take(spaced(len(draws.optimum), _MAX_DRAWS))
    common = np.bincount(draws.optimum)[draws.optimum] >= _MIN_DRAWS
    if not common.any():
        return Estimate()
    draws = draws.take(common)
    params, log_copies = density.target.folded(draws.params, draws.permutation)
    if np.isnan(log_copies).any():
        return Estimate()
    points = _evaluated(density, unconstrained(density.target, params), draws.optimum, log_copies)
    early = np.zeros(len(points.u), bool)
    for optimum in np.unique(points.optimum):
        own = np.flatnonzero(points.optimum == optimum)
        early[own[: len(own) // 2]] = True
    if not all(np.isfinite(column).all() for column in points) or not points.u[early].std(0).all():
        return Estimate()
    noise = rng.normal(size=points.u.shape)
    first, second = map_tasks(
        lambda half: _bridged(density, regions, points.take(half), points.take(~half), noise[~half]), (early, ~early)
    )
    # Where the proposal overlaps the posterior little, the formula is too hopeful, and the halves show it.
    se = max(np.hypot(first.se, second.se), abs(first.log_mass - second.log_mass)) / 2
    return Estimate((first.log_mass + second.log_mass) / 2 - float(np.log(common.mean())), float(se))


def _evaluated(density: Density, u: Array, optimum: Array, log_copies: Array) -> _Points:
    size = int(np.clip(_WORK_IN_BATCH / (density.n_slots * u.shape[1]), 1, _BATCH))

    def evaluate(batch: Array) -> tuple[Array, Array]:
        raise_if_stopped()
        return density.gradients(u[batch], None)

    first, *others = np.resize(np.arange(len(u)), (-(-len(u) // size), size))  # all batches have one shape
    values, gradients = map(np.concatenate, zip(evaluate(first), *map_tasks(evaluate, others), strict=True))
    return _Points(u, optimum, values[: len(u)] + log_copies, gradients[: len(u)])


def _normal(points: _Points) -> Preconditioner:
    sd = np.maximum(points.u.std(0), 1e-100)
    normal = Preconditioner(points.u.mean(0), np.diag(sd) if len(sd) <= MAX_DENSE else sd)
    stride = 1 if len(sd) <= MAX_DENSE else len(points.u) // _LOW_RANK_DRAWS + 1
    for number in range(_N_REFITS):
        some = points.take(np.arange(number % stride, len(points.u), stride))
        normal = refit(normal, normal.coordinates(some.u), normal.pull(some.gradient))
    return normal._replace(centre=points.u.mean(0))


def _proposed(density: Density, regions: Regions, u: Array, optimum: Array) -> _Points:
    """With a log density of minus infinity outside the region for which they were proposed."""
    located = regions.locate(params := params_at(density.target, u))
    folded, log_copies = density.target.folded(params, located.permutation)
    inside = (located.optimum == optimum) & (located.permutation == np.arange(density.target.n_components)).all(1)
    for name, values in params.items():
        inside &= np.isclose(folded[name], values).reshape(len(u), -1).all(1)
    points = _evaluated(density, u, optimum, log_copies)
    return points._replace(log_density=np.where(inside & np.isfinite(points.log_density), points.log_density, -np.inf))


def _bridged(density: Density, regions: Regions, training: _Points, held_out: _Points, noise: Array) -> Estimate:
    """The Z at which the mean of q / (q + p / Z) over the draws equals that of its complement over as many proposals.

    Those are made of standard normal `noise` [S, P]. Its error is Frühwirth-Schnatter's (2004).
    """
    normals = {optimum: _normal(training.take(training.optimum == optimum)) for optimum in np.unique(training.optimum)}
    u = noise.copy()
    for optimum, normal in normals.items():
        u[held_out.optimum == optimum] = normal.position(u[held_out.optimum == optimum])

    def log_ratios(points: _Points) -> Array:
        ratios = points.log_density.copy()
        for optimum, normal in normals.items():
            x = normal.coordinates(points.u[own := points.optimum == optimum])
            ratios[own] -= np.log(own.mean()) - normal.log_volume - (x**2 + LOG_TWO_PI).sum(1) / 2
        return ratios

    drawn, proposed = log_ratios(held_out), log_ratios(_proposed(density, regions, u, held_out.optimum))
    if not np.isfinite(proposed).any():
        return Estimate()

    def imbalance(log_z: float) -> float:
        return float(logsumexp(-np.logaddexp(0, log_z - proposed)) - logsumexp(-np.logaddexp(0, drawn - log_z)))

    ratios = np.r_[drawn, proposed[np.isfinite(proposed)]]
    log_z = brentq(imbalance, ratios.min() - _MARGIN, ratios.max() + _MARGIN)
    forward, backward = expit(proposed - log_z) + 1e-150, expit(log_z - drawn) + 1e-150
    with np.errstate(invalid="ignore"):  # a perfect proposal gives equal ratios
        n_effective = ess(split(backward[None, None]))[0]
    variance = (forward / forward.mean()).var() / len(forward) + (backward / backward.mean()).var() / n_effective
    return Estimate(log_z, float(np.sqrt(variance)))
