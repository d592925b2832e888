"""`sample_weight` says how many times each row was seen. Weights on another scale claim the wrong amount of data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.analysis.diagnostics import Finding
from bayesmix.data.rows import Rows
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array

_MIN_TOTAL = 0.01  # below this, the trace of the prior that keeps EM finite would outweigh the data
_MAX_TOTAL = 1e11  # beyond this, the log-likelihood's rounding error passes the differences that engines compare
_LARGE = 100
_MIN_DISTINCT, _SAMPLE = 50, 2000
_REMEDY = (
    "Pass the number of times that each row was seen. For shares, multiply by the size of the sample; for survey "
    "weights, pass survey=bm.Survey(column)."
)


def positive_weights(sample_weight: Any) -> Array | None:
    """None where there are no weights, or where reading them will be refused with the row's name."""
    try:
        weight = np.asarray(sample_weight, float)
    except (TypeError, ValueError):
        return None
    usable = weight.ndim == 1 and np.isfinite(weight).all() and (weight >= 0).all() and weight.any()
    return weight[weight > 0] if usable else None


def require_countable(weight: Array | None) -> None:
    if weight is None:
        return
    with np.errstate(over="ignore"):
        total = weight.sum()
    constant_and_huge = weight.min() == weight.max() >= 1e8
    if constant_and_huge or not _MIN_TOTAL <= total <= _MAX_TOTAL:
        raise DataError(f"sample_weight adds up to {total:.3g} rows, which can't be a count of this data. {_REMEDY}")


def doubts_about_weights(weight: Array | None, n_parameters: int, rows: Rows) -> Iterator[Finding]:
    if weight is None:
        return
    total, fractional = weight.sum(), bool(np.any(weight % 1))
    per_cent = abs(total - 100) < 0.5 and abs(weight.mean() - 1) > 0.05
    if fractional and (
        weight.max() < 0.5 or per_cent or total < min(n_parameters + 1, len(weight) / 2) or total < 1.01
    ):
        looks, effect = "shares", "far too little, so intervals, BIC and LOO don't describe your sample"
    elif weight.mean() > _LARGE and _scaled_up(weight, rows):
        looks, effect = "weights that scale a sample up", "so much that intervals are too narrow and BIC too lenient"
    else:
        return
    yield Finding(
        "weights",
        f"sample_weight looks like {looks}, and weights are read as counts. They add up to {total:,.6g} row(s) of "
        f"data, which is probably {effect}. {_REMEDY}",
    )


def _scaled_up(weight: Array, rows: Rows) -> bool:
    """Whether large weights are unlike counts: fractional, all the same, or on measurements that never repeat."""
    if weight.min() == weight.max():
        return bool(weight[0] % 1 or weight[0] >= 10 * _LARGE)
    return bool(np.mean(weight % 1 > 0) > 0.5 or (weight.min() >= _LARGE and _has_raw_measurements(rows)))


def _has_raw_measurements(rows: Rows) -> bool:
    """The values of a table of counts lie on a grid. Those of single cases lie at irregular steps."""
    y = rows.fields.get("y")
    if y is None or sparse.issparse(y) or y.ndim != 2:
        return False
    for column in y[:_SAMPLE].T:
        steps = np.diff(np.unique(column[~np.isnan(column)]))
        if len(steps) >= _MIN_DISTINCT and np.median(np.abs(np.diff(np.log(steps)))) > 0.5:
            return True
    return False
