"""An ordered response: the proportional odds model."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

from bayesmix.data.column import Column
from bayesmix.data.domains import LEVEL
from bayesmix.data.formulas.design import Design
from bayesmix.data.scales import Scales
from bayesmix.families.base import Cells, Parameter
from bayesmix.families.discrete.ordinal import log_probabilities, require_order, spacing_parameter, thresholds_of
from bayesmix.families.regression.base import Linear
from bayesmix.runtime.numerics import Array, Params, Tensor


class OnScale(NamedTuple):
    """The part of a SciPy distribution that intervals need, for P(y <= scores[l]) = cumulative[..., l]."""

    scores: Array
    cumulative: Array

    def cdf(self, y: Array) -> Array:
        return (np.diff(self.cumulative, prepend=0) * (self.scores <= np.asarray(y)[..., None])).sum(-1)

    def ppf(self, level: float) -> Array:
        return self.scores[(self.cumulative[..., :-1] < level).sum(-1)]


class OrdinalLinear(Linear):
    """P(y <= level l) = 1 / (1 + exp(eta - thresholds_l)). The components share thresholds, whose mean is 0."""

    domain = LEVEL
    noise_names = ("spacing",)
    dims: ClassVar = {**Linear.dims, "thresholds": ("threshold",)}

    scores: tuple[float, ...]  # of the levels

    def bind_design(self, cells: Cells, design: Design, x: Array, *others: Any) -> Self:
        require_order(cells.columns[0])
        return Linear.bind_design(self.replace(scores=cells.columns[0].scores), cells, design, x, *others)

    @property
    def estimates_noise(self) -> bool:
        return True

    @property
    def mean_range(self) -> tuple[float, float]:
        return self.scores[0], self.scores[-1]

    def linked(self, y: Array) -> Array:
        return special.logit((y + 0.5) / len(self.scores))

    def prior_range(self, linked: Scales) -> tuple[Tensor, Tensor, Tensor]:
        return linked.mean[0], np.float64(3.0), np.float64(1.0)

    def noise_parameters(self) -> dict[str, Parameter]:
        return {"spacing": spacing_parameter(len(self.scores) - 2)} if len(self.scores) > 2 else {}

    def _spacing(self, params: Params) -> Tensor:
        return params.get("spacing", jnp.zeros(0))

    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        return dist.Categorical(logits=log_probabilities(self._spacing(params), eta))

    def expected(self, params: Params, x: Tensor) -> Tensor:
        return self.conditional(params, x).probs @ np.arange(len(self.scores))

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        below = special.expit(reported["thresholds"] - eta[..., None])
        cumulative, scores = np.concatenate([below, np.ones_like(below[..., :1])], -1), np.array(self.scores)
        return np.diff(cumulative, prepend=0) @ scores, OnScale(scores, cumulative)

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        return {**super().coords(columns), "threshold": list(range(1, len(self.scores)))}

    def report(self, params: Params) -> Params:
        others = {name: value for name, value in super().report(params).items() if name != "spacing"}
        return others | {"thresholds": thresholds_of(self._spacing(params))}

    def from_report(self, reported: Params) -> Params:
        return super().from_report(reported) | {"spacing": jnp.diff(reported["thresholds"])}

    def _around(self, noise: Params, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The thresholds below and above each row's level, and the indicators [L, ...] of that level."""
        own, thresholds = (
            jnp.stack([y == level for level in range(len(self.scores))]) * 1.0,
            thresholds_of(self._spacing(noise)),
        )
        return jnp.tensordot(thresholds, own[1:], 1), jnp.tensordot(thresholds, own[:-1], 1), own

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        lower, upper, own = self._around(noise, y)
        ends = jnp.logaddexp(0.0, eta - upper) * (1 - own[-1]) + jnp.logaddexp(0.0, lower - eta) * (1 - own[0])
        return jnp.tensordot(jnp.log(-jnp.expm1(-self._spacing(noise))), own[1:-1], 1) - ends

    def slopes(self, noise: Params, eta: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper, own = self._around(noise, y)
        below, above = jax.nn.sigmoid(lower - eta) * (1 - own[0]), jax.nn.sigmoid(eta - upper) * (1 - own[-1])
        return below - above, below * (1 - below) + above * (1 - above)
