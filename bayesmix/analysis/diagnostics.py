"""What is wrong with a fit, in plain sentences with a remedy."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.analysis import components
from bayesmix.analysis.mixing import Mixing, chain_disagreement, measure_mixing, swapped_share
from bayesmix.analysis.posterior import Relabelled
from bayesmix.engines.base import REAL_MASS, Draws, Optimum
from bayesmix.errors import listing
from bayesmix.importance import GOOD_K
from bayesmix.target.base import Binding

GOOD_RHAT = 1.01
GOOD_ESS = 400
_QUITE_DIFFERENT = 1 / 3  # share of rows


class Finding(NamedTuple):
    kind: str
    message: str
    harmless: bool = False


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """`max_rhat` and `min_ess` are NaN where there are no chains, and `pareto_k` is for SVI alone.

    `optima` lists the distinct solutions that the start search found.
    """

    findings: tuple[Finding, ...]
    max_rhat: float
    min_ess: float
    divergences: int
    pareto_k: float
    optima: pd.DataFrame = field(compare=False)

    @property
    def ok(self) -> bool:
        return all(finding.harmless for finding in self.findings)

    @property
    def messages(self) -> list[str]:
        return [finding.message for finding in self.findings]

    @property
    def verdict(self) -> str:
        figures = ""
        if not np.isnan(self.max_rhat):
            figures = (
                f" (R-hat at most {self.max_rhat:.3f}, ESS at least {self.min_ess:,.0f}, "
                f"{self.divergences} divergences)"
            )
        elif not np.isnan(self.pareto_k):
            figures = f" (Pareto k of the approximation {self.pareto_k:.2f})"
        return ("No problems found" if self.ok else "Treat this fit with care") + figures + "."

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"- {message}" for message in self.messages)])


def diagnose(draws: Draws, relabelled: Relabelled, binding: Binding, kind: str) -> Diagnostics:
    mixing, divergences = Mixing(), int(np.sum(draws.stats.get("diverging", 0)))
    findings = [*identification(binding), *_components(draws, relabelled, binding.classes)]
    if kind == "chains":
        checked = relabelled.reported | {"the log-likelihood": draws.stats["total_log_likelihood"]}
        mixing = measure_mixing(checked, draws.shape)
        findings += _chains(draws, relabelled, mixing, divergences)
    else:
        findings += _optimiser(draws, kind)
    if not any(finding.kind in ("unidentified", "modes") and not finding.harmless for finding in findings):
        findings += _rivals(draws, kind)
    findings.sort(key=lambda finding: finding.harmless)
    return Diagnostics(tuple(findings), *mixing[:2], divergences, draws.pareto_k, optima_table(draws, kind))


def poor_mixing(mixing: Mixing) -> list[Finding]:
    message = (
        f"The chains mixed poorly: R-hat is {mixing.max_rhat:.3f} (for {mixing.worst}) and the least ESS is "
        f"{mixing.min_ess:,.0f}, where {GOOD_RHAT} and {GOOD_ESS} are wanted. "
        "Ask for more draws, or use a simpler model."
    )
    return [Finding("mixing", message)] if mixing.max_rhat > GOOD_RHAT or mixing.min_ess < GOOD_ESS else []


def identification(binding: Binding) -> Iterator[Finding]:
    target = binding.target
    n_free, free_labels = target.n_free, any(len(group) > 1 for group in target.exchangeable)
    if n_free > binding.n_cells - 1 and free_labels and not (target.open_ended or target.sparse):
        yield Finding(
            "unidentified",
            f"The data can't identify this model: it has {n_free} parameters, and the table of possible answers "
            f"has {binding.n_cells - 1:.0f} degree(s) of freedom, however many rows there are. Predictions hold, but "
            "the components are arbitrary. Use fewer components or more columns.",
        )


def _components(draws: Draws, relabelled: Relabelled, classes: list[Any]) -> Iterator[Finding]:
    def named(which: Any) -> str:
        members = np.arange(len(classes))[which]
        return f"Component{'s' * (len(members) > 1)} {listing((classes[k] for k in members), 20)}"

    shares, weight = relabelled.shares, draws.landmarks.weight
    empty = components.empty(shares, weight)
    if empty.any():
        message = f"{named(empty)}: empty, with less than one row. Their parameters say nothing about the data."
        expected = draws.target.sparse
        yield Finding(
            "empty", f"{message} {'Sparse weights intend this.' if expected else 'Use fewer components.'}", expected
        )
    for members in components.twins(shares, weight, empty):
        yield Finding(
            "twins",
            f"{named(members)} are twins: they cover the same rows, and the data can hardly tell them apart. "
            "Read them as one, or use fewer components; bm.select compares the choices.",
        )
    collapsed = components.collapsed(relabelled.narrowest) & ~empty
    remedy = (
        "Drop any column that follows from the others, use fewer components or a tied covariance, or give tied "
        "values a family for discrete data."
    )
    if collapsed.any():
        yield Finding(
            "collapsed",
            f"{named(collapsed)} collapsed onto one value: narrower than the step to which the data was "
            f"recorded, which inflates the likelihood. {remedy}",
        )
    elif (lone := components.on_one_row(shares, weight, relabelled.narrowest) & ~empty).any():
        message = f"{named(lone)} sits on one value, so its width comes from the prior alone."
        yield Finding("collapsed", f"{message} If that value is an outlier, use StudentT() or fewer components.")
    elif draws.optima and draws.optima[0].collapsed:
        message = "In every start a component collapsed onto a handful of rows, which inflates the likelihood."
        yield Finding("collapsed", f"{message} {remedy}")


def _chains(draws: Draws, relabelled: Relabelled, mixing: Mixing, divergences: int) -> Iterator[Finding]:
    between, within = chain_disagreement(relabelled.shares, draws.landmarks.weight, draws.shape)
    n_homes = len(set(draws.homes))
    if mixing.max_rhat > 1.05 and between > max(2 * within, 0.005):
        yield Finding(
            "modes",
            f"The chains sit in different modes, which cluster {between:.0%} of the rows differently; these are not "
            f"swapped labels.{_masses(draws.optima) if n_homes > 1 else ''} Summaries blend the modes by their number "
            "of chains, not by their mass. Look at each chain, weight them with fit.stack_chains(), or try another K.",
        )
    elif poor := poor_mixing(mixing):
        yield from poor
    elif n_homes > 1:
        message = f"The chains started in {n_homes} different modes and moved freely between them. Nothing to do."
        yield Finding("modes", message, harmless=True)
    if divergences:
        yield Finding(
            "divergences",
            f"{divergences} draw(s) diverged, so part of the posterior may be missed. Use NUTS(target_accept=0.98), "
            "fewer components, or tighter priors.",
        )
    if (swapped := swapped_share(relabelled.permutation, draws.homes)) > 0.01:
        message = f"Labels were swapped in {swapped:.0%} of the draws. That is harmless, and relabelling has mended it."
        yield Finding("swapped", message, harmless=True)


def _optimiser(draws: Draws, kind: str) -> Iterator[Finding]:
    if not draws.converged:
        what, option = ("EM", "EM(max_iter=...)") if kind == "point" else ("SVI", "SVI(max_steps=...)")
        yield Finding(
            "unconverged", f"{what} was still improving when it stopped. Raise {option}, or use fewer components."
        )
    if draws.pareto_k > GOOD_K:
        yield Finding(
            "approximation",
            f"The approximation's Pareto k is {draws.pareto_k:.2f}, above {GOOD_K}. Means and assignments are usually "
            'still close, but intervals may be too narrow. Use engine="nuts" where they matter.',
        )


def _masses(optima: tuple[Optimum, ...]) -> str:
    shares = ", ".join(f"{optimum.mass:.0%}" for optimum in optima if optimum.mass >= REAL_MASS)
    return f" Chains were started in each rival optimum; their estimated masses are {shares}."


def _rivals(draws: Draws, kind: str) -> Iterator[Finding]:
    """Optima that the fit leaves out, though they have real mass or differ from the best only by luck."""

    def by_luck(rival: Optimum) -> bool:
        gap = draws.optima[0].log_likelihood - rival.log_likelihood
        return rival.moved > _QUITE_DIFFERENT and gap < 2.5 * rival.gap_se + 0.5 and not rival.collapsed

    ignored = [rival for place, rival in enumerate(draws.optima) if place not in draws.homes]
    heavy = [rival for rival in ignored if rival.mass >= REAL_MASS and rival.moved > 0.01]
    if heavy:
        remedy = "Run more chains." if kind == "chains" else 'Use engine="nuts", which starts chains in each.'
        yield Finding(
            "rivals",
            f"This fit ignores {len(heavy)} rival mode(s) with about {sum(rival.mass for rival in heavy):.0%} of the "
            f"posterior mass, so it is too sure of itself. See diagnostics.optima. {remedy}",
        )
    elif rival := next(filter(by_luck, ignored), None):
        yield Finding(
            "rivals",
            f"A rival optimum clusters {rival.moved:.0%} of the rows differently and fits as well within sampling "
            "error, so another sample could prefer that mode. See diagnostics.optima, and try another K.",
        )


def optima_table(draws: Draws, kind: str) -> pd.DataFrame:
    columns = ["log_likelihood", "mass", "moved", "starts", "collapsed"]
    table = pd.DataFrame([[getattr(optimum, name) for name in columns] for optimum in draws.optima], columns=columns)
    if kind == "chains":
        table["chains"] = [draws.homes.count(place) for place in range(len(table))]
    return table.rename(columns={"moved": "rows_moved"}).rename_axis("optimum")
