"""`bayesmix.density.conditionals` under its released names."""

from bayesmix.density.conditionals import *  # noqa: F403
from bayesmix.density.conditionals import Beta, Dirichlet, Gamma, MultivariateNormal, Normal, WishartCholesky

for _conditional in (Beta, Dirichlet, Gamma, MultivariateNormal, Normal, WishartCholesky):
    _conditional.peak = _conditional.mode  # type: ignore[union-attr]
