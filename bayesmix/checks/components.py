"""Findings about single components, in terms of this model's columns, families and rows."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np
from scipy import sparse

from bayesmix.analysis.posterior import Relabelled
from bayesmix.backends import traced
from bayesmix.checks import overlap
from bayesmix.data.groups import totals
from bayesmix.density.relabel import permute
from bayesmix.engines.scoring import spaced
from bayesmix.findings import Drop, Finding, Kind, SetOption, Severity, UseFamily, thresholds
from bayesmix.findings.remedies import POSTERIOR_MODE
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.part import Part
from bayesmix.record.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params, Tensor
from bayesmix.text import FEWER_COMPONENTS, SELECT, class_listing, listing, row_listing

_MAX_DRAWS = 200  # a share of the draws is then known to a few per cent
_MAX_RESPONSIBILITIES = 20_000_000  # 80 MB
_MAX_NAMED = 3  # components, each in a finding of its own


def fewer_components(binding: Binding, n_spare: int = 1) -> SetOption | None:
    """None where the user can't set K so."""
    n_left = len(binding.classes) - n_spare
    return SetOption("n_components", n_left) if n_left and binding.parts and not binding.target.unknown_k else None


class Components:
    """The relabelling rows are a random few rows, so they only raise a suspicion. All rows decide it."""

    def __init__(self, record: Record, relabelled: Relabelled) -> None:
        self.record, self.relabelled, self.responsibilities = record, relabelled, relabelled.responsibilities
        self.rows, every = record.binding.without_blanks(record.draws.relabelling_rows), record.rows.distinct
        if len(every) > len(self.rows) and self._suspicious():
            self.rows = record.binding.without_blanks(every)
            most = int(np.clip(_MAX_RESPONSIBILITIES // (len(every) * record.n_components), 2, _MAX_DRAWS))
            self.responsibilities = record.scorer.thinned(most).compact_responsibilities(every, Progress(False))

    def _suspicious(self) -> bool:
        responsibilities, weight = self.responsibilities, self.rows.weight
        if overlap.suspect(responsibilities, weight):
            return True
        observed = self._observed()
        return observed is not None and bool(overlap.seldom_observed(responsibilities, weight, observed).any())

    def _observed(self) -> Array | None:
        """Which columns each row has [N, D], if there are gaps."""
        if not self.record.parts or sparse.issparse(y := self.rows.fields["y"]):
            return None
        observed = totals(~np.isnan(y), self.rows.fields) > 0
        return None if observed[self.rows.weight > 0].all() else observed

    def _named(self, which: Array) -> str:
        members = np.arange(self.record.n_components)[which]
        return f"Component{'s' * (len(members) > 1)} {class_listing(self.record.classes[k] for k in members)}"

    @cached_property
    def _empty(self) -> Array:
        empty, weights = overlap.empty(self.responsibilities, self.rows.weight), self.record.binding.weights
        if self.record.full_data and weights:  # a small component may have no row in the sample
            from_prior = 2 * weights.prior_rows if len(empty) > 1 else 0.0
            empty &= self.relabelled.reported["pi"].mean(0) * self.rows.weight.sum() < 1 + from_prior
        return empty

    def findings(self) -> Iterator[Finding]:
        if self.record.draws.target.owns_parameters:
            yield from self._spare()
        yield from self._collapse()
        yield from self.unobserved()

    def _spare(self) -> Iterator[Finding]:
        """A posterior allows for spare components. An estimate gives them arbitrary values."""
        record, target = self.record, self.record.draws.target
        severity = Severity.NOTE if record.engine.has_posterior else Severity.WARNING
        # A program's prior may mean them to be spare, and can't be asked.
        fewer = f" A simpler model has {FEWER_COMPONENTS}; {SELECT} compares the choices." * bool(record.parts)
        if severity is Severity.WARNING:
            fewer = f" Use {FEWER_COMPONENTS}; {SELECT} compares the choices."
        if n_empty := int(self._empty.sum()):
            text = f"{self._named(self._empty)}: empty, with less than one {record.noun}, and so no class."
            if target.sparse and record.n_components > 1:
                yield Finding(
                    Kind.EMPTY, f"{text} Sparse weights intend this.", None, Severity.NOTE, {"n_empty": n_empty}
                )
            else:
                yield Finding(
                    Kind.EMPTY, text + fewer, fewer_components(record.binding, n_empty), severity, {"n_empty": n_empty}
                )
        for members in overlap.twins(self.responsibilities, self.rows.weight, self._empty):
            nothing_else = len(members) + n_empty == record.n_components and len(target.exchangeable) == 1
            yield Finding(
                Kind.TWINS,
                f"{self._named(members)} are twins: they cover the same {record.noun}s, and the data can hardly tell "
                f"them apart. Read them as one.{' That leaves no sign of any classes.' * nothing_else}{fewer}",
                fewer_components(record.binding, len(members) - 1),
                Severity.WARNING if nothing_else else severity,
                {"n_twins": len(members)},
            )

    def _collapse(self) -> Iterator[Finding]:
        record, noun, narrowest = self.record, self.record.noun, self.relabelled.narrowest
        lone = overlap.on_one_row(self.responsibilities, self.rows.weight, narrowest) & ~self._empty
        heaviest = self.rows.index[(self.responsibilities.mean(0) * self.rows.weight).argmax(1)]
        if (collapsed := overlap.collapsed(narrowest) & ~self._empty).any():
            finding = collapse(record, self._named(collapsed), collapsed)
            if len(filling := heaviest[lone & collapsed]):
                look = (
                    f"Look first at {noun} {row_listing(filling)}, which with any copies or weight fills a component."
                )
                finding = replace(finding, text=f"{finding.text} {look}")
            yield finding
        elif n_lone := int(lone.sum()):
            heavy_tails = UseFamily((), "StudentT") if any(part.family.normal for part in record.parts) else None
            yield Finding(
                Kind.COLLAPSED if noun == "row" else Kind.SINGLE,
                f"{self._named(lone)}: just one distinct {noun}{' each' * (n_lone > 1)}, at index "
                f"{row_listing(heaviest[lone])}, which is too little to describe a class. If that is an outlier, use "
                f"{f'{heavy_tails.text} or ' if heavy_tails else ''}{FEWER_COMPONENTS}.",
                heavy_tails or fewer_components(record.binding, n_lone),
            )
        elif record.draws.optima and record.draws.optima[0].collapsed:
            yield Finding(
                Kind.COLLAPSED,
                f"In the best start, and in every other that was kept, a component collapsed onto a handful of "
                f"{noun}s, which inflates the likelihood. Use {FEWER_COMPONENTS}, or {POSTERIOR_MODE.text}, "
                "whose prior keeps them wide.",
                fewer_components(record.binding) or POSTERIOR_MODE,
            )

    def unobserved(self) -> Iterator[Finding]:
        """Columns that one class was never asked."""
        if (observed := self._observed()) is None:
            return
        estimated = np.zeros((len(self._empty), observed.shape[1]), bool)
        for part in self.record.parts:
            estimated[np.ix_(part.components, part.columns)] = part.estimated
        silent = overlap.never_observed(self.responsibilities, self.rows.weight, observed) & estimated
        for k in np.flatnonzero(silent.any(1) & ~self._empty)[:_MAX_NAMED]:
            columns = tuple(itertools.compress(self.record.binding.schema.names, silent[k]))
            yield Finding(
                Kind.UNOBSERVED,
                f"{self._named(np.array([k]))} has next to no {self.record.noun}s in which column {listing(columns)} "
                "is observed, so the data says nothing about it there. Don't read its estimates or imputations for "
                "that component, or drop the column.",
                Drop(columns),
            )


@traced
def _widths(part: Part, params: Params) -> list[Tensor]:
    """[S, components, columns], in a list that is empty if the part has no width."""
    return jax.tree.leaves(jax.vmap(part.spread)(params))


def collapse(record: Record, subject: str, collapsed: Array) -> Finding:
    """Which columns collapsed and what would help, for components marked in `collapsed` [K] or [S, K]."""
    kept, names = spaced(record.n_draws, _MAX_DRAWS), record.binding.schema.names
    collapsed, scorer = np.broadcast_to(collapsed, record.permutation.shape)[kept], record.scorer.take(kept)
    columns, advice = dict[str, None](), dict[str, None]()
    for part in record.parts:
        for raw_widths in _widths(part, scorer.params):
            widths = permute(raw_widths, scorer.permutation, 0, part.components)
            narrow = (widths < 1) & collapsed[:, part.components, None]
            if (affected := narrow.any(1).mean(0) > thresholds.OFTEN).any():
                pi = record.reported(scorer)["pi"][:, part.components, None]
                pooled = np.sqrt(np.median((pi * widths**2).sum(1) / pi.sum(1), axis=0))[affected]
                often = narrow[..., affected].mean(0) > thresholds.OFTEN
                columns |= dict.fromkeys(names[d] for d in itertools.compress(part.columns, affected))
                advice |= dict.fromkeys(_advice_on_collapse(part, often, pooled, record.unknown_k))
    where = f" in column{'s' * (len(columns) > 1)} {listing(columns)}" if columns else ""
    return Finding(
        Kind.COLLAPSED,
        f"{subject} collapsed{where}: narrower than the step to which the data was recorded, which inflates the "
        + " ".join(
            ["likelihood. If values repeat there, drop the column or give it a family for discrete data.", *advice]
        ),
        Drop(tuple(columns)) if 0 < len(columns) < len(names) else fewer_components(record.binding),
    )


def _advice_on_collapse(part: Part, narrow: Array, pooled: Array, unknown_k: bool) -> Iterator[str]:
    """`narrow` is [components, columns]. Pooling helps only if it leaves each column's width, `pooled`, above 1."""
    if narrow.mean(0).max() <= 0.5 and pooled.min() >= 1:
        if part.can_share_width:
            yield f"{UseFamily((), 'Gaussian', 'tied').text} would give the components one width."
        if not unknown_k:
            yield "Fewer components may help."
    elif part.family.joint and len(part.columns) > 1:
        yield "Drop any column that follows from the others."
