"""Findings about bounds: a pile of values that looks censored, and a class that is seen only at a bound."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from bayesmix.analysis.diagnostics import Finding
from bayesmix.analysis.scoring import Scorer
from bayesmix.data.domains import ANGLE
from bayesmix.data.groups import measurements
from bayesmix.data.rows import Rows
from bayesmix.errors import listing
from bayesmix.families.censored import LatentPoint
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array

_MAX_ROWS, _N_DRAWS = 20_000, 20
_MIN_DISTINCT = 8  # a column with fewer values is one of codes
_MIN_PILE, _MIN_SHARE = 8, 0.02
_N_NEIGHBOURS, _MIN_RATIO, _MIN_ERRORS = 3, 2.5, 3.0  # how far a pile stands above the values next to it
_MAX_NAMED = 3
_MIN_EXACT = 2.0  # rows, for a location and a width


def findings(record: Record) -> Iterator[Finding]:
    if record.mixture is not None and not sparse.issparse(record.rows.fields["y"]):
        rows = record.rows if record.rows.weight.all() else record.rows.take(np.flatnonzero(record.rows.weight))
        sample = (
            rows.take(np.random.default_rng(0).permutation(len(rows))[:_MAX_ROWS]) if len(rows) > _MAX_ROWS else rows
        )
        yield from _hidden_classes(record.mixture, record.scorer, sample)
        yield from _piled_columns(record.mixture, sample)


def _piled_columns(mixture: MixtureBinding, rows: Rows) -> Iterator[Finding]:
    """A hint for columns of measurements whose least or greatest value occurs far more often than those near it."""
    y, plain = measurements(rows.fields)["y"], np.ones(len(mixture.schema.names), bool)
    for part in mixture.target.parts:
        plain[np.array(part.columns)] &= part.continuous & (part.bounds is None and part.family.domain is not ANGLE)
    weight = np.resize(1.0 if (rows.weight % 1).any() else rows.weight, len(y))
    found = [(mixture.schema.names[d], *pile) for d in np.flatnonzero(plain) for pile in _piles(y[:, d], weight)]
    if not found:
        return
    places = [f"{share:.0%} of column {name!r} is at {value:g}" for name, _, value, share in found[:_MAX_NAMED]]
    others = f" (and there are {len(found) - _MAX_NAMED} more such piles)" if len(found) > _MAX_NAMED else ""
    bounds = ", ".join(f"{side}={value:.12g}" for name, side, value, _ in found if name == found[0][0])
    yield Finding(
        "pile",
        f"Values pile up at a column's extreme: {', '.join(places)}{others}. If that is a floor, a ceiling or a "
        f"detection limit, wrap the column's family, as in Censored(Gaussian(), {bounds}). If it is a class of its "
        "own, add a PointMass.",
        harmless=True,
    )


def _piles(cells: Array, weight: Array) -> Iterator[tuple[str, float, float]]:
    """The side, the value and its share of the column."""
    seen = ~np.isnan(cells)
    values, kind = np.unique(cells[seen], return_inverse=True)
    if len(values) < _MIN_DISTINCT:
        return
    counts = np.bincount(kind, weight[seen])
    for side, inward in ("lower", slice(None)), ("upper", slice(None, None, -1)):
        pile, beside = counts[inward][0], counts[inward][1 : 1 + _N_NEIGHBOURS].max()
        if pile >= max(_MIN_PILE, _MIN_SHARE * counts.sum(), _MIN_RATIO * beside + _MIN_ERRORS * np.sqrt(beside)):
            yield side, values[inward][0], pile / counts.sum()


def _hidden_classes(mixture: MixtureBinding, scorer: Scorer, rows: Rows) -> Iterator[Finding]:
    """Components with next to no exact values in a censored column, which the data can't place."""
    parts = [part for part in mixture.target.parts if part.bounds and not part.all_held]
    if not parts:
        return
    members, fields = scorer.thinned(_N_DRAWS).responsibilities(rows).mean(1).T * rows.weight, measurements(rows.fields)
    for part in (part for part in parts if not isinstance(part.family, LatentPoint)):
        assert part.bounds is not None
        y, own = part.cells(fields["y"]), members[list(part.components)]
        censored = np.logical_or(*part.bounds.reached(y, fields))
        n_exact, n_censored = (
            own @ kind.reshape(-1, len(rows), y.shape[1]).sum(0) for kind in (~censored & ~np.isnan(y), censored)
        )
        if (hidden := (n_exact < _MIN_EXACT) & (n_censored > _MIN_EXACT)).any():
            classes = listing(mixture.classes[k] for k in np.array(part.components)[hidden.any(1)])
            columns = listing(mixture.schema.names[d] for d in np.array(part.columns)[hidden.any(0)])
            yield Finding(
                "censored",
                f"Component {classes} has next to no exact values in column {columns}: it lies past the bound, and "
                "the data can't say how far. Don't read its estimates there. For a class that never comes within the "
                "bounds, use PointMass(np.inf), or PointMass(-np.inf) below them.",
            )
