"""Likelihoods by SciPy, and the published fits that they are held to."""

import json

import numpy as np
import pandas as pd
from scipy import special, stats

import bayesmix as bm
from tests.helpers import ANYTHING, checked_fit


def published(reference, name):
    """The table and the answers."""
    entry = json.loads((reference / "structures.json").read_text())[name]
    return pd.read_csv(reference / entry["file"]), entry


def estimated(family, table, k=2, expect=(), **options):
    """A fit by EM, and its values for each component."""
    fit = checked_fit(bm.Mixture(k, family), table, bm.EM(starts=4), expect=expect, **options)
    return fit, [{name: own.to_numpy()[0, 0, j] for name, own in fit.posterior.items()} for j in range(k)]


def rough(family, table, **options):
    """The same where only the density matters, at whatever values a few steps reach."""
    fit = checked_fit(bm.Mixture(2, family), table, bm.EM(starts=2, max_iter=15, map=True), expect=ANYTHING, **options)
    return fit, [{name: own.to_numpy()[0, 0, j] for name, own in fit.posterior.items()} for j in range(2)]


def assert_scores(fit, components, log_density, seen=lambda own: 1.0):
    """Each row's score and responsibilities are those of the components' formula, and their chance of being seen."""
    table = np.array([np.log(own["pi"]) + log_density(own) for own in components])
    total = special.logsumexp(table, 0) - np.log(sum(own["pi"] * seen(own) for own in components))
    np.testing.assert_allclose(fit.score_samples(), total, atol=1e-6)
    np.testing.assert_allclose(fit.predict_proba(), special.softmax(table, 0).T, atol=1e-6)


def skewed(y, xi, omega, alpha, df=None, **_):
    """The log density of each row's observed cells, by Azzalini and Capitanio's formulas for a margin."""
    found, direction = np.zeros(len(y)), alpha / np.sqrt(np.diag(omega))
    delta = omega @ direction / np.sqrt(1 + direction @ omega @ direction)
    for seen in (seen for seen in np.unique(~np.isnan(y), axis=0) if seen.any()):
        rows, scale = (np.isnan(y) != seen).all(1), omega[np.ix_(seen, seen)]
        residual, solved = y[rows][:, seen] - xi[seen], np.linalg.solve(scale, delta[seen])
        score = residual @ solved / np.sqrt(1 - delta[seen] @ solved)
        if df is None:
            found[rows] = stats.multivariate_normal(cov=scale).logpdf(residual) + special.log_ndtr(score)
        else:
            distance, more = (residual @ np.linalg.inv(scale) * residual).sum(1), df + seen.sum()
            found[rows] = stats.multivariate_t(shape=scale, df=df).logpdf(residual)
            found[rows] += stats.t.logcdf(score * np.sqrt(more / (df + distance)), more)
        found[rows] += np.log(2)
    return found


def catalogue(n=300, seed=0):
    """Two groups with a spread of 0.2, behind correlated errors. `z` has none."""
    rng = np.random.default_rng(seed)
    true = rng.normal(np.where(rng.random((n, 1)) < 0.6, [0, 0, 0], [2, 1, 1]), 0.2)
    sd, r = rng.uniform(0.1, 0.5, (n, 2)), rng.uniform(-0.8, 0.8, n)
    first, second = rng.normal(size=(2, n))
    noise = sd * np.column_stack([first, r * first + np.sqrt(1 - r**2) * second])
    table = pd.DataFrame(true + np.pad(noise, [(0, 0), (0, 1)]), columns=["x", "y", "z"])
    return table.assign(x_sd=sd[:, 0], y_sd=sd[:, 1], r=r), true


ERRORS = {"x": "x_sd", "y": "y_sd", ("x", "y"): "r"}


def error_matrices(table, correlated=True):
    matrices = np.zeros((len(table), 3, 3))
    matrices[:, 0, 0], matrices[:, 1, 1] = table["x_sd"] ** 2, table["y_sd"] ** 2
    matrices[:, 0, 1] = matrices[:, 1, 0] = table["x_sd"] * table["y_sd"] * table["r"] * correlated
    return np.nan_to_num(matrices)


def normal(y, mean, covariances):
    """The log density of each row's observed cells."""
    pairs = zip(y, np.broadcast_to(covariances, (len(y), *covariances.shape[-2:])), ~np.isnan(y), strict=True)
    return np.array(
        [
            stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)]).logpdf(row[seen]) if seen.any() else 0.0
            for row, cov, seen in pairs
        ]
    )
