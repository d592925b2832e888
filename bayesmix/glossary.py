"""Arguments that mean the same wherever a result or a plot takes them. Each is described and checked here, once."""

import functools
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from bayesmix.errors import require_between, require_count
from bayesmix.text import percent

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_SECTIONS = "Parameters", "Returns", "Examples"
_HEADING = re.compile(r"\n\n(\w+)\n-{3,}\n")
_ENTRY = re.compile(r"^(\w+) : .*(?:\n .*)+", re.MULTILINE)


class Term(NamedTuple):
    kind: str
    meaning: str
    check: Callable[[str, Any], None] | None = None


_COUNT_FROM_ZERO = partial(require_count, least=0)
_TERMS = {
    "along": Term("str", "A covariate, to take a grid over its range in place of `data`. The grid becomes the index."),
    "at": Term("dict", "Values of the other covariates. By default each is at its median or commonest level."),
    "ax": Term("Axes", "Where to draw. By default a new figure."),
    "bootstrap": Term("int", "How many tables to simulate and fit again.", _COUNT_FROM_ZERO),
    "data": Term("table", "New rows, with the training columns. By default the training rows."),
    "fit": Term("Fit", "The result of `bm.fit`."),
    "most": Term("int", "How many to show.", require_count),
    "prob": Term("float", "The mass of the central intervals.", partial(require_between, low=0, high=1)),
    "reference": Term("component", "The class to compare with. By default the first."),
    "response": Term("str", "Which one, if `Columns` has several regressions."),
    "rows": Term("positions, slice or mask", "Which rows. By default all."),
    "seed": Term("int", "The same seed gives the same draws.", _COUNT_FROM_ZERO),
    "subsample": Term("int", "Estimate the total from this many rows, and report the error as `subsampling_se`."),
}


def public(function: Function, **sections: str) -> Function:
    """Check a function's arguments, and add to its docstring the terms and `sections` that it doesn't have."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        for name, value in signature.bind(*args, **options).arguments.items():
            if name in _TERMS and (check := _TERMS[name].check) and value is not signature.parameters[name].default:
                check(name, value)
        result = function(*args, **options)
        if "prob" in signature.parameters and _has_intervals(result):
            prob = signature.bind(*args, **options).arguments.get("prob", signature.parameters["prob"].default)
            return result if prob is None else with_mass(result, prob)  # with none, "lower" is a user's column
        return result

    summary, *pieces = _HEADING.split(inspect.cleandoc(function.__doc__ or ""))
    sections |= dict(zip(pieces[::2], pieces[1::2], strict=True))
    written = {entry[1]: entry[0] for entry in _ENTRY.finditer(sections.get("Parameters", ""))}
    entries = (written.get(name) or _entry(one) for name, one in signature.parameters.items() if name != "self")
    sections["Parameters"] = "\n".join(entries)
    headed = (f"{name}\n{'-' * len(name)}\n{sections[name]}" for name in _SECTIONS if sections.get(name))
    checked.__doc__ = "\n\n".join([summary, *headed])
    return cast(Function, checked)


def _has_intervals(result: Any) -> bool:
    return hasattr(result, "columns") and "lower" in result.columns.get_level_values(-1)


def with_mass(table: Any, prob: float) -> Any:
    """Make a DataFrame say what its intervals hold: in the corner of its print, and in `attrs`."""
    table.columns = table.columns.set_names([*table.columns.names[:-1], f"{percent(prob)} interval"])
    table.attrs["prob"] = prob
    return table


def _entry(parameter: inspect.Parameter) -> str:
    if (term := _TERMS.get(parameter.name)) is None:  # only where `python -OO` has dropped the docstring
        return parameter.name
    default = {parameter.empty: "", None: ", optional"}.get(parameter.default, f", default {parameter.default}")
    return f"{parameter.name} : {term.kind}{default}\n    {term.meaning}"


def public_methods(cls: Class) -> Class:
    """`public`, for each method of a class."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, public(member))
    return cls
