"""Each row's component, and how sure it is. `data` is as in the methods of `Fit` that have these names."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.analysis.assignments import COLUMNS, assess
from bayesmix.analysis.merging import Grouping
from bayesmix.errors import ModelError
from bayesmix.models.mixture.weights import UNIT_CLASS
from bayesmix.record import labelled
from bayesmix.record.reading import read_rows, reduce_data
from bayesmix.record.record import Record
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array

if TYPE_CHECKING:
    import xarray as xr


def predict_proba(record: Record, data: Any = None) -> Array:
    return reduce_data(record, data, lambda responsibilities, _: (responsibilities.mean(0).T,))[1]


def predict(record: Record, data: Any) -> Array:
    _, component = reduce_data(record, data, lambda responsibilities, _: (responsibilities.mean(0).argmax(0),))
    return np.array(record.classes)[component]


def responsibilities(record: Record, data: Any, rows: Any) -> "xr.DataArray":
    chosen = read_rows(record, data, rows)
    require_memory(
        2 * len(chosen) * record.permutation.size,
        f"Responsibilities for {record.n_draws:,} draws of {len(chosen):,} rows",
        "Pass rows= to pick some, or use assignments() or predict_proba(), which work in chunks.",
    )
    (by_row,) = record.reduce(chosen, lambda responsibilities, _: (responsibilities.transpose(2, 0, 1),))
    coords = {"row": labelled.row_labels(chosen.index), "component": record.classes}
    values, dims = {"responsibility": by_row.swapaxes(0, 1)}, {"responsibility": tuple(coords)}
    return labelled.dataset(values, dims, coords, record.draws.shape)["responsibility"]


def assignments(
    record: Record, data: Any, prob: float, grouping: Grouping | None = None, units: bool = False
) -> pd.DataFrame:
    groups = grouping or Grouping.of_components(record.classes)
    if units:
        if UNIT_CLASS not in record.binding.coords:
            raise ModelError(
                'units=True is for classes of units, such as schools. Fit with weights=bm.Nested("school", 2).'
            )
        groups = Grouping.of_components(record.binding.coords[UNIT_CLASS])._replace(word=UNIT_CLASS)
    index, group, *rest = reduce_data(
        record,
        data,
        lambda responsibilities, _: assess(groups.summed(responsibilities, 1), prob),
        "Assigning rows",
        units,
    )
    names, columns = (groups.word, *COLUMNS[1:]), (np.array(groups.names)[group], *rest)
    if index.name in names:  # pandas refuses to group by, or reset, a name that it has twice
        index = index.rename(labelled.unused(index.name, names))
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index)
