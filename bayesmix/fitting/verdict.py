"""Put the checks of a fit's draws together into its diagnostics."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesmix import backends
from bayesmix.analysis.diagnostics import Diagnostics, Finding, diagnose
from bayesmix.analysis.posterior import Relabelled
from bayesmix.analysis.scoring import as_sampled
from bayesmix.analysis.unknown import collapsed_clusters, diagnose_unknown_k
from bayesmix.engines.base import Draws
from bayesmix.engines.feed import Feed
from bayesmix.fitting.intake import Bound
from bayesmix.result import censoring_checks, dependence, subject_checks
from bayesmix.result.component_checks import ComponentChecks, describe_collapse
from bayesmix.result.record import Record, row_noun
from bayesmix.result.uncertainty import reported, uncertainty
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement

_N_PROBED_DRAWS = 8
_FEW_CELLS, _MAX_RIDGE_SIZE = 3, 200  # cells for each parameter, and parameters
_MAX_ROUNDING = 0.5  # in the log-likelihood of all rows: as much as one posterior sd of a parameter


def of_fixed_k(bound: Bound, draws: Draws, relabelled: Relabelled) -> Diagnostics:
    checks = ComponentChecks(bound.binding, draws, relabelled, bound.feed.sample, sampled=bound.full_data is not None)
    return diagnose(draws, relabelled, bound.engine, [*bound.doubts, *checks.findings()], row_noun(bound.binding))


def of_unknown_k(bound: Bound, draws: Draws) -> Diagnostics:
    findings = list(bound.doubts)
    if (collapsed := collapsed_clusters(draws)) is not None:
        message = describe_collapse(bound.binding, as_sampled(draws), collapsed)
        findings.append(Finding("collapsed", f"Some clusters {message}"))
    return diagnose_unknown_k(draws, findings)


def with_assumptions_checked(record: Record) -> Record:
    """Add the findings about what the model assumes of the data, which take a whole record to check."""
    checks = dependence.findings, subject_checks.findings, censoring_checks.findings, _ridge
    diagnostics = record.diagnostics.with_findings(finding for check in checks for finding in check(record))
    whole = record.all_draws and replace(record.all_draws, diagnostics=diagnostics)
    return replace(record, diagnostics=diagnostics, all_draws=whole)


def _ridge(record: Record) -> Iterator[Finding]:
    """A small table of answers may fail to identify a model that has fewer parameters than it has cells.

    Under a posterior that shows as wide intervals. An estimate would look like any other.
    """
    target, kinds = record.draws.target, {finding.kind for finding in record.diagnostics.findings}
    suspect = record.mixture and record.binding.n_cells < _FEW_CELLS * target.n_free and target.size <= _MAX_RIDGE_SIZE
    if record.engine.has_posterior or not suspect or kinds & {"unidentified", "empty", "twins", "unconverged"}:
        return
    if uncertainty(record).table(lambda scorer: reported(record, scorer)["pi"], 0.5)["sd"].isna().any():
        yield Finding(
            "unidentified",
            "The data can't identify this model: the likelihood is just as high for other class sizes. Predictions "
            "hold, but the components are arbitrary. Use fewer components or more columns.",
        )


def with_rounding(diagnostics: Diagnostics, draws: Draws, feed: Feed) -> Diagnostics:
    """Add a finding if float32 was asked for and is too coarse for this data."""
    return replace(diagnostics, findings=(*diagnostics.findings, *_rounding(draws, feed)))


def _rounding(draws: Draws, feed: Feed) -> Iterator[Finding]:
    """Float32 against float64 on the relabelling rows. Rounding errors add up as the square root of their number."""
    if not feed.placement.single:
        return
    rows = replace(draws.relabelling_rows, weight=np.ones(len(draws.relabelling_rows)))
    params = {name: values[:_N_PROBED_DRAWS] for name, values in draws.flat.items()}
    with backends.using(backends.preferred("xla")):
        single, double = (
            Feed(rows, Placement(single=single)).log_likelihoods(draws.target, params, None, Progress(False))
            for single in (True, False)
        )
    error = np.sqrt(np.mean((single - double) ** 2) * feed.sample.weight.sum() / len(rows))
    if not error < _MAX_ROUNDING:
        yield Finding(
            "precision",
            f"Float32 puts an error of about {error:.2g} into the log-likelihood, which is enough to move the "
            'answers. Fit again with precision="float64".',
        )
