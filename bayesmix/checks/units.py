"""Findings about the classes of units, under `Nested`, and about subjects that are really known groups."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from bayesmix.checks import overlap
from bayesmix.data.groups import lengths
from bayesmix.data.links import LinkedRows
from bayesmix.data.rows import Rows
from bayesmix.engines.starts import SAMPLE_ROWS
from bayesmix.findings import Finding, Kind, SetOption, Severity, thresholds
from bayesmix.models.binding import Binding
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.text import GROUPS, listing

_MAX_DRAWS, _MAX_UNITS = 200, 5000


def findings(record: Record) -> Iterator[Finding]:
    """As for components, a posterior allows for spare ones, and an estimate gives them arbitrary values."""
    links = record.binding.schema.links
    if links is None or links.waves is not None or (n_classes := record.draws.target.coupling.n_states) == 1:
        return
    units = record.counted.units.positive.pick(_MAX_UNITS, np.random.default_rng(0))
    classes = record.scorer.thinned(_MAX_DRAWS).compact_responsibilities(units, Progress(False))
    severity = Severity.NOTE if record.engine.has_posterior else Severity.WARNING
    empty = overlap.empty(classes, units.weight)
    spare = [(Kind.EMPTY, np.flatnonzero(empty), "hold less than one unit, and so are no class")] if empty.any() else []
    spare += [
        (Kind.TWINS, own, "are twins, which the data can hardly tell apart")
        for own in overlap.twins(classes, units.weight, empty)
    ]
    if not spare:
        yield from _noise(record, links.unit, n_classes)
    for kind, members, fault in spare:
        n_left = n_classes - len(members) + (kind is Kind.TWINS)
        yield Finding(
            kind,
            f"Class(es) {listing(members)} of the units in {links.unit!r} {fault}. {n_left} class(es) of units would "
            "do.",
            SetOption("n_classes", n_left),
            severity if n_left > 1 else Severity.WARNING,
        )


def _noise(record: Record, unit: str | None, n_classes: int) -> Iterator[Finding]:
    """Held against the same fit with every row in a unit of its own. Chance gains half a nat for each parameter."""
    rows = record.effective(record.rows.positive).subsample(SAMPLE_ROWS, np.random.default_rng(0))
    scorer = record.first.at(record.draws.optima[0].u[None])
    together, apart = (
        scorer.map(own, lambda _, values: (values[0],), Progress(False))[0]
        for own in (rows, cast(LinkedRows, rows).apart)
    )
    gain, usual = float(rows.weight @ (together - apart)), record.n_components * (n_classes - 1) / 2
    if gain < thresholds.NOISE_MULTIPLE * usual + thresholds.NOISE_ERRORS * np.sqrt(usual):
        yield Finding(
            Kind.NOISE,
            f"The data shows no sign of {n_classes} classes of the units in {unit!r}. They raise the log-likelihood by "
            f"{gain:z.1f}, which chance could do. Don't read them as kinds of unit: one class would do.",
            SetOption("n_classes", 1),
            figures={"gain": gain, "gain_in_noise": usual},
        )


def known_groups(binding: Binding, rows: Rows) -> Iterator[Finding]:
    """`groups=` gives a whole group one class, which is seldom meant of sexes or countries."""
    if binding.groups is None or len(rows) > thresholds.FEW_GROUPS or any(part.effects for part in binding.parts):
        return
    if np.median(lengths(rows.fields)) >= thresholds.LARGE_GROUP:
        remedy = SetOption("by", binding.groups)
        yield Finding(
            Kind.GROUPS,
            f"{GROUPS} gives all the rows of a subject one class, and {binding.groups!r} has only {len(rows)} values, "
            f"with {lengths(rows.fields).mean():,.0f} rows each on average. If they are known groups, such as sexes or "
            f"countries, whose rows each have a class, use {remedy.text} in its place.",
            remedy,
            Severity.WARNING if len(rows) < thresholds.ROWS_FOR_A_CLASS * len(binding.classes) else Severity.NOTE,
        )
