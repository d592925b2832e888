"""The exact posterior of a small Poisson mixture, by summing over every assignment of the rows."""

import itertools
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy.special import gammaln, logsumexp

import bayesmix as bm

SHAPE, RATE = 1.5, 0.02
POISSON = bm.Poisson(priors={"mu": dist.Gamma(SHAPE, RATE)})


class Exact(NamedTuple):
    log_evidence: float
    coclustering: np.ndarray


def exact(y, n_components, concentration=4.0, rate=RATE):
    """Under pi ~ Dirichlet(concentration) and mu ~ Gamma(SHAPE, rate). Each may differ by component."""
    z = np.array(list(itertools.product(range(n_components), repeat=len(y))))
    members = z[..., None] == np.arange(n_components)
    counts, totals, alpha = members.sum(1), (members * y[:, None]).sum(1), np.broadcast_to(concentration, n_components)
    of_z = (gammaln(alpha + counts) - gammaln(alpha)).sum(1) + gammaln(alpha.sum()) - gammaln(alpha.sum() + len(y))
    of_y = SHAPE * np.log(rate) - gammaln(SHAPE) + gammaln(SHAPE + totals) - (SHAPE + totals) * np.log(rate + counts)
    log_joint = of_z + of_y.sum(1) - gammaln(y + 1).sum()
    weight = np.exp(log_joint - logsumexp(log_joint))
    return Exact(logsumexp(log_joint), np.einsum("s,sik,sjk->ij", weight, members, members))
