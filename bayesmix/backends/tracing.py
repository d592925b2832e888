"""Tracing NumPyro's distributions without compiling anything."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np
from numpyro.distributions import Distribution

from bayesmix.runtime import tracing

MAX_TRACES = 512  # that are kept: enough for a whole search by `cluster`, so that the next traces nothing

Found = TypeVar("Found")


@contextmanager
def quick_tracing(check_constants: bool = False) -> Iterator[None]:
    """NumPyro compiles a part of each check of a distribution's arguments, even of traced ones that it can't judge.

    Its own switch won't do, since that also stops giving values outside the support a density of 0. Other threads may
    be running the user's own NumPyro code, so they keep their checks.
    """
    with tracing:
        check, tracer = Distribution.validate_args, threading.current_thread()

        def if_wanted(own: Any, *arguments: Any, **options: Any) -> None:
            values = jax.tree.leaves(own.get_args()) if check_constants else ()
            constant = check_constants and not any(isinstance(value, jax.core.Tracer) for value in values)
            if constant or threading.current_thread() is not tracer:
                check(own, *arguments, **options)

        Distribution.validate_args = if_wanted
        try:
            yield
        finally:
            Distribution.validate_args = check


def from_shapes(function: Callable[[Any], Found]) -> Callable[[Any], Found]:
    """Make a function that needs only the shapes in a tree run on tracers, once for all trees of one structure."""

    @functools.lru_cache(MAX_TRACES)
    def once(structure: Any, types: tuple[jax.ShapeDtypeStruct, ...]) -> Found:
        found = []
        with quick_tracing(check_constants=True):
            jax.eval_shape(lambda *leaves: found.append(function(jax.tree.unflatten(structure, leaves))), *types)
        return found[0]

    @functools.wraps(function)
    def of(tree: Any) -> Found:
        leaves, structure = jax.tree.flatten(tree)
        return once(
            structure, tuple(jax.ShapeDtypeStruct(np.shape(leaf), jax.numpy.result_type(leaf)) for leaf in leaves)
        )

    return of
