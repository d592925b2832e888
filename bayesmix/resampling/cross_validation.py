"""Cross-validation by fitting again without some rows. Only their weights change, so the priors stay as they are."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesmix.analysis.criteria import Elpd, log_mean_density
from bayesmix.analysis.occupancy import copies
from bayesmix.data.rows import require_rows
from bayesmix.engines.scoring import as_sampled
from bayesmix.errors import ModelError, TooLargeError, require_count
from bayesmix.record.record import Record
from bayesmix.resampling.refit import Refit, refitting
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.progress import JobProgress
from bayesmix.runtime.random import Purpose, generator
from bayesmix.text import KFOLD

MAX_REFITS = 100  # ten times the cost of K-fold


def held_out_density(record: Record, left_out: Array, progress: Progress) -> Array:
    """log p(y_n | the rest) of the units where `left_out` [N] is positive, after taking it off their weights."""
    if record.stacked:
        raise ModelError("A stacked fit can't be refitted. Use loo() as it is, or the fit from before stack_chains().")
    units = record.rows.units
    rest = record.rows.of_units(replace(units, weight=np.maximum(units.weight - left_out, 0)))
    require_rows(rest.distinct, 1 if record.unknown_k else record.n_components)
    draws = Refit(record, rest).run(record.engine, progress)
    with refitting(record):
        held_out = units.take(np.flatnonzero(left_out))
        return as_sampled(draws).map(held_out, lambda _, values: (log_mean_density(values),), progress)[0]


def require_all_rows(record: Record) -> None:
    if record.full_data:
        raise ModelError(
            f"Refitting needs all {record.n_rows:,} rows in one memory, and this fit holds a sample. "
            "Use loo() or bic as they are, or score_samples() of rows that you have held out."
        )


def mend_loo(record: Record, loo: Elpd, progress: JobProgress) -> Elpd:
    """`loo` of all rows, with an exact value for each doubtful one: one refit for each distinct row."""
    doubtful, left_out = loo.doubtful, np.minimum(record.rows.units.weight, 1)
    if not len(doubtful):
        return loo
    kinds, distinct = pd.MultiIndex.from_arrays(
        [record.rows.units.take(doubtful).hashes(), left_out[doubtful]]
    ).factorize()
    if len(distinct) > MAX_REFITS:
        raise TooLargeError(
            f"Exact LOO would take {len(distinct):,} refits, and the limit is {MAX_REFITS}. "
            f"Use {KFOLD}, which takes 10."
        )
    elpd_i, pareto_k = loo.elpd_i.copy(), np.array(loo.pareto_k)
    for kind in range(len(distinct)):
        progress.job, alike = f"Refit {kind + 1} of {len(distinct)}", doubtful[kinds == kind]
        elpd_i[alike] = held_out_density(record, left_out * (np.arange(len(left_out)) == alike[0]), progress)
    pareto_k[doubtful] = 0
    return replace(loo, elpd_i=elpd_i, p_i=loo.p_i + loo.elpd_i - elpd_i, pareto_k=pareto_k)


def deal_folds(weight: Array, n_folds: int, seed: int, noun: str = "row") -> Array:
    """The share of each row that each fold leaves out [folds, N]. Copies of rows go to the folds in turn."""
    n_copies = copies(weight)
    require_count("folds", n_folds, 2)
    if n_folds > n_copies.sum():
        raise ModelError(f"folds is {n_folds}, and there are {n_copies.sum()} {noun}s. Ask for fewer folds.")
    order = generator(seed, Purpose.FOLDS).permutation(len(weight))
    first = np.empty_like(n_copies)
    first[order] = np.cumsum(n_copies[order]) - n_copies[order]
    extra = (np.arange(n_folds)[:, None] - first) % n_folds < n_copies % n_folds
    return (n_copies // n_folds + extra) / np.maximum(n_copies, 1)


def folds_of(record: Record, n_folds: int, seed: int) -> Array:
    """`deal_folds` of a fit's rows. A survey's clusters stay whole (Wieczorek, Guerin and McMahon 2022)."""
    if record.design is None:
        record.require_units("K-fold")
        return deal_folds(record.counted.units.weight, n_folds, seed, record.binding.unit_noun)
    by_cluster = deal_folds(np.ones(len(record.design.stratum)), n_folds, seed, "sampling unit")
    return by_cluster[:, record.design.cluster]


def kfold(record: Record, folds: Array, progress: JobProgress, name: str) -> Elpd:
    """K-fold cross-validation over `folds` from `deal_folds`."""
    require_all_rows(record)
    units = record.counted.units
    weight = units.weight
    (in_sample,) = record.reduce(units, lambda _, values: (log_mean_density(values),))
    elpd_i = np.where(weight > 0, 0, in_sample)
    for number, share in enumerate(folds):
        progress.job = f"{name}, fold {number + 1} of {len(folds)}"
        if (held_out := share * weight > 0).any():
            elpd_i[held_out] += share[held_out] * held_out_density(record, share * weight, progress)
    return Elpd("kfold", units.index, elpd_i, in_sample - elpd_i, weight)
