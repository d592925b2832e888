"""Component families, one to a file, and the base classes for writing your own."""

from bayesmix.families.bernoulli import Bernoulli
from bayesmix.families.categorical import Categorical
from bayesmix.families.columns import Columns
from bayesmix.families.gaussian import Gaussian

__all__ = ["Bernoulli", "Categorical", "Columns", "Gaussian"]
