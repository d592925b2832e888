"""The window outside which a row is never seen."""

import numpy as np
import pandas as pd

from bayesmix.data.column import locate
from bayesmix.data.instrument import Instrument
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import listing, private


def truncate(y: Array, name: str, instrument: Instrument, table: pd.DataFrame, fields: Params) -> Params:
    """The fields of one column's window, and of any bins cut down to it. Its cells y [N, 1] must lie within it."""
    (window,), bins, seen = instrument.windows, instrument.bins, ~np.isnan(y)
    if (absent := [column for column in window.columns.values() if column not in table]) and seen.any():
        raise DataError(
            f"The data lacks column {listing(absent)}, which holds the bounds within which {name!r} could be seen. "
            "Add it, and leave it blank in rows that have no bound."
        )
    own = window.read(table)
    lower, upper = window.at(own)
    outside = (y < lower) | (y > upper)
    if instrument.bounds:
        below, above = instrument.bounds.reached(y, fields)
        outside |= (below & (y <= lower)) | (above & (y >= upper))
    if bins:
        (start, end), binned = bins.ends(fields), bins.holds(fields)
        start, end = np.where(binned, np.maximum(start, lower), start), np.where(binned, np.minimum(end, upper), end)
        outside, own = np.where(binned, start >= end, outside), own | dict(zip(bins.fields, (start, end), strict=True))
    if outside.any():
        low, high = (np.broadcast_to(end, y.shape)[outside.argmax(), 0] for end in (lower, upper))
        raise DataError(
            f"{locate(pd.Series(y[:, 0], table.index, name=name), outside[:, 0])}, and the model says that it is "
            f"truncated, so that nothing outside {private(f'{low:g} to {high:g}')} is seen. Correct the bounds or the "
            "value."
        )
    return own
