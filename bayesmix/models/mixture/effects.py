"""The continuous latents of a part: a subject's random effects. They are integrated out, so it stays one row.

Features are made from `groups.padded` measurements [T B, ...]: the first visit of all B subjects, then the second.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp
from scipy.special import roots_hermitenorm

from bayesmix.data.groups import totals
from bayesmix.data.rows import SUBJECT, Rows, count_rows
from bayesmix.density.grid import GRID, GRID_STEP
from bayesmix.density.visits import sum_visits
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree
from bayesmix.text import listing

if TYPE_CHECKING:
    from bayesmix.models.mixture.part import Part

_NEWTON_STEPS = 6
_UNIDENTIFIED = 1e-10  # the least eigenvalue of the variances' information, scaled to a unit diagonal


@dataclass(frozen=True)
class Effects(ABC):
    """It takes the predictor's place in the steps toward the table, and gives a whole subject its density."""

    by_quadrature: ClassVar[bool]
    field: str  # of the random terms' design matrix
    nodes: int  # of the quadrature, if there is one

    @abstractmethod
    def features(self, part: "Part", y: Array, fields: Params, n_subjects: int) -> Tree:
        """What `log_density` reads of the measurements y [T B, 1], in NumPy, with subjects on the last axis."""

    @abstractmethod
    def require_identified(self, part: "Part", rows: Rows, groups: str) -> None:
        """Refuse subjects whose measurements can't tell the random effects from the noise."""

    def coefficients(self, part: "Part", params: Params) -> Tree:
        return *part.linear.coefficients(params), part.random.factor(params)

    def shift(self, part: "Part", params: Params, z: Tensor, scores: Tensor) -> Tensor:
        """What a subject with standard normal `scores` [..., Q] adds to eta, at rows z [..., Q + 1]."""
        effects = (part.random.factor(params) * scores[..., None, :]).sum(-1)
        return (z[..., :-1] @ part.random.basis * effects).sum(-1)

    def restrict(self, part: "Part", coefficients: Tree, pattern: Tensor | None) -> Tree:
        return coefficients

    @abstractmethod
    def log_density(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        """[B], for one component."""

    @abstractmethod
    def posterior(self, part: "Part", params: Params, features: Tree) -> tuple[Array, ...]:
        """Each subject's effects given its measurements, in one component."""

    def sample(self, part: "Part", key: Tensor, params: Params, fields: Params) -> Tensor:
        """True values [N, 1], with new effects for each subject."""
        subject_key, visit_key = jax.random.split(key)
        scores = jax.random.normal(subject_key, (count_rows(fields), part.random.size))[fields[SUBJECT]]
        eta = part.linear.eta(params, fields[part.field]) + self.shift(part, params, fields[self.field], scores)
        return part.linear.given(params, eta).sample(visit_key)[:, None].astype(float)


class NormalEffects(Effects):
    """A Gaussian response: a subject's n measurements are y ~ Normal(X coef, W L L' W' + sigma^2 I).

    The QR decomposition of the subject's [W, X, y] is a rotation that leaves the noise as it is, and confines the
    random effects to the first Q rows. Its triangle is a root of the cross-products, and has at most Q + P + 1 rows
    however large n is. With R its block for W, and (e, f) the rotated residuals over sigma, split after Q,

        -2 log p = n log(2 pi sigma^2) + log |M| + e' M^-1 e + f'f        M = I + R L L' R' / sigma^2
    """

    by_quadrature = False

    def _columns(self, part: "Part", y: Array, fields: Params) -> Array:
        """[N, Q + P + 1]: the whitened designs and the residual from the pooled fit, with zeros for a gap."""
        x = fields[part.field]
        whitened = x[:, :-1] @ part.linear.basis
        residual = y[:, 0] - x[:, -1] - whitened @ part.linear.pooled
        columns = np.column_stack([fields[self.field][:, :-1] @ part.random.basis, whitened, residual])
        return np.where(np.isnan(y), 0.0, columns)

    def features(self, part: "Part", y: Array, fields: Params, n_subjects: int) -> Tree:
        size, columns = part.random.size, self._columns(part, y, fields)
        columns = columns.reshape(-1, n_subjects, columns.shape[1]).swapaxes(0, 1)
        columns = np.pad(columns, [(0, 0), (0, max(0, size - columns.shape[1])), (0, 0)])
        triangles: Any = np.linalg.qr(columns, mode="r")
        triangle = triangles.transpose(1, 2, 0)
        # Only what lies on and above the diagonal.
        random = [triangle[row, row:size] for row in range(size)]
        fixed = [triangle[row, max(row, size) :] for row in range(len(triangle))]
        return random, fixed, (~np.isnan(y)).reshape(-1, n_subjects).sum(0).astype(float)

    def restrict(self, part: "Part", coefficients: Tree, pattern: Tensor | None) -> Tree:
        effects, noise, factor = coefficients
        sigma = part.linear.sigma(noise)
        return jnp.append(part.linear.pooled - effects, 1.0) / sigma, factor / sigma, 2 * jnp.log(sigma) + LOG_TWO_PI

    def log_density(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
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

    def posterior(self, part: "Part", params: Params, features: Tree) -> tuple[Tensor, ...]:
        """The mean [B, Q] and a root of the covariance [B, Q, Q].

        The scores have precision I + A'A and mean (I + A'A)^-1 A'e, with A = R L / sigma.
        """
        (random, fixed, _), identity = features, np.eye(part.random.size)
        to_residual, factor, _ = part.restrict(part.coefficients(params), None)
        residuals = jnp.stack([to_residual @ row for row in fixed[: len(random)]], -1)
        loadings = jnp.stack([row.T @ factor[-len(row) :] for row in random], -2)
        precision_root = jnp.linalg.cholesky(identity + loadings.mT @ loadings)
        inverse = solve_triangular(precision_root, jnp.broadcast_to(identity, loadings.shape), lower=True)
        root = part.random.factor(params) @ inverse.mT
        return (root @ inverse @ loadings.mT @ residuals[..., None])[..., 0], root

    def require_identified(self, part: "Part", rows: Rows, groups: str) -> None:
        """A subject's covariance is linear in the variances, so they are identified if that map has full rank."""
        if "random_sd" in part.linear.held:
            return
        fields, size = rows.fields, part.random.size
        y = np.where(rows.weight[fields[SUBJECT], None] > 0, part.supported(fields["y"])[0], np.nan)
        whitened = self._columns(part, y, fields)[:, :size]
        products = np.stack([totals(whitened * column[:, None], fields) for column in whitened.T], 1)
        if part.random.diagonal:
            terms = (part.random.root / np.linalg.norm(part.random.root, axis=0)).T
            directions = terms[:, :, None] * terms[:, None, :]
        else:
            first, second = (np.eye(size)[places] for places in np.tril_indices(size))
            directions = first[:, :, None] * second[:, None, :] + second[:, :, None] * first[:, None, :]
        fourth = np.tensordot(products, products, (0, 0))
        information = np.einsum("aij,bkl,jkli->ab", directions, directions, fourth, optimize=True)
        if part.linear.held.keys().isdisjoint(["sigma", "precision"]):
            with_noise = (directions * products.sum(0)).sum((1, 2))
            information = np.block([[information, with_noise[:, None]], [with_noise, (~np.isnan(y)).sum()]])
        scale = np.sqrt(np.diag(information))
        if not scale.all() or np.linalg.eigvalsh(information / scale / scale[:, None])[0] < _UNIDENTIFIED:
            raise DataError(
                f"The rows of each subject in {groups!r} are too few, or too alike, to tell the random effects of "
                f"{listing(part.random.terms)} from each other and from the noise. Use fewer random terms, and only "
                "ones that vary within subjects."
            )


class RandomIntercept(Effects):
    """Any log-concave response with a random intercept b ~ Normal(0, sd), by adaptive Gauss-Hermite quadrature.

        p(y) = integral of Normal(b; 0, sd) prod_t p(y_t | eta_t + b) db

    The nodes are centred on each subject's mode, and scaled by the curvature there (Liu and Pierce 1994).
    """

    by_quadrature = True

    def features(self, part: "Part", y: Array, fields: Params, n_subjects: int) -> Tree:
        """The designs [P, T, B], offsets and linked responses [T, B], the responses, and which are observed."""
        whitened, offset, cells, seen, *log_base = part.linear.design_features(y, fields[part.field], True)
        by_visit = whitened, offset, part.linear.linked(cells), part.observation.responses(part.linear, y, fields), seen
        constant = (sum(log_base, 0.0) * seen).reshape(-1, n_subjects).sum(0)
        n_visits = len(y) // n_subjects
        return *jax.tree.map(lambda own: own.reshape(*own.shape[:-1], n_visits, n_subjects), by_visit), constant

    def mode(self, part: "Part", kernel: Tree, features: Tree) -> tuple[Tensor, Tensor]:
        """Each subject's most probable intercept [B], and the sd of the normal density with the same curvature."""
        (effects, noise, factor), (whitened, offset, linked, y, seen, _) = kernel, features
        eta, prior_precision = jnp.tensordot(effects, whitened, 1) + offset, factor[0, 0] ** -2
        weight = seen * part.observation.slopes(part.linear, noise, linked, y)[1]
        mode = sum_visits(weight * (linked - eta), 0) / (sum_visits(weight, 0) + prior_precision)
        for _ in range(_NEWTON_STEPS):
            slope, curvature = (
                sum_visits(jnp.where(seen, own, 0.0), 0)
                for own in part.observation.slopes(part.linear, noise, eta + mode, y)
            )
            step = (slope - mode * prior_precision) / (curvature + prior_precision)
            # With a log or logit link the third derivative is at most the second, so this step can't overshoot.
            mode += step if part.linear.domain.continuous else jnp.sign(step) * jnp.log1p(jnp.abs(step))
        return mode, (curvature + prior_precision) ** -0.5

    def log_integrand(self, part: "Part", kernel: Tree, features: Tree, intercepts: Tensor) -> Tensor:
        """log p(y, b) at some intercepts [any, B]."""
        (effects, noise, factor), (whitened, offset, _, y, seen, constant) = kernel, features
        eta, sd = jnp.tensordot(effects, whitened, 1) + offset + intercepts[:, None], factor[0, 0]
        log_prior = -((intercepts / sd) ** 2 + LOG_TWO_PI) / 2 - jnp.log(sd)
        return (
            sum_visits(jnp.where(seen, part.observation.log_response(part.linear, noise, eta, y), 0.0), 1)
            + log_prior
            + constant
        )

    def log_density(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        (nodes, weights), (mode, width) = roots_hermitenorm(self.nodes), self.mode(part, kernel, features)
        terms = self.log_integrand(part, kernel, features, mode + width * nodes[:, None])
        return logsumexp(terms + (np.log(weights) + nodes**2 / 2)[:, None], 0) + jnp.log(width)

    def posterior(self, part: "Part", params: Params, features: Tree) -> tuple[Tensor, ...]:
        """The mode and its width [B], log p(y, b) db at each point of GRID [B, G], and log p(y) by quadrature [B]."""
        kernel = part.restrict(part.coefficients(params), None)
        mode, width = self.mode(part, kernel, features)
        heights = self.log_integrand(part, kernel, features, mode + width * np.sinh(GRID)[:, None])
        log_mass = heights + jnp.log(width) + np.log(GRID_STEP * np.cosh(GRID))[:, None]
        return mode, width, log_mass.T, self.log_density(part, kernel, features)

    def require_identified(self, part: "Part", rows: Rows, groups: str) -> None:
        """Poisson and binomial counts have no variance of their own to fit, so one measurement each is enough."""
        visits = totals(~np.isnan(part.cells(rows.fields["y"])), rows.fields)[rows.weight > 0].max()
        if visits == 1 and (part.linear.noise_names or getattr(part.linear, "trials", None) == 1):
            raise DataError(
                f"Every subject in {groups!r} has one measurement, which can't tell a random intercept from the "
                "noise. Drop the random term, or check the column."
            )


def random_field(prefix: str) -> str:
    return f"{prefix}random_design"
