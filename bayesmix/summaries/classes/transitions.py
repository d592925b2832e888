"""What a Markov chain over the classes does: its transitions, its most probable path, and where it goes next."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import pandas as pd

from bayesmix.analysis import paths
from bayesmix.backends import traced
from bayesmix.data.links import INITIAL, TRANSITION, UNIT, WAVE, LinkedRows
from bayesmix.data.rows import GROUP, group_codes, take_rows
from bayesmix.data.schema import COVARIATES
from bayesmix.data.waves import Waves
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError, require_count
from bayesmix.record.labelled import unused
from bayesmix.record.reading import covariate_table, in_memory, read_rows
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.summaries.classes import profiles
from bayesmix.text import either

STATISTICS = ["mean", "lower", "upper"]
_MAX_AVERAGED = 2000  # distinct rows. An evenly spaced sample stands for more
_MAX_WAVES = 12  # whose flows are kept apart
_MAX_NUMBERS, _FEWEST_DRAWS = 20_000_000, 200


def require_chain(record: Record, what: str) -> Waves:
    if (links := record.binding.schema.links) is None or links.waves is None:
        how = either('weights=bm.Markov("wave")', "--time")
        raise ModelError(f"{what} needs classes that change over time. Fit with {how}.")
    return links.waves


@traced
def _probabilities(weights: Any, params: Params, features: Tree, shares: Tensor) -> Tensor:
    """[S, from, to, blocks]."""

    def of_draw(draw: Params) -> Tensor:
        return (weights.link_table(weights.coefficients(draw), features)[1] * np.ones(len(shares))) @ shares

    return jax.lax.map(of_draw, params) if len(shares) > _MAX_AVERAGED // 10 else jax.vmap(of_draw)(params)


def transitions(
    record: Record, data: Any, along: str | None, at: Mapping[str, Any] | None, prob: float
) -> pd.DataFrame:
    """The result of `Fit.transitions`."""
    require_chain(record, "transitions()")
    by_default, weights = data is None and along is None and not at, cast(Any, record.binding.weights)
    blocks, fields, shares = _in_training(record) if by_default else _at_covariates(record, data, along, at)
    features, size = weights.features(fields), record.n_components

    def entries(scorer: Scorer) -> Array:
        raw, order = _probabilities(weights, scorer.params, features, shares), scorer.permutation
        named = raw[np.arange(len(order))[:, None, None], order[:, :, None], order[:, None]]
        return np.moveaxis(named, -1, 1).reshape(len(order), -1)

    table = tabulate(record, entries, prob, _affordable(len(shares) * size**2))[STATISTICS]
    pairs = pd.MultiIndex.from_product([range(len(blocks)), record.classes, record.classes]).to_frame(index=False)
    blocks = blocks.rename(columns=lambda name: unused(name, ["from", "to", *STATISTICS]))
    return blocks.iloc[pairs[0]].reset_index(drop=True).assign(**{"from": pairs[1], "to": pairs[2]}).join(table)


def _affordable(size: int) -> int:
    return max(_FEWEST_DRAWS, _MAX_NUMBERS // size)


def _in_training(record: Record) -> tuple[pd.DataFrame, Params, Array]:
    """A block for each combination of the categories, some rows, and their shares [rows, blocks] in each."""
    schema, steps = record.binding.schema, record.rows.distinct.steps()
    fields, weight = take_rows(steps.fields, np.flatnonzero(~steps.first)), steps.weight[~steps.first]
    if not (names := [name for name in (GROUP, TRANSITION) if name in schema.designs]):
        return pd.DataFrame(index=[0]), take_rows(fields, np.arange(1)), np.ones((1, 1))
    columns = [column for name in names for column in schema.covariates_of(name) if column.levels]
    codes = fields[COVARIATES][:, [schema.covariates.index(column) for column in columns]]
    kinds, block = np.unique(np.column_stack([codes, np.zeros(len(codes))]), axis=0, return_inverse=True)
    designs = np.column_stack([block.ravel(), *(fields[name] for name in names)])
    _, first, kind = np.unique(designs, axis=0, return_index=True, return_inverse=True)
    shares = np.bincount(kind.ravel(), weight)[:, None] * (block.ravel()[first, None] == np.arange(len(kinds)))
    shares /= shares.sum(0)
    if len(first) > _MAX_AVERAGED:
        size = -(-_MAX_AVERAGED // len(kinds))
        first = first[
            np.concatenate([np.searchsorted(np.cumsum(own), (np.arange(size) + 0.5) / size) for own in shares.T])
        ]
        shares = np.eye(len(kinds)).repeat(size, 0) / size
    blocks = pd.DataFrame({c.name: c.decode(own) for c, own in zip(columns, kinds.T, strict=False)}, range(len(kinds)))
    return blocks, take_rows(fields, first), shares


def _at_covariates(
    record: Record, data: Any, along: str | None, at: Mapping[str, Any] | None
) -> tuple[pd.DataFrame, Params, Array]:
    """The same, with a block for each row of a table."""
    schema, table = record.binding.schema, covariate_table(record, data, along, at)
    names = [name for name in (GROUP, TRANSITION) if name in schema.designs]
    require_memory(2 * len(table) ** 2, f"The transitions at {len(table):,} rows", "Pass fewer rows.")
    fields = {name: schema.design_matrix(name, table) for name in names}
    if INITIAL in schema.designs:  # which plays no part
        fields[INITIAL] = record.rows.fields[INITIAL][np.zeros(len(table), int)]
    return table[[column.name for name in names for column in schema.covariates_of(name)]], fields, np.eye(len(table))


class Flows(NamedTuple):
    """Expected numbers of subjects given the data: in each class [waves, K], and moving [waves - 1, from, to]."""

    name: str
    times: list[Any]
    sizes: Array
    moves: Array


def flows(record: Record) -> Flows:
    """Of many waves, all moves are added up into one."""
    waves, steps = require_chain(record, "A plot of the transitions"), record.rows.distinct.steps()
    with record.computing():
        joint = (
            paths.mean_pairs(record.scorer.thinned(min(_FEWEST_DRAWS, _affordable(len(steps)))), steps) * steps.weight
        )
    wave = steps.fields[WAVE]
    if wave.max() >= _MAX_WAVES:
        moves = joint[..., ~steps.first].sum(-1)
        return Flows(waves.name, ["any", "the next"], np.array([moves.sum(1), moves.sum(0)]), moves[None])
    moves = np.moveaxis(joint @ (wave[:, None] == np.arange(wave.max() + 1)), -1, 0)
    return Flows(
        waves.name, pd.Index(waves.decode(np.arange(len(moves)))).astype(str).tolist(), moves.sum(1), moves[1:]
    )


def path(record: Record, data: Any) -> pd.Series:
    """The result of `Fit.path`."""
    require_chain(record, "path()")
    rows = cast(LinkedRows, read_rows(record, data))
    if data is not None:
        record.reduce(rows, lambda *_: ())  # refuses a row that is too far out to score
    with record.computing():
        z = paths.most_probable(record.scorer.thinned(_affordable(len(rows))), rows)
    return pd.Series(np.array(record.classes)[z], rows.index, name="component")


def forecast(record: Record, steps: int, data: Any, prob: float) -> pd.DataFrame:
    """The result of `Fit.forecast`."""
    waves, binding = require_chain(record, "forecast()"), record.binding
    require_count("steps", steps)
    known = cast(LinkedRows, read_rows(record, in_memory(record, data)))
    require_memory(
        len(known.units) * steps * 4 * _FEWEST_DRAWS * record.n_components,
        f"A forecast of {steps:,} steps",
        "Ask for fewer.",
    )
    rows = known.continued(steps)
    groups = (
        [record.in_group(group) for group in range(len(binding.schema.known_groups))] if binding.varies else [record]
    )
    group = group_codes(rows.fields) if binding.varies else np.zeros(len(rows), int)

    def lines(own: Record, scorer: Scorer) -> list[profiles.Line]:
        return [line for line in profiles.lines(own, scorer, False) if line.kind != profiles.COEFFICIENT]

    def entries(scorer: Scorer) -> Array:
        classes = scorer.responsibilities(rows).swapaxes(0, 1)  # [S, rows, K]
        by_group = [
            np.array([line.values for line in lines(own, scorer)]).reshape(-1, *scorer.permutation.shape)
            for own in groups
        ]
        values = sum(
            (group == number)[:, None] * (classes @ own.transpose(1, 2, 0)) for number, own in enumerate(by_group)
        )
        return np.concatenate([classes, values], -1).reshape(len(classes), -1)

    names = [f"P(class = {name})" for name in record.classes]
    names += [
        line.item if line.kind == profiles.MEAN else f"P({line.item} = {line.level})"
        for line in lines(groups[0], record.first)
    ]
    table = tabulate(record, entries, prob, _affordable(max(len(rows) * len(names), len(known))))[STATISTICS]
    index = pd.Index(waves.decode(rows.fields[WAVE]), name=waves.name)
    if rows.links.unit is not None:
        index = pd.MultiIndex.from_arrays([rows.names[rows.fields[UNIT]], index])
    return pd.DataFrame(table.to_numpy().reshape(len(rows), -1), index, pd.MultiIndex.from_product([names, STATISTICS]))
