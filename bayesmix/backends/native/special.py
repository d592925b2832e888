"""JAX's special functions that are taken by name. Their bodies run to hundreds of equations, and some twiddle bits."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from bayesmix.runtime.numerics import Array

_STIRLING_FROM = 10.0  # where the series below reaches full precision
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156


def polynomial(x: Array, *lowest_first: Array) -> Array:
    return lowest_first[0] + x * polynomial(x, *lowest_first[1:]) if len(lowest_first) > 1 else lowest_first[0]


def _ndtr(x: Array) -> Array:
    return special.erfc(x * -math.sqrt(0.5)) / 2


def _log_ndtr(x: Array) -> Array:
    """Each side gets a harmless argument where the other applies, so that it sends back no NaN."""
    left = np.where(x < 0, x, 0.0) * -math.sqrt(0.5)
    return np.where(x < 0, np.log(special.erfcx(left) / 2) - left * left, np.log1p(-_ndtr(np.where(x < 0, 0.0, -x))))


def _betaln(a: Array, b: Array) -> Array:
    """For a large b, the leading terms of log Gamma(b) - log Gamma(a + b) are cancelled by hand."""
    a, b = np.where(a < b, a, b), np.where(a < b, b, a)
    large = np.where(b < _STIRLING_FROM, _STIRLING_FROM, b)
    own, joint = (polynomial(1 / (x * x), *_STIRLING) / x for x in (large, a + large))
    far = own - joint - (a + large - 0.5) * np.log1p(a / large) - a * (np.log(large) - 1)
    return special.gammaln(a) + np.where(b < _STIRLING_FROM, special.gammaln(b) - special.gammaln(a + b), far)


BY_NAME: dict[str, Callable[..., Array]] = {
    "betaln": _betaln,
    "erfcx": lambda x: special.erfcx(x),  # a ufunc would write into a second operand
    "log_ndtr": _log_ndtr,
    "ndtr": _ndtr,
    "ndtri": lambda x: special.ndtri(x),
}
