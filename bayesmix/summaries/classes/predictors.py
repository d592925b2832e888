"""Log odds of the classes against one of them: from a gate, or from covariates that the fit never saw."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from bayesmix.analysis.auxiliary import ClassRegression
from bayesmix.analysis.estimates import Estimates, Linearised
from bayesmix.data.column import distinct
from bayesmix.data.formulas.design import Design, as_frame, learn_covariate
from bayesmix.data.formulas.formula import parse
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.engines.curvature import MIN_INFORMATION
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import DataError, ModelError, warn
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import uncertainty
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.summaries.regression.regressions import require_gate
from bayesmix.text import listing

_MAX_DRAWS = 200  # each is a regression of its own
_PRIOR_SD = 2.0  # of the log odds along each orthonormal direction of the design, as in Gated
_TRACE_OF_PRIOR = 1e-6  # keeps the estimate finite where a covariate separates the classes


def contrasts(record: Record, reference: Any, prob: float) -> pd.DataFrame:
    require_gate(record)
    with record.computing():
        gate = uncertainty(record).of(lambda at: record.reported(at)["gate"].reshape(len(at.permutation), -1))
    terms, groups = record.binding.coords["gate_term"], record.binding.schema.known_groups
    return _against(record, gate, [f"{term} [{group}]" for term in terms for group in groups] or terms, reference, prob)


def _against(record: Record, gate: Estimates, terms: list[str], reference: Any, prob: float) -> pd.DataFrame:
    """The table of a gate [K terms]."""
    classes = record.classes
    if reference is not None and reference not in classes:
        raise ModelError(f"reference must be one of the components, {listing(classes, 20)}, not {reference!r}.")
    base = 0 if reference is None else classes.index(reference)
    less_base = np.delete(np.eye(len(classes)) - np.eye(len(classes))[base], base, axis=0)
    table = gate.times(np.kron(less_base, np.eye(len(terms)))).table(prob)
    with np.errstate(over="ignore"):
        odds = np.exp(table[["mean", "lower", "upper"]]).add_prefix("odds_ratio_")
    index = pd.MultiIndex.from_product([classes[:base] + classes[base + 1 :], terms], names=["component", "term"])
    if len(unbounded := index[table["lower"].isna()].unique("term")):
        warn(
            f"The odds ratios of {listing(unbounded)} have no finite estimate or interval: some class has next to no "
            f"{record.noun}s at that level, or on one side of some value. Read them as 0 or infinite, and join sparse "
            f"levels, or fit by {BY_NUTS.text}, whose prior keeps them finite."
        )
    return table.join(odds.rename(columns={"odds_ratio_mean": "odds_ratio"})).set_axis(index)


def predictors(record: Record, formula: str, data: Any, reference: Any, prob: float) -> pd.DataFrame:
    external.require_classes(record, "A regression on predictors")
    design, x, complete = _design(record, formula, data)
    rows, by_draws = record.rows.take(np.flatnonzero(complete)), record.engine.has_posterior
    basis = solve_triangular(design.root(x, rows.weight), np.eye(len(design.names)))
    precision = _PRIOR_SD**-2 if by_draws else _TRACE_OF_PRIOR
    covariances = []

    def variance(regression: ClassRegression, point: Array) -> tuple[Array, Array]:
        """Given the classes' parameters, and the directions that have no curvature."""
        values, vectors = np.linalg.eigh(regression.information(point))
        curved = np.abs(values) > MIN_INFORMATION
        inverse = (vectors[:, curved] / np.abs(values[curved])) @ vectors[:, curved].T
        if record.sampling is not None:
            terms = np.zeros((len(complete), len(point)))
            terms[complete] = regression.scores(point) * rows.weight[:, None]
            inverse = inverse @ (record.sampling.covariance(terms) + precision * np.eye(len(point))) @ inverse
        return inverse, vectors[:, ~curved].T

    def gates(scorer: Scorer) -> Array:
        found = []
        for log_likelihood in _log_likelihoods(record, scorer, rows):
            regression = first.under(log_likelihood)
            if by_draws:
                found.append(regression.maximise(centre))
                covariances.append(variance(regression, found[-1])[0])
            else:  # one step of Newton's method has the right slope, which is all that the delta method reads
                found.append(centre + newton @ regression.gradient(centre))
        return np.array(found)

    with record.computing():
        log_likelihood = next(_log_likelihoods(record, record.first, rows))
        first = ClassRegression(log_likelihood, x[:, :-1] @ basis, rows.weight, precision)
        centre = first.maximise(np.zeros((record.n_components - 1) * len(basis)))
        newton = np.linalg.pinv(first.information(centre), hermitian=True)
        estimates = uncertainty(record).thinned(_MAX_DRAWS).of(gates)
    if isinstance(estimates, Linearised):
        covariance, flat = variance(first, centre)
        covariances, estimates = [covariance], estimates._replace(flat=np.vstack([estimates.flat, flat]))
    estimates = estimates.with_noise(np.array(covariances), generator(record.seed, Purpose.AUXILIARY))
    table = _against(record, estimates.times(np.kron(first.contrasts.T, basis)), design.names, reference, prob)
    table = table.assign(n_rows=np.count_nonzero(rows.weight))
    table.attrs["prob"] = prob  # for a report's caption
    return table


def _design(record: Record, formula: str, data: Any) -> tuple[Design, Array, Array]:
    """The encoding, the matrix of the rows that have every covariate, and which rows those are."""
    parsed = parse(formula if not isinstance(formula, str) or "~" in formula else f"~ {formula}")
    if parsed.response is not None or parsed.has_offset:
        raise ModelError(f'predictors takes a formula with no response or offset, such as "~ age", not {formula!r}.')
    names = list(parsed.columns)
    if used := [name for name in names if name in record.binding.schema.names]:
        raise ModelError(f"Column {listing(used)} was clustered on, so it can't predict the classes too. Leave it out.")
    table = external.matched(record, data, "The table of predictors", names)
    complete = np.all([record.rows.weight > 0, *(table[name].isin(distinct(table[name])) for name in names)], axis=0)
    if not complete.any():
        raise DataError(f"No {record.noun} has all of {listing(names)}. Use fewer predictors, or check the index.")
    table = table[complete]
    columns = [learn_covariate(table[name], name in parsed.categorical) for name in names]
    external.screened(table, columns)
    codes = np.array([column.encode(table[column.name]) for column in columns]).reshape(len(names), len(table))
    frame = as_frame(columns, codes.T, table.index)
    design = Design.learn(formula if "~" in formula else f"~ {formula}", frame)
    return design, design.matrix(frame), complete


def _log_likelihoods(record: Record, scorer: Scorer, rows: Rows) -> Iterator[Array]:
    """log p(y_n | z_n = k) [N, K] under each draw, up to a constant: the responsibilities less the class's prior."""
    if record.binding.weights and record.binding.weights.formulas:
        blank = rows.fields | {"y": np.full_like(rows.fields["y"], np.nan)}
        priors: Iterable[Array] = external.each_draw(
            scorer, replace(rows, fields=blank, label=np.full(len(rows), UNLABELLED))
        )
    elif record.binding.weights:
        priors = record.reported(scorer)["pi"]
    else:
        priors = (np.average(table, 0, record.rows.weight) for table in external.each_draw(scorer, record.rows))
    for responsibilities, prior in zip(external.each_draw(scorer, rows), priors, strict=True):
        yield np.log(responsibilities + 1e-300) - np.log(prior + 1e-300)
