"""The model that users write."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bayesmix.data.rows import Rows
from bayesmix.data.table import as_table
from bayesmix.errors import ModelError, require_count
from bayesmix.families.columns import Columns, require_family
from bayesmix.mixture.binding import MixtureBinding, bind
from bayesmix.mixture.program import write_program
from bayesmix.runtime import computing
from bayesmix.weights import Dirichlet, Weights

MOST_COMPONENTS = 1000


@dataclass(frozen=True, repr=False)
class Mixture:
    """z_n ~ Categorical(pi) and y_n | z_n = k ~ family(theta_k). Immutable; it holds no data.

    family: one family for every component, `Columns` of several, or a list with one for each component.
        None chooses from the table's columns, and printing the fit shows the choice.
    weights: the prior on pi, by default `Dirichlet(4)`.
    """

    n_components: int
    family: Any = None
    _: KW_ONLY
    weights: Weights | None = None

    def __post_init__(self) -> None:
        require_count("n_components", self.n_components, most=MOST_COMPONENTS)
        vars(self)["n_components"] = int(self.n_components)
        if isinstance(self.family, list | tuple):
            vars(self)["family"] = tuple(self.family)
            if len(self.family) != self.n_components:
                raise ModelError(f"The list has {len(self.family)} families for {self.n_components} components.")
        for family in self._families() if self.family is not None else []:
            if not isinstance(family, Columns):
                require_family(family)
        if not isinstance(self.weights, Weights | None):
            raise ModelError(f"weights must be a prior on pi such as bm.Dirichlet(4), not {self.weights!r}.")

    def __repr__(self) -> str:
        family = (
            "" if self.family is None else f", {list(self.family) if isinstance(self.family, tuple) else self.family}"
        )
        weights = "" if self.weights is None else f", weights={self.weights}"
        return f"Mixture({self.n_components!r}{family}{weights})"

    def _families(self) -> list[Any]:
        return list(self.family) if isinstance(self.family, tuple) else [self.family] * self.n_components

    def _bind(self, data: Any, sample_weight: Any = None, labels: Any = None) -> tuple[MixtureBinding, Rows]:
        return bind(self._families(), self.weights or Dirichlet(), as_table(data), sample_weight, labels)

    def program(self, data: Any) -> Callable[..., None]:
        """The hierarchical NumPyro program, with its priors scaled to `data` and an explicit site `z`.

        Called without arguments it observes `data`; `program(y=None, n_rows=100)` draws new rows.
        """
        with computing():
            binding, rows = self._bind(data)
        return write_program(binding.target, rows.fields["y"])
