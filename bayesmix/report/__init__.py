"""A fit as one HTML page that needs nothing else: the verdict first, and then the evidence."""

import os
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.analysis.diagnostics import GOOD_ESS, GOOD_RHAT, approximation_limit
from bayesmix.report import markup, tables
from bayesmix.report.figures import figure
from bayesmix.report.markup import element, text
from bayesmix.report.study import Selection
from bayesmix.result import display
from bayesmix.result.distal import Distal
from bayesmix.result.fit import BaseFit as Fit

__all__ = ["render", "write"]

_CONFIDENT = 0.9


def write(
    path: str | os.PathLike[str],
    fit: Fit,
    *,
    selection: Selection | None = None,
    title: str | None = None,
    command: str | None = None,
    enumeration: pd.DataFrame | None = None,
    outcomes: Mapping[str, Distal] | None = None,
    predictors: pd.DataFrame | None = None,
    table: Any = None,
) -> None:
    """Write the page. A file at `path` is replaced whole or not at all."""
    from bayesmix.storage.atomic import replacing

    page = render(fit, title or "Mixture model", Fit(fit.record.on_held_rows).assignments(), table, selection)
    with replacing(Path(path).expanduser()) as draft:
        draft.write_text(page, "utf-8", newline="")


def render(fit: Fit, title: str, assignments: pd.DataFrame, table: Any, selection: Selection | None) -> str:
    """`table` holds the cells to show beside uncertain rows. `selection` is where the fit was chosen, if it was."""
    sections = {
        "Components": _components(fit, assignments),
        f"Uncertain {fit.record.noun}s": _uncertain_rows(fit, assignments, table),
        "Comparison": _comparison(fit, selection),
        "Checks": _checks(fit),
    }
    body = [
        text("h1", title),
        text("p", display.heading(fit.record)[0], "lead"),
        _verdict(fit, assignments),
        *(element("section", text("h2", name), *parts) for name, parts in sections.items()),
        text("footer", f"bayesmix {version('bayesmix')}, {fit.engine!r}, seed {fit.seed}"),
    ]
    style = files(__name__).joinpath("report.css").read_text(encoding="utf-8")
    return markup.page(f"{title}: mixture report", style, body)


def _row(fit: Fit) -> str:
    return "sampled row" if fit.record.full_data else fit.record.noun


def _verdict(fit: Fit, assignments: pd.DataFrame) -> str:
    confident = int((assignments["probability"] >= _CONFIDENT).sum())
    outcome = (
        f"The {_row(fit)}s fall into {assignments['component'].nunique()} component(s), and {confident:,} of "
        f"{len(assignments):,} belong to theirs with probability {_CONFIDENT} or more."
    )
    return element(
        "section",
        text("h2", fit.diagnostics.verdict),
        text("p", outcome),
        markup.bullets(fit.diagnostics.messages),
        style="verdict good" if fit.diagnostics.ok else "verdict doubtful",
    )


def _components(fit: Fit, assignments: pd.DataFrame) -> Iterator[str]:
    yield markup.bullets(display.heading(fit.record)[1:])
    yield markup.table(
        tables.sizes(assignments, fit.record.noun),
        f"Each {_row(fit)} is counted in its most probable component.",
    )
    yield figure("profiles", fit, "What sets the components apart.")
    yield figure("clusters", fit, "The rows, coloured by component. Doubtful rows are ringed.")
    estimates, n_hidden = display.component_table(fit.record)
    caption = display.caption(fit.record, n_hidden).replace("summary()", "`bayesmix summary`")
    yield markup.table(estimates.reset_index(names="parameter"), caption)


def _uncertain_rows(fit: Fit, assignments: pd.DataFrame, table: Any) -> Iterator[str]:
    rows = tables.least_certain(fit, assignments, table, n_rows=15, n_columns=6)
    if rows.empty:
        yield text(
            "p",
            f"Every {_row(fit)} belongs to its component with probability {tables.SURE} or more.",
        )
        return
    yield markup.table(rows, f"The {_row(fit)}s least sure of their component. assignments.csv has every one.")
    if fit.engine.has_posterior:
        meaning = "A wide interval would narrow with more data. A narrow one near 0.5 means that components overlap."
        yield text("p", meaning)


def _comparison(fit: Fit, selection: Selection | None) -> Iterator[str]:
    if fit.record.unknown_k:
        yield figure("n_clusters", fit, "The number of components was left to the data.")
    elif selection is None:
        yield text("p", "One model was fitted. To compare numbers of components, give a range such as -k 1-6.")
    else:
        yield text("p", f"{selection.reason} The rest of this report describes the recommended fit.")
        yield figure("comparison", selection.table, "How well each model predicts.")
        yield markup.table(
            selection.formatted().reset_index(), "Highest elpd first. dse is the standard error of elpd_diff."
        )


def _checks(fit: Fit) -> Iterator[str]:
    found = fit.diagnostics
    if fit.engine.has_chains:
        lines = [
            ("Largest R-hat", f"{found.max_rhat:.3f}", f"at most {GOOD_RHAT}"),
            ("Least effective sample size", f"{found.min_ess:,.0f}", f"at least {GOOD_ESS}"),
            ("Divergences", f"{found.divergences:,}", "0"),
        ]
    elif fit.engine.has_posterior:
        limit = approximation_limit(fit.record.draws)
        lines = [("Pareto k of the approximation", f"{found.pareto_k:.2f}", f"at most {limit:.2f}")]
    else:
        lines = [("EM converged", "yes" if fit.record.draws.converged else "no", "yes")]
    yield markup.table(pd.DataFrame(lines, columns=["check", "found", "wanted"]), "Whether the engine did its job.")
    yield figure(
        "ppc", fit, "The data against data simulated from the fit. Bars that end outside the lines show misfit."
    )
    if fit.engine.has_chains:
        yield figure("trace", fit, "After relabelling, each component should keep one level through all chains.")
    elif fit.engine.has_posterior:
        yield figure("elbo", fit, "The optimiser's progress, which should end level.")
