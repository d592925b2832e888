"""Plain values as JSON. What JSON lacks is an object with one key that names the type, and arrays go beside it."""

import datetime
import decimal
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesmix.runtime.numerics import Array

Json: TypeAlias = Any

_MAX_RANGE = 5_000_000

# A Timestamp is also a date, so the order matters.
_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, pd.Timedelta),
}


class Arrays(dict[str, Array]):
    """The numeric arrays of a file, under the names by which its JSON refers to them."""

    def add(self, values: Array) -> Json:
        name = f"array_{len(self)}"
        self[name] = np.asarray(values)
        return {"array": name}

    def read(self, reference: Json) -> Array:
        return self[reference["array"]]


def to_json(value: Any) -> Json:
    """A label of any other type is kept as its text."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": to_json(list(value))}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, Mapping):
        return {"mapping": [to_json(list(pair)) for pair in value.items()]}
    if isinstance(value, pd.Interval):
        return {"interval": to_json([value.left, value.right, value.closed])}
    if isinstance(value, pd.Period):
        return {"period": [str(value), value.freqstr]}
    return next(({tag: str(value)} for tag, (kind, _) in _AS_TEXT.items() if isinstance(value, kind)), str(value))


def from_json(item: Json) -> Any:
    if isinstance(item, list):
        return [from_json(entry) for entry in item]
    if not isinstance(item, dict):
        return item
    ((tag, content),) = item.items()
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][1](content)
    parts = from_json(content)
    if tag in ("tuple", "mapping"):
        return tuple(parts) if tag == "tuple" else dict(parts)
    if tag == "range" and len(range(*parts)) > _MAX_RANGE:
        raise ValueError(f"a range of {len(range(*parts)):,} columns")
    return {"range": range, "interval": pd.Interval, "period": pd.Period}[tag](*parts)
