"""`bm.cluster`: screen many models by EM, fit the one that is preferred, and join its components into clusters."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from jax.sharding import Mesh

from bayesmix import backends
from bayesmix.data.loading import loaded
from bayesmix.data.survey import Survey
from bayesmix.engines.base import Engine
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Guess
from bayesmix.engines.nuts.engine import MAX_PRACTICAL_SIZE
from bayesmix.errors import DataError, require_count
from bayesmix.findings import Finding, Kind, SetOption, Severity
from bayesmix.findings.remedies import BY_NUTS, BY_SVI
from bayesmix.fitting.arguments import as_engine
from bayesmix.fitting.intake import Annotations, Bound
from bayesmix.fitting.pipeline import bind, run
from bayesmix.fitting.screening import account, finalists, stages
from bayesmix.fitting.screening.candidates import Candidate
from bayesmix.fitting.screening.preparation import prepare, read_families, read_k
from bayesmix.fitting.screening.trials import Screener
from bayesmix.fitting.screening.wary import HardToSampleError, Wary
from bayesmix.fitting.selection import warn_of_choice
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.weights import Weights
from bayesmix.models.specs import code
from bayesmix.record.record import Record
from bayesmix.result.fit import Fit
from bayesmix.result.selection import Search
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.progress import JobProgress
from bayesmix.summaries.classes.clusters import merge
from bayesmix.text import either, listing

_MAX_FINALISTS = 3
_MAX_TRAIT_WORK = (
    2e6  # distinct rows x parameters x nodes. Classes and a trait lie on a ridge, which NUTS follows slowly
)


def cluster(
    data: Any,
    k: int | Iterable[int] | None = None,
    engine: str | Engine | None = None,
    *,
    families: Any = None,
    seed: int = 0,
    weights: Weights | None = None,
    sample_weight: Any = None,
    labels: Any = None,
    groups: str | None = None,
    survey: Survey | None = None,
    progress: bool = True,
    mesh: Mesh | None = None,
    precision: str = "float64",
    backend: str = "auto",
) -> Search:
    """Cluster a table, choosing the family, the form of the covariances and the number of components.

    The models that suit the columns are screened by EM. Of those that BIC can't tell apart, the simplest that predicts
    about as well as any is sampled, and the next only if the checks reject it. Its components are then joined where no
    valley of density parts them. One cluster is a possible answer.

    Parameters
    ----------
    data : table
        As in `bm.fit`. Every column is clustered on, but for those that `weights`, `groups` or `survey` name.
    k : int or iterable of int, optional
        The numbers of components that may be tried. By default the search goes on while the data asks for more.
    engine : str or engine, optional
        For the chosen model. With "em" there is no posterior.
    families : list of family or Columns, optional
        Your own, which join those that suit the columns. Each must describe all the columns. One with `errors`, or
        that is `Truncated`, `Binned` or `Censored`, says how the data was recorded, so all that are tried share that.
    seed : int, default 0
        For the chosen model's fit. The screening is the same for every seed.
    weights : Dirichlet, StickBreaking or Gated, optional
        As in `bm.Mixture`.
    sample_weight, labels, groups, survey, progress, mesh, precision, backend
        As in `bm.fit`.

    Returns
    -------
    Selection
        `clusters` is the answer and `best` the fit behind it. `reason` says why, and `table` holds all that was tried.

    Examples
    --------
    >>> found = bm.cluster(bm.datasets.faithful()["waiting"], progress=False)
    >>> found.clusters.n_clusters, found.best.diagnostics.ok
    (2, True)
    """
    ks, own_families = read_k(k), read_families(families)
    require_count("seed", seed, 0)
    placement = Placement.of(mesh, precision)
    as_engine(engine, Mixture(1, weights=weights))  # bad options are refused before the search
    backends.preferred(backend)
    data = loaded(data, "Pass a random sample of the rows to bm.cluster, and fit its choice to all with bm.fit.")
    given = Annotations(sample_weight, labels, groups, survey)
    screener, ks = prepare(data, given, weights, own_families, ks, backend)

    def bound_of(candidate: Candidate) -> Bound:
        model = screener.model(candidate)
        wary = engine is None and screener.can_do_without_nuts()
        bound = bind(model, data, given, Wary() if wary else as_engine(engine, model), placement, bar, backend)
        if engine is None and _too_costly(bound):
            bound = replace(bound, engine=EM())
        return _from_screening(bound, screener, candidate)

    with JobProgress(progress) as bar:
        stages.screen(screener, ks, bar)
        _require_sound(screener)
        records, chosen, bound = _fit_finalists(screener, bound_of, seed, bar)
    if engine is None and not bound.engine.has_posterior:
        records[chosen] = records[chosen].with_findings([_without_posterior(bound)])
    if chosen.k == ks[-1] > ks[0]:
        records[chosen] = records[chosen].with_findings([_at_the_top(screener, chosen)])
    warn_of_choice(records[chosen], bound.findings)

    tried, clusters = account.table(screener, records, chosen), merge(records[chosen])
    fits = {screener.name(one): Fit(records[one]) for one in dict.fromkeys([chosen, *records])}
    options = {"k": None if k is None else ks, "engine": engine, "families": families and list(own_families)}
    call = _call(options | {"seed": seed, "weights": weights, "groups": groups, "survey": survey}, given)
    return Search(
        tried, fits, fits[screener.name(chosen)], account.reason(screener, tried, clusters, len(ks) > 1), call
    )


def _too_costly(bound: Bound) -> str:
    """Why the model is not sampled unasked, if it isn't."""
    target, nodes = bound.binding.target, max(part.n_nodes for part in bound.binding.parts)
    if target.size > MAX_PRACTICAL_SIZE and not target.conjugate:
        return f"with {target.size:,} parameters NUTS would take many minutes and gigabytes"
    if nodes > 1 and len(bound.rows.distinct) * target.size * nodes > _MAX_TRAIT_WORK:
        return f"with a trait in {len(bound.rows):,} rows NUTS would take minutes"
    return ""


def _without_posterior(bound: Bound) -> Finding:
    text = (
        f"Fitted by EM, so there is no posterior: {_too_costly(bound)}. Pass {BY_NUTS.text} to insist, or "
        f"{BY_SVI.text} for an approximation."
    )
    return Finding(Kind.ENGINE, text, severity=Severity.NOTE)


def _from_screening(bound: Bound, screener: Screener, candidate: Candidate) -> Bound:
    """With the screening's partition as one of the starts, so that the fit is no worse than what was compared."""
    if bound.full_data:
        return bound
    rows = bound.rows if screener.sample is None else bound.rows.take(screener.sample)
    labels = screener.trials[candidate].solution.responsibilities.argmax(0).astype(np.int32)
    return replace(bound, feed=replace(bound.feed, guess=Guess(replace(rows, label=labels).positive)))


def _fit_finalists(
    screener: Screener, bound_of: Callable[[Candidate], Bound], seed: int, bar: Progress
) -> tuple[dict[Candidate, Record], Candidate, Bound]:
    """Fit the preferred model, and the next for as long as one is close and the checks reject them.

    A fault of the data is the same under every model, and rejects none. If all are rejected, the first stands.
    """
    records: dict[Candidate, Record] = {}
    bound: dict[Candidate, Bound] = {}

    while len(records) < _MAX_FINALISTS and (candidate := finalists.preferred(screener, records)):
        if records and not finalists.is_close(screener, candidate, next(iter(records))):
            break
        bound[candidate] = own = bound_of(candidate)
        try:
            records[candidate] = run(own, seed, bar)
        except HardToSampleError:
            screener.give_up_on(candidate)
            continue
        if all(problem in own.findings for problem in records[candidate].diagnostics.problems):
            return records, candidate, own
    first = next(iter(records))
    return records, first, bound[first]


def _at_the_top(screener: Screener, chosen: Candidate) -> Finding:
    """A look beyond the range shows whether it mattered."""
    text = f"The choice has {chosen.k} components, which is the most that k allows."
    if (better := stages.better_beyond(screener, chosen)) is None:
        return Finding(Kind.LIMIT, f"{text} A few more do no better.", severity=Severity.NOTE)
    k, gain = better
    advice = f"{either('Leave k out', 'Leave -k out')}, and the search goes on while the data asks for more."
    text = f"{text} With {k} its BIC is {gain:,.0f} lower, so some of its components hold several groups. {advice}"
    return Finding(Kind.LIMIT, text, SetOption("k", None), figures={"n_components": k, "gain": gain})


def _call(options: dict[str, Any], given: Annotations) -> str:
    def written(value: Any) -> str:
        is_range = isinstance(value, list) and isinstance(value[0], int) and value[-1] - value[0] < len(value)
        return str(range(value[0], value[-1] + 1)) if is_range else code(value)

    arguments = [f"{name}={written(value)}" for name, value in options.items() if value not in (None, [], ())]
    arguments += [f"{name}={name}" for name in ("sample_weight", "labels") if getattr(given, name) is not None]
    return f"bm.cluster(data, {', '.join(arguments)})"


def _require_sound(screener: Screener) -> None:
    """Refuse a table that no model suits, and a family of the user's that could not be tried at all."""
    for place in range(len(screener.menu.given)):
        own = [trial for candidate, trial in screener.trials.items() if candidate.given == place]
        if errors := [trial.error for trial in own if trial.error] * all(trial.error for trial in own):
            raise errors[0]
    if screener.ranking():
        return
    trials = screener.trials.values()
    if all(trial.error for trial in trials):
        raise next(trial.error for trial in trials if trial.error)
    faults = listing(dict.fromkeys(trial.fault for trial in trials))
    raise DataError(f"Every model that was tried had a fault: {faults}. Let k start lower, or add rows or columns.")
