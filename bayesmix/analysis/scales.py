"""Which items of a questionnaire belong together."""

import numpy as np

from bayesmix.runtime.numerics import Array, standardise


def scales(y: Array, weight: Array) -> Array:
    """A number [D] for each item's scale, from the answers y [N, D].

    There is a scale for each principal component that noise would not give (Marchenko and Pastur 1967). Items are
    joined by the angles between their loadings, so one that is worded the other way round stays with its scale.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

    points = standardise(y) * np.sqrt(weight)[:, None]
    points /= np.linalg.norm(points, axis=0) + 1e-300
    values, vectors = np.linalg.eigh(points.T @ points)
    real = values > (1 + np.sqrt(y.shape[1] / weight.sum())) ** 2
    if real.sum() < 2:
        return np.ones(y.shape[1], int)
    loadings = vectors[:, real] * np.sqrt(values[real])
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300
    distances = (1 - np.abs(loadings @ loadings.T))[np.triu_indices(y.shape[1], 1)].clip(0)
    return fcluster(linkage(distances, "average"), real.sum(), "maxclust")
