"""Classes of units, each with its own sizes of the rows' classes: multilevel latent class analysis (Vermunt 2003)."""

import math
import zlib
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.linalg import helmert

from bayesmix.data.links import Links
from bayesmix.data.rows import GATE, Rows
from bayesmix.data.schema import Schema
from bayesmix.density.base import Chooser
from bayesmix.density.coupling import NEST, Coupling
from bayesmix.density.relabel import best_permutation
from bayesmix.density.rules import Rule
from bayesmix.errors import DataError, ModelError, require_between, require_count
from bayesmix.models.mixture.structures.probabilities import (
    CONSTANT,
    Cells,
    LogOdds,
    Probabilities,
    Typical,
    require_covariates,
)
from bayesmix.models.mixture.weights import UNIT_CLASS, Dirichlet, Weights
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.text import GROUPS, either

_MAX_CLASSES = 50
_JITTER = 0.1, 1.0  # the range of the sd of a start's log odds. Large units are all drawn to the nearest of wider ones
_MATCHING_ROUNDS = 3


@dataclass(frozen=True, repr=False)
class Nested(Weights):
    """Rows within units, such as pupils in schools. Each unit has a class w, and each of those its own class sizes.

        P(w = m) = unit_pi[m],    P(z_n = k | w = m) = pi_within[k, m]

    Parameters
    ----------
    unit : str
        The column that names each row's unit.
    n_classes : int
        How many classes of units there are. With K = 1 all units are alike, and there is one.
    formula : str, default "~ 1"
        Covariates of the row or of its unit, which shift the log odds of the row's class alike in all classes of units.
    concentration : float, default 1
        Of the Dirichlet prior on each column of `pi_within`.
    scale : float, default 2
        Of the prior on log odds, as in `Gated`, where there is a formula.

    Examples
    --------
    >>> rng, school = np.random.default_rng(0), np.arange(900) // 30
    >>> ahead = rng.random(900) < np.where(school < 20, 0.2, 0.8)
    >>> pupils = pd.DataFrame({"school": school, "score": rng.normal(4 * ahead)})
    >>> fit = bm.fit(bm.Mixture(2, weights=bm.Nested("school", 2)), pupils, "em", progress=False)
    >>> fit.assignments(units=True)["unit_class"].value_counts().tolist()
    [20, 10]
    """

    unit: str
    n_classes: int
    formula: str = CONSTANT
    _: KW_ONLY
    concentration: Any = 1.0
    scale: float = 2.0

    traced = ("concentration", "scale", "start", "step", "typical")
    conjugate = False
    linked = True
    prior_name = "Dirichlet"

    if TYPE_CHECKING:  # set by `bind`
        start: ClassVar[Probabilities]
        step: ClassVar[Probabilities]
        typical: ClassVar[Typical]

    def __post_init__(self) -> None:
        if not isinstance(self.unit, str):
            raise ModelError(f'unit must be the name of a column, as in Nested("school", 2), not {self.unit!r}.')
        require_count("n_classes", self.n_classes, most=_MAX_CLASSES)
        vars(self).update(n_classes=int(self.n_classes), formula=require_covariates(self.formula, "Nested"))
        for name in ("concentration", "scale"):
            require_between(name, getattr(self, name), 0, np.inf)
            vars(self)[name] = float(getattr(self, name))

    def __repr__(self) -> str:
        names = [name for name in ("formula", "concentration", "scale") if getattr(self, name) != getattr(Nested, name)]
        options = "".join(f", {name}={getattr(self, name)!r}" for name in names)
        return f"Nested({self.unit!r}, {self.n_classes}{options})"

    @property
    def formulas(self) -> dict[str, str]:
        return {} if self.formula == CONSTANT else {GATE: self.formula}

    @property
    def columns(self) -> list[str]:
        return [self.unit, *super().columns]

    @property
    def default(self) -> Weights:
        return Nested(self.unit, self.n_classes, self.formula)

    @property
    def has_m_step(self) -> bool:
        return self.step.conjugate

    @property
    def log_own_labellings(self) -> float:
        return math.lgamma(self.n_classes + 1)

    def links(self, table: pd.DataFrame, groups: str | None) -> Links:
        if groups is not None:
            raise ModelError(
                f"{either('Nested', '--nested')} takes rows that each have a class, and can't be used with {GROUPS} or "
                "random effects. Give each subject one row."
            )
        return Links(self.unit)

    def bind(self, schema: Schema, rows: Rows) -> Self:
        rows = rows.positive
        if (n_units := len(rows.units)) < self.n_classes:
            raise DataError(
                f"Column {self.unit!r} names {n_units} unit(s), fewer than their {self.n_classes} classes. For a few "
                f"known groups use {either('by=', '--by')}."
            )
        if self.n_classes > 1 and n_units == len(rows) and rows.weight.max() <= 1:
            raise DataError(
                f"Every unit in {self.unit!r} has one row, so classes of units can't be told from those of rows. Name "
                "the column of schools, and not of pupils."
            )
        step: Probabilities = Cells("within_odds", self.concentration)
        if self.formulas:
            if (design := schema.designs[GATE]).names[0] != "Intercept":
                raise ModelError(
                    f"Classes of units differ in the intercept, and {self.formula!r} has none. Put it back."
                )
            step = LogOdds("within_odds", self.scale, GATE, design, rows.fields[GATE], rows.weight, common=True)
        typical = Typical.of(step.features(rows.fields), rows.weight, np.zeros(len(rows), int))
        return self.replace(start=Cells("unit_odds", Dirichlet.concentration), step=step, typical=typical)

    def coupling(self, n_components: int) -> Coupling:
        return Coupling(NEST, n_components, self.n_classes)

    def alike(self, n_components: int) -> list[Any]:
        return [None] * n_components

    def visit(self, choose: Chooser, n_components: int) -> Params:
        return self.step.visit(choose, self.n_classes, n_components) | self.start.visit(choose, 1, self.n_classes)

    def seeded(self, u: Array, label: Array, n_components: int) -> Array:
        """Classes of units that start alike stay alike, so each gets the labels' shares and some noise of its own."""
        rng = np.random.default_rng(zlib.crc32(label.tobytes()))
        noise = np.exp(rng.uniform(*np.log(_JITTER))) * rng.normal(size=(self.n_classes, n_components))
        logs = np.log1p(np.bincount(label[label >= 0], minlength=n_components)) + noise
        leading = logs[:, :-1] - logs[:, -1:] if self.step.conjugate else logs @ helmert(n_components).T
        return np.r_[leading.ravel(), u[leading.size :]]

    def coefficients(self, params: Params) -> Tree:
        return self.start.coefficients(params), self.step.coefficients(params)

    def features(self, fields: Params) -> Tree:
        return self.step.features(fields)

    def link_table(self, coefficients: Tree, features: Tree) -> tuple[Tensor, Tensor]:
        return self.start.at(coefficients[0], None)[0], self.step.at(coefficients[1], features)

    def probabilities(self, params: Params, features: Tree) -> Tensor:
        start, step = self.link_table(self.coefficients(params), features)
        return (start[:, None] * step).sum(0)

    def update(self, params: Params, counts: Tree, rule: Rule) -> Params:
        return self.start.update(counts[0], rule) | self.step.update(counts[1], rule)

    def log_pi(self, params: Params) -> Tensor:
        return jnp.log(self.start.details(params)[0, :, 0] @ self.step.mean(params, self.typical)[0])

    def relabelled(self, params: Params, permutation: Array) -> Params:
        return self.step.relabelled(params, np.tile(np.arange(self.n_classes), (len(permutation), 1)), permutation)

    def matched(self, params: Params, permutation: Array, sort: bool) -> Params:
        """Classes of units go by their class sizes, in Hellinger's distance."""
        roots = np.sqrt(np.take_along_axis(self.step.centres(params), permutation[:, None], 2))
        reference, everyone = roots[0] if sort else roots.mean(0), (tuple(range(self.n_classes)),)
        for _ in range(_MATCHING_ROUNDS):
            order = best_permutation(np.nan_to_num(roots @ reference.T), everyone)
            reference = np.take_along_axis(roots, order[..., None], 1).mean(0)
        if sort:
            order = order[
                :, np.argsort(-np.take_along_axis(self.start.centres(params)[:, 0], order, 1).mean(0), kind="stable")
            ]
        start = self.start.relabelled(params, np.zeros((len(order), 1), int), order)
        return start | self.step.relabelled(params, order, np.sort(permutation))

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        gate = {"gate": ("component", "gate_term")} if self.formulas else {}
        return super().dims | {"pi_within": ("component", UNIT_CLASS), "unit_pi": (UNIT_CLASS,)} | gate

    @property
    def coords(self) -> dict[str, list[Any]]:
        return {UNIT_CLASS: list(range(self.n_classes))} | (
            {"gate_term": list(self.step.labels[1:])} if self.formulas else {}
        )

    def report(self, params: Params) -> Params:
        reported = {
            "pi_within": self.step.mean(params, self.typical)[0].T,
            "unit_pi": self.start.details(params)[0, :, 0],
        }
        return (
            super().report(params) | reported | ({"gate": self.step.details(params)[0, :, 1:]} if self.formulas else {})
        )

    def from_report(self, reported: Params) -> Params:
        """With a `gate`, `pi_within` is taken to be that of a row with the mean covariates."""
        sizes = reported.get("unit_pi", np.full(self.n_classes, 1 / self.n_classes))
        params = self.start.from_probabilities(sizes[None]) | self.step.from_probabilities(reported["pi_within"].T)
        if "gate" in reported:
            slopes = self.step.from_details(jnp.pad(reported["gate"], [(0, 0), (1, 0)])[None])
            params = slopes | {name: params[name] for name in (self.start.name, self.step.name)}
        return params
