"""A response that depends on covariates."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from bayesmix.data.domains import Domain
from bayesmix.data.formulas.design import Design
from bayesmix.data.formulas.formula import RandomTerm, parse, spelled
from bayesmix.data.instrument import Instrument
from bayesmix.density.grid import MAX_EFFECTS, MAX_NODES
from bayesmix.errors import DataError, ModelError, require_count
from bayesmix.families.base import Cells, Family, FamilySpec, require_flag
from bayesmix.families.columns import require_family
from bayesmix.families.continuous.weibull import Weibull
from bayesmix.families.discrete.bernoulli import Bernoulli
from bayesmix.families.discrete.binomial import Binomial
from bayesmix.families.discrete.negative_binomial import NegativeBinomial
from bayesmix.families.discrete.ordinal import Ordinal
from bayesmix.families.discrete.poisson import Poisson
from bayesmix.families.gaussian.skewed import SkewNormal, SkewT
from bayesmix.families.gaussian.spec import Gaussian
from bayesmix.families.gaussian.student_t import StudentT
from bayesmix.families.recorded.truncated import Truncated
from bayesmix.families.regression import responses
from bayesmix.families.regression.base import Linear
from bayesmix.families.regression.ordinal import OrdinalLinear
from bayesmix.families.regression.random_effects import COVARIANCES, RandomEffects
from bayesmix.families.regression.skewed import SkewNormalLinear, SkewTLinear
from bayesmix.families.regression.survival import HazardLinear, WeibullLinear
from bayesmix.families.regression.waves import WaveLinear
from bayesmix.runtime.numerics import Array
from bayesmix.text import either, listing

_RESPONSES: dict[type[FamilySpec], type[Linear]] = {
    Gaussian: responses.GaussianLinear,
    StudentT: responses.StudentLinear,
    SkewNormal: SkewNormalLinear,
    SkewT: SkewTLinear,
    Poisson: responses.PoissonLinear,
    NegativeBinomial: responses.NegativeBinomialLinear,
    Bernoulli: responses.BinomialLinear,
    Binomial: responses.BinomialLinear,
    Ordinal: OrdinalLinear,
    Weibull: WeibullLinear,
}
_WITH_RANDOM_EFFECTS = Gaussian, Poisson, NegativeBinomial, Bernoulli, Binomial, Ordinal
_MAX_WAVES = 50


@dataclass(frozen=True, repr=False)
class Regression(FamilySpec):
    """Components in which a response depends on covariates, each with its own coefficients.

        link(mean of y) = offset + x @ coef

    The posterior's `coef` is [component, term], in the data's units. Its default prior is Zellner's g-prior, which
    no change of a covariate's unit or origin alters.

    A random term, as in "y ~ t + (1 + t | id)", gives each subject its own normal deviations from its class's
    coefficients, and makes `id` the fit's `groups`. With `||` they are uncorrelated. They are integrated out: exactly
    for a Gaussian response, and by adaptive quadrature for the others, which take at most three. The
    posterior gains `random_sd` and `random_cov`.

    Parameters
    ----------
    formula : str
        Such as "y ~ x + C(g) + offset(log(exposure))". It is evaluated as Python code.
    family : family, optional
        `Gaussian`, `StudentT`, `SkewNormal` or `SkewT` (identity link), `Poisson` or `NegativeBinomial` (log),
        `Bernoulli` or `Binomial` (logit), `Ordinal` (cumulative logit), or `Weibull` (log of its scale).
        `Gaussian("tied")` gives all components one sigma. It may have `errors`, or be `Censored`, `Binned` or
        `Truncated`. The default is `Gaussian()`, or with a random term `Gaussian("tied")`, as in lcmm.
    shared : str or list of str, optional
        The terms whose coefficients are the same in all components, such as ["Intercept", "C(g)"].
    random_covariance : {"common", "proportional", "separate"}, default "common"
        Whether the classes have one covariance of the random effects, multiples of one, or one each.
    nodes : int, default 21
        How many points the quadrature takes for one random effect. Two take half as many each, and three a third.
    sigma_by : str, optional
        A column of waves, each of which has its own `sigma`, as in Mplus's growth models. It needs a `Gaussian`.
    proportional_hazards : bool, default False
        For a `Weibull`, let the covariates act on the hazard and not on the time. The cumulative hazard is then
        y^concentration exp(x @ coef), and the posterior gains each term's `hazard_ratio`.
    priors : dict of str to Distribution, optional
        NumPyro distributions in the data's units: for "coef" (one, or a batch with one for each term), and for the
        family's "sigma", "scale", "df" or "concentration". With a random term, also for "random_sd" and "random_corr"
        (an `LKJCholesky`).
    fixed : dict, optional
        Known values of the family's "sigma", "df" or "concentration", of "random_sd", and of "coef": one for each
        term, or a dict for some of them, as in `{"coef": {"x": 1.0}}`.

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
    family: FamilySpec = None  # type: ignore[assignment]  # it is a family once constructed
    _: KW_ONLY
    shared: str | Sequence[str] = ()
    random_covariance: str = "common"
    nodes: int = 21
    sigma_by: str | None = None
    proportional_hazards: bool = False
    family_named: bool = field(default=True, init=False, compare=False)

    def __post_init__(self) -> None:
        if self.family is None:
            vars(self).update(family=self.default_family, family_named=False)
        require_family(self.family)
        if self._kind not in _RESPONSES:
            names = listing((kind.__name__ for kind in _RESPONSES), 12)
            raise ModelError(f"Regression has no link for {self.family!r}. It takes {names}.")
        if getattr(self.family, "shrink", False):
            raise ModelError(
                f"shrink is for choosing among columns, and a response is one. Drop it from {self.family!r}."
            )
        super().__post_init__()
        self._check_random()
        self._check_noise()
        known = ["coef", *_RESPONSES[self._kind].noise_names]
        if self.random:
            known += ["random_sd"] if self.random.diagonal else ["random_sd", "random_corr"]
        if unknown := [name for name in self.all_priors if name not in known]:
            raise ModelError(f"{self!r} has no parameter {listing(unknown)}. It takes priors for {listing(known)}.")
        fixable = [name for name in known if name not in ("scale", "skew", "random_corr")]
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

    def _check_random(self) -> None:
        if self.random_covariance not in COVARIANCES:
            raise ModelError(
                f"random_covariance must be one of {listing(COVARIANCES)}, not {self.random_covariance!r}."
            )
        require_count("nodes", self.nodes, most=MAX_NODES)
        if self.random is None:
            if (self.random_covariance, self.nodes) != (Regression.random_covariance, Regression.nodes):
                raise ModelError(
                    f"{either('random_covariance and nodes are', '--random-covariance is')} for a formula with a "
                    f"random term such as (1 | id), and {self.formula!r} has none. Add one, or leave them out."
                )
        elif not self.takes_random_effects(self.family):
            names = listing(kind.__name__ for kind in _WITH_RANDOM_EFFECTS)
            raise ModelError(
                f"A response of {self.family!r} takes no random effects. Those that do are {names}, unless truncated."
            )

    def _check_noise(self) -> None:
        require_flag("proportional_hazards", self.proportional_hazards)
        if self.proportional_hazards and self._kind is not Weibull:
            raise ModelError(f"Proportional hazards need a Weibull response, and this one is {self.family!r}.")
        if self.sigma_by is None:
            return
        if not isinstance(self.sigma_by, str) or self.sigma_by == self.response:
            raise ModelError(f'sigma_by is the name of a column of waves, such as "wave", not {self.sigma_by!r}.')
        if not self.is_linear_normal:
            raise ModelError(
                f"A variance for each wave needs a Gaussian response that is recorded exactly, not {self.family!r}."
            )

    def _shown_options(self) -> list[str]:
        options = [repr(self.formula)]
        if self.family != self.default_family:
            options.append(f"family={self.family!r}")
        if self.shared:
            options.append(f"shared={self.shared!r}")
        names = "random_covariance", "nodes", "sigma_by", "proportional_hazards"
        changed = [name for name in names if getattr(self, name) != getattr(Regression, name)]
        return options + [f"{name}={getattr(self, name)!r}" for name in changed]

    @property
    def default_family(self) -> Gaussian:
        """With random effects, a sigma for each class would sort subjects by their noise and not by their curves."""
        return Gaussian("tied") if self.random else Gaussian()

    @property
    def _kind(self) -> type[FamilySpec]:
        return type(self.family.latent)

    @property
    def random(self) -> RandomTerm | None:
        return parse(self.formula).random

    @staticmethod
    def takes_random_effects(family: FamilySpec) -> bool:
        """Whether a response of this family does."""
        return type(family.latent) in _WITH_RANDOM_EFFECTS and Truncated not in map(type, family.layers)

    @property
    def wave_formula(self) -> str | None:
        """That of the waves' indicators."""
        return None if self.sigma_by is None else f"~ 0 + C({spelled(self.sigma_by)})"

    @property
    def is_linear_normal(self) -> bool:
        """Whether random effects can be integrated out exactly."""
        return type(self.family) is Gaussian and not self.family.errors

    @property
    def response(self) -> str:
        return str(parse(self.formula).response)

    @property
    def all_priors(self) -> dict[str, Any]:
        return {**self.family.priors, **self.priors}

    @property
    def all_fixed(self) -> dict[str, Any]:
        return {**self.family.fixed, **self.fixed}

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return self.family.domain

    def supports(self, y: Array) -> Array:
        return self.family.supports(y)

    def instrument(self, columns: Sequence[str]) -> Instrument:
        return self.family.instrument(columns)

    def bind(self, cells: Cells) -> Family:
        raise ModelError("A Regression needs its covariates. Use it as the family of a Mixture, or a block of Columns.")

    def bind_design(self, cells: Cells, design: Design, x: Array, waves: Sequence[Any] = ()) -> Linear:
        """`waves` are the levels of `sigma_by`."""
        if len(waves) > _MAX_WAVES:
            raise DataError(
                f"Column {self.sigma_by!r} has {len(waves):,} values, and at most {_MAX_WAVES} can each have a "
                "variance. Give a column that numbers the waves."
            )
        priors = self.all_priors
        coef_prior = priors.pop("coef", None)
        kind = HazardLinear if self.proportional_hazards else WaveLinear if waves else _RESPONSES[self._kind]
        linear = kind.of(self.family.latent, priors).replace(**{"waves": tuple(waves)} if waves else {})
        return linear.bind_design(cells, design, x, design.select(self.shared), coef_prior)

    def with_random_effects(self, linear: Linear, cells: Cells, design: Design, z: Array) -> Linear:
        """The bound regression with its random term, whose design is z [N, Q + 1]."""
        assert self.random is not None
        if len(design.names) > MAX_EFFECTS and not self.is_linear_normal:
            raise ModelError(
                f"A response of {self.family!r} takes at most {MAX_EFFECTS} random effects, and {self.formula!r} has "
                f"{len(design.names)}. Drop some."
            )
        seen, diagonal = ~np.isnan(cells.y[:, 0]), self.random.diagonal
        by_sd = not {"random_sd", "random_corr"}.isdisjoint([*self.priors, *self.fixed])
        root = design.root(z[seen], cells.weight[seen])
        return linear.replace(
            random=RandomEffects(design.names, root, linear.unit, self.random_covariance, diagonal, by_sd)
        )
