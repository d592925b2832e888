"""The result of `Mixture("auto")`: components conditional on their most probable number, and the rest on all draws."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from bayesmix.analysis.posterior import relabel
from bayesmix.models.mixture.unknown import UnknownKBinding, UnknownKTarget
from bayesmix.result.component_checks import ComponentChecks
from bayesmix.result.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

_MIN_DRAWS_IN_CHAIN = 4


def condition(record: Record, progress: Progress) -> Record:
    """Keep the draws with the most probable number of clusters, and of those the occupied components."""
    draws = record.draws
    frequencies = np.bincount(draws.stats["n_occupied"].ravel())
    n_clusters = int(frequencies.argmax())
    kept = _evenly(draws.stats["n_occupied"] == n_clusters)
    slots = np.argsort(draws.params["counts"][kept] == 0, axis=-1, kind="stable")[..., :n_clusters]
    params = {name: values[kept] for name, values in draws.params.items() if name != "counts"}
    chain, draw, _ = np.indices(slots.shape)
    binding, target = unknown_k_model(record)
    params |= {name: params[name][chain, draw, slots] for name in ("log_pi", *target.per_component())}
    params["log_pi"] = log_softmax(params["log_pi"], -1)

    remark = (
        f"Components are conditional on the most probable number of clusters, {n_clusters} "
        f"(probability {frequencies.max() / frequencies.sum():.2f}); n_clusters() gives the rest."
    )
    with record.computing():
        fixed = binding.with_components(target, n_clusters, remark)
        stats = {name: values[kept] for name, values in draws.stats.items()}
        chosen = replace(draws, target=fixed.target, params=params, stats=stats, chain_modes=(0,) * len(slots))
        relabelled = relabel(chosen, fixed.variables, progress)
        unobserved = ComponentChecks(fixed, chosen, relabelled, record.rows.distinct, sampled=False).unobserved()
        diagnostics = replace(record.diagnostics, findings=(*record.diagnostics.findings, *unobserved))
    whole = replace(record, diagnostics=diagnostics)
    return replace(whole, binding=fixed, draws=chosen, permutation=relabelled.permutation, all_draws=whole)


def unknown_k_model(record: Record) -> tuple[UnknownKBinding, UnknownKTarget]:
    """The binding and the draws' target, for a record that holds all draws of `Mixture("auto")`."""
    binding, target = record.binding, record.draws.target
    if not (isinstance(binding, UnknownKBinding) and isinstance(target, UnknownKTarget)):
        raise TypeError(f"{record.model!r} has a fixed K")
    return binding, target


def _evenly(wanted: Array) -> tuple[Array, Array]:
    """An index [chain, draw] with as many wanted draws from each chain, or of one chain if some have too few."""
    fewest = wanted.sum(1).min()
    if fewest < max(_MIN_DRAWS_IN_CHAIN, wanted.sum(1).mean() / 2):
        chain, draw = np.nonzero(wanted)
        return chain[None], draw[None]
    spaced = [own[np.arange(fewest) * len(own) // fewest] for own in map(np.flatnonzero, wanted)]
    return np.arange(len(wanted))[:, None], np.array(spaced)
