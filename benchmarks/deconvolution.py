"""EM with correlated error bars on every row, against astroML's extreme deconvolution."""

import itertools

import numpy as np
import pandas as pd

from benchmarks.scoring import timed
from benchmarks.table import compare_times, measure

N_ROWS, N_COLUMNS, N_COMPONENTS = 100_000, 5, 3
_SAME = 0.05  # nats
_LIMIT = 100  # seconds for the peer, which would take many minutes


def catalogue():
    """Cells [N, D] from three overlapping groups, and their errors' covariances [N, D, D], which are as wide."""
    rng, shape = np.random.default_rng(0), (N_COLUMNS, N_COLUMNS)
    z = rng.choice(N_COMPONENTS, N_ROWS, p=[0.5, 0.3, 0.2])
    means, roots = (
        1.5 * rng.normal(size=(N_COMPONENTS, N_COLUMNS)),
        np.eye(N_COLUMNS) + 0.3 * rng.normal(size=(N_COMPONENTS, *shape)),
    )
    errors = (np.eye(N_COLUMNS) + 0.3 * rng.normal(size=(N_ROWS, *shape))) * rng.uniform(0.2, 1.2, (N_ROWS, 1, 1))
    true, noise = (own @ rng.normal(size=(N_ROWS, N_COLUMNS, 1)) for own in (roots[z], errors))
    return means[z] + (true + noise)[..., 0], errors @ errors.mT


def ours():
    from bayesmix import Gaussian, Mixture, fit

    (y, cov), names = catalogue(), list("abcde")
    sd, table = np.sqrt(cov.diagonal(0, 1, 2)), pd.DataFrame(y, columns=names)
    errors = {name: f"{name}_sd" for name in names}
    table[list(errors.values())] = sd
    for i, j in itertools.combinations(range(N_COLUMNS), 2):
        errors[names[i], names[j]] = name = f"{names[i]}{names[j]}_corr"
        table[name] = cov[:, i, j] / (sd[:, i] * sd[:, j])
    seconds, found = timed(lambda: fit(Mixture(N_COMPONENTS, Gaussian(errors=errors)), table, "em", progress=False))
    check = f"log-likelihood {found.log_likelihood:,.2f}" + ", not ok" * (not found.diagnostics.ok)
    return {"seconds": seconds, "log_likelihood": found.log_likelihood, "check": check}


def astroml(wanted):
    """Its own loop from one start, stopped as soon as it is within 0.05 of `wanted`."""
    from astroML.density_estimation import XDGMM

    class Reached(XDGMM):
        history = ()

        def logL(self, *args):
            self.history += (super().logL(*args),)
            return -np.inf if self.history[-1] > wanted - _SAME else self.history[-1]  # a fall ends the loop

    model, data = Reached(N_COMPONENTS, max_iter=500, tol=0, random_state=0), catalogue()
    seconds = timed(lambda: model.fit(*data))[0]
    return {"seconds": seconds, "check": f"{model.history[-1]:,.2f} after {len(model.history) - 1} steps"}


def error_bars():
    own = measure("deconvolution.ours")
    peer = measure("deconvolution.astroml", own["log_likelihood"], limit=_LIMIT)
    compare_times(f"EM, {N_ROWS:,} rows of {N_COLUMNS} columns with errors; astroML", own, peer, "20x, under 1 GB")
