"""How well the classes can be told apart, and whether they explain the columns' dependence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesmix import plot
from bayesmix.report import budget, markup, tables
from bayesmix.report.figures import figure
from bayesmix.report.study import LEVEL, Study
from bayesmix.report.wording import class_title, counted, estimates, joined, number, p_value, plain
from bayesmix.summaries.classes.accuracy import MEASURES
from bayesmix.summaries.classes.assignments import assignments as assignment_table
from bayesmix.text import percent

_CONFIDENT = 0.9
_MAX_MATRIX = 12  # classes
_N_ROWS, _N_CELLS, _N_PAIRS = 10, 4, 10
_FEWEST_IN_PATTERN = 5  # rows
_FEWEST_IN_MAP = 6  # pairs


def classification(study: Study) -> Iterator[str]:
    if study.record.n_components < 2:
        return
    found, record, noun = study.classification, study.thinned, study.noun
    assignments, weight = assignment_table(record, None, study.prob), record.counted.weight
    confident = weight @ (assignments["probability"].to_numpy() >= _CONFIDENT) / weight.sum()
    thinned = record.n_draws < study.record.n_draws
    yield markup.paragraph(
        f"Each {noun} is assigned to its most probable class. The relative entropy is {found.entropy:.3f}, and "
        f"{confident:.1%} of the {noun}s belong to their class with probability {_CONFIDENT} or more.",
        "Counts and shares are weighted." if (study.record.rows.weight != 1).any() else "",
        f"This section uses {record.n_draws:,} of the {study.record.n_draws:,} draws." if thinned else "",
    )
    shares = estimates(found.sizes[["mean", "lower", "upper"]].to_numpy(), ".1%")
    mean, recovered = ([number(p, ".3f") for p in np.diag(own)] for own in (found.mean_probabilities, found.errors))
    yield markup.table(
        f"The classes' sizes, with {study.interval}s. Mean probability is that of the class among those assigned to "
        "it, and recovered is the share of its true members who are assigned to it.",
        ["Class", "Share", "Assigned", "Mean probability", "Recovered"],
        zip(study.titles, shares, map("{:,}".format, found.sizes["assigned"]), mean, recovered, strict=True),
    )
    if 2 < study.record.n_components <= _MAX_MATRIX:  # of two classes, the table above says it all
        yield _matrix("The mean probability of each class, by assigned class.", "Assigned", found.mean_probabilities)
        yield _matrix("The probability of each assignment, by true class.", "True", found.errors)
    if study.shows_rows:
        yield from _least_certain(study, assignments)


def _matrix(caption: str, given: str, table: pd.DataFrame) -> str:
    rows = ([name, *(number(value, ".3f") for value in row)] for name, row in table.iterrows())
    return markup.table(caption, [given, *table.columns], rows)


def _least_certain(study: Study, assignments: pd.DataFrame) -> Iterator[str]:
    # A blank row is as unsure as can be, and of no interest.
    counts = study.record.counted.weight > 0
    assignments = assignments.assign(probability=np.where(counts, assignments["probability"], 1))
    rows = tables.least_certain(study.titled, assignments, study.cells, _N_ROWS, _N_CELLS, study.prob)
    if rows.empty:
        return
    caption = f"The {study.noun}s that are least sure of their class."
    if study.record.engine.has_posterior:
        caption += " A wide interval would narrow with more data. A narrow one means that classes overlap."
    header = [rows.columns[0], "Class", "Probability", *rows.columns[3:]]
    yield markup.table(caption, header, rows.to_numpy().tolist(), (0, 1))


def accuracy(study: Study) -> Iterator[str]:
    if (table := study.accuracy) is None:
        return
    cells = [
        f"{own['mean']:.3f} (fixed)"
        if own["fixed"]
        else estimates(np.array([[own["mean"], own["lower"], own["upper"]]]), ".3f")[0]
        for own in table.to_dict("records")
    ]
    mass, tests = percent(table.attrs.get("prob", study.prob)), table.index.get_level_values("test")[1 :: len(MEASURES)]
    prevalence = " ".join(cells[0]) if isinstance(cells[0], tuple) else cells[0]
    dependent = list(map(class_title, table.attrs.get("dependent", ())))
    yield markup.table(
        f"Each test's accuracy for {class_title(table.attrs.get('diseased'))}, whose prevalence is {prevalence}, with "
        f"{mass} intervals. Predictive values hold at that prevalence."
        + (f" The model lets the tests depend on each other in {joined(dependent)}." if dependent else ""),
        ["Test", "Sensitivity", "Specificity", "Positive predictive value", "Negative predictive value"],
        ([name, *cells[1 + len(MEASURES) * place :][: len(MEASURES)]] for place, name in enumerate(tests)),
    )


def goodness(study: Study) -> Iterator[str]:
    if (found := budget.goodness(study.record)) is None:
        if budget.has_patterns(study.record):
            yield markup.note("The table of patterns is too sparse to say much. fit.goodness_of_fit() tests it anyway.")
        return
    tests = ("Likelihood ratio, G²", found.g2, found.p), ("Pearson's X²", found.x2, found.p_x2)
    yield markup.table(
        f"{found.description} A small p says that the model does not fit.",
        ["Test", "Statistic", "Degrees of freedom", "p"],
        ([name, number(value, ",.2f"), f"{found.df:,}", p_value(p)] for name, value, p in tests),
    )
    # A rare pattern is some row's own answers.
    common = found.patterns if study.shows_rows else found.patterns[found.patterns["observed"] >= _FEWEST_IN_PATTERN]
    if len(common):
        yield markup.table(
            f"The commonest patterns of {joined(found.patterns.columns[:-3], 30)}, in that order.",
            ["Pattern", "Observed", "Expected", "Residual"],
            (
                [", ".join(map(plain, answers)), f"{observed:,.0f}", f"{expected:,.1f}", f"{residual:z.2f}"]
                for *answers, observed, expected, residual in common.head(_N_ROWS).itertuples(index=False)
            ),
        )


def local_dependence(study: Study) -> Iterator[str]:
    if not isinstance(found := study.dependence, pd.DataFrame):
        yield markup.note(found) if found else ""
        return
    if study.n_simulated:
        outcome = (
            f"In {study.n_dependent or 'none'} of them it is more than chance explains: p is at most {LEVEL} after "
            f"allowing for having looked at every pair, from {study.n_simulated} tables simulated and fitted again."
        )
    elif study.record.has_counts:
        outcome = "The p-values take too long for a report. fit.local_dependence() gives them."
    else:
        outcome = f"There are no p-values, since simulated {study.record.noun}s would not be sampled as these were."
    given = ", given any trait" * any(part.has_trait for part in study.record.parts)
    yield markup.paragraph(
        f"The model holds {counted(len(found), 'pair')} of columns independent within a class{given}. A pair's "
        "bivariate residual measures the dependence that is left, and is near 1 or below where the model is right.",
        outcome,
    )
    tests = ["p", "p_adjusted"] if study.n_simulated else []
    yield markup.table(
        "The pairs with the largest residuals." if len(found) > _N_PAIRS else "Each pair's residual.",
        ["First", "Second", "Residual", "p", "Adjusted p"][: 3 + len(tests)],
        (
            [pair["first"], pair["second"], number(pair["residual"], ",.1f"), *(p_value(pair[name]) for name in tests)]
            for pair in found.head(_N_PAIRS).to_dict("records")
        ),
        (0, 1),
    )
    if len(found) >= _FEWEST_IN_MAP:
        yield figure("The bivariate residual of each pair.", plot.local_dependence, found)
