"""`sample_weight` says how many times each row was seen. Weights on another scale claim the wrong amount of data."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayesmix.data.screen.base import Input
from bayesmix.errors import DataError
from bayesmix.findings import Finding, Kind, thresholds
from bayesmix.runtime.numerics import Array
from bayesmix.text import SAMPLE_WEIGHT, either

_MIN_TOTAL = 0.01  # below this, the trace of the prior that keeps EM finite would outweigh the data
_MAX_TOTAL = 1e11  # beyond this, the log-likelihood's rounding error passes the differences that engines compare
_MIN_DISTINCT, _SAMPLE = 50, 2000  # steps that show a grid, and the rows that are searched for them
_REMEDY = (
    "Pass the number of times that each row was seen. For shares, multiply by the size of the sample; for survey "
    f"weights, pass {either('survey=bm.Survey(column)', 'the column to --weights')}."
)


def require_countable(weight: Array) -> None:
    weight = weight[weight > 0]
    with np.errstate(over="ignore"):
        total = weight.sum()
    constant_and_huge = weight.min() == weight.max() >= 1e8
    if constant_and_huge or not _MIN_TOTAL <= total <= _MAX_TOTAL:
        raise DataError(f"{SAMPLE_WEIGHT} adds up to {total:.3g} rows, which can't be a count of this data. {_REMEDY}")


def signs(weight: Array, n_parameters: int, inputs: Iterable[Input]) -> Iterator[Finding]:
    weight = weight[weight > 0]
    total, fractional = weight.sum(), bool(np.any(weight % 1))
    per_cent = abs(total - 100) < 0.5 and abs(weight.mean() - 1) > 0.05
    if fractional and (
        weight.max() < 0.5 or per_cent or total < min(n_parameters + 1, len(weight) / 2) or total < 1.01
    ):
        looks, effect = "shares", "far too little, so intervals, BIC and LOO don't describe your sample"
    elif _scaled_up(weight, inputs):
        looks, effect = "weights that scale a sample up", "so much that intervals are too narrow and BIC too lenient"
    else:
        return
    yield Finding(
        Kind.WEIGHTS,
        f"{SAMPLE_WEIGHT} looks like {looks}, and weights are read as counts. They add up to {total:,.6g} row(s) of "
        f"data, which is probably {effect}. {_REMEDY}",
        figures={"total": total},
    )


def _scaled_up(weight: Array, inputs: Iterable[Input]) -> bool:
    """Whether weights are unlike counts: fractional, or large and all the same or on values that never repeat."""
    if np.mean(np.abs(weight - weight.round()) > 1e-9 * weight) > 0.5:
        return bool(weight @ weight / weight.sum() > thresholds.OVERSTATED_ROWS)  # the total over Kish's effective size
    if weight.min() == weight.max():
        return bool(weight[0] >= 10 * thresholds.LARGE_WEIGHT)
    return bool(weight.min() >= thresholds.LARGE_WEIGHT) and any(_is_raw(one.numbers) for one in inputs if one.modelled)


def _is_raw(values: Array | None) -> bool:
    """The values of a table of counts lie on a grid. Those of single cases lie at irregular steps."""
    if values is None:
        return False
    steps = np.diff(np.unique(values[:_SAMPLE][~np.isnan(values[:_SAMPLE])]))
    return len(steps) >= _MIN_DISTINCT and bool(np.median(np.abs(np.diff(np.log(steps)))) > 0.5)
