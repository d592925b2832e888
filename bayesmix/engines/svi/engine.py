"""A normal approximation to the posterior, fitted by stochastic variational inference."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmix.backends.base import Density, Minibatch, Preconditioner
from bayesmix.density.base import Target
from bayesmix.density.blocks import BLOCK_SIZES
from bayesmix.engines.base import MAX_DRAWS, Draws, Engine, random_key, require_room_for_draws, require_smooth
from bayesmix.engines.feed import Feed
from bayesmix.engines.modes.laplace import MAX_DENSE, weigh_modes
from bayesmix.engines.starts import Settings, require_starts, search
from bayesmix.engines.svi import expansion
from bayesmix.engines.svi.correction import corrected_draws
from bayesmix.engines.svi.expansion import Expansion
from bayesmix.engines.svi.refinement import refined
from bayesmix.engines.svi.variational import GUIDES, STEPS_IN_ROUND, Guide, Optimiser, State
from bayesmix.errors import ModelError, require_count
from bayesmix.findings import Kind, UseEngine
from bayesmix.runtime import Progress, checkpoint, require_memory
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import raise_if_stopped
from bayesmix.text import listing

_MAX_LOW_RANK = 5000
_WORK_IN_STEP = 2e6  # rows x parameters x particles
_MIN_PARTICLES, _MAX_PARTICLES = 2, 32
_N_CUTS = 3
_POOR_EFFICIENCY = 0.3


@dataclass(frozen=True)
class SVI(Engine):
    """Stochastic variational inference: a normal guide, started at the mode and whitened by the curvature there.

    It suits very many rows, and can read them from a Parquet file in batches.

    Parameters
    ----------
    guide : {"full-rank", "low-rank", "mean-field"}, optional
        By default the richest that the model's size allows.
    batch_size : int, optional
        Rows for each step. By default all of a small table, and 1,536 of a large one.
    draws : int
        Taken from the fitted guide, and corrected by importance resampling where Pareto k allows.
    max_steps : int
        It stops sooner, once the ELBO has levelled off at each of four falling step sizes.
    starts : int, optional
        How many starts the search for modes makes. By default it goes on until it has settled.

    Examples
    --------
    >>> bm.fit(bm.Mixture(2), bm.datasets.faithful(), bm.SVI(draws=2000), progress=False).posterior["pi"].shape
    (1, 2000, 2)
    """

    guide: str | None = None
    batch_size: int | None = None
    draws: int = 1000
    max_steps: int = 20_000
    starts: int | None = None

    kind = "approximation"
    streams = True

    def __post_init__(self) -> None:
        require_starts(self.starts)
        if self.guide is not None:
            spellings = {spelling: name for name in GUIDES for spelling in (name.replace("-", ""), name.split("-")[0])}
            guide = spellings.get(str(self.guide).lower().replace("-", "").replace("_", ""))
            if guide is None:
                raise ModelError(f"guide must be one of {listing(GUIDES)}, not {self.guide!r}.")
            vars(self)["guide"] = guide
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        require_count("draws", self.draws, 4, MAX_DRAWS)
        require_count("max_steps", self.max_steps)

    def remedy(self, fault: Kind) -> UseEngine | None:
        if fault is Kind.UNCONVERGED:
            return UseEngine("SVI", {"max_steps": 4 * self.max_steps})
        return super().remedy(fault)

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        require_smooth(target, "SVI")
        size, rng = target.size, generator(seed, Purpose.SVI)
        kind = self.guide or (
            "full-rank" if size <= MAX_DENSE else "low-rank" if size <= _MAX_LOW_RANK else "mean-field"
        )
        dense = kind == "full-rank"
        if dense:
            remedy = UseEngine("SVI", {"guide": "low-rank"})
            require_memory(12 * size**2, f"A full-rank guide for {size:,} parameters", f"Use {remedy.text}.")
        require_room_for_draws(target, self.draws)
        n_rows = len(feed.rows) if feed.stream else feed.n_rows
        batch_size = self.batch_size or (BLOCK_SIZES[-1] if n_rows * size > _WORK_IN_STEP else n_rows)
        batched = batch_size < n_rows
        if batched:  # a batch is made of whole blocks, so each must be a random sample
            feed = replace(feed, rows=feed.rows.take(generator(seed, Purpose.MINIBATCHES).permutation(len(feed.rows))))
        block_size = min(batch_size, BLOCK_SIZES[-1]) if batched else None
        found = search(feed, feed.density(target, block_size), seed, progress, Settings(starts=self.starts), block_size)
        _, optima, (preconditioner, *_), _ = weigh_modes(found, dense, seed, progress)

        control = None
        if dense and (batched or feed.stream):
            control, preconditioner = expansion.second_order(feed, found.density, preconditioner, rng, progress)
        elif batched:
            control = expansion.first_order(found.density, preconditioner.centre)
        log_posterior = partial(_log_posterior, found.density, preconditioner, control, batch_size if batched else None)
        particles = int(np.clip(_WORK_IN_STEP / (min(batch_size, n_rows) * size), _MIN_PARTICLES, _MAX_PARTICLES))
        optimiser = Optimiser(log_posterior, particles, importance_weighted=dense and not batched)
        guide, elbo, converged = self._optimise(optimiser, Guide.standard(kind, size), rng, progress)

        drawn = corrected_draws(guide, preconditioner, feed, found.density, self.draws, rng, progress)
        misled = dense and control is not None and drawn.efficiency < _POOR_EFFICIENCY
        if misled and (mended := refined(preconditioner, feed, found.density, rng, progress)) is not None:
            drawn = corrected_draws(mended, preconditioner, feed, found.density, self.draws, rng, progress)
        params, stats, pareto_k, _ = drawn
        return Draws(
            found.target, params, stats, tuple(optima), found.relabelling_rows, (0,), converged, elbo, pareto_k
        )

    def _optimise(
        self, optimiser: Optimiser, guide: Guide, rng: np.random.Generator, progress: Progress
    ) -> tuple[Guide, Array, bool]:
        """Cut the step size whenever a round gains less than its own noise, and stop after the last cut."""
        progress.stage("Fitting the guide", _N_CUTS + 1)
        state, cuts = State.at(guide), 0
        rounds: list[Array] = []
        while cuts <= _N_CUTS and len(rounds) * STEPS_IN_ROUND < self.max_steps:
            key = random_key(rng)
            steps = partial(optimiser.take_round, state, 3.0**-cuts, np.random.default_rng(key))
            state, elbo = checkpoint.step(key, steps, (state, 0))
            rounds.append(elbo)
            level = len(rounds) > 1 and _has_levelled(*rounds[-2:])
            cuts += level
            progress.advance(level)
        return state.guide, np.concatenate(rounds), cuts > _N_CUTS


def _log_posterior(
    density: Density,
    preconditioner: Preconditioner,
    control: Expansion | None,
    batch_size: int | None,
    x: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Values [S] and gradients at x [S, P]. They are exact where there is no control variate."""
    raise_if_stopped()
    u, batch = preconditioner.position(x), None if batch_size is None else Minibatch(batch_size, random_key(rng))
    values, gradients = density.gradients(u, batch) if control is None else control.estimate(density, u, batch)
    return values, preconditioner.pull(gradients)


def _has_levelled(before: Array, after: Array) -> bool:
    before, after = before[np.isfinite(before)], after[np.isfinite(after)]
    if min(len(before), len(after)) < STEPS_IN_ROUND / 2:
        return False
    return bool(after.mean() - before.mean() < 0.01 + np.sqrt(after.var() / len(after)) / 2)
