"""A mixture's columns as the screen takes them: each as it was given, with what the model makes of it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.column import Column
from bayesmix.data.domains import ANGLE, BINARY, COUNT, LEVEL, REAL
from bayesmix.data.instrument.censoring import Event
from bayesmix.data.schema import Schema
from bayesmix.data.screen import Input
from bayesmix.data.table import VALUE_LABELS, Table
from bayesmix.families.discrete.ordinal import Ordinal
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.regression.ordinal import OrdinalLinear
from bayesmix.models.mixture.part import Part


def table_inputs(schema: Schema, every_part: Sequence[Part], table: Table) -> list[Input]:
    """Those of the model's columns that the table has. A sparse matrix's entries count as one column."""
    if sparse.issparse(table):
        # From the largest round, so that a message names the column of the entry that stands out.
        entries, first = table.tocoo(), int(table.data.argmax()) if table.nnz else 0
        cells = pd.Series(np.roll(entries.data, -first), np.roll(entries.row, -first))
        return [Input(cells.rename(int(entries.col[first])), COUNT)] if table.nnz else []
    labels, binned = table.attrs.get(VALUE_LABELS, {}), schema.bins
    parts: dict[str, list[Part]] = {}
    for part in every_part:
        for place in part.columns:
            parts.setdefault(schema.columns[place].name, []).append(part)

    def each() -> Iterator[Input]:
        for column in (column for column in schema.columns if column.name in table and column.name not in binned):
            yield _modelled(table[column.name], column, parts[column.name], labels.get(column.name, {}))
        for column in schema.covariates:
            if column.name in table and column.name not in parts:
                yield Input.beside(table[column.name], column, labels.get(column.name, {}))
        sources = [name for part in every_part for name in part.instrument.sources]
        for name in dict.fromkeys(name for name in sources if name in table and not isinstance(name, Event)):
            yield Input(table[name], REAL, value_labels=labels.get(name, {}), heavy_tailed=True)

    return list(each())


def _modelled(cells: pd.Series, column: Column, parts: list[Part], labels: dict[float, str]) -> Input:
    families = [part.family for part in parts]
    described = [family for family in families if not isinstance(family, PointMass)] or families
    bounds = [bound for part in parts for bound in part.bounds or () if isinstance(bound, float)]
    on_line = [family.domain for family in described if family.domain is not ANGLE]
    domain = BINARY if column.yes_no else LEVEL if column.levels else next(iter(on_line), ANGLE)
    return Input(
        cells,
        domain,
        modelled=True,
        normal=all(part.family.normal and not part.instrument.errors for part in parts),
        light_tailed=all(f.normal or f.light_tailed for f in described) and not any(p.instrument.errors for p in parts),
        independent=not any(f.given_total or (f.joint and not f.domain.measures) for f in families),
        order=column.levels if any(isinstance(family, Ordinal | OrdinalLinear) for family in families) else None,
        expected=(*bounds, *(family.value for family in families if isinstance(family, PointMass))),
        value_labels=labels,
    )
