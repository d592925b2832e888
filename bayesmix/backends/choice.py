"""Which back end runs."""

import contextvars
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bayesmix.backends.xla.backend import XLA
from bayesmix.errors import ModelError, listing
from bayesmix.runtime import computing

NAMES = "auto", "native", "xla"

_current: contextvars.ContextVar[Any] = contextvars.ContextVar("backend", default=None)


def preferred(requested: str = "auto") -> Any:
    """The back end for whatever it can run."""
    if requested not in NAMES:
        raise ModelError(f"backend must be one of {listing(NAMES)}, not {requested!r}.")
    return XLA


def for_fit(requested: str, target: Any, rows: Any, placement: Any, obstacle: str) -> Any:
    return preferred(requested)


def current() -> Any:
    return _current.get() or preferred()


@contextmanager
def using(backend: Any) -> Iterator[None]:
    """Compute in float64 on this back end."""
    token = _current.set(backend)
    try:
        with computing():
            yield
    finally:
        _current.reset(token)


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run a JAX function that takes little time on the current back end. It takes and returns NumPy arrays."""
    return functools.wraps(function)(lambda *args: current().call(function, *args))
