"""A small weighted table that stands for a large one, made in one pass.

It holds a random sample, each column's extremes, and a row for every level and for a gap. Its weights give
each numeric column the mean and variance of all rows. So a model bound to it has the scales, levels and
priors of the whole. A row's place in the draw comes from its contents, so neither the order of the rows nor
their division among files and processes changes the result.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from bayesmix.data.column import MAX_LEVELS
from bayesmix.data.sources import join
from bayesmix.errors import DataError
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array, log_normalise
from bayesmix.text import listing

# Columns that travel with the user's.
WEIGHT, LABEL, _PLACE = "bayesmix.weight", "bayesmix.label", "bayesmix.place"


def digest(batches: Iterable[pd.DataFrame], size: int, placement: Placement) -> pd.DataFrame:
    """About `size` rows from the batches of all processes, with a WEIGHT column in and out."""
    own = _Survey(size)
    placement.agree(lambda: own.read(batches, placement.process))
    samples, moments = placement.gather_tables(own.rows()), placement.gather_tables(own.moments())
    if odd := {name for own in samples for name in own.columns.symmetric_difference(samples[0].columns)}:
        raise DataError(f"Only some processes have {listing(sorted(odd))}. Give all the same columns and options.")
    whole = _Survey(size)
    whole.keep(join(samples))
    rows, n_rows = whole.rows(), int(placement.gather(own.n_rows).sum())
    if n_rows > len(rows):
        # A witness stands for itself, and the sample for all the other rows.
        expansion = np.where(np.arange(len(rows)) < size, (n_rows - len(rows) + size) / size, 1.0)
        total = placement.gather(own.total_weight).sum()
        rows[WEIGHT] = total * _raked(rows, expansion * rows[WEIGHT].to_numpy(), _pool(moments))
    return rows.drop(columns=_PLACE)


class _Survey:
    def __init__(self, size: int) -> None:
        self.size, self.n_rows, self.total_weight = size, 0, 0.0
        self._kept: list[pd.DataFrame] = []
        self._moments: list[pd.DataFrame] = []
        self._last_place = np.iinfo(np.uint64).max
        self._many_valued: set[str] = set()

    def read(self, batches: Iterable[pd.DataFrame], process: int) -> None:
        rng = np.random.default_rng(process)
        for batch in (batch if batch[WEIGHT].all() else batch[batch[WEIGHT] > 0] for batch in batches):
            place = pd.util.hash_pandas_object(batch, index=False, categorize=False).to_numpy(copy=True)
            copies = pd.Index(place).duplicated(keep=False)  # these would all be drawn, or none
            place[copies] = rng.integers(2**64, size=copies.sum(), dtype=np.uint64)
            self.keep(batch.assign(**{_PLACE: place}))
            self._moments = [_pool([*self._moments, _moments_of(batch)])]
            self.n_rows, self.total_weight = self.n_rows + len(batch), self.total_weight + batch[WEIGHT].sum()

    def keep(self, table: pd.DataFrame) -> None:
        self._kept.append(self._needed(table, table[_PLACE].to_numpy() <= self._last_place))
        if sum(map(len, self._kept)) > 2 * self.size:
            self._kept = [self.rows()]

    def rows(self) -> pd.DataFrame:
        """The sample in order of place, then the witnesses that it lacks."""
        table = join(self._kept).sort_values(_PLACE, kind="stable")
        if len(table) >= self.size:
            self._last_place = table[_PLACE].iloc[self.size - 1]
        return self._needed(table, np.arange(len(table)) < self.size)

    def moments(self) -> pd.DataFrame:
        return self._moments[0]

    def _needed(self, table: pd.DataFrame, sampled: Array) -> pd.DataFrame:
        place = table[_PLACE].to_numpy()
        for name in table.columns.difference([WEIGHT, _PLACE]):
            for positions in self._witnesses(name, table[name], place):
                sampled[positions] = True
        return table[sampled].copy()

    def _witnesses(self, name: str, cells: pd.Series, place: Array) -> Iterator[Any]:
        """The first in the draw of each level's rows, or if levels are many, of the extremes and the gaps."""
        if name not in self._many_valued:
            codes, levels = pd.factorize(cells, use_na_sentinel=False)
            if len(levels) <= MAX_LEVELS + 1:
                yield pd.Series(place).groupby(codes).idxmin().to_numpy()
                return
            self._many_valued.add(name)
        kinds = [cells.isna()] + ([cells == cells.min(), cells == cells.max()] if cells.dtype.kind in "iuf" else [])
        for positions in (np.flatnonzero(kind.to_numpy(bool, na_value=False)) for kind in kinds):
            yield positions[place[positions].argsort()[:1]]


def _numbers(table: pd.DataFrame) -> tuple[list[str], Array]:
    """The numeric columns, and their cells [D, N]. Infinity is left for the model to refuse."""
    names = [
        name for name, dtype in table.dtypes.items() if dtype.kind in "biuf" and name not in (WEIGHT, LABEL, _PLACE)
    ]
    cells = np.array([table[name].to_numpy(float, na_value=np.nan) for name in names]).reshape(len(names), len(table))
    cells[np.isinf(cells)] = np.nan
    return names, cells


def _moments_of(batch: pd.DataFrame) -> pd.DataFrame:
    (names, cells), weight = _numbers(batch), batch[WEIGHT].to_numpy()
    gaps = np.isnan(cells)
    cells[gaps] = 0
    count = np.maximum(~gaps @ weight, 1e-300)
    mean = cells @ weight / count
    cells -= mean[:, None]
    cells[gaps] = 0
    return pd.DataFrame({"count": count, "mean": mean, "variance": cells**2 @ weight / count}, names)


def _pool(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """The moments of the columns that are numeric in every part."""
    names = [name for name in parts[0].index if all(name in part.index for part in parts)]
    count, means, variances = np.array([part.loc[names].to_numpy().T for part in parts]).swapaxes(0, 1)
    mean = np.average(means, 0, count)
    variance = np.average(variances + (means - mean) ** 2, 0, count)
    return pd.DataFrame({"count": count.sum(0), "mean": mean, "variance": variance}, names)


def _raked(rows: pd.DataFrame, weight: Array, moments: pd.DataFrame) -> Array:
    """The shares nearest `weight` in KL divergence that have these moments (Deville and Sarndal 1992)."""
    varies = moments["variance"] > (1e-12 * moments["mean"]) ** 2  # rounding gives a constant column a trace of one
    names, cells = _numbers(rows[moments.index[varies]])
    if not names:
        return weight / weight.sum()
    _, mean, variance = moments.loc[names].to_numpy().T[..., None]
    scores = (cells - mean) / np.sqrt(variance)
    errors = np.nan_to_num(np.concatenate([scores, scores**2 - 1]))
    errors /= np.sqrt(errors**2 @ weight / weight.sum() + 1e-9)[:, None]

    def proportions(tilt: Array) -> tuple[Array, Array]:
        return log_normalise(np.log(weight) + tilt @ errors, 0)

    def dual(tilt: Array) -> tuple[Array, Array]:
        tilted, log_total = proportions(tilt)
        return log_total, errors @ tilted

    options = {"maxiter": 100, "ftol": 0.0, "gtol": 1e-9}
    return proportions(minimize(dual, np.zeros(len(errors)), jac=True, method="L-BFGS-B", options=options).x)[0]
