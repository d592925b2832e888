"""The priors that were in force, with the numbers that they took from the data."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayesmix.backends import traced
from bayesmix.density.base import Target
from bayesmix.report import markup
from bayesmix.report.wording import joined
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Params
from bayesmix.storage.priors import describe_prior

_LEARNED = "*"
_MAX_LISTED = 6  # values of one argument
_UNSHOWN = ("sample_method",)  # it changes no density


def table(record: Record) -> Iterator[str]:
    draws = record.unconditional.draws
    with record.computing():
        priors = _priors(draws.target, {name: np.full(own.shape[2:], np.nan) for name, own in draws.params.items()})
    alike: dict[str, list[str]] = {}
    for name, prior in priors.items():
        alike.setdefault(_described(prior), []).append(name)
    caption = (
        "The priors of each class's parameters, as they were scaled to the data. A list has a value for each entry."
    )
    if any(name.endswith(("effects", "gate_contrasts")) for name in priors) and record.mixture is not None:
        caption += " Effects and contrasts are coefficients of the covariates after these are made orthonormal."
    if any(f"={_LEARNED}" in prior for prior in alike):
        caption += f" {_LEARNED} is set by other parameters in this table."
    yield markup.table(caption, ["Parameter", "Prior"], ([joined(own), prior] for prior, own in alike.items()), (0, 1))
    # NumPyro's distributions have their textbook names. Ours and the user's say what they are.
    kinds = dict.fromkeys(type(prior) for prior in priors.values() if not type(prior).__module__.startswith("numpyro."))
    meanings = {kind.__name__: inspect.cleandoc(kind.__doc__).split("\n\n")[0] for kind in kinds if kind.__doc__}
    yield markup.element(
        "div", markup.bullets(f"{name}: {meaning}" for name, meaning in meanings.items()), style="note"
    )


@traced
def _priors(target: Target, params: Params) -> dict[str, Any]:
    """With `params` all NaN, so is any argument of a prior that depends on them."""
    priors = {}

    def note(name: str, prior: Any, _bijection: Any) -> Any:
        while isinstance(prior, dist.ExpandedDistribution | dist.Independent):
            prior = prior.base_dist
        priors[name] = prior
        return params[name]

    target.visit(note)
    return priors


def _described(value: Any) -> str:
    if isinstance(value, dist.Distribution):
        names = [name for name in describe_prior(value)["arguments"] if name not in _UNSHOWN]
        return f"{type(value).__name__}({', '.join(f'{name}={_described(getattr(value, name))}' for name in names)})"
    if isinstance(value, str | None):
        return repr(value)
    numbers = np.ravel(value)
    if numbers.dtype.kind not in "iuf" or not numbers.size:  # such as transforms
        return ", ".join(type(one).__name__ for one in numbers) or "()"
    if np.isnan(numbers).any():
        return _LEARNED
    # What rounding leaves of an exact 0 would print as 1e-17.
    numbers = np.where(np.abs(numbers) < 1e-13 * np.abs(np.nan_to_num(numbers, posinf=0, neginf=0)).max(), 0, numbers)
    if (numbers == numbers[0]).all():
        return f"{numbers[0]:.4g}"
    if len(numbers) > _MAX_LISTED:
        return f"[{len(numbers):,} values from {numbers.min():.4g} to {numbers.max():.4g}]"
    return f"[{', '.join(f'{one:.4g}' for one in numbers)}]"
