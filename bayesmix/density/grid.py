"""The points at which continuous latents are evaluated."""

import functools
import itertools

import numpy as np
from scipy.special import log_softmax, roots_hermitenorm

from bayesmix.runtime.numerics import Array

MAX_NODES = 200  # along one axis of a quadrature. Each is a pass over the row
MAX_EFFECTS = 3  # of a subject, whose nodes multiply
_FINE = (49, 3.4), (23, 2.9), (13, 2.5)  # points along each axis, and the arcsinh of the furthest in sds
_TRAIT_REACH, _TRAIT_BEND = 5.5, 3.0  # in sds


@functools.cache
def trait_grid(nodes: int) -> tuple[Array, Array]:
    """Values of a standard normal trait, and their log weights.

    Items pin down a middling trait best, so the steps grow outward. Gauss-Hermite nodes would be twice as far apart.
    """
    steps = np.linspace(-1, 1, nodes) * np.arcsinh(_TRAIT_REACH / _TRAIT_BEND)
    traits = _TRAIT_BEND * np.sinh(steps)
    return traits, log_softmax(np.log(np.cosh(steps)) - traits**2 / 2)


def gauss_hermite(nodes: int, size: int) -> tuple[Array, Array]:
    """Points [G, size] and log weights [G], for the integral of a function that is nearly a standard normal density."""
    points, weights = roots_hermitenorm(nodes)
    return _product(points, size), _product(np.log(weights) + points**2 / 2, size).sum(1)


@functools.cache
def fine_grid(size: int) -> tuple[Array, Array]:
    """The same, to hold a whole posterior. That may be far wider on one side than at its mode, so the steps grow."""
    count, reach = _FINE[size - 1]
    steps, step = np.linspace(-reach, reach, count, retstep=True)
    return _product(np.sinh(steps), size), _product(np.log(step * np.cosh(steps)), size).sum(1)


def _product(values: Array, size: int) -> Array:
    return np.array(list(itertools.product(values, repeat=size)))
