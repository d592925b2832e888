"""The distributions of a regression's response, each with its usual link."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from scipy import special

from bayesmix.data.domains import COUNT, Domain, counts_up_to
from bayesmix.data.formulas.design import Design
from bayesmix.data.scales import Scales
from bayesmix.errors import DataError
from bayesmix.families.base import Cells, Parameter
from bayesmix.families.fixed import positive
from bayesmix.families.gaussian.independent import IndependentGaussian, held_width
from bayesmix.families.priors.bounded import count_concentration_parameter, df_parameter
from bayesmix.families.regression.base import Linear
from bayesmix.runtime.numerics import LOG_TWO_PI, Array, Params, Tensor, Tree


def frozen(name: str, *parameters: Any) -> Any:
    """One of SciPy's distributions."""
    from scipy import stats  # slow to import, and needed only for predictive intervals

    return getattr(stats, name)(*parameters)


@dataclass(frozen=True, repr=False)
class GaussianLinear(Linear):
    """y ~ Normal(eta, sigma), where sigma has the hierarchical prior of a Gaussian component."""

    tied: bool = False

    normal = True
    noise_names: ClassVar[tuple[str, ...]] = ("sigma", "scale")

    @classmethod
    def of(cls, family: Any, priors: dict[str, Any]) -> Self:
        return cls(tied=family.form.volume == "E", priors=priors)

    def linked(self, y: Array) -> Array:
        return y

    def prior_range(self, linked: Scales) -> tuple[Tensor, Tensor, Tensor]:
        return linked.middle[0], linked.span[0], linked.sd[0]

    def bind_design(self, cells: Cells, design: Design, x: Array, shared: Array, prior: Any) -> Self:
        family = super().bind_design(cells, design, x, shared, prior)
        if not family.width > 0:
            raise DataError(f"Column {cells.columns[0].name!r} less its offset is constant. Drop the offset.")
        return family.replace(
            scales=Scales.of(cells.y - x[:, -1:], cells.weight)._replace(resolution=family.scales.resolution)
        )

    def noise_parameters(self) -> dict[str, Parameter]:
        widths = IndependentGaussian(self.tied).replace(priors=self.priors, scales=self.scales).parameters()
        return {name: parameter for name, parameter in widths.items() if name != "mu"}

    @property
    def estimates_noise(self) -> bool:
        return self.held.keys().isdisjoint(["sigma", "precision"])

    def sigma(self, params: Params) -> Tensor:
        return (params["sigma"] if "sigma" in params else params["precision"] ** -0.5)[..., 0]

    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        return dist.Normal(eta, self.sigma(params))

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        return eta, frozen("norm", eta, reported["sigma"])

    def mean_below(self, reported: Params, eta: Array, bound: Array) -> Array:
        z = (bound - eta) / reported["sigma"]
        return eta * special.ndtr(z) - reported["sigma"] * np.exp(-(z**2 + LOG_TWO_PI) / 2)

    def report(self, params: Params) -> Params:
        others = {name: value for name, value in super().report(params).items() if name != "precision"}
        return others | {"sigma": self.sigma(params)}

    def from_report(self, reported: Params) -> Params:
        sigma = jnp.where(reported["sigma"] > 0, reported["sigma"], jnp.nan)[None]
        return super().from_report(reported) | {"sigma": sigma, "precision": sigma**-2}

    def fix(self, reported: Params) -> Self:
        family = super().fix(reported)
        held = dict(family.held)
        if "sigma" in held:
            held |= held_width(self, positive("sigma", held.pop("sigma"))[None])
        return family.replace(held=held)

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        sigma = self.sigma(noise)
        return -(jnp.log(sigma) + LOG_TWO_PI / 2) - (y - eta) ** 2 * (0.5 / sigma**2)

    def slopes(self, noise: Params, eta: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        precision = self.sigma(noise) ** -2
        return (y - eta) * precision, precision * jnp.ones_like(eta)

    def spread(self, params: Params) -> Tensor:
        return self.sigma(params)[None]


@dataclass(frozen=True, repr=False)
class StudentLinear(GaussianLinear):
    """y ~ t(df, eta, sigma), with df known or shared by the components."""

    df: float | None = None

    normal = False
    noise_names = ("sigma", "scale", "df")

    @classmethod
    def of(cls, family: Any, priors: dict[str, Any]) -> Self:
        return cls(tied=family.form.volume == "E", df=None if family.df is None else float(family.df), priors=priors)

    def noise_parameters(self) -> dict[str, Parameter]:
        return super().noise_parameters() | ({"df": df_parameter(self)} if self.df is None else {})

    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        return dist.StudentT(params.get("df", self.df), eta, self.sigma(params))

    def expected(self, params: Params, x: Tensor) -> Tensor:
        return self.eta(params, x)  # the centre, even where df is too small for a mean

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        return eta, frozen("t", reported.get("df", self.df), eta, reported["sigma"])

    def mean_below(self, reported: Params, eta: Array, bound: Array) -> Array:
        """With df <= 1 only its differences mean anything, and they are continuous in df."""
        z, df = (bound - eta) / reported["sigma"], np.asarray(reported.get("df", self.df))
        df = np.where(df == 1, 1 + 1e-7, df)
        return eta * special.stdtr(df, z) - reported["sigma"] * (df + z**2) / (df - 1) * frozen("t", df).pdf(z)

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        df: Tensor = noise.get("df", self.df)
        spread = df * self.sigma(noise) ** 2
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(np.pi * spread) / 2
        return constant - (df + 1) / 2 * jnp.log1p((y - eta) ** 2 / spread)


class PoissonLinear(Linear):
    """y ~ Poisson(exp(eta))."""

    domain = COUNT

    def linked(self, y: Array) -> Array:
        return np.log(y + 0.5)

    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        return dist.Poisson(jnp.exp(eta))

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        return np.exp(eta), frozen("poisson", np.exp(eta))

    def design_features(self, y: Array, x: Array, gaps: bool) -> Tree:
        return *super().design_features(y, x, gaps), -special.gammaln(np.nan_to_num(y[:, 0]) + 1)

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        # A steep component may overflow on rows that others explain, and a responsibility of 0 times infinity is NaN.
        return y * eta - jnp.exp(jnp.minimum(eta, 300.0))

    def slopes(self, noise: Params, eta: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        mean = jnp.exp(jnp.minimum(eta, 300.0))
        return y - mean, mean


class NegativeBinomialLinear(PoissonLinear):
    """y has mean mu = exp(eta) and variance mu + mu^2 / concentration, with concentration ~ LogNormal(2, 2)."""

    noise_names = ("concentration",)

    def noise_parameters(self) -> dict[str, Parameter]:
        return {"concentration": count_concentration_parameter(self)._replace(shape=())}

    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        return dist.NegativeBinomial2(jnp.exp(eta), params["concentration"])

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        size = reported["concentration"]
        return np.exp(eta), frozen("nbinom", size, special.expit(np.log(size) - eta))

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        size = noise["concentration"]
        log_odds = eta - jnp.log(size)
        return gammaln(y + size) - gammaln(size) + y * log_odds - (y + size) * jax.nn.softplus(log_odds)

    def slopes(self, noise: Params, eta: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        size = noise["concentration"]
        share = jax.nn.sigmoid(eta - jnp.log(size))
        return y - (y + size) * share, (y + size) * share * (1 - share)


@dataclass(frozen=True, repr=False)
class BinomialLinear(Linear):
    """y ~ Binomial(trials, 1 / (1 + exp(-eta)))."""

    trials: int = 1

    @classmethod
    def of(cls, family: Any, priors: dict[str, Any]) -> Self:
        return cls(trials=int(family.n_trials), priors=priors)

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return counts_up_to(self.trials)

    @property
    def estimates_noise(self) -> bool:
        """The latent scale of a yes or no is free, as if it had a variance."""
        return self.trials == 1

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0.0, self.trials

    def supports(self, y: Array) -> Array:
        return COUNT.contains(y) & (y <= self.trials)

    def linked(self, y: Array) -> Array:
        return special.logit((y + 0.5) / (self.trials + 1))

    def prior_range(self, linked: Scales) -> tuple[Tensor, Tensor, Tensor]:
        return linked.mean[0], np.float64(2.5), np.float64(1.0)

    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        return dist.Bernoulli(logits=eta) if self.trials == 1 else dist.Binomial(self.trials, logits=eta)

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        return self.trials * special.expit(eta), frozen("binom", self.trials, special.expit(eta))

    def design_features(self, y: Array, x: Array, gaps: bool) -> Tree:
        yes, n = np.nan_to_num(y[:, 0]), self.trials
        return *super().design_features(y, x, gaps), -np.log(n + 1) - special.betaln(yes + 1, n - yes + 1)

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        return y * eta - self.trials * jax.nn.softplus(eta)

    def slopes(self, noise: Params, eta: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        chance = jax.nn.sigmoid(eta)
        return y - self.trials * chance, self.trials * chance * (1 - chance)
