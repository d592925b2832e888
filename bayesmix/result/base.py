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
        """The model that was fitted.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.model
        Mixture(2)
        """
        return self.record.model

    @property
    def engine(self) -> Engine:
        """The engine that ran, with its options.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.engine
        EM(...)
        """
        return self.record.engine

    @property
    def seed(self) -> int:
        """The seed that the engine was given.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.seed
        0
        """
        return self.record.seed

    @property
    def backend(self) -> str:
        """What ran the engine: "native" for the C++ core, or "xla".

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.backend in ("native", "xla")
        True
        """
        return self.record.backend

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted, and if not, why.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.diagnostics.ok
        True
        """
        return self.record.diagnostics
