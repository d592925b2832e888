"""The model that users write."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist
from pandas.api.types import is_list_like

from bayesmix.data import screen
from bayesmix.data.rows import Rows, require_rows
from bayesmix.data.schema import Recording
from bayesmix.data.table import as_table, column_labels, has_index, has_names
from bayesmix.errors import ModelError, require_count
from bayesmix.families.base import FamilySpec
from bayesmix.families.columns import Columns, require_family
from bayesmix.families.regression import Regression
from bayesmix.findings import warn_of
from bayesmix.models.mixture.assembly import bind
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.choice import blocks_of
from bayesmix.models.mixture.program import write_program
from bayesmix.models.mixture.spaces import Spaces
from bayesmix.models.mixture.structures.by_group import ByGroup
from bayesmix.models.mixture.structures.nested import Nested
from bayesmix.models.mixture.unknown import UnknownKBinding, read_k_prior
from bayesmix.models.mixture.weights import Dirichlet, Weights
from bayesmix.runtime import computing
from bayesmix.text import AUTO, BY, GROUPS, LABELS, VARYING, listing

MAX_COMPONENTS = 1000


@dataclass(frozen=True, repr=False)
class Mixture:
    """A mixture model: z_n ~ Categorical(pi) and y_n | z_n = k ~ family(theta_k). It is immutable and holds no data.

    Parameters
    ----------
    n_components : int or "auto"
        K, or "auto" to leave K unknown.
    family : family, Columns or list, optional
        One family for every component, `Columns` of several, or a list with one for each component. By default it is
        chosen from the table's columns, and printing the fit shows the choice.
    weights : Dirichlet, StickBreaking, Gated, Markov or Nested, optional
        The prior on z: by default `Dirichlet(4)`, or `Dirichlet(1)` when K is unknown. NumPyro's `Dirichlet` will do.
    by : str, optional
        A column of known groups, such as sex or country. Each has its own class sizes, gate or transitions.
    varying : bool or list of str, default False
        The columns whose parameters differ between those groups too, or True for all.
    k_prior : distribution or list, optional
        For "auto": a NumPyro distribution of K, or a list of P(K = 1), P(K = 2), ...
    max_components : int, default 20
        For "auto": where the prior on K is cut off.

    Examples
    --------
    >>> bm.Mixture(3, bm.Poisson())
    Mixture(3, Poisson())
    """

    n_components: Any
    family: Any = None
    _: KW_ONLY
    weights: Weights | None = None
    k_prior: Any = None
    max_components: int | None = None
    by: str | None = None
    varying: Any = False

    def __post_init__(self) -> None:
        if isinstance(self.weights, dist.Dirichlet):
            alpha = np.asarray(self.weights.concentration, float)
            vars(self)["weights"] = Dirichlet(
                alpha.flat[0] if self.n_components == "auto" and not np.ptp(alpha) else alpha
            )
        if isinstance(self.n_components, str) and self.n_components == "auto":
            self._check_auto()
        elif self.k_prior is not None or self.max_components is not None:
            raise ModelError('k_prior and max_components are for Mixture("auto").')
        else:
            require_count('n_components, unless it is "auto",', self.n_components, most=MAX_COMPONENTS)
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
        self._check_by()

    def __repr__(self) -> str:
        family = (
            "" if self.family is None else f", {list(self.family) if isinstance(self.family, tuple) else self.family}"
        )
        weights = "" if self.weights is None else f", weights={self.weights}"
        by = "" if self.by is None else f", by={self.by!r}"
        varying = f", varying={self.varying is True or list(self.varying)}" if self.varying else ""
        return f"Mixture({self.n_components!r}{family}{weights}{by}{varying})"

    def _check_by(self) -> None:
        """Also makes `varying` a flag or a tuple of names."""
        if isinstance(self.varying, bool | np.bool_):
            vars(self)["varying"] = bool(self.varying)
        elif isinstance(self.varying, str) or is_list_like(self.varying):
            vars(self)["varying"] = (
                tuple(map(str, np.atleast_1d(self.varying if isinstance(self.varying, str) else list(self.varying))))
                or False
            )
        else:
            raise ModelError(f"varying must be True, False or a list of columns, not {self.varying!r}.")
        if self.by is None:
            if self.varying:
                raise ModelError(f"{VARYING} says which columns differ between known groups. Name those by {BY}.")
        elif not isinstance(self.by, str):
            raise ModelError(f'by must be the name of a column, such as by="sex", not a {type(self.by).__name__}.')
        elif self.n_components == "auto":
            raise ModelError(f"Known groups share their classes, so they need a fixed K and not {AUTO}.")
        elif isinstance(self.weights, Nested):
            raise ModelError(
                f'{BY} can\'t be used with nested classes. Put the groups in their formula, as "~ C({self.by})".'
            )
        elif self.weights and (self.weights.learned or not self.weights.symmetric):
            raise ModelError(
                f"{BY} takes Dirichlet with a fixed concentration, Gated or Markov, and not {self.weights!r}."
            )

    def _check_auto(self) -> None:
        """Also turns the prior on K into plain numbers."""
        if self.max_components is not None:
            require_count("max_components", self.max_components, most=MAX_COMPONENTS)
        with computing():
            vars(self)["k_prior"] = tuple(read_k_prior(self.k_prior, self.max_components).tolist())
        vars(self)["max_components"] = len(self.k_prior)
        symmetric = self.weights is None or (
            isinstance(self.weights, Dirichlet) and isinstance(self.weights.concentration, float)
        )
        if isinstance(self.family, list | tuple) or not symmetric:
            raise ModelError(f"{AUTO} takes one family for all components, and Dirichlet weights with one number.")

    def _families(self) -> list[Any]:
        return (
            list(self.family)
            if isinstance(self.family, tuple)
            else [self.family] * (self.max_components or self.n_components)
        )

    def _with_families(self, change: Callable[[FamilySpec], FamilySpec]) -> Self:
        """The model with each family that it names, in any component or block, changed."""

        def changed(family: Any) -> Any:
            if isinstance(family, Columns):
                return Columns({key: change(block) for key, block in family.blocks})
            return tuple(map(changed, family)) if isinstance(family, tuple) else family and change(family)

        return replace(self, family=changed(self.family))

    def _groups(self, given: Any = None) -> Any:
        """The column that names subjects: the one `given` as `groups=`, or else that of the random terms."""
        families = [family for _, family in blocks_of(self._families())]
        named = [family.random.groups for family in families if isinstance(family, Regression) and family.random]
        if len(subjects := dict.fromkeys([*named, given] if isinstance(given, str) else named)) > 1:
            raise ModelError(
                f"The random terms and {GROUPS} name the subjects by {listing(subjects)}. A fit has one kind of "
                "subject, so use one column throughout."
            )
        if named and self.weights and self.weights.linked:
            raise ModelError(
                f"Random effects belong to a subject that has one class, and under {self.weights!r} each row has its "
                "own. Leave the random term out."
            )
        return next(iter(named), None) if given is None else given

    def _bind(
        self,
        data: Any,
        sample_weight: Any = None,
        labels: Any = None,
        groups: str | None = None,
        spaces: Spaces | None = None,
        recording: Recording | None = None,
    ) -> tuple[MixtureBinding, Rows]:
        auto, groups = self.n_components == "auto", self._groups(groups)
        if auto and labels is not None:
            raise ModelError(f"{LABELS} name their components, so they need a fixed K and not {AUTO}.")
        weights = self.weights or (Dirichlet(1.0) if auto else Dirichlet())
        if isinstance(weights, Nested) and self.n_components == 1:
            weights = replace(weights, n_classes=1)
        weights = weights if self.by is None else ByGroup(self.by, weights)
        table, labelled = as_table(data), has_index(data)
        binding, rows = bind(
            self._families(), weights, table, sample_weight, labels, groups, spaces, recording, labelled, self.varying
        )
        if not has_names(data):
            binding = replace(binding, schema=replace(binding.schema, labels=column_labels(data)))
        if auto:
            return UnknownKBinding.of(binding, np.array(self.k_prior)), rows
        require_rows(rows.distinct, self.n_components, binding.noun)
        return binding, rows

    def program(self, data: Any, groups: str | None = None) -> Callable[..., None]:
        """The hierarchical NumPyro program, with its priors scaled to `data` and an explicit site `z`.

        Parameters
        ----------
        data : table
            The rows that it observes.
        groups : str, optional
            As in `bm.fit`.

        Returns
        -------
        callable
            Called without arguments it observes `data`; `program(y=None, n_rows=100)` draws new rows. With covariates
            or groups the rows are those of `data`, and `program(y=None)` draws their responses.

        Examples
        --------
        >>> from numpyro import handlers
        >>> program = bm.Mixture(2).program(bm.datasets.faithful())
        >>> handlers.trace(handlers.seed(program, 0)).get_trace()["z"]["value"].shape
        (272,)
        """
        if self.n_components == "auto":
            raise ModelError("A NumPyro program has a fixed size. Ask for that of Mixture(K) for one K.")
        if self.by is not None or (self.weights and self.weights.linked):
            raise ModelError(
                "A program is written for independent rows in one group. For others write your own, for from_numpyro."
            )
        with computing():
            binding, rows = self._bind(data, groups=groups)
        warn_of(screen.signs(binding.inputs(rows)))
        return write_program(binding.target, rows.fields)
