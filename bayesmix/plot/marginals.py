"""Densities on a grid, from the model's own likelihood. Columns that are left blank are integrated out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.groups import GATE
from bayesmix.data.rows import Rows
from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.plot import draws
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing


class Marginal(NamedTuple):
    components: Array  # [G, K]: the posterior mean of pi_k p(point | k)
    total: Array  # [G, S]: the mixture's density in each draw


def marginal(record: Record, columns: list[Observed], points: Array) -> Marginal:
    """At points [G, columns]. With K unknown, the total is over all K and the components are of the likeliest."""
    _require_marginal(record, columns)
    found = _score(record, columns, points)
    return found._replace(total=_score(record.all_draws, columns, points).total) if record.all_draws else found


def _score(record: Record, columns: list[Observed], points: Array) -> Marginal:
    scorer, fields = (
        record.normalised.scorer.thinned(draws.MAX_DRAWS),
        record.binding.blank_rows(record.rows, len(points)),
    )
    possible = np.ones(len(points), bool)
    for column, values in zip(columns, points.T, strict=True):
        possible &= _supported(record, column, values)
        fields[column.field].reshape(len(points), -1)[:, column.position] = values
    rows = Rows.of(fields, pd.RangeIndex(len(points))).take(np.flatnonzero(possible))
    reweighting = _gate_to_pi(record)

    def reduce(responsibilities: Array, log_density: Array) -> tuple[Array, Array]:
        joint = reweighting * responsibilities * np.exp(log_density)[:, None]
        joint = np.nan_to_num(joint)
        return joint.mean(0).T, joint.sum(1).T

    with record.computing(), Progress(False) as progress:
        found = scorer.map(rows, reduce, progress)
    result = Marginal(*(np.zeros((len(points), part.shape[1])) for part in found))
    result.components[possible], result.total[possible] = found
    return result


def _gate_to_pi(record: Record) -> Array | float:
    """[S, K, 1]: turns the class probabilities at the grid's covariates into those of all rows."""
    if not record.parts or GATE not in record.rows.fields:
        return 1.0
    blank = Rows.of(record.binding.blank_rows(record.rows, 1), pd.RangeIndex(1))
    scorer = record.scorer.thinned(draws.MAX_DRAWS)
    with record.computing():
        gate = scorer.responsibilities(blank)
    return (record.reported(scorer)["pi"] / np.maximum(gate[0], 1e-300))[..., None]


def _supported(record: Record, column: Observed, values: Array) -> Array:
    """Which values some component can produce. A family's formula means nothing elsewhere."""
    if not record.parts:
        return np.ones(len(values), bool)
    possible = np.zeros(len(values), bool)
    for part in record.parts:
        if column.position in part.columns:
            cells = np.broadcast_to(values[:, None], (len(values), len(part.columns)))
            possible |= part.family.supports(cells)[:, list(part.columns).index(column.position)]
    if bounds := record.binding.schema.bounds.get(column.name):  # the mass at a bound has no place on a curve
        possible &= ~np.logical_or(*bounds.reached(values, {}))
    return possible


def _require_marginal(record: Record, columns: list[Observed]) -> None:
    if not record.parts:
        if others := [column.name for column in record.columns if column not in columns or not column.modelled]:
            raise ModelError(
                f"Your program also reads {listing(others)}, which can't be integrated out of it. "
                "Use plot.ppc or plot.clusters."
            )
        return
    for part in record.parts:
        names = listing(column.name for column in columns if column.position in part.columns)
        if names and part.is_regression:
            raise ModelError(f"The density of {names} depends on covariates. Use plot.curves or plot.ppc.")
        if names and part.bounds and part.bounds.columns:
            raise ModelError(f"The density of {names} depends on each row's bounds. Use plot.ppc.")
        if names and part.family.given_total:
            raise ModelError(f"The density of {names} depends on each row's total. Use plot.ppc.")
