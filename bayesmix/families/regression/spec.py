"""A response that depends on covariates."""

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

# The priors that each response takes, beside "coef".
_NOISE: dict[type, tuple[str, ...]] = {
    Gaussian: ("sigma", "scale"),
    StudentT: ("sigma", "scale", "df"),
    Poisson: (),
    NegativeBinomial: ("concentration",),
    Bernoulli: (),
    Binomial: (),
}


@dataclass(frozen=True, repr=False)
class Regression(FamilySpec):
    """y ~ family(link^-1(offset + x @ coef)), with its own `coef` in each component.

    formula: such as "y ~ x + C(g) + offset(log(exposure))". It is evaluated as Python code.
    family: Gaussian or StudentT (identity link), Poisson or NegativeBinomial (log), Bernoulli or Binomial
        (logit). `Gaussian("tied")` gives all components one sigma.
    shared: the terms whose coefficients are the same in all components, such as ["Intercept", "C(g)"].
    priors: in the data's units, for "coef" (one distribution, or a batch with one for each term) and for the
        family's "sigma", "scale", "df" or "concentration".
    fixed: known values of the family's "sigma", "df" or "concentration", and of "coef": one for each term, or a
        dict for some of them, as in `{"coef": {"x": 1.0}}`.
    """

    formula: str
    family: FamilySpec = field(default_factory=Gaussian)
    _: KW_ONLY
    shared: Any = ()

    def __post_init__(self) -> None:
        require_family(self.family)
        if type(self.family) not in _NOISE:
            names = listing(kind.__name__ for kind in _NOISE)
            raise ModelError(f"Regression has no link for {self.family!r}. It takes {names}.")
        super().__post_init__()
        known = "coef", *_NOISE[type(self.family)]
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

    def __repr__(self) -> str:
        return (
            super()
            .__repr__()
            .replace("formula=", "", 1)
            .replace(", shared=()", "")
            .replace(f", family={Gaussian()!r}", "")
        )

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
        return self._response(priors).bind_design(cells, design, x, design.select(self.shared), coef_prior)

    def _response(self, priors: dict[str, Any]) -> Linear:
        match self.family:
            case Gaussian(covariance=covariance):
                return responses.GaussianLinear(covariance == "tied", priors=priors)
            case StudentT(df=df):
                return responses.StudentLinear(df=None if df is None else float(df), priors=priors)
            case NegativeBinomial():
                return responses.NegativeBinomialLinear(priors=priors)
            case Poisson():
                return responses.PoissonLinear()
        return responses.BinomialLinear(getattr(self.family, "trials", 1))
