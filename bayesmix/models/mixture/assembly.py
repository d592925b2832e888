"""From a model and a table to a binding and its rows. Bad data is refused here, before anything is compiled."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.formula import parse
from bayesmix.data.groups import Subjects
from bayesmix.data.kinds import hint, warn_if_id
from bayesmix.data.rows import Rows, name_classes, read_labels, read_weights
from bayesmix.data.schema import Schema, require_columns
from bayesmix.data.table import Table, column_names
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.families.base import Cells
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.censoring import (
    CensoredInterceptPart,
    CensoredPart,
    CensoredRegressionPart,
    bounds_of,
    share_bounds,
)
from bayesmix.models.mixture.checks import check_atoms, check_bounds, check_subjects, check_support, check_variation
from bayesmix.models.mixture.choice import Choice, blocks_of, choose, guess_family
from bayesmix.models.mixture.fixing import fix_parameters
from bayesmix.models.mixture.limits import require_few_columns, require_room
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.random_effects import InterceptPart, NormalEffectsPart, RandomEffectsPart
from bayesmix.models.mixture.regression import RegressionPart, design_field, random_field
from bayesmix.models.mixture.spaces import as_in_format_1, share_spaces
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime.numerics import Array


def bind(
    families: list[Any],
    weights: Weights,
    table: Table,
    sample_weight: Any,
    labels: Any,
    groups: Any = None,
    format_1: bool = False,
) -> tuple[MixtureBinding, Rows]:
    """`families` has one entry for each component; None is chosen from the columns."""
    require_few_columns(table)
    n_components, guessed = len(families), families[0] is None
    reserved = _reserved_columns(weights, groups, table)
    if guessed:
        families = [guess_family(table.drop(columns=reserved) if reserved else table)] * n_components
    of_bounds = _bound_columns(families, table)
    choices, bounds = share_bounds(choose(families, table, [*reserved, *of_bounds]))
    if both := [name for name in of_bounds if any(name in choice.columns for choice in choices)]:
        raise ModelError(f"Column {listing(both)} holds bounds for Censored, so it can't have a family too.")
    if both := [name for name in reserved if any(name in choice.columns for choice in choices)]:
        raise ModelError(f"Column {listing(both)} is used by Gated or groups=, so it can't have a family too.")
    formulas = _formulas(choices) | weights.formulas
    schema = replace(_learn_schema(table, choices), groups=groups, bounds=bounds).with_formulas(
        formulas, table, format_1
    )
    require_room(choices, schema, table)

    measured, subjects = schema.measurements(table), schema.subjects(table)
    rows = measured if subjects is None else subjects.gather(measured.fields)
    rows, known = _annotated(rows, subjects, sample_weight, labels, n_components)
    if subjects is None:
        measured = rows
    else:
        measured = replace(measured, weight=rows.weight[subjects.codes], label=rows.label[subjects.codes])
    choices = (
        as_in_format_1(choices) if format_1 else share_spaces(choices, measured.distinct.fields["y"], schema.names)
    )
    parts = _bind_parts(choices, schema, measured, n_components)
    if subjects is not None:
        check_subjects(measured, subjects, parts, schema.names)
    for part in parts:
        if isinstance(part, RandomEffectsPart):
            part.require_identified(rows, groups)
    weights = weights.bind(schema.designs, rows)

    keys = [
        (alike, k if k < len(known) else None, *(k in choice.components for choice in choices))
        for k, alike in enumerate(weights.alike(n_components))
    ]
    exchangeable = tuple(tuple(k for k, own in enumerate(keys) if own == key) for key in dict.fromkeys(keys))
    target = MixtureTarget(n_components, weights, parts, exchangeable)
    target = target.replace(format_1=True) if format_1 else target
    check_atoms(rows, target.ruled_out(rows.fields), choices)
    remarks = _remarks(schema, measured.fields["y"], choices, guessed)
    if subjects is not None:
        remarks.insert(0, f"The {len(rows):,} subjects in {groups!r} have {len(measured):,} measurements in all.")
    return MixtureBinding(target, schema, choices, name_classes(known, n_components), remarks, table), rows


def _formulas(choices: list[Choice]) -> dict[str, str]:
    """The formula behind each design matrix of the regressions."""
    regressions = {choice.prefix: choice.family for choice in choices if isinstance(choice.family, Regression)}
    random = {random_field(prefix): one.random.formula for prefix, one in regressions.items() if one.random}
    return {design_field(prefix): one.formula for prefix, one in regressions.items()} | random


def _bound_columns(families: list[Any], table: Table) -> list[str]:
    """The columns that hold the bounds of censored ones."""
    every = [bounds for _, family in blocks_of(families) if (bounds := bounds_of(family))]
    names = list(dict.fromkeys(name for bounds in every for name in bounds.columns.values()))
    if names:
        require_columns(table, names)
        if set(names) == set(table.columns):
            raise DataError(f"The data has only {listing(names)}, which holds bounds. Add the column that they bound.")
    return names


def _reserved_columns(weights: Weights, groups: Any, table: Table) -> list[str]:
    """The class predictors and the subjects' names, which no family describes."""
    if not isinstance(groups, str | None):
        raise ModelError(
            f'groups must be the name of a column, such as groups="subject", not a {type(groups).__name__}. '
            "Add the subjects to the table."
        )
    reserved = [name for formula in weights.formulas.values() for name in parse(formula).columns]
    reserved += [] if groups is None else [groups]
    if reserved:
        require_columns(table, reserved)
        if set(reserved) == set(table.columns):
            raise DataError(
                f"The data has only {listing(reserved)}, for Gated or groups=. Add the columns to cluster on."
            )
    return reserved


def _annotated(
    rows: Rows, subjects: Subjects | None, sample_weight: Any, labels: Any, n_components: int
) -> tuple[Rows, list[Any]]:
    """The rows with their weights and labels, and the names of the known classes."""
    if sample_weight is not None:
        rows = replace(
            rows, weight=subjects.weights(sample_weight) if subjects else read_weights(sample_weight, rows.index)
        )
    if labels is None:
        return rows, []
    codes, known = subjects.labels(labels, n_components) if subjects else read_labels(labels, rows.index, n_components)
    return replace(rows, label=codes), known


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


def _bind_parts(choices: list[Choice], schema: Schema, rows: Rows, n_components: int) -> tuple[Part, ...]:
    position = {name: column for column, name in enumerate(schema.names)}
    positions = [[position[name] for name in choice.columns] for choice in choices]
    supports = [(choice.family, own, choice.components) for choice, own in zip(choices, positions, strict=True)]
    check_support(rows, schema.names, supports, training=True)
    pairs = zip(choices, positions, strict=True)
    return tuple(_bind_part(choice, own, schema, rows.distinct, n_components) for choice, own in pairs)


def _kind_of_part(family: Any) -> type[Part]:
    censored = bounds_of(family) is not None
    if not isinstance(family, Regression):
        return CensoredPart if censored else Part
    if family.random is None:
        return CensoredRegressionPart if censored else RegressionPart
    if family.takes_random_slopes:
        return NormalEffectsPart
    return CensoredInterceptPart if censored else InterceptPart


def _bind_part(choice: Choice, positions: list[int], schema: Schema, rows: Rows, n_components: int) -> Part:
    unbound: Any = choice.family
    kind = _kind_of_part(unbound)
    part = kind(unbound, choice.prefix, positions, choice.components, len(choice.components) < n_components)
    if bounds := bounds_of(unbound):
        part = part.replace(bounds=bounds)
    y, outside = part.supported(rows.fields["y"])
    if bounds:
        check_bounds(y, choice, bounds, rows.fields)
    check_variation(y, choice.columns, unbound, outside is not None and outside.any())
    cells = Cells(y, rows.weight, tuple(schema.columns[position] for position in positions))
    if isinstance(part, RegressionPart):
        part = part.replace(family=unbound.bind_design(cells, schema.designs[part.field], rows.fields[part.field]))
    else:
        part = part.replace(family=unbound.bind(cells))
    if isinstance(part, RandomEffectsPart):
        random = schema.designs[part.random_field], rows.fields[part.random_field]
        part = part.replace(family=unbound.with_random_effects(part.family, cells, *random), nodes=unbound.nodes)
    part.check_priors()
    fixed = unbound.all_fixed if isinstance(unbound, Regression) else unbound.fixed
    # A user's family binds as a copy of itself, and so still carries the option as it was written.
    part = part.replace(family=part.family.replace(fixed={}))
    return fix_parameters(part, fixed, cells.columns, repr(unbound)) if fixed else part


def _remarks(schema: Schema, y: Array, choices: list[Choice], guessed: bool) -> list[str]:
    if sparse.issparse(y):
        return []
    remarks = []
    measured = {name for choice in choices if choice.family.domain is REAL for name in choice.columns}
    for name, values in zip(schema.names, y.T, strict=True):
        if name in measured:
            warn_if_id(name, values)
            remarks += [remark] if guessed and (remark := hint(name, values)) else []
    used = set(schema.used)
    if unused := [name for name in schema.inputs if name not in used]:
        remarks.append(f"Not used: {listing(unused)}")
    if n_gaps := int(np.isnan(y).sum()):
        remarks.append(f"{n_gaps:,} missing cells are integrated out; no row is dropped.")
    return remarks[-8:]
