"""One family over some columns and some components, composed with three pieces.

    predictor      what the family's parameters vary with        predictor.py
    observation    how its true values were recorded              observation/
    effects        the continuous latents that are summed out     effects.py

The pieces speak of one component, and the part adds the component axis.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from bayesmix.data.domains import LEVEL, REAL
from bayesmix.data.instrument import Instrument
from bayesmix.data.instrument.censoring import Bounds
from bayesmix.data.rows import GROUP
from bayesmix.density.base import Chooser
from bayesmix.density.bijections import Rescaled, Supports, base_constraint, bijection_to
from bayesmix.density.rules import COMPONENT_AXIS, Holding, Rule
from bayesmix.errors import ModelError
from bayesmix.families.base import Family, Parameter
from bayesmix.families.continuous.uniform import Uniform
from bayesmix.families.discrete.levels import Levels
from bayesmix.families.flat import Flat
from bayesmix.families.gaussian.loadings import n_unidentified
from bayesmix.families.gaussian.low_rank import LowRankGaussian
from bayesmix.families.regression.base import Linear
from bayesmix.families.regression.random_effects import RandomEffects
from bayesmix.models.mixture.effects.base import Effects
from bayesmix.models.mixture.observation import Observation, observation_of
from bayesmix.models.mixture.observation.exact import Truth
from bayesmix.models.mixture.predictor import ByFormula, Predictor
from bayesmix.runtime.numerics import Array, Node, Params, Tensor, Tree


class Part(Node):
    """`partial` says that some rows lie outside the family's support, for other components to explain."""

    traced = ("family",)
    known_width = False  # fixed values or known errors give the components a width, so that none can collapse
    all_held = False  # every parameter is fixed
    group: int | None = None  # the known group whose rows it describes, unless it is all of them
    of_weights: tuple[str, ...] = ("pi",)  # the names that the weights report

    def __init__(
        self,
        family: Family,
        prefix: str,
        columns: Sequence[int],
        components: tuple[int, ...],
        partial: bool,
        predictor: Predictor,
        observation: Observation,
        effects: Effects | None,
    ) -> None:
        self.family, self.prefix, self.components, self.partial = family, prefix, components, partial
        self.predictor, self.observation, self.effects = predictor, observation, effects
        run = range(columns[0], columns[-1] + 1)
        self.columns = run if list(run) == list(columns) else tuple(columns)

    @property
    def _source(self) -> Predictor | Effects:
        """The piece that gives the rows their density and draws their true values."""
        return self.effects or self.predictor

    @property
    def bounds(self) -> Bounds | None:
        """At which its cells are censored."""
        return self.instrument.bounds

    @property
    def instrument(self) -> Instrument:
        return self.observation.instrument

    @property
    def correlated(self) -> bool:
        """Whether its columns depend on each other within a component, by its family or by their errors."""
        return self.instrument.correlates(self.family.joint, len(self.columns))

    @property
    def by_pattern(self) -> bool:
        """Whether its kernel depends on which cells a row has."""
        return self.family.joint and self.family.by_pattern and self.observation.by_pattern

    @property
    def n_cells(self) -> float:
        """How many different rows it can produce."""
        bins = self.instrument.bins
        if bins and bins.edges and len(self.instrument.sources) == len(bins.sources):
            low, high = bins.limits
            return 1 + sum(low < edge < high for edge in bins.edges)
        return self.family.n_cells()

    @property
    def is_regression(self) -> bool:
        return isinstance(self.predictor, ByFormula)

    @property
    def formula(self) -> ByFormula:
        """The predictor of a regression."""
        return cast(ByFormula, self.predictor)

    @property
    def field(self) -> str:
        """Of a regression's design matrix."""
        return self.formula.field

    @property
    def design_fields(self) -> list[str]:
        """That, and those of any waves and random terms."""
        return [name for name in (self.field, self.formula.wave_field, self.effects and self.effects.field) if name]

    @property
    def linear(self) -> Linear:
        """The family of a regression."""
        return cast(Linear, self.family)

    @property
    def latents(self) -> Effects:
        """`effects`, of a part that has them."""
        return cast(Effects, self.effects)

    @property
    def random(self) -> RandomEffects:
        """The terms and covariance of its `effects`."""
        return cast(RandomEffects, self.linear.random)

    @property
    def by_quadrature(self) -> bool:
        """Whether it has effects that can't be integrated out exactly."""
        return self.effects is not None and self.effects.by_quadrature

    @property
    def estimated(self) -> bool:
        """Whether the data has anything to say about it."""
        return not (self.all_held or isinstance(self.family, Flat))

    @property
    def has_levels(self) -> bool:
        """Whether it reports the probability of each level of its columns."""
        return isinstance(self.family, Levels) and self.family.domain is LEVEL

    @property
    def has_trait(self) -> bool:
        return self.family.refined() is not None

    @property
    def n_nodes(self) -> int:
        """At how many values of its trait it works out each row."""
        return vars(self.family)["nodes"] if self.has_trait else 1

    @property
    def estimates_correlations(self) -> bool:
        """Whether each pair of its columns has a parameter of its own."""
        return self.family.joint and getattr(self.family, "correlated", True) and "cov" not in self.family.fixed

    @property
    def can_share_width(self) -> bool:
        """Whether its components have widths of their own that could be tied."""
        return self.family.normal and not getattr(self.family, "tied", False)

    @property
    def on_whole_line(self) -> bool:
        """Whether it has a density on both sides of any value, such as another component's atom."""
        return self.family.domain == REAL or isinstance(self.family, Uniform)

    @property
    def factors(self) -> tuple[int, int]:
        """How many latent factors it has, and how many of them the covariances of its columns can identify."""
        ranks = range(1, self.family.n_factors + 1) if isinstance(self.family, LowRankGaussian) else ()
        return len(ranks), sum(not n_unidentified(len(self.columns), rank) for rank in ranks)

    def uncut(self) -> "Part":
        """Without any truncation."""
        return self.replace(observation=observation_of(self.instrument._replace(windows=()), self.family))

    def members(self, fields: Params) -> Tensor | None:
        """Which rows [B] it describes, unless it is all."""
        return None if self.group is None else fields[GROUP][:, self.group] > 0

    def cells(self, y: Tensor) -> Tensor:
        return y if self.columns == range(y.shape[-1]) else y[..., np.array(self.columns)]

    def supported(self, y: Array) -> tuple[Array, Array | None]:
        """The part's cells, blanked in rows that it can't produce, and which rows those are."""
        y = self.cells(y)
        if not self.partial:
            return y, None
        outside: Any = ~(np.isnan(y) | self.family.supports(y)).all(1)
        return np.where(outside[:, None], np.nan, y), outside

    @property
    def continuous(self) -> Array:
        """Which of its columns have a density, and not a probability."""
        return np.broadcast_to(self.family.continuous, len(self.columns))

    def n_continuous(self, y: Array, fields: Params) -> Array:
        """How many of each row's cells y [B, D] it gives a density."""
        return self.observation.n_continuous(self.family, y, fields)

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
        """The inverse of `named`. Of reported values, those of the weights are left out."""
        names = [name for name in values if name.startswith(self.prefix) and name not in self.of_weights]
        return {name.removeprefix(self.prefix): values[name] for name in names}

    def of_component(self, reported: Params, k: int) -> Params:
        """One component's own values [S, ...], from relabelled draws."""
        return {name: values[:, self.components.index(k)] for name, values in self.own(reported).items()}

    def level_probabilities(self, reported: Params, place: int) -> Array:
        """[S, components, levels] of one column, if it `has_levels`."""
        return reported[f"{self.prefix}probs"][:, :, place, list(cast(Levels, self.family).slots[place])]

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
        return (self.family.conjugate and self.observation.exact) or self.all_held

    @property
    def has_m_step(self) -> bool:
        return (self.family.has_m_step and self.observation.keeps_m_step) or self.all_held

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
        reported = self.each(self.report_one, params)
        return self.named(
            reported | {name: _overlay(given, reported[name]) for name, given in self.family.fixed.items()}
        )

    def report_one(self, own: Params) -> Params:
        """One component's values, with any that are usually left out but were given a prior."""
        family, declared = self.family, self.family.parameters()
        chosen = [name for name in family.priors if declared[name].hyper or name.startswith(family.seldom_reported)]
        stems = [re.sub(r"_\d+$", "", name) for name in chosen]  # columns with each number of levels have their own
        named = {stem if stems.count(stem) == 1 else name: own[name] for stem, name in zip(stems, chosen, strict=True)}
        return family.report(own) | named

    def spread(self, params: Params) -> Tensor | None:
        """[components, columns]: widths over the error of rounding to the step at which the data was recorded."""
        sd = None if self.known_width else self.each(self.family.spread, params)
        return None if sd is None else sd * np.sqrt(12) / self.family.scales.resolution

    def features(self, y: Array, gaps: bool, fields: Params, n_rows: int) -> Tree:
        """`y` holds the part's cells of the measurements in `fields`, which belong to `n_rows` rows."""
        if self.effects:
            return self.effects.features(self, y, fields, n_rows)
        return self.predictor.features(self, y, gaps, fields)

    def coefficients(self, params: Params) -> Tree:
        """This, `restrict` and `log_density` are one component's steps toward the table. See `Family`."""
        return self._source.coefficients(self, params)

    def restrict(self, coefficients: Tree, pattern: Tensor | None) -> Tree:
        return self._source.restrict(self, coefficients, pattern)

    def log_density(self, kernel: Tree, features: Tree) -> Tensor:
        return self._source.log_density(self, kernel, features)

    def embed(self, fields: Params) -> Array:
        return self.predictor.embed(self, self.cells(fields["y"]), fields)

    def log_seen(self, kernel: Tree, features: Tree) -> Tensor:
        """Of a truncated part, the log probability [B] or [1] that one component's row is seen at all."""
        return self.predictor.log_seen(self, kernel, features)

    def log_inside(self, params: Params, fields: Params) -> Tensor:
        """The same for every component [components, N or 1], from the rows' fields."""
        return self.each(
            lambda one: self.observation.log_inside(
                self.family, self.predictor.distribution(self, one, fields), fields
            ),
            params,
        )

    def _truth(self, one: Params, fields: Params) -> Truth:
        return Truth(
            lambda: self.predictor.distribution(self, one, fields),
            lambda key: self._source.sample(self, key, one, fields),
            lambda key, y: self.predictor.complete(self, key, one, y, fields),
        )

    def sample(self, key: Tensor, params: Params, fields: Params) -> Tensor:
        """[components, N, columns], as they would be recorded, but not yet put in bins."""
        y = self.cells(fields["y"])
        return self.each(
            lambda one: self.observation.sample(self.family, key, self._truth(one, fields), y, fields), params
        )

    def complete(self, key: Tensor | None, params: Params, fields: Params) -> Tensor:
        """[components, N, columns]. Components share their noise, since each row keeps only one of them."""
        y = self.cells(fields["y"])
        return self.each(
            lambda one: self.observation.complete(self.family, key, self._truth(one, fields), y, fields), params
        )

    def residuals(self, params: Params, fields: Params) -> Tensor:
        """[components, N, columns], each with a mean of 0 under its component. NaN for a gap, and for levels."""
        y = self.cells(fields["y"])
        return self.each(
            lambda one: self.observation.residuals(self.family, self._truth(one, fields), y, fields), params
        )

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

    def widen(self, values: Tensor, n_components: int, fill: float) -> Tensor:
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


def _overlay(given: Tensor, values: Tensor) -> Tensor:
    return jnp.where(jnp.isnan(given), values, given)


def bounds(prior: Distribution) -> tuple[Any, Any]:
    support = base_constraint(prior.support)
    ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return (np.array(ends[0]), np.array(ends[1])) if isinstance(support, Supports) else ends


def _bijection(parameter: Parameter, prior: Distribution) -> Any:
    if parameter.bijection is not None:
        return Rescaled(parameter.bijection, parameter.centre, parameter.unit)
    support, bijection = base_constraint(prior.support), bijection_to(prior.support)
    entries = support.entries if isinstance(support, Supports) else [support]
    real, positive = (np.squeeze([own is kind for own in entries]) for kind in (constraints.real, constraints.positive))
    if not (real | positive).any():
        return bijection
    return Rescaled(bijection, parameter.centre * real, jnp.where(real | positive, parameter.unit, 1.0))
