"""Columns that follow from one another, such as a total beside its parts."""

import numpy as np

from bayesmix.data.scales import Scales
from bayesmix.errors import DataError, DataWarning, warn
from bayesmix.findings.remedies import INDEPENDENT_COLUMNS
from bayesmix.runtime.numerics import Array, standardise
from bayesmix.text import either, listing

_REMEDY = f"{either('Drop one', 'Leave one out with --drop')}, or use {INDEPENDENT_COLUMNS.text}."
_N_SAMPLED = 20_000
_THIN = 0.05  # in sds. Without this cap, a coarse column such as a rating would seem to follow from any other


def check_collinearity(y: Array, names: list[str], scales: Scales) -> None:
    """Refuse an exact linear relation in y [N, D], and warn of one that only rounding keeps from being exact."""
    sample = y[:: max(1, len(y) // _N_SAMPLED)]
    sample = standardise(sample[~np.isnan(sample).any(1)])
    if len(sample) < 2 * len(names) + 2 or not sample.any(0).all():
        return
    _, singular_values, directions = np.linalg.svd(np.linalg.qr(sample, mode="r"))
    width, parts = singular_values[-1] / np.sqrt(len(sample)), np.abs(directions[-1])
    if singular_values[-1] < 1e-12 * singular_values[0]:
        raise DataError(
            f"Columns {listing(np.array(names)[parts > 1e-6])} are exactly collinear: each follows from the others, "
            f"so no covariance fits them. {_REMEDY}"
        )
    if width < min(_THIN, np.linalg.norm(parts * scales.resolution / scales.sd) / 2):
        warn(
            f"Columns {listing(np.array(names)[parts > _THIN * parts.max()])} are collinear but for rounding, so "
            f"components may collapse onto the rounding errors. {_REMEDY}",
            DataWarning,
        )
