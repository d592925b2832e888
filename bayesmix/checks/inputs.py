"""Findings about all that a fit was given: its table or arguments, its weights, its labels and its design."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data import screen
from bayesmix.data.column import distinct
from bayesmix.data.domains import LEVEL, REAL
from bayesmix.data.formulas.formula import parse
from bayesmix.data.groups import Subjects
from bayesmix.data.links import Links
from bayesmix.data.rows import OF_SUBJECT, Rows
from bayesmix.data.schema import Schema
from bayesmix.data.screen import Input, bins, blanks, visits, weights
from bayesmix.data.survey import Sampling
from bayesmix.data.table import as_column
from bayesmix.findings import Blank, Drop, Finding, Kind, thresholds
from bayesmix.models.binding import Binding
from bayesmix.text import BY, LABELS, listing


def of_table(binding: Binding, rows: Rows, sample_weight: Any = None) -> Iterator[Finding]:
    """Rows of no weight are passed over."""
    table, columns = binding.counted_table(rows), binding.inputs(rows)
    subjects = binding.schema.subjects(table)
    if not sparse.issparse(table):
        yield from blanks.signs(binding.schema, table)
        yield from bins.signs(binding.schema, table, sample_weight is not None or bool((rows.weight != 1).any()))
        table = binding.schema.modelled(table) if binding.schema.bins else table
    if subjects is not None:
        yield from _of_visits(binding.schema, table, subjects)
    if (links := binding.schema.links) and links.unit:
        yield from _of_units(binding.schema, table, links)
    yield from screen.signs(columns, subjects)
    if sample_weight is not None:
        counts = pd.to_numeric(as_column(sample_weight, "sample_weight"), errors="coerce")
        yield from weights.signs(counts.to_numpy(float, na_value=np.nan), binding.target.n_free, columns)
        yield from screen.signs([Input(counts, REAL, heavy_tailed=True)])


def _of_visits(schema: Schema, table: pd.DataFrame, subjects: Subjects) -> Iterator[Finding]:
    read = {
        name
        for key, design in schema.designs.items()
        if key not in OF_SUBJECT
        for name in parse(design.formula).columns
    }
    yield from visits.repeated_times(table[[name for name in schema.used if name in read]], subjects)
    yield from visits.respelt_ids(subjects)
    for name in schema.names:
        if name not in schema.recording.per_subject:
            yield from visits.nearly_constant(table[name], subjects)


def _of_units(schema: Schema, table: pd.DataFrame, links: Links) -> Iterator[Finding]:
    units = links.units(table)
    yield from visits.respelt_ids(units, links.noun)
    if constant := visits.per_subject(table[schema.names], units):
        place = "the formula of the classes" if links.waves is None else f"the formula of the first class, or to {BY}"
        yield Finding(
            Kind.VISITS,
            f"Column {listing(constant)} never varies within a {links.noun} of {links.unit!r}, and counts anew in each "
            f"row, so it would decide the classes. {Drop(constant).text}, or give it to {place}.",
            Drop(constant),
        )


def of_labels(given: Any, n_components: int) -> Iterator[Finding]:
    if given is None:
        return
    labels = as_column(given, "labels")
    values = set(distinct(labels))
    has_gaps = not labels.isin(values).all()
    # -1 is scikit-learn's mark for an unknown class, and also the usual name of a negative one.
    if -1 in values and len(values) <= n_components and has_gaps != (values == {-1, 1}):
        yield Finding(
            Kind.LABELS,
            f"{LABELS} holds -1, which is read as no label, and looks like a class here. If it is a class, give it "
            f"another name. If it marks the rows whose class is unknown, {Blank.text}.",
        )
    yield from screen.signs([Input(labels.mask(labels.isin([-1])), LEVEL)])


def of_design(sampling: Sampling, weight: pd.Series | None) -> Iterator[Finding]:
    if weight is not None:
        yield from screen.signs([Input(weight, REAL, heavy_tailed=True)])
    if sampling.degrees_of_freedom < thresholds.MIN_DEGREES_OF_FREEDOM:
        yield Finding(
            Kind.DESIGN,
            f"The design has only {sampling.degrees_of_freedom} degree(s) of freedom (sampling units less strata), "
            "so its variances are rough and intervals are too narrow. Check the columns of strata and clusters.",
            figures={"degrees_of_freedom": sampling.degrees_of_freedom},
        )
