"""Score tests of a random effect that a model lacks: do a subject's residuals lie on one side, or tilt together?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bayesmix.backends import traced
from bayesmix.data.domains import ANGLE, LEVEL
from bayesmix.data.groups import totals
from bayesmix.data.rows import SUBJECT, Rows
from bayesmix.data.schema import COVARIATES
from bayesmix.engines.scoring import Scorer
from bayesmix.findings import thresholds
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.suggestions import missing_slopes
from bayesmix.runtime.numerics import Array, Params
from bayesmix.summaries.regression import subject_effects

_MAX_INFLUENCE = 2.0  # of one subject, over the mean

Effect = tuple[str, str | None]  # a modelled column, and the covariate of a slope or None for the intercept


class _Score(NamedTuple):
    """Each is [components, B]. `excess` is the square of a subject's summed residuals, less its mean `expected`."""

    excess: Array
    expected: Array
    variance: Array  # of `excess`


def p_values(binding: Binding, scorer: Scorer, rows: Rows, responsibilities: Array) -> dict[Effect, float]:
    """For each effect that could be added, under the scorer's one draw. `responsibilities` is [K, B]."""
    tested: dict[Effect, list[tuple[_Score, Array]]] = {}
    for choice, part in zip(binding.choices, binding.parts, strict=True):
        for effect, score in _scores(binding, choice, part, scorer, rows):
            tested.setdefault(effect, []).append((score, responsibilities[list(part.components)]))
    return {effect: _p_value(scores, rows.weight) for effect, scores in tested.items()}


def _scores(
    binding: Binding, choice: Choice, part: Part, scorer: Scorer, rows: Rows
) -> Iterator[tuple[Effect, _Score]]:
    unordered = part.family.domain is LEVEL and not part.is_regression
    if part.by_quadrature or part.family.domain is ANGLE or unordered:
        return
    fields = rows.fields
    unused = np.isnan(part.supported(fields["y"])[0]).all(1, keepdims=True)
    params = {name: values[0] for name, values in scorer.params.items()}
    order = np.searchsorted(part.components, scorer.permutation[0, list(part.components)])
    residuals = _residuals(part, params, fields | {"y": np.where(unused, np.nan, fields["y"])})[order]
    for column, cells in zip(choice.columns, np.moveaxis(residuals, -1, 0), strict=True):
        seen = np.isfinite(cells).all(0)
        cells, slopes = np.where(seen, cells, 0.0), _slopes(binding, choice, rows, seen)
        if part.effects:
            variance = _sigma(part, params, part.formula.waves(fields))[order].reshape(len(order), -1) ** 2
            for name, score in _beyond(part, scorer, rows, cells, variance, slopes):
                yield (column, name), score
        else:
            yield (column, None), _of_level(cells, fields)
            yield from (((column, name), _of_tilt(cells, seen, along, fields)) for name, along in slopes.items())


@traced
def _residuals(part: Part, params: Params, fields: Params) -> Array:
    return part.residuals(params, fields)


@traced
def _sigma(part: Part, params: Params, waves: Array | None) -> Array:
    return part.each(lambda own: part.linear.sigma(part.linear.in_waves(own, waves)), params)


def _slopes(binding: Binding, choice: Choice, rows: Rows, seen: Array) -> Params:
    """Each numeric covariate [N] that could have a random slope and has none, centred within subjects."""
    if not (wanted := missing_slopes(choice)):
        return {}
    fields, subject, slopes = rows.fields, rows.fields[SUBJECT], {}
    for column, values in zip(binding.schema.covariates, fields[COVARIATES].T, strict=True):
        if column.name in wanted and column.levels is None:
            values = seen * (values - values[np.searchsorted(subject, subject)])
            centred = seen * (values - (totals(values, fields) / np.maximum(totals(seen, fields), 1))[subject])
            if centred.any():
                slopes[column.name] = centred / np.abs(centred).max()
    return slopes


def _of_level(residuals: Array, fields: Params) -> _Score:
    """For residuals [components, N]. It is conditional on their sizes, so it assumes only independence."""
    level, squares, fourths = (totals(residuals**power, fields, 1) for power in (1, 2, 4))
    return _Score(level**2 - squares, squares, 2 * (squares**2 - fourths))


def _of_tilt(residuals: Array, seen: Array, along: Array, fields: Params) -> _Score:
    """It is conditional on each subject's mean and spread, so that differences in level don't hide a slope."""
    count = np.maximum(totals(seen, fields), 2)
    centred = seen * (residuals - (totals(residuals, fields, 1) / count)[:, fields[SUBJECT]])
    expected = totals(along**2, fields) * totals(centred**2, fields, 1) / (count - 1) * (count > 2)
    excess = totals(residuals * along, fields, 1) ** 2 * (count > 2) - expected
    return _Score(excess, expected, expected**2 * 2 * (count - 2) / (count + 1))


def _beyond(
    part: Part, scorer: Scorer, rows: Rows, residuals: Array, variance: Array, slopes: Params
) -> Iterator[tuple[str, _Score]]:
    """With random effects in the model, the sum along d is d' V^-1 r, whose variance is d' V^-1 d.

    The noise's `variance` is [components, N or 1].
    """
    effects = subject_effects.posterior(part, scorer, rows).values() if slopes else []
    whitened = rows.fields[part.latents.field][:, :-1] @ part.random.basis
    for name, along in slopes.items():
        weighted = along / variance
        overlaps = (totals(own[:, None] * whitened, rows.fields) for own in weighted)
        mean, sd = np.array([own.moments(w) for own, w in zip(effects, overlaps, strict=True)])[:, :, 0].swapaxes(0, 1)
        expected = totals(along * weighted, rows.fields, 1) - sd**2
        excess = (totals(residuals * weighted, rows.fields, 1) - mean) ** 2 - expected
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
    # A few subjects with huge residuals would leave the test a degree of freedom or two, and no power.
    limit = np.minimum(1, _MAX_INFLUENCE * (expected @ weight) / weight.sum() / (expected + 1e-300))
    excess, expected, variance = limit * excess, limit * expected, limit**2 * variance
    # A whole number repeats a subject, and a fraction only weights it.
    copies, each = (np.ones(len(weight)), weight) if (weight % 1).any() else (weight, 1.0)
    variance = variance * each**2
    if not (excess @ weight > thresholds.CORRELATED_EXCESS * expected @ weight and variance @ copies > 0):
        return 1.0
    df = (variance @ copies) ** 2 / (variance**2 @ copies)
    return float(chdtrc(df, df + excess @ weight * np.sqrt(2 * df / (variance @ copies))))
