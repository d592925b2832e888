"""`bm.fit`, from top to bottom.

    table --bind--> rows, target --draw--> raw draws --conclude--> relabelled draws, diagnostics: a Fit

`bm.select` calls `bind` and `run` once for each of its models.
"""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from jax.sharding import Mesh

from bayesmix import backends
from bayesmix.analysis.diagnostics import Finding, diagnose_not_finite
from bayesmix.analysis.posterior import relabel
from bayesmix.analysis.scoring import as_sampled
from bayesmix.backends.base import Backend
from bayesmix.backends.choice import for_fit
from bayesmix.data.survey import Survey
from bayesmix.engines.base import Choice, Draws, Engine
from bayesmix.engines.run import run_engine
from bayesmix.errors import DataError, FitWarning, InputWarning, ModelError, require_count, warn
from bayesmix.fitting import intake, sandwich, verdict
from bayesmix.fitting.arguments import Model, as_engine, require_model
from bayesmix.fitting.fit import Fit
from bayesmix.fitting.intake import Annotations, Bound
from bayesmix.fitting.intake.cells import doubts_about_cells
from bayesmix.fitting.intake.counts import doubts_about_weights, positive_weights, require_countable
from bayesmix.fitting.intake.design import doubts_about_design
from bayesmix.fitting.intake.requests import doubts_about_requests
from bayesmix.result.record import Record
from bayesmix.result.unknown import condition
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement


def fit(
    model: Model,
    data: Any,
    engine: str | Engine | None = None,
    *,
    seed: int = 0,
    sample_weight: Any = None,
    labels: Any = None,
    groups: str | None = None,
    survey: Survey | None = None,
    progress: bool = True,
    mesh: Mesh | None = None,
    precision: str = "float64",
    checkpoint: str | os.PathLike[str] | None = None,
    backend: str = "auto",
) -> Fit:
    """Fit a mixture model to a table.

    A fit that can't be trusted warns, and says why in its `diagnostics`.

    Parameters
    ----------
    model : Mixture, or the result of from_numpyro
        What to fit.
    data : DataFrame, Series, array, sparse matrix or path
        One row for each observation, with NaN for a missing cell. A DataFrame may be from pandas, Polars or Arrow.
        EM and SVI read a Parquet file or folder, or a memory-mapped array, in batches.
    engine : {"nuts", "gibbs", "svi", "em"} or engine, optional
        An object such as ``NUTS(draws=2000)`` sets options. The default is NUTS, or Gibbs for ``Mixture("auto")``
        and where NUTS would take minutes or mix slowly. ``fit.engine`` says which ran.
    seed : int, default 0
        The same seed gives the same draws.
    sample_weight : array-like, optional
        How many times each row counts.
    labels : array-like, optional
        The class of each row where it is known, and a gap or -1 elsewhere.
    groups : str, optional
        A column that names each row's subject. A subject's rows share one component, and the results
        (assignments, LOO) have one row for each subject, in order of first appearance.
    survey : Survey, optional
        A sampling design: weights, strata and clusters. Intervals and standard errors then allow for it.
    progress : bool, default True
        Whether to show a progress bar.
    mesh : jax.sharding.Mesh, optional
        Devices that share the rows. With several processes, each passes only its own rows.
    precision : {"float64", "float32"}, default "float64"
        The precision of the pass over the rows. Sums and parameters stay in float64.
    checkpoint : path, optional
        A file that keeps the work done. The same call, made again, goes on from it to the same draws.
    backend : {"auto", "native", "xla"}, default "auto"
        "native" runs on the C++ core, with nothing to compile, and "auto" takes the core wherever it serves.
        ``fit.backend`` says which ran.

    Returns
    -------
    Fit
        The relabelled posterior, with diagnostics and methods for clustering and prediction.

    Examples
    --------
    >>> import bayesmix as bm
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
    >>> fit.diagnostics.ok
    True
    >>> fit.posterior["pi"].mean(["chain", "draw"]).round(1).values
    array([0.6, 0.4])
    """
    require_model(model)
    require_count("seed", seed, 0)
    engine, placement = as_engine(engine, model), Placement.of(mesh, precision)

    with Progress(progress) as bar:
        bound = bind(model, data, Annotations(sample_weight, labels, groups, survey), engine, placement, bar, backend)
    for doubt in bound.doubts:  # now, since the run may be long
        warn(doubt.message, FitWarning if doubt.kind in ("ignored", "unidentified") else InputWarning)

    with Progress(progress) as bar:
        result = run(bound, seed, bar, checkpoint)
    doubts = [found for found in result.diagnostics.findings if not found.harmless and found not in bound.doubts]
    if doubts:
        warn("\n".join(doubt.message for doubt in doubts))
    return result


def bind(
    model: Model,
    data: Any,
    given: Annotations,
    engine: Engine,
    placement: Placement,
    progress: Progress,
    backend: str = "auto",
) -> Bound:
    """Turn the table into rows and the model into a target. Refuse bad input, and note what is doubtful."""
    with backends.using(backends.preferred(backend)):
        weight = positive_weights(given.sample_weight)
        placement.agree(lambda: require_countable(weight))
        if given.survey is None:
            reading, sampling = intake.read(model, data, given, engine, placement, progress), None
        else:
            reading, sampling = intake.read_survey(model, data, given, engine, placement)
        binding, rows, feed, full_data = reading
        doubts = (
            *doubts_about_cells(binding, rows),
            *doubts_about_weights(weight, binding.target.n_free, rows),
            *doubts_about_requests(model, binding, rows, engine),
            *doubts_about_design(sampling),
        )
    return Bound(model, engine, binding, rows, feed, full_data, doubts, backend, sampling)


def run(bound: Bound, seed: int, progress: Progress, checkpoint: str | os.PathLike[str] | None = None) -> Fit:
    """Fit one bound model, and leave its doubts in the diagnostics for the caller to warn of.

    Several threads may call this at once, each with its own `progress`, unless they share a mesh.
    """
    target, feed = bound.binding.target, bound.feed
    backend = for_fit(bound.requested_backend, feed.placement, feed.sample, partial(bound.engine.rehearse, target))
    engine, draws, note = _draw(bound, seed, backend, progress, checkpoint)
    notes = [Finding("engine", note, harmless=True)] if note else []
    bound = replace(bound, engine=engine, doubts=(*bound.doubts, *notes))
    return Fit(conclude(bound, draws, seed, backend.name, progress))


def _draw(
    bound: Bound, seed: int, backend: Backend, progress: Progress, checkpoint: str | os.PathLike[str] | None
) -> Choice:
    """Run the engine. Where it finds no finite start, a wild cell is the likely cause."""
    try:
        return run_engine(bound.engine, bound.binding.target, bound.feed, seed, backend, progress, checkpoint)
    except ModelError as error:
        wild = [doubt.message for doubt in bound.doubts if doubt.kind == "wild"]
        if wild and "not finite" in str(error):
            raise DataError(f"No start could be fitted. {wild[0]}") from error
        raise


def conclude(bound: Bound, draws: Draws, seed: int, backend: str, progress: Progress) -> Record:
    """Relabel the draws and then diagnose them. In the other order, swapped labels would read as poor mixing."""
    unknown_k, permutation = draws.target.unknown_k, as_sampled(draws).permutation
    with backends.using(backends.preferred(bound.requested_backend)):
        if not_finite := diagnose_not_finite(draws, bound.engine, list(bound.doubts)):
            if unknown_k:  # there is no number of clusters to condition on
                raise ModelError(" ".join(not_finite.messages))
            diagnostics = not_finite
        elif unknown_k:  # `condition` relabels the draws that it keeps
            diagnostics = verdict.of_unknown_k(bound, draws)
        else:
            relabelled = relabel(draws, bound.binding.variables, progress)
            progress.stage("Checking")
            permutation, diagnostics = relabelled.permutation, verdict.of_fixed_k(bound, draws, relabelled)
        diagnostics = verdict.with_rounding(diagnostics, draws, bound.feed)

    record = Record(
        model=bound.model,
        engine=bound.engine,
        seed=seed,
        binding=bound.binding,
        rows=bound.rows,
        draws=draws,
        permutation=permutation,
        diagnostics=diagnostics,
        full_data=bound.full_data,
        sampling=bound.sampling,
        backend=backend,
        requested_backend=bound.requested_backend,
        placement=bound.feed.placement,
        show_progress=progress.show,
    )
    if not_finite:
        return record
    record = condition(record, progress) if unknown_k else record
    with record.computing():
        record = verdict.with_assumptions_checked(record)
        if record.sampling is not None and record.engine.has_posterior:
            record = sandwich.corrected(record, record.sampling, progress)
    return record
