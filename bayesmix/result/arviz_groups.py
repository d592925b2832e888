"""The groups of a fit that ArviZ reads, as xarray Datasets."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy import sparse

from bayesmix.backends import traced
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import as_key, random_key
from bayesmix.result import labelled
from bayesmix.result.record import Record
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params

if TYPE_CHECKING:
    import xarray as xr

_CHUNK_NUMBERS = 2_000_000
_MAX_DRAWS_IN_CHUNK = 100


def of_parameters(record: Record) -> dict[str, "xr.Dataset"]:
    stats: dict[str, Any] = {name: values.ravel() for name, values in record.draws.stats.items()}
    sample_stats = labelled.dataset(stats, dict.fromkeys(stats, ()), {}, record.draws.shape)
    return {"posterior": record.posterior.copy(), "sample_stats": sample_stats}


def obstacle(record: Record, max_numbers: float) -> str:
    """Why ArviZ can't be given a value for each draw and row, if it can't."""
    weight = record.rows.weight
    if len(weight) < record.n_rows:
        return "the fit holds only a sample of the rows"
    if (weight % 1).any():
        return "ArviZ can't weight rows by fractions"
    too_many = weight.sum() * record.n_draws > max_numbers
    return f"it would take more than {8 * max_numbers / 1e9:g} GB" if too_many else ""


def of_rows(record: Record) -> dict[str, "xr.Dataset"]:
    """`log_likelihood`, with z summed out."""
    rows = _written_out(record.rows)
    (by_row,) = record.reduce(rows, lambda _, values: (values.T,))
    coords = {"row": labelled.row_coordinate(rows.index)}
    return {"log_likelihood": labelled.dataset({"y": by_row.T}, {"y": ("row",)}, coords, record.draws.shape)}


def of_columns(record: Record, thin: int, rng: np.random.Generator) -> dict[str, "xr.Dataset"]:
    """`observed_data`, `posterior_predictive` and `log_likelihood`, each with a variable for each column."""
    import xarray as xr

    kept = np.arange(record.n_draws).reshape(record.draws.shape)[:, ::thin]
    width = sum(int(np.prod(field.shape[1:])) for field in record.rows.fields.values())
    what = f"{kept.size:,} predictive draws of {record.rows.weight.sum():,.0f} rows"
    require_memory(4 * kept.size * record.rows.weight.sum() * width, what, "Pass thin= to keep fewer draws.")

    rows, binding = _written_out(record.rows), record.binding
    fields = {name: field.toarray() if sparse.issparse(field) else field for name, field in rows.fields.items()}
    replicates = _replicate(record, kept.ravel(), fields, width * len(rows), rng)
    (by_row,) = record.reduce(rows, lambda _, values: (values[kept.ravel()].T,))
    observed, labels = binding.observations(fields), labelled.row_coordinate(rows.index)

    coords: dict[str, Any] = {"chain": np.arange(len(kept)), "draw": kept[0], "row": labels}
    groups: dict[str, dict[str, Any]] = {"observed_data": {}, "posterior_predictive": {}, "log_likelihood": {}}
    for column, cells in observed.items():
        seen, name = ~np.isnan(cells.astype(float)), column
        if column in coords:
            name = labelled.unused(column, {*coords, *observed})
        owners, dim = np.nonzero(seen)[0], "row"
        if cells.ndim > 1 or not seen.all():
            dim = labelled.unused(f"{name}_row", observed)
            coords[dim] = labels[owners] if cells.ndim == 1 else np.arange(len(owners))
        drawn = replicates[column][:, seen]
        dtype = int if np.all(cells[seen] % 1 == 0) and np.all(drawn % 1 == 0) else float  # ArviZ goes by the dtype
        groups["observed_data"][name] = dim, cells[seen].astype(dtype)
        groups["posterior_predictive"][name] = ("chain", "draw", dim), drawn.astype(dtype).reshape(*kept.shape, -1)
        own = by_row if dim == "row" else by_row[owners]
        groups["log_likelihood"][name] = ("chain", "draw", dim), own.T.reshape(*kept.shape, -1)
    datasets = {name: xr.Dataset(variables) for name, variables in groups.items()}
    return {name: one.assign_coords({dim: coords[str(dim)] for dim in one.dims}) for name, one in datasets.items()}


def _written_out(rows: Rows) -> Rows:
    """Each row as many times as its weight."""
    return rows.take(np.repeat(np.arange(len(rows)), rows.weight.astype(int)))


@traced
def _draw_fields(target: Target, keys: Array, params: Params, fields: Params) -> Params:
    return jax.vmap(lambda key, draw: target.draw_rows(as_key(key), draw, fields)[1])(keys, params)


def _replicate(record: Record, draws: Array, fields: Params, n_cells: int, rng: np.random.Generator) -> Params:
    """Each column [S, N, ...] drawn anew under each of `draws`, with a new z and the same covariates."""
    scorer, chunks = record.scorer, []
    size = max(1, min(len(draws), _MAX_DRAWS_IN_CHUNK, _CHUNK_NUMBERS // (n_cells * scorer.target.n_components)))
    with record.computing():
        for start in range(0, len(draws), size):
            chunk = np.resize(draws[start : start + size], size)  # all chunks share compiled code
            params = {name: values[chunk] for name, values in scorer.params.items()}
            drawn = _draw_fields(scorer.target, random_key(rng, size), params, fields)
            stacked = {name: values.reshape(-1, *values.shape[2:]) for name, values in drawn.items()}
            chunks.append(
                {n: v.reshape(size, -1, *v.shape[1:]) for n, v in record.binding.observations(stacked).items()}
            )
    return {name: np.concatenate([chunk[name] for chunk in chunks])[: len(draws)] for name in chunks[0]}
