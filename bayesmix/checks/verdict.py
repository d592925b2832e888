"""Which checks a fit gets. A check is a function of the record that yields findings."""

from dataclasses import replace

import numpy as np

from bayesmix.analysis.posterior import Relabelled
from bayesmix.checks import (
    approximation,
    bounds,
    chains,
    components,
    dependence,
    family,
    identifiers,
    instruments,
    model,
    modes,
    noise,
    optima,
    priors,
    quadrature,
    subjects,
    units,
    unknown_k,
)
from bayesmix.engines.base import Draws, Engine
from bayesmix.engines.mixing import Mixing, measure_mixing
from bayesmix.findings import Finding, Kind, Severity
from bayesmix.findings.diagnostics import Diagnostics
from bayesmix.record.record import Record
from bayesmix.text import listing

_OF_ASSUMPTIONS = (
    dependence.findings,
    subjects.findings,
    quadrature.findings,
    units.findings,
    bounds.findings,
    identifiers.findings,
    model.ridge,
    priors.findings,
)


def unchecked(findings: tuple[Finding, ...], draws: Draws, engine: Engine) -> Diagnostics:
    """The diagnostics of raw draws: the `findings` from before the fit, and what the engine recorded."""
    n_diverged = int(np.sum(draws.stats.get("diverging", 0)))
    return Diagnostics(findings, np.nan, np.nan, n_diverged, draws.pareto_k, optima.table(draws, engine.has_chains))


def of_numbers(record: Record) -> Record:
    """Draws that hold NaN or infinity are `not finite`, and then no other check means anything."""
    draws, has_chains = record.draws, record.engine.has_chains
    # A weight of exactly 0 is a log weight of minus infinity, and SVI leaves some log-likelihoods unscored.
    checked = {name: np.maximum(values, 0) if name == "log_pi" else values for name, values in draws.params.items()}
    checked["the log-likelihood"] = draws.stats["total_log_likelihood"][:, : None if has_chains else 1]
    if not (broken := [name for name, values in checked.items() if not np.isfinite(values).all()]):
        return record
    finding = Finding(
        Kind.NOT_FINITE,
        f"The fit holds values that are not finite, in {listing(broken)}, so none of its numbers can be used. Look "
        "for extreme cells in the data, and check that the priors suit its scale.",
        severity=Severity.ERROR,
    )
    record = _with_mixing(record, Mixing(np.inf, 0.0) if has_chains else Mixing())
    return record.with_diagnostics(replace(record.diagnostics, findings=(finding, *record.diagnostics.findings)))


def of_draws(record: Record, relabelled: Relabelled) -> Record:
    """With the findings about the components, the engine's run and the search for optima."""
    draws, mixing = record.draws, Mixing()
    findings = list(components.Components(record, relabelled).findings())
    if record.engine.has_chains:
        mixing = measure_mixing(
            relabelled.reported | {"the log-likelihood": draws.stats["total_log_likelihood"]},
            draws.shape,
            draws.nearest,
        )
        findings += [*chains.findings(record, mixing), *modes.findings(record, relabelled)]
    else:
        findings += approximation.findings(record)
    record = _with_mixing(record, mixing).with_findings(findings)
    return record.with_findings([*optima.findings(record, relabelled), *approximation.rounding(record)])


def of_unknown_k(record: Record) -> Record:
    """The same, from quantities that need no labels. Each number of clusters counts as a mode."""
    stats = record.draws.stats
    log_likelihood = {"the log-likelihood": stats["total_log_likelihood"]}
    mixing = measure_mixing(log_likelihood, record.draws.shape, stats["n_occupied"])
    return _with_mixing(record, mixing).with_findings(
        [*unknown_k.findings(record, mixing), *approximation.rounding(record)]
    )


def of_assumptions(record: Record) -> Record:
    """With the findings about what the model assumes of the data."""
    record = record.with_findings([finding for check in _OF_ASSUMPTIONS for finding in check(record)])
    record = record.with_findings(instruments.findings(record))
    record = record.with_findings(noise.findings(record))
    return record.with_findings(family.findings(record))


def _with_mixing(record: Record, mixing: Mixing) -> Record:
    return record.with_diagnostics(replace(record.diagnostics, max_rhat=mixing.max_rhat, min_ess=mixing.min_ess))
