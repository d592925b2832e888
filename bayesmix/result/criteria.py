"""How well a fit predicts new rows: LOO, WAIC, and the penalised likelihoods of EM."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bayesmix.analysis.assignments import entropy
from bayesmix.analysis.criteria import DRAWS_FOR_GOOD_K, Elpd, loo_terms, total, waic_terms
from bayesmix.analysis.stacking import stacked_loo_terms
from bayesmix.data.rows import Rows
from bayesmix.engines.importance import GOOD_K, good_k
from bayesmix.errors import ModelError, listing
from bayesmix.result import refits, subsampling
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array

_CHUNK_NUMBERS = 4_000_000


class _NotForThisEngine(ModelError, AttributeError):
    """Also an AttributeError, so that `hasattr` and tab completion work."""


def loo(record: Record, subsample: int | None = None) -> Elpd:
    """PSIS-LOO, of a subsample if one is asked for or the table is large."""
    record.require_posterior("LOO", "Use bic, aic or icl")
    record.require_independent_rows("LOO")
    rows = subsampling.choose(record, subsample)
    return _loo_of_all(record) if rows is None else subsampling.expand(record, rows, _loo_of(record, rows, 0.0))


def refitted_loo(record: Record, progress: refits.JobProgress) -> Elpd:
    """PSIS-LOO of all rows, with an exact value for each doubtful one."""
    if "refitted loo" not in record.criteria:
        refits.require_all_rows(record)
        record.require_posterior("LOO", "Use bic, aic or icl")
        record.require_independent_rows("LOO")
        record.criteria["refitted loo"] = refits.mend_loo(record, _loo_of_all(record), progress)
    return record.criteria["refitted loo"]


def _loo_of_all(record: Record) -> Elpd:
    if "loo" not in record.criteria:
        record.criteria["loo"] = _loo_of(record, record.counted, _log_correction(record))
    return record.criteria["loo"]


def _loo_of(record: Record, rows: Rows, log_correction: Array) -> Elpd:
    terms: Callable[..., tuple[Array, ...]] = partial(loo_terms, log_correction=log_correction)
    if record.stacked:
        stats = record.draws.stats
        terms = partial(stacked_loo_terms, chain=stats["source_chain"][0], draw=stats["source_draw"][0])
    results, whole = np.empty((3, len(rows))), np.flatnonzero(rows.weight >= 1)
    if len(whole):
        results[:, whole] = record.reduce(rows.take(whole), lambda _, values: terms(values), "LOO")
    # A row that counts less than once can lose only the weight that it has.
    for positions, values in _log_likelihoods(record, rows, np.flatnonzero(rows.weight < 1)):
        results[:, positions] = terms(values, power=rows.weight[positions])
    results.flags.writeable = False
    elpd_i, p_i, pareto_k = results
    return Elpd("loo", rows.index, elpd_i, p_i, rows.weight, pareto_k, good_k=good_k(record.n_draws))


def _log_likelihoods(record: Record, rows: Rows, positions: Array) -> Iterator[tuple[Array, Array]]:
    """Successive chunks of `positions`, with the log-likelihoods [S, B] of the rows there."""
    size = max(1, _CHUNK_NUMBERS // record.n_draws)
    for start in range(0, len(positions), size):
        chunk = positions[start : start + size]
        yield chunk, record.reduce(rows.take(chunk), lambda _, values: (values.T,))[0].T


def _log_correction(record: Record) -> Array:
    """log p(theta, y) - log q(theta) for draws from an approximation q, and 0 for draws from the posterior."""
    stats, rows = record.draws.stats, record.rows
    if "log_prior_ratio" not in stats:
        return 0.0
    totals = stats["total_log_likelihood"].ravel()
    if np.isnan(totals).any():
        chunks = _log_likelihoods(record, rows, np.flatnonzero(rows.weight))
        totals = sum(values @ rows.weight[positions] for positions, values in chunks)
    return totals + stats["log_prior_ratio"].ravel()


def why_unreliable(record: Record, loo: Elpd) -> str:
    """The end of the sentence "LOO is unreliable ...", and a remedy."""
    where = f"for {len(loo.doubtful):,} {record.noun}(s) with Pareto k above {loo.good_k:.2g}"
    return f"{where}, at index {listing(loo.index[loo.doubtful])}. {_remedy(record, loo)}"


def _remedy(record: Record, loo: Elpd) -> str:
    if np.max(np.asarray(loo.pareto_k)[loo.doubtful]) <= GOOD_K:
        return f"Fit again with {DRAWS_FOR_GOOD_K:,} draws or more, which raise that limit to {GOOD_K}."
    if record.full_data or record.stacked:  # neither can be refitted
        return "They may be outliers. Look at them, or judge the models on data that you have held out."
    if record.draws.pareto_k > GOOD_K:
        return 'The approximation is too rough to correct. Use bm.compare(fits, "kfold"), or engine="nuts".'
    if len(loo.doubtful) > refits.MAX_REFITS:
        return 'They are too many to refit one by one. Use bm.compare(fits, "kfold").'
    return 'Pass refit=True to loo or bm.compare to leave them out exactly, or use bm.compare(fits, "kfold").'


def waic(record: Record, subsample: int | None = None) -> Elpd:
    record.require_posterior("WAIC", "Use bic, aic or icl")
    record.require_independent_rows("WAIC")
    if record.stacked:
        raise ModelError("WAIC needs draws from the posterior, and stacked chains are not that. Use loo().")
    sample = subsampling.choose(record, subsample)
    rows = sample or record.counted
    elpd_i, p_i = record.reduce(rows, lambda _, values: waic_terms(values), "WAIC")
    result = Elpd("waic", rows.index, elpd_i, p_i, rows.weight)
    return result if sample is None else subsampling.expand(record, sample, result)


def log_likelihood(record: Record) -> float:
    """The mean over the draws that were scored on all rows, of which EM has one."""
    totals = record.draws.stats["total_log_likelihood"]
    scored = totals[~np.isnan(totals)]
    return float(scored.mean()) if scored.size else np.nan


def penalised(record: Record, criterion: str) -> float:
    """The value of "aic", "bic" or "icl"."""
    if record.engine.has_posterior:
        raise _NotForThisEngine('aic, bic and icl are for fits by engine="em". Use loo() or waic() for this one.')
    weight = record.counted.weight
    cost_of_parameter = 2.0 if criterion == "aic" else float(np.log(weight.sum()))
    value = -2 * log_likelihood(record) + cost_of_parameter * record.draws.target.n_free
    if criterion == "icl":
        (entropies,) = record.reduce(record.rows, lambda responsibilities, _: (entropy(responsibilities[0], 0),))
        value += 2 * total(entropies, weight)
    return value


def penalised_by_row(record: Record, criterion: str) -> Elpd:
    """Minus half of "aic", "bic" or "icl", shared out over the rows so that differences have standard errors."""
    value, weight = penalised(record, criterion), record.counted.weight
    terms, entropies = record.reduce(
        record.rows, lambda responsibilities, values: (values[0], entropy(responsibilities[0], 0))
    )
    terms = terms - entropies if criterion == "icl" else terms
    penalty = total(terms, weight) + value / 2
    n_free = np.full(len(weight), record.draws.target.n_free / weight.sum())
    return Elpd(criterion, record.rows.index, terms - penalty / weight.sum(), n_free, weight)
