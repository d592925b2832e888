"""How a part's true values were recorded: exactly, or censored at bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from numpyro.distributions import Distribution

from bayesmix.data.censoring import Bounds
from bayesmix.families.base import Family, FamilySpec
from bayesmix.families.censored import Censored, LatentPoint
from bayesmix.families.regression.base import Linear
from bayesmix.families.tails import CensoredCells, log_tail
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree


@dataclass(frozen=True)
class Observation:
    """Values that were recorded as they are.

    Another way of observing overrides two groups of methods. `features` to `log_density` give a family's cells their
    density, as in `Family`. `responses` to `slopes` do that for a regression's response, given its linear predictor.
    """

    exact: ClassVar[bool] = True  # so the family's own closed forms hold

    def features(self, family: Family, y: Array, gaps: bool, fields: Params) -> Tree:
        return family.features(y, gaps)

    def coefficients(self, family: Family, params: Params) -> Tree:
        return family.coefficients(params)

    def restrict(self, family: Family, coefficients: Tree, pattern: Tensor | None) -> Tree:
        return family.restrict(coefficients, pattern)

    def log_density(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        return family.log_density(kernel, features)

    def responses(self, family: Linear, y: Array, fields: Params) -> Tree:
        """What `log_response` and `slopes` read of the responses y [N, 1]."""
        return np.nan_to_num(y[:, 0])

    def log_response(self, family: Linear, noise: Params, eta: Tensor, y: Tree) -> Tensor:
        return family.log_response(noise, eta, y)

    def slopes(self, family: Linear, noise: Params, eta: Tensor, y: Tree) -> tuple[Tensor, Tensor]:
        """The first derivative of `log_response` by eta, and minus the second."""
        return family.slopes(noise, eta, y)

    def record(self, values: Tensor, fields: Params) -> Tensor:
        """True values [..., N, columns] as they would be written down."""
        return values

    def recorded(self, family: Family, latent: Distribution, fields: Params) -> Distribution:
        """The distribution of what is written down, for a NumPyro program."""
        return latent

    def residuals(
        self, y: Tensor, fields: Params, latent: Callable[[], Distribution], mean: Callable[[], Tensor]
    ) -> Tensor:
        """[N, columns], with a mean of 0 if the true values have that distribution and mean."""
        return y - mean()

    def n_continuous(self, family: Family, y: Array, fields: Params) -> Array:
        """How many of each row's cells y [N, columns] have a density, and not a probability."""
        return ~np.isnan(y) @ np.broadcast_to(family.continuous, y.shape[1]).astype(float)


@dataclass(frozen=True)
class Censoring(Observation):
    """A cell at a bound has the probability of the tail beyond it. The family takes that cell for a gap."""

    exact = False
    bounds: Bounds

    def _exact_cells(self, y: Array, fields: Params) -> Array:
        return np.where(np.logical_or(*self.bounds.reached(y, fields)), np.nan, y)

    def features(self, family: Family, y: Array, gaps: bool, fields: Params) -> Tree:
        """The tail at a bound that all rows share is computed once."""
        sides = []
        for bound, at_bound in zip(self.bounds, self.bounds.reached(y, fields), strict=True):
            # Other rows get a value in the family's support, where the tail is computed and not used.
            by_row = np.transpose(np.where(at_bound, y, family.scales.mean)) if isinstance(bound, str) else None
            sides.append(None if bound is None else (at_bound.T, by_row))
        exact = self._exact_cells(y, fields)
        # A joint family has one column here. It has no pattern of gaps to go by, so its rows are masked whole.
        return family.features(exact, True), ~np.isnan(exact[:, 0]) if family.joint else None, sides

    def coefficients(self, family: Family, params: Params) -> Tree:
        return family.coefficients(params), params

    def restrict(self, family: Family, coefficients: Tree, pattern: Tensor | None) -> Tree:
        return family.restrict(coefficients[0], None), coefficients[1]

    def log_density(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        (exact, seen, sides), distribution = features, family.distribution(kernel[1])
        total = family.log_density(kernel[0], exact)
        total = total if seen is None else jnp.where(seen, total, 0.0)
        for above, bound, side in zip((False, True), self.bounds, sides, strict=True):
            if side is not None:
                at_bound, by_row = side
                tail = log_tail(distribution, np.array([[bound]]) if by_row is None else by_row.T, above)
                total += jnp.where(at_bound, tail.T, 0.0).sum(0)
        return total

    def responses(self, family: Linear, y: Array, fields: Params) -> Tree:
        """The responses [N] with a stand-in for gaps, which are censored, and which of those from above."""
        below, above = (side[:, 0] for side in self.bounds.reached(y, fields))
        return np.where(np.isnan(y[:, 0]), family.domain.stand_in, y[:, 0]), below | above, above

    def log_response(self, family: Linear, noise: Params, eta: Tensor, y: Tree) -> Tensor:
        """A censored response is held at its bound, so its tail is taken at the response itself."""
        value, censored, above = y
        tail = log_tail(family.given(noise, eta), value, above)
        return jnp.where(censored, tail, family.log_response(noise, eta, value))

    def slopes(self, family: Linear, noise: Params, eta: Tensor, y: Tree) -> tuple[Tensor, Tensor]:
        """For a Gaussian response. A tail's come from the inverse Mills ratio."""
        (value, censored, above), sigma = y, family.sigma(noise)
        sign = jnp.where(above, 1.0, -1.0)
        beyond = sign * (eta - value) / sigma
        ratio = jnp.exp(-(beyond**2 + LOG_TWO_PI) / 2 - log_ndtr(beyond))
        slope, curvature = family.slopes(noise, eta, value)
        return (
            jnp.where(censored, sign * ratio / sigma, slope),
            jnp.where(censored, jnp.clip(ratio * (ratio + beyond), 0, 1) / sigma**2, curvature),
        )

    def record(self, values: Tensor, fields: Params) -> Tensor:
        return jnp.clip(values, *self.bounds.at(fields))

    def recorded(self, family: Family, latent: Distribution, fields: Params) -> Distribution:
        return CensoredCells(latent, *self.bounds.at(fields), family.scales.mean)

    def residuals(
        self, y: Tensor, fields: Params, latent: Callable[[], Distribution], mean: Callable[[], Tensor]
    ) -> Tensor:
        """P(Y < y) - P(Y > y), since the mean of a censored value has no closed form."""
        (below, above), less = self.bounds.reached(y, fields), jnp.exp(log_tail(latent(), y, False))
        return jnp.where(jnp.isnan(y), jnp.nan, jnp.where(below, 0.0, less) - jnp.where(above, 0.0, 1 - less))

    def n_continuous(self, family: Family, y: Array, fields: Params) -> Array:
        if isinstance(family, LatentPoint):
            seen_at = np.clip(family.value, *self.bounds.at(fields))
            return np.where((np.isnan(y) | (y == seen_at)).all(1), 0.0, np.inf)
        return super().n_continuous(family, self._exact_cells(y, fields), fields)


def observation_of(family: FamilySpec) -> Observation:
    """How the values of a family, or of a regression's response, were recorded."""
    return Censoring(family.bounds) if isinstance(family, Censored) else Observation()
