"""Models of an outcome, for rows that count in every class with the weights of Bolck, Croon and Hagenaars (2004)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import softmax

from bayesmix.runtime.numerics import Array

_MAX_STEPS, _TOLERANCE = 50, 1e-5  # Newton's next step would be about its square
_TRACE_OF_PRIOR = 0.01  # a precision of the log odds, which keeps them finite where a class has none of a level


class Estimator(Protocol):
    """Some quantities [Q] as a function of the rows' weights in the classes [N, K]."""

    def near(self, weights: Array) -> Self:
        """The same, with a head start for weights like these."""

    def estimate(self, weights: Array) -> Array: ...

    def derivatives(self, weights: Array) -> Iterator[Array]:
        """For each class in turn, those of the estimate by its rows' weights [N, Q]."""


class Correction(NamedTuple):
    """Weights [N, K] whose mean is 1 in a row's true class and 0 in the others, whatever its outcome.

    That holds if the outcome is independent of the clustered columns within a class. For any instruments Z [N, K] that
    are a function of those columns, such as the assigned classes (Vermunt 2010),

        weights = Z D^-1        D_kj = E[Z_j | class k]
    """

    weights: Array
    responsibilities: Array
    row_weight: Array  # [N]

    @classmethod
    def of(cls, responsibilities: Array, instruments: Array, row_weight: Array) -> Self:
        errors = (responsibilities.T * row_weight) @ instruments / (row_weight @ responsibilities)[:, None]
        return cls(instruments @ np.linalg.pinv(errors), responsibilities, row_weight)

    def counted(self, seen: Array) -> Array:
        """The weights for an estimator that has only the rows that are `seen` [N]."""
        return (self.weights * self.row_weight[:, None])[seen]

    def influence(self, estimator: Estimator, seen: Array) -> Array:
        """Of each row on the estimate [N, Q], both by its outcome and by its part in D."""
        counted, sizes = self.counted(seen), self.row_weight @ self.responsibilities
        total = np.zeros(())
        for k, derivative in enumerate(estimator.derivatives(counted)):
            by_class = counted.T @ derivative / sizes[:, None]
            own = -(self.responsibilities * (self.weights[:, [k]] - np.eye(len(sizes))[k])) @ by_class
            own[seen] += self.weights[seen, k, None] * derivative
            total = total + own
        return total


def by_class(x: Array, n_classes: int) -> Array:
    """The design [K, N, K + C] of every row in every class: an indicator of the class, and the covariates x [N, C]."""
    shape = n_classes, len(x)
    return np.dstack(
        [np.broadcast_to(np.eye(n_classes)[:, None], (*shape, n_classes)), np.broadcast_to(x, (*shape, x.shape[1]))]
    )


@dataclass(frozen=True)
class Means:
    """A regression of y [N, M] on the class and on covariates, whose slopes the classes share.

    It estimates each class's mean [K, M] had it all the rows' covariates, and then the coefficients [K + C, any]. With
    `logit` those are log odds against the first level: y then has an indicator of each level, or one of the second.
    """

    y: Array
    x: Array  # [N, C], centred and scaled
    n_classes: int
    logit: bool
    start: Array | float = 0.0

    @cached_property
    def _design(self) -> Array:
        return by_class(self.x, self.n_classes)

    @property
    def _n_free(self) -> int:
        return max(self.y.shape[1] - self.logit, 1)

    def _means(self, coef: Array) -> tuple[Array, Array]:
        """[K, N, M], and their derivatives by the linear predictors [K, N, M, free]."""
        eta, size = self._design @ coef, self.y.shape[1]
        if not self.logit:
            return eta, np.broadcast_to(np.eye(size), (*eta.shape, size))
        levels = softmax(np.pad(eta, [(0, 0), (0, 0), (1, 0)]), -1)
        slopes = levels[..., None] * (np.eye(levels.shape[-1]) - levels[..., None, :])
        return levels[..., -size:], slopes[..., -size:, 1:]

    def _solve(self, weights: Array) -> tuple[Array, Array]:
        """The coefficients and their information, by Newton's method."""
        design, free, ridge = self._design.reshape(weights.size, -1), range(self._n_free), _TRACE_OF_PRIOR * self.logit
        coef, counted = self.start + np.zeros((design.shape[1], len(free))), design.T * weights.T.ravel()
        for _ in range(_MAX_STEPS):
            means, slopes = self._means(coef)
            gradient = counted @ (self.y - means)[..., -len(free) :].reshape(weights.size, -1) - ridge * coef
            if self.logit:
                blocks = [[counted * slopes[..., a - len(free), b].ravel() @ design for b in free] for a in free]
                information = np.transpose(blocks, (2, 0, 3, 1)).reshape(coef.size, -1) + ridge * np.eye(coef.size)
            else:
                information = np.kron(counted @ design, np.eye(len(free)))
            step = np.linalg.lstsq(information, gradient.ravel(), None)[0].reshape(coef.shape)
            coef += step / max(1, np.abs(step).max() / 2) if self.logit else step
            if not self.logit or np.abs(step).max() < _TOLERANCE:
                break
        return coef, information

    def near(self, weights: Array) -> Self:
        return replace(self, start=self._solve(weights)[0])

    def estimate(self, weights: Array) -> Array:
        coef = self._solve(weights)[0]
        return np.r_[np.average(self._means(coef)[0], 1, weights.sum(1)).ravel(), coef.ravel()]

    def derivatives(self, weights: Array) -> Iterator[Array]:
        (coef, information), share = self._solve(weights), weights.sum(1) / weights.sum()
        means, slopes = self._means(coef)
        of_means = np.einsum("n,knp,knmf->kmpf", share, self._design, slopes, optimize=True).reshape(-1, coef.size)
        to_all = np.linalg.pinv(information) @ np.hstack([of_means.T, np.eye(coef.size)])
        # A row also brings its covariates to the average.
        averaged = (means - np.average(means, 1, share)[:, None]).swapaxes(0, 1).reshape(len(share), -1) / weights.sum()
        for design, residual in zip(self._design, (self.y - means)[..., -self._n_free :], strict=True):
            scores = (design[:, :, None] * residual[:, None]).reshape(len(share), -1)
            yield scores @ to_all + np.pad(averaged, [(0, 0), (0, coef.size)])
