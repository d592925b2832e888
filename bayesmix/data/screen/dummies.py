"""Yes/no columns that spell out one category. Held independent, they come back as classes, one for each level."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bayesmix.data.domains import BINARY, LEVEL
from bayesmix.data.screen.base import Input
from bayesmix.findings import Drop, Finding, Kind, thresholds
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import either, listing

_N_INSPECTED = 5000  # rows
_STEM = re.compile(r"(.+?)[_.=:\[ -]")
_MIN_UNNAMED = 3  # two answers may well exclude each other
_JOINED = either(
    "one Categorical() column, as pd.from_dummies does, or drop them", "one column, or leave them out with --drop"
)


def signs(inputs: Sequence[Input]) -> Iterator[Finding]:
    columns = {one.name: yes for one in inputs if one.independent and (yes := _yes(one)) is not None}
    found: list[list[str]] = []
    stems: dict[str, list[str]] = {}
    for name in columns:
        for stem in {name[: match.end()] for match in _STEM.finditer(name)}:
            stems.setdefault(stem, []).append(name)
    for names in sorted(stems.values(), key=len, reverse=True):
        yes = np.array([columns[name] for name in names])
        new = not any(names[0] in earlier for earlier in found)
        if new and yes.sum(0).max() == 1 and _overlap(yes) >= thresholds.DUMMY_OVERLAP_IF_NAMED_ALIKE:
            found.append(names)
    found += _adjacent({name: yes for name, yes in columns.items() if not any(name in names for names in found)})
    for names in found:
        yield Finding(
            Kind.DUMMIES,
            f"Columns {listing(names)} look like the dummies of one category: no row has more than one of them. The "
            f"model holds them independent, so each level would pass for a class. Join them into {_JOINED}.",
            Drop(tuple(names)),
        )


def _yes(column: Input) -> Array | None:
    """For a column of two values, whether each of some rows has the higher, as a scaled dummy does too."""
    cells = column.cells.iloc[:: len(column.cells) // _N_INSPECTED + 1]
    if cells.dtype.kind not in "biuf" and column.domain not in (BINARY, LEVEL):
        return None
    if cells.dtype.kind not in "biuf":
        cells = cells.astype(str).str.lower().where(cells.notna())
    elif len(pd.unique(cells.iloc[:100].dropna())) > 2:
        return None
    codes, values = pd.factorize(cells, sort=True)
    return codes == 1 if len(values) == 2 else None


def _overlap(yes: Array) -> float:
    """How many pairs of a yes in one row the columns [D, N] would have if they were independent."""
    counts = yes.sum(1).astype(float)
    return (counts.sum() ** 2 - counts @ counts) / 2 / yes.shape[1]


def _adjacent(columns: Params) -> Iterator[list[str]]:
    """Runs of columns that exclude each other, and either cover every row or are several."""
    names, start = list(columns), 0
    while start < len(names):
        end, covered = start + 1, columns[names[start]]
        while end < len(names) and not (covered & columns[names[end]]).any():
            end, covered = end + 1, covered | columns[names[end]]
        run = names[start:end]
        plain = covered.all() or len(run) >= _MIN_UNNAMED
        if found := plain and _overlap(np.array([columns[name] for name in run])) >= thresholds.DUMMY_OVERLAP:
            yield run
        start = end if found else start + 1
