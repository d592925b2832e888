"""The page from top to bottom. A section that yields nothing is left out."""

import warnings
from collections.abc import Callable, Iterator
from importlib.resources import files

import numpy as np

from bayesmix import plot
from bayesmix.checks.approximation import pareto_limit
from bayesmix.errors import BayesmixError, BayesmixWarning
from bayesmix.findings import Kind, thresholds
from bayesmix.report import auxiliary, budget, choice, estimates, markup, methods, quality, structure
from bayesmix.report.figures import figure
from bayesmix.report.markup import element, text
from bayesmix.report.study import LEVEL, Study
from bayesmix.report.wording import counted, joined, p_value
from bayesmix.text import WITHHELD


def render(study: Study, title: str) -> str:
    sections: dict[str, Callable[[Study], Iterator[str]]] = {
        "Choice of model": choice.section,
        "Profiles": estimates.profiles,
        "Known groups": structure.known_groups,
        "Transitions": structure.transitions,
        "Classes of units": structure.unit_classes,
        "Classification quality": quality.classification,
        "Accuracy of the tests": quality.accuracy,
        "Goodness of fit": quality.goodness,
        "Local dependence": quality.local_dependence,
        "Outcomes": auxiliary.outcomes,
        "Predictors of class": auxiliary.predictors,
        "Checks": _checks,
        "Methods": methods.section,
        "Appendix": estimates.appendix,
    }
    if not study.record.finite:  # none of its numbers can be used
        sections = {"Methods": methods.section}
    contents = {name: content for name, section in sections.items() if (content := _content(section, study))}
    body = [
        text("h1", title),
        text("p", methods.headline(study), "lead"),
        element("header", _content(_verdict, study), style="good" if study.record.diagnostics.ok else "doubtful"),
        markup.sections(contents),
    ]
    return markup.page(title, files(__package__).joinpath("report.css").read_text(encoding="utf-8"), body)


def _content(section: Callable[[Study], Iterator[str]], study: Study) -> str:
    """A section's HTML. Its warnings, and any refusal, go on the page, which is all that its reader will see."""
    parts: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BayesmixWarning)
        try:
            parts.extend(section(study))
        except BayesmixError as error:
            parts.append(markup.note(f"This could not be computed. {study.shown(error.text)}"))
    notes = {study.shown(one.message.text): None for one in caught if isinstance(one.message, BayesmixWarning)}
    for other in caught:
        if not issubclass(other.category, BayesmixWarning):
            warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    return "".join([*parts, *map(markup.note, notes)])


def _verdict(study: Study) -> Iterator[str]:
    found = study.record.diagnostics
    yield text("h2", found.verdict)
    cautions = [study.shown(finding.text) for finding in found.problems]
    cautions += choice.cautions(study)
    if study.n_dependent and not found.has(Kind.DEPENDENCE):
        cautions.append(
            f"Local dependence is more than chance explains in {counted(study.n_dependent, 'pair')} of columns that "
            "the model holds independent. None was strong enough to change the verdict."
        )
    if (test := budget.goodness(study.record)) and test.p <= LEVEL:
        cautions.append(
            f"The test of fit rejects this model, with {p_value(test.p, 'p')}. It may need more classes, or some "
            "dependence within them."
        )
    yield markup.bullets(cautions)
    if any(WITHHELD in caution for caution in cautions):
        yield markup.note("Rows' ids and cells are withheld from this page. The fit's diagnostics have them.")
    if study.record.finite and study.record.n_components > 1:
        classes = study.classification
        shares = (f"{name} ({share:.0%})" for name, share in classes.sizes["mean"].items())
        yield markup.paragraph(
            f"The classes are {joined(shares, 12)}.",
            f"The relative entropy is {classes.entropy:.2f}, where 1 means that every {study.record.noun}'s class is "
            "certain.",
        )


def _checks(study: Study) -> Iterator[str]:
    record, found = study.record, study.record.diagnostics
    if record.engine.has_chains:
        lines = [
            ("Largest R-hat", f"{found.max_rhat:.3f}", f"at most {thresholds.MAX_RHAT}"),
            ("Least effective sample size", f"{found.min_ess:,.0f}", f"at least {thresholds.MIN_ESS}"),
        ]
        if "diverging" in record.draws.stats:
            lines.append(("Divergences", f"{found.divergences:,}", "0"))
    else:
        lines = [("Converged", "yes" if record.draws.converged else "no", "yes")]
    if not np.isnan(found.pareto_k):
        limit = pareto_limit(record.draws)
        lines.append(("Pareto k of the approximation", f"{found.pareto_k:.2f}", f"at most {limit:.2f}"))
    if found.replicated and record.n_components > 1:
        lines.append(("Starts that reached the best optimum", f"{found.replicated:,}", "at least 2"))
    yield markup.table("Whether the estimation did its job.", ["Check", "Found", "Wanted"], lines)
    yield markup.bullets(study.shown(finding.text) for finding in found.findings if finding.harmless)
    caption = "The data against data simulated from the fit. Bars that end outside the lines show misfit."
    yield figure(caption, plot.ppc, study.titled, prob=study.prob) if budget.can_simulate(record) else ""
    if record.engine.has_chains:
        yield figure(
            "After relabelling, each class should keep one level through all chains.", plot.trace, study.titled
        )
    elif record.engine.has_posterior:
        yield figure("The optimiser's progress, which should end level.", plot.elbo, study.titled)
