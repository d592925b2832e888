"""Models that the checks suggest in place of a user's: traits, random effects and wider families."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmix.backends import traced
from bayesmix.data.formulas.formula import parse, spelled, with_random_term
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.families import (
    Bernoulli,
    Categorical,
    Columns,
    Gaussian,
    LogNormal,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
)
from bayesmix.families.base import FamilySpec
from bayesmix.families.regression import Regression
from bayesmix.findings import UseFamily, UseRegression, thresholds
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.spec import Mixture
from bayesmix.runtime.numerics import Array, Params

_FEW_ROWS = 3  # a class with no more is empty, and has no variance to speak of


def missing_slopes(choice: Choice) -> set[str]:
    """The covariates of a Gaussian response that have no random slope."""
    family = choice.family
    if not (isinstance(family, Regression) and family.is_linear_normal):
        return set()
    return set(parse(family.formula).columns) - set(parse(family.random.formula).columns if family.random else ())


def trait_items(binding: Binding) -> dict[str, str]:
    """The items that could take a trait, each with the name of its family. Those of all classes must be alike."""
    plain, columns = (Bernoulli(), Ordinal(), Categorical()), {own.name: own for own in binding.schema.columns}
    return {
        name: type(choice.family).__name__
        for choice in binding.choices
        if choice.family in plain and len(choice.components) == len(binding.classes)
        for name in choice.columns
        if columns[name].ordered or len(columns[name].scores) == 2
    }


def trait_for(binding: Binding, items: tuple[str, ...]) -> UseFamily:
    """With the freest of the items' families, so that the model is a special case of the remedy."""
    kinds = set(map(trait_items(binding).get, items))
    inner = next(name for name in ("Categorical", "Ordinal", "Bernoulli") if name in kinds)
    return UseFamily(() if len(items) == len(binding.schema.names) else items, "LatentTrait", inner)


class RandomEffectsFor:
    """One modelled column as a regression with random effects. Any other family is a regression on a constant."""

    def __init__(self, binding: Binding, column: str) -> None:
        families = [choice.family for choice in binding.choices if column in choice.columns]
        self.binding, self.groups = binding, str(binding.groups)
        self.regression = next((family for family in families if isinstance(family, Regression)), None)
        self.formula = self.regression.formula if self.regression else f"{spelled(column)} ~ 1"
        self.response = self.regression.family if self.regression else families[0]
        self.possible = Regression.takes_random_effects(self.response)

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
    def remedy(self) -> UseFamily | UseRegression:
        plain = UseFamily(self.choice.columns if self.choice.prefix else (), type(self.family).__name__, self.form)
        own = self.choice.family
        return UseRegression(own.formula, plain.code) if isinstance(own, Regression) else plain

    def target(self, binding: Binding, rows: Rows) -> Target:
        """The model with this family in that place. It reads the same `rows`."""
        own = self.choice.family
        family = replace(own, family=self.family) if isinstance(own, Regression) else self.family
        # The blocks keep their names, by which a regression finds its design in the rows.
        blocks = {
            one.columns[0] if one.prefix == f"{one.columns[0]}." else one.columns: (
                family if one is self.choice else one.family
            )
            for one in binding.choices
        }
        weights = binding.weights if binding.weights and binding.weights.columns else None
        model = Mixture(len(binding.classes), Columns(blocks) if self.choice.prefix else family, weights=weights)
        return model._bind(binding.table, rows.weight, groups=binding.schema.subject_column)[0].target


def wider_families(binding: Binding, params: Params, fields: Params, members: Array) -> Iterator[Wider]:
    """Those that the moments within the classes point to. `members` [K, N] is each row's weight in each class."""
    if any(len(choice.components) < len(binding.classes) for choice in binding.choices):
        return
    for choice, part in zip(binding.choices, binding.parts, strict=True):
        family = choice.family.family if isinstance(choice.family, Regression) else choice.family
        plain = part.family.smooth and part.observation.exact and not (part.family.priors or part.family.fixed)
        if type(family) not in (Gaussian, Poisson) or not plain:
            continue
        cells = part.cells(fields["y"])
        values = _residuals(part, params, fields) if part.is_regression else cells
        variance, scores = _moments(cells, values, members)
        dispersion, skewness, kurtosis = scores / thresholds.FAMILY_ERRORS
        if not isinstance(family, Gaussian):
            if (dispersion > 1).any():
                yield Wider(choice, NegativeBinomial(), "vary more than Poisson counts do")
            continue
        if (abs(kurtosis) > 1).any() or _has_wide_class(variance):
            form = "" if family.covariance == "full" else family.covariance
            yield Wider(choice, StudentT(covariance=family.covariance), "have heavier tails than normal ones", form)
        if (skewness > 1).any() and np.nanmin(cells) > 0 and not part.is_regression:
            yield Wider(choice, LogNormal(), "are skewed to the right")


_residuals = traced(Part.residuals)


def _has_wide_class(variance: Array) -> bool:
    """A component that has taken the outliers is wider than the rest, whose own tails then look short."""
    *others, widest = np.sort(np.log(variance + 1e-300).mean(1))
    return bool(widest - np.median(others) > np.log(thresholds.FAMILY_WIDER))


def _moments(y: Array, values: Array, members: Array) -> tuple[Array, Array]:
    """The variances [K, D] of `values`, which are y [N, D] or its residuals [K, N, D], and three scores [3, K, D].

    They are of the variance over a Poisson's, and of the skewness and the kurtosis over a normal's, in standard errors.
    """
    weight = members[:, :, None] * ~np.isnan(y)
    count = weight.sum(1)
    with np.errstate(all="ignore"):
        level, mean = ((weight * np.nan_to_num(own)).sum(1) / count for own in (y, values))
        deviation = np.nan_to_num(values - mean[:, None])
        second, third, fourth = ((weight * deviation**power).sum(1) / count for power in (2, 3, 4))
        excess = second / level - 1, third / second**1.5, fourth / second**2 - 3
        scores = [one * np.sqrt(count / variance) for one, variance in zip(excess, (2, 6, 24), strict=True)]
    return np.where(count > _FEW_ROWS, second, 0.0), np.array(scores)
