"""What the families for answers from a list of levels have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.column import Column
from bayesmix.data.domains import LEVEL
from bayesmix.families.base import Cells, Family
from bayesmix.runtime.numerics import Array, Params, Tensor


class Levels(Family):
    """Each column has a probability for each of its levels. Columns with L levels are held together, as `probs_L`."""

    domain = LEVEL
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"probs": ("feature", "level")}

    slots: tuple[tuple[int, ...], ...]  # where each column's levels lie on the reported axis

    @abstractmethod
    def probabilities(self, params: Params) -> Params:
        """`probs_L` [..., columns, L] for each L."""

    def bind(self, cells: Cells) -> Family:
        names = self.coords(cells.columns)["level"]
        slots = tuple(tuple(names.index(str(level)) for level in column.levels or ()) for column in cells.columns)
        return super().bind(cells).replace(slots=slots)

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        levels = dict.fromkeys(str(level) for column in columns for level in column.levels or ())
        return {**super().coords(columns), "level": list(levels)}

    @property
    def groups(self) -> dict[int, list[int]]:
        """The columns that have each number of levels."""
        sizes = [len(levels) for levels in self.slots]
        return {size: [d for d, own in enumerate(sizes) if own == size] for size in sorted(set(sizes))}

    def distribution(self, params: Params) -> dist.Distribution:
        groups, probs = self.groups, self.probabilities(params)
        padded = [probs[f"probs_{size}"] @ np.eye(size, max(groups)) for size in groups]
        return dist.Categorical(jnp.concatenate(padded, -2)[..., np.argsort(np.concatenate([*groups.values()])), :])

    def _cells(self, columns: list[int]) -> tuple[Array, Array]:
        """Where one group's entries lie in the reported [feature, level] array."""
        return np.array(columns)[:, None], np.array([self.slots[column] for column in columns])

    def report(self, params: Params) -> Params:
        probs, by_size = jnp.zeros((self.n_columns, 1 + max(map(max, self.slots)))), self.probabilities(params)
        for size, columns in self.groups.items():
            probs = probs.at[self._cells(columns)].set(by_size[f"probs_{size}"])
        return {"probs": probs}

    def n_cells(self) -> float:
        return float(np.prod([len(levels) for levels in self.slots[:64]], dtype=float))

    def indicators(self, y: Array) -> Array:
        """[levels of all columns, B]. A gap sets none."""
        groups = [y.T[columns, None] == np.arange(size)[:, None] for size, columns in self.groups.items()]
        return np.concatenate([group.reshape(-1, len(y)) for group in groups]).astype(float)

    def features(self, y: Array, gaps: bool) -> Array:
        return self.indicators(y)

    def coefficients(self, params: Params) -> Params:
        return {name: jnp.log(probs) for name, probs in self.probabilities(params).items()}

    def restrict(self, coefficients: Params, pattern: Tensor | None) -> Tensor:
        return jnp.concatenate([coefficients[f"probs_{size}"].ravel() for size in self.groups])

    def log_density(self, kernel: Tensor, features: Tensor) -> Tensor:
        return kernel @ features

    def expect(self, params: Params, y: Tensor) -> Tensor:
        return y

    def embed(self, y: Array) -> Array:
        return 1.5 * self.indicators(y).T
