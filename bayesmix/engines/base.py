"""What every engine takes and gives."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends.base import EmState
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target, constrain
from bayesmix.density.blocks import has_gaps
from bayesmix.engines.feed import Feed
from bayesmix.errors import ModelError
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array, Params

MAX_DRAWS = 1_000_000
REAL_MASS = 0.03  # a mode with this share of the posterior may not be ignored
_REHEARSED_ROWS = 4096


@dataclass(frozen=True)
class Optimum:
    """A distinct solution of the start search. Comparisons are with the best one."""

    u: Array
    objective: float  # the log posterior density, or the log-likelihood under maximum likelihood
    log_likelihood: float
    converged: bool
    iterations: int
    collapsed: bool = False
    starts: int = 1  # how many starts ended here
    moved: float = 0.0  # the share of rows that it clusters differently
    gap_se: float = 0.0  # the sampling error of its gap in log-likelihood
    mass: float = np.nan  # its share of the posterior, by Laplace's approximation


# What an engine records of each draw. The names are part of the file format.
Statistic: TypeAlias = Literal[
    "total_log_likelihood",  # from every engine; NaN for the draws of SVI that were not scored
    # NUTS, by ArviZ's names
    "lp",
    "energy",
    "n_steps",
    "step_size",
    "acceptance_rate",
    "diverging",
    "reached_max_treedepth",
    # Gibbs
    "n_occupied",
    "n_components",  # with K unknown
    # SVI: log p(theta) - log q(theta)
    "log_prior_ratio",
    # Stacked chains: where each draw came from
    "source_chain",
    "source_draw",
]
Stats: TypeAlias = dict[Statistic, Array]


@dataclass(frozen=True)
class Draws:
    """Raw draws, before relabelling. Arrays in `params` and `stats` lead with [chain, draw]."""

    target: Target
    params: Params
    stats: Stats
    optima: tuple[Optimum, ...]
    relabelling_rows: Rows  # a few hundred rows from every component, on which draws are matched
    chain_modes: tuple[int, ...] = (0,)  # the optimum at which each chain started
    converged: bool = True
    elbo: Array = field(default_factory=lambda: np.zeros(0))
    pareto_k: float = np.nan

    @property
    def shape(self) -> tuple[int, int]:
        return next(iter(self.params.values())).shape[:2]

    @property
    def flat(self) -> Params:
        """`params` with chains joined: [S, ...]."""
        return {name: value.reshape(np.prod(self.shape), *value.shape[2:]) for name, value in self.params.items()}


class Choice(NamedTuple):
    """`note` tells the user why this engine ran, if they might have expected another."""

    engine: "Engine"
    draws: Draws
    note: str = ""


class Engine(ABC):
    kind: ClassVar[str]  # "chains" of MCMC, draws from an "approximation", or one "point"
    has_posterior: ClassVar[bool] = True
    has_chains: ClassVar[bool] = False
    streams: ClassVar[bool] = False  # it needs so few passes over the rows that they can come from disk
    starts: int | None = None  # of the search for modes

    def remedies(self, fault: Literal["divergences", "depth"]) -> list[str]:
        """The changes to its own options that would help."""
        return []

    def rehearse(self, target: Target, rows: Rows) -> None:
        """Take one of each of its steps, which shows whether the current back end can."""
        if len(rows) > _REHEARSED_ROWS and not has_gaps(rows):  # gaps decide the form of a step, and size doesn't
            rows = rows.take(np.arange(_REHEARSED_ROWS))
        density, u = Feed(rows).density(target), np.zeros(target.size)
        density.value_and_gradient(u, 1.0)
        if target.has_m_step:
            density.em_steps(EmState.at(u), 1.0, 1, 0.0)

    @abstractmethod
    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws: ...

    def choose(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Choice:
        """Run, and say which engine did."""
        return Choice(self, self.run(target, feed, seed, progress))


def constrain_draws(target: Target, u: Array) -> tuple[Params, Array]:
    """Parameters and log prior densities for u [chain, draw, P]."""
    flat = backends.current().each_draw(constrain, target, u.reshape(math.prod(u.shape[:2]), target.size))
    return jax.tree.map(lambda values: values.reshape(*u.shape[:2], *values.shape[1:]), flat)


def require_smooth(target: Target, engine: str) -> None:
    """Refuse to follow gradients where some parameters are discrete."""
    if not target.smooth:
        raise ModelError(
            f"{engine} follows gradients, and shrink=True switches columns on and off. Use Gibbs for the "
            "posterior, which needs conjugate families throughout, or engine=bm.EM(map=True) for its mode."
        )


def require_room_for_draws(target: Target, n_draws: int) -> None:
    what = f"{n_draws:,} draws of {target.size:,} parameters"
    instead = "lower max_components" if target.unknown_k else 'use engine="em"'
    require_memory(4 * n_draws * target.size, what, f"Ask for fewer draws, or {instead}.", share=0.5)


def random_key(rng: np.random.Generator, *shape: int) -> Array:
    """Raw JAX keys made in NumPy, which compiles nothing and ignores the user's choice of generator."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def as_key(raw: Array) -> Array:
    """For draws from a family, since `jax.random.poisson` takes no other generator."""
    return jax.random.wrap_key_data(raw, impl="threefry2x32")


def share_chains(optima: list[Optimum], n_chains: int) -> tuple[int, ...]:
    """The optimum for each chain: one chain to each with real mass, and the rest in proportion to mass."""
    masses = np.array([optimum.mass for optimum in optima if optimum.mass >= REAL_MASS][:n_chains])
    counts = np.ones(len(masses), int)
    while counts.sum() < n_chains:
        counts[np.argmax(masses / (counts + 0.5))] += 1
    return tuple(np.repeat(np.arange(len(masses)), counts).tolist())
