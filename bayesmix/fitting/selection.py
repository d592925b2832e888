"""`bm.select`: fit several models, and recommend the simplest that predicts about as well as any."""

from collections.abc import Collection, Container, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from bayesmix import backends
from bayesmix.analysis.criteria import Elpd
from bayesmix.data.survey import Survey
from bayesmix.engines.base import BUDGET, SCORING_BUDGET, Engine
from bayesmix.engines.mixing import measure_mixing
from bayesmix.errors import ModelError, require_count, warn
from bayesmix.findings import Finding, Kind
from bayesmix.fitting.arguments import as_engine, require_model
from bayesmix.fitting.intake import Annotations, Bound
from bayesmix.fitting.pipeline import bind, run, warn_before_fit
from bayesmix.fitting.ranking import about_as_good, caution, choose_criterion, leaves_out, rank, score
from bayesmix.fitting.same_data import require_same_data
from bayesmix.models.mixture.unknown import read_k_prior
from bayesmix.models.specs import Model, code
from bayesmix.record.record import Record
from bayesmix.result.fit import Fit
from bayesmix.result.selection import Selection
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.progress import JobProgress
from bayesmix.runtime.tasks import map_tasks
from bayesmix.summaries.criteria.criteria import PENALISED

_MIN_ROWS = 2.5  # in a component. Fewer are outliers, and not a class
_SMALL_WORK = 1e6  # rows x parameters


def select(
    models: Iterable[Model] | Mapping[Any, Model],
    data: Any,
    engine: str | Engine | None = None,
    *,
    criterion: str | None = None,
    k_prior: Any = None,
    seed: int = 0,
    sample_weight: Any = None,
    labels: Any = None,
    groups: str | None = None,
    survey: Survey | None = None,
    progress: bool = True,
    mesh: Mesh | None = None,
    precision: str = "float64",
    backend: str = "auto",
) -> Selection:
    """Fit several models, and recommend the one with fewest parameters within max(4, 2 dse) of the best elpd.

    Some models will have too many components. Their chains run only as long as a score needs, and only findings
    about the recommended fit are warned of. The table shows the rest.

    Parameters
    ----------
    models : list or dict
        A dict names them. Mixtures in a list are named by K, if no two share it.
    criterion : str, optional
        As in `bm.compare`. BIC, AIC and ICL charge for parameters already, so the lowest wins. Under "evidence" the
        most probable model wins, and the table has each one's `probability`.
    k_prior : list or NumPyro distribution, optional
        Under "evidence", the prior on K, as in `Mixture`. By default all models are equally likely.
    data, engine, seed, sample_weight, labels, groups, survey, progress, mesh, precision, backend
        As in `bm.fit`.

    Returns
    -------
    Selection
        The ranking, every fit, and the recommended one.

    Examples
    --------
    >>> models = [bm.Mixture(k) for k in (1, 2, 3)]
    >>> bm.select(models, bm.datasets.faithful(), "em", progress=False).best.model
    Mixture(2)
    """
    given, placement = Annotations(sample_weight, labels, groups, survey), Placement.of(mesh, precision)
    named = _name(models)
    prior = None if k_prior is None else _model_prior(named, k_prior, criterion)
    require_count("seed", seed, 0)
    engines = {name: as_engine(engine, model) for name, model in named.items()}
    with JobProgress(progress) as bar:
        # All at once, so that bad input is refused before any long fit.
        bound = {
            name: bind(model, data, given, engines[name], placement, bar, backend) for name, model in named.items()
        }
        criterion = choose_criterion(criterion, bound.values())
        require_same_data(bound, leaves_out(criterion))
        early = (finding for one in bound.values() for finding in one.findings)
        ignored = {finding.text: finding for finding in early if finding.kind is Kind.IGNORED}
        warn_before_fit(ignored.values())  # they change the ranking, whichever model is recommended
        records, scores = _fit_and_score(bound, criterion, seed, bar, prior)
    table = rank(scores, records, prior)
    table = table.assign(**pd.DataFrame([health(records[name]) for name in table.index], table.index))
    table.attrs = {"criterion": criterion} | ({} if k_prior is None else {"k_prior": code(k_prior)})
    chosen, reason = _recommend(table, records, criterion)
    table["recommended"] = [name == chosen for name in table.index]
    best = records[chosen]
    warn_of_choice(best, bound[chosen].findings, ignored, caution(chosen, best, scores[chosen]))
    fits = {name: Fit(record) for name, record in records.items()}
    return Selection(table, fits, fits[chosen], reason)


def warn_of_choice(best: Record, early: Collection[Finding], told: Container[str] = (), of_score: str = "") -> None:
    """Of the findings that needed no fit, unless their texts were `told`, and then of the others at once."""
    warn_before_fit(finding for finding in early if finding.text not in told)
    problems = [finding for finding in best.diagnostics.problems if finding not in early]
    if texts := list(filter(None, [*(finding.text for finding in problems), of_score])):
        lead = f"Treat the recommended fit, {best.model!r}, with care."
        warn("\n".join([lead, *texts]), kinds=(finding.kind for finding in problems))


def _model_prior(named: Mapping[Hashable, Any], k_prior: Any, criterion: str | None) -> pd.Series:
    """Models that share a K share its prior probability."""
    sizes = pd.Series([getattr(model, "n_components", None) for model in named.values()], _index(named))
    if criterion != "evidence" or not all(isinstance(size, int) for size in sizes.tolist()):
        raise ModelError('k_prior is for criterion="evidence", among mixtures that each have a fixed K.')
    odds = read_k_prior(k_prior, None if np.ndim(k_prior) else int(sizes.max()))
    if len(odds) < sizes.max():
        raise ModelError(f"k_prior has {len(odds)} entries, and needs one for each K up to {sizes.max()}.")
    return odds[sizes - 1] / sizes.map(sizes.value_counts())


def _index(names: Iterable[Hashable]) -> pd.Index:
    return pd.Index(list(names), tupleize_cols=False)


def _fit_and_score(
    bound: Mapping[Hashable, Bound],
    criterion: str,
    seed: int,
    bar: JobProgress,
    prior: pd.Series | None,
) -> tuple[dict[Hashable, Record], dict[Hashable, Elpd]]:
    """Every model gets the budget for a score. The recommended one then gets a full one, if it can use it."""

    def attempt(name: Hashable, progress: JobProgress, budget: float) -> tuple[Record, Elpd]:
        record = run(bound[name], seed, progress, budget=budget)
        progress.stage(criterion.upper())
        return record, score(name, record, criterion, progress, seed=seed)

    def attempt_quietly(name: Hashable) -> tuple[Record, Elpd]:
        record, elpd = attempt(name, JobProgress(False), SCORING_BUDGET)
        bar.advance()
        return record.with_progress(bar.show), elpd

    if len(bound) > 1 and all(map(_is_small, bound.values())):
        bar.stage(f"Fitting {len(bound)} models", len(bound))
        largest_first = sorted(bound, key=lambda name: -bound[name].binding.target.size)
        found = dict(zip(largest_first, map_tasks(attempt_quietly, largest_first), strict=True))
    else:
        found = {}
        for number, name in enumerate(bound):
            bar.job = f"Model {number + 1} of {len(bound)}" if len(bound) > 1 else ""
            found[name] = attempt(name, bar, SCORING_BUDGET if len(bound) > 1 else BUDGET)
    records, scores = {name: found[name][0] for name in bound}, {name: found[name][1] for name in bound}
    while records[chosen := _choose(rank(scores, records, prior), records, criterion)].draws.cut_short:
        bar.job = f"Model {chosen!r}, in full"
        records[chosen], scores[chosen] = attempt(chosen, bar, BUDGET)
    return records, scores


def _is_small(bound: Bound) -> bool:
    """Whether much of the fit is Python on one core, so that several side by side finish sooner."""
    native = backends.preferred(bound.requested_backend).name == "native"
    return native and bound.feed.plain and bound.feed.n_rows * bound.binding.target.size < _SMALL_WORK


def _name(models: Any) -> dict[Hashable, Any]:
    listed = list(models.values() if isinstance(models, Mapping) else models) if isinstance(models, Iterable) else []
    if not listed:
        raise ModelError("select takes a list or dict of models, such as [bm.Mixture(k) for k in range(1, 6)].")
    for model in listed:
        require_model(model)
    if isinstance(models, Mapping):
        return dict(models)
    sizes = [getattr(model, "n_components", None) for model in listed]
    if all(isinstance(size, int) for size in sizes) and len(set(sizes)) == len(sizes):
        return dict(zip(sizes, listed, strict=True))
    names = [repr(model) for model in listed]
    return {f"{name} #{n + 1}" if names.count(name) > 1 else name: listed[n] for n, name in enumerate(names)}


def health(record: Record) -> dict[str, Any]:
    """Spare components wander, which spoils `max_rhat`. `loglik_rhat` ignores labels, and so speaks for the elpd."""
    found, draws = record.diagnostics, record.unconditional.draws
    row: dict[str, Any] = {"n_parameters": draws.target.n_free}
    if record.engine.has_chains:
        label_free = measure_mixing({"": draws.stats["total_log_likelihood"]}, draws.shape)
        row |= {"loglik_rhat": label_free.max_rhat, "max_rhat": found.max_rhat, "min_ess": found.min_ess}
    return row | {"problems": ", ".join(dict.fromkeys(problem.kind for problem in found.problems))}


def _spikes_on_a_weight(record: Record) -> bool:
    """Whether a component has collapsed onto a row or two of a survey, whose weights then buy any likelihood."""
    if record.design is None or not record.diagnostics.has(Kind.COLLAPSED):
        return False
    return bool(record.probabilities()[record.rows.weight > 0].sum(0).min() < _MIN_ROWS)


def _choose(table: pd.DataFrame, records: Mapping[Any, Record], criterion: str) -> Any:
    if criterion == "evidence":
        return table.index.tolist()[table["probability"].argmax()]
    if criterion in PENALISED:
        names = table.index.tolist()
        return next((name for name in names if not _spikes_on_a_weight(records[name])), names[0])
    return min(about_as_good(table).index.tolist(), key=lambda name: records[name].unconditional.draws.target.n_free)


def _recommend(table: pd.DataFrame, records: Mapping[Any, Record], criterion: str) -> tuple[Any, str]:
    top, chosen = table.index.tolist()[0], _choose(table, records, criterion)

    def called(key: Any) -> str:
        return key if isinstance(key, str) else repr(records[key].model)

    reason = f"Recommended: {called(chosen)}, "
    if criterion == "evidence":
        reason += (
            f"with a posterior probability of {table['probability'].max():.2f}. That depends on the priors far more "
            "than LOO does."
        )
    elif chosen == top:
        reason += f"the best by {criterion.upper()}."
    elif criterion in PENALISED:
        reason += f"the best by {criterion.upper()} of those in which no component has collapsed onto a row or two."
    else:
        reason += f"the simplest within max(4, 2 dse) of the best by {criterion.upper()}, {called(top)}."
    sizes = table["n_parameters"]
    if sizes.min() < sizes[chosen] == sizes.max() and not records[chosen].unknown_k:
        reason += " It is the largest model tried, so a larger one may do better."
    return chosen, reason
