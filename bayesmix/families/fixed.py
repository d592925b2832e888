"""The `fixed=` option of a family: known values, under the names that the posterior uses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.backends import traced
from bayesmix.errors import ModelError
from bayesmix.runtime.numerics import Array, Params


def read_fixed(fixed: Any) -> dict[str, Any]:
    """Check the option, and turn its values into floats, tuples and dicts, which compare and save plainly."""
    if not isinstance(fixed, Mapping | None):
        raise ModelError(f'fixed must be a dict from parameters to values, such as {{"mu": 6.0}}, not {fixed!r}.')
    return {name: _read_value(name, value) for name, value in (fixed or {}).items()}


def _read_value(name: str, value: Any) -> Any:
    if isinstance(value, pd.Series) and isinstance(value.index, pd.RangeIndex):
        value = value.to_numpy()
    if isinstance(value, Mapping | pd.Series) and len(value):
        by_label = {str(label): _read_value(name, entry) for label, entry in value.items()}
        if all(isinstance(entry, float) for entry in by_label.values()):
            return by_label
    try:
        numbers = np.asarray(value)
    except ValueError:  # lists of unequal lengths
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "iuf" or not numbers.size or not np.isfinite(numbers).all():
        raise ModelError(f"The fixed value of {name!r} must be a finite number or an array of them, not {value!r}.")
    return _as_tuples(numbers.astype(float).tolist())


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def known(reported: Params) -> Params:
    """The values that are given, where NaN marks an entry that is free."""
    return {name: value for name, value in reported.items() if np.isfinite(value).all()}


def positive(name: str, value: Array) -> Array:
    """The value, which is refused unless it is above 0."""
    if not np.all(value > 0):
        raise ModelError(f"The fixed value of {name!r} must be above 0, not {np.min(value):g}.")
    return value


def off_the_bounds(probability: Array) -> Array:
    """Move an exact 0 or 1 just inside, so that 0 log 0 in a density is 0 and not NaN."""
    return np.select([probability == 0, probability == 1], [1e-100, 1 - 1e-15], probability)


@traced
def parameters_behind(family: Any, reported: Params) -> Params:
    """The family's own parameters for these reported values, apart from hyperparameters."""
    values = family.from_report(reported)
    return {name: values[name] for name, one in family.parameters().items() if name in values and not one.hyper}
