"""A part whose family also reads a design matrix."""

import jax.numpy as jnp

from bayesmix.families.regression.base import Linear
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array, Params, Tree


class RegressionPart(Part):
    family: Linear

    @property
    def field(self) -> str:
        return design_field(self.prefix)

    def features(self, y: Array, gaps: bool, fields: Params) -> Tree:
        return self.family.design_features(y, fields[self.field], gaps)

    def embed(self, fields: Params) -> Array:
        return self.family.design_embed(self.cells(fields["y"]), fields[self.field])

    def sample(self, key: Array, params: Params, fields: Params, n_visits: int = 1) -> Array:
        drawn = self.each(lambda own: self.family.conditional(own, fields[self.field]).sample(key), params)
        return drawn[..., None].astype(float)

    def complete(self, key: Array | None, params: Params, fields: Params) -> Array:
        y = self.cells(fields["y"])
        if key is not None:
            return jnp.where(jnp.isnan(y), self.sample(key, params, fields), y)
        means = self.each(lambda own: self.family.expected(own, fields[self.field]), params)
        return jnp.where(jnp.isnan(y), means[..., None], y)


def design_field(prefix: str) -> str:
    return f"{prefix}design"


def random_field(prefix: str) -> str:
    return f"{prefix}random_design"
