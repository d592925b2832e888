"""The hierarchical NumPyro program that a Mixture stands for."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesmix.data.domains import LEVEL
from bayesmix.data.groups import padded, present, width_of
from bayesmix.data.rows import GATE, SUBJECT, WIDTH, count_rows, numbers_in_row
from bayesmix.errors import DataError, ModelError
from bayesmix.models.mixture.observation.exact import Truth
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params, Tensor

_PRESENT = "present"


def write_program(target: MixtureTarget, fields: Params) -> Callable[..., None]:
    linked = [
        part
        for part in target.parts
        if part.family.joint or part.correlated or getattr(part.family, "has_partial_rows", False)
    ]
    if any(np.isnan(part.cells(fields["y"])).any() for part in linked):
        raise DataError("NumPyro can't integrate gaps out of a correlated block. Pass the complete rows.")
    truncated = [part for part in target.parts if part.instrument.windows]
    if truncated and (SUBJECT in fields or any(part.correlated for part in truncated)):
        raise ModelError("A program can be written for truncated columns only if they and the rows are independent.")
    fields = _rectangular(fields) if SUBJECT in fields else fields
    data, weights, n_components = fields["y"], target.weights, target.n_components

    def program(y: Array | None = data, n_rows: int = len(data)) -> None:
        """pi ~ weights, theta_k ~ prior, z_n ~ Categorical(pi), y_n ~ family(theta[z_n]).

        `y` is [rows, columns], or [subjects, measurements, columns], with levels as codes. With `y=None` it
        draws `n_rows` new rows.
        """
        n_rows = n_rows if y is None else len(y)
        if len(fields) > 1 and n_rows != len(data):
            raise ModelError(f"The program holds the covariates of {len(data):,} rows. Write one for the new table.")
        pi: Tensor = weights.program(n_components, fields)
        params = [part.visit(lambda name, prior, _: numpyro.sample(name, prior.to_event())) for part in target.parts]
        if truncated:  # the classes of the rows that are seen
            log_seen = sum(target.log_inside({name: own[name] for own in params for name in own}, fields))
            pi = jax.nn.softmax(jnp.log(pi) + jnp.transpose(log_seen))
        with numpyro.plate("row", n_rows):
            z = numpyro.sample("z", dist.Categorical(pi), infer={"enumerate": "parallel"})
            for part, values in zip(target.parts, params, strict=True):
                _observe(part, values, z, fields | {"y": y}, n_components)

    return program


def _rectangular(fields: Params) -> Params:
    """Subjects' fields as [subjects, T, ...], padded to the longest, since a plate takes nothing else."""
    n_subjects, width = count_rows(fields), width_of(fields)
    n_numbers = n_subjects * width * n_subjects * numbers_in_row(fields) / len(fields["y"])
    what = f"A NumPyro program, which pads all {n_subjects:,} subjects to {width:,} measurements,"
    require_memory(n_numbers, what, "Write it for a table without the longest subjects.")
    return {
        name: field if name == GATE else field.reshape(width, n_subjects, field.shape[1]).swapaxes(0, 1)
        for name, field in padded(fields).items()
        if name not in (SUBJECT, WIDTH)
    } | {_PRESENT: present(fields).T}


def _observe(part: Part, params: Params, z: Tensor, fields: Params, n_components: int) -> None:
    family, real = part.family, fields.get(_PRESENT)
    member = np.isin(np.arange(n_components), part.components)
    place = jnp.asarray(np.maximum(np.cumsum(member) - 1, 0))[z if real is None else z[..., None]]
    own = {
        name: params[part.prefix + name] if parameter.shared else jnp.asarray(params[part.prefix + name])[place]
        for name, parameter in family.parameters().items()
    }
    cells = None if fields["y"] is None else part.cells(jnp.asarray(fields["y"]))
    seen = None if cells is None else ~jnp.isnan(cells)
    if cells is not None:
        cells = jnp.where(jnp.isnan(cells), family.domain.stand_in, cells)
        cells = cells.astype(int) if family.domain is LEVEL else cells
    if part.is_regression:
        own = {
            name: value if family.parameters()[name].shared else jnp.expand_dims(value, place.ndim)
            for name, value in own.items()
        }
        eta = part.linear.eta(own, fields[part.field][..., None, :])
        if part.effects:
            standard = dist.Normal().expand([part.random.size]).to_event(1)
            scores = jnp.asarray(numpyro.sample(f"{part.prefix}random_scores", standard))
            eta += part.effects.shift(part, own, fields[part.effects.field][..., None, :], scores[..., None, None, :])
        waves = part.formula.waves(fields)
        row: Any = part.linear.given(part.linear.in_waves(own, None if waves is None else waves[..., None, :]), eta)
    else:
        row = family.distribution(own)
    if not part.observation.exact:
        row = _Recorded(part, row, fields)
    if not row.event_shape:
        row = row.expand(jnp.broadcast_shapes(row.batch_shape, (*place.shape, family.n_columns)))
        row = (row if seen is None else row.mask(seen)).to_event(1)
    if real is not None:
        row = row.mask(real).to_event(1)
    numpyro.sample(f"{part.prefix}y", row.mask(jnp.asarray(member)[z]) if part.partial else row, obs=cells)


class _Recorded(dist.Distribution):
    """What is written down of true values whose distribution is `latent`. A binned value is drawn without its bin."""

    support = dist.constraints.real

    def __init__(self, part: Part, latent: dist.Distribution, fields: Params) -> None:
        self.part, self.latent, self.fields = part, latent, fields
        shape = jnp.broadcast_shapes(latent.shape(), *(fields[name].shape for name in part.instrument.fields))
        n_axes = len(shape) - part.correlated
        super().__init__(shape[:n_axes], shape[n_axes:], validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.part.observation.log_cells(self.part.family, self.latent, value, self.fields)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        blank = jnp.full(self.shape(sample_shape), jnp.nan)
        whole = self.latent.expand(blank.shape[: blank.ndim - self.latent.event_dim])
        truth = Truth(lambda: self.latent, whole.sample, lambda *_: blank)
        return self.part.observation.sample(self.part.family, key, truth, blank, self.fields)
