"""What the library raises, and what it warns with."""

import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any

from bayesmix.text import render

_PACKAGE = os.path.dirname(__file__) + os.sep


class Worded(Exception):
    """An error or a warning. Its message is worded for Python, and `text` has the marks for other readers."""

    def __init__(self, text: str = "") -> None:
        super().__init__(render(text))
        self.text = text


class BayesmixError(Worded, ValueError):
    """The base of every error that bad input causes. It is a `ValueError`.

    Examples
    --------
    >>> try:
    ...     bm.Gaussian("round")
    ... except bm.BayesmixError as error:
    ...     print(error)
    covariance must be one of 'full', 'tied', 'diag' and 'spherical', or a code from 'EII' to 'VVV', not 'round'.
    """


class DataError(BayesmixError):
    """The table or file can't be used as it is. The message names the column or row.

    Examples
    --------
    >>> bm.fit(bm.Mixture(2), {"x": [1.5, np.inf, 2.5]})
    Traceback (most recent call last):
        ...
    bayesmix.errors.DataError: Column 'x' holds inf in row 1. Replace infinity with a finite value or NaN.
    """


class NotAVariableError(DataError):
    """A column holds IDs, free text or dates, which no family describes. The command line sets it aside."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".rstrip())
        self.cause = cause


class ModelError(BayesmixError):
    """The model, an option or a request makes no sense.

    Examples
    --------
    >>> bm.Binomial(0)
    Traceback (most recent call last):
        ...
    bayesmix.errors.ModelError: trials must be a whole number of at least 1, not 0.
    """


class NoFiniteStartError(ModelError):
    """The model's density or its gradient is not finite at any start of the search."""


class TooLargeError(BayesmixError):
    """The answer would not fit in memory, or a stated limit is passed. It is raised before the work starts.

    Examples
    --------
    >>> bm.NUTS(chains=5000)
    Traceback (most recent call last):
        ...
    bayesmix.errors.TooLargeError: chains is 5,000, and the limit is 1,000. Ask for fewer.
    """


class BayesmixWarning(Worded, UserWarning):
    """The base of every warning that the library gives.

    Examples
    --------
    To stop at the first one:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=bm.BayesmixWarning):
    ...     fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em")
    >>> fit.diagnostics.ok
    True
    """

    kinds: tuple[str, ...] = ()  # of the findings that it tells of


class DataWarning(BayesmixWarning):
    """A column is probably not what the model takes it for.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=bm.DataWarning):
    ...     bm.fit(bm.Mixture(2), bm.datasets.faithful().reset_index())
    Traceback (most recent call last):
        ...
    bayesmix.errors.InputWarning: Column 'index' looks like an ID: ...
    """


class FitWarning(BayesmixWarning):
    """A fit, or a figure computed from it, can't be trusted as it is. `fit.diagnostics` keeps a fit's reasons.

    Examples
    --------
    Two yes/no answers can't identify three classes:

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bm.FitWarning):
    ...     fit = bm.fit(bm.Mixture(3), [[0, 0], [0, 1], [1, 0], [1, 1]] * 20, "em")
    >>> fit.diagnostics.ok
    False
    """


class InputWarning(DataWarning, FitWarning):
    """The data is suspect in a way that spoils the fit. A filter for either kind of warning catches it."""


class Notice(Worded, UserWarning):
    """A choice that a reader made for the user. It is no cause for doubt, so it is not a `BayesmixWarning`."""


def warn(text: str, category: type[BayesmixWarning | Notice] = FitWarning, kinds: Iterable[str] = ()) -> None:
    """Warn, pointing at the caller's line and not at ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warning = category(text)
    vars(warning)["kinds"] = tuple(kinds)
    warnings.warn(warning, stacklevel=level)


def notice(text: str) -> None:
    warn(text, Notice)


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
