"""Subjects that aren't: several series under one id, or one subject under two."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesmix.data.column import distinct, spelling
from bayesmix.data.groups import Subjects
from bayesmix.findings import Finding, Kind, thresholds
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing

_MIN_TIMES = 3  # a subject's distinct covariates. Two are as often the conditions of an experiment with many trials
_BY_CHANCE = 1e-6  # that every subject would repeat its value, were each drawn afresh
_MIN_DISTINCT = 10  # with fewer values, a subject's answers may agree by its class alone


def repeated_times(covariates: pd.DataFrame, subjects: Subjects) -> Iterator[Finding]:
    """For the covariates of regressions. Each time occurs as often as the subject has series."""
    frame = covariates.reset_index(drop=True)
    varying = frame.columns[(frame.groupby(subjects.codes).nunique() > 1).any()].tolist()
    if not varying:
        return
    counts = (
        frame.groupby([subjects.codes, *varying], observed=True).size().groupby(level=0).agg(["size", "mean", "var"])
    )
    several = counts[(counts["size"] >= _MIN_TIMES) & (counts["mean"] >= thresholds.VISIT_REPEATS)]
    regular = several["var"].sum() < thresholds.REGULAR_VISITS * several["mean"].sum()
    if regular and len(several) >= thresholds.VISIT_SHARE * len(counts):
        yield Finding(
            Kind.VISITS,
            f"Each value of {listing(varying)} occurs about {several['mean'].median():.0f} times within "
            f"{len(several):,} of the subjects in {subjects.index.name!r}, so visits repeat. If a subject has several "
            "series, such as lesions or eyes, their differences would pass for classes: give each series an id of its "
            "own. If the rows are copies or replicates, keep one or take their mean.",
            figures={"repeats": several["mean"].median(), "n_subjects": len(several)},
        )


def respelt_ids(subjects: Subjects, noun: str = "subject") -> Iterator[Finding]:
    if subjects.index.dtype.kind in "biuf":
        return
    if n_twice := pd.Index(map(spelling, subjects.index)).duplicated().sum():
        yield Finding(
            Kind.SPELLING,
            f"Column {subjects.index.name!r} spells {n_twice:,} id(s) in two ways, as a number and as text or with "
            f"and without spaces, and each counts as two {noun}s. Give the column one type, and strip it.",
        )


def per_subject(table: pd.DataFrame, subjects: Subjects) -> tuple[str, ...]:
    """The columns that have one value for each subject, repeated on its visits."""
    found = {name: _repeats(cells, subjects) for name, cells in table.items()}
    return tuple(name for name, (varies, chance) in found.items() if not varies.any() and chance.prod() < _BY_CHANCE)


def nearly_constant(cells: pd.Series, subjects: Subjects) -> Iterator[Finding]:
    """For a column that counts at each visit."""
    varies, chance = _repeats(cells, subjects)
    expected = (1 - chance).sum()
    few_vary = expected >= thresholds.VARYING_SUBJECTS and varies.sum() <= thresholds.VARYING_SHARE * expected
    if few_vary and cells.nunique() > _MIN_DISTINCT:
        yield Finding(
            Kind.VISITS,
            f"Column {cells.name!r} repeats one value on every visit of nearly all subjects, and counts once for each "
            "visit. If it belongs to the subject, make it the same on all visits, or blank it on all but one.",
            figures={"n_varying": varies.sum()},
        )


def _repeats(cells: pd.Series, subjects: Subjects) -> tuple[Array, Array]:
    """For each subject that has a value: whether its values vary, and the chance that fresh draws would not."""
    seen = (cells.notna() if cells.dtype.kind in "biuf" else cells.isin(distinct(cells))).to_numpy()
    levels, owner = pd.factorize(cells[seen])[0], pd.factorize(subjects.codes[seen])[0]
    first = levels[np.unique(owner, return_index=True)[1]]
    same_again = np.bincount(levels)[first] / max(len(levels), 1)
    return np.bincount(owner, levels != first[owner]) > 0, same_again ** (np.bincount(owner) - 1)
