"""Subjects with lines of their own, made without the library, and a quick look at a bound model's table."""

import numpy as np
import pandas as pd

from bayesmix.backends import traced
from bayesmix.runtime import computing


def one_population(seed, n_subjects=200):
    """y = 10 + N(0, 2) + (1 + N(0, 0.5)) t + N(0, 1) at five times, the first two drawn for each subject."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(n_subjects), 5)
    t = np.tile(np.arange(5.0), n_subjects)
    level, slope = rng.normal(10, 2, n_subjects), rng.normal(1, 0.5, n_subjects)
    return pd.DataFrame({"id": subject, "t": t, "y": rng.normal(level[subject] + slope[subject] * t)})


def two_populations(seed, n_subjects=150, most=7):
    """From 1 to `most` visits at any times, in order. A third of the subjects decline."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(n_subjects), rng.integers(1, most + 1, n_subjects))
    t = pd.Series(rng.uniform(0.2, 1, len(subject))).groupby(subject).cumsum().to_numpy()
    own = rng.multivariate_normal([0, 0], [[1, 0.15], [0.15, 0.16]], n_subjects)
    own += np.where(np.arange(n_subjects)[:, None] % 3 == 0, [4, -1.5], [1, 1])
    return pd.DataFrame({"id": subject, "t": t, "y": rng.normal(own[subject, 0] + own[subject, 1] * t, 0.5)})


def estimates(fit):
    return {name: values.to_numpy()[0, 0] for name, values in fit.posterior.items()}


@traced
def _look(target, u, features):
    params, log_prior = target.constrain(u)
    kernel = target.restrict(target.coefficients(params), None)
    return params, target.report(params), log_prior, target.log_joint(kernel, features)


def look(model, table, groups=None, n_points=1):
    """At random points: the raw and reported parameters, the log prior of the point, and log_joint [K, N]."""
    with computing():
        binding, rows = model._bind(table, groups=groups)
        features = binding.target.features(rows.fields, True)
        points = np.random.default_rng(1).normal(size=(n_points, binding.target.size)) / 2
        return [_look(binding.target, u, features) for u in points]
