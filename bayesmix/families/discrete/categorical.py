"""Answers from a list of levels."""

from dataclasses import dataclass, field

import numpy as np
import numpyro.distributions as dist

from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.discrete.contingency import Contingency
from bayesmix.families.discrete.levels import Levels
from bayesmix.families.priors.shrunk import Shrunk, check_shrink
from bayesmix.runtime.numerics import Array, Params


@dataclass(frozen=True, repr=False)
class Categorical(Levels):
    """Categorical components, for answers from a list of levels: the latent class model.

        y_d ~ Categorical(probs_d)

    Levels are text or numbers. The posterior's `probs` is [component, feature, level] over the levels of all
    columns, with 0 where a column lacks a level.

    Parameters
    ----------
    joint : bool, default False
        Let the columns depend on each other within a class. Each combination of their levels then has a probability,
        in `joint` [component, cell], and `probs` holds the margins. It is for a block of two or three in `Columns`.
    shrink : bool, default False
        For many columns, of which few may matter. The classes share a column's probabilities
        unless the data parts them, and the posterior's `differs` is 1 where it does. It needs the default engine,
        Gibbs or `EM(map=True)`.
    priors : dict of str to Distribution, optional
        A NumPyro distribution for "probs", in place of Dirichlet(1). All columns must then have as many levels.
        With `joint`, it is for "joint".
    fixed : dict, optional
        Known values of "probs", or with `joint` of "joint".

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(1, bm.Categorical()), bm.datasets.penguins()["island"], "em")
    >>> fit.posterior["level"].values.tolist()
    ['Biscoe', 'Dream', 'Torgersen']
    >>> fit.posterior["probs"].values.squeeze().round(2)
    array([0.49, 0.36, 0.15])
    """

    joint: bool = False  # type: ignore[misc]
    shrink: bool = field(default=False, kw_only=True)

    reaches_bounds = True

    @property
    def prior_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("joint",) if self.joint else ("probs",)

    fixed_names = prior_names  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_shrink(self, self.shrink)
        if self.shrink and self.joint:
            raise ModelError("shrink=True decides column by column, and joint=True ties them together. Drop one.")

    def _shown_options(self) -> list[str]:
        return [f"{name}=True" for name in ("joint", "shrink") if getattr(self, name)]

    def bind(self, cells: Cells) -> Family:
        if self.joint:
            return Contingency(priors=self.priors).bind(cells)
        sizes = {len(column.levels or ()) for column in cells.columns}
        prior = self.priors.get("probs")
        if prior is not None and any(prior.event_shape != (size,) for size in sizes):
            raise ModelError(
                f"The prior for 'probs' has shape {prior.event_shape}, and the columns have {sorted(sizes)} "
                "levels. Use Columns to give each size its own Categorical."
            )
        family = super().bind(cells).replace(priors={} if prior is None else {f"probs_{sizes.pop()}": prior})
        return ShrunkCategorical.of(family, cells) if self.shrink else family

    def parameters(self) -> dict[str, Parameter]:
        # XLA spends seconds folding NumPyro's check of the simplex into a constant.
        return {
            f"probs_{size}": Parameter(dist.Dirichlet(np.ones(size), validate_args=False), (len(columns), size))
            for size, columns in self.groups.items()
        }

    def probabilities(self, params: Params) -> Params:
        return {f"probs_{size}": params[f"probs_{size}"] for size in self.groups}

    def from_report(self, reported: Params) -> Params:
        return {f"probs_{size}": reported["probs"][self._cells(columns)] for size, columns in self.groups.items()}

    @property
    def conjugate(self) -> bool:
        return all(isinstance(prior, dist.Dirichlet) for prior in self.priors.values())

    def update(self, params: Params, statistics: Params, rule: Rule) -> Params:
        return {
            name: rule.pick(name, conditionals.Dirichlet(rule.prior_weight * self.prior(name).concentration + counts))
            for name, counts in statistics.items()
        }


class ShrunkCategorical(Shrunk, Categorical):
    """Columns with the same number of levels learn together what share of them differs."""

    def pooled_posteriors(self, cells: Cells) -> dict[str, dist.Distribution]:
        def counts(size: int, columns: list[int]) -> Array:
            return np.transpose([cells.weight @ (cells.y[:, columns] == level) for level in range(size)])

        return {
            f"probs_{size}": dist.Dirichlet(1.0 + counts(size, columns), validate_args=False)
            for size, columns in self.groups.items()
        }

    @property
    def owners(self) -> Array:
        return np.concatenate([np.repeat(columns, size) for size, columns in self.groups.items()])

    def columns_of(self, name: str) -> list[int]:
        return self.groups[int(name.removeprefix("probs_"))]
