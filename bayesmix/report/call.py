"""The Python that repeats a fit or a selection."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from bayesmix.data.rows import UNLABELLED
from bayesmix.data.survey import Survey
from bayesmix.errors import listing
from bayesmix.families.columns import Columns
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.mixture.unknown import read_k_prior
from bayesmix.models.numpyro.user import Program
from bayesmix.report.study import Selection, Study
from bayesmix.result.record import Record
from bayesmix.storage.priors import describe_prior
from bayesmix.storage.specs import REGISTRY

_IMPORTS = {"np.array(": "import numpy as np", "dist.": "import numpyro.distributions as dist"}


def python(study: Study) -> str:
    record, selection = study.record, study.selection
    if selection is None or study.chosen is None:
        lines = [f"model = {code(record.model)}", f"fit = bm.fit({_arguments('model', record, [record])})"]
    else:
        lines = [*_selecting(selection, record), f"fit = found.fits[{study.chosen!r}]"]
    if record.stacked:
        lines.append("fit = fit.stack_chains()")
    if record.classes != list(range(record.n_components)):
        lines.append(f"fit = fit.rename({record.classes!r})")
    imports = ["import bayesmix as bm"]
    imports += [line for name, line in _IMPORTS.items() if any(name in own for own in lines)]
    return "\n".join([*imports, "", *(f"# {line}" for line in _inputs(record)), *lines])


def _selecting(selection: Selection, record: Record) -> Iterator[str]:
    if call := getattr(selection, "call", ""):
        yield f"found = {call}"
        return
    yield "models = {"
    yield from (f"    {key!r}: {code(fit.record.model)}," for key, fit in selection.fits.items())
    yield "}"
    arguments = _arguments("models", record, [fit.record for fit in selection.fits.values()])
    yield f"found = bm.select({arguments}, criterion={selection.table.attrs.get('criterion')!r})"


def _inputs(record: Record) -> Iterator[str]:
    """What the reader must supply."""
    if record.mixture is None:
        yield "data: the program's arguments"
    else:
        yield f"data: the table with the columns {listing(record.mixture.schema.inputs)}"
    if _has_weights(record):
        yield "sample_weight: how many times each row counts"
    if (record.rows.label != UNLABELLED).any():
        yield "labels: the class of each row where it is known"


def _has_weights(record: Record) -> bool:
    return record.sampling is None and record.full_data is None and bool((record.rows.weight != 1).any())


def _arguments(model: str, record: Record, every: list[Record]) -> str:
    """`every` holds all the records that the call makes. Where it chose their engines, it must choose again."""
    noted = any(finding.kind == "engine" for own in every for finding in own.diagnostics.findings)
    engine = None if noted or any(own.engine != record.engine for own in every) else record.engine
    groups = record.mixture and record.mixture.groups
    options = {
        "seed": str(record.seed),
        "sample_weight": _has_weights(record) and "sample_weight",
        "labels": (record.rows.label != UNLABELLED).any() and "labels",
        "groups": groups and repr(groups),
        "survey": record.sampling and code(record.sampling.survey),
        "precision": record.placement.single and "'float32'",
        "backend": record.backend == "xla" and "'xla'",
    }
    first = [model, "data", *([code(engine)] if engine else [])]
    return ", ".join([*first, *(f"{name}={value}" for name, value in options.items() if value)])


def code(value: Any) -> str:
    """The expression that makes a model or an engine, without the options that are at their defaults."""
    name = type(value).__name__
    if isinstance(value, Program):
        function = repr(value).removeprefix("from_numpyro(").removesuffix(")")
        return f"bm.from_numpyro({', '.join([function, *_options(value, but=('fn',))])})"
    if isinstance(value, Columns):
        return f"bm.Columns({code(dict(value.blocks))})"
    if isinstance(value, Mixture) and _has_default_k_prior(value):
        return f"bm.Mixture({', '.join(_options(value, but=('k_prior',)))})"
    if REGISTRY.get(name) is type(value) or isinstance(value, Survey):
        return f"bm.{name}({', '.join(_options(value))})"
    if isinstance(value, Distribution):
        return _distribution(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)}: {code(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(code, value))}]"
    if hasattr(value, "tolist"):
        return f"np.array({value.tolist()!r})" if np.ndim(value) else code(value.tolist())
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    return f"{name}({', '.join(_options(value))})" if is_dataclass(value) else repr(value)


def _has_default_k_prior(model: Mixture) -> bool:
    return model.k_prior is not None and np.allclose(model.k_prior, read_k_prior(None, model.max_components), 1e-12, 0)


def _key(key: Any) -> str:
    if isinstance(key, tuple):
        return repr(tuple(item.item() if isinstance(item, np.generic) else item for item in key))
    return code(key)


def _options(spec: Any, but: tuple[str, ...] = ()) -> Iterator[str]:
    """Required arguments go by position, as does a Mixture's family."""
    by_position = isinstance(spec, Mixture)
    for field in sorted(fields(spec), key=lambda field: bool(field.kw_only)):
        if not field.init or field.name in but:
            continue
        default = field.default if field.default_factory is MISSING else field.default_factory()
        written = code(getattr(spec, field.name))
        if default is not MISSING and written == code(default):
            by_position = False
        elif not field.kw_only and (by_position or default is MISSING):
            yield written
        else:
            yield f"{field.name}={written}"


def _distribution(prior: Distribution) -> str:
    arguments = (f"{name}={code(getattr(prior, name))}" for name in describe_prior(prior)["arguments"])
    module = "dist." if type(prior).__module__.startswith("numpyro.") else ""
    return f"{module}{type(prior).__name__}({', '.join(arguments)})"
