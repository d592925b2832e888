"""The rows on which a large table is searched."""

import numpy as np

from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.feed import Feed
from bayesmix.runtime.numerics import Array

SAMPLE_ROWS = 12_288
_FEWEST_ROWS = 2048
_ROWS_FOR_A_COMPONENT, _ROWS_FOR_A_PARAMETER = 200, 30
_N_WORST = 256
_MAX_RESPONSIBILITIES = 20_000_000  # at once


def random_rows(rows: Rows, target: Target, rng: np.random.Generator) -> Rows:
    """A simple random sample, weighted up to all rows. It is smaller where each climb must first find its scale."""
    if target.holds_rows:  # a pass costs the same however few are asked for
        return rows
    size = SAMPLE_ROWS
    if not target.unit_free and len(rows) > 2 * (fewer := max(_FEWEST_ROWS, _ROWS_FOR_A_PARAMETER * target.size)):
        size = min(size, fewer)
    return rows.subsample(max(size, _ROWS_FOR_A_COMPONENT * target.n_components), rng)


def with_worst_rows(rows: Rows, density: Density, u: Array, size: int, rng: np.random.Generator) -> Rows:
    """A stratified sample: every one of the rows that fit worst at u, and random ones that stand for the rest.

    A group of 20 rows in 200,000 would be in few simple samples. `density` is of all `rows`.
    """
    worst = np.argpartition(_row_log_likelihoods(rows, density, u), _N_WORST)[:_N_WORST]
    return rows.stratified(worst, size, rng)


def _row_log_likelihoods(rows: Rows, density: Density, u: Array) -> Array:
    n_parts = 1 + len(rows) * density.target.n_components // _MAX_RESPONSIBILITIES
    if n_parts == 1:
        return density.responsibilities(u)[1]
    parts = (Feed(rows.take(part)).density(density.target) for part in np.array_split(np.arange(len(rows)), n_parts))
    return np.concatenate([part.responsibilities(u)[1].copy() for part in parts])
