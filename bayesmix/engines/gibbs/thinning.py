"""How many sweeps to take for each draw at first, and a quick test of whether that was enough."""

import numpy as np

from bayesmix.engines.base import BUDGET
from bayesmix.engines.convergence import rhat_and_bulk_ess
from bayesmix.engines.gibbs.sweeps import Sweeps
from bayesmix.engines.mixing import error_of_k, measure_mixing
from bayesmix.engines.modes.pooling import MIN_JUDGED_DRAWS
from bayesmix.findings import thresholds
from bayesmix.runtime.numerics import Array

# All seconds are of one core, by `pass_seconds`.
_SECONDS_FOR_A_DRAW = 3e-4
_MAX_FIRST_THIN = 10
_ESS_SHARE = 0.2  # of all draws
_RHAT_EXCESS = 32  # over the number of all draws: 1.008 by default
_MAX_WATCHED = 40
_K_ERROR = 0.75 * thresholds.K_ERROR  # an estimate of an error is itself rough, and chains stop when it is low


def affordable(seconds: float) -> float:
    """How many rounds of this cost a whole fit may take."""
    return BUDGET / seconds


def first_thin(seconds: float) -> int:
    return int(np.clip(_SECONDS_FOR_A_DRAW / seconds, 1, _MAX_FIRST_THIN))


def shortfall(record: Sweeps) -> float:
    """About how many times longer the chains [chain, draw] must be, by quantities that need no relabelling."""
    if (n_draws := record.log_likelihood.size) < MIN_JUDGED_DRAWS:
        return 1.0
    rhat, ess = rhat_and_bulk_ess(_label_free(record))
    return float(max(_ESS_SHARE * n_draws / ess.min(), np.nanmax(rhat - 1, initial=0) * n_draws / _RHAT_EXCESS))


def shortfall_of_k(record: Sweeps) -> float:
    """The same with K unknown, where the verdict is on the log-likelihood and the number of clusters."""
    if record.log_likelihood.size < MIN_JUDGED_DRAWS:
        return 1.0
    n_clusters = (record.counts > 0).sum(-1)
    mixing = measure_mixing({"": record.log_likelihood}, n_clusters.shape, n_clusters)
    return max(mixing.shortfall, (error_of_k(n_clusters) / _K_ERROR) ** 2)


def _label_free(record: Sweeps) -> Array:
    """[entries, chain, draw]: the log-likelihood, the sorted counts, and the sorted parameters that linger most."""
    shape, n_components = record.log_likelihood.shape, record.counts.shape[-1]
    watched = [record.log_likelihood[..., None], np.sort(record.counts)]
    if (record.counts == 0).mean() < 0.1:  # the parameters of empty components are draws from the prior
        for values in record.params.values():
            ordered = (np.sort(values, 2) if values.shape[2:3] == (n_components,) else values).reshape(*shape, -1)
            parts = np.concatenate([part.mean(1) for part in np.array_split(ordered, 4, axis=1)])
            lingering = parts.std(0) / np.maximum(ordered.std((0, 1)), 1e-300)
            watched.append(ordered[..., np.argsort(-lingering)[: _MAX_WATCHED // len(record.params) + 1]])
    return np.ascontiguousarray(np.moveaxis(np.concatenate(watched, -1), -1, 0))
