"""The blocked Gibbs sampler, for models whose families are conditionally conjugate."""

from bayesmix.engines.gibbs.engine import Gibbs

__all__ = ["Gibbs"]
