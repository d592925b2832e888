"""What a part's parameters vary with: the component alone, or also a row's covariates, by a formula."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from bayesmix.models.mixture.observation.exact import as_columns
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

if TYPE_CHECKING:
    from bayesmix.models.mixture.part import Part


@dataclass(frozen=True)
class Predictor:
    """Each component has one set of parameters for all rows. Methods are for one component, whose values are `params`.

    `features`, `coefficients`, `restrict` and `log_density` are the steps toward the table, as in `Family`.
    """

    def features(self, part: "Part", y: Array, gaps: bool, fields: Params) -> Tree:
        return part.observation.features(part.family, y, gaps, fields)

    def coefficients(self, part: "Part", params: Params) -> Tree:
        return part.observation.coefficients(part.family, params)

    def restrict(self, part: "Part", coefficients: Tree, pattern: Tensor | None) -> Tree:
        return part.observation.restrict(part.family, coefficients, pattern)

    def log_density(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        return part.observation.log_density(part.family, kernel, features)

    def log_seen(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        return part.observation.log_seen(part.family, kernel, features)

    def embed(self, part: "Part", y: Array, fields: Params) -> Array:
        return part.family.embed(y)

    def distribution(self, part: "Part", params: Params, fields: Params) -> Distribution:
        """Of the true values of the rows' cells."""
        return part.family.distribution(params)

    def sample(self, part: "Part", key: Tensor, params: Params, fields: Params) -> Tensor:
        """True values [N, columns]."""
        return part.family.sample(key, params, len(fields["y"]))

    def complete(self, part: "Part", key: Tensor | None, params: Params, y: Tensor, fields: Params) -> Tensor:
        """y [N, columns] with its gaps drawn, or without a key at their means."""
        if key is None:
            return jax.vmap(part.family.expect, (None, 0))(params, y)
        return jax.vmap(part.family.draw, (0, None, 0))(jax.random.split(key, len(y)), params, y)


@dataclass(frozen=True)
class ByFormula(Predictor):
    """The mean of one response follows a linear predictor, eta, whose design matrix is the rows' `field`."""

    field: str
    wave_field: str | None = None  # of the indicators of the waves, if each has its own noise

    def waves(self, fields: Params) -> Tensor | None:
        """[..., W]."""
        return None if self.wave_field is None else fields[self.wave_field][..., :-1]

    def features(self, part: "Part", y: Array, gaps: bool, fields: Params) -> Tree:
        if part.observation.exact:
            waves = self.waves(fields)
            return part.linear.design_features(y, fields[self.field], gaps), None if waves is None else waves.T
        # Under truncation a gap's covariates still count.
        responses = part.observation.responses(part.linear, y, fields)
        whitened, offset, _, _, *log_base = part.linear.design_features(responses.y[:, None], fields[self.field], False)
        return whitened, offset, responses, [np.where(responses.gap, 0.0, own) for own in log_base]

    def coefficients(self, part: "Part", params: Params) -> Tree:
        return part.family.coefficients(params)

    def restrict(self, part: "Part", coefficients: Tree, pattern: Tensor | None) -> Tree:
        return part.family.restrict(coefficients, pattern)

    def log_density(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        if part.observation.exact:
            (slopes, noise), (cells, waves) = kernel, features
            return part.family.log_density(
                (slopes, part.linear.in_waves(noise, None if waves is None else waves.T)), cells
            )
        (slopes, noise), (whitened, offset, responses, log_base) = kernel, features
        density = sum(
            log_base, part.observation.log_response(part.linear, noise, slopes @ whitened + offset, responses)
        )
        return density if part.instrument.windows else jnp.where(responses.gap, 0.0, density)

    def log_seen(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        (slopes, noise), (whitened, offset, responses, _) = kernel, features
        latent = part.linear.given(noise, (slopes @ whitened + offset)[:, None])
        return part.observation.log_inside(part.family, latent, as_columns(responses.fields))

    def embed(self, part: "Part", y: Array, fields: Params) -> Array:
        return part.linear.design_embed(y, fields[self.field])

    def distribution(self, part: "Part", params: Params, fields: Params) -> Distribution:
        as_cells = {name: fields[name][:, None] for name in part.design_fields}
        return part.linear.conditional(params, as_cells[self.field], self.waves(as_cells))

    def sample(self, part: "Part", key: Tensor, params: Params, fields: Params) -> Tensor:
        return (
            part.linear.conditional(params, fields[self.field], self.waves(fields)).sample(key)[:, None].astype(float)
        )

    def complete(self, part: "Part", key: Tensor | None, params: Params, y: Tensor, fields: Params) -> Tensor:
        if key is None:
            return jnp.where(jnp.isnan(y), part.linear.expected(params, fields[self.field])[:, None], y)
        return jnp.where(jnp.isnan(y), (part.effects or self).sample(part, key, params, fields), y)


def design_field(prefix: str) -> str:
    return f"{prefix}design"


def wave_field(prefix: str) -> str:
    return f"{prefix}wave_design"
