"""Models that the checks suggest in place of a user's, and hold it against: random effects, and wider families."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.formulas.formula import parse, spelled, with_random_term
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.families import Columns, Gaussian, LogNormal, NegativeBinomial, Poisson, StudentT
from bayesmix.families.base import FamilySpec
from bayesmix.families.regression import Regression
from bayesmix.findings import UseFamily, UseRegression, thresholds
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.spec import Mixture
from bayesmix.runtime.numerics import Array

_FEW_ROWS = 3  # a class with no more is empty, and has no variance to speak of


def missing_slopes(choice: Choice) -> set[str]:
    """The covariates that could have a random slope and have none."""
    family = choice.family
    if not (isinstance(family, Regression) and family.takes_random_slopes):
        return set()
    return set(parse(family.formula).columns) - set(parse(family.random.formula).columns if family.random else ())


class RandomEffectsFor:
    """One modelled column as a regression with random effects. Any other family is a regression on a constant."""

    def __init__(self, binding: Binding, column: str) -> None:
        families = [choice.family for choice in binding.choices if column in choice.columns]
        self.binding, self.groups = binding, str(binding.groups)
        self.regression = next((family for family in families if isinstance(family, Regression)), None)
        self.formula = self.regression.formula if self.regression else f"{spelled(column)} ~ 1"
        self.response = self.regression.family if self.regression else families[0]
        self.possible = Regression.takes_random_intercept(self.response)

    def remedy(self, slopes: list[str]) -> UseRegression:
        """With a random intercept and these slopes. A response that takes none becomes Gaussian."""
        # With a random term the classes share a sigma by default. One who has chosen otherwise beside one keeps it.
        chosen = self.regression and self.regression.random and self.response != Gaussian("tied")
        by_default = not self.possible or (type(self.response) is Gaussian and not chosen)
        return UseRegression(
            with_random_term(self.formula, slopes, self.groups), "" if by_default else repr(self.response)
        )

    def one_population(self, slopes: list[str] | None, subjects: Rows) -> tuple[Target, Rows]:
        """The model with one class, bound to these training subjects. With `slopes` None, its formula is unchanged."""
        formula = self.formula if slopes is None else with_random_term(self.formula, slopes, self.groups)
        table = self.binding.table[self.binding.table[self.groups].isin(subjects.index)]
        weight = pd.Series(subjects.weight, subjects.index)
        binding, rows = Mixture(1, Regression(formula, self.response))._bind(table, weight, groups=self.groups)
        return binding.target, rows


class Wider(NamedTuple):
    """A family with longer tails than those of `choice`."""

    choice: Choice
    family: FamilySpec
    fault: str  # what the values do
    form: str = ""

    @property
    def remedy(self) -> UseFamily:
        return UseFamily(self.choice.columns if self.choice.prefix else (), type(self.family).__name__, self.form)

    def target(self, binding: Binding, rows: Rows) -> Target:
        """The model with this family in that place. It reads the same `rows`."""
        blocks = {choice.columns: choice.family for choice in binding.choices} | {self.choice.columns: self.family}
        weights = binding.weights if binding.weights and binding.weights.formulas else None
        return (
            Mixture(len(binding.classes), Columns(blocks), weights=weights)._bind(binding.table, rows.weight)[0].target
        )


def wider_families(binding: Binding, y: Array, members: Array) -> Iterator[Wider]:
    """Those that the moments of y [N, D] point to. `members` [K, N] is each row's weight in each class."""
    if any(len(choice.components) < len(binding.classes) for choice in binding.choices):
        return
    for choice, part in zip(binding.choices, binding.parts, strict=True):
        family, cells = choice.family, part.cells(y)
        if type(family) not in (Gaussian, Poisson) or family.priors or family.fixed or not part.family.smooth:
            continue
        variance, scores = _moments(cells, members)
        dispersion, skewness, kurtosis = scores / thresholds.FAMILY_ERRORS
        if not isinstance(family, Gaussian):
            if (dispersion > 1).any():
                yield Wider(choice, NegativeBinomial(), "vary more than Poisson counts do")
            continue
        # A component that has taken all the outliers is wider than the rest, whose tails are then too short.
        others = np.sort(variance, axis=0)[-2]
        if (abs(kurtosis) > 1).any() or (variance > thresholds.FAMILY_WIDER * others).all(1).any():
            form = "" if family.covariance == "full" else family.covariance
            yield Wider(choice, StudentT(covariance=family.covariance), "have heavier tails than normal ones", form)
        if (skewness > 1).any() and np.nanmin(cells) > 0:
            yield Wider(choice, LogNormal(), "are skewed to the right")


def _moments(y: Array, members: Array) -> tuple[Array, Array]:
    """The variances [K, D], and three scores [3, K, D] in standard errors.

    They are of the variance over a Poisson's, and of the skewness and the kurtosis over a normal's.
    """
    weight = members[:, :, None] * ~np.isnan(y)
    count = weight.sum(1)
    with np.errstate(all="ignore"):
        mean = (weight * np.nan_to_num(y)).sum(1) / count
        deviation = np.nan_to_num(y - mean[:, None])
        second, third, fourth = ((weight * deviation**power).sum(1) / count for power in (2, 3, 4))
        excess = second / mean - 1, third / second**1.5, fourth / second**2 - 3
        scores = [one * np.sqrt(count / variance) for one, variance in zip(excess, (2, 6, 24), strict=True)]
    return np.where(count > _FEW_ROWS, second, 0.0), np.array(scores)
