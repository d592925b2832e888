"""`jax.random` in NumPy. A key is one uint64, so that arrays of keys can be rearranged like any other.

The bits are JAX's own, by Threefry-2x32 (Salmon, Moraes, Dror and Shaw 2011). Gamma and Poisson variates, which
JAX draws in loops, come from NumPy's generator, seeded with the keys.

Inside a tape a key is a node, and the core makes the variates. Those are not JAX's, and are equal in distribution.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesmix.backends.native.nodes import Nodes, UnsupportedError
from bayesmix.runtime.numerics import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_SPLIT, _DRAW = 0.25, 0.5


def _halves(words: Array) -> tuple[Array, Array]:
    words = np.asarray(words, np.uint64)
    return (words >> 32).astype(np.uint32), words.astype(np.uint32)


def _joined(high: Array, low: Array) -> Array:
    return high.astype(np.uint64) << 32 | low


def _threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    (first, second), (high, low) = _halves(key), _halves(counter)
    schedule = first, second, first ^ second ^ np.uint32(_PARITY)
    high, low = high + first, low + second
    for step in range(1, 6):
        for rotation in _ROTATIONS[(step - 1) % 2]:
            high = high + low
            low = (low << rotation | low >> (32 - rotation)) ^ high
        high, low = high + schedule[step % 3], low + (schedule[(step + 1) % 3] + np.uint32(step))
    return high, low


def _stream(key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """[*keys, *shape]."""
    return _threefry(key.reshape(key.shape + (1,) * len(shape)), np.arange(math.prod(shape)).reshape(shape))


def _children(key: Nodes, shape: tuple[int, ...], kind: float) -> Nodes:
    """[*keys, *shape] of new keys. The fraction `kind` keeps them apart from those made for other uses."""
    numbers = np.arange(math.prod(shape)).reshape(shape) + kind
    return key.graph.apply("Hash", np.reshape(key, key.shape + (1,) * len(shape)), numbers)


def _split(key: Array, *, shape: tuple[int, ...], **_: Any) -> Array:
    return _children(key, shape, _SPLIT) if isinstance(key, Nodes) else _joined(*_stream(key, shape))


def _fold_in(key: Array, data: Array) -> Array:
    return key.graph.apply("Hash", key, data) if isinstance(key, Nodes) else _joined(*_threefry(key, data))


def _wrap(data: Array) -> Array:
    first, second = data[..., 0], data[..., 1]
    return data.graph.apply("Hash", first, second) if isinstance(data, Nodes) else _joined(first, second)


def variates(name: str, operands: list[Array], shape: tuple[int, ...]) -> Array | None:
    """In a tape, the result of JAX's function of this name, whose body would need a key's bits. None for others."""
    if name not in ("normal", "uniform"):
        return None
    key, *bounds = operands
    if not isinstance(key, Nodes) or key.shape != shape[: key.ndim] or any(bound.shape for bound in bounds):
        return None
    uniform = _children(key, shape[key.ndim :], _DRAW)
    return (
        key.graph.apply("NormalVariate", uniform) if name == "normal" else bounds[0] + uniform * (bounds[1] - bounds[0])
    )


def _bits(key: Array, *, bit_width: int, shape: tuple[int, ...], num_streams: int = 1, **_: Any) -> Array:
    if num_streams != 1:
        raise UnsupportedError("several streams of random bits")
    high, low = _stream(key, shape)
    return _joined(high, low) if bit_width == 64 else high ^ low


def _generator(keys: Array) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(keys.tobytes()).digest()))


def _gamma(keys: Array, shape: Array, *, log_space: bool, **_: Any) -> Array:
    """Gamma(a) is Gamma(a + 1) U^(1 / a), whose log stays finite however small a is."""
    if isinstance(keys, Nodes):
        logs = keys.graph.apply("LogGammaVariate", _children(keys, shape.shape[keys.ndim :], _DRAW), shape)
    else:
        rng, shape = _generator(keys), np.where(shape >= 0, shape, np.nan)
        logs = np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape
    return logs if log_space else np.exp(logs)


def _poisson(keys: Array, rate: Array, **_: Any) -> Array:
    """-1 for a rate that makes no sense, as in JAX."""
    valid = (rate >= 0) & (rate < 2.0**62)
    return np.where(valid, _generator(keys).poisson(np.where(valid, rate, 0)), -1)


def _of_threefry(rule: Callable[[Array], Array]) -> Callable[..., Array]:
    def checked(value: Array, *, impl: Any) -> Array:
        if impl.name != "threefry2x32":
            raise UnsupportedError(f"random keys of kind {impl.name}")
        return rule(value)

    return checked


RULES: dict[str, Callable[..., Array]] = {
    "random_bits": _bits,
    "random_clone": lambda key: key,
    "random_fold_in": _fold_in,
    "random_gamma": _gamma,
    "random_poisson": _poisson,
    "random_seed": _of_threefry(lambda seed: np.asarray(seed).astype(np.uint64)),
    "random_split": _split,
    "random_unwrap": lambda key: np.stack(_halves(key), -1),
    "random_wrap": _of_threefry(_wrap),
}
