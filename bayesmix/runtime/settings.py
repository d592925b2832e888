"""The global settings of JAX, NumPyro and BLAS, held for the length of a call."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

# NumPyro keeps its effect handlers on one global stack, so two threads must never trace at once.
tracing = threading.RLock()


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)

    return ThreadpoolController()


@contextmanager
def computing() -> Iterator[None]:
    """Float64 and one BLAS thread for the length of a call; the user's settings return after it.

    Our matrices are small, and idle BLAS threads spin on the cores that chains need.
    """
    import jax  # here, so that a table can be read and refused without waiting for it

    with jax.enable_x64(True), _thread_pools().limit(limits=1, user_api="blas"):
        yield
