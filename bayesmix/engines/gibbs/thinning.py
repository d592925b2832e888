"""How many sweeps to take for each draw: few at first, and more for as long as that promises convergence.

Spare components drift, and now and then cross from one cluster to another. Sweeps are cheap enough to wait for
many such crossings, which gives each way of using the spare components its true weight.
"""

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bayesmix.engines.convergence import rhat_and_bulk_ess
from bayesmix.engines.gibbs.sweeps import Record
from bayesmix.runtime.numerics import Array

# All seconds are of one core, by `sweep_seconds`.
_SECONDS_FOR_A_DRAW = 3e-4
_MAX_FIRST_THIN = 10
_BUDGET, _HURRIED_BUDGET = 100.0, 1.5
_MAX_FACTOR = 8
_MIN_JUDGED_DRAWS = 1000
_ESS_SHARE = 0.2  # of all draws
_RHAT_EXCESS = 32  # over the number of all draws: 1.008 by default
_MAX_WATCHED = 40


@dataclass
class Haste:
    cut_short: bool = False  # whether chains stopped that the full budget would have lengthened


_haste: contextvars.ContextVar[Haste | None] = contextvars.ContextVar("haste", default=None)


@contextmanager
def hurried() -> Iterator[Haste]:
    """For fits that are only scored. A score doesn't wait for spare components to settle."""
    token = _haste.set(haste := Haste())
    try:
        yield haste
    finally:
        _haste.reset(token)


def affordable(seconds: float) -> float:
    """How many rounds of this cost a whole fit may take."""
    return _BUDGET / seconds


def first_thin(seconds: float) -> int:
    return int(np.clip(_SECONDS_FOR_A_DRAW / seconds, 1, _MAX_FIRST_THIN))


def lengthening(record: Record, seconds_spent: float) -> int:
    """How many times longer to make the chains [chain, draw]: 1 if they will do, or if the budget wouldn't."""
    n_draws, room = record.log_likelihood.size, int(_BUDGET / seconds_spent)
    if n_draws < _MIN_JUDGED_DRAWS or room < 2:
        return 1
    rhat, ess = rhat_and_bulk_ess(_label_free(record))
    shortfall = _ESS_SHARE * n_draws / ess.min()
    if not (shortfall > 1 or (rhat > 1 + _RHAT_EXCESS / n_draws).any()) or not shortfall < 2 * room:
        return 1
    factor = int(np.clip(np.ceil(shortfall), 2, min(_MAX_FACTOR, room)))
    if (haste := _haste.get()) and factor * seconds_spent > _HURRIED_BUDGET:
        haste.cut_short = True
        return 1
    return factor


def _label_free(record: Record) -> Array:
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
