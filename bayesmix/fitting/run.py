"""Running an engine on bound data, and making a Fit of what comes back."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesmix import backends
from bayesmix.analysis.diagnostics import Finding, diagnose, diagnose_not_finite
from bayesmix.analysis.posterior import relabel
from bayesmix.analysis.unknown import collapsed_clusters, diagnose_unknown_k
from bayesmix.backends.choice import for_fit
from bayesmix.data.rows import Rows
from bayesmix.density.base import Binding
from bayesmix.engines.base import Draws, Engine
from bayesmix.engines.feed import Feed
from bayesmix.errors import DataError, ModelError
from bayesmix.result.component_checks import ComponentChecks, describe_collapse, row_noun
from bayesmix.result.core import FullData
from bayesmix.result.fit import Fit
from bayesmix.result.unknown import condition
from bayesmix.runtime import Progress
from bayesmix.runtime.checkpoint import recording
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.tasks import limit_threads

_N_PROBED_DRAWS = 8
_MAX_ROUNDING = 0.5  # in the log-likelihood of all rows: as much as one posterior sd of a parameter


class Bound(NamedTuple):
    """A model that has met its data. `rows` are those that the fit will hold, and `doubts` what is wrong already."""

    binding: Binding
    rows: Rows
    feed: Feed
    full_data: FullData | None = None
    doubts: tuple[Finding, ...] = ()


def run(
    model: Any,
    bound: Bound,
    engine: Engine,
    seed: int,
    progress: Progress,
    checkpoint: os.PathLike[str] | str | None,
    requested: str = "auto",
) -> Fit:
    """`requested` is the `backend` argument of `bm.fit`."""
    feed, target = bound.feed, bound.binding.target
    backend = for_fit(requested, feed.placement, lambda: engine.rehearse(target, feed.sample))
    # Calls that span devices must all be made in one order.
    with backends.using(backend), limit_threads(None if feed.placement.mesh is None else 1), ExitStack() as stack:
        if checkpoint is not None:
            identity = repr([engine, seed, backend.name, *_fingerprints(bound)])
            stack.enter_context(recording(checkpoint, identity, feed.placement))
        try:
            engine, draws, note = engine.choose(target, feed, seed, progress)
        except ModelError as error:
            wild = [doubt.message for doubt in bound.doubts if doubt.kind == "wild"]
            if wild and "not finite" in str(error):
                raise DataError(f"No start could be fitted. {wild[0]}") from error
            raise
    if note:
        bound = bound._replace(doubts=(*bound.doubts, Finding("engine", note, harmless=True)))
    return conclude(model, bound, engine, seed, draws, progress, backend.name, requested)


def _fingerprints(bound: Bound) -> Iterator[Any]:
    """What the draws depend on, besides the engine and the seed. A density sees into priors and programs."""
    target, (rows, placement) = bound.binding.target, (bound.feed.sample, bound.feed.placement)
    rng = np.random.default_rng(0)
    u = rng.normal(size=target.size) / 9
    probe = Feed(rows.subsample(96, rng)).density(target).value_and_gradient(u, 1.0)
    arrays = rows.hashes(), rows.weight, *probe, *jax.tree.leaves(target), getattr(target, "prior_on_k", ())
    yield from (hashlib.sha256(np.asarray(array).tobytes()).hexdigest() for array in arrays)
    yield bound.feed.n_rows, placement.single, placement.n_local, placement.n_processes, jax.default_backend()
    yield from map(version, ("bayesmix", "jax", "numpyro"))


def conclude(
    model: Any,
    bound: Bound,
    engine: Engine,
    seed: int,
    draws: Draws,
    progress: Progress,
    backend: str = "xla",
    requested: str = "auto",
) -> Fit:
    """Diagnostics come after relabelling, or swapped labels would read as poor mixing."""
    binding, rows, feed, full_data, doubts = bound
    findings = list(doubts)
    permutation = np.tile(np.arange(draws.target.n_components), (int(np.prod(draws.shape)), 1))
    with backends.using(backends.preferred(requested)):
        if broken := diagnose_not_finite(draws, engine.kind, findings):
            if draws.target.unknown_k:  # there is no number of clusters to condition on
                raise ModelError(" ".join(broken.messages))
            diagnostics = broken
        elif draws.target.unknown_k:
            if (collapsed := collapsed_clusters(draws)) is not None:
                message = describe_collapse(binding, draws, permutation, collapsed)
                findings.append(Finding("collapsed", f"Some clusters {message}"))
            diagnostics = diagnose_unknown_k(draws, findings)
        else:
            relabelled = relabel(draws, binding.variables, progress)
            progress.stage("Checking")
            findings += ComponentChecks(binding, draws, relabelled, feed.sample, full_data is not None).findings()
            diagnostics = diagnose(draws, relabelled, engine, findings, row_noun(binding))
            permutation = relabelled.permutation
        diagnostics = replace(diagnostics, findings=(*diagnostics.findings, *_rounding(draws, feed)))
    fit = Fit(
        model,
        engine,
        seed,
        diagnostics,
        binding,
        rows,
        draws,
        permutation,
        progress.show,
        full_data,
        backend,
        requested,
    )
    return condition(fit, progress) if draws.target.unknown_k else fit


def _rounding(draws: Draws, feed: Feed) -> Iterator[Finding]:
    """Float32 against float64 on the relabelling rows. Rounding errors add up as the square root of their number."""
    if not feed.placement.single:
        return
    rows = replace(draws.relabelling_rows, weight=np.ones(len(draws.relabelling_rows)))
    params = {name: values[:_N_PROBED_DRAWS] for name, values in draws.flat.items()}
    with backends.using(backends.preferred("xla")):
        single, double = (
            Feed(rows, Placement(single=single)).log_likelihoods(draws.target, params, None, Progress(False))
            for single in (True, False)
        )
    error = np.sqrt(np.mean((single - double) ** 2) * feed.sample.weight.sum() / len(rows))
    if not error < _MAX_ROUNDING:
        yield Finding(
            "precision",
            f"Float32 puts an error of about {error:.2g} into the log-likelihood, which is enough to move the "
            'answers. Fit again with precision="float64".',
        )
