"""What each class is like, item by item: the lines that the profile table, its plot and a printed fit share."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis.relabel import permute
from bayesmix.analysis.scoring import Scorer
from bayesmix.backends import traced
from bayesmix.data.domains import BINARY, LEVEL
from bayesmix.data.groups import GATE, PRESENT, measurements
from bayesmix.errors import ModelError
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.regression import RegressionPart
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.result.record import Record
from bayesmix.result.uncertainty import reported, uncertainty
from bayesmix.runtime.numerics import Array, Params

MEAN, SCORE, PROBABILITY, COEFFICIENT = "mean", "score", "probability", "coefficient"
_MAX_DRAWS = 1000


class Line(NamedTuple):
    """One line of a profile."""

    item: str
    level: Any  # an answer, a regression's term, or "mean"
    kind: str  # a measurement's MEAN, an ordered item's mean SCORE, a PROBABILITY or a COEFFICIENT
    values: Array  # [S, K], with NaN for a component that has no such quantity


def blank_rows(record: Record, count: int) -> Params:
    """The fields of single measurements with nothing observed, and with the first training row's covariates."""
    first = record.rows.take(np.arange(1)).fields
    if record.mixture is None:
        return {name: np.repeat(field, count, axis=0) for name, field in first.items()}
    first = measurements(first) | ({GATE: first[GATE]} if GATE in first else {})
    others = {name: np.repeat(field[:1], count, axis=0) for name, field in first.items() if name not in ("y", PRESENT)}
    return {"y": np.full((count, first["y"].shape[1]), np.nan), **others}


@traced
def _expected_rows(target: MixtureTarget, params: Params, blank: Params) -> Array:
    """Of a censored column's latent values. A class that never has the event has no mean."""
    means = jax.vmap(lambda draw: target.uncensored().complete(None, draw, blank)[:, 0])(params)
    return jnp.where(jnp.isinf(means), jnp.nan, means)


def lines(record: Record, scorer: Scorer, means: bool, columns: Collection[int] | None = None) -> list[Line]:
    """In the table's order. With `means`, an item with ordered levels has one line, and not one for each level."""
    binding = _require_mixture(record)
    values, expected, found = reported(record, scorer), None, []
    owners: dict[int, list[Any]] = {}
    for part in binding.target.parts:
        for place, position in enumerate(part.columns):
            owners.setdefault(position, []).append((part, place))

    def widened(pieces: list[tuple[Any, Array]]) -> Array:
        whole = np.full(scorer.permutation.shape + pieces[0][1].shape[2:], np.nan)
        for part, own in pieces:
            whole[:, list(part.components)] = own
        return whole

    for position, column in enumerate(binding.schema.columns):
        if columns is not None and position not in columns:
            continue
        if regressions := [part for part, _ in owners[position] if isinstance(part, RegressionPart)]:
            for part in regressions:
                by_term = np.moveaxis(widened([(part, values[f"{part.prefix}coef"])]), -1, 0)
                found += [
                    Line(column.name, t, COEFFICIENT, own) for t, own in zip(part.family.terms, by_term, strict=True)
                ]
        elif all(part.family.domain is LEVEL and f"{part.prefix}probs" in values for part, _ in owners[position]):
            probs = widened(
                [(p, values[f"{p.prefix}probs"][:, :, at, list(p.family.slots[at])]) for p, at in owners[position]]
            )
            levels = column.levels or ()
            if means and column.ordered and len(levels) > 2:
                found.append(Line(column.name, MEAN, SCORE, probs @ np.array(column.scores)))
            else:
                shown = range(int(means and len(levels) == 2), len(levels))
                found += [Line(column.name, levels[code], PROBABILITY, probs[..., code]) for code in shown]
        else:
            if expected is None:
                expected = _expected_rows(scorer.target, scorer.params, blank_rows(record, 1))
                expected = permute(expected, scorer.permutation, 0, tuple(range(record.n_components)))
            if any(part.family.domain == BINARY for part, _ in owners[position]):
                found.append(Line(column.name, (column.levels or (0, 1))[1], PROBABILITY, expected[..., position]))
            else:
                found.append(Line(column.name, MEAN, MEAN, expected[..., position]))
    return found


def table(record: Record, means: bool, prob: float) -> pd.DataFrame:
    """The result of `Fit.profiles`."""

    def flat(scorer: Scorer) -> Array:
        return np.hstack([line.values for line in lines(record, scorer, means)])

    with record.computing():
        names = [line[:2] for line in lines(record, record.scorer.take(np.arange(1)), means)]
        wide = sparse.issparse(y := record.rows.fields["y"]) or y.shape[-1] > _MAX_DRAWS
        figures = uncertainty(record).thinned(_MAX_DRAWS if wide else record.n_draws).table(flat, prob)
    statistics = ["mean", "lower", "upper"]
    index = pd.MultiIndex.from_frame(pd.DataFrame(names, columns=["item", "level"], dtype=object))
    header = pd.MultiIndex.from_product([record.classes, statistics], names=["component", None])
    return pd.DataFrame(figures[statistics].to_numpy().reshape(len(names), -1), index, header)


def _require_mixture(record: Record) -> MixtureBinding:
    if record.mixture is None:
        raise ModelError("Only a bm.Mixture knows its items. For your own program, use summary().")
    return record.mixture
