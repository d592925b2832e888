"""A finding that the classes owe their shape to a family whose tails are too light for the data."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.relabel import matching, share_moved
from bayesmix.engines.base import Draws
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Guess
from bayesmix.engines.scoring import Scorer, as_sampled
from bayesmix.errors import BayesmixError
from bayesmix.findings import Finding, Kind, Severity, thresholds
from bayesmix.models.mixture.suggestions import Wider, wider_families
from bayesmix.record.record import Record
from bayesmix.resampling.refit import Refit
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, standardise
from bayesmix.runtime.random import Purpose, generator
from bayesmix.text import IN_COLUMNS, listing

_MAX_ROWS, _MAX_SIZE, _N_STARTS = 2000, 600, 8  # so that a second fit is quick


def findings(record: Record) -> Iterator[Finding]:
    """Moments within the classes raise a suspicion. A fit of the wider family, by EM, decides it."""
    binding = record.binding
    if not (record.parts and record.diagnostics.ok and record.draws.optima) or record.n_components == 1:
        return
    if (
        binding.groups is not None
        or binding.varies
        or sparse.issparse(binding.table)
        or binding.target.size > _MAX_SIZE
    ):
        return
    rows = record.effective(record.rows.positive)
    rows = rows.pick(_MAX_ROWS, generator(record.seed, Purpose.FAMILY))
    scorer = record.first.at(record.draws.optima[0].u[None])
    responsibilities, log_likelihood = _scored(scorer, rows)
    params, found = {name: values[0] for name, values in scorer.params.items()}, []
    members = responsibilities[np.argsort(scorer.permutation[0])] * rows.weight  # under the labels of `params`

    def best_of(target: Target, guess: Guess | None = None) -> Draws:
        return Refit(record, rows, guess).run(
            EM(starts=_N_STARTS, map=record.engine.uses_prior), Progress(False), target
        )

    for wider in wider_families(binding, params, rows.fields, members):
        with suppress(BayesmixError):
            draws = best_of(wider.target(binding, record.rows))
            # Where a model has components to spare, two searches differ by more as it grows.
            n_free, best = draws.target.n_free, draws.optima[0]
            least = thresholds.FAMILY_GAIN + n_free / 10 + max(n_free - binding.target.n_free, 0) / 2
            if best.collapsed or best.log_likelihood < log_likelihood + least:
                continue
            # The gain must be the family's, so the model gets a start from the classes that the wider one found.
            others = _scored(as_sampled(draws), rows)[0]
            own = best_of(binding.target, Guess(replace(rows, label=others.argmax(0).astype(np.int32)))).optima[0]
            gain = best.log_likelihood - max(log_likelihood, -np.inf if own.collapsed else own.log_likelihood)
            if gain > least:
                moved = share_moved(responsibilities, others, rows.weight)
                shift = _shift(responsibilities, others, rows)
                found.append((gain, _finding(wider, gain, moved, shift, len(binding.choices) > 1)))
    if found:
        yield max(found, key=lambda pair: pair[0])[1]


def _scored(scorer: Scorer, rows: Rows) -> tuple[Array, float]:
    """The responsibilities [K, N] and the log-likelihood, under the first draw."""
    responsibilities, totals = scorer.map(rows, lambda table, totals: (table[0].T, totals[0]), Progress(False))
    return responsibilities.T, float(totals @ rows.weight)


def _shift(first: Array, second: Array, rows: Rows) -> float:
    """How far the centre of a class moves between two tables of responsibilities [K, N], in a column's sds."""
    first, second = first * rows.weight, second[matching(first, second, rows.weight)] * rows.weight
    large = np.maximum(first.sum(1), second.sum(1)) > thresholds.FAMILY_MOVED * rows.weight.sum() / 2
    points = standardise(rows.fields["y"])
    before, after = (own[large] @ points / (own[large].sum(1, keepdims=True) + 1e-300) for own in (first, second))
    return float(np.abs(after - before).max(initial=0))


def _finding(wider: Wider, gain: float, moved: float, shift: float, in_block: bool) -> Finding:
    text = (
        f"Within the classes, the values of {listing(wider.choice.columns)} {wider.fault}. {wider.remedy.text}"
        f"{IN_COLUMNS * in_block} raises the log-likelihood by {gain:,.0f}"
    )
    finding = Finding(Kind.FAMILY, text, wider.remedy, figures={"gain": gain, "rows_moved": moved, "shift": shift})
    if moved > thresholds.FAMILY_MOVED or shift > thresholds.FAMILY_SHIFT:
        advice = (
            "These classes partly stand in for that shape. Use that family, or more components if a group is missing."
        )
        return replace(finding, text=f"{text}, and clusters {moved:.0%} of the rows differently. {advice}")
    return replace(finding, text=f"{text}, but moves only {moved:.1%} of the rows.", severity=Severity.NOTE)
