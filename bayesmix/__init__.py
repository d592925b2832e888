"""Bayesian mixture models: a raw table in, a relabelled posterior out."""

from importlib import import_module
from typing import Any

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
from bayesmix.fitting.fit import Fit
from bayesmix.fitting.pipeline import fit
from bayesmix.fitting.simulation import simulate
from bayesmix.models.mixture.gates import Gated
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.weights import Dirichlet, StickBreaking
from bayesmix.models.numpyro.user import from_numpyro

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
    "datasets",
    "fit",
    "from_numpyro",
    "simulate",
]
__all__ += families.__all__

_ON_FIRST_USE = {"compare": "fitting.ranking", "select": "fitting.selection", "load": "fitting.fit"}


def __getattr__(name: str) -> Any:
    """matplotlib and xarray are slow to import, so the parts that need them load on first use."""
    if name == "plot":
        return import_module("bayesmix.plot")
    if name in _ON_FIRST_USE:
        return getattr(import_module(f"bayesmix.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module 'bayesmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_ON_FIRST_USE, "plot"])
