"""Draws of the assignments z, and how many components they occupy."""

import itertools
from typing import Any

import jax
import numpy as np

from bayesmix.analysis import paths
from bayesmix.backends import for_each_draw, traced
from bayesmix.data.links import LinkedRows
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.splitmix import as_key
from bayesmix.engines.base import random_key
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

_PRIOR_DRAWS = 20_000
_CHUNK_NUMBERS = 8_000_000  # 64 MB


def copies(weight: Array) -> Array:
    """How many z's each row stands for. A fraction of a row still needs a whole one."""
    return np.ceil(weight).astype(np.int64)


def draw_z(responsibilities: Array, rng: np.random.Generator) -> Array:
    """z [N, S] from responsibilities [N, S, K]."""
    n_components = responsibilities.shape[2]
    left, z = (
        rng.random(responsibilities.shape[:2]),
        np.zeros(responsibilities.shape[:2], np.min_scalar_type(n_components)),
    )
    for k in range(n_components - 1):
        left -= responsibilities[..., k]
        z += left >= 0
    return z


@for_each_draw
def _draw_coupled(target: Target, draw: tuple[Params, Tensor], features: Tree) -> Tensor:
    return target.draw_z(as_key(draw[1]), draw[0], features)


def draw_assignments(scorer: Scorer, rows: Rows, rng: np.random.Generator) -> Array:
    """One joint draw of the rows' z [S, N] under each of the scorer's draws, with its labels."""
    n_draws, target = len(scorer.permutation), scorer.target
    if target.coupled:
        if isinstance(rows, LinkedRows):
            raw = paths.draw(scorer, rows, rng)
        else:
            raw = _draw_coupled(target, (scorer.params, random_key(rng, n_draws)), target.features(rows.fields, False))
        return np.take_along_axis(np.argsort(scorer.permutation, axis=1), raw, 1)
    n_chunks = min(len(rows), 1 + len(rows) * scorer.permutation.size // _CHUNK_NUMBERS)
    chunks = np.array_split(np.arange(len(rows)), n_chunks)
    return np.concatenate([draw_z(scorer.responsibilities(rows.take(chunk)), rng) for chunk in chunks]).T


def draw_occupied(responsibilities: Array, n_copies: Array, rng: np.random.Generator) -> Array:
    """Which components [S, K] get a row, when each copy of a row draws its own z from [N, S, K]."""
    single = n_copies == 1
    occupied: Any = rng.multinomial(n_copies[~single, None], responsibilities[~single]).any(0)
    occupied[np.arange(len(occupied)), draw_z(responsibilities[single], rng)] = True
    return occupied


def frequencies(counts: Array, most: int) -> Array:
    """The share of `counts` equal to each of 1..most."""
    return np.bincount(counts.ravel().astype(int), minlength=most + 1)[1:] / counts.size


def prior_occupied(target: Target, n_rows: int, rng: np.random.Generator) -> Array:
    """Draws of the number of components that `n_rows` rows occupy under the prior on pi."""
    weights: Any = getattr(target, "weights", None)
    prior_on_k = target.prior_on_k
    if weights is None or weights.columns:
        raise ModelError(
            "The prior on the number of clusters is known for Dirichlet and StickBreaking weights only. Count the "
            "distinct values of z in draws from bm.simulate."
        )
    if prior_on_k is None:
        log_pi = _draw_log_pi(target, random_key(rng, _PRIOR_DRAWS))
    else:
        last = rng.choice(len(prior_on_k), (_PRIOR_DRAWS, 1), p=np.asarray(prior_on_k) / np.sum(prior_on_k))
        alpha, shape = np.asarray(weights.concentration), (_PRIOR_DRAWS, len(prior_on_k))
        # Gamma(a) is Gamma(a + 1) U^(1/a), whose log stays finite however small a is.
        log_gamma = np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha
        log_pi = np.where(np.arange(len(prior_on_k)) <= last, log_gamma, -np.inf)
    pi = np.exp(log_pi - log_pi.max(1, keepdims=True))
    return np.count_nonzero(rng.multinomial(n_rows, pi / pi.sum(1, keepdims=True)), axis=1)


@traced
def _draw_log_pi(target: Any, keys: Tensor) -> Tensor:
    def draw(key: Tensor) -> Tensor:
        subkeys = (jax.random.fold_in(as_key(key), number) for number in itertools.count())
        params = target.weights.visit(lambda _name, prior, _: prior.sample(next(subkeys)), target.n_components)
        return target.weights.log_pi(params)

    return jax.vmap(draw)(keys)
