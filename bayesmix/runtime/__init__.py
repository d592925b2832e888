"""How work runs: in float64, on threads, under a progress bar, within memory."""

from bayesmix.runtime.memory import require_memory
from bayesmix.runtime.progress import Progress
from bayesmix.runtime.settings import computing, tracing

__all__ = ["Progress", "computing", "require_memory", "tracing"]
