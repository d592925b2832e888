"""Everything that a fit holds. `Fit`'s methods, plots, storage, reports and comparisons all read this record."""

import functools
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from bayesmix import backends
from bayesmix.analysis.occupancy import draw_assignments
from bayesmix.analysis.posterior import report
from bayesmix.data.links import Units
from bayesmix.data.rows import Rows, group_codes
from bayesmix.data.stream import Stream
from bayesmix.data.survey import Sampling
from bayesmix.engines.base import Draws, Engine, random_key
from bayesmix.engines.scoring import Reducer, Scorer
from bayesmix.errors import DataError, ModelError
from bayesmix.findings import Finding, Kind
from bayesmix.findings.diagnostics import Diagnostics
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.models.binding import Binding, Observed
from bayesmix.models.mixture.part import Part
from bayesmix.models.specs import Model
from bayesmix.record import labelled
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.random import Purpose, generator
from bayesmix.text import KFOLD, option, private, row_listing, with_class_names

if TYPE_CHECKING:
    import xarray as xr

_QUIET_WORK = 1e8  # draws x rows x components that finish before a bar could be read
_DRAWS_OF_Z = 1000  # give a mean to 3% of its sd

Result = TypeVar("Result")


class FullData(NamedTuple):
    """The rows of a fit that holds only a weighted sample of them."""

    n_rows: int  # in all processes
    stream: Stream | None = None  # this process's own, unless the fit was loaded from a file


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Record:
    """What was fitted, to what, and what came of it."""

    model: Model
    engine: Engine
    seed: int
    binding: Binding
    rows: Rows  # the training rows, or a sample of `full_data`
    draws: Draws  # under the labels that the sampler used
    permutation: Array  # [S, K]: component k of draw s is component permutation[s, k] of the raw draw
    diagnostics: Diagnostics
    full_data: FullData | None = None
    sampling: Sampling | None = None  # a survey's design. The rows' weights are then sampling weights, with mean 1
    all_draws: "Record | None" = None  # with K unknown, where `draws` are those with the likeliest number of clusters
    backend: str = "xla"  # what ran the engine

    # These belong to the call and not to the result, so a saved fit goes without them.
    requested_backend: str = "auto"
    placement: Placement = field(default_factory=Placement)
    show_progress: bool = True
    cache: dict[str, Any] = field(default_factory=dict, init=False)  # see `cached`

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the mesh, which belongs to one process, and unused columns, which may be private."""
        binding = self.binding.without_unused_columns()
        state = vars(self) | {"placement": self.placement.replace(mesh=None), "binding": binding}
        if self.full_data and (stream := self.full_data.stream):
            would_leak = stream.source.holds_cells and len(binding.schema.used) < len(stream.source.names)
            state["full_data"] = FullData(self.n_rows, None if would_leak else replace(stream, read=binding.read))
        return state

    @property
    def n_rows(self) -> int:
        return self.full_data.n_rows if self.full_data else len(self.rows)

    @property
    def n_draws(self) -> int:
        """S, in all chains."""
        return len(self.permutation)

    @property
    def n_components(self) -> int:
        return self.permutation.shape[1]

    @property
    def classes(self) -> list[Any]:
        """The name of each component."""
        return self.binding.classes

    @property
    def noun(self) -> str:
        """Either "row" or "subject"."""
        return self.binding.noun

    @property
    def stacked(self) -> bool:
        """Whether the draws were resampled by `stack_chains`."""
        return "source_chain" in self.draws.stats

    @property
    def unknown_k(self) -> bool:
        return self.unconditional.draws.target.unknown_k

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.binding.parts

    @cached_property
    def columns(self) -> list[Observed]:
        return self.binding.columns(self.rows)

    @property
    def modelled(self) -> list[Observed]:
        return [column for column in self.columns if column.modelled]

    @property
    def finite(self) -> bool:
        return not self.diagnostics.has(Kind.NOT_FINITE)

    @cached_property
    def counted(self) -> Rows:
        """The training rows as criteria count them."""
        return self.binding.without_blanks(self.rows)

    @property
    def design(self) -> Sampling | None:
        """`sampling`, unless that asks only for sandwich errors."""
        return self.sampling if self.sampling and self.sampling.survey.columns else None

    @property
    def has_counts(self) -> bool:
        """Whether the weights say how often each row was seen, and not how many others it stands for."""
        return self.design is None and self.full_data is None and not (self.rows.weight % 1).any()

    def effective(self, rows: Rows) -> Rows:
        """Training rows for a test. Weights that are no counts add up to at most Kish's effective number of rows."""
        shrinkage = 1.0 if self.has_counts else min(1.0, rows.weight.sum() / (rows.weight @ rows.weight))
        return replace(rows, weight=rows.weight * shrinkage)

    # Other forms of it

    @property
    def unconditional(self) -> "Record":
        """The record with all draws, for answers that depend on neither the labels nor K."""
        return self.all_draws or self

    @property
    def on_held_rows(self) -> Self:
        """The record as if it had no rows but those in memory, for pictures."""
        return replace(self, full_data=None) if self.full_data else self

    @property
    def normalised(self) -> Self:
        """The record with a density that integrates to one, where a `Uniform()` reaches further to assign rows."""
        return replace(self, draws=replace(self.draws, target=self.draws.target.normalised()))

    def in_group(self, group: int) -> Self:
        """The record with only one known group's rows and parts, for summaries that go column by column."""
        rows = self.rows.take(np.flatnonzero(group_codes(self.rows.fields) == group))
        return replace(self, binding=self.binding.in_group(group), rows=rows)

    def take(self, draws: Array) -> Self:
        """The record with the draws at these positions, as one chain."""
        params = {name: values[None, draws] for name, values in self.draws.flat.items()}
        stats = {name: values.ravel()[None, draws] for name, values in self.draws.stats.items()}
        return replace(self, draws=replace(self.draws, params=params, stats=stats), permutation=self.permutation[draws])

    def at(self, scorer: Scorer) -> Self:
        """The record with the scorer's draws in place of its own."""
        record = self.take(np.zeros(len(scorer.permutation), int))
        draws = replace(record.draws, params={name: values[None] for name, values in scorer.params.items()})
        return replace(record, draws=draws, permutation=scorer.permutation, show_progress=False)

    def with_diagnostics(self, diagnostics: Diagnostics) -> Self:
        whole = self.all_draws and replace(self.all_draws, diagnostics=diagnostics)
        return replace(self, diagnostics=diagnostics, all_draws=whole)

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        return self.with_diagnostics(self.diagnostics.with_findings(findings))

    def reworded(self, change: Callable[[str], str]) -> Self:
        """The record with a change to the text of its findings and remarks."""
        findings = tuple(replace(finding, text=change(finding.text)) for finding in self.diagnostics.findings)
        record = self.with_diagnostics(replace(self.diagnostics, findings=findings))
        return replace(record, binding=replace(self.binding, remarks=list(map(change, self.binding.remarks))))

    def with_classes(self, names: list[Any]) -> Self:
        record = self.reworded(partial(with_class_names, names=dict(zip(self.classes, names, strict=True))))
        return replace(record, binding=replace(record.binding, classes=names))

    def with_progress(self, show: bool) -> Self:
        """The record with its progress bars on or off."""
        record = replace(self, show_progress=show, all_draws=self.all_draws and self.all_draws.with_progress(show))
        record.cache.update(self.cache)
        return record

    # Its draws

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.draws.target, self.draws.flat, self.permutation)

    @property
    def first(self) -> Scorer:
        """The scorer of one draw, which is enough for names and shapes."""
        return self.scorer.take(np.arange(1))

    @property
    def best(self) -> Scorer:
        """The scorer of the draw of highest likelihood."""
        totals = np.nan_to_num(self.draws.stats["total_log_likelihood"].ravel(), nan=-np.inf)
        return self.scorer.take(np.array([totals.argmax()]))

    def reported(self, scorer: Scorer | None = None) -> Params:
        """The quantities that the user sees, each [S, ...]: under its own draws, or under those of `scorer`."""
        with self.computing():
            return report(scorer or self.scorer, self.binding.variables)

    @cached_property
    def posterior(self) -> "xr.Dataset":
        reported = self.reported()
        return labelled.posterior_dataset(reported | self.generated(reported, True), self.binding, self.draws.shape)

    def generated(self, reported: Params, random: bool = False) -> Params:
        """What follows from some reported draws. With `random` they are its own, and what needs z is included.

        An estimate has the mean of that over many draws of z.
        """
        if not (names := [name for name in self.binding.generated if random or not self.binding.is_random(name)]):
            return {}
        rng, needs_z = generator(self.seed, Purpose.GENERATED), any(map(self.binding.is_random, names))
        repeats = _DRAWS_OF_Z if needs_z and not self.engine.has_posterior else 1
        draws = np.arange(len(next(iter(reported.values())))).repeat(repeats)
        with self.computing():
            z = draw_assignments(self.scorer.take(draws), self.rows, rng) if needs_z else np.zeros((len(draws), 1), int)
            values = self.binding.generate(
                {name: own[draws] for name, own in reported.items()}, z, random_key(rng, len(draws))
            )
        return {name: values[name].mean(0, keepdims=True) if repeats > 1 else values[name] for name in names}

    def by_component(self, name: str, values: Array) -> Array:
        """A variable's draws [S, ...] as [S, K, entries], with NaN for the components that lack it."""
        _, axis, components = self.binding.variables[name]
        moved = values[:, None] if axis is None else np.moveaxis(values, axis + 1, 1)
        whole = np.full((len(values), self.n_components, math.prod(moved.shape[2:])), np.nan)
        whole[:, slice(None) if axis is None else list(components)] = moved.reshape(*moved.shape[:2], -1)
        return whole

    def entry_names(self, name: str) -> list[str]:
        """Those of the entries in `by_component`."""
        dims, axis, _ = self.binding.variables[name]
        first = self.posterior[name] if axis is None else self.posterior[name].isel({dims[axis]: 0})
        return labelled.entry_names(first.to_dataset())

    # Passes over rows

    def computing(self) -> AbstractContextManager[None]:
        """Summaries go to the native core, unless the user chose XLA or wrote a model that XLA fitted."""
        return backends.using(backends.after_fit(self.requested_backend, self.backend, self.draws.target))

    def progress(self, n_rows: int) -> Progress:
        """A bar for a pass over so many rows, if that takes long enough to need one."""
        return Progress(self.show_progress and n_rows * self.permutation.size > _QUIET_WORK)

    def reduce(self, rows: Rows, reduce: Reducer, stage: str = "Scoring rows") -> tuple[Array, ...]:
        """`Scorer.map` under every draw. Refuses a row with no finite density, which argmax would assign anyway."""

        def checked(responsibilities: Array, log_likelihood: Array) -> tuple[Array, ...]:
            return *reduce(responsibilities, log_likelihood), ~np.asarray(np.isfinite(log_likelihood).all(0))

        with self.computing(), self.progress(len(rows)) as progress:
            *results, broken = self.scorer.map(rows, checked, progress, stage)
        if broken.any() and self.finite:
            if isinstance(rows, Units):
                self.reduce(rows.rows, lambda *_: ())  # names the row
            remedy = "Correct its values."
            if largest := self.binding.largest_cell(rows.take(np.flatnonzero(broken)[:1])):
                size = private(f"{largest[1]:.3g}")
                remedy = f"Check column {largest[0]!r}, which holds its largest value, of size {size}."
            raise DataError(
                f"The density of {self.noun} {row_listing(rows.index[broken])} is not finite: it lies too "
                f"far from the training data, or no component can produce it. {remedy}"
            )
        return tuple(results)

    def probabilities(self, rows: Rows | None = None) -> Array:
        """The mean responsibilities [N, K] of some rows, by default those that it holds."""
        return self.reduce(rows or self.rows, lambda responsibilities, _: (responsibilities.mean(0).T,))[0]

    # What it can't do

    def require_independent_rows(self, what: str) -> None:
        if self.sampling is not None:
            raise ModelError(
                f"{what} takes rows as independent draws, and this fit has a survey design. Use "
                f"{KFOLD}, which leaves out whole clusters, or BIC after EM."
            )

    def require_units(self, what: str) -> None:
        """Of criteria that leave out one independent unit at a time."""
        self.binding.require_scores(what)
        if self.binding.schema.links and len(self.rows.units) == 1:
            raise ModelError(
                f"{what} leaves out one {self.binding.unit_noun} at a time, and there is only one. Compare by "
                f"{option('criterion', 'evidence')}, which scores each row from those before it, or by BIC after EM."
            )

    def require_posterior(self, what: str, instead: str) -> None:
        if not self.engine.has_posterior:
            raise ModelError(
                f"{what} needs posterior draws, and EM gives one point. {instead}, or fit with {BY_NUTS.text}."
            )


class HasRecord(Protocol):
    """A `Fit`, as the layers below it see one."""

    @property
    def record(self) -> Record: ...


def cached(function: Callable[[Record], Result]) -> Callable[[Record], Result]:
    """Keep a costly function's result with the record."""

    @functools.wraps(function)
    def once(record: Record) -> Result:
        if function.__qualname__ not in record.cache:
            record.cache[function.__qualname__] = function(record)
        return cast(Result, record.cache[function.__qualname__])

    return once
