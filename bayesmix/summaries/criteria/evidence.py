"""The evidence p(y): the likelihood averaged over the prior, and so over all labellings."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from bayesmix.backends import traced
from bayesmix.data.rows import UNLABELLED
from bayesmix.density.base import Target, log_labellings
from bayesmix.density.relabel import permute
from bayesmix.engines.base import Optimum, params_at, unconstrained
from bayesmix.engines.modes import bridge
from bayesmix.engines.modes.laplace import MAX_DENSE, weigh_modes
from bayesmix.engines.modes.regions import Regions
from bayesmix.engines.scoring import responsibilities_of
from bayesmix.engines.starts import SearchResult
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.errors import ModelError
from bayesmix.findings import Kind, thresholds
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.record.record import Record, cached
from bayesmix.resampling.refit import Refit, refitting
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Tensor
from bayesmix.runtime.random import Purpose, generator

_MAX_MIRRORS = 120
_MAX_ITERATIONS, _TOLERANCE = 1000, 1e-8
_INSTEAD = "Compare by LOO."


@dataclass(frozen=True)
class Evidence:
    """The result of `Fit.evidence`.

    Attributes
    ----------
    log_evidence : float
        The log of p(y), under the model's priors and over all labellings.
    se : float
        Its Monte Carlo error.
    """

    log_evidence: float
    se: float

    def __repr__(self) -> str:
        return (
            f"log evidence {self.log_evidence:,.2f} (Monte Carlo error {self.se:.2f})\n"
            "It depends on the priors far more than LOO does, however many rows there are."
        )


@traced
def _log_prior_constant(target: Target) -> Tensor:
    return target.log_prior_constant()


@cached
def evidence(record: Record) -> Evidence:
    _require_posterior(record)
    target, rows, params = record.draws.target, record.draws.relabelling_rows, record.draws.flat
    with refitting(record):
        constant = float(_log_prior_constant(target))
        if not target.smooth or np.isnan(target.folded(params, record.permutation)[1]).any():
            raise ModelError(
                "The evidence needs a count of the posterior's equal copies, which factors, oriented covariances, "
                f"StickBreaking and shrink=True don't allow. {_INSTEAD}"
            )
        responsibilities = responsibilities_of(target, rows, params)
        relabelled = permute(responsibilities, record.permutation, 0, tuple(range(record.n_components)))
        centres = np.array([relabelled[record.draws.nearest == one].mean(0) for one in np.unique(record.draws.nearest)])
        regions, density = Regions(target, rows, centres), Refit(record, record.rows).feed.density(target)
        rng = generator(record.seed, Purpose.EVIDENCE)
        log_mass, se = bridge.log_mass(density, regions, regions.locate(params, responsibilities), rng)
        if not np.isfinite(se):
            raise ModelError(f"The draws are too few or too poor to give the evidence. Fit with more. {_INSTEAD}")
        return Evidence(log_mass + constant + _log_mirrors(record, responsibilities), se)


def _require_posterior(record: Record) -> None:
    record.require_posterior("The evidence", "Use BIC, which approximates it")
    record.require_independent_rows("The evidence")
    if record.unknown_k:
        raise ModelError('The evidence is of one K. Use bm.select over several, with criterion="evidence".')
    if record.diagnostics.has(Kind.APPROXIMATION):
        raise ModelError(
            f"The evidence needs the posterior, and this approximation is too far from it. Use {BY_NUTS.text}."
        )
    if record.full_data or record.stacked or record.diagnostics.has(Kind.CONDITIONAL):
        raise ModelError(f"The evidence needs all rows in memory, and draws from the whole posterior. {_INSTEAD}")


def _log_mirrors(record: Record, responsibilities: Array) -> float:
    """The log of the whole mass over that of the draws [S, K, N], where the priors tell the components apart.

    Unlike components may still trade rows. The search takes two such optima for one if they are about as high, so each
    is found again here, and weighed against the fit's own by Laplace's approximation.
    """
    target, rows = record.draws.target, record.rows.distinct
    group = np.array(
        [next(i for i, own in enumerate(target.exchangeable) if k in own) for k in range(target.n_components)]
    )
    if len(target.exchangeable) == 1 or not target.owns_parameters or (rows.label != UNLABELLED).any():
        return 0.0
    if math.lgamma(target.n_components + 1) - log_labellings(target) > math.log(_MAX_MIRRORS + 0.5):
        raise ModelError(f"The priors tell too many components apart to sum the evidence over their labels. {_INSTEAD}")
    density = Refit(record, rows).feed.density(target)
    optimiser = Optimiser(density, rows.weight.sum(), 1.0, Progress(False))
    start = unconstrained(target, record.best.params)[0]
    labels = density.responsibilities(start)[0].argmax(0)
    starts = (
        optimiser.from_labels(np.zeros(target.size), names[labels].astype(np.int32), rows.weight)
        for names in _arrangements(group)[1:]
    )
    optima = [optimiser.climb(u, _MAX_ITERATIONS, _TOLERANCE) for u in (start, *starts)]
    unvisited = _unvisited(record, [optimum for optimum in optima if np.isfinite(optimum.objective)], responsibilities)
    best_first = sorted([replace(optima[0], starts=0), *unvisited], key=lambda optimum: -optimum.objective)
    found = SearchResult(density, density, best_first, rows)
    weighed = weigh_modes(found, target.size <= MAX_DENSE, record.seed, Progress(False)).optima
    own = next(optimum.mass for optimum in weighed if not optimum.starts)
    return float(np.log1p(np.nan_to_num(record.draws.optima[0].mass, nan=1) * (1 - own) / max(own, 1e-300)))


def _arrangements(group: Array) -> list[Array]:
    """New names [K] for the components, one for each way to deal the clusters among the groups. The first is theirs."""
    found, places = [tuple(group)], np.argsort(group, kind="stable")
    for known in found:
        for j, k in itertools.combinations(range(len(group)), 2):
            swapped = list(known)
            swapped[j], swapped[k] = known[k], known[j]
            if tuple(swapped) not in found:
                found.append(tuple(swapped))
    return [places[np.argsort(np.argsort(one, kind="stable"))] for one in found]


def _unvisited(record: Record, optima: list[Optimum], responsibilities: Array) -> list[Optimum]:
    """Those after the first that are distinct, and to which the draws never came."""
    target, rows = record.draws.target, record.draws.relabelling_rows
    params = params_at(target, np.array([optimum.u for optimum in optima]))
    centres, kept = responsibilities_of(target, rows, params), [0]
    for place in range(1, len(optima)):
        located = Regions(target, rows, centres[kept]).locate(params, centres[[place]])
        difference = centres[place][located.permutation[0]] - centres[kept[located.optimum[0]]]
        if np.abs(difference).sum(0) @ rows.weight / rows.weight.sum() / 2 > thresholds.DISTINCT:
            kept.append(place)
    visited = Regions(target, rows, centres[kept]).locate(params, responsibilities).optimum
    return [optima[place] for number, place in enumerate(kept) if number and number not in visited]
