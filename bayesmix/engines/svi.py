"""A normal approximation to the posterior, fitted by stochastic variational inference."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmix.engines import variational
from bayesmix.engines.base import MOST_DRAWS, Draws, Engine, constrain_draws, random_key, require_room_for_draws
from bayesmix.engines.feed import Feed
from bayesmix.engines.laplace import MOST_DENSE, weigh_modes
from bayesmix.engines.starts import Found, Settings, require_starts, search
from bayesmix.errors import ModelError, listing, require_count
from bayesmix.importance import smooth
from bayesmix.numerics import Array, Params, Tree
from bayesmix.runtime import Progress, checkpoint, require_memory
from bayesmix.target.base import Target
from bayesmix.target.blocks import BLOCK_SIZES

_MOST_LOW_RANK = 5000
_MOST_FULL_BATCH_WORK = 2e6  # rows x parameters
_CHECK_WORK = 2e10  # rows x parameters x draws for the Pareto k
_FEWEST_CHECKED = 100
_N_CUTS = 3


@dataclass(frozen=True)
class SVI(Engine):
    """NumPyro's SVI, started at the posterior's mode and whitened by the curvature there.

    guide: "full-rank", "low-rank" or "mean-field". By default the richest that the model's size allows.
    batch_size: rows for each step. By default all of a small table, and 1,536 of a large one.
    draws: taken from the fitted guide.
    max_steps: it stops sooner, once the ELBO has levelled off at each of four falling step sizes.
    starts: how many starts the search for modes makes. By default it goes on until it has settled.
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
            spellings = {
                spelling: name
                for name in variational.GUIDES
                for spelling in (name.replace("-", ""), name.split("-")[0])
            }
            guide = spellings.get(str(self.guide).lower().replace("-", "").replace("_", ""))
            if guide is None:
                raise ModelError(f"guide must be one of {listing(variational.GUIDES)}, not {self.guide!r}.")
            vars(self)["guide"] = guide
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        require_count("draws", self.draws, 4, MOST_DRAWS)
        require_count("max_steps", self.max_steps)

    def needs_xla(self, target: Target) -> str:
        return "SVI runs on XLA only"

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        size, rng = target.size, np.random.default_rng([seed, 4])
        guide = self.guide or (
            "full-rank" if size <= MOST_DENSE else "low-rank" if size <= _MOST_LOW_RANK else "mean-field"
        )
        if guide == "full-rank":
            require_memory(12 * size**2, f"A full-rank guide for {size:,} parameters", 'Use SVI(guide="low-rank").')
        require_room_for_draws(target, self.draws)
        n_rows = len(feed.rows) if feed.stream else feed.n_rows
        batch_size = self.batch_size or (BLOCK_SIZES[-1] if n_rows * size > _MOST_FULL_BATCH_WORK else n_rows)
        batched = batch_size < n_rows
        if batched:  # a batch is a block, so each must be a random sample
            feed = replace(feed, rows=feed.rows.take(np.random.default_rng([seed, 10]).permutation(len(feed.rows))))
        block_size = min(batch_size, BLOCK_SIZES[-1]) if batched else None
        found = search(feed, feed.density(target, block_size), seed, progress, Settings(starts=self.starts), block_size)
        optima, (frame, *_) = weigh_modes(found, guide == "full-rank", seed, progress)

        _, *anchor = found.density.value_and_gradient(frame.centre, 0.0)
        blocks = vars(found.density)["blocks"]
        batch = max(1, round(batch_size / blocks.weight.shape[1])) if batched else None
        particles = 8 if min(batch_size, n_rows) * size < 2e5 else 2
        problem = variational.Problem(found.target, blocks, frame, variational.Anchor(*anchor), guide, batch, particles)
        state, elbo, converged = self._optimise(problem, rng, progress)
        u, log_guide = variational.sample_guide(problem, state, random_key(rng), np.zeros(self.draws))
        params, log_prior = constrain_draws(found.target, u[None])
        totals = _log_likelihoods(found, feed, params, progress)
        stats = {"log_prior_ratio": log_prior - log_guide, "total_log_likelihood": totals}
        log_ratio = stats["log_prior_ratio"] + totals
        pareto_k = smooth(log_ratio[~np.isnan(log_ratio)][None])[1][0]
        return Draws(
            found.target, params, stats, tuple(optima), found.landmarks, (0,), converged, elbo, float(pareto_k)
        )

    def _optimise(
        self, problem: variational.Problem, rng: np.random.Generator, progress: Progress
    ) -> tuple[Tree, Array, bool]:
        """Cut the step size whenever a round gains less than its own noise, and stop after the last cut."""
        progress.stage("Fitting the guide", _N_CUTS + 1)
        # Adam moves every entry by about the step size, and a full-rank guide has P in each row.
        step_size = min(0.02, 0.1 / problem.target.size ** (0.5 if problem.guide == "full-rank" else 0.15))
        step_size /= 1 + problem.target.size / 100 * (problem.guide == "full-rank")
        state, cuts = variational.initial_state(problem), 0
        rounds: list[Array] = []
        while cuts <= _N_CUTS and len(rounds) * variational.ROUND < self.max_steps:
            key = random_key(rng)
            steps = partial(variational.take_steps, problem, state, step_size / 3**cuts, key)
            state, elbo = checkpoint.step(key, steps, (state, 0))
            rounds.append(elbo)
            level = len(rounds) > 1 and _has_levelled(*rounds[-2:])
            cuts += level
            progress.advance(level)
        return state, np.concatenate(rounds), cuts > _N_CUTS


def _has_levelled(before: Array, after: Array) -> bool:
    before, after = before[np.isfinite(before)], after[np.isfinite(after)]
    if min(len(before), len(after)) < variational.ROUND / 2:
        return False
    return bool(after.mean() - before.mean() < 0.01 + np.sqrt(after.var() / len(after)) / 2)


def _log_likelihoods(found: Found, feed: Feed, params: Params, progress: Progress) -> Array:
    """[1, draws] on all rows. On a large table only the first draws are scored, and the rest are NaN."""
    progress.stage("Checking the guide")
    n_checked = int(max(_FEWEST_CHECKED, _CHECK_WORK / (feed.n_rows * found.target.size)))
    totals = np.full(next(iter(params.values())).shape[:2], np.nan)
    checked = {name: values[0, :n_checked] for name, values in params.items()}
    totals[0, :n_checked] = feed.log_likelihoods(found.target, checked, found.density, progress)
    return totals
