"""Questions about several rows at once: who is with whom, and how many clusters there are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis import occupancy
from bayesmix.analysis.partition import Partition, summarise
from bayesmix.data.rows import Rows
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import DataError
from bayesmix.record.reading import read_rows
from bayesmix.record.record import Record
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator

_CHUNK_NUMBERS = 8_000_000  # 64 MB
_QUIET_ROWS = 2000  # finish before a bar could be read
_FEWEST_DRAWS = 1000  # of z, for probabilities to about 0.015
_FEWEST_ASSIGNMENTS = 250_000  # rows x draws: a tiny table can afford many z for each draw of the parameters
_MAX_ASSIGNMENTS = 20_000_000  # beyond which the draws are thinned


def _progress_for(record: Record, rows: Rows) -> Progress:
    return Progress(record.show_progress and len(rows) > _QUIET_ROWS)


def _independent(scorer: Scorer, rows: Rows, rng: np.random.Generator, repeats: int = 1) -> Array:
    """Responsibilities [N, S x repeats, K] given which the rows' z are independent. For coupled rows that takes z."""
    if not scorer.target.coupled:
        responsibilities = scorer.responsibilities(rows)
        return responsibilities.repeat(repeats, 1) if repeats > 1 else responsibilities
    scorer = scorer.take(np.arange(len(scorer.permutation)).repeat(repeats))
    return np.eye(scorer.target.n_components)[occupancy.draw_assignments(scorer, rows, rng).T]


def _chunks(
    scorer: Scorer, rows: Rows, positions: Array, repeats: int, rng: np.random.Generator, progress: Progress
) -> Iterator[tuple[slice, Array]]:
    """Successive slices of `positions`, with responsibilities [B, S x repeats, K] of the rows there."""
    size = len(positions) if scorer.target.coupled else max(1, _CHUNK_NUMBERS // (scorer.permutation.size * repeats))
    progress.stage("Drawing assignments", len(positions))
    for start in range(0, len(positions), size):
        chunk = slice(start, start + size)
        responsibilities = _independent(scorer, rows.take(positions[chunk]), rng, repeats)
        yield chunk, responsibilities
        progress.advance(len(responsibilities))


def together(record: Record, rows: Rows) -> Array:
    """The co-clustering matrix [N, N], summed over batches of draws."""
    require_memory(
        2 * len(rows) ** 2,
        f"The co-clustering matrix of {len(rows):,} rows",
        "Pass rows= to pick some, or use partition() or assignments(), which need no such matrix.",
    )
    if record.draws.target.coupled:  # each draw then gives only one z
        record = record.take(np.resize(np.arange(record.n_draws), max(record.n_draws, _FEWEST_DRAWS)))
    n_draws, total = record.n_draws, np.zeros((len(rows), len(rows)))
    rng = generator(record.seed, Purpose.PARTITION)
    n_batches = -(-len(rows) * record.permutation.size // max(_CHUNK_NUMBERS, total.size // 2))
    with record.computing(), _progress_for(record, rows) as progress:
        progress.stage("Pairing rows", n_batches)
        for draws in np.array_split(np.arange(n_draws), min(n_batches, n_draws)):
            responsibilities = _independent(record.scorer.take(draws), rows, rng).reshape(len(rows), -1)
            total += responsibilities @ responsibilities.T
            progress.advance()
    total /= n_draws
    np.fill_diagonal(total, 1)
    return np.minimum(total, 1, out=total)


def _draw_z(record: Record, rows: Rows, n_copies: Array, progress: Progress) -> Array:
    """Posterior draws of z [sum(n_copies), S]. Each copy of a row has its own."""
    n_rows, (n_draws, n_components) = int(n_copies.sum()), record.permutation.shape
    n_kept = min(n_draws, max(_FEWEST_DRAWS, _MAX_ASSIGNMENTS // n_rows // _FEWEST_DRAWS * _FEWEST_DRAWS))
    repeats = max(-(-_FEWEST_DRAWS // n_kept), _FEWEST_ASSIGNMENTS // (max(n_rows, 8) * n_kept))
    shape, dtype = (n_rows, n_kept * repeats), np.min_scalar_type(n_components)
    require_memory(
        shape[1] * (n_rows * dtype.itemsize / 4 + n_components**2),
        f"A partition of {n_rows:,} rows (counting their weights) over {shape[1]:,} draws",
        "Pass rows= to pick some, or use assignments(), which works in chunks.",
    )
    scorer, rng = record.scorer.take(np.arange(n_kept) * n_draws // n_kept), generator(record.seed, Purpose.PARTITION)
    z = np.empty(shape, dtype)
    for chunk, responsibilities in _chunks(
        scorer, rows, np.repeat(np.arange(len(rows)), n_copies), repeats, rng, progress
    ):
        z[chunk] = occupancy.draw_z(responsibilities, rng)
    return z


def _count_occupied(record: Record) -> Array:
    """Posterior draws of the number of components that hold a row."""
    rows, rng = record.rows, generator(record.seed, Purpose.OCCUPANCY)
    if record.draws.target.coupled:  # all rows are then drawn at once
        require_memory(
            len(rows) * max(record.n_draws, _FEWEST_DRAWS) * record.n_components,
            "Every row's z in every draw",
            "Use classification().",
        )
    n_copies, (n_draws, n_components) = occupancy.copies(rows.weight), record.permutation.shape
    repeats = -(-_FEWEST_DRAWS // n_draws)
    occupied = np.zeros((n_draws * repeats, n_components), bool)
    # In random order, a large table usually fills every component within the first chunk.
    positions = rng.permutation(np.flatnonzero(n_copies))
    with record.computing(), _progress_for(record, rows) as progress:
        for chunk, responsibilities in _chunks(record.scorer, rows, positions, repeats, rng, progress):
            occupied |= occupancy.draw_occupied(responsibilities, n_copies[positions[chunk]], rng)
            if occupied.all():
                break
    return occupied.sum(1)


def draw_assignments(record: Record, n_draws: int, data: Any, rng: np.random.Generator) -> Array:
    """The result of `Fit.draw_assignments`."""
    rows = read_rows(record, data)
    require_memory(2 * n_draws * len(rows), f"{n_draws:,} draws of {len(rows):,} rows' z", "Ask for fewer.")
    scorer = record.scorer.take(np.resize(rng.permutation(record.n_draws), n_draws))
    with record.computing():
        return np.array(record.classes)[occupancy.draw_assignments(scorer, rows, rng)]


def partition(record: Record, rows: Any, prob: float) -> Partition:
    """The result of `Fit.partition`."""
    chosen = read_rows(record, None, rows)
    n_copies = occupancy.copies(chosen.weight)
    if not n_copies.any():
        raise DataError("Every one of these rows has weight 0. Pick some with a positive weight.")
    with record.computing(), _progress_for(record, chosen) as progress:
        z = _draw_z(record, chosen, np.maximum(n_copies, 1), progress)
        return summarise(z, n_copies, record.n_components, prob, progress)


def n_clusters(record: Record, prior: bool = False, occupied: bool = True) -> pd.Series:
    """The result of `Fit.n_clusters`."""
    record = record.unconditional
    target, stats, most = record.draws.target, record.draws.stats, record.n_components
    if prior and not occupied and target.unknown_k:
        probability = np.array(target.prior_on_k)
    elif not occupied:
        probability = occupancy.frequencies(stats.get("n_components", np.array(most)), most)
    elif prior:
        n_rows, rng = occupancy.copies(record.rows.weight).sum(), generator(record.seed, Purpose.PRIOR_CLUSTERS)
        with record.computing():
            probability = occupancy.frequencies(occupancy.prior_occupied(target, n_rows, rng), most)
    else:
        counts = stats["n_occupied"] if "n_occupied" in stats else _count_occupied(record)
        probability = occupancy.frequencies(counts, most)
    index = pd.RangeIndex(1, len(probability) + 1, name="n_clusters" if occupied else "n_components")
    return pd.Series(probability, index, name="probability")
