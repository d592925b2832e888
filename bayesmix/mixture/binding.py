"""A Mixture that has met its data."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.kinds import hint, warn_if_id
from bayesmix.data.rows import Rows, name_classes, read_labels, read_weights
from bayesmix.data.schema import Schema
from bayesmix.data.table import Table, column_names, row_index
from bayesmix.errors import DataError, listing
from bayesmix.families.base import Cells
from bayesmix.mixture.checks import check_support, check_variation
from bayesmix.mixture.choice import Choice, choose, guess_family
from bayesmix.mixture.part import Part
from bayesmix.mixture.target import MixtureTarget
from bayesmix.numerics import Array
from bayesmix.target.base import Variable
from bayesmix.weights import Weights


@dataclass(frozen=True)
class MixtureBinding:
    target: MixtureTarget
    schema: Schema
    choices: list[Choice]
    classes: list[Any]
    remarks: list[str]
    table: Table  # the training data as it was given

    def read(self, data: Any) -> Rows:
        table = self.schema.align(data)
        rows = Rows.of({"y": self.schema.encode(table)}, row_index(table))
        pairs = zip(self.choices, self.target.parts, strict=True)
        check_support(rows, self.schema.names, [(c.family, part.columns, c.components) for c, part in pairs])
        return rows

    def write(self, fields: dict[str, Array]) -> pd.DataFrame:
        return self.schema.decode(fields["y"])

    @property
    def n_cells(self) -> float:
        return math.prod(part.family.n_cells() for part in self.target.parts if 0 in part.components)

    @property
    def description(self) -> list[str]:
        def line(choice: Choice) -> str:
            some = len(choice.components) < len(self.classes)
            where = f", in component {listing(self.classes[k] for k in choice.components)}" if some else ""
            return f"{choice.family!r} for {listing(choice.columns)}{where}"

        return [*map(line, self.choices), *self.remarks]

    def _component_dim(self, part: Part) -> str:
        return "component" if len(part.components) == len(self.classes) else f"{part.prefix}component"

    @cached_property
    def coords(self) -> dict[str, list[Any]]:
        coords = {"component": self.classes}
        for part in self.target.parts:
            own = part.family.coords(tuple(self.schema.columns[column] for column in part.columns))
            coords |= part.named({"feature_2": own["feature"], **own})
            coords[self._component_dim(part)] = [self.classes[k] for k in part.components]
        return coords

    @cached_property
    def variables(self) -> dict[str, Variable]:
        def report(target: MixtureTarget, u: Array) -> Any:
            params = target.constrain(u)[0]
            for part in target.parts:
                for name, value in part.each(part.family.report, params).items():
                    dims = part.family.dims.get(name, ("feature", "feature_2")[: value.ndim - 1])
                    dims = (self._component_dim(part), *(part.prefix + dim for dim in dims))
                    variables[part.prefix + name] = Variable(dims, 0, part.components)

        variables = {"pi": Variable(("component",), 0, tuple(range(len(self.classes))))}
        jax.eval_shape(report, self.target, np.zeros(self.target.size))
        return variables


def bind(
    families: list[Any], weights: Weights, table: Table, sample_weight: Any, labels: Any
) -> tuple[MixtureBinding, Rows]:
    """`families` has one entry for each component; None is chosen from the columns."""
    n_components, guessed = len(families), families[0] is None
    choices = choose([guess_family(table)] * n_components if guessed else families, table)
    schema = _learn_schema(table, choices)
    rows = Rows.of({"y": schema.encode(table)}, row_index(table))
    if sample_weight is not None:
        rows = replace(rows, weight=read_weights(sample_weight, rows.index))
    known: list[Any] = []
    if labels is not None:
        codes, known = read_labels(labels, rows.index, n_components)
        rows = replace(rows, label=codes)

    position = {name: column for column, name in enumerate(schema.names)}
    positions = [[position[name] for name in choice.columns] for choice in choices]
    supports = [(choice.family, own, choice.components) for choice, own in zip(choices, positions, strict=True)]
    check_support(rows, schema.names, supports)
    parts = tuple(
        _bind_part(choice, own, schema, rows.distinct, n_components)
        for choice, own in zip(choices, positions, strict=True)
    )

    keys = [
        (alike, k if k < len(known) else None, *(k in choice.components for choice in choices))
        for k, alike in enumerate(weights.alike(n_components))
    ]
    exchangeable = tuple(tuple(k for k, own in enumerate(keys) if own == key) for key in dict.fromkeys(keys))
    target = MixtureTarget(n_components, weights, parts, exchangeable)
    remarks = _remarks(schema, rows.fields["y"], choices, guessed)
    return MixtureBinding(target, schema, choices, name_classes(known, n_components), remarks, table), rows


def _learn_schema(table: Table, choices: list[Choice]) -> Schema:
    names = tuple(column_names(table))
    if sparse.issparse(table):
        return Schema(tuple(map(Column, names)), names)
    domains: dict[str, set[Any]] = {}
    for choice in choices:
        for name in choice.columns:
            domains.setdefault(name, set()).add(choice.family.domain)
    for name, wanted in domains.items():
        if len(wanted) > 1 and LEVEL in wanted:
            raise DataError(f"Column {name!r} is Categorical in some components only. Make it so in all or none.")
    domain = {name: BINARY if BINARY in wanted else next(iter(wanted)) for name, wanted in domains.items()}
    return Schema(tuple(Column.learn(table[name], domain[name]) for name in names if name in domain), names)


def _bind_part(choice: Choice, positions: list[int], schema: Schema, rows: Rows, n_components: int) -> Part:
    partial = len(choice.components) < n_components
    unbound: Any = choice.family
    part = Part(unbound, choice.prefix, positions, choice.components, partial)
    y, _ = part.supported(rows.fields["y"])
    check_variation(y, choice.columns, choice.family)
    columns = tuple(schema.columns[position] for position in positions)
    part = part.replace(family=choice.family.bind(Cells(y, rows.weight, columns)))
    part.check_priors()
    return part


def _remarks(schema: Schema, y: Array, choices: list[Choice], guessed: bool) -> list[str]:
    if sparse.issparse(y):
        return []
    remarks = []
    measured = {name for choice in choices if choice.family.domain is REAL for name in choice.columns}
    for name, values in zip(schema.names, y.T, strict=True):
        if name in measured:
            warn_if_id(name, values)
            remarks += [remark] if guessed and (remark := hint(name, values)) else []
    used = set(schema.names)
    if unused := [name for name in schema.inputs if name not in used]:
        remarks.append(f"Not used: {listing(unused)}")
    if n_gaps := int(np.isnan(y).sum()):
        remarks.append(f"{n_gaps:,} missing cells are integrated out; no row is dropped.")
    return remarks[-8:]
