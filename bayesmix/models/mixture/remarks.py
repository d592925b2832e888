"""What a printed fit says of its table: the columns and gaps, and families that might suit it better."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.domains import REAL
from bayesmix.data.kinds import hint, is_rating
from bayesmix.data.links import WAVE, LinkedRows
from bayesmix.data.rows import Rows
from bayesmix.data.schema import Schema
from bayesmix.data.table import Table
from bayesmix.families.discrete.categorical import Categorical
from bayesmix.families.gaussian.spec import Gaussian
from bayesmix.findings import UseFamily
from bayesmix.models.mixture.choice import Choice
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing

_MAX_REMARKS = 8  # hints go first, so they are the ones that are cut


def describe_table(schema: Schema, y: Array, choices: Sequence[Choice], guessed: bool) -> list[str]:
    """`guessed` says that the user named no family."""
    if sparse.issparse(y):
        return []
    remarks = []
    measured = {name for choice in choices if choice.family.domain is REAL for name in choice.columns}
    for name, values in zip(schema.names, y.T, strict=True):
        if name in measured:
            remarks += [remark] if guessed and (remark := hint(name, values)) else []
    used = set(schema.used)
    if unused := [name for name in schema.inputs if name not in used]:
        remarks.append(f"Not used: {listing(unused)}")
    if once := schema.recording.per_subject:
        remarks.append(f"A subject has one value of {listing(once)}, which counts once however often it is repeated.")
    if n_gaps := int(np.isnan(y[:, ~np.isin(schema.names, once)]).sum()):
        remarks.append(f"{n_gaps:,} missing cells are integrated out; no row is dropped.")
    return remarks[-_MAX_REMARKS:]


def ordinal_hint(schema: Schema, table: Table, y: Array, choices: Sequence[Choice], guessed: bool) -> list[str]:
    """For Likert numbers and ordered categories that the model takes for measurements or unordered levels."""
    if sparse.issparse(y):
        return []
    kinds, names = {name: type(choice.family) for choice in choices for name in choice.columns}, []
    for column, cells in zip(schema.columns, y.T, strict=True):
        if kinds[column.name] is Categorical and column.ordered and len(column.scores) > 2:
            stated = isinstance(table[column.name].dtype, pd.CategoricalDtype)
            if stated or (len(column.scores) > 3 and is_rating(np.array(column.scores))):
                names.append(column.name)
        elif kinds[column.name] is Gaussian and guessed and is_rating(cells):
            names.append(column.name)
    remedy = UseFamily(() if len(names) == len(schema.columns) else tuple(names), "Ordinal").text
    return [f"Ordered ratings, it seems: {listing(names, 3)}. If so, {remedy} models them as such."] if names else []


def describe_links(rows: Rows) -> list[str]:
    """What the units are, and how times were read as waves."""
    if not isinstance(rows, LinkedRows):
        return []
    (name, waves), n_units = rows.links, len(rows.units)
    if waves is None:
        return [f"The rows are in {n_units:,} units of {name!r}."]
    wave = rows.fields[WAVE]
    who = "The rows are one series of" if name is None else f"The {n_units:,} subjects in {name!r} have"
    text = f"{who} {wave.max() + 1:,} waves, with steps {'' if waves.levels else 'of '}{waves.described}."
    if n_skipped := rows.n_steps - len(rows):
        text += f" {n_skipped:,} skipped wave(s) are summed out."
    if n_late := int((wave[rows.rank == 0] > 0).sum()):
        text += f" {n_late:,} subject(s) join late, and their chains start at the first wave too."
    return [text]
