"""Components that are regressions."""

from bayesmix.families.regression.spec import Regression

__all__ = ["Regression"]
