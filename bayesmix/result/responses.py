"""The predictive distribution of a regression's response: a mixture over draws and components.

    p(y | x) = mean_s sum_k share[s, k] p(y | x, theta[s, k])

Quantiles are found from its distribution function, so they hold no sampling noise and curves are smooth.
A component with no regression, such as a point mass, stands in through one large, fixed sample.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.backends import traced
from bayesmix.engines.base import as_key, random_key
from bayesmix.families.regression.base import Linear
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array, Params, interval_ends

COLUMNS = ("mean", "mean_lower", "mean_upper", "lower", "upper")
_MAX_DRAWS = 400  # under a predictive quantile, where the noise matters far more than the parameters
_BISECTIONS = 26
_N_VALUES = 200_000  # drawn from a component that has no regression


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

    @property
    def whole(self) -> bool:
        return not self.family.domain.continuous

    def means(self) -> Array:
        return self.family.predictive(self.noise, self.eta)[0]

    def distribution(self) -> Any:
        """Of the thinned draws, in SciPy."""
        draws = _thinned(len(self.eta))
        return self.family.predictive({name: values[draws] for name, values in self.noise.items()}, self.eta[draws])[1]


class Constant(NamedTuple):
    """A component whose response doesn't depend on covariates."""

    mean: Array  # [S, 1]
    values: Array  # [thinned draws, M], sorted
    whole: bool

    @classmethod
    def of(cls, part: Part, params: Params, place: Array) -> Self:
        """`params` leads with S raw draws, and `place` [S] is the component's position in the part in each."""
        draws = _thinned(len(place))
        keys = random_key(np.random.default_rng(0), len(place[draws]))
        mean, values = _mean_and_values(part, params, {name: own[draws] for name, own in params.items()}, keys)
        values = np.sort(values[np.arange(len(keys)), place[draws], :, 0])
        return cls(mean[np.arange(len(place)), place], values, not (values % 1).any())

    def means(self) -> Array:
        return self.mean

    def distribution(self) -> Self:
        return self

    def ppf(self, level: float) -> Array:
        return np.quantile(self.values, level, axis=1, method="inverted_cdf")[:, None]

    def cdf(self, y: Array) -> Array:
        return np.array([own.searchsorted(y, "right") for own in self.values]) / self.values.shape[1]


def _thinned(n_draws: int) -> slice:
    return slice(None, None, -(-n_draws // _MAX_DRAWS))


@traced
def _mean_and_values(part: Part, params: Params, thinned: Params, keys: Array) -> tuple[Array, Array]:
    """Means [S, components, 1] and new values [thinned draws, components, M, 1]."""
    family, n_values = part.family, _N_VALUES // len(keys)
    mean = jax.vmap(lambda draw: part.each(lambda own: family.expect(own, jnp.full(1, jnp.nan)), draw))(params)
    values = jax.vmap(lambda key, draw: part.each(lambda own: family.sample(as_key(key), own, n_values), draw))
    return mean, values(keys, thinned)


def summarise(curves: Sequence[Curve | Constant], responsibilities: Array, prob: float) -> Array:
    """[B, COLUMNS] for the mixture of `curves` with shares [curves, S, B]."""
    means = sum(share * curve.means() for curve, share in zip(curves, responsibilities, strict=True))
    parts, whole = [curve.distribution() for curve in curves], all(curve.whole for curve in curves)
    ends = [
        _quantile(parts, responsibilities[:, _thinned(responsibilities.shape[1])], level, whole)
        for level in interval_ends(prob)
    ]
    return np.column_stack([np.mean(means, 0), *np.quantile(means, interval_ends(prob), axis=0), *ends])


def _quantile(parts: list[Array], responsibilities: Array, level: float, whole: bool) -> Array:
    """A mixture's quantile lies between those of its parts."""
    own = np.concatenate(np.broadcast_arrays(*(part.ppf(level) for part in parts)))
    low, high = own.min(0) - whole, own.max(0)
    for _ in range(_BISECTIONS + 38 * whole):
        if (high - low <= whole).all():
            break
        middle = np.ceil((low + high) / 2) if whole else (low + high) / 2
        reached = (
            sum((share * part.cdf(middle)).mean(0) for part, share in zip(parts, responsibilities, strict=True))
            >= level
        )
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    if whole:
        return high
    # Halving only comes near an atom, such as the zero of a zero-inflated response.
    return np.where((low <= own) & (own <= high), own, high).min(0)
