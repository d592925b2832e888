"""Refusals of data that a mixture's families can't describe. They run before anything is compiled."""

import itertools
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.column import CORRECT_OR_BLANK, locate
from bayesmix.data.domains import ANGLE, REAL
from bayesmix.data.groups import Subjects, totals
from bayesmix.data.instrument.censoring import Bounds
from bayesmix.data.rows import Rows, group_codes
from bayesmix.data.schema import Schema
from bayesmix.data.screen.angles import MAX_ANGLE, TO_RADIANS
from bayesmix.errors import DataError, DataWarning, ModelError, warn
from bayesmix.families.base import FamilySpec
from bayesmix.findings import Blank, Drop
from bayesmix.findings.remedies import INDEPENDENT_COLUMNS
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array, Matrix, Params, Tensor
from bayesmix.text import GROUPS, OWN_BLOCK, VARYING, listing, row_listing

Support = tuple[FamilySpec, Sequence[int], tuple[int, ...]]  # a family, its columns and its components

_MAX_VALUE = 1e150  # its square is still finite


def check_support(rows: Rows, names: list[str], supports: Sequence[Support], training: bool = False) -> None:
    """Every row must be possible under some component, and under its own if it has a label."""
    y = rows.fields["y"]
    if sparse.issparse(y):
        return _check_sparse(y, supports)
    if max(np.fmax.reduce(y, None), -np.fmin.reduce(y, None)) > _MAX_VALUE:
        found = locate_cell(rows, names, np.abs(y) > _MAX_VALUE)
        raise DataError(f"{found}, which is too large to compute with. {CORRECT_OR_BLANK}")
    if not training:
        _warn_of_degrees(rows, names, supports)
    possible = np.ones((1 + max(max(components) for *_, components in supports), len(rows)), bool)
    outside = []
    for family, columns, components in supports:
        cells = y if list(columns) == list(range(y.shape[1])) else y[:, list(columns)]
        outside.append(~(family.supports(cells) | np.isnan(cells)))
        possible[list(components)] &= ~outside[-1].any(1)
    impossible = ~np.where(rows.label < 0, possible.any(0), possible[rows.label, np.arange(len(rows))])
    for (family, columns, _), bad in zip(supports, outside, strict=True):
        bad &= impossible[:, None]
        if bad.any():
            position = int(bad.any(0).argmax())
            cells = pd.Series(y[:, columns[position]], rows.index, name=names[columns[position]])
            raise DataError(
                f"{locate(cells, bad[:, position])}, and {family!r} describes {family.domain.description}. "
                f"Correct the value, {Blank.text} if it is a code for no answer, or choose another family."
            )
    return None


def locate_cell(rows: Rows, names: list[str], bad: Array) -> str:
    """The start of a message that names the first cell marked in `bad` [N, D]."""
    column = int(bad.any(0).argmax())
    return locate(pd.Series(rows.fields["y"][:, column], rows.index, name=names[column]), bad[:, column])


def _warn_of_degrees(rows: Rows, names: list[str], supports: Sequence[Support]) -> None:
    on_line = {
        column
        for family, own, _ in supports
        if family.domain is not ANGLE and family.domain.continuous
        for column in own
    }
    angles = [
        column for family, own, _ in supports if family.domain is ANGLE for column in own if column not in on_line
    ]
    if angles and (far := (np.abs(rows.fields["y"]) > MAX_ANGLE) & np.isin(np.arange(len(names)), angles)).any():
        found = locate_cell(rows, names, far)
        warn(f"{found}, and is read as angles in radians. If it is in degrees, {TO_RADIANS}.", DataWarning)


def check_atoms(rows: Rows, ruled_out: Array | None, choices: Sequence[Choice]) -> None:
    """`ruled_out` [K, N] marks continuous components at the values of discrete ones, where they have no mass."""
    if ruled_out is None:
        return
    informative = (rows.weight > 0) & (totals(~np.isnan(rows.fields["y"]).all(1), rows.fields) > 0)
    for choice in choices:
        if choice.family.domain.continuous and ruled_out[choice.components[0], informative].all():
            raise DataError(
                f"Column {listing(choice.columns)} holds only values of the discrete family beside {choice.family!r}. "
                "A density can't be weighed against a probability, so use discrete families in every component, "
                "such as NegativeBinomial() or Uniform() for widely spread counts."
            )
    if (contrary := (rows.label >= 0) & ruled_out[rows.label, np.arange(len(rows))]).any():
        raise DataError(
            f"Row {row_listing(rows.index[contrary])} is labelled with a continuous component, and holds a value that "
            "belongs to a discrete one. Correct the label, or blank it."
        )


def _check_sparse(y: Matrix, supports: Sequence[Support]) -> None:
    family = supports[0][0]
    if len(supports) > 1 or not getattr(family, "takes_sparse", False):
        raise DataError(
            "A sparse matrix needs one of Bernoulli(), Binomial, Poisson() and Multinomial() for all of its columns "
            "and components. For another model, pass matrix.toarray()."
        )
    entries = y.tocoo()
    bad = np.flatnonzero(~(family.supports(entries.data) & np.isfinite(entries.data)))
    if len(bad):
        raise DataError(
            f"Column {entries.col[bad[0]]} of the sparse matrix holds {entries.data[bad[0]]:g} in row "
            f"{entries.row[bad[0]]}, and {family!r} describes {family.domain.description}. For word counts use "
            "Multinomial(); for occurrence pass `matrix > 0`."
        )


def check_subjects(rows: Rows, subjects: Subjects, parts: Sequence[Part], schema: Schema) -> None:
    """`rows` holds single measurements. All of a subject's must be possible under one component."""
    y, names = rows.fields["y"], schema.names
    ruled_out = np.zeros((len(subjects.index), 1 + max(max(part.components) for part in parts)), bool)
    for part in parts:
        gaps = np.isnan(part.cells(y))
        once = [names[d] for d in part.columns if names[d] in schema.recording.per_subject]
        if part.family.joint and 0 < len(once) < len(part.columns):
            raise DataError(
                f"Column {listing(once)} has one value for each subject, so it can't be correlated with columns that "
                f"vary between visits. Give it {OWN_BLOCK}."
            )
        if part.family.joint and part.family.by_pattern and (partly := gaps.any(1) & ~gaps.all(1)).any():
            raise DataError(
                f"Row {row_listing(rows.index[partly])} has gaps in some of {listing(names[d] for d in part.columns)}, "
                f"and with {GROUPS} correlated columns must be seen together. Use {INDEPENDENT_COLUMNS.text}, or give "
                f"each {OWN_BLOCK}."
            )
        if (outside := part.supported(y)[1]) is not None:
            ruled_out[np.ix_(np.unique(subjects.codes[outside]), np.array(part.components))] = True
    if ruled_out.all(1).any():
        raise DataError(
            f"No one component can produce all the rows of subject {row_listing(subjects.index[ruled_out.all(1)])}. "
            "Correct the values, or add a component that can."
        )


def check_bounds(y: Array, choice: Choice, bounds: Bounds, fields: Params) -> None:
    """Some of a censored family's cells y [N, D] must be exact, and a bound must lie where the family has mass."""
    exact = ~(np.isnan(y) | np.logical_or(*bounds.reached(y, fields)))
    if (silent := ~exact.any(0) & ~np.isnan(y).all(0)).any():
        raise DataError(
            f"Every value of column {listing(np.array(choice.columns)[silent])} is at or past a bound of "
            f"{choice.family!r}, so none is known exactly. Check the bounds: where a value was seen, its upper bound "
            "must be higher than it, or blank."
        )
    numbers = np.array([bound for bound in bounds if isinstance(bound, float)])
    if choice.family.domain is not REAL and not (inside := choice.family.supports(numbers[:, None])).all():
        raise ModelError(
            f"The bound {numbers[~inside[:, 0]][0]:g} of {choice.family!r} is not among its values, "
            f"{choice.family.domain.description}. Leave that bound out, or give the true limit."
        )


def check_truncation(rows: Rows, subjects: Subjects | None, parts: Sequence[Part], schema: Schema) -> None:
    """Refuse what leaves the chance of being seen unknown, or without an accurate integral. `rows` are measurements."""
    for part in (part for part in parts if part.instrument.windows):
        gaps, places = np.isnan(part.cells(rows.fields["y"])), part.instrument.truncated
        names = listing(schema.names[part.columns[d]] for d in places)
        if schema.links:
            raise ModelError(
                f"Under Markov or Nested, a row that is lost to the truncation of {names} changes what is known of the "
                "others, so Truncated can't be used. If the lost rows are known, keep them and use Censored."
            )
        if subjects is not None and (several := np.bincount(subjects.codes, ~gaps.all(1)) > 1).any():
            raise DataError(
                f"Subject {row_listing(subjects.index[several])} has several values of {names}. With {GROUPS}, "
                "Truncated selects whole subjects, by a column that has one value for each, such as a time to an event."
            )
        if part.family.joint and not part.family.normal and (partly := gaps[:, places[0]] & ~gaps.all(1)).any():
            raise DataError(
                f"Row {row_listing(rows.index[partly])} has a gap in the truncated column {names}, which can be "
                f"integrated out only of normal columns. Use Gaussian(), or give the column {OWN_BLOCK}."
            )


def check_variation(y: Array, names: Sequence[str], family: FamilySpec, partial: bool) -> None:
    """`partial` says that y holds only the rows that the family can produce, and other components have the rest."""
    if sparse.issparse(y):
        return

    def refuse(marked: Tensor, fault: str) -> NoReturn:
        columns = tuple(itertools.compress(names, marked))
        remedy = "Give that component another family, or leave it out" if partial else Drop(columns).text
        raise DataError(f"Column {listing(columns)} {fault}. {remedy}.")

    if (empty := np.isnan(y).all(0)).any():
        refuse(empty, f"has no values that {family!r} can use")
    constant = np.nanmin(y, 0) == np.nanmax(y, 0)
    if family.domain.continuous and constant.any():
        where = " in the rows that this family can produce" if partial else ""
        refuse(constant, f"is constant{where}, so {family!r} has no spread to fit")


def check_groups(measured: Rows, parts: Sequence[Part], schema: Schema) -> None:
    """A column that has parameters for each known group needs values in each."""
    for part in (part for part in parts if part.group is not None):
        seen = ~np.isnan(
            part.cells(measured.fields["y"][(group_codes(measured.fields) == part.group) & (measured.weight > 0)])
        )
        if len(blank := np.array(part.columns)[~seen.any(0)]):
            raise DataError(
                f"Column {listing(schema.names[d] for d in blank)} has no value in group "
                f"{schema.known_groups[part.group or 0]!r}, so it can't have parameters there. Leave it out of "
                f"{VARYING}."
            )
