"""How well a fit predicts new rows: LOO, WAIC, and the penalised likelihoods of EM."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from bayesmix.analysis import penalties
from bayesmix.analysis.assignments import entropy
from bayesmix.analysis.criteria import Elpd, loo_terms, total, waic_terms
from bayesmix.analysis.stacking import stacked_loo_terms
from bayesmix.data.links import UNIT, Units
from bayesmix.data.rows import Rows
from bayesmix.engines.feed import Feed
from bayesmix.engines.importance import good_k
from bayesmix.errors import ModelError
from bayesmix.findings import thresholds
from bayesmix.findings.remedies import BY_EM, BY_NUTS
from bayesmix.record.record import Record, cached
from bayesmix.record.uncertainty import unconstrained
from bayesmix.resampling import cross_validation
from bayesmix.resampling.refit import maximised
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.progress import JobProgress
from bayesmix.summaries.criteria import subsampling
from bayesmix.text import KFOLD, either, row_listing

PENALISED = "bic", "aic", "icl"
_CHUNK_NUMBERS = 4_000_000  # 32 MB


class _NotForThisFit(ModelError, AttributeError):
    """Also an AttributeError, so that `hasattr` and tab completion work."""


def loo(record: Record, subsample: int | None = None, seed: int = 0) -> Elpd:
    """PSIS-LOO, of a subsample if one is asked for or the table is large."""
    _require_draws(record, "LOO")
    rows = subsampling.choose(record, subsample, seed)
    return _loo_of_all(record) if rows is None else subsampling.expand(record, rows, _loo_of(record, rows, 0.0))


def refitted_loo(record: Record, progress: JobProgress) -> Elpd:
    """PSIS-LOO of all rows, with an exact value for each doubtful one."""
    if "refitted_loo" not in record.cache:
        cross_validation.require_all_rows(record)
        _require_draws(record, "LOO")
        record.cache["refitted_loo"] = cross_validation.mend_loo(record, _loo_of_all(record), progress)
    return cast(Elpd, record.cache["refitted_loo"])


def _require_draws(record: Record, what: str) -> None:
    record.require_posterior(what, "Use bic, aic or icl")
    record.require_independent_rows(what)
    record.require_units(what)


@cached
def _loo_of_all(record: Record) -> Elpd:
    return _loo_of(record, record.counted.units, _log_correction(record))


def _loo_of(record: Record, rows: Rows, log_correction: Array | float) -> Elpd:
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


def _log_correction(record: Record) -> Array | float:
    """log p(theta, y) - log q(theta) for draws from an approximation q, and 0 for draws from the posterior."""
    stats = record.draws.stats
    return total_log_likelihoods(record) + stats["log_prior_ratio"].ravel() if "log_prior_ratio" in stats else 0.0


def total_log_likelihoods(record: Record) -> Array:
    """[S], also for the draws that SVI left unscored."""
    totals = record.draws.stats["total_log_likelihood"].ravel()
    if not np.isnan(totals).any():
        return totals
    with record.computing():
        return Feed(record.rows.distinct).log_likelihoods(record.draws.target, record.draws.flat, None, Progress(False))


def why_unreliable(record: Record, loo: Elpd) -> str:
    """The end of the sentence "LOO is unreliable ...", and a remedy."""
    where = f"for {len(loo.doubtful):,} {record.binding.unit_noun}(s) with Pareto k above {loo.good_k:.2g}"
    return f"{where}, at index {row_listing(loo.index[loo.doubtful])}. {_remedy(record, loo)}"


def _remedy(record: Record, loo: Elpd) -> str:
    limit, n_draws = thresholds.MAX_PARETO_K, thresholds.DRAWS_FOR_MAX_PARETO_K
    if np.max(np.asarray(loo.pareto_k)[loo.doubtful]) <= limit:
        return f"Fit again with {n_draws:,} draws or more, which raise that limit to {limit}."
    if record.full_data or record.stacked:  # neither can be refitted
        return "They may be outliers. Look at them, or judge the models on data that you have held out."
    if record.draws.pareto_k > limit:
        return f"The approximation is too rough to correct. Use {KFOLD}, or {BY_NUTS.text}."
    if len(loo.doubtful) > cross_validation.MAX_REFITS:
        return f"They are too many to refit one by one. Use {KFOLD}."
    return f"{either('Pass refit=True to loo or bm.compare to leave them out exactly, or use', 'Use')} {KFOLD}."


def waic(record: Record, subsample: int | None = None, seed: int = 0) -> Elpd:
    _require_draws(record, "WAIC")
    if record.stacked:
        raise ModelError("WAIC needs draws from the posterior, and stacked chains are not that. Use loo().")
    sample = subsampling.choose(record, subsample, seed)
    rows = sample or record.counted.units
    elpd_i, p_i = record.reduce(rows, lambda _, values: waic_terms(values), "WAIC")
    result = Elpd("waic", rows.index, elpd_i, p_i, rows.weight)
    return result if sample is None else subsampling.expand(record, sample, result)


def log_likelihood(record: Record) -> float:
    """The mean over the draws that were scored on all rows, of which EM has one."""
    totals = record.draws.stats["total_log_likelihood"]
    scored = totals[~np.isnan(totals)]
    return float(scored.mean()) if scored.size else np.nan


@cached
def design_effect(record: Record) -> float:
    """That of a fit by EM, or 1 without a survey."""
    if record.design is None:
        return 1.0
    with record.computing():
        (u,) = unconstrained(record.draws.target, record.draws.flat)
        return penalties.design_effect(record.draws.target, u, record.rows, record.design)


def of_fit(record: Record, criterion: str) -> float:
    """`penalised` as a fit gives it. Beside a posterior, it is that of the same model fitted by EM."""
    if record.engine.has_posterior:
        if record.unknown_k or record.full_data:
            raise _NotForThisFit(
                f"{criterion} needs a fixed K and all rows in memory, or {BY_EM.text}. Use loo() or waic()."
            )
        return penalised(record if record.draws.target.row_latents else maximised(record), criterion)
    unadjusted = record.sampling and not record.sampling.adjusted_criteria  # a saved fit keeps the value that it had
    return penalised(replace(record, sampling=None) if unadjusted else record, criterion)


def penalised(record: Record, criterion: str) -> float:
    """The value of "aic", "bic", "abic" or "icl" for a fit by EM."""
    weight, n_free = record.counted.weight, record.draws.target.n_free
    if record.draws.target.row_latents or (criterion == "icl" and record.draws.target.coupled):
        record.binding.require_scores(criterion.upper())
    doubt = total(entropy(record.probabilities(), 1), weight) if criterion == "icl" else 0.0
    return penalties.criterion(
        criterion, log_likelihood(record), n_free, record.counted.sampled.weight.sum(), design_effect(record), doubt
    )


def penalised_by_row(record: Record, criterion: str) -> Elpd:
    """Minus half of "aic", "bic" or "icl", shared out over the rows so that differences have standard errors."""
    record.binding.require_scores("A ranking with standard errors")
    value, rows = penalised(record, criterion), record.counted.sampled
    terms, entropies = record.reduce(
        rows, lambda responsibilities, values: (values[0], entropy(responsibilities[0], 0))
    )
    if isinstance(rows, Units):
        entropies = np.bincount(record.rows.fields[UNIT], entropy(record.probabilities(), 1))
    terms, weight = terms - entropies if criterion == "icl" else terms, rows.weight
    penalty = total(terms, weight) + value / 2
    n_free = np.full(len(weight), record.draws.target.n_free * design_effect(record) / weight.sum())
    return Elpd(criterion, rows.index, terms - penalty / weight.sum(), n_free, weight)
