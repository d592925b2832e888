"""A finding that an integral over a trait or over random effects takes too few nodes, or that none would do."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesmix.density.grid import MAX_NODES
from bayesmix.engines.scoring import Scorer
from bayesmix.findings import Finding, Kind, SetOption, thresholds
from bayesmix.findings.remedies import POSTERIOR_MODE
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.random import Purpose, generator
from bayesmix.text import either, listing

_MAX_ROWS = 1000


def findings(record: Record) -> Iterator[Finding]:
    """Of traits, against a finer grid, at the draw of highest likelihood."""
    if not (nodes := [part.n_nodes for part in record.parts if part.has_trait]):
        return
    if steps := _steps(record):
        yield Finding(
            Kind.BOUNDARY,
            f"The loading of {listing(steps)} runs to infinity, so that the trait decides the answer outright, and "
            f"standard errors don't hold. Use {POSTERIOR_MODE.text} or the posterior, whose prior keeps it finite.",
            POSTERIOR_MODE,
        )
        return
    rows = record.effective(record.rows.positive)
    sample = rows.pick(_MAX_ROWS, generator(record.seed, Purpose.DEPENDENCE))

    def mean_score(scorer: Scorer) -> float:
        (scores,) = scorer.map(sample, lambda _, totals: (totals[0],), Progress(False))
        return float(np.average(scores, 0, sample.weight))

    target = record.draws.target
    finer = target.replace(parts=tuple(own.replace(family=own.family.refined() or own.family) for own in record.parts))
    error = abs(mean_score(replace(record.best, target=finer)) - mean_score(record.best))
    yield from too_coarse("LatentTrait", max(nodes), 1, error, rows.weight.sum())


def _steps(record: Record) -> list[str]:
    """The items that are a step in their trait, which no grid resolves. A prior prevents that."""
    found = set()
    for part in () if record.engine.uses_prior else record.parts:
        if part.has_trait and "loading" not in part.family.held:
            largest = np.abs(record.reported()[f"{part.prefix}loading"]).max((0, 1))
            found |= set(np.array(part.columns)[largest > thresholds.MAX_LOADING])
    return [record.binding.schema.names[d] for d in sorted(found)]


def too_coarse(owner: str, nodes: int, n_latents: int, error: float, n_rows: float) -> Iterator[Finding]:
    """`error` is that in a row's log-likelihood, on average."""
    if (total := error * n_rows) > thresholds.QUADRATURE_ERROR * max(1, np.sqrt(n_rows / 1000)):
        # From one node to the default, and then about twice as many points in all.
        more = min(2 * nodes + 19 if n_latents == 1 else max(3 * nodes // 2, 21), MAX_NODES)
        yield Finding(
            Kind.QUADRATURE,
            f"With {nodes} node(s), the integral over the {'trait' if owner == 'LatentTrait' else 'random effects'} "
            f"puts an error of about {total:.2g} into the log-likelihood. Fit again with more, as in "
            f"{either(f'{owner}(..., nodes={more})', f'--nodes {more}')}.",
            SetOption("nodes", more),
            figures={"error": total},
        )
