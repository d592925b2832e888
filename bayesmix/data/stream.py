"""A source's rows with their weights and labels, encoded a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.digest import LABEL, WEIGHT
from bayesmix.data.rows import Rows
from bayesmix.data.sources import Source, join
from bayesmix.runtime.numerics import Array


def annotated(source: Source, extra: dict[str, Any]) -> Iterator[pd.DataFrame]:
    """Batches with a WEIGHT column, and their part of the `extra` columns."""
    start = 0
    for batch in source.batches():
        yield batch.assign(**{WEIGHT: 1.0} | {name: cells[start : start + len(batch)] for name, cells in extra.items()})
        start += len(batch)


@dataclass(frozen=True)
class Stream:
    """Batches are encoded apart from being read, so that threads can share that work."""

    source: Source
    read: Callable[[Any], Rows]
    extra: dict[str, Any] = field(default_factory=dict)
    classes: list[Any] = field(default_factory=list)  # the labels that pin the first components

    @property
    def n_batches(self) -> int:
        return -(-self.source.n_rows // self.source.batch_rows)

    def batches(self) -> Iterator[pd.DataFrame]:
        return annotated(self.source, self.extra)

    def encode(self, batch: pd.DataFrame) -> Rows:
        table = batch[self.source.names]
        rows = self.read(table if self.source.named else table.to_numpy())
        label = pd.Index(self.classes, object).get_indexer(batch[LABEL]) if LABEL in batch else rows.label
        return replace(rows, weight=batch[WEIGHT].to_numpy(), label=label.astype(np.int32), index=batch.index)

    def take(self, positions: Array, remedy: str) -> Rows:
        """The rows at `positions`, in memory."""
        self.source.require_room(len(positions), remedy)
        wanted, order = np.unique(positions, return_inverse=True)
        pieces, start = [], 0
        for batch in self.batches():
            first, last = np.searchsorted(wanted, [start, start + len(batch)])
            pieces += [batch.iloc[wanted[first:last] - start]] if last > first else []
            start += len(batch)
            if last == len(wanted):
                break
        return self.encode(join(pieces)).take(order)
