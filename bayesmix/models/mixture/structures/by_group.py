"""Known groups, each with a prior on z of its own: what `Mixture(by=)` makes of the model's weights."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesmix.data.formulas.formula import spelled
from bayesmix.data.links import Links
from bayesmix.data.rows import GROUP, Rows, group_codes
from bayesmix.data.schema import Schema
from bayesmix.density.base import Chooser
from bayesmix.density.coupling import Coupling
from bayesmix.density.rules import Rule
from bayesmix.errors import BayesmixError, DataError, ModelError
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.text import BY

_MAX_GROUPS = 50


@dataclass(frozen=True, repr=False)
class ByGroup(Weights):
    """`inner` is the prior as it was written. What it reports gains a last axis, of the groups."""

    by: str
    inner: Weights

    traced = ("inner", "each", "shares")

    if TYPE_CHECKING:  # set by `bind`
        each: ClassVar[tuple[Weights, ...]]
        shares: ClassVar[Array]  # of the rows
        levels: ClassVar[tuple[Any, ...]]

    def __post_init__(self) -> None:
        for name in ("conjugate", "linked", "prior_name", "concentration"):
            vars(self)[name] = getattr(self.inner, name, None)

    def __repr__(self) -> str:
        return repr(self.inner)

    @property
    def formulas(self) -> dict[str, str]:
        return self.inner.formulas | {GROUP: f"~ 0 + C({spelled(self.by)})"}

    @property
    def columns(self) -> list[str]:
        return [self.by, *self.inner.columns]

    @property
    def written(self) -> Weights:
        return self.inner

    @property
    def default(self) -> Weights:
        return ByGroup(self.by, self.inner.default)

    @property
    def is_default(self) -> bool:
        return self.inner.is_default

    @property
    def sparse(self) -> bool:
        return self.inner.sparse

    @property
    def prior_rows(self) -> float:
        return self.inner.prior_rows

    @property
    def has_m_step(self) -> bool:
        return all(own.has_m_step for own in self.each)

    def links(self, table: pd.DataFrame, groups: str | None) -> Links | None:
        n_groups = table[self.by].nunique()
        if self.by == groups or self.by in self.inner.columns:
            raise ModelError(
                f"Column {self.by!r} names the known groups, so it can't have another role in the model too."
            )
        if not 1 < n_groups <= _MAX_GROUPS:
            remedy = (
                f'For many small groups use Nested({self.by!r}, 2), and for a number Gated("~ {spelled(self.by)}").'
            )
            raise DataError(
                f"{BY} takes 2 to {_MAX_GROUPS} groups, and column {self.by!r} has {n_groups:,}. "
                f"{remedy if n_groups > 1 else 'Leave it out.'}"
            )
        return self.inner.links(table, groups)

    def bind(self, schema: Schema, rows: Rows) -> Self:
        levels, code, each = schema.known_groups, group_codes(rows.fields), []
        for number, level in enumerate(levels):
            if not rows.weight[code == number].any():
                raise DataError(f"Group {level!r} of {self.by!r} has no row with any weight. Drop its rows.")
            try:
                each.append(self.inner.bind(schema, rows.take(np.flatnonzero(code == number))))
            except BayesmixError as error:
                raise type(error)(f"In group {level!r} of {self.by!r}: {error.text}") from error
        if any(own.coords != each[0].coords for own in each):
            raise DataError(
                f"Some waves or levels in {self.inner!r} occur in only some groups of {self.by!r}. Keep those that all "
                "have."
            )
        shares = np.bincount(code, rows.weight) / rows.weight.sum()
        return self.replace(each=tuple(each), shares=shares, levels=tuple(levels))

    def coupling(self, n_components: int) -> Coupling:
        return self.inner.coupling(n_components)

    def alike(self, n_components: int) -> list[Any]:
        return self.inner.alike(n_components)

    def visit(self, choose: Chooser, n_components: int) -> Params:
        def for_group(group: int, name: str, prior: Any, bijection: Any) -> Array:
            return choose(f"{name}[{group}]", prior, bijection)

        return self._joined([own.visit(partial(for_group, group), n_components) for group, own in enumerate(self.each)])

    def _joined(self, each: list[Params]) -> Params:
        return {f"{name}[{group}]": value for group, own in enumerate(each) for name, value in own.items()}

    def _apart(self, params: Params) -> list[tuple[Weights, Params]]:
        """Each group's weights, and its parameters under their plain names."""
        return [
            (
                own,
                {
                    name.removesuffix(f"[{group}]"): value
                    for name, value in params.items()
                    if name.endswith(f"[{group}]")
                },
            )
            for group, own in enumerate(self.each)
        ]

    def coefficients(self, params: Params) -> Tree:
        return [weights.coefficients(own) for weights, own in self._apart(params)]

    def features(self, fields: Params) -> Tree:
        return fields[GROUP][:, :-1].T, [own.features(fields) for own in self.each]

    def log_table(self, coefficients: Tree, features: Tree) -> Tensor:
        return _chosen(
            [own.log_table(*pair) for own, *pair in zip(self.each, coefficients, features[1], strict=True)], features[0]
        )

    def link_table(self, coefficients: Tree, features: Tree) -> tuple[Tensor, Tensor]:
        starts, steps = zip(
            *(own.link_table(*pair) for own, *pair in zip(self.each, coefficients, features[1], strict=True)),
            strict=True,
        )
        return _chosen(starts, features[0]), _chosen(steps, features[0])

    def probabilities(self, params: Params, features: Tree) -> Tensor:
        pairs = zip(self._apart(params), features[1], strict=True)
        return _chosen([weights.probabilities(own, cells) for (weights, own), cells in pairs], features[0])

    def update(self, params: Params, counts: Tree, rule: Rule) -> Params:
        return self._joined(
            [weights.update(own, sums, rule) for (weights, own), sums in zip(self._apart(params), counts, strict=True)]
        )

    def log_pi(self, params: Params) -> Tensor:
        return jnp.log(self.shares @ jnp.exp(jnp.stack([weights.log_pi(own) for weights, own in self._apart(params)])))

    def relabelled(self, params: Params, permutation: Array) -> Params:
        """`permutation` is [S, K], or [groups, S, K] for one in each."""
        each = np.broadcast_to(permutation, (len(self.each), *permutation.shape[-2:]))
        return self._joined(
            [weights.relabelled(own, order) for (weights, own), order in zip(self._apart(params), each, strict=True)]
        )

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return super().dims | {_grouped(name): (*dims, "group") for name, dims in self.each[0].dims.items()}

    @property
    def coords(self) -> dict[str, list[Any]]:
        return self.each[0].coords | {"group": list(self.levels)}

    def report(self, params: Params) -> Params:
        each = [weights.report(own) for weights, own in self._apart(params)]
        grouped = {_grouped(name): jnp.stack([own[name] for own in each], -1) for name in each[0]}
        return {"pi": grouped["pi_by_group"] @ self.shares} | grouped

    def from_report(self, reported: Params) -> Params:
        given = {name: reported[_grouped(name)] for name in self.each[0].dims if _grouped(name) in reported}
        each = (
            {"pi": reported["pi"]} | {name: own[..., group] for name, own in given.items()}
            for group in range(len(self.each))
        )
        return self._joined([weights.from_report(own) for weights, own in zip(self.each, each, strict=True)])


def _grouped(name: str) -> str:
    return "pi_by_group" if name == "pi" else name


def _chosen(tables: Any, members: Tensor) -> Tensor:
    """Each row's entries [..., B] from its own group's table. `members` [groups, B] marks that."""
    return sum(jnp.where(member > 0, table, 0.0) for table, member in zip(tables, members, strict=True))
