"""A user's hierarchical NumPyro program as a Target.

z is summed out by running the program once for each of its values, under `vmap`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from bayesmix.data.rows import count_rows
from bayesmix.density.base import Chooser, Target, log_labellings
from bayesmix.density.bijections import bijection_to
from bayesmix.density.relabel import permute
from bayesmix.errors import ModelError
from bayesmix.models.numpyro import sites
from bayesmix.models.numpyro.sites import Site, in_plate
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.text import listing

_FACTORS = "<factors>"


class ProgramTarget(Target):
    traced = ("constants", "prior_rows")

    unit_free = False
    wraps_users_code = True

    fn: Callable[..., Any]
    assignment: str
    plate: str
    plate_dim: int
    options: tuple[tuple[str, Any], ...]  # scalar arguments
    row_counts: tuple[str, ...]  # arguments that give the number of rows
    constants: Params  # array arguments that are not one for each row
    prior_rows: Params  # all training rows if the prior reads them, and otherwise a few
    derived: tuple[str, ...]  # deterministic sites that are not one for each row
    scalar_z: bool  # a scalar z is faster, but some programs need it to be a vector
    fingerprint: str  # of what `fn` computes, so that compiled code is not reused once its globals have changed
    observed: tuple[tuple[str, str], ...] = ()  # each site that observes an argument as it is, and that argument
    axes: tuple[tuple[str, int], ...] = ()  # each parameter that has a component axis, and that axis
    factors: tuple[str, ...] = ()  # outside the plate
    n_passes = 1  # that it takes to draw new rows, where one site's distribution reads another's argument
    undrawable = ""  # why there can be no new rows

    def run(self, fields: Params, substitute: Callable[[Site], Any]) -> Any:
        """The program's trace on some rows, with `substitute` giving the values of sites."""
        n_rows = count_rows(fields)
        arguments = {**dict(self.options), **dict.fromkeys(self.row_counts, n_rows), **self.constants, **fields}
        program = handlers.substitute(self.fn, substitute_fn=lambda s: None if s["type"] == "plate" else substitute(s))
        with handlers.block():
            return handlers.trace(program).get_trace(**arguments)

    def given(self, params: Params, component: Tensor) -> Callable[[Site], Any]:
        """A `substitute` that sets the parameters, and z to `component`: one for all rows, or one for each."""

        def substitute(site: Site) -> Any:
            if site["name"] != self.assignment:
                return params.get(site["name"])
            z = sites.value_of(site, component)
            if jnp.ndim(z):
                return z.reshape(site["fn"].batch_shape)
            return z if self.scalar_z else jnp.full(site["fn"].batch_shape, z)

        return substitute

    def visit(self, choose: Chooser) -> Params:
        params, first_component = {}, self.given({}, jnp.zeros((), int))

        def substitute(site: Site) -> Any:
            if not sites.is_latent(site) or site["name"] == self.assignment:
                return first_component(site)
            params[site["name"]] = choose(site["name"], sites.prior_of(site), bijection_to(site["fn"].support))
            return params[site["name"]]

        trace = self.run(self.prior_rows, substitute)
        factors = [s for s in trace.values() if s.get("is_observed") and not in_plate(s, self.plate)]
        params[_FACTORS] = sum((sites.log_prob(site).sum() for site in factors), np.zeros(()))
        return params | {name: jnp.asarray(trace[name]["value"], float) for name in self.derived}

    def constrain(self, u: Tensor) -> tuple[Params, Tensor]:
        params, log_prior = super().constrain(u)
        return params, log_prior + params.pop(_FACTORS)

    def log_prior_constant(self) -> Tensor:
        if self.factors:
            raise ModelError(
                f"Factor {listing(self.factors)} is outside plate {self.plate!r}, so the prior has an unknown constant "
                "and there is no evidence. If it belongs to the likelihood, give each row its own term inside the "
                "plate."
            )
        return super().log_prior_constant()

    def folded(self, params: Params, permutation: Array) -> tuple[Params, Array]:
        everyone = tuple(range(self.n_components))
        relabelled = {name: permute(params[name], permutation, axis, everyone) for name, axis in self.axes}
        return params | relabelled, np.full(len(permutation), log_labellings(self))

    def features(self, fields: Params, gaps: bool) -> Tree:
        return fields

    def row_terms(self, trace: dict[str, Site]) -> Params:
        """The terms [B] of log p(z_n, y_n), by site."""

        def by_row(site: Site) -> Tensor:
            log_prob = jnp.moveaxis(sites.log_prob(site), self.plate_dim, 0)
            return log_prob.reshape(len(log_prob), -1).sum(1)

        return {name: by_row(s) for name, s in trace.items() if s["type"] == "sample" and in_plate(s, self.plate)}

    def log_joint(self, kernel: Params, features: Tree) -> Tensor:
        def of(component: Tensor) -> Tensor:
            return sum(self.row_terms(self.run(features, self.given(kernel, component))).values())

        return jax.vmap(of)(jnp.arange(self.n_components))

    def report(self, params: Params) -> Params:
        return params

    def draw_rows(self, key: Tensor, params: Params, fields: Params) -> tuple[Tensor, Params]:
        if self.undrawable:
            raise ModelError(f"New rows can't be drawn: {self.undrawable}")
        drawn_sites = [self.assignment, *dict(self.observed)]

        def substitute(site: Site) -> Any:
            if site["name"] not in drawn_sites:
                return params.get(site["name"])
            own_key, value = jax.random.fold_in(key, drawn_sites.index(site["name"])), site["value"]
            if value is None:
                return site["fn"].sample(own_key)
            shape = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(value))  # the data may be the wider
            return site["fn"].expand(shape[: len(shape) - site["fn"].event_dim]).sample(own_key)

        drawn = dict(fields)
        for _ in range(self.n_passes):  # each has the same keys, so it settles one more link of a chain
            trace = self.run(drawn, substitute)
            for site, argument in self.observed:
                value = trace[site]["value"].reshape(fields[argument].shape)
                drawn[argument] = value.astype(bool) if fields[argument].dtype == bool else value
        z = trace[self.assignment]
        return (z["value"].reshape(-1, 1) == sites.value_of(z, jnp.arange(self.n_components))).argmax(1), drawn
