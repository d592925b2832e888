"""A finding about gross dependence between columns that the model holds independent within a class."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.sparse.csgraph import connected_components

from bayesmix.analysis.scales import scales
from bayesmix.data.domains import COUNT
from bayesmix.data.formulas.formula import spelled
from bayesmix.data.groups import owners
from bayesmix.data.rows import Rows
from bayesmix.findings import Finding, Kind, Remedy, UseFamily, UseRegression, thresholds
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.suggestions import trait_for, trait_items
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.summaries.classes.dependence import Pairs
from bayesmix.text import IN_COLUMNS, either, for_shell, listing

_MAX_ROWS, _MAX_BINS, _N_DRAWS = 4000, 400, 8  # every fit gets this check, so it must be quick
_MAX_JOINT_COLUMNS, _MAX_JOINT_CELLS = 16, 64  # that a class can be expected to have the rows for
_N_FACTORS, _MAX_SCALES = 3, 8


def findings(record: Record) -> Iterator[Finding]:
    """It needs no simulation, since a fitted model's residuals lie below chi-squared ones."""
    if not len((pairs := Pairs.of(record, _MAX_BINS)).first):
        return
    rng, rows = generator(record.seed, Purpose.DEPENDENCE), record.rows.positive
    rows = record.effective(rows.pick(_MAX_ROWS, rng))
    scorer = record.scorer.thinned(_N_DRAWS)
    found = pairs.residuals(rows, scorer, np.nan_to_num(scorer.responsibilities(rows).mean(1).T), rng)
    beyond_chance = special.chdtrc(np.maximum(found.df, 1), found.deviance) < thresholds.DEPENDENCE_P / len(found.df)
    gross = beyond_chance & (found.deviance - found.df > thresholds.DEPENDENCE_W**2 * found.n_rows)
    exempt = np.isin(pairs.columns, [c for part in record.parts if _follows_covariates(part) for c in part.columns])
    gross &= ~(exempt[pairs.first] | exempt[pairs.second])
    if not gross.any():
        return
    order = np.flatnonzero(gross)[np.argsort(-found.residual[gross])]
    edges = pairs.columns[np.array([pairs.first[order], pairs.second[order]])]
    first, second = pairs.names(np.array([pairs.first[order[0]], pairs.second[order[0]]]))
    others = f", the worst of {len(order):,} such pairs" if len(order) > 1 else ""
    linked = _linked(record, edges)
    blocks = [] if _pays_as_a_pair(record, linked, found.deviance[order[0]], rows) else _scales(record, edges, rows)
    remedy, advice = _with_a_trait(record, blocks[0]) if blocks else _advice(record, linked, first, second)
    yield Finding(
        Kind.DEPENDENCE,
        f"Columns {listing([first, second])} are strongly dependent within the classes{others}, beyond what the model "
        f"allows. That makes assignments look too sure, and calls for too many classes. {advice} "
        + either("fit.local_dependence() lists every pair.", "The report that --out writes lists the pairs."),
        remedy,
        figures={"residual": found.residual[order[0]], "n_pairs": len(order)},
    )
    for remedy, advice in (_with_a_trait(record, block) for block in blocks[1:_MAX_SCALES]):
        yield Finding(Kind.DEPENDENCE, f"Another set of items is strongly dependent too. {advice}", remedy)


def _linked(record: Record, edges: Array) -> list[str]:
    """The columns that are tied to the worst pair: by the pairs `edges` [2, any], or by blocks that are joint."""
    names = record.binding.schema.names
    tied = np.zeros((len(names), len(names)), bool)
    tied[edges[0], edges[1]] = True
    for part in (part for part in record.parts if part.family.joint):
        tied[np.ix_(part.columns, part.columns)] = True
    group = connected_components(tied, directed=False)[1]
    return [names[d] for d in np.flatnonzero(group == group[edges[0, 0]])]


def _pays_as_a_pair(record: Record, linked: list[str], deviance: float, rows: Rows) -> bool:
    """Whether they are just two, whose dependence would pay BIC's price for a table of their own in each class."""
    n_cells = math.prod(len(column.scores) for column in record.binding.schema.columns if column.name in linked)
    return len(linked) == 2 and deviance > record.n_components * (n_cells - 3) * np.log(rows.weight.sum())


def _scales(record: Record, edges: Array, rows: Rows) -> list[tuple[str, ...]]:
    """The sets of items to give a trait each, worst first. There are none unless the worst pair is in one."""
    names = np.array(record.binding.schema.names)
    items = np.flatnonzero(np.isin(names, list(trait_items(record.binding))))
    if len(items) < thresholds.TRAIT_ITEMS or not np.isin(edges[:, 0], items).all():
        return []
    y, scale = rows.dense_fields["y"][:, items], np.zeros(len(names), int)
    scale[items] = scales(y, rows.weight[owners(rows.fields)])
    scale[scale == scale[edges[1, 0]]] = scale[edges[0, 0]]
    within = scale[edges[0]][(scale[edges[0]] == scale[edges[1]]) & (scale[edges[0]] > 0)]
    blocks = [tuple(names[scale == number].tolist()) for number in dict.fromkeys(within)]
    return [block for block in blocks if len(block) >= thresholds.TRAIT_ITEMS] * (
        len(blocks[0]) >= thresholds.TRAIT_ITEMS
    )


def _with_a_trait(record: Record, block: tuple[str, ...]) -> tuple[UseFamily, str]:
    remedy = trait_for(record.binding, block)
    if not remedy.columns:
        return remedy, f"Let the items share a trait within the class, with {remedy.text}."
    how = either(f"the block {block!r}: {remedy.code} in Columns", remedy.flag)
    return remedy, f"Let {len(block)} items that go together share a trait within the class, with {how}."


def _advice(record: Record, linked: list[str], *pair: str) -> tuple[Remedy | None, str]:
    """Each remedy takes in all that is linked, so blocks only grow, and following the advice comes to an end."""
    columns = {column.name: column for column in record.modelled}
    n_cells = math.prod(len(columns[name].levels or ()) or math.inf for name in linked)
    if under := [{columns[name].position for name in pair} & {*own.columns} for own in record.parts if own.has_trait]:
        if any(len(own) == len(pair) for own in under):
            return None, (
                "Their trait does not account for it, and an item can have only one, so no family here will. If the "
                "block holds several scales, give each its own trait. Otherwise the two ask nearly the same thing: "
                "keep one, or add them up into one item."
            )
        if any(under):
            return None, (
                "They are in different blocks, and a trait is independent of all outside its block, so no family here "
                "will mend it. More classes can take up some of it. Or fit each block alone."
            )
    if (
        all(part.family.normal and not part.is_regression for part in record.parts)
        and len(columns) > _MAX_JOINT_COLUMNS
    ):
        factors = UseFamily((), "Factors", str(_N_FACTORS))
        return factors, f"With so many columns, let a few factors carry their correlations: use {factors.text}."
    if len(linked) == 2:
        remedy, block = _joint_block(record, *pair)
    elif all(columns[name].domain.continuous for name in linked):
        remedy, block = UseFamily(tuple(linked), "Gaussian"), repr(tuple(linked))
    elif n_cells <= _MAX_JOINT_CELLS and len(linked) < len(columns):
        remedy, block = UseFamily(tuple(linked), "Categorical", "joint"), repr(tuple(linked))
    else:
        return None, (
            f"The dependence links {len(linked)} columns, which is more than any family here can model jointly, unless "
            "all are yes/no or ordered items. Keep one column of each such set, or read the classes as a description "
            "and not as the cause."
        )
    what = "the pair" if len(linked) == 2 else f"the {len(linked)} that are linked"
    return remedy, f"Model {what} " + either(
        f"jointly, with the block {block}: {remedy.code} in Columns, or drop all but one.",
        f"jointly, with {remedy.flag}{for_shell(IN_COLUMNS) * isinstance(remedy, UseRegression)}, or leave all but one "
        "out with --drop.",
    )


def _follows_covariates(part: Part) -> bool:
    """Whether its bins may depend on a row's bounds or covariates, so that only simulation can judge its pairs."""
    if part.is_regression:
        return not part.observation.exact or part.effects is not None
    return part.instrument.by_row or part.instrument.errors is not None


def _joint_block(record: Record, *names: str) -> tuple[UseFamily | UseRegression, str]:
    """A family that lets the two depend on each other, and its key in `Columns`."""
    domain = {name: choice.family.domain for choice in record.binding.choices for name in choice.columns}
    if not any(domain[name].measures for name in names):
        return UseFamily(names, "Categorical", "joint"), repr(names)
    response, covariate = sorted(names, key=lambda name: not domain[name].measures)
    if domain[response] is not COUNT and domain[covariate].continuous:
        return UseFamily(names, "Gaussian"), repr(names)
    formula = f"{spelled(response)} ~ {spelled(covariate)}"
    return UseRegression(formula, "Poisson()" if domain[response] is COUNT else ""), repr(response)
