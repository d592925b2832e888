"""What each class is like, item by item: the lines that the profile table, its plot and a printed fit share."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis.merging import Grouping
from bayesmix.backends import traced
from bayesmix.data.domains import BINARY
from bayesmix.density.base import Target
from bayesmix.density.relabel import permute
from bayesmix.engines.scoring import Scorer
from bayesmix.models.mixture.part import Part
from bayesmix.record.labelled import component_header, unused
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array, Params, Tensor

MEAN, SCORE, PROBABILITY, COEFFICIENT = "mean", "score", "probability", "coefficient"
STATISTICS = ["mean", "lower", "upper"]
_MAX_DRAWS = 1000  # of a table with more columns than that


class Line(NamedTuple):
    """One line of a profile."""

    item: str
    level: Any  # an answer, a regression's term, or "mean"
    kind: str  # a measurement's MEAN, an ordered item's mean SCORE, a PROBABILITY or a COEFFICIENT
    values: Array  # [S, K], with NaN for a component that has no such quantity
    group: Any = None  # the known group, among lines of all

    @property
    def label(self) -> str:
        return self.item if self.group is None else f"{self.item} [{self.group}]"


@traced
def _expected_rows(target: Target, params: Params, blank: Params) -> Tensor:
    """Of a censored column's latent values. A class that never has the event has no mean."""
    means = jax.vmap(lambda draw: target.latent().complete(None, draw, blank)[:, 0])(params)
    return jnp.where(jnp.isinf(means), jnp.nan, means)


def lines(
    record: Record,
    scorer: Scorer,
    means: bool,
    columns: Collection[int] | None = None,
    grouping: Grouping | None = None,
) -> list[Line]:
    """In the table's order. With `means`, an item with ordered levels has one line, and not one for each level.

    A group of components has their mean, by their sizes.
    """
    record.binding.require_families("A profile of the items", "summary()")
    if record.binding.varies:
        return _in_all_groups(record, partial(lines, scorer=scorer, means=means, columns=columns, grouping=grouping))
    values, expected = record.reported(scorer), None
    found: list[Line] = []
    owners: dict[int, list[tuple[Part, int]]] = {}
    for part in record.parts:
        for place, position in enumerate(part.columns):
            owners.setdefault(position, []).append((part, place))

    def widened(pieces: list[tuple[Part, Array]]) -> Array:
        whole = np.full(scorer.permutation.shape + pieces[0][1].shape[2:], np.nan)
        for part, piece in pieces:
            whole[:, list(part.components)] = piece
        return whole

    for position, column in enumerate(record.binding.schema.columns):
        if columns is not None and position not in columns:
            continue
        if regressions := [part for part, _ in owners[position] if part.is_regression]:
            for part in regressions:
                by_term = np.moveaxis(widened([(part, values[f"{part.prefix}coef"])]), -1, 0)
                found += (Line(column.name, term, COEFFICIENT, by_term[t]) for t, term in enumerate(part.linear.terms))
        elif all(part.has_levels for part, _ in owners[position]):
            probs = widened([(part, part.level_probabilities(values, place)) for part, place in owners[position]])
            levels = column.levels or ()
            if means and column.ordered and len(levels) > 2:
                found.append(Line(column.name, MEAN, SCORE, probs @ np.array(column.scores)))
            else:
                shown = range(int(means and len(levels) == 2), len(levels))
                found += [Line(column.name, levels[code], PROBABILITY, probs[..., code]) for code in shown]
        else:
            if expected is None:
                with record.computing():
                    expected = _expected_rows(scorer.target, scorer.params, record.binding.blank_rows(record.rows, 1))
                expected = permute(expected, scorer.permutation, 0, tuple(range(record.n_components)))
            if any(part.family.domain == BINARY for part, _ in owners[position]):
                yes = np.array(expected[..., position])
                for part, place in (pair for pair in owners[position] if pair[0].has_levels):
                    yes[:, list(part.components)] = part.level_probabilities(values, place)[..., 1]
                found.append(Line(column.name, (column.levels or (0, 1))[1], PROBABILITY, yes))
            else:
                found.append(Line(column.name, MEAN, MEAN, expected[..., position]))
    if grouping is None or grouping.word == "component":
        return found
    sizes = values["pi"] + 1e-300
    return [line._replace(values=grouping.summed(sizes * line.values, 1) / grouping.summed(sizes, 1)) for line in found]


def _in_all_groups(record: Record, of_group: Callable[[Record], list[Line]]) -> list[Line]:
    """An item that varies has its lines once for each known group, under that group's name."""
    schema, found = record.binding.schema, list[Line]()
    varying = {name for choice in record.binding.choices if choice.group is not None for name in choice.columns}
    for group, level in enumerate(schema.known_groups):
        for line in of_group(record.in_group(group)):
            if line.item in varying or not group:
                found.append(line._replace(group=level) if line.item in varying else line)
    return sorted(found, key=lambda line: schema.names.index(line.item))


def table(record: Record, means: bool, prob: float) -> pd.DataFrame:
    """The result of `Fit.profiles`."""
    if record.binding.varies and (by := record.binding.schema.by):
        tables = {level: table(record.in_group(group), means, prob) for group, level in enumerate(by.levels or ())}
        return pd.concat(tables, names=[unused(by.name, ("item", "level"))])
    names = [line[:2] for line in lines(record, record.first, means)]
    wide = sparse.issparse(y := record.rows.fields["y"]) or y.shape[-1] > _MAX_DRAWS
    index = pd.MultiIndex.from_frame(pd.DataFrame(names, columns=["item", "level"], dtype=object))
    values = figures(record, lambda scorer: lines(record, scorer, means), prob, _MAX_DRAWS if wide else None)
    return pd.DataFrame(values.reshape(len(names), -1), index, component_header(record.classes, STATISTICS))


def figures(record: Record, chosen: Callable[[Scorer], list[Line]], prob: float, most_draws: int | None) -> Array:
    """[lines, K, STATISTICS] of the lines that a function picks."""
    found = tabulate(record, lambda scorer: np.hstack([line.values for line in chosen(scorer)]), prob, most_draws)
    return found[STATISTICS].to_numpy().reshape(len(chosen(record.first)), -1, len(STATISTICS))
