"""From a fitted guide to draws: checked against the posterior of all rows, and corrected by importance resampling."""

from typing import NamedTuple

import numpy as np

from bayesmix.backends.base import Density, Preconditioner
from bayesmix.engines.base import Stats, constrain_draws
from bayesmix.engines.feed import Feed
from bayesmix.engines.importance import efficiency, good_k, resample, smooth
from bayesmix.engines.svi.variational import Guide
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params

_ROW_OVERHEAD = 50  # a row's exponentials and logarithm cost about as much as this many parameters
_CHECK_WORK = 2e10  # rows x parameters x draws that are always scored
_SPARE_WORK = 3e9  # the same, for proposals beyond the draws that were asked for
_MAX_PROPOSALS_FOR_A_DRAW = 20
_MAX_SPARE_NUMBERS = 4_000_000
_MIN_CHECKED = 100
# The effective share of the draws at which correcting them would change little, and at which it would leave little.
_CLOSE, _HOPELESS = 0.7, 0.1


class Corrected(NamedTuple):
    params: Params  # [1, draws, ...]
    stats: Stats
    pareto_k: float  # of the importance ratios
    efficiency: float  # their effective sample size, over their number


def corrected_draws(
    guide: Guide,
    preconditioner: Preconditioner,
    feed: Feed,
    density: Density,
    n_draws: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Corrected:
    """Draws of the guide, scored on all rows, and resampled if their importance ratios allow.

    "log_prior_ratio" is log p(theta) - log q(theta) up to a constant, where q is what the draws follow. On a large
    table "total_log_likelihood" may be known only for the first draws, and NaN for the rest.
    """
    progress.stage("Checking the guide")
    target = density.target
    work = feed.n_rows * (target.size + _ROW_OVERHEAD)
    affordable = min(_MAX_PROPOSALS_FOR_A_DRAW * n_draws, _SPARE_WORK / work, _MAX_SPARE_NUMBERS / target.size)
    sample = guide.sample(max(n_draws, int(affordable)), rng)
    params, (log_prior,) = constrain_draws(target, preconditioner.position(sample.x)[None])
    log_prior_ratio, totals = log_prior - sample.log_density, np.full(len(log_prior), np.nan)

    done, wanted = 0, int(max(_MIN_CHECKED, _CHECK_WORK / work))
    while done < len(totals):
        more = {name: values[0, done:wanted] for name, values in params.items()}
        totals[done:wanted] = feed.log_likelihoods(target, more, density, progress)
        done, wanted = min(wanted, len(totals)), 3 * wanted
        log_weights, pareto_k = weigh((log_prior_ratio + totals)[:done])
        reliable = pareto_k <= good_k(done)
        if efficiency(log_weights) >= _CLOSE if reliable else efficiency(log_weights) < _HOPELESS:
            break

    kept = np.arange(n_draws)
    if reliable and done == len(totals):
        # The draws then follow the posterior itself, which leaves LOO nothing to correct.
        kept, log_prior_ratio = resample(log_weights, n_draws, rng), -totals
    stats: Stats = {"log_prior_ratio": log_prior_ratio[None, kept], "total_log_likelihood": totals[None, kept]}
    params = {name: values[:, kept] for name, values in params.items()}
    return Corrected(params, stats, pareto_k, efficiency(log_weights))


def weigh(log_ratios: Array) -> tuple[Array, float]:
    """Normalised log weights and Pareto k. A draw whose density overflows or can't be computed has no weight."""
    finite, log_weights = np.isfinite(log_ratios), np.full(len(log_ratios), -np.inf)
    if not finite.any():
        return np.full(len(log_ratios), -np.log(len(log_ratios))), np.inf
    (log_weights[finite],), (pareto_k,) = smooth(log_ratios[finite][None])
    return log_weights, float(pareto_k)
