"""JAX's special functions that are taken by name. Their bodies run to hundreds of equations, and some twiddle bits."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from bayesmix.runtime.numerics import Tensor

_STIRLING_FROM = 10.0  # where the series below reaches full precision
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156


def polynomial(x: Tensor, *lowest_first: Tensor) -> Tensor:
    return lowest_first[0] + x * polynomial(x, *lowest_first[1:]) if len(lowest_first) > 1 else lowest_first[0]


def _ndtr(x: Tensor) -> Tensor:
    return special.erfc(x * -math.sqrt(0.5)) / 2


def _log_ndtr(x: Tensor) -> Tensor:
    """Each side gets a harmless argument where the other applies, so that it sends back no NaN."""
    left = np.where(x < 0, x, 0.0) * -math.sqrt(0.5)
    return np.where(x < 0, np.log(special.erfcx(left) / 2) - left * left, np.log1p(-_ndtr(np.where(x < 0, 0.0, -x))))


def _betaln(a: Tensor, b: Tensor) -> Tensor:
    """For a large b, the leading terms of log Gamma(b) - log Gamma(a + b) are cancelled by hand."""
    missing = a + b != a + b  # then it sends back no NaN, as in JAX 0.12
    a, b = np.where(missing, 1.0, np.where(a < b, a, b)), np.where(missing, 1.0, np.where(a < b, b, a))
    large = np.where(b < _STIRLING_FROM, _STIRLING_FROM, b)
    own, joint = (polynomial(1 / (x * x), *_STIRLING) / x for x in (large, a + large))
    far = own - joint - (a + large - 0.5) * np.log1p(a / large) - a * (np.log(large) - 1)
    near = special.gammaln(b) - special.gammaln(a + b)
    return np.where(missing, np.nan, special.gammaln(a) + np.where(b < _STIRLING_FROM, near, far))


BY_NAME: dict[str, Callable[..., Tensor]] = {
    "betaln": _betaln,
    "erfcx": lambda x: special.erfcx(x),  # a ufunc would write into a second operand
    "log_ndtr": _log_ndtr,
    "ndtr": _ndtr,
    "ndtri": lambda x: special.ndtri(x),
}
