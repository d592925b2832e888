"""The hierarchical NumPyro program that a Mixture stands for."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesmix.data.domains import LEVEL
from bayesmix.data.groups import PRESENT
from bayesmix.errors import DataError, ModelError
from bayesmix.families.tails import CensoredCells
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.random_effects import RandomEffectsPart
from bayesmix.models.mixture.regression import RegressionPart
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.runtime.numerics import Array, Params


def write_program(target: MixtureTarget, fields: Params) -> Callable[..., None]:
    data, weights, n_components = fields["y"], target.weights, target.n_components
    real = data[fields[PRESENT]] if PRESENT in fields else data
    linked = [part for part in target.parts if part.family.joint or getattr(part.family, "has_partial_rows", False)]
    if any(np.isnan(part.cells(real)).any() for part in linked):
        raise DataError("NumPyro can't integrate gaps out of a correlated block. Pass the complete rows.")

    def program(y: Array | None = data, n_rows: int = len(data)) -> None:
        """pi ~ weights, theta_k ~ prior, z_n ~ Categorical(pi), y_n ~ family(theta[z_n]).

        `y` is [rows, columns], or [subjects, measurements, columns], with levels as codes. With `y=None` it
        draws `n_rows` new rows.
        """
        n_rows = n_rows if y is None else len(y)
        if len(fields) > 1 and n_rows != len(data):
            raise ModelError(f"The program holds the covariates of {len(data):,} rows. Write one for the new table.")
        pi = weights.program(n_components, fields)
        params = [part.visit(lambda name, prior, _: numpyro.sample(name, prior.to_event())) for part in target.parts]
        with numpyro.plate("row", n_rows):
            z = numpyro.sample("z", dist.Categorical(pi), infer={"enumerate": "parallel"})
            for part, values in zip(target.parts, params, strict=True):
                _observe(part, values, z, fields | {"y": y}, n_components)

    return program


def _observe(part: Part, params: Params, z: Array, fields: Params, n_components: int) -> None:
    family, present = part.family, fields.get(PRESENT)
    member = np.isin(np.arange(n_components), part.components)
    place = jnp.asarray(np.maximum(np.cumsum(member) - 1, 0))[z if present is None else z[..., None]]
    own = {
        name: params[part.prefix + name] if parameter.shared else jnp.asarray(params[part.prefix + name])[place]
        for name, parameter in family.parameters().items()
    }
    cells = None if fields["y"] is None else part.cells(jnp.asarray(fields["y"]))
    seen = None if cells is None else ~jnp.isnan(cells)
    if cells is not None:
        cells = jnp.where(jnp.isnan(cells), family.domain.stand_in, cells)
        cells = cells.astype(int) if family.domain is LEVEL else cells
    if isinstance(part, RegressionPart):
        own = {
            name: value if family.parameters()[name].shared else jnp.expand_dims(value, place.ndim)
            for name, value in own.items()
        }
        eta = part.family.eta(own, fields[part.field][..., None, :])
        if isinstance(part, RandomEffectsPart):
            standard = dist.Normal().expand([part.random.size]).to_event(1)
            scores = jnp.asarray(numpyro.sample(f"{part.prefix}random_scores", standard))
            eta += part.shift(own, fields[part.random_field][..., None, :], scores[..., None, None, :])
        row: Any = part.family.given(own, eta)
    else:
        row = family.distribution(own)
    if part.bounds:
        row = CensoredCells(row, *part.bounds.at(fields), family.scales.mean)
    if not row.event_shape:
        row = row.expand(jnp.broadcast_shapes(row.batch_shape, (*place.shape, family.n_columns)))
        row = (row if seen is None else row.mask(seen)).to_event(1)
    if present is not None:
        row = row.mask(present).to_event(1)
    numpyro.sample(f"{part.prefix}y", row.mask(jnp.asarray(member)[z]) if part.partial else row, obs=cells)
