"""The peaks of a fit's density, and the saddles between those of its components that could be one cluster."""

from typing import NamedTuple

import numpy as np

from bayesmix.analysis import merging
from bayesmix.data.domains import ANGLE
from bayesmix.data.rows import Rows
from bayesmix.models.binding import Observed
from bayesmix.record.record import Record, cached
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes import marginals
from bayesmix.summaries.classes.ellipsoids import ellipsoids
from bayesmix.summaries.classes.separation import scored_rows

_MAX_DRAWS = 400  # give the probability of a number of clusters to about 0.02
# The share of their rows that other columns than measurements must leave in doubt, for two components to be alike in
# those. Two like normals leave as much at 0.65 sd apart.
_ALIKE = 0.9


class Landscape(NamedTuple):
    """See `analysis.merging`."""

    peaks: Array  # [S, K]
    saddles: Array  # [S, K, K]
    levels: Array  # each saddle, raised by the depth that its valley needs in that draw
    shared: Array  # [K, K]: sum_n r_na r_nb


@cached
def landscape(record: Record) -> Landscape:
    """Components that the user told apart, by families or labels, have no path. Nor have those of discrete classes."""
    rows, responsibilities = scored_rows(record)
    members, size = responsibilities.T * rows.weight, record.n_components
    n_draws, shared = min(record.n_draws, _MAX_DRAWS), members @ responsibilities
    saddles = np.full((n_draws, size, size), -np.inf)
    found = Landscape(saddles[:, 0].copy(), saddles, saddles.copy(), shared)
    joinable = np.zeros((size, size), bool)
    for alike in record.draws.target.exchangeable:
        joinable[np.ix_(alike, alike)] = True
    joinable = np.triu(joinable & (merging.overlaps(shared) > merging.TOUCHING), 1)
    if not (record.finite and joinable.any() and (columns := _measurements(record))):
        return found
    if len(columns) < len(record.modelled):
        joinable &= _alike_otherwise(record, rows, columns, members)
    if not len(pairs := np.argwhere(joinable)):
        return found
    y = np.column_stack([column.cells(rows.fields) for column in columns])
    shapes = _shapes(record, columns, y, members)
    points = np.array([merging.paths(*shapes[a], *shapes[b]) for a, b in pairs])
    heights = marginals.log_density(record, columns, points.reshape(-1, len(columns)), _MAX_DRAWS)
    heights = heights.reshape(n_draws, *points.shape[:-1])
    first, second = pairs.T
    found.peaks[:, first], found.peaks[:, second] = heights[:, :, 0, 0], heights[:, :, 0, -1]
    found.saddles[:, first, second] = found.saddles[:, second, first] = lowest = heights.min(3).max(2)
    rng, evenly = np.random.default_rng(record.seed), (np.arange(n_draws) + 0.5) / n_draws
    needed = [merging.depths_needed(y, members[a], members[b], rng.permutation(evenly)) for a, b in pairs]
    found.levels[:, first, second] = found.levels[:, second, first] = lowest + np.transpose(needed)
    return found


def _shapes(record: Record, columns: list[Observed], y: Array, members: Array) -> list[tuple[Array, Array]]:
    """Each component's centre and scale matrix: its own if it has them, since outliers pull those of its rows."""
    means = {
        name: own.mean(0, keepdims=True) for name, own in record.reported(record.scorer.thinned(_MAX_DRAWS)).items()
    }
    (centres,), (matrices,) = ellipsoids(record, means, columns)
    shapes = []
    for centre, matrix, weight in zip(centres, matrices, members, strict=True):
        if (lacking := np.isnan(centre)).any():
            centre[lacking], of_rows = merging.moments(y[:, lacking], weight)
            joint = not record.parts or any(part.family.joint for part in record.parts if not part.family.normal)
            matrix[np.ix_(lacking, lacking)] = merging.steadied(
                y[:, lacking], of_rows if joint else np.diag(np.diag(of_rows))
            )
        shapes.append((centre, matrix))
    return shapes


def _measurements(record: Record) -> list[Observed]:
    """The columns along which a path can run. A subject is no point among them."""
    target = record.draws.target
    if record.binding.groups is not None or target.holds_rows or target.row_latents:
        return []
    columns = [column for column in record.modelled if column.domain.continuous and column.domain is not ANGLE]
    if record.parts:
        return [column for column in columns if not marginals.obstacle(record, [column])]
    return [] if marginals.obstacle(record, columns) else columns


def _alike_otherwise(record: Record, rows: Rows, columns: list[Observed], members: Array) -> Array:
    """[K, K]: whether the other columns can hardly tell which of two components one of their rows is from."""
    y = rows.fields["y"].copy()
    y[:, [column.position for column in columns]] = np.nan
    unlabelled = Rows.of(rows.fields | {"y": y}, rows.index)
    blind = scored_rows(record, unlabelled)[1].T + 1e-300
    sizes = members.sum(1) + 1e-300
    # What the rows of each component would give to each other one, of what the two get together.
    given = np.array([(blind / (own + blind)) @ weight for own, weight in zip(blind, members, strict=True)])
    return (given + given.T) / 2 * (1 / sizes + 1 / sizes[:, None]) > _ALIKE
