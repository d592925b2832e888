"""Findings about an unknown number of components, from quantities that depend on neither labels nor K."""

from collections.abc import Iterator

import numpy as np

from bayesmix.analysis.posterior import report_widths
from bayesmix.checks.chains import more_draws, poor_mixing
from bayesmix.checks.components import collapse
from bayesmix.engines.mixing import Mixing, error_of_k
from bayesmix.findings import Finding, Kind, SetOption, thresholds
from bayesmix.record.record import Record
from bayesmix.text import DRAWS, either, listing


def findings(record: Record, mixing: Mixing) -> Iterator[Finding]:
    draws, most = record.draws, record.n_components
    collapsed = (report_widths(draws) < 1) & (draws.flat["counts"] > 1)
    if collapsed.any(1).mean() > thresholds.OFTEN:
        yield collapse(record, "Some clusters", collapsed)
    if finding := _number_of_clusters(record) or poor_mixing(record, mixing):
        yield finding
    if most > 1 and (share := (draws.stats["n_occupied"] == most).mean()) > thresholds.DRAWS_AT_MAX_K:
        limit = either("max_components (or lengthen a k_prior list)", "--max-components")
        yield Finding(
            Kind.LIMIT,
            f"In {share:.0%} of the draws every one of the {most} components allowed is in use. Raise {limit}, or "
            "check that the family suits the data.",
            SetOption("max_components", 2 * most),
            figures={"share": share},
        )


def _number_of_clusters(record: Record) -> Finding | None:
    """A rare visit to another number spoils R-hat and changes no answer, so the answers' own error is judged."""
    n_clusters = record.draws.stats["n_occupied"]
    values = np.unique(n_clusters)
    by_chain = (n_clusters[..., None] == values).mean(1)
    if (distance := np.abs(by_chain - by_chain.mean(0)).sum(1).max() / 2) > thresholds.K_DISAGREEMENT:
        text = f"The chains disagree on the number of clusters, favouring {listing(values[by_chain.argmax(1)])}."
        advice = f"Ask for more {DRAWS} and a longer {either('warm-up', '--warmup')}."
        return Finding(Kind.MODES, f"{text} {advice}", more_draws(record), figures={"total_variation": distance})
    if (error := error_of_k(n_clusters)) > thresholds.K_ERROR:
        text = f"The number of clusters mixed slowly: its probabilities may be off by {2 * error:.2f}."
        advice = f"Ask for more {DRAWS}: four times as many halve that."
        return Finding(Kind.MIXING, f"{text} {advice}", more_draws(record), figures={"error": error})
    return None
