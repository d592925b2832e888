"""All that an engine knows about a model.

Everything follows from one table, log_joint[k, n] = log p(z_n = k, y_n | theta). It is built in steps,
so that the work for each row is as small as it can be:

    u [P] --constrain--> params --coefficients, restrict--> kernel --log_joint(features)--> [K, B]
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.density.coupling import Coupling
from bayesmix.density.relabel import permute
from bayesmix.density.rules import TRACE_OF_PRIOR, Rule
from bayesmix.errors import ModelError
from bayesmix.runtime import tracing
from bayesmix.runtime.numerics import Array, Node, Params, Tensor, Tree, standardise

# Called with a parameter's name, prior and bijection from the real line; returns its value.
Chooser = Callable[[str, Any, Any], Array]


class Target(Node, ABC):
    n_components: int
    n_free: int  # parameters that the likelihood depends on, for AIC and BIC
    size: int  # P, which also counts parameters of the prior
    exchangeable: tuple[tuple[int, ...], ...]  # sets of components whose labels mean nothing
    unit_free = True  # u is of about unit scale, whatever the units of the data
    unknown_k = False  # K is unknown, and `n_components` is the most that it may be
    prior_on_k: Array | None = None  # P(K = 1), P(K = 2), ..., where K is unknown
    holds_rows = False  # it has its data inside, and a row only says which part of that is meant
    coupled = False  # the rows' z are not independent. The table then has their marginals, and shares out the total
    linked = False  # they are coupled by a `coupling`, for which the table has further entries
    n_label_sets = 1  # how many sets of labels can each be permuted alone: one for all, or more for `matched` to order
    jumps = False
    proper = True  # every prior integrates to one
    same_optimum = 0.0  # optima that cluster a smaller share of the rows differently are one, however high each is

    @abstractmethod
    def visit(self, choose: Chooser) -> Params:
        """Walk the prior from the top down, asking `choose` for each value."""

    @abstractmethod
    def features(self, fields: Params, gaps: bool) -> Tree:
        """What `log_joint` reads of some rows. Made once, in NumPy."""

    @abstractmethod
    def log_joint(self, kernel: Tree, features: Tree) -> Tensor:
        """The table [K, B]."""

    @abstractmethod
    def report(self, params: Params) -> Params:
        """The quantities that the user sees."""

    @abstractmethod
    def draw_rows(self, key: Tensor, params: Params, fields: Params) -> tuple[Tensor, Params]:
        """A new z [B] and new observations for rows with these covariates. Subjects may be padded or not."""

    def complete(self, key: Tensor | None, params: Params, fields: Params) -> Tensor:
        """[K, B, D]: the rows with their gaps drawn under each component, or at their mean if `key` is None."""
        raise TypeError(f"{type(self).__name__} takes complete data only.")

    def coefficients(self, params: Params) -> Tree:
        """The likelihood's gradient with respect to these holds the expected sufficient statistics."""
        return params

    def other_terms(self, coefficients: Tree) -> Tensor | None:
        """The log-likelihood of any data that belongs to no row."""
        return None

    @property
    def coupling(self) -> Coupling:
        raise TypeError(f"The rows of {type(self).__name__} are not linked.")

    def marginal(self) -> Self:
        """The model of one row whose unit is not known."""
        return self

    def seeded(self, u: Array, label: Array) -> Array:
        """u [P], with a start for any parameters that a guess at z [N] would leave at a saddle."""
        return u

    def matched(self, params: Params, responsibilities: Array, fields: Params, weight: Array) -> Params:
        """Draws [S, ...] whose further sets of labels agree, by some rows' responsibilities [S, K, N], in NumPy."""
        return params

    def joint_log_likelihood(self, coefficients: Tree, features: Tree, label: Tensor | None) -> Tensor:
        """Of all coupled rows, where those with these features and a label are held to it."""
        raise TypeError(f"The rows of {type(self).__name__} are independent.")

    def draw_z(self, key: Tensor, params: Params, features: Tree) -> Tensor:
        """One joint draw [B] from the posterior of coupled rows' z."""
        raise TypeError(f"The rows of {type(self).__name__} are independent.")

    def jump(self, u: Array, log_posterior: Callable[[Array], float], rng: np.random.Generator) -> Array:
        """Metropolis moves from u [P] that cross valleys which gradients can't. Only if it `jumps`."""
        return u

    def patterns(self, fields: Params) -> Array | None:
        """Which cells are observed [N, D], if the kernel depends on that."""
        return None

    def restrict(self, coefficients: Tree, pattern: Tensor | None) -> Tree:
        """The kernel for rows that observe just the cells in `pattern`."""
        return coefficients

    @property
    def conjugate(self) -> bool:
        """Whether `update` exists."""
        return False

    @property
    def has_m_step(self) -> bool:
        """Whether `maximise` exists."""
        return self.conjugate

    @property
    def smooth(self) -> bool:
        """Whether no parameter is discrete, so that gradients can explore the posterior."""
        return True

    @property
    def sparse(self) -> bool:
        """Whether the prior is meant to leave components empty."""
        return False

    def update(self, params: Params, statistics: Tree, rule: Any) -> Params:
        """New parameters from sufficient statistics, in closed form."""
        raise TypeError(f"{type(self).__name__} has no closed-form update.")

    def maximise(self, params: Params, statistics: Tree, prior_weight: Tensor) -> Tensor:
        """The M-step of EM, as the next u."""
        return self.unconstrain(self.update(params, statistics, Rule(jnp.maximum(prior_weight, TRACE_OF_PRIOR))))

    def spread(self, params: Params) -> Tensor:
        """[K, any]: each component's width along each continuous column, over the rounding error there."""
        return jnp.zeros((self.n_components, 0))

    def rounding_error(self, params: Params) -> Tensor:
        """How much of a row's log density the fast form loses."""
        return jnp.zeros(())

    @property
    def typical_rows(self) -> Params | None:
        """The fields of a few rows, if its table is not yet a product, so that a back end may expand it about them."""
        return None

    def exact(self) -> Self:
        """The same model in the form that loses no digits."""
        return self

    @property
    def numbers_in_draw(self) -> int:
        """How many must be held for each draw, to score rows under it."""
        return self.size

    @property
    def funnels(self) -> bool:
        """Whether some prior can shrink to a point in these coordinates, which in those of `exact` it can't."""
        return False

    def in_neck(self, params: Params) -> Tensor:
        """Whether one has."""
        return jnp.zeros((), bool)

    def normalised(self) -> Self:
        """The form whose density integrates to one over new rows, however far they lie from the training data."""
        return self

    def latent(self) -> Self:
        """The model of the true values, as if each were recorded exactly."""
        return self

    def uncut(self) -> Self:
        """The model of all rows, with those that truncation hides."""
        return self

    def log_inside(self, params: Params, fields: Params) -> list[Tensor]:
        """The terms [K, B or 1] of each component's log probability that a row is seen. None if all are."""
        return []

    def ruled_out(self, fields: Params) -> Array | None:
        """[K, B]: where a component has no mass, since the row is an atom of a discrete one. None without atoms."""
        return None

    def relabelled(self, reported: Params, permutation: Array, variables: dict[str, "Variable"]) -> Params:
        """Reported draws [S, ...] in which component k is what component permutation[s, k] was."""
        return {
            name: reported[name] if axis is None else permute(reported[name], permutation, axis, components)
            for name, (_, axis, components) in variables.items()
        }

    def aligned(self, reported: Params) -> Params:
        """Relabelled draws [S, ...] with any symmetry that is left, such as a rotation of factors, taken out."""
        return reported

    @property
    def row_latents(self) -> list[str]:
        """The parameters that have a value for each row."""
        return []

    @property
    def owns_parameters(self) -> bool:
        """Whether the components have parameters of their own, as the values of a latent count don't."""
        return self.has_m_step or self.size >= self.n_components - 1

    @abstractmethod
    def folded(self, params: Params, permutation: Array) -> tuple[Params, Array]:
        """Draws [S, ...] relabelled by permutation [S, K], and moved into one copy of any other symmetry, in NumPy.

        With them comes the log of how many equal copies of each draw the posterior holds [S], or NaN if unknown.
        """

    def embed(self, fields: Params) -> Array:
        """Rows as points [N, any], free of units, for the start search."""
        return standardise(np.column_stack([field.reshape(len(field), -1) for field in fields.values()]).astype(float))

    def constrain(self, u: Tensor) -> tuple[Params, Tensor]:
        """The parameters at u [P], and the log prior density of u up to a constant."""
        used, log_density = 0, jnp.zeros(())

        def choose(_name: str, prior: Any, bijection: Any) -> Tensor:
            nonlocal used, log_density
            shape = bijection.inverse_shape(prior.shape())
            size = int(np.prod(shape))
            free = u[used : used + size].reshape(shape)
            value = bijection(free)
            used += size
            log_density += prior.log_prob(value).sum() + bijection.log_abs_det_jacobian(free, value).sum()
            return value

        return self.visit(choose), log_density

    def unconstrain(self, params: Params) -> Tensor:
        pieces = []

        def choose(name: str, _prior: Any, bijection: Any) -> Tensor:
            pieces.append(bijection.inv(params[name]).ravel())
            return params[name]

        self.visit(choose)
        return jnp.concatenate(pieces)

    def log_prior_constant(self) -> Tensor:
        """What `constrain` leaves out of the log prior density. Refuses a prior that has no finite integral."""
        total = jnp.zeros(())

        def choose(name: str, prior: Any, bijection: Any) -> Tensor:
            nonlocal total
            u = jnp.ones(bijection.inverse_shape(prior.shape()))
            value, base = bijection(u), unwrapped(prior)
            if not is_proper(prior):
                raise ModelError(f"The prior of {name!r} is improper, so there is no evidence. Give it a proper one.")
            if hasattr(base, "log_constant"):
                total += base.log_constant(value)
            if hasattr(bijection, "log_constant"):
                total += bijection.log_constant(u, base)
            return value

        self.visit(choose)
        return total

    def log_priors(self, params: Params) -> Params:
        """The log density of each parameter's prior, in the terms in which it is usually stated."""
        densities = {}

        def note(name: str, prior: Any, _bijection: Any) -> Tensor:
            value, base = params[name], unwrapped(prior)
            densities[name] = prior.log_prob(value).sum() - (
                base.log_jacobian(value) if hasattr(base, "log_jacobian") else 0
            )
            return value

        self.visit(note)
        return densities

    def site_sizes(self) -> dict[str, int]:
        """How many coordinates of u each parameter takes."""
        sizes = {}

        def choose(name: str, prior: Any, bijection: Any) -> Tensor:
            shape = bijection.inverse_shape(prior.shape())
            sizes[name] = int(np.prod(shape))
            return bijection(jnp.zeros(shape))

        with tracing:
            jax.eval_shape(lambda target: target.visit(choose), self)
        return sizes


class Resizable(Protocol):
    """What a target with an unknown K adds, for the Gibbs sampler's split-merge moves."""

    n_components: int
    per_component: tuple[str, ...]

    def coefficients(self, params: Params) -> Tree: ...
    def n_active(self, params: Params) -> Tensor: ...
    def log_partition_prior(self, counts: Tensor) -> Tensor: ...
    def with_slots(self, n_components: int) -> Self: ...
    def gather(self, params: Params, slots: Tensor) -> Params: ...
    def overwrite(self, params: Params, where: Tensor, source: Params, slot: Tensor) -> Params: ...
    def shared(self, params: Params) -> Params: ...
    def fresh(self, params: Params) -> Params: ...
    def propose(
        self, key: Tensor, params: Params, statistics: Tree, given: Params, last: Tensor, keep: Tensor
    ) -> tuple[Params, Tensor]: ...


def constrain(target: Target, u: Tensor) -> tuple[Params, Tensor]:
    """`Target.constrain` as one plain function, so that all its callers share a trace."""
    return target.constrain(u)


def pin(table: Tensor, label: Tensor | None) -> Tensor:
    """Rule out every component of the table [K, B] but a row's known one.

    A row stays free if it has no label, or if a random start gave it one that can't produce it.
    """
    if label is None:
        return table
    pinned = jnp.where(label == jnp.arange(len(table))[:, None], table, -jnp.inf)
    return jnp.where(pinned.max(0) == -jnp.inf, table, pinned)


class Variable(NamedTuple):
    """How to label one reported quantity. `components` lists those along its `axis`, if it has one."""

    dims: tuple[str, ...]
    axis: int | None = None
    components: tuple[int, ...] = ()


def log_labellings(target: Target) -> float:
    """The log of how many ways there are to label one clustering."""
    return sum(math.lgamma(len(group) + 1) for group in target.exchangeable)


def unwrapped(prior: Any) -> Any:
    while isinstance(prior, dist.ExpandedDistribution | dist.Independent):
        prior = prior.base_dist
    return prior


def is_proper(prior: Any) -> bool:
    return not isinstance(unwrapped(prior), dist.ImproperUniform | dist.MaskedDistribution)


def priors_at(target: Target, params: Params) -> tuple[dict[str, Any], Params]:
    """Each parameter's prior for one component, and the log density of all components' values.

    With `params` all NaN, so is any argument of a prior that depends on them.
    """
    priors, densities = {}, {}

    def note(name: str, prior: Any, _bijection: Any) -> Array:
        densities[name] = prior.log_prob(params[name]).sum()
        priors[name] = unwrapped(prior)
        return params[name]

    target.visit(note)
    return priors, densities
