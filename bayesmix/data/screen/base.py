"""What the screen is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesmix.data.column import Column, as_numbers, without_limits
from bayesmix.data.domains import BINARY, LEVEL, REAL, Domain
from bayesmix.runtime.numerics import Array


@dataclass(frozen=True)
class Input:
    """One column as it was given, with what the model makes of it."""

    cells: pd.Series
    domain: Domain
    modelled: bool = False  # a family describes it. Otherwise it is a covariate, a bound, a weight or an outcome
    normal: bool = False  # that family is Gaussian
    light_tailed: bool = False  # that family's tails are so light that an outlier pulls hard
    heavy_tailed: bool = False  # one value may dwarf all others, as one count does in a table of counts
    independent: bool = False  # of the other columns, within a class
    order: tuple[object, ...] | None = None  # its levels, if the model takes them for a scale
    expected: tuple[float, ...] = ()  # values that the model has a place for: point masses and bounds
    value_labels: Mapping[float, str] = field(default_factory=dict)

    @classmethod
    def beside(cls, cells: pd.Series, coding: Column, value_labels: Mapping[float, str]) -> Self:
        """A covariate or an outcome."""
        domain = BINARY if coding.yes_no else REAL if coding.levels is None else LEVEL
        return cls(cells, domain, value_labels=value_labels)

    @property
    def name(self) -> str:
        return str(self.cells.name)

    @cached_property
    def numbers(self) -> Array | None:
        """[N], with NaN for gaps. None for words, and for categories whose numbers are only names."""
        cells = self.cells
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(float, na_value=np.nan)
            return np.where(np.isinf(values), np.nan, values)
        if self.domain.measures:
            return as_numbers(without_limits(cells)[0].replace([np.inf, -np.inf], np.nan))
        if isinstance(cells.dtype, pd.CategoricalDtype) and self.order is None:
            return None
        values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
        return None if np.isnan(values).all() else values

    @property
    def unexpected(self) -> Array:
        """`numbers`, without the values that the model has a place for."""
        values = np.asarray(self.numbers, float)
        return np.where(np.isin(values, self.expected), np.nan, values) if self.expected else values
