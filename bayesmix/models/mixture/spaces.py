"""Unlike components of one column must be densities on one space, or their mixture doesn't integrate to one.

Three things see to that. A `Uniform` takes the space of the families beside it. An angle beside a measurement
is confined to one turn of the line. And where one component has an atom, a continuous one has no mass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesmix.data.domains import ANGLE, BINARY, COUNT, REAL, TURN, UNIT
from bayesmix.data.groups import totals
from bayesmix.data.rows import count_rows
from bayesmix.errors import ModelError
from bayesmix.families.base import Family, FamilySpec
from bayesmix.families.continuous.uniform import Space, Uniform
from bayesmix.families.continuous.von_mises import VonMises
from bayesmix.families.discrete.multinomial import Multinomial
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import listing

_ROUNDED_PI = 0.002  # 3.142 and 6.284 are still in their turn


@dataclass(frozen=True)
class Spaces:
    """The three rules."""

    def share(self, choices: list[Choice], y: Array, names: list[str]) -> list[Choice]:
        """The choices, with each family told what it needs to know of those beside it in y [N, D]."""
        if sparse.issparse(y) or len({choice.components for choice in choices}) == 1:
            return choices
        _refuse_mixed_totals(choices)
        cells = dict(zip(names, y.T, strict=True))

        def beside(name: str) -> list[FamilySpec]:
            families = (choice.family.latent for choice in choices if name in choice.columns)
            return [family for family in families if not isinstance(family, Uniform | PointMass)]

        def adapted(choice: Choice) -> FamilySpec:
            family, columns = choice.family, choice.columns
            if isinstance(family, Uniform):
                return family.replace(spaces=tuple(_space(beside(name), cells[name]) for name in columns))
            if isinstance(family, VonMises):
                return family.replace(windows=tuple(_window(beside(name), cells[name]) for name in columns))
            return family

        return [choice._replace(family=adapted(choice)) for choice in choices]

    def ruled_out(self, parts: Sequence[Part], fields: Params, n_components: int) -> Array | None:
        """[K, rows]: components that give a row a density where another gives it a probability.

        A probability is infinitely more. So of those that can produce a row, the ones that take the fewest of its
        cells as continuous share it. None unless some column is discrete in one component and continuous in another.
        """
        unlike = [part for part in parts if part.partial]
        kinds = {pair for part in unlike for pair in zip(part.columns, part.continuous.tolist(), strict=True)}
        if len(kinds) == len({column for column, _ in kinds}):
            return None
        dimension = np.zeros((n_components, count_rows(fields)))
        for part in parts:
            cells, outside = part.supported(fields["y"])
            counts = part.n_continuous(cells, fields)
            counts = counts if outside is None else np.where(outside, np.inf, counts)
            dimension[list(part.components)] += totals(counts, fields)
        return np.isfinite(dimension) & (dimension > dimension.min(0))

    def normalised(self, family: Family) -> Family:
        """The form of a family that scores new rows."""
        return family.normalised()


def _space(families: list[FamilySpec], cells: Array) -> Space:
    domains = {family.domain for family in families}
    if domains == {ANGLE}:
        return Space(ANGLE)
    if domains == {UNIT}:
        return Space(REAL, (0.0, 1.0))
    if not domains or any(domain.continuous for domain in domains) or np.nansum(cells % 1):
        return Space(REAL)
    responses = [family.family if isinstance(family, Regression) else family for family in families]
    trials = [1 if family.domain is BINARY else getattr(family, "trials", None) for family in responses]
    return Space(COUNT, None if None in trials else (0.0, float(max(filter(None, trials)))))


def _window(families: list[FamilySpec], cells: Array) -> tuple[float, float]:
    """All of the line where it wraps into a circle, and otherwise the usual turn that holds more of the cells."""
    if all(family.domain is ANGLE for family in families):
        return -np.inf, np.inf
    turns = [(start - _ROUNDED_PI * bool(start), start + TURN + _ROUNDED_PI) for start in (0.0, -np.pi)]
    return max(turns, key=lambda turn: ((cells >= turn[0]) & (cells <= turn[1])).sum())


def _refuse_mixed_totals(choices: list[Choice]) -> None:
    for choice in (choice for choice in choices if isinstance(choice.family, Multinomial)):
        for other in (other for other in choices if set(other.columns) & set(choice.columns)):
            if not isinstance(other.family, Multinomial) or set(other.columns) != set(choice.columns):
                raise ModelError(
                    f"Multinomial takes the total of {listing(choice.columns)} as given, and {other.family!r} in "
                    "another component does not, so their probabilities can't be weighed against each other. Use "
                    "Multinomial on these columns in every component, with fixed= for a known one, or Poisson()."
                )
