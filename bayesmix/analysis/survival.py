"""Kaplan and Meier's curves and Cox's regression, as estimators of `outcomes`. Weights may be negative."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy import sparse

from bayesmix.analysis.outcomes import by_class
from bayesmix.runtime.numerics import Array

_MAX_STEPS, _TOLERANCE = 50, 1e-5  # Newton's next step would be about its square
_INFINITE = 15.0  # a log hazard ratio, as of a class with no events
_SURE = 2.0  # sds by which those at risk must outnumber the noise that misclassification puts in their count


class RiskSets(NamedTuple):
    """Row n is at risk at the event times from `first[n]` up to, but not including, `last[n]`."""

    times: Array  # [T]
    first: Array
    last: Array
    event: Array  # [N]: it has the event, at the last of those
    changes: Any  # sparse [T + 1, N]: 1 where a row leaves, and -1 where it comes
    endings: Any  # the same, with 1 after its event

    @classmethod
    def of(cls, time: Array, event: Array, entry: Array) -> Self:
        times, rows = np.unique(time[event]), np.arange(len(time))
        first, last = (np.searchsorted(times, own, "right") for own in (entry, time))

        def marks(places: Array) -> Any:
            return sparse.csr_array((np.ones(len(rows)), (places, rows)), (len(times) + 1, len(rows)))

        return cls(times, first, last, event, marks(last) - marks(first), marks(last * event))

    def at_risk(self, values: Array) -> Array:
        """The total [T, ...] of the values [N, ...] of those at risk at each time."""
        return np.cumsum((self.changes @ values)[:0:-1], 0)[::-1]

    def events(self, values: Array) -> Array:
        """The same of those who have the event."""
        return (self.endings @ values)[1:]

    def while_at_risk(self, values: Array) -> Array:
        """For each row [N, ...], the total of the values [T, ...] at its times."""
        totals = np.concatenate([np.zeros_like(values[:1]), np.cumsum(values, 0)])
        return totals[self.last] - totals[self.first]

    def at_event(self, values: Array) -> Array:
        """For each row, the value at its event, or 0."""
        return np.concatenate([np.zeros_like(values[:1]), values])[self.last * self.event]

    def followed(self, weights: Array, row_weight: Array) -> tuple[int, int]:
        """The run of times, around its fullest, at which a class with these weights [N] surely has rows at risk."""
        count, variance = (self.at_risk(row_weight * own) for own in (weights, np.abs(weights**2 - weights)))
        unsure = np.flatnonzero(count <= _SURE * np.sqrt(variance.clip(0)) + 1e-9 * row_weight.sum())
        peak = count.argmax()
        return int(unsure[unsure <= peak].max(initial=-1)) + 1, int(unsure[unsure >= peak].min(initial=len(count)))


class KaplanMeier(NamedTuple):
    """Sums of the classes' survival S [T] just after each time. `sums[k]` [T, Q] weighs that of class k, or is None.

    The curves begin at the time `start`.
    """

    sets: RiskSets
    start: int
    sums: list[Array | None]

    def _curve(self, weight: Array, sums: Array) -> tuple[Array, Array, Array]:
        """The hazard, the survival and the number at risk [T]. Times after the last that is summed are left out."""
        places = np.arange(len(sums))
        used = (places >= self.start) & (places <= np.flatnonzero(sums.any(1)).max(initial=-1))
        at_risk = np.where(used, self.sets.at_risk(weight), np.inf)
        hazard = self.sets.events(weight) / at_risk
        return hazard, np.cumprod(1 - hazard), at_risk

    def near(self, weights: Array) -> Self:
        return self

    def estimate(self, weights: Array) -> Array:
        pairs = zip(weights.T, self.sums, strict=True)
        return np.sum([self._curve(weight, sums)[1] @ sums for weight, sums in pairs if sums is not None], 0)

    def derivatives(self, weights: Array) -> Iterator[Array]:
        size = next(sums.shape[1] for sums in self.sums if sums is not None)
        for weight, sums in zip(weights.T, self.sums, strict=True):
            if sums is None:
                yield np.zeros((len(weight), size))
                continue
            hazard, survival, at_risk = self._curve(weight, sums)
            later = np.cumsum((survival[:, None] * sums)[::-1], 0)[::-1]
            slopes = -later / (np.where(np.abs(1 - hazard) < 1e-9, np.inf, 1 - hazard) * at_risk)[:, None]
            yield self.sets.at_event(slopes) - self.sets.while_at_risk(hazard[:, None] * slopes)


class Cox(NamedTuple):
    """The log hazard ratios of the classes, of which the first's is 0, and then of the covariates [K + C].

    With E and S for totals over the events and over the risks at a time, and Breslow's method for ties, they solve

        sum_t (E_t[d] S_t[1] - E_t[1] S_t[d]) / R_t = 0

    for the design d. In Cox's score R is S[1], which negative weights could bring near 0. So here it is held at its
    value in a fit with positive weights. Where the classes are certain, that gives Cox's own estimate.
    """

    sets: RiskSets
    design: Array  # [K, N, K - 1 + C]
    start: Array
    totals: Array | None  # R [T]

    @classmethod
    def of(cls, sets: RiskSets, x: Array, positive: Array) -> Self:
        """From centred and scaled covariates [N, C], and weights [N, K] that may ignore misclassification."""
        design = by_class(x, positive.shape[1])[..., 1:]
        plain = cls(sets, design, np.zeros(design.shape[-1]), None)
        start = np.nan_to_num(plain._solve(positive)[0])
        return cls(sets, design, start, plain._terms(positive, start)[1][0][:, 0])

    def _terms(self, weights: Array, coef: Array) -> tuple[Array, list[Array], list[Array]]:
        """The risks [K, N]; S[1] [T, 1] and S[d] [T, any]; and the same of E, over R."""
        risks = np.exp(self.design @ coef)
        at_risk, events = (
            [total(own.sum(0)[:, None]), total(np.einsum("kn,knp->np", own, self.design))]
            for total, own in ((self.sets.at_risk, weights.T * risks), (self.sets.events, weights.T))
        )
        return risks, at_risk, [own / (at_risk[0] if self.totals is None else self.totals[:, None]) for own in events]

    def _solve(self, weights: Array) -> tuple[Array, Array]:
        """By Newton's method, with minus the equation's Jacobian."""
        design, coef = self.design.reshape(weights.size, -1), self.start.copy()
        for _ in range(_MAX_STEPS):
            risks, (size, total), (hazard, observed) = self._terms(weights, coef)
            expected = (weights.T * risks * self.sets.while_at_risk(hazard[:, 0])).ravel()
            centre = hazard * total / size if self.totals is None else observed
            jacobian = design.T * expected @ design - centre.T @ total
            step = np.linalg.lstsq(jacobian, (observed * size - hazard * total).sum(0), None)[0]
            coef += step / max(1, np.abs(step).max())
            if np.abs(step).max() < _TOLERANCE and np.abs(coef).max() < _INFINITE:
                return coef, jacobian
        return coef * np.nan, np.eye(len(coef))

    def near(self, weights: Array) -> Self:
        coef = self._solve(weights)[0]
        return self._replace(start=coef) if np.isfinite(coef).all() else self

    def estimate(self, weights: Array) -> Array:
        return np.r_[0.0, self._solve(weights)[0]]

    def derivatives(self, weights: Array) -> Iterator[Array]:
        coef, jacobian = self._solve(weights)
        risks, at_risk, events = self._terms(weights, np.nan_to_num(coef))
        size, total = (self.sets.at_event(own / cast(Array, self.totals)[:, None]) for own in at_risk)
        exposure, observed = map(self.sets.while_at_risk, events)
        for design, risk in zip(self.design, risks[..., None], strict=True):
            scores = design * size - total + risk * (observed - design * exposure)
            yield np.pad(scores @ np.linalg.pinv(jacobian).T, [(0, 0), (1, 0)])
