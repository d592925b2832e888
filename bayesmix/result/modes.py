"""One optimum of a fit, as a fit of its own."""

from dataclasses import replace

from bayesmix import backends
from bayesmix.checks import verdict
from bayesmix.engines.run import run_engine
from bayesmix.engines.scoring import as_sampled
from bayesmix.errors import ModelError, require_count
from bayesmix.findings import Finding, Kind, Severity
from bayesmix.record.record import Record
from bayesmix.resampling.refit import Refit
from bayesmix.result.conclusion import conclude
from bayesmix.runtime import Progress

# The findings that need no fit, and so hold for every mode.
_OF_INPUT = frozenset(
    (
        *(Kind.BLANKS, Kind.CODE, Kind.DEGREES, Kind.DESIGN, Kind.DUMMIES, Kind.IDENTIFIER, Kind.IGNORED, Kind.LABELS),
        *(Kind.OUTLYING, Kind.PILE, Kind.ROUNDED, Kind.SPELLING, Kind.UNIDENTIFIED, Kind.VISITS, Kind.WEIGHTS),
    )
)


def mode(record: Record, place: int) -> Record:
    """The engine runs again from that mode, and keeps only the draws that are nearer to it than to any other."""
    optima, modes = record.draws.optima, record.draws.modes
    if not optima:
        raise ModelError("With K unknown there is no search for optima. See n_clusters(), and fit the K that you want.")
    require_count("i", place, 0)
    if place >= len(modes):
        raise ModelError(f"i must be a row of diagnostics.optima, from 0 to {len(modes) - 1}, not {place}.")
    if record.full_data or record.stacked or len(optima[0].u) < record.draws.target.size:
        raise ModelError(
            "This fit can't go back to its optima: its rows were read in batches, its chains were stacked, or it was "
            "saved without them. Fit again, to a table in memory."
        )
    own, others = ([optima[i] for i in range(len(optima)) if (i in modes[place]) == kept] for kept in (True, False))
    feed = replace(Refit(record, record.rows).feed, optima=(*own, *others), confined=len(own))
    mass = sum(optimum.mass for optimum in own)
    share = f", which has {mass:.0%} of the posterior" if record.engine.has_posterior else ""
    text = f"This is mode {place} of a fit{share}. Every number is conditional on it, and leaves out the others."
    findings = (
        *(finding for finding in record.diagnostics.findings if finding.kind in _OF_INPUT),
        Finding(Kind.CONDITIONAL, text, None, Severity.NOTE, {"mode": place, "share": mass}),
    )
    with Progress(record.show_progress) as progress:
        backend = backends.preferred(record.backend)
        draws = run_engine(record.engine, record.draws.target, feed, record.seed, backend, progress).draws
        diagnostics = verdict.unchecked(findings, draws, record.engine)
        raw = replace(record, draws=draws, permutation=as_sampled(draws).permutation, diagnostics=diagnostics)
        return conclude(raw, progress)
