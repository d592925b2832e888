"""Measurements."""

from dataclasses import dataclass

from bayesmix.errors import ModelError, listing
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.correlated import CorrelatedGaussian
from bayesmix.families.independent import IndependentGaussian

COVARIANCES = ("full", "tied", "diag", "spherical")


@dataclass(frozen=True, repr=False)
class Gaussian(FamilySpec):
    """y ~ Normal(mu, cov).

    covariance: "full" (each component has its own), "tied" (all share one), "diag" (no correlation) or
        "spherical" (one variance for all columns of a component).
    priors: NumPyro distributions in the data's units, for "mu", for "sigma" (each column's sd, with an
        LKJ prior "corr" on the correlations), or for "scale" (the width that components have in common).
    fixed: known values of "mu", and of "sigma" or "cov". With "sigma" alone, correlations are still estimated.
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
