"""Measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayesmix.data.instrument import Instrument
from bayesmix.data.instrument.error_bars import ErrorBars, read_errors
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.gaussian.correlated import CorrelatedGaussian
from bayesmix.families.gaussian.decomposed import DecomposedCorrelated, DecomposedIndependent
from bayesmix.families.gaussian.forms import Form
from bayesmix.families.gaussian.independent import IndependentGaussian
from bayesmix.families.priors.shrunk import Shrunk, check_shrink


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
    shrink : bool, default False
        For many columns, of which few may matter. The classes share a column's mean, and its variance,
        unless the data parts them, and the posterior's `differs` is 1 where it does. It needs the default engine,
        Gibbs or `EM(map=True)`. The covariance must be "diag", "spherical", "EEI" or "EII".
    errors : dict, optional
        Known errors of measurement, which are added to y. From a column's name to the column of its errors' sds, and
        from a pair of names to that of their correlations. A number serves all rows. The posterior then describes the
        true values, and `impute` gives each row's.
    priors : dict of str to Distribution, optional
        NumPyro distributions in the data's units, or dicts of them by column. They are for "mu", and for one of
        "scale" (the width that components have in common), "cov", or "sigma" and "corr" (an `LKJCholesky`). Codes
        with both E and V take only "mu" and "scale".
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
    array([[ 0.1, 35.1],
           [ 0.1, 35.1]])

    A spread of 0.2, behind error bars that are larger:

    >>> rng = np.random.default_rng(0)
    >>> stars = pd.DataFrame({"sd": rng.uniform(0.1, 0.5, 2000)})
    >>> stars["colour"] = rng.normal(np.repeat([0, 2], 1000), 0.2) + rng.normal(0, stars["sd"])
    >>> fit = bm.fit(bm.Mixture(2, bm.Gaussian(errors={"colour": "sd"})), stars, "em")
    >>> fit.posterior["sigma"].values.squeeze().round(1)
    array([0.2, 0.2])
    """

    covariance: str = "full"
    shrink: bool = field(default=False, kw_only=True)
    errors: Any = field(default=None, kw_only=True, hash=False)

    prior_names = ("mu", "sigma", "corr", "cov", "scale")
    fixed_names = ("mu", "sigma", "cov")

    def __post_init__(self) -> None:
        super().__post_init__()
        form = Form.named(self.covariance)
        check_shrink(self, self.shrink)
        if self.errors is not None:
            vars(self)["errors"] = read_errors(self.errors)
            if self.shrink:
                raise ModelError("Columns that have errors can't be shrunk together. Drop shrink.")
        if self.shrink and not (form.diagonal and form.whole):
            raise ModelError(
                f"shrink=True decides column by column, and {self.covariance!r} ties the columns together. Use "
                '"diag", "spherical", "EEI" or "EII".'
            )

    @property
    def form(self) -> Form:
        """Whether volume, shape and orientation are equal in all components, vary, or are the identity."""
        return Form.named(self.covariance)

    def around(self, latent: FamilySpec) -> FamilySpec:
        return replace(latent, errors=self.errors) if self.errors and isinstance(latent, Gaussian) else latent

    def instrument(self, columns: Sequence[str]) -> Instrument:
        return Instrument(self.errors and ErrorBars.of(self.errors, columns))

    def bind(self, cells: Cells) -> Family:
        form = self.form.for_columns(len(cells.columns))
        tied = form.volume == "E"
        if not form.whole:
            kind = DecomposedIndependent if form.diagonal else DecomposedCorrelated
            return kind(tied=tied, form=form, priors=self.priors).bind(cells)
        if form.diagonal and not ("cov" in self.priors and len(cells.columns) == 1):
            family = IndependentGaussian(tied, self.form.shape == "I", priors=self.priors).bind(cells)
            return ShrunkGaussian.of(family, cells) if self.shrink else family
        return CorrelatedGaussian(tied, priors=self.priors).bind(cells)


class ShrunkGaussian(Shrunk, IndependentGaussian):
    """A column's means and its variances each have a switch of their own."""

    def pooled_posteriors(self, cells: Cells) -> dict[str, dist.Distribution]:
        count, sd = cells.weight @ ~np.isnan(cells.y), self.scales.sd
        pooled = {"mu": dist.Normal(self.scales.mean, sd / np.sqrt(count), validate_args=False)}
        if not (self.tied or self.spherical):
            pooled["precision"] = dist.Gamma(1 + count / 2, (1 + count / 2) * sd**2, validate_args=False)
        return pooled
