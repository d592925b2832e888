"""How the classes of linked rows depend on each other: through a hidden state with M values.

The table of such rows has more entries than components:

    [K]     log p(y_n | z_n = k)
    [M]     the probability of each state, which counts if the row is its unit's first
    [M K]   P(z_n = k | state m)

Back ends sum the states out, which gives a log-likelihood for each unit. Its gradient with respect to the first K
entries is the responsibilities.
"""

from typing import NamedTuple

from bayesmix.runtime.numerics import Tensor

CHAIN = "Chain"  # the state is the z of the row before, and a unit's first z is its first state
NEST = "Nest"  # all rows of a unit have one state


class Coupling(NamedTuple):
    kind: str
    n_components: int
    n_states: int

    @property
    def n_entries(self) -> int:
        return self.n_components + self.n_states * (1 + self.n_components)

    def split(self, table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Entries [..., entries, B] as [..., K, B], [..., M, B] and [..., M, K, B]."""
        _, size, states = self
        pairs = table[..., size + states : self.n_entries, :].reshape(*table.shape[:-2], states, size, -1)
        return table[..., :size, :], table[..., size : size + states, :], pairs
