"""A built-in mixture as a Target: log_joint = log pi_k + the sum of its parts' log densities.

With groups, a row is a subject, and each part's log density is summed over the subject's measurements. A part
with random effects gives the density of the whole subject itself.
"""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.data.censoring import Bounds
from bayesmix.data.groups import GATE, PRESENT, by_subject, measurements
from bayesmix.density.base import Chooser, Target
from bayesmix.density.rules import Rule
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.random_effects import RandomEffectsPart
from bayesmix.models.mixture.regression import RegressionPart
from bayesmix.models.mixture.spaces import has_atoms, outweighed
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime.numerics import Array, Params, Tree


class MixtureTarget(Target):
    traced: ClassVar[tuple[str, ...]] = ("weights", "parts")
    format_1 = False  # the densities are those of a fit saved in that format; see `spaces.as_in_format_1`

    def __init__(
        self, n_components: int, weights: Weights, parts: tuple[Part, ...], exchangeable: tuple[tuple[int, ...], ...]
    ) -> None:
        self.n_components, self.weights, self.parts, self.exchangeable = (n_components, weights, parts, exchangeable)
        hyper: set[str] = set()
        redundant: dict[str, int] = {}

        def note_hyperparameters(parts: tuple[Part, ...]) -> None:
            hyper.update(p.prefix + name for p in parts for name, v in p.family.parameters().items() if v.hyper)
            for part in parts:
                for name, one in part.family.parameters().items():
                    redundant[part.prefix + name] = one.redundant * (1 if one.shared else len(part.components))

        jax.eval_shape(note_hyperparameters, parts)
        sizes = self.site_sizes()
        self.size = sum(sizes.values())
        self.n_free = sum(size - redundant.get(name, 0) for name, size in sizes.items() if name not in hyper)

    def visit(self, choose: Chooser) -> Params:
        params = self.weights.visit(choose, self.n_components)
        for part in self.parts:
            params |= part.visit(choose)
        return params

    def features(self, fields: dict[str, Array], gaps: bool) -> Tree:
        flat, ruled_out = measurements(fields), self.ruled_out(fields)

        def of(part: Part) -> Tree:
            y, outside = part.supported(flat["y"])
            if ruled_out is not None and outside is not None:
                outside = outside | np.resize(ruled_out[part.components[0]], len(y))
            if isinstance(part, RandomEffectsPart):
                n_rows = len(fields["y"])
                outside = None if outside is None else outside.reshape(-1, n_rows).any(0)
                return part.subject_features(y, flat, n_rows), outside, None
            counted = ~np.isnan(y).all(1).reshape(fields[PRESENT].T.shape) if PRESENT in fields else None
            return part.features(y, gaps or part.partial, flat), outside, counted

        return self.weights.features(fields), tuple(of(part) for part in self.parts)

    def ruled_out(self, fields: dict[str, Array]) -> Array | None:
        """[K, B]: where a component has no mass, since the row is an atom of a discrete one. None without atoms."""
        if self.format_1 or not has_atoms(self.parts):
            return None
        return outweighed(self.parts, measurements(fields), len(fields["y"]), self.n_components)

    def patterns(self, fields: dict[str, Array]) -> Array | None:
        joint = sorted({column for part in self.parts if part.family.joint for column in part.columns})
        if not joint or PRESENT in fields or not np.isnan(fields["y"]).any():
            return None
        observed = np.ones(fields["y"].shape, bool)
        observed[:, joint] = ~np.isnan(fields["y"][:, joint])
        return None if observed.all() else observed

    def coefficients(self, params: Params) -> Tree:
        return self.weights.coefficients(params), tuple(part.each(part.coefficients, params) for part in self.parts)

    def restrict(self, coefficients: Tree, pattern: Array | None) -> Tree:
        def of(part: Part, stacked: Tree) -> Tree:
            own = part.cells(pattern) if pattern is not None and part.family.joint else None
            return part.over_components(lambda one: part.restrict(one, own), stacked)

        weights, parts = coefficients
        return weights, tuple(map(of, self.parts, parts))

    def log_joint(self, kernel: Tree, features: Tree) -> Array:
        def of(part: Part, stacked: Tree, features: Tree) -> Array:
            cells, outside, counted = features
            table = part.over_components(lambda one: part.log_density(one, cells), stacked)
            if counted is not None:
                table = jnp.where(counted.ravel(), table, 0.0)
            if outside is not None:
                table = jnp.where(outside, -jnp.inf, table)
            if counted is not None:
                table = table.reshape(len(table), *counted.shape).sum(1)
            return part.widen(table, self.n_components, 0)

        (weights, parts), (gate, cells) = kernel, features
        return sum(map(of, self.parts, parts, cells), self.weights.log_table(weights, gate))

    @property
    def conjugate(self) -> bool:
        return self.weights.conjugate and all(part.conjugate for part in self.parts)

    @property
    def has_m_step(self) -> bool:
        return self.weights.conjugate and all(part.has_m_step for part in self.parts)

    @property
    def smooth(self) -> bool:
        return all(part.family.smooth for part in self.parts)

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
        reported = self.weights.report(params)
        for part in self.parts:
            reported |= part.report(params)
        return reported

    def draw_rows(self, key: Array, params: Params, fields: dict[str, Array]) -> tuple[Array, Params]:
        flat = measurements(fields)
        y = jnp.asarray(flat["y"])
        z_key, *keys = jax.random.split(key, 1 + len(self.parts))
        log_prior = self.weights.log_table(self.weights.coefficients(params), self.weights.features(fields))
        z = jax.random.categorical(z_key, log_prior.T, shape=(len(fields["y"]),))
        each_z = jnp.tile(z, len(y) // len(z))
        for part, part_key in zip(self.parts, keys, strict=True):
            options = part.sample(part_key, params, flat, len(y) // len(z))
            chosen = part.widen(options, self.n_components, jnp.nan)[each_z, jnp.arange(len(y))]
            own = jnp.isin(each_z, np.array(part.components))[:, None]
            y = y.at[:, np.array(part.columns)].set(jnp.where(own, chosen, part.cells(y)))
        if PRESENT in fields:
            y = jnp.where(fields[PRESENT][..., None], by_subject(y, fields), jnp.nan)
        return z, fields | {"y": y}

    def complete(self, key: Array | None, params: Params, fields: dict[str, Array]) -> Array:
        flat = measurements(fields)
        flat = flat | {"y": jnp.asarray(flat["y"])}
        filled = jnp.broadcast_to(flat["y"], (self.n_components, *flat["y"].shape))
        for number, part in enumerate(self.parts):
            own = np.ix_(part.components, range(len(flat["y"])), part.columns)
            filled = filled.at[own].set(
                part.complete(None if key is None else jax.random.fold_in(key, number), params, flat)
            )
        return by_subject(filled, fields, 1)

    def spread(self, params: Params) -> Array:
        widths = [super().spread(params)]
        for part in self.parts:
            if (own := part.spread(params)) is not None:
                widths.append(part.widen(own, self.n_components, jnp.inf))
        return jnp.concatenate(widths, 1)

    def rounding_error(self, params: Params) -> Array:
        return sum(part.each(part.family.rounding_error, params).max() for part in self.parts)

    def exact(self) -> Self:
        return self.replace(parts=tuple(part.replace(family=part.family.exact()) for part in self.parts))

    def aligned(self, reported: Params) -> Params:
        for part in self.parts:
            reported = reported | part.named(part.family.aligned(part.own(reported)))
        return reported

    def uncensored(self) -> Self:
        """The target whose rows are the latent values, as if no column had bounds."""
        return self.replace(parts=tuple(p.replace(bounds=Bounds(None, None)) if p.bounds else p for p in self.parts))

    def normalised(self) -> Self:
        """The form whose density integrates to one over new rows, however far they lie from the training data."""
        parts = tuple(part.replace(family=part.family.normalised()) for part in self.parts)
        return self if self.format_1 else self.replace(parts=parts)

    def embed(self, fields: dict[str, Array]) -> Array:
        """A subject is the mean of its measurements."""
        present = fields.get(PRESENT)
        real = fields if present is None else {name: field[present] for name, field in fields.items() if name != GATE}
        distinct = {part.columns: part for part in self.parts if not part.partial or isinstance(part, RegressionPart)}
        points = np.column_stack([part.embed(real) for part in distinct.values()] or [super().embed({"y": real["y"]})])
        if present is None:
            return points
        lengths = present.sum(1)
        return np.add.reduceat(points, np.cumsum(lengths) - lengths) / lengths[:, None]
