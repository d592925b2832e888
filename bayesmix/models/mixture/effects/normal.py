"""Random effects of a Gaussian response with one variance, which are integrated out exactly."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from bayesmix.models.mixture.effects.base import Effects
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree

if TYPE_CHECKING:
    from bayesmix.models.mixture.part import Part


class NormalEffects(Effects):
    """A subject's n measurements are y ~ Normal(X coef, W L L' W' + sigma^2 I).

    The QR decomposition of the subject's [W, X, y] is a rotation that leaves the noise as it is, and confines the
    random effects to the first Q rows. Its triangle is a root of the cross-products, and has at most Q + P + 1 rows
    however large n is. With R its block for W, and (e, f) the rotated residuals over sigma, split after Q,

        -2 log p = n log(2 pi sigma^2) + log |M| + e' M^-1 e + f'f        M = I + R L L' R' / sigma^2
    """

    def _columns(self, part: "Part", y: Array, fields: Params) -> Array:
        """[N, Q + P + 1]: the whitened designs and the residual from the pooled fit, with zeros for a gap."""
        x = fields[part.field]
        whitened = x[:, :-1] @ part.linear.basis
        residual = y[:, 0] - x[:, -1] - whitened @ part.linear.pooled
        return np.where(np.isnan(y), 0.0, np.column_stack([self.whitened(part, y, fields), whitened, residual]))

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
