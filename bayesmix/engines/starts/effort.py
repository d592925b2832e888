"""How long the search goes on. It counts work and never time, so that a seed gives one result."""

from typing import NamedTuple, Self

from bayesmix.density.base import Target

# Rows x parameters, for one step of EM.
_CHEAP, _COSTLY = 1.5e5, 2e7
_GRADIENT_PENALTY = 30  # how much more a climb by L-BFGS costs


class Effort(NamedTuple):
    min_starts: int
    max_starts: int  # unless the user asks for more
    n_followed: int | None  # a start climbs to the top only if it is among this many best so far; None for all
    patience: int  # batches of moves in a row that may fail
    max_batches: int  # of moves, from one start

    @classmethod
    def suited_to(cls, target: Target, n_rows: int) -> Self:
        work = n_rows * target.size * (1 if target.conjugate else _GRADIENT_PENALTY)
        max_batches = 6 + target.n_components
        if not target.unit_free:  # each climb first has to find the data's scale
            return cls(16, 32, 6, 1, max_batches)
        if work < _CHEAP:
            return cls(16, 96, None, 2, max_batches)
        return cls(8, 48, 4, 2, max_batches) if work < _COSTLY else cls(8, 16, 3, 1, 6)

    @property
    def cheap(self) -> bool:
        return self.n_followed is None
