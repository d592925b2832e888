"""What every regression shares: a linear predictor, kept in coordinates that are free of units.

With R'R = X'X / N, the columns of Q = X R^-1 are orthonormal, and

    eta = offset + X coef = offset + Q effects        effects = R coef

Shared terms come last. R is triangular, so shared coefficients then depend on shared effects alone.
Terms with a fixed coefficient come after those, for the same reason.
"""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.linalg import solve_triangular

from bayesmix.data.column import Column
from bayesmix.data.domains import REAL
from bayesmix.data.formulas.design import Design
from bayesmix.data.scales import Scales
from bayesmix.density.bijections import base_constraint
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, Parameter
from bayesmix.families.fixed import known
from bayesmix.families.regression.random_effects import RandomEffects
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree, standardise
from bayesmix.text import listing


class EffectsPrior(dist.Distribution):
    """A prior on each of the coefficients [P], as the density of some effects, less `log_constant`.

    The coefficients are `shift + basis @ effects`, and those at `places` are the ones that these effects decide.
    """

    pytree_data_fields = ("prior", "basis", "shift")
    pytree_aux_fields = ("places",)
    support = dist.constraints.real_vector

    def __init__(self, prior: dist.Distribution, basis: Array, shift: Array, places: tuple[int, ...]) -> None:
        self.prior, self.basis, self.shift, self.places = prior, basis, shift, places
        super().__init__((), (len(places),), validate_args=False)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        places = np.array(self.places)
        coef = self.prior.expand((len(self.basis),)).sample(key, sample_shape) - self.shift
        return coef[..., places] @ jnp.linalg.inv(self.basis[places]).T

    def log_prob(self, value: Tensor) -> Tensor:
        return self.prior.log_prob(self.shift + value @ self.basis.T)[..., np.array(self.places)].sum(-1)

    def log_constant(self, value: Tensor) -> Tensor:
        return value[..., 0].size * jnp.linalg.slogdet(self.basis[np.array(self.places)])[1]


class Linear(Family):
    """One component of a regression. Its methods take the design `x` [B, P + 1], whose last column is the offset.

    By default effects ~ Normal(level mean(Q), width): a flat line at `level`, give or take `width` in each
    of the P directions. That is Zellner's g-prior, which no change of a covariate's unit or origin alters.
    """

    traced = (*Family.traced, "coef_prior", "root", "basis", "flat", "pooled", "level", "width", "unit", "random")  # type: ignore[assignment]
    dims: ClassVar = {"coef": ("term",), **RandomEffects.dims}

    noise_names: ClassVar[tuple[str, ...]] = ()  # the priors that it takes, beside "coef"

    terms: tuple[str, ...]
    own: tuple[int, ...]  # the terms that each component has for itself
    common: tuple[int, ...]
    given_terms: tuple[int, ...] = ()  # those whose coefficients are fixed
    coef_prior: dist.Distribution | None
    root: Array  # effects = root @ coef
    basis: Array  # coef = basis @ effects
    flat: Array  # the effects of a constant 1
    pooled: Array  # the effects of one rough fit to all rows
    level: Array
    width: Array
    unit: Array
    random: RandomEffects | None = None  # each subject's deviations from the component's coefficients

    @classmethod
    def of(cls, family: Any, priors: dict[str, Any]) -> Self:
        """The regression whose response has this family, with its options."""
        return cls(priors=priors)

    @abstractmethod
    def linked(self, y: Array) -> Array:
        """Responses on the scale of eta, roughly and finitely, in NumPy."""

    @abstractmethod
    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        """The distribution of responses with these linear predictors."""

    @abstractmethod
    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        """The same in NumPy, from reported parameters: the mean, and a SciPy distribution."""

    def mean_below(self, reported: Params, eta: Array, bound: Array) -> Array:
        """E[y; y <= bound] for finite bounds, in NumPy, which the mean of a censored response needs."""
        raise TypeError(f"{type(self).__name__} can't be censored.")

    def prior_range(self, linked: Scales) -> tuple[Tensor, Tensor, Tensor]:
        """`level`, `width`, and the rough size of an effect."""
        return linked.mean[0], np.maximum(linked.span[0], 2.5), np.float64(1.0)

    def noise_parameters(self) -> dict[str, Parameter]:
        """The response's parameters other than its mean."""
        return {}

    def bind_design(self, cells: Cells, design: Design, x: Array, shared: Array, prior: Any) -> Self:
        """`bind`, given the design x too. `shared` [P] marks the terms that all components have in common."""
        seen = ~np.isnan(cells.y[:, 0])
        y, x, weight = cells.y[seen], x[seen], cells.weight[seen]
        order = np.argsort(shared, kind="stable")
        root = design.root(x, weight, order)
        basis = solve_triangular(root, np.eye(len(root)))[np.argsort(order)]
        linked = self.linked(y) - x[:, -1:]
        projection = (x[:, :-1] @ basis).T * weight / weight.sum()
        level, width, unit = self.prior_range(Scales.of(linked, weight))
        return self.replace(
            scales=Scales.of(y, weight),
            terms=tuple(design.names),
            own=tuple(np.flatnonzero(~shared).tolist()),
            common=tuple(np.flatnonzero(shared).tolist()),
            coef_prior=_checked(prior, design.names),
            root=root[:, np.argsort(order)],
            basis=basis,
            flat=projection.sum(1),
            pooled=projection @ linked[:, 0],
            level=level,
            width=width,
            unit=unit,
        )

    def _groups(self) -> dict[str, tuple[slice, tuple[int, ...]]]:
        """Where each parameter lies among the effects, and the terms that it decides."""
        groups, start = {}, 0
        for name, terms in ("effects", self.own), ("shared_effects", self.common), ("fixed_effects", self.given_terms):
            if terms:
                groups[name] = slice(start, start + len(terms)), terms
            start += len(terms)
        return groups

    def parameters(self) -> dict[str, Parameter]:
        groups = self._groups()

        def effects(name: str) -> Parameter:
            part, places = groups[name]

            def prior(earlier: Params) -> dist.Distribution:
                if self.coef_prior is None:
                    return dist.Normal(self.level * self.flat[part], self.width)
                later = [self.basis[:, at] @ earlier[key] for key, (at, _) in groups.items() if at.start > part.start]
                return EffectsPrior(self.coef_prior, self.basis[:, part], sum(later, np.zeros(())), places)

            return Parameter(prior, (len(places),), shared=name != "effects", centre=self.pooled[part], unit=self.unit)

        random = self.random.parameters() if self.random else {}
        return {name: effects(name) for name in reversed(groups)} | self.noise_parameters() | random

    def folded(self, params: Params) -> tuple[Params, Array | float]:
        return self.random.folded(params) if self.random else ({}, 0.0)

    def effects(self, params: Params) -> Tensor:
        """[..., P]: a component's own, then the shared ones, then the fixed ones."""
        first, *rest = (params[name] for name in self._groups())
        if not rest:
            return first
        repeated = [jnp.broadcast_to(one, (*first.shape[:-1], one.shape[-1])) for one in rest]
        return jnp.concatenate([first, *repeated], -1)

    def fix(self, reported: Params) -> Self:
        """Holds the known values, rotating the effects so that the last depend on the fixed coefficients alone."""
        held = known({name: value for name, value in reported.items() if name != "coef"})
        given = ~np.isnan(reported["coef"])
        if not given.any():
            return self.replace(held=held)
        if given.all() and self.coef_prior is not None:
            raise ModelError("'coef' is both fixed and given a prior. Drop one of the two.")
        own, common = (tuple(term for term in terms if not given[term]) for terms in (self.own, self.common))
        given_terms = tuple(np.flatnonzero(given).tolist())
        order = [*own, *common, *given_terms]
        rotation, root = np.linalg.qr(self.root[:, order])
        last = slice(-len(given_terms), None)
        return self.replace(
            own=own,
            common=common,
            given_terms=given_terms,
            root=root[:, np.argsort(order)],
            basis=solve_triangular(root, np.eye(len(root)))[np.argsort(order)],
            flat=self.flat @ rotation,
            pooled=self.pooled @ rotation,
            held=held | {"fixed_effects": root[last, last] @ reported["coef"][given]},
        )

    @property
    def estimates_noise(self) -> bool:
        """Whether it has a variance of its own, which random effects must be told from."""
        return bool(self.noise_names)

    @property
    def mean_range(self) -> tuple[float, float]:
        return -np.inf if self.domain is REAL else 0.0, np.inf

    def in_waves(self, params: Params, waves: Tensor | None) -> Params:
        """The parameters of rows in these waves [..., W], if the noise differs between waves."""
        return params

    def sigma(self, params: Params) -> Tensor:
        """The scale of the noise, for a response that has one."""
        return params["sigma"]

    def eta(self, params: Params, x: Tensor) -> Tensor:
        return x[..., -1] + (x[..., :-1] @ self.basis * self.effects(params)).sum(-1)

    def expected(self, params: Params, x: Tensor) -> Tensor:
        return self.conditional(params, x).mean

    def conditional(self, params: Params, x: Tensor, waves: Tensor | None = None) -> dist.Distribution:
        """The distribution of the responses of rows x [..., P + 1]."""
        return self.given(self.in_waves(params, waves), self.eta(params, x))

    def distribution(self, params: Params) -> dist.Distribution:
        """The distribution of a row with average covariates and no offset."""
        return self.given(params, (self.effects(params) * self.flat).sum(-1, keepdims=True))

    def report(self, params: Params) -> Params:
        noise = {name: params[name] for name, parameter in self.noise_parameters().items() if not parameter.hyper}
        random = self.random.report(params) if self.random else {}
        return {"coef": self.basis @ self.effects(params), **noise, **random}

    def from_report(self, reported: Params) -> Params:
        effects = self.root @ reported["coef"]
        random = self.random.from_report(reported) if self.random else {}
        return reported | {name: effects[part] for name, (part, _) in self._groups().items()} | random

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        return {**super().coords(columns), "term": list(self.terms), **(self.random.coords if self.random else {})}

    def coefficients(self, params: Params) -> Tree:
        return self.effects(params), {name: params[name] for name in self.noise_parameters()}

    def design_features(self, y: Array, x: Array, gaps: bool) -> Tree:
        """Q' [P, B], the offsets, the responses, and which are observed. A gap reads as a harmless row."""
        seen = ~np.isnan(y[:, 0])
        whitened = np.where(seen[:, None], x[:, :-1] @ self.basis, 0.0).T
        return whitened, x[:, -1] * seen, np.nan_to_num(y[:, 0]), seen if gaps else None

    def log_density(self, kernel: Tree, features: Tree) -> Tensor:
        effects, noise = kernel
        whitened, offset, y, seen, *log_base = features
        density = sum(log_base, self.log_response(noise, effects @ whitened + offset, y))
        return density if seen is None else jnp.where(seen, density, 0.0)

    @abstractmethod
    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        """The log density [B], less any terms that `design_features` appends."""

    def slopes(self, noise: Params, eta: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The first derivative of `log_response` in eta and minus its second, which random effects need."""
        raise TypeError(f"{type(self).__name__} takes no random effects.")

    def design_embed(self, y: Array, x: Array) -> Array:
        """The residual from one pooled fit times each term, whose sign tells crossing lines apart, and the terms."""
        whitened = x[:, :-1] @ self.basis
        residual = standardise(self.linked(y) - (x[:, -1] + whitened @ self.pooled)[:, None]).clip(-3, 3)
        scores = residual * whitened
        return np.column_stack([np.sign(scores) * np.sqrt(np.abs(scores)), standardise(whitened) / 3])

    def spread(self, params: Params) -> Tensor | None:
        return None


def _checked(prior: Any, terms: list[str]) -> dist.Distribution | None:
    if prior is not None and (prior.event_shape or prior.batch_shape not in ((), (1,), (len(terms),))):
        raise ModelError(
            f"The prior for 'coef' has shape {prior.shape()}. Give one distribution for all terms, or a batch of "
            f"{len(terms)} for {listing(terms, 12)}."
        )
    if prior is not None and base_constraint(prior.support) is not dist.constraints.real:
        raise ModelError(
            f"{type(prior).__name__} can't be the prior for 'coef', which takes any real value. Choose one such as "
            "Normal, StudentT or Laplace, or bound a coefficient in your own program with bm.from_numpyro."
        )
    return prior
