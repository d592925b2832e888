"""The table from which a latent class analysis chooses its number of classes."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.rows import UNLABELLED
from bayesmix.engines.starts import Settings, search
from bayesmix.engines.starts.growing import grow
from bayesmix.errors import ModelError
from bayesmix.models.mixture.spec import Mixture
from bayesmix.record.record import Record
from bayesmix.resampling.bootstrap import MAX_ITERATIONS, TOLERANCE, Bootstrap
from bayesmix.resampling.refit import Refit, maximised, refitting
from bayesmix.runtime import Progress
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks
from bayesmix.summaries.classes.classification import relative_entropy
from bayesmix.summaries.criteria import criteria
from bayesmix.summaries.criteria.vuong import lo_mendell_rubin
from bayesmix.text import either, option

_THOROUGH_STARTS = 8  # half of a fit's least
_NEAR = 0.5  # of the observed ratio
_PLAINLY_ACCEPTED = 0.15  # a p-value that a better search would only raise


def enumeration(records: Mapping[Hashable, Record], elpd: Mapping[Hashable, float], bootstrap: int) -> pd.DataFrame:
    """The result of `Selection.enumeration`."""
    if len({_apart_from_k(record) for record in records.values()}) == 1:
        records = dict(sorted(records.items(), key=lambda item: item[1].n_components))
    smaller = _with_one_fewer(records)
    if bootstrap:
        _require_pairs(records, smaller)
    table = pd.DataFrame(map(_line, records.values()), pd.Index(list(records), name="model", tupleize_cols=False))
    if all(record.engine.has_posterior for record in records.values()):
        table["elpd"] = [elpd[name] for name in records]
    tests = {
        name: lo_mendell_rubin(maximised(records[null]), maximised(records[name])) for name, null in smaller.items()
    }
    table[["vlmr_p", "lmr_p"]] = [tests.get(name, (np.nan, np.nan)) for name in records]
    if bootstrap:
        with Progress(any(record.show_progress for record in records.values())) as progress:
            progress.stage("Bootstrapping", len(smaller) * bootstrap)
            simulated = {
                name: _test(maximised(records[null]), maximised(records[name]), bootstrap, progress)
                for name, null in smaller.items()
            }
        table["blrt_p"] = [simulated.get(name, np.nan) for name in records]
        bound = f"< {1 / (1 + bootstrap):.2g}"
        table["blrt"] = [
            "" if np.isnan(p) else bound if p <= 1 / (1 + bootstrap) else f"{p:.3f}" for p in table["blrt_p"]
        ]
    return table


def _apart_from_k(record: Record) -> str:
    model = record.model
    return repr((model.family, model.weights, model.by, model.varying) if isinstance(model, Mixture) else model)


def _with_one_fewer(records: Mapping[Hashable, Record]) -> dict[Hashable, Hashable]:
    """For each model that has one, the name of the same model with one component fewer."""
    names = {(_apart_from_k(r), r.n_components): name for name, r in records.items() if not r.unknown_k}
    return {name: names[kind, k - 1] for (kind, k), name in names.items() if (kind, k - 1) in names}


def _require_pairs(records: Mapping[Hashable, Record], pairs: Mapping[Hashable, Hashable]) -> None:
    for record in records.values():
        if not record.has_counts or (record.rows.label != UNLABELLED).any():
            raise ModelError(
                "The bootstrap test draws independent rows of unknown class, so it has no meaning with a survey, "
                f"fractional weights, known labels or rows read in batches. Leave {option('bootstrap')} out, and "
                f"choose by BIC."
            )
    if not pairs:
        raise ModelError(
            "The bootstrap test compares a model with the same one with one component fewer, and no two are so. "
            + either(
                "Select among models such as [bm.Mixture(k, family) for k in range(1, 6)].",
                "Give a range, such as -k 1-6.",
            )
        )


def _line(record: Record) -> dict[str, Any]:
    weight, probabilities, estimate = record.counted.weight, record.probabilities(), maximised(record)
    return {
        "n_components": record.n_components,
        "log_likelihood": criteria.log_likelihood(estimate),
        "n_parameters": record.draws.target.n_free,
        **{name: criteria.penalised(estimate, name) for name in ("aic", "bic", "abic", "icl")},
        "entropy": relative_entropy(probabilities, weight),
        "smallest": np.average(probabilities, 0, weight).min(),
        "replicated": estimate.draws.optima[0].starts,
        **({"design_effect": criteria.design_effect(estimate)} if record.design else {}),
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
        rows = resampler.draw(rng).distinct
        (density, optimum), feed = resampler.refit(rows), Refit(alternative, rows).feed
        if thorough:
            settings = Settings(0.0, _THOROUGH_STARTS, tol=TOLERANCE / 10)
            larger = search(feed, feed.density(target), number, Progress(False), settings).optima[0].log_likelihood
        else:
            labels = density.responsibilities(optimum.u)[0].argmax(0)
            larger = grow(feed.density(target), rows, labels, rng, MAX_ITERATIONS, TOLERANCE)
        progress.advance()
        return max(larger - optimum.log_likelihood, 0.0)

    with refitting(null):
        resampler = Bootstrap.of(null)
        ratios = np.array([ratio(0), *map_tasks(ratio, range(1, bootstrap))])
        short = ratios < observed
        if short.mean() > 1 - _PLAINLY_ACCEPTED and len(near := np.flatnonzero(short & (ratios > _NEAR * observed))):
            progress.extend(len(near))
            short[near] = np.array(map_tasks(partial(ratio, thorough=True), near.tolist())) < observed
    return float((1 + (~short).sum()) / (1 + bootstrap))
