"""The finalists' default engine, which gives up early on a posterior that NUTS would labour over and still miss."""

from dataclasses import dataclass

from bayesmix.density.base import Target
from bayesmix.engines.automatic import Automatic
from bayesmix.engines.base import BUDGET, Run
from bayesmix.engines.feed import Feed
from bayesmix.engines.nuts import NUTS
from bayesmix.runtime import Progress

_PILOT = NUTS(draws=50, chains=1, warmup=350)
_MAX_STEPS = 150  # for a draw, where the depth limit allows 255
_MAX_DIVERGING = 0.1


class HardToSampleError(Exception):
    """The pilot chain failed, for a model with this many components."""

    def __init__(self, n_components: int) -> None:
        super().__init__(n_components)
        self.n_components = n_components


@dataclass(frozen=True)
class Piloted(Automatic):
    """The draws of `Automatic`. Where Gibbs is no way out, one short chain first shows whether NUTS can cope."""

    def choose(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Run:
        if target.conjugate:
            return super().choose(target, feed, seed, progress, budget)
        nuts = NUTS(self.draws)
        modes = nuts.find_modes(target, feed, seed, progress)
        heaviest = modes._replace(optima=modes.optima[:1], preconditioners=modes.preconditioners[:1])
        stats = _PILOT.sample(heaviest, seed, progress, budget).stats
        if stats["n_steps"].mean() > _MAX_STEPS or stats["diverging"].mean() > _MAX_DIVERGING:
            raise HardToSampleError(target.n_components)
        return Run(nuts, nuts.sample(modes, seed, progress, budget))
