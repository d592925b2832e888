"""Parts whose cells may be censored: a cell at a bound has the probability of the tail beyond it, and no density."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from bayesmix.data.censoring import Bounds
from bayesmix.errors import ModelError, listing
from bayesmix.families.censored import Censored, LatentPoint
from bayesmix.families.point_mass import PointMass
from bayesmix.families.regression import Regression
from bayesmix.families.regression.responses import GaussianLinear
from bayesmix.families.tails import log_tail
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.random_effects import InterceptPart
from bayesmix.models.mixture.regression import RegressionPart
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tree


def bounds_of(family: Any) -> Bounds | None:
    """Those of a `Censored`, or of a regression's response."""
    response = family.family if isinstance(family, Regression) else family
    return response.bounds if isinstance(response, Censored) else None


def share_bounds(choices: list[Choice]) -> tuple[list[Choice], dict[str, Bounds]]:
    """The choices with any point mass put behind the bounds of its columns, and each censored column's bounds.

    Censoring is done by the measurement, so it is the same in every component.
    """
    bounds = {name: own for choice in choices if (own := bounds_of(choice.family)) for name in choice.columns}

    def behind_bounds(choice: Choice) -> Choice:
        first = bounds.get(choice.columns[0])
        if first and isinstance(choice.family, PointMass):
            choice = choice._replace(family=Censored(choice.family, *first))
        if others := [name for name in choice.columns if bounds.get(name) != bounds_of(choice.family)]:
            raise ModelError(
                f"Column {listing(others)} is not censored at the same bounds in every component: one has "
                f"{choice.family!r}. Wrap each of its families in Censored, with the same lower and upper."
            )
        return choice

    return [behind_bounds(choice) for choice in choices], bounds


class Clipped(Part):
    """What all censored parts share. `family` describes the latent values."""

    bounds: Bounds

    @property
    def inside(self) -> Array:
        """A value [D] in the family's support, for where a tail is computed and not used."""
        return self.family.scales.mean

    @property
    def conjugate(self) -> bool:
        return self.all_held

    @property
    def has_m_step(self) -> bool:
        return self.all_held

    def n_continuous(self, y: Array, fields: Params) -> Array:
        exact = np.where(np.logical_or(*self.bounds.reached(y, fields)), np.nan, y)
        if isinstance(self.family, LatentPoint):
            seen_at = np.clip(self.family.value, *self.bounds.at(fields))
            return np.where((np.isnan(y) | (y == seen_at)).all(1), 0.0, np.inf)
        return super().n_continuous(exact, fields)

    def sample(self, key: Array, params: Params, fields: Params, n_visits: int = 1) -> Array:
        return jnp.clip(super().sample(key, params, fields, n_visits), *self.bounds.at(fields))

    def complete(self, key: Array | None, params: Params, fields: Params) -> Array:
        return jnp.clip(super().complete(key, params, fields), *self.bounds.at(fields))

    def residuals(self, params: Params, fields: Params) -> Array:
        """P(Y < y) - P(Y > y), since the mean of a censored value has no closed form."""
        y = self.cells(fields["y"])
        below, above = self.bounds.reached(y, fields)

        def of(own: Params) -> Array:
            less = jnp.exp(log_tail(self.cell_distribution(own, fields), y, False))
            return jnp.where(below, 0.0, less) - jnp.where(above, 0.0, 1 - less)

        return jnp.where(jnp.isnan(y), jnp.nan, self.each(of, params))

    def cell_distribution(self, own: Params, fields: Params) -> Any:
        return self.family.distribution(own)


class CensoredPart(Clipped):
    """The family takes a censored cell for a gap. The tail at a bound that all rows share is computed once."""

    def features(self, y: Array, gaps: bool, fields: Params) -> Tree:
        reached, sides = self.bounds.reached(y, fields), []
        for bound, at_bound in zip(self.bounds, reached, strict=True):
            own: Array = np.transpose(np.where(at_bound, y, self.inside)) if isinstance(bound, str) else None
            sides.append(None if bound is None else (at_bound.T, own))
        exact = np.where(np.logical_or(*reached), np.nan, y)
        # A joint family has one column here. It has no pattern of gaps to go by, so its rows are masked whole.
        return self.family.features(exact, True), ~np.isnan(exact[:, 0]) if self.family.joint else None, sides

    def coefficients(self, own: Params) -> Tree:
        return self.family.coefficients(own), own

    def restrict(self, coefficients: Tree, pattern: Array | None) -> Tree:
        return self.family.restrict(coefficients[0], None), coefficients[1]

    def log_density(self, kernel: Tree, features: Tree) -> Array:
        (exact, seen, sides), distribution = features, self.family.distribution(kernel[1])
        total = self.family.log_density(kernel[0], exact)
        total = total if seen is None else jnp.where(seen, total, 0.0)
        for above, bound, side in zip((False, True), self.bounds, sides, strict=True):
            if side is not None:
                at_bound, own = side
                tail = log_tail(distribution, np.array([[bound]]) if own is None else own.T, above)
                total += jnp.where(at_bound, tail.T, 0.0).sum(0)
        return total


class CensoredRegressionPart(Clipped, RegressionPart):
    """A censored response is held at its bound, so its tail is taken at the response itself."""

    def responses(self, y: Array, fields: Params) -> Tree:
        """The responses [N] with a stand-in for gaps, which are censored, and which of those from above."""
        below, above = (own[:, 0] for own in self.bounds.reached(y, fields))
        return np.where(np.isnan(y[:, 0]), self.family.domain.stand_in, y[:, 0]), below | above, above

    def log_response(self, noise: Params, eta: Array, y: Tree) -> Array:
        value, censored, above = y
        tail = log_tail(self.family.given(noise, eta), value, above)
        return jnp.where(censored, tail, self.family.log_response(noise, eta, value))

    def features(self, y: Array, gaps: bool, fields: Params) -> Tree:
        whitened, offset, _, seen = self.family.design_features(y, fields[self.field], True)
        return whitened, offset, self.responses(y, fields), seen

    def log_density(self, kernel: Tree, features: Tree) -> Array:
        (effects, noise), (whitened, offset, y, seen) = kernel, features
        return jnp.where(seen, self.log_response(noise, effects @ whitened + offset, y), 0.0)

    def cell_distribution(self, own: Params, fields: Params) -> Any:
        return self.family.conditional(own, fields[self.field][:, None])


class CensoredInterceptPart(CensoredRegressionPart, InterceptPart):
    """A censored Gaussian response with a random intercept."""

    family: GaussianLinear

    def log_density(self, kernel: Tree, features: Tree) -> Array:
        return InterceptPart.log_density(self, kernel, features)

    def slopes(self, noise: Params, eta: Array, y: Tree) -> tuple[Array, Array]:
        """A tail's come from the inverse Mills ratio."""
        (value, censored, above), sigma = y, self.family.sigma(noise)
        sign = jnp.where(above, 1.0, -1.0)
        beyond = sign * (eta - value) / sigma
        ratio = jnp.exp(-(beyond**2 + LOG_TWO_PI) / 2 - log_ndtr(beyond))
        slope, curvature = self.family.slopes(noise, eta, value)
        return (
            jnp.where(censored, sign * ratio / sigma, slope),
            jnp.where(censored, jnp.clip(ratio * (ratio + beyond), 0, 1) / sigma**2, curvature),
        )
