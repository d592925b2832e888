"""The data as engines see it. A row is whatever owns one z."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.errors import DataError, listing
from bayesmix.runtime.numerics import Array

UNLABELLED = -1


@dataclass(frozen=True)
class Rows:
    """Every array has a leading row axis. NaN in a field is a gap."""

    fields: dict[str, Array]
    weight: Array
    label: Array
    index: pd.Index

    @classmethod
    def of(cls, fields: dict[str, Array], index: pd.Index) -> Self:
        return cls(fields, np.ones(len(index)), np.full(len(index), UNLABELLED, np.int32), index)

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, positions: Array) -> Self:
        fields = {name: field[positions] for name, field in self.fields.items()}
        return type(self)(fields, self.weight[positions], self.label[positions], self.index[positions])

    def hashes(self) -> Array:
        """A 64-bit fingerprint of each row's cells and label."""
        dense = [_flat(field) for field in self.fields.values()]
        frame = pd.concat([pd.DataFrame(part, copy=False) for part in [*dense, self.label]], axis=1)
        return pd.util.hash_pandas_object(frame, index=False).to_numpy()

    @cached_property
    def distinct(self) -> Self:
        """Each distinct row once, with its total weight: the same likelihood for less work."""
        rows = self if self.weight.all() else self.take(np.flatnonzero(self.weight))
        codes, fingerprints = pd.factorize(rows.hashes())
        if len(fingerprints) == len(rows):
            return replace(rows)  # a copy, or the cache would make a cycle that outlives its use
        _, first = np.unique(codes, return_index=True)
        return replace(rows.take(first), weight=np.bincount(codes, rows.weight))

    def subsample(self, size: int, rng: np.random.Generator) -> Self:
        """At most `size` random rows, weighted up to the total of all."""
        if len(self) <= size:
            return self
        rows = self.take(np.sort(rng.choice(len(self), size, replace=False)))
        return replace(rows, weight=rows.weight * self.weight.sum() / rows.weight.sum())


def count_rows(fields: dict[str, Array]) -> int:
    return next(iter(fields.values())).shape[0]


def _flat(field: Array) -> Array:
    """[N, any], to be hashed. Two random projections tell sparse rows apart without making them dense."""
    if sparse.issparse(field):
        return field @ np.random.default_rng(0).normal(size=(field.shape[1], 2))
    return field.reshape(len(field), -1)


def per_row(name: str, values: Any, index: pd.Index) -> pd.Series:
    """An argument that gives one value to each row, in the table's order."""
    if np.ndim(values) != 1 or len(values) != len(index):
        raise DataError(
            f"{name} must give one value for each of the {len(index):,} rows, not shape {np.shape(values)}."
        )
    if isinstance(values, pd.Series):
        reordered = not values.index.equals(index) and index.is_unique and index.isin(values.index).all()
        return (values.loc[index] if reordered else values.set_axis(index)).rename(name)
    return pd.Series(values if isinstance(values, list) else np.asarray(values), index, name=name)


def read_weights(values: Any, index: pd.Index) -> Array:
    weight = pd.to_numeric(per_row("sample_weight", values, index), errors="coerce").to_numpy(float, na_value=np.nan)
    bad = ~(np.isfinite(weight) & (weight >= 0))
    if bad.any():
        raise DataError(f"sample_weight must be a finite number from 0 up, and is not in row {listing(index[bad])}.")
    if not weight.any():
        raise DataError("sample_weight is 0 in every row. Give some rows a positive weight.")
    return weight


def read_labels(values: Any, index: pd.Index, n_components: int) -> tuple[Array, list[Any]]:
    """Codes [N], with UNLABELLED for a gap or for scikit-learn's -1, and the classes' names."""
    labels = per_row("labels", values, index).astype(object)
    known = labels.where(~labels.isin([-1, ""]))
    codes, classes = pd.factorize(known, sort=True)
    names = [int(name) if isinstance(name, float) and name.is_integer() else name for name in classes.tolist()]
    if len(names) > n_components:
        raise DataError(f"labels has {len(names)} classes, {listing(names)}, for {n_components} components. Raise K.")
    return codes.astype(np.int32), names


def require_rows(distinct: Rows, n_components: int, noun: str = "row") -> None:
    if len(distinct) < n_components:
        raise DataError(
            f"The data has {len(distinct)} distinct {noun}(s), fewer than the {n_components} components. "
            "Use fewer components, or more data."
        )


def name_classes(known: list[Any], n_components: int) -> list[Any]:
    """Known classes keep their names, and the others are numbered."""
    if all(type(name) is int for name in known):
        return [*known, *(k for k in range(2 * n_components) if k not in known)][:n_components]
    if len(known) == n_components:
        return known
    return [*map(str, known), *(f"other {k}" for k in range(len(known), n_components))]
