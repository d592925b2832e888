"""Bayesian mixture models: a raw table in, a relabelled posterior out.

Each name is imported on first use, because JAX takes seconds to import and the command line often doesn't need it.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:  # `X as X` tells a type checker that X is exported
    from bayesmix import datasets as datasets, families as families, plot as plot
    from bayesmix.data.readers.files import read as read
    from bayesmix.data.survey import Survey as Survey
    from bayesmix.engines.em import EM as EM
    from bayesmix.engines.gibbs import Gibbs as Gibbs
    from bayesmix.engines.nuts import NUTS as NUTS
    from bayesmix.engines.svi import SVI as SVI
    from bayesmix.errors import (
        BayesmixError as BayesmixError,
        BayesmixWarning as BayesmixWarning,
        DataError as DataError,
        DataWarning as DataWarning,
        FitWarning as FitWarning,
        ModelError as ModelError,
        TooLargeError as TooLargeError,
    )
    from bayesmix.families import *  # noqa: F403
    from bayesmix.families.regression import Regression as Regression
    from bayesmix.fitting.clustering import cluster as cluster
    from bayesmix.result.fit import Fit as Fit, load as load
    from bayesmix.fitting.pipeline import fit as fit
    from bayesmix.fitting.ranking import compare as compare
    from bayesmix.fitting.selection import select as select
    from bayesmix.fitting.simulation import prior_predictive as prior_predictive, simulate as simulate
    from bayesmix.models.mixture.gates import Gated as Gated
    from bayesmix.models.mixture.spec import Mixture as Mixture
    from bayesmix.models.mixture.structures.markov import Markov as Markov
    from bayesmix.models.mixture.structures.nested import Nested as Nested
    from bayesmix.models.mixture.weights import Dirichlet as Dirichlet, StickBreaking as StickBreaking
    from bayesmix.models.numpyro.user import from_numpyro as from_numpyro

# Where each public name is defined. Those of `families.__all__` are public too.
_MODULES = {
    "read": "data.readers.files",
    "Survey": "data.survey",
    "EM": "engines.em",
    "Gibbs": "engines.gibbs",
    "NUTS": "engines.nuts",
    "SVI": "engines.svi",
    "BayesmixError": "errors",
    "BayesmixWarning": "errors",
    "DataError": "errors",
    "DataWarning": "errors",
    "FitWarning": "errors",
    "ModelError": "errors",
    "TooLargeError": "errors",
    "Regression": "families.regression",
    "cluster": "fitting.clustering",
    "Fit": "result.fit",
    "load": "result.fit",
    "fit": "fitting.pipeline",
    "compare": "fitting.ranking",
    "select": "fitting.selection",
    "prior_predictive": "fitting.simulation",
    "simulate": "fitting.simulation",
    "Gated": "models.mixture.gates",
    "Mixture": "models.mixture.spec",
    "Markov": "models.mixture.structures.markov",
    "Nested": "models.mixture.structures.nested",
    "Dirichlet": "models.mixture.weights",
    "StickBreaking": "models.mixture.weights",
    "from_numpyro": "models.numpyro.user",
}


def _public_names() -> list[str]:
    return sorted([*_MODULES, "datasets", "plot", *import_module("bayesmix.families").__all__])


def _resolve(name: str) -> object:
    # ArviZ imports NumPyro lazily. Entered by a submodule, it would load twice, and `numpyro.factor` would break.
    getattr(sys.modules.get("numpyro"), "__path__", None)
    if name == "__all__":
        return _public_names()
    if name in _MODULES:
        return getattr(import_module(f"bayesmix.{_MODULES[name]}"), name)
    if name.isidentifier() and not name.startswith("_"):  # tools probe every module for private names
        if find_spec(f"bayesmix.{name}"):
            return import_module(f"bayesmix.{name}")
        if name in _public_names():
            return getattr(import_module("bayesmix.families"), name)
    raise AttributeError(f"module 'bayesmix' has no attribute {name!r}")


if not TYPE_CHECKING:  # a checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        globals()[name] = value = _resolve(name)
        return value


def __dir__() -> list[str]:
    return _public_names()
