"""Tables with covariates, made without the library, and a look at a bound model that needs no fit."""

import jax
import numpy as np
import pandas as pd

from bayesmix.runtime import computing

COEF = np.array([[0.0, 2.0], [0.5, -2.0]])
SIGMA = np.array([0.5, 0.8])
GATE = np.array([0.7, 1.0])  # log odds of the first line


def crossing_lines(n=300, seed=0, gated=False):
    """x has mean 0 and sd 1 exactly. The first line holds about two thirds of the rows."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    x = (x - x.mean()) / x.std()
    z = (rng.logistic(size=n) > GATE[0] + gated * GATE[1] * x).astype(int)
    return pd.DataFrame({"x": x, "y": rng.normal(COEF[z, 0] + COEF[z, 1] * x, SIGMA[z])}), z


def visits(lengths, seed=0, shuffle=False):
    """A long table, in which every third subject follows the second line, and each subject's line."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(len(lengths)), lengths)
    z, time = (subject % 3 == 2).astype(int), rng.uniform(-1, 1, len(subject))
    y = rng.normal(COEF[z, 0] + COEF[z, 1] * time, SIGMA[z])
    table = pd.DataFrame({"subject": [f"s{i}" for i in subject], "time": time, "y": y})
    truth = pd.Series(z).groupby(table["subject"]).first()
    return table.sample(frac=1, random_state=seed) if shuffle else table, truth


def padded(table):
    """The arguments of the growth program."""
    wide = table.assign(visit=table.groupby("subject").cumcount()).pivot(index="subject", columns="visit")
    wide = wide.loc[table["subject"].unique()]
    present = wide["y"].notna().to_numpy()
    return {"time": wide["time"].fillna(0).to_numpy(), "y": wide["y"].fillna(0).to_numpy(), "present": present}


def probe(model, table, groups=None, n_points=3):
    """At random points: the raw and reported parameters, the log prior of the point, and log_joint [K, N]."""
    with computing():
        binding, rows = model._bind(table, groups=groups)
        target = binding.target
        features = target.features(rows.fields, bool(np.isnan(rows.fields["y"]).any()))

        def look(u):
            params, log_prior = target.constrain(u)
            kernel = target.restrict(target.coefficients(params), None)
            return params, target.report(params), log_prior, target.log_joint(kernel, features)

        look = jax.jit(look)
        return [jax.device_get(look(u)) for u in np.random.default_rng(1).normal(size=(n_points, target.size)) / 2]
