"""The tail of Student's t in a few dozen operations, since a skew-t needs one for every row.

The tail beyond x >= 0, over the density there, is (1 + x^2 / df) / (1 + x) times a smooth function of x / (x + 3) and
1 / df. That function is interpolated once, at Chebyshev's points, to a relative error of 3e-10.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpy.polynomial.chebyshev import chebpts1

from bayesmix.runtime.numerics import Array, Tensor

_MIDDLE = 3.0  # the x that lies halfway along the interpolated range
_N_IN_X, _N_IN_DF = 24, 14


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """JAX's own is off by up to 1e-6, which the difference of two tails would magnify."""
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def log_student(df: Tensor, t: Tensor) -> Tensor:
    """The log density of the standard t."""
    return -(df + 1) / 2 * jnp.log1p(t**2 / df) - (log_beta(df / 2, 0.5) + jnp.log(df) / 2)


def student_tail(df: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """The log mass of the smaller tail at t, and whether that is the upper one.

    The table is for df >= 2, so this takes one step of the incomplete beta function's recurrence, to df + 2.
    """
    size, more = jnp.where(t > 0, t, -t), df + 2
    x = size * jnp.sqrt(more / df)
    powers = jnp.stack([(4 / more - 1) ** power for power in range(_N_IN_DF)])
    *lower, total = jnp.tensordot(_table(), powers, 1)
    place = (x - _MIDDLE) / (x + _MIDDLE)
    for coefficient in reversed(lower):
        total = total * place + coefficient
    return log_student(df, t) + jnp.log(size / df + (df + 1) / jnp.sqrt(df * more) * total / (1 + x)), t > 0


@functools.cache
def _table() -> Array:
    """The polynomial's coefficients, lowest first. Its values come from the trapezoid rule, as in `tails.integrate`."""
    places, others = chebpts1(_N_IN_X), chebpts1(_N_IN_DF)
    x, df = (_MIDDLE * (1 + places) / (1 - places))[:, None, None], (4 / (1 + others))[:, None]
    t, spacing = np.linspace(-4.5, 40, 357, retstep=True)
    scaled = np.exp(t - np.exp(-t))
    steps = (1 + x**2 / df) / (1 + x) * scaled
    heights = np.exp(-(df + 1) / 2 * np.log1p(steps * (2 * x + steps) / (df + x**2)))
    values = heights @ (scaled * (1 + np.exp(-t)) * spacing)
    in_df = np.linalg.solve(np.vander(others, increasing=True), values.T)
    return np.linalg.solve(np.vander(places, increasing=True), in_df.T)
