"""Values that are recorded only as far as a floor, a ceiling, a detection limit or the end of follow-up."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import numpy as np

from bayesmix.data.censoring import Bounds, Event
from bayesmix.data.domains import ANGLE, Domain
from bayesmix.errors import ModelError, require_between
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.columns import require_family
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.tails import log_tail
from bayesmix.findings.remedies import INDEPENDENT_COLUMNS
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import OWN_BLOCK, either, listing


@dataclass(frozen=True, repr=False)
class Censored(FamilySpec):
    """A family whose values are recorded only between two bounds. One at or past a bound says "at least this far".

        y = clip(latent, lower, upper)        latent ~ family

    The posterior describes the latent values, under the family's own names. As the family of a `Regression` it gives
    a Tobit model. Beside `PointMass(np.inf)`, a class that never has the event, it gives a cure model.

    Parameters
    ----------
    family : family
        Any family of independent continuous columns, such as `Gaussian("diag")`, `LogNormal()`, `Gamma()` or
        `Weibull()`. Your own needs a distribution with a `cdf`.
    lower, upper : float or str, optional
        A number, or the name of a column that has each row's bound and is blank in rows without one.
    event : str, optional
        In place of `upper`, for one column of times: a column that is 1 where the value is exact, and 0 where it is a
        lower limit.
    priors, fixed : dict, optional
        Passed on to the family.

    Examples
    --------
    >>> waits = np.random.default_rng(0).gamma(8, [2 / 8] * 1200 + [12 / 8] * 800).clip(max=13)
    >>> fit = bm.fit(bm.Mixture(2, bm.Censored(bm.Gamma(), upper=13)), waits, "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([ 2., 12.])
    """

    family: FamilySpec
    lower: float | str | None = None
    upper: float | str | None = None
    _: KW_ONLY
    event: str | None = None

    def __post_init__(self) -> None:
        require_family(self.family)
        self._check_family()
        self._check_bounds()
        family = self.family
        if self.priors or self.fixed:
            family = replace(family, priors={**family.priors, **self.priors}, fixed={**family.fixed, **self.fixed})
        vars(self).update(family=family, priors=family.priors, fixed=family.fixed)

    def _check_bounds(self) -> None:
        if self.lower is None and self.upper is None and self.event is None:
            raise ModelError(
                'Censored needs a bound: a number or a column\'s name, as in upper=13, lower="limit" or event="status".'
            )
        if self.event is not None and (not isinstance(self.event, str) or self.upper is not None):
            raise ModelError('event is the name of a column, as in event="status", and takes the place of upper.')
        for side, infinite in ("lower", -np.inf), ("upper", np.inf):
            if not isinstance(bound := getattr(self, side), str | None):
                if not (np.isscalar(bound) and bound == infinite):
                    require_between(f"{side}, unless it is the name of a column,", bound, -np.inf, np.inf)
                vars(self)[side] = float(bound)
        lower, upper = self.bounds
        if lower == upper is not None or (not self.bounds.columns and np.greater(*self.bounds.at({}))):
            raise ModelError(f"lower must be below upper, and they are {lower!r} and {upper!r}.")

    def _check_family(self) -> None:
        if hasattr(self.family, "formula"):
            regression: Any = self.family
            raise ModelError(
                f"Censor the regression's response, as in Regression({regression.formula!r}, "
                f"Censored({regression.family!r}, upper=10))."
            )
        if getattr(self.family, "shrink", False):
            raise ModelError(f"Censored columns can't be shrunk together. Drop shrink from {self.family!r}.")
        if isinstance(self.family, Censored):
            raise ModelError("Give both bounds to one Censored, as in Censored(Gaussian(), lower=0, upper=10).")
        if not isinstance(self.family, PointMass) and (self.domain is ANGLE or not self.domain.continuous):
            raise ModelError(
                f"Censored takes a family of measurements on a line, and {self.family!r} describes "
                f"{self.domain.description}. Use one such as "
                + either(
                    "Gaussian(), LogNormal(), Gamma() or Weibull().", "--family gaussian, lognormal, gamma or weibull."
                )
            )

    def __repr__(self) -> str:
        bounds = [
            f"{side}={bound!r}" for side in ("lower", "upper", "event") if (bound := getattr(self, side)) is not None
        ]
        return f"Censored({self.family!r}, {', '.join(bounds)})"

    @property
    def bounds(self) -> Bounds:
        """An infinite bound is none."""
        lower, upper = (None if bound in (-np.inf, np.inf) else bound for bound in (self.lower, self.upper))
        return Bounds(lower, upper if self.event is None else Event(self.event))

    @classmethod
    def within(cls, family: FamilySpec, bounds: Bounds) -> "Censored":
        if isinstance(bounds.upper, Event):
            return cls(family, bounds.lower, event=str(bounds.upper))
        return cls(family, *bounds) if any(bound is not None for bound in bounds) else cls(family, upper=np.inf)

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return self.family.domain

    @property
    def latent(self) -> FamilySpec:
        return self.family

    def _behind_bounds(self) -> FamilySpec:
        return LatentPoint(self.family.value) if isinstance(self.family, PointMass) else self.family

    def supports(self, y: Array) -> Array:
        return self._behind_bounds().supports(y)

    def bind(self, cells: Cells) -> Family:
        """The family of the latent values. The part that holds it adds the tails."""
        family, names = self._behind_bounds().bind(cells), listing(column.name for column in cells.columns)
        if self.event is not None and len(cells.columns) > 1:
            raise ModelError(
                f"Column {self.event!r} tells of the event in one column of times, and {self!r} is given {names}. Use "
                "Columns to give it the times alone."
            )
        if family.joint and len(cells.columns) > 1:
            raise ModelError(
                f"Censored needs independent columns, and {self.family!r} makes {names} depend on each other. Use "
                f"{INDEPENDENT_COLUMNS.text}, or give each column {OWN_BLOCK}."
            )
        try:
            jax.eval_shape(_any_tail, family)
        except NotImplementedError as error:
            raise ModelError(
                f"{self.family!r} can't be censored, because its distribution has no `cdf`. Add that method."
            ) from error
        return family


class LatentPoint(PointMass):
    """A point mass behind bounds. It is seen at a bound that it lies past, so no value is ruled out beforehand."""

    def supports(self, y: Array) -> Array:
        return np.isfinite(y)

    def features(self, y: Array, gaps: bool) -> Array:
        return np.where((np.isnan(y) | (y == self.value)).all(1), 0.0, -np.inf)


def _any_tail(family: Family) -> Array:
    params: Params = {
        name: jax.numpy.ones((family.n_columns,) if parameter.shape is None else parameter.shape)
        for name, parameter in family.parameters().items()
    }
    return log_tail(family.distribution(params), family.scales.mean, True)
