"""A built-in mixture as a Target: log_joint = log pi_k + the sum of its parts' log densities."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.mixture.part import Part
from bayesmix.numerics import Array, Params, Tree
from bayesmix.target.base import Chooser, Target
from bayesmix.target.rules import Rule
from bayesmix.weights import Weights


class MixtureTarget(Target):
    traced = ("weights", "parts")

    def __init__(
        self, n_components: int, weights: Weights, parts: tuple[Part, ...], exchangeable: tuple[tuple[int, ...], ...]
    ) -> None:
        self.n_components, self.weights, self.parts, self.exchangeable = (n_components, weights, parts, exchangeable)
        hyper: set[str] = set()

        def note_hyperparameters(parts: tuple[Part, ...]) -> None:
            hyper.update(p.prefix + name for p in parts for name, v in p.family.parameters().items() if v.hyper)

        jax.eval_shape(note_hyperparameters, parts)
        sizes = self.site_sizes()
        self.size = sum(sizes.values())
        self.n_free = sum(size for name, size in sizes.items() if name not in hyper)

    def visit(self, choose: Chooser) -> Params:
        params = self.weights.visit(choose, self.n_components)
        for part in self.parts:
            params |= part.visit(choose)
        return params

    def features(self, fields: dict[str, Array], gaps: bool) -> Tree:
        def of(part: Part) -> Tree:
            y, outside = part.supported(fields["y"])
            return part.family.features(y, gaps or part.partial), outside

        return tuple(of(part) for part in self.parts)

    def patterns(self, fields: dict[str, Array]) -> Array | None:
        joint = sorted({column for part in self.parts if part.family.joint for column in part.columns})
        if not joint or not np.isnan(fields["y"]).any():
            return None
        observed = np.ones(fields["y"].shape, bool)
        observed[:, joint] = ~np.isnan(fields["y"][:, joint])
        return None if observed.all() else observed

    def coefficients(self, params: Params) -> Tree:
        return self.weights.log_pi(params), tuple(part.each(part.family.coefficients, params) for part in self.parts)

    def restrict(self, coefficients: Tree, pattern: Array | None) -> Tree:
        def of(part: Part, stacked: Tree) -> Tree:
            own = part.cells(pattern) if pattern is not None and part.family.joint else None
            return part.over_components(lambda one: part.family.restrict(one, own), stacked)

        log_pi, parts = coefficients
        return log_pi, tuple(map(of, self.parts, parts))

    def log_joint(self, kernel: Tree, features: Tree) -> Array:
        def of(part: Part, stacked: Tree, features: Tree) -> Array:
            cells, outside = features
            table = part.over_components(lambda one: part.family.log_density(one, cells), stacked)
            return part.widen(table if outside is None else jnp.where(outside, -jnp.inf, table), self.n_components, 0)

        log_pi, parts = kernel
        return sum(map(of, self.parts, parts, features), log_pi[:, None])

    @property
    def conjugate(self) -> bool:
        return all(part.family.conjugate for part in self.parts)

    @property
    def sparse(self) -> bool:
        return self.weights.sparse

    def update(self, params: Params, statistics: Tree, rule: Rule) -> Params:
        counts, parts = statistics
        updated = self.weights.update(counts, rule)
        for part, totals in zip(self.parts, parts, strict=True):
            updated |= part.update(params, totals, rule)
        return updated

    def report(self, params: Params) -> Params:
        reported = {"pi": jnp.exp(self.weights.log_pi(params))}
        for part in self.parts:
            reported |= part.named(part.each(part.family.report, params))
        return reported

    def draw_rows(self, key: Array, params: Params, fields: dict[str, Array]) -> tuple[Array, Params]:
        y = jnp.asarray(fields["y"])
        z_key, *keys = jax.random.split(key, 1 + len(self.parts))
        z = jax.random.categorical(z_key, self.weights.log_pi(params), shape=(len(y),))
        for part, part_key in zip(self.parts, keys, strict=True):
            options = part.sample(part_key, params, len(y))
            chosen = part.widen(options, self.n_components, jnp.nan)[z, jnp.arange(len(y))]
            own = jnp.isin(z, np.array(part.components))[:, None]
            y = y.at[:, np.array(part.columns)].set(jnp.where(own, chosen, part.cells(y)))
        return z, {"y": y}

    def complete(self, key: Array | None, params: Params, fields: dict[str, Array]) -> Array:
        y = jnp.asarray(fields["y"])
        filled = jnp.broadcast_to(y, (self.n_components, *y.shape))
        for number, part in enumerate(self.parts):
            own = np.ix_(part.components, range(len(y)), part.columns)
            filled = filled.at[own].set(
                part.complete(None if key is None else jax.random.fold_in(key, number), params, y)
            )
        return filled

    def spread(self, params: Params) -> Array:
        widths = [super().spread(params)]
        for part in self.parts:
            sd = part.each(part.family.spread, params)
            if sd is not None:
                widths.append(part.widen(sd * np.sqrt(12) / part.family.scales.resolution, self.n_components, jnp.inf))
        return jnp.concatenate(widths, 1)

    def rounding_error(self, params: Params) -> Array:
        return sum(part.each(part.family.rounding_error, params).max() for part in self.parts)

    def exact(self) -> Self:
        return self.replace(parts=tuple(part.replace(family=part.family.exact()) for part in self.parts))

    def embed(self, fields: dict[str, Array]) -> Array:
        distinct = {part.columns: part for part in self.parts if not part.partial}
        if not distinct:
            return super().embed(fields)
        return np.column_stack([part.family.embed(part.cells(fields["y"])) for part in distinct.values()])
