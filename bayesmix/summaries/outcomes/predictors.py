"""Log odds of the classes against one of them: from a gate, or from covariates that the fit never saw."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from bayesmix.analysis.estimates import Estimates, Linearised, with_ratios
from bayesmix.analysis.two_step import ClassRegression
from bayesmix.data.formulas.formula import parse
from bayesmix.data.survey import covariance_of_total
from bayesmix.engines.curvature import MIN_INFORMATION
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError, warn
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.glossary import with_mass
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import uncertainty
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.summaries.regression.regressions import require_gate
from bayesmix.text import listing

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
    base = external.class_place(record, "reference", reference)
    less_base = np.delete(np.eye(len(classes)) - np.eye(len(classes))[base], base, axis=0)
    table = gate.times(np.kron(less_base, np.eye(len(terms)))).table(prob)
    index = pd.MultiIndex.from_product([classes[:base] + classes[base + 1 :], terms], names=["component", "term"])
    if len(unbounded := index[table["lower"].isna()].unique("term")):
        warn(
            f"The odds ratios of {listing(unbounded)} have no finite estimate or interval: some class has next to no "
            f"{record.noun}s at that level, or on one side of some value. Read them as 0 or infinite, and join sparse "
            f"levels, or fit by {BY_NUTS.text}, whose prior keeps them finite."
        )
    return with_mass(with_ratios(table, "odds_ratio").set_axis(index), prob)


def predictors(record: Record, formula: str, data: Any, reference: Any, prob: float) -> pd.DataFrame:
    external.require_classes(record, "A regression on predictors")
    formula = formula if not isinstance(formula, str) or "~" in formula else f"~ {formula}"
    if (parsed := parse(formula)).response is not None or parsed.has_offset:
        raise ModelError(f'predictors takes a formula with no response or offset, such as "~ age", not {formula!r}.')
    design, x, complete = external.design(record, formula, data, "The table of predictors", record.rows.weight > 0)
    rows, by_draws = record.rows.take(np.flatnonzero(complete)), record.engine.has_posterior
    basis = solve_triangular(design.root(x, rows.weight), np.eye(len(design.names)))
    precision = _PRIOR_SD**-2 if by_draws else _TRACE_OF_PRIOR

    def variance(regression: ClassRegression, point: Array) -> tuple[Array, Array]:
        """Given the classes' parameters, and the directions that have no curvature."""
        values, vectors = np.linalg.eigh(regression.information(point))
        curved = np.abs(values) > MIN_INFORMATION
        inverse = (vectors[:, curved] / np.abs(values[curved])) @ vectors[:, curved].T
        if record.sampling is not None:
            terms = np.zeros((len(complete), len(point)))
            terms[complete] = regression.scores(point)
            spread = covariance_of_total(terms, record.rows.weight, record.design)
            inverse = inverse @ (spread + precision * np.eye(len(point))) @ inverse
        return inverse, vectors[:, ~curved].T

    def gates(scorer: Scorer) -> Array:
        """One step of Newton's method from the centre, which is as far as a change is linear."""
        tables = external.log_likelihoods(record, scorer, rows)
        return np.array([centre + newton @ regression.under(table).gradient(centre) for table in tables])

    with record.computing():
        # A draw's error in the classes would weaken a regression of its own, so the estimate is made at their mean.
        thinned = record.scorer.thinned(external.MAX_DRAWS)
        mean = sum(external.log_likelihoods(record, thinned, rows), np.zeros(())) / len(thinned.permutation)
        regression = ClassRegression(mean, x[:, :-1] @ basis, rows.weight, precision)
        centre = regression.maximise(np.zeros((record.n_components - 1) * len(basis)))
        newton = np.linalg.pinv(regression.information(centre), hermitian=True)
        estimates = uncertainty(record).thinned(external.MAX_DRAWS).of(gates)
    covariance, flat = variance(regression, centre)
    if isinstance(estimates, Linearised):
        estimates = estimates._replace(flat=np.vstack([estimates.flat, flat]))
    estimates = estimates.plus(centre - estimates.mean).with_noise(
        covariance, generator(record.seed, Purpose.AUXILIARY)
    )
    table = _against(record, estimates.times(np.kron(regression.contrasts.T, basis)), design.names, reference, prob)
    return table.assign(n_rows=np.count_nonzero(rows.weight))
