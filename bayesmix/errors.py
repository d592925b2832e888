"""What the library raises, and what it warns with."""

import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep


class BayesmixError(ValueError):
    """Base of every error that bad input causes."""


class DataError(BayesmixError):
    """The table can't be used as it is."""


class ModelError(BayesmixError):
    """The model, an option or a request makes no sense."""


class TooLargeError(BayesmixError):
    """The answer would not fit in memory, or a stated limit is passed."""


class BayesmixWarning(UserWarning):
    """Base of every doubt that the library voices."""


class DataWarning(BayesmixWarning):
    """A column is probably not what the model takes it for."""


class FitWarning(BayesmixWarning):
    """A fit, or a figure computed from it, can't be trusted as it is."""


class InputWarning(DataWarning, FitWarning):
    """The data is doubtful in a way that spoils the fit. A filter for either kind of warning catches it."""


def warn(message: str, category: type[BayesmixWarning] = FitWarning) -> None:
    """Warn, pointing at the caller's line and not at ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[Any], most: int = 6) -> str:
    """Quote a few items for a message: `'a', 'b' and 3 more`."""
    quoted = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most:,} more"]
    return " and ".join([", ".join(quoted[:-1]), quoted[-1]]) if len(quoted) > 1 else "".join(quoted)


def require_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    """Refuse an option that is not a whole number in range."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise TooLargeError(f"{name} is {value:,}, and the limit is {most:,}. Ask for fewer.")


def require_between(name: str, value: Any, low: float, high: float) -> None:
    """Refuse an option that is not a number strictly between two bounds."""
    if isinstance(value, str) or not hasattr(value, "__float__") or not low < value < high:
        raise ModelError(f"{name} must be a number above {low:g} and below {high:g}, not {value!r}.")
