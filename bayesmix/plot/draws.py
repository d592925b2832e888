"""What plots compute from the posterior: its variables by component, and a few hundred of its draws."""

from typing import Any

import numpy as np

from bayesmix.errors import ModelError
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing

MAX_DRAWS = 400  # more would move no line by a pixel


def component_variables(record: Record, wanted: Any = None) -> list[str]:
    """The names of variables with a value for each component: those in `wanted`, or all."""
    known = [name for name, variable in record.binding.variables.items() if variable.axis is not None]
    names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if not names or not set(names) <= set(known):
        raise ModelError(f"The variables with a value for each component are {listing(known, 20) or 'none'}. Name one.")
    return names


def main_variable(record: Record, name: str | None = None) -> str:
    """The named variable, or else the means or coefficients, or else another that describes components."""

    def unsuited(name: str) -> tuple[bool, ...]:
        last = name.split(".")[-1]
        return last not in ("mu", "coef"), last == "pi", last in ("sigma", "cov")

    return min(component_variables(record, name), key=unsuited)


def weights(record: Record) -> Array:
    """Each component's share of the rows [K]."""
    if record.binding.has_pi:
        return record.posterior["pi"].to_numpy().mean((0, 1))
    return np.average(record.probabilities(), 0, record.rows.weight)
