"""From a model and a table to a binding and its rows. Bad data is refused here, before anything is compiled."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from bayesmix.data.align import Roster
from bayesmix.data.annotations import name_classes, read_labels, read_weights
from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL
from bayesmix.data.groups import Subjects
from bayesmix.data.instrument import Instrument
from bayesmix.data.links import COPIES, LinkedRows
from bayesmix.data.rows import Rows
from bayesmix.data.schema import Recording, Schema, require_columns
from bayesmix.data.screen.visits import per_subject
from bayesmix.data.table import Table, column_names, row_index
from bayesmix.errors import DataError, ModelError
from bayesmix.families.base import Cells, Family
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.checks import (
    check_atoms,
    check_bounds,
    check_groups,
    check_subjects,
    check_support,
    check_truncation,
    check_variation,
)
from bayesmix.models.mixture.choice import Choice, choose, guess_family, share_instruments, sources_of
from bayesmix.models.mixture.effects import effects_of, random_field
from bayesmix.models.mixture.fixing import fix_parameters
from bayesmix.models.mixture.limits import require_few_columns, require_room
from bayesmix.models.mixture.named_priors import with_whole_priors
from bayesmix.models.mixture.observation import Observation, observation_of
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.predictor import ByFormula, Predictor, design_field, wave_field
from bayesmix.models.mixture.remarks import describe_links, describe_table
from bayesmix.models.mixture.spaces import Spaces
from bayesmix.models.mixture.structures import varying as by_groups
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.models.mixture.weights import Weights
from bayesmix.text import GROUPS, SAMPLE_WEIGHT, either, listing

_GATED = either("Gated", "--gated")


def bind(
    families: list[Any],
    weights: Weights,
    table: Table,
    sample_weight: Any,
    labels: Any,
    groups: Any = None,
    spaces: Spaces | None = None,
    recording: Recording | None = None,
    labelled: bool = True,
    varying: bool | tuple[str, ...] = False,
) -> tuple[MixtureBinding, Rows]:
    """`families` has one entry for each component; None is chosen from the columns.

    A saved fit gives the `spaces` and `recording` that it was made with. `labelled` is False for a bare array.
    """
    require_few_columns(table)
    n_components, guessed = len(families), families[0] is None
    reserved = _reserved_columns(weights, groups, table)
    links = weights.links(table, groups)
    groups = None if links else groups  # a chain's subjects are units, and their rows stay apart
    if guessed:
        free = table.drop(columns=reserved) if reserved else table
        families = [guess_family(free, _per_subject(table, list(column_names(free)), groups))] * n_components
    sources = _source_columns(families, table)
    choices, instruments = share_instruments(choose(families, table, [*reserved, *sources]))
    if both := [name for name in sources if any(name in choice.columns for choice in choices)]:
        raise ModelError(f"Column {listing(both)} holds bounds or errors of another, so it can't have a family too.")
    if not choices[0].columns:
        raise DataError(
            f"The data has only {listing(sources)}, which holds bounds or errors. Add the values themselves."
        )
    if both := [name for name in reserved if any(name in choice.columns for choice in choices)]:
        raise ModelError(f"Column {listing(both)} is used by {_role(weights)}, so it can't have a family too.")
    schema = replace(_learn_schema(table, choices, instruments), groups=groups, links=links)
    written, saved = choices, recording is not None
    if varying:
        choices = by_groups.by_group(
            written, varying, schema.with_formulas(weights.formulas, table, saved).known_groups
        )
    schema = schema.with_formulas(_formulas(choices) | weights.formulas, table, saved)
    require_room(choices, schema, table)
    if recording is None:
        once = _per_subject(table if groups is None else schema.modelled(table), schema.names, groups)
        schema = replace(schema, recording=Recording(per_subject=once))
    schema = schema.with_round_off(table) if recording is None else replace(schema, recording=recording)

    measured, subjects = schema.measurements(table), schema.subjects(table)
    rows = schema.linked(measured, table) if subjects is None else subjects.gather(measured.fields)
    roster = Roster(row_index(table), subjects, None if sparse.issparse(table) else table, labelled)
    rows, known = _annotated(rows, roster, sample_weight, labels, n_components)
    if subjects is None:
        measured = replace(measured, weight=rows.weight, label=rows.label) if links else rows
    else:
        measured = replace(measured, weight=rows.weight[subjects.codes], label=rows.label[subjects.codes])
    spaces = spaces or Spaces()
    choices = spaces.share(choices, measured.distinct.fields["y"], schema.names)
    parts = _bind_parts(choices, schema, measured, n_components)
    if isinstance(varying, tuple):
        by_groups.require_separable(written, _bind_parts(written, schema, measured, n_components), parts, varying)
    if varying:
        check_groups(measured, parts, schema)
    check_truncation(measured, subjects, parts, schema)
    if subjects is not None:
        check_subjects(measured, subjects, parts, schema)
    for part in parts:
        if part.effects:
            part.effects.require_identified(part, rows, groups)
    weights = weights.bind(schema, rows)
    parts = tuple(part.replace(of_weights=tuple(weights.dims)) for part in parts)

    keys = [
        (alike, k if k < len(known) else None, *(k in choice.components for choice in choices))
        for k, alike in enumerate(weights.alike(n_components))
    ]
    exchangeable = tuple(tuple(k for k, own in enumerate(keys) if own == key) for key in dict.fromkeys(keys))
    target = MixtureTarget(n_components, weights, parts, exchangeable).replace(spaces=spaces)
    check_atoms(rows, target.ruled_out(rows.fields), choices)
    remarks = [*describe_links(rows), *describe_table(schema, measured.fields["y"], written, guessed)]
    if subjects is not None:
        remarks.insert(0, f"The {len(rows):,} subjects in {groups!r} have {len(measured):,} measurements in all.")
    classes = name_classes(known, n_components)
    return MixtureBinding(target, classes, remarks, labelled, schema, choices, table, written), rows


def _formulas(choices: list[Choice]) -> dict[str, str]:
    """The formula behind each design matrix of the regressions."""
    regressions = {choice.prefix: choice.family for choice in choices if isinstance(choice.family, Regression)}
    random = {random_field(prefix): one.random.formula for prefix, one in regressions.items() if one.random}
    waves = {wave_field(prefix): one.wave_formula for prefix, one in regressions.items() if one.wave_formula}
    return {design_field(prefix): one.formula for prefix, one in regressions.items()} | random | waves


def _source_columns(families: list[Any], table: Table) -> list[str]:
    if names := sources_of(families):
        require_columns(table, names)
    return names


def _reserved_columns(weights: Weights, groups: Any, table: Table) -> list[str]:
    """The class predictors and the subjects' names, which no family describes."""
    if not isinstance(groups, str | None):
        raise ModelError(
            f'groups must be the name of a column, such as groups="subject", not a {type(groups).__name__}. '
            "Add the subjects to the table."
        )
    reserved = weights.columns + ([] if groups is None else [groups])
    if reserved:
        require_columns(table, reserved)
        if set(reserved) == set(table.columns):
            raise DataError(
                f"The data has only {listing(reserved)}, for {_role(weights)}. Add the columns to cluster on."
            )
    return reserved


def _role(weights: Weights) -> str:
    """What may have reserved a column."""
    plain = weights.written is weights and not weights.linked
    return f"{_GATED} or {GROUPS}" if plain else "the prior on the classes"


def _per_subject(table: Table, names: list[str], groups: str | None) -> tuple[str, ...]:
    return () if groups is None else per_subject(table[names], Subjects.of(table[groups]))


def _annotated(
    rows: Rows, roster: Roster, sample_weight: Any, labels: Any, n_components: int
) -> tuple[Rows, list[Any]]:
    """The rows with their weights and labels, and the names of the known classes."""
    if sample_weight is not None:
        rows = _weighted(rows, roster, sample_weight)
    if labels is None:
        return rows, []
    codes, known = read_labels(labels, roster, n_components)
    return replace(rows, label=codes), known


def _weighted(rows: Rows, roster: Roster, sample_weight: Any) -> Rows:
    """A chain counts as a whole. A row that is nested in a unit counts several times within that."""
    if not isinstance(rows, LinkedRows):
        return replace(rows, weight=read_weights(sample_weight, roster))
    if rows.links.waves is None:
        weight = read_weights(sample_weight, roster)
        return replace(rows, fields=rows.fields | {COPIES: weight}, weight=weight)
    if rows.links.unit is None:
        if np.ptp(weight := read_weights(sample_weight, roster)):
            raise DataError(
                f"A series counts as a whole, so {SAMPLE_WEIGHT} can't differ between its rows. To leave a row out, "
                "drop it."
            )
        return replace(rows, weight=weight)
    subjects = rows.links.units(cast(Any, roster.table))
    return replace(rows, weight=read_weights(sample_weight, replace(roster, subjects=subjects))[subjects.codes])


def _learn_schema(table: Table, choices: list[Choice], instruments: dict[str, Instrument]) -> Schema:
    names = tuple(column_names(table))
    if sparse.issparse(table):
        return Schema(tuple(map(Column, names)), names)
    domains: dict[str, set[Any]] = {}
    for choice in choices:
        for name in choice.columns:
            domains.setdefault(name, set()).add(choice.family.domain)
    for name, wanted in domains.items():
        if LEVEL in wanted and wanted - {LEVEL, BINARY}:
            raise DataError(f"Column {name!r} is Categorical in some components only. Make it so in all or none.")
    domain = {name: BINARY if BINARY in wanted else next(iter(wanted)) for name, wanted in domains.items()}
    binned = {name: own.bins for name, own in instruments.items() if own.bins}
    for name, bins in binned.items():
        lows, highs = zip(*(own.ends for own in domains[name] if own.continuous), strict=True)
        instruments = instruments | {
            name: instruments[name]._replace(bins=bins.learned(table, (max(lows), min(highs))))
        }
    order = (
        sorted(domain, key=lambda name: names.index(binned[name].lower if name in binned else name))
        if binned
        else names
    )
    columns = (
        Column(name) if name in binned else Column.learn(table[name], domain[name]) for name in order if name in domain
    )
    # Yes and no are levels too, where some class holds them in a joint block.
    columns = (replace(own, levels=own.levels or (0, 1)) if LEVEL in domains[own.name] else own for own in columns)
    errors = dict.fromkeys(own for choice in choices if (own := choice.family.instrument(choice.columns).errors))
    return Schema(tuple(columns), names, instruments=instruments, errors=tuple(errors))


def _bind_parts(choices: list[Choice], schema: Schema, rows: Rows, n_components: int) -> tuple[Part, ...]:
    position = {name: column for column, name in enumerate(schema.names)}
    positions = [[position[name] for name in choice.columns] for choice in choices]
    supports = [(choice.family, own, choice.components) for choice, own in zip(choices, positions, strict=True)]
    check_support(rows, schema.names, supports, training=True)
    pairs = zip(choices, positions, strict=True)
    return tuple(_bind_part(choice, own, schema, rows.distinct, n_components) for choice, own in pairs)


def _compose(choice: Choice, positions: list[int], n_components: int) -> Part:
    """The part, with its family still unbound, and as if it were recorded exactly."""
    family: Any = choice.family
    predictor, effects = Predictor(), None
    if isinstance(family, Regression):
        predictor = ByFormula(design_field(choice.prefix), wave_field(choice.prefix) if family.sigma_by else None)
        effects = effects_of(family, choice.prefix)
    partial = len(choice.components) < n_components
    return Part(
        cast(Family, family), choice.prefix, positions, choice.components, partial, predictor, Observation(), effects
    )


def _bind_part(choice: Choice, positions: list[int], schema: Schema, rows: Rows, n_components: int) -> Part:
    unbound: Any = choice.family
    part = _compose(choice, positions, n_components).replace(group=choice.group)
    y, outside = part.supported(rows.fields["y"])
    instrument = unbound.instrument(choice.columns)._replace(bins=schema.bins.get(choice.columns[0]))
    if instrument.bounds:
        check_bounds(y, choice, instrument.bounds, rows.fields)
    check_variation(y, choice.columns, unbound, outside is not None and bool(outside.any()))
    cells = Cells(y, rows.weight, tuple(schema.columns[position] for position in positions))
    design = schema.designs[part.field] if part.is_regression else None

    def bound(spec: Any) -> Family:
        if design is None:
            return spec.bind(cells)
        waves = schema.covariates_of(field)[0].levels if (field := part.formula.wave_field) else ()
        return spec.bind_design(cells, design, rows.fields[part.field], waves)

    unbound = with_whole_priors(unbound, bound, list(choice.columns), [] if design is None else list(design.names))
    family: Any = bound(unbound)
    if part.effects:
        field = part.effects.field
        family = unbound.with_random_effects(family, cells, schema.designs[field], rows.fields[field])
    part = part.replace(family=family, observation=observation_of(instrument, family))
    part.check_priors()
    # A user's family binds as a copy of itself, and so still carries the option as it was written.
    part = part.replace(family=part.family.replace(fixed={}))
    if unbound.all_fixed:
        part = fix_parameters(part, unbound.all_fixed, cells.columns, repr(unbound))
    sds = instrument.errors.sds(rows.fields) if instrument.errors else {}
    blurred = all(d in sds and (sds[d][:, 0] > 0)[~np.isnan(own)].all() for d, own in enumerate(y.T)) if sds else False
    return part.replace(known_width=True) if blurred else part
