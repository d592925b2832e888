"""The posterior predictive distribution of a row's gaps, given its other cells:

p(y_gaps | y_seen) = mean_s sum_k P(z = k | y_seen, theta_s) p(y_gaps | y_seen, z = k, theta_s)
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from bayesmix.backends import traced
from bayesmix.data.rows import Rows, take_rows
from bayesmix.density.base import Target
from bayesmix.density.splitmix import as_key
from bayesmix.engines.base import random_key
from bayesmix.engines.scoring import Scorer
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params, Tensor

_MAX_DRAWS = 200  # of the parameters, which vary far less than the cells do
_MAX_NUMBERS = 8_000_000


@traced
def _expect(target: Target, params: Params, responsibilities: Tensor, fields: Params) -> Tensor:
    def add(total: jax.Array, draw: tuple[Params, Any]) -> tuple[jax.Array, None]:
        means, share = target.complete(None, draw[0], fields), draw[1][..., None]
        moments = jnp.stack([means, jnp.cos(means), jnp.sin(means)])
        return total + jnp.where(share > 0, share * moments, 0.0).sum(1), None

    return lax.scan(add, jnp.zeros((3, *fields["y"].shape)), (params, responsibilities))[0] / len(responsibilities)


@traced
def _draw(target: Target, params: Params, responsibilities: Tensor, fields: Params, keys: Tensor) -> Tensor:
    def one(params: Params, share: Tensor, key: Tensor) -> Tensor:
        z_key, cell_key = jax.random.split(as_key(key))
        z = jax.random.categorical(z_key, jnp.log(share), 0)
        return target.complete(cell_key, params, fields)[z, jnp.arange(len(z))]

    # Keys are mapped innermost, so that they share the work of conditioning.
    return lax.map(lambda draw: jax.vmap(one, (None, None, 0))(*draw), (params, responsibilities, keys))


@dataclass(frozen=True)
class Imputer:
    """Works on a chunk of rows at a time. Labels of components don't matter here, so they stay raw."""

    scorer: Scorer

    @classmethod
    def thinned(cls, scorer: Scorer, most: int = _MAX_DRAWS) -> Self:
        scorer = scorer.thinned(min(most, _MAX_DRAWS))
        return cls(replace(scorer, permutation=np.sort(scorer.permutation)))  # the identity

    def chunks(self, unknown: Array, n_copies: int) -> Iterator[Array]:
        """Positions of the rows with `unknown` cells [N, D]. The last chunk repeats rows, so that all share code."""
        positions, n_components = np.flatnonzero(unknown.any(1)), self.scorer.target.n_components
        for_each_row = max(n_copies, n_components) * n_components * unknown.shape[1]
        sizes = [size for size in (4, 24, 96, 384, 1536) if size * for_each_row <= _MAX_NUMBERS] or [1]
        size = next((size for size in sizes[1:] if size >= len(positions)), sizes[-1])
        for start in range(0, len(positions), size):
            yield np.resize(positions[start : start + size], size)

    def _responsibilities(self, rows: Rows) -> Array:
        """[S, K, B]."""
        return self.scorer.responsibilities(rows).transpose(1, 2, 0)

    def expect(self, rows: Rows) -> tuple[Array, Array]:
        """Each cell's mean [B, D], and its mean direction from -pi to pi in case it is an angle."""
        mean, cosine, sine = _expect(self.scorer.target, self.scorer.params, self._responsibilities(rows), rows.fields)
        return mean, np.arctan2(sine, cosine)

    def draw(self, rows: Rows, n_copies: int, rng: np.random.Generator) -> Array:
        """Completed rows [n_copies, B, D]."""
        n_draws = len(self.scorer.permutation)
        keys = random_key(rng, n_draws, -(-n_copies // n_draws))
        copies = _draw(self.scorer.target, self.scorer.params, self._responsibilities(rows), rows.fields, keys)
        return copies.swapaxes(0, 1).reshape(-1, *copies.shape[2:])[:n_copies]

    def likeliest(self, rows: Rows, column: int, n_levels: int) -> Array:
        """The most probable level [N] of a column that is a gap in all these rows, by scoring each level."""
        step = max(1, _MAX_NUMBERS // ((n_levels + 1) * max(self.scorer.permutation.size, rows.fields["y"].shape[1])))
        best = []
        for start in range(0, len(rows), step):
            own = rows.take(np.arange(len(rows))[start : start + step])
            fields = take_rows(own.fields, np.tile(np.arange(len(own)), n_levels + 1))
            fields["y"][len(own) :, column] = np.repeat(np.arange(n_levels), len(own))
            # Each row is scored alone, which gives the level's probability within each component.
            alone = Rows.of(fields, pd.RangeIndex(len(fields["y"])))
            shares, scores = self.scorer.map(alone, lambda table, values: (table.T, values.T), Progress(False))
            shares, scores = (one.reshape(n_levels + 1, len(own), -1, scores.shape[1]) for one in (shares, scores))
            within = shares[1:] / np.maximum(shares[0], 1e-300) * np.exp(scores[1:] - scores[0])
            best.append((within * self._responsibilities(own).T).sum((2, 3)).argmax(0))
        return np.concatenate(best)
