"""Many measurements that move together along a few directions."""

from dataclasses import dataclass

from bayesmix.errors import ModelError, require_count
from bayesmix.families.base import Cells, Family, FamilySpec, require_flag
from bayesmix.families.gaussian.low_rank import LowRankGaussian
from bayesmix.findings import UseFamily


@dataclass(frozen=True, repr=False)
class Factors(FamilySpec):
    """A factor analyser in each component, for measurements in too many columns for a full covariance.

        y = mu + loadings @ f + noise * e        f, e ~ Normal(0, I)

    The posterior has `mu`, `sigma` (each column's whole sd), `noise`, `loadings` [component, feature, factor] and, up
    to 32 columns, `cov`. Rotating the factors changes nothing, so draws of `loadings` are turned to agree, with the
    strongest factor first. A shrinkage prior lets spare factors fade from a posterior. The cost is linear in the
    columns, and their units don't change the result.

    Parameters
    ----------
    n_factors : int
        How many factors each component may use. It must be less than the number of columns.
    shared : bool, default False
        All components have the same loadings. Each keeps its own mean and noise.
    priors : dict of str to Distribution, optional
        NumPyro distributions for "mu", for the noise's "scale" as in `Gaussian("diag")`, and for "strength": the
        variance that a factor adds to an average column, as a share of that column's variance in the table. By
        default that is Gamma(0.25, 0.25).
    fixed : dict, optional
        Known values of "mu".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> table = rng.normal(size=(2000, 1)) * [3, 3, 2, 2, 1, 0] + rng.normal(size=(2000, 6))
    >>> table[:500, 5] += 8
    >>> fit = bm.fit(bm.Mixture(2, bm.Factors(1, shared=True)), table, "em")
    >>> abs(fit.posterior["loadings"].values.squeeze()[0].round())
    array([3., 3., 2., 2., 1., 0.])
    """

    n_factors: int
    shared: bool = False

    prior_names = ("mu", "scale", "strength")
    fixed_names = ("mu",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("n_factors", self.n_factors)
        require_flag("shared", self.shared)
        vars(self).update(n_factors=int(self.n_factors), shared=bool(self.shared))

    def _shown_options(self) -> list[str]:
        return [str(self.n_factors), *(["shared=True"] if self.shared else [])]

    def bind(self, cells: Cells) -> Family:
        if self.n_factors >= len(cells.columns):
            raise ModelError(
                f"{self!r} needs more columns than factors, and has {len(cells.columns)}. Use fewer factors, or "
                f"{UseFamily((), 'Gaussian').text}."
            )
        return LowRankGaussian(n_factors=self.n_factors, shared=self.shared, priors=self.priors).bind(cells)
