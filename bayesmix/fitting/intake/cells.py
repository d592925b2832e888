"""Cells that can't mean what the model takes them for: wild values, degrees, and columns never seen together."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis.diagnostics import Finding
from bayesmix.data.column import locate
from bayesmix.data.domains import ANGLE, BINARY, LEVEL, REAL, TURN, UNIT
from bayesmix.data.groups import PRESENT
from bayesmix.data.rows import Rows
from bayesmix.data.schema import COVARIATES
from bayesmix.density.base import Binding
from bayesmix.errors import DataError, listing
from bayesmix.families.loadings import n_unidentified
from bayesmix.families.low_rank import LowRankGaussian
from bayesmix.families.point_mass import PointMass
from bayesmix.families.regression.responses import GaussianLinear
from bayesmix.families.uniform import Uniform
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.checks import MAX_ANGLE
from bayesmix.runtime.numerics import Array

# A cell is wild if it lies this many times as far from the median as any ordinary one.
_WILD_IF_CODE, _WILD_IF_GAUSSIAN, _WILD = 10, 20, 1000
_CODES = [10**digits - less for digits in range(2, 13) for less in (1, 2, 3)]  # for missing values: 99, 998, 9997
_MAX_WILD_SHARE = 0.1
_MAX_WILD_VALUES = 5  # more than these are a distant cluster, and not codes or slips
_MIN_ROWS = 10
_SAMPLE = 2000
_MAX_NAMED = 3
_ONE_TURN = TURN + 0.01


class _Cells(NamedTuple):
    name: str
    values: Array  # one for each measurement of positive weight
    families: list[Any]  # none for a covariate, or in a user's program

    @property
    def gaussian(self) -> bool:
        return bool(self.families) and all(family.normal or type(family) is GaussianLinear for family in self.families)


def doubts_about_cells(binding: Binding, rows: Rows) -> Iterator[Finding]:
    """Also refuses a stray value among angles."""
    rows = rows if rows.weight.all() else rows.take(np.flatnonzero(rows.weight))
    wild, light_tailed = [], False
    for cells in _columns(binding, rows):
        if cells.families and all(f.domain is ANGLE or isinstance(f, PointMass) for f in cells.families):
            yield from _degrees(cells, binding, rows)
        elif (found := _wild(cells)) is not None:
            wild.append(_locate(cells, found, binding, rows))
            light_tailed |= cells.gaussian
    if wild:
        others = f" {len(wild) - _MAX_NAMED} more column(s) have such cells." if len(wild) > _MAX_NAMED else ""
        if_real = " If it is real, StudentT() gives it less pull." if light_tailed else ""
        yield Finding(
            "wild",
            f"{'. '.join(wild[:_MAX_NAMED])}, far beyond the column's other values.{others} A cell like that can "
            f"decide the whole fit. If it is a slip or a code for a missing value, correct or blank it.{if_real}",
        )
    if isinstance(binding, MixtureBinding) and not sparse.issparse(rows.fields["y"]):
        yield from _never_together(binding, rows)
        yield from _rounded_onto_atoms(binding, rows)
        yield from _too_many_factors(binding)


def _measured(rows: Rows, field: str) -> Array:
    """[measurements, columns], without the padding of subjects."""
    return rows.fields[field][rows.fields[PRESENT]] if PRESENT in rows.fields else rows.fields[field]


def _columns(binding: Binding, rows: Rows) -> Iterator[_Cells]:
    """The numeric columns that have no bounds of their own."""
    if not isinstance(binding, MixtureBinding):
        for name, field in rows.fields.items():
            if field.dtype.kind in "fi" and field.ndim <= 2:
                for d, values in enumerate(field.reshape(len(field), -1).T):
                    yield _Cells(name if field.ndim == 1 else f"{name}[{d}]", values.astype(float), [])
        return
    if sparse.issparse(rows.fields["y"]):
        yield _Cells("", rows.fields["y"].data.astype(float), [])
        return
    y, families = _measured(rows, "y"), dict[int, list[Any]]()
    for part in binding.target.parts:
        if part.partial or part.family.domain not in (BINARY, LEVEL, UNIT):
            for column in part.columns:
                families.setdefault(column, []).append(part.family)
    yield from (_Cells(binding.schema.names[column], y[:, column], own) for column, own in families.items())
    for place, covariate in enumerate(binding.schema.covariates):
        if covariate.levels is None and covariate.name not in binding.schema.names:
            yield _Cells(covariate.name, _measured(rows, COVARIATES)[:, place], [])


def _locate(cells: _Cells, bad: Array, binding: Binding, rows: Rows) -> str:
    if isinstance(binding, MixtureBinding) and sparse.issparse(y := rows.fields["y"]):
        entries, first = y.tocoo(), bad.argmax()
        return f"Column {entries.col[first]} holds {entries.data[first]:g} in row {rows.index[entries.row[first]]}"
    if isinstance(binding, MixtureBinding) and binding.groups is not None:
        given = pd.to_numeric(binding.table[cells.name], errors="coerce")
        return locate(given, given.isin(cells.values[bad]).to_numpy())
    return locate(pd.Series(cells.values, rows.index, name=cells.name), bad)


def _wild(cells: _Cells) -> Array | None:
    """Which cells lie beyond a gap that dwarfs the spread of all the others."""
    values = np.array(cells.values)
    for family in cells.families:
        if isinstance(family, PointMass):  # the model expects this value
            values[values == family.value] = np.nan
    seen = values[~np.isnan(values)]
    if len(seen) < _MIN_ROWS:
        return None
    factor = _WILD_IF_GAUSSIAN if cells.gaussian else _WILD
    # A sample settles most columns, without sorting them.
    low, centre, high = np.quantile(seen[:: len(seen) // _SAMPLE + 1], [0.25, 0.5, 0.75])
    if max(seen.max() - centre, centre - seen.min()) <= _WILD_IF_CODE * (high - low) / 4:
        return None
    distance = np.sort(np.abs(seen - centre))[-int(_MAX_WILD_SHARE * len(seen)) - 1 :]
    if not any(family.domain.continuous for family in cells.families) and not np.any(seen % 1):
        distance = np.maximum(distance, 1)
    for gap in np.flatnonzero((distance[1:] > _WILD_IF_CODE * distance[:-1]) & (distance[:-1] > 0)):
        far = np.abs(values - centre) > distance[gap]
        found = np.unique(values[far])
        beyond_doubt = distance[gap + 1] > factor * distance[gap] or np.isin(np.abs(found), _CODES).all()
        if beyond_doubt and len(found) <= _MAX_WILD_VALUES:
            return far
    return None


def _degrees(cells: _Cells, binding: Binding, rows: Rows) -> Iterator[Finding]:
    seen = cells.values[~np.isnan(cells.values)]
    size = np.abs(seen)
    if size.max() <= _ONE_TURN:
        return
    if (size > _ONE_TURN).mean() <= 0.25 and size[size > _ONE_TURN].min() > MAX_ANGLE:
        raise DataError(
            f"{_locate(cells, np.abs(cells.values) > MAX_ANGLE, binding, rows)}, among angles in radians. "
            "Correct it, or blank it if it is a code for a missing value."
        )
    # Radians that were moved by a turn fall into place once wrapped. Other units are smeared round the circle.
    smeared = np.ptp(seen) > _ONE_TURN and max(abs(np.exp(1j * n * seen).mean()) for n in (1, 2)) < 0.25
    if size.max() > MAX_ANGLE or smeared or not np.any(seen % 1):
        yield Finding(
            "degrees",
            f"Column {cells.name!r} runs from {seen.min():.4g} to {seen.max():.4g}, and is read as angles in radians, "
            "where a turn is 6.28. If it is in degrees, convert it with np.radians; for hours or months, multiply "
            "by 2 pi over the period. If it is in radians, wrap it into one turn.",
        )


def _never_together(binding: MixtureBinding, rows: Rows) -> Iterator[Finding]:
    joint = {
        part.columns: part
        for part in binding.target.parts
        if part.family.joint and getattr(part.family, "correlated", True) and "cov" not in part.family.fixed
    }
    for part in joint.values():
        observed = ~np.isnan(part.cells(_measured(rows, "y")))
        if observed.all(1).any():
            continue
        counts = observed.astype(np.float32)
        if len(pairs := np.argwhere(np.triu(counts.T @ counts == 0, 1))):
            names = listing(binding.schema.names[part.columns[d]] for d in pairs[0])
            others = f" (nor {len(pairs) - 1:,} other pairs)" if len(pairs) > 1 else ""
            yield Finding(
                "unobserved",
                f"No row has both columns {names}{others}, so the data says nothing about their correlation, on "
                'which imputations rest. Use Gaussian("diag"), or put them in different blocks of Columns.',
            )


def _too_many_factors(binding: MixtureBinding) -> Iterator[Finding]:
    for part in binding.target.parts:
        family, size = part.family, len(part.columns)
        if isinstance(family, LowRankGaussian) and n_unidentified(size, family.n_factors):
            most = sum(not n_unidentified(size, rank) for rank in range(1, size))
            yield Finding(
                "unidentified",
                f"The covariances of {size} columns can identify at most {most} factor(s), and the model has "
                f"{family.n_factors}. Clusters and predictions hold, but the split into loadings and noise is "
                "arbitrary. Use fewer factors, or Gaussian().",
            )


def _rounded_onto_atoms(binding: MixtureBinding, rows: Rows) -> Iterator[Finding]:
    """A continuous component loses every row that is rounded to an atom, about as many as land one step away."""
    ruled_out = None if PRESENT in rows.fields else binding.target.ruled_out(rows.fields)
    if ruled_out is None:
        return
    for part in binding.target.parts:
        if len(part.columns) > 1 or not (part.family.domain == REAL or isinstance(part.family, Uniform)):
            continue
        y, lost, step = part.cells(rows.fields["y"])[:, 0], ruled_out[part.components[0]], part.family.scales.resolution
        atoms = np.unique(y[lost]) / step
        beside = ~lost & np.isin(np.round(y / step, 3), np.round([atoms - 1, atoms + 1], 3))
        if rows.weight @ beside / 2 > max(1, 0.05 * rows.weight @ lost):
            yield Finding(
                "rounded",
                f"Column {binding.schema.names[part.columns[0]]!r} is recorded in steps of {step[0]:.3g}, so about "
                f"{rows.weight @ beside / 2:,.0f} rows of a continuous component were rounded to values such as "
                f"{y[lost][0]:g}, which all count for the discrete one. Its weight is too high. Record more digits, "
                "or use discrete families throughout.",
            )
            return
