"""Findings about work that stops short of the exact answer: an optimiser, a variational posterior, and float32."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from bayesmix import backends
from bayesmix.engines.base import Draws
from bayesmix.engines.feed import Feed
from bayesmix.engines.importance import efficiency, good_k
from bayesmix.findings import Finding, Kind, SetOption, UseEngine, thresholds
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.text import FEWER_COMPONENTS

_N_PROBED_DRAWS = 8  # rounding errors differ little between draws


def findings(record: Record) -> Iterator[Finding]:
    """For an engine without chains."""
    if not record.draws.converged and (remedy := record.engine.remedy(Kind.UNCONVERGED)):
        simpler = f", or {FEWER_COMPONENTS}" if record.n_components > 1 else ""
        text = f"{record.engine.name} was still improving when it stopped. Use {remedy.text}{simpler}."
        yield Finding(Kind.UNCONVERGED, text, remedy)
    if record.engine.has_posterior:
        yield from _importance_weights(record.draws)


def pareto_limit(draws: Draws) -> float:
    """The highest Pareto k that can be trusted, for as many draws as SVI's check scored."""
    return good_k(int((~np.isnan(draws.stats["total_log_likelihood"])).sum()))


def _importance_weights(draws: Draws) -> Iterator[Finding]:
    figures = {"pareto_k": draws.pareto_k, "limit": (limit := pareto_limit(draws))}
    narrow = f"intervals may be too narrow. Use {BY_NUTS.text} where they matter."
    if draws.pareto_k <= limit:
        if (worth := _distinct_worth(draws)) < min(thresholds.MIN_DISTINCT_DRAWS, draws.shape[1] / 4):
            text = (
                f"The approximation is so far from the posterior that its corrected draws are worth only {worth:.0f} "
                f"independent ones, and {narrow}"
            )
            yield Finding(Kind.APPROXIMATION, text, BY_NUTS, figures=figures | {"effective_draws": worth})
    elif not _nearly_exact(draws):
        remedy, advice = BY_NUTS, f"Means and assignments are usually still close, but {narrow}"
        if draws.pareto_k <= thresholds.MAX_PARETO_K and not np.isnan(draws.stats["total_log_likelihood"]).any():
            remedy = UseEngine("SVI", {"draws": thresholds.DRAWS_FOR_MAX_PARETO_K})
            advice = f"They are too few to check it by. Use {remedy.text} or more."
        text = (
            f"The approximation's Pareto k is {draws.pareto_k:.2f}, and the limit for this many draws is {limit:.2f}."
        )
        yield Finding(Kind.APPROXIMATION, f"{text} {advice}", remedy, figures=figures)


def _nearly_exact(draws: Draws) -> bool:
    """Whether many importance weights are all nearly equal. Pareto k is the shape of their tail, however slight."""
    log_ratios = (draws.stats["log_prior_ratio"] + draws.stats["total_log_likelihood"]).ravel()
    log_ratios = log_ratios[~np.isnan(log_ratios)]
    if len(log_ratios) < thresholds.NEARLY_EQUAL_DRAWS:
        return False
    return efficiency(log_ratios - logsumexp(log_ratios)) >= thresholds.NEARLY_EQUAL_EFFICIENCY


def _distinct_worth(draws: Draws) -> float:
    """The effective number of draws, some of which resampling has repeated. Pareto k can miss that."""
    copies = np.unique(draws.stats["log_prior_ratio"], return_counts=True)[1]
    return float(copies.sum() ** 2 / (copies**2).sum())


def rounding(record: Record) -> Iterator[Finding]:
    """Float32 against float64 on the relabelling rows. Rounding errors add up as the square root of their number."""
    if not record.placement.single:
        return
    draws = record.draws
    rows = replace(draws.relabelling_rows, weight=np.ones(len(draws.relabelling_rows)))
    params = {name: values[:_N_PROBED_DRAWS] for name, values in draws.flat.items()}
    with backends.using(backends.preferred("xla")):
        single, double = (
            Feed(rows, Placement(single=single)).log_likelihoods(draws.target, params, None, Progress(False))
            for single in (True, False)
        )
    error = np.sqrt(np.mean((single - double) ** 2) * record.rows.weight.sum() / len(rows))
    if not error < thresholds.MAX_ROUNDING:
        remedy = SetOption("precision", "float64")
        text = (
            f"Float32 puts an error of about {error:.2g} into the log-likelihood, which is enough to move the answers."
        )
        yield Finding(Kind.PRECISION, f"{text} Fit again with {remedy.text}.", remedy, figures={"error": error})
