"""Values that are known only to lie between two columns.

The value itself is no column of the table. In `y` a point of its bin stands for it, to scale priors and make starts.
"""

from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.data.column import as_numbers
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.text import listing, row_listing

_SAME_EDGE = 1e-6  # of the usual width, within which two edges differ only by rounding


class Bins(NamedTuple):
    """`name` is the value's, and `lower` and `upper` are the columns of its ends. The rest is `learned`."""

    name: str
    lower: str
    upper: str
    limits: tuple[float, float] = (-np.inf, np.inf)  # of the values that the families describe
    width: float = 1.0  # the usual one
    edges: tuple[float, ...] = ()  # of the training bins, if no two overlap, as in a histogram

    @property
    def fields(self) -> list[str]:
        """Each bin's ends. Both are infinite for a value that is exact or missing."""
        return [f"bin {side}: {self.name}" for side in ("lower", "upper")]

    @property
    def sources(self) -> list[str]:
        return [self.lower, self.upper]

    def ends(self, fields: Params) -> tuple[Tensor, Tensor]:
        lower, upper = (fields[name] for name in self.fields)
        return lower, upper

    def holds(self, fields: Params) -> Tensor:
        """Which rows [N, 1] have a bin."""
        lower, upper = self.ends(fields)
        return (lower > -np.inf) | (upper < np.inf)

    def learned(self, table: pd.DataFrame, limits: tuple[float, float]) -> Self:
        ends = np.hstack(self.ends(self.read(table)[1]))
        lower, upper = np.unique(ends[np.isfinite(ends).any(1)], axis=0).T
        edges = np.unique(ends[np.isfinite(ends)])
        widths = (upper - lower)[np.isfinite(upper - lower)]
        width = float(np.median(widths if len(widths) else np.diff(edges) if len(edges) > 1 else 1.0))
        apart = (upper[:-1] <= lower[1:] + _SAME_EDGE * width).all() and not self._has_exact(table)
        edges = edges[np.diff(edges, prepend=-np.inf) > _SAME_EDGE * width]
        return self._replace(limits=limits, width=width, edges=tuple(edges.tolist()) if apart else ())

    def _has_exact(self, table: pd.DataFrame) -> bool:
        y, fields = self.read(table)
        return bool((~np.isnan(y) & ~self.holds(fields)).any())

    def read(self, table: pd.DataFrame) -> tuple[Array, Params]:
        """y [N, 1] and the fields. A blank end is open, and equal ends are an exact value.

        A row with neither end has the value in the column `name`, if there is one, and otherwise a gap.
        """
        if (absent := [name for name in self.sources if name not in table]) and (
            len(absent) == 1 or self.name not in table
        ):
            raise DataError(f"The data lacks column {listing(absent)}, which holds the ends of the bins. Add it.")
        lower, upper = (_end(table, name, side) for name, side in zip(self.sources, (-np.inf, np.inf), strict=True))
        if (crossed := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            raise DataError(
                f"The bin from {self.lower!r} to {self.upper!r} holds no value in row "
                f"{row_listing(table.index[crossed[:, 0]])}. Correct its ends."
            )
        y, neither = self.point(lower, upper, np), np.isinf(lower) & np.isinf(upper)
        y[neither] = as_numbers(table[self.name][neither[:, 0]]) if self.name in table else np.nan
        exact = lower == upper
        return y, dict(zip(self.fields, (np.where(exact, -np.inf, lower), np.where(exact, np.inf, upper)), strict=True))

    def point(self, lower: Tensor, upper: Tensor, xp: ModuleType) -> Tensor:
        """The middle of a bin, or half the usual width into an open one. `xp` is NumPy or JAX's."""
        low, high = self.limits
        lower = xp.where(upper > low, xp.maximum(lower, low), lower)
        upper = xp.where(lower < high, xp.minimum(upper, high), upper)
        start, end = (xp.where(xp.isinf(own), 0.0, own) for own in (lower, upper))
        return xp.where(
            xp.isinf(lower), end - self.width / 2, xp.where(xp.isinf(upper), start + self.width / 2, (start + end) / 2)
        )

    def around(self, values: Tensor, like: Params, xp: ModuleType) -> tuple[Tensor, Tensor]:
        """The bins of new values [N, 1]: the histogram's, or else those of a grid through each row's own bin."""
        if self.edges:
            edges = xp.array([-np.inf, *self.edges, np.inf])
            place = xp.clip(xp.searchsorted(edges, values), 1, len(edges) - 1)
            return edges[place - 1], edges[place]
        lower, upper = self.ends(like)
        anchor = xp.where(xp.isinf(lower), xp.where(xp.isinf(upper), 0.0, upper), lower)
        width = xp.where(xp.isinf(upper - lower), self.width, upper - lower)
        kept, never = (lower <= values) & (values <= upper), xp.isinf(values)  # as in a cure model
        start = anchor + width * xp.floor((xp.where(never, anchor + width, values) - anchor) / width)
        width = xp.where(never, np.inf, width)
        return xp.where(kept, lower, xp.maximum(start, self.limits[0])), xp.where(kept, upper, start + width)

    def write(self, y: Array, fields: Params) -> Params:
        """The table's two columns [N], for values y [N, 1]."""
        binned = self.holds(fields) & ~np.isnan(y)
        return {name: np.where(binned, end, y)[:, 0] for name, end in zip(self.sources, self.ends(fields), strict=True)}


def _end(table: pd.DataFrame, name: str, open_end: float) -> Array:
    """[N, 1]. Infinity may be written as a word, as R does."""
    cells = table[name] if name in table else pd.Series(np.nan, table.index)
    numbers = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    finite = as_numbers(cells.mask(np.isinf(numbers)))
    return np.where(np.isinf(numbers), numbers, np.where(np.isnan(finite), open_end, finite))[:, None]
