"""The compiled steps of SVI: NumPyro's guides and optimiser, on the whitened posterior."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import lax
from numpyro.infer import SVI, autoguide, init_to_feasible

from bayesmix.backends.base import Frame
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import log_density, minibatch
from bayesmix.numerics import Array, Node, Params, Tree
from bayesmix.target.base import Target
from bayesmix.target.blocks import Blocks
from bayesmix.target.splitmix import fast_key

GUIDES = {
    "full-rank": autoguide.AutoMultivariateNormal,
    "low-rank": autoguide.AutoLowRankMultivariateNormal,
    "mean-field": autoguide.AutoDiagonalNormal,
}
ROUND = 100
_MOST_RANK = 20


class Anchor(NamedTuple):
    """The log-likelihood of all rows and its gradient [P], at the frame's centre."""

    value: Array
    gradient: Array


class Problem(Node):
    """`batch` is how many blocks a step reads on each device; None reads all."""

    traced = ("target", "blocks", "frame", "anchor")

    def __init__(
        self,
        target: Target,
        blocks: Blocks,
        frame: Frame,
        anchor: Anchor,
        guide: str,
        batch: int | None,
        particles: int,
    ) -> None:
        self.target, self.blocks, self.frame, self.anchor = target, blocks, frame, anchor
        self.guide, self.batch, self.particles = guide, batch, particles

    def log_posterior(self, key: Array, x: Array) -> Array:
        """An unbiased estimate for each of the points x [particles, P]."""
        u = self.frame.position(x)
        if self.batch is None:
            return jax.vmap(lambda u: log_density(self.target, u, self.blocks)[0])(u)
        batch = minibatch(key, self.blocks, self.batch)
        # A control variate: the batch's error at the centre, to first order, is known and is taken off.
        value, gradient = jax.value_and_grad(lambda u: log_density(self.target, u, batch, 0.0)[1])(self.frame.centre)
        error = value - self.anchor.value + (u - self.frame.centre) @ (gradient - self.anchor.gradient)
        return jax.vmap(lambda u: log_density(self.target, u, batch)[0])(u) - error

    def loss(self, key: Array, params: Params, _model: Any, guide: Any) -> Array:
        """The negative ELBO, differentiated along the sampling path alone (Roeder, Wu and Duvenaud 2017).

        That gradient has no noise where the guide equals the posterior, and whitening starts it close.
        """
        draw_key, batch_key = jax.random.split(key)
        x = posterior(guide, params).sample(draw_key, (self.particles,))
        log_ratios = self.log_posterior(batch_key, x) - posterior(guide, lax.stop_gradient(params)).log_prob(x)
        if self.batch is not None or self.guide != "full-rank":
            return -log_ratios.mean()
        # The ELBO cuts off skewed tails, as a small component's variance has. The importance-weighted bound
        # keeps them, so its gradient is followed (Tucker, Lawson, Gu and Maddison 2019). It needs exact ratios.
        surrogate = lax.stop_gradient(jax.nn.softmax(log_ratios) ** 2) @ log_ratios
        return lax.stop_gradient(surrogate - log_ratios.mean()) - surrogate

    def loss_with_mutable_state(self, *args: Any) -> dict[str, Any]:
        return {"loss": self.loss(*args), "mutable_state": None}

    def svi(self, step_size: Array) -> tuple[SVI, Any]:
        """NumPyro's SVI, and its state with the guide at a standard normal."""

        def whitened() -> None:
            numpyro.sample("x", dist.Normal(jnp.zeros(self.target.size), 1.0).to_event(1))

        rank = {"rank": min(_MOST_RANK, self.target.size)} if self.guide == "low-rank" else {}
        guide = GUIDES[self.guide](whitened, init_loc_fn=init_to_feasible, init_scale=1.0, **rank)
        svi = SVI(whitened, guide, numpyro.optim.Adam(step_size, b2=0.99), self)
        return svi, svi.init(jax.random.key(0))


def posterior(guide: Any, params: Params) -> dist.Distribution:
    distribution = guide.get_posterior(params)
    return distribution.to_event(len(distribution.batch_shape))


@partial(Compiled, light=True)
def initial_state(problem: Problem) -> Tree:
    return jax.tree.leaves(problem.svi(0.0)[1].optim_state)


def _resume(problem: Problem, leaves: Tree, step_size: Array, key: Array) -> tuple[SVI, Any]:
    svi, fresh = problem.svi(step_size)
    optimiser_state = jax.tree.unflatten(jax.tree.structure(fresh.optim_state), leaves)
    return svi, fresh._replace(optim_state=optimiser_state, rng_key=fast_key(key))


@Compiled
def take_steps(problem: Problem, leaves: Tree, step_size: Array, key: Array) -> tuple[Tree, Array]:
    """The optimiser's state after one round, and the ELBO at each step."""
    svi, state = _resume(problem, leaves, step_size, key)
    state, losses = lax.scan(lambda state, _: svi.stable_update(state), state, length=ROUND)
    return jax.tree.leaves(state.optim_state), -losses


@partial(Compiled, light=True)
def sample_guide(problem: Problem, leaves: Tree, key: Array, slots: Array) -> tuple[Array, Array]:
    """One draw of u for each of `slots`, and its log density under the guide up to a constant."""
    svi, state = _resume(problem, leaves, 0.0, key)
    guide = posterior(svi.guide, svi.get_params(state))
    x = guide.sample(state.rng_key, slots.shape)
    return problem.frame.position(x), guide.log_prob(x)
