"""The posterior of each subject's random effects given its measurements, in every draw and component.

It is normal for a Gaussian response. A random intercept of any other is held on a grid around its mode.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy.special import softmax

from bayesmix.analysis.relabel import permute
from bayesmix.analysis.scoring import Scorer
from bayesmix.backends import traced
from bayesmix.data.groups import measurements
from bayesmix.data.rows import Rows
from bayesmix.models.mixture.random_effects import InterceptPart, NormalEffectsPart, RandomEffectsPart
from bayesmix.result.responses import MAX_DRAWS, Curve, Normal, Points, Pooled
from bayesmix.runtime.numerics import Array, Params, Tree

# A posterior may be far wider on one side than at its mode, so the grid's steps grow outward, to 15 sds.
_GRID, _STEP = np.linspace(-3.4, 3.4, 49, retstep=True)
_GOLDEN = (np.sqrt(5) - 1) / 2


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
        return type(self)(*(own[:, subjects] for own in self))

    def _points(self) -> tuple[Array, Array]:
        """Their values and masses [G, S, B]."""
        return self.mode + self.width * np.sinh(_GRID)[:, None, None], np.moveaxis(self.mass, -1, 0)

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
        return self.mode + self.width * np.sinh(_GRID[0] + _STEP * (steps - 0.5))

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


def cost(part: RandomEffectsPart, n_visits: int, n_draws: int) -> int:
    """About how many numbers the effects take for each draw, component and subject."""
    gridded = isinstance(part, InterceptPart)
    return len(_GRID) * max(n_visits, MAX_DRAWS // n_draws) if gridded else part.random.size**2


def posterior(part: RandomEffectsPart, scorer: Scorer, subjects: Rows) -> dict[int, Effects]:
    """The effects of these subjects in each of the part's components, under at most MAX_DRAWS relabelled draws."""
    features = features_of(part, subjects)
    if isinstance(part, NormalEffectsPart):
        kind: Any = NormalEffects
        arrays = _normal(part, scorer.params, features)
    else:
        mode, width, log_mass, _ = _on_grid(part, scorer.params, features)
        kind, arrays = GriddedIntercept, (mode, width, softmax(log_mass, -1))
    arrays = [permute(own, scorer.permutation, 0, part.components) for own in arrays]
    return {k: kind(*(own[:, place] for own in arrays)) for place, k in enumerate(part.components)}


def quadrature_error(part: InterceptPart, scorer: Scorer, subjects: Rows) -> Array:
    """[S, components, B]: the log density by the part's quadrature, less that on the far finer grid."""
    _, _, log_mass, log_density = _on_grid(part, scorer.params, features_of(part, subjects))
    return permute(log_density - np.logaddexp.reduce(log_mass, -1), scorer.permutation, 0, part.components)


def features_of(part: RandomEffectsPart, subjects: Rows) -> Tree:
    fields = measurements(subjects.fields)
    return part.subject_features(part.supported(fields["y"])[0], fields, len(subjects))


@traced
def _normal(part: NormalEffectsPart, params: Params, features: Tree) -> tuple[Array, Array]:
    """The scores v have precision I + A'A and mean (I + A'A)^-1 A'e, with A = R L / sigma. See the part."""
    (random, fixed, _), identity = features, np.eye(part.random.size)

    def one(own: Params) -> tuple[Array, Array]:
        to_residual, factor, _ = part.restrict(part.coefficients(own), None)
        residuals = jnp.stack([to_residual @ row for row in fixed[: len(random)]], -1)
        loadings = jnp.stack([row.T @ factor[-len(row) :] for row in random], -2)
        precision_root = jnp.linalg.cholesky(identity + loadings.mT @ loadings)
        inverse = solve_triangular(precision_root, jnp.broadcast_to(identity, loadings.shape), lower=True)
        root = part.random.factor(own) @ inverse.mT
        return (root @ inverse @ loadings.mT @ residuals[..., None])[..., 0], root

    return jax.vmap(lambda draw: part.each(one, draw))(params)


@traced
def _on_grid(part: InterceptPart, params: Params, features: Tree) -> tuple[Array, ...]:
    """The mode, its width, log p(y, b) db at each point of the grid, and the part's own log p(y)."""

    def one(own: Params) -> tuple[Array, ...]:
        kernel = part.restrict(part.coefficients(own), None)
        mode, width = part.mode(kernel, features)
        heights = part.log_integrand(kernel, features, mode + width * np.sinh(_GRID)[:, None])
        log_mass = heights + jnp.log(width) + np.log(_STEP * np.cosh(_GRID))[:, None]
        return mode, width, log_mass.T, part.log_density(kernel, features)

    return jax.vmap(lambda draw: part.each(one, draw))(params)
