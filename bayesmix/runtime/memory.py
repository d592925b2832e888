"""How much memory this process may use, and refusing work that would not fit."""

import psutil

from bayesmix.errors import TooLargeError
from bayesmix.runtime import cgroups


def memory_bytes() -> int:
    """The machine's physical memory, or its container's limit."""
    return min([psutil.virtual_memory().total, *cgroups.memory_limits()])


def require_memory(n_numbers: float, what: str, remedy: str, share: float = 0.25) -> None:
    """Refuse an array of float64 that would take more than a share of memory."""
    allowed = share * memory_bytes()
    if 8 * n_numbers > allowed:
        raise TooLargeError(
            f"{what} would take {8 * n_numbers / 1e9:,.1f} GB, and {allowed / 1e9:,.1f} GB is the most "
            f"this machine can spare. {remedy}"
        )
