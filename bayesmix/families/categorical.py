"""Answers from a list of levels."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.column import Column
from bayesmix.data.domains import LEVEL
from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.runtime.numerics import Array, Params


class Categorical(Family):
    """Categorical components, for answers from a list of levels: the latent class model.

        y_d ~ Categorical(probs_d)

    Levels are text or numbers. The posterior's `probs` is [component, feature, level] over the levels of all
    columns, with 0 where a column lacks a level.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        A NumPyro distribution for "probs", in place of Dirichlet(1). All columns must then have as many levels.
    fixed : dict, optional
        Known values of "probs".

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(1, bm.Categorical()), bm.datasets.penguins()["island"], "em")
    >>> fit.posterior["level"].values.tolist()
    ['Biscoe', 'Dream', 'Torgersen']
    >>> fit.posterior["probs"].values.squeeze().round(2)
    array([0.49, 0.36, 0.15])
    """

    domain = LEVEL
    reaches_bounds = True
    prior_names = fixed_names = ("probs",)
    dims: ClassVar = {"probs": ("feature", "level")}

    slots: tuple[tuple[int, ...], ...]  # where each column's levels lie on the reported axis

    def bind(self, cells: Cells) -> Family:
        names = self.coords(cells.columns)["level"]
        slots = tuple(tuple(names.index(str(level)) for level in column.levels or ()) for column in cells.columns)
        sizes = {len(levels) for levels in slots}
        prior = self.priors.get("probs")
        if prior is not None and any(prior.event_shape != (size,) for size in sizes):
            raise ModelError(
                f"The prior for 'probs' has shape {prior.event_shape}, and the columns have {sorted(sizes)} "
                "levels. Use Columns to give each size its own Categorical."
            )
        priors = {} if prior is None else {f"probs_{sizes.pop()}": prior}
        return super().bind(cells).replace(slots=slots, priors=priors)

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        levels = dict.fromkeys(str(level) for column in columns for level in column.levels or ())
        return {**super().coords(columns), "level": list(levels)}

    def _groups(self) -> dict[str, tuple[int, list[int]]]:
        """Each parameter's number of levels, and its columns. Those with L levels share the parameter `probs_L`."""
        sizes = [len(levels) for levels in self.slots]
        return {f"probs_{n}": (n, [d for d, size in enumerate(sizes) if size == n]) for n in sorted(set(sizes))}

    def parameters(self) -> dict[str, Parameter]:
        # XLA spends seconds folding NumPyro's check of the simplex into a constant.
        return {
            name: Parameter(dist.Dirichlet(np.ones(size), validate_args=False), (len(columns), size))
            for name, (size, columns) in self._groups().items()
        }

    def distribution(self, params: Params) -> dist.Distribution:
        groups = self._groups()
        widest = max(size for size, _ in groups.values())
        padded = [params[name] @ np.eye(size, widest) for name, (size, _) in groups.items()]
        order = np.argsort(np.concatenate([columns for _, columns in groups.values()]))
        return dist.Categorical(jnp.concatenate(padded, -2)[..., order, :])

    def _cells(self, columns: list[int]) -> tuple[Array, Array]:
        """Where one parameter's entries lie in the reported [feature, level] array."""
        return np.array(columns)[:, None], np.array([self.slots[column] for column in columns])

    def report(self, params: Params) -> Params:
        probs = jnp.zeros((self.n_columns, 1 + max(map(max, self.slots))))
        for name, (_, columns) in self._groups().items():
            probs = probs.at[self._cells(columns)].set(params[name])
        return {"probs": probs}

    def from_report(self, reported: Params) -> Params:
        return {name: reported["probs"][self._cells(columns)] for name, (_, columns) in self._groups().items()}

    def n_cells(self) -> float:
        return float(np.prod([len(levels) for levels in self.slots[:64]], dtype=float))

    def features(self, y: Array, gaps: bool) -> Array:
        """An indicator for each level of each column. A gap sets none."""
        indicators = [y.T[columns, None] == np.arange(size)[:, None] for size, columns in self._groups().values()]
        return np.concatenate([group.reshape(-1, len(y)) for group in indicators]).astype(float)

    def coefficients(self, params: Params) -> Params:
        return {name: jnp.log(params[name]) for name in self._groups()}

    def restrict(self, coefficients: Params, pattern: Array | None) -> Array:
        return jnp.concatenate([coefficients[name].ravel() for name in self._groups()])

    def log_density(self, kernel: Array, features: Array) -> Array:
        return kernel @ features

    def expect(self, params: Params, y: Array) -> Array:
        return y

    @property
    def conjugate(self) -> bool:
        return all(isinstance(prior, dist.Dirichlet) for prior in self.priors.values())

    def update(self, params: Params, statistics: Params, rule: Rule) -> Params:
        return {
            name: rule.pick(name, conditionals.Dirichlet(rule.prior_weight * self.prior(name).concentration + counts))
            for name, counts in statistics.items()
        }

    def embed(self, y: Array) -> Array:
        return 1.5 * self.features(y, True).T
