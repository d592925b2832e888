"""Components with nothing to learn, whose density is flat wherever it is not zero."""

from abc import abstractmethod

import numpy as np

from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Family, Parameter
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree


class Flat(Family):
    """A family with no parameters. Its log density is computed once, as the rows' only feature."""

    def __post_init__(self) -> None:
        if self.priors or self.fixed:
            raise ModelError(f"{type(self).__name__} has no parameters, so it takes no priors and no fixed values.")
        super().__post_init__()

    @abstractmethod
    def log_cell_density(self, y: Array) -> Array | float:
        """The log density of each cell of y [B, D], or a value that broadcasts to them, in NumPy."""

    def parameters(self) -> dict[str, Parameter]:
        return {}

    def features(self, y: Array, gaps: bool) -> Array:
        return (~np.isnan(y) * self.log_cell_density(y)).sum(1)

    def log_density(self, kernel: Tree, features: Tensor) -> Tensor:
        return features

    @property
    def conjugate(self) -> bool:
        return True

    def update(self, params: Params, statistics: Tree, rule: Rule) -> Params:
        return {}

    def spread(self, params: Params) -> None:
        return None
