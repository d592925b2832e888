"""Chains in every mode that may matter, pooled by the modes' shares, and lengthened until the answer is settled."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from bayesmix import backends
from bayesmix.density.base import Target
from bayesmix.density.relabel import match_draws, permute
from bayesmix.engines.base import Draws, Optimum, Stats, params_at, reported, unconstrained
from bayesmix.engines.mixing import measure_mixing
from bayesmix.engines.modes import bridge
from bayesmix.engines.modes.laplace import Modes, by_mass
from bayesmix.engines.modes.regions import Located, Regions
from bayesmix.engines.modes.shares import Shares, shares
from bayesmix.engines.scoring import matched, responsibilities_of, spaced
from bayesmix.errors import ModelError
from bayesmix.findings import thresholds
from bayesmix.findings.remedies import POSTERIOR_MODE
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.random import Purpose, generator

MIN_JUDGED_DRAWS = 1000  # with fewer in all, the user wants a quick look, and chains are not lengthened
_MIN_FACTOR, _MAX_FACTOR = 1.5, 3.0  # by which chains grow in one round
_MAX_TOP_UPS = 3
# So many draws in a row, so far from every optimum, show a region that the search missed.
_STRAY_DRAWS, _STRAY_DISTANCE, _MAX_STRAYS = 15, 1.0, 6
_FINE_ERROR, _FEW_SECONDS = 0.015, 0.6  # shares are made more precise than they must be, while that is cheap
_MARGIN = 0.98  # chains aim this far inside each threshold


class Chain(Protocol):
    """The draws [draw, ...] of a Markov chain that can go on."""

    @property
    def params(self) -> Params: ...

    @property
    def stats(self) -> Stats: ...

    @property
    def seconds(self) -> float:
        """Its work so far, as it is counted."""

    def lengthened(self, factor: float) -> Self:
        """As many draws, from about `factor` times the iterations."""


class Pool(NamedTuple):
    """How to get `shape` draws. `start` takes a chain's number and its optimum."""

    modes: Modes
    start: Callable[[int, int], Chain]
    shape: tuple[int, int]
    seed: int
    progress: Progress

    @property
    def first_optima(self) -> list[int]:
        """An optimum for each chain: enough chains for its likely share of the draws, and one at least."""
        masses = np.array([optimum.mass for optimum in self.modes.optima[: self.modes.n_visible]])
        counts = np.maximum(np.round(self.shape[0] * masses / masses.sum()), 1).astype(int)
        counts[0] += max(self.shape[0] - counts.sum(), 0)
        return np.repeat(np.arange(len(counts)), counts).tolist()

    def begun(self) -> list[Chain]:
        return backends.current().map_chains(lambda pair: self.start(*pair), enumerate(self.first_optima))

    def unpooled(self, chains: list[Chain]) -> Draws:
        """The chains as they are, which will do where they mix well in the one mode that matters."""
        params, stats = _stacked([(chain.params, chain.stats) for chain in chains])
        found = self.modes.found
        return Draws(found.target, params, stats, tuple(self.modes.optima), found.relabelling_rows, (0,) * len(chains))

    def settled(self, chains: list[Chain], limit: float, budget: float) -> Draws:
        """Chains grow if `limit` seconds promise to settle them, and are cut short at `budget`."""
        found, rng = self.modes.found, generator(self.seed, Purpose.POOLING)
        points = np.array([optimum.u for optimum in self.modes.optima[: len(self.modes.preconditioners)]])
        centres = responsibilities_of(found.target, found.relabelling_rows, params_at(found.target, points))
        regions, started = Regions(found.target, found.relabelling_rows, centres), self.first_optima
        optima, n_top_ups, growth = self.modes.optima[: len(centres)], 0, 1.0
        most = len(optima) + _MAX_STRAYS * (not self.modes.confined)
        while True:
            self.progress.stage("Weighing the modes")
            sample = _Sample.of(chains, regions)
            while len(optima) < most and (stray := sample.stray(regions)):
                optima, regions = [*optima, stray[0]], regions._replace(centres=np.r_[regions.centres, stray[1][None]])
                sample = sample._replace(located=regions.locate(sample.located.params, sample.responsibilities))
            weights = sample.weighed(self.modes._replace(optima=optima), regions, rng)
            if (wanted := self._lacking(sample, weights)) and n_top_ups < _MAX_TOP_UPS:
                self.progress.stage("Sampling further, where the mass is")
                added = backends.current().map_chains(lambda pair: self.start(*pair), enumerate(wanted, len(chains)))
                chains, started, n_top_ups = chains + lengthened(added, growth), started + wanted, n_top_ups + 1
                continue
            chosen = sample.dealt(weights, self.shape, rng)
            spent = sum(chain.seconds for chain in chains)
            judged = math.prod(self.shape) >= MIN_JUDGED_DRAWS and limit > _MIN_FACTOR * spent
            shortfall = sample.shortfall(found.target, regions, weights, chosen, spent) if judged else 1.0
            if not (factor := lengthening(shortfall, spent, limit)) or factor * spent > budget:
                return replace(self._pooled(sample, regions, optima, weights, chosen, started), cut_short=factor > 0)
            self.progress.stage("Sampling further, for the chains to agree")
            chains, growth = lengthened(chains, factor), growth * factor

    def _lacking(self, sample: "_Sample", weights: Shares) -> list[int]:
        """An optimum for each further chain, where a mode has fewer draws than its share."""
        wanted: list[int] = []
        for name in np.unique(weights.mode[weights.mass > 0]):
            own = weights.mode == name
            missing = round(weights.mass[own].sum() * math.prod(self.shape)) - own[sample.located.optimum].sum()
            if (startable := (weights.mass * own)[: len(self.modes.preconditioners)]).any():
                wanted += [int(startable.argmax())] * math.ceil(missing / self.shape[1])
        return wanted

    def _pooled(
        self,
        sample: "_Sample",
        regions: Regions,
        optima: list[Optimum],
        weights: Shares,
        chosen: Array,
        started: list[int],
    ) -> Draws:
        optima = [*optima, *self.modes.optima[len(self.modes.preconditioners) :]]
        for place, (mass, se, mode, mode_se) in enumerate(zip(*(column.tolist() for column in weights), strict=True)):
            optima[place] = replace(optima[place], mass=mass, mass_se=se, mode=mode, mode_se=mode_se)
        optima, order = by_mass(optima)
        moved = regions.moved(order[0])
        optima[: len(moved)] = [replace(optima[new], moved=float(moved[order[new]])) for new in range(len(moved))]
        place_of = np.argsort(order)
        params, stats = jax.tree.map(lambda values: values[chosen], (sample.located.params, sample.stats))
        stats["optimum"] = place_of[sample.located.optimum[chosen]]
        return Draws(regions.target, params, stats, tuple(optima), regions.rows, tuple(place_of[started].tolist()))


def _stacked(trees: list[tuple[Params, Stats]]) -> tuple[Params, Stats]:
    return jax.tree.map(lambda *own: np.array(own), *trees)


def lengthening(shortfall: float, spent: float, limit: float) -> float:
    """By what factor to lengthen chains: 0 if they will do, or if `limit` seconds in all would not be enough."""
    room = limit / spent
    if room < _MIN_FACTOR or not 1 < shortfall < 2 * room:
        return 0.0
    return float(np.clip(shortfall, _MIN_FACTOR, min(_MAX_FACTOR, room)))


def lengthened(chains: list[Any], factor: float) -> list[Any]:
    return chains if factor == 1 else backends.current().map_chains(lambda chain: chain.lengthened(factor), chains)


class _Sample(NamedTuple):
    """The draws [S, ...] of all chains, one chain after another."""

    located: Located
    stats: Stats
    responsibilities: Array
    n_chains: int

    @classmethod
    def of(cls, chains: list[Chain], regions: Regions) -> Self:
        params, stats = jax.tree.map(np.concatenate, _stacked([(chain.params, chain.stats) for chain in chains]))
        params = matched(regions.target, regions.rows, params)
        responsibilities = responsibilities_of(regions.target, regions.rows, params)
        return cls(regions.locate(params, responsibilities), stats, responsibilities, len(chains))

    def stray(self, regions: Regions) -> tuple[Optimum, Array] | None:
        """The longest stay far from every optimum, if it is long: its best draw, and its mean responsibilities."""
        far = np.r_[False, self.located.distance > _STRAY_DISTANCE, False]
        begins, ends = np.flatnonzero(np.diff(far)).reshape(-1, 2).T
        if (ends - begins).max(initial=0) < _STRAY_DRAWS:
            return None
        stay = np.arange(begins[longest := (ends - begins).argmax()], ends[longest])
        log_likelihood, responsibilities = self.stats["total_log_likelihood"][stay], self.responsibilities[stay]
        best, everyone = int(log_likelihood.argmax()), tuple(range(regions.target.n_components))
        permutation = match_draws(responsibilities, regions.rows.weight, regions.target.exchangeable, best)
        (u,) = unconstrained(regions.target, self.located.take(stay[[best]]).params)
        found = Optimum(u, -np.inf, float(log_likelihood[best]), converged=False, iterations=0, starts=0, mass=0.0)
        return found, permute(responsibilities, permutation, 0, everyone).mean(0)

    def weighed(self, modes: Modes, regions: Regions, rng: np.random.Generator) -> Shares:
        n_optima = len(regions.centres)
        if modes.confined:
            wanted = np.arange(n_optima) < modes.confined
            if not (counts := wanted * np.bincount(self.located.optimum, minlength=n_optima)).any():
                raise ModelError(
                    f"Chains leave this optimum at once, so it holds no mass to describe. Fit by {POSTERIOR_MODE.text} "
                    "to see the point itself."
                )
            return Shares(counts / counts.sum(), np.zeros(n_optima), wanted - 1, np.zeros(n_optima))

        def weigh(draws: Array) -> bridge.Estimate:
            return bridge.log_mass(modes.found.density, regions, self.located.take(draws), rng)

        guessed = np.array([optimum.mass for optimum in modes.optima])
        return shares(self.located.optimum.reshape(self.n_chains, -1), guessed, weigh, rng)

    def dealt(self, weights: Shares, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Positions [chain, draw]. Every chain gets its share of each mode, whose draws keep their order."""
        n_chains, n_draws = shape
        ends = np.cumsum(weights.mass)
        optima = np.searchsorted(ends, ends[-1] * (np.arange(n_chains * n_draws) + rng.random()) / (n_chains * n_draws))
        modes = rng.permuted(weights.mode[optima].reshape(n_draws, n_chains).T, axis=1)
        chosen = np.empty(shape, int)
        for name in np.unique(modes):
            own, count = np.flatnonzero(weights.mode[self.located.optimum] == name), (modes == name).sum()
            chosen[modes == name] = own[np.arange(count) * len(own) // count]
        return chosen

    def shortfall(self, target: Target, regions: Regions, weights: Shares, chosen: Array, spent: float) -> float:
        """About how many times longer the chains must be to pass the verdict."""
        draws, log_likelihood = self.located.take(chosen.ravel()), self.stats["total_log_likelihood"][chosen]
        if not np.isfinite(log_likelihood).all():
            return 1.0
        responsibilities, pivot = self.responsibilities[chosen.ravel()], int(log_likelihood[0].argmax())
        permutation = match_draws(responsibilities, regions.rows.weight, target.exchangeable, pivot)
        values = target.aligned(reported(target, target.folded(draws.params, permutation)[0]))
        mixing = measure_mixing(values | {"": log_likelihood}, chosen.shape, draws.optimum)
        wanted_error = _FINE_ERROR if spent < _FEW_SECONDS else thresholds.SHARE_ERROR
        of_shares = (weights.se[np.isfinite(weights.se)].max(initial=0) / wanted_error) ** 2
        return max(mixing.shortfall, of_shares) / _MARGIN


def thinned(n_draws: int, factor: float) -> Array:
    """The draws that a chain keeps when it grows by `factor`. The last is among them."""
    return n_draws - 1 - spaced(n_draws, max(1, round(n_draws / factor)))[::-1]
