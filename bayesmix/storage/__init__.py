"""A fit as one netCDF file, with no pickle in it. docs/reference/file-format.md defines the format.

Every later release must open what this one writes: add to the document freely, but give a change of
meaning a new format number, and keep reading the old one.
"""

import math
import os
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesmix.analysis.criteria import log_mean_density
from bayesmix.data.rows import Rows
from bayesmix.data.survey import Sampling, Survey
from bayesmix.errors import BayesmixError, BayesmixWarning, DataError, FitWarning, ModelError, warn
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.numpyro.user import Program
from bayesmix.record.record import FullData, Record
from bayesmix.runtime import computing
from bayesmix.runtime.numerics import Array
from bayesmix.storage import outcome
from bayesmix.storage.formats import upgraded, with_saved_defaults
from bayesmix.storage.netcdf import read_file, write_file
from bayesmix.storage.resolved import restore_priors, write_priors
from bayesmix.storage.specs import read_spec, write_spec
from bayesmix.storage.training import read_training, write_training
from bayesmix.storage.values import Arrays, Json, from_json, to_json
from bayesmix.summaries.parameters import arviz_groups
from bayesmix.text import listing, render

__all__ = ["read", "write"]

_MAX_POINTWISE = 1.25e7  # log-likelihoods kept for ArviZ: 100 MB
_N_CHECKED_ROWS = 16


def write(record: Record, path: str | os.PathLike[str]) -> None:
    """Write a fit, with the training columns that it used. An earlier one is replaced whole or not at all."""
    arrays, whole = Arrays(), record.unconditional
    with record.computing():
        document = {
            "model": write_spec(record.model),
            "engine": write_spec(record.engine),
            "seed": int(record.seed),
            "backend": record.backend,
            "data": write_training(whole, arrays),
            "sampled_from": record.full_data and record.full_data.n_rows,
            "survey": _write_sampling(record.sampling, arrays),
            "priors": write_priors(whole.draws) if isinstance(record.model, Mixture) else None,
            **_write_posterior(whole, arrays),
            "conditional": _write_conditional(record, arrays) if record.all_draws else None,
            "diagnostics": outcome.write_diagnostics(record.diagnostics, arrays),
            "check": to_json(_check(record).tolist()),
        }
    write_file(Path(path).expanduser(), _arviz_groups(record), document, arrays)


def read(path: str | os.PathLike[str], model: Any = None) -> Record:
    """The record in a file. `model` is as in `bm.load`."""
    path = Path(path).expanduser()
    document, arrays = read_file(path)
    try:
        with computing(), warnings.catch_warnings():
            warnings.simplefilter("ignore", BayesmixWarning)  # these were given when the fit was made
            record, other_priors = _rebuild(upgraded(document), arrays, model)
        agrees = np.allclose(_check(record), from_json(document["check"]), rtol=1e-6, atol=1e-6, equal_nan=True)
    except BayesmixError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, AssertionError, RuntimeError) as error:
        raise DataError(
            f"{path} holds something that this release can't read ({error!r}). If a newer bayesmix wrote it, "
            "install that one; otherwise it is damaged."
        ) from error
    if not agrees:
        cause = "The file was altered" if model is None else "Either it is not the model that was fitted"
        cause += ", or this release has corrected a fault in that model's density. "
        cause += "Fit again." if model is None else "Pass the model unchanged, or fit again."
        raise ModelError(f"{record.model!r} does not give the densities that are recorded in {path}. {cause}")
    if other_priors:
        warn(
            f"The prior of {listing(other_priors)} is not the one that is recorded in {path}. The draws are as they "
            "were saved, but refits and prior summaries would use the new prior. "
            + ("Fit again for those." if model is None else "Pass the model unchanged."),
            FitWarning,
        )
    return record


def _rebuild(document: Json, arrays: Arrays, given: Any) -> tuple[Record, list[str]]:
    """The fit, and the parameters whose priors are not those that it was made with."""
    given = with_saved_defaults(given, document["model"])
    model = given if isinstance(given, Mixture | Program) else read_spec(document["model"], given)
    binding, rows = read_training(model, document["data"], arrays)
    other_priors: list[str] = []
    if document["priors"] is not None:
        draws = outcome.read_draws(document["draws"], binding.target, rows, arrays)
        binding, other_priors = restore_priors(binding, draws, document["priors"])
    common = {
        "model": model,
        "engine": read_spec(document["engine"]),
        "seed": document["seed"],
        "backend": document["backend"],
        "diagnostics": outcome.read_diagnostics(document["diagnostics"], arrays),
        "rows": rows,
        "sampling": _read_sampling(document.get("survey"), len(rows), arrays),
        "full_data": FullData(document["sampled_from"]) if document["sampled_from"] else None,
    }
    whole = Record(**common, **_read_posterior(document, binding, rows, arrays))
    if (conditional := document["conditional"]) is None:
        return whole, other_priors
    if not 0 < conditional["n_components"] <= binding.target.n_components:
        raise ValueError(f"{conditional['n_components']} clusters in {binding.target.n_components} components")
    remark = conditional.get("remark_text", conditional["remark"])
    fixed = binding.with_components(whole.draws.target, conditional["n_components"], remark)
    fixed = replace(fixed, classes=from_json(conditional.get("components", fixed.classes)))
    return Record(**common, **_read_posterior(conditional, fixed, rows, arrays), all_draws=whole), other_priors


def _write_sampling(sampling: Sampling | None, arrays: Arrays) -> Json:
    if sampling is None:
        return None
    numbers = {"clusters": arrays.add(sampling.cluster), "strata": arrays.add(sampling.stratum)}
    return {"columns": asdict(sampling.survey), "adjusted_criteria": sampling.adjusted_criteria, **numbers}


def _read_sampling(saved: Json, n_rows: int, arrays: Arrays) -> Sampling | None:
    if saved is None:
        return None
    cluster, stratum = arrays.read(saved["clusters"]), arrays.read(saved["strata"])
    if len(cluster) != n_rows or not 0 <= cluster.min() <= cluster.max() < len(stratum) <= n_rows > stratum.max():
        raise ValueError("a survey design that does not match the rows")
    return Sampling(Survey(**saved["columns"]), cluster, stratum, bool(saved.get("adjusted_criteria")))


def _write_posterior(record: Record, arrays: Arrays) -> Json:
    draws = outcome.write_draws(record.draws, record.binding.target, record.rows, arrays)
    return {"draws": draws, "permutation": arrays.add(record.permutation)}


def _write_conditional(record: Record, arrays: Arrays) -> Json:
    """The draws that have the most probable number of clusters, when K is unknown."""
    remark = record.binding.remarks[-1]
    about = {"n_components": len(record.classes), "components": to_json(record.classes)}
    return about | {"remark": render(remark), "remark_text": remark} | _write_posterior(record, arrays)


def _read_posterior(saved: Json, binding: Any, rows: Rows, arrays: Arrays) -> dict[str, Any]:
    draws = outcome.read_draws(saved["draws"], binding.target, rows, arrays)
    permutation, n_components = arrays.read(saved["permutation"]), binding.target.n_components
    orders = np.broadcast_to(np.arange(n_components), (math.prod(draws.shape), n_components))
    if not np.array_equal(np.sort(permutation), orders):
        raise ValueError("a relabelling that does not match the draws")
    return {"binding": binding, "draws": draws, "permutation": permutation}


def _check(record: Record) -> Array:
    """The log densities of some training rows, by which a model other than the fitted one is noticed."""
    step = max(1, len(record.rows) // _N_CHECKED_ROWS)
    rows = record.rows.take(np.arange(len(record.rows))[::step][:_N_CHECKED_ROWS])
    return record.reduce(rows, lambda _, values: (log_mean_density(values),))[0]


def _arviz_groups(record: Record) -> dict[str, Any]:
    """For other programs; `read` uses none of it."""
    groups = arviz_groups.of_parameters(record)
    plain = (record.rows.weight == 1).all() and not (
        arviz_groups.obstacle(record, _MAX_POINTWISE) or not arviz_groups.has_scores(record)
    )
    return groups | arviz_groups.of_rows(record) if plain else groups
