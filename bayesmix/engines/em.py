"""Maximum likelihood, or the posterior mode."""

from dataclasses import dataclass

import numpy as np

from bayesmix.density.base import Target
from bayesmix.engines.base import Draws, Engine, Stats, constrain_draws
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts import Settings, require_starts, search
from bayesmix.errors import require_between, require_count
from bayesmix.runtime import Progress


@dataclass(frozen=True)
class EM(Engine):
    """The best of many starts. Models without a closed-form M-step are maximised by L-BFGS.

    starts: by default 16 to 64, more for cheaper problems.
    max_iter: the most iterations for one start.
    tol: stop once an iteration changes the objective by less than this, for each row.
    map: maximise the posterior density, with positive parameters on the log scale, not the likelihood.
    """

    starts: int | None = None
    max_iter: int = 5000
    tol: float = 1e-9
    map: bool = False

    kind = "point"
    has_posterior = False
    streams = True

    def __post_init__(self) -> None:
        require_starts(self.starts)
        require_count("max_iter", self.max_iter)
        if self.tol != 0:
            require_between("tol", self.tol, 0, np.inf)

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        settings = Settings(float(self.map), self.starts, self.max_iter, self.tol)
        found = search(feed, feed.density(target), seed, progress, settings)
        best = found.optima[0]
        params, _ = constrain_draws(found.target, best.u[None, None])
        stats: Stats = {"total_log_likelihood": np.full((1, 1), best.log_likelihood)}
        return Draws(found.target, params, stats, tuple(found.optima), found.relabelling_rows, converged=best.converged)
