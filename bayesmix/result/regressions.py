"""What regressions and gates predict, at given covariates or on a grid along one of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesmix.data.groups import GATE
from bayesmix.errors import ModelError, listing
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.regression import RegressionPart
from bayesmix.result import responses
from bayesmix.result.reading import in_memory, read_rows
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array, interval_ends

_GRID_POINTS = 100
_CHUNK_NUMBERS = 2_000_000


def predict_response(
    record: Record,
    data: Any,
    along: str | None,
    at: Mapping[str, Any] | None,
    by_component: bool,
    prob: float,
    response: str | None,
) -> pd.DataFrame:
    response, parts = regressions(record, response)
    binding, table, reported = require_mixture(record), _covariate_table(record, data, along, at), record.reported()
    designs = {part.field: binding.schema.design_matrix(part.field, table) for part in parts.values()}

    def curve(k: int, rows: Array) -> responses.Curve:
        part = parts[k]
        names = [name for name in reported if name.startswith(part.prefix) and name not in ("pi", "gate")]
        own = {name.removeprefix(part.prefix): reported[name][:, part.components.index(k)] for name in names}
        return responses.Curve.at(designs[part.field][rows], part.family, own)

    def alone(rows: Array) -> Array:
        certain = np.ones((1, record.n_draws, 1))
        return np.hstack([responses.summarise([curve(k, rows)], certain, prob) for k in parts])

    if by_component:
        columns = _by_component([binding.classes[k] for k in parts], responses.COLUMNS)
        return pd.DataFrame(_in_chunks(record, alone, len(table)), table.index, columns)
    responsibilities = _responsibilities(record, table, response, training=table is binding.table)
    components = range(len(binding.classes))
    constants = {k: _constant(record, k, response) for k in components if k not in parts}

    def together(rows: Array) -> Array:
        curves = [curve(k, rows) if k in parts else constants[k] for k in components]
        return responses.summarise(curves, responsibilities(rows), prob)

    return pd.DataFrame(_in_chunks(record, together, len(table)), table.index, list(responses.COLUMNS))


def class_probabilities(
    record: Record, data: Any, along: str | None, at: Mapping[str, Any] | None, prob: float
) -> pd.DataFrame:
    gate, table, schema = gate_draws(record), _covariate_table(record, data, along, at), require_mixture(record).schema
    x, index = schema.design_matrix(GATE, table)[:, :-1], table.index
    if schema.groups in table and along is None and (subjects := schema.subjects(table)):
        x, index = x[np.unique(subjects.codes, return_index=True)[1]], subjects.index

    def summarise(rows: Array) -> Array:
        draws = softmax(gate @ x[rows].T, axis=1)
        return np.stack([draws.mean(0), *np.quantile(draws, interval_ends(prob), axis=0)]).T.reshape(len(rows), -1)

    columns = _by_component(record.classes, ("mean", "lower", "upper"))
    return pd.DataFrame(_in_chunks(record, summarise, len(x)), index, columns)


def require_mixture(record: Record) -> MixtureBinding:
    if record.mixture is None:
        raise ModelError("This needs a bm.Mixture with a Regression or Gated. For your own program, use posterior.")
    return record.mixture


def gate_draws(record: Record) -> Array:
    """[S, K, terms]."""
    if GATE not in require_mixture(record).schema.designs:
        raise ModelError(
            'The class probabilities are `pi` in every row. Fit with weights=bm.Gated("~ x") to vary them.'
        )
    return record.reported()["gate"]


def regressions(record: Record, response: str | None) -> tuple[str, dict[int, RegressionPart]]:
    """The response's name, and the part that describes it in each component."""
    found: dict[str, dict[int, RegressionPart]] = {}
    for choice, part in zip(require_mixture(record).choices, require_mixture(record).target.parts, strict=True):
        if isinstance(part, RegressionPart):
            found.setdefault(choice.columns[0], {}).update(dict.fromkeys(part.components, part))
    if not found:
        raise ModelError('The model has no response. Fit bm.Regression("y ~ x"), or fill gaps with impute().')
    response = next(iter(found)) if response is None and len(found) == 1 else response
    if response not in found:
        raise ModelError(f"Pass response= as one of {listing(found)}, not {response!r}.")
    return response, dict(sorted(found[response].items()))


def _constant(record: Record, k: int, response: str) -> responses.Constant:
    """The response's distribution in a component that has no regression for it."""
    pairs = zip(require_mixture(record).choices, require_mixture(record).target.parts, strict=True)
    choice, part = next(pair for pair in pairs if k in pair[0].components and response in pair[0].columns)
    if len(choice.columns) > 1:
        raise ModelError(
            f"{choice.family!r} describes {response!r} together with other columns. Give it a block of its own "
            "in Columns, or pass by_component=True for the regressions alone."
        )
    place = np.searchsorted(part.components, record.permutation[:, k])
    with record.computing():
        return responses.Constant.of(part, record.draws.flat, place)


def _covariate_table(record: Record, data: Any, along: str | None, at: Mapping[str, Any] | None) -> pd.DataFrame:
    binding = require_mixture(record)
    if along is not None and data is None:
        return _grid(binding, along, dict(at or {}))
    if along is not None or at:
        raise ModelError("Pass either data, or along= to name a covariate, with at= for the values of the others.")
    data = in_memory(record, data)
    return binding.table if data is None else binding.schema.align(data)


def _responsibilities(record: Record, table: pd.DataFrame, response: str, training: bool) -> Callable[[Array], Array]:
    """A function from positions in `table` to the weights [K, S, B] on the components."""
    binding = require_mixture(record)
    if binding.groups not in table:
        binding = replace(binding, schema=replace(binding.schema, groups=None))
        table = table.drop(columns=response, errors="ignore")
    table = table.assign(**{name: np.nan for name in binding.schema.names if name not in table})
    rows, subjects = binding.read(table), binding.schema.subjects(table)
    owner = np.arange(len(table)) if subjects is None else subjects.codes
    if training:
        rows = replace(rows, label=read_rows(record).label)

    def responsibilities(positions: Array) -> Array:
        (by_row,) = record.reduce(
            rows.take(owner[positions]), lambda responsibilities, _: (responsibilities.transpose(2, 1, 0),)
        )
        return by_row.transpose(1, 2, 0)

    return responsibilities


def _in_chunks(record: Record, summarise: Callable[[Array], Array], n_rows: int) -> Array:
    n_chunks = min(n_rows, 1 + n_rows * record.permutation.size // _CHUNK_NUMBERS)
    return np.concatenate([summarise(rows) for rows in np.array_split(np.arange(n_rows), n_chunks)])


def _by_component(classes: list[Any], statistics: tuple[str, ...]) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([classes, statistics], names=["component", None])


def _grid(binding: MixtureBinding, along: str, at: dict[str, Any]) -> pd.DataFrame:
    columns = {column.name: column for column in binding.schema.covariates}
    if unknown := [name for name in (along, *at) if name not in columns]:
        raise ModelError(f"{listing(unknown)} is not a covariate. The model has {listing(columns, 20) or 'none'}.")
    cells: dict[str, Any] = {}
    for name, column in columns.items():
        codes = column.encode(binding.table[name])
        if name != along:
            typical = (
                np.bincount(codes.astype(int)).argmax() if column.levels else np.quantile(codes, 0.5, method="lower")
            )
            cells[name] = column.decode(np.array([typical]))[0]
        else:
            cells[name] = list(column.levels) if column.levels else np.linspace(codes.min(), codes.max(), _GRID_POINTS)
    cells |= at
    cells[along] = np.atleast_1d(cells[along]) if np.ndim(cells[along]) == 0 else cells[along]
    if several := [name for name in at if name != along and np.ndim(at[name])]:
        raise ModelError(f"at must give one value for {listing(several)}. For other rows, pass them as data.")
    return pd.DataFrame(cells).set_axis(pd.Index(cells[along], name=along))
