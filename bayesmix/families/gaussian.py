"""Measurements."""

from dataclasses import dataclass

from bayesmix.errors import ModelError, listing
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.correlated import CorrelatedGaussian
from bayesmix.families.independent import IndependentGaussian

COVARIANCES = ("full", "tied", "diag", "spherical")


@dataclass(frozen=True, repr=False)
class Gaussian(FamilySpec):
    """Normal components, for measurements.

        y ~ Normal(mu, cov)

    The posterior has `mu`, `sigma` (each column's sd) and `cov`. By default mu_d ~ Normal(midrange_d, range_d), and
    the precision has a Wishart prior whose scale is learned from all components, so units don't change the result.

    Parameters
    ----------
    covariance : {"full", "tied", "diag", "spherical"}, default "full"
        Each component has its own matrix, all share one, columns are uncorrelated, or they also share one variance.
    priors : dict of str to Distribution, optional
        NumPyro distributions in the data's units: for "mu", and either for "scale" (the width that components have
        in common) or for "sigma" and "corr" (an `LKJCholesky`).
    fixed : dict, optional
        Known values of "mu", and of "sigma" or "cov". With "sigma" alone, correlations are still estimated.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2, bm.Gaussian("diag")), bm.datasets.faithful(), "em")
    >>> fit.posterior["mu"].values.squeeze().round(1)
    array([[ 4.3, 80. ],
           [ 2. , 54.5]])
    """

    covariance: str = "full"

    prior_names = ("mu", "sigma", "corr", "scale")
    fixed_names = ("mu", "sigma", "cov")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance not in COVARIANCES:
            raise ModelError(f"covariance must be one of {listing(COVARIANCES)}, not {self.covariance!r}.")

    def bind(self, cells: Cells) -> Family:
        tied = self.covariance == "tied"
        if self.covariance in ("full", "tied") and len(cells.columns) > 1:
            return CorrelatedGaussian(tied, priors=self.priors).bind(cells)
        return IndependentGaussian(tied, self.covariance == "spherical", priors=self.priors).bind(cells)
