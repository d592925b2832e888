"""Seeded tables for the benchmark of the start search, and the plain NumPy EM that sets the mark for each."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.special import gammaln, logsumexp, softmax, xlogy

FAMILIES = "full", "full", "full", "full", "tied", "diag", "bernoulli", "categorical", "poisson", "regression"
GAUSSIAN = "full", "tied", "diag"
COMPONENTS = 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30
DISTANCES = 3.5, 6, 10  # between the closest centres, in standard deviations, for each degree of separation


class Table(NamedTuple):
    seed: int
    family: str
    k: int
    noise: int  # columns that are the same in every component
    separation: int  # 0 for groups that overlap, up to 2 for groups far apart
    balanced: bool
    shape: str
    y: np.ndarray
    z: np.ndarray


def make_table(seed):
    rng = np.random.default_rng([seed, 2024])
    family = FAMILIES[seed % len(FAMILIES)]
    k = int(rng.choice(COMPONENTS[:5] if family == "regression" else COMPONENTS))
    noise, separation, balanced = int(rng.choice([0, 2, 5])), int(rng.integers(3)), bool(rng.integers(2))
    largest = 400 if k <= 6 else 150
    sizes = np.full(k, 150 if k <= 6 else 60) if balanced else np.geomspace(40, largest, k).astype(int)
    z = rng.permutation(np.repeat(np.arange(k), sizes))
    if family in GAUSSIAN:
        shape = str(rng.choice(["round", "parallel", "unlike"] if family != "tied" else ["round", "parallel"]))
        y = draw_gaussian(rng, z, noise, DISTANCES[separation], shape, rotate=family != "diag")
    else:
        shape, y = "", DRAWS[family](rng, z, noise, separation)
    return Table(seed, family, k, noise, separation, balanced, shape, y, z)


def spaced(rng, k, n_columns, least):
    """Centres whose closest pair is `least` apart: of many random points, each the farthest from those before."""
    pool = rng.uniform(size=(4 * k, n_columns))
    centres = pool[:1]
    while len(centres) < k:
        centres = np.vstack([centres, pool[((pool[:, None] - centres) ** 2).sum(2).min(1).argmax()]])
    return centres * least / pdist(centres).min()


def draw_gaussian(rng, z, noise, distance, shape, rotate):
    k, d = z.max() + 1, int(rng.choice([2, 3, 5]))

    def turn(size):
        return np.linalg.qr(rng.normal(size=(size, size)))[0] if rotate else np.eye(size)

    y = rng.normal(size=(len(z), d + noise))
    if shape == "unlike":
        roots = np.array([np.exp(rng.uniform(-1, 0.4, (d, 1))) * turn(d) for _ in range(k)])
        y[:, :d] = np.einsum("nd,nde->ne", y[:, :d], roots[z])
    y[:, :d] += spaced(rng, k, d, distance)[z]
    if shape == "parallel":  # long in a direction that all share, which mixes the noise into every column
        y = y @ turn(d + noise) * np.geomspace(1, 10, d + noise) @ turn(d + noise)
    return y * 10 ** rng.uniform(-2, 2, d + noise)


def draw_items(rng, z, noise, separation, levels):
    k = z.max() + 1
    n_items = int((3, 5, 8)[separation] * np.log2(2 * k) / np.log2(levels))
    chances = 0.9 * rng.dirichlet(np.full(levels, 0.6), (k, n_items + 3 * noise)) + 0.1 / levels
    chances[:, n_items:] = chances[0, n_items:]
    return (chances[z].cumsum(2)[..., :-1] < rng.random((len(z), chances.shape[1], 1))).sum(2)


def draw_counts(rng, z, noise, separation):
    """The square root of a count has a standard deviation of about a half."""
    roots = 1 + spaced(rng, z.max() + 1, 4, DISTANCES[separation] / 2)
    return rng.poisson(np.c_[roots[z] ** 2, np.full((len(z), noise), 5.0)])


def draw_lines(rng, z, noise, separation):
    """The response comes last."""
    x = rng.normal(size=(len(z), 1 + noise))
    lines = spaced(rng, z.max() + 1, 2, DISTANCES[separation])[z]
    return np.c_[x, lines[:, 0] + lines[:, 1] * x[:, 0] + rng.normal(size=len(z))]


DRAWS = {
    "bernoulli": lambda *args: draw_items(*args, levels=2),
    "categorical": lambda *args: draw_items(*args, levels=4),
    "poisson": draw_counts,
    "regression": draw_lines,
}


def fitted_densities(family, y, responsibilities):
    """One M-step from responsibilities [K, N], and then each row's log density in each component [K, N]."""
    sizes = responsibilities.sum(1, keepdims=True)
    if family in ("bernoulli", "categorical"):
        answers = np.eye(y.max() + 1)[y].reshape(len(y), -1)
        return np.log(responsibilities @ answers / sizes + 1e-300) @ answers.T
    if family == "regression":
        x, response = np.c_[np.ones(len(y)), y[:, :-1]], y[:, -1]
        residuals = np.array(
            [response - x @ np.linalg.solve(x.T * r @ x, x.T * r @ response) for r in responsibilities]
        )
        return stats.norm.logpdf(residuals, 0, np.sqrt((responsibilities * residuals**2).sum(1, keepdims=True) / sizes))
    means = (responsibilities @ y / sizes)[:, None]
    if family == "poisson":
        return (xlogy(y, means) - means).sum(2) - gammaln(y + 1).sum(1)
    residuals = y - means
    scatter = (residuals.mT * responsibilities[:, None]) @ residuals
    covariances = scatter.sum(0, keepdims=True) / len(y) if family == "tied" else scatter / sizes[..., None]
    roots = np.linalg.cholesky(covariances * np.eye(y.shape[1]) if family == "diag" else covariances)
    log_volumes = np.log(np.sqrt(2 * np.pi) * roots.diagonal(0, 1, 2)).sum(1, keepdims=True)
    return -((residuals @ np.linalg.inv(roots).mT) ** 2).sum(2) / 2 - log_volumes


def from_truth(family, y, z):
    """The log-likelihood that EM reaches from the true labels."""
    return climb(family, y, np.eye(z.max() + 1)[:, z])


def climb(family, y, responsibilities):
    """The log-likelihood that EM reaches from these responsibilities [K, N]."""
    before = -np.inf
    for _ in range(500):
        joint = np.log(responsibilities.mean(1, keepdims=True)) + fitted_densities(family, y, responsibilities)
        responsibilities, total = softmax(joint, 0), logsumexp(joint, 0).sum()
        if total < before + 1e-3:
            break
        before = total
    return total
