"""A family describes one component. It never sees K, z or an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from bayesmix.data.column import Column
from bayesmix.data.domains import REAL, Domain
from bayesmix.data.instrument import Instrument
from bayesmix.data.scales import Scales
from bayesmix.density.rules import Rule
from bayesmix.errors import ModelError
from bayesmix.families.fixed import known, off_the_bounds, parameters_behind, read_fixed
from bayesmix.runtime.numerics import Array, Node, Params, Tensor, Tree, standardise
from bayesmix.text import listing


class Parameter(NamedTuple):
    """One parameter of a component, as `Family.parameters` declares it, in the data's units.

    Parameters
    ----------
    prior : Distribution or callable
        A NumPyro distribution, or a function from a dict of the earlier parameters to one.
    shape : tuple of int, optional
        By default there is one value for each column. `()` gives one for the component.
    shared : bool, default False
        All components have the same value.
    hyper : bool, default False
        It belongs to the prior: the likelihood doesn't use it, it is not reported, and AIC and BIC don't count it.
    centre, unit : float or array, default 0 and 1
        Its rough location and size, so that optimisers work free of units.
    bijection : Transform, optional
        A map from the real line, in place of the usual one for the prior's support.
    redundant : int, default 0
        Along how many of its dimensions the likelihood is constant. AIC and BIC don't count those.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> df = bm.Parameter(dist.Gamma(2.0, 0.1), shape=(), shared=True)
    >>> df.shared, df.hyper
    (True, False)
    """

    prior: Distribution | Callable[[Params], Distribution]
    shape: tuple[int, ...] | None = None
    shared: bool = False
    hyper: bool = False
    centre: Tensor = 0.0
    unit: Tensor = 1.0
    bijection: Any = None
    redundant: int = 0


class Cells(NamedTuple):
    """The training data of one family's columns."""

    y: Array  # [N, D], NaN for gaps
    weight: Array  # [N]
    columns: tuple[Column, ...]


@dataclass(frozen=True, repr=False)
class FamilySpec(Node, ABC):
    """What every family has before it meets data: options, priors that replace the defaults, and known values.

    priors: NumPyro distributions in the data's units, or dicts of them by column or term.
    fixed: values that are known and not estimated, named as in `fit.posterior`, such as `{"mu": 6.0}`.
    """

    priors: Mapping[str, Any] = field(default_factory=dict, kw_only=True, hash=False)
    fixed: Mapping[str, Any] = field(default_factory=dict, kw_only=True, hash=False)

    traced: ClassVar[tuple[str, ...]] = ("priors", "scales")
    domain: ClassVar[Domain] = REAL
    prior_names: ClassVar[tuple[str, ...]] = ()  # lets a wrong key fail before there is data
    fixed_names: ClassVar[tuple[str, ...]] = ()  # the same for `fixed`

    def __init_subclass__(cls) -> None:
        # Known values are arrays, whatever a subclass lists as traced.
        cls.traced = tuple(dict.fromkeys([*cls.traced, "fixed", "held"]))
        super().__init_subclass__()

    def __post_init__(self) -> None:
        priors = dict(self.priors or {})
        if self.prior_names:
            self.refuse_unknown_priors(self.prior_names)
        for name, prior in priors.items():
            by_name = isinstance(prior, Mapping) and len(prior) > 0
            if not all(isinstance(own, Distribution) for own in (prior.values() if by_name else [prior])):
                raise ModelError(
                    f"The prior for {name!r} must be a NumPyro distribution, or a dict of them, not {prior!r}."
                )
            if by_name and any(own.shape() for own in prior.values()):
                raise ModelError(
                    f"Priors for {name!r} by name must each be of one number. Give a column whose prior has a shape a "
                    "block of its own in Columns."
                )
            priors[name] = {str(label): own for label, own in prior.items()} if by_name else prior
        vars(self)["priors"] = jax.tree.map(lambda leaf: np.asarray(leaf, float), priors)
        vars(self)["fixed"] = read_fixed(self.fixed)
        unknown = [name for name in self.fixed if name not in self.fixed_names]
        if self.fixed_names and unknown:
            raise ModelError(
                f"{type(self).__name__} has no parameter {listing(unknown)} to fix. It has {listing(self.fixed_names)}."
            )
        if both := [name for name, value in self.fixed.items() if name in priors and not isinstance(value, dict)]:
            raise ModelError(f"{listing(both)} is both fixed and given a prior. Drop one of the two.")

    def refuse_unknown_priors(self, known: Collection[str]) -> None:
        unknown = [name for name in self.priors or {} if name not in known]
        if unknown:
            raise ModelError(
                f"{type(self).__name__} has no parameter {listing(unknown)}. It takes priors for {listing(known)}."
            )

    def _shown_options(self) -> list[str]:
        shown = [f.name for f in fields(self) if f.repr and f.name not in ("priors", "fixed")]
        return [
            f"{name}={getattr(self, name)!r}"
            for name in shown
            if name not in ("shrink", "errors") or getattr(self, name)
        ]

    def __repr__(self) -> str:
        options = self._shown_options()
        if self.fixed:
            options.append(f"fixed={self.fixed!r}")
        if self.priors:
            kinds = ", ".join(f"{name!r}: {type(prior).__name__}" for name, prior in self.priors.items())
            options.append(f"priors={{{kinds}}}")
        return f"{type(self).__name__}({', '.join(options)})"

    @property
    def layers(self) -> tuple["FamilySpec", ...]:
        """Any wrappers that say how values were recorded, from the outermost, and last the family of the values."""
        return (self,)

    @property
    def latent(self) -> "FamilySpec":
        return self.layers[-1]

    def around(self, latent: "FamilySpec") -> "FamilySpec":
        """Another family, recorded as this one is."""
        return latent

    def instrument(self, columns: Sequence[str]) -> Instrument:
        """How it says that these columns were recorded."""
        return Instrument()

    @property
    def all_priors(self) -> Mapping[str, Distribution]:
        """Those that the user gave, here or to a family inside it."""
        return self.priors

    @property
    def all_fixed(self) -> Mapping[str, Any]:
        """The same for known values."""
        return self.fixed

    def supports(self, y: Array) -> Array:
        """Which cells [N, D] the family can produce."""
        return self.domain.contains(y)

    @abstractmethod
    def bind(self, cells: Cells) -> "Family":
        """The family with its priors scaled to these cells."""


def require_flag(name: str, value: Any) -> None:
    """Refuse an option that is not True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ModelError(f"{name} must be True or False, not {value!r}.")


class Family(FamilySpec):
    """The base class of your own family. Write `parameters` and `distribution`; the rest buys speed or reach.

    Both methods are traced by JAX, so they use `jax.numpy`. `bayesmix.testing.check_family` checks the result.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions in place of those that `parameters` gives.
    fixed : dict, optional
        Known values, under the names that `report` gives.

    Attributes
    ----------
    scales : Scales
        Each training column's `mean`, `sd`, `low`, `high`, `middle`, `span` and `resolution`, for scaling the priors.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> class Exponential(bm.Family):
    ...     domain = bm.Gamma.domain
    ...     def parameters(self):
    ...         return {"mu": bm.Parameter(dist.HalfNormal(self.scales.high), unit=self.scales.mean)}
    ...     def distribution(self, params):
    ...         return dist.Exponential(1 / params["mu"])
    >>> waits = np.random.default_rng(0).exponential([1] * 300 + [50] * 100)
    >>> fit = bm.fit(bm.Mixture(2, Exponential()), waits, "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([ 1., 53.])
    """

    scales: Scales
    held: ClassVar[Params] = {}  # set by `fix`: the parameters whose values are known
    reaches_bounds: ClassVar[bool] = False  # a probability or a rate may be fixed at exactly 0 or 1
    joint: ClassVar[bool] = False  # columns depend on each other
    by_pattern: ClassVar[bool] = True  # if they do, gaps go through `restrict`
    takes_sparse: ClassVar[bool] = False
    given_total: ClassVar[bool] = False  # it describes how a row's total is split, and not the total
    normal: ClassVar[bool] = False  # its rows are Gaussian, so an outlier pulls hard
    light_tailed: ClassVar[bool] = False  # so it does here, since the tails fall off exponentially
    smooth: ClassVar[bool] = True  # no parameter is discrete, so gradients can explore the posterior
    seldom_reported: ClassVar[tuple[str, ...]] = ()  # parameters that are, like hyperparameters, only if given a prior
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # of reported values that aren't one for each column

    @abstractmethod
    def parameters(self) -> dict[str, Parameter]:
        """The parameters with their default priors, from the top of the hierarchy down."""

    @abstractmethod
    def distribution(self, params: Params) -> Distribution:
        """The distribution of one row [D]. It must broadcast over leading axes of the parameters."""

    def bind(self, cells: Cells) -> "Family":
        return self.replace(scales=Scales.of(cells.y, cells.weight))

    @property
    def n_columns(self) -> int:
        return len(self.scales.mean)

    @property
    def continuous(self) -> Tensor:
        """Whether it gives a cell a density, and not a probability: one answer, or one for each column."""
        return self.domain.continuous

    def prior(self, name: str) -> Any:
        """The prior in force: the user's, if one is given."""
        return self.priors[name] if name in self.priors else self.parameters()[name].prior

    def report(self, params: Params) -> Params:
        """One component's values as they appear in `fit.posterior`."""
        return {name: params[name] for name, parameter in self.parameters().items() if not parameter.hyper}

    def from_report(self, reported: Params) -> Params:
        """The inverse of `report`, for simulating at given values."""
        return reported

    def fix(self, reported: Params) -> Self:
        """The family with `held` set, from a value for everything that it reports: NaN where that is free."""
        held = known(parameters_behind(self, reported))
        return self.replace(held=jax.tree.map(off_the_bounds, held) if self.reaches_bounds else held)

    def coords(self, columns: tuple[Column, ...]) -> dict[str, list[Any]]:
        """The labels along each axis that `dims` names."""
        return {"feature": [column.name for column in columns]}

    def n_cells(self) -> float:
        """How many different rows the family can produce."""
        return np.inf

    def features(self, y: Array, gaps: bool) -> Tree:
        """What `log_density` reads of rows y [B, D], in NumPy, with rows on the last axis."""
        missing = np.isnan(y.T)
        observed = ~missing if gaps else None
        return np.where(missing, self.domain.stand_in, y.T), observed

    def coefficients(self, params: Params) -> Tree:
        """The parameters in the form that the density uses, computed once for all rows."""
        return params

    def restrict(self, coefficients: Tree, pattern: Tensor | None) -> Tree:
        """The kernel: the coefficients for rows that observe only the cells in `pattern` [D]."""
        return coefficients

    def log_density(self, kernel: Tree, features: Tree) -> Tensor:
        """The log density [B] of a block of rows. Columns are independent, so a gap integrates to 1."""
        y, observed = features
        cells = jax.vmap(self.distribution(kernel).log_prob, -1, -1)(y)
        return (cells if observed is None else jnp.where(observed, cells, 0.0)).sum(0)

    def sample(self, key: Tensor, params: Params, n_rows: int) -> Tensor:
        """New rows [n_rows, D]."""
        distribution = self.distribution(params)
        cells = distribution if distribution.event_shape else distribution.expand((self.n_columns,))
        return cells.sample(key, (n_rows,)).astype(float)

    def draw(self, key: Tensor, params: Params, y: Tensor) -> Tensor:
        """The row y [D] with its gaps drawn given its other cells."""
        return jnp.where(jnp.isnan(y), self.sample(key, params, 1)[0], y)

    def expect(self, params: Params, y: Tensor) -> Tensor:
        """The row y [D] with its gaps at their mean given its other cells."""
        try:
            mean = self.distribution(params).mean
        except NotImplementedError:  # NumPyro has no formula for it
            mean = self.sample(jax.random.key(0), params, 4096).mean(0)
        return jnp.where(jnp.isnan(y), mean, y)

    @property
    def conjugate(self) -> bool:
        """Whether `update` holds under the priors in force."""
        return False

    @property
    def has_m_step(self) -> bool:
        """Whether `update` at least climbs under a rule that takes modes, even if it can't draw."""
        return self.conjugate

    def update(self, params: Params, statistics: Tree, rule: Rule) -> Params:
        """New parameters. `statistics` is the log-likelihood's gradient with respect to `coefficients`."""
        raise TypeError(f"{type(self).__name__} has no closed-form update.")

    def spread(self, params: Params) -> Tensor | None:
        """The sd [D] of each continuous column given the others, by which a collapse is noticed."""
        if not self.domain.continuous:
            return None
        try:
            return jnp.sqrt(self.distribution(params).variance) * jnp.ones(self.n_columns)
        except RuntimeError:  # NumPyro has no formula for it
            return None

    def slant(self, params: Params) -> Array | None:
        """The size [...] of a skewed family's shape, in NumPy. Maximum likelihood can drive it to infinity."""
        return None

    def trait_weights(self, params: Params, y: Tensor) -> Tensor | None:
        """If its columns are independent given a trait, the probability [nodes, B] of each value for rows y [B, D]."""
        return None

    def refined(self) -> Self | None:
        """The same density by a finer quadrature, if it is made by one."""
        return None

    def rounding_error(self, params: Params) -> Tensor:
        """How far rounding may move a row's log density. Where that matters, the search turns to `exact`."""
        return jnp.zeros(())

    def normalised(self) -> Self:
        """The form that scores rows, where the one that assigns them reaches beyond the support."""
        return self

    def exact(self) -> Self:
        """A slower form of the same density that loses no digits."""
        return self

    def aligned(self, reported: Params) -> Params:
        """Of relabelled draws [S, components, ...], those with a further symmetry, taken out in NumPy."""
        return {}

    def folded(self, params: Params) -> tuple[Params, Array | float]:
        """`Target.folded` for a symmetry of its own, given the parameters [S, ...] that are not fixed."""
        return {}, 0.0

    def embed(self, y: Array) -> Array:
        """Rows as points free of units, for the start search."""
        return standardise(y)
