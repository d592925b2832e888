"""Parquet that is read in batches, with the columns and row names that the flags choose."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from bayesmix.cli.files import label_rows
from bayesmix.data.digest import digest
from bayesmix.data.sources import Parquet, Source
from bayesmix.data.stream import annotated
from bayesmix.engines.starts import SAMPLE_ROWS
from bayesmix.runtime.devices import Placement


class Batched(Source):
    def __init__(self, path: Path, index: str | None, choose: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
        self._parquet, self._index = Parquet(path), index
        self.n_rows, self.names = self._parquet.n_rows, list(choose(next(self._labelled())).columns)

    @property
    def batch_rows(self) -> int:
        return self._parquet.batch_rows

    def batches(self) -> Iterator[pd.DataFrame]:
        return (batch[self.names] for batch in self._labelled())

    def _labelled(self) -> Iterator[pd.DataFrame]:
        return (label_rows(batch, self._index) for batch in self._parquet.batches())

    def sample(self) -> pd.DataFrame:
        """Rows that show every column's kind, as the first batch of a sorted file may not."""
        return digest(annotated(self, {}), SAMPLE_ROWS, Placement())[self.names]
