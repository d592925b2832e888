"""The result of `Mixture("auto")`: components conditional on their most probable number, and the rest on all draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from bayesmix.analysis.criteria import Elpd
from bayesmix.analysis.partition import Partition
from bayesmix.analysis.posterior import relabel
from bayesmix.errors import ModelError
from bayesmix.result.component_checks import ComponentChecks
from bayesmix.result.fit import Fit
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class UnknownKFit(Fit):
    _all_draws: Fit

    @property
    def _unconditional(self) -> Fit:
        return self._all_draws

    def loo(self, *args: Any, **options: Any) -> Elpd:
        return self._all_draws.loo(*args, **options)

    def waic(self, **options: Any) -> Elpd:
        return self._all_draws.waic(**options)

    def score_samples(self, data: Any = None) -> Array:
        return self._all_draws.score_samples(data)

    def coclustering(self, rows: Any = None) -> pd.DataFrame:
        return self._all_draws.coclustering(rows)

    def partition(self, rows: Any = None, prob: float = 0.95) -> Partition:
        return self._all_draws.partition(rows, prob)

    def n_clusters(self, *, prior: bool = False, occupied: bool = True) -> pd.Series:
        return self._all_draws.n_clusters(prior=prior, occupied=occupied)

    def stack_chains(self) -> Any:
        raise ModelError('The chains of Mixture("auto") should agree without stacking. Ask for more draws.')


def condition(fit: Fit, progress: Progress) -> UnknownKFit:
    """Keep the draws with the most probable number of clusters, and of those the occupied components."""
    draws: Any = fit._draws
    binding: Any = fit._binding
    frequencies = np.bincount(draws.stats["n_occupied"].ravel())
    n_clusters = int(frequencies.argmax())
    kept = _evenly(draws.stats["n_occupied"] == n_clusters)
    slots = np.argsort(draws.params["counts"][kept] == 0, axis=-1, kind="stable")[..., :n_clusters]
    params = {name: values[kept] for name, values in draws.params.items() if name != "counts"}
    chain, draw, _ = np.indices(slots.shape)
    params |= {name: params[name][chain, draw, slots] for name in ("log_pi", *draws.target.per_component())}
    params["log_pi"] = log_softmax(params["log_pi"], -1)

    remark = (
        f"Components are conditional on the most probable number of clusters, {n_clusters} "
        f"(probability {frequencies.max() / frequencies.sum():.2f}); n_clusters() gives the rest."
    )
    with fit._computing():
        fixed = binding.with_components(draws.target, n_clusters, remark)
        stats = {name: values[kept] for name, values in draws.stats.items()}
        chosen = replace(draws, target=fixed.target, params=params, stats=stats, chain_modes=(0,) * len(slots))
        relabelled = relabel(chosen, fixed.variables, progress)
        unobserved = ComponentChecks(fixed, chosen, relabelled, fit._rows.distinct, sampled=False).unobserved()
        fit = replace(fit, diagnostics=replace(fit.diagnostics, findings=(*fit.diagnostics.findings, *unobserved)))
    changes = {"_binding": fixed, "_draws": chosen, "_permutation": relabelled.permutation, "_all_draws": fit}
    return UnknownKFit(**{name: getattr(fit, name) for name in Fit.__dataclass_fields__} | changes)


def _evenly(wanted: Array) -> tuple[Array, Array]:
    """An index [chain, draw] with as many wanted draws from each chain, or of one chain if some have too few."""
    fewest = wanted.sum(1).min()
    if fewest < max(4, wanted.sum(1).mean() / 2):
        chain, draw = np.nonzero(wanted)
        return chain[None], draw[None]
    spaced = [own[np.arange(fewest) * len(own) // fewest] for own in map(np.flatnonzero, wanted)]
    return np.arange(len(wanted))[:, None], np.array(spaced)
