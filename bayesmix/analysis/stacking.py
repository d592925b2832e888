"""Stacking: the blend of models, or of chains, that best predicts rows left out.

Yao, Vehtari, Simpson and Gelman (2018) for models, and Yao, Vehtari and Gelman (2022) for chains.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from bayesmix.analysis.criteria import log_mean_density, loo_terms
from bayesmix.runtime.numerics import Array


def stacking_weights(elpd_i: Array, weight: Array, pooling: float = 1e-6) -> Array:
    """The a [M] on the simplex that maximises, for elpd_i [N, M],

        sum_n w_n log sum_m a_m exp(elpd_nm) + pooling sum_m log a_m

    The last term shares the weight evenly among candidates that predict alike.
    """
    usable = (weight > 0) & np.isfinite(elpd_i.max(1))
    density, weight = np.exp(elpd_i[usable] - elpd_i[usable].max(1, keepdims=True)), weight[usable]
    n_candidates = density.shape[1]
    total = weight.sum() + pooling * n_candidates

    # Charging for sum(a) puts the optimum on the simplex, so bounds are the only constraint.
    def loss(a: Array) -> tuple[float, Array]:
        blend = density @ a
        gain = weight @ np.log(blend) + pooling * np.log(a).sum()
        return a.sum() - gain / total, 1 - ((weight / blend) @ density + pooling / a) / total

    start, bounds = np.full(n_candidates, 1 / n_candidates), [(1e-12, None)] * n_candidates
    a = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 0, "gtol": 1e-10}).x
    return a / a.sum()


def resample(weights: Array, sources: list[Array], n_picks: int) -> tuple[Array, Array]:
    """The source and the position of each pick, evenly spaced along the weights, from each source's positions."""
    counts = np.diff(np.round(np.cumsum(weights) * n_picks).astype(int), prepend=0)
    draws = [own[np.arange(count) * len(own) // count] for own, count in zip(sources, counts, strict=True) if count]
    return np.repeat(np.arange(len(counts)), counts), np.concatenate(draws)


def stacked_loo_terms(
    log_likelihood: Array, chain: Array, draw: Array, power: Array | float = 1.0
) -> tuple[Array, ...]:
    """`loo_terms` for resampled draws [S, N]: each source chain is left-one-out alone, and then they are blended.

    Importance weights across chains would undo the stacking. A row's Pareto k is that of the chain that
    gives it the most density.
    """
    parts, pareto_k = [], []
    for source in np.unique(chain):
        own = np.flatnonzero(chain == source)
        elpd, _, k = loo_terms(log_likelihood[own[np.unique(draw[own], return_index=True)[1]]], power=power)
        parts.append(elpd + np.log(len(own) / len(chain)))
        pareto_k.append(k)
    elpd = logsumexp(parts, 0)
    return elpd, log_mean_density(log_likelihood) - elpd, np.array(pareto_k)[np.argmax(parts, 0), np.arange(len(elpd))]
