"""Give a survey's pseudo-posterior the spread that its design implies (Williams and Savitsky 2021).

The draws have a covariance near H^-1, as if the weights counted independent rows. One linear map about their mean
turns that into H^-1 (J + H_prior) H^-1, where J is the design's covariance of the score.
"""

from dataclasses import replace

import numpy as np

from bayesmix.data.survey import covariance_of_total
from bayesmix.engines.base import constrain_draws, unconstrained
from bayesmix.engines.curvature import MIN_INFORMATION, Curvature, matrix_root, row_scores
from bayesmix.engines.feed import Feed
from bayesmix.engines.scoring import as_sampled
from bayesmix.record.record import Record
from bayesmix.resampling.refit import Refit
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement

_MAX_ITERATIONS, _TOLERANCE = 1000, 1e-9  # the scores must add up to zero at the mode


def corrected(record: Record, progress: Progress) -> Record:
    """The record with its draws relabelled and stretched."""
    progress.stage("Correcting for the design")
    target, rows = record.draws.target, record.rows
    u = unconstrained(target, target.folded(record.draws.flat, record.permutation)[0])
    in_float64 = replace(record, placement=Placement())  # differences of the gradient need every digit
    density, optimum = Refit(in_float64, rows).climb(u.mean(0), 1.0, _MAX_ITERATIONS, _TOLERANCE)
    mode = optimum.u
    of_posterior, of_likelihood = (Curvature.at(density, mode, prior_weight) for prior_weight in (1.0, 0.0))
    scores = row_scores(Feed(rows).density(target), mode, of_likelihood.steps)
    excess = covariance_of_total(scores, rows.weight, record.design) - of_likelihood.information

    values, vectors = np.linalg.eigh(of_posterior.information)
    roots = np.sqrt(np.maximum(np.abs(values), MIN_INFORMATION))
    whiten, colour = vectors * roots, vectors / roots
    design_effects = np.eye(len(mode)) + colour.T @ excess @ colour
    u = u.mean(0) + (u - u.mean(0)) @ (whiten @ matrix_root(design_effects) @ colour.T)

    draws = replace(record.draws, params=constrain_draws(target, u.reshape(*record.draws.shape, -1))[0])
    return replace(record, draws=draws, permutation=as_sampled(draws).permutation)
