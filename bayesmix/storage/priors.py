"""NumPyro distributions as a name and arguments."""

import inspect
import math
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bayesmix.backends import traced
from bayesmix.engines.base import Draws
from bayesmix.numerics import Params
from bayesmix.storage.values import Json, from_json, to_json
from bayesmix.target.base import Target

_IMPLIED = ("validate_args", "covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix")
_MAX_CELLS = 10**7


def write_prior(prior: dist.Distribution) -> Json | None:
    """None unless NumPyro's own class of that name makes the same distribution again from the arguments."""
    try:
        names = [name for name in inspect.signature(type(prior).__init__).parameters if name not in ("self", *_IMPLIED)]
        saved = _described(prior, {name: getattr(prior, name) for name in names if hasattr(prior, name)})
        again = read_prior(saved)
        ours, theirs = jax.tree.leaves(prior), jax.tree.leaves(again)
        same = len(ours) == len(theirs) and all(map(np.allclose, ours, theirs))
    except (AttributeError, KeyError, TypeError, ValueError, AssertionError):
        return None
    return saved if same and type(again) is type(prior) and again.shape() == prior.shape() else None


def _described(prior: dist.Distribution, arguments: dict[str, Any]) -> Json:
    def write(value: Any) -> Json:
        if isinstance(value, dist.Distribution):
            return write_prior(value)
        return to_json(value.tolist() if hasattr(value, "tolist") else value)

    return {"distribution": type(prior).__name__, "arguments": {name: write(v) for name, v in arguments.items()}}


def read_prior(saved: Json) -> dist.Distribution:
    def read(item: Json) -> Any:
        if isinstance(item, dict) and "distribution" in item:
            return read_prior(item)
        return np.array(from_json(item), float) if isinstance(item, list) else from_json(item)

    kind = vars(dist).get(saved["distribution"])
    if not (isinstance(kind, type) and issubclass(kind, dist.Distribution)):
        raise TypeError(f"{saved['distribution']!r}, which is not a distribution of this NumPyro")
    arguments = {name: read(item) for name, item in saved["arguments"].items()}
    for name, value in arguments.items():
        if name.endswith("shape") or name in ("dimension", "n", "num_steps"):
            n_cells = math.prod(map(abs, np.ravel(value).tolist())) ** (1 if name.endswith("shape") else 2)
            if n_cells > _MAX_CELLS:
                raise ValueError(f"a {kind.__name__} whose {name} is {value}")
    return kind(**arguments)


@traced
def _priors_at(target: Target, params: Params) -> dict[str, Any]:
    priors = {}

    def note(name: str, prior: Any, _bijection: Any) -> Any:
        while isinstance(prior, dist.ExpandedDistribution | dist.Independent):
            prior = prior.base_dist
        priors[name] = prior
        return params[name]

    target.visit(note)
    return priors


def resolved_priors(draws: Draws) -> Json:
    """The prior of each raw parameter, for the record. An argument that is itself a parameter shows as NaN."""
    priors = _priors_at(draws.target, {name: np.full(own.shape[2:], np.nan) for name, own in draws.params.items()})
    return {name: _described(prior, _numbers_in(prior)) for name, prior in priors.items()}


def _numbers_in(prior: dist.Distribution) -> dict[str, Any]:
    held = prior.gather_pytree_data_fields()
    return {name: value for name, value in sorted(vars(prior).items()) if name in held and not name.startswith("_")}
