"""Score tests of a random effect that a model lacks: do a subject's residuals lie on one side, or tilt together?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bayesmix.analysis.scoring import Scorer
from bayesmix.backends import traced
from bayesmix.data.domains import ANGLE, LEVEL
from bayesmix.data.formula import parse
from bayesmix.data.groups import PRESENT, measurements
from bayesmix.data.rows import Rows
from bayesmix.data.schema import COVARIATES
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.random_effects import InterceptPart, NormalEffectsPart
from bayesmix.result import subject_effects
from bayesmix.runtime.numerics import Array, Params

_MIN_EXCESS = 0.1  # of the variance of a subject's mean or slope, over what the model expects

Effect = tuple[str, str | None]  # a modelled column, and the covariate of a slope or None for the intercept


class _Score(NamedTuple):
    """Each is [components, B]. `excess` is the square of a subject's summed residuals, less its mean `expected`."""

    excess: Array
    expected: Array
    variance: Array  # of `excess`


def p_values(mixture: MixtureBinding, scorer: Scorer, rows: Rows, responsibilities: Array) -> dict[Effect, float]:
    """For each effect that could be added, under the scorer's one draw. `responsibilities` is [K, B]."""
    tested: dict[Effect, list[tuple[_Score, Array]]] = {}
    for choice, part in zip(mixture.choices, mixture.target.parts, strict=True):
        for effect, score in _scores(mixture, choice, part, scorer, rows):
            tested.setdefault(effect, []).append((score, responsibilities[list(part.components)]))
    return {effect: _p_value(scores, rows.weight) for effect, scores in tested.items()}


def _scores(
    mixture: MixtureBinding, choice: Choice, part: Part, scorer: Scorer, rows: Rows
) -> Iterator[tuple[Effect, _Score]]:
    unordered = part.family.domain is LEVEL and not isinstance(choice.family, Regression)
    if isinstance(part, InterceptPart) or part.family.domain is ANGLE or unordered:
        return
    fields, shape = measurements(rows.fields), rows.fields[PRESENT].T.shape
    unused = np.isnan(part.supported(fields["y"])[0]).all(1, keepdims=True)
    params = {name: values[0] for name, values in scorer.params.items()}
    order = np.searchsorted(part.components, scorer.permutation[0, list(part.components)])
    residuals = _residuals(part, params, fields | {"y": np.where(unused, np.nan, fields["y"])})[order]
    for column, cells in zip(choice.columns, np.moveaxis(residuals, -1, 0), strict=True):
        cells = cells.reshape(-1, *shape)
        seen = np.isfinite(cells).all(0)
        cells, slopes = np.where(seen, cells, 0.0), _slopes(mixture, choice, rows, seen)
        if isinstance(part, NormalEffectsPart):
            variance = _sigma(part, params)[order, None] ** 2
            for name, score in _beyond(part, scorer, rows, cells / variance[..., None], variance, slopes):
                yield (column, name), score
        else:
            yield (column, None), _of_level(cells)
            yield from (((column, name), _of_tilt(cells, seen, along)) for name, along in slopes.items())


@traced
def _residuals(part: Part, params: Params, fields: Params) -> Array:
    return part.residuals(params, fields)


@traced
def _sigma(part: NormalEffectsPart, params: Params) -> Array:
    return part.each(part.family.sigma, params)


def _slopes(mixture: MixtureBinding, choice: Choice, rows: Rows, seen: Array) -> dict[str, Array]:
    """Each numeric covariate [T, B] that could have a random slope and has none, centred within subjects."""
    family, slopes = choice.family, {}
    if not (isinstance(family, Regression) and family.takes_random_slopes):
        return {}
    wanted = set(parse(family.formula).columns) - set(parse(family.random.formula).columns if family.random else ())
    for column, values in zip(mixture.schema.covariates, rows.fields[COVARIATES].T, strict=True):
        if column.name in wanted and column.levels is None:
            values = seen * (values - values[:1])
            centred = seen * (values - values.sum(0) / np.maximum(seen.sum(0), 1))
            if centred.any():
                slopes[column.name] = centred / np.abs(centred).max()
    return slopes


def _of_level(residuals: Array) -> _Score:
    """For residuals [components, T, B]. It is conditional on their sizes, so it assumes only independence."""
    squares = (residuals**2).sum(1)
    return _Score(residuals.sum(1) ** 2 - squares, squares, 2 * (squares**2 - (residuals**4).sum(1)))


def _of_tilt(residuals: Array, seen: Array, along: Array) -> _Score:
    """It is conditional on each subject's mean and spread, so that differences in level don't hide a slope."""
    count = np.maximum(seen.sum(0), 2)
    within = ((seen * (residuals - residuals.sum(1, keepdims=True) / count)) ** 2).sum(1)
    expected = (along**2).sum(0) * within / (count - 1) * (count > 2)
    excess = (residuals * along).sum(1) ** 2 * (count > 2) - expected
    return _Score(excess, expected, expected**2 * 2 * (count - 2) / (count + 1))


def _beyond(
    part: NormalEffectsPart, scorer: Scorer, rows: Rows, scaled: Array, variance: Array, slopes: dict[str, Array]
) -> Iterator[tuple[str, _Score]]:
    """With random effects in the model, the sum along d is d' V^-1 r, whose variance is d' V^-1 d.

    `scaled` holds the residuals over the noise's `variance` [components, 1].
    """
    effects = subject_effects.posterior(part, scorer, rows).values() if slopes else []
    whitened = rows.fields[part.random_field][..., :-1] @ part.random.basis
    for name, along in slopes.items():
        overlap = np.einsum("tb,btq->bq", along, whitened)
        mean, sd = np.array([own.moments(overlap) for own in effects])[:, :, 0].swapaxes(0, 1)
        expected = ((along**2).sum(0) - sd**2 / variance) / variance
        excess = ((scaled * along).sum(1) - mean / variance) ** 2 - expected
        # Where the square itself is larger it takes over, so that heavy tails alone raise no alarm.
        yield name, _Score(excess, expected, np.maximum(2 * expected**2, excess**2 / 2))


def _p_value(scores: list[tuple[_Score, Array]], weight: Array) -> float:
    """One-sided, from the chi-squared distribution with the statistic's skewness. It is 1 if the excess is slight.

    A component's score is scaled to its own residuals, and counts by its responsibility, which keeps the mean at 0.
    """
    excess = expected = variance = np.zeros(len(weight))
    for score, responsibilities in scores:
        scale = (responsibilities * score.expected) @ weight / np.maximum(responsibilities @ weight, 1e-300)
        scale = np.where(scale > 0, scale, np.inf)[:, None]
        excess = excess + (responsibilities * score.excess / scale).sum(0)
        expected = expected + (responsibilities * score.expected / scale).sum(0)
        variance = variance + (responsibilities * score.variance / scale / scale).sum(0)
    # A whole number repeats a subject, and a fraction only weights it.
    copies, each = (np.ones(len(weight)), weight) if (weight % 1).any() else (weight, 1.0)
    variance = variance * each**2
    if not (excess @ weight > _MIN_EXCESS * expected @ weight and variance @ copies > 0):
        return 1.0
    df = (variance @ copies) ** 2 / (variance**2 @ copies)
    return float(chdtrc(df, df + excess @ weight * np.sqrt(2 * df / (variance @ copies))))
