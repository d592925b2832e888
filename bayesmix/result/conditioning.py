"""The result of `Mixture("auto")`: components conditional on their most probable number, and the rest on all draws."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import log_softmax

from bayesmix.analysis.posterior import relabel
from bayesmix.checks.components import Components
from bayesmix.density.base import Resizable
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.text import either

_MIN_DRAWS_IN_CHAIN = 4  # the fewest that ArviZ summarises


def condition(record: Record, progress: Progress) -> Record:
    """Keep the draws with the most probable number of clusters, and of those the occupied components."""
    draws = record.draws
    frequencies = np.bincount(draws.stats["n_occupied"].ravel())
    n_clusters = int(frequencies.argmax())
    kept = _evenly(draws.stats["n_occupied"] == n_clusters)
    slots = np.argsort(draws.params["counts"][kept] == 0, axis=-1, kind="stable")[..., :n_clusters]
    params = {name: values[kept] for name, values in draws.params.items() if name != "counts"}
    chain, draw, _ = np.indices(slots.shape)
    params |= {
        name: params[name][chain, draw, slots] for name in ("log_pi", *cast(Resizable, draws.target).per_component)
    }
    params["log_pi"] = log_softmax(params["log_pi"], -1)

    remark = (
        f"Components are conditional on the most probable number of clusters, {n_clusters} "
        f"(probability {frequencies.max() / frequencies.sum():.2f}); "
        f"{either('n_clusters() gives the rest', 'the rest are listed below')}."
    )
    fixed = record.binding.with_components(draws.target, n_clusters, remark)
    stats = {name: values[kept] for name, values in draws.stats.items()}
    chosen = replace(draws, target=fixed.target, params=params, stats=stats, chain_modes=(0,) * len(slots))
    relabelled = relabel(chosen, fixed.variables, progress)
    conditional = replace(record, binding=fixed, draws=chosen, permutation=relabelled.permutation, all_draws=record)
    return conditional.with_findings(Components(conditional, relabelled).unobserved())


def _evenly(wanted: Array) -> tuple[Array, Array]:
    """An index [chain, draw] with as many wanted draws from each chain, or of one chain if some have too few."""
    fewest = wanted.sum(1).min()
    if fewest < max(_MIN_DRAWS_IN_CHAIN, wanted.sum(1).mean() / 2):
        chain, draw = np.nonzero(wanted)
        return chain[None], draw[None]
    spaced = [places[np.arange(fewest) * len(places) // fewest] for places in map(np.flatnonzero, wanted)]
    return np.arange(len(wanted))[:, None], np.array(spaced)
