"""What a check has found, as data. The checks themselves are in `checks/` and `data/screen/`, which build on this."""

from bayesmix.findings.finding import Finding, Kind, Severity, warn_of
from bayesmix.findings.remedies import (
    Blank,
    Censor,
    Drop,
    Remedy,
    SetOption,
    Truncate,
    UseEngine,
    UseFamily,
    UseRegression,
)

__all__ = [
    "Blank",
    "Censor",
    "Drop",
    "Finding",
    "Kind",
    "Remedy",
    "SetOption",
    "Severity",
    "Truncate",
    "UseEngine",
    "UseFamily",
    "UseRegression",
    "warn_of",
]
