"""The test of K classes against K - 1 by Lo, Mendell and Rubin (2001), after Vuong (1989), as Mplus computes it.

Twice the gain in log-likelihood is held against a sum of chi-squares, weighted by the eigenvalues of

    B diag(C_K, -C_(K-1))

B is the covariance of the two models' scores, and each C that of a model's estimate. Vuong's C is the inverse
information. Mplus's figures follow from the sandwich in its place.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize_scalar

from bayesmix.data.survey import covariance_of_total
from bayesmix.engines.curvature import matrix_root
from bayesmix.engines.scoring import Scorer
from bayesmix.record.record import Record, cached
from bayesmix.record.uncertainty import around_estimate
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.criteria.criteria import log_likelihood

_MAX_SCORES, _MAX_WORK = 2e7, 2e9  # rows x parameters, and that times the parameters again


def lo_mendell_rubin(null: Record, alternative: Record) -> tuple[float, float]:
    """The p-values of the plain statistic and the adjusted one, of two fits by EM. NaN where they can't be had."""
    target, rows = alternative.draws.target, alternative.counted.sampled
    df, size = target.n_free - null.draws.target.n_free, len(rows) * target.size
    too_large = size > _MAX_SCORES or size * target.size > _MAX_WORK
    if too_large or df < 1 or alternative.full_data or not (null.parts and null.finite and alternative.finite):
        return np.nan, np.nan
    each = _scores(alternative), _scores(null)
    if not all(np.isfinite(own).all() for own in each):
        return np.nan, np.nan
    spread = matrix_root(covariance_of_total(np.hstack(each), rows.weight, alternative.design))
    first, second = (covariance_of_total(own, rows.weight, None) for own in each)
    weights = np.linalg.eigvalsh(spread @ block_diag(first, -second) @ spread)
    statistic = 2 * max(log_likelihood(alternative) - log_likelihood(null), 0.0)
    adjusted = statistic / (1 + 1 / (df * np.log(rows.weight.sum())))
    return chi_squares_tail(weights, statistic), chi_squares_tail(weights, adjusted)


@cached
def _scores(record: Record) -> Array:
    """Of each independent unit [N, any], in coordinates whose information is the identity. A boundary has none."""

    def log_likelihoods(scorer: Scorer) -> Array:
        return scorer.map(record.counted.sampled, lambda _, values: (values.T,), Progress(False))[0].T

    with record.computing():
        plain = around_estimate(replace(record, sampling=None) if record.sampling else record)
        return replace(plain, flat=plain.flat[:0]).of(log_likelihoods).errors.T


def chi_squares_tail(weights: Array, x: float) -> float:
    """P(sum_i weights_i z_i^2 > x) for standard normal z.

    The moment generating function is inverted along the line through its saddle point, which keeps a far tail's digits.
    """
    from scipy.integrate import quad  # slow to import

    if not weights.max(initial=0) > 0:
        return float(x <= 0)

    def log_integrand(s: complex) -> complex:
        return -np.log(1 - 2 * weights * s).sum() / 2 - s * x - np.log(s)

    saddle = minimize_scalar(lambda s: log_integrand(s).real, bounds=(0, 0.5 / weights.max())).x
    height = log_integrand(saddle).real
    area = quad(lambda t: np.exp(log_integrand(saddle * (1 + 1j * t)) - height).real, 0, np.inf, full_output=1)[0]
    return float(np.clip(np.exp(height) * saddle * area / np.pi, 0, 1))
