"""A few categorical columns as one table, with a probability for each combination of their levels."""

import itertools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.column import Column
from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.errors import TooLargeError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.discrete.levels import Levels
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.text import either, listing

MAX_CELLS = 1000


class CrossClassified(dist.Distribution):
    """Rows of codes [..., D], where the row `combinations[c]` has the probability `probs[..., c]`."""

    pytree_data_fields = ("probs", "combinations")
    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)

    def __init__(self, probs: Array, combinations: Array) -> None:
        self.probs, self.combinations = probs, combinations
        super().__init__(probs.shape[:-1], combinations.shape[-1:], validate_args=False)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return jnp.asarray(self.combinations)[dist.Categorical(self.probs).sample(key, sample_shape)]

    def log_prob(self, value: Tensor) -> Tensor:
        return jnp.log(((value[..., None, :] == self.combinations).all(-1) * self.probs).sum(-1))


class Contingency(Levels):
    """`Categorical(joint=True)`. A row with gaps has the total probability of the cells that agree with the rest."""

    joint, by_pattern, correlated = True, False, False
    reaches_bounds = True
    dims: ClassVar = {**Levels.dims, "joint": ("cell",)}

    def bind(self, cells: Cells) -> Family:
        if (n_cells := math.prod(len(column.levels or ()) for column in cells.columns)) > MAX_CELLS:
            raise TooLargeError(
                f"The levels of {listing(column.name for column in cells.columns)} have {n_cells:,} combinations, and "
                f"the limit is {MAX_CELLS:,}. {either('Use Columns to give joint=True', 'Give categorical:joint')} "
                "to two or three columns at a time."
            )
        return super().bind(cells)

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        cells = itertools.product(*(column.levels or () for column in columns))
        return {**super().coords(columns), "cell": [" & ".join(map(str, cell)) for cell in cells]}

    @property
    def _combinations(self) -> Array:
        """The codes of each cell [cells, D]."""
        return np.array(list(np.ndindex(*map(len, self.slots))))

    def parameters(self) -> dict[str, Parameter]:
        n_cells = len(self._combinations)
        return {"joint": Parameter(dist.Dirichlet(np.ones(n_cells), validate_args=False), (n_cells,))}

    def probabilities(self, params: Params) -> Params:
        margins = params["joint"] @ self.indicators(self._combinations).T
        ends = np.cumsum([size * len(columns) for size, columns in self.groups.items()])
        pieces = zip(self.groups, jnp.split(margins, ends[:-1]), strict=True)
        return {f"probs_{size}": piece.reshape(-1, size) for size, piece in pieces}

    def distribution(self, params: Params) -> dist.Distribution:
        return CrossClassified(params["joint"], self._combinations)

    def report(self, params: Params) -> Params:
        return {"joint": params["joint"], **super().report(params)}

    def _agrees(self, y: Array) -> Array:
        """[..., cells] for rows [..., D]. A gap is the one value that differs from itself."""
        return ((y[..., None, :] == self._combinations) | (y != y)[..., None, :]).all(-1)

    def features(self, y: Array, gaps: bool) -> Array:
        return self._agrees(y).T.astype(float)

    def coefficients(self, params: Params) -> Params:
        """Logarithms, so that the gradient holds the expected count of each cell."""
        return {"joint": jnp.log(params["joint"])}

    def restrict(self, coefficients: Params, pattern: Tensor | None) -> Tensor:
        return jnp.exp(coefficients["joint"])

    def log_density(self, kernel: Tensor, features: Tensor) -> Tensor:
        return jnp.log(kernel @ features)

    def draw(self, key: Tensor, params: Params, y: Tensor) -> Tensor:
        totals = jnp.cumsum(params["joint"] * self._agrees(y))
        cell = (totals[:-1] <= jax.random.uniform(key) * totals[-1]).sum()
        return (cell == np.arange(len(totals))).astype(float) @ self._combinations.astype(float)

    @property
    def conjugate(self) -> bool:
        return all(isinstance(prior, dist.Dirichlet) for prior in self.priors.values())

    def update(self, params: Params, statistics: Params, rule: Rule) -> Params:
        counts = rule.prior_weight * self.prior("joint").concentration + statistics["joint"]
        return {"joint": rule.pick("joint", conditionals.Dirichlet(counts))}
