"""`bm.simulate` and `bm.prior_predictive`: data from a model, at given parameters or from its prior."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.analysis.posterior import report
from bayesmix.backends import current, preferred, traced, using
from bayesmix.checks import inputs
from bayesmix.data.loading import loaded
from bayesmix.data.rows import numbers_in_row
from bayesmix.engines.base import random_key
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import DataError, ModelError, require_count
from bayesmix.findings import warn_of
from bayesmix.fitting.arguments import require_model
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.stand_ins import with_stand_ins
from bayesmix.models.specs import Model
from bayesmix.record.labelled import posterior_dataset
from bayesmix.resampling.simulate import prior_draws, resampled, tables
from bayesmix.runtime import computing, require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.summaries.parameters.arviz_bridge import to_idata
from bayesmix.summaries.parameters.arviz_groups import of_columns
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
        if given:
            draw = {name: np.asarray(value)[None] for name, value in binding.from_report(given).items()}
        else:
            draw = prior_draws(binding.target, random_key(rng)[None])
        values = {name: value[0] for name, value in draw.items()}
        rows = resampled(rows, n, None)
        ((z, fields),) = tables(binding.target, draw, rows, rng)
        reported = traced(type(binding.target).report)(binding.target, values)
    masked = {name: not binding.parts and np.isnan(rows.fields[name]) for name in binding.observed_fields}
    if any((np.isnan(fields[name]) > gaps).any() for name, gaps in masked.items()):
        raise ModelError(f"The values of {listing(given)} are not valid parameters. Check their signs and shapes.")
    return Simulation(
        binding.write(fields).reset_index(drop=True), z, {name: reported[name] for name in binding.variables}
    )


def prior_predictive(model: Model, data: Any, draws: int = 200, *, groups: str | None = None, seed: int = 0) -> Any:
    """Draw parameters from a model's prior, and under each a table like `data`. `plot.ppc` shows them beside it.

    Default priors take their scale from the data, so with those this checks little but that scale.

    Parameters
    ----------
    model : Mixture, or the result of from_numpyro
        What to draw from.
    data : table
        As in `bm.fit`. The tables have its size, covariates and gaps.
    draws : int, default 200
        How many tables.
    groups : str, optional
        As in `bm.fit`.
    seed : int, default 0
        The same seed gives the same draws.

    Returns
    -------
    InferenceData or DataTree
        Whichever the installed ArviZ takes, with `prior`, `prior_predictive` and `observed_data`, named as in
        `Fit.predictive_idata`. Components are not relabelled.

    Examples
    --------
    >>> checks = bm.prior_predictive(bm.Mixture(2), bm.datasets.faithful())
    >>> checks["prior"]["mu"].shape, checks["prior_predictive"]["waiting"].shape
    ((1, 200, 2, 2), (1, 200, 272))
    """
    require_model(model)
    require_count("draws", draws)
    require_count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    with computing():
        binding, rows = model._bind(loaded(data, "Pass a part of the data."), groups=groups)
        binding.require_fit(rows, uses_prior=True)
        warn_of(inputs.of_table(binding, rows))
        what = f"{draws:,} tables of {len(rows):,} rows"
        require_memory(4 * draws * len(rows) * numbers_in_row(rows.fields), what, "Ask for fewer draws.")
        target = binding.target
        with using(preferred("xla") if target.holds_rows else current()):
            params = prior_draws(target, random_key(rng, draws))
            z, drawn = zip(*tables(target, params, rows, rng), strict=True)
            reported = report(
                Scorer(target, params, np.tile(np.arange(target.n_components), (draws, 1))), binding.variables
            )
            reported |= binding.generate(reported, np.array(z), random_key(rng, draws), given_data=False)
    columns = of_columns(binding, rows, list(drawn), np.arange(draws)[None])
    columns["prior_predictive"] = columns.pop("predictive")
    return to_idata({"prior": posterior_dataset(reported, binding, (1, draws)), **columns}, seed)
