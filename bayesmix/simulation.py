"""`bm.simulate`: data from a model, at given parameters or from its prior."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesmix.data.domains import BINARY, COUNT, LEVEL, POSITIVE, REAL, UNIT
from bayesmix.engines.base import as_key, random_key
from bayesmix.errors import ModelError, listing, require_count
from bayesmix.families.columns import Columns, key_columns
from bayesmix.mixture.spec import Mixture
from bayesmix.mixture.target import MixtureTarget
from bayesmix.numerics import Array, Params
from bayesmix.runtime import Compiled, computing
from bayesmix.target.base import Binding, Target


class Simulation(NamedTuple):
    data: pd.DataFrame
    z: Array
    params: Params  # named as in `fit.posterior`


@Compiled
def _from_prior(target: Target, key: Array) -> Params:
    keys = (jax.random.fold_in(as_key(key), number) for number in itertools.count())
    return target.visit(lambda _name, prior, _: prior.sample(next(keys)))


@Compiled
def _draw(target: Target, key: Array, params: Params, fields: Params) -> tuple[Array, Params, Params]:
    return *target.draw_rows(as_key(key), params, fields), target.report(params)


def simulate(
    model: Any, n: int, params: Mapping[str, Any] | None = None, *, like: Any = None, seed: int = 0
) -> Simulation:
    """Draw `n` rows and their components: `data, z, params = bm.simulate(model, 500)`.

    params: values named and shaped as in `fit.posterior`, such as `{"pi": ..., "mu": ..., "sigma": ...}`.
        Without them, one set is drawn from the prior.
    like: a table that gives the columns' names, the scale of the default priors, and any covariates.
        Without it, columns are of about unit scale, and there is one unless `params` says otherwise.
    """
    require_count("n", n)
    require_count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    given = {name: np.asarray(value, float) for name, value in (params or {}).items()}
    with computing():
        binding, rows = model._bind(_stand_in_table(model, given) if like is None else like)
        target = binding.target
        values = _adopt(binding, given) if given else _from_prior(target, random_key(rng))
        z, fields, reported = _draw(target, random_key(rng), values, rows.take(np.arange(n) % len(rows)).fields)
    if any(np.isnan(field).any() for field in fields.values()):
        raise ModelError(f"The values of {listing(given)} are not valid parameters. Check their signs and shapes.")
    return Simulation(binding.write(fields), z, {name: reported[name] for name in binding.variables})


def _stand_in_table(model: Any, given: Params) -> pd.DataFrame:
    family = model.family[0] if isinstance(getattr(model, "family", None), tuple) else getattr(model, "family", None)
    if not isinstance(model, Mixture):
        raise ModelError("To simulate from your own program, pass like=, data of the form that it takes.")
    if isinstance(family, Columns):
        domains = {name: block.domain for key, block in family.blocks for name in key_columns(key)}
    else:
        widths = [value.shape[1] for value in given.values() if value.ndim > 1]
        domains = {f"x{d}": getattr(family, "domain", REAL) for d in range(max(widths, default=1))}
    n_levels = given["probs"].shape[-1] if "probs" in given else 3
    rng, size = np.random.default_rng(0), 2000
    makers = {
        BINARY: lambda: rng.integers(2, size=size),
        COUNT: lambda: rng.poisson(1.0, size).clip(0, getattr(family, "trials", None)),
        LEVEL: lambda: rng.integers(n_levels, size=size),
        POSITIVE: lambda: rng.lognormal(size=size),
        UNIT: lambda: rng.random(size),
    }
    return pd.DataFrame(
        {name: makers.get(domain, lambda: rng.uniform(-2, 2, size))() for name, domain in domains.items()}
    )


def _adopt(binding: Binding, given: Params) -> Params:
    """The model's own parameters from reported ones."""
    unknown = [name for name in given if name not in binding.variables]
    if unknown:
        raise ModelError(f"The model has no parameter {listing(unknown)}. It has {listing(binding.variables, 20)}.")
    target = binding.target
    if not isinstance(target, MixtureTarget):
        return given
    shaped = {name: _shaped(name, value, binding) for name, value in given.items()}
    pi = shaped.get("pi", np.full(target.n_components, 1 / target.n_components))
    if (pi < 0).any() or abs(pi.sum() - 1) > 1e-6:
        raise ModelError(f"pi must be probabilities that sum to 1, not {pi.tolist()}.")
    try:
        values = target.weights.from_pi(jnp.asarray(pi))
        for part in target.parts:
            own = {
                name.removeprefix(part.prefix): v
                for name, v in shaped.items()
                if name.startswith(part.prefix) and name != "pi"
            }
            values |= part.adopt(own)
    except KeyError as error:
        raise ModelError(f"params lacks {error}. Give every parameter, or none to draw them from the prior.") from error
    return values


def _shaped(name: str, value: Array, binding: Binding) -> Array:
    """A short array gives its leading axes, so `sigma=[1, 2]` is one sd for each component."""
    dims = binding.variables[name].dims
    shape = tuple(len(binding.coords[dim]) for dim in dims)
    if value.ndim > len(shape) or any(
        size not in (1, wanted) for size, wanted in zip(value.shape, shape, strict=False)
    ):
        raise ModelError(f"{name!r} must have shape {shape}, for {listing(dims)}, not {value.shape}.")
    return np.broadcast_to(value.reshape(value.shape + (1,) * (len(shape) - value.ndim)), shape)
