"""What the engine found: the raw draws and the diagnostics."""

from dataclasses import replace
from inspect import signature
from typing import Any, get_args

import jax
import numpy as np
import pandas as pd

from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import Draws, Optimum
from bayesmix.errors import ModelError
from bayesmix.findings import Finding, Kind, Remedy, Severity
from bayesmix.findings.diagnostics import Diagnostics
from bayesmix.runtime import tracing
from bayesmix.runtime.numerics import Params
from bayesmix.storage.tables import read_table, write_table
from bayesmix.storage.values import Arrays, Json, from_json, to_json

_REMEDIES = {kind.__name__: kind for kind in get_args(Remedy)}


def write_draws(draws: Draws, bound: Target, rows: Rows, arrays: Arrays) -> Json:
    """`bound` is the target as it was before the engine had it."""
    first_rows = pd.Series(np.arange(len(rows)), rows.hashes()).groupby(level=0).first()
    positions = [optimum.u for optimum in draws.optima]
    return {
        "parameters": {name: arrays.add(values) for name, values in draws.params.items()},
        "stats": {name: arrays.add(values) for name, values in draws.stats.items()},
        "exact": str(jax.tree.structure(draws.target)) != str(jax.tree.structure(bound)),
        "optima": [_write_fields(optimum, but=("u",)) for optimum in draws.optima],
        "optima_positions": arrays.add(np.array(positions)) if np.size(positions) else None,
        "chain_optima": list(draws.chain_modes),
        "landmarks": {
            "rows": arrays.add(first_rows.loc[draws.relabelling_rows.hashes()].to_numpy()),
            "weights": arrays.add(draws.relabelling_rows.weight),
        },
        "converged": bool(draws.converged),
        "elbo": arrays.add(draws.elbo) if len(draws.elbo) else None,
        "pareto_k": to_json(draws.pareto_k),
    }


def read_draws(saved: Json, bound: Target, rows: Rows, arrays: Arrays) -> Draws:
    params, stats = ({name: arrays.read(at) for name, at in saved[part].items()} for part in ("parameters", "stats"))
    _require_parameters_of(bound, params)
    relabelling_rows = rows.take(arrays.read(saved["landmarks"]["rows"]))
    at = saved.get("optima_positions")
    positions = arrays.read(at) if at else np.zeros((len(saved["optima"]), 0))
    optima = (_read_fields(Optimum, one, u=u) for one, u in zip(saved["optima"], positions, strict=True))
    return Draws(
        target=bound.exact() if saved["exact"] else bound,
        params=params,
        stats=stats,
        optima=tuple(optima),
        relabelling_rows=replace(relabelling_rows, weight=arrays.read(saved["landmarks"]["weights"])),
        chain_modes=tuple(saved["chain_optima"]),
        converged=saved["converged"],
        elbo=arrays.read(saved["elbo"]) if saved["elbo"] else np.zeros(0),
        pareto_k=from_json(saved["pareto_k"]),
    )


def _require_parameters_of(target: Target, params: Params) -> None:
    with tracing:
        expected = jax.eval_shape(lambda target, u: target.constrain(u)[0], target, np.zeros(target.size))
    wanted = {name: value.shape for name, value in expected.items()}
    found = {name: values.shape[2:] for name, values in params.items()}
    if not wanted.items() <= found.items():
        raise ModelError(
            f"The model has the parameters {wanted}, and the saved fit {found}. Pass the model that was fitted."
        )


def write_diagnostics(diagnostics: Diagnostics, arrays: Arrays) -> Json:
    return _write_fields(diagnostics, but=("findings", "optima")) | {
        "findings": list(map(_write_finding, diagnostics.findings)),
        "optima": write_table(diagnostics.optima, arrays),
    }


def read_diagnostics(saved: Json, arrays: Arrays) -> Diagnostics:
    findings = tuple(map(_read_finding, saved["findings"]))
    return _read_fields(Diagnostics, saved, findings=findings, optima=read_table(saved["optima"], arrays))


def _write_finding(finding: Finding) -> Json:
    """`message` and `harmless` are for other programs."""
    remedy = finding.remedy and {"class": type(finding.remedy).__name__, "arguments": _write_fields(finding.remedy)}
    return _write_fields(finding) | {"remedy": remedy, "message": finding.message, "harmless": finding.harmless}


def _read_finding(saved: Json) -> Finding:
    remedy = saved["remedy"] and _read_fields(_REMEDIES[saved["remedy"]["class"]], saved["remedy"]["arguments"])
    return _read_fields(Finding, saved, kind=Kind(saved["kind"]), severity=Severity(saved["severity"]), remedy=remedy)


def _write_fields(record: Any, but: tuple[str, ...] = ()) -> Json:
    return {name: to_json(getattr(record, name)) for name in signature(type(record)).parameters if name not in but}


def _read_fields(kind: Any, saved: Json, /, **given: Any) -> Any:
    """A field that the file lacks takes its default, and one that this release lacks is passed over."""
    names = [name for name in signature(kind).parameters if name in saved and name not in given]
    return kind(**{name: from_json(saved[name]) for name in names}, **given)
