"""Answers from a list of levels."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.contingency import Contingency
from bayesmix.families.levels import Levels
from bayesmix.runtime.numerics import Params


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

    reaches_bounds = True

    @property
    def prior_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("joint",) if self.joint else ("probs",)

    fixed_names = prior_names  # type: ignore[assignment]

    def _shown_options(self) -> list[str]:
        return ["joint=True"] if self.joint else []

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
        return super().bind(cells).replace(priors={} if prior is None else {f"probs_{sizes.pop()}": prior})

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
