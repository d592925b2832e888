"""The groups of a fit that ArviZ reads, as xarray Datasets."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.data.groups import owners
from bayesmix.data.rows import SUBJECT, Rows, numbers_in_row
from bayesmix.errors import ModelError, warn
from bayesmix.record import labelled
from bayesmix.record.record import Record
from bayesmix.resampling.simulate import tables
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.summaries.parameters.arviz_bridge import to_idata

if TYPE_CHECKING:
    import xarray as xr


_MAX_POINTWISE = 1.25e8  # log-likelihoods in `idata`: 1 GB


def idata(record: Record) -> Any:
    groups = of_parameters(record)
    if why := obstacle(record, _MAX_POINTWISE):
        warn(f"idata has no log_likelihood group, because {why}. Use fit.loo() or fit.waic().")
        return to_idata(groups)
    return to_idata(groups | of_rows(record))


def predictive_idata(record: Record, thin: int, rng: np.random.Generator) -> Any:
    if why := obstacle(record, np.inf):
        raise ModelError(f"ArviZ can't be given these rows, because {why}. Use bm.plot.ppc(fit) or fit.sample().")
    groups = {name: group.isel(draw=slice(None, None, thin)) for name, group in of_parameters(record).items()}
    return to_idata(groups | _of_columns(record, thin, rng))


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
    rows = record.rows.written_out()
    (by_row,) = record.reduce(rows, lambda _, values: (values.T,))
    coords = {"row": labelled.row_coordinate(rows.index)}
    return {"log_likelihood": labelled.dataset({"y": by_row.T}, {"y": ("row",)}, coords, record.draws.shape)}


def _of_columns(record: Record, thin: int, rng: np.random.Generator) -> dict[str, "xr.Dataset"]:
    """`observed_data`, `posterior_predictive` and `log_likelihood`, each with a variable for each column."""
    import xarray as xr

    kept = np.arange(record.n_draws).reshape(record.draws.shape)[:, ::thin]
    width = numbers_in_row(record.rows.fields)
    what = f"{kept.size:,} predictive draws of {record.rows.weight.sum():,.0f} rows"
    require_memory(4 * kept.size * record.rows.weight.sum() * width, what, "Pass thin= to keep fewer draws.")

    rows = record.rows.written_out()
    fields, replicates = rows.dense_fields, _replicate(record, kept.ravel(), rows, rng)
    (by_row,) = record.reduce(rows, lambda _, values: (values[kept.ravel()].T,))
    observed, labels = record.binding.observations(fields), labelled.row_coordinate(rows.index)

    coords: dict[str, Any] = {"chain": np.arange(len(kept)), "draw": kept[0], "row": labels}
    groups: dict[str, dict[str, Any]] = {"observed_data": {}, "posterior_predictive": {}, "log_likelihood": {}}
    for column, cells in observed.items():
        seen, name = ~np.isnan(cells.astype(float)), column
        if column in coords:
            name = labelled.unused(column, {*coords, *observed})
        owner, dim, several = owners(fields)[seen], "row", SUBJECT in fields
        if several or not seen.all():
            dim = labelled.unused(f"{name}_row", observed)
            coords[dim] = np.arange(len(owner)) if several else labels[owner]
        drawn = replicates[column][:, seen]
        dtype = int if np.all(cells[seen] % 1 == 0) and np.all(drawn % 1 == 0) else float  # ArviZ goes by the dtype
        groups["observed_data"][name] = dim, cells[seen].astype(dtype)
        groups["posterior_predictive"][name] = ("chain", "draw", dim), drawn.astype(dtype).reshape(*kept.shape, -1)
        by_cell = by_row if dim == "row" else by_row[owner]
        groups["log_likelihood"][name] = ("chain", "draw", dim), by_cell.T.reshape(*kept.shape, -1)
    datasets = {name: xr.Dataset(variables) for name, variables in groups.items()}
    return {name: one.assign_coords({dim: coords[str(dim)] for dim in one.dims}) for name, one in datasets.items()}


def _replicate(record: Record, draws: Array, rows: Rows, rng: np.random.Generator) -> Params:
    """Each column [S, N] drawn anew under each of `draws`, with a new z and the same covariates."""
    scorer = record.scorer.take(draws)
    with record.computing():
        drawn = [fields for _, fields in tables(scorer.target, scorer.params, rows, rng)]
    end_to_end = {name: np.concatenate([fields[name] for fields in drawn]) for name in record.binding.observed_fields}
    return {name: cells.reshape(len(draws), -1) for name, cells in record.binding.observations(end_to_end).items()}
