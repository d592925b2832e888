"""Angles that are not in radians."""

from collections.abc import Iterator

import numpy as np

from bayesmix.data.column import locate
from bayesmix.data.domains import TURN
from bayesmix.data.screen.base import Input
from bayesmix.errors import DataError
from bayesmix.findings import Blank, Finding, Kind, thresholds
from bayesmix.text import either

_ONE_TURN = TURN + 0.01
MAX_ANGLE = 2 * TURN + 0.01  # an angle in radians may have been moved by a turn, but hardly by more
TO_RADIANS = either("convert it with np.radians", "multiply it by pi / 180")


def signs(column: Input) -> Iterator[Finding]:
    """Also refuses a stray value among angles."""
    values = np.asarray(column.numbers)
    seen = values[~np.isnan(values)]
    size = np.abs(seen)
    if size.max(initial=0) <= _ONE_TURN:
        return
    if (size > _ONE_TURN).mean() <= thresholds.STRAY_ANGLES and size[size > _ONE_TURN].min() > MAX_ANGLE:
        raise DataError(
            f"{locate(column.cells, np.abs(values) > MAX_ANGLE)}, among angles in radians. "
            f"Correct it, or {Blank.text} if it is a code for a missing value."
        )
    # Radians that were moved by a turn fall into place once wrapped. Other units are smeared round the circle.
    smeared = (
        np.ptp(seen) > _ONE_TURN and max(abs(np.exp(1j * n * seen).mean()) for n in (1, 2)) < thresholds.STRAY_ANGLES
    )
    if size.max() > MAX_ANGLE or smeared or not np.any(seen % 1):
        yield Finding(
            Kind.DEGREES,
            f"Column {column.name!r} runs from {seen.min():.4g} to {seen.max():.4g}, and is read as angles in radians, "
            f"where a turn is 6.28. If it is in degrees, {TO_RADIANS}; for hours or months, multiply by 2 pi over the "
            "period. If it is in radians, wrap it into one turn.",
        )
