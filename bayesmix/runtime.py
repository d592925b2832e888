"""How work runs: in float64, on threads, under a progress bar, within memory."""

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

import jax
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller below finds it)
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from bayesmix import lockstep
from bayesmix.devices import on_accelerator
from bayesmix.errors import TooLargeError
from bayesmix.numerics import Tree

Item = TypeVar("Item")
Result = TypeVar("Result")


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def computing() -> Iterator[None]:
    """Float64 and one BLAS thread for the length of a call; the user's settings return after it.

    Our matrices are small, and idle BLAS threads spin on the cores that chains need.
    """
    with jax.enable_x64(True), _thread_pools().limit(limits=1, user_api="blas"):
        yield


class Progress:
    """One bar on standard error that follows the stages of a job, and stops its threads on Ctrl-C."""

    sharded = False
    _journal: Any = None

    def __init__(self, show: bool) -> None:
        self.show = show
        self.seconds: dict[str, float] = {}
        self._bar = tqdm(
            disable=not show, leave=False, bar_format="{desc} {percentage:3.0f}%|{bar:24}| {elapsed}<{remaining}"
        )
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._stage: tuple[str, float] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_stage()
        self._bar.close()

    def stage(self, name: str, total: float = 1) -> None:
        self._end_stage()
        self._stage = name, time.perf_counter()
        self._bar.set_description_str(name, refresh=False)
        self._bar.reset(total)

    def _end_stage(self) -> None:
        if self._stage:
            name, began = self._stage
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - began

    def advance(self, steps: float = 1) -> None:
        """Count finished work. A worker learns here that the job was interrupted."""
        if self._stopped.is_set():
            raise KeyboardInterrupt
        with self._lock:
            if not self._bar.disable:
                self._bar.total = max(self._bar.total or 0, self._bar.n + steps)
                self._bar.update(steps)

    def extend(self, steps: float) -> None:
        """Add work that the stage did not foresee."""
        with self._lock:
            self._bar.total = (self._bar.total or 0) + steps

    @contextmanager
    def running(self, sharded: bool, journal: Any) -> Iterator[None]:
        """`sharded` calls span devices, so all are made in one order. `journal` is the checkpoint."""
        self.sharded, self._journal = sharded, journal
        try:
            yield
        finally:
            self.sharded, self._journal = False, None

    def step(self, name: Tree, work: Callable[[], Tree], like: Tree) -> Tree:
        """Work that a checkpoint keeps. The arrays in `name` identify it, and `like` has its structure."""
        return work() if self._journal is None else self._journal.step(name, work, like)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Do `work` on every item, one thread to a core. Compiled JAX code releases the GIL."""
        if self.sharded or lockstep.in_team():
            return list(map(work, items))
        pool = ThreadPoolExecutor(n_cores())
        try:
            return list(pool.map(_in_float64(work), items))
        except BaseException:
            self._stopped.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def together(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`map` for chains and starts, which an accelerator takes as one vectorised computation."""
        items, size = list(items), lockstep.MOST_MEMBERS
        if not on_accelerator() or len(items) < 2:
            return self.map(work, items)
        teams = (items[start : start + size] for start in range(0, len(items), size))
        return [result for team in teams for result in lockstep.run(_in_float64(work), team)]


def _in_float64(work: Callable[[Item], Result]) -> Callable[[Item], Result]:
    def wrapped(item: Item) -> Result:
        with jax.enable_x64(True):  # the setting is local to a thread
            return work(item)

    return wrapped


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Get ahead on another core with compiling or importing. If that fails, the real call will say why."""

    def attempt() -> None:
        with jax.enable_x64(True), suppress(Exception):
            work()

    thread = threading.Thread(target=attempt)
    thread.start()
    try:
        yield
    finally:
        thread.join()


@functools.cache
def _compiler_options(light: bool) -> dict[str, Any]:
    """The widest vectors make the pass over the rows about a sixth faster. XLA's flags come and go, so ask."""
    wanted: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_parallel_codegen_split_count": n_cores()}
    if light and not on_accelerator():
        wanted |= {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


@functools.cache
def _is_known(flag: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={flag: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


class Compiled:
    """`jax.jit` that threads may share, and that returns NumPy arrays.

    NumPyro keeps its effect handlers on one global stack, so two threads must never trace at once.
    """

    _tracing = threading.RLock()
    _light = False

    def __init__(self, function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def one_at_a_time(*args: Any) -> Any:
            with self._tracing:
                return function(*args)

        self._function = one_at_a_time
        self.vectorised = functools.cache(self._vectorise)

    @functools.cached_property
    def jitted(self) -> Callable[..., Any]:
        return jax.jit(self._function, compiler_options=_compiler_options(self._light))

    def _vectorise(self, structure: Any, axes: tuple[int | None, ...], size: int) -> Callable[..., Any]:
        """A function of the arguments' leaves, of which those with axis 0 are stacked."""
        mapped = jax.vmap(lambda *leaves: self._function(*jax.tree.unflatten(structure, leaves)), axes, axis_size=size)
        return jax.jit(mapped, compiler_options=_compiler_options(self._light))

    def __call__(self, *args: Any) -> Any:
        return lockstep.call(self, args) if lockstep.in_team() else jax.device_get(self.jitted(*args))


class LightlyCompiled(Compiled):
    """For code that runs for less time than it takes to compile: about twice as quick to make, and slower to run."""

    _light = True


def memory_bytes() -> int:
    """The machine's physical memory, taken as 16 GB where the system doesn't tell."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**34


def require_memory(n_numbers: float, what: str, remedy: str, share: float = 0.25) -> None:
    """Refuse an array of float64 that would take more than a share of memory."""
    allowed = share * memory_bytes()
    if 8 * n_numbers > allowed:
        raise TooLargeError(
            f"{what} would take {8 * n_numbers / 1e9:,.1f} GB, and {allowed / 1e9:,.1f} GB is the most "
            f"this machine can spare. {remedy}"
        )
