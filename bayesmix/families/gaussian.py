"""Measurements."""

from dataclasses import dataclass

from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.correlated import CorrelatedGaussian
from bayesmix.families.decomposed import DecomposedCorrelated, DecomposedIndependent
from bayesmix.families.forms import Form
from bayesmix.families.independent import IndependentGaussian


@dataclass(frozen=True, repr=False)
class Gaussian(FamilySpec):
    """Normal components, for measurements.

        y ~ Normal(mu, cov)

    The posterior has `mu`, `sigma` (each column's sd) and `cov`. By default mu_d ~ Normal(midrange_d, range_d), and
    the precision has a Wishart prior whose scale is learned from all components, in the columns' own units.

    Parameters
    ----------
    covariance : {"full", "tied", "diag", "spherical"} or a code such as "VEV", default "full"
        Each component has its own matrix, all share one, columns are uncorrelated, or they also share one variance.
        The letters of mclust's 14 codes say whether volume, shape and orientation are equal in all components (E),
        vary (V) or are the identity (I): EII, VII, EEI, VEI, EVI, VVI, EEE, VEE, EVE, VVE, EEV, VEV, EVV and VVV.
        Spherical forms, and EVE, VVE, EEV and VEV, depend on the columns' units.
    priors : dict of str to Distribution, optional
        NumPyro distributions in the data's units: for "mu", and either for "scale" (the width that components have
        in common) or for "sigma" and "corr" (an `LKJCholesky`), which codes with both E and V don't take.
    fixed : dict, optional
        Known values of "mu", and of "sigma" or "cov". With "sigma" alone, correlations are still estimated.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2, bm.Gaussian("diag")), bm.datasets.faithful(), "em")
    >>> fit.posterior["mu"].values.squeeze().round(1)
    array([[ 4.3, 80. ],
           [ 2. , 54.5]])

    Ellipses of one shape and size, each at its own angle:

    >>> fit = bm.fit(bm.Mixture(2, bm.Gaussian("EEV")), bm.datasets.faithful(), "em")
    >>> np.linalg.eigvalsh(fit.posterior["cov"].values.squeeze()).round(1)
    array([[ 0.1, 35.2],
           [ 0.1, 35.2]])
    """

    covariance: str = "full"

    prior_names = ("mu", "sigma", "corr", "scale")
    fixed_names = ("mu", "sigma", "cov")

    def __post_init__(self) -> None:
        super().__post_init__()
        Form.named(self.covariance)

    @property
    def form(self) -> Form:
        """Whether volume, shape and orientation are equal in all components, vary, or are the identity."""
        return Form.named(self.covariance)

    def bind(self, cells: Cells) -> Family:
        form = self.form.for_columns(len(cells.columns))
        tied = form.volume == "E"
        if not form.whole:
            kind = DecomposedIndependent if form.diagonal else DecomposedCorrelated
            return kind(tied=tied, form=form, priors=self.priors).bind(cells)
        if form.diagonal:
            return IndependentGaussian(tied, self.form.shape == "I", priors=self.priors).bind(cells)
        return CorrelatedGaussian(tied, priors=self.priors).bind(cells)
