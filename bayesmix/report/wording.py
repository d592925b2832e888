"""Numbers and lists as a paper would print them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesmix import text
from bayesmix.report.markup import Estimate
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.parameters.display import line_decimals

NONE = "\N{EN DASH}"
_SMALLEST_P = 0.001
_HUGE = 1e12


def number(value: Any, style: str) -> str:
    if np.isnan(value):
        return NONE
    return format(value, style if abs(value) < _HUGE else ".3g")


def estimates(figures: Array, style: str | None = None) -> list[Estimate | str]:
    """Cells for the means and their intervals' ends [any, 3], by default with the digits that the means need."""
    if style is None:
        decimals = line_decimals(figures[:, 0])
        style = ".4g" if decimals is None else f"z.{decimals}f"
    return [
        Estimate(number(mean, style), f"[{number(lower, style)}, {number(upper, style)}]")
        if lower < upper
        else number(mean, style)
        for mean, lower, upper in figures
    ]


def p_value(p: float, before: str = "") -> str:
    """`before` is the name of it in a sentence, such as "p"."""
    if p < _SMALLEST_P:
        return f"{before} < {_SMALLEST_P}".lstrip()
    return (f"{before} = " if before else "") + number(p, ".3f")


def plain(level: Any) -> str:
    """A column with gaps holds its whole numbers as floats."""
    return f"{level:.10g}" if isinstance(level, float) else str(level)


def counted(count: float, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,.0f} {noun if count == 1 else plural}"


def joined(items: Iterable[Any], most: int = 8) -> str:
    """A list in prose, where "and 1 more" would read oddly."""
    names = list(items)
    return text.joined(names, most if len(names) <= most else most - 2)


def class_title(name: Any) -> str:
    return name if isinstance(name, str) else f"Class {name}"
