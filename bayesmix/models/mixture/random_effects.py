"""Regressions whose subjects have effects of their own. Those are integrated out, so a subject stays one row.

Measurements come as [T B, ...]: the first visit of all B subjects, then the second, and so on.
"""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from scipy.special import roots_hermitenorm

from bayesmix.data.groups import measurements
from bayesmix.data.rows import Rows
from bayesmix.errors import DataError, listing
from bayesmix.families.regression.random_effects import RandomEffects
from bayesmix.families.regression.responses import GaussianLinear
from bayesmix.models.mixture.regression import RegressionPart, random_field
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tree

_NEWTON_STEPS = 6
_UNIDENTIFIED = 1e-10  # the least eigenvalue of the variances' information, scaled to a unit diagonal


class RandomEffectsPart(RegressionPart, ABC):
    """Its `log_density` is that of a whole subject."""

    nodes: int  # of the quadrature, if there is one

    @property
    def random(self) -> RandomEffects:
        assert self.family.random is not None
        return self.family.random

    @property
    def random_field(self) -> str:
        return random_field(self.prefix)

    @abstractmethod
    def subject_features(self, y: Array, fields: Params, n_subjects: int) -> Tree:
        """What `log_density` reads of the measurements y [T B, 1], in NumPy, with subjects on the last axis."""

    @abstractmethod
    def require_identified(self, rows: Rows, groups: str) -> None:
        """Refuse subjects whose measurements can't tell the random effects from the noise."""

    def coefficients(self, own: Params) -> Tree:
        return *self.family.coefficients(own), self.random.factor(own)

    def shift(self, own: Params, z: Array, scores: Array) -> Array:
        """What a subject with standard normal `scores` [..., Q] adds to eta, at rows z [..., Q + 1]."""
        effects = (self.random.factor(own) * scores[..., None, :]).sum(-1)
        return (z[..., :-1] @ self.random.basis * effects).sum(-1)

    def sample(self, key: Array, params: Params, fields: Params, n_visits: int = 1) -> Array:
        (subject_key, visit_key), x = jax.random.split(key), fields[self.field]
        scores = jnp.tile(jax.random.normal(subject_key, (len(x) // n_visits, self.random.size)), (n_visits, 1))

        def draw(own: Params) -> Array:
            eta = self.family.eta(own, x) + self.shift(own, fields[self.random_field], scores)
            return self.family.given(own, eta).sample(visit_key)

        return self.each(draw, params)[..., None].astype(float)


class NormalEffectsPart(RandomEffectsPart):
    """A Gaussian response: a subject's n measurements are y ~ Normal(X coef, W L L' W' + sigma^2 I).

    The QR decomposition of the subject's [W, X, y] is a rotation that leaves the noise as it is, and confines the
    random effects to the first Q rows. Its triangle is a root of the cross-products, and has at most Q + P + 1 rows
    however large n is. With R its block for W, and (e, f) the rotated residuals over sigma, split after Q,

        -2 log p = n log(2 pi sigma^2) + log |M| + e' M^-1 e + f'f        M = I + R L L' R' / sigma^2
    """

    family: GaussianLinear

    def _columns(self, y: Array, fields: Params, n_subjects: int) -> Array:
        """[B, T, Q + P + 1]: the whitened designs and the residual from the pooled fit, with zeros for a gap."""
        x = fields[self.field]
        whitened = x[:, :-1] @ self.family.basis
        residual = y[:, 0] - x[:, -1] - whitened @ self.family.pooled
        columns = np.column_stack([fields[self.random_field][:, :-1] @ self.random.basis, whitened, residual])
        return np.where(np.isnan(y), 0.0, columns).reshape(-1, n_subjects, columns.shape[1]).swapaxes(0, 1)

    def subject_features(self, y: Array, fields: Params, n_subjects: int) -> Tree:
        size, columns = self.random.size, self._columns(y, fields, n_subjects)
        columns = np.pad(columns, [(0, 0), (0, max(0, size - columns.shape[1])), (0, 0)])
        triangles: Array = np.linalg.qr(columns, mode="r")
        triangle = triangles.transpose(1, 2, 0)
        # Only what lies on and above the diagonal.
        random = [triangle[row, row:size] for row in range(size)]
        fixed = [triangle[row, max(row, size) :] for row in range(len(triangle))]
        return random, fixed, (~np.isnan(y)).reshape(-1, n_subjects).sum(0).astype(float)

    def restrict(self, coefficients: Tree, pattern: Array | None) -> Tree:
        effects, noise, factor = coefficients
        sigma = self.family.sigma(noise)
        return jnp.append(self.family.pooled - effects, 1.0) / sigma, factor / sigma, 2 * jnp.log(sigma) + LOG_TWO_PI

    def log_density(self, kernel: Tree, features: Tree) -> Array:
        (to_residual, factor, log_variance), (random, fixed, count) = kernel, features
        residuals = [to_residual[-len(row) :] @ row for row in fixed]
        loadings = [factor[-len(row) :].T @ row for row in random]
        # Gaussian elimination of M, an entry [B] at a time, since a batch of tiny factorisations is slow.
        size, determinant = len(random), jnp.ones(())
        lower = [[(loadings[i] * loadings[j]).sum(0) + float(i == j) for j in range(i + 1)] for i in range(size)]
        squares = sum(residual**2 for residual in residuals[size:])
        for j in range(size):
            determinant, inverse = determinant * lower[j][j], 1 / lower[j][j]
            squares += residuals[j] ** 2 * inverse
            for i in range(j + 1, size):
                multiple = lower[i][j] * inverse
                residuals[i] -= multiple * residuals[j]
                for k in range(j + 1, i + 1):
                    lower[i][k] -= multiple * lower[k][j]
        return -(count * log_variance + jnp.log(determinant) + squares) / 2

    def require_identified(self, rows: Rows, groups: str) -> None:
        """A subject's covariance is linear in the variances, so they are identified if that map has full rank."""
        if "random_sd" in self.family.held:
            return
        fields, size = measurements(rows.fields), self.random.size
        y = np.where(np.resize(rows.weight, len(fields["y"]))[:, None] > 0, self.supported(fields["y"])[0], np.nan)
        whitened = self._columns(y, fields, len(rows))[..., :size]
        products = whitened.mT @ whitened
        if self.random.diagonal:
            terms = (self.random.root / np.linalg.norm(self.random.root, axis=0)).T
            directions = terms[:, :, None] * terms[:, None, :]
        else:
            first, second = (np.eye(size)[places] for places in np.tril_indices(size))
            directions = first[:, :, None] * second[:, None, :] + second[:, :, None] * first[:, None, :]
        fourth = np.tensordot(products, products, (0, 0))
        information = np.einsum("aij,bkl,jkli->ab", directions, directions, fourth, optimize=True)
        if self.family.held.keys().isdisjoint(["sigma", "precision"]):
            with_noise = (directions * products.sum(0)).sum((1, 2))
            information = np.block([[information, with_noise[:, None]], [with_noise, (~np.isnan(y)).sum()]])
        scale = np.sqrt(np.diag(information))
        if not scale.all() or np.linalg.eigvalsh(information / scale / scale[:, None])[0] < _UNIDENTIFIED:
            raise DataError(
                f"The rows of each subject in {groups!r} are too few, or too alike, to tell the random effects of "
                f"{listing(self.random.terms)} from each other and from the noise. Use fewer random terms, and only "
                "ones that vary within subjects."
            )


class InterceptPart(RandomEffectsPart):
    """Any log-concave response with a random intercept b ~ Normal(0, sd), by adaptive Gauss-Hermite quadrature.

        p(y) = integral of Normal(b; 0, sd) prod_t p(y_t | eta_t + b) db

    The nodes are centred on each subject's mode, and scaled by the curvature there (Liu and Pierce 1994).
    """

    def subject_features(self, y: Array, fields: Params, n_subjects: int) -> Tree:
        """The designs [P, T, B], offsets and linked responses [T, B], the responses, and which are observed."""
        whitened, offset, cells, seen, *log_base = self.family.design_features(y, fields[self.field], True)
        by_visit = whitened, offset, self.family.linked(cells), self.responses(y, fields), seen
        constant = (sum(log_base, 0.0) * seen).reshape(-1, n_subjects).sum(0)
        n_visits = len(y) // n_subjects
        return *jax.tree.map(lambda own: own.reshape(*own.shape[:-1], n_visits, n_subjects), by_visit), constant

    def responses(self, y: Array, fields: Params) -> Tree:
        """What `log_response` and `slopes` read of the responses y [N, 1]."""
        return np.nan_to_num(y[:, 0])

    def log_response(self, noise: Params, eta: Array, y: Tree) -> Array:
        return self.family.log_response(noise, eta, y)

    def slopes(self, noise: Params, eta: Array, y: Tree) -> tuple[Array, Array]:
        return self.family.slopes(noise, eta, y)

    def mode(self, kernel: Tree, features: Tree) -> tuple[Array, Array]:
        """Each subject's most probable intercept [B], and the sd of the normal density with the same curvature."""
        (effects, noise, factor), (whitened, offset, linked, y, seen, _) = kernel, features
        eta, prior_precision = jnp.tensordot(effects, whitened, 1) + offset, factor[0, 0] ** -2
        weight = seen * self.slopes(noise, linked, y)[1]
        mode = (weight * (linked - eta)).sum(0) / (weight.sum(0) + prior_precision)
        for _ in range(_NEWTON_STEPS):
            slope, curvature = (jnp.where(seen, own, 0.0).sum(0) for own in self.slopes(noise, eta + mode, y))
            step = (slope - mode * prior_precision) / (curvature + prior_precision)
            # With a log or logit link the third derivative is at most the second, so this step can't overshoot.
            mode += step if self.family.domain.continuous else jnp.sign(step) * jnp.log1p(jnp.abs(step))
        return mode, (curvature + prior_precision) ** -0.5

    def log_integrand(self, kernel: Tree, features: Tree, intercepts: Array) -> Array:
        """log p(y, b) at some intercepts [any, B]."""
        (effects, noise, factor), (whitened, offset, _, y, seen, constant) = kernel, features
        eta, sd = jnp.tensordot(effects, whitened, 1) + offset + intercepts[:, None], factor[0, 0]
        log_prior = -((intercepts / sd) ** 2 + LOG_TWO_PI) / 2 - jnp.log(sd)
        return jnp.where(seen, self.log_response(noise, eta, y), 0.0).sum(1) + log_prior + constant

    def log_density(self, kernel: Tree, features: Tree) -> Array:
        (nodes, weights), (mode, width) = roots_hermitenorm(self.nodes), self.mode(kernel, features)
        terms = self.log_integrand(kernel, features, mode + width * nodes[:, None])
        return logsumexp(terms + (np.log(weights) + nodes**2 / 2)[:, None], 0) + jnp.log(width)

    def require_identified(self, rows: Rows, groups: str) -> None:
        """Poisson and binomial counts have no variance of their own to fit, so one measurement each is enough."""
        visits = (~np.isnan(self.cells(rows.fields["y"])[rows.weight > 0])).sum(1).max()
        if visits == 1 and (self.family.noise_names or getattr(self.family, "trials", None) == 1):
            raise DataError(
                f"Every subject in {groups!r} has one measurement, which can't tell a random intercept from the "
                "noise. Drop the random term, or check the column."
            )
