"""A fit is one record. Each group of its methods is a subclass of this, in a file of its own."""

from dataclasses import dataclass

from bayesmix.analysis.diagnostics import Diagnostics
from bayesmix.engines.base import Engine
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.numpyro.user import Program
from bayesmix.result.record import Record


@dataclass(frozen=True, repr=False, eq=False)
class HasRecord:
    record: Record

    @property
    def model(self) -> Mixture | Program:
        """The model that was fitted."""
        return self.record.model

    @property
    def engine(self) -> Engine:
        """The engine that ran, with its options."""
        return self.record.engine

    @property
    def seed(self) -> int:
        """The seed that the engine was given."""
        return self.record.seed

    @property
    def backend(self) -> str:
        """What ran the engine: "native" for the C++ core, or "xla"."""
        return self.record.backend

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted, and if not, why."""
        return self.record.diagnostics
