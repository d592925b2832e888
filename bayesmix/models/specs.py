"""Models as the calls that make them, for saved files and for reports."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeAlias

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from bayesmix import families
from bayesmix.families import Columns
from bayesmix.families.priors.scale import FlooredGamma
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.gates import Gated
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.structures.markov import Markov
from bayesmix.models.mixture.structures.nested import Nested
from bayesmix.models.mixture.unknown import read_k_prior
from bayesmix.models.mixture.weights import Dirichlet, StickBreaking
from bayesmix.models.numpyro.user import Program

Model: TypeAlias = Mixture | Program

_FAMILIES: list[Any] = [kind for name in families.__all__ if is_dataclass(kind := getattr(families, name))]
# The public classes that a model is written with. Their names are part of the file format.
CLASSES: dict[str, Any] = {
    kind.__name__: kind for kind in (*_FAMILIES, Regression, Mixture, Dirichlet, StickBreaking, Gated, Markov, Nested)
}
PRIORS: dict[str, Any] = vars(dist) | {"FlooredGamma": FlooredGamma}  # where a file's priors are looked up
_IMPLIED = "self", "validate_args", "covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix"


def arguments(spec: Any) -> dict[str, Any]:
    """Those of the call that makes a model, a family, an engine or a prior."""
    if isinstance(spec, Distribution):
        names = inspect.signature(type(spec).__init__).parameters
        return {name: getattr(spec, name) for name in names if name not in _IMPLIED and hasattr(spec, name)}
    if isinstance(spec, Columns):
        return {"blocks": dict(spec.blocks)}
    return {field.name: getattr(spec, field.name) for field in fields(spec) if field.init}


def code(value: Any) -> str:
    """The expression that makes a model or an engine, without the options that are at their defaults."""
    name = type(value).__name__
    if isinstance(value, Program):
        function = repr(value).removeprefix("from_numpyro(").removesuffix(")")
        return f"bm.from_numpyro({', '.join([function, *_options(value, but=('fn',))])})"
    if isinstance(value, Columns):
        return f"bm.Columns({code(dict(value.blocks))})"
    if isinstance(value, Mixture) and _has_default_k_prior(value):
        return f"bm.Mixture({', '.join(_options(value, but=('k_prior',)))})"
    if type(value) is Regression and value.family == value.default_family:
        return f"bm.Regression({', '.join(_options(value, but=('family',)))})"
    if isinstance(value, Distribution):
        module = "dist." if type(value).__module__.startswith("numpyro.") else ""
        return f"{module}{name}({', '.join(f'{key}={code(item)}' for key, item in arguments(value).items())})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)}: {code(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(code, value))}]"
    if hasattr(value, "tolist"):
        return f"np.array({value.tolist()!r})" if np.ndim(value) else code(value.tolist())
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    module = "bm." if type(value).__module__.startswith("bayesmix.") else ""
    return f"{module}{name}({', '.join(_options(value))})" if is_dataclass(value) else repr(value)


def _has_default_k_prior(model: Mixture) -> bool:
    return model.k_prior is not None and np.allclose(model.k_prior, read_k_prior(None, model.max_components), 1e-12, 0)


def _key(key: Any) -> str:
    if isinstance(key, tuple):
        return repr(tuple(item.item() if isinstance(item, np.generic) else item for item in key))
    return code(key)


def _options(spec: Any, but: tuple[str, ...] = ()) -> Iterator[str]:
    """Required arguments go by position, as does a Mixture's family."""
    by_position = isinstance(spec, Mixture)
    for field in sorted(fields(spec), key=lambda field: bool(field.kw_only)):
        if not field.init or field.name in but:
            continue
        default = field.default if field.default_factory is MISSING else field.default_factory()
        written = code(getattr(spec, field.name))
        if default is not MISSING and written == code(default):
            by_position = False
        elif not field.kw_only and (by_position or default is MISSING):
            yield written
        else:
            yield f"{field.name}={written}"
