"""Models and engines as the calls that make them: a public class's name, and its arguments."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from bayesmix import families
from bayesmix.data.formula import parse
from bayesmix.engines.em import EM
from bayesmix.engines.gibbs import Gibbs
from bayesmix.engines.nuts import NUTS
from bayesmix.engines.svi import SVI
from bayesmix.errors import DataError, ModelError
from bayesmix.families.columns import Columns
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.gates import Gated
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.weights import Dirichlet, StickBreaking
from bayesmix.models.numpyro.user import Program, from_numpyro
from bayesmix.storage.priors import read_prior, write_prior
from bayesmix.storage.values import Json, from_json, to_json

_FAMILIES: list[Any] = [kind for name in families.__all__ if is_dataclass(kind := getattr(families, name))]
_OTHERS = [Regression, Mixture, Dirichlet, StickBreaking, Gated, EM, Gibbs, NUTS, SVI]

# A file can name these classes and NumPyro's distributions, and nothing else. The names are part of the format.
REGISTRY: dict[str, Any] = {kind.__name__: kind for kind in (*_FAMILIES, *_OTHERS)}


def write_spec(value: Any) -> Json:
    """What is the user's own code is only named, as `{"own": name}`."""
    name = getattr(value, "__name__", type(value).__name__)
    if isinstance(value, Program):
        arguments = {"fn": value.fn, "assignment": value.assignment, "dims": value.dims}
        return {"class": "from_numpyro", "arguments": {key: write_spec(item) for key, item in arguments.items()}}
    if REGISTRY.get(name) is type(value):
        given = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        arguments = {"blocks": dict(value.blocks)} if isinstance(value, Columns) else given
        return {"class": name, "arguments": {key: write_spec(item) for key, item in arguments.items()}}
    if isinstance(value, Distribution):
        return write_prior(value) or {"own": name}
    if isinstance(value, Mapping):
        return {"mapping": [[to_json(key), write_spec(item)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        return {"tuple": [write_spec(item) for item in value]}
    if isinstance(value, np.ndarray):
        return to_json(value.tolist())
    return to_json(value) if isinstance(value, str | Number | np.generic | None) else {"own": name}


def read_spec(saved: Json, own: Any = None) -> Any:
    """`own` is the function or family that the file only names."""
    if not isinstance(saved, dict):
        return from_json(saved)
    if "class" in saved:
        if saved["class"] not in (*REGISTRY, "from_numpyro"):
            raise DataError(
                f"This fit names {saved['class']!r}, which is no class of this release. If a newer bayesmix wrote "
                "the file, install that one; otherwise it is damaged."
            )
        make: Any = from_numpyro if saved["class"] == "from_numpyro" else REGISTRY[saved["class"]]
        arguments = {name: read_spec(item, own) for name, item in saved["arguments"].items()}
        if "formula" in arguments and not parse(arguments["formula"]).is_plain:
            if type(own) is make and own.formula == arguments["formula"]:
                return own
            raise ModelError(
                f"This fit's formula {arguments['formula']!r} is more than arithmetic and plain functions, and "
                "loading runs no code from a file. If the model is yours, pass it again, as in bm.load(path, model)."
            )
        return make(**arguments)
    if "distribution" in saved:
        return read_prior(saved)
    if "mapping" in saved:
        return {from_json(key): read_spec(item, own) for key, item in saved["mapping"]}
    if "tuple" in saved:
        return tuple(read_spec(item, own) for item in saved["tuple"])
    if "own" not in saved:
        return from_json(saved)
    if own is None:
        raise ModelError(
            f"This fit uses your own {saved['own']!r}, and a saved fit holds no code. Pass the same model again, "
            "as in bm.load(path, model), or with --model on the command line."
        )
    return own
