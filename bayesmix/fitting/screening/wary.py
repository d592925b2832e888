"""The finalists' default engine, which gives up early on a posterior that NUTS would labour over and still miss."""

from dataclasses import dataclass

from bayesmix.density.base import Target
from bayesmix.engines.automatic import Automatic
from bayesmix.engines.base import BUDGET, Run
from bayesmix.engines.feed import Feed
from bayesmix.engines.nuts import NUTS
from bayesmix.engines.nuts.chain import Chain
from bayesmix.runtime import Progress

_MAX_STEPS = 150  # for a draw, where the depth limit allows 255


class HardToSampleError(Exception):
    """A chain's warm-up ended in very long trajectories."""


class _WaryNUTS(NUTS):
    def _warm_up_fully(self, chain: Chain) -> None:
        super()._warm_up_fully(chain)
        if chain.steps_per_draw > _MAX_STEPS:
            raise HardToSampleError


@dataclass(frozen=True)
class Wary(Automatic):
    """The draws of `Automatic`, unless Gibbs is no way out and NUTS's warm-up shows that it can't cope."""

    def choose(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Run:
        if target.conjugate:
            return super().choose(target, feed, seed, progress, budget)
        return Run(NUTS(self.draws), _WaryNUTS(self.draws).run(target, feed, seed, progress, budget))
