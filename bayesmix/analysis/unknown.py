"""Diagnostics for an unknown number of components, from quantities that depend on neither labels nor K."""

from collections.abc import Iterator

import numpy as np

from bayesmix.analysis.diagnostics import Diagnostics, Finding, optima_table, poor_mixing
from bayesmix.analysis.mixing import measure_mixing
from bayesmix.analysis.posterior import report_widths
from bayesmix.engines.base import Draws
from bayesmix.errors import listing
from bayesmix.runtime.numerics import Array

_MAX_ERROR = 0.04  # the Monte Carlo error of a probability in n_clusters()


def diagnose_unknown_k(draws: Draws, earlier: list[Finding]) -> Diagnostics:
    n_clusters, most = draws.stats["n_occupied"], draws.target.n_components
    mixing = measure_mixing({"the log-likelihood": draws.stats["total_log_likelihood"]}, draws.shape)
    findings = earlier + (list(_number_of_clusters(n_clusters)) or poor_mixing(mixing))
    if (pressed := (n_clusters == most).mean()) > 0.01 and most > 1:
        message = f"In {pressed:.0%} of the draws every one of the {most} components allowed is in use."
        remedy = "Raise max_components (or lengthen a k_prior list), or check that the family suits the data."
        findings.append(Finding("limit", f"{message} {remedy}"))
    return Diagnostics(
        tuple(findings), mixing.max_rhat, mixing.min_ess, 0, np.nan, optima_table(draws, has_chains=True)
    )


def collapsed_clusters(draws: Draws) -> Array | None:
    """[S, K]: the clusters of several rows that are narrower than the data's rounding, if many draws have one."""
    collapsed = (report_widths(draws) < 1) & (draws.flat["counts"] > 1)
    return collapsed if collapsed.any(1).mean() > 0.1 else None


def _number_of_clusters(n_clusters: Array) -> Iterator[Finding]:
    """A rare visit to another number spoils R-hat and changes no answer, so the answers' own error is judged."""
    values = np.unique(n_clusters)
    halves = np.concatenate([(half[..., None] == values).mean(1) for half in np.array_split(n_clusters, 2, axis=1)])
    by_chain = (n_clusters[..., None] == values).mean(1)
    if np.abs(by_chain - by_chain.mean(0)).sum(1).max() / 2 > 0.4:
        message = f"The chains disagree on the number of clusters, favouring {listing(values[by_chain.argmax(1)])}."
        yield Finding("modes", f"{message} Ask for more draws and a longer warm-up.")
    elif (error := halves.std(0, ddof=1).max() / np.sqrt(len(halves))) > _MAX_ERROR:
        message = f"The number of clusters mixed slowly: its probabilities may be off by {2 * error:.2f}."
        yield Finding("mixing", f"{message} Ask for more draws: four times as many halve that.")
