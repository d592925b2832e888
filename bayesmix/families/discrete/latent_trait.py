"""Items that go together within a class, because they measure one trait."""

from dataclasses import KW_ONLY, dataclass, replace

from bayesmix.data.domains import Domain
from bayesmix.density.grid import MAX_NODES
from bayesmix.errors import DataError, ModelError, require_count
from bayesmix.families.base import Cells, Family, FamilySpec, require_flag
from bayesmix.families.columns import require_family
from bayesmix.families.discrete.bernoulli import Bernoulli
from bayesmix.families.discrete.categorical import Categorical
from bayesmix.families.discrete.graded import Graded, YesOrNo
from bayesmix.families.discrete.ordinal import Ordinal
from bayesmix.findings import UseFamily
from bayesmix.findings.thresholds import TRAIT_ITEMS
from bayesmix.text import listing


@dataclass(frozen=True, repr=False)
class LatentTrait(FamilySpec):
    """Yes/no or ordered items that share one normal trait within the class, so that they depend on each other.

        P(y_d <= level l | t) = 1 / (1 + exp(location_d + loading_d t - thresholds_dl))        t ~ Normal(0, 1)

    That is a mixture of graded response models, and the random-effects model of diagnostic tests. The posterior has
    `location`, `loading` and any `thresholds`. Its `probs`, or `mu` for yes/no items, are averaged over the trait. A
    trait has no direction, so it is turned to make the largest loadings positive. In `Columns`, each block has its own.

    Parameters
    ----------
    family : family
        `Bernoulli()`, `Ordinal()`, or `Categorical()` for ordered levels whose thresholds differ by class too.
    shared : bool, default True
        All components have the same loadings.
    nodes : int, optional
        How many points the integral over the trait takes. By default 25, and more from 13 items.
    priors : dict of str to Distribution, optional
        NumPyro distributions for "location", "loading" and "spacing", in place of Normal(0, 3), Normal(0, 2) and
        LogNormal(0, 1).
    fixed : dict, optional
        Known values of "location", "loading" or "thresholds".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> answers = rng.logistic(size=(5000, 4)) < rng.normal(size=(5000, 1)) * [2, 2, 1, -1]
    >>> fit = bm.fit(bm.Mixture(1, bm.LatentTrait(bm.Bernoulli())), answers, "em")
    >>> fit.posterior["loading"].values.squeeze().round()
    array([ 2.,  2.,  1., -1.])
    """

    family: FamilySpec
    _: KW_ONLY
    shared: bool = True
    nodes: int | None = None

    prior_names = ("location", "loading", "spacing")
    fixed_names = ("location", "loading", "thresholds")

    def __post_init__(self) -> None:
        require_family(self.family)
        if self.family not in (Bernoulli(), Ordinal(), Categorical()) or self.family.priors or self.family.fixed:
            raise ModelError(
                f"LatentTrait takes Bernoulli(), Ordinal() or Categorical() with no options, and not {self.family!r}. "
                "Give priors and fixed values to LatentTrait itself. For measurements, use "
                f"{UseFamily((), 'Factors', '1').text}."
            )
        super().__post_init__()
        require_flag("shared", self.shared)
        if self.nodes is not None:
            require_count("nodes", self.nodes, 2, MAX_NODES)

    def _shown_options(self) -> list[str]:
        return [repr(self.family), *["shared=False"] * (not self.shared), *[f"nodes={self.nodes}"] * bool(self.nodes)]

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return self.family.domain

    def bind(self, cells: Cells) -> Family:
        if len(names := tuple(column.name for column in cells.columns)) < TRAIT_ITEMS:
            raise DataError(
                f"A trait needs {TRAIT_ITEMS} items or more, and {self!r} is given {listing(names)}. Add items to the "
                f"block, or use {UseFamily(names, 'Categorical', 'joint').text}."
            )
        kind = YesOrNo if isinstance(self.family, Bernoulli) else Graded
        if kind is YesOrNo:
            cells = cells._replace(columns=tuple(replace(column, levels=(0, 1)) for column in cells.columns))
        own_thresholds = isinstance(self.family, Categorical)
        return kind(self.shared, own_thresholds, self.nodes, priors=self.priors).bind(cells)
