"""The continuous latents of a part: a subject's random effects. They are integrated out, so it stays one row.

Features are made from `groups.padded` measurements [T B, ...]: the first visit of all B subjects, then the second.
"""

from bayesmix.families.regression import Regression
from bayesmix.models.mixture.effects.adaptive import ByQuadrature, UnequalNoise
from bayesmix.models.mixture.effects.base import Effects
from bayesmix.models.mixture.effects.normal import NormalEffects


def random_field(prefix: str) -> str:
    return f"{prefix}random_design"


def effects_of(regression: Regression, prefix: str) -> Effects | None:
    if not regression.random:
        return None
    if regression.sigma_by:
        return UnequalNoise(random_field(prefix), 1)
    return (NormalEffects if regression.is_linear_normal else ByQuadrature)(random_field(prefix), regression.nodes)
