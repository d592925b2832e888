"""What the information criteria charge for a parameter, for independent rows and under a survey's design.

With a mean design effect d, n rows hold the information of n / d independent ones, and chance gains in the
pseudo-log-likelihood are d times as large (Lumley and Scott 2015):

    AIC = -2 log L + 2 p d
    BIC = -2 log L + p d log(n / d)

The first is their dAIC. Their dBIC rests on a Wald test against the largest model, which mixtures with different K
don't have. So this BIC takes the scaled likelihood ratio in its place, -2 log L / d + p log(n / d), and is multiplied
by d, which leaves the log-likelihoods of models whose d differ on one scale.
"""

import numpy as np

from bayesmix.data.rows import Rows
from bayesmix.data.survey import Sampling
from bayesmix.density.base import Target
from bayesmix.engines.curvature import MIN_INFORMATION, row_scores
from bayesmix.engines.feed import Feed
from bayesmix.runtime.numerics import Array

_STEP = 1e-6  # of a difference: far inside a narrow component, and far above rounding
_MAX_COORDINATES = 200  # each costs two passes over the rows, and a mean over more would hardly change


def cost_of_parameter(criterion: str, n_rows: float, design_effect: float = 1.0) -> float:
    """Under "aic", "bic", "icl", or "abic", which is BIC with the adjusted sample size of Sclove (1987)."""
    if criterion == "aic":
        return 2 * design_effect
    size = n_rows / design_effect
    return design_effect * float(np.log((size + 2) / 24 if criterion == "abic" else size))


def criterion(
    name: str, log_likelihood: float, n_parameters: float, n_rows: float, effect: float, entropy: float
) -> float:
    """The value of a criterion. ICL is BIC plus twice the total `entropy` of the assignments."""
    value = -2 * log_likelihood + n_parameters * cost_of_parameter(name, n_rows, effect)
    return value + 2 * entropy if name == "icl" else value


def design_effect(target: Target, u: Array, rows: Rows, sampling: Sampling) -> float:
    """The mean of the generalised design effects at the estimate u [P], and at least 1.

        d = trace(J^-1 V) / P,  J = sum_n w_n s_n s_n'

    V is the design's covariance of the total of the rows' scores s, and J is that of a simple random sample. The
    Hessian in J's place would also charge for misfit, and is near singular where a component is spare. A component
    that sits on a few clusters has scores that cancel within them, so a value under 1 is not believed.

    A parameter on a boundary has no score. Such are those of a class that is made of a few heavy rows, so each counts
    with the largest of the classes' effects by Kish's formula, sum_n r_nk w_n^2 / sum_n r_nk w_n.
    """
    if sampling.is_simple(rows.weight):
        return 1.0
    units = np.ones(len(u)) if target.unit_free else 1 + np.abs(u)
    chosen = np.random.default_rng(0).permutation(len(u)) < _MAX_COORDINATES
    if not chosen.any():
        return 1.0
    density, weight = Feed(rows).density(target), rows.weight
    scores = row_scores(density, u, _STEP * units * chosen) * units[chosen]
    scores = np.where(np.isfinite(scores), scores, 0)
    values, vectors = np.linalg.eigh(scores.T * weight @ scores)
    informed = values > MIN_INFORMATION  # the others lie along a boundary or a ridge
    whitened = scores @ (vectors[:, informed] / np.sqrt(values[informed]))
    measured = max(np.trace(sampling.covariance(whitened * weight[:, None])) / max(informed.sum(), 1), 1.0)

    members = np.nan_to_num(density.responsibilities(u)[0]) * weight
    occupied = members[members.sum(1) >= 1]
    of_classes = np.max(occupied @ weight / occupied.sum(1), initial=measured)
    share_measured = min(informed.mean() * len(u) / max(target.n_free, 1), 1.0)
    return float(share_measured * measured + (1 - share_measured) * of_classes)
