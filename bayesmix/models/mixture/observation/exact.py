"""Values that were recorded as they are, and the interface of every other way of observing them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpyro.distributions import Distribution

from bayesmix.data.instrument import Instrument
from bayesmix.families.base import Family
from bayesmix.families.regression.base import Linear
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree


class Truth(NamedTuple):
    """One component's true values at some rows [N, columns]. Each is worked out only if it is asked for."""

    distribution: Callable[[], Distribution]
    draw: Callable[[Tensor], Tensor]  # from a key
    fill: Callable[[Tensor | None, Tensor], Tensor]  # the gaps of some cells: from a key, or without one by their means


class Responses(NamedTuple):
    """What a regression reads of its rows. Every array is [B]."""

    y: Tensor  # with a stand-in for a gap
    gap: Tensor
    fields: Params


@dataclass(frozen=True)
class Observation:
    """`features` to `log_seen` give a family's cells their density, as in `Family`.

    `responses` to `slopes` do that for a regression's response, given its linear predictor. The rest make draws.
    """

    instrument: Instrument = Instrument()  # noqa: RUF009

    exact: ClassVar[bool] = True  # so all the family's closed forms hold
    keeps_m_step: ClassVar[bool] = True  # the gradient still holds the expected statistics of the true values
    by_pattern: ClassVar[bool] = True  # a joint family integrates gaps out in `restrict`

    def features(self, family: Family, y: Array, gaps: bool, fields: Params) -> Tree:
        return family.features(y, gaps)

    def coefficients(self, family: Family, params: Params) -> Tree:
        return family.coefficients(params)

    def restrict(self, family: Family, coefficients: Tree, pattern: Tensor | None) -> Tree:
        return family.restrict(coefficients, pattern)

    def log_density(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        return family.log_density(kernel, features)

    def log_seen(self, family: Family, kernel: Tree, features: Tree) -> Tensor:
        """The log probability [B] or [1] that a row is seen at all."""
        raise TypeError("Every row is seen.")

    def log_inside(self, family: Family, latent: Distribution, fields: Params) -> Tensor:
        """The same, from the distribution of the true values."""
        raise TypeError("Every row is seen.")

    def responses(self, family: Linear, y: Array, fields: Params) -> Responses:
        """Of the responses y [N, 1]."""
        gap, own = np.isnan(y[:, 0]), {name: fields[name][:, 0] for name in self.instrument.fields}
        return Responses(np.where(gap, family.domain.stand_in, y[:, 0]), gap, own)

    def log_response(self, family: Linear, noise: Params, eta: Tensor, responses: Responses) -> Tensor:
        """Anything finite for a gap, unless a window makes it informative."""
        return family.log_response(noise, eta, responses.y)

    def slopes(self, family: Linear, noise: Params, eta: Tensor, responses: Responses) -> tuple[Tensor, Tensor]:
        """The first derivative of `log_response` by eta, and minus the second."""
        return family.slopes(noise, eta, responses.y)

    def measured(self, latent: Distribution, fields: Params) -> Distribution:
        """The distribution of independent cells once any errors are added."""
        return latent

    def sample(self, family: Family, key: Tensor, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        """New cells in place of y [N, columns], of rows that are seen."""
        return truth.draw(key)

    def binned(self, y: Tensor, fields: Params) -> tuple[Tensor, Params]:
        """New cells y [N, 1] as the points that stand for their bins, and those bins' fields."""
        return y, {}

    def complete(self, family: Family, key: Tensor | None, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        """y with whatever is unknown of its true values drawn, or without a key at its mean."""
        return truth.fill(key, y)

    def residuals(self, family: Family, truth: Truth, y: Tensor, fields: Params) -> Tensor:
        """[N, columns], with a mean of 0 under the component."""
        return y - truth.fill(None, np.full(y.shape, np.nan))

    def log_cells(self, family: Family, latent: Distribution, y: Tensor, fields: Params) -> Tensor:
        """The log density of cells without gaps, given that they are seen, for a NumPyro program."""
        return latent.log_prob(y)

    def n_continuous(self, family: Family, y: Array, fields: Params) -> Array:
        """How many of each row's cells y [N, columns] have a density, and not a probability."""
        return ~np.isnan(y) @ np.broadcast_to(family.continuous, y.shape[1]).astype(float)

    def by_row(self, fields: Params) -> Params:
        """The instrument's fields with their axes swapped: from [B, 1] to the order of features, or back."""
        return {name: fields[name].T for name in self.instrument.fields}


def as_columns(fields: Params) -> Params:
    """The fields of `Responses`, with an axis for their one column."""
    return {name: field[..., None] for name, field in fields.items()}
