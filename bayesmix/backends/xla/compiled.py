"""Compiling with XLA, for threads to share."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from bayesmix.backends.xla import lapack, lockstep
from bayesmix.runtime import tracing
from bayesmix.runtime.devices import on_accelerator
from bayesmix.runtime.tasks import n_cores

MAX_SHAPES = 12  # of one function. Each holds memory maps, of which a process has a limited number.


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
    """`jax.jit` that threads may share, that returns NumPy arrays, and that keeps a bounded amount of code.

    `light` is for code that runs for less time than it takes to compile: about twice as quick to make, and slower.
    """

    def __init__(self, function: Callable[..., Any], light: bool = False) -> None:
        @functools.wraps(function)
        def one_at_a_time(*args: Any) -> Any:
            with tracing:
                self._n_shapes += 1
                return function(*args)

        lapack.loop_over_large_batches()
        self._function, self._light, self._n_shapes = one_at_a_time, light, 0
        self.vectorised = functools.lru_cache(MAX_SHAPES)(self._vectorise)

    @functools.cached_property
    def _jitted(self) -> Any:
        return jax.jit(self._function, compiler_options=_compiler_options(self._light))

    def jitted(self, *args: Any) -> Any:
        """The results as they lie on the devices."""
        if self._n_shapes > MAX_SHAPES:
            self._n_shapes = 0
            self._jitted.clear_cache()
        return self._jitted(*args)

    def _vectorise(self, structure: Any, axes: tuple[int | None, ...], size: int) -> Callable[..., Any]:
        """A function of the arguments' leaves, of which those with axis 0 are stacked."""
        mapped = jax.vmap(lambda *leaves: self._function(*jax.tree.unflatten(structure, leaves)), axes, axis_size=size)
        return jax.jit(mapped, compiler_options=_compiler_options(self._light))

    def __call__(self, *args: Any) -> Any:
        return lockstep.call(self, args) if lockstep.in_team() else jax.device_get(self.jitted(*args))
