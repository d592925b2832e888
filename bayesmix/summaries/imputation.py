"""Filling the gaps of a table, and giving the true values behind its errors and bins."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis.imputation import Imputer
from bayesmix.data.domains import ANGLE, LEVEL, Domain, angle_origin, wrap_angle
from bayesmix.data.rows import Rows
from bayesmix.data.table import with_own_labels
from bayesmix.errors import DataError, FitWarning, ModelError, require_count, warn
from bayesmix.models.binding import Binding
from bayesmix.record.reading import in_memory, read_rows
from bayesmix.record.record import Record
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array, interval_ends
from bayesmix.text import listing

_COPIES_FOR_INTERVAL = 1000  # its ends then have about 0.7% of mass in error
_QUIET_ROWS = 2000  # finish before a bar could be read


class Imputed(NamedTuple):
    """Three copies of the table. Named levels have no order, so their gaps stay open in `lower` and `upper`."""

    value: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame


def impute(
    record: Record, data: Any, prob: float | None, draws: int | None, seed: int
) -> pd.DataFrame | Imputed | list[pd.DataFrame]:
    """The result of `Fit.impute`."""
    if prob is not None and draws is not None:
        raise ModelError("Pass prob for intervals or draws for several tables, not both.")
    if draws is not None:
        require_count("draws", draws)
    record.binding.require_families("Filling gaps", "complete data")
    if record.binding.groups is not None:
        regression = any(part.is_regression for part in record.parts)
        remedy = "Use predict_response instead." if regression else "Fit without groups= to fill the gaps."
        raise ModelError(f"impute fills independent rows, and this fit has groups. {remedy}")
    rows, rng = read_rows(record, data), np.random.default_rng(seed)
    if sparse.issparse(rows.fields["y"]):
        raise DataError("A sparse matrix has no gaps: its empty cells are zeros. Pass a table with NaN for gaps.")
    if data is not None:
        record.reduce(rows, lambda *_: ())  # refuses a row that is too far out to score
    filler = _Filler(record.binding, rows, in_memory(record, data))
    with record.computing(), Progress(record.show_progress and len(rows) > _QUIET_ROWS) as progress:
        if draws is not None:
            require_memory(2 * draws * filler.y.size, f"{draws:,} copies of the table", "Ask for fewer draws.")
            imputer = Imputer.thinned(record.unconditional.scorer, draws)
            copies = filler.copies(imputer, draws, rng, progress)
            filler.warn_if_negative(copies, record.rows.fields["y"])
            return [filler.table(copy) for copy in copies]
        imputer = Imputer.thinned(record.unconditional.scorer)
        best = filler.best(imputer, record.rows.fields["y"], progress)
        filler.warn_if_negative(best[None], record.rows.fields["y"])
        if prob is None:
            return filler.table(best)
        ends = filler.interval(imputer, best, prob, rng, progress)
    return Imputed(filler.table(best), *(filler.table(end, levels=False) for end in ends))


class _Filler:
    """Fills the matrix of codes, and turns it back into the user's table."""

    def __init__(self, binding: Binding, rows: Rows, data: Any) -> None:
        self.schema, self.rows, self.y = binding.schema, rows, rows.fields["y"]
        self.given = binding.table if data is None else binding.schema.align(data)
        # The true value is unknown behind an error or in a bin, as it is in a gap.
        self.gaps = np.isnan(self.y) | np.isin(self.schema.names, self.schema.noisy)
        for name, bins in self.schema.bins.items():
            self.gaps[:, self.schema.names.index(name)] |= bins.holds(rows.fields)[:, 0]
        domains: list[set[Domain]] = [set() for _ in self.schema.names]
        for part in binding.parts:
            for column in part.columns:
                domains[column].add(part.family.domain)
        self.is_level, self.is_angle = (np.array([kind in kinds for kinds in domains]) for kind in (LEVEL, ANGLE))
        self.is_whole = np.array([not any(domain.continuous for domain in kinds) for kinds in domains])

    def _chunks(self, imputer: Imputer, n_copies: int, progress: Progress) -> Iterator[tuple[Array, Rows]]:
        chunks = list(imputer.chunks(self.gaps, n_copies))
        progress.stage("Filling gaps", len(chunks))
        for positions in chunks:
            yield positions, self.rows.take(positions)
            progress.advance()

    def best(self, imputer: Imputer, training: Array, progress: Progress) -> Array:
        filled = self.y.copy()
        origin = angle_origin(training) if self.is_angle.any() else 0.0
        for positions, rows in self._chunks(imputer, 1, progress):
            mean, direction = imputer.expect(rows)
            mean = np.where(self.is_angle, wrap_angle(direction, origin), mean)
            filled[positions] = np.where(self.is_whole, np.round(mean), mean)
        for column in np.flatnonzero(self.is_level & self.gaps.any(0)).tolist():
            positions, levels = np.flatnonzero(self.gaps[:, column]), self.schema.columns[column].levels or ()
            filled[positions, column] = imputer.likeliest(self.rows.take(positions), column, len(levels))
        return filled

    def copies(self, imputer: Imputer, n_copies: int, rng: np.random.Generator, progress: Progress) -> Array:
        filled = np.tile(self.y, (n_copies, 1, 1))
        for positions, rows in self._chunks(imputer, n_copies, progress):
            filled[:, positions] = imputer.draw(rows, n_copies, rng)
        return filled

    def interval(
        self, imputer: Imputer, best: Array, prob: float, rng: np.random.Generator, progress: Progress
    ) -> Array:
        ends = np.stack([self.y, self.y])
        for positions, rows in self._chunks(imputer, _COPIES_FOR_INTERVAL, progress):
            copies = imputer.draw(rows, _COPIES_FOR_INTERVAL, rng)
            if self.is_angle.any():  # its interval is the arc around its best value, wherever the circle was cut
                copies = np.where(self.is_angle, wrap_angle(copies, best[positions] - np.pi), copies)
            ends[:, positions] = np.quantile(copies, interval_ends(prob), axis=0, method="inverted_cdf")
        return ends

    def warn_if_negative(self, copies: Array, training: Array) -> None:
        """A Gaussian knows no lower bound, and most columns that were never negative have one."""
        unlike = (self.gaps & (copies < 0).any(0)).any(0) & ~(training < 0).any(0) & ~self.is_angle
        if unlike.any():
            warn(
                f"Some gaps in column {listing(np.array(self.schema.names)[unlike])} got negative values, and the "
                "training data has none. If they can't occur, use LogNormal(), Gamma() or a family for counts.",
                FitWarning,
            )

    def table(self, filled: Array, levels: bool = True) -> pd.DataFrame:
        """With `levels` False, gaps in columns of named levels stay open."""
        decoded = self.schema.decode(np.where(self.gaps, filled, self.y), self.rows.index)
        table, added = self.given.copy(), [name for name in self.schema.names if name not in self.given]
        for column, gaps in zip(self.schema.columns, self.gaps.T, strict=True):
            if not gaps.any() or column.name in added:
                continue
            cells = decoded[column.name]
            if column.name in self.schema.bounds:  # `y` holds the bound in place of a value past it
                cells = cells.where(gaps, self.given[column.name].to_numpy()).infer_objects()
            if column.levels is not None and not levels:
                table[column.name] = table[column.name].mask(gaps)
            else:
                table[column.name] = cells if column.levels is None else _with_levels(table[column.name], cells, gaps)
        return with_own_labels(table).assign(**{name: decoded[name].to_numpy() for name in added})  # binned values


def _with_levels(given: pd.Series, decoded: pd.Series, gaps: Array) -> Any:
    """Observed cells keep their spelling, and a category column its dtype."""
    cells = np.where(gaps, decoded.to_numpy(object), given.to_numpy(object))
    if not isinstance(given.dtype, pd.CategoricalDtype):
        return pd.Series(cells).infer_objects().array
    categories = dict.fromkeys([*given.cat.categories, *cells[gaps]])
    return pd.Categorical(cells, list(categories), given.cat.ordered)
