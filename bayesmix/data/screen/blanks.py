"""Censored values that were left blank. A blank is read as missing at random, which they are not."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesmix.data.schema import Schema
from bayesmix.errors import DataError
from bayesmix.findings import Finding, Kind, thresholds
from bayesmix.text import listing, row_listing


def signs(schema: Schema, table: pd.DataFrame) -> Iterator[Finding]:
    """Also refuses a column that is blank just where it has a bound."""
    if not schema.bounds:
        return
    fields, blank = schema.measurements(table).fields, np.isnan(schema.encode(table))
    for bounds in dict.fromkeys(schema.bounds.values()):
        places = [schema.names.index(name) for name, own in schema.bounds.items() if own == bounds]
        if np.logical_or(*bounds.reached(fields["y"][:, places], fields)).any():
            continue
        for place in places:
            name, gaps = schema.names[place], blank[:, place]
            bounded = np.logical_or(*map(np.isfinite, bounds.at(bounds.read(table)))).ravel()
            if bounds.columns and (bounded & gaps).any() and not (bounded & ~gaps).any():
                raise DataError(
                    f"Column {name!r} is blank just where {listing(map(str, bounds.columns.values()))} has a bound, as "
                    f"in row {row_listing(table.index[bounded], 3)}, and a blank is a gap. To censor those rows, fill "
                    f"each blank with its bound."
                )
            if gaps.mean() >= thresholds.BLANK_SHARE and name not in schema.recording.per_subject:
                yield Finding(
                    Kind.BLANKS,
                    f"No value of column {name!r} is censored, and {gaps.sum():,} are blank, which is read as missing "
                    "at random. If they are the censored ones, fill each with its bound. If none is, drop Censored.",
                    figures={"blank_share": gaps.mean()},
                )
