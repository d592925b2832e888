"""Which model predicts best: `bm.compare` for fits, and `bm.select` to make them too."""

from bayesmix.comparison.ranking import compare
from bayesmix.comparison.selection import Selection, select

__all__ = ["Selection", "compare", "select"]
