"""Likelihoods and assignments by writing out every sequence of classes, and tables to try them on."""

import itertools

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp, softmax

STICKY = np.array([[0.85, 0.15], [0.25, 0.75]])


def enumerated(densities, log_prior):
    """One unit's log-likelihood, and each sequence [sequences, T] with its posterior probability.

    `densities` [T, K] are logs, and `log_prior` is a function of a sequence.
    """
    sequences = np.array(list(itertools.product(range(densities.shape[1]), repeat=len(densities))))
    joint = np.array([log_prior(z) + densities[np.arange(len(z)), z].sum() for z in sequences])
    return logsumexp(joint), sequences, softmax(joint)


def marginals(sequences, posterior, size):
    return np.einsum("s,stk->tk", posterior, np.eye(size)[sequences])


def chain_prior(initial, matrices):
    """`matrices[t]` leads into wave t + 1."""
    return lambda z: (
        np.log(initial[z[0]]) + sum(np.log(matrices[t][a, b]) for t, (a, b) in enumerate(itertools.pairwise(z)))
    )


def normal_densities(cells, mu, cov):
    """[N, K], with gaps integrated out."""
    table = np.zeros((len(cells), len(mu)))
    for n, y in enumerate(np.asarray(cells, float)):
        if (seen := ~np.isnan(y)).any():
            table[n] = [
                stats.multivariate_normal(m[seen], c[np.ix_(seen, seen)]).logpdf(y[seen])
                for m, c in zip(mu, cov, strict=True)
            ]
    return table


def point(fit, draw=0):
    return {name: values.to_numpy()[0, draw] for name, values in fit.posterior.items()}


def chains(n_subjects, n_waves, rng, initial=(0.6, 0.4), matrix=STICKY):
    """z [subjects, waves]."""
    z = np.empty((n_subjects, n_waves), int)
    z[:, 0] = rng.choice(len(initial), n_subjects, p=initial)
    for wave in range(1, n_waves):
        z[:, wave] = (np.cumsum(matrix, 1)[z[:, wave - 1], :-1] < rng.random((n_subjects, 1))).sum(1)
    return z


def panel(n_subjects=60, n_waves=4, seed=0, apart=2.5):
    """Two measurements, a covariate and a group, with the true class in `z`."""
    rng = np.random.default_rng(seed)
    z = chains(n_subjects, n_waves, rng).ravel()
    a, b = (apart * z[:, None] + rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], len(z))).T
    subject = np.repeat(np.arange(n_subjects), n_waves)
    wave, sex = np.tile(np.arange(1, n_waves + 1), n_subjects), np.array(["f", "m"])[subject % 2]
    return pd.DataFrame({"id": subject, "wave": wave, "a": a, "b": b, "x": rng.normal(size=len(z)), "sex": sex, "z": z})


def schools(n_schools=30, size=5, seed=0, mixes=((0.85, 0.15), (0.2, 0.8)), apart=2.5):
    """As `panel`, with the true class of the school in `w`."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(n_schools), size)
    w = rng.integers(len(mixes), size=n_schools)[school]
    z = (np.cumsum(mixes, 1)[w, :-1] < rng.random((len(w), 1))).sum(1)
    a, b = (apart * z[:, None] + rng.normal(size=(len(z), 2))).T
    return pd.DataFrame({"school": school, "a": a, "b": b, "x": rng.normal(size=len(z)), "z": z, "w": w})
