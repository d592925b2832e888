"""From raw draws to a relabelled, checked record."""

from dataclasses import replace

from bayesmix.analysis.posterior import relabel
from bayesmix.checks import verdict
from bayesmix.engines.scoring import matched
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
            record = _matched(record)
            relabelled = relabel(record.draws, record.binding.variables, progress)
            progress.stage("Checking")
            record = verdict.of_draws(replace(record, permutation=relabelled.permutation), relabelled)
        record = verdict.of_assumptions(record)
        if record.sampling is not None and record.engine.has_posterior:
            record = sandwich.corrected(record, progress)
    return record


def _matched(record: Record) -> Record:
    """The search has matched an estimate's further labels already, and on more rows."""
    draws = record.draws
    if draws.target.n_label_sets == 1 or not record.engine.has_posterior:
        return record
    flat = matched(draws.target, draws.relabelling_rows, draws.flat)
    params = {name: flat[name].reshape(own.shape) for name, own in draws.params.items()}
    return replace(record, draws=replace(draws, params=params))
