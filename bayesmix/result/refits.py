"""Cross-validation by fitting again without some rows.

Only the rows' weights change. The bound model stays, and with it the priors and the compiled code.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmix import backends
from bayesmix.analysis.criteria import Elpd, log_mean_density
from bayesmix.analysis.occupancy import copies
from bayesmix.analysis.scoring import Scorer
from bayesmix.data.rows import require_rows
from bayesmix.engines.feed import Feed
from bayesmix.engines.gibbs.thinning import hurried
from bayesmix.errors import ModelError, TooLargeError, require_count
from bayesmix.result.core import FitCore
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

MAX_REFITS = 100


class JobProgress(Progress):
    """One bar for several fits, which names the one in hand before each of its stages."""

    job = ""

    def stage(self, name: str, total: float = 1) -> None:
        super().stage(f"{self.job}: {name}" if self.job else name, total)


def held_out_density(fit: FitCore, left_out: Array, progress: Progress) -> Array:
    """log p(y_n | the rest) of the rows where `left_out` [N] is positive, after taking it off their weights."""
    if "source_chain" in fit._draws.stats:
        raise ModelError("A stacked fit can't be refitted. Use loo() as it is, or the fit from before stack_chains().")
    rest = replace(fit._rows, weight=np.maximum(fit._rows.weight - left_out, 0)).distinct
    target = fit._binding.target
    require_rows(rest, 1 if target.unknown_k else target.n_components)
    with backends.using(backends.preferred(fit.backend)):
        with hurried():
            draws = fit.engine.run(target, Feed(rest), fit.seed, progress)
        as_sampled = np.tile(np.arange(target.n_components), (math.prod(draws.shape), 1))
        scorer = Scorer(draws.target, draws.flat, as_sampled)
        return scorer.map(fit._rows.take(np.flatnonzero(left_out)), lambda _, v: (log_mean_density(v),), progress)[0]


def _require_all_rows(fit: FitCore) -> None:
    if fit._full_data:
        raise ModelError(
            f"Refitting needs all {fit._n_rows:,} rows in one memory, and this fit holds a sample. "
            "Use loo() or bic as they are, or score_samples() of rows that you have held out."
        )


def mend_loo(fit: Any, progress: JobProgress) -> Elpd:
    """LOO of all rows, with the doubtful ones left out in earnest: one refit for each distinct row."""
    _require_all_rows(fit)
    loo = fit._loo_of_all
    doubtful, left_out = loo.doubtful, np.minimum(fit._rows.weight, 1)
    if not len(doubtful):
        return loo
    kinds, distinct = pd.MultiIndex.from_arrays([fit._rows.take(doubtful).hashes(), left_out[doubtful]]).factorize()
    if len(distinct) > MAX_REFITS:
        raise TooLargeError(
            f"Exact LOO would take {len(distinct):,} refits, and the limit is {MAX_REFITS}. "
            'Use bm.compare(fits, "kfold"), which takes 10.'
        )
    elpd_i, pareto_k = loo.elpd_i.copy(), np.array(loo.pareto_k)
    for kind in range(len(distinct)):
        progress.job, alike = f"Refit {kind + 1} of {len(distinct)}", doubtful[kinds == kind]
        elpd_i[alike] = held_out_density(fit, left_out * (np.arange(len(left_out)) == alike[0]), progress)
    pareto_k[doubtful] = 0
    return replace(loo, elpd_i=elpd_i, p_i=loo.p_i + loo.elpd_i - elpd_i, pareto_k=pareto_k)


def deal_folds(weight: Array, n_folds: int, seed: int, noun: str = "row") -> Array:
    """The share of each row that each fold leaves out [folds, N]. Copies of rows are dealt round like cards."""
    n_copies = copies(weight)
    require_count("folds", n_folds, 2)
    if n_folds > n_copies.sum():
        raise ModelError(f"folds is {n_folds}, and there are {n_copies.sum()} {noun}s. Ask for fewer folds.")
    order = np.random.default_rng([seed, 9]).permutation(len(weight))
    first = np.empty_like(n_copies)
    first[order] = np.cumsum(n_copies[order]) - n_copies[order]
    extra = (np.arange(n_folds)[:, None] - first) % n_folds < n_copies % n_folds
    return (n_copies // n_folds + extra) / np.maximum(n_copies, 1)


def kfold(fit: FitCore, folds: Array, progress: JobProgress, name: str) -> Elpd:
    """K-fold cross-validation over `folds` from `deal_folds`."""
    _require_all_rows(fit)
    weight = fit._counted.weight
    (in_sample,) = fit._reduce(fit._rows, lambda _, values: (log_mean_density(values),))
    elpd_i = np.where(weight > 0, 0, in_sample)
    for number, share in enumerate(folds):
        progress.job = f"{name}, fold {number + 1} of {len(folds)}"
        elpd_i[share > 0] += share[share > 0] * held_out_density(fit, share * weight, progress)
    return Elpd("kfold", fit._rows.index, elpd_i, in_sample - elpd_i, weight)
