"""The table of a posterior's entries, with ArviZ's columns."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.data.rows import Rows
from bayesmix.engines.convergence import convergence_table
from bayesmix.engines.scoring import Scorer
from bayesmix.record import labelled
from bayesmix.record.labelled import entry_names
from bayesmix.record.reading import read_rows
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array, interval_ends
from bayesmix.runtime.tasks import map_tasks
from bayesmix.summaries.classes.assignments import responsibilities
from bayesmix.summaries.parameters.arviz_bridge import is_old

if TYPE_CHECKING:
    import xarray as xr

_NUMBERS_AT_ONCE = 100_000  # few enough to stay in the cache


def summary(record: Record, var_names: Any, prob: float, rows: Any) -> pd.DataFrame:
    """The result of `Fit.summary`."""
    draws = record.posterior if rows is None else responsibilities(record, None, rows).to_dataset()
    if var_names is not None:
        draws = draws[[var_names] if isinstance(var_names, str) else list(var_names)]
    if record.engine.has_posterior:
        table = summarise(draws, prob, record.engine.has_chains)
    else:
        table = _of_estimate(record, draws, None if rows is None else read_rows(record, None, rows), prob)
    # Entries that are zero by construction, such as a level that a column lacks, are left out.
    return table[(table["mean"] != 0) | ~table.index.str.contains(r"(?:^|\.)(?:cov|probs|thresholds)\[")]


def _of_estimate(record: Record, entries: "xr.Dataset", rows: Rows | None, prob: float) -> pd.DataFrame:
    """The same columns for a fit by EM. `entries` are variables of its posterior, or the responsibilities of `rows`."""

    def flat(scorer: Scorer) -> Array:
        values = record.reported(scorer)
        values |= record.generated(values)
        if rows is not None:
            values = {"responsibility": scorer.responsibilities(rows).swapaxes(0, 1)}
        return np.hstack([values[str(name)].reshape(len(scorer.permutation), -1) for name in smooth])

    # The curvature says nothing of how much a draw of z would vary.
    smooth = [name for name in entries.data_vars if rows is not None or not record.binding.is_random(str(name))]
    table = tabulate(record, flat, prob).set_axis(entry_names(entries[smooth])) if smooth else pd.DataFrame()
    table = table.reindex(entry_names(entries), columns=["mean", "sd", "lower", "upper"])
    table["mean"] = table["mean"].fillna(labelled.entries(entries).iloc[0])
    return table.set_axis(["mean", "sd", *_interval_columns(prob)], axis="columns")


def _interval_columns(prob: float) -> tuple[str, str]:
    return f"eti{100 * prob:g}_lb", f"eti{100 * prob:g}_ub"


def summarise(draws: "xr.Dataset", prob: float, chains: bool) -> pd.DataFrame:
    """Unrounded. Convergence columns are for Markov chains alone."""

    def describe(values: Array) -> pd.DataFrame:
        lower, upper = np.quantile(values, interval_ends(prob), (1, 2))
        columns = {"mean": values.mean((1, 2)), "sd": values.std((1, 2), ddof=ddof)}
        columns |= dict(zip(_interval_columns(prob), (lower, upper), strict=True))
        return pd.DataFrame(columns | (convergence_table(values) if chains else {}))

    ddof = 0 if is_old() else 1  # as in the ArviZ that is installed
    shape = draws.sizes["chain"], draws.sizes["draw"]
    values = np.concatenate(
        [np.moveaxis(one.to_numpy().reshape(*shape, -1), 2, 0) for one in draws.data_vars.values()], dtype=float
    )
    parts = np.array_split(np.ascontiguousarray(values), min(len(values), 1 + values.size // _NUMBERS_AT_ONCE))
    return pd.concat(map_tasks(describe, parts)).set_axis(entry_names(draws))
