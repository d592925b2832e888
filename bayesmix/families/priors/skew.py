"""The parameters of a skewed component's shape.

Near zero the likelihood depends on the usual shape only through its cube. It has a stationary point there, where
optimisers stall. So the parameter is `skew` s [D], whose length is about the skewness while that is small:

    slant = s (1.5 |s|^(-2/3) + 3)

The slant is the shape in coordinates where the component is white. Its length is Azzalini's summary of the shape.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.errors import ModelError
from bayesmix.families.base import Family, Parameter
from bayesmix.families.priors.bounded import DF_BOUNDS, Logistic
from bayesmix.runtime.numerics import Tensor

LEAST_DF = 2.0  # so that a component has a covariance
_ROOT, _LINEAR = 1.5, 3.0
_SMOOTHING = 1e-18  # of |s|^2, which keeps the gradient finite at 0
_START = 0.03  # off the one point where the gradient says nothing
_PRIOR_DF, _START_DF = 4.0, 8.0


def skew_parameter(size: int) -> Parameter:
    """A spherical t, under which the slant is about 4 long in any number of columns, and seldom over 20."""
    prior = dist.MultivariateStudentT(_PRIOR_DF, np.zeros(size), np.eye(size) / np.sqrt(size))
    return Parameter(
        prior, (size,), centre=_START, unit=1 / np.sqrt(size), bijection=dist.transforms.IdentityTransform()
    )


def slant_of(skew: Tensor) -> Tensor:
    return skew * (_ROOT * ((skew**2).sum(-1, keepdims=True) + _SMOOTHING) ** (-1 / 3) + _LINEAR)


def skew_of(slant: Tensor) -> Tensor:
    """The inverse of `slant_of`: |s|^(1/3) is the real root of a cubic."""
    length, unit = jnp.sqrt((slant**2).sum(-1, keepdims=True)), np.sqrt(_ROOT / (3 * _LINEAR))
    root = 2 * unit * jnp.sinh(jnp.arcsinh(length / (2 * _LINEAR * unit**3)) / 3)
    return slant * root**2 / (_ROOT + _LINEAR * root**2)


def skewed_df_parameter(family: Family) -> Parameter:
    """As for `StudentT`, but above 2. A user's prior on all positive numbers is cut off there too."""
    support, high = family.priors["df"].support if "df" in family.priors else None, DF_BOUNDS[1]
    parameter = Parameter(dist.Gamma(2.0, 0.1), (), shared=True, unit=_START_DF)
    if support not in (None, dist.constraints.positive):
        return parameter
    bijection = Logistic((_START_DF - LEAST_DF) / (high - LEAST_DF))
    return parameter._replace(centre=LEAST_DF, unit=high - LEAST_DF, bijection=bijection)


def require_covariance(fixed: Tensor | None, prior: dist.Distribution | None) -> None:
    """Refuse a df, or a prior on it, that would leave a component without a covariance."""
    bounded = prior is not None and prior.support is not dist.constraints.positive
    if (fixed is not None and np.any(np.less_equal(fixed, LEAST_DF))) or (
        bounded and np.any(getattr(prior and prior.support, "lower_bound", 0) < LEAST_DF)
    ):
        raise ModelError("A skew-t has a covariance only if df is above 2. Give a value or a prior that lies there.")
