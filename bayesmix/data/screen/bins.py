"""Bins that are not what they seem: a histogram without its counts, and ends that were rounded inward."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesmix.data.schema import Schema
from bayesmix.findings import Finding, Kind, thresholds
from bayesmix.text import SAMPLE_WEIGHT, listing


def signs(schema: Schema, table: pd.DataFrame, weighted: bool) -> Iterator[Finding]:
    for bins in (bins for bins in schema.bins.values() if bins.edges):
        fields = bins.read(table)[1]
        ends = np.hstack(bins.ends(fields))[bins.holds(fields)[:, 0]]
        (lower, upper), names = np.unique(ends, axis=0).T, listing(bins.sources)
        if len(lower) < thresholds.MIN_BINS:
            continue
        holes = lower[1:] - upper[:-1]
        if holes.min() > 1e-6 * bins.width and np.allclose(holes, holes[0]) and holes[0] < 0.99 * (upper - lower).min():
            yield Finding(
                Kind.BINS,
                f"The bins in {names} don't meet: one ends at {upper[0]:g}, and the next begins at {lower[1]:g}. The "
                "model takes the holes for places where nothing was found. Give the true edges, so that each bin "
                "begins where the last one ends.",
            )
        if not weighted and len(ends) == len(lower) and np.median(holes) < 1e-6 * bins.width:
            yield Finding(
                Kind.BINS,
                f"Each bin in {names} has one row, as in a histogram, and every row counts once. Pass the counts as "
                f"{SAMPLE_WEIGHT}.",
            )
