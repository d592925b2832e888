"""A user's hierarchical NumPyro program as a Target.

z is summed out by running the program once for each value k, under `vmap`, with k in place of z.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers

from bayesmix.numerics import Array, Params, Tree
from bayesmix.target.base import Chooser, Target
from bayesmix.target.bijections import bijection_to

_FACTORS = "<factors>"


def site_log_prob(site: dict[str, Any]) -> Array:
    log_prob = site["fn"].log_prob(site["value"])
    return log_prob if site["scale"] is None else site["scale"] * log_prob


def in_plate(site: dict[str, Any], plate: str) -> bool:
    return any(frame.name == plate for frame in site.get("cond_indep_stack", ()))


class ProgramTarget(Target):
    traced = ("constants", "prior_rows")

    unit_free = False

    fn: Callable[..., Any]
    assignment: str
    plate: str
    plate_dim: int
    options: tuple[tuple[str, Any], ...]  # scalar arguments
    row_counts: tuple[str, ...]  # arguments that give the number of rows
    constants: dict[str, Array]  # array arguments that are not one for each row
    prior_rows: dict[str, Array]  # all training rows if the prior reads them, and otherwise a few
    derived: tuple[str, ...]  # deterministic sites that depend on parameters alone
    observed: tuple[tuple[str, str], ...]  # each observed site, with the argument that feeds it
    scalar_z: bool  # a scalar k is faster, but some programs need z to be a vector

    def run(self, fields: dict[str, Array], substitute: Callable[[dict[str, Any]], Any]) -> Any:
        """The program's trace on some rows, with `substitute` giving the values of sites."""
        n_rows = len(next(iter(fields.values())))
        arguments = {**dict(self.options), **dict.fromkeys(self.row_counts, n_rows), **self.constants, **fields}
        program = handlers.substitute(self.fn, substitute_fn=lambda s: None if s["type"] == "plate" else substitute(s))
        with handlers.block():
            return handlers.trace(program).get_trace(**arguments)

    def given(self, params: Params, z: Array) -> Callable[[dict[str, Any]], Any]:
        """`z` is one component for all rows, or one for each row."""

        def substitute(site: dict[str, Any]) -> Any:
            if site["name"] != self.assignment:
                return params.get(site["name"])
            if jnp.ndim(z):
                return z.reshape(site["fn"].batch_shape)
            return z if self.scalar_z else jnp.full(site["fn"].batch_shape, z)

        return substitute

    def visit(self, choose: Chooser) -> Params:
        params, first_component = {}, self.given({}, jnp.zeros((), int))

        def substitute(site: dict[str, Any]) -> Any:
            if site["type"] != "sample" or site["is_observed"] or site["name"] == self.assignment:
                return first_component(site)
            params[site["name"]] = choose(site["name"], site["fn"], bijection_to(site["fn"].support))
            return params[site["name"]]

        trace = self.run(self.prior_rows, substitute)
        factors = [s for s in trace.values() if s.get("is_observed") and not in_plate(s, self.plate)]
        params[_FACTORS] = sum((site_log_prob(site).sum() for site in factors), jnp.zeros(()))
        return params | {name: jnp.asarray(trace[name]["value"], float) for name in self.derived}

    def constrain(self, u: Array) -> tuple[Params, Array]:
        params, log_prior = super().constrain(u)
        return params, log_prior + params.pop(_FACTORS)

    def features(self, fields: dict[str, Array], gaps: bool) -> Tree:
        return fields

    def row_terms(self, trace: dict[str, Any]) -> Array:
        """log p(z_n, y_n) for each row [B]."""

        def by_row(site: dict[str, Any]) -> Array:
            log_prob = jnp.moveaxis(site_log_prob(site), self.plate_dim, 0)
            return log_prob.reshape(len(log_prob), -1).sum(1)

        return sum(by_row(s) for s in trace.values() if s["type"] == "sample" and in_plate(s, self.plate))

    def log_joint(self, kernel: Params, features: Tree) -> Array:
        return jax.vmap(lambda k: self.row_terms(self.run(features, self.given(kernel, k))))(
            jnp.arange(self.n_components)
        )

    def report(self, params: Params) -> Params:
        return params

    def draw_rows(self, key: Array, params: Params, fields: dict[str, Array]) -> tuple[Array, Params]:
        fed = dict(self.observed)

        def substitute(site: dict[str, Any]) -> Any:
            if site["name"] in fed:
                return site["fn"].sample(jax.random.fold_in(key, 1 + list(fed).index(site["name"])))
            if site["name"] == self.assignment:
                return site["fn"].sample(jax.random.fold_in(key, 0))
            return params.get(site["name"])

        trace = self.run(fields, substitute)
        drawn = {argument: trace[site]["value"].reshape(fields[argument].shape) for site, argument in self.observed}
        return trace[self.assignment]["value"].ravel(), fields | drawn
