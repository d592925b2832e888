"""Regress the classes on variables that played no part in finding them, allowing for errors of classification."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import helmert

from bayesmix.runtime.numerics import Array, log_normalise

_MAX_STEPS, _MAX_HALVINGS = 100, 30
_GAIN_TOLERANCE = 1e-10


class ClassRegression(NamedTuple):
    """The second step of Bakk and Kuha (2018): a multinomial logit for the classes, with their densities held fixed.

        objective = sum_n w_n log sum_k softmax_k(gate x_n) likelihood_nk - precision |gate|^2 / 2

    The parameters are K - 1 orthonormal contrasts of the gate, for each of the P columns of x, as a flat vector.
    """

    log_likelihood: Array  # [N, K], up to a constant for each row
    x: Array  # [N, P]
    weight: Array
    precision: float

    @property
    def contrasts(self) -> Array:
        return helmert(self.log_likelihood.shape[1])

    def _probabilities(self, point: Array) -> tuple[Array, Array, float]:
        """Of the classes [N, K] before and after the clustered columns are seen, and the objective."""
        logits = self.x @ point.reshape(-1, self.x.shape[1]).T @ self.contrasts
        (prior, total), (posterior, joint) = log_normalise(logits, 1), log_normalise(logits + self.log_likelihood, 1)
        return prior, posterior, self.weight @ (joint - total) - self.precision * point @ point / 2

    def _by_term(self, by_class: Array) -> Array:
        return ((by_class @ self.contrasts.T)[:, :, None] * self.x[:, None]).reshape(len(self.x), -1)

    def scores(self, point: Array) -> Array:
        """[N, (K - 1) P]."""
        prior, posterior, _ = self._probabilities(point)
        return self._by_term(posterior - prior)

    def gradient(self, point: Array) -> Array:
        prior, posterior, _ = self._probabilities(point)
        return (self.contrasts @ ((posterior - prior).T * self.weight) @ self.x).ravel() - self.precision * point

    def information(self, point: Array) -> Array:
        prior, posterior, _ = self._probabilities(point)
        diagonal = [(self.x.T * (self.weight * own)) @ self.x for own in (prior - posterior).T]
        matrix = sum(np.kron(np.outer(own, own), block) for own, block in zip(self.contrasts.T, diagonal, strict=True))
        for sign, means in (-1, self._by_term(prior)), (1, self._by_term(posterior)):
            matrix = matrix + sign * (means.T * self.weight) @ means
        return matrix + self.precision * np.eye(len(point))

    def maximise(self, point: Array) -> Array:
        """By Newton's method. The objective need not be concave, so curvatures count by their size."""
        height = self._probabilities(point)[2]
        for _ in range(_MAX_STEPS):
            (values, vectors), gradient = np.linalg.eigh(self.information(point)), self.gradient(point)
            step = vectors @ (gradient @ vectors / np.maximum(np.abs(values), self.precision))
            if gradient @ step < _GAIN_TOLERANCE * self.weight.sum():
                return point + step
            for _ in range(_MAX_HALVINGS):
                if (reached := self._probabilities(point + step)[2]) > height:
                    break
                step /= 2
            point, height = point + step, reached
        return point

    def under(self, log_likelihood: Array) -> Self:
        """The same regression, for other values of the classes' parameters."""
        return self._replace(log_likelihood=log_likelihood)
