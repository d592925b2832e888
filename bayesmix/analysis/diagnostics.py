"""What is wrong with a fit, in plain sentences with a remedy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesmix.analysis.criteria import DRAWS_FOR_GOOD_K
from bayesmix.analysis.mixing import Mixing, chain_disagreement, measure_mixing, swapped_share, visited_optima
from bayesmix.analysis.posterior import Relabelled
from bayesmix.analysis.settling import reach_of_draws, unsettled_rivals
from bayesmix.engines.base import REAL_MASS, Draws, Engine, Optimum
from bayesmix.engines.importance import GOOD_K, efficiency, good_k
from bayesmix.errors import listing

GOOD_RHAT = 1.01
GOOD_ESS = 400
_DIFFERENT, _QUITE_DIFFERENT = 0.1, 1 / 3  # shares of the rows
_MANY_RIVALS = 3
_AGREEING_RHAT = 1.05
_MORE_STARTS = 200
_MIN_WEIGHED, _NEARLY_EQUAL = 400, 0.85  # draws, and their effective share
_MIN_DISTINCT = 200  # effective draws, which give an sd to about 5%
_CUT_SHORT = 0.01  # share of the trajectories
# What these faults of the data lead to. The usual remedies for those would not apply.
_SYMPTOMS = {
    "wild": ("collapsed", "single", "empty", "twins", "unconverged", "rivals", "search", "dependence"),
    "weights": ("empty", "twins", "rivals", "search"),
    "degrees": ("empty", "twins", "rivals", "search"),
    "unidentified": ("search",),
}


class Finding(NamedTuple):
    kind: str
    message: str
    harmless: bool = False


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """Whether a fit can be trusted, and if not, what to do. It is `fit.diagnostics`.

    Attributes
    ----------
    max_rhat, min_ess : float
        The worst R-hat and bulk ESS of the relabelled draws. NaN where there are no chains.
    divergences : int
        How many of NUTS's draws diverged.
    pareto_k : float
        How well SVI's approximation covers the posterior. NaN for other engines.
    optima : pandas.DataFrame
        The distinct solutions that the start search found, best first.

    Examples
    --------
    >>> bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False).diagnostics
    No problems found.
    """

    findings: tuple[Finding, ...]
    max_rhat: float
    min_ess: float
    divergences: int
    pareto_k: float
    optima: pd.DataFrame = field(compare=False)

    @property
    def ok(self) -> bool:
        """Whether every finding is harmless."""
        return all(finding.harmless for finding in self.findings)

    @property
    def replicated(self) -> int:
        """How many independent starts reached the reported optimum. 0 where there was no search."""
        return int(self.optima["starts"].iloc[0]) if len(self.optima) else 0

    @property
    def messages(self) -> list[str]:
        """Each finding with its remedy, the harmless ones last."""
        return [finding.message for finding in self.findings]

    @property
    def verdict(self) -> str:
        """One sentence with the headline figures."""
        figures = ""
        if not np.isnan(self.max_rhat):
            figures = (
                f" (R-hat at most {self.max_rhat:.3f}, ESS at least {self.min_ess:,.0f}, "
                f"{self.divergences} divergences)"
            )
        elif not np.isnan(self.pareto_k):
            figures = f" (Pareto k of the approximation {self.pareto_k:.2f})"
        return ("No problems found" if self.ok else "Treat this fit with care") + figures + "."

    def with_findings(self, more: Iterable[Finding]) -> "Diagnostics":
        """The same, with more findings."""
        return replace(self, findings=_without_symptoms([*self.findings, *more]))

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"- {message}" for message in self.messages)])


def diagnose(draws: Draws, relabelled: Relabelled, engine: Engine, earlier: list[Finding], noun: str) -> Diagnostics:
    """Add what the engine's own output shows to the `earlier` findings. `noun` is "row" or "subject"."""
    mixing, divergences = Mixing(), int(np.sum(draws.stats.get("diverging", 0)))
    findings = list(earlier)
    if engine.has_chains:
        checked = relabelled.reported | {"the log-likelihood": draws.stats["total_log_likelihood"]}
        mixing = measure_mixing(checked, draws.shape)
        findings += _chains(draws, relabelled, mixing, noun)
        findings += _trajectories(draws, engine, mixed=not poor_mixing(mixing))
    else:
        findings += _optimiser(draws, engine)
    findings += _search(draws, relabelled, mixing, engine, noun)
    if not any(finding.kind in ("unidentified", "modes", "search") and not finding.harmless for finding in findings):
        findings += _rivals(draws, relabelled, mixing, engine, noun)
    return Diagnostics(
        _without_symptoms(findings), *mixing[:2], divergences, draws.pareto_k, optima_table(draws, engine.has_chains)
    )


def _without_symptoms(findings: list[Finding]) -> tuple[Finding, ...]:
    """The harmless ones go last."""
    symptoms = {symptom for finding in findings for symptom in _SYMPTOMS.get(finding.kind, ())}
    return tuple(sorted((one for one in findings if one.kind not in symptoms), key=lambda one: one.harmless))


def diagnose_not_finite(draws: Draws, engine: Engine, earlier: list[Finding]) -> Diagnostics | None:
    """The verdict on draws that hold NaN or infinity, where no other check means anything. None if finite."""
    # A weight of exactly 0 is a log weight of minus infinity, and SVI leaves some log-likelihoods unscored.
    values = {name: np.maximum(own, 0) if name == "log_pi" else own for name, own in draws.params.items()}
    totals = draws.stats["total_log_likelihood"]
    values["the log-likelihood"] = totals if engine.has_chains else totals[:, :1]
    if not (broken := [name for name, own in values.items() if not np.isfinite(own).all()]):
        return None
    finding = Finding(
        "not finite",
        f"The fit holds values that are not finite, in {listing(broken)}, so none of its numbers can be used. Look "
        "for extreme cells in the data, and check that the priors suit its scale.",
    )
    rhat, ess = (np.inf, 0.0) if engine.has_chains else (np.nan, np.nan)
    divergences = int(np.sum(draws.stats.get("diverging", 0)))
    return Diagnostics(
        (finding, *earlier), rhat, ess, divergences, draws.pareto_k, optima_table(draws, engine.has_chains)
    )


def poor_mixing(mixing: Mixing) -> list[Finding]:
    """The comparisons are written so that NaN fails them."""
    faults = []
    if not mixing.max_rhat <= GOOD_RHAT:
        faults.append(f"R-hat is {mixing.max_rhat:.3f} (for {mixing.worst}), where at most {GOOD_RHAT} is wanted")
    if not mixing.min_ess >= GOOD_ESS:
        faults.append(f"the least ESS is {mixing.min_ess:,.0f}, where {GOOD_ESS} is wanted")
    message = f"The chains mixed poorly: {', and '.join(faults)}. Ask for more draws, or use a simpler model."
    return [Finding("mixing", message)] if faults else []


def _chains(draws: Draws, relabelled: Relabelled, mixing: Mixing, noun: str) -> Iterator[Finding]:
    between, within = chain_disagreement(relabelled.responsibilities, draws.relabelling_rows.weight, draws.shape)
    n_modes = len(set(draws.chain_modes))
    if mixing.max_rhat > _AGREEING_RHAT and between > max(2 * within, 0.005):
        yield Finding(
            "modes",
            f"The chains sit in different modes, which cluster {between:.0%} of the {noun}s differently; these are not "
            f"swapped labels.{_masses(draws.optima) if n_modes > 1 else ''} Summaries blend the modes by their number "
            "of chains, not by their mass. Look at each chain, weight them with fit.stack_chains(), or try another K.",
        )
    elif poor := poor_mixing(mixing):
        yield from poor
    elif n_modes > 1:
        message = f"The chains started in {n_modes} different modes and moved freely between them. Nothing to do."
        yield Finding("modes", message, harmless=True)
    if (swapped := swapped_share(relabelled.permutation, draws.chain_modes)) > 0.01:
        message = f"Labels were swapped in {swapped:.0%} of the draws. That is harmless, and relabelling has mended it."
        yield Finding("swapped", message, harmless=True)


def _trajectories(draws: Draws, engine: Engine, mixed: bool) -> Iterator[Finding]:
    simpler = ["fewer components", "tighter priors"] if draws.target.n_components > 1 else ["tighter priors"]
    if count := np.sum(draws.stats.get("diverging", 0)):
        remedy = " or ".join(engine.remedies("divergences") + simpler)
        yield Finding("divergences", f"{count} draw(s) diverged, so part of the posterior may be missed. Use {remedy}.")
    if (share := np.mean(draws.stats.get("reached_max_treedepth", 0))) >= _CUT_SHORT:
        remedy = (
            "The chains mixed all the same." if mixed else f"Use {' or '.join(engine.remedies('depth') + simpler)}."
        )
        message = f"{share:.0%} of the trajectories hit the depth limit, which slows mixing but adds no bias. {remedy}"
        yield Finding("depth", message, harmless=mixed)


def approximation_limit(draws: Draws) -> float:
    """The highest Pareto k that can be trusted, for as many draws as SVI's check scored."""
    return good_k(int((~np.isnan(draws.stats["total_log_likelihood"])).sum()))


def _optimiser(draws: Draws, engine: Engine) -> Iterator[Finding]:
    if not draws.converged:
        what, option = ("SVI", "SVI(max_steps=...)") if engine.has_posterior else ("EM", "EM(max_iter=...)")
        simpler = ", or use fewer components" if draws.target.n_components > 1 else ""
        yield Finding("unconverged", f"{what} was still improving when it stopped. Raise {option}{simpler}.")
    if not engine.has_posterior:
        return
    if not draws.pareto_k <= (limit := approximation_limit(draws)):
        if _nearly_exact(draws):
            return
        start = (
            f"The approximation's Pareto k is {draws.pareto_k:.2f}, and the limit for this many draws is {limit:.2f}."
        )
        if draws.pareto_k <= GOOD_K and not np.isnan(draws.stats["total_log_likelihood"]).any():
            yield Finding(
                "approximation", f"{start} They are too few to check it by. Use SVI(draws={DRAWS_FOR_GOOD_K}) or more."
            )
        else:
            yield Finding(
                "approximation",
                f"{start} Means and assignments are usually still close, but intervals may be too narrow. Use "
                'engine="nuts" where they matter.',
            )
    elif (worth := _distinct_worth(draws)) < min(_MIN_DISTINCT, draws.shape[1] / 4):
        yield Finding(
            "approximation",
            f"The approximation is so far from the posterior that its corrected draws are worth only {worth:.0f} "
            'independent ones, and intervals may be too narrow. Use engine="nuts" where they matter.',
        )


def _nearly_exact(draws: Draws) -> bool:
    """Whether many importance weights are all nearly equal. Pareto k is the shape of their tail, however slight."""
    log_ratios = (draws.stats["log_prior_ratio"] + draws.stats["total_log_likelihood"]).ravel()
    log_ratios = log_ratios[~np.isnan(log_ratios)]
    return len(log_ratios) >= _MIN_WEIGHED and efficiency(log_ratios - logsumexp(log_ratios)) >= _NEARLY_EQUAL


def _distinct_worth(draws: Draws) -> float:
    """The effective number of draws, some of which resampling has repeated. Pareto k can miss that."""
    copies = np.unique(draws.stats["log_prior_ratio"], return_counts=True)[1]
    return float(copies.sum() ** 2 / (copies**2).sum())


def _masses(optima: tuple[Optimum, ...]) -> str:
    masses = ", ".join(f"{optimum.mass:.0%}" for optimum in optima if optimum.mass >= REAL_MASS)
    return f" Chains were started in each rival optimum; their estimated masses are {masses}."


def _reach(draws: Draws, relabelled: Relabelled, mixing: Mixing) -> float:
    """The share of rows that chains move between components as they go. 0 unless there are chains that agree."""
    if not mixing.max_rhat <= _AGREEING_RHAT:
        return 0.0
    return reach_of_draws(relabelled.responsibilities, draws.relabelling_rows.weight)


def _search(draws: Draws, relabelled: Relabelled, mixing: Mixing, engine: Engine, noun: str) -> Iterator[Finding]:
    """A best optimum that only one start reached. Chains that agree and move among such optima don't depend on it."""
    if not (rivals := unsettled_rivals(draws.optima)) or rivals[0].moved < _reach(draws, relabelled, mixing):
        return
    more = max(_MORE_STARTS, 4 * (engine.starts or 0))
    yield Finding(
        "search",
        f"The search for the best optimum did not settle: only one start reached this one, and its rivals cluster up "
        f"to {max(rival.moved for rival in rivals):.0%} of the {noun}s differently, so there may be a better one. "
        f"Search more, with engine=bm.{type(engine).__name__}(starts={more}), and see diagnostics.optima.",
    )


def _rivals(draws: Draws, relabelled: Relabelled, mixing: Mixing, engine: Engine, noun: str) -> Iterator[Finding]:
    """Optima that the fit leaves out, though they have real mass or differ from the best only by luck."""

    def is_heavy(rival: Optimum) -> bool:
        return rival.mass >= REAL_MASS and rival.moved > 0.01

    def by_luck(rival: Optimum) -> bool:
        gap = draws.optima[0].log_likelihood - rival.log_likelihood
        return rival.moved > _QUITE_DIFFERENT and gap < 2.5 * rival.gap_se + 0.5 and not rival.collapsed

    def found_by_chance(rival: Optimum) -> bool:
        """Several of these mean many unseen ones, so the verdict must not hang on which of them this seed met."""
        gap = draws.optima[0].log_likelihood - rival.log_likelihood
        return rival.starts == 1 and rival.moved > _DIFFERENT and gap < rival.gap_se and not rival.collapsed

    # With so many parameters a row holds itself in any component, so there are rivals whatever K is.
    wide = ""
    if draws.target.n_free > draws.target.n_components * draws.relabelling_rows.weight.sum():
        wide = f". Each component has more parameters than there are {noun}s, so use fewer columns or more {noun}s."
    ignored = [rival for place, rival in enumerate(draws.optima) if place not in draws.chain_modes]
    if mixing.max_rhat <= _AGREEING_RHAT and any(is_heavy(r) or by_luck(r) or found_by_chance(r) for r in ignored):
        covered = visited_optima(draws, relabelled.responsibilities) | set(draws.chain_modes)
        ignored = [rival for place, rival in enumerate(draws.optima) if place not in covered]
    if heavy := list(filter(is_heavy, ignored)):
        remedy = "Run more chains." if engine.has_chains else 'Use engine="nuts", which starts chains in each.'
        yield Finding(
            "rivals",
            f"This fit ignores {len(heavy)} rival mode(s) with about {sum(rival.mass for rival in heavy):.0%} of the "
            f"posterior mass, so it is too sure of itself. See diagnostics.optima. {remedy}",
        )
    elif rival := next(filter(by_luck, ignored), None):
        yield Finding(
            "rivals",
            f"A rival optimum clusters {rival.moved:.0%} of the {noun}s differently and fits as well within sampling "
            f"error, so another sample could prefer that mode. See diagnostics.optima{wide or ', and try another K.'}",
        )
    elif len(chance := list(filter(found_by_chance, ignored))) >= _MANY_RIVALS:
        yield Finding(
            "rivals",
            f"{len(chance)} rival optima fit as well within sampling error and cluster up to "
            f"{max(rival.moved for rival in chance):.0%} of the {noun}s differently. Each was reached by just one "
            f"start, so there are probably more. See diagnostics.optima{wide or ', and try fewer components.'}",
        )


def optima_table(draws: Draws, has_chains: bool) -> pd.DataFrame:
    columns = ["log_likelihood", "mass", "moved", "starts", "collapsed"]
    table = pd.DataFrame([[getattr(optimum, name) for name in columns] for optimum in draws.optima], columns=columns)
    if has_chains:
        table["chains"] = [draws.chain_modes.count(place) for place in range(len(table))]
    return table.rename(columns={"moved": "rows_moved"}).rename_axis("optimum")
