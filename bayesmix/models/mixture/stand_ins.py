"""Made-up columns that a model can be bound to, for simulating from it without data."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.domains import BINARY, COUNT, LEVEL, POSITIVE, REAL, UNIT
from bayesmix.data.formulas.formula import parse
from bayesmix.data.instrument.censoring import Bounds
from bayesmix.data.table import as_table
from bayesmix.errors import ModelError
from bayesmix.families import Censored, Truncated
from bayesmix.families.columns import key_columns
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.choice import blocks_of
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.structures.markov import Markov
from bayesmix.models.mixture.structures.nested import Nested
from bayesmix.runtime.numerics import Array, Params

_N_ROWS = 2000  # enough for the default priors' scales to be steady


def with_stand_ins(model: Mixture, n: int, given: Params, like: Any, groups: str | None) -> Any:
    """`like`, with stand-ins for whatever it doesn't give. `given` are the parameters, whose shapes count columns."""
    if like is None and groups is not None:
        raise ModelError(f"To simulate subjects, pass like=, a table with their measurements and a column {groups!r}.")
    if like is None and (model.by or isinstance(model.weights, Nested)):
        raise ModelError(
            "To simulate known groups or nested classes, pass like=, a table that has the groups or units."
        )
    blocks = blocks_of(model.family if isinstance(model.family, tuple) else [model.family])
    regressions = [family for _, family in blocks if isinstance(family, Regression)]
    rng = np.random.default_rng(0)
    if like is not None:
        if not regressions:
            return like
        table = as_table(like)
        absent = {family.response: [family.family] for family in regressions if family.response not in table}
        return table.assign(**{name: _stand_in(own, len(table), given, rng, name) for name, own in absent.items()})
    widths = [
        value.shape[1]
        for name, value in given.items()
        if value.ndim > 1 and name != "gate" and not name.startswith(("initial", "transition"))
    ]
    widths += [np.shape(value)[0] for _, one in blocks if one for value in one.fixed.values() if np.ndim(value)]
    named = [family.response for family in regressions] + [
        name for key, _ in blocks if key is not None for name in key_columns(key)
    ]
    every = list(dict.fromkeys(named)) or [f"x{d}" for d in range(max(widths, default=1))]
    families = {name: [family for key, family in blocks if key is None or name in key_columns(key)] for name in every}
    of_weights = model.weights.formulas.values() if model.weights else []
    formulas = [parse(formula) for formula in (*(family.formula for family in regressions), *of_weights)]
    size = max(n, _N_ROWS) if formulas else _N_ROWS
    cells = {name: _stand_in(own, size, given, rng, name) for name, own in families.items()}
    for formula in formulas:
        for name in formula.columns:
            cells[name] = rng.integers(3, size=size) if name in formula.categorical else rng.uniform(-2, 2, size)
    return pd.DataFrame(cells | ({model.weights.time: np.arange(size)} if isinstance(model.weights, Markov) else {}))


def _stand_in(families: list[Any], size: int, given: Params, rng: np.random.Generator, name: str) -> Array:
    """A column of about unit scale, with values that each of the families can describe."""
    kinds = [family for k, family in enumerate(families) if family not in families[:k]]
    options = [
        _values(family.family if isinstance(family, Regression) else family, size, given, rng, name) for family in kinds
    ]
    return np.array(options)[np.arange(size) % len(options), np.arange(size)]


def _values(family: Any, size: int, given: Params, rng: np.random.Generator, name: str) -> Array:
    if family and isinstance(family.latent, PointMass):
        return np.full(size, np.nan_to_num(family.latent.value, posinf=np.nan, neginf=np.nan))
    if isinstance(family, Censored):
        return _within(_values(family.family, size, given, rng, name), family.bounds, 0.5)
    if isinstance(family, Truncated):
        values = _within(_values(family.family, size, given, rng, name), family.window(name), 1.0)
        return values if family.domain.continuous else np.round(values)
    makers = {
        BINARY: lambda: rng.integers(2, size=size),
        COUNT: lambda: rng.poisson(1.0, size).clip(0, getattr(family, "trials", None)),
        LEVEL: lambda: rng.integers(given["probs"].shape[-1] if "probs" in given else 3, size=size),
        POSITIVE: lambda: rng.lognormal(size=size),
        UNIT: lambda: rng.random(size),
    }
    return makers.get(getattr(family, "domain", REAL), lambda: rng.uniform(-2, 2, size))()


def _within(values: Array, bounds: Bounds, share: float) -> Array:
    """The values, moved among bounds that are numbers unless this share of them lies there already."""
    lower, upper = Bounds(*(None if isinstance(bound, str) else bound for bound in bounds)).at({})
    if np.mean((lower < values) & (values < upper)) >= share:
        return values
    ranks = (values.argsort().argsort() + 0.5) / len(values)
    if np.isfinite(lower) and np.isfinite(upper):
        return lower + ranks * (upper - lower)
    return lower + ranks * (abs(lower) or 1) if np.isfinite(lower) else upper - ranks * (abs(upper) or 1)
