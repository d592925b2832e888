"""Class probabilities that depend on covariates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import lax
from scipy.linalg import helmert, solve_triangular

from bayesmix.data.formulas.formula import parse
from bayesmix.data.rows import GATE, Rows
from bayesmix.data.schema import Schema
from bayesmix.density.base import Chooser
from bayesmix.density.blocks import round_up
from bayesmix.errors import ModelError, require_between
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime.numerics import Array, Params, Tensor

_CHUNK = 256
_MAX_ROWS = 64 * _CHUNK  # that `pi` is averaged over, in every draw


@dataclass(frozen=True, repr=False)
class Gated(Weights):
    """Class probabilities that depend on covariates: P(z_n = k) = softmax_k(x_n @ gate_k).

    `gate` sums to zero over the components, so its prior treats them alike, and `pi` is the class
    probability averaged over the training rows.

    Parameters
    ----------
    formula : str
        The covariates, such as "~ age + C(sex)".
    scale : float, default 2
        The prior sd of a class's log odds along each orthonormal direction of the design. With R'R = X'X / N,
        R gate_k ~ Normal(0, scale) before it is centred, whatever the covariates' units.

    Examples
    --------
    >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
    >>> fit = bm.fit(bm.Mixture(2, weights=bm.Gated("~ body_mass_g")), birds, progress=False)
    >>> fit.posterior["gate"].dims
    ('chain', 'draw', 'component', 'gate_term')
    """

    formula: str
    scale: float = 2.0

    traced = ("scale", "root", "basis", "rows", "proportions")
    conjugate = False

    if TYPE_CHECKING:  # set by `bind`
        root: ClassVar[Array]
        basis: ClassVar[Array]
        rows: ClassVar[Array]
        proportions: ClassVar[Array]
        terms: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        parsed = parse(self.formula)
        if parsed.response is not None or parsed.has_offset or parsed.random:
            raise ModelError(
                f'Gated takes a formula with no response or offset and no random term, such as "~ age", '
                f"not {self.formula!r}."
            )
        require_between("scale", self.scale, 0, np.inf)
        vars(self)["scale"] = float(self.scale)

    def __repr__(self) -> str:
        return f"Gated({self.formula!r}" + (")" if self.scale == Gated.scale else f", scale={self.scale})")

    @property
    def formulas(self) -> dict[str, str]:
        return {GATE: self.formula}

    @property
    def default(self) -> Weights:
        return Gated(self.formula)

    @property
    def prior_rows(self) -> float:
        return 1.0

    def bind(self, schema: Schema, rows: Rows) -> Self:
        x, weight = rows.distinct.fields[GATE], rows.distinct.weight
        root = schema.designs[GATE].root(x, weight)
        basis = solve_triangular(root, np.eye(len(root)))
        representatives, proportions = _representatives(x[:, :-1], weight)
        terms = tuple(schema.designs[GATE].names)
        return self.replace(root=root, basis=basis, rows=representatives @ basis, proportions=proportions, terms=terms)

    def alike(self, n_components: int) -> list[Any]:
        return [None] * n_components

    def visit(self, choose: Chooser, n_components: int) -> Params:
        prior = dist.Normal(0.0, self.scale).expand((n_components - 1, len(self.basis)))
        return {"gate_contrasts": choose("gate_contrasts", prior, dist.transforms.IdentityTransform())}

    def coefficients(self, params: Params) -> Tensor:
        """[K, P] for the whitened design, from K - 1 orthonormal contrasts among the components."""
        return helmert(len(params["gate_contrasts"]) + 1).T @ params["gate_contrasts"]

    def features(self, fields: Params) -> Array:
        """The whitened design [P, B]."""
        return (fields[GATE][:, :-1] @ self.basis).T

    def log_table(self, coefficients: Tensor, features: Tensor) -> Tensor:
        return jax.nn.log_softmax(coefficients @ features, axis=0)

    def log_pi(self, params: Params) -> Tensor:
        effects = self.coefficients(params)

        def add(total: Any, chunk: tuple[Any, Tensor]) -> tuple[Any, None]:
            return total + jax.nn.softmax(effects @ chunk[0].T, axis=0) @ chunk[1], None

        return jnp.log(lax.scan(add, jnp.zeros(len(effects)), (self.rows, self.proportions))[0])

    def relabelled(self, params: Params, permutation: Array) -> Params:
        contrasts = helmert(permutation.shape[1])
        return {"gate_contrasts": contrasts @ contrasts.T[permutation] @ params["gate_contrasts"]}

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return super().dims | {"gate": ("component", "gate_term")}

    @property
    def coords(self) -> dict[str, list[Any]]:
        return {"gate_term": list(self.terms)}

    def report(self, params: Params) -> Params:
        return super().report(params) | {"gate": self.coefficients(params) @ self.basis.T}

    def from_report(self, reported: Params) -> Params:
        """Only differences between components matter, so `gate` may be coded against any of them."""
        return {"gate_contrasts": helmert(len(reported["gate"])) @ reported["gate"] @ self.root.T}

    def program(self, n_components: int, fields: Params) -> Tensor:
        params = self.visit(lambda name, prior, _: numpyro.sample(name, prior.to_event()), n_components)
        return self.probabilities(params, self.features(fields)).T


def _representatives(x: Array, weight: Array) -> tuple[Array, Array]:
    """The distinct rows [chunks, B, P] and their proportions of the weight; of very many, an evenly spaced sample."""
    x, kind = np.unique(x, axis=0, return_inverse=True)
    proportions = np.bincount(kind.ravel(), weight) / weight.sum()
    if len(x) > _MAX_ROWS:
        x = x[np.searchsorted(np.cumsum(proportions), (np.arange(_MAX_ROWS) + 0.5) / _MAX_ROWS)]
        proportions = np.full(_MAX_ROWS, 1 / _MAX_ROWS)
    size = round_up(-(-len(x) // _CHUNK)) * _CHUNK
    return np.resize(x, (size // _CHUNK, _CHUNK, x.shape[1])), np.pad(proportions, (0, size - len(x))).reshape(
        -1, _CHUNK
    )
