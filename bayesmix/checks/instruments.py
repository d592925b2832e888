"""Findings about edges: a component that is mostly cut off, a cut that the model lacks, and a shape as sharp."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bayesmix.backends import traced
from bayesmix.data.domains import ANGLE
from bayesmix.data.groups import owners
from bayesmix.density.base import Target
from bayesmix.density.relabel import permute
from bayesmix.findings import Finding, Kind, Severity, Truncate, thresholds
from bayesmix.findings.remedies import POSTERIOR_MODE
from bayesmix.record.record import Record
from bayesmix.resampling.simulate import tables
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.runtime.random import Purpose, generator
from bayesmix.text import class_listing, either, listing

_N_DRAWS, _N_ROWS = 20, 100  # give the share that is seen to about 0.03
_MIN_DISTINCT, _MIN_OUTERMOST = 30, 10  # values in a column, and rows at its end, for an edge to show
_MAX_COUNTED = 2000  # rows. An edge that takes more to notice moves nothing
_N_TABLES = 8
_MAX_NAMED = 3


def findings(record: Record) -> Iterator[Finding]:
    if record.parts and not sparse.issparse(record.rows.fields["y"]):
        yield from _mostly_unseen(record)
        yield from _infinite_shapes(record)
        yield from _hard_edges(record)


@traced
def _seen(target: Target, params: Params, fields: Params) -> Tensor:
    """[S, K, rows or 1]."""
    return jax.vmap(lambda draw: jnp.exp(sum(target.log_inside(draw, fields))))(params)


def _mostly_unseen(record: Record) -> Iterator[Finding]:
    if not (windows := record.binding.schema.windows):
        return
    scorer, rows = (
        record.scorer.thinned(_N_DRAWS),
        record.rows.resampled(_N_ROWS, generator(record.seed, Purpose.NOISE)),
    )
    raw = _seen(scorer.target, scorer.params, rows.fields).mean(-1)
    seen = np.median(np.take_along_axis(raw, scorer.permutation, 1), 0)
    if len(hidden := np.flatnonzero(seen < thresholds.MOSTLY_UNSEEN)):
        grave, shares = seen.min() < thresholds.NEARLY_UNSEEN, ", ".join(f"{share:.0%}" for share in seen[hidden])
        effect = "are little more than a guess" if grave else "lean on the family's shape"
        yield Finding(
            Kind.UNSEEN,
            f"Component {class_listing(record.classes[k] for k in hidden)} is mostly unseen, with only {shares} "
            f"within the bounds of {listing(windows)}. Its parameters and every `pi` {effect}, since they describe "
            "rows that were cut off. Assignments and scores of the rows that are seen still hold. Wider bounds or "
            "priors from other studies would help.",
            severity=Severity.WARNING if grave else Severity.NOTE,
            figures={"seen": seen.min()},
        )


def _infinite_shapes(record: Record) -> Iterator[Finding]:
    """A prior keeps a shape finite."""
    for part in () if record.engine.uses_prior else record.parts:
        if (raw := part.family.slant(part.own(record.scorer.params))) is None:
            continue
        slant = permute(raw, record.permutation, 0, part.components)[0]
        if (infinite := slant > thresholds.MAX_SLANT).any():
            names = listing(record.binding.schema.names[d] for d in part.columns)
            yield Finding(
                Kind.BOUNDARY,
                "The shape of component "
                f"{class_listing(record.classes[k] for k in np.array(part.components)[infinite])} in {names} runs to "
                "infinity: it ends at a sharp edge through its outermost rows, and gives a new row "
                f"beyond those no chance. Use {POSTERIOR_MODE.text} or the posterior, whose prior keeps it finite. If "
                f"the data was cut off there, use {either('Truncated', '--truncated')}.",
                POSTERIOR_MODE,
                figures={"slant": slant.max()},
            )


def _hard_edges(record: Record) -> Iterator[Finding]:
    """Rows that don't thin out toward a column's extreme raise a suspicion. Tables from the model decide it."""
    rows, schema = record.rows.positive, record.binding.schema
    if record.diagnostics.has(Kind.PILE):
        return
    y, plain = rows.fields["y"], np.ones(len(schema.names), bool)
    weight = rows.weight[owners(rows.fields)] if record.has_counts else np.ones(len(y))
    for part in record.parts:
        exact = not (part.instrument.bins or part.bounds or part.is_regression or part.family.domain is ANGLE)
        plain[np.array(part.columns)] &= part.continuous & exact
    suspects = [
        (d, side, edge)
        for d in np.flatnonzero(plain)
        for side, bound in zip((-1, 1), schema.windows.get(schema.names[d], (None, None)), strict=True)
        if bound is None and (edge := _abrupt_end(side * y[:, d], weight)) is not None
    ]
    if not suspects:
        return
    rng, scorer = generator(record.seed, Purpose.NOISE), record.scorer.thinned(_N_TABLES)
    like = rows.resampled(min(int(np.ceil(rows.weight.sum())), _MAX_COUNTED), rng)
    params = scorer.take(np.arange(_N_TABLES) % len(scorer.permutation)).params
    drawn = np.concatenate([fields["y"] for _, fields in tables(scorer.target, params, like, rng)])
    beyond = [
        np.mean(side * drawn[:, d] > edge[1]) * min(weight @ ~np.isnan(y[:, d]), _MAX_COUNTED)
        for d, side, edge in suspects
    ]
    edges = [
        (count, schema.names[d], side, side * edge[0]) for count, (d, side, edge) in zip(beyond, suspects, strict=True)
    ]
    # Under a right model each count is a standard exponential, so this allows for having looked at every end.
    least = thresholds.EDGE_ROWS + np.log(2 * plain.sum())
    if not (edges := sorted((own for own in edges if own[0] > least), reverse=True)):
        return
    count, first, *_ = edges[0]
    remedy = Truncate(
        first, **{"lower" if side < 0 else "upper": float(at) for _, name, side, at in edges if name == first}
    )
    places = ", ".join(f"{name!r} at {at:g}" for _, name, _, at in edges[:_MAX_NAMED])
    yield Finding(
        Kind.EDGE,
        f"The data ends abruptly where the model goes on: column {places}. If rows past such an edge were never "
        f"recorded, it bends the components and may add one. Then {remedy.text}, with the true limit if you know it.",
        remedy,
        Severity.NOTE,
        {"n_beyond": count},
    )


def _abrupt_end(cells: Array, weight: Array) -> tuple[float, float] | None:
    """The greatest of the cells and where its rounding ends, if the last few lie about as close as the next few."""
    values, kind = np.unique(cells[~np.isnan(cells)], return_inverse=True)
    if len(values) < _MIN_DISTINCT:
        return None
    above, step = np.bincount(kind, weight[~np.isnan(cells)])[::-1].cumsum(), np.diff(values).min()
    n_outermost = max(_MIN_OUTERMOST, above[-1] ** 0.5, above[0])
    last, middle, first = np.interp(n_outermost * np.arange(3), [0, *above], [values[-1] + step, *values[::-1]])
    return (values[-1], values[-1] + step / 2) if last - middle < thresholds.EDGE_THINNING * (middle - first) else None
