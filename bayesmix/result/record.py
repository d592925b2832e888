"""Everything that a fit holds. `Fit`'s methods, plots, storage, reports and comparisons all read this record."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bayesmix import backends
from bayesmix.analysis.criteria import Elpd
from bayesmix.analysis.diagnostics import Diagnostics
from bayesmix.analysis.posterior import report
from bayesmix.analysis.scoring import Reducer, Scorer
from bayesmix.data.rows import Rows
from bayesmix.data.stream import Stream
from bayesmix.data.survey import Sampling
from bayesmix.density.base import Binding
from bayesmix.engines.base import Draws, Engine
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.models.mixture.binding import MixtureBinding, as_mixture
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.models.numpyro.user import Program
from bayesmix.result import labelled
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array, Params

if TYPE_CHECKING:
    import xarray as xr

_QUIET_WORK = 1e8  # draws x rows x components that finish before a bar could be read


class FullData(NamedTuple):
    """The rows of a fit that holds only a weighted sample of them."""

    n_rows: int  # in all processes
    stream: Stream | None = None  # this process's own, unless the fit was loaded from a file


def row_noun(binding: Binding) -> str:
    """What owns one z."""
    mixture = as_mixture(binding)
    return "subject" if mixture and mixture.groups is not None else "row"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Record:
    """What was fitted, to what, and what came of it."""

    model: Mixture | Program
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
    criteria: dict[str, Elpd] = field(default_factory=dict, init=False)  # those computed so far

    def __getstate__(self) -> dict[str, Any]:
        """Devices belong to one process, so a pickle leaves out the mesh."""
        return vars(self) | {"placement": self.placement.replace(mesh=None)}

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
        return row_noun(self.binding)

    @property
    def stacked(self) -> bool:
        """Whether the draws were resampled by `stack_chains`."""
        return "source_chain" in self.draws.stats

    @property
    def unknown_k(self) -> bool:
        return self.unconditional.draws.target.unknown_k

    @property
    def mixture(self) -> MixtureBinding | None:
        """The binding of a `Mixture`, which knows its columns and families. None for a user's program."""
        return as_mixture(self.binding)

    @property
    def parts(self) -> tuple[Part, ...]:
        """A user's program has none."""
        return self.mixture.target.parts if self.mixture else ()

    @cached_property
    def counted(self) -> Rows:
        """The training rows as criteria count them."""
        return self.mixture.without_blanks(self.rows) if self.mixture else self.rows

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
        target = self.draws.target
        if not isinstance(target, MixtureTarget):
            return self
        return replace(self, draws=replace(self.draws, target=target.normalised()))

    def with_progress(self, show: bool) -> Self:
        """The record with its progress bars on or off."""
        record = replace(self, show_progress=show, all_draws=self.all_draws and self.all_draws.with_progress(show))
        record.criteria.update(self.criteria)
        return record

    def reported(self, relabelled: bool = True) -> Params:
        """The quantities that the user sees, each [S, ...]."""
        with self.computing():
            return report(self.draws, self.binding.variables, self.permutation if relabelled else None)

    @cached_property
    def posterior(self) -> "xr.Dataset":
        return labelled.posterior_dataset(self.reported(), self.binding, self.draws.shape)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.draws.target, self.draws.flat, self.permutation)

    def computing(self) -> AbstractContextManager[None]:
        """Summaries go to the native core, whatever fitted the model, unless the user chose XLA."""
        return backends.using(backends.preferred(self.requested_backend))

    def progress(self, n_rows: int) -> Progress:
        """A bar for a pass over so many rows, if that takes long enough to need one."""
        return Progress(self.show_progress and n_rows * self.permutation.size > _QUIET_WORK)

    def reduce(self, rows: Rows, reduce: Reducer, stage: str = "Scoring rows") -> tuple[Array, ...]:
        """`Scorer.map` under every draw. Refuses a row with no finite density, which argmax would assign anyway."""

        def checked(responsibilities: Array, log_likelihood: Array) -> tuple[Array, ...]:
            return *reduce(responsibilities, log_likelihood), ~np.isfinite(log_likelihood).all(0)

        with self.computing(), self.progress(len(rows)) as progress:
            *results, broken = self.scorer.map(rows, checked, progress, stage)
        if broken.any() and not any(finding.kind == "not finite" for finding in self.diagnostics.findings):
            largest = self.mixture and self.mixture.largest_cell(rows.take(np.flatnonzero(broken)[:1]))
            remedy = "Correct its values."
            if largest:
                remedy = f"Check column {largest[0]!r}, which holds its largest value, of size {largest[1]:.3g}."
            raise DataError(
                f"The density of {self.noun} {listing(rows.index[broken])} is not finite: it lies too "
                f"far from the training data, or no component can produce it. {remedy}"
            )
        return tuple(results)

    def require_independent_rows(self, what: str) -> None:
        if self.sampling is not None:
            raise ModelError(
                f"{what} takes rows as independent draws, and this fit has a survey design. Use "
                'bm.compare(fits, "kfold"), which leaves out whole clusters, or BIC after EM.'
            )

    def require_posterior(self, what: str, instead: str) -> None:
        if not self.engine.has_posterior:
            raise ModelError(
                f'{what} needs posterior draws, and EM gives one point. {instead}, or fit with engine="nuts".'
            )
