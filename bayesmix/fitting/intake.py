"""From whatever was passed as data to a bound model, and the rows that its engine is fed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.align import Roster
from bayesmix.data.annotations import coded, known_labels, read_weights
from bayesmix.data.digest import LABEL, WEIGHT, digest
from bayesmix.data.loading import loaded
from bayesmix.data.rows import Rows
from bayesmix.data.sources import Held, Source, as_source
from bayesmix.data.stream import Stream, annotated
from bayesmix.data.survey import Sampling, Survey, with_mean_one
from bayesmix.data.table import has_index
from bayesmix.engines.base import Engine
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts import SAMPLE_ROWS
from bayesmix.errors import ModelError
from bayesmix.findings import Finding
from bayesmix.findings.remedies import BY_EM, BY_SVI
from bayesmix.fitting.design import read_sampling, without_design
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.specs import Model
from bayesmix.record.record import FullData
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.text import GROUPS

DIGEST_CELLS = 2_000_000  # a source that is no larger is simply loaded
_MAX_DIGEST_ROWS = 250_000  # of a narrow table; more would slow the search and add little


class Annotations(NamedTuple):
    """What `bm.fit` was told about the rows."""

    sample_weight: Any = None
    labels: Any = None
    groups: str | None = None
    survey: Survey | None = None


@dataclass(frozen=True)
class Bound:
    """A model that has met its data, and is ready for its engine."""

    model: Model
    engine: Engine
    binding: Binding
    rows: Rows  # those that the fit will hold
    feed: Feed
    full_data: FullData | None = None
    findings: tuple[Finding, ...] = ()  # those that need no fit
    requested_backend: str = "auto"
    sampling: Sampling | None = None


Reading = tuple[Binding, Rows, Feed, FullData | None]


def read(
    model: Model, data: Any, given: Annotations, engine: Engine, placement: Placement, progress: Progress
) -> Reading:
    """Hold the rows in memory where possible. Large files, and rows spread over processes, are bound by a sample."""
    by_rows = isinstance(model, Mixture) and model._groups(given.groups) is None and not _is_linked(model)
    if _is_linked(model) and (placement.mesh is not None or placement.single):
        raise ModelError(
            "Rows under Markov or Nested are summed out on one device, in float64. Leave mesh and precision out."
        )
    if placement.n_processes > 1:
        if not by_rows:
            raise ModelError("groups= and your own programs need one process. Use a mesh of its local devices.")
        source = placement.agree(lambda: as_source(data) or Held(data))
        streamed = engine.streams and bool(placement.gather(is_large(source) and not isinstance(source, Held)).any())
        return _bind_digest(model, source, given, engine, streamed, placement, progress)
    if by_rows and engine.streams and (source := as_source(data)) is not None and is_large(source):
        return _bind_digest(model, source, given, engine, True, placement, progress)
    data = loaded(
        data,
        f"Only {BY_EM.text} and {BY_SVI.text} read in batches, for a built-in model of independent rows, without "
        f"{GROUPS}.",
    )
    binding, rows = model._bind(data, given.sample_weight, given.labels, given.groups)
    binding.require_fit(rows, engine.uses_prior, engine.has_posterior)
    return binding, rows, Feed(rows.distinct, placement), None


def _is_linked(model: Any) -> bool:
    return isinstance(model, Mixture) and model.weights is not None and model.weights.linked


def read_survey(
    model: Any, data: Any, given: Annotations, engine: Engine, placement: Placement
) -> tuple[Reading, Sampling, pd.Series | None]:
    """The same for a survey, with its column of weights. The rows' add up to the number of rows that have one."""
    if placement.n_processes > 1:
        raise ModelError("survey= needs one process. Use a mesh of its local devices.")
    if _is_linked(model):
        raise ModelError("A survey's design can't be allowed for under Markov or Nested. Leave it out.")
    survey: Any = given.survey
    whole, table, weight = without_design(model, data, survey, given.groups)
    if survey.columns and given.sample_weight is not None:
        raise ModelError("sample_weight counts copies of rows, and a survey has its own weights. Pass one of the two.")
    binding, rows = model._bind(table, weight if survey.columns else given.sample_weight, given.labels, given.groups)
    rows = replace(rows, weight=with_mean_one(rows.weight)) if survey.columns else rows
    sampling = read_sampling(survey, whole, binding, engine)
    n_strata = len(sampling.stratum) - sampling.degrees_of_freedom
    remark = f"{survey!r}: {len(sampling.stratum):,} sampling units" + (
        f" in {n_strata:,} strata." if n_strata > 1 else "."
    )
    remark = remark if survey.columns else "Standard errors are by the sandwich estimator."
    binding = replace(binding, remarks=[*binding.remarks, remark])
    return (binding, rows, Feed(rows.distinct, placement), None), sampling, whole.get(survey.weights)


def _digest_rows(source: Source) -> int:
    return int(np.clip(DIGEST_CELLS // len(source.names), SAMPLE_ROWS, _MAX_DIGEST_ROWS))


def is_large(source: Source) -> bool:
    return source.n_rows > _digest_rows(source)


def _bind_digest(
    model: Any,
    source: Source,
    given: Annotations,
    engine: Engine,
    streamed: bool,
    placement: Placement,
    progress: Progress,
) -> Reading:
    extra = placement.agree(lambda: _extra_columns(source, given))

    def counted() -> Iterator[pd.DataFrame]:
        for batch in annotated(source, extra):
            yield batch
            progress.advance(len(batch))

    progress.stage("Surveying the rows", source.n_rows)
    table = digest(counted(), _digest_rows(source) if streamed else SAMPLE_ROWS, placement)
    weight, labels = table.pop(WEIGHT).to_numpy(), table.pop(LABEL).to_numpy() if LABEL in table else None
    binding, sample = model._bind(table, weight, labels)
    known = [] if labels is None else coded(pd.Series(labels), model.n_components)[1]
    stream, n_rows = Stream(source, binding.read, extra, known), int(placement.gather(source.n_rows).sum())
    if streamed:
        feed = Feed(sample.distinct, placement, sample.distinct, n_rows, stream)
    else:
        own = placement.agree(lambda: stream.take(np.arange(source.n_rows), 'Use engine="svi", or more processes.'))
        feed = Feed(own.distinct, placement, sample.distinct, n_rows)
    how = "read in batches" if placement.n_processes == 1 else f"shared among {placement.n_processes} processes"
    remark = f"The rows were {how}. Starts, plots and LOO use a sample of {len(sample):,}."
    return replace(binding, remarks=[*binding.remarks, remark]), sample, feed, FullData(n_rows, stream)


def _extra_columns(source: Source, given: Annotations) -> dict[str, Any]:
    if isinstance(source, Held):
        roster = Roster(source.table.index, table=source.table)
    elif source.named and any(map(has_index, (given.sample_weight, given.labels))):
        first, *others = (batch.index for batch in source.batches())
        roster = Roster(first.append(others))
    else:
        roster = Roster(pd.RangeIndex(source.n_rows), labelled=False)
    extra = {} if given.sample_weight is None else {WEIGHT: read_weights(given.sample_weight, roster)}
    return extra if given.labels is None else extra | {LABEL: known_labels(given.labels, roster).array}
