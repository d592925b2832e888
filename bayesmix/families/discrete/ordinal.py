"""Answers on an ordered scale, such as Likert items."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.column import Column
from bayesmix.errors import DataError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.discrete.levels import Levels
from bayesmix.findings import Drop
from bayesmix.runtime.numerics import Array, Params, Tensor, standardise
from bayesmix.text import either, listing


class Ordinal(Levels):
    """Ordinal components, for answers on an ordered scale: the cumulative logit model.

        P(y_d <= level l) = 1 / (1 + exp(location_d - thresholds_dl))

    An item's thresholds are common to the classes and have mean 0, so a class costs one parameter for each item. The
    posterior has `location`, `thresholds` and the `probs` that they imply. A column holds numbers, or is an ordered
    pandas Categorical.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "location" and for "spacing", the distance between neighbouring thresholds, in place
        of Normal(0, 3) and LogNormal(0, 1).
    fixed : dict, optional
        Known values of "location" or "thresholds".

    Examples
    --------
    >>> ratings = np.digitize(np.random.default_rng(0).logistic([[2]] * 600 + [[-2]] * 400, 1, (1000, 6)), [-2, 0, 2])
    >>> fit = bm.fit(bm.Mixture(2, bm.Ordinal()), ratings, "em")
    >>> fit.posterior["location"].mean("feature").values.squeeze().round()
    array([ 2., -2.])
    """

    prior_names = ("location", "spacing")
    seldom_reported = ("spacing",)
    fixed_names = ("location", "thresholds")
    dims: ClassVar = {**Levels.dims, "thresholds": ("feature", "threshold")}

    def bind(self, cells: Cells) -> Family:
        for column in cells.columns:
            require_order(column)
        family: Any = super().bind(cells)
        priors = dict(self.priors)
        if (spacing := priors.pop("spacing", None)) is not None:
            priors |= {f"spacing_{size}": spacing for size in family.groups if size > 2}
        return family.replace(priors=priors)

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        n_levels = max(len(column.levels or ()) for column in columns)
        return {**super().coords(columns), "threshold": list(range(1, n_levels))}

    def parameters(self) -> dict[str, Parameter]:
        spacings = {
            f"spacing_{size}": spacing_parameter(len(columns), size - 2)
            for size, columns in self.groups.items()
            if size > 2
        }
        return {**spacings, "location": Parameter(dist.Normal(0.0, 3.0))}

    def _spacing(self, params: Params, size: int) -> Tensor:
        return params.get(f"spacing_{size}", jnp.zeros((len(self.groups[size]), 0)))

    def coefficients(self, params: Params) -> Params:
        return {
            f"probs_{size}": log_probabilities(self._spacing(params, size), params["location"][..., np.array(columns)])
            for size, columns in self.groups.items()
        }

    def probabilities(self, params: Params) -> Params:
        return jax.tree.map(jnp.exp, self.coefficients(params))

    def _thresholds(self, params: Params) -> Tensor:
        """[..., D, L - 1], padded with zeros."""
        each = {size: thresholds_of(self._spacing(params, size)) for size in self.groups}
        thresholds = jnp.zeros((*each[max(each)].shape[:-2], self.n_columns, max(each) - 1))
        for size, columns in self.groups.items():
            thresholds = thresholds.at[..., np.array(columns), : size - 1].set(each[size])
        return thresholds

    def report(self, params: Params) -> Params:
        return {"location": params["location"], "thresholds": self._thresholds(params), **super().report(params)}

    def from_report(self, reported: Params) -> Params:
        spacings = {
            f"spacing_{size}": jnp.diff(reported["thresholds"][np.array(columns), : size - 1])
            for size, columns in self.groups.items()
            if size > 2
        }
        return {**spacings, "location": reported["location"]}

    def embed(self, y: Array) -> Array:
        return standardise(y)


def require_order(column: Column) -> None:
    """Refuse a column whose levels have no order, or that has only one."""
    levels = column.levels or ()
    if len(levels) < 2:
        remedy = Drop((column.name,))
        raise DataError(f"Column {column.name!r} is constant, so it has no threshold to fit. {remedy.text}.")
    if not column.ordered and len(levels) > 2:
        raise DataError(
            f"Column {column.name!r} holds {listing(levels)}, which have no stated order. Code them as numbers, or "
            + either(
                "give the order with pd.Categorical(column, categories=[...], ordered=True). For a file's value "
                'labels, pass types="ordered" to bm.read.',
                "give the order with --levels.",
            )
        )


def spacing_parameter(*shape: int) -> Parameter:
    """The distances between neighbouring thresholds, which all components share."""
    return Parameter(dist.LogNormal(0.0, 1.0), shape, shared=True)


def thresholds_of(spacing: Array) -> Array:
    """Thresholds [..., L - 1] with mean 0, from the distances between them [..., L - 2]."""
    steps = np.tri(spacing.shape[-1] + 1, spacing.shape[-1], -1)
    return spacing @ (steps - steps.mean(0)).T


def log_probabilities(spacing: Tensor, location: Tensor) -> Tensor:
    """Of each level [..., L]. As a product of three factors, a difference of logistics keeps its digits in the tails.

    F(b) - F(a) = F(b) F(-a) (1 - exp(a - b))
    """

    def padded(values: Tensor, before: int, after: int) -> Tensor:
        return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)])

    above = thresholds_of(spacing) - location[..., None]
    rest = jnp.log1p(jnp.exp(-jnp.abs(above)))  # which log F(x) and log F(-x) share
    ends = padded((above - jnp.abs(above)) / 2 - rest, 0, 1) + padded((-above - jnp.abs(above)) / 2 - rest, 1, 0)
    return ends + padded(jnp.log(-jnp.expm1(-spacing)), 1, 1)
