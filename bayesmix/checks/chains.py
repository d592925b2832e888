"""Findings about Markov chains: whether they agree, and whether NUTS could follow the posterior."""

from collections.abc import Iterator

import numpy as np

from bayesmix.checks.components import fewer_components
from bayesmix.engines.mixing import Mixing
from bayesmix.findings import Finding, Kind, Remedy, Severity, UseEngine, thresholds
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.text import DRAWS, FEWER_COMPONENTS, either


def findings(record: Record, mixing: Mixing) -> Iterator[Finding]:
    if poor := poor_mixing(record, mixing):
        yield poor
    if (swapped := _swapped_share(record.permutation, record.draws.nearest)) > thresholds.SWAPPED_DRAWS:
        text = f"Labels were swapped in {swapped:.0%} of the draws. That is harmless, and relabelling has mended it."
        yield Finding(Kind.SWAPPED, text, severity=Severity.NOTE, figures={"share": swapped})
    yield from _trajectories(record, mixed=not poor)


def poor_mixing(record: Record, mixing: Mixing) -> Finding | None:
    """The comparisons are written so that NaN fails them."""
    faults = []
    if not mixing.max_rhat <= thresholds.MAX_RHAT:
        faults.append(
            f"R-hat is {mixing.max_rhat:.3f} (for {mixing.worst}), where at most {thresholds.MAX_RHAT} is wanted"
        )
    if not mixing.min_ess >= thresholds.MIN_ESS:
        faults.append(f"the least ESS is {mixing.min_ess:,.0f}, where {thresholds.MIN_ESS} is wanted")
    text = f"The chains mixed poorly: {', and '.join(faults)}. Ask for more {DRAWS}, or use a simpler model."
    figures = {"max_rhat": mixing.max_rhat, "min_ess": mixing.min_ess}
    return Finding(Kind.MIXING, text, more_draws(record), figures=figures) if faults else None


def more_draws(record: Record) -> UseEngine:
    """Four times as many halve the Monte Carlo error. A chain needs at least as many as the ESS that is wanted."""
    return UseEngine(record.engine.name, {"draws": max(4 * record.draws.shape[1], thresholds.MIN_ESS)})


def _swapped_share(permutation: Array, nearest: Array) -> float:
    """The share of draws whose labels [S, K] differ from the usual ones near their optimum [S]."""
    together = (permutation[nearest == one] for one in np.unique(nearest))
    return 1 - sum(np.unique(draws, axis=0, return_counts=True)[1].max() for draws in together) / len(permutation)


def _trajectories(record: Record, mixed: bool) -> Iterator[Finding]:
    def advice(fault: Kind) -> tuple[str, Remedy | None]:
        option = record.engine.remedy(fault)
        changes = [
            option and option.text,
            record.n_components > 1 and FEWER_COMPONENTS,
            either("tighter priors", "a simpler model"),
        ]
        return f"Use {' or '.join(change for change in changes if change)}.", option or fewer_components(record.binding)

    if count := record.diagnostics.divergences:
        words, remedy = advice(Kind.DIVERGENCES)
        text = f"{count} draw(s) diverged, so part of the posterior may be missed. {words}"
        yield Finding(Kind.DIVERGENCES, text, remedy, figures={"divergences": count})
    if (share := float(np.mean(record.draws.stats.get("reached_max_treedepth", 0)))) >= thresholds.CUT_SHORT_DRAWS:
        words, remedy = ("The chains mixed all the same.", None) if mixed else advice(Kind.DEPTH)
        text = f"{share:.0%} of the trajectories hit the depth limit, which slows mixing but adds no bias. {words}"
        yield Finding(Kind.DEPTH, text, remedy, Severity.NOTE if mixed else Severity.WARNING, {"share": share})
