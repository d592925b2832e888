"""Bayesian mixture models: a raw table in, a relabelled posterior out."""

from importlib import import_module
from typing import TYPE_CHECKING

from bayesmix import datasets, families
from bayesmix.engines.em import EM
from bayesmix.engines.gibbs import Gibbs
from bayesmix.engines.nuts import NUTS
from bayesmix.engines.svi import SVI
from bayesmix.errors import (
    BayesmixError,
    BayesmixWarning,
    DataError,
    DataWarning,
    FitWarning,
    ModelError,
    TooLargeError,
)
from bayesmix.families import *  # noqa: F403
from bayesmix.families.regression import Regression
from bayesmix.fitting.fit import Fit, load
from bayesmix.fitting.pipeline import fit
from bayesmix.fitting.ranking import compare
from bayesmix.fitting.selection import select
from bayesmix.fitting.simulation import simulate
from bayesmix.models.mixture.gates import Gated
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.weights import Dirichlet, StickBreaking
from bayesmix.models.numpyro.user import from_numpyro

if TYPE_CHECKING:
    from bayesmix import plot

__version__ = "0.1.0"

__all__ = [
    "EM",
    "NUTS",
    "SVI",
    "BayesmixError",
    "BayesmixWarning",
    "DataError",
    "DataWarning",
    "Dirichlet",
    "Fit",
    "FitWarning",
    "Gated",
    "Gibbs",
    "Mixture",
    "ModelError",
    "Regression",
    "StickBreaking",
    "TooLargeError",
    "compare",
    "datasets",
    "fit",
    "from_numpyro",
    "load",
    "plot",
    "select",
    "simulate",
]
__all__ += families.__all__

if not TYPE_CHECKING:  # a checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        """matplotlib is slow to import, so the plots load on first use."""
        if name == "plot":
            return import_module("bayesmix.plot")
        raise AttributeError(f"module 'bayesmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
