"""The verdict on a fit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesmix.findings.finding import Finding, Kind

_OF_SEARCH = Kind.EMPTY, Kind.TWINS, Kind.RIVALS, Kind.SEARCH
_OF_BAD_CELLS = *_OF_SEARCH, Kind.NOISE, Kind.COLLAPSED, Kind.SINGLE, Kind.UNCONVERGED, Kind.DEPENDENCE, Kind.PILE
# What a fault leads to. The usual remedies for those symptoms would not apply.
_SYMPTOMS = {
    **dict.fromkeys((Kind.CODE, Kind.OUTLYING, Kind.IDENTIFIER, Kind.DUMMIES), _OF_BAD_CELLS),
    **dict.fromkeys((Kind.WEIGHTS, Kind.DEGREES, Kind.NOISE), _OF_SEARCH),
    Kind.FOLLOW_UP: (Kind.TWINS, Kind.EMPTY),
    Kind.VISITS: (Kind.CORRELATED,),
    Kind.UNIDENTIFIED: (Kind.SEARCH,),
}


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """Whether a fit can be trusted, and if not, what to do. It is `fit.diagnostics`.

    Attributes
    ----------
    findings : tuple of Finding
        What the checks found, the harmless ones last.
    max_rhat, min_ess : float
        The worst R-hat and bulk ESS of the relabelled draws, within modes. NaN where there are no chains.
    divergences : int
        How many of NUTS's draws diverged.
    pareto_k : float
        How well SVI's approximation covers the posterior. NaN for other engines.
    optima : pandas.DataFrame
        The distinct solutions that the start search found, best first. `fit.mode(i)` gives row i as a fit.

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
        """Whether no reported number is in doubt, so that every finding is a note."""
        return not self.problems

    @property
    def problems(self) -> list[Finding]:
        """The findings that are not harmless."""
        return [finding for finding in self.findings if not finding.harmless]

    @property
    def replicated(self) -> int:
        """How many independent starts reached the reported optimum. 0 where there was no search."""
        return int(self.optima["starts"].iloc[0]) if len(self.optima) else 0

    @property
    def messages(self) -> list[str]:
        """Each finding's message."""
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

    def has(self, *kinds: Kind) -> bool:
        """Whether any finding is of one of these kinds."""
        return any(finding.kind in kinds for finding in self.findings)

    def with_findings(self, more: Iterable[Finding]) -> Self:
        """The same with more findings, and without those that are only symptoms of others."""
        findings = [*self.findings, *more]
        symptoms = {
            symptom for finding in findings if not finding.harmless for symptom in _SYMPTOMS.get(finding.kind, ())
        }
        causes = (finding for finding in findings if finding.kind not in symptoms)
        return replace(self, findings=tuple(sorted(causes, key=lambda finding: finding.harmless)))

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"- {message}" for message in self.messages)])
