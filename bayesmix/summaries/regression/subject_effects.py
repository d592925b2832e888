"""The posterior of each subject's random effects given its measurements, in every draw and component.

It is normal for a Gaussian response. A random intercept of any other is held on a grid around its mode.
"""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy.special import softmax

from bayesmix.backends import traced
from bayesmix.data.groups import by_width, padded, width_of
from bayesmix.data.rows import Rows
from bayesmix.density.grid import GRID, GRID_STEP
from bayesmix.density.relabel import permute
from bayesmix.engines.scoring import Scorer
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.summaries.regression.responses import MAX_DRAWS, Curve, Normal, Points, Pooled

_GOLDEN = (np.sqrt(5) - 1) / 2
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

    def applied(self, curve: Curve, w: Array) -> "SubjectCurve":
        mean, sd = self.moments(w)
        mean = curve.eta + mean
        return SubjectCurve(mean, Normal(mean, np.hypot(curve.noise["sigma"], sd)), Normal(mean, sd), curve.whole)


class GriddedIntercept(NamedTuple):
    """One component's: the mode and the sd there [S, B], and the mass [S, B, G] of each point of the grid."""

    mode: Array
    width: Array
    mass: Array

    def take(self, subjects: Array) -> Self:
        return type(self)(*(array[:, subjects] for array in self))

    def _points(self) -> tuple[Array, Array]:
        """Their values and masses [G, S, B]."""
        return self.mode + self.width * np.sinh(GRID)[:, None, None], np.moveaxis(self.mass, -1, 0)

    def moments(self, w: Array) -> tuple[Array, Array]:
        values, mass = self._points()
        mean = (values * mass).sum(0)
        return mean, np.sqrt(((values - mean) ** 2 * mass).sum(0))

    def _spread(self) -> Array:
        """[R, S, B]: quantiles at levels that fill (0, 1) evenly over all draws, and so stand for the posterior."""
        n_draws = len(self.mode)
        count = -(-MAX_DRAWS // n_draws) * n_draws
        levels = ((np.argsort(np.argsort(np.arange(count) * _GOLDEN % 1)) + 0.5) / count).reshape(-1, n_draws, 1, 1)
        # Each point's mass is spread evenly over its step of the grid.
        below = np.cumsum(self.mass, -1) - self.mass
        steps = np.clip((levels - below) / np.maximum(self.mass, 1e-300), 0, 1).sum(-1)
        return self.mode + self.width * np.sinh(GRID[0] + GRID_STEP * (steps - 0.5))

    def distribution(self, w: Array) -> Any:
        return Pooled(Points(self._spread()))

    def applied(self, curve: Curve, w: Array) -> "SubjectCurve":
        (values, mass), spread = self._points(), curve._replace(eta=curve.eta + self._spread())
        mean = (mass * curve._replace(eta=curve.eta + values).means()).sum(0)
        return SubjectCurve(mean, Pooled(spread.distribution()), Pooled(Points(spread.means())), curve.whole)


Effects = NormalEffects | GriddedIntercept


class SubjectCurve(NamedTuple):
    """One component's regression at some rows, with their subjects' effects integrated out."""

    mean: Array  # [S, B]
    of_values: Any
    of_means: Any  # the distribution of the subject's own mean
    whole: bool

    def means(self) -> Array:
        return self.mean

    def distribution(self) -> Any:
        return self.of_values


def cost(part: Part, n_visits: int, n_draws: int) -> int:
    """About how many numbers the effects take for each draw, component and subject."""
    return len(GRID) * max(n_visits, MAX_DRAWS // n_draws) if part.by_quadrature else part.random.size**2


def posterior(part: Part, scorer: Scorer, subjects: Rows) -> dict[int, Effects]:
    """The effects of these subjects in each of the part's components, under at most MAX_DRAWS relabelled draws."""
    if not part.by_quadrature:
        kind: Any = NormalEffects
        arrays = _of_subjects(part, scorer, subjects)
    else:
        mode, width, log_mass, _ = _of_subjects(part, scorer, subjects)
        kind, arrays = GriddedIntercept, (mode, width, softmax(log_mass, -1))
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
