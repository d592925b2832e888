"""The predictive distribution of a regression's response: a mixture over draws and components.

    p(y | x) = mean_s sum_k share[s, k] p(y | x, theta[s, k])

Quantiles are found from its distribution function, so they hold no sampling noise and curves are smooth.
A component with no regression, such as a point mass, stands in through one large, fixed sample.
A censored response is predicted as it would be recorded, within its bounds.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from bayesmix.backends import traced
from bayesmix.density.splitmix import as_key
from bayesmix.engines.base import random_key
from bayesmix.families.regression.base import Linear
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array, Params, Tensor, interval_ends

COLUMNS = ("mean", "mean_lower", "mean_upper", "lower", "upper")
MAX_DRAWS = 400  # under a predictive quantile, where the noise matters far more than the parameters
_BISECTIONS = 26  # halve a bracket to 1e-8 of its width
_WIDE_BISECTIONS = 64  # for whole numbers, which must be met exactly, and for brackets that reach far into a tail
_FAR_TAIL = 1e-9
_N_VALUES = 200_000  # drawn from a component that has no regression


class Points(NamedTuple):
    """Known values [..., B], as a distribution. Like the next three, it has what intervals need of a SciPy one."""

    values: Array

    def cdf(self, y: Array) -> Array:
        return self.values <= y

    def ppf(self, level: float) -> Array:
        return self.values


class Pooled(NamedTuple):
    """The even mixture of distributions [R, S, B] along their first axis."""

    each: Any

    def cdf(self, y: Array) -> Array:
        return self.each.cdf(y).mean(0)

    def ppf(self, level: float) -> Array:
        """Values [2 S, B] that bracket its quantiles."""
        ends = self.each.ppf(level)
        return np.concatenate([ends.min(0), ends.max(0)])


class Clipped(NamedTuple):
    """A latent distribution, as it is recorded between bounds [B]."""

    latent: Any
    lower: Array
    upper: Array

    def cdf(self, y: Array) -> Array:
        return np.where(y >= self.upper, 1.0, (y >= self.lower) * self.latent.cdf(y))

    def ppf(self, level: float) -> Array:
        return np.clip(self.latent.ppf(level), self.lower, self.upper)

    def mean(self, latent_mean: Array, mean_below: Callable[[Array], Array]) -> Array:
        """`mean_below` gives E[y; y <= bound] of the latent values."""
        lower, upper = (np.where(np.isfinite(bound), bound, 0.0) for bound in (self.lower, self.upper))
        capped = np.where(
            np.isfinite(self.upper), mean_below(upper) + upper * (1 - self.latent.cdf(upper)), latent_mean
        )
        return capped + np.where(np.isfinite(self.lower), lower * self.latent.cdf(lower) - mean_below(lower), 0.0)


class Normal(NamedTuple):
    """SciPy's own spends most of its time on checking its arguments."""

    mean: Array
    sd: Array

    def cdf(self, y: Array) -> Array:
        return special.ndtr((y - self.mean) / np.maximum(self.sd, 1e-150))

    def ppf(self, level: float) -> Array:
        return self.mean + self.sd * special.ndtri(level)


class Curve(NamedTuple):
    """One component's regression at some rows."""

    family: Linear
    noise: Params  # each [S, 1] or [S, B]
    eta: Array  # [..., S, B]
    bounds: tuple[Array, Array] | None = None  # each [B]. There are then at most MAX_DRAWS draws.

    @classmethod
    def at(cls, part: Part, designs: Params, reported: Params) -> Self:
        """`reported` leads with S draws, and the part's design matrices with B rows."""
        x, noise = designs[part.field], {name: values[:, None] for name, values in reported.items() if name != "coef"}
        if (waves := part.formula.waves(designs)) is not None:
            noise["sigma"] = reported["sigma"] @ waves.T
        return cls(part.linear, noise, reported["coef"] @ x[:, :-1].T + x[:, -1])

    @property
    def whole(self) -> bool:
        return not (self.family.domain.continuous or np.any(np.mod(getattr(self.family, "scores", 0), 1)))

    def means(self) -> Array:
        mean, latent = self.family.predictive(self.noise, self.eta)
        if self.bounds is None:
            return mean
        return Clipped(latent, *self.bounds).mean(mean, partial(self.family.mean_below, self.noise, self.eta))

    def distribution(self) -> Any:
        """Of the thinned draws, in SciPy."""
        draws = _thinned(self.eta.shape[-2])
        noise = {name: values[draws] for name, values in self.noise.items()}
        latent = self.family.predictive(noise, self.eta[..., draws, :])[1]
        return latent if self.bounds is None else Clipped(latent, *self.bounds)


class Constant(NamedTuple):
    """A component whose response doesn't depend on covariates."""

    mean: Array  # [S, 1]
    values: Array  # [thinned draws, M], sorted
    whole: bool
    bounds: tuple[Array, Array] | None = None  # as in a Curve

    @classmethod
    def of(cls, part: Part, params: Params, place: Array, alike: bool) -> Self:
        """`params` leads with S raw draws, and `place` [S] is the component's position in the part in each.

        `alike` gives all draws the same noise, so that their differences hold none.
        """
        draws = _thinned(len(place))
        keys = random_key(np.random.default_rng(0), len(place[draws]))
        keys = keys[:1].repeat(len(keys), 0) if alike else keys
        mean, values = _mean_and_values(part, params, {name: own[draws] for name, own in params.items()}, keys)
        values = np.sort(values[np.arange(len(keys)), place[draws], :, 0])
        return cls(mean[np.arange(len(place)), place], values, bool((values == np.floor(values)).all()))

    def means(self) -> Array:
        if self.bounds is None:
            return self.mean
        if (self.values[:, 0] == self.values[:, -1]).all():  # a point mass, which may be infinite
            return np.clip(self.values[:, :1], *self.bounds)
        return Clipped(self, *self.bounds).mean(self.mean, self._mean_below)

    def _mean_below(self, bound: Array) -> Array:
        sums = np.pad(self.values.cumsum(1), [(0, 0), (1, 0)]) / self.values.shape[1]
        return np.array([total[own.searchsorted(bound, "right")] for total, own in zip(sums, self.values, strict=True)])

    def distribution(self) -> Any:
        return self if self.bounds is None else Clipped(self, *self.bounds)

    def ppf(self, level: float) -> Array:
        return np.quantile(self.values, level, axis=1, method="inverted_cdf")[:, None]

    def cdf(self, y: Array) -> Array:
        return np.array([own.searchsorted(y, "right") for own in self.values]) / self.values.shape[1]


def _thinned(n_draws: int) -> slice:
    return slice(None, None, -(-n_draws // MAX_DRAWS))


@traced
def _mean_and_values(part: Part, params: Params, thinned: Params, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Means [S, components, 1] and new values [thinned draws, components, M, 1]."""
    family, n_values = part.family, _N_VALUES // len(keys)
    mean = jax.vmap(lambda draw: part.each(lambda own: family.expect(own, jnp.full(1, jnp.nan)), draw))(params)
    values = jax.vmap(lambda key, draw: part.each(lambda own: family.sample(as_key(key), own, n_values), draw))
    return mean, values(keys, thinned)


def mean_response(curves: Sequence[Any], responsibilities: Array) -> Array:
    """[S, B], of the mixture of `curves` with shares [curves, S, B]."""
    pairs = zip(curves, responsibilities, strict=True)
    return np.sum([share * np.where(share > 0, curve.means(), 0.0) for curve, share in pairs], 0)


def summarise(curves: Sequence[Any], responsibilities: Array, prob: float, of_subjects: bool = False) -> Array:
    """[B, COLUMNS] for the mixture of `curves` with shares [curves, S, B].

    The band is that of the mean over classes and effects, or with `of_subjects` that of each subject's own mean.
    """
    means, levels = mean_response(curves, responsibilities), interval_ends(prob)
    parts, whole = [curve.distribution() for curve in curves], all(curve.whole for curve in curves)
    ends = [quantile(parts, responsibilities[:, _thinned(responsibilities.shape[1])], level, whole) for level in levels]
    if of_subjects:
        lines = [curve.of_means if hasattr(curve, "of_means") else Points(curve.means()) for curve in curves]
        band: Any = [quantile(lines, responsibilities, level) for level in levels]
    else:  # a class that never has the event makes the mean infinite, and infinities can't be interpolated
        band = np.quantile(means, levels, axis=0, method="linear" if np.isfinite(means).all() else "nearest")
    return np.column_stack([np.mean(means, 0), *band, *ends])


def quantile(parts: list[Any], responsibilities: Array, level: float, whole: bool = False) -> Array:
    """[B], of the mixture with shares [parts, S, B]. It lies between the quantiles of its parts."""

    def of_parts(level: float) -> Array:
        quantiles = [part.ppf(level) for part in parts]
        return np.concatenate([np.broadcast_to(one, (len(one), responsibilities.shape[-1])) for one in quantiles])

    def reached(y: Array) -> Tensor:
        return sum((share * part.cdf(y)).mean(0) for part, share in zip(parts, responsibilities, strict=True)) >= level

    ends = reach = of_parts(level)
    if unbounded := np.isinf(ends).any():  # a point mass at infinity brackets nothing, so go far into the other parts
        reach = np.concatenate([of_parts(_FAR_TAIL), of_parts(1 - _FAR_TAIL)])
    finite = np.isfinite(reach)
    low, high = reach.min(0, where=finite, initial=np.inf) - whole, reach.max(0, where=finite, initial=-np.inf)
    first, last = low, high
    for _ in range(_WIDE_BISECTIONS if whole or unbounded else _BISECTIONS):
        if (high - low <= whole).all():
            break
        middle = np.ceil((low + high) / 2) if whole else (low + high) / 2
        above = reached(middle)
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    if not whole:
        # Halving only comes near an atom, such as the zero of a zero-inflated response.
        high = np.where((low <= ends) & (ends <= high), ends, high).min(0)
    if not unbounded:
        return high
    return np.select([np.isneginf(ends).any(0) & reached(first), ~reached(last)], [-np.inf, np.inf], high)
