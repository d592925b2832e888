"""From raw draws to a relabelled, checked record."""

from dataclasses import replace

from bayesmix.analysis.posterior import relabel
from bayesmix.checks import verdict
from bayesmix.errors import ModelError
from bayesmix.record.record import Record
from bayesmix.result import sandwich
from bayesmix.result.conditioning import condition
from bayesmix.runtime import Progress


def conclude(record: Record, progress: Progress) -> Record:
    """Relabel the draws and then check them. In the other order, swapped labels would read as poor mixing."""
    if not (record := verdict.of_numbers(record)).finite:
        if record.unknown_k:  # there is no number of clusters to condition on
            raise ModelError(" ".join(finding.text for finding in record.diagnostics.findings))
        return record
    with record.computing():
        if record.unknown_k:
            record = condition(verdict.of_unknown_k(record), progress)
        else:
            relabelled = relabel(record.draws, record.binding.variables, progress)
            progress.stage("Checking")
            record = verdict.of_draws(replace(record, permutation=relabelled.permutation), relabelled)
        record = verdict.of_assumptions(record)
        if record.sampling is not None and record.engine.has_posterior:
            record = sandwich.corrected(record, record.sampling, progress)
    return record
