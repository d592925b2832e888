"""Maximum likelihood, or the posterior mode."""

from dataclasses import dataclass

import numpy as np

from bayesmix.density.base import Target
from bayesmix.engines.base import Draws, Engine, Stats, constrain_draws
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts import Settings, require_starts, search
from bayesmix.errors import require_between, require_count
from bayesmix.findings import Kind, UseEngine
from bayesmix.runtime import Progress


@dataclass(frozen=True)
class EM(Engine):
    """Maximum likelihood, or the posterior mode, by expectation-maximisation from many starts.

    It gives one point, so it suits a quick look and choosing a model by BIC. A model without a closed-form M-step
    is maximised by L-BFGS. ``engine="em"`` means ``EM()``.

    Parameters
    ----------
    starts : int, optional
        How many first guesses at the clustering to climb from. By default the search goes on until several have
        reached the best optimum, or until its budget of 16 to 96 starts is spent.
    max_iter : int, default 5000
        The most iterations for one climb.
    tol : float, default 1e-10
        A climb stops when two iterations in a row change the objective by less than this, for each row.
    map : bool, default False
        Maximise the posterior density, with positive parameters on the log scale, in place of the likelihood.

    See Also
    --------
    NUTS, Gibbs, SVI : Engines that give a posterior.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), bm.EM(starts=4), progress=False)
    >>> round(float(fit.score_samples().sum()), 1)
    -1130.3
    >>> fit.diagnostics.replicated
    4
    """

    starts: int | None = None
    max_iter: int = 5000
    tol: float = 1e-10
    map: bool = False

    kind = "point"
    has_posterior = False
    streams = True

    def __post_init__(self) -> None:
        require_starts(self.starts)
        require_count("max_iter", self.max_iter)
        if self.tol != 0:
            require_between("tol", self.tol, 0, np.inf)

    @property
    def uses_prior(self) -> bool:
        return self.map

    def remedy(self, fault: Kind) -> UseEngine | None:
        return UseEngine("EM", {"max_iter": 4 * self.max_iter}) if fault is Kind.UNCONVERGED else super().remedy(fault)

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        settings = Settings(float(self.map), self.starts, self.max_iter, self.tol)
        found = search(feed, feed.density(target), seed, progress, settings)
        best = found.optima[0]
        params, _ = constrain_draws(found.target, best.u[None, None])
        stats: Stats = {"total_log_likelihood": np.full((1, 1), best.log_likelihood)}
        return Draws(found.target, params, stats, tuple(found.optima), found.relabelling_rows, converged=best.converged)
