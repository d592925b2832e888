"""A fit as one netCDF file, with no pickle in it. docs/saved-fits.md defines the format.

Every later release must open what this one writes: add to the document freely, but give a change of
meaning a new format number, and keep reading the old one.
"""

import math
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bayesmix.analysis.criteria import log_mean_density
from bayesmix.data.rows import Rows
from bayesmix.errors import BayesmixError, BayesmixWarning, DataError, FitWarning, ModelError, listing, warn
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.numpyro.user import Program
from bayesmix.result import arviz_groups
from bayesmix.result.core import FullData
from bayesmix.result.fit import Fit
from bayesmix.result.unknown import UnknownKFit
from bayesmix.runtime import computing
from bayesmix.runtime.numerics import Array
from bayesmix.storage import outcome
from bayesmix.storage.formats import upgraded
from bayesmix.storage.netcdf import read_file, write_file
from bayesmix.storage.resolved import restore_priors, write_priors
from bayesmix.storage.specs import read_spec, write_spec
from bayesmix.storage.training import read_training, write_training
from bayesmix.storage.values import Arrays, Json, from_json, to_json

__all__ = ["load", "save"]

_MAX_POINTWISE = 1.25e7  # log-likelihoods kept for ArviZ: 100 MB
_N_CHECKED_ROWS = 16


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a fit, with the training columns that it used. A file at `path` is replaced whole or not at all."""
    arrays, whole = Arrays(), fit._unconditional
    with fit._computing():
        document = {
            "model": write_spec(fit.model),
            "engine": write_spec(fit.engine),
            "seed": int(fit.seed),
            "backend": fit.backend,
            "data": write_training(whole, arrays),
            "sampled_from": fit._full_data and fit._full_data.n_rows,
            "priors": write_priors(whole._draws) if isinstance(fit.model, Mixture) else None,
            **_write_posterior(whole, arrays),
            "conditional": _write_conditional(fit, arrays) if isinstance(fit, UnknownKFit) else None,
            "diagnostics": outcome.write_diagnostics(fit.diagnostics, arrays),
            "check": to_json(_check(fit).tolist()),
        }
    write_file(Path(path).expanduser(), _arviz_groups(fit), document, arrays)


def load(path: str | os.PathLike[str], model: Any = None) -> Fit:
    """Read a saved fit. No code in the file is run.

    model: needed for a fit of your own program or family. Pass the model that was fitted, or just that
        function or family.
    """
    path = Path(path).expanduser()
    document, arrays = read_file(path)
    try:
        with computing(), warnings.catch_warnings():
            warnings.simplefilter("ignore", BayesmixWarning)  # these were given when the fit was made
            fit, other_priors = _rebuild(upgraded(document), arrays, model)
        agrees = np.allclose(_check(fit), from_json(document["check"]), rtol=1e-6, atol=1e-6, equal_nan=True)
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
        raise ModelError(f"{fit.model!r} does not give the densities that are recorded in {path}. {cause}")
    if other_priors:
        warn(
            f"The prior of {listing(other_priors)} is not the one that is recorded in {path}. The draws are as they "
            "were saved, but refits and prior summaries would use the new prior. "
            + ("Fit again for those." if model is None else "Pass the model unchanged."),
            FitWarning,
        )
    return fit


def _rebuild(document: Json, arrays: Arrays, given: Any) -> tuple[Fit, list[str]]:
    """The fit, and the parameters whose priors are not those that it was made with."""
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
        "_rows": rows,
        "_full_data": FullData(document["sampled_from"]) if document["sampled_from"] else None,
    }
    whole = Fit(**common, **_read_posterior(document, binding, rows, arrays))
    if (conditional := document["conditional"]) is None:
        return whole, other_priors
    if not 0 < conditional["n_components"] <= binding.target.n_components:
        raise ValueError(f"{conditional['n_components']} clusters in {binding.target.n_components} components")
    fixed = binding.with_components(whole._draws.target, conditional["n_components"], conditional["remark"])
    return UnknownKFit(**common, **_read_posterior(conditional, fixed, rows, arrays), _all_draws=whole), other_priors


def _write_posterior(fit: Fit, arrays: Arrays) -> Json:
    draws = outcome.write_draws(fit._draws, fit._binding.target, fit._rows, arrays)
    return {"draws": draws, "permutation": arrays.add(fit._permutation)}


def _write_conditional(fit: UnknownKFit, arrays: Arrays) -> Json:
    """The draws that have the most probable number of clusters, when K is unknown."""
    about = {"n_components": len(fit._binding.classes), "remark": fit._binding.description[-1]}
    return about | _write_posterior(fit, arrays)


def _read_posterior(saved: Json, binding: Any, rows: Rows, arrays: Arrays) -> dict[str, Any]:
    draws = outcome.read_draws(saved["draws"], binding.target, rows, arrays)
    permutation, n_components = arrays.read(saved["permutation"]), binding.target.n_components
    orders = np.broadcast_to(np.arange(n_components), (math.prod(draws.shape), n_components))
    if not np.array_equal(np.sort(permutation), orders):
        raise ValueError("a relabelling that does not match the draws")
    return {"_binding": binding, "_draws": draws, "_permutation": permutation}


def _check(fit: Fit) -> Array:
    """The log densities of some training rows, by which a model other than the fitted one is noticed."""
    step = max(1, len(fit._rows) // _N_CHECKED_ROWS)
    rows = fit._rows.take(np.arange(len(fit._rows))[::step][:_N_CHECKED_ROWS])
    return fit._reduce(rows, lambda _, values: (log_mean_density(values),))[0]


def _arviz_groups(fit: Fit) -> dict[str, Any]:
    """For other programs; `load` reads none of it."""
    groups = arviz_groups.of_parameters(fit, fit.posterior)
    plain = (fit._rows.weight == 1).all() and not arviz_groups.obstacle(fit, _MAX_POINTWISE)
    return groups | arviz_groups.of_rows(fit) if plain else groups
