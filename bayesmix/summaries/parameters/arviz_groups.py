"""The groups of a fit that ArviZ reads, as xarray Datasets."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.analysis.criteria import Elpd
from bayesmix.data.groups import owners
from bayesmix.data.rows import SUBJECT, Rows, numbers_in_row
from bayesmix.errors import ModelError, warn
from bayesmix.models.binding import Binding
from bayesmix.record import labelled
from bayesmix.record.reading import in_memory
from bayesmix.record.record import Record
from bayesmix.resampling.simulate import tables
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.summaries.parameters.arviz_bridge import to_idata
from bayesmix.summaries.parameters.sensitivity import log_priors

if TYPE_CHECKING:
    import xarray as xr


_MAX_POINTWISE = 1.25e8  # log-likelihoods in `idata`: 1 GB


def idata(record: Record) -> Any:
    groups = of_parameters(record) | of_priors(record)
    if not has_scores(record):  # the printed fit says how it was run, and `loo` says why that rules these out
        return to_idata(groups, record.seed)
    if why := obstacle(record, _MAX_POINTWISE):
        warn(f"idata has no log_likelihood group, because {why}. Use fit.loo() or fit.waic().")
        return to_idata(groups, record.seed)
    return to_idata(groups | of_rows(record), record.seed)


def predictive_idata(record: Record, data: Any, thin: int, rng: np.random.Generator) -> Any:
    if data is not None:
        rows = record.binding.read_covariates(in_memory(record, data))
    elif why := obstacle(record, np.inf):
        raise ModelError(f"ArviZ can't be given these rows, because {why}. Use bm.plot.ppc(fit) or fit.sample().")
    else:
        rows = record.rows
    kept = np.arange(record.n_draws).reshape(record.draws.shape)[:, ::thin]
    what = f"{kept.size:,} predictive draws of {rows.weight.sum():,.0f} rows"
    require_memory(
        4 * kept.size * rows.weight.sum() * numbers_in_row(rows.fields), what, "Pass thin= to keep fewer draws."
    )

    rows, scorer, by_row = rows.written_out(), record.scorer.take(kept.ravel()), None
    with record.computing():
        drawn = [fields for _, fields in tables(scorer.target, scorer.params, rows, rng)]
    if data is None and has_scores(record) and not record.binding.schema.links:
        (by_row,) = record.reduce(rows, lambda _, values: (values[kept.ravel()].T,))
    groups = {name: group.isel(draw=slice(None, None, thin)) for name, group in of_parameters(record).items()}
    columns = of_columns(record.binding, rows, drawn, kept, by_row, with_data=data is None)
    return to_idata(
        groups | {name.replace("predictive", "posterior_predictive"): own for name, own in columns.items()}, record.seed
    )


def elpd(result: Elpd, record: Record) -> Elpd:
    from bayesmix.summaries.parameters.arviz_elpd import for_arviz  # it imports ArviZ

    return for_arviz(result, record.n_draws)


def of_priors(record: Record) -> dict[str, "xr.Dataset"]:
    """`log_prior`, for power-scaling."""
    if not (record.engine.has_posterior and (terms := log_priors(record))):
        return {}
    terms = {
        record.binding.chosen_priors.get(name, name.replace("log_pi", "pi")): values for name, values in terms.items()
    }
    return {"log_prior": labelled.dataset(terms, dict.fromkeys(terms, ()), {}, record.draws.shape)}


def of_parameters(record: Record) -> dict[str, "xr.Dataset"]:
    stats: dict[str, Any] = {name: values.ravel() for name, values in record.draws.stats.items()}
    sample_stats = labelled.dataset(stats, dict.fromkeys(stats, ()), {}, record.draws.shape)
    return {"posterior": record.posterior.copy(), "sample_stats": sample_stats}


def has_scores(record: Record) -> bool:
    """Whether there are log-likelihoods of independent units, for ArviZ's LOO."""
    return not record.binding.why_no_scores and not (record.binding.schema.links and len(record.rows.units) == 1)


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
    rows = record.rows.units.written_out()
    (by_row,) = record.reduce(rows, lambda _, values: (values.T,))
    coords = {"row": labelled.row_coordinate(rows.index)}
    return {"log_likelihood": labelled.dataset({"y": by_row.T}, {"y": ("row",)}, coords, record.draws.shape)}


def of_columns(
    binding: Binding, rows: Rows, drawn: list[Params], kept: Array, by_row: Array | None = None, with_data: bool = True
) -> dict[str, "xr.Dataset"]:
    """`predictive`, `observed_data` and `log_likelihood`, each with a variable for each column, without its gaps.

    `drawn` has new fields under each of the draws `kept` [chain, draw]. `by_row` [N, S] has the log-likelihoods.
    """
    import xarray as xr

    fields, labels = rows.dense_fields, labelled.row_coordinate(rows.index)
    observed = binding.observations(fields)
    end_to_end = {name: np.concatenate([own[name] for own in drawn]) for name in binding.observed_fields}
    replicates = {name: cells.reshape(kept.size, -1) for name, cells in binding.observations(end_to_end).items()}

    coords: dict[str, Any] = {"chain": np.arange(len(kept)), "draw": kept[0], "row": labels}
    groups: dict[str, dict[str, Any]] = {"observed_data": {}, "predictive": {}, "log_likelihood": {}}
    for column, cells in observed.items():
        seen, name = ~np.isnan(cells.astype(float)) | (not with_data), column
        if column in coords:
            name = labelled.unused(column, {*coords, *observed})
        owner, dim, several = owners(fields)[seen], "row", SUBJECT in fields
        if several or not seen.all():
            dim = labelled.unused(f"{name}_row", observed)
            coords[dim] = np.arange(len(owner)) if several else labels[owner]
        new = replicates[column][:, seen]
        whole = np.all(new % 1 == 0) and (not with_data or np.all(cells[seen] % 1 == 0))  # ArviZ goes by the dtype
        groups["predictive"][name] = (
            ("chain", "draw", dim),
            new.astype(int if whole else float).reshape(*kept.shape, -1),
        )
        if with_data:
            groups["observed_data"][name] = dim, cells[seen].astype(int if whole else float)
        if by_row is not None:
            by_cell = by_row if dim == "row" else by_row[owner]
            groups["log_likelihood"][name] = ("chain", "draw", dim), by_cell.T.reshape(*kept.shape, -1)
    datasets = {name: xr.Dataset(variables) for name, variables in groups.items() if variables}
    if by_row is not None:
        datasets["log_likelihood"] = _with_one_variable(datasets["log_likelihood"], by_row.T.reshape(*kept.shape, -1))
    return {name: one.assign_coords({dim: coords[str(dim)] for dim in one.dims}) for name, one in datasets.items()}


def _with_one_variable(by_column: "xr.Dataset", by_row: Array) -> "xr.Dataset":
    """`az.loo` wants a single variable, over the rows. `az.loo_pit` also finds a column's among the coordinates."""
    names = list(by_column.data_vars)
    main = next((name for name in names if "row" in by_column[name].dims), labelled.unused("y", names))
    return by_column.set_coords([name for name in names if name != main]).assign(
        {main: (("chain", "draw", "row"), by_row)}
    )
