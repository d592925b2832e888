"""Give a survey's pseudo-posterior the spread that its design implies (Williams and Savitsky 2021).

The draws have a covariance near H^-1, as if the weights counted independent rows. One linear map about their mean
turns that into H^-1 (J + H_prior) H^-1, where J is the design's covariance of the score.
"""

from dataclasses import replace

import numpy as np

from bayesmix.analysis.curvature import Curvature, matrix_root, row_scores
from bayesmix.analysis.relabel import permute
from bayesmix.analysis.scoring import as_sampled
from bayesmix.backends import for_each_draw
from bayesmix.data.survey import Sampling
from bayesmix.engines.base import constrain_draws
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.result.record import Record
from bayesmix.result.uncertainty import unconstrained
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params

_MAX_ITERATIONS, _TOLERANCE = 1000, 1e-9
_MIN_INFORMATION = 0.01  # the priors give any direction about this much


def corrected(record: Record, sampling: Sampling, progress: Progress) -> Record:
    """The record with its draws relabelled and stretched."""
    progress.stage("Correcting for the design")
    target, rows = record.draws.target, record.rows
    u = unconstrained(target, _relabelled(record))
    density = Feed(rows.distinct).density(target)
    mode = Optimiser(density, rows.weight.sum(), 1.0, progress).climb(u.mean(0), _MAX_ITERATIONS, _TOLERANCE).u
    of_posterior, of_likelihood = (Curvature.at(density, mode, prior_weight) for prior_weight in (1.0, 0.0))
    scores = row_scores(Feed(rows).density(target), mode, of_likelihood.steps)
    excess = sampling.covariance(scores * rows.weight[:, None]) - of_likelihood.information

    values, vectors = np.linalg.eigh(of_posterior.information)
    roots = np.sqrt(np.maximum(np.abs(values), _MIN_INFORMATION))
    whiten, colour = vectors * roots, vectors / roots
    design_effects = np.eye(len(mode)) + colour.T @ excess @ colour
    u = u.mean(0) + (u - u.mean(0)) @ (whiten @ matrix_root(design_effects) @ colour.T)

    draws = replace(record.draws, params=constrain_draws(target, u.reshape(*record.draws.shape, -1))[0])
    return replace(record, draws=draws, permutation=as_sampled(draws).permutation)


@for_each_draw
def _weights_of(target: MixtureTarget, reported: Params) -> Params:
    return target.weights.from_report(reported)


def _relabelled(record: Record) -> dict[str, Array]:
    """The raw parameters [S, ...] under the fit's labels."""
    params, reported = dict(record.draws.flat), record.reported()
    for part in record.parts:
        for name, parameter in part.family.parameters().items():
            if not parameter.shared:
                params[part.prefix + name] = permute(params[part.prefix + name], record.permutation, 0, part.components)
    return params | _weights_of(record.draws.target, {n: reported[n] for n in ("pi", "gate") if n in reported})
