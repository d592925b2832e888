"""Random bits from SplitMix64 (Steele, Lea and Flood 2014), as a generator for `jax.random`.

JAX's default generator adds hundreds of operations to the compiled code wherever it is used, and a sampler
uses it in dozens of places. This one adds ten, and passes the same BigCrush battery.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl

from bayesmix.runtime.numerics import Tensor

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BITS, _SPLIT, _FOLD = (np.uint64(stream << 60) for stream in range(3))


def _outputs(key: jax.Array, positions: jax.Array) -> jax.Array:
    """The generator's output at these positions after the state `key`, which is two uint32."""
    state = lax.bitcast_convert_type(key, jnp.uint64) + (positions + np.uint64(1)) * _GOLDEN
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def _stream(key: jax.Array, start: np.uint64, shape: tuple[int, ...]) -> jax.Array:
    return _outputs(key, start + lax.iota(jnp.uint64, math.prod(shape)).reshape(shape))


def _as_key_data(words: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(words, jnp.uint32)


_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_key_data(jnp.asarray(seed, jnp.uint64)),
    split=lambda key, shape: _as_key_data(_stream(key, _SPLIT, shape)),
    fold_in=lambda key, data: _as_key_data(_outputs(key, _FOLD + jnp.asarray(data, jnp.uint64))),
    random_bits=lambda key, width, shape: (_stream(key, _BITS, shape) >> (64 - width)).astype(f"uint{width}"),
    name="splitmix64",
    tag="splitmix",
)


def fast_key(raw: Any) -> jax.Array:
    """A key from two uint32. It needs 64-bit mode."""
    return jax.random.wrap_key_data(raw, impl=_SPLITMIX)


def is_fast(key: Any) -> bool:
    return jax.random.key_impl(key) == _SPLITMIX


def as_key(raw: Any) -> Tensor:
    """For draws from a family, since `jax.random.poisson` takes no other generator."""
    return jax.random.wrap_key_data(raw, impl="threefry2x32")
