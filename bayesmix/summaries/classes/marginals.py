"""Densities on a grid, from the model's own likelihood. Columns that are left blank are integrated out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.rows import Rows
from bayesmix.engines.scoring import Reducer
from bayesmix.errors import ModelError
from bayesmix.models.binding import Observed
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing


class Marginal(NamedTuple):
    components: Array  # [G, K]: the posterior mean of pi_k p(point | k)
    total: Array  # [G, S]: the mixture's density in each draw


def marginal(record: Record, columns: list[Observed], points: Array, most_draws: int) -> Marginal:
    """At points [G, columns]. With K unknown, the total is over all K and the components are of the likeliest."""
    if reason := obstacle(record, columns):
        raise ModelError(reason)

    def reduce(responsibilities: Array, log_density: Array) -> tuple[Array, Array]:
        joint = np.nan_to_num(responsibilities * np.exp(log_density)[:, None])
        return joint.mean(0).T, joint.sum(1).T

    found = Marginal(*_score(record, columns, points, most_draws, reduce, 0.0))
    if record.all_draws:
        return found._replace(total=_score(record.all_draws, columns, points, most_draws, reduce, 0.0)[1])
    return found


def log_density(record: Record, columns: list[Observed], points: Array, most_draws: int) -> Array:
    """[S, G]: the log of `Marginal.total`, which in many columns would underflow."""

    def reduce(responsibilities: Array, log_density: Array) -> tuple[Array]:
        return ((np.log(responsibilities.sum(1)) + log_density).T,)

    return np.nan_to_num(_score(record, columns, points, most_draws, reduce, -np.inf)[0].T, nan=-np.inf, neginf=-np.inf)


def _score(
    record: Record, columns: list[Observed], points: Array, most_draws: int, reduce: Reducer, impossible: float
) -> list[Array]:
    scorer, fields = record.normalised.scorer.thinned(most_draws), record.binding.blank_rows(record.rows, len(points))
    possible = np.ones(len(points), bool)
    for column, values in zip(columns, points.T, strict=True):
        possible &= _supported(record, column, values)
        fields[column.field].reshape(len(points), -1)[:, column.position] = values
    rows = Rows.of(fields, pd.RangeIndex(len(points))).take(
        np.flatnonzero(possible) if possible.any() else np.arange(1)
    )
    reweighting = _gate_to_pi(record, most_draws)
    with record.computing(), Progress(False) as progress:
        found = scorer.map(rows, lambda table, totals: reduce(reweighting * table, totals), progress)
    results = [np.full((len(points), part.shape[1]), impossible) for part in found]
    for result, part in zip(results, found, strict=True):
        result[possible] = part
    return results


def _gate_to_pi(record: Record, most_draws: int) -> Array | float:
    """[S, K, 1]: turns the class probabilities at the grid's covariates into those of all rows."""
    if not (record.binding.weights and record.binding.weights.formulas):
        return 1.0
    blank = Rows.of(record.binding.blank_rows(record.rows, 1), pd.RangeIndex(1))
    scorer = record.scorer.thinned(most_draws)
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
    if window := record.binding.schema.windows.get(column.name):
        lower, upper = window.at({})
        possible &= (lower <= values) & (values <= upper)
    return possible


def obstacle(record: Record, columns: list[Observed]) -> str:
    """Why these columns have no density of their own, and what to plot instead, if they have none."""
    if not record.parts and (others := [one.name for one in record.columns if one not in columns or not one.modelled]):
        return (
            f"Your program also reads {listing(others)}, which can't be integrated out of it. "
            "Use plot.ppc or plot.clusters."
        )
    for part in record.parts:
        names = listing(column.name for column in columns if column.position in part.columns)
        if names and part.group is not None:
            return f"The density of {names} differs between the known groups. Use plot.profiles or plot.ppc."
        if names and part.is_regression:
            return f"The density of {names} depends on covariates. Use plot.curves or plot.ppc."
        windows, weights = part.instrument.windows, record.binding.weights
        selected_by_row = windows and (part.is_regression or (weights and weights.formulas))
        if (names and part.bounds and part.bounds.columns) or selected_by_row or any(own.columns for own in windows):
            return f"The density of {listing(one.name for one in columns)} depends on each row's bounds. Use plot.ppc."
        asked = {column.position for column in columns}
        if (
            names
            and windows
            and part.correlated
            and not part.family.normal
            and part.columns[part.instrument.truncated[0]] not in asked
        ):
            return f"The density of {names} has no closed form without the truncated column. Use plot.ppc."
        if names and part.family.given_total:
            return f"The density of {names} depends on each row's total. Use plot.ppc."
    return ""
