"""P(z = k | state m, covariates): the piece that Markov chains and nested classes are made of."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from scipy.linalg import helmert, solve_triangular

from bayesmix.data.formulas.design import Design
from bayesmix.data.formulas.formula import parse
from bayesmix.data.schema import COVARIATES, Schema
from bayesmix.density.base import Chooser
from bayesmix.density.bijections import LogSimplex
from bayesmix.density.rules import Rule
from bayesmix.errors import DataError, ModelError
from bayesmix.models.mixture.weights import LogOddsDirichlet
from bayesmix.runtime.numerics import Array, Node, Params, Tensor

CONSTANT = "~ 1"
_MAX_TYPICAL = 1024  # distinct rows of a design that an average is taken over, in every draw


def require_covariates(formula: Any, argument: str) -> str:
    """The formula, as `CONSTANT` if it reads no column."""
    parsed = parse(formula)
    if parsed.response is not None or parsed.has_offset or parsed.random:
        raise ModelError(
            f'{argument} takes a formula with no response, offset or random term, such as "~ age", not {formula!r}.'
        )
    return formula if parsed.columns else CONSTANT


class Typical(NamedTuple):
    """Rows that stand for all in an average: their features [any, R], and their shares [bins, R] in each bin."""

    features: Array | None
    shares: Array

    @classmethod
    def of(cls, features: Array | None, weight: Array, bins: Array) -> "Typical":
        """Every distinct row, or of very many an evenly spaced sample from each bin."""
        n_bins = bins.max() + 1
        if features is None:
            return cls(None, np.ones((n_bins, 1)))
        distinct, kind = np.unique(features, axis=1, return_inverse=True)
        shares = np.zeros((n_bins, distinct.shape[1]))
        np.add.at(shares, (bins, kind.ravel()), weight)
        shares += shares.sum(0) * ~shares.any(1, keepdims=True)  # a bin with no rows is like all
        shares /= shares.sum(1, keepdims=True)
        if distinct.shape[1] <= _MAX_TYPICAL:
            return cls(distinct, shares)
        size = _MAX_TYPICAL // n_bins
        chosen = [np.searchsorted(np.cumsum(own), (np.arange(size) + 0.5) / size) for own in shares]
        return cls(distinct[:, np.concatenate(chosen)], np.eye(n_bins).repeat(size, 1) / size)


class Probabilities(Node, ABC):
    """[M, K] for each row. `name` is that of its raw parameter, and `field` that of its design, if it has one."""

    name: str
    field: str | None
    labels: tuple[str, ...]  # of its cells or terms
    conjugate: bool

    @abstractmethod
    def visit(self, choose: Chooser, n_states: int, n_components: int) -> Params: ...

    @abstractmethod
    def coefficients(self, params: Params) -> Tensor: ...

    @abstractmethod
    def features(self, fields: Params) -> Array | None: ...

    @abstractmethod
    def at(self, coefficients: Tensor, features: Tensor | None) -> Tensor:
        """[M, K, B], or [M, K, 1] for all rows."""

    def mean(self, params: Params, typical: Typical) -> Tensor:
        """[bins, M, K]."""
        return jnp.moveaxis(self.at(self.coefficients(params), typical.features) @ typical.shares.T, -1, 0)

    @abstractmethod
    def details(self, params: Params) -> Tensor:
        """[M, K, labels]: the probabilities in each cell, or the coefficients of each term."""

    @abstractmethod
    def from_details(self, details: Tensor) -> Params: ...

    @abstractmethod
    def from_probabilities(self, probabilities: Tensor) -> Params:
        """The parameters that give every row these [M, K]."""

    @abstractmethod
    def relabelled(self, params: Params, states: Array, components: Array) -> Params:
        """Draws [S, ...] under permutations [S, M] and [S, K], in NumPy."""

    @abstractmethod
    def centres(self, params: Params) -> Array:
        """[S, M, K] in draws [S, ...], for a typical row, in NumPy."""

    def update(self, counts: Tensor, rule: Rule) -> Params:
        raise TypeError("Log odds have no closed-form update.")


class Cells(Probabilities):
    """Free probabilities for each combination of some categories, each with a Dirichlet prior."""

    traced = ("concentration", "designs")
    conjugate = True

    def __init__(
        self,
        name: str,
        concentration: float,
        field: str | None = None,
        designs: Array | None = None,
        labels: tuple[str, ...] = ("",),
    ) -> None:
        self.name, self.concentration, self.field, self.designs, self.labels = (
            name,
            concentration,
            field,
            designs,
            labels,
        )

    def visit(self, choose: Chooser, n_states: int, n_components: int) -> Params:
        prior = LogOddsDirichlet(jnp.full(n_components, self.concentration)).expand((len(self.labels), n_states))
        return {self.name: choose(self.name, prior, LogSimplex())}

    def coefficients(self, params: Params) -> Tensor:
        """Logs, so that the gradient is the expected counts."""
        return params[self.name]

    def features(self, fields: Params) -> Array | None:
        """[cells, B]. A row in no cell that was fitted, as a chain's first may be, has the mean of all."""
        if self.field is None or self.designs is None:
            return None
        inside = np.array([(fields[self.field] == design).all(1) for design in self.designs])
        return np.where(inside.any(0), inside, 1 / len(inside))

    def at(self, coefficients: Tensor, features: Tensor | None) -> Tensor:
        probabilities = jnp.moveaxis(jnp.exp(coefficients), 0, -1)
        return probabilities if features is None else probabilities @ features

    def details(self, params: Params) -> Tensor:
        return self.at(params[self.name], None)

    def from_details(self, details: Tensor) -> Params:
        return {self.name: jnp.log(jnp.moveaxis(details, -1, 0))}

    def from_probabilities(self, probabilities: Tensor) -> Params:
        return self.from_details(jnp.repeat(probabilities[..., None], len(self.labels), -1))

    def relabelled(self, params: Params, states: Array, components: Array) -> Params:
        by_state = np.take_along_axis(params[self.name], states[:, None, :, None], 2)
        return {self.name: np.take_along_axis(by_state, components[:, None, None], 3)}

    def centres(self, params: Params) -> Array:
        return np.exp(params[self.name]).mean(1)

    def update(self, counts: Tensor, rule: Rule) -> Params:
        logs = rule.log_gamma(rule.prior_weight * self.concentration + counts)
        return {self.name: logs - logsumexp(logs, -1, keepdims=True)}


class LogOdds(Probabilities):
    """softmax_k(x @ coef[m, k]), with the prior of `Gated`. With `common`, only the intercepts differ by state."""

    traced = ("scale", "root", "basis")
    conjugate = False

    def __init__(
        self, name: str, scale: float, field: str, design: Design, x: Array, weight: Array, common: bool
    ) -> None:
        # A wave that is only ever a chain's first has no transition into it, so terms may be spare.
        kept = _independent(x[:, :-1]) if not common else np.arange(x.shape[1] - 1)
        self.name, self.scale, self.field, self.common = name, scale, field, common
        self.root, self.labels = design.root(x, weight, kept), tuple(design.names[j] for j in kept)
        self.basis = np.eye(x.shape[1])[:, kept] @ solve_triangular(self.root, np.eye(len(kept)))

    @property
    def _slopes(self) -> str:
        return f"{self.name}_slopes"

    def visit(self, choose: Chooser, n_states: int, n_components: int) -> Params:
        shapes: dict[str, tuple[int, ...]] = {
            self.name: (n_states, n_components - 1, 1 if self.common else len(self.labels))
        }
        shapes |= {self._slopes: (1, n_components - 1, len(self.labels) - 1)} if self.common else {}
        identity = dist.transforms.IdentityTransform()
        return {
            name: choose(name, dist.Normal(0.0, self.scale).expand(shape), identity) for name, shape in shapes.items()
        }

    def coefficients(self, params: Params) -> Tensor:
        """[M, K, P] for the whitened design, from K - 1 orthonormal contrasts among the components."""
        contrasts = params[self.name]
        if self.common:
            contrasts = jnp.concatenate([contrasts, jnp.repeat(params[self._slopes], len(contrasts), 0)], -1)
        return helmert(contrasts.shape[1] + 1).T @ contrasts

    def features(self, fields: Params) -> Array:
        return (fields[str(self.field)] @ self.basis).T

    def at(self, coefficients: Tensor, features: Any) -> Tensor:
        return jax.nn.softmax(coefficients @ features, axis=1)

    def details(self, params: Params) -> Tensor:
        return self.coefficients(params) @ jnp.linalg.inv(self.root).T

    def from_details(self, details: Tensor) -> Params:
        contrasts = helmert(details.shape[1]) @ details @ self.root.T
        if not self.common:
            return {self.name: contrasts}
        return {self.name: contrasts[..., :1], self._slopes: contrasts[:1, :, 1:]}

    def from_probabilities(self, probabilities: Tensor) -> Params:
        return self.from_details(jnp.log(probabilities)[..., None] * (np.array(self.labels) == "Intercept"))

    def relabelled(self, params: Params, states: Array, components: Array) -> Params:
        contrasts = helmert(components.shape[1])
        turn = (contrasts @ contrasts.T[components])[:, None]
        turned = {self.name: turn @ np.take_along_axis(params[self.name], states[..., None, None], 1)}
        return turned | ({self._slopes: turn @ params[self._slopes]} if self.common else {})

    def centres(self, params: Params) -> Array:
        odds = np.exp(params[self.name][..., 0] @ helmert(params[self.name].shape[2] + 1))
        return odds / odds.sum(-1, keepdims=True)


def _independent(x: Array) -> Array:
    """The columns of x [N, P] that the earlier ones don't determine."""
    kept: list[int] = []
    root: Any = np.linalg.qr(x / (np.linalg.norm(x, axis=0) + 1e-300), mode="r")
    for column in range(x.shape[1]):
        kept += [column] * bool(np.linalg.matrix_rank(root[:, [*kept, column]], 1e-9) > len(kept))
    return np.array(kept)


def probabilities(
    name: str, field: str, schema: Schema, fields: Params, weight: Array, concentration: float, scale: float
) -> Probabilities:
    """For the rows that it applies to. A formula that gives each combination of categories its own is `Cells`."""
    if field not in schema.designs:
        return Cells(name, concentration)
    design, x = schema.designs[field], fields[field]
    read = [
        (place, column)
        for place, column in enumerate(schema.covariates)
        if column.name in parse(design.formula).columns
    ]
    distinct, first = np.unique(x, axis=0, return_index=True)
    if len(distinct) == 1:
        raise DataError(
            f"The covariates of {design.formula!r} are the same in all the rows that it applies to, so they can have "
            "no effect. Leave the formula out."
        )
    if all(column.levels for _, column in read) and np.linalg.matrix_rank(distinct) == len(distinct):
        codes = fields[COVARIATES][first][:, [place for place, _ in read]]
        order = np.lexsort(codes.T[::-1])
        levels = zip(*(column.decode(own) for (_, column), own in zip(read, codes[order].T, strict=True)), strict=True)
        labels = tuple(
            ", ".join(f"{column.name}={level}" for (_, column), level in zip(read, own, strict=True)) for own in levels
        )
        return Cells(name, concentration, field, distinct[order], labels)
    time = schema.links and schema.links.waves and schema.links.waves.name
    if time not in parse(design.formula).columns:
        design.root(x, weight)  # refuses terms that are spare through the user's own fault
    return LogOdds(name, scale, field, design, x, weight, common=False)
