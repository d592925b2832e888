"""The graded response model (Samejima 1969), with its trait summed out on a grid that all rows share.

At each node the items are independent. So the log densities of a block of rows at all nodes are one matrix product.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp

from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY
from bayesmix.density.grid import MAX_NODES, trait_grid
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.discrete.ordinal import Ordinal, log_probabilities
from bayesmix.families.gaussian.loadings import align, leading_directions
from bayesmix.runtime.numerics import Array, Params, Tensor

_FEWEST_NODES = 25
_LOADING_SD = 2.0  # of the prior. A loading of 1.8 gives the trait half of an item's latent variance


class GradedRows(dist.Distribution):
    """Rows of codes [..., D]. `cuts` [..., D, L - 1] are the thresholds less the location, padded with infinity."""

    pytree_data_fields = ("cuts", "loading")
    pytree_aux_fields = ("nodes",)
    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)

    def __init__(self, cuts: Tensor, loading: Tensor, nodes: int) -> None:
        self.cuts, self.loading, self.nodes = cuts, loading, nodes
        super().__init__(cuts.shape[:-2], cuts.shape[-2:-1], validate_args=False)

    def given(self, key: Tensor, trait: Tensor) -> Tensor:
        """Draws for rows whose trait [...] is known."""
        latent = self.loading * trait[..., None] + jax.random.logistic(key, trait.shape + self.event_shape)
        return (latent[..., None] > self.cuts).sum(-1)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        trait_key, item_key = jax.random.split(key)
        return self.given(item_key, jax.random.normal(trait_key, sample_shape + self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        (traits, log_weights), rank = trait_grid(self.nodes), np.arange(self.cuts.shape[-1])
        lower = jnp.where(rank < value[..., None], self.cuts, -np.inf).max(-1)
        upper = jnp.where(rank >= value[..., None], self.cuts, np.inf).min(-1)
        above, below = (jax.nn.sigmoid(end[..., None] - self.loading[..., None] * traits) for end in (upper, lower))
        return logsumexp(jnp.log(jnp.maximum(above - below, 1e-300)).sum(-2) + log_weights, -1)


@dataclass(frozen=True, repr=False)
class Graded(Ordinal):
    """`LatentTrait` of items with levels."""

    shared: bool = True
    own_thresholds: bool = False
    nodes: Any = None  # a number, once it is bound

    traced = (*Ordinal.traced, "start")  # type: ignore[assignment]
    joint, by_pattern, correlated = True, False, False
    prior_names = fixed_names = ()  # type: ignore[assignment]

    start: ClassVar[Array]  # loadings of about 1, along the items' first principal axis

    def bind(self, cells: Cells) -> Family:
        n_items = len(cells.columns)
        # The trait's posterior narrows with the root of the number of items.
        nodes = self.nodes or np.clip(2 * int(np.ceil(2.5 * np.sqrt(n_items))) + 7, _FEWEST_NODES, MAX_NODES)
        start = leading_directions(cells.y, 1)[:, 0] * np.sqrt(n_items)
        return super().bind(cells).replace(nodes=int(nodes), start=start * np.sign((start**3).sum() + 1e-12))

    def parameters(self) -> dict[str, Parameter]:
        declared = {
            name: own._replace(shared=own.shared and not self.own_thresholds)
            for name, own in super().parameters().items()
        }
        # At 0 the likelihood has a stationary point, so no climb may begin there.
        return declared | {"loading": Parameter(dist.Normal(0.0, _LOADING_SD), shared=self.shared, centre=self.start)}

    def coefficients(self, params: Params) -> Params:
        """The log probabilities [nodes, columns, L] for each L."""
        location = params["location"] + trait_grid(self.nodes)[0][:, None] * params["loading"]
        return {
            f"probs_{size}": log_probabilities(self._spacing(params, size), location[:, np.array(columns)])
            for size, columns in self.groups.items()
        }

    def probabilities(self, params: Params) -> Params:
        weights = np.exp(trait_grid(self.nodes)[1])
        return {name: jnp.tensordot(weights, jnp.exp(logs), 1) for name, logs in self.coefficients(params).items()}

    def restrict(self, coefficients: Params, pattern: Tensor | None) -> Tensor:
        return jnp.concatenate([coefficients[f"probs_{size}"].reshape(self.nodes, -1) for size in self.groups], 1)

    def _log_joint(self, kernel: Tensor, features: Tensor) -> Tensor:
        """Of each node and row [nodes, B]."""
        return kernel @ features + trait_grid(self.nodes)[1][:, None]

    def log_density(self, kernel: Tensor, features: Tensor) -> Tensor:
        return logsumexp(self._log_joint(kernel, features), 0)

    def trait_weights(self, params: Params, y: Tensor) -> Tensor:
        groups = [y.T[np.array(columns), None] == np.arange(size)[:, None] for size, columns in self.groups.items()]
        indicators = jnp.concatenate([group.reshape(-1, len(y)) for group in groups]).astype(float)
        return jax.nn.softmax(self._log_joint(self.restrict(self.coefficients(params), None), indicators), 0)

    def refined(self) -> Self:
        return self.replace(nodes=2 * self.nodes + 19)

    def distribution(self, params: Params) -> GradedRows:
        beyond = np.arange(max(self.groups) - 1) >= np.array([len(levels) - 1 for levels in self.slots])[:, None]
        cuts = jnp.where(beyond, np.inf, self._thresholds(params) - params["location"][..., None])
        return GradedRows(cuts, params["loading"], self.nodes)

    def draw(self, key: Tensor, params: Params, y: Tensor) -> Tensor:
        trait_key, item_key = jax.random.split(key)
        totals, traits = jnp.cumsum(self.trait_weights(params, y[None])[:, 0]), trait_grid(self.nodes)[0]
        trait = traits[0] + (totals[:-1] <= jax.random.uniform(trait_key)) @ np.diff(traits)
        return jnp.where(jnp.isnan(y), self.distribution(params).given(item_key, trait), y)

    def report(self, params: Params) -> Params:
        return {"location": params["location"], "loading": params["loading"], **super().report(params)}

    def from_report(self, reported: Params) -> Params:
        return super().from_report(reported) | {"loading": reported["loading"]}

    @property
    def _mirrored(self) -> bool:
        """Whether loadings of the opposite sign are just as probable."""
        prior = self.priors.get("loading")
        even = type(prior) in (dist.Normal, dist.StudentT, dist.Laplace, dist.Cauchy) and not np.any(prior.loc)  # type: ignore[union-attr]
        return "loading" not in self.held and (prior is None or even)

    def aligned(self, reported: Params) -> Params:
        if not self._mirrored:
            return {}
        by_component = np.moveaxis(reported["loading"], 1, 0)[..., None]
        return {"loading": np.stack([align(own)[..., 0] for own in by_component], 1)}

    def folded(self, params: Params) -> tuple[Params, float]:
        if not self._mirrored:
            return {}, 0.0
        signs = np.where(params["loading"] @ self.start < 0, -1.0, 1.0)
        return {"loading": params["loading"] * signs[..., None]}, signs[0].size * np.log(2)


class YesOrNo(Graded):
    """`LatentTrait` of yes/no items, which reports as `Bernoulli` does."""

    domain = BINARY
    dims: ClassVar = {}

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        return {"feature": [column.name for column in columns], "level": ["0", "1"]}

    def _yes(self, params: Params) -> Tensor:
        """[nodes, D]."""
        return jnp.exp(self.coefficients(params)["probs_2"][..., 1])

    def report(self, params: Params) -> Params:
        mu = np.exp(trait_grid(self.nodes)[1]) @ self._yes(params)
        return {"mu": mu, "location": params["location"], "loading": params["loading"]}

    def expect(self, params: Params, y: Tensor) -> Tensor:
        return jnp.where(jnp.isnan(y), self.trait_weights(params, y[None])[:, 0] @ self._yes(params), y)
