"""The hierarchical NumPyro program that a Mixture stands for."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesmix.errors import DataError
from bayesmix.mixture.part import Part
from bayesmix.mixture.target import MixtureTarget
from bayesmix.numerics import Array, Params


def write_program(target: MixtureTarget, data: Array) -> Callable[..., None]:
    if np.isnan(data).any() and any(part.family.joint for part in target.parts):
        raise DataError("NumPyro can't integrate gaps out of a correlated block. Pass the complete rows.")

    def program(y: Array | None = data, n_rows: int = len(data)) -> None:
        """pi ~ weights, theta_k ~ prior, z_n ~ Categorical(pi), y_n ~ family(theta[z_n]).

        `y` is [rows, columns], with levels as codes. With `y=None` it draws `n_rows` new rows.
        """
        pi = target.weights.program(target.n_components)
        params = [part.visit(lambda name, prior, _: numpyro.sample(name, prior.to_event())) for part in target.parts]
        with numpyro.plate("row", n_rows if y is None else len(y)):
            z = numpyro.sample("z", dist.Categorical(pi), infer={"enumerate": "parallel"})
            for part, values in zip(target.parts, params, strict=True):
                _observe(part, values, z, y, target.n_components)

    return program


def _observe(part: Part, params: Params, z: Array, y: Array | None, n_components: int) -> None:
    family = part.family
    member = np.isin(np.arange(n_components), part.components)
    place = jnp.asarray(np.maximum(np.cumsum(member) - 1, 0))[z]
    own = {
        name: params[part.prefix + name] if parameter.shared else jnp.asarray(params[part.prefix + name])[place]
        for name, parameter in family.parameters().items()
    }
    row: Any = family.distribution(own)
    cells = None if y is None else part.cells(jnp.asarray(y))
    if not row.event_shape:
        row = row.expand((*jnp.shape(z), family.n_columns))
        if cells is not None:
            row = row.mask(~jnp.isnan(cells))
            cells = jnp.where(jnp.isnan(cells), family.domain.stand_in, cells)
        row = row.to_event(1)
    if cells is not None and not family.domain.continuous:
        cells = cells.astype(int)
    numpyro.sample(f"{part.prefix}y", row.mask(jnp.asarray(member)[z]) if part.partial else row, obs=cells)
