"""Repeated measures: all of a subject's measurements become one row, padded to the longest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.data.column import distinct
from bayesmix.data.rows import UNLABELLED, Rows, read_labels, read_weights
from bayesmix.errors import DataError, TooLargeError, listing
from bayesmix.runtime.numerics import Array

GATE = "gate"  # the field of the class predictors, which belongs to a subject and not to a measurement
PRESENT = "present"
_MAX_PADDING = 5e7  # measurements


@dataclass(frozen=True)
class Subjects:
    """Subjects are in order of first appearance."""

    index: pd.Index
    measurements: pd.Index  # the table's own
    codes: Array  # [N]: the subject of each measurement

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        blank = ~cells.isin(distinct(cells)).to_numpy()
        if blank.any():
            raise DataError(
                f"The groups column {cells.name!r} is missing in row {listing(cells.index[blank])}. "
                "Give every row its subject."
            )
        codes, names = pd.factorize(cells)
        return cls(pd.Index(names.tolist(), name=cells.name, tupleize_cols=False), cells.index, codes)

    def gather(self, fields: dict[str, Array]) -> Rows:
        """Fields [N, ...] as [subjects, T, ...]. Padding has gaps for `y`, and a real measurement's covariates."""
        lengths = np.bincount(self.codes)
        if len(lengths) * lengths.max() - len(self.codes) > _MAX_PADDING:
            raise TooLargeError(
                f"Subject {listing(self.index[[lengths.argmax()]])} of {self.index.name!r} has {lengths.max():,} rows, "
                f"and all {len(lengths):,} subjects are padded to that. Thin its rows, or check the groups column."
            )
        present = np.arange(lengths.max()) < lengths[:, None]
        first = np.cumsum(lengths) - lengths
        source = np.argsort(self.codes, kind="stable")[first[:, None] + present * np.arange(lengths.max())]
        padded = {name: field[source[:, 0] if name == GATE else source] for name, field in fields.items()}
        padded["y"][~present] = np.nan
        return Rows.of(padded | {PRESENT: present}, self.index)

    def one_each(self, name: str, values: Array, remedy: str) -> Array:
        """[subjects] from values [N] that must agree within each subject, apart from gaps."""
        by_subject = pd.Series(values).groupby(self.codes)
        varies = by_subject.nunique().to_numpy() > 1
        if varies.any():
            raise DataError(
                f"{name} varies within subject {listing(self.index[varies])} of {self.index.name!r}. {remedy}"
            )
        return by_subject.first().to_numpy()

    def _given_by_subject(self, values: Any) -> bool:
        return np.ndim(values) == 1 and len(values) == len(self.index) < len(self.measurements)

    def weights(self, values: Any) -> Array:
        """From one weight for each subject, or one for each measurement."""
        if self._given_by_subject(values):
            return read_weights(values, self.index)
        weight = read_weights(values, self.measurements)
        return self.one_each("sample_weight", weight, "A weight counts a whole subject, so give each one value.")

    def labels(self, values: Any, n_components: int) -> tuple[Array, list[Any]]:
        """From one label for each subject, or from labels on any of its measurements."""
        if self._given_by_subject(values):
            return read_labels(values, self.index, n_components)
        codes, known = read_labels(values, self.measurements, n_components)
        codes = self.one_each("labels", np.where(codes < 0, np.nan, codes), "A subject has one class, so give it one.")
        return np.nan_to_num(codes, nan=UNLABELLED).astype(np.int32), known


def measurements(fields: dict[str, Array]) -> dict[str, Array]:
    """Subjects' fields [B, T, ...] as [T B, ...], padding included. Other rows are their own measurements."""
    if PRESENT not in fields:
        return fields
    return {
        name: field.swapaxes(0, 1).reshape(field.shape[0] * field.shape[1], *field.shape[2:])
        for name, field in fields.items()
        if name != GATE
    }


def by_subject(values: Array, fields: dict[str, Array], axis: int = 0) -> Array:
    """Undoes `measurements` along one axis of `values`."""
    if PRESENT not in fields:
        return values
    shape = (*values.shape[:axis], *fields[PRESENT].shape[::-1], *values.shape[axis + 1 :])
    return values.reshape(shape).swapaxes(axis, axis + 1)
