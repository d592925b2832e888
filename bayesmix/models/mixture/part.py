"""One family over some columns and some components: where the component axis is added."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from bayesmix.data.censoring import Bounds
from bayesmix.density.base import Chooser
from bayesmix.density.bijections import Rescaled, base_constraint, bijection_to
from bayesmix.density.rules import COMPONENT_AXIS, Holding, Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Family, Parameter
from bayesmix.runtime.numerics import Array, Node, Params, Tree


class Part(Node):
    """`partial` says that some rows lie outside the family's support, for other components to explain."""

    traced = ("family",)
    known_width = False  # fixed values decide the components' width, so that none can collapse
    bounds: Bounds | None = None  # at which its cells are censored
    all_held = False  # every parameter is fixed

    def __init__(
        self, family: Family, prefix: str, columns: Sequence[int], components: tuple[int, ...], partial: bool
    ) -> None:
        self.family, self.prefix, self.components, self.partial = family, prefix, components, partial
        run = range(columns[0], columns[-1] + 1)
        self.columns = run if list(run) == list(columns) else tuple(columns)

    def cells(self, y: Array) -> Array:
        return y if self.columns == range(y.shape[-1]) else y[..., np.array(self.columns)]

    def supported(self, y: Array) -> tuple[Array, Array | None]:
        """The part's cells, blanked in rows that it can't produce, and which rows those are."""
        y = self.cells(y)
        if not self.partial:
            return y, None
        outside = ~(np.isnan(y) | self.family.supports(y)).all(1)
        return np.where(outside[:, None], np.nan, y), outside

    @property
    def continuous(self) -> Array:
        """Which of its columns have a density, and not a probability."""
        return np.broadcast_to(self.family.continuous, len(self.columns))

    def n_continuous(self, y: Array, fields: Params) -> Array:
        """How many of each row's cells y [B, D] it gives a density."""
        return ~np.isnan(y) @ self.continuous.astype(float)

    def shape(self, parameter: Parameter) -> tuple[int, ...]:
        return (self.family.n_columns,) if parameter.shape is None else parameter.shape

    def prior(self, name: str, parameter: Parameter, earlier: Params) -> Distribution:
        prior = self.family.priors.get(name, parameter.prior)
        return prior if isinstance(prior, Distribution) else prior(earlier)

    def visit(self, choose: Chooser) -> Params:
        """A held parameter is never offered to `choose`, so no engine and no count of parameters sees it."""
        values: Params = {}
        for name, parameter in self.family.parameters().items():
            shape = self.shape(parameter) if parameter.shared else (len(self.components), *self.shape(parameter))
            if name in self.family.held:
                values[name] = jnp.broadcast_to(self.family.held[name], shape)
                continue
            prior = self.prior(name, parameter, values)
            prior = prior.expand(shape[: len(shape) - prior.event_dim])
            values[name] = choose(self.prefix + name, prior, _bijection(parameter, prior))
        return self.named(values)

    def named(self, values: Params) -> Params:
        return {self.prefix + name: value for name, value in values.items()}

    def own(self, values: Params) -> Params:
        """The inverse of `named`."""
        return {name.removeprefix(self.prefix): one for name, one in values.items() if name.startswith(self.prefix)}

    def each(self, method: Callable[..., Tree], params: Params, *per_component: Tree) -> Tree:
        """Call one of the family's methods for every component, stacking the results."""
        declared = self.family.parameters()
        own = {name: params[self.prefix + name] for name in declared}
        axes = {name: None if parameter.shared else 0 for name, parameter in declared.items()}
        in_axes = (axes, *[0] * len(per_component))
        return jax.vmap(method, in_axes, axis_name=COMPONENT_AXIS, axis_size=len(self.components))(own, *per_component)

    def over_components(self, method: Callable[[Tree], Tree], stacked: Tree) -> Tree:
        return jax.vmap(method, axis_name=COMPONENT_AXIS, axis_size=len(self.components))(stacked)

    @property
    def conjugate(self) -> bool:
        return self.family.conjugate or self.all_held

    @property
    def has_m_step(self) -> bool:
        return self.family.has_m_step or self.all_held

    def update(self, params: Params, statistics: Tree, rule: Rule) -> Params:
        values = self.each(lambda own, totals: self.update_one(own, totals, rule), params, statistics)
        return self._unstack_shared(values)

    def update_one(self, own: Params, statistics: Tree, rule: Any) -> Params:
        """One component's new parameters."""
        held = {name: own[name] for name in self.family.held}
        if self.all_held:
            return held
        rule = Holding(rule, held) if held else rule
        return self.family.update(own, statistics, rule) | held

    def report(self, params: Params) -> Params:
        """What the user sees. Fixed values are shown as they were given, free of rounding errors."""
        reported = self.each(self.family.report, params)
        return self.named(
            reported | {name: _overlay(given, reported[name]) for name, given in self.family.fixed.items()}
        )

    def spread(self, params: Params) -> Array | None:
        """[components, columns]: widths over the error of rounding to the step at which the data was recorded."""
        sd = None if self.known_width else self.each(self.family.spread, params)
        return None if sd is None else sd * np.sqrt(12) / self.family.scales.resolution

    def features(self, y: Array, gaps: bool, fields: Params) -> Tree:
        """`y` holds the part's own cells of the rows in `fields`."""
        return self.family.features(y, gaps)

    def coefficients(self, own: Params) -> Tree:
        """This, `restrict` and `log_density` are one component's steps toward the table. See `Family`."""
        return self.family.coefficients(own)

    def restrict(self, coefficients: Tree, pattern: Array | None) -> Tree:
        return self.family.restrict(coefficients, pattern)

    def log_density(self, kernel: Tree, features: Tree) -> Array:
        return self.family.log_density(kernel, features)

    def embed(self, fields: Params) -> Array:
        return self.family.embed(self.cells(fields["y"]))

    def sample(self, key: Array, params: Params, fields: Params, n_visits: int = 1) -> Array:
        """[components, B, columns]. The B rows are `n_visits` measurements of each subject, visit after visit."""
        return self.each(lambda own: self.family.sample(key, own, len(fields["y"])), params)

    def complete(self, key: Array | None, params: Params, fields: Params) -> Array:
        """[components, B, columns]. Components share their noise, since each row keeps only one of them."""
        cells, family = self.cells(fields["y"]), self.family
        if key is None:
            return self.each(lambda own: jax.vmap(family.expect, (None, 0))(own, cells), params)
        keys = jax.random.split(key, len(cells))
        return self.each(lambda own: jax.vmap(family.draw, (0, None, 0))(keys, own, cells), params)

    def residuals(self, params: Params, fields: Params) -> Array:
        """[components, B, columns], each with a mean of 0 under its component. NaN for a gap, and for levels."""
        y = fields["y"]
        return self.cells(y) - self.complete(None, params, fields | {"y": jnp.full(y.shape, jnp.nan)})

    def adopt(self, reported: Params) -> Params:
        """The parameters that would be reported as these, with the prior's own left at a placeholder."""
        size = len(self.components)
        fixed = {name: np.broadcast_to(value, (size, *value.shape)) for name, value in self.family.fixed.items()}
        for name in fixed.keys() & reported.keys():
            if not np.allclose(_overlay(fixed[name], reported[name]), reported[name]):
                raise ModelError(f"params gives {name!r} another value than its fixed one. Leave it out.")
        values = self.over_components(self.family.from_report, fixed | reported)
        values |= {name: jnp.broadcast_to(value, (size, *np.shape(value))) for name, value in self.family.held.items()}
        unused = jnp.ones(size)
        return self._unstack_shared({n: unused if p.hyper else values[n] for n, p in self.family.parameters().items()})

    def _unstack_shared(self, values: Params) -> Params:
        declared = self.family.parameters()
        return self.named({name: value[0] if declared[name].shared else value for name, value in values.items()})

    def widen(self, values: Array, n_components: int, fill: float) -> Array:
        """From the part's components to all of them, along the first axis."""
        if len(self.components) == n_components:
            return values
        own = dict(zip(self.components, values, strict=True))
        return jnp.stack([own.get(k, jnp.full(values.shape[1:], fill)) for k in range(n_components)])

    def check_priors(self) -> None:
        """Refuse a user's prior that has the wrong name, shape or support."""
        declared = self.family.parameters() if self.family.priors else {}
        self.family.refuse_unknown_priors(declared)
        for name, prior in self.family.priors.items():
            shape, default = self.shape(declared[name]), declared[name].prior
            fits = len(prior.shape()) <= len(shape) and all(
                size in (1, wanted) for size, wanted in zip(prior.shape()[::-1], shape[::-1], strict=False)
            )
            if not fits:
                raise ModelError(
                    f"The prior for {name!r} has shape {prior.shape()}, and one component's {name!r} has shape "
                    f"{shape}. All components of a family share a prior; pass a list of families for one each."
                )
            if isinstance(default, Distribution):
                (low, high), (least, most) = bounds(prior), bounds(default)
                if prior.is_discrete or np.any(low < least) or np.any(high > most):
                    raise ModelError(
                        f"{type(prior).__name__} can't be the prior for {name!r}, which is continuous and lies "
                        f"between {np.min(least):g} and {np.max(most):g}. Choose one with that support."
                    )


def _overlay(given: Array, values: Array) -> Array:
    return jnp.where(jnp.isnan(given), values, given)


def bounds(prior: Distribution) -> tuple[Any, Any]:
    support = base_constraint(prior.support)
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def _bijection(parameter: Parameter, prior: Distribution) -> Any:
    if parameter.bijection is not None:
        return Rescaled(parameter.bijection, parameter.centre, parameter.unit)
    support, bijection = base_constraint(prior.support), bijection_to(prior.support)
    if support is constraints.real:
        return Rescaled(bijection, parameter.centre, parameter.unit)
    return Rescaled(bijection, 0.0, parameter.unit) if support is constraints.positive else bijection
