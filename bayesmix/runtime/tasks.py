"""Sharing work among threads, and stopping them all on Ctrl-C."""

import contextvars
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

import numpy as np

from bayesmix.runtime import cgroups
from bayesmix.runtime.numerics import Array

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Allowance(NamedTuple):
    threads: int
    stop: Array  # one byte, which the native core watches too


_allowance: contextvars.ContextVar[_Allowance | None] = contextvars.ContextVar("allowance", default=None)


def n_cores() -> int:
    """How many cores this process may keep busy."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([visible, *map(math.ceil, cgroups.core_limits())])


def allowance() -> _Allowance:
    """The threads that the task in hand may use, and the flag that tells it to stop."""
    return _allowance.get() or _Allowance(n_cores(), np.zeros(1, np.uint8))


@contextmanager
def limit_threads(threads: int | None = None) -> Iterator[None]:
    """Cap the threads of the task in hand; None leaves them. With one, `map_tasks` takes its items in order."""
    before = allowance()
    token = _allowance.set(before._replace(threads=threads or before.threads))
    try:
        yield
    finally:
        _allowance.reset(token)


def raise_if_stopped() -> None:
    """Stop a worker thread after Ctrl-C, which only the main thread receives."""
    if (own := _allowance.get()) and own.stop[0]:
        raise KeyboardInterrupt


def inheriting(work: Callable[[Item], Result], threads: int, stop: Array) -> Callable[[Item], Result]:
    """Wrap `work` so that another thread runs it with this thread's context, and in float64."""
    import jax  # here, so that a table can be read and refused without waiting for it

    context = contextvars.copy_context()

    def run(item: Item) -> Result:
        _allowance.set(_Allowance(threads, stop))
        with jax.enable_x64(True):
            return work(item)

    return lambda item: context.copy().run(run, item)


def map_tasks(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Do `work` on every item, one thread to a core. Where cores outnumber the items, each item gets several."""
    items, (threads, stop) = list(items), allowance()
    if threads == 1 or not items:
        return list(map(work, items))
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(inheriting(work, max(1, threads // len(items)), stop), items))
    except BaseException:
        stop[0] = 1
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        if threading.current_thread() is threading.main_thread():
            stop[0] = 0


@contextmanager
def in_background(work: Callable[[], object]) -> Iterator[None]:
    """Get ahead on another core with compiling or importing. If that fails, the real call will say why."""

    def attempt(_: None) -> None:
        with suppress(Exception):
            work()

    thread = threading.Thread(target=inheriting(attempt, 1, np.zeros(1, np.uint8)), args=[None])
    thread.start()
    try:
        yield
    finally:
        thread.join()
