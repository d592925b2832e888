"""All that engines and summaries know about a back end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.density.blocks import FirstOrderCorrection
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

MAX_DEPTH = 12  # of a NUTS tree
RUN_LENGTH = 100  # the most transitions in one call
_MAX_NUMBERS_IN_RUN = 500_000

# From the fields and labels of B rows, and whether any may have gaps, to the responsibilities [S, K, B] and
# log-likelihoods [S, B].
BlockScorer = Callable[[Params, Array | None, bool], tuple[Array, Array]]


def run_length(target: Target) -> int:
    """The most draws that one call keeps."""
    return int(np.clip(_MAX_NUMBERS_IN_RUN // max(target.size, 1), 1, RUN_LENGTH))


class EmState(NamedTuple):
    u: Tensor
    following: Tensor  # one step on from u
    objective: Tensor
    log_likelihood: Tensor
    n_steady: Tensor  # iterations in a row that changed the objective by less than the tolerance
    iterations: Tensor

    @classmethod
    def at(cls, u: Tensor) -> "EmState":
        return cls(u, u, np.float64(-np.inf), np.float64(-np.inf), np.int64(0), np.int64(0))


class Preconditioner(NamedTuple):
    """Coordinates x in which the posterior is near standard normal.

        u = centre + scale (I + V' diag(stretch - 1) V) x

    `scale` is a matrix [P, P], or its diagonal [P]. The low-rank factor is optional: V is `directions` [R, P], whose
    rows are orthonormal, and `stretch` is [R].
    """

    centre: Array
    scale: Array
    directions: Array | None = None
    stretch: Array | None = None

    def stretched(self, x: Array, power: int = 1) -> Array:
        """x [..., P] times a power of the low-rank factor."""
        if self.directions is None or self.stretch is None:
            return x
        return x + (x @ self.directions.T * (self.stretch**power - 1)) @ self.directions

    def position(self, x: Array) -> Array:
        x = self.stretched(x)
        return self.centre + (x @ self.scale.T if self.scale.ndim == 2 else x * self.scale)

    def coordinates(self, u: Array) -> Array:
        offset = u - self.centre
        plain = np.linalg.solve(self.scale, offset.T).T if self.scale.ndim == 2 else offset / self.scale
        return self.stretched(plain, -1)

    def pull(self, gradient: Array) -> Array:
        """A gradient with respect to u as one with respect to x."""
        return self.stretched(gradient @ self.scale if self.scale.ndim == 2 else gradient * self.scale)

    @property
    def log_volume(self) -> float:
        own = np.linalg.slogdet(self.scale)[1] if self.scale.ndim == 2 else np.log(self.scale).sum()
        return own if self.stretch is None else own + np.log(self.stretch).sum()


class ChainState(NamedTuple):
    x: Tensor
    potential: Tensor
    gradient: Tensor  # of the potential
    averaging: Tree  # NumPyro's dual averaging of the log step size; frozen once warm-up ends


class Controls(NamedTuple):
    n_iterations: Tensor
    adapt: Tensor
    target_accept: Tensor
    depth: Tensor


class Trace(NamedTuple):
    """One entry for each iteration."""

    x: Tensor
    gradient: Tensor
    lp: Tensor
    energy: Tensor
    n_steps: Tensor
    acceptance_rate: Tensor
    diverging: Tensor


class Minibatch(NamedTuple):
    """About `n_rows` rows, in whole blocks that a raw key [2] picks at random, weighted up to all."""

    n_rows: int
    key: Array


class Step(NamedTuple):
    """One pass of a Gibbs sampler over the rows, as JAX functions of the chain's `state`, which is a tree of floats.

        before(key, target, state) -> state, and the parameters of `view(target)` at which the table is made
        assign(state, table [K, B], rows, uniform [B]) -> members [K, B], rows, and terms [..., B] to add up
        after(key, target, state, statistics, totals of the terms) -> state

    `members` takes the place of the responsibilities in the sufficient statistics. `rows` holds what each row
    carries through a round: its "number", "weight" and, if any has one, "label", and the names in `Round.carried`.
    """

    before: Callable[..., tuple[Tree, Params]]
    assign: Callable[..., tuple[Array, Params, Tree]]
    after: Callable[..., Tree]
    view: Callable[[Any], Any] = lambda target: target


@jax.tree_util.register_static
@dataclass(frozen=True)
class Round:
    """Steps, each with how many times in a row it is taken."""

    steps: tuple[tuple[Step, int], ...]
    carried: tuple[str, ...] = ()


class Density(Protocol):
    """A target with its rows, laid out as one back end wants them.

    The objective is log p(y | u) + prior_weight log p(u).
    """

    @property
    def target(self) -> Target: ...

    @property
    def n_slots(self) -> int:
        """Rows and padding, by which the cost of a pass is judged."""

    def value_and_gradient(self, u: Array, prior_weight: float) -> tuple[Array, Array, Array]:
        """The objective, the log-likelihood, and the objective's gradient [P]."""

    def gradients(self, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        """The log posterior [S] and its gradient [S, P] at each of u [S, P]. A batch has no correction."""

    def em_steps(self, state: EmState, prior_weight: float, until: int, tol: float) -> EmState:
        """Iterate until `until` iterations in all, or until the objective is steady twice in a row or is NaN."""

    def nuts(
        self, preconditioner: Preconditioner, state: ChainState, controls: Controls, momenta: Array, keys: Array
    ) -> tuple[ChainState, Trace]:
        """One transition for each of the momenta [n, P] and raw keys [n, 2], with a unit metric in x."""

    def gibbs(self, round: Round, state: tuple[Tree, Tree], key: Array, n_kept: int, thin: int) -> tuple[Tree, Tree]:
        """The first part of the state after every `thin` rounds [n_kept, ...], and the last state.

        The rows must have no gaps on which the kernel depends, and `n_kept` is at most `run_length(target)`.
        """

    def responsibilities(self, u: Array) -> tuple[Array, Array]:
        """[K, N], and each row's log-likelihood [N]."""

    def responsibilities_given(self, params: Params) -> Array:
        """[K, N]."""

    def log_likelihoods(self, params: Params) -> Array:
        """[S] for draws [S, ...]."""

    def statistics(self, u: Array) -> list[Tree]:
        """The coefficients at u, the log-likelihood, and its gradient with respect to them."""

    def pinned(self, label: Array, weight: Array) -> Self:
        """The same rows with other labels and weights [N]."""

    def corrected(self, correction: FirstOrderCorrection | None) -> Self:
        """With a first-order correction added to the log-likelihood."""


class LinkedDensity(Density, Protocol):
    """That of a target whose rows are `linked`. It reads all of them for any `Minibatch`."""

    def smoothed(self, params: Params, messages: Array, n_kept: int) -> tuple[Array, Array]:
        """Under draws [S, ...], the posterior probabilities of the first entries, and then each step's log-likelihood.

        That is [S, n_kept + 1, steps]. `messages` [S, 2, M] are the logs of what a unit's earlier and later steps say
        of the state, or 0. With the table come the messages for the steps that follow, and for those that precede.
        """


class Backend(Protocol):
    name: str
    compiles: bool  # so it pays to make the first call of each function early, and alone
    block_sizes: tuple[int, ...]  # numbers of rows that it likes to score at once

    def obstacle(self, rows: Rows, dry_run: Callable[[Rows], object]) -> tuple[str, bool]:
        """Why it can't do what `dry_run(rows)` does, if it can't, and whether going to XLA costs the user time."""

    def call(self, function: Callable[..., Tree], *args: Tree) -> Tree:
        """Any JAX function of arrays, with NumPy arrays as its results."""

    def each_draw(self, function: Callable[..., Tree], target: Target, draws: Tree, *shared: Tree) -> Tree:
        """`function(target, draw, *shared)` for draws [S, ...], stacked."""

    def density(
        self, target: Target, rows: Rows, like: Rows | None, placement: Placement, block_size: int | None
    ) -> Density:
        """The last three are as in `blocks.plan`."""

    def scorer(self, target: Target, kernels: Tree, permutation: Array) -> BlockScorer:
        """For kernels [S, ...]. Component k of draw s is raw component `permutation[s, k]`."""

    def map_chains(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """`map` for chains and starts."""
