"""Findings about single components, in terms of this model's columns, families and rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy import sparse

from bayesmix.analysis import components
from bayesmix.analysis.diagnostics import Finding
from bayesmix.analysis.posterior import Relabelled
from bayesmix.analysis.relabel import permute
from bayesmix.analysis.scoring import Scorer, spaced
from bayesmix.backends import for_each_draw, traced
from bayesmix.data.rows import Rows
from bayesmix.density.base import Binding
from bayesmix.engines.base import Draws
from bayesmix.errors import listing
from bayesmix.families.flat import Flat
from bayesmix.families.regression.responses import GaussianLinear
from bayesmix.models.mixture.binding import as_mixture
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.result.record import row_noun
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params

_MAX_DRAWS = 200
_MAX_RESPONSIBILITIES = 20_000_000
_MAX_NAMED = 3


def _is_gaussian(family: Any) -> bool:
    return family.normal or type(family) is GaussianLinear


class ComponentChecks:
    """The relabelling rows are a random few rows, so they only raise a suspicion. All rows decide it.

    `sampled` says that `rows` are themselves a sample of a stream.
    """

    def __init__(self, binding: Binding, draws: Draws, relabelled: Relabelled, rows: Rows, sampled: bool) -> None:
        self.binding, self.draws, self.relabelled, self.sampled = binding, draws, relabelled, sampled
        self.mixture = as_mixture(binding)
        self.parts = self.mixture.target.parts if self.mixture else ()
        self.scorer = Scorer(draws.target, draws.flat, relabelled.permutation)
        self.noun, self.responsibilities = row_noun(binding), relabelled.responsibilities
        self.rows = self._counted(draws.relabelling_rows)
        if len(rows) > len(self.rows) and self._suspicious():
            self.rows = self._counted(rows)
            most = int(np.clip(_MAX_RESPONSIBILITIES // (len(rows) * draws.target.n_components), 2, _MAX_DRAWS))
            self.responsibilities = self.scorer.thinned(most).compact_responsibilities(rows, Progress(False))

    def _counted(self, rows: Rows) -> Rows:
        return self.mixture.without_blanks(rows) if self.mixture else rows

    def _suspicious(self) -> bool:
        responsibilities, weight = self.responsibilities, self.rows.weight
        if components.doubtful(responsibilities, weight):
            return True
        observed = self._observed()
        return observed is not None and bool(components.seldom_observed(responsibilities, weight, observed).any())

    def _observed(self) -> Array | None:
        """Which columns each row has [N, D], if there are gaps."""
        if not self.parts or sparse.issparse(y := self.rows.fields["y"]):
            return None
        observed = ~np.isnan(y).reshape(len(y), -1, y.shape[-1]).all(1)
        return None if observed[self.rows.weight > 0].all() else observed

    def _named(self, which: Array) -> str:
        members = np.arange(len(self.binding.classes))[which]
        return f"Component{'s' * (len(members) > 1)} {listing((self.binding.classes[k] for k in members), 20)}"

    @cached_property
    def _empty(self) -> Array:
        empty = components.empty(self.responsibilities, self.rows.weight)
        if self.sampled and self.parts:  # a small component may have no row in the sample
            empty &= self.relabelled.reported["pi"].mean(0) * self.rows.weight.sum() < 1 + self._prior_rows()
        return empty

    def _prior_rows(self) -> float:
        """How many rows' worth of weight the prior may leave in an empty component."""
        mixture = as_mixture(self.binding)
        return 2 * mixture.target.weights.prior_rows if mixture and len(self.responsibilities) > 1 else 0.0

    def findings(self) -> Iterator[Finding]:
        if self._empty.any():
            intended = self.draws.target.sparse and len(self.responsibilities) > 1
            remedy = "Sparse weights intend this." if intended else "Use fewer components."
            message = f"{self._named(self._empty)}: empty, with less than one {self.noun}"
            yield Finding("empty", f"{message}, and so no description of the data. {remedy}", intended)
        for members in components.twins(self.responsibilities, self.rows.weight, self._empty):
            yield Finding(
                "twins",
                f"{self._named(members)} are twins: they cover the same {self.noun}s, and the data can hardly tell "
                "them apart. Read them as one, or use fewer components; bm.select compares the choices.",
            )
        yield from self._collapse()
        yield from self.unobserved()

    def _collapse(self) -> Iterator[Finding]:
        narrowest, weight = self.relabelled.narrowest, self.rows.weight
        lone = components.on_one_row(self.responsibilities, weight, narrowest) & ~self._empty
        heaviest = (self.responsibilities.mean(0) * weight).argmax(1)
        if (collapsed := components.collapsed(narrowest) & ~self._empty).any():
            message = describe_collapse(self.binding, self.scorer, collapsed)
            if (lone & collapsed).any():
                filling = listing(self.rows.index[heaviest[lone & collapsed]])
                message += f" Look first at {self.noun} {filling}, which with any copies or weight fills a component."
            yield Finding("collapsed", f"{self._named(collapsed)} {message}")
        elif lone.any():
            owners = self.rows.index[heaviest[lone]]
            light_tailed = any(_is_gaussian(part.family) for part in self.parts)
            remedy = "use StudentT() or fewer components" if light_tailed else "use fewer components"
            yield Finding(
                "collapsed" if self.noun == "row" else "single",
                f"{self._named(lone)}: just one distinct {self.noun}{' each' * (len(owners) > 1)}, at index "
                f"{listing(owners)}, which is too little to describe a class. If that is an outlier, {remedy}.",
            )
        elif self.draws.optima and self.draws.optima[0].collapsed:
            yield Finding(
                "collapsed",
                f"In the best start, and in every other that was kept, a component collapsed onto a handful of "
                f"{self.noun}s, which inflates the likelihood. Use fewer components, or engine=bm.EM(map=True), "
                "whose prior keeps them wide.",
            )

    def unobserved(self) -> Iterator[Finding]:
        """Columns that one class was never asked."""
        if self.mixture is None or (observed := self._observed()) is None:
            return
        estimated = np.zeros((len(self._empty), observed.shape[1]), bool)
        for part in self.parts:
            estimated[np.ix_(part.components, part.columns)] = not (part.all_held or isinstance(part.family, Flat))
        silent = (
            components.never_observed(self.responsibilities, self.rows.weight, observed)
            & estimated
            & ~self._empty[:, None]
        )
        for k in np.flatnonzero(silent.any(1))[:_MAX_NAMED]:
            yield Finding(
                "unobserved",
                f"{self._named(np.array([k]))} has next to no {self.noun}s in which column "
                f"{listing(np.array(self.mixture.schema.names)[silent[k]])} is observed, so the data says nothing "
                "about it there. Don't read its estimates or imputations for that component, or drop the column.",
            )


@traced
def _widths(part: Part, params: Params) -> list[Array]:
    """[S, components, columns], in a list that is empty if the part has no width."""
    return jax.tree.leaves(jax.vmap(part.spread)(params))


@for_each_draw
def _weights(target: MixtureTarget, params: Params) -> Array:
    return target.weights.report(params)["pi"]


def describe_collapse(binding: Binding, scorer: Scorer, collapsed: Array) -> str:
    """Which columns collapsed and what would help, for components marked in `collapsed` [K] or [S, K]."""
    kept = spaced(len(scorer.permutation), _MAX_DRAWS)
    collapsed, scorer = np.broadcast_to(collapsed, scorer.permutation.shape)[kept], scorer.take(kept)
    names, remedies = dict[str, None](), dict[str, None]()
    if mixture := as_mixture(binding):
        pi = _weights(mixture.target, scorer.params)
        for part in mixture.target.parts:
            for widths in _widths(part, scorer.params):
                own = pi[:, part.components, None]
                pooled = np.sqrt(np.median((own * widths**2).sum(1) / own.sum(1), axis=0))
                narrow = permute(widths, scorer.permutation, 0, part.components) < 1
                narrow &= collapsed[:, part.components, None]
                if (columns := narrow.any(1).mean(0) > components.OFTEN).any():
                    names |= dict.fromkeys(np.array(mixture.schema.names)[np.array(part.columns)[columns]])
                    often = narrow[..., columns].mean(0) > components.OFTEN
                    remedies |= dict.fromkeys(_remedies(part, often, pooled[columns], scorer.target.unknown_k))
    where = f" in column{'s' * (len(names) > 1)} {listing(names)}" if names else ""
    return (
        f"collapsed{where}: narrower than the step to which the data was recorded, which inflates the likelihood. "
        + " ".join(["If values repeat there, drop the column or give it a family for discrete data.", *remedies])
    )


def _remedies(part: Part, narrow: Array, pooled: Array, unknown_k: bool) -> Iterator[str]:
    """`narrow` is [components, columns]. Pooling helps only if it leaves each column's width, `pooled`, above 1."""
    family: Any = part.family
    if narrow.mean(0).max() <= 0.5 and pooled.min() >= 1:
        if _is_gaussian(family) and not family.tied:
            yield 'Gaussian("tied") would give the components one width.'
        if not unknown_k:
            yield "Fewer components may help."
    elif family.joint and len(part.columns) > 1:
        yield "Drop any column that follows from the others."
