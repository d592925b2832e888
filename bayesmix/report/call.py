"""The Python that repeats a fit or a selection."""

from collections.abc import Iterator

from bayesmix.data.rows import UNLABELLED
from bayesmix.findings import Kind
from bayesmix.models.specs import code
from bayesmix.record.record import Record
from bayesmix.report.study import Selection, Study
from bayesmix.text import listing

_IMPORTS = {"np.array(": "import numpy as np", "dist.": "import numpyro.distributions as dist"}


def python(study: Study) -> str:
    record, selection = study.record, study.selection
    if selection is None or study.chosen is None:
        lines = [f"model = {code(record.model)}", f"fit = bm.fit({_arguments('model', record, [record])})"]
    else:
        lines = [*_selecting(selection, record), f"fit = found.fits[{study.chosen!r}]"]
    lines += [
        f"fit = fit.mode({one.figures['mode']:.0f})"
        for one in record.diagnostics.findings
        if one.kind is Kind.CONDITIONAL
    ]
    if record.stacked:
        lines.append("fit = fit.stack_chains()")
    if record.classes != list(range(record.n_components)):
        lines.append(f"fit = fit.rename({record.classes!r})")
    imports = ["import bayesmix as bm"]
    imports += [line for name, line in _IMPORTS.items() if any(name in written for written in lines)]
    return "\n".join([*imports, "", *(f"# {line}" for line in _inputs(record)), *lines])


def _selecting(selection: Selection, record: Record) -> Iterator[str]:
    if call := getattr(selection, "call", ""):
        yield f"found = {call}"
        return
    yield "models = {"
    yield from (f"    {key!r}: {code(fit.record.model)}," for key, fit in selection.fits.items())
    yield "}"
    arguments = _arguments("models", record, [fit.record for fit in selection.fits.values()])
    criterion, k_prior = map(selection.table.attrs.get, ("criterion", "k_prior"))
    yield f"found = bm.select({arguments}, criterion={criterion!r}{f', k_prior={k_prior}' if k_prior else ''})"


def _inputs(record: Record) -> Iterator[str]:
    """What the reader must supply."""
    columns = record.binding.schema.inputs
    yield f"data: the table with the columns {listing(columns)}" if columns else "data: the program's arguments"
    if _has_weights(record):
        yield "sample_weight: how many times each row counts"
    if (record.rows.label != UNLABELLED).any():
        yield "labels: the class of each row where it is known"
    if record.diagnostics.has(Kind.INIT):
        yield "init: the start that was given"


def _has_weights(record: Record) -> bool:
    return record.design is None and record.full_data is None and bool((record.rows.weight != 1).any())


def _arguments(model: str, record: Record, every: list[Record]) -> str:
    """`every` holds all the records that the call makes. Where it chose their engines, it must choose again."""
    noted = any(other.diagnostics.has(Kind.ENGINE) for other in every)
    engine = None if noted or any(other.engine != record.engine for other in every) else record.engine
    groups = record.binding.schema.subject_column
    options = {
        "seed": str(record.seed),
        "sample_weight": _has_weights(record) and "sample_weight",
        "labels": (record.rows.label != UNLABELLED).any() and "labels",
        "init": record.diagnostics.has(Kind.INIT) and "init",
        "groups": groups and repr(groups),
        "survey": record.sampling and code(record.sampling.survey),
        "precision": record.placement.single and "'float32'",
        "backend": record.backend == "xla" and "'xla'",
    }
    first = [model, "data", *([code(engine)] if engine else [])]
    return ", ".join([*first, *(f"{name}={value}" for name, value in options.items() if value)])
