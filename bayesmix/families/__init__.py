"""Component families, one to a file, and the base classes for writing your own."""

from bayesmix.families.base import Family, Parameter
from bayesmix.families.columns import Columns
from bayesmix.families.continuous.beta import Beta
from bayesmix.families.continuous.gamma import Gamma
from bayesmix.families.continuous.uniform import Uniform
from bayesmix.families.continuous.von_mises import VonMises
from bayesmix.families.continuous.weibull import Weibull
from bayesmix.families.discrete.bernoulli import Bernoulli
from bayesmix.families.discrete.binomial import Binomial
from bayesmix.families.discrete.categorical import Categorical
from bayesmix.families.discrete.latent_trait import LatentTrait
from bayesmix.families.discrete.multinomial import Multinomial
from bayesmix.families.discrete.negative_binomial import NegativeBinomial
from bayesmix.families.discrete.ordinal import Ordinal
from bayesmix.families.discrete.point_mass import PointMass
from bayesmix.families.discrete.poisson import Poisson
from bayesmix.families.gaussian.factors import Factors
from bayesmix.families.gaussian.log_normal import LogNormal
from bayesmix.families.gaussian.skewed import SkewNormal, SkewT
from bayesmix.families.gaussian.spec import Gaussian
from bayesmix.families.gaussian.student_t import StudentT
from bayesmix.families.recorded.binned import Binned
from bayesmix.families.recorded.censored import Censored
from bayesmix.families.recorded.truncated import Truncated

__all__ = [
    "Bernoulli",
    "Beta",
    "Binned",
    "Binomial",
    "Categorical",
    "Censored",
    "Columns",
    "Factors",
    "Family",
    "Gamma",
    "Gaussian",
    "LatentTrait",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Parameter",
    "PointMass",
    "Poisson",
    "SkewNormal",
    "SkewT",
    "StudentT",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
]
