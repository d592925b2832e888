"""Keeps jaxlib 0.10 from deadlocking on a batch of matrices.

Its LAPACK calls share a large batch out to XLA's thread pool and wait, though they run on that pool themselves.
With a chain on every core, each thread then waits for a free one. A loop over single matrices shares nothing out.
"""

import functools
import math
from typing import Any

import jax
from jax.interpreters import mlir
from jax.lax import linalg

_MIN_SHARED_WORK = 20_000  # multiplications; well below the size of batch that was seen to hang


@functools.cache
def loop_over_large_batches() -> None:
    """JAX has no rules for one function alone, so this holds for the whole process. Results are unchanged."""
    if jax.__version_info__[:2] != (0, 10):
        return
    for primitive in linalg.cholesky_p, linalg.triangular_solve_p, linalg.lu_p:
        batched = vars(mlir)["_platform_specific_lowerings"]["cpu"][primitive].rule
        mlir.register_lowering(primitive, functools.partial(_lower, primitive, batched), platform="cpu")


def _lower(primitive: Any, batched: Any, context: Any, *operands: Any, **options: Any) -> Any:
    first, last = context.avals_in[0].shape, context.avals_in[-1].shape
    batch = first[:-2]
    if not all(isinstance(size, int) for size in first + last):  # symbolic, in a user's own export
        return batched(context, *operands, **options)
    if math.prod(batch) < 2 or math.prod(last) * first[-1] < _MIN_SHARED_WORK:
        return batched(context, *operands, **options)

    def looped(*arrays: Any) -> Any:
        stacked = [array.reshape(-1, *array.shape[-2:]) for array in arrays]
        results = jax.lax.map(lambda matrices: primitive.bind(*matrices, **options), stacked)
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    return mlir.lower_fun(looped, multiple_results=primitive.multiple_results)(context, *operands)
