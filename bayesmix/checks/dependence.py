"""A finding about gross dependence between columns that the model holds independent within a class."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.sparse.csgraph import connected_components

from bayesmix.data.domains import COUNT
from bayesmix.data.formulas.formula import spelled
from bayesmix.findings import Finding, Kind, Remedy, UseFamily, UseRegression, thresholds
from bayesmix.models.mixture.part import Part
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.summaries.classes.dependence import Pairs
from bayesmix.text import IN_COLUMNS, either, for_shell, listing

_MAX_ROWS, _MAX_BINS, _N_DRAWS = 4000, 400, 8  # every fit gets this check, so it must be quick
_MAX_JOINT_COLUMNS, _MAX_JOINT_CELLS = 16, 64  # that a class can be expected to have the rows for
_N_FACTORS = 3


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
    worst = np.argmax(np.where(gross, found.residual, -1))
    first, second = pairs.names(np.array([pairs.first[worst], pairs.second[worst]]))
    others = f", the worst of {gross.sum():,} such pairs" if gross.sum() > 1 else ""
    edges = pairs.columns[pairs.first[gross]], pairs.columns[pairs.second[gross]]
    remedy, advice = _advice(record, _linked(record, *edges, pairs.columns[pairs.first[worst]]), first, second)
    yield Finding(
        Kind.DEPENDENCE,
        f"Columns {listing([first, second])} are strongly dependent within the classes{others}, and the model holds "
        f"them independent. That makes assignments look too sure, and calls for too many classes. {advice} "
        + either("fit.local_dependence() lists every pair.", "The report that --out writes lists the pairs."),
        remedy,
        figures={"residual": found.residual[worst], "n_pairs": gross.sum()},
    )


def _linked(record: Record, first: Array, second: Array, column: int) -> list[str]:
    """The columns that are tied to this one: by pairs that are dependent, or by blocks that are joint already."""
    names = record.binding.schema.names
    tied = np.zeros((len(names), len(names)), bool)
    tied[first, second] = True
    for part in (part for part in record.parts if part.family.joint):
        tied[np.ix_(part.columns, part.columns)] = True
    group = connected_components(tied, directed=False)[1]
    return [names[d] for d in np.flatnonzero(group == group[column])]


def _advice(record: Record, linked: list[str], *pair: str) -> tuple[Remedy | None, str]:
    """Each remedy takes in all that is linked, so blocks only grow, and following the advice comes to an end."""
    columns = {column.name: column for column in record.modelled}
    n_cells = math.prod(len(columns[name].levels or ()) or math.inf for name in linked)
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
            f"The dependence links {len(linked)} columns, which is more than any family here can model jointly. Keep "
            "one column of each such set, or read the classes as a description and not as the cause."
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
