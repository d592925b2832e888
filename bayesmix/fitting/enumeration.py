"""The table from which a latent class analysis chooses its number of classes."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmix import backends
from bayesmix.analysis.scoring import as_sampled
from bayesmix.data.rows import UNLABELLED
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Feed
from bayesmix.engines.run import run_engine
from bayesmix.engines.starts import Settings, search
from bayesmix.engines.starts.growing import grow
from bayesmix.errors import ModelError
from bayesmix.models.mixture.spec import Mixture
from bayesmix.result import criteria
from bayesmix.result.classification import mean_responsibilities, relative_entropy
from bayesmix.result.record import Record
from bayesmix.result.replicates import MAX_ITERATIONS, TOLERANCE, Replicator, counts_rows
from bayesmix.runtime import Progress
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks

_THOROUGH_STARTS = 8
_NEAR = 0.5  # of the observed ratio
_PLAINLY_ACCEPTED = 0.15  # a p-value that a better search would only raise


def enumeration(records: Mapping[Hashable, Record], elpd: Mapping[Hashable, float], bootstrap: int) -> pd.DataFrame:
    """The result of `Selection.enumeration`."""
    if len({_apart_from_k(record) for record in records.values()}) == 1:
        records = dict(sorted(records.items(), key=lambda item: item[1].n_components))
    smaller = _with_one_fewer(records) if bootstrap else {}
    with Progress(any(record.show_progress for record in records.values())) as progress:
        maximised = {name: _maximised(record, progress) for name, record in records.items()}
        index = pd.Index(list(records), name="model", tupleize_cols=False)
        table = pd.DataFrame([_line(records[name], maximised[name]) for name in records], index)
        if all(record.engine.has_posterior for record in records.values()):
            table["elpd"] = [elpd[name] for name in records]
        if bootstrap:
            progress.stage("Bootstrapping", len(smaller) * bootstrap)
            tests = {
                name: _test(maximised[null], maximised[name], bootstrap, progress) for name, null in smaller.items()
            }
            table["blrt_p"] = [tests.get(name, np.nan) for name in records]
    return table


def _apart_from_k(record: Record) -> str:
    model = record.model
    return repr((model.family, model.weights) if isinstance(model, Mixture) else model)


def _with_one_fewer(records: Mapping[Hashable, Record]) -> dict[Hashable, Hashable]:
    """For each model that has one, the name of the same model with one component fewer."""
    for record in records.values():
        if not counts_rows(record) or (record.rows.label != UNLABELLED).any():
            raise ModelError(
                "The bootstrap test draws independent rows of unknown class, so it has no meaning with a survey, "
                "fractional weights, known labels or rows read in batches. Leave bootstrap out, and choose by BIC."
            )
    names = {(_apart_from_k(r), r.n_components): name for name, r in records.items() if not r.unknown_k}
    pairs = {name: names[kind, k - 1] for (kind, k), name in names.items() if (kind, k - 1) in names}
    if not pairs:
        raise ModelError(
            "The bootstrap test compares a model with the same one with one component fewer, and no two are so. "
            "Select among models such as [bm.Mixture(k, family) for k in range(1, 6)]."
        )
    return pairs


def _maximised(record: Record, progress: Progress) -> Record:
    """The record of the same model at its maximum likelihood, which is what AIC and BIC are defined at."""
    if isinstance(record.engine, EM) and not record.engine.map:
        return record
    feed, backend = Feed(record.rows.distinct), backends.preferred(record.backend)
    draws = run_engine(EM(), record.binding.target, feed, record.seed, backend, progress).draws
    return replace(record, engine=EM(), draws=draws, permutation=as_sampled(draws).permutation, all_draws=None)


def _line(record: Record, maximised: Record) -> dict[str, Any]:
    weight, n_free = record.counted.weight, record.draws.target.n_free
    probabilities, log_likelihood = mean_responsibilities(record), criteria.log_likelihood(maximised)
    return {
        "n_components": record.n_components,
        "log_likelihood": log_likelihood,
        "n_parameters": n_free,
        "aic": criteria.penalised(maximised, "aic"),
        "bic": criteria.penalised(maximised, "bic"),
        "abic": -2 * log_likelihood + n_free * np.log((weight.sum() + 2) / 24),  # Sclove (1987)
        "icl": criteria.penalised(maximised, "icl"),
        "entropy": relative_entropy(probabilities, weight),
        "smallest": np.average(probabilities, 0, weight).min(),
        "replicated": maximised.draws.optima[0].starts,
    }


def _test(null: Record, alternative: Record, bootstrap: int, progress: Progress) -> float:
    """The p-value of the likelihood ratio, among those of tables drawn from the smaller model (McLachlan 1987).

    A simulated table gets a quick search, which may stop short and so tilt the test against the smaller model. Where
    that could change the verdict, it gets a thorough one too.
    """
    target = alternative.draws.target
    observed = criteria.log_likelihood(alternative) - criteria.log_likelihood(null)

    def ratio(number: int, thorough: bool = False) -> float:
        rng = generator(null.seed, Purpose.BOOTSTRAP, null.n_components, number)
        rows = replicator.draw(rng).distinct
        density, optimum = replicator.refit(rows)
        if thorough:
            feed, settings = Feed(rows), Settings(0.0, _THOROUGH_STARTS, tol=TOLERANCE / 10)
            larger = search(feed, feed.density(target), number, Progress(False), settings).optima[0].log_likelihood
        else:
            labels = density.responsibilities(optimum.u)[0].argmax(0)
            larger = grow(target, rows, labels, rng, MAX_ITERATIONS, TOLERANCE)
        progress.advance()
        return max(larger - optimum.log_likelihood, 0.0)

    with backends.using(backends.preferred(null.backend)):
        replicator = Replicator.of(null)
        ratios = np.array([ratio(0), *map_tasks(ratio, range(1, bootstrap))])
        short = ratios < observed
        if short.mean() > 1 - _PLAINLY_ACCEPTED and len(near := np.flatnonzero(short & (ratios > _NEAR * observed))):
            progress.extend(len(near))
            short[near] = np.array(map_tasks(partial(ratio, thorough=True), near.tolist())) < observed
    return float((1 + (~short).sum()) / (1 + bootstrap))
