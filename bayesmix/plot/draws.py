"""What plots compute from the posterior: on a few hundred draws, and through the model's own densities."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.scoring import Scorer
from bayesmix.data.rows import Rows
from bayesmix.errors import ModelError, listing
from bayesmix.families.multinomial import Multinomial
from bayesmix.mixture.binding import MixtureBinding
from bayesmix.numerics import Array
from bayesmix.plot.observed import Observed, all_columns
from bayesmix.result.fit import Fit
from bayesmix.runtime import Progress, computing

MOST_DRAWS = 400


def spaced(count: int, most: int) -> Array:
    """At most `most` evenly spaced positions among `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def thinned(fit: Fit, most: int = MOST_DRAWS) -> Scorer:
    scorer = fit._scorer
    kept = spaced(len(scorer.permutation), most)
    return Scorer(scorer.target, {name: value[kept] for name, value in scorer.params.items()}, scorer.permutation[kept])


def flat(variable: Any) -> Array:
    """A variable of the posterior with its chains joined: [S, ...]."""
    return variable.to_numpy().reshape(-1, *variable.shape[2:])


def by_component(fit: Fit, name: str, posterior: Any = None) -> Array:
    """Draws [S, K, ...] of a variable, with NaN for the components that lack it."""
    variable = fit._binding.variables[name]
    assert variable.axis is not None
    own = np.moveaxis(flat((fit.posterior if posterior is None else posterior)[name]), variable.axis + 1, 1)
    if own.shape[1] == len(fit._binding.classes):
        return own
    values = np.full((len(own), len(fit._binding.classes), *own.shape[2:]), np.nan)
    values[:, list(variable.components)] = own
    return values


def component_variables(fit: Fit, wanted: Any = None) -> list[str]:
    """The names of variables with a value for each component: those in `wanted`, or all."""
    known = [name for name, variable in fit._binding.variables.items() if variable.axis is not None]
    names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if not names or not set(names) <= set(known):
        raise ModelError(f"The variables with a value for each component are {listing(known, 20) or 'none'}. Name one.")
    return names


def main_variable(fit: Fit, name: str | None = None) -> str:
    """The named variable, or else the means, or else the smallest that describes components."""

    def unsuited(name: str) -> tuple[bool, bool, int]:
        return name.split(".")[-1] != "mu", name == "pi", len(fit._binding.variables[name].dims)

    return min(component_variables(fit, name), key=unsuited)


def entry_names(fit: Fit, name: str) -> list[str]:
    """A name for each of one component's entries of a variable, in flat order."""
    variable, values = fit._binding.variables[name], fit.posterior[name]
    axes = [values[dim].to_numpy() for axis, dim in enumerate(variable.dims) if axis != variable.axis]
    return [f"{name}[{', '.join(map(str, at))}]" for at in pd.MultiIndex.from_product(axes)] if axes else [name]


def weights(fit: Fit) -> Array:
    """Each component's share of the rows [K]."""
    variable = fit._binding.variables.get("pi")
    if variable is not None and variable.dims == ("component",):
        return flat(fit.posterior["pi"]).mean(0)
    return np.average(fit.predict_proba(), 0, fit._rows.weight)


def joint_density(fit: Fit, columns: list[Observed], points: Array, average: bool) -> Array:
    """pi_k p(point | k) for points [G, columns], with the other columns integrated out.

    Returns [G, S, K], or its mean over draws [G, K].
    """
    _require_marginal(fit, columns)
    fields = {name: np.full((len(points), *field.shape[1:]), np.nan) for name, field in fit._rows.fields.items()}
    possible = np.ones(len(points), bool)
    for column, values in zip(columns, points.T, strict=True):
        possible &= _supported(fit, column, values)
        fields[column.field].reshape(len(points), -1)[:, column.position] = values
    if not isinstance(fit._binding, MixtureBinding):
        fields = {name: field.astype(fit._rows.fields[name].dtype) for name, field in fields.items()}

    def reduce(shares: Array, log_density: Array) -> tuple[Array]:
        joint = np.nan_to_num(shares * np.exp(log_density)[:, None]).transpose(2, 0, 1)
        return (joint.mean(1) if average else joint,)

    rows = Rows.of(fields, pd.RangeIndex(len(points))).take(np.flatnonzero(possible))
    with computing(), Progress(False) as progress:
        (found,) = thinned(fit).map(rows, reduce, progress)
    result = np.zeros((len(points), *found.shape[1:]))
    result[possible] = found
    return result


def _supported(fit: Fit, column: Observed, values: Array) -> Array:
    """Which values some component can produce. A family's formula means nothing elsewhere."""
    if not isinstance(fit._binding, MixtureBinding):
        return np.ones(len(values), bool)
    possible = np.zeros(len(values), bool)
    for part in fit._binding.target.parts:
        if column.position in part.columns:
            cells = np.broadcast_to(values[:, None], (len(values), len(part.columns)))
            possible |= part.family.supports(cells)[:, list(part.columns).index(column.position)]
    return possible


def _require_marginal(fit: Fit, columns: list[Observed]) -> None:
    every = all_columns(fit)
    if covariates := [column.name for column in every if not column.modelled]:
        raise ModelError(f"The density depends on {listing(covariates)}, so it is not one curve. Use plot.ppc.")
    if isinstance(fit._binding, MixtureBinding):
        shared = {d for p in fit._binding.target.parts if isinstance(p.family, Multinomial) for d in p.columns}
        if counts := [column.name for column in columns if column.position in shared]:
            raise ModelError(f"The density of {listing(counts)} depends on each row's total. Use plot.ppc.")
    elif len(columns) < len(every):
        raise ModelError(
            f"This plot shows {len(columns)} of the {len(every)} observed columns, and the others can't be "
            "integrated out of your own program. Use plot.ppc or plot.clusters."
        )
