"""Independent cells, some of which are known only to lie in an interval.

A censored cell lies past its bound, a binned one in its bin, and a gap within the window of a truncated column.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from bayesmix.data.instrument import NO_BOUNDS
from bayesmix.data.instrument.bins import Bins
from bayesmix.families.base import Family
from bayesmix.families.integrals.intervals import log_between, mean_between, quantile_between
from bayesmix.families.integrals.tails import by_cell, log_tail
from bayesmix.families.recorded.base import LatentPoint
from bayesmix.families.regression.base import Linear
from bayesmix.models.mixture.observation.exact import Observation, Responses, Truth, as_columns
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree


class Interval(NamedTuple):
    """Some cells [..., D], and their ends. An end that all rows share has no row axis, so its tail is taken once."""

    cells: Tensor
    lower: Any  # None if none of them has one
    upper: Any


@dataclass(frozen=True)
class InIntervals(Observation):
    """Such a cell has its interval's probability. `inner` gives the others their density, and takes it for a gap."""

    inner: Observation = field(default_factory=Observation)

    exact = keeps_m_step = by_pattern = False

    def window(self, fields: Params) -> tuple[Tensor | None, Tensor | None]:
        """The lower and upper ends, [D] or [..., D]. A side that no column has is None."""
        windows = self.instrument.windows or (NO_BOUNDS,)

        def of(side: int) -> Tensor | None:
            if all(window[side] is None for window in windows):
                return None
            return jnp.concatenate(jnp.broadcast_arrays(*(jnp.atleast_1d(own.at(fields)[side]) for own in windows)), -1)

        return of(0), of(1)

    def _intervals(self, y: Tensor, gap: Tensor, fields: Params) -> Iterator[Interval]:
        (lower, upper), bounds, bins = self.window(fields), self.instrument.bounds or NO_BOUNDS, self.instrument.bins
        (floor, ceiling), (below, above) = bounds.at(fields), bounds.reached(y, fields)
        if bounds.lower is not None:
            yield Interval(below & ~gap, lower, floor)
        if bounds.upper is not None:
            yield Interval(above & ~gap, ceiling, upper)
        if bins:
            yield Interval(bins.holds(fields) & ~gap, *bins.ends(fields))
        if self.instrument.windows:
            yield Interval(gap, lower, upper)

    def _ends(self, y: Tensor, gap: Tensor, fields: Params) -> Interval:
        """All the intervals as one, with ends for every cell."""
        inexact = jnp.zeros(jnp.shape(y), bool)
        lower, upper = jnp.full(inexact.shape, -np.inf), jnp.full(inexact.shape, np.inf)
        for cells, start, end in self._intervals(y, gap, fields):
            lower = lower if start is None else jnp.where(cells, start, lower)
            upper = upper if end is None else jnp.where(cells, end, upper)
            inexact |= cells
        return Interval(inexact, lower, upper)

    def _with_intervals(
        self, exact: Tensor, family: Family, latent: Distribution, y: Tensor, gap: Tensor, fields: Params
    ) -> Tensor:
        """The log densities of the cells [..., D], with that of its interval in place of each inexact one's."""
        measured = self.inner.measured(latent, fields)
        for cells, lower, upper in self._intervals(y, gap, fields):
            exact = jnp.where(cells, log_between(measured, lower, upper, family.domain), exact)
        return exact

    def features(self, family: Family, y: Array, gaps: bool, fields: Params) -> Tree:
        exact = np.where(self.instrument.inexact(y, fields), np.nan, y)
        # A joint family has one column here. It has no pattern of gaps to go by, so its rows are masked whole.
        whole = ~np.isnan(exact[:, 0]) if family.joint else None
        inner = self.inner.features(family, exact, gaps or bool(self.instrument.bounds or self.instrument.bins), fields)
        return inner, whole, np.nan_to_num(y.T), np.isnan(y.T), self.by_row(fields)

    def coefficients(self, family: Family, params: Params) -> Tree:
        return self.inner.coefficients(family, params), params

    def restrict(self, family: Family, coefficients: Tree, pattern: Tensor | None) -> Tree:
        return self.inner.restrict(family, coefficients[0], pattern), coefficients[1]

    def log_density(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        (inner, whole, y, gap, fields), latent = features, family.distribution(kernel[1])
        exact = self.inner.log_density(family, kernel[0], inner)
        cells = self._with_intervals(jnp.zeros(y.T.shape), family, latent, y.T, gap.T, self.by_row(fields))
        return (exact if whole is None else jnp.where(whole, exact, 0.0)) + cells.sum(-1)

    def log_seen(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        return self.log_inside(family, family.distribution(kernel[1]), self.by_row(features[-1]))

    def log_inside(self, family: Family, latent: Distribution, fields: Params) -> Tensor:
        cells = log_between(self.inner.measured(latent, fields), *self.window(fields), family.domain)
        return jnp.atleast_1d(cells.sum(-1))

    def log_response(self, family: Linear, noise: Params, eta: Tensor, responses: Responses) -> Tensor:
        (y, gap, fields), latent = responses, family.given(noise, eta[..., None])
        exact = jnp.where(gap, 0.0, self.inner.log_response(family, noise, eta, responses))[..., None]
        return self._with_intervals(exact, family, latent, y[..., None], gap[..., None], as_columns(fields))[..., 0]

    def slopes(self, family: Linear, noise: Params, eta: Tensor, responses: Responses) -> tuple[Tensor, Tensor]:
        """For a Gaussian response. An interval's follow from the mean and the variance of a truncated normal."""
        (y, gap, fields), (slope, curvature) = responses, self.inner.slopes(family, noise, eta, responses)
        normal: Any = self.inner.measured(family.given(noise, eta[..., None]), fields := as_columns(fields))
        for cells, lower, upper in self._intervals(y[..., None], gap[..., None], fields):
            log_mass = log_between(normal, lower, upper, family.domain)
            mean = second = jnp.zeros(())
            for sign, end in ((sign, end) for sign, end in ((1, lower), (-1, upper)) if end is not None):
                usable = cells & jnp.isfinite(end)
                score = (jnp.where(usable, end, normal.loc) - normal.loc) / normal.scale
                height = sign * usable * jnp.exp(-(score**2 + LOG_TWO_PI) / 2 - jnp.where(usable, log_mass, 0.0))
                mean, second = mean + height, second + height * score
            slope = jnp.where(cells, mean / normal.scale, slope[..., None])[..., 0]
            narrowing = jnp.clip(mean**2 - second, 0, 1)
            curvature = jnp.where(cells, narrowing / normal.scale**2, curvature[..., None])[..., 0]
        return slope, curvature

    def _censored(self, values: Tensor, fields: Params) -> Tensor:
        return jnp.clip(values, *self.instrument.bounds.at(fields)) if self.instrument.bounds else values

    def _within(self, family: Family, key: Tensor | None, truth: Truth, ends: Interval, fields: Params) -> Tensor:
        """A measured value in each interval, or without a key its mean there."""
        measured, (cells, lower, upper) = self.inner.measured(truth.distribution(), fields), ends
        if key is None:
            return mean_between(measured, jnp.broadcast_to(lower, cells.shape), upper, family.domain)
        level = jax.random.uniform(jax.random.fold_in(key, 2), cells.shape)
        return quantile_between(measured, lower, upper, level, family.domain)

    def sample(self, family: Family, key: Tensor, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        if not self.instrument.windows:
            return self._censored(self.inner.sample(family, key, truth, y, fields), fields)
        lower, upper = self.window(fields)
        ends = Interval(
            jnp.ones(y.shape, bool), -np.inf if lower is None else lower, np.inf if upper is None else upper
        )
        return self._censored(self._within(family, key, truth, ends, fields), fields)

    def binned(self, y: Tensor, fields: Params) -> tuple[Tensor, Params]:
        bins, (low, high) = cast(Bins, self.instrument.bins), (self.instrument.windows or (NO_BOUNDS,))[0].at(fields)
        lower, upper = bins.around(y, fields, jnp)
        binned = jnp.isfinite(lower) | jnp.isfinite(upper)
        lower, upper = (
            jnp.where(binned, jnp.maximum(lower, low), lower),
            jnp.where(binned, jnp.minimum(upper, high), upper),
        )
        return jnp.where(binned, bins.point(lower, upper, jnp), y), dict(zip(bins.fields, (lower, upper), strict=True))

    def complete(self, family: Family, key: Tensor | None, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        """A gap is filled as it would be recorded, within the bounds of any censoring."""
        gap = jnp.isnan(y)
        if self.instrument.windows or self.instrument.bins or self.instrument.errors:
            ends = self._ends(y, gap, fields)
            y = jnp.where(ends.cells, self._within(family, key, truth, ends, fields), y)
        filled = self.inner.complete(family, key, truth, y, fields)
        return jnp.where(gap, self._censored(filled, fields), filled)

    def residuals(self, family: Family, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        """P(Y < y) - P(Y > y), since the mean of a censored value has no closed form. NaN under truncation."""
        measured = by_cell(self.inner.measured(truth.distribution(), fields))
        inexact, lower, upper = self._ends(y, jnp.isnan(y), fields)
        less, more = (
            jnp.where(jnp.isinf(end), 0.0, jnp.exp(log_tail(measured, end, above)))
            for end, above in ((jnp.where(inexact, lower, y), False), (jnp.where(inexact, upper, y), True))
        )
        return jnp.where(jnp.isnan(y) | bool(self.instrument.windows), jnp.nan, less - more)

    def log_cells(self, family: Family, latent: Distribution, y: Tensor, fields: Params) -> Tensor:
        gap, latent = jnp.zeros(jnp.shape(y), bool), by_cell(latent)
        safe = jnp.where(self._ends(y, gap, fields).cells, family.domain.stand_in, y)
        cells = self._with_intervals(self.inner.measured(latent, fields).log_prob(safe), family, latent, y, gap, fields)
        if not self.instrument.windows:
            return cells
        return cells - log_between(self.inner.measured(latent, fields), *self.window(fields), family.domain)

    def n_continuous(self, family: Family, y: Array, fields: Params) -> Array:
        inexact, bins = self.instrument.inexact(y, fields), self.instrument.bins
        if not isinstance(family, LatentPoint):
            return super().n_continuous(family, np.where(inexact, np.nan, y), fields)
        possible = y == np.clip(family.value, *(self.instrument.bounds or NO_BOUNDS).at(fields))
        if bins:
            lower, upper = bins.ends(fields)
            possible = np.where(inexact, (lower < family.value) & (family.value <= upper), possible)
        return np.where((np.isnan(y) | possible).all(1), 0.0, np.inf)
