"""Findings about bounds: values that pile up, a class that is seen only at a bound, and too short a follow-up."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from bayesmix.data.domains import ANGLE
from bayesmix.data.groups import owners, totals
from bayesmix.data.rows import Rows
from bayesmix.findings import Censor, Finding, Kind, Severity, UseFamily, thresholds
from bayesmix.record.record import Record
from bayesmix.resampling.simulate import tables
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.text import class_listing, either, listing

_MAX_ROWS, _N_DRAWS = 20_000, 20  # enough to see a pile of 2%, or a class with no exact value
_MIN_DISTINCT = 8  # a column with fewer values is one of codes
_MIN_PILE, _MIN_SHARE = 8, 0.02  # rows and their share, below which no pile is worth a word
_N_NEIGHBOURS, _MIN_RATIO, _MIN_ERRORS = 3, 2.5, 3.0  # how far a pile stands above the values next to it
_MAX_SCALE = 101  # points on a rating scale
_N_SIMULATED = 2000  # rows, which give a share to about 0.01
_MAX_NAMED = 3  # piles in one message


def findings(record: Record) -> Iterator[Finding]:
    if record.parts and not sparse.issparse(record.rows.fields["y"]):
        rows = record.rows.positive
        if len(rows) > _MAX_ROWS:
            rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:_MAX_ROWS])
        yield from _hidden_classes(record, rows)
        yield from _short_follow_up(record, rows)
        yield from _piled_columns(record, rows)
        yield from _heaped_columns(record, rows)


def _piled_columns(record: Record, rows: Rows) -> Iterator[Finding]:
    """A hint for columns of measurements whose least or greatest value occurs far more often than those near it."""
    y, names = rows.fields["y"], record.binding.schema.names
    plain = np.ones(len(names), bool)
    for part in record.parts:
        plain[np.array(part.columns)] &= part.continuous & (part.observation.exact and part.family.domain is not ANGLE)
    weight = np.ones(len(y)) if (rows.weight % 1).any() else rows.weight[owners(rows.fields)]
    if not (found := [(names[d], *pile) for d in np.flatnonzero(plain) for pile in _piles(y[:, d], weight)]):
        return
    places = [f"{share:.0%} of column {name!r} is at {value:g}" for name, _, value, share in found[:_MAX_NAMED]]
    others = f" (and there are {len(found) - _MAX_NAMED} more such piles)" if len(found) > _MAX_NAMED else ""
    first, *_, share = found[0]
    remedy = Censor(first, **{side: float(value) for name, side, value, _ in found if name == first})
    yield Finding(
        Kind.PILE,
        f"Values pile up at a column's extreme: {', '.join(places)}{others}. If that is a floor, a ceiling or a "
        f"detection limit, {remedy.text}.{either(' If it is a class of its own, add a PointMass.', '')}",
        remedy,
        Severity.NOTE,
        {"share": share},
    )


def _heaped_columns(record: Record, rows: Rows) -> Iterator[Finding]:
    """Ratings on which people favour round numbers, where the family is a smooth curve."""
    y, owner = rows.fields["y"], owners(rows.fields)
    weight = rows.weight[owner] if record.has_counts else np.ones(len(y))
    smooth = [part for part in record.parts if not (part.has_levels or part.partial or part.is_regression)]
    columns = [d for part in smooth if len(part.components) == record.n_components for d in part.columns]
    if not (heaps := {d: values for d in columns if len(values := _heaps(y[:, d], weight))}):
        return
    members = record.scorer.thinned(_N_DRAWS).responsibilities(rows).mean(1)[owner].T * weight

    def excess(d: int, value: float) -> float:
        """By how much one class has more of its rows at this value than at the two beside it."""
        distance = abs(y[:, d] - value)
        at, beside, seen = (members @ kind for kind in (distance == 0, distance == 1, ~np.isnan(distance)))
        return float(np.max((at - beside) / np.maximum(seen, _MIN_PILE)))

    filled, d = max((excess(d, value), d) for d, values in heaps.items() for value in values)
    grave, names = record.n_components > 1 and filled > thresholds.HEAPED_CLASS, record.binding.schema.names
    share = weight @ np.isin(y[:, d], heaps[d]) / (weight @ ~np.isnan(y[:, d]))
    remedy = UseFamily(tuple(names[column] for column in heaps), "Categorical")
    others = f", and there are such heaps in {len(heaps) - 1} more column(s)" * (len(heaps) > 1)
    effect = "A component is little more than a heap" if grave else "Extra components may only be describing the heaps"
    yield Finding(
        Kind.PILE,
        f"Answers are heaped: {share:.0%} of column {names[d]!r} is at {listing(heaps[d].astype(int))}{others}. "
        f"{effect}. {remedy.text} gives each answer its own probability.",
        remedy,
        Severity.WARNING if grave else Severity.NOTE,
        {"share": share},
    )


def _heaps(cells: Array, weight: Array) -> Array:
    """The points of a rating scale that stand far above those beside them, if one inside the scale does."""
    cells, weight = cells[seen := ~np.isnan(cells)], weight[seen]
    if not (len(cells) and _MIN_DISTINCT <= np.ptp(cells) < _MAX_SCALE) or (cells % 1).any():
        return np.zeros(0)
    counts = np.bincount((cells - cells.min()).astype(int), weight)
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    heaped = (counts >= _least_pile(counts, beside)) & (beside > 0)
    return cells.min() + np.flatnonzero(heaped & heaped[1:-1].any())


def _least_pile(counts: Array, beside: Array) -> Array:
    return np.maximum(max(_MIN_PILE, _MIN_SHARE * counts.sum()), _MIN_RATIO * beside + _MIN_ERRORS * np.sqrt(beside))


def _short_follow_up(record: Record, rows: Rows) -> Iterator[Finding]:
    """In a cure model, events that would come after the last time seen can't be told from those that never come."""
    if len(record.parts) < 2 or not (columns := [d for part in record.parts if part.bounds for d in part.columns]):
        return
    scorer, rng = record.scorer.thinned(_N_DRAWS), generator(record.seed, Purpose.NOISE)
    like = rows.resampled(_N_SIMULATED // len(scorer.permutation), rng)
    true = np.concatenate([fields["y"] for _, fields in tables(scorer.target.latent(), scorer.params, like, rng)])
    for d in (d for d in columns if np.isposinf(true[:, d]).any() and np.isfinite(true[:, d]).any()):
        last = rows.fields["y"][np.isfinite(rows.fields["y"][:, d]), d].max()
        if (unseen := np.mean(true[np.isfinite(true[:, d]), d] > last)) > thresholds.SOME_UNSEEN:
            grave = unseen > thresholds.MOST_UNSEEN or record.diagnostics.has(Kind.TWINS)
            yield Finding(
                Kind.FOLLOW_UP,
                f"Follow-up {'is' if grave else 'may be'} too short to tell the cured from those whose event is still "
                f"to come: the model puts {unseen:.0%} of the events in column {record.binding.schema.names[d]!r} "
                f"after the last time seen. The cured share then rests on the shape of the family's tail. No option "
                f"mends that: follow up for longer, or leave the cured class out.",
                severity=Severity.WARNING if grave else Severity.NOTE,
                figures={"share": float(unseen)},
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
        if pile >= _least_pile(counts, beside):
            yield side, values[inward][0], pile / counts.sum()


def _hidden_classes(record: Record, rows: Rows) -> Iterator[Finding]:
    """Components with next to no exact values in a censored column, which the data can't place."""
    if not (censored_parts := [(part, part.bounds) for part in record.parts if part.bounds and part.estimated]):
        return
    members, fields = record.scorer.thinned(_N_DRAWS).responsibilities(rows).mean(1).T * rows.weight, rows.fields
    for part, bounds in censored_parts:
        y, weight = part.cells(fields["y"]), members[list(part.components)]
        censored = np.logical_or(*bounds.reached(y, fields))
        n_exact, n_censored = (weight @ totals(kind, fields) for kind in (~censored & ~np.isnan(y), censored))
        if (hidden := (n_exact < thresholds.MIN_EXACT_ROWS) & (n_censored > thresholds.MIN_EXACT_ROWS)).any():
            classes = class_listing(record.classes[k] for k in np.array(part.components)[hidden.any(1)])
            columns = listing(record.binding.schema.names[d] for d in np.array(part.columns)[hidden.any(0)])
            yield Finding(
                Kind.CENSORED,
                f"Component {classes} has next to no exact values in column {columns}: it lies past the bound, and "
                "the data can't say how far. Don't read its estimates there. For a class that never comes within the "
                "bounds, use PointMass(np.inf), or PointMass(-np.inf) below them.",
                figures={"n_exact": n_exact[hidden].min()},
            )
