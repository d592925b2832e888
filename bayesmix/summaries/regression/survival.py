"""Each class's survival curve, for a time to an event that is part of the model."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesmix.analysis.survival import RiskSets
from bayesmix.backends import traced
from bayesmix.data.groups import owners
from bayesmix.density.relabel import permute
from bayesmix.engines.scoring import Scorer, spaced
from bayesmix.errors import ModelError
from bayesmix.families.integrals.tails import by_cell, log_tail
from bayesmix.models.binding import Observed
from bayesmix.models.mixture.part import Part
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.text import listing

NO_EVENT = 'Survival curves need a time to an event: fit.distal("time", data, event="status"), or a Censored column.'
_N_TIMES, _N_ROWS, _N_DRAWS = 50, 40, 400


def event_columns(record: Record) -> list[Observed]:
    """The positive measurements that are censored above, alone in their blocks."""
    bounds, alone = record.binding.schema.bounds, {part.columns[0] for part in record.parts if len(part.columns) == 1}
    censored = (own for own in record.modelled if own.name in bounds and bounds[own.name].upper is not None)
    times = (own for own in censored if own.position in alone and own.domain.ends[0] == 0 and own.domain.continuous)
    return [] if record.binding.varies else list(times)


def event_column(record: Record, response: str | None) -> Observed:
    """The one of that name, or the first."""
    if not (columns := {own.name: own for own in event_columns(record)}):
        raise ModelError(NO_EVENT)
    if response is not None and response not in columns:
        raise ModelError(f"response must be a time to an event, {listing(columns)}, not {response!r}.")
    return columns[next(iter(columns)) if response is None else response]


def fitted(record: Record, column: Observed, prob: float) -> pd.DataFrame:
    """By `component` and `time`. A regression's curves are averaged over the covariates of some of the rows."""
    fields, cells = record.rows.fields, column.cells(record.rows.fields)
    seen = np.flatnonzero(~np.isnan(cells))
    times, rows = np.linspace(1e-6, 1, _N_TIMES) * cells[seen].max(), seen[spaced(len(seen), _N_ROWS)]
    parts = [part for part in record.parts if column.position in part.columns]

    def curves(scorer: Scorer) -> Array:
        raw = np.empty((*scorer.permutation.shape, _N_TIMES))
        for part in parts:
            designs = {name: fields[name][rows] for name in part.design_fields} if part.is_regression else {}
            raw[:, list(part.components)] = _beyond(part, scorer.params, designs, times)
        return permute(raw, scorer.permutation, 0, tuple(range(record.n_components))).reshape(len(raw), -1)

    index = pd.MultiIndex.from_product([record.classes, times], names=["component", "time"])
    return tabulate(record, curves, prob, _N_DRAWS).set_axis(index)


@traced
def _beyond(part: Part, params: Params, designs: Params, times: Tensor) -> Tensor:
    """[S, components, times]."""

    def of(one: Params) -> Tensor:
        tails = log_tail(by_cell(part.predictor.distribution(part, one, designs)), times[:, None, None], True)
        return jnp.exp(tails).mean((1, 2))

    return jax.vmap(lambda draw: part.each(of, draw))(params)


def observed(record: Record, column: Observed) -> pd.DataFrame:
    """Kaplan and Meier's curves [times, K], with each row weighted by its responsibilities. NaN once none is left."""
    fields, schema, cells = record.rows.fields, record.binding.schema, column.cells(record.rows.fields)
    seen, censored = ~np.isnan(cells), schema.bounds[column.name].reached(cells[:, None], fields)[1][:, 0]
    entry = schema.windows[column.name].at(fields)[0] if column.name in schema.windows else -np.inf
    sets = RiskSets.of(cells[seen], ~censored[seen], np.broadcast_to(np.ravel(entry), len(cells))[seen])
    weights = (record.probabilities() * record.rows.weight[:, None])[owners(fields)][seen]
    at_risk = sets.at_risk(weights)
    followed = at_risk >= 0.5
    survival = np.cumprod(1 - np.where(followed, sets.events(weights) / np.maximum(at_risk, 0.5), 0.0), 0)
    return pd.DataFrame(np.where(followed, survival, np.nan), sets.times, record.classes)
