"""The posterior of each subject's random effects given its measurements, in every draw and component.

It is normal for a Gaussian response. That of any other is held on a grid around its mode.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy.special import ndtri, softmax

from bayesmix.backends import traced
from bayesmix.data.groups import by_width, padded, width_of
from bayesmix.data.rows import Rows
from bayesmix.density.grid import fine_grid
from bayesmix.density.relabel import permute
from bayesmix.engines.scoring import Scorer
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.summaries.regression.responses import MAX_DRAWS, Curve, Normal, Points, Pooled

_GOLDEN = (np.sqrt(5) - 1) / 2
_FOR_A_QUANTILE = 10  # numbers
_NUMBERS_AT_ONCE = 4_000_000  # 32 MB, of which a grid holds several arrays


class NormalEffects(NamedTuple):
    """One component's, in whitened coordinates: mean [S, B, Q] + root [S, B, Q, Q] @ standard normals."""

    mean: Array
    root: Array

    def take(self, subjects: Array) -> Self:
        return type(self)(self.mean[:, subjects], self.root[:, subjects])

    def moments(self, w: Array) -> tuple[Array, Array]:
        """The mean and sd [S, B] of w @ effects, for w [B, Q]."""
        return (self.mean * w).sum(-1), np.linalg.norm((self.root * w[..., None]).sum(-2), axis=-1)

    def distribution(self, w: Array) -> Any:
        return Normal(*self.moments(w))

    def mean_of(self, curve: Curve, w: Array) -> Array:
        """The mean response [S, B]."""
        return curve.eta + (self.mean * w).sum(-1)

    def distributions(self, curve: Curve, w: Array) -> tuple[Any, Any]:
        """Of a new value, and of the subject's own mean."""
        mean, sd = self.mean_of(curve, w), self.moments(w)[1]
        return Normal(mean, np.hypot(curve.noise["sigma"], sd)), Normal(mean, sd)


class GriddedEffects(NamedTuple):
    """One component's: mode [S, B, Q] + root [S, B, Q, Q] @ each point of the fine grid, whose mass is [S, B, G]."""

    mode: Array
    root: Array
    mass: Array

    def take(self, subjects: Array) -> Self:
        return type(self)(*(array[:, subjects] for array in self))

    def _values(self, w: Array) -> Array:
        """Of w @ effects at each point [S, B, G]."""
        directions = (self.root * w[..., None]).sum(-2)
        return (self.mode * w).sum(-1, keepdims=True) + directions @ fine_grid(w.shape[-1])[0].T

    def moments(self, w: Array) -> tuple[Array, Array]:
        values = self._values(w)
        mean = (values * self.mass).sum(-1)
        return mean, np.sqrt(((values - mean[..., None]) ** 2 * self.mass).sum(-1))

    def _spread(self, w: Array) -> Array:
        """[R, S, B]: quantiles at levels that fill (0, 1) evenly over all draws, and so stand for the posterior."""
        n_draws, values = len(self.mode), self._values(w)
        count = -(-MAX_DRAWS // n_draws) * n_draws
        levels = ((np.argsort(np.argsort(np.arange(count) * _GOLDEN % 1)) + 0.5) / count).reshape(-1, n_draws, 1)
        if (
            w.shape[-1] > 1
        ):  # the grid is too coarse for quantiles, so they follow from its moments (Cornish and Fisher)
            (mean, sd), z = self.moments(w), ndtri(levels)
            scores = (values - mean[..., None]) / np.maximum(sd[..., None], 1e-150)
            skew, excess = (scores**3 * self.mass).sum(-1), (scores**4 * self.mass).sum(-1) - 3
            return mean + sd * (
                z + (z**2 - 1) * skew / 6 + (z**3 - 3 * z) * excess / 24 - (2 * z**3 - 5 * z) * skew**2 / 36
            )
        mass = np.broadcast_to(self.mass, values.shape)
        # Each point's mass is spread evenly halfway to its neighbours. One call serves all, laid end to end.
        edges = np.concatenate([values[..., :1], (values[..., 1:] + values[..., :-1]) / 2, values[..., -1:]], -1)
        starts = 2.0 * np.arange(mass[..., 0].size).reshape(mass.shape[:-1])
        below = starts[..., None] + np.pad(np.cumsum(mass, -1), [(0, 0), (0, 0), (1, 0)])
        return np.interp(starts + levels, below.ravel(), edges.ravel())

    def distribution(self, w: Array) -> Any:
        return Pooled(Points(self._spread(w)))

    def mean_of(self, curve: Curve, w: Array) -> Array:
        values, mass = np.moveaxis(self._values(w), -1, 0), np.moveaxis(self.mass, -1, 0)
        return (mass * curve._replace(eta=curve.eta + values).means()).sum(0)

    def distributions(self, curve: Curve, w: Array) -> tuple[Any, Any]:
        spread = curve._replace(eta=curve.eta + self._spread(w))
        return Pooled(spread.distribution()), Pooled(Points(spread.means()))


Effects = NormalEffects | GriddedEffects


@dataclass(frozen=True)
class SubjectCurve:
    """One component's regression at some rows w [B, Q], with their subjects' effects integrated out."""

    curve: Curve
    effects: Effects
    w: Array

    @property
    def whole(self) -> bool:
        return self.curve.whole

    def means(self) -> Array:
        return self.effects.mean_of(self.curve, self.w)

    @cached_property
    def _distributions(self) -> tuple[Any, Any]:
        return self.effects.distributions(self.curve, self.w)

    def distribution(self) -> Any:
        return self._distributions[0]

    @property
    def of_means(self) -> Any:
        return self._distributions[1]


def cost(part: Part, n_visits: int, n_draws: int) -> int:
    """About how many numbers the effects take for each draw, component and subject."""
    size = part.random.size
    if not part.by_quadrature:
        return size**2 * (n_visits if part.formula.wave_field else 1)
    return max(len(fine_grid(size)[0]) * n_visits, _FOR_A_QUANTILE * MAX_DRAWS // n_draws)


def posterior(part: Part, scorer: Scorer, subjects: Rows) -> dict[int, Effects]:
    """The effects of these subjects in each of the part's components, under at most MAX_DRAWS relabelled draws."""
    if not part.by_quadrature:
        kind: Any = NormalEffects
        arrays = _of_subjects(part, scorer, subjects)
    else:
        mode, root, log_mass, _ = _of_subjects(part, scorer, subjects)
        kind, arrays = GriddedEffects, (mode, root, softmax(log_mass, -1))
    arrays = [permute(array, scorer.permutation, 0, part.components) for array in arrays]
    return {k: kind(*(array[:, place] for array in arrays)) for place, k in enumerate(part.components)}


def quadrature_error(part: Part, scorer: Scorer, subjects: Rows) -> Array:
    """[S, components, B]: the log density by the part's quadrature, less that on the far finer grid."""
    _, _, log_mass, log_density = _of_subjects(part, scorer, subjects)
    return permute(log_density - np.logaddexp.reduce(log_mass, -1), scorer.permutation, 0, part.components)


def _of_subjects(part: Part, scorer: Scorer, subjects: Rows) -> Tree:
    """The arrays [S, components, B, ...] of the effects' posterior, made for one width at a time."""
    n_draws, members, found = len(scorer.permutation), by_width(subjects.fields), []
    for alike in map(subjects.take, members):
        fields = padded(alike.fields)
        features = part.features(part.supported(fields["y"])[0], True, fields, len(alike))
        in_draw = len(alike) * len(part.components) * cost(part, width_of(alike.fields), MAX_DRAWS)
        batches = np.array_split(np.arange(n_draws), min(n_draws, 1 + n_draws * in_draw // _NUMBERS_AT_ONCE))
        by_batch = [_posterior(part, scorer.take(draws).params, features) for draws in batches]
        found.append([np.concatenate(pieces) for pieces in zip(*by_batch, strict=True)])
    places = np.argsort(np.concatenate(members))
    return [np.concatenate(pieces, 2)[:, :, places] for pieces in zip(*found, strict=True)]


@traced
def _posterior(part: Part, params: Params, features: Tree) -> tuple[Tensor, ...]:
    return jax.vmap(lambda draw: part.each(lambda one: part.latents.posterior(part, one, features), draw))(params)
