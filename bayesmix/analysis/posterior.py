"""From raw draws to relabelled ones, with what the diagnostics need on the way."""

from typing import NamedTuple

import numpy as np

from bayesmix.backends import for_each_draw
from bayesmix.density.base import Target, Variable
from bayesmix.density.relabel import falling_order, match_draws, permute
from bayesmix.engines.base import Draws
from bayesmix.engines.scoring import Scorer, as_sampled
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params

_NUMBERS_AT_ONCE = 4_000_000


class Relabelled(NamedTuple):
    """Arrays lead with S draws, chain after chain."""

    permutation: Array  # [S, K]
    reported: Params
    responsibilities: Array  # [S, K, relabelling rows]
    narrowest: Array  # [S, K]: each component's least width, over the rounding error of that column


@for_each_draw
def _describe(target: Target, params: Params) -> tuple[Params, Array]:
    return target.report(params), target.spread(params).min(1, initial=np.inf)


def report(scorer: Scorer, variables: dict[str, Variable]) -> Params:
    """The reported quantities [S, ...], under the scorer's labels."""
    return _settled(scorer.target, _describe(scorer.target, scorer.params)[0], variables, scorer.permutation)


def raw_report(draws: Draws) -> Params:
    """The same under the labels that the sampler used."""
    return _describe(draws.target, draws.flat)[0]


def report_widths(draws: Draws) -> Array:
    """[S, K]: `Relabelled.narrowest` under the labels that the sampler used."""
    return _describe(draws.target, draws.flat)[1]


def _settled(target: Target, reported: Params, variables: dict[str, Variable], permutation: Array) -> Params:
    """With the labels put in order, and then any other symmetry taken out. To spare memory, it reuses `reported`."""
    stride = max(_NUMBERS_AT_ONCE * len(permutation) // max(sum(own.size for own in reported.values()), 1), 1)
    if stride >= len(permutation):
        return target.aligned(target.relabelled(reported, permutation, variables))
    reported = {name: np.require(own, requirements="W") for name, own in reported.items()}
    for first in range(0, len(permutation), stride):
        part = slice(first, first + stride)
        for name, own in target.relabelled(
            {n: v[part] for n, v in reported.items()}, permutation[part], variables
        ).items():
            reported[name][part] = own
    return target.aligned({name: reported[name] for name in variables})


def relabel(draws: Draws, variables: dict[str, Variable], progress: Progress) -> Relabelled:
    """Match the draws' components to each other, and order them by falling weight."""
    target, relabelling_rows = draws.target, draws.relabelling_rows
    everyone = tuple(range(target.n_components))
    responsibilities = as_sampled(draws).compact_responsibilities(relabelling_rows, progress, "Relabelling")
    pivot = int(np.nan_to_num(draws.stats["total_log_likelihood"][0], nan=-np.inf).argmax())
    permutation = match_draws(responsibilities, relabelling_rows.weight, target.exchangeable, pivot)

    reported, narrowest = _describe(target, draws.flat)
    has_pi = "pi" in variables and variables["pi"].dims == ("component",)
    sizes = reported["pi"] if has_pi else responsibilities @ relabelling_rows.weight.astype(np.float32)
    permutation = permutation[:, falling_order(permute(sizes, permutation, 0, everyone).mean(0), target.exchangeable)]
    return Relabelled(
        permutation,
        _settled(target, reported, variables, permutation),
        permute(responsibilities, permutation, 0, everyone),
        permute(narrowest, permutation, 0, everyone),
    )
