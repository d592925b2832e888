"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021).

They equal ArviZ's, which takes one entry at a time and longer to import than a small fit takes. Every function
takes draws [entries, chain, draw] and returns [entries].
"""

import numpy as np
from scipy import fft, special

from bayesmix.runtime.numerics import Array, Params

_TAIL = 0.11


def split(draws: Array) -> Array:
    """Each half of a chain as a chain of its own."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], 1)


def normal_scores(draws: Array) -> Array:
    """The normal quantile of each draw's rank. Ties share their mean rank."""
    flat = draws.reshape(len(draws), -1)
    size, order = flat.shape[1], flat.argsort(1)
    ordered, twice_ranks = np.take_along_axis(flat, order, 1), np.tile(2 * np.arange(size), (len(flat), 1))
    for entry in np.flatnonzero((ordered[:, 1:] == ordered[:, :-1]).any(1)):
        _, first, counts = np.unique(ordered[entry], return_index=True, return_counts=True, equal_nan=False)
        twice_ranks[entry] = np.repeat(2 * first + counts - 1, counts)
    quantiles, scores = special.ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4)), np.empty(flat.shape)
    np.put_along_axis(scores, order, quantiles[twice_ranks], 1)
    return scores.reshape(draws.shape)


def _rhat(draws: Array) -> Array:
    return np.sqrt(draws.mean(2).var(1, ddof=1) / draws.var(2, ddof=1).mean(1) + 1 - 1 / draws.shape[2])


def ess(draws: Array) -> Array:
    """Of the mean. Autocorrelations are summed in pairs, for as long as those stay positive (Geyer 1992)."""
    n_entries, n_chains, n_draws = draws.shape
    means, length = draws.mean(2, keepdims=True), fft.next_fast_len(2 * n_draws, real=True)
    spectrum = fft.rfft(draws - means, length)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), length)[:, :n_draws] / n_draws
    within = covariance[:, :1]
    correlation = 1 - (within * n_draws / (n_draws - 1) - covariance) / (within + means.var(1, ddof=1))
    correlation[:, 0] = 1

    n_pairs, every = max((n_draws - 1) // 2, 1), np.arange(n_entries)
    pairs = correlation[:, : 2 * n_pairs].reshape(n_entries, n_pairs, 2).sum(2)
    last = np.where((pairs > 0).all(1), n_pairs - 1, (pairs > 0).argmin(1))
    total = np.where(np.arange(n_pairs) < last[:, None], np.minimum.accumulate(pairs, 1), 0).sum(1)
    beyond = correlation[every, 2 * last]
    time = 2 * total - 1 + np.where((beyond > 0) | (pairs[every, last] >= 0), beyond, 0)
    size = n_chains * n_draws
    return np.where(np.ptp(draws, (1, 2)) == 0, size, size / np.maximum(time, 1 / np.log10(size)))


def rhat_and_bulk_ess(draws: Array) -> tuple[Array, Array]:
    """R-hat is the larger of that for the draws' ranks, and that for the ranks of their distances from the median."""
    halves = split(draws)
    scores, folded = normal_scores(halves), np.abs(halves - np.median(halves, (1, 2), keepdims=True))
    with np.errstate(all="ignore"):
        return np.fmax(_rhat(scores), _rhat(normal_scores(folded))), ess(scores)


def convergence_table(draws: Array) -> Params:
    """The columns that ArviZ's summary gives for Markov chains."""
    rhat, bulk = rhat_and_bulk_ess(draws)
    tails = np.quantile(draws, [_TAIL, 1 - _TAIL], (1, 2), keepdims=True)
    squares = (draws - draws.mean((1, 2), keepdims=True)) ** 2
    with np.errstate(all="ignore"):
        return {
            "ess_bulk": bulk,
            "ess_tail": np.minimum(*(ess(split(1.0 * (draws <= quantile))) for quantile in tails)),
            "r_hat": rhat if draws.shape[1] > 1 else np.full(len(draws), np.nan),
            "mcse_mean": draws.std((1, 2), ddof=1) / np.sqrt(ess(split(draws))),
            "mcse_sd": np.sqrt(squares.var((1, 2)) / ess(split(squares)) / squares.mean((1, 2)) / 4),
        }


def largest_rhat(u: Array) -> float:
    """Over draws [chain, draw, P]. To save time the ranks are taken only for the distances from the median."""
    halves = split(np.ascontiguousarray(np.moveaxis(u, 2, 0)))
    folded = normal_scores(np.abs(halves - np.median(halves, (1, 2), keepdims=True)))
    with np.errstate(all="ignore"):
        return float(np.maximum(_rhat(halves), _rhat(folded)).max(initial=1))
