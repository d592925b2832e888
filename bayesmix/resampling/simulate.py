"""Drawing rows from a model. Every simulated table comes from `_draw`."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayesmix.analysis import paths
from bayesmix.backends import traced
from bayesmix.data.groups import by_width, padded, present
from bayesmix.data.links import GIVEN_Z, UNIT, LinkedRows
from bayesmix.data.rows import SUBJECT, UNLABELLED, Rows, count_rows, numbers_in_row, take_rows
from bayesmix.density.base import Target, is_proper
from bayesmix.density.splitmix import as_key
from bayesmix.engines.base import random_key
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError
from bayesmix.record import labelled
from bayesmix.record.record import Record
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params, Tensor

_MAX_DEALT = 256  # draws that new rows are dealt out among
_MAX_DRAWS_FOR_UNITS = 16  # the same for linked rows, where each draw is a call of its own
_CHUNK_NUMBERS, _MAX_CHUNK = 2_000_000, 100  # cells x components, and draws, in one call


@traced
def _draw(target: Target, keys: Tensor, params: Params, shared: Params, dealt: Params) -> tuple[Tensor, Params]:
    """A z [S, N] and new fields [S, ...] under each draw. The rows are `shared` by all draws, or `dealt` to each."""
    return jax.vmap(lambda key, draw, rows: target.draw_rows(as_key(key), draw, shared | rows))(keys, params, dealt)


@traced
def prior_draws(target: Target, keys: Tensor) -> Params:
    """The parameters [S, ...], for raw keys [S, 2]."""

    def draw(key: Tensor) -> Params:
        subkeys = (jax.random.fold_in(as_key(key), number) for number in itertools.count())

        def choose(name: str, prior: Any, _bijection: Any) -> Tensor:
            if not (is_proper(prior) or name in target.row_latents):
                raise ModelError(
                    f"The prior of {name!r} is improper, so nothing can be drawn from it. Give it a proper one."
                )
            return prior.sample(next(subkeys))

        return target.visit(choose)

    return jax.vmap(draw)(keys)


def tables(target: Target, params: Params, like: Rows, rng: np.random.Generator) -> Iterator[tuple[Array, Params]]:
    """A raw z [N] and new fields under each of the draws `params` [S, ...], with the covariates of `like`."""
    fields, n_draws = like.dense_fields, max(map(len, params.values()), default=1)
    affordable = _CHUNK_NUMBERS // (len(like) * numbers_in_row(fields) * target.n_components)
    size = max(1, min(n_draws, _MAX_CHUNK, affordable))
    for start in range(0, n_draws, size):
        chunk = np.resize(np.arange(n_draws)[start : start + size], size)  # all chunks share compiled code
        scorer = Scorer(target, params, np.tile(np.arange(target.n_components), (n_draws, 1))).take(chunk)
        given = {GIVEN_Z: paths.draw(scorer, like, rng, given_data=False)} if isinstance(like, LinkedRows) else {}
        z, drawn = _draw(target, random_key(rng, size), scorer.params, fields, given)
        for place in range(min(size, n_draws - start)):
            yield z[place], {name: values[place] for name, values in drawn.items()}


def replicate(target: Target, params: Params, rows: Rows, rng: np.random.Generator) -> Rows:
    """A table for the parametric bootstrap, under one draw [1, ...]. A row keeps its gaps and any label."""
    if target.holds_rows:
        raise ModelError("This program runs only on its own data, so it can't be fitted to simulated tables.")
    ((z, drawn),) = tables(target, params, rows, rng)
    fields = {
        name: np.where(np.isnan(field), np.nan, drawn[name]) if np.isnan(field).any() else drawn[name]
        for name, field in rows.dense_fields.items()
    }
    return replace(rows, fields=fields, label=np.where(rows.label == UNLABELLED, UNLABELLED, z))


def sample(record: Record, n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """The result of `Fit.sample`."""
    rows, width = record.rows, numbers_in_row(record.rows.fields)
    require_memory(n_rows * width * (record.n_components + 3), f"Drawing {n_rows:,} rows", "Draw fewer at a time.")
    like = resampled(rows, n_rows, rng)
    with record.computing():
        if isinstance(like, LinkedRows):
            z, fields = _predictive_units(record.scorer, like, rng)
        else:
            z, fields = _predictive_rows(record.scorer, like.dense_fields, record.binding.observed_fields, rng)
    table = record.binding.write(fields)  # with groups, a subject has several rows in it
    return table.set_axis(pd.Index(np.array(record.classes)[z[table.index]], name=labelled.unused("component", table)))


def resampled(rows: Rows, size: int, rng: np.random.Generator | None) -> Rows:
    """`Rows.resampled`, where for a panel the size counts subjects."""
    panel = isinstance(rows, LinkedRows) and rows.links.noun == "subject"
    return rows.of_units(rows.units.resampled(size, rng)) if panel else rows.resampled(size, rng)


def _predictive_units(scorer: Scorer, rows: LinkedRows, rng: np.random.Generator) -> tuple[Array, Params]:
    """As `_predictive_rows`. Whole units are dealt out among some draws."""
    n_draws = min(len(rows.names), len(scorer.permutation), _MAX_DRAWS_FOR_UNITS)
    z, y = np.empty(len(rows), int), rows.fields["y"].copy()
    for turn, draw in enumerate(rng.choice(len(scorer.permutation), n_draws, replace=False)):
        own, one = np.flatnonzero(rows.fields[UNIT] % n_draws == turn), scorer.take(np.array([draw]))
        ((raw, fields),) = tables(scorer.target, one.params, rows.take(own), rng)
        z[own], y[own] = np.argsort(one.permutation[0])[raw], fields["y"]
    return z, rows.fields | {"y": y}


def _predictive_rows(
    scorer: Scorer, fields: Params, observed: list[str], rng: np.random.Generator
) -> tuple[Array, Params]:
    """A relabelled z and new observations for each row, which keeps its covariates."""
    z = np.empty(count_rows(fields), int)
    if SUBJECT not in fields:
        z, drawn = _in_turn(scorer, fields, np.arange(len(z)), rng)
        return z, {name: _by_row(values, len(z)) for name, values in drawn.items()}
    new = {name: fields[name].copy() for name in observed}
    for subjects in by_width(fields):
        z[subjects], drawn = _in_turn(scorer, fields, subjects, rng)
        real = present(take_rows(fields, subjects)).T
        for name, cells in new.items():
            by_visit = drawn[name].reshape(len(drawn[name]), real.shape[1], -1, *cells.shape[1:])
            cells[np.isin(fields[SUBJECT], subjects)] = _by_row(by_visit.swapaxes(1, 2), len(subjects))[real]
    return z, fields | new


def _in_turn(scorer: Scorer, fields: Params, rows: Array, rng: np.random.Generator) -> tuple[Array, Params]:
    """Deals out rows of one width among some draws. Returns each one's z, and each draw's padded fields [S, ...]."""
    n_draws = min(len(rows), len(scorer.permutation), _MAX_DEALT)
    scorer = scorer.take(rng.choice(len(scorer.permutation), n_draws, replace=False))
    slots = np.resize(rows, (-(-len(rows) // n_draws), n_draws)).T
    dealt = jax.tree.map(lambda *blocks: np.stack(blocks), *(padded(take_rows(fields, slot), None) for slot in slots))
    z, drawn = _draw(scorer.target, random_key(rng, n_draws), scorer.params, {}, dealt)
    return _by_row(np.take_along_axis(np.argsort(scorer.permutation, axis=1), z, 1), len(rows)), drawn


def _by_row(values: Array, n_rows: int) -> Array:
    """Undoes the dealing: [S, B, ...] as [rows, ...]."""
    return values.swapaxes(0, 1).reshape(-1, *values.shape[2:])[:n_rows]
