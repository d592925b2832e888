"""Whether chains agree, and if they don't, in what way."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.analysis.scoring import as_sampled
from bayesmix.engines.base import Draws, constrain_draws
from bayesmix.engines.convergence import rhat_and_bulk_ess
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.tasks import map_tasks

_MAX_CHECKED = 400  # entries of one variable; those whose chain means differ most are kept
_AT_ONCE = 25
_MIN_DRAWS = 8  # in a chain; R-hat compares its halves, and needs four in each
_MAX_OPTIMA, _MAX_LOCATED = 12, 250  # the second is of draws in each chain


class Mixing(NamedTuple):
    max_rhat: float = np.nan
    min_ess: float = np.nan
    worst: str = ""


def measure_mixing(variables: Params, shape: tuple[int, int]) -> Mixing:
    """The largest rank-normalised R-hat and the least bulk ESS over variables [S, ...].

    A draw that is not finite, or a figure that can't be computed, gives the worst values: R-hat inf and ESS 0.
    """
    for name, values in variables.items():
        if not np.isfinite(values).all():
            return Mixing(np.inf, 0.0, name)
    telling = {name: _telling_entries(np.reshape(values, (*shape, -1))) for name, values in variables.items()}
    parts = [(name, own[i : i + _AT_ONCE]) for name, own in telling.items() for i in range(0, len(own), _AT_ONCE)]
    if not parts or shape[1] < _MIN_DRAWS:
        return Mixing(np.inf, 0.0, "every parameter")
    figures = map_tasks(lambda part: rhat_and_bulk_ess(part[1]), parts)
    rhats = [np.where(np.isnan(rhat), np.inf, rhat).max() for rhat, _ in figures]
    least_ess = min(np.nan_to_num(ess, nan=0).min() for _, ess in figures)
    return Mixing(float(max(rhats)), float(least_ess), parts[np.argmax(rhats)][0])


def _telling_entries(values: Array) -> Array:
    """[entries, chain, draw], without constants and without copies such as a covariance's other half."""
    spread = values.std((0, 1))
    distinct = np.unique(values[0, -1] + np.pi * values[-1, 0], return_index=True)[1]
    kept = distinct[spread[distinct] > 1e-14 * np.abs(values[0, 0, distinct])]
    if len(kept) > _MAX_CHECKED:
        half_means = np.concatenate([half.mean(1) for half in np.array_split(values, 2, axis=1)])
        kept = kept[np.argsort(-half_means[:, kept].std(0) / spread[kept])[:_MAX_CHECKED]]
    return np.ascontiguousarray(values[..., kept].transpose(2, 0, 1))


def chain_disagreement(responsibilities: Array, weight: Array, shape: tuple[int, int]) -> tuple[float, float]:
    """The share of rows clustered differently by two chains at most, and by one chain's two halves.

    Chains in different modes disagree with each other and not with themselves. Slow ones do both.
    """
    chains = responsibilities.reshape(*shape, *responsibilities.shape[1:])
    first, second = (half.mean(1) for half in np.array_split(chains, 2, axis=1))
    whole = (first + second) / 2

    def moved(difference: Array) -> float:
        return float((np.abs(difference).sum(-2) @ weight).max() / weight.sum() / 2)

    return max(moved(whole - chain) for chain in whole), moved(first - second)


def visited_optima(draws: Draws, responsibilities: Array) -> set[int]:
    """The optima that every chain came to: for some of its draws [S, K, N], no other optimum clusters more alike."""
    rows, (n_chains, n_draws) = draws.relabelling_rows, draws.shape
    params, _ = constrain_draws(draws.target, np.array([[optimum.u for optimum in draws.optima[:_MAX_OPTIMA]]]))
    optima = as_sampled(replace(draws, params=params)).responsibilities(rows).transpose(1, 2, 0) * rows.weight

    def nearest(draw: Array) -> int:
        # The squared distance under the best match of labels, less the draw's own square.
        overlaps = [own[linear_sum_assignment(own, maximize=True)].sum() for own in optima @ draw.T]
        return int(np.argmin(squares - 2 * np.array(overlaps)))

    squares = (optima**2 / np.maximum(rows.weight, 1e-300)).sum((1, 2))
    chains = responsibilities.reshape(n_chains, n_draws, *responsibilities.shape[1:])
    return set.intersection(*(set(map(nearest, chain[:: 1 + n_draws // _MAX_LOCATED])) for chain in chains))


def swapped_share(permutation: Array, chain_modes: tuple[int, ...]) -> float:
    """The share of draws whose labels differ from the usual ones of the chains that started with theirs."""
    by_chain = permutation.reshape(len(chain_modes), -1, permutation.shape[1])
    together = (by_chain[np.array(chain_modes) == mode].reshape(-1, permutation.shape[1]) for mode in set(chain_modes))
    return 1 - sum(np.unique(draws, axis=0, return_counts=True)[1].max() for draws in together) / len(permutation)
