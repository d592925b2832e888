"""The predictive distribution of a regression's response: a mixture over draws and components.

    p(y | x) = mean_s sum_k share[s, k] p(y | x, theta[s, k])

Quantiles are found from its distribution function, so they hold no sampling noise and curves are smooth.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bayesmix.families.regression_base import Linear
from bayesmix.numerics import Array, Params, interval_ends

COLUMNS = ("mean", "mean_lower", "mean_upper", "lower", "upper")
_MOST_DRAWS = 400  # under a predictive quantile, where the noise matters far more than the parameters
_BISECTIONS = 26


class Curve(NamedTuple):
    """One component's regression at some rows."""

    family: Linear
    noise: Params  # each [S, 1]
    eta: Array  # [S, B]

    @classmethod
    def at(cls, x: Array, family: Linear, reported: Params) -> Self:
        """`reported` leads with S draws, and x is [B, P + 1]."""
        noise = {name: values[:, None] for name, values in reported.items() if name != "coef"}
        return cls(family, noise, reported["coef"] @ x[:, :-1].T + x[:, -1])

    def predictive(self, draws: slice) -> tuple[Array, Array]:
        return self.family.predictive({name: values[draws] for name, values in self.noise.items()}, self.eta[draws])


def summarise(curves: Sequence[Curve], shares: Array, prob: float) -> Array:
    """[B, COLUMNS] for the mixture of `curves` with shares [curves, S, B]."""
    means = sum(share * curve.predictive(slice(None))[0] for curve, share in zip(curves, shares, strict=True))
    thinned = slice(None, None, -(-shares.shape[1] // _MOST_DRAWS))
    parts = [curve.predictive(thinned)[1] for curve in curves]
    whole = not curves[0].family.domain.continuous
    ends = [_quantile(parts, shares[:, thinned], level, whole) for level in interval_ends(prob)]
    return np.column_stack([np.mean(means, 0), *np.quantile(means, interval_ends(prob), axis=0), *ends])


def _quantile(parts: list[Array], shares: Array, level: float, whole: bool) -> Array:
    """A mixture's quantile lies between those of its parts."""
    own = np.concatenate([part.ppf(level) for part in parts])
    low, high = own.min(0) - whole, own.max(0)
    for _ in range(_BISECTIONS + 38 * whole):
        if (high - low <= whole).all():
            break
        middle = np.ceil((low + high) / 2) if whole else (low + high) / 2
        reached = sum((share * part.cdf(middle)).mean(0) for part, share in zip(parts, shares, strict=True)) >= level
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
