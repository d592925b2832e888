"""What every engine takes and gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends import for_each_draw
from bayesmix.backends.base import EmState
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target, constrain
from bayesmix.density.blocks import has_gaps
from bayesmix.engines.feed import Feed
from bayesmix.errors import ModelError
from bayesmix.findings import Finding, Kind, UseEngine
from bayesmix.findings.remedies import BY_EM, POSTERIOR_MODE
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array, Params

MAX_DRAWS = 1_000_000
# Seconds of one core, as the work is counted. A fit that is only scored doesn't wait for spare components to settle.
BUDGET, SCORING_BUDGET = 100.0, 1.5
_MORE_STARTS = 200  # twice what the default search makes at most
_DRY_RUN_ROWS = 4096  # one block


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
    mass: float = np.nan  # its share of the posterior: by Laplace's approximation, until chains have measured it
    mass_se: float = np.nan  # the Monte Carlo error of that measure; infinite where chains could not make it
    mode: int = -1  # the same for optima between which the chains moved freely, and -1 where they never were
    mode_se: float = np.nan  # the error of the share of all those


# What an engine records of each draw. The names are part of the file format.
Statistic: TypeAlias = Literal[
    "total_log_likelihood",  # from every engine; NaN for the draws of SVI that were not scored
    "optimum",  # the one that it is nearest, where chains met several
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
    chain_modes: tuple[int, ...] = (0,)  # the optimum at which each chain started, before any were pooled
    converged: bool = True
    elbo: Array = field(default_factory=lambda: np.zeros(0))
    pareto_k: float = np.nan
    cut_short: bool = False  # chains stopped that a full budget would have lengthened

    @property
    def shape(self) -> tuple[int, int]:
        return next(iter(self.params.values())).shape[:2]

    @property
    def nearest(self) -> Array:
        """[S]: the optimum that each draw is nearest."""
        return self.stats.get("optimum", np.zeros(self.shape, int)).ravel()

    @property
    def modes(self) -> list[list[int]]:
        """The optima that make up each mode, heaviest first. They are the rows of `diagnostics.optima`."""
        modes: dict[int, list[int]] = {}
        for place, optimum in enumerate(self.optima):
            modes.setdefault(optimum.mode if optimum.mode >= 0 else -1 - place, []).append(place)
        return list(modes.values())

    @property
    def flat(self) -> Params:
        """`params` with chains joined: [S, ...]."""
        return {name: value.reshape(np.prod(self.shape), *value.shape[2:]) for name, value in self.params.items()}


class Run(NamedTuple):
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

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def uses_prior(self) -> bool:
        """False for maximum likelihood."""
        return True

    def remedy(self, fault: Kind) -> UseEngine | None:
        """The change to its own options that would help with a fault."""
        if fault is Kind.SEARCH and (self.starts or 0) < _MORE_STARTS:
            return UseEngine(self.name, {"starts": _MORE_STARTS})
        return None

    def ignored(self, target: Target) -> Iterator[Finding]:
        """Its options that have no effect on this model."""
        yield from ()

    def dry_run(self, target: Target, rows: Rows) -> None:
        """Take one of each of its steps, which shows whether the current back end can."""
        if len(rows) > _DRY_RUN_ROWS and not has_gaps(rows):  # gaps decide the form of a step, and size doesn't
            rows = rows.take(np.arange(_DRY_RUN_ROWS))
        density, u = Feed(rows).density(target), np.zeros(target.size)
        density.value_and_gradient(u, 1.0)
        if target.has_m_step:
            density.em_steps(EmState.at(u), 1.0, 1, 0.0)

    @abstractmethod
    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws: ...

    def choose(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Run:
        """Run, and say which engine did. One that goes on until its chains agree may spend `budget` on that."""
        return Run(self, self.run(target, feed, seed, progress))


def constrain_draws(target: Target, u: Array) -> tuple[Params, Array]:
    """Parameters and log prior densities for u [chain, draw, P]."""
    flat = backends.current().each_draw(constrain, target, u.reshape(math.prod(u.shape[:2]), target.size))
    return jax.tree.map(lambda values: values.reshape(*u.shape[:2], *values.shape[1:]), flat)


@for_each_draw
def unconstrained(target: Target, params: Params) -> Array:
    """u [S, P] of draws [S, ...]."""
    return target.unconstrain(params)


@for_each_draw
def reported(target: Target, params: Params) -> Params:
    """`Target.report` of draws [S, ...]."""
    return target.report(params)


def params_at(target: Target, u: Array) -> Params:
    """The parameters [S, ...] at points u [S, P], or those of one draw at u [P]."""
    params, _ = constrain_draws(target, np.atleast_2d(u)[None])
    return {name: values[0] if u.ndim > 1 else values[0, 0] for name, values in params.items()}


def require_smooth(target: Target, engine: str) -> None:
    """Refuse to follow gradients where some parameters are discrete."""
    if not target.smooth:
        raise ModelError(
            f"{engine} follows gradients, and shrink=True switches columns on and off. Use Gibbs for the "
            f"posterior, which needs conjugate families throughout, or {POSTERIOR_MODE.text} for its mode."
        )


def require_room_for_draws(target: Target, n_draws: int) -> None:
    what = f"{n_draws:,} draws of {target.size:,} parameters" + " and all rows' probabilities" * target.holds_rows
    instead = "lower max_components" if target.unknown_k else f"use {BY_EM.text}"
    require_memory(4 * n_draws * target.numbers_in_draw, what, f"Ask for fewer draws, or {instead}.", share=0.5)


def pass_seconds(n_rows: float, size: int) -> float:
    """The rough cost of a sweep or a gradient. No clock is read, so that draws repeat."""
    return 1e-9 * size * (0.15 * n_rows + 150 + 0.3 * min(size, 2000))


def random_key(rng: np.random.Generator, *shape: int) -> Array:
    """Raw JAX keys made in NumPy, which compiles nothing and ignores the user's choice of generator."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)
