"""A built-in mixture as a Target: log_joint = log pi_k + the sum of its parts' log densities.

With groups, a row is a subject, and each part's log density is summed over the subject's measurements. A part
with random effects gives the density of the whole subject itself. Weights that link the rows add entries of their own
to the table, in place of log pi. Truncation divides every row's entries by the mixture's chance of being seen.
"""

import weakref
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from bayesmix.backends.tracing import from_shapes
from bayesmix.data.groups import lengths, padded, totals
from bayesmix.data.links import GIVEN_Z
from bayesmix.data.rows import SUBJECT, count_rows, group_codes
from bayesmix.density.base import Chooser, Target, Variable, log_labellings
from bayesmix.density.coupling import Coupling
from bayesmix.density.relabel import match_draws, permute
from bayesmix.density.rules import Rule
from bayesmix.density.visits import sum_visits
from bayesmix.models.mixture.observation import Observation
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.spaces import Spaces
from bayesmix.models.mixture.structures.varying import matched_across
from bayesmix.models.mixture.weights import CONCENTRATION, NEXT, Marginal, Weights
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

_marginals: weakref.WeakKeyDictionary[Target, Any] = weakref.WeakKeyDictionary()  # kept, as their tapes then are


class Site(NamedTuple):
    """A parameter's stretch of u, in all components."""

    name: str
    size: int
    n_free: int  # of those, the directions along which the likelihood changes
    per_component: bool  # it has a component axis, and is not of the weights


@from_shapes
def _sites(target: "MixtureTarget") -> tuple[Site, ...]:
    """In the order of u, with held parameters last."""
    declared = {p.prefix + name: (one, p) for p in target.parts for name, one in p.family.parameters().items()}

    def site(name: str, size: int) -> Site:
        if name not in declared:
            return Site(name, size, size * (name not in target.weights.hyperparameters), False)
        one, part = declared[name]
        redundant = one.redundant * (1 if one.shared else len(part.components))
        return Site(name, size, 0 if one.hyper or not size else size - redundant, not one.shared)

    sizes = target.site_sizes()
    return tuple(site(name, sizes.get(name, 0)) for name in sizes | declared)


def _described(part: Part, fields: Params) -> Tensor:
    """Which measurements [N, 1] are the part's to describe."""
    if (members := part.members(fields)) is None:
        return np.ones((1, 1), bool)
    return (members[fields[SUBJECT]] if SUBJECT in fields else members)[:, None]


def _n_apart(parts: tuple[Part, ...]) -> int:
    """How many known groups there are if they share no parameter, and otherwise 1."""
    groups = {part.group for part in parts if part.estimated}
    return 1 if None in groups else max(len(groups), 1)


class MixtureTarget(Target):
    traced: ClassVar[tuple[str, ...]] = ("weights", "parts")
    spaces = Spaces()

    def __init__(
        self, n_components: int, weights: Weights, parts: tuple[Part, ...], exchangeable: tuple[tuple[int, ...], ...]
    ) -> None:
        self.n_components, self.weights, self.parts, self.exchangeable = (n_components, weights, parts, exchangeable)
        self.linked = self.coupled = weights.linked
        self.n_apart = _n_apart(parts)
        self.n_label_sets = self.n_apart + bool(weights.log_own_labellings)
        self.sites = _sites(self)
        self.per_component = tuple(site.name for site in self.sites if site.per_component)
        self.size, self.n_free = sum(site.size for site in self.sites), sum(site.n_free for site in self.sites)

    def visit(self, choose: Chooser) -> Params:
        params = self.weights.visit(choose, self.n_components)
        for part in self.parts:
            params |= part.visit(choose)
        return params

    def features(self, fields: Params, gaps: bool) -> Tree:
        flat, n_rows, ruled_out = padded(fields), count_rows(fields), self.ruled_out(fields)

        def of(part: Part) -> Tree:
            y, outside = part.supported(flat["y"])
            if ruled_out is not None and outside is not None:
                outside = outside | np.resize(ruled_out[part.components[0]], len(y))
            features = part.features(y, gaps or part.partial, flat, n_rows)
            if part.effects:  # it has added up each subject's measurements itself
                return (
                    features,
                    None if outside is None else outside.reshape(-1, n_rows).any(0),
                    None,
                    part.members(fields),
                )
            counted = ~np.isnan(part.cells(flat["y"])).all(1).reshape(-1, n_rows) if SUBJECT in fields else None
            return features, outside, counted, part.members(fields)

        return self.weights.features(fields), tuple(of(part) for part in self.parts)

    def ruled_out(self, fields: Params) -> Array | None:
        return self.spaces.ruled_out(self.parts, fields, self.n_components)

    def patterns(self, fields: Params) -> Array | None:
        joint = sorted({column for part in self.parts if part.by_pattern for column in part.columns})
        if not joint or SUBJECT in fields or not np.isnan(fields["y"]).any():
            return None
        observed = np.ones(fields["y"].shape, bool)
        observed[:, joint] = ~np.isnan(fields["y"][:, joint])
        return None if observed.all() else observed

    def coefficients(self, params: Params) -> Tree:
        return self.weights.coefficients(params), tuple(part.each(part.coefficients, params) for part in self.parts)

    def restrict(self, coefficients: Tree, pattern: Tensor | None) -> Tree:
        def of(part: Part, stacked: Tree) -> Tree:
            own = part.cells(pattern) if pattern is not None and part.by_pattern else None
            return part.over_components(lambda one: part.restrict(one, own), stacked)

        weights, parts = coefficients
        return weights, tuple(map(of, self.parts, parts))

    def log_joint(self, kernel: Tree, features: Tree) -> Tensor:
        def of(part: Part, stacked: Tree, features: Tree, of_being_seen: bool = False) -> Tensor:
            (cells, outside, counted, members), step = features, part.log_seen if of_being_seen else part.log_density
            table = part.over_components(lambda one: step(one, cells), stacked)
            if counted is not None:
                table = jnp.where(counted.ravel(), table, 0.0)
            if outside is not None and not of_being_seen:
                table = jnp.where(outside, -jnp.inf, table)
            if counted is not None:
                table = sum_visits(table.reshape(len(table), *counted.shape), 1)
            return part.widen(table if members is None else jnp.where(members, table, 0.0), self.n_components, 0)

        (weights, parts), (gate, cells) = kernel, features
        if not self.linked:
            log_prior, each = self.weights.log_table(weights, gate), zip(self.parts, parts, cells, strict=True)
            if log_seen := [of(*own, of_being_seen=True) for own in each if own[0].instrument.windows]:
                log_prior -= logsumexp(sum(log_seen, log_prior), 0)
            return sum(map(of, self.parts, parts, cells), log_prior)
        table: Tensor = sum(map(of, self.parts, parts, cells))
        links = (own.reshape(-1, own.shape[-1]) for own in self.weights.link_table(weights, gate))
        return jnp.concatenate([table, *(jnp.broadcast_to(own, (len(own), table.shape[1])) for own in links)])

    @property
    def coupling(self) -> Coupling:
        return self.weights.coupling(self.n_components)

    def marginal(self) -> Self:
        if self.linked and self not in _marginals:
            _marginals[self] = self.replace(weights=Marginal(self.weights), linked=False, coupled=False)
        return _marginals[self] if self.linked else self

    def seeded(self, u: Array, label: Array) -> Array:
        return self.weights.seeded(u, label, self.n_components)

    @property
    def conjugate(self) -> bool:
        return self.weights.conjugate and all(part.conjugate for part in self.parts)

    @property
    def has_m_step(self) -> bool:
        return self.weights.has_m_step and all(part.has_m_step for part in self.parts)

    @property
    def smooth(self) -> bool:
        return all(part.family.smooth for part in self.parts)

    @property
    def sparse(self) -> bool:
        return self.weights.sparse

    def update(self, params: Params, statistics: Tree, rule: Rule) -> Params:
        counts, parts = statistics
        updated = self.weights.update(params, counts, rule)
        for part, sums in zip(self.parts, parts, strict=True):
            updated |= part.update(params, sums, rule)
        return updated

    def report(self, params: Params) -> Params:
        reported = self.weights.report(params)
        for part in self.parts:
            reported |= part.report(params)
        if self.weights.learned:  # like any shared parameter, it stands in each component
            reported[self.concentration_name] = jnp.full(self.n_components, params[CONCENTRATION])
        return reported

    @property
    def concentration_name(self) -> str:
        """That of the weights' concentration in the posterior, where a family may have one too."""
        taken = any(
            not part.prefix and "concentration" in (*part.family.prior_names, *getattr(part.family, "noise_names", ()))
            for part in self.parts
        )
        return "pi_concentration" if taken else "concentration"

    def from_report(self, reported: Params) -> Params:
        """The parameters that would be reported as these."""
        params = self.weights.from_report(reported)
        if self.weights.learned:
            params[CONCENTRATION] = jnp.ravel(reported.get(self.concentration_name, np.ones(1)))[0]
        for part in self.parts:
            params |= part.adopt(part.own(reported))
        return params

    def draw_rows(self, key: Tensor, params: Params, fields: Params) -> tuple[Tensor, Params]:
        y = jnp.asarray(fields["y"])
        z_key, *keys = jax.random.split(key, 1 + len(self.parts))
        if (z := (fields := dict(fields)).pop(GIVEN_Z, None)) is None:
            log_prior = self.weights.log_table(self.weights.coefficients(params), self.weights.features(fields))
            log_prior = sum(self.log_inside(params, fields), log_prior)
            z = jax.random.categorical(z_key, log_prior.T, shape=(count_rows(fields),))
        each_z = z[fields[SUBJECT]] if SUBJECT in fields else z
        for part, part_key in zip(self.parts, keys, strict=True):
            options = part.sample(part_key, params, fields)
            chosen = part.widen(options, self.n_components, jnp.nan)[each_z, jnp.arange(len(y))]
            own = jnp.isin(each_z, np.array(part.components))[:, None] & _described(part, fields)
            y = y.at[:, np.array(part.columns)].set(jnp.where(own, chosen, part.cells(y)))
        drawn = fields | {"y": y}
        for part in {part.columns: part for part in self.parts if part.instrument.bins}.values():
            cells, bins = part.observation.binned(part.cells(y), fields)
            drawn |= bins | {"y": drawn["y"].at[:, np.array(part.columns)].set(cells)}
        return z, drawn

    def log_inside(self, params: Params, fields: Params) -> list[Tensor]:
        """For each truncated part, each component's log probability [K, rows or 1] that a row is seen."""

        def of(part: Part) -> Tensor:
            table = jnp.where(_described(part, fields).T, part.log_inside(params, fields), 0.0)
            if SUBJECT in fields:  # a subject has one value, which padding may repeat
                table = jnp.where(jnp.isnan(part.cells(fields["y"])).all(1), 0.0, table)
                table = jnp.zeros((len(table), count_rows(fields))).at[:, fields[SUBJECT]].min(table)
            return part.widen(table, self.n_components, 0.0)

        return [of(part) for part in self.parts if part.instrument.windows]

    def complete(self, key: Tensor | None, params: Params, fields: Params) -> Tensor:
        fields = fields | {"y": jnp.asarray(fields["y"])}
        filled = jnp.broadcast_to(fields["y"], (self.n_components, *fields["y"].shape))
        for number, part in enumerate(self.parts):
            own = np.ix_(part.components, range(len(fields["y"])), part.columns)
            cells = part.complete(None if key is None else jax.random.fold_in(key, number), params, fields)
            filled = filled.at[own].set(
                cells if part.group is None else jnp.where(_described(part, fields), cells, filled[own])
            )
        return filled

    def spread(self, params: Params) -> Tensor:
        widths = [super().spread(params)]
        for part in self.parts:
            if (own := part.spread(params)) is not None:
                widths.append(part.widen(own, self.n_components, jnp.inf))
        return jnp.concatenate(widths, 1)

    def rounding_error(self, params: Params) -> Tensor:
        return sum(part.each(part.family.rounding_error, params).max() for part in self.parts)

    def exact(self) -> Self:
        return self.replace(parts=tuple(part.replace(family=part.family.exact()) for part in self.parts))

    def aligned(self, reported: Params) -> Params:
        for part in self.parts:
            reported = reported | part.named(part.family.aligned(part.own(reported)))
        return reported

    def relabelled(self, reported: Params, permutation: Array, variables: dict[str, Variable]) -> Params:
        reported, everyone = super().relabelled(reported, permutation, variables), tuple(range(self.n_components))
        paired = {name: own.dims.index(NEXT) for name, own in variables.items() if NEXT in own.dims}
        return reported | {name: permute(reported[name], permutation, axis, everyone) for name, axis in paired.items()}

    def _permuted(self, part: Part, params: Params, permutation: Array) -> Params:
        """The part's own parameters that are not fixed."""
        return {
            name: permute(values, permutation, 0, part.components)
            if part.prefix + name in self.per_component
            else values
            for name, values in part.own(params).items()
            if name not in part.family.held
        }

    def folded(self, params: Params, permutation: Array) -> tuple[Params, Array]:
        params = params | self.weights.relabelled(params, permutation)
        params |= self.weights.matched(params, np.sort(permutation), sort=False)
        log_labels = self.n_apart * log_labellings(self) + self.weights.log_own_labellings
        log_copies = np.full(len(permutation), log_labels if self.weights.symmetric else np.nan)
        for part in self.parts:
            own = self._permuted(part, params, permutation)
            changed, log_own_copies = part.family.folded(own)
            params, log_copies = params | part.named(own | changed), log_copies + log_own_copies
        return params, log_copies

    def matched(self, params: Params, responsibilities: Array, fields: Params, weight: Array) -> Params:
        if self.n_apart == 1:
            permutation = match_draws(np.nan_to_num(responsibilities), weight, self.exchangeable, 0)
            return params | self.weights.matched(params, permutation, sort=True)
        orders = matched_across(
            responsibilities, weight, group_codes(fields), self.embed(fields), self.exchangeable, self.n_apart
        )
        params = params | self.weights.relabelled(params, orders)
        for part in self.parts:
            params |= {} if part.group is None else part.named(self._permuted(part, params, orders[part.group]))
        return params

    def latent(self) -> Self:
        return self.replace(parts=tuple(part.replace(observation=Observation()) for part in self.parts))

    def uncut(self) -> Self:
        return self.replace(parts=tuple(part.uncut() for part in self.parts))

    def normalised(self) -> Self:
        return self.replace(
            parts=tuple(part.replace(family=self.spaces.normalised(part.family)) for part in self.parts)
        )

    def embed(self, fields: Params) -> Array:
        """A subject is the mean of its measurements."""
        distinct = {part.columns: part for part in self.parts if not part.partial or part.is_regression}
        embedded = [part.embed(fields) for part in distinct.values()] or [super().embed({"y": fields["y"]})]
        points = np.column_stack(embedded)
        return totals(points, fields) / lengths(fields)[:, None] if SUBJECT in fields else points
