"""A response that depends on covariates."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from bayesmix.data.design import Design
from bayesmix.data.domains import Domain
from bayesmix.data.formula import parse
from bayesmix.errors import ModelError, listing
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.bernoulli import Bernoulli
from bayesmix.families.binomial import Binomial
from bayesmix.families.columns import require_family
from bayesmix.families.gaussian import Gaussian
from bayesmix.families.negative_binomial import NegativeBinomial
from bayesmix.families.poisson import Poisson
from bayesmix.families.regression import responses
from bayesmix.families.regression.base import Linear
from bayesmix.families.student_t import StudentT
from bayesmix.runtime.numerics import Array

_RESPONSES: dict[type[FamilySpec], type[Linear]] = {
    Gaussian: responses.GaussianLinear,
    StudentT: responses.StudentLinear,
    Poisson: responses.PoissonLinear,
    NegativeBinomial: responses.NegativeBinomialLinear,
    Bernoulli: responses.BinomialLinear,
    Binomial: responses.BinomialLinear,
}


@dataclass(frozen=True, repr=False)
class Regression(FamilySpec):
    """Components in which a response depends on covariates, each with its own coefficients.

        link(mean of y) = offset + x @ coef

    The posterior's `coef` is [component, term], in the data's units. Its default prior is Zellner's g-prior, which
    no change of a covariate's unit or origin alters.

    Parameters
    ----------
    formula : str
        Such as "y ~ x + C(g) + offset(log(exposure))". It is evaluated as Python code.
    family : family, default Gaussian()
        `Gaussian` or `StudentT` (identity link), `Poisson` or `NegativeBinomial` (log), `Bernoulli` or `Binomial`
        (logit). `Gaussian("tied")` gives all components one sigma.
    shared : str or list of str, optional
        The terms whose coefficients are the same in all components, such as ["Intercept", "C(g)"].
    priors : dict of str to Distribution, optional
        NumPyro distributions in the data's units: for "coef" (one, or a batch with one for each term), and for the
        family's "sigma", "scale", "df" or "concentration".
    fixed : dict, optional
        Known values of the family's "sigma", "df" or "concentration", and of "coef": one for each term, or a dict
        for some of them, as in `{"coef": {"x": 1.0}}`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, slope = rng.normal(size=300), np.repeat([2, -1], [200, 100])
    >>> lines = pd.DataFrame({"x": x, "y": rng.normal(slope * x, 0.2)})
    >>> fit = bm.fit(bm.Mixture(2, bm.Regression("y ~ x")), lines, "em")
    >>> fit.posterior["coef"].sel(term="x").values.squeeze().round(1)
    array([ 2., -1.])
    """

    formula: str
    family: FamilySpec = field(default_factory=Gaussian)
    _: KW_ONLY
    shared: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        require_family(self.family)
        if type(self.family) not in _RESPONSES:
            names = listing(kind.__name__ for kind in _RESPONSES)
            raise ModelError(f"Regression has no link for {self.family!r}. It takes {names}.")
        super().__post_init__()
        known = "coef", *_RESPONSES[type(self.family)].noise_names
        if unknown := [name for name in {**self.family.priors, **self.priors} if name not in known]:
            raise ModelError(f"{self!r} has no parameter {listing(unknown)}. It takes priors for {listing(known)}.")
        fixable = [name for name in known if name != "scale"]
        if unknown := [name for name in self.all_fixed if name not in fixable]:
            raise ModelError(f"{self!r} has no parameter {listing(unknown)} to fix. It has {listing(fixable)}.")
        if twice := [name for name in self.fixed if name in self.family.fixed]:
            raise ModelError(
                f"{listing(twice)} is fixed both in the Regression and in its family. Drop one of the two."
            )
        if parse(self.formula).response is None:
            raise ModelError(f'The formula {self.formula!r} has no response. Name it on the left, as in "y ~ x".')
        shared = (self.shared,) if isinstance(self.shared, str) else self.shared
        if not isinstance(shared, list | tuple) or not all(isinstance(term, str) for term in shared):
            raise ModelError(f'shared must be a list of terms, such as ["x", "C(g)"], not {self.shared!r}.')
        vars(self)["shared"] = tuple(shared)

    def _shown_options(self) -> list[str]:
        options = [repr(self.formula)]
        if self.family != Gaussian():
            options.append(f"family={self.family!r}")
        if self.shared:
            options.append(f"shared={self.shared!r}")
        return options

    @property
    def response(self) -> str:
        return str(parse(self.formula).response)

    @property
    def all_fixed(self) -> dict[str, Any]:
        """Known values, whether they were given here or to the response's family."""
        return {**self.family.fixed, **self.fixed}

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return self.family.domain

    def supports(self, y: Array) -> Array:
        return self.family.supports(y)

    def bind(self, cells: Cells) -> Family:
        raise ModelError("A Regression needs its covariates. Use it as the family of a Mixture, or a block of Columns.")

    def bind_design(self, cells: Cells, design: Design, x: Array) -> Linear:
        priors = {**self.family.priors, **self.priors}
        coef_prior = priors.pop("coef", None)
        linear = _RESPONSES[type(self.family)].of(self.family, priors)
        return linear.bind_design(cells, design, x, design.select(self.shared), coef_prior)
