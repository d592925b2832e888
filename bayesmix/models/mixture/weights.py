"""Priors on the mixing weights pi. They work on log pi, so that a tiny weight stays finite."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import gammaln, logsumexp

from bayesmix.data.formulas.formula import parse
from bayesmix.data.links import Links
from bayesmix.data.rows import Rows
from bayesmix.data.schema import Schema
from bayesmix.density.base import Chooser
from bayesmix.density.bijections import LogSimplex, bijection_to
from bayesmix.density.coupling import Coupling
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError, require_between
from bayesmix.models.mixture.concentration import Concentration
from bayesmix.runtime.numerics import Array, Node, Params, Tensor, Tree

CONCENTRATION = "concentration of weights"  # the raw parameter, where it has a prior
NEXT = "next_component"  # a second axis of components
UNIT_CLASS = "unit_class"  # that of the classes of units


class Weights(Node, ABC):
    """The term log P(z_n = k) of the table of log joints. Unless a subclass says otherwise, it is log pi_k."""

    concentration: Any
    conjugate: ClassVar[bool] = True
    linked: ClassVar[bool] = False  # it ties rows together, and has a `link_table` in place of a `log_table`
    symmetric: ClassVar[bool] = True  # components that it calls alike have the same prior
    prior_name: ClassVar[str]  # in a report's methods
    hyperparameters: ClassVar[tuple[str, ...]] = (CONCENTRATION,)  # which AIC and BIC don't count

    @abstractmethod
    def visit(self, choose: Chooser, n_components: int) -> Params:
        """The prior as engines see it."""

    def program(self, n_components: int, fields: Params) -> Array:
        """The prior as NumPyro statements. Returns the class probabilities, [K] or [N, K]."""
        raise TypeError(f"{type(self).__name__} is not written as a program.")

    @abstractmethod
    def alike(self, n_components: int) -> list[Any]:
        """A key for each component. Those with equal keys may be relabelled into each other."""

    @property
    def sparse(self) -> bool:
        """Whether the prior is meant to leave components empty."""
        return False

    @property
    def formulas(self) -> dict[str, str]:
        """The formula of each field of the rows that it reads."""
        return {}

    @property
    def columns(self) -> list[str]:
        """Those of the table that it reads, and no family may describe."""
        return [name for formula in self.formulas.values() for name in parse(formula).columns]

    @property
    def written(self) -> "Weights":
        """As the user would pass it to a Mixture."""
        return self

    @property
    def has_m_step(self) -> bool:
        """Whether it has an `update`."""
        return self.conjugate

    @property
    def default(self) -> "Weights":
        """The same model with no prior chosen."""
        return Dirichlet()

    @property
    def learned(self) -> bool:
        """Whether the concentration has a prior."""
        return isinstance(getattr(self, "concentration", None), dist.Distribution)

    @property
    def is_default(self) -> bool:
        return self in (self.default, Dirichlet(1.0))  # the second with K unknown

    @property
    def prior_rows(self) -> float:
        """How many rows' worth of weight the prior gives a component."""
        return float(np.max(self.concentration.mean if self.learned else self.concentration))

    def links(self, table: pd.DataFrame, groups: str | None) -> Links | None:
        """How it ties the training table's rows together, if it does."""
        return None

    def bind(self, schema: Schema, rows: Rows) -> Self:
        """The weights for these training rows."""
        return self

    def coupling(self, n_components: int) -> Coupling:
        raise TypeError(f"The rows are independent under {type(self).__name__}.")

    def seeded(self, u: Array, label: Array, n_components: int) -> Array:
        """As `Target.seeded`. Its own coordinates come first."""
        return u

    def log_pi(self, params: Params) -> Tensor:
        return params["log_pi"]

    def features(self, fields: Params) -> Tree:
        return None

    def coefficients(self, params: Params) -> Tree:
        return self.log_pi(params)

    def log_table(self, coefficients: Tree, features: Tree) -> Tensor:
        """log P(z_n = k), as [K, B] or [K, 1]."""
        return coefficients[:, None]

    def link_table(self, coefficients: Tree, features: Tree) -> tuple[Tensor, Tensor]:
        """The probabilities of a unit's first state [M, B] and of z given the state [M, K, B]. B may be 1."""
        raise TypeError(f"The rows are independent under {type(self).__name__}.")

    def probabilities(self, params: Params, features: Tree) -> Tensor:
        """P(z = k) of rows that are alone in their units, as [K, B] or [K, 1]."""
        return jnp.exp(self.log_table(self.coefficients(params), features))

    def update(self, params: Params, counts: Tensor, rule: Rule) -> Params:
        """The conjugate update, from the rows in each component [K]."""
        raise TypeError(f"{type(self).__name__} has no closed-form update.")

    def relabelled(self, params: Params, permutation: Array) -> Params:
        """Its own parameters in draws [S, ...], under the labels of permutation [S, K], in NumPy."""
        return {"log_pi": np.take_along_axis(params["log_pi"], permutation, 1)}

    @property
    def log_own_labellings(self) -> float:
        """The log of how many ways there are to label any classes of its own."""
        return 0.0

    def matched(self, params: Params, permutation: Array, sort: bool) -> Params:
        """Its parameters with those labels alike in all draws, whose components agree under `permutation` [S, K].

        They keep the order that most draws have, or with `sort` go by falling size.
        """
        return {}

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Those of each quantity that it reports."""
        return {"pi": ("component",)}

    @property
    def coords(self) -> dict[str, list[Any]]:
        """The labels along those that are not of the components."""
        return {}

    def report(self, params: Params) -> Params:
        return {"pi": jnp.exp(self.log_pi(params))}

    def from_report(self, reported: Params) -> Params:
        return {"log_pi": jnp.log(reported["pi"])}


@dataclass(frozen=True)
class Marginal(Weights):
    """Independent rows that each have the overall class sizes of `whole`."""

    whole: Weights

    traced = ("whole",)
    conjugate = False

    def visit(self, choose: Chooser, n_components: int) -> Params:
        return self.whole.visit(choose, n_components)

    def alike(self, n_components: int) -> list[Any]:
        return self.whole.alike(n_components)

    def log_pi(self, params: Params) -> Tensor:
        return self.whole.log_pi(params)


class _Concentrated(Weights):
    """A prior whose concentration is a number, or has a prior of its own."""

    def __repr__(self) -> str:
        shown = type(self.concentration).__name__ if self.learned else self.concentration
        return f"{type(self).__name__}(concentration={shown})"

    def _check_prior(self) -> None:
        prior = self.concentration
        if prior.shape() or prior.is_discrete or not getattr(prior.support, "lower_bound", -1) >= 0:
            raise ModelError(
                f"The prior for concentration must be of one positive number, and {type(prior).__name__} is not."
            )
        vars(self)["concentration"] = jax.tree.map(lambda leaf: np.asarray(leaf, float), prior)

    @abstractmethod
    def prior(self, concentration: Tensor, n_components: int) -> tuple[dist.Distribution, Any]:
        """That of log pi, and the map to it."""

    @abstractmethod
    def log_counts(self, counts: Tensor, concentration: Tensor) -> Tensor:
        """The log probability of assignments with these counts [K], with pi summed out."""

    @abstractmethod
    def updated(self, counts: Tensor, concentration: Tensor, rule: Rule) -> Tensor:
        """log pi."""

    def visit(self, choose: Chooser, n_components: int) -> Params:
        own, alpha = {}, self.concentration
        if self.learned:
            own[CONCENTRATION] = alpha = choose(CONCENTRATION, alpha, bijection_to(alpha.support))
        return own | {"log_pi": choose("log_pi", *self.prior(alpha, n_components))}

    def update(self, params: Params, counts: Tensor, rule: Rule) -> Params:
        own, alpha = {}, self.concentration
        if self.learned:
            conditional = Concentration(params[CONCENTRATION], alpha, partial(self.log_counts, counts))
            own[CONCENTRATION] = alpha = rule.pick(CONCENTRATION, conditional, shared=True)
        return own | {"log_pi": self.updated(counts, alpha, rule)}

    def _sampled(self) -> Tensor:
        return numpyro.sample("alpha", self.concentration) if self.learned else self.concentration


class LogOddsDirichlet(dist.Distribution):
    """log pi for a Dirichlet pi. The density is that of the log odds: prod_k pi_k^alpha_k / B(alpha)."""

    pytree_data_fields = ("concentration",)
    support = dist.constraints.real_vector

    def __init__(self, concentration: Tensor) -> None:
        self.concentration = concentration
        super().__init__((), concentration.shape, validate_args=False)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        logs = jax.random.loggamma(key, self.concentration, self.shape(sample_shape))
        return logs - logsumexp(logs, -1, keepdims=True)

    def log_prob(self, value: Tensor) -> Tensor:
        alpha = self.concentration
        return value @ alpha - gammaln(alpha).sum() + gammaln(alpha.sum())

    def log_jacobian(self, value: Tensor) -> Tensor:
        return value.sum()


@dataclass(frozen=True, repr=False)
class Dirichlet(_Concentrated):
    """A Dirichlet prior on the mixing weights: pi ~ Dirichlet(concentration).

    Parameters
    ----------
    concentration : float, list of float or Distribution, default 4
        One number, one for each component, or a prior for one number, which the posterior then has. The default keeps
        components from emptying. Far below 1, components that the data doesn't need empty out.

    Examples
    --------
    >>> model = bm.Mixture(2, weights=bm.Dirichlet(1000))  # as sure of even weights as 2,000 rows would make us
    >>> bm.fit(model, bm.datasets.faithful(), progress=False).posterior["pi"].mean(["chain", "draw"]).round(1).values
    array([0.5, 0.5])
    """

    concentration: Any = 4.0

    prior_name = "Dirichlet"
    traced = ("concentration",)

    def __post_init__(self) -> None:
        if self.learned:
            self._check_prior()
            return
        values = np.asarray(self.concentration)
        if values.dtype.kind not in "iuf" or values.ndim > 1 or not np.all((values > 0) & np.isfinite(values)):
            raise ModelError(f"concentration must be a positive number or a list of them, not {self.concentration!r}.")
        vars(self)["concentration"] = tuple(map(float, values)) if values.ndim else float(values)

    @property
    def sparse(self) -> bool:
        return self.prior_rows < 0.5

    def alike(self, n_components: int) -> list[Any]:
        if np.size(self.concentration) not in (1, n_components):
            raise ModelError(f"concentration has {len(self.concentration)} values for {n_components} components.")
        return list(np.broadcast_to(self.concentration, n_components))

    def prior(self, concentration: Tensor, n_components: int) -> tuple[dist.Distribution, Any]:
        return LogOddsDirichlet(_each(concentration, n_components)), LogSimplex()

    def program(self, n_components: int, fields: Params) -> Array:
        return numpyro.sample("pi", dist.Dirichlet(_each(self._sampled(), n_components)))

    def log_counts(self, counts: Tensor, concentration: Tensor) -> Tensor:
        total = len(counts) * concentration
        return (
            (gammaln(counts + concentration) - gammaln(concentration)).sum()
            + gammaln(total)
            - gammaln(total + counts.sum())
        )

    def updated(self, counts: Tensor, concentration: Tensor, rule: Rule) -> Tensor:
        logs = rule.log_gamma(rule.prior_weight * _each(concentration, len(counts)) + counts)
        return logs - logsumexp(logs)


def _each(concentration: Tensor, n_components: int) -> Tensor:
    return jnp.broadcast_to(jnp.asarray(concentration), (n_components,))


def _log_tails(log_pi: Tensor) -> Tensor:
    """log sum_{j >= k} pi_j for each k."""
    return logsumexp(jnp.where(np.tri(log_pi.shape[-1], dtype=bool).T, log_pi[..., None, :], -jnp.inf), -1)


class LogSticks(LogSimplex):
    """log pi [K] from the log odds [K - 1] of each stick fraction v_k = pi_k / sum_{j >= k} pi_j."""

    def __call__(self, u: Tensor) -> Tensor:
        taken, left = jax.nn.log_sigmoid(u), jnp.cumsum(jax.nn.log_sigmoid(-u))
        return jnp.append(taken, 0.0) + jnp.append(0.0, left)

    def inv(self, value: Tensor) -> Tensor:
        return value[:-1] - _log_tails(value)[1:]


class LogOddsSticks(dist.Distribution):
    """log pi for fractions v_k ~ Beta(1, alpha). The density is that of their log odds: alpha v (1 - v)^alpha."""

    pytree_data_fields = ("concentration",)
    support = dist.constraints.real_vector

    def __init__(self, concentration: Array, n_components: int) -> None:
        self.concentration = concentration
        super().__init__((), (n_components,), validate_args=False)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        log_left = -jax.random.exponential(key, (*sample_shape, self.event_shape[0] - 1)) / self.concentration
        return jnp.vectorize(LogSticks(), signature="(a)->(b)")(jnp.log(-jnp.expm1(log_left)) - log_left)

    def log_prob(self, value: Tensor) -> Tensor:
        log_fractions = (value - _log_tails(value))[..., :-1]
        return (log_fractions + jnp.log(self.concentration)).sum(-1) + self.concentration * value[..., -1]

    def log_jacobian(self, value: Tensor) -> Tensor:
        return (value - _log_tails(value))[:-1].sum() + value[-1]


@dataclass(frozen=True, repr=False)
class StickBreaking(_Concentrated):
    """A Dirichlet process cut off at K components: pi_k = v_k prod_{j < k} (1 - v_j), v_k ~ Beta(1, concentration).

    Parameters
    ----------
    concentration : float or Distribution, default 1
        N rows are expected to occupy about concentration log(1 + N / concentration) components. Given a prior, it is
        in the posterior.

    Examples
    --------
    >>> model = bm.Mixture(10, weights=bm.StickBreaking(0.5))
    >>> len(set(bm.simulate(model, 100).z)) < 10
    True
    """

    concentration: Any = 1.0

    prior_name = "truncated stick-breaking"
    symmetric = False
    traced = ("concentration",)

    def __post_init__(self) -> None:
        if self.learned:
            self._check_prior()
            return
        require_between("concentration", self.concentration, 0, np.inf)
        vars(self)["concentration"] = float(self.concentration)

    def alike(self, n_components: int) -> list[Any]:
        return [None] * n_components  # the order of the sticks means nothing to the user

    @property
    def sparse(self) -> bool:
        return True

    def prior(self, concentration: Tensor, n_components: int) -> tuple[dist.Distribution, Any]:
        return LogOddsSticks(concentration, n_components), LogSticks()

    def program(self, n_components: int, fields: Params) -> Tensor:
        fractions = numpyro.sample("v", dist.Beta(1.0, self._sampled()).expand([n_components - 1]).to_event(1))
        return numpyro.deterministic("pi", jnp.append(fractions, 1.0) * jnp.append(1.0, jnp.cumprod(1 - fractions)))

    def log_counts(self, counts: Tensor, concentration: Tensor) -> Tensor:
        left = concentration + jnp.cumsum(counts[:0:-1])[::-1]
        return (jnp.log(concentration) + gammaln(left) - gammaln(1 + counts[:-1] + left)).sum()

    def updated(self, counts: Tensor, concentration: Tensor, rule: Rule) -> Tensor:
        later = jnp.cumsum(counts[:0:-1])[::-1]
        taken, left = rule.log_gamma(
            jnp.stack([rule.prior_weight + counts[:-1], rule.prior_weight * concentration + later])
        )
        return LogSticks()(taken - left)
