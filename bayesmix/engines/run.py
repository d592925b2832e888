"""Run an engine where it was asked to run. Fits and refits both come through here."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends.base import Backend
from bayesmix.density.base import Target
from bayesmix.engines.base import BUDGET, Engine, Run
from bayesmix.engines.feed import Feed
from bayesmix.runtime import Progress
from bayesmix.runtime.checkpoint import recording
from bayesmix.runtime.tasks import limit_threads

_N_PROBED_ROWS = 96


def run_engine(
    engine: Engine,
    target: Target,
    feed: Feed,
    seed: int,
    backend: Backend,
    progress: Progress,
    checkpoint: str | os.PathLike[str] | None = None,
    budget: float = BUDGET,
) -> Run:
    """The raw draws, and the engine that made them."""
    threads = None if feed.placement.mesh is None else 1  # calls that span devices must all be made in one order
    with backends.using(backend), limit_threads(threads), ExitStack() as stack:
        if checkpoint is not None:
            identity = repr([engine, seed, backend.name, *_fingerprints(target, feed)])
            stack.enter_context(recording(checkpoint, identity, feed.placement))
        return engine.choose(target, feed, seed, progress, budget)


def _fingerprints(target: Target, feed: Feed) -> Iterator[object]:
    """What the draws depend on, besides the engine and the seed.

    The density at one point stands for the priors and for a user's program, which can't be hashed.
    """
    rows, placement, rng = feed.sample, feed.placement, np.random.default_rng(0)
    u = rng.normal(size=target.size) / 9
    probe = Feed(rows.subsample(_N_PROBED_ROWS, rng)).density(target).value_and_gradient(u, 1.0)
    guessed = feed.guess and (feed.guess.u, feed.guess.rows and feed.guess.rows.label)
    for array in (rows.hashes(), rows.weight, *probe, *jax.tree.leaves([target, guessed])):
        yield hashlib.sha256(np.asarray(array).tobytes()).hexdigest()
    yield feed.n_rows, placement.single, placement.n_local, placement.n_processes, jax.default_backend()
    yield from map(version, ("bayesmix", "jax", "numpyro"))
