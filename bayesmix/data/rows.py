"""The data as engines see it. A row is whatever owns one z."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import FEWER_COMPONENTS

UNLABELLED = -1

GATE = "gate"  # the field of the class predictors, which belongs to a subject and not to a measurement
GROUP = "known group"  # [rows, groups + 1]: the design of `by`, which marks each row's group
# With groups only. The spaces keep these apart from the arguments of a user's program.
SUBJECT = "subject of measurement"  # [measurements], in rising order
WIDTH = "width of subject"  # [subjects]: how many measurements a block pads it to
OF_SUBJECT = GATE, GROUP, WIDTH


@dataclass(frozen=True)
class Rows:
    """Every array has a leading row axis. NaN in a field is a gap.

    With groups a row is a subject. Fields other than those `OF_SUBJECT` then lead with the measurements, subject after
    subject, and `data/groups.py` has the functions that go between the two.
    """

    fields: Params
    weight: Array
    label: Array
    index: pd.Index

    @classmethod
    def of(cls, fields: Params, index: pd.Index) -> Self:
        return cls(fields, np.ones(len(index)), np.full(len(index), UNLABELLED, np.int32), index)

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, positions: Array) -> Self:
        fields = take_rows(self.fields, np.arange(len(self))[positions] if WIDTH in self.fields else positions)
        weight, label, index = self.weight[positions], self.label[positions], self.index[positions]
        return replace(self, fields=fields, weight=weight, label=label, index=index)

    @property
    def units(self) -> "Rows":
        """A row for each independent unit. Unless rows are linked, they are the units themselves."""
        return self

    @property
    def sampled(self) -> "Rows":
        """The rows or the units, whichever a sample size counts."""
        return self

    def of_units(self, units: "Rows") -> "Rows":
        """The rows of some of its `units`, with their weights. One that is taken twice becomes two."""
        return units

    def steps(self) -> Any:
        """Linked rows, in the order in which back ends sum them out."""
        raise TypeError("These rows are not linked.")

    def hashes(self) -> Array:
        """A 64-bit fingerprint of each row's cells and label."""
        if WIDTH not in self.fields:
            return hashed([*self.fields.values(), self.label])
        cells = [field for name, field in self.fields.items() if name not in (SUBJECT, *OF_SUBJECT)]
        first = np.searchsorted(self.fields[SUBJECT], np.arange(len(self)))
        series = np.add.reduceat(hashed([*cells, visit_numbers(self.fields)]), first)
        return hashed([series, *(self.fields[name] for name in OF_SUBJECT if name in self.fields), self.label])

    @property
    def positive(self) -> Self:
        """The rows whose weight is above 0."""
        return self if self.weight.all() else self.take(np.flatnonzero(self.weight))

    @property
    def dense_fields(self) -> Params:
        return {name: field.toarray() if sparse.issparse(field) else field for name, field in self.fields.items()}

    def written_out(self) -> Self:
        """Each row as many times as its whole-number weight."""
        rows = self.take(np.repeat(np.arange(len(self)), self.weight.astype(int)))
        return replace(rows, weight=np.ones(len(rows)))

    @cached_property
    def distinct(self) -> Self:
        """Each distinct row once, with its total weight: the same likelihood for less work."""
        rows = self.positive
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

    def stratified(self, certain: Array, size: int, rng: np.random.Generator) -> Self:
        """`size` rows: those at the positions `certain`, and random ones that are weighted up to the rest."""
        rest, weight = np.delete(np.arange(len(self)), certain), self.weight.copy()
        drawn = rest[rng.choice(len(rest), size - len(certain), replace=False)]
        weight[drawn] *= weight[rest].sum() / weight[drawn].sum()
        chosen = np.sort(np.r_[certain, drawn])
        return replace(self.take(chosen), weight=weight[chosen])

    def pick(self, size: int, rng: np.random.Generator) -> Self:
        """At most `size` random rows with their own weights, as a table that could be fitted."""
        return self.take(np.sort(rng.permutation(len(self))[:size]))

    def resampled(self, size: int, rng: np.random.Generator | None) -> Self:
        """`size` rows of weight 1: drawn by their weights, or without `rng` taken in turn."""
        share = self.weight / self.weight.sum()
        chosen = np.arange(size) % len(self) if rng is None else rng.choice(len(self), size, p=share)
        return replace(self.take(chosen), weight=np.ones(size))


def count_rows(fields: Params) -> int:
    return fields.get(WIDTH, next(iter(fields.values()))).shape[0]


def numbers_in_row(fields: Params) -> int:
    """How many numbers a row holds, on average, with the zeros of a sparse matrix."""
    return -(-sum(math.prod(field.shape) for field in fields.values()) // count_rows(fields))


def take_rows(fields: Params, positions: Array) -> Params:
    """The fields of the rows at some positions, which may repeat."""
    if WIDTH not in fields:
        return {name: field[positions] for name, field in fields.items()}
    first, end = (np.searchsorted(fields[SUBJECT], positions, side) for side in ("left", "right"))
    subject = np.repeat(np.arange(len(positions)), end - first)
    source = np.arange(len(subject)) + (end - np.cumsum(end - first))[subject]
    taken = {name: field[positions if name in OF_SUBJECT else source] for name, field in fields.items()}
    return taken | {SUBJECT: subject}


def group_codes(fields: Params) -> Array:
    """The known group of each row."""
    return fields[GROUP][:, :-1].argmax(1)


def visit_numbers(fields: Params) -> Array:
    """The place of each measurement among its subject's, from 0."""
    return np.arange(len(fields[SUBJECT])) - np.searchsorted(fields[SUBJECT], fields[SUBJECT])


def hashed(arrays: list[Array]) -> Array:
    frame = pd.concat([pd.DataFrame(_flat(array), copy=False) for array in arrays], axis=1)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _flat(field: Array) -> Array:
    """[N, any], to be hashed. Two random projections tell sparse rows apart without making them dense."""
    if sparse.issparse(field):
        return field @ np.random.default_rng(0).normal(size=(field.shape[1], 2))
    return field.reshape(len(field), -1)


def require_rows(distinct: Rows, n_components: int, noun: str = "row") -> None:
    if len(distinct) < n_components:
        raise DataError(
            f"The data has {len(distinct)} distinct {noun}(s), fewer than the {n_components} components. "
            f"Use {FEWER_COMPONENTS}, or more data."
        )
