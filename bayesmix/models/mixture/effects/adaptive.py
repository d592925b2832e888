"""Random effects that are integrated out around each subject's own mode (Liu and Pierce 1994).

    p(y) = integral of Normal(v; 0, I) prod_t p(y_t | eta_t + a_t' v) dv        a_t = L' w_t

Matrices are worked an entry [B] at a time, since a batch of tiny factorisations is slow.
"""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from bayesmix.density.grid import fine_grid, gauss_hermite
from bayesmix.density.visits import sum_visits
from bayesmix.models.mixture.effects.base import Effects
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree

if TYPE_CHECKING:
    from bayesmix.models.mixture.part import Part


class Visits(NamedTuple):
    """The features. Each is [..., T, B], but for the subject's `constant` [B]."""

    design: Tensor
    offset: Tensor
    random: Tensor
    linked: Tensor
    responses: Any
    seen: Tensor
    waves: Tensor | None
    constant: Tensor


class Integrand(NamedTuple):
    """One component's, near its mode: v = mode + root' x is about standard normal in x."""

    eta: Tensor  # [T, B], without the effects
    loadings: Tensor  # a [Q, T, B]
    noise: Params
    mode: Tensor  # [Q, B]
    root: Tensor  # [Q, Q, B], lower triangular


class ByQuadrature(Effects):
    """Any log-concave response, by adaptive Gauss-Hermite quadrature. The Q effects share the `nodes` among them."""

    by_quadrature = True
    newton_steps: ClassVar[int] = 6

    def features(self, part: "Part", y: Array, fields: Params, n_subjects: int) -> Tree:
        design, offset, cells, seen, *log_base = part.linear.design_features(y, fields[part.field], True)
        waves, responses = part.formula.waves(fields), part.observation.responses(part.linear, y, fields)
        by_visit = design, offset, self.whitened(part, y, fields).T, part.linear.linked(cells), responses, seen
        shaped = jax.tree.map(
            lambda own: own.reshape(*own.shape[:-1], len(y) // n_subjects, n_subjects),
            (*by_visit, None if waves is None else waves.T),
        )
        return Visits._make([*shaped, (sum(log_base, 0.0) * seen).reshape(-1, n_subjects).sum(0)])

    def _integrand(self, part: "Part", kernel: Tree, visits: Visits) -> Integrand:
        """By Newton's method, from the fit of a normal response to the linked values."""
        effects, noise, factor = kernel
        eta, loadings = (
            jnp.tensordot(effects, visits.design, 1) + visits.offset,
            jnp.tensordot(factor.T, visits.random, 1),
        )
        noise = part.linear.in_waves(noise, None if visits.waves is None else jnp.moveaxis(visits.waves, 0, -1))

        def slopes(at: Tensor) -> list[Tensor]:
            found = part.observation.slopes(part.linear, noise, at, visits.responses)
            return [jnp.where(visits.seen, own, 0.0) for own in found]

        def newton(slope: Tensor, curvature: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
            information = sum_visits(loadings[:, None] * loadings * curvature, 2)
            root = _inverse_root(information + np.eye(len(factor))[..., None])
            whitened = (root * (sum_visits(loadings * slope, 1) - scores)).sum(1)
            return (root * whitened[:, None]).sum(0), root

        weight = slopes(visits.linked)[1]
        mode, root = newton(weight * (visits.linked - eta), weight, 0.0)
        for _ in range(self.newton_steps):
            slope, curvature = slopes(eta + _along(loadings, mode))
            step, root = newton(slope, curvature, mode)
            mode += step if part.linear.domain.continuous else step * _damping(_along(loadings, step))
        return Integrand(eta, loadings, noise, mode, root)

    def _log_masses(self, part: "Part", own: Integrand, visits: Visits, points: Array, log_weights: Array) -> Tensor:
        """[G, B]: the share of p(y) at each of a grid's points [G, Q]."""
        scores = own.mode + jnp.tensordot(points, own.root, 1)
        directions = (own.root[:, :, None] * own.loadings).sum(1)
        eta = own.eta + _along(own.loadings, own.mode) + jnp.tensordot(points, directions, 1)
        cells = jnp.where(
            visits.seen, part.observation.log_response(part.linear, own.noise, eta, visits.responses), 0.0
        )
        log_volume = sum(jnp.log(row[place]) - LOG_TWO_PI / 2 for place, row in enumerate(own.root))
        return sum_visits(cells, 1) - (scores**2).sum(1) / 2 + log_weights[:, None] + (log_volume + visits.constant)

    def _log_integral(self, part: "Part", own: Integrand, visits: Visits) -> Tensor:
        grid = gauss_hermite(max(self.nodes // part.random.size, 1), part.random.size)
        return logsumexp(self._log_masses(part, own, visits, *grid), 0)

    def log_density(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        return self._log_integral(part, self._integrand(part, kernel, features), features)

    def posterior(self, part: "Part", params: Params, features: Tree) -> tuple[Tensor, ...]:
        """With a quadrature, also the log mass at each point of the fine grid [B, G], and log p(y) by the nodes [B]."""
        own, factor = self._integrand(part, part.coefficients(params), features), part.random.factor(params)
        normal = own.mode.T @ factor.T, factor @ own.root.T
        if not self.by_quadrature:
            return normal
        log_masses = self._log_masses(part, own, features, *fine_grid(part.random.size))
        return *normal, log_masses.T, self._log_integral(part, own, features)


class UnequalNoise(ByQuadrature):
    """A Gaussian response with a variance for each wave. The integrand is normal, so one node at its mode is exact."""

    by_quadrature = False
    newton_steps = 0


def _along(loadings: Tensor, scores: Tensor) -> Tensor:
    """What scores [Q, B] add to eta [T, B]."""
    return (loadings * scores[:, None]).sum(0)


def _inverse_root(precision: Tensor) -> Tensor:
    """Lower triangular R [Q, Q, B] with R'R the inverse of `precision`, by the Gram-Schmidt process."""
    rows: list[Tensor] = []
    for unit, own in zip(np.eye(len(precision)), precision, strict=True):
        row = unit[:, None] - sum((earlier * own).sum(0) * earlier for earlier in rows)
        rows.append(row * (row * own).sum(0) ** -0.5)
    return jnp.stack(rows)


def _damping(change: Tensor) -> Tensor:
    """The share [B] to take of a step that would change eta so [T, B].

    With a log or logit link the third derivative is at most the second, so a step cut to log(1 + size) can't overshoot.
    """
    size = jnp.sqrt((sum_visits(change**4, 0) + 1e-36) / (sum_visits(change**2, 0) + 1e-18))
    return jnp.log1p(size) / size
