"""`bm.simulate`: data from a model, at given parameters or from its prior."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.backends import traced
from bayesmix.checks import inputs
from bayesmix.engines.base import random_key
from bayesmix.errors import DataError, ModelError, require_count
from bayesmix.findings import warn_of
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.stand_ins import with_stand_ins
from bayesmix.models.specs import Model
from bayesmix.resampling.simulate import prior_draw, tables
from bayesmix.runtime import computing
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import listing


class Simulation(NamedTuple):
    data: pd.DataFrame
    z: Array
    params: Params  # named as in `fit.posterior`


def simulate(
    model: Model,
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
    rng, table = np.random.default_rng(seed), like
    given = {name: np.asarray(value, float) for name, value in (params or {}).items()}
    if not isinstance(model, Mixture) and like is None:
        raise ModelError("To simulate from your own program, pass like=, data of the form that it takes.")
    with computing():
        try:
            if isinstance(model, Mixture):
                table = with_stand_ins(model, n, given, like, model._groups(groups))
            binding, rows = model._bind(table, groups=groups)
        except DataError as error:
            if like is None:
                raise DataError(f"Made-up columns don't suit this model, so pass a table as like=. {error}") from error
            raise
        if like is not None:
            warn_of(inputs.of_table(binding, rows))
        if unknown := [name for name in given if name not in binding.variables]:
            raise ModelError(f"The model has no parameter {listing(unknown)}. It has {listing(binding.variables, 20)}.")
        values = binding.from_report(given) if given else prior_draw(binding.target, random_key(rng))
        draw = {name: np.asarray(value)[None] for name, value in values.items()}
        ((z, fields),) = tables(binding.target, draw, rows.take(np.arange(n) % len(rows)), rng)
        reported = traced(type(binding.target).report)(binding.target, values)
    if any(np.isnan(fields[name]).any() for name in (["y"] if binding.groups else fields)):
        raise ModelError(f"The values of {listing(given)} are not valid parameters. Check their signs and shapes.")
    return Simulation(
        binding.write(fields).reset_index(drop=True), z, {name: reported[name] for name in binding.variables}
    )
