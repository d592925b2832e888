"""Coordinates in which a posterior is near standard normal, learnt from its curvature, or its draws and gradients."""

from collections.abc import Callable

import numpy as np

from bayesmix.backends.base import Preconditioner
from bayesmix.runtime.numerics import Array

_PRIOR_DRAWS = 5
_RANK, _LOW_RANK_SHRINKAGE = 64, 0.05
_BLOCK, _KRYLOV_STEPS, _MAX_ROUNDS = 32, 8, 4
_MISFIT = 3.0  # the factor by which a direction's curvature must differ from 1, to earn a place in the metric
_JITTER = 1e-9
_DIFFERENCE, _REACH = 1e-3, 3.0  # in sds

Evaluate = Callable[[Array], tuple[Array, Array]]  # from points [n, P] to the log density [n] and its gradient


def with_low_rank(diagonal: Preconditioner, evaluate: Evaluate, rng: np.random.Generator) -> Preconditioner:
    """A diagonal scale, with a factor for the few directions whose curvature at the centre it fits worst.

    They are the ends of the Hessian's spectrum, which block Krylov iteration finds from differences of the gradient. A
    round finds a block of them at most, so rounds go on while they find many.
    """
    size, n_poor = len(diagonal.centre), [0]
    basis, products = np.zeros((2, 0, size))
    while len(n_poor) == 1 or (len(n_poor) <= _MAX_ROUNDS and n_poor[-1] - n_poor[-2] >= _BLOCK):
        block = rng.normal(size=(_BLOCK, size))
        for _ in range(min(_KRYLOV_STEPS, (size - len(basis)) // _BLOCK)):
            block = block + _JITTER * np.abs(block).max() * rng.normal(size=block.shape)  # or it may lie in the basis
            for _ in range(2):  # once leaves too much of the basis in a block that it nearly spans
                block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T
            below, above = np.split(evaluate(diagonal.position(_DIFFERENCE * np.vstack([-block, block])))[1], 2)
            basis, block = np.vstack([basis, block]), diagonal.pull(below - above) / (2 * _DIFFERENCE)
            products = np.vstack([products, block])
            if not np.isfinite(block).all():
                return diagonal
        values, vectors = np.linalg.eigh((basis @ products.T + products @ basis.T) / 2)
        values = np.maximum(np.abs(values), 1e-8)
        n_poor.append(int((np.abs(np.log(values)) > np.log(_MISFIT)).sum()))
    worst = np.argsort(-np.abs(np.log(values)))[: min(n_poor[-1], _MAX_ROUNDS * _BLOCK)]
    found = diagonal._replace(directions=vectors[:, worst].T @ basis, stretch=values[worst] ** -0.5)
    return _unbent(found, evaluate) if len(worst) else diagonal


def _unbent(preconditioner: Preconditioner, evaluate: Evaluate) -> Preconditioner:
    """A direction that is flat only as the tangent of a ring, such as a rotation of factors, gets the ring's width.

    A chain that goes round finds that direction across the ring. It shows in a fall of the density far beyond a
    normal's, and the mean of the gradients on both sides points across.
    """
    _, scale, directions, stretch = preconditioner
    assert directions is not None and stretch is not None
    heights, gradients = evaluate(preconditioner.position(_REACH * np.vstack([directions, -directions, 0 * scale])))
    fall = heights[-1] - heights[:-1].reshape(2, -1).mean(0)
    across = preconditioner.pull(gradients[:-1].reshape(2, *directions.shape).mean(0) - gradients[-1])
    with np.errstate(all="ignore"):
        width = np.linalg.norm(preconditioner.stretched(across), axis=1) / np.linalg.norm(across, axis=1)
    bent = ~(fall < _MISFIT * _REACH**2 / 2)
    return preconditioner._replace(stretch=np.where(bent, np.minimum(stretch, np.nan_to_num(width, nan=1.0)), stretch))


def refit(preconditioner: Preconditioner, x: Array, gradient: Array) -> Preconditioner:
    """The coordinates in which draws and gradients have the same covariance (Seyboldt, Carlson and Carpenter).

    The draws x [n, P] and their gradients are in the old coordinates.
    For a normal posterior that is exact after P draws, where the draws' own covariance needs many more. A diagonal
    scale stays diagonal, and gains a low-rank factor for the directions that it fits worst.
    """
    if not np.isfinite([x.var(), gradient.var()]).all():  # a chain that has run off teaches nothing
        return preconditioner
    centre, (n_draws, size), stretched = preconditioner.position(x.mean(0)), x.shape, preconditioner.stretched
    x, gradient = x - x.mean(0), gradient - gradient.mean(0)
    sd = ((x.var(0) + _PRIOR_DRAWS / n_draws) / (gradient.var(0) + _PRIOR_DRAWS / n_draws)) ** 0.25
    x, gradient = stretched(stretched(x) / sd, -1), stretched(stretched(gradient, -1) * sd)
    scale = preconditioner.scale * sd
    if scale.ndim == 2:
        covariance = _matched_covariance(x, gradient, (_PRIOR_DRAWS + size / 4) / n_draws)
        return Preconditioner(centre, scale @ _power(covariance, 0.5))

    # One window has too few draws to learn a direction exactly, so each corrects the factor of the one before.
    known = [] if preconditioner.directions is None else [preconditioner.directions]
    basis = np.linalg.qr(np.vstack([x, gradient, *known]).T)[0]
    factor = stretched(basis.T) @ basis
    correction = _matched_covariance(x @ basis, gradient @ basis, _LOW_RANK_SHRINKAGE)
    variances, vectors = np.linalg.eigh(factor @ correction @ factor)
    worst = np.argsort(-np.abs(np.log(variances)))[: max(_RANK, sum(map(len, known)))]
    return Preconditioner(centre, scale, (basis @ vectors[:, worst]).T, np.sqrt(variances[worst]))


def _matched_covariance(x: Array, gradient: Array, shrinkage: float) -> Array:
    """The C for which C cov(gradient) C = cov(x), from centred draws [n, P].

    Both covariances shrink toward the identity, so the old scale stays in force along directions not yet explored.
    """
    spread, steepness = (own.T @ own / (len(own) - 1) + shrinkage * np.eye(own.shape[1]) for own in (x, gradient))
    root, inverse_root = _power(steepness, 0.5), _power(steepness, -0.5)
    return inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
