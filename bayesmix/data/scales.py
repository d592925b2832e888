"""The location, spread and grain of each column, from which default priors are scaled."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesmix.runtime.numerics import Array, Matrix, Tensor


class Scales(NamedTuple):
    """Each field is [D]. `resolution` is the smallest step between two recorded values."""

    mean: Tensor
    sd: Tensor
    low: Tensor
    high: Tensor
    resolution: Tensor

    @property
    def span(self) -> Array:
        return self.high - self.low

    @property
    def middle(self) -> Array:
        return (self.high + self.low) / 2

    @classmethod
    def of(cls, values: Matrix, weight: Array) -> Self:
        """Scales of `values` [N, D], skipping gaps, with frequency weights [N]."""
        if sparse.issparse(values):
            mean = weight @ values / weight.sum()
            variance = np.maximum(weight @ values.power(2) / weight.sum() - mean**2, 0)
            return cls(mean, np.sqrt(variance), np.zeros_like(mean), values.max(0).toarray(), np.ones_like(mean))
        columns = np.array([_measure(column, weight) for column in np.ascontiguousarray(values.T)])
        return cls(*np.ascontiguousarray(columns.T))

    def resistant(self, values: Array, weight: Array) -> Self:
        """With `mean` and `sd` taken from quantiles, which outliers don't move."""
        quantiles = np.transpose([_quantiles(column, weight, [0.1, 0.5, 0.9]) for column in values.T])
        width = (quantiles[2] - quantiles[0]) / 2.563  # that many sds, for a normal distribution
        return self._replace(mean=quantiles[1].copy(), sd=np.where(width > 0, width, self.sd))


def _quantiles(values: Array, weight: Array, places: list[float]) -> Array:
    observed = ~np.isnan(values)
    return np.quantile(values[observed], places, weights=weight[observed], method="inverted_cdf")


def _measure(values: Array, weight: Array) -> tuple[float, ...]:
    observed = ~np.isnan(values)
    if not observed.all():
        values, weight = values[observed], weight[observed]
    mean = weight @ values / weight.sum()
    sd = np.sqrt(weight @ (values - mean) ** 2 / weight.sum())
    ordered = np.sort(values)
    steps = np.diff(ordered)
    # Steps at the level of float rounding, as between 0.1 + 0.2 and 0.3, are ties.
    noise = 1e-14 * np.abs(ordered[[0, -1]]).max()
    resolution = np.min(steps, where=steps > noise, initial=np.inf)
    return mean, sd, ordered[0], ordered[-1], resolution if np.isfinite(resolution) else 1.0
