"""What plots compute from the posterior: its variables by component, and a few hundred of its draws."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.scoring import Scorer
from bayesmix.data.rows import Rows
from bayesmix.errors import ModelError, listing
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array

MAX_DRAWS = 400


def spaced(count: int, most: int) -> Array:
    """At most `most` evenly spaced positions among `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def thinned(record: Record, most: int = MAX_DRAWS) -> Scorer:
    return record.scorer.take(spaced(record.n_draws, most))


def flat(variable: Any) -> Array:
    """A variable of the posterior with its chains joined: [S, ...]."""
    return variable.to_numpy().reshape(-1, *variable.shape[2:])


def by_component(record: Record, name: str, posterior: Any = None) -> Array:
    """Draws [S, K, ...] of a variable, with NaN for the components that lack it."""
    variable = record.binding.variables[name]
    assert variable.axis is not None
    own = np.moveaxis(flat((record.posterior if posterior is None else posterior)[name]), variable.axis + 1, 1)
    if own.shape[1] == len(record.classes):
        return own
    values = np.full((len(own), len(record.classes), *own.shape[2:]), np.nan)
    values[:, list(variable.components)] = own
    return values


def component_variables(record: Record, wanted: Any = None) -> list[str]:
    """The names of variables with a value for each component: those in `wanted`, or all."""
    known = [name for name, variable in record.binding.variables.items() if variable.axis is not None]
    names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if not names or not set(names) <= set(known):
        raise ModelError(f"The variables with a value for each component are {listing(known, 20) or 'none'}. Name one.")
    return names


def main_variable(record: Record, name: str | None = None) -> str:
    """The named variable, or else the means or coefficients, or else another that describes components."""

    def unsuited(name: str) -> tuple[bool, ...]:
        own = name.split(".")[-1]
        return own not in ("mu", "coef"), own == "pi", own in ("sigma", "cov")

    return min(component_variables(record, name), key=unsuited)


def entry_names(record: Record, name: str) -> list[str]:
    """A name for each of one component's entries of a variable, in flat order."""
    variable, values = record.binding.variables[name], record.posterior[name]
    axes = [values[dim].to_numpy() for axis, dim in enumerate(variable.dims) if axis != variable.axis]
    return [f"{name}[{', '.join(map(str, at))}]" for at in pd.MultiIndex.from_product(axes)] if axes else [name]


def weights(record: Record) -> Array:
    """Each component's share of the rows [K]."""
    variable = record.binding.variables.get("pi")
    if variable is not None and variable.dims == ("component",):
        return flat(record.posterior["pi"]).mean(0)
    return np.average(probabilities(record, record.rows), 0, record.rows.weight)


def probabilities(record: Record, rows: Rows) -> Array:
    """`predict_proba` [N, K] of rows that are already encoded."""
    return record.reduce(rows, lambda responsibilities, _: (responsibilities.mean(0).T,))[0]
