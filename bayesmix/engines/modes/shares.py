"""Each optimum's share of the posterior.

Optima between which the chains move freely make one mode, and within it their shares are counted. The modes are
weighed against each other by bridge sampling, which needs no crossing.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesmix.engines.convergence import ess
from bayesmix.engines.modes.bridge import Estimate
from bayesmix.findings import thresholds
from bayesmix.runtime.numerics import Array

# Independent draws of which of two sets of optima a chain is in. With the second, counts compete with the bridge.
_FREE_CROSSINGS, _COUNTABLE_CROSSINGS = 60, 20
_N_STRETCHES = 8  # of the draws in a mode, which are compared as if they were chains
_FEW_DRAWS = 8  # in a chain
_N_SIMULATIONS = 1000
_UNWEIGHED = 1e-4  # a mode that chains can't weigh is harmless below this share by Laplace's approximation


class Shares(NamedTuple):
    """One entry for each optimum."""

    mass: Array
    se: Array
    mode: Array  # the number of one of its optima, or -1 where no draw came
    mode_se: Array  # the error of its whole mode's share


def shares(optimum: Array, guessed: Array, weigh: Callable[[Array], Estimate], rng: np.random.Generator) -> Shares:
    """From each draw's optimum [chain, draw], and `weigh`, which takes a mask of the draws.

    Where a mode can't be weighed, the `guessed` masses stand, and their errors are infinite.
    """
    free, countable = (_modes(optimum, len(guessed), least) for least in (_FREE_CROSSINGS, _COUNTABLE_CROSSINGS))
    found = _shares(optimum, countable, guessed, weigh, rng)
    if (free != countable).any() and found.se.max() > thresholds.SHARE_ERROR:
        return min(found, _shares(optimum, free, guessed, weigh, rng), key=lambda one: one.se.max())
    return found


def _shares(
    optimum: Array, mode: Array, guessed: Array, weigh: Callable[[Array], Estimate], rng: np.random.Generator
) -> Shares:
    names = np.unique(mode[mode >= 0])
    members = mode == names[:, None]
    log_mass, se = np.zeros((2, len(names)))
    if len(names) > 1:
        log_mass, se = np.array([weigh(mode[optimum].ravel() == name) for name in names]).T
    if (unknown := ~np.isfinite(se)).any():
        log_mass = (
            np.log(members @ guessed + 1e-300) if unknown.all() else _filled(log_mass, members @ guessed, unknown)
        )
    mass = softmax(log_mass)
    simulated = softmax(log_mass + np.where(unknown, 0, se) * rng.normal(size=(_N_SIMULATIONS, len(names))), 1)
    variance = ((simulated - mass) ** 2).mean(0)
    if (mass[unknown] > _UNWEIGHED).any() and np.sort(mass)[-2] > _UNWEIGHED:
        variance[:] = np.inf

    found = Shares(np.zeros(len(mode)), np.zeros(len(mode)), mode, np.zeros(len(mode)))
    for own, whole, whole_variance in zip(members, mass, variance, strict=True):
        found.mode_se[own] = np.sqrt(whole_variance)
        for one in np.flatnonzero(own):
            share = (here := optimum[own[optimum]] == one).mean()
            found.mass[one] = whole * share
            # The error of a mode stays on record however many optima share it.
            found.se[one] = np.sqrt(whole_variance * share + whole**2 * here.var() / _effective_size(here))
    return found


def _filled(log_mass: Array, guessed: Array, unknown: Array) -> Array:
    """Each unknown log mass stands to those that are known as it was guessed to."""
    unit = np.logaddexp.reduce(log_mass[~unknown]) - np.log(guessed[~unknown].sum() + 1e-300)
    return np.where(unknown, unit + np.log(guessed + 1e-300), log_mass)


def _modes(optimum: Array, n_optima: int, least_crossings: float) -> Array:
    """Join the two sets of optima that are crossed most freely, for as long as any are."""
    mode = np.where(np.isin(np.arange(n_optima), optimum), np.arange(n_optima), -1)

    def freedom(pair: tuple[int, int]) -> float:
        first, second = (mode[optimum] == name for name in pair)
        if not (crossing := first.any(1) & second.any(1)).any():
            return 0.0
        if min(first.sum(), second.sum()) < _FEW_DRAWS * crossing.sum():  # then it is enough that a chain came and went
            return np.inf
        return _effective_size(first[first | second])

    while pairs := list(itertools.combinations(np.unique(mode[mode >= 0]).tolist(), 2)):
        if (freedoms := np.array(list(map(freedom, pairs)))).max() < least_crossings:
            break
        first, second = pairs[freedoms.argmax()]
        mode[mode == second] = first
    return mode


def _effective_size(indicator: Array) -> float:
    """Of draws [S] in their chains' order."""
    length = len(indicator) // _N_STRETCHES
    if length < 4:
        return 1.0
    with np.errstate(invalid="ignore"):  # it may never change
        return float(ess(1.0 * indicator[: length * _N_STRETCHES].reshape(1, _N_STRETCHES, length))[0])
