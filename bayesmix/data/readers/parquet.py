"""Parquet, which is read in batches, with the columns and row names that are wanted."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import pandas as pd

from bayesmix.data.readers.base import Opened, TypedTable, Wanted
from bayesmix.data.sources import Parquet, Source
from bayesmix.findings.remedies import BY_EM, BY_SVI


class Batched(Source, Opened):
    def __init__(self, path: Path, more_gaps: Sequence[str]) -> None:
        self._parquet, self._more_gaps = Parquet(path), more_gaps
        self._index: str | None = None
        self.n_rows, self.names = self._parquet.n_rows, self._parquet.names

    @property
    def batch_rows(self) -> int:
        return self._parquet.batch_rows

    def batches(self) -> Iterator[pd.DataFrame]:
        wanted = Wanted(self.names, self._index)
        return (TypedTable(batch, self._more_gaps).read(wanted) for batch in self._parquet.batches())

    def only(self, wanted: Wanted) -> Self:
        narrowed = copy.copy(self)
        narrowed.names, narrowed._index = list(wanted.columns), wanted.index
        return narrowed

    def _read(self, wanted: Wanted) -> pd.DataFrame:
        return self.only(wanted).load(f"A fit of the file with {BY_EM.text} or {BY_SVI.text} reads it in batches.")
