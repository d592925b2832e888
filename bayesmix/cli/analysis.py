"""Run what the flags of `fit` ask for: the fit or the choice among several, and then the tests of its classes."""

import csv
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.cli import models
from bayesmix.cli.prediction import assignment_table
from bayesmix.cli.roles import Roles
from bayesmix.data.digest import digest
from bayesmix.data.formulas.formula import spelled
from bayesmix.data.readers.parquet import Batched
from bayesmix.data.rows import GATE
from bayesmix.data.stream import annotated
from bayesmix.engines.starts import SAMPLE_ROWS
from bayesmix.errors import BayesmixError, DataWarning, FitWarning, ModelError
from bayesmix.findings import Finding, Kind, warn_of
from bayesmix.fitting import pipeline
from bayesmix.fitting.clustering import cluster
from bayesmix.fitting.ranking import compare
from bayesmix.fitting.selection import select
from bayesmix.report import budget
from bayesmix.result.fit import Fit
from bayesmix.result.selection import Search, Selection
from bayesmix.runtime.devices import Placement
from bayesmix.summaries.classes.clusters import Clusters
from bayesmix.summaries.criteria.goodness import GoodnessOfFit
from bayesmix.summaries.outcomes.distal import Distal
from bayesmix.text import for_shell, listing


@dataclass
class Analysis:
    """`table` has the cells of the rows that the fit holds, and `source` is all the rows if it holds only a sample."""

    fit: Fit
    table: pd.DataFrame | None
    prob: float
    source: Batched | None = None
    selection: Selection | None = None
    enumeration: pd.DataFrame | None = None
    outcomes: dict[str, Distal] = field(default_factory=dict)
    predictors: pd.DataFrame | None = None
    merged: Clusters | None = None
    invariance: pd.DataFrame | None = None
    accuracy: pd.DataFrame | None = None
    reference: Any = None

    @classmethod
    def of(cls, fit: Fit, prob: float) -> Self:
        return cls(fit, fit.record.binding.table if fit.record.parts else None, prob)

    @cached_property
    def contrasts(self) -> pd.DataFrame | None:
        gated = GATE in self.fit.record.binding.schema.designs and self.fit.record.n_components > 1
        return self.fit.contrasts(self.reference, prob=self.prob) if gated else None

    @cached_property
    def goodness(self) -> GoodnessOfFit | None:
        return budget.goodness(self.fit.record)

    @cached_property
    def assignments(self) -> pd.DataFrame:
        """Of the rows that the fit holds."""
        table = assignment_table(Fit(self.fit.record.on_held_rows), None, self.prob)
        return table if self.clusters is None else table.assign(cluster=np.asarray(self.clusters.labels))

    @property
    def clusters(self) -> Clusters | None:
        """Those that were asked for, or that a search reported if they are not just its components."""
        searched = self.selection.clusters if self.merged is None and isinstance(self.selection, Search) else None
        return searched if searched and searched.n_clusters < self.fit.record.n_components else self.merged

    @cached_property
    def shown(self) -> Fit:
        """The fit with its remedies as flags. The one that is saved keeps them as Python."""
        return Fit(self.fit.record.reworded(for_shell))


def analyse(options: Namespace, data: Any, roles: Roles) -> Analysis:
    fit, selection = _fit(options, data, roles)
    findings: list[Finding] = []
    if options.names:
        with _or_finding("--names", findings):
            names = next(csv.reader([options.names], skipinitialspace=True))
            if len(names) != fit.record.n_components:
                raise ModelError(f"It has {len(names)} name(s) for {fit.record.n_components} classes.")
            fit = fit.rename(names)
    found = (
        Analysis.of(fit, options.prob)
        if isinstance(data, Batched)
        else Analysis(fit, data[roles.modelled], options.prob)
    )
    found.source = data if fit.record.full_data else None
    if selection is not None:
        with _or_finding("The enumeration table", findings if options.bootstrap else []):
            ladder = (
                _ladder(options, data, roles, fit) if isinstance(selection, Search) and options.bootstrap else selection
            )
            found.enumeration = ladder.enumeration(options.bootstrap)
    if options.criterion == "lrt":
        with _or_finding("--criterion lrt", findings):
            found.invariance = _invariance(options, data, roles, fit)
    if options.reference is not None:
        with _or_finding("--reference", findings):
            found.reference = _class_named(fit, options.reference)
    wanted = {"reference": found.reference, "prob": options.prob}
    for name in roles.outcomes:
        with _or_finding(f"--outcomes {name}", findings):
            outcome = f"{spelled(name)} {roles.adjust}" if roles.adjust else name
            table = data.astype({name: "category"}) if name in roles.nominal else data
            found.outcomes[name] = fit.distal(outcome, table, **roles.events.get(name, {}), **wanted)
    if roles.predictors:
        with _or_finding("--predictors", findings):
            found.predictors = fit.predictors(roles.predictors, data, **wanted)
    if options.accuracy is not None:
        with _or_finding("--accuracy", findings):
            found.accuracy = fit.accuracy(
                _class_named(fit, options.accuracy) if options.accuracy else None, prob=options.prob
            )
    if options.merge is not None:
        with _or_finding("--merge", findings):
            found.merged = fit.merge(options.merge or None)
    warned = [Finding(Kind.DATA, warning.text) for warning in options.warned if isinstance(warning, DataWarning)]
    found.fit = _with_findings(fit, [*warned, *findings])
    if selection is not None:
        fits = {key: found.shown if one is selection.best else one for key, one in selection.fits.items()}
        found.selection = replace(selection, best=found.shown, fits=fits, reasoning=for_shell(selection.reasoning))
    return found


def _class_named(fit: Fit, text: str) -> Any:
    """By its name, or else by its number."""
    classes = fit.record.classes
    known = {str(number): name for number, name in enumerate(classes)} | {str(name): name for name in classes}
    if text not in known:
        raise ModelError(f"There is no class {text!r}. The fit has {listing(classes, 20)}.")
    return known[text]


def _fit(options: Namespace, data: Any, roles: Roles) -> tuple[Fit, Selection | None]:
    """The fit, or the recommended one of several with their comparison."""
    given = {**models.annotations(options, data), "seed": options.seed, "backend": options.backend}
    data = data if isinstance(data, Batched) else data[roles.modelled]
    if options.model:
        candidates: list[Any] = [models.program(options.model)]
        data = models.program_data(candidates[0], data, options.k)
    else:
        candidates = models.mixtures(options, roles, _sample(data) if roles.families else data)
    engine = models.engine(options, candidates[0])
    if len(candidates) == 1:
        return pipeline.fit(candidates[0], data, engine, **given), None
    if options.k is None and candidates[0].family is None and not (options.time or options.by or options.nested):
        selection: Selection = cluster(data, engine=engine, weights=candidates[0].weights, **given)
    else:
        selection = select(_able_to_hold_labels(candidates, given), data, engine, criterion=options.criterion, **given)
    return selection.best, selection


def _ladder(options: Namespace, data: pd.DataFrame, roles: Roles, fit: Fit) -> Selection:
    """The chosen family with each K up to one more than its own, which the finalists of a search seldom are."""
    model: Any = fit.model
    candidates = [replace(model, n_components=k) for k in range(1, model.n_components + 2)]
    given = models.annotations(options, data)
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # about the choice among these, which is unused
        return select(candidates, data[roles.modelled], "em", seed=options.seed, backend=options.backend, **given)


def _invariance(options: Namespace, data: pd.DataFrame, roles: Roles, fit: Fit) -> pd.DataFrame:
    model: Any = fit.model
    given = {**models.annotations(options, data), "seed": options.seed, "backend": options.backend}
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the table says whether it is ok
        equal = pipeline.fit(replace(model, varying=False), data[roles.modelled], "em", **given)
    return compare({"equal": equal, "varying": fit}, "lrt")


def _able_to_hold_labels(candidates: list[Any], given: dict[str, Any]) -> list[Any]:
    """Without the models that have fewer components than the known classes, unless all have."""
    n_known = len(set(pd.Series(given.get("labels", []), dtype=object).dropna()) - {-1})
    return [model for model in candidates if model.n_components >= n_known] or candidates[-1:]


def _sample(data: Any) -> pd.DataFrame:
    """Rows that show every column's kind, as the first batch of a sorted file may not."""
    return digest(annotated(data, {}), SAMPLE_ROWS, Placement())[data.names] if isinstance(data, Batched) else data


@contextmanager
def _or_finding(what: str, findings: list[Finding]) -> Iterator[None]:
    """A step that is refused after the fit should not cost the fit. It is warned of, and counts against `ok`."""
    try:
        yield
    except BayesmixError as error:
        findings.append(Finding(Kind.IGNORED, f"{what} was left out. {error.text}"))
        warn_of(findings[-1:], FitWarning)


def _with_findings(fit: Fit, findings: list[Finding]) -> Fit:
    """Python warns of a suspect column where it is met. A script sees only the verdict, so here it is part of that."""
    diagnostics = fit.diagnostics
    new = [finding for finding in findings if finding.message not in diagnostics.messages]
    return Fit(fit.record.with_diagnostics(replace(diagnostics, findings=(*new, *diagnostics.findings))))
