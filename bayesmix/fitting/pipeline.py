"""`bm.fit`, from top to bottom.

    table --bind--> rows, target --run--> raw draws --conclude--> relabelled draws, diagnostics: a Fit

`bm.select` calls `bind` and `run` once for each of its models.
"""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from jax.sharding import Mesh

from bayesmix import backends
from bayesmix.backends.choice import for_fit
from bayesmix.checks import inputs, units, verdict
from bayesmix.checks import model as model_checks
from bayesmix.data.survey import Survey
from bayesmix.engines.base import BUDGET, Engine
from bayesmix.engines.run import run_engine
from bayesmix.engines.scoring import as_sampled
from bayesmix.errors import DataError, FitWarning, InputWarning, ModelError, NoFiniteStartError, require_count, warn
from bayesmix.findings import Finding, Kind, Severity, warn_of
from bayesmix.findings.remedies import BY_EM
from bayesmix.fitting import intake
from bayesmix.fitting.arguments import as_engine, require_model
from bayesmix.fitting.guesses import with_guess
from bayesmix.fitting.intake import Annotations, Bound
from bayesmix.models.specs import Model
from bayesmix.record.record import Record
from bayesmix.result.conclusion import conclude
from bayesmix.result.fit import Fit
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
    init: Any = None,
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
        How many times each row counts. Like `labels`, a Series is matched by its index, and an array by position.
    labels : array-like, optional
        The class of each row where it is known, and a gap or -1 elsewhere.
    groups : str, optional
        A column that names each row's subject. A subject's rows share one component, and the results
        (assignments, LOO) have one row for each subject, in order of first appearance. Under `Markov` each row
        keeps a class of its own. For known groups such as sexes, see `by` in `Mixture`.
    survey : Survey, optional
        A sampling design: weights, strata and clusters. Intervals and standard errors then allow for it.
    init : array-like, dict or Fit, optional
        A start: a class for each row, matched as `labels` is; values named as in ``fit.posterior``; or an earlier fit.
        It competes with the search's own starts, and pins nothing.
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
    if init is not None:
        bound = with_guess(bound, init, data)
    warn_before_fit(bound.findings)  # now, since the run may be long

    with Progress(progress) as bar:
        record = run(bound, seed, bar, checkpoint)
    if init is not None:
        note = Finding(Kind.INIT, "One start was init, which pins nothing.", severity=Severity.NOTE)
        record = record.with_findings([note])
    if problems := [found for found in record.diagnostics.problems if found not in bound.findings]:
        warn("\n".join(found.text for found in problems), kinds=(found.kind for found in problems))
    return Fit(record)


def warn_before_fit(findings: Iterable[Finding]) -> None:
    """Most findings that need no fit are about its data."""
    for finding in (one for one in findings if not (one.harmless and one.kind is Kind.UNIDENTIFIED)):
        warn_of([finding], FitWarning if finding.kind in (Kind.IGNORED, Kind.UNIDENTIFIED) else InputWarning)


def bind(
    model: Model,
    data: Any,
    given: Annotations,
    engine: Engine,
    placement: Placement,
    progress: Progress,
    backend: str = "auto",
) -> Bound:
    """Turn the table into rows and the model into a target. Refuse bad input, and note what is suspect."""
    with backends.using(backends.preferred(backend)):
        if given.survey is None:
            reading, sampling, of_survey = intake.read(model, data, given, engine, placement, progress), None, None
        else:
            reading, sampling, of_survey = intake.read_survey(model, data, given, engine, placement)
        binding, rows, feed, full_data = reading
        findings = (
            *inputs.of_table(binding, rows, given.sample_weight),
            *inputs.of_labels(given.labels, binding.target.n_components),
            *units.known_groups(binding, rows),
            *model_checks.findings(model, binding, rows, engine),
            *(inputs.of_design(sampling, of_survey) if sampling and sampling.survey.columns else ()),
        )
    if engine.has_posterior and not binding.target.size:
        raise ModelError(f"This model has nothing to estimate, and so no posterior. {BY_EM.text} gives its likelihood.")
    return Bound(model, engine, binding, rows, feed, full_data, findings, backend, sampling)


def run(
    bound: Bound,
    seed: int,
    progress: Progress,
    checkpoint: str | os.PathLike[str] | None = None,
    budget: float = BUDGET,
) -> Record:
    """Fit one bound model, and leave its findings in the diagnostics for the caller to warn of.

    Several threads may call this at once, each with its own `progress`, unless they share a mesh.
    """
    target, feed = bound.binding.target, bound.feed
    backend = for_fit(
        bound.requested_backend, feed.placement, target, feed.sample, partial(bound.engine.dry_run, target)
    )
    try:
        engine, draws, note = run_engine(bound.engine, target, feed, seed, backend, progress, checkpoint, budget)
    except NoFiniteStartError as error:
        if likely_causes := [found for found in bound.findings if found.kind in (Kind.CODE, Kind.OUTLYING)]:
            raise DataError(f"No start could be fitted. {likely_causes[0].text}") from error
        raise
    notes = [Finding(Kind.ENGINE, note, severity=Severity.NOTE)] if note else []
    record = Record(
        model=bound.model,
        engine=engine,
        seed=seed,
        binding=bound.binding,
        rows=bound.rows,
        draws=draws,
        permutation=as_sampled(draws).permutation,
        diagnostics=verdict.unchecked((*bound.findings, *notes), draws, engine),
        full_data=bound.full_data,
        sampling=bound.sampling,
        backend=backend.name,
        requested_backend=bound.requested_backend,
        placement=feed.placement,
        show_progress=progress.show,
    )
    return conclude(record, progress)
