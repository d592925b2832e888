"""`bm.select`: fit several models, and recommend the simplest that predicts about as well as any."""

import html
import os
import textwrap
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pandas as pd
from jax.sharding import Mesh

from bayesmix import backends, report
from bayesmix.analysis.criteria import Elpd
from bayesmix.analysis.mixing import measure_mixing
from bayesmix.data.survey import Survey
from bayesmix.engines.base import Engine
from bayesmix.engines.gibbs.thinning import hurried
from bayesmix.errors import ModelError, require_count, warn
from bayesmix.fitting.arguments import Model, as_engine, require_model
from bayesmix.fitting.enumeration import enumeration
from bayesmix.fitting.fit import Fit
from bayesmix.fitting.intake import Annotations, Bound
from bayesmix.fitting.pipeline import bind, run
from bayesmix.fitting.ranking import PENALISED, choose_criterion, doubt_about, rank, score
from bayesmix.fitting.same_data import require_same_data
from bayesmix.result.distal import Distal
from bayesmix.result.refits import JobProgress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.tasks import map_tasks

_NEGLIGIBLE_ELPD = 4.0  # below this, the standard error of a difference is itself unreliable (Sivula et al. 2020)
_SMALL_WORK = 1e6  # rows x parameters
_DIGITS = {"weight": 2, "max_rhat": 3, "loglik_rhat": 3, "min_ess": 0}

Complexity = Callable[[Fit], Any]


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """The result of `bm.select`.

    Attributes
    ----------
    table : DataFrame
        That of `bm.compare`, with each fit's diagnostics.
    fits : dict
        Every fit, keyed like the table's index.
    best : Fit
        The recommended fit, which need not be the table's first.
    reason : str
        Why it is recommended.
    call : str
        From `bm.cluster`, the code that repeats it.
    """

    table: pd.DataFrame
    fits: dict[Any, Fit]
    best: Fit
    reason: str
    call: str = ""

    def enumeration(self, bootstrap: int = 0) -> pd.DataFrame:
        """The table of fit indices for choosing the number of classes, in order of K.

        Models that differ in more than K keep the order in which they were given. Beside a posterior, each model is
        also fitted by EM, since the log-likelihood and the criteria are those at the maximum.

        Parameters
        ----------
        bootstrap : int, default 0
            How many tables to simulate for each likelihood-ratio test of K against K - 1, such as 99.

        Returns
        -------
        DataFrame
            `n_components`, `log_likelihood`, `n_parameters`; `aic`, `bic`, the sample-size adjusted `abic` and `icl`,
            of which lower is better; the relative `entropy`; the `smallest` class's share; and how many starts
            `replicated` the maximum. Also `elpd` for posteriors, and with `bootstrap` the test's `blrt_p`.

        Examples
        --------
        >>> found = bm.select([bm.Mixture(1), bm.Mixture(2)], bm.datasets.faithful(), "em", progress=False)
        >>> found.enumeration(bootstrap=19)["blrt_p"].tolist()
        [nan, 0.05]
        """
        require_count("bootstrap", bootstrap, 0)
        elpd = dict(zip(self.table.index, self.table["elpd"], strict=True))
        return enumeration({name: fit.record for name, fit in self.fits.items()}, elpd, bootstrap)

    def rename(self, names: Any) -> Self:
        """The same selection, with names for the classes of the recommended fit.

        Parameters
        ----------
        names : list or dict
            As in `Fit.rename`.
        """
        best = self.best.rename(names)
        return replace(self, best=best, fits={key: best if fit is self.best else fit for key, fit in self.fits.items()})

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        enumeration: pd.DataFrame | None = None,
        outcomes: Mapping[str, Distal] | None = None,
        predictors: pd.DataFrame | None = None,
        table: pd.DataFrame | None = None,
        prob: float = 0.89,
    ) -> None:
        """Write the recommended fit's report, with the tables and plots by which it was chosen.

        Parameters
        ----------
        enumeration : DataFrame, optional
            The result of `enumeration`, to show its bootstrap tests. By default it is made without them.
        path, title, outcomes, predictors, table, prob
            As in `Fit.report`.

        Examples
        --------
        >>> found = bm.select([bm.Mixture(1), bm.Mixture(2)], bm.datasets.faithful()["waiting"], "em", progress=False)
        >>> found.rename(["long", "short"]).report("geyser.html")
        """
        more: dict[str, Any] = {"outcomes": outcomes, "predictors": predictors, "table": table, "prob": prob}
        report.write(path, self.best, selection=self, title=title, enumeration=enumeration, **more)

    def formatted(self) -> pd.DataFrame:
        """`table` as text, rounded for reading."""
        table = self.table.drop(columns=["ok", "recommended"])
        for name in table.select_dtypes(float):
            table[name] = table[name].map(f"{{:.{_DIGITS.get(name, 1)}f}}".format)
        return table

    def __repr__(self) -> str:
        return f"{textwrap.fill(self.reason, 100)}\n\n{self.formatted().to_string(line_width=140)}"

    def _repr_html_(self) -> str:
        table = self.formatted().to_html(escape=True, border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(self.reason)}</p>{table}</div>'


def select(
    models: Iterable[Model] | Mapping[Any, Model],
    data: Any,
    engine: str | Engine | None = None,
    *,
    criterion: str | None = None,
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

    Some models will have too many components. Their chains run only as long as a score needs, and only doubts
    about the recommended fit are warned of. The table shows the rest.

    Parameters
    ----------
    models : list or dict
        A dict names them. Mixtures in a list are named by K, if no two share it.
    criterion : str, optional
        As in `bm.compare`. BIC, AIC and ICL charge for parameters already, so the lowest wins.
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
    return select_among(_name(models), data, engine, criterion, seed, given, placement, progress, backend, n_parameters)


def n_parameters(fit: Fit) -> int:
    return fit.record.unconditional.draws.target.n_free


def select_among(
    named: Mapping[Hashable, Model],
    data: Any,
    engine: str | Engine | None,
    criterion: str | None,
    seed: int,
    given: Annotations,
    placement: Placement,
    progress: bool,
    backend: str,
    complexity: Complexity,
) -> Selection:
    """`select`, where the least `complexity` decides among the models that predict about equally well."""
    require_count("seed", seed, 0)
    engines = {name: as_engine(engine, model) for name, model in named.items()}
    criterion = choose_criterion(criterion, engines.values(), given.survey is not None)
    with JobProgress(progress) as bar:
        # All at once, so that bad input is refused before any long fit.
        bound = {
            name: bind(model, data, given, engines[name], placement, bar, backend) for name, model in named.items()
        }
        require_same_data(bound)
        ignored = {doubt.message: None for own in bound.values() for doubt in own.doubts if doubt.kind == "ignored"}
        for message in ignored:  # it changes the ranking, whichever model is recommended
            warn(message)
        fits, scores = _fit_and_score(bound, criterion, seed, bar, complexity)
    table = rank(scores, fits)
    table = table.join(pd.DataFrame([_health(fits[name]) for name in table.index], table.index))
    table.attrs["criterion"] = criterion
    chosen, reason = _recommend(table, fits, criterion, complexity)
    table["recommended"] = [name == chosen for name in table.index]
    best = fits[chosen]
    doubts = [finding.message for finding in best.diagnostics.findings if not finding.harmless]
    doubts = [message for message in doubts if message not in ignored]
    if doubts := list(filter(None, [*doubts, doubt_about(chosen, best, scores[chosen])])):
        warn("\n".join([f"Treat the recommended fit, {best.model!r}, with care.", *doubts]))
    return Selection(table, fits, best, reason)


def _fit_and_score(
    bound: Mapping[Hashable, Bound], criterion: str, seed: int, bar: JobProgress, complexity: Complexity
) -> tuple[dict[Hashable, Fit], dict[Hashable, Elpd]]:
    """Every model gets a hurried fit, which is enough for a score. The recommended one then gets a full one."""
    fits: dict[Hashable, Fit] = {}
    scores: dict[Hashable, Elpd] = {}

    def attempt(name: Hashable, progress: JobProgress) -> None:
        fits[name] = run(bound[name], seed, progress)
        progress.stage(criterion.upper())
        scores[name] = score(name, fits[name], criterion, progress)

    def attempt_quietly(name: Hashable) -> None:
        attempt(name, JobProgress(False))
        fits[name] = Fit(fits[name].record.with_progress(bar.show))
        bar.advance()

    cut_short: set[Hashable] = set()

    def hurry(name: Hashable, work: Callable[[Hashable], None]) -> None:
        with hurried() as haste:
            work(name)
        if haste.cut_short:
            cut_short.add(name)

    if len(bound) == 1:
        attempt(next(iter(bound)), bar)
    elif all(_is_small(own) for own in bound.values()):
        bar.stage(f"Fitting {len(bound)} models", len(bound))
        largest_first = sorted(bound, key=lambda name: -bound[name].binding.target.size)
        map_tasks(partial(hurry, work=attempt_quietly), largest_first)
    else:
        for number, name in enumerate(bound):
            bar.job = f"Model {number + 1} of {len(bound)}"
            hurry(name, partial(attempt, progress=bar))

    def in_order(results: dict[Hashable, Any]) -> dict[Hashable, Any]:
        return {name: results[name] for name in bound}

    while (chosen := _choose(rank(in_order(scores), fits), fits, criterion, complexity)) in cut_short:
        cut_short.remove(chosen)
        bar.job = f"Model {chosen!r}, in full"
        attempt(chosen, bar)
    return in_order(fits), in_order(scores)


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


def _health(fit: Fit) -> dict[str, Any]:
    """Spare components wander, which spoils `max_rhat`. `loglik_rhat` ignores labels, and so speaks for the elpd."""
    found, draws = fit.diagnostics, fit.record.unconditional.draws
    row: dict[str, Any] = {"n_parameters": draws.target.n_free}
    if fit.engine.has_chains:
        label_free = measure_mixing({"": draws.stats["total_log_likelihood"]}, draws.shape)
        row |= {"loglik_rhat": label_free.max_rhat, "max_rhat": found.max_rhat, "min_ess": found.min_ess}
    return row | {"problems": ", ".join(dict.fromkeys(f.kind for f in found.findings if not f.harmless))}


def _choose(table: pd.DataFrame, fits: Mapping[Any, Fit], criterion: str, complexity: Complexity) -> Any:
    if criterion in PENALISED:
        return table.index.tolist()[0]
    close = table[-table["elpd_diff"] <= (2 * table["dse"]).fillna(0).clip(lower=_NEGLIGIBLE_ELPD)]
    return min(close.index.tolist(), key=lambda name: complexity(fits[name]))


def _recommend(table: pd.DataFrame, fits: Mapping[Any, Fit], criterion: str, complexity: Complexity) -> tuple[Any, str]:
    top, chosen = table.index.tolist()[0], _choose(table, fits, criterion, complexity)

    def called(key: Any) -> str:
        return key if isinstance(key, str) else repr(fits[key].model)

    reason = f"Recommended: {called(chosen)}, "
    if chosen == top:
        reason += f"the best by {criterion.upper()}."
    else:
        reason += f"the simplest within max(4, 2 dse) of the best by {criterion.upper()}, {called(top)}."
    sizes = table["n_parameters"]
    if sizes.min() < sizes[chosen] == sizes.max() and not fits[chosen].record.unknown_k:
        reason += " It is the largest model tried, so a larger one may do better."
    return chosen, reason
