"""Component families, one to a file, and the base classes for writing your own."""

from bayesmix.families.base import Family, Parameter
from bayesmix.families.bernoulli import Bernoulli
from bayesmix.families.beta import Beta
from bayesmix.families.binomial import Binomial
from bayesmix.families.categorical import Categorical
from bayesmix.families.censored import Censored
from bayesmix.families.columns import Columns
from bayesmix.families.factors import Factors
from bayesmix.families.gamma import Gamma
from bayesmix.families.gaussian import Gaussian
from bayesmix.families.log_normal import LogNormal
from bayesmix.families.multinomial import Multinomial
from bayesmix.families.negative_binomial import NegativeBinomial
from bayesmix.families.ordinal import Ordinal
from bayesmix.families.point_mass import PointMass
from bayesmix.families.poisson import Poisson
from bayesmix.families.student_t import StudentT
from bayesmix.families.uniform import Uniform
from bayesmix.families.von_mises import VonMises
from bayesmix.families.weibull import Weibull

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Censored",
    "Columns",
    "Factors",
    "Family",
    "Gamma",
    "Gaussian",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Parameter",
    "PointMass",
    "Poisson",
    "StudentT",
    "Uniform",
    "VonMises",
    "Weibull",
]
