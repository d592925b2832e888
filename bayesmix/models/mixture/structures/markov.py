"""A class for each row, in a Markov chain over time: latent transition analysis, and hidden Markov models."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from bayesmix.data.formulas.formula import parse
from bayesmix.data.links import INITIAL, TRANSITION, WAVE, LinkedRows, Links
from bayesmix.data.rows import Rows, take_rows
from bayesmix.data.schema import Schema
from bayesmix.data.waves import NUMBER_THE_WAVES, Waves
from bayesmix.density.base import Chooser
from bayesmix.density.coupling import CHAIN, Coupling
from bayesmix.density.rules import Rule
from bayesmix.errors import DataError, ModelError, require_between
from bayesmix.models.mixture.structures.probabilities import (
    CONSTANT,
    Probabilities,
    Typical,
    probabilities,
    require_covariates,
)
from bayesmix.models.mixture.weights import NEXT, Weights
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.text import GROUPS, either

_MAX_WAVES_APART = 32  # in the average that is `pi`. A longer chain goes by its mean transitions
_MAX_STEPS_FOR_A_ROW = 10  # beyond which times are taken to be irregular, and not waves of which most are skipped


@dataclass(frozen=True, repr=False)
class Markov(Weights):
    """A class for each row, which depends on the class one wave earlier.

        P(z_1 = k) = initial[k],    P(z_t = k | z_{t-1} = j) = transition[j, k]

    With `groups=`, each subject has a chain of its own, from the panel's first wave. Without, the table is one series.
    Rows may come in any order, and a wave that has no row is summed out.

    Parameters
    ----------
    time : str
        The column of times: numbers, dates or an ordered category. A step is the longest that meets every time. If a
        formula has `C(time)`, each time that occurs is a wave.
    transitions : str, default "~ 1"
        What they vary with, on the row that is moved to: "~ C(wave)" for a matrix for each wave, or "~ age + treated".
    initial : str, default "~ 1"
        What the first class varies with, on the subject's first row.
    concentration : float, default 1
        Of the Dirichlet prior on each row of free probabilities.
    scale : float, default 2
        Of the prior on log odds, as in `Gated`.

    Examples
    --------
    >>> geyser = bm.datasets.faithful().assign(eruption=range(272))
    >>> fit = bm.fit(bm.Mixture(2, weights=bm.Markov("eruption")), geyser, "em", progress=False)
    >>> fit.transitions()["mean"].round(1).tolist()  # a short eruption is followed by a long one
    [0.5, 0.5, 0.9, 0.1]
    """

    time: str
    transitions: str = CONSTANT
    initial: str = CONSTANT
    _: KW_ONLY
    concentration: Any = 1.0
    scale: float = 2.0

    traced = ("concentration", "scale", "start", "step", "starts", "moves", "overall", "sizes")
    conjugate = False
    linked = True
    prior_name = "Dirichlet"

    if TYPE_CHECKING:  # set by `bind`
        start: ClassVar[Probabilities]
        step: ClassVar[Probabilities]
        starts: ClassVar[Typical]
        moves: ClassVar[Typical]  # into each wave, or into all
        overall: ClassVar[Array]  # each bin's share of the moves
        sizes: ClassVar[Array]  # each wave's share of the rows
        n_waves: ClassVar[int]

    def __post_init__(self) -> None:
        if not isinstance(self.time, str):
            raise ModelError(f'time must be the name of a column, as in Markov("wave"), not {self.time!r}.')
        for name in ("transitions", "initial"):
            vars(self)[name] = require_covariates(getattr(self, name), f"Markov's {name}")
        for name in ("concentration", "scale"):
            require_between(name, getattr(self, name), 0, np.inf)
            vars(self)[name] = float(getattr(self, name))

    def __repr__(self) -> str:
        names = [
            name
            for name in ("transitions", "initial", "concentration", "scale")
            if getattr(self, name) != getattr(Markov, name)
        ]
        options = "".join(f", {name}={getattr(self, name)!r}" for name in names)
        return f"Markov({self.time!r}{options})"

    @property
    def formulas(self) -> dict[str, str]:
        return {name: own for name, own in ((INITIAL, self.initial), (TRANSITION, self.transitions)) if own != CONSTANT}

    @property
    def columns(self) -> list[str]:
        return [self.time, *super().columns]

    @property
    def default(self) -> Weights:
        return Markov(self.time, self.transitions, self.initial)

    @property
    def has_m_step(self) -> bool:
        return self.start.conjugate and self.step.conjugate

    def links(self, table: pd.DataFrame, groups: str | None) -> Links:
        if groups is None and self.initial != CONSTANT:
            raise ModelError(
                "One series has one first class, so it can't have covariates. Leave initial out, or name the subjects "
                f"by {GROUPS}."
            )
        if self.time == groups:
            raise ModelError(
                f"Column {groups!r} can't be both the time and the subject. Name the column of waves as the time."
            )
        as_levels = any(self.time in parse(formula).categorical for formula in self.formulas.values())
        return Links(
            groups,
            Waves.learn(
                table[self.time],
                as_levels or (self.time in super().columns and table[self.time].dtype.kind not in "iuf"),
            ),
        )

    def bind(self, schema: Schema, rows: Rows) -> Self:
        linked = cast(LinkedRows, rows.positive)
        if linked.n_steps > _MAX_STEPS_FOR_A_ROW * len(linked):
            raise DataError(
                f"The times are not waves: in steps of {cast(Waves, linked.links.waves).described}, the "
                f"{len(linked):,} rows span {linked.n_steps:,}. {NUMBER_THE_WAVES} Subjects whose series begin at "
                "different times can each "
                "count from 1."
            )
        if len(linked) == len(linked.units):
            raise DataError(
                f"No {linked.links.noun} has rows at two times, so there are no transitions. Give the table a row for "
                f"each subject and wave, or leave {either('Markov', '--time')} out."
            )
        steps = linked.distinct.steps()
        wave, (first, later) = steps.fields[WAVE], (np.flatnonzero(own) for own in (steps.first, ~steps.first))
        starts, moves = take_rows(steps.fields, first), take_rows(steps.fields, later)
        start = probabilities(
            "initial_odds", INITIAL, schema, starts, steps.weight[first], self.concentration, self.scale
        )
        step = probabilities(
            "transition_odds", TRANSITION, schema, moves, steps.weight[later], self.concentration, self.scale
        )
        n_waves = int(wave.max()) + 1
        bins = (wave[later] - 1) * (n_waves <= _MAX_WAVES_APART)
        sizes = np.bincount(wave, steps.weight * steps.copies) if n_waves <= _MAX_WAVES_APART else np.ones(1)
        return self.replace(
            start=start,
            step=step,
            starts=Typical.of(start.features(starts), steps.weight[first], np.zeros(len(first), int)),
            moves=Typical.of(step.features(moves), steps.weight[later], bins),
            overall=np.bincount(bins, steps.weight[later]) / steps.weight[later].sum(),
            sizes=sizes / sizes.sum(),
            n_waves=n_waves if n_waves <= _MAX_WAVES_APART else round(steps.weight.sum() / steps.weight[first].sum()),
        )

    def coupling(self, n_components: int) -> Coupling:
        return Coupling(CHAIN, n_components, n_components)

    def alike(self, n_components: int) -> list[Any]:
        return [None] * n_components

    def visit(self, choose: Chooser, n_components: int) -> Params:
        return self.start.visit(choose, 1, n_components) | self.step.visit(choose, n_components, n_components)

    def coefficients(self, params: Params) -> Tree:
        return self.start.coefficients(params), self.step.coefficients(params)

    def features(self, fields: Params) -> Tree:
        return self.start.features(fields), self.step.features(fields)

    def link_table(self, coefficients: Tree, features: Tree) -> tuple[Tensor, Tensor]:
        return self.start.at(coefficients[0], features[0])[0], self.step.at(coefficients[1], features[1])

    def probabilities(self, params: Params, features: Tree) -> Tensor:
        return self.link_table(self.coefficients(params), features)[0]

    def update(self, params: Params, counts: Tree, rule: Rule) -> Params:
        return self.start.update(counts[0], rule) | self.step.update(counts[1], rule)

    def log_pi(self, params: Params) -> Tensor:
        """The mean over the rows of their waves' class probabilities."""
        shares, moves = [self.start.mean(params, self.starts)[0, 0]], self.step.mean(params, self.moves)
        if len(self.sizes) == 1:
            return jnp.log(shares[0] @ _mean_power(moves[0], self.n_waves))
        for matrix in moves:
            shares.append(shares[-1] @ matrix)
        return jnp.log(self.sizes @ jnp.stack(shares))

    def relabelled(self, params: Params, permutation: Array) -> Params:
        start = self.start.relabelled(params, np.zeros((len(permutation), 1), int), permutation)
        return start | self.step.relabelled(params, permutation, permutation)

    @property
    def _details(self) -> dict[str, tuple[str, Probabilities]]:
        """The variables that say how each piece varies, with their last dimensions."""
        pieces = {"initial": self.start, "transition": self.step}
        return {
            f"{name}_{'at' if own.conjugate else 'coef'}": (f"{name}_{'cell' if own.conjugate else 'term'}", own)
            for name, own in pieces.items()
            if own.field
        }

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        varied = {name: ("component", *[NEXT] * (own is self.step), dim) for name, (dim, own) in self._details.items()}
        return super().dims | {"initial": ("component",), "transition": ("component", NEXT)} | varied

    @property
    def coords(self) -> dict[str, list[Any]]:
        return {dim: list(own.labels) for dim, own in self._details.values()}

    def report(self, params: Params) -> Params:
        """Means over the training rows. Coefficients are log odds of moving against staying."""
        reported = super().report(params) | {
            "initial": self.start.mean(params, self.starts)[0, 0],
            "transition": jnp.tensordot(self.overall, self.step.mean(params, self.moves), 1),
        }
        for name, (_, own) in self._details.items():
            details = own.details(params)
            staying = (
                (details * np.eye(len(details))[..., None]).sum(1, keepdims=True) if name == "transition_coef" else 0
            )
            reported[name] = details[0] if own is self.start else details - staying
        return reported

    def from_report(self, reported: Params) -> Params:
        params = self.start.from_probabilities(reported["initial" if "initial" in reported else "pi"][None])
        if not any(own is self.step and name in reported for name, (_, own) in self._details.items()):
            params |= self.step.from_probabilities(reported["transition"])
        for name, (_, own) in self._details.items():
            if name in reported:
                params |= own.from_details(reported[name][None] if own is self.start else reported[name])
        return params


def _mean_power(matrix: Tensor, count: int) -> Tensor:
    """The mean of matrix^0, ..., matrix^(count - 1), by doubling."""

    def double(state: tuple[Any, Any], bit: Any) -> tuple[tuple[Any, Any], None]:
        total, power = state[0] + state[1] @ state[0], state[1] @ state[1]
        return (total + bit * power, jnp.where(bit, power @ matrix, power)), None

    bits = np.array([digit == "1" for digit in f"{count:b}"])
    return lax.scan(double, (jnp.zeros_like(matrix), jnp.eye(len(matrix))), bits)[0][0] / count
