"""Whether chains agree. The samplers stop by this measure, and the verdict judges by it."""

from typing import NamedTuple

import numpy as np

from bayesmix.engines.convergence import rhat_and_bulk_ess
from bayesmix.findings import thresholds
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.tasks import map_tasks

_MAX_CHECKED = 400  # entries of one variable; those whose chain means differ most are kept
_AT_ONCE = 25
_MIN_DRAWS = 8  # in a chain; R-hat compares its halves, and needs four in each


class Mixing(NamedTuple):
    max_rhat: float = np.nan
    min_ess: float = np.nan
    worst: str = ""

    @property
    def shortfall(self) -> float:
        """About how many times longer the chains must be to pass."""
        return max((self.max_rhat - 1) / (thresholds.MAX_RHAT - 1), thresholds.MIN_ESS / max(self.min_ess, 1))


def measure_mixing(variables: Params, shape: tuple[int, int], nearest: Array | None = None) -> Mixing:
    """The largest rank-normalised R-hat and the least bulk ESS over variables [S, ...].

    Given each draw's `nearest` optimum, it is the mixing around each. That between them shows in their shares' errors.
    A draw that is not finite, or a figure that can't be computed, gives the worst values: R-hat inf and ESS 0.
    """
    for name, values in variables.items():
        if not np.isfinite(values).all():
            return Mixing(np.inf, 0.0, name)
    informative = {name: _informative_entries(np.reshape(values, (*shape, -1))) for name, values in variables.items()}
    if nearest is not None and np.ptp(nearest):
        informative = {name: _around_optima(own, nearest.reshape(shape)) for name, own in informative.items()}
    parts = [(name, own[i : i + _AT_ONCE]) for name, own in informative.items() for i in range(0, len(own), _AT_ONCE)]
    if not parts or shape[1] < _MIN_DRAWS:
        return Mixing(np.inf, 0.0, "every parameter")
    figures = map_tasks(lambda part: rhat_and_bulk_ess(part[1]), parts)
    rhats = [np.where(np.isnan(rhat), np.inf, rhat).max() for rhat, _ in figures]
    least_ess = min(np.nan_to_num(ess, nan=0).min() for _, ess in figures)
    return Mixing(float(max(rhats)), float(least_ess), parts[np.argmax(rhats)][0])


def error_of_k(n_clusters: Array) -> float:
    """The largest Monte Carlo error of the probability of a number of clusters [chain, draw], from the half chains."""
    values = np.unique(n_clusters)
    halves = np.concatenate([(half[..., None] == values).mean(1) for half in np.array_split(n_clusters, 2, axis=1)])
    return float(halves.std(0, ddof=1).max() / np.sqrt(len(halves)))


def _around_optima(values: Array, nearest: Array) -> Array:
    """Draws [entries, chain, draw], standardised among those with the same nearest optimum [chain, draw]."""
    standard = np.empty(values.shape)
    for one in np.unique(nearest):
        own = values[:, nearest == one]
        standard[:, nearest == one] = (own - own.mean(1, keepdims=True)) / np.maximum(own.std(1, keepdims=True), 1e-300)
    return standard


def _informative_entries(values: Array) -> Array:
    """[entries, chain, draw], without constants and without copies such as a covariance's other half."""
    spread = values.std((0, 1))
    distinct = np.unique(values[0, -1] + np.pi * values[-1, 0], return_index=True)[1]
    kept = distinct[spread[distinct] > 1e-14 * np.abs(values[0, 0, distinct])]
    if len(kept) > _MAX_CHECKED:
        half_means = np.concatenate([half.mean(1) for half in np.array_split(values, 2, axis=1)])
        kept = kept[np.argsort(-half_means[:, kept].std(0) / spread[kept])[:_MAX_CHECKED]]
    return np.ascontiguousarray(values[..., kept].transpose(2, 0, 1))
