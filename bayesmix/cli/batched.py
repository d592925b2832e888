"""Parquet, which is read in batches, with the columns and row names that the flags choose."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import pandas as pd

from bayesmix.cli.cells import Wanted
from bayesmix.cli.files import label_rows
from bayesmix.data.sources import Parquet, Source


class Batched(Source):
    def __init__(self, path: Path) -> None:
        self._parquet = Parquet(path)
        self._index: str | None = None
        self.n_rows, self.names = self._parquet.n_rows, self._parquet.names

    @property
    def batch_rows(self) -> int:
        return self._parquet.batch_rows

    def batches(self) -> Iterator[pd.DataFrame]:
        return (label_rows(batch, self._index)[self.names] for batch in self._parquet.batches())

    def only(self, wanted: Wanted) -> Self:
        narrowed = copy.copy(self)
        narrowed.names, narrowed._index = list(wanted.columns), wanted.index
        return narrowed

    def read(self, wanted: Wanted) -> pd.DataFrame:
        return self.only(wanted).load("With --engine em or --engine svi, it is read in batches.")
