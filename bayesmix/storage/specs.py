"""Models and engines as the calls that make them: a public class's name, and its arguments."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from bayesmix.data.formulas.formula import parse
from bayesmix.engines.em import EM
from bayesmix.engines.gibbs import Gibbs
from bayesmix.engines.nuts import NUTS
from bayesmix.engines.svi import SVI
from bayesmix.errors import DataError, ModelError
from bayesmix.models import specs
from bayesmix.models.numpyro.user import Program, from_numpyro
from bayesmix.models.specs import CLASSES
from bayesmix.storage.priors import read_prior, write_prior
from bayesmix.storage.values import Json, from_json, to_json
from bayesmix.text import either

_PASSING = either("as in bm.load(path, model)", "with --model")

# A file can name these classes and NumPyro's distributions, and nothing else. The names are part of the format.
REGISTRY: dict[str, Any] = CLASSES | {kind.__name__: kind for kind in (EM, Gibbs, NUTS, SVI)}


def write_spec(value: Any) -> Json:
    """What is the user's own code is only named, as `{"own": name}`."""
    name = getattr(value, "__name__", type(value).__name__)
    if isinstance(value, Program) or REGISTRY.get(name) is type(value):
        written = {key: write_spec(item) for key, item in specs.arguments(value).items()}
        return {"class": "from_numpyro" if isinstance(value, Program) else name, "arguments": written}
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
                f"loading runs no code from a file. If the model is yours, pass it again, {_PASSING}."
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
            f"{_PASSING}."
        )
    return own
