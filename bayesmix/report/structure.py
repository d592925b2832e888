"""The prior on z, where that is more than one set of class sizes: known groups, transitions, and classes of units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesmix import plot
from bayesmix.data.links import INITIAL, TRANSITION
from bayesmix.data.rows import GATE
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.report import markup
from bayesmix.report.estimates import by_class
from bayesmix.report.figures import figure
from bayesmix.report.study import Study
from bayesmix.report.wording import counted, estimates, joined, plain
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes import transitions as chain
from bayesmix.summaries.classes.assignments import assignments
from bayesmix.summaries.classes.profiles import STATISTICS

_MAX_LINES = 120


def known_groups(study: Study) -> Iterator[str]:
    if by := study.record.binding.schema.by:
        labels = [[plain(level)] for level in by.levels or ()]
        yield from _shares(study, "pi_by_group", "The classes' sizes in each group", [by.name], labels)


def transitions(study: Study) -> Iterator[str]:
    record, schema = study.titled, study.record.binding.schema
    if not (schema.links and schema.links.waves) or record.n_components == 1:
        return
    caption = "The classes' sizes, and the moves between them that are expected given the data."
    yield figure(caption, plot.transitions, study.thinned)
    if schema.links.unit:
        labels = [[plain(level)] for level in schema.known_groups] or [["All"]]
        yield from _shares(study, "initial", "The classes' sizes at the first wave", ["Subjects"], labels)
    table, size = chain.transitions(record, None, None, None, study.prob), record.n_components
    if len(table) > _MAX_LINES * size:
        yield markup.note("The transitions are too many to print. fit.transitions() has them.")
    else:
        heads = table.iloc[::size, : -len(STATISTICS) - 1].rename(columns={"from": "From"})
        numeric = (
            [one.name for one in schema.covariates_of(TRANSITION) if not one.levels]
            if TRANSITION in schema.designs
            else []
        )
        caption = "The probability of each class one wave later" + f", averaged over {joined(numeric)}" * bool(numeric)
        labels, figures = heads.map(plain).to_numpy().tolist(), table[STATISTICS].to_numpy().reshape(-1, size, 3)
        yield from by_class(study, caption, list(heads), labels, figures, [".3f"] * len(labels))
    if "transition_coef" in record.binding.variables:
        yield from _coefficients(study, "transition_coef", "The log odds of each move against staying", ["From", "To"])
    if "initial_coef" in record.binding.variables:
        yield from _coefficients(
            study, "initial_coef", "The log odds of each first class against their mean", ["Class"]
        )


def unit_classes(study: Study) -> Iterator[str]:
    record, links = study.titled, study.record.binding.schema.links
    if links is None or links.waves is not None:
        return
    sizes, assigned = _figures(study, "unit_pi"), assignments(study.thinned, None, study.prob, units=True)
    mixes = [[f"Unit class {number}"] for number in range(len(sizes))]
    sure = assigned.groupby("unit_class")["probability"].agg(["size", "mean"]).reindex(range(len(sizes)))
    yield markup.table(
        f"The classes of the {counted(len(assigned), 'unit')} in {links.unit}, with {study.interval}s.",
        ["Units", "Share", "Assigned", "Their mean probability"],
        (
            [*name, share, f"{np.nan_to_num(count):,.0f}", "" if np.isnan(mean) else f"{mean:.2f}"]
            for name, share, (count, mean) in zip(mixes, estimates(sizes, ".3f"), sure.to_numpy(), strict=True)
        ),
    )
    if record.n_components > 1:
        yield from _shares(
            study, "pi_within", "The sizes of the rows' classes in each class of units", ["Units"], mixes
        )


def _figures(study: Study, name: str) -> Array:
    """[entries, 3] of one variable."""
    record = study.titled
    return tabulate(record, lambda at: record.reported(at)[name].reshape(len(at.permutation), -1), study.prob)[
        STATISTICS
    ].to_numpy()


def _shares(study: Study, name: str, caption: str, heads: list[str], labels: list[list[str]]) -> Iterator[str]:
    figures = _figures(study, name).reshape(study.record.n_components, -1, 3).swapaxes(0, 1)
    yield from by_class(study, caption, heads, labels, figures, [".3f"] * len(labels))


def _coefficients(study: Study, name: str, caption: str, heads: list[str]) -> Iterator[str]:
    binding = study.titled.binding
    coords = [binding.coords[dim] for dim in binding.variables[name].dims]
    lines = [
        [*(plain(own[n]) for own, n in zip(coords, place, strict=True)), *estimates(figures[None])]
        for place, figures in zip(np.ndindex(*map(len, coords)), _figures(study, name), strict=True)
        if figures.any()
    ]
    heads = [*heads, "Term", *["Group"] * bool(binding.schema.by)]
    if len(lines) <= _MAX_LINES:
        yield markup.table(f"{caption}, with {study.interval}s.", [*heads, "Log odds"], lines, range(len(heads)))


def sentences(record: Record) -> Iterator[str]:
    """For the methods."""
    binding, schema = record.binding, record.binding.schema
    formulas = {name: design.formula for name, design in schema.designs.items()}
    if (links := schema.links) and links.waves:
        whose = (
            f"each of {counted(len(record.rows.units), 'subject')} ({links.unit})" if links.unit else "the one series"
        )
        yield f"Each row had its own class, in a first-order Markov chain over {links.waves.name} within {whose}."
        yield (
            f"The transition probabilities followed {formulas[TRANSITION]}."
            if TRANSITION in formulas
            else "The transition probabilities were constant."
        )
        yield f"The first class followed {formulas[INITIAL]}." if INITIAL in formulas else ""
        skipped: Any = record.rows
        yield "Waves without a row were summed out." * (skipped.n_steps > len(skipped))
    elif links:
        yield (
            f"The rows were nested in {counted(len(record.rows.units), 'unit')} ({links.unit}), each of which was in "
            f"one of {counted(record.draws.target.coupling.n_states, 'class')} with its own sizes of the rows' classes "
            "(Vermunt 2003)."
        )
    if GATE in formulas:
        yield f"Class probabilities followed a multinomial logistic regression, {formulas[GATE]}."
    if schema.by:
        varying = list(dict.fromkeys(name for own in binding.choices if own.group is not None for name in own.columns))
        items = (
            f"and so did the parameters of {joined(varying)}" if varying else "and all other parameters were held equal"
        )
        yield f"The class probabilities differed between the groups of {schema.by.name}, {items}."
        yield "Classes were matched across the groups by the means of their rows." * (len(varying) == len(schema.names))
