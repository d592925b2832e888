"""`bm.cluster`: screen many models by BIC, sample the best few, and recommend one by LOO."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from bayesmix import backends
from bayesmix.data.align import Roster
from bayesmix.data.annotations import coded, known_labels, read_weights
from bayesmix.data.formulas.formula import parse
from bayesmix.data.groups import Subjects
from bayesmix.data.loading import loaded
from bayesmix.data.schema import require_columns
from bayesmix.data.screen.visits import per_subject
from bayesmix.data.survey import Sampling, Survey
from bayesmix.data.table import as_table, has_index, row_index
from bayesmix.engines.base import Engine
from bayesmix.errors import DataError, ModelError, require_count
from bayesmix.findings import Kind
from bayesmix.fitting.arguments import as_engine
from bayesmix.fitting.design import without_design
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.screening import stages
from bayesmix.fitting.screening.candidates import Candidate, Menu
from bayesmix.fitting.screening.pilot import HardToSampleError, Piloted
from bayesmix.fitting.screening.trials import HARD, Screener
from bayesmix.fitting.selection import n_parameters, select_among
from bayesmix.models.mixture.spec import MAX_COMPONENTS, Mixture
from bayesmix.models.mixture.weights import Weights
from bayesmix.models.specs import code
from bayesmix.record.record import Record
from bayesmix.result.selection import Search, Selection
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.summaries.classes.separation import proposed_clusters
from bayesmix.text import either, listing, render

_SCREENED_CELLS, _MIN_SCREENED_ROWS, _MAX_SCREENED_ROWS = 200_000, 3000, 20_000  # each trial reads them all


def cluster(
    data: Any,
    k: int | Iterable[int] = range(1, 10),
    engine: str | Engine | None = None,
    *,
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

    The models that suit the columns are screened by EM and BIC. Up to three finalists are then sampled, and LOO
    recommends the simplest that predicts about as well as any. One cluster is a possible answer.

    Parameters
    ----------
    data : table
        As in `bm.fit`. Every column is clustered on, but for those that `weights`, `groups` or `survey` name.
    k : int or iterable of int, default 1 to 9
        The numbers of components that may be tried.
    engine : str or engine, optional
        For the finalists. With "em" they are ranked by BIC, and there is no posterior.
    weights : Dirichlet, StickBreaking or Gated, optional
        As in `bm.Mixture`.
    seed, sample_weight, labels, groups, survey, progress, mesh, precision, backend
        As in `bm.fit`.

    Returns
    -------
    Selection
        `best` is the recommended fit, `reason` says why, `fits` holds the finalists, and `table` all that was tried.

    Examples
    --------
    >>> found = bm.cluster(bm.datasets.faithful()["waiting"], k=range(1, 4), progress=False)
    >>> found.best.model.n_components, found.best.diagnostics.ok
    (2, True)
    """
    ks = _read_k(k)
    require_count("seed", seed, 0)
    placement = Placement.of(mesh, precision)
    as_engine(engine, Mixture(1, weights=weights))  # bad options are refused before the search
    backends.preferred(backend)
    data = loaded(data, "Pass a random sample of the rows to bm.cluster, and fit its choice to all with bm.fit.")
    given = Annotations(sample_weight, labels, groups, survey)
    screener, ks = _prepare(data, given, weights, ks, seed, backend)
    with Progress(progress) as bar:
        stages.screen(screener, ks, bar)
    _require_sound(screener)

    names = {candidate: f"K={candidate.k} {screener.menu.describe(candidate)}" for candidate in screener.trials}

    def among(finalists: list[Candidate], engine: str | Engine | None) -> Selection:
        models: dict[Any, Mixture] = {names[candidate]: screener.model(candidate) for candidate in finalists}
        return select_among(models, data, engine, None, seed, given, placement, progress, backend, _complexity)

    can_fall_back = engine is None and any(screener.trials[one].conjugate for one in screener.ranking())
    final = _piloted(screener, among) if can_fall_back else among(stages.finalists(screener), engine)
    tried = _table(screener, names, final.table)
    options = {"engine": engine, "seed": seed, "weights": weights, "groups": groups, "survey": survey}
    reason = _reason(tried, final, screener, ks, as_table(data).shape[0])
    return Search(tried, final.fits, final.best, reason, _call(ks, options, given))


def _piloted(screener: Screener, among: Callable[[list[Candidate], Engine], Selection]) -> Selection:
    """The selection among finalists that can be sampled."""
    while True:
        finalists = stages.finalists(screener)
        try:
            return among(finalists, Piloted())
        except HardToSampleError as error:
            suspects = [one for one in finalists if one.k == error.n_components and not screener.trials[one].conjugate]
            screener.give_up_on(suspects[0])


def _call(ks: list[int], options: dict[str, Any], given: Annotations) -> str:
    span = range(ks[0], ks[-1] + 1)
    arguments = [f"k={span if len(ks) == len(span) else ks}"]
    arguments += [f"{name}={code(value)}" for name, value in options.items() if value is not None]
    arguments += [f"{name}={name}" for name in ("sample_weight", "labels") if getattr(given, name) is not None]
    return f"bm.cluster(data, {', '.join(arguments)})"


def _complexity(record: Record) -> tuple[bool, int, int]:
    """A sound fit goes first. Slow mixing is no fault yet, since the chosen fit's chains may be lengthened."""
    faulty = any(problem.kind is not Kind.MIXING for problem in record.diagnostics.problems)
    return faulty, record.n_components, n_parameters(record)


def _read_k(k: Any) -> list[int]:
    ks = list(k) if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    if not ks:
        raise ModelError("k is empty. Give the numbers of components to try, such as k=range(1, 10).")
    for one in ks:
        require_count("Each k", one, most=MAX_COMPONENTS)
    return sorted(set(map(int, ks)))


def _prepare(
    data: Any, given: Annotations, weights: Weights | None, ks: list[int], seed: int, backend: str
) -> tuple[Screener, list[int]]:
    """The screener of all rows or of a sample, and the K that the known labels leave."""
    table = as_table(data)
    index = row_index(table)
    reserved = [name for formula in (weights.formulas if weights else {}).values() for name in parse(formula).columns]
    reserved += [given.groups] if isinstance(given.groups, str) else []
    if reserved:
        require_columns(table, reserved)
    sampling = None
    if (survey := given.survey) is not None:  # the screener keeps the design, so that it can take a sample of the rows
        whole, _, weighted = without_design(Mixture(1), table, survey, given.groups)
        sampling = Sampling.of(survey, whole, None if given.groups is None else Subjects.of(whole[given.groups]))
        given = given._replace(sample_weight=weighted / weighted[weighted > 0].mean(), survey=None)
        table = table.drop(columns=[name for name in survey.columns if name not in reserved])
    if len(set(reserved)) == table.shape[1]:
        raise DataError(f"The data has only {listing(reserved)}. Add the columns to cluster on.")
    if given.groups is not None:
        once = per_subject(table.drop(columns=reserved), Subjects.of(table[given.groups]))
        menu = Menu.of(table, reserved, len(index), once)
        return Screener(menu, table, given, weights, seed, backend, fewest=ks[0], sampling=sampling), ks
    roster = Roster(index, None, table if isinstance(table, pd.DataFrame) else None, has_index(data))
    weight = None if given.sample_weight is None else read_weights(given.sample_weight, roster)
    known = None if given.labels is None else known_labels(given.labels, roster)
    menu = Menu.of(table, reserved, len(index) if weight is None else weight.sum())
    ks = ks if known is None else [k for k in ks if k >= len(coded(known, ks[-1])[1])]
    size = int(np.clip(_SCREENED_CELLS // table.shape[1], _MIN_SCREENED_ROWS, _MAX_SCREENED_ROWS))
    rows = np.arange(len(index))
    if len(index) > size:
        rows = np.sort(np.random.default_rng(seed).choice(len(index), size, replace=False))
        table = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        sampling = sampling and sampling.take(rows)
    given = Annotations(None if weight is None else weight[rows], None if known is None else known.to_numpy()[rows])
    return Screener(menu, table, given, weights, seed, backend, fewest=ks[0], sampling=sampling), ks


def _require_sound(screener: Screener) -> None:
    if screener.ranking():
        return
    trials = screener.trials.values()
    if all(trial.error for trial in trials):
        raise next(trial.error for trial in trials if trial.error)
    faults = listing(dict.fromkeys(trial.fault for trial in trials))
    raise DataError(f"Every model that was tried had a fault: {faults}. Let k start lower, or add rows or columns.")


def _table(screener: Screener, names: dict[Candidate, str], final: pd.DataFrame) -> pd.DataFrame:
    """The finalists in their own order, then the sound candidates by BIC, and then those set aside."""
    lines = {
        names[candidate]: {
            "n_components": candidate.k,
            "family": screener.menu.describe(candidate),
            **{name: getattr(trial, name) for name in ("log_likelihood", "n_parameters", "bic", "icl")},
            "status": "finalist" if names[candidate] in final.index else "set aside" if trial.fault else "screened",
            "problems": render(trial.error.text, rows=False) if trial.error else trial.fault,  # a report shows it
        }
        for candidate, trial in screener.trials.items()
    }
    table = pd.DataFrame.from_dict(lines, "index").rename_axis("model")
    others = table.drop(final.index).sort_values(["status", "bic"], kind="stable")
    table = table.loc[[*final.index, *others.index]].join(final.drop(columns=table.columns, errors="ignore"))
    table.update(final["problems"])
    table = table.assign(ok=table["ok"].astype("boolean"), recommended=table["recommended"].eq(True))
    table.attrs["criterion"] = final.attrs["criterion"]
    return table


def _reason(table: pd.DataFrame, final: Selection, screener: Screener, ks: list[int], n_rows: int) -> str:
    """What was chosen, what came close, and why."""
    criterion, best = table.attrs["criterion"].upper(), final.best
    chosen, top = table.index[table["recommended"]][0], table.index[0]
    sample = f" on {screener.table.shape[0]:,} random rows" if screener.table.shape[0] < n_rows else ""
    parts = [f"Recommended: {chosen}. {len(table)} model(s) were screened by BIC{sample}."]
    if len(final.fits) == 1:
        parts.append("No other came close.")
    elif chosen == top:
        parts.append(f"It is the best of {len(final.fits)} finalists by {criterion}.")
    else:
        simplest = "simplest sound" if final.table["problems"].any() and best.diagnostics.ok else "simplest"
        parts.append(f"It is the {simplest} finalist within max(4, 2 dse) of the best by {criterion}, {top}.")
    for name, line in final.table.drop([chosen, top]).iterrows():
        parts.append(f"{name} trails the best by {-line['elpd_diff']:.1f} (dse {line['dse']:.1f}).")
    if len(hard := table[table["problems"] == HARD]) and hard["bic"].iloc[0] < table.loc[chosen, "bic"]:
        parts.append(f"{hard.index[0]} has a lower BIC, and was set aside because NUTS could not sample its form.")
    n_components = best.record.n_components
    if n_components == 1 < ks[-1]:
        parts.append("There is no sign of more than one cluster.")
    elif n_components == ks[-1] > ks[0]:
        parts.append("Its K is the largest tried, so a larger one may do better.")
    if (n_clusters := proposed_clusters(best.record)) < n_components:
        merge = either("best.merge()", "--merge")
        parts.append(f"Its components overlap, and {merge} joins them into {n_clusters} cluster(s).")
    if not best.diagnostics.ok:
        parts.append(f"Treat it with care, and read {either('best.diagnostics', 'its verdict')}.")
    return " ".join(parts)
