"""Distal outcomes: how the classes differ in a variable that played no part in finding them."""

import html
import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from bayesmix.analysis.estimates import Estimates, wald_test, with_ratios
from bayesmix.analysis.outcomes import Means
from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL
from bayesmix.data.formulas.formula import parse
from bayesmix.data.kinds import guess_domains
from bayesmix.data.table import as_table
from bayesmix.errors import DataError, ModelError, warn
from bayesmix.glossary import with_mass
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.notebook import for_notebook
from bayesmix.summaries.outcomes import events
from bayesmix.summaries.outcomes.correction import Corrector
from bayesmix.text import FEWER_COMPONENTS, listing, percent, render

_MAX_LEVELS = 50  # each is a mean for every class
_MIN_ROWS = 5  # with an outcome, in each class


@dataclass(frozen=True, repr=False, eq=False)
class Distal:
    """The result of `Fit.distal`.

    Attributes
    ----------
    means : DataFrame
        `mean`, `sd`, `lower` and `upper` for each component. For a yes/no outcome the mean is the probability of the
        second level, and a categorical outcome has a row for each component and level. With covariates, it is what the
        class would have with those of all rows. For a time to an event it is the restricted mean survival time.
    differences : DataFrame
        The same for each `component` less each earlier one, `versus`, with `p_positive`.
    p_value : float
        Of Wald's test that all classes have the same mean, or the same hazard.
    n_rows : int
        How many rows have the outcome and every covariate.
    description : str
        What was estimated, and how.
    coefficients : DataFrame or None
        With covariates or an event, the regression's: each class against the reference, and then each `term`. Logistic
        and Cox regressions add the `odds_ratio` or the `hazard_ratio`.
    survival : DataFrame or None
        With an event, each `component`'s chance of having had none by each `time`, and its number `at_risk`.
    hazard_ratios : DataFrame or None
        With an event, the classes' lines of `coefficients`, by component.
    doubts : tuple of str
        Why some of these figures may not hold. Each is also a warning.
    """

    means: pd.DataFrame
    differences: pd.DataFrame
    p_value: float
    n_rows: int
    description: str
    coefficients: pd.DataFrame | None = None
    survival: pd.DataFrame | None = None
    hazard_ratios: pd.DataFrame | None = None
    doubts: tuple[str, ...] = ()

    def _caption(self) -> str:
        p = "< 1e-16" if self.p_value < 1e-16 else f"= {self.p_value:.2g}"
        test = f"Wald test of {'no difference' if self.survival is None else 'equal hazards'}: p {p}."
        return " ".join([self.description, test, *self.doubts])

    @property
    def _tables(self) -> list[pd.DataFrame]:
        return [table for table in (self.means, self.coefficients) if table is not None]

    def __repr__(self) -> str:
        tables = (table.to_string(float_format="{:.3g}".format) for table in self._tables)
        return "\n\n".join([textwrap.fill(self._caption(), 100), *tables])

    def _repr_html_(self) -> str:
        tables = (table.to_html(escape=True, border=0, float_format="{:.3g}".format) for table in self._tables)
        return for_notebook(f"<p>{html.escape(self._caption())}</p>", *tables)


class _Covariates(NamedTuple):
    """x [seen, C] is orthonormal, and `basis` [C, C] takes its coefficients to those of the `terms`."""

    seen: Array  # [N]: the rows that have them all, and the outcome
    x: Array
    basis: Array
    terms: list[str]
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record, formula: str | None, data: Any, seen: Array) -> Self:
        if formula is None or not parse(formula).columns:
            return cls(seen, np.zeros((seen.sum(), 0)), np.eye(0), [])
        design, x, seen = external.design(record, formula, data, "The outcome's table", seen)
        if design.names[0] != "Intercept" or parse(formula).has_offset:
            raise ModelError(f"Each class has its own intercept, so {formula!r} can have no offset, 0 or -1. Drop it.")
        basis = np.linalg.inv(design.root(x, record.rows.weight[seen]))
        return cls(seen, x[:, :-1] @ basis[:, 1:], basis[1:, 1:], design.names[1:], parse(formula).columns)

    def table(self, record: Record, coef: Estimates, base: int, levels: Sequence[Any], prob: float) -> pd.DataFrame:
        """From coefficients [K + C, levels], with the classes against the one at `base`."""
        classes, identity = record.classes, np.eye(record.n_components)
        to_terms = block_diag(np.delete(identity - identity[base], base, 0), self.basis)
        names = [f"class {name} vs {classes[base]}" for name in classes if name != classes[base]]
        table = coef.times(np.kron(to_terms, np.eye(len(levels) or 1))).table(prob)
        return table.set_axis(_index(levels, term=pd.Index([*names, *self.terms])))


def distal(
    record: Record, outcome: Any, data: Any, event: str | None, entry: str | None, reference: Any, prob: float
) -> Distal:
    external.require_classes(record, "A distal outcome")
    base, formula = external.class_place(record, "reference", reference), None
    if isinstance(outcome, str) and "~" in outcome and outcome not in getattr(data, "columns", ()):
        formula, outcome = outcome, parse(outcome).response
        if outcome is None:
            raise ModelError(f'{formula!r} has no outcome. Name it on the left, as in "y ~ age".')
    cells = external.outcome_cells(record, outcome, data)
    column, y = _encode(record, cells)
    suspect = external.screened(as_table(cells)[record.rows.weight > 0], [column])
    covariates = _Covariates.of(record, formula, data, (record.rows.weight > 0) & ~np.isnan(y[:, 0]))
    corrector, seen = Corrector(record), covariates.seen
    members = corrector.central.responsibilities[seen]
    members = members if record.engine.has_posterior else np.eye(record.n_components)[members.argmax(1)]
    doubts = _few_rows(record, record.rows.weight[seen] @ members, column.name)
    if event is not None:
        columns = [None if name is None else external.outcome_cells(record, name, data) for name in (event, entry)]
        found = _of_event(corrector, column.name, events.Times.of(cells, *cast(Any, columns)), covariates, base, prob)
    elif entry is not None:
        raise ModelError('entry is for a time to an event. Name the column of events too, as in event="status".')
    else:
        found = _of_values(corrector, column, y[seen], covariates, base, prob)
    description = (
        f"{found.description}, from the {found.n_rows:,} of {len(seen):,} {record.noun}s that have "
        f"{'them' if covariates.terms else 'it'}, corrected for classification error {corrector.how}, with "
        f"{percent(prob)} intervals."
    )
    for table in (own for own in vars(found).values() if isinstance(own, pd.DataFrame)):
        with_mass(table, prob)
    doubt = " The outcome's values are in doubt: see the warning." * suspect
    for message in (doubts := (*doubts, *found.doubts)):
        warn(message)
    return replace(found, description=description + doubt, doubts=tuple(map(render, doubts)))


def _of_means(record: Record, means: Estimates, levels: Sequence[Any], seen: Array, what: str, prob: float) -> Distal:
    later, earlier = np.array([pair[::-1] for pair in itertools.combinations(range(record.n_components), 2)]).T
    contrasts = np.eye(record.n_components)[later] - np.eye(record.n_components)[earlier]
    differences, classes = means.times(np.kron(contrasts, np.eye(len(levels) or 1))), pd.Index(record.classes)
    return Distal(
        means.table(prob)[["mean", "sd", "lower", "upper"]].set_axis(_index(levels, component=classes)),
        differences.table(prob).set_axis(_index(levels, component=classes[later], versus=classes[earlier])),
        wald_test(differences),
        int(seen.sum()),
        what,
    )


def _of_values(
    corrector: Corrector, column: Column, y: Array, covariates: _Covariates, base: int, prob: float
) -> Distal:
    record, levels = corrector.record, (column.levels or ()) * (y.shape[1] > 1)
    shares, size = column.yes_no or column.levels is not None, record.n_components * y.shape[1]
    logit = shares and bool(covariates.terms)
    (estimates,) = corrector.estimates([Means(y, covariates.x, record.n_components, logit)], covariates.seen)
    what = f"Probability of each level of {column.name!r}" if levels else f"Mean of {column.name!r}"
    if shares and not levels:
        what = f"Probability that {column.name!r} is {(column.levels or (0, 1))[1]!r}"
    if covariates.terms:
        what += f", adjusted for {listing(covariates.columns, 12)} by {'logistic' if logit else 'linear'} regression"
        what += f" with odds against {levels[0]!r}" if levels else ""
    found = _of_means(record, estimates.take(slice(size)), levels, covariates.seen, what, prob)
    if shares:  # the correction can overshoot where a class has next to none
        found = replace(found, means=found.means.clip(0, 1))
    if not covariates.terms:
        return found
    table = covariates.table(record, estimates.take(slice(size, None)), base, levels[1:], prob)
    sizes = record.rows.weight[covariates.seen] @ corrector.central.responsibilities[covariates.seen]
    chances = found.means["mean"].to_numpy().reshape(len(sizes), -1)
    if logit and (rare := sizes * np.minimum(chances, 1 - chances).min(1) < 1).any():
        doubt = (
            f"Component {listing(np.array(record.classes)[rare])} has next to no {record.noun}s at some level of "
            f"{column.name!r}, so its odds ratios have no finite estimate, and its intervals don't hold. Leave the "
            "covariates out, or merge rare levels."
        )
        found = replace(found, doubts=(doubt,))
    return replace(found, coefficients=with_ratios(table, "odds_ratio") if logit else table)


def _of_event(
    corrector: Corrector, name: str, times: events.Times, covariates: _Covariates, base: int, prob: float
) -> Distal:
    record, seen = corrector.record, covariates.seen
    survival = events.survival(corrector, times, covariates.x, seen, prob)
    table = with_ratios(covariates.table(record, survival.log_hazards, base, (), prob), "hazard_ratio")
    others = pd.Index([own for own in record.classes if own != record.classes[base]], name="component")
    what = f"Mean of {name!r} up to {survival.horizon:.4g}"
    what += (
        f", given no event by {survival.origin:.4g}," * bool(survival.origin) + " and hazard ratios by Cox's regression"
    )
    what += f" (only these are adjusted for {listing(covariates.columns, 12)})" * bool(covariates.terms)
    return replace(
        _of_means(record, survival.means, (), seen, what, prob),
        p_value=wald_test(survival.log_hazards.take(slice(1, record.n_components))),
        coefficients=table,
        survival=survival.curves,
        hazard_ratios=table.head(len(others)).set_axis(others),
        doubts=tuple(survival.doubts),
    )


def _encode(record: Record, cells: pd.Series) -> tuple[Column, Array]:
    """[N, 1] for numbers and yes/no answers, and [N, levels] of indicators for categories."""
    if cells.name in record.binding.schema.names:
        raise ModelError(
            f"Column {cells.name!r} was clustered on, so it is no distal outcome. profiles() describes it; or fit "
            "again without it."
        )
    if cells.nunique() < 2:
        raise DataError(f"The outcome {cells.name!r} has no two different values. Check the column and its index.")
    domain = guess_domains(cells.to_frame())[str(cells.name)]
    if domain is LEVEL and pd.api.types.is_numeric_dtype(cells):  # two numbers, whose mean is in their own units
        return Column(str(cells.name)), cells.to_numpy(float, na_value=np.nan)[:, None]
    column = Column.learn(cells, domain)
    codes = column.encode(cells)[:, None]
    if domain is BINARY or len(column.levels or ()) <= 2:
        return column, codes
    if len(column.levels or ()) > _MAX_LEVELS:
        raise DataError(f"The outcome {cells.name!r} has over {_MAX_LEVELS} levels. Merge the rare ones.")
    return column, np.where(np.isnan(codes), np.nan, codes == np.arange(len(column.levels or ())))


def _few_rows(record: Record, counts: Array, name: str) -> tuple[str, ...]:
    """A doubt for classes with few, and an error for one with none."""
    classes = np.array(record.classes)
    if (counts < 0.5).any():
        raise DataError(
            f"Component {listing(classes[counts < 0.5])} has no {record.noun} with the outcome {name!r}, so its mean "
            f"can't be estimated. Use {FEWER_COMPONENTS}."
        )
    if not (counts < _MIN_ROWS).any():
        return ()
    return (
        f"Component {listing(classes[counts < _MIN_ROWS])} has under {_MIN_ROWS} {record.noun}s with the outcome "
        f"{name!r}, so its interval is too narrow. Don't read it, or use {FEWER_COMPONENTS}.",
    )


def _index(levels: Sequence[Any], **classes: pd.Index) -> pd.Index:
    keys = pd.DataFrame(classes)
    if levels:
        keys = keys.merge(pd.DataFrame({"level": levels}), how="cross")
    return keys.set_index(list(keys.columns)).index
