"""Which back end runs."""

import contextvars
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bayesmix.backends import native
from bayesmix.backends.authorship import has_users_code
from bayesmix.backends.base import Backend
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.errors import BayesmixWarning, ModelError, warn
from bayesmix.runtime import computing
from bayesmix.runtime.devices import Placement, on_accelerator
from bayesmix.text import listing, option

NAMES = "auto", "native", "xla"

_NOT_BUILT = (
    "bayesmix was installed without it. Install a C++20 compiler (GCC 11 or Clang 16, or later), and then "
    "install bayesmix again with pip's --force-reinstall --no-deps --no-cache-dir"
)

_current: contextvars.ContextVar[Backend | None] = contextvars.ContextVar("backend", default=None)
_told: set[str] = set()


def preferred(requested: str = "auto") -> Backend:
    """The back end for whatever it can run. `requested` is the `backend` argument of `bm.fit`."""
    if not isinstance(requested, str) or requested not in NAMES:
        raise ModelError(f"backend must be one of {listing(NAMES)}, not {requested!r}.")
    # Each is imported on use, since most fits need only one.
    if requested == "xla" or not native.BUILT or (requested == "auto" and on_accelerator()):
        from bayesmix.backends.xla.backend import XLA

        return XLA
    from bayesmix.backends.native.backend import NATIVE

    return NATIVE


def for_fit(
    requested: str, placement: Placement, target: Target, rows: Rows, dry_run: Callable[[Rows], object]
) -> Backend:
    """The back end for an engine. `dry_run` takes one of each of its steps over the rows, on the current back end."""
    backend = preferred(requested)
    if backend.name == "xla" and (native.BUILT or requested == "xla" or (requested == "auto" and on_accelerator())):
        return backend
    costly = False
    if target.holds_rows:
        obstacle = "the program runs only on all its rows at once"
    elif not native.BUILT:
        obstacle, costly = _NOT_BUILT, True
    elif placement.mesh is not None:
        obstacle = "a mesh needs XLA"
    elif placement.single:
        obstacle = 'precision="float32" needs XLA'
    else:
        with using(backend):
            obstacle, costly = backend.obstacle(rows, dry_run)
            if not obstacle and has_users_code(target):
                from bayesmix.backends.native.comparison import disagreement

                obstacle, costly = disagreement(target.marginal(), rows, backend, preferred("xla")), True
    if not obstacle:
        return backend
    if requested == "native":
        raise ModelError(
            f"The native core can't run this fit: {obstacle}. Or pass {option('backend', 'auto')}, to use XLA."
        )
    if costly and obstacle not in _told:
        _told.add(obstacle)
        message = f"This fit runs on XLA, which first compiles for some seconds. The native core can't: {obstacle}."
        warn(message, BayesmixWarning)
    return preferred("xla")


def after_fit(requested: str, ran: str, target: Target) -> Backend:
    """The back end for scores and summaries. The core gets no user's model that it was not trusted to fit."""
    return preferred("xla" if ran == "xla" and has_users_code(target) else requested)


def current() -> Backend:
    return _current.get() or preferred()


@contextmanager
def using(backend: Backend) -> Iterator[None]:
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


def for_each_draw(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a JAX function of `(target, draw, *shared)` take draws [S, ...], on the current back end."""
    return functools.wraps(function)(lambda *args: current().each_draw(function, *args))
