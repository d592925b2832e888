"""An analysis as text for a reader, and as JSON for a script."""

import json
import math
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

from bayesmix import __version__
from bayesmix.cli.analysis import Analysis
from bayesmix.cli.messages import worded
from bayesmix.cli.output import records
from bayesmix.cli.results import tables
from bayesmix.errors import Notice
from bayesmix.findings import Finding
from bayesmix.report.tables import least_certain
from bayesmix.result.fit import Fit
from bayesmix.result.selection import Search
from bayesmix.summaries.parameters import display

_NEGLIGIBLE = 0.005


def as_text(found: Analysis, every_parameter: bool = False) -> str:
    parameters = [f"Every parameter\n{found.fit.summary(prob=found.prob).to_string()}"] if every_parameter else []
    return "\n\n".join([*_paragraphs(found), *parameters]) + "\n"


def _paragraphs(found: Analysis) -> Iterator[str]:
    fit = found.shown
    if found.selection is not None:
        yield found.selection.as_text(found.prob)
    # That of a search's finalists would say little more than its own table, unless it has the bootstrap test.
    if found.enumeration is not None and ("blrt_p" in found.enumeration or not isinstance(found.selection, Search)):
        digits = dict.fromkeys(["entropy", "smallest", "vlmr_p", "lmr_p"], 3)
        rounded = found.enumeration.round({name: digits.get(name, 1) for name in found.enumeration})
        yield f"Enumeration\n{rounded.drop(columns='blrt_p', errors='ignore').to_string(na_rep='', line_width=140)}"
    yield worded(display.as_text(fit.record, found.prob))
    if fit.record.unknown_k:
        likely = (f"{count}: {share:.2f}" for count, share in fit.n_clusters().items() if share >= _NEGLIGIBLE)
        yield f"Probability of each number of clusters\n{', '.join(likely)}"
    if found.merged is not None:
        yield f"{found.merged.headline}\n\n{found.merged.table_as_text(found.prob)}"
    if found.invariance is not None:
        yield f"Test of equal items\n{found.invariance.to_string(float_format='{:.6g}'.format, na_rep='')}"
    yield from map(str, found.outcomes.values())
    against = f"against class {fit.record.classes[0] if found.reference is None else found.reference}"
    titled = {
        f"Class predictors, {against}": found.predictors,
        f"Class predictors in the model, {against}": found.contrasts,
    }
    if found.accuracy is not None:
        titled[f"Accuracy of the tests for class {found.accuracy.attrs['diseased']}"] = found.accuracy
    for title, table in ((title, table) for title, table in titled.items() if table is not None):
        yield f"{title}\n{table.to_string(float_format='{:.3g}'.format)}"
    if test := found.goodness:
        tests = test.table.drop(columns="method").round(3)
        yield f"{textwrap.fill(test.description, 100)}\n{tests.to_string(na_rep='')}"
    rows = least_certain(fit.record, found.assignments, found.table, n_rows=8, n_columns=4, prob=found.prob)
    row = "sampled row" if fit.record.full_data else fit.record.noun
    yield f"Least certain {row}s\n{rows.to_string(index=False)}" if len(rows) else f"No {row}'s component is in doubt."


def as_json(found: Analysis, options: Namespace, files: list[Path]) -> str:
    """One object. A figure that does not exist is null."""
    fit, checks = found.shown, found.shown.diagnostics
    figures = {
        "log_likelihood": fit.log_likelihood,
        "entropy": Fit(fit.record.on_held_rows).classification().entropy,
        "max_rhat": checks.max_rhat,
        "min_ess": checks.min_ess,
        "pareto_k": checks.pareto_k,
    }
    named = tables(found)
    if fit.record.unknown_k:
        named["n_clusters"] = fit.n_clusters().to_frame()
    if found.selection is not None:
        named["comparison"] = found.selection.table.rename_axis("model")
    document = {
        "ok": checks.ok,
        "verdict": checks.verdict,
        "findings": list(map(_finding, checks.findings)),
        "notices": [worded(warning) for warning in options.warned if isinstance(warning, Notice)],
        "warnings": [worded(warning) for warning in options.warned if not isinstance(warning, Notice)],
        "version": __version__,
        "model": repr(fit.model),
        "reason": found.selection.reason if found.selection else None,
        "engine": repr(fit.engine),
        "backend": fit.backend,
        "seed": fit.seed,
        "prob": found.prob,
        "columns": fit.record.binding.schema.names or None,
        "n_rows": int(fit.record.n_rows),
        "n_components": int(fit.record.n_components),
        "clusters": found.clusters and found.clusters.members,
        **_finite(figures),
        "divergences": int(checks.divergences),
        **{name: records(table) for name, table in named.items()},
        "files": [str(path) for path in files],
    }
    return json.dumps(document, ensure_ascii=False, indent=1, allow_nan=False, default=str) + "\n"


def _finding(finding: Finding) -> dict[str, object]:
    remedy = finding.remedy and {"action": type(finding.remedy).__name__, **asdict(finding.remedy)}
    about = {"kind": finding.kind, "message": finding.message, "harmless": finding.harmless}
    return about | {"severity": finding.severity, "figures": _finite(finding.figures), "remedy": remedy}


def _finite(figures: Mapping[str, float]) -> dict[str, float | None]:
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}
