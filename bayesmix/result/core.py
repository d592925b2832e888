"""What a fit holds, and the plumbing that its methods share."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix import backends
from bayesmix.analysis.diagnostics import Diagnostics
from bayesmix.analysis.scoring import Reducer, Scorer
from bayesmix.data.rows import Rows
from bayesmix.data.schema import COVARIATES
from bayesmix.data.sources import as_source
from bayesmix.data.stream import Stream
from bayesmix.density.base import Binding
from bayesmix.engines.base import Draws, Engine
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.result.blanks import without_blanks
from bayesmix.result.component_checks import row_noun
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array

_QUIET_WORK = 1e8  # draws x rows x components that finish before a bar could be read
_IN_PARTS = "Pass a part of the data at a time."


class FullData(NamedTuple):
    """The rows of a fit that holds only a weighted sample of them."""

    n_rows: int  # in all processes
    stream: Stream | None = None  # this process's own, unless the fit was loaded from a file


@dataclass(frozen=True, repr=False, eq=False)
class FitCore:
    model: Any
    engine: Engine
    seed: int
    diagnostics: Diagnostics
    _binding: Binding
    _rows: Rows
    _draws: Draws
    _permutation: Array  # [S, K]: component k of draw s is component _permutation[s, k] of the raw draw
    _show_progress: bool = True
    _full_data: FullData | None = None
    backend: str = "xla"
    _requested_backend: str = "auto"

    def _computing(self) -> AbstractContextManager[None]:
        """Summaries go to the native core, whatever fitted the model, unless the user chose XLA."""
        return backends.using(backends.preferred(self._requested_backend))

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._draws.target, self._draws.flat, self._permutation)

    @cached_property
    def _counted(self) -> Rows:
        """The training rows as criteria count them."""
        return without_blanks(self._binding, self._rows)

    @property
    def _unconditional(self) -> Any:
        """The fit with all of its draws, where this one keeps those with one number of clusters."""
        return self

    @property
    def _n_rows(self) -> int:
        return self._full_data.n_rows if self._full_data else len(self._rows)

    @property
    def _on_held_rows(self) -> Self:
        """The fit as if it had no rows but those in memory, for pictures."""
        return replace(self, _full_data=None) if self._full_data else self

    def _stream(self, data: Any) -> Stream | None:
        """`data`, or the training rows, where they are read in batches."""
        if data is None and self._full_data:
            if self._full_data.stream is None:
                raise DataError(
                    f"The saved fit holds only a sample of its {self._n_rows:,} rows. Pass the data, or its path."
                )
            return self._full_data.stream
        by_rows = isinstance(self._binding, MixtureBinding) and self._binding.groups is None
        return Stream(source, self._binding.read) if by_rows and (source := as_source(data)) else None

    def _loaded(self, data: Any) -> Any:
        """`data` in memory. It stays None if it means training rows that the fit holds."""
        source = stream.source if (stream := self._stream(data)) else as_source(data)
        if source is None:
            return data
        table = source.load(_IN_PARTS)
        return table if source.named else table.to_numpy()

    def _read(self, data: Any = None, rows: Any = None) -> Rows:
        """The training rows or new data, or those of them at positions `rows`."""
        if stream := self._stream(data):
            positions = _positions(slice(None) if rows is None else rows, stream.source.n_rows)
            return stream.take(positions, "Pass rows= to pick some.")
        found = self._rows if data is None else self._binding.read(self._loaded(data))
        return found if rows is None else found.take(_positions(rows, len(found)))

    def _reduce(self, rows: Rows, reduce: Reducer, stage: str = "Scoring rows") -> tuple[Array, ...]:
        with self._computing(), self._progress(len(rows)) as progress:
            return self._score(rows, reduce, progress, stage)

    def _score(self, rows: Rows, reduce: Reducer, progress: Progress, stage: str) -> tuple[Array, ...]:
        """Refuses a row whose density overflows under every component, where argmax would pick the first."""

        def checked(responsibilities: Array, log_likelihood: Array) -> tuple[Array, ...]:
            return *reduce(responsibilities, log_likelihood), ~np.isfinite(log_likelihood).all(0)

        *results, broken = self._scorer.map(rows, checked, progress, stage)
        if broken.any() and not any(finding.kind == "not finite" for finding in self.diagnostics.findings):
            raise DataError(
                f"The density of {row_noun(self._binding)} {listing(rows.index[broken])} is not finite: it lies too "
                f"far from the training data, or no component can produce it. {self._largest_cell(rows, broken)}"
            )
        return tuple(results)

    def _largest_cell(self, rows: Rows, broken: Array) -> str:
        fields = rows.take(np.flatnonzero(broken)[:1]).fields
        if not isinstance(self._binding, MixtureBinding) or sparse.issparse(fields["y"]):
            return "Correct its values."
        schema = self._binding.schema
        cells = np.concatenate([fields[name] for name in ("y", COVARIATES) if name in fields], -1)
        sizes = np.nan_to_num(np.abs(cells)).reshape(-1, cells.shape[-1]).max(0)
        name = (*schema.columns, *schema.covariates)[sizes.argmax()].name
        return f"Check column {name!r}, which holds its largest value, of size {sizes.max():.3g}."

    def _reduce_data(self, data: Any, reduce: Reducer, stage: str = "Scoring rows") -> tuple[Any, ...]:
        """The index of the training rows or new data, and then the arrays of `_reduce`."""
        if (stream := self._stream(data)) is None:
            rows = self._read(data)
            return rows.index, *self._reduce(rows, reduce, stage)
        n_rows, start = stream.source.n_rows, 0
        indexes: list[pd.Index] = []
        with self._computing(), self._progress(n_rows) as progress:
            progress.stage(stage, n_rows)
            for batch in stream.batches():
                parts = self._score(stream.encode(batch), reduce, Progress(False), stage)
                if not start:
                    remedy = "Write it to Parquet with `bayesmix predict`, or pass a part of the data at a time."
                    require_memory(n_rows * sum(part[0].size for part in parts), "The answer", remedy)
                    results = [np.empty((n_rows, *part.shape[1:]), part.dtype) for part in parts]
                for result, part in zip(results, parts, strict=True):
                    result[start : start + len(batch)] = part
                indexes.append(batch.index)
                start += len(batch)
                progress.advance(len(batch))
        return indexes[0].append(indexes[1:]), *results

    def _progress(self, n_rows: int) -> Progress:
        return Progress(self._show_progress and n_rows * self._permutation.size > _QUIET_WORK)

    def _require_draws(self, what: str, instead: str) -> None:
        if self.engine.kind == "point":
            raise ModelError(
                f'{what} needs posterior draws, and EM gives one point. {instead}, or fit with engine="nuts".'
            )


def _positions(rows: Any, n_rows: int) -> Array:
    try:
        positions = np.atleast_1d(np.arange(n_rows)[list(rows) if isinstance(rows, tuple) else rows])
    except IndexError as error:
        raise DataError(
            f"rows must be positions from 0 to {n_rows - 1}, a slice, or a mask of {n_rows} booleans."
        ) from error
    if not len(positions):
        raise DataError("rows selects nothing. Pass at least one position.")
    return positions
