"""Tables on which restarts from k-means fail. Each function returns rows, and the component that each came from."""

import numpy as np
from scipy.special import expit


def grid(n_components):
    """Unit Gaussians at the crossings of a square grid, ten apart, and two columns of noise."""
    rng = np.random.default_rng(0)
    z = rng.integers(n_components, size=2000)
    down, across = np.divmod(z, np.ceil(np.sqrt(n_components)))
    centres = np.column_stack([10 * across, 10 * down, np.zeros((len(z), 2))])
    return centres + rng.normal(size=centres.shape), z


def slabs(n_components, n_columns, seed=0):
    """Parallel slabs, 30 times as wide as they are thick, that face in a random direction."""
    rng = np.random.default_rng(seed)
    z = np.arange(200 * n_components) // 200
    upright = 30 * rng.normal(size=(len(z), n_columns))
    upright[:, 0] = 8 * z + rng.normal(size=len(z))
    rotation, _ = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))
    return upright @ rotation, z


def many_items(n_rows, n_components):
    """2,000 yes/no items, in each of which the classes differ only a little."""
    rng = np.random.default_rng(0)
    z = np.arange(n_rows) % n_components
    common = rng.normal(size=2000)
    chances = expit(common + 0.3 * rng.normal(size=(n_components, len(common))))[z]
    return (rng.random(chances.shape) < chances).astype(int), z


def peaks():
    """An exponential background, which is component 5, under five narrow peaks."""
    rng = np.random.default_rng(1)
    background, z = rng.exponential(12, 1500), np.arange(300) // 60
    on_peaks = np.array([22, 41, 55, 90, 140])[z] + rng.normal(size=len(z)) / 2
    return np.r_[background, on_peaks], np.r_[np.full(len(background), 5), z]


def needles(n_components, seed=0):
    """Groups in 96 columns that each spread along three directions of their own, further than they are apart."""
    rng = np.random.default_rng(seed)
    z = rng.choice(n_components, 80 * n_components, p=rng.dirichlet(np.full(n_components, 4.0)))
    centres, loadings = rng.normal(size=(n_components, 96)), rng.normal(size=(n_components, 96, 3))
    spread = np.einsum("ndq,nq->nd", loadings[z], rng.normal(size=(len(z), 3)))
    return 0.6 * centres[z] + 0.5 * spread + rng.normal(size=spread.shape), z
