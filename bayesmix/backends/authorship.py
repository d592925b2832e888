"""Whether a model runs code that a user wrote. The tests hold the built-in models to XLA, and can't hold those."""

from typing import Any

import jax
from numpyro.distributions import Distribution

from bayesmix.density.base import Target
from bayesmix.runtime.numerics import Node


def has_users_code(target: Target) -> bool:
    """True of a program, and of a mixture with a family or a prior whose class is the user's."""
    pieces: list[Any] = []

    def note(piece: Any) -> bool:
        pieces.append(piece)
        return False

    jax.tree.leaves(target, is_leaf=note)
    return any(
        getattr(piece, "wraps_users_code", False) or not type(piece).__module__.startswith(("bayesmix.", "numpyro."))
        for piece in pieces
        if isinstance(piece, Node | Distribution)
    )
