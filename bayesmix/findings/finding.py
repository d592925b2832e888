"""A finding, with its kind and its severity."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from bayesmix.errors import BayesmixWarning, InputWarning, warn
from bayesmix.findings.remedies import Remedy
from bayesmix.text import render


class Kind(StrEnum):
    """What a finding is about. The values are part of the file format and of `--json`."""

    # The input
    BINS = "bins"
    BLANKS = "blanks"
    CODE = "code"
    DATA = "data"  # any other warning about it, on the command line
    DEGREES = "degrees"
    DESIGN = "design"
    DUMMIES = "dummies"
    EDGE = "edge"
    GROUPS = "groups"
    IDENTIFIER = "identifier"
    LABELS = "labels"
    OUTLYING = "outlying"
    PILE = "pile"
    ROUNDED = "rounded"
    SPELLING = "spelling"
    VISITS = "visits"
    WEIGHTS = "weights"
    # The model
    BOUNDARY = "boundary"
    CENSORED = "censored"
    COLLAPSED = "collapsed"
    CONFLICT = "conflict"
    CORRELATED = "correlated"
    DEPENDENCE = "dependence"
    EMPTY = "empty"
    FAMILY = "family"
    FOLLOW_UP = "follow-up"
    IGNORED = "ignored"
    LIMIT = "limit"
    NOISE = "noise"
    SINGLE = "single"
    TWINS = "twins"
    UNIDENTIFIED = "unidentified"
    UNOBSERVED = "unobserved"
    UNSEEN = "unseen"
    # The computation
    APPROXIMATION = "approximation"
    CONDITIONAL = "conditional"
    DEPTH = "depth"
    DIVERGENCES = "divergences"
    ENGINE = "engine"
    INIT = "init"
    MIXING = "mixing"
    MODES = "modes"
    NOT_FINITE = "not finite"
    PRECISION = "precision"
    QUADRATURE = "quadrature"
    RIVALS = "rivals"
    SEARCH = "search"
    STACKED = "stacked"
    SWAPPED = "swapped"
    UNCONVERGED = "unconverged"


class Severity(StrEnum):
    NOTE = "note"  # the fit stays `ok`
    WARNING = "warning"
    ERROR = "error"  # none of the fit's numbers can be used


@dataclass(frozen=True)
class Finding:
    """One entry of `fit.diagnostics.findings`.

    Attributes
    ----------
    kind : Kind
        What it is about. It equals its name as text, such as "twins".
    remedy : Remedy or None
        The change to the call that its message advises first, if one can be stated.
    severity : Severity
        "note" leaves the fit `ok`, "warning" doesn't, and "error" means that none of its numbers can be used.
    figures : dict
        The numbers behind it.
    """

    kind: Kind
    text: str = field(repr=False)  # with the marks of `bayesmix.text`
    remedy: Remedy | None = None
    severity: Severity = Severity.WARNING
    figures: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def message(self) -> str:
        """What was found, and what to do."""
        return render(self.text)

    @property
    def harmless(self) -> bool:
        """Whether it leaves the fit `ok`."""
        return self.severity is Severity.NOTE


def warn_of(findings: Iterable[Finding], category: type[BayesmixWarning] = InputWarning) -> bool:
    """Give a warning for each. Returns whether there was any."""
    findings = list(findings)
    for finding in findings:
        warn(finding.text, category, [finding.kind])
    return bool(findings)
