"""`bm.simulate`: data from a model, at given parameters or from its prior."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from bayesmix.backends import traced
from bayesmix.data.censoring import Bounds
from bayesmix.data.domains import BINARY, COUNT, LEVEL, POSITIVE, REAL, UNIT
from bayesmix.data.formula import parse
from bayesmix.data.groups import PRESENT
from bayesmix.data.table import as_table
from bayesmix.density.base import Binding, Target
from bayesmix.engines.base import as_key, random_key
from bayesmix.errors import DataError, ModelError, listing, require_count
from bayesmix.families.censored import latent_family
from bayesmix.families.columns import key_columns
from bayesmix.families.point_mass import PointMass
from bayesmix.families.regression import Regression
from bayesmix.fitting.intake import Annotations, bind_in_memory
from bayesmix.models.mixture.censoring import bounds_of
from bayesmix.models.mixture.choice import blocks_of
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.runtime import computing
from bayesmix.runtime.numerics import Array, Params

_STAND_IN_ROWS = 2000


class Simulation(NamedTuple):
    data: pd.DataFrame
    z: Array
    params: Params  # named as in `fit.posterior`


@traced
def _from_prior(target: Target, key: Array) -> Params:
    keys = (jax.random.fold_in(as_key(key), number) for number in itertools.count())
    return target.visit(lambda _name, prior, _: prior.sample(next(keys)))


@traced
def _draw(target: Target, key: Array, params: Params, fields: Params) -> tuple[Array, Params, Params]:
    return *target.draw_rows(as_key(key), params, fields), target.report(params)


def simulate(
    model: Any,
    n: int,
    params: Mapping[str, Any] | None = None,
    *,
    like: Any = None,
    groups: str | None = None,
    seed: int = 0,
) -> Simulation:
    """Draw rows and their components from a model.

    Parameters
    ----------
    model : Mixture, or the result of from_numpyro
        What to draw from.
    n : int
        How many rows.
    params : dict, optional
        Values named and shaped as in `fit.posterior`, such as `{"pi": ..., "mu": ..., "sigma": ...}`. By default one
        set is drawn from the prior.
    like : table, optional
        It gives the columns' names, the scale of the default priors, and any covariates. Its rows are used in order,
        and it may lack a regression's response. Without it, columns are of about unit scale, and there is one unless
        `params` says otherwise.
    groups : str, optional
        The column of `like` that names subjects. Then `n` and `z` count subjects, who are numbered from 0.
        A formula's random term implies it.
    seed : int, default 0
        The same seed gives the same draws.

    Returns
    -------
    Simulation
        A named tuple of `data`, a DataFrame; `z`, each row's component; and `params`.

    Examples
    --------
    >>> data, z, params = bm.simulate(bm.Mixture(2), 500, {"pi": [0.7, 0.3], "mu": [0, 9], "sigma": [1, 1]})
    >>> data.groupby(z).mean().abs().round().to_numpy().ravel()
    array([0., 9.])
    """
    require_count("n", n)
    require_count("seed", seed, 0)
    rng, groups = np.random.default_rng(seed), model._groups(groups) if isinstance(model, Mixture) else groups
    given = {name: np.asarray(value, float) for name, value in (params or {}).items()}
    with computing():
        try:
            binding, rows = bind_in_memory(model, _table(model, n, given, like, groups), Annotations(groups=groups))
        except DataError as error:
            if like is None:
                raise DataError(f"Made-up columns don't suit this model, so pass a table as like=. {error}") from error
            raise
        target = binding.target
        values = _adopt(binding, given) if given else _from_prior(target, random_key(rng))
        z, fields, reported = _draw(target, random_key(rng), values, rows.take(np.arange(n) % len(rows)).fields)
    drawn = fields.values() if groups is None else [fields["y"][fields[PRESENT]]]
    if any(np.isnan(field).any() for field in drawn):
        raise ModelError(f"The values of {listing(given)} are not valid parameters. Check their signs and shapes.")
    return Simulation(
        binding.write(fields).reset_index(drop=True), z, {name: reported[name] for name in binding.variables}
    )


def _table(model: Any, n: int, given: Params, like: Any, groups: str | None) -> Any:
    """`like`, with stand-ins for whatever it doesn't give."""
    if like is None and not isinstance(model, Mixture):
        raise ModelError("To simulate from your own program, pass like=, data of the form that it takes.")
    if like is None and groups is not None:
        raise ModelError(f"To simulate subjects, pass like=, a table with their measurements and a column {groups!r}.")
    if not isinstance(model, Mixture):
        return like
    blocks = blocks_of(model.family if isinstance(model.family, tuple) else [model.family])
    regressions = [family for _, family in blocks if isinstance(family, Regression)]
    rng = np.random.default_rng(0)
    if like is not None:
        if not regressions:
            return like
        table = as_table(like)
        absent = {family.response: [family.family] for family in regressions if family.response not in table}
        return table.assign(**{name: _stand_in(own, len(table), given, rng) for name, own in absent.items()})
    widths = [value.shape[1] for name, value in given.items() if value.ndim > 1 and name != "gate"]
    widths += [np.shape(value)[0] for _, one in blocks if one for value in one.fixed.values() if np.ndim(value)]
    named = [family.response for family in regressions] + [
        name for key, _ in blocks if key is not None for name in key_columns(key)
    ]
    every = list(dict.fromkeys(named)) or [f"x{d}" for d in range(max(widths, default=1))]
    families = {name: [family for key, family in blocks if key is None or name in key_columns(key)] for name in every}
    of_weights = model.weights.formulas.values() if model.weights else []
    formulas = [parse(formula) for formula in (*(family.formula for family in regressions), *of_weights)]
    size = max(n, _STAND_IN_ROWS) if formulas else _STAND_IN_ROWS
    cells = {name: _stand_in(own, size, given, rng) for name, own in families.items()}
    for formula in formulas:
        for name in formula.columns:
            cells[name] = rng.integers(3, size=size) if name in formula.categorical else rng.uniform(-2, 2, size)
    return pd.DataFrame(cells)


def _stand_in(families: list[Any], size: int, given: Params, rng: np.random.Generator) -> Array:
    """A column of about unit scale, with values that each of the families can describe."""
    kinds = [family for k, family in enumerate(families) if family not in families[:k]]
    options = [
        _values(family.family if isinstance(family, Regression) else family, size, given, rng) for family in kinds
    ]
    return np.array(options)[np.arange(size) % len(options), np.arange(size)]


def _values(family: Any, size: int, given: Params, rng: np.random.Generator) -> Array:
    if isinstance(latent_family(family), PointMass):
        return np.full(size, np.nan_to_num(latent_family(family).value, posinf=np.nan, neginf=np.nan))
    if bounds := bounds_of(family):
        return _within(_values(family.family, size, given, rng), bounds)
    makers = {
        BINARY: lambda: rng.integers(2, size=size),
        COUNT: lambda: rng.poisson(1.0, size).clip(0, getattr(family, "trials", None)),
        LEVEL: lambda: rng.integers(given["probs"].shape[-1] if "probs" in given else 3, size=size),
        POSITIVE: lambda: rng.lognormal(size=size),
        UNIT: lambda: rng.random(size),
    }
    return makers.get(getattr(family, "domain", REAL), lambda: rng.uniform(-2, 2, size))()


def _within(values: Array, bounds: Bounds) -> Array:
    """The values, moved among bounds that are numbers if most of them would be censored."""
    lower, upper = Bounds(*(None if isinstance(bound, str) else bound for bound in bounds)).at({})
    if np.mean((lower < values) & (values < upper)) > 0.5:
        return values
    ranks = (values.argsort().argsort() + 0.5) / len(values)
    if np.isfinite(lower) and np.isfinite(upper):
        return lower + ranks * (upper - lower)
    return lower + ranks * (abs(lower) or 1) if np.isfinite(lower) else upper - ranks * (abs(upper) or 1)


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
        values = target.weights.from_report(shaped | {"pi": pi})
        for part in target.parts:
            own = {
                name.removeprefix(part.prefix): v
                for name, v in shaped.items()
                if name.startswith(part.prefix) and name not in ("pi", "gate")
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
