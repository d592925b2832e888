"""The models that suit a table's columns and width, as points that a search can move between."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis.scales import scales
from bayesmix.data.column import Column, as_numbers, without_limits
from bayesmix.data.domains import BINARY, LEVEL, REAL, Domain
from bayesmix.data.kinds import guess_domains, limits
from bayesmix.data.table import Table, column_names
from bayesmix.families import (
    Bernoulli,
    Categorical,
    Censored,
    Columns,
    Gaussian,
    LatentTrait,
    LogNormal,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
    SkewNormal,
    SkewT,
    StudentT,
)
from bayesmix.families.base import FamilySpec
from bayesmix.families.gaussian.any_form import AnyForm
from bayesmix.families.gaussian.factors import Factors
from bayesmix.families.gaussian.forms import CODES, Form
from bayesmix.findings.thresholds import TRAIT_ITEMS
from bayesmix.models.mixture.choice import Choice, blocks_of, response_of

FACTORS, SHARED_FACTORS = "factors", "shared factors"
SKEWED = "SkewNormal", "SkewT"
N_FACTORS = 1, 2, 3, 4, 6, 8

_MAX_FOR_NUTS, _MAX_FOR_GIBBS = 15, 40  # columns with whole matrices, which NUTS is slow to sample
_WIDE = 8  # columns, from which shrinkage is tried, and factors if rows are few
_ROWS_FOR_A_COLUMN = 10  # with fewer, factors are tried. A skewed component needs as many
_MOST_WITH_TRAITS = 6  # components. Each costs some thirty without
_MAX_TRAIT_ITEMS, _ROWS_FOR_SCALES = 100, 20_000
_MAX_RATINGS, _MIN_ROWS_FOR_A_RATING = 11, 4  # a scale from 0 to 10 has 11 points
_MAX_LEAST_COUNT, _MAX_POISSON = 2, 60  # whole numbers that stay far from 0 are as good as measurements


class Candidate(NamedTuple):
    """One model. A field that the table has no use for keeps its default."""

    k: int
    form: str = "VVI"
    n_factors: int = 0
    tails: str = "Gaussian"  # the family of the measurements
    ratings: str = "Categorical"  # that of ordered answers
    counts: str = "Gaussian"  # that of counts, which under "Gaussian" join the measurements
    shrink: bool = False
    traits: int = 0  # how many the ratings and yes/no items share: none, one, or one for each of the menu's scales
    given: int | None = None  # the place of a family that the user gave, which replaces all of the above

    @property
    def kind(self) -> Self:
        """What the models along one line of the plot have in common."""
        return self._replace(k=0)

    @property
    def needs_prior(self) -> bool:
        """Only a prior can shrink, or keep a shape finite, so such a model climbs to its posterior mode."""
        return self.shrink or self.tails in SKEWED

    @property
    def conjugate(self) -> bool:
        """Whether its families are known to be, so that Gibbs can sample it."""
        by_gradients = {self.tails, self.ratings, self.counts} & {"StudentT", *SKEWED, "Ordinal", "NegativeBinomial"}
        return (
            not (by_gradients or self.n_factors or self.traits) and self.given is None and Form.named(self.form).whole
        )


@dataclass(frozen=True)
class Menu:
    """What may be tried on one table."""

    # Each column is a "measurement", "count", "rating", "binary" or "level", or a measurement that stands "apart"
    # from the others, because it is censored or is one for each subject.
    kinds: dict[str, str]
    n_rows: float
    positive: bool = False  # all measurements and counts are above 0
    ratings_count: bool = False  # all ratings may be small counts
    only: FamilySpec | None = None  # a sparse matrix has one family that can read it
    limits: dict[str, dict[str, Any]] = field(default_factory=dict)  # the bounds that cells such as "<0.5" give
    given: tuple[FamilySpec | Columns, ...] = ()  # the user's own
    recorded: FamilySpec | Columns | None = None  # one of them that says how the data was recorded, as all must then
    scales: tuple[tuple[str, ...], ...] = ()  # the items that go together, of those that could share a trait

    @classmethod
    def of(cls, table: Table, reserved: Collection[str], n_rows: float, per_subject: Collection[str] = ()) -> Self:
        """`reserved` columns are not clustered on."""
        if sparse.issparse(table):
            family = Bernoulli() if BINARY.contains(table.data).all() else Multinomial()
            return cls(dict.fromkeys(column_names(table), "binary"), n_rows, only=family)
        domains = guess_domains(table.drop(columns=list(reserved)))
        censored = {name: found for name in domains if domains[name] is REAL and (found := limits(table[name]))}
        kinds = {name: "apart" if name in censored else _kind(table[name], domains[name], n_rows) for name in domains}
        kinds |= {name: "apart" for name in per_subject if kinds[name] in ("measurement", "count")}
        measured = [name for name, kind in kinds.items() if kind in ("measurement", "count", "apart")]
        numbers = [as_numbers(without_limits(table[name])[0]) for name in measured]
        ratings = [table[name] for name, kind in kinds.items() if kind == "rating"]
        countable = all(cells.dtype.kind in "iuf" and cells.min() == 0 for cells in ratings)
        menu = cls(kinds, n_rows, not any((values <= 0).any() for values in numbers), countable, limits=censored)
        items = [name for name in menu.columns("rating", "binary") if name not in per_subject]
        return replace(menu, scales=_scales(table[items], kinds))

    @classmethod
    def as_recorded(cls, family: FamilySpec | Columns, choices: Sequence[Choice], n_rows: float) -> Self:
        """Its plain Gaussian blocks may take other forms and tails. The others stay as they are, as yes and no do."""
        kinds = {name: "measurement" if _is_open(own.family) else "binary" for own in choices for name in own.columns}
        return cls(kinds, n_rows, recorded=family)

    def offering(self, given: tuple[FamilySpec | Columns, ...]) -> Self:
        return replace(self, given=given)

    def columns(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]

    def n_measured(self, candidate: Candidate) -> int:
        return len(self.columns("measurement", *["count"] * (candidate.counts == "Gaussian")))

    @property
    def wide(self) -> bool:
        return len(self.kinds) >= _WIDE and self.only is None and self.recorded is None

    @property
    def narrow(self) -> bool:
        """Whether every form is tried, at little cost."""
        return len(self.columns("measurement", "count")) <= _MAX_FOR_NUTS

    @property
    def fewest_charged(self) -> float:
        """BIC charges each parameter the log of all rows, though a component's own are learnt from its rows alone.

        With hundreds of parameters in each, that hides all but the largest clusters. So a table with too many columns
        for a whole covariance charges them by their own rows (Zhao, Jin and Shi 2015), but by no fewer than this.
        """
        width = len(self.columns("measurement"))
        return width if width > _MAX_FOR_GIBBS else np.inf

    def anchors(self, k: int) -> list[Candidate]:
        """The few unlike models with which the search begins. The first suits any table."""
        plain = Candidate(k)
        found = [plain, plain._replace(form="EEE"), plain._replace(form="VVV")]
        found += [plain._replace(shrink=True), plain._replace(form=SHARED_FACTORS, n_factors=N_FACTORS[0])]
        if self.n_measured(plain) > _MAX_FOR_GIBBS:  # in place of whole matrices
            found.append(plain._replace(form=FACTORS, n_factors=N_FACTORS[1]))
        found += [plain._replace(ratings="Ordinal"), plain._replace(counts="NegativeBinomial")]
        return self.suitable([*found, *self._given(k)])

    def with_traits(self, k: int, like: Candidate) -> list[Candidate]:
        """The models whose items share one trait, or one for each scale. Their other columns are as in `like`."""
        plain = like._replace(k=k, shrink=False, given=None, ratings="Ordinal")
        return self.suitable([plain._replace(traits=count) for count in sorted({1, len(self.scales)}) if self.scales])

    def _given(self, k: int) -> list[Candidate]:
        return [Candidate(k, given=place) for place in range(len(self.given))]

    def variants(self, candidate: Candidate, n_factors: int) -> list[Candidate]:
        """The models with the same K that differ from this one in one respect. `n_factors` is the best so far."""
        return self.suitable(list(self._changes(candidate, n_factors)))

    def _changes(self, own: Candidate, n_factors: int) -> Iterator[Candidate]:
        yield from (Candidate(own.k, form, shrink=True) for form in ("VVI", "EEI"))
        yield from self._given(own.k)
        own = own._replace(shrink=False, given=None)
        # The freest forms go first, since their likelihoods bound the others'.
        for form in ("VVV", "VVI", *reversed(CODES)):
            yield own._replace(form=form, n_factors=0)
        yield from (
            own._replace(form=form, n_factors=own.n_factors or n_factors, tails="Gaussian")
            for form in (SHARED_FACTORS, FACTORS)
        )
        yield from (own._replace(tails=tails) for tails in ("Gaussian", "StudentT", *SKEWED * (own.tails in SKEWED)))
        yield own._replace(tails="LogNormal", form="VVI", n_factors=0)
        yield from (own._replace(ratings=family) for family in ("Categorical", "Ordinal", "Poisson"))
        yield from (own._replace(counts=family) for family in ("Gaussian", "Poisson", "NegativeBinomial"))

    def suitable(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those that the table can support, each once and in its simplest spelling."""
        return list(dict.fromkeys(one for one in map(self._simplest, candidates) if self._suits(one)))

    def _simplest(self, own: Candidate) -> Candidate:
        if own.given is not None:
            return own
        own = own if self.columns("rating") else own._replace(ratings="Categorical")
        own = own if self.columns("count") else own._replace(counts="Gaussian")
        if own.k == 1 and not own.traits:
            own = own._replace(shrink=False, ratings=own.ratings.replace("Ordinal", "Categorical"))
        if not (width := self.n_measured(own)):
            skewed = own.tails == "LogNormal" and self.columns("apart")
            return own._replace(form="VVI", n_factors=0, tails="LogNormal" if skewed else "Gaussian")
        if own.n_factors:
            return own._replace(form=SHARED_FACTORS) if own.k == 1 else own
        if width == 1:
            return own._replace(form="EEI" if own.k > 1 and own.form[0] == "E" else "VVI")
        if own.k == 1:  # nothing can vary between components
            return own._replace(form="VII" if own.form[1] == "I" else "VVI" if own.form[2] == "I" else "VVV")
        return own

    def _suits(self, own: Candidate) -> bool:
        width = self.n_measured(own)
        if own.traits and (own.shrink or own.ratings == "Poisson" or own.k > _MOST_WITH_TRAITS):
            return False
        if own.tails == "LogNormal" and not (self.positive and own.form == "VVI"):
            return False
        if own.ratings == "Poisson" and not self.ratings_count:
            return False
        if self.recorded and (own.n_factors or not Form.named(own.form).whole or own.tails not in self._tails):
            return False
        if own.tails in SKEWED:
            free = own.form == ("VVV" if width > 1 else "VVI") and not (own.shrink or own.n_factors)
            return free and width <= _MAX_FOR_NUTS and self.n_rows >= _ROWS_FOR_A_COLUMN * width * own.k
        if own.shrink:
            plain = Candidate(own.k, own.form, shrink=True)
            return self.wide and own == plain and own.form in ("EEI", "VVI")
        if own.n_factors:
            identified = (width - own.n_factors) ** 2 > width + own.n_factors  # Ledermann's bound
            needed = width > _MAX_FOR_NUTS or (width >= _WIDE and self.n_rows < _ROWS_FOR_A_COLUMN * width)
            return needed and identified and own.tails == "Gaussian"
        form = Form.named(own.form)
        if form.diagonal:
            return own.tails != "StudentT" or width <= _MAX_FOR_GIBBS
        rows_for_a_matrix = self.n_rows / (own.k if form.orientation == "V" else 1)
        widest = _MAX_FOR_GIBBS if form.whole and own.tails == "Gaussian" else _MAX_FOR_NUTS
        return width <= widest and rows_for_a_matrix >= 2 * width

    @property
    def _tails(self) -> tuple[str, ...]:
        """Those that go with what is `recorded`."""
        noisy = any(getattr(family.latent, "errors", None) for _, family in blocks_of([self.recorded]))
        return ("Gaussian",) if noisy else ("Gaussian", "StudentT", *SKEWED)

    def family(self, candidate: Candidate) -> FamilySpec | Columns:
        if candidate.given is not None:
            return self.given[candidate.given]
        if self.recorded is None:
            return self._blocks(_families(candidate), candidate.traits)
        latent = _for_measurements(candidate)
        blocks = {key: own.around(latent) if _is_open(own) else own for key, own in blocks_of([self.recorded])}
        return blocks[None] if None in blocks else Columns(blocks)

    def with_switches(self, candidate: Candidate) -> FamilySpec | Columns | None:
        """The same with the form and tails of its measurements left open, if it is a model of which those are all."""
        if (
            candidate.needs_prior
            or candidate.n_factors
            or candidate.traits
            or candidate.given is not None
            or self.recorded
        ):
            return None
        return self._blocks(_families(candidate, None if candidate.tails == "LogNormal" else AnyForm()))

    def _blocks(self, families: dict[str, Any], n_traits: int = 0) -> FamilySpec | Columns:
        if self.only is not None:
            return self.only
        shared, apart = dict[FamilySpec, list[str]](), dict[Any, FamilySpec]()
        scales = self.scales if n_traits > 1 else (sum(self.scales, ()),) * n_traits
        for scale in scales:
            apart[scale] = LatentTrait(families["rating" if "rating" in map(self.kinds.get, scale) else "binary"])
        for name, kind in self.kinds.items():
            if any(name in scale for scale in scales):
                continue
            if kind != "apart":
                shared.setdefault(families[kind], []).append(name)
            else:
                apart[name] = Censored(families[kind], **self.limits[name]) if name in self.limits else families[kind]
        blocks = {tuple(names): family for family, names in shared.items()} | apart
        return Columns(blocks) if len(blocks) > 1 else next(iter(blocks.values()))

    def describe(self, candidate: Candidate) -> str:
        """The families as they would be written, without their columns."""
        family = self.family(candidate)
        text = " + ".join(repr(own) for _, own in family.blocks) if isinstance(family, Columns) else repr(family)
        text = re.sub(r"(LatentTrait\(\w+\(\)\))( \+ \1)+", lambda own: f"{own[0].count('+') + 1} x {own[1]}", text)
        text = re.sub(r"(?<=Gaussian\()covariance=|df=None(, )?", "", text)
        return text if candidate.given is None else f"{text}, your family {candidate.given + 1}"


def _scales(items: pd.DataFrame, kinds: dict[str, str]) -> tuple[tuple[str, ...], ...]:
    if not TRAIT_ITEMS <= items.shape[1] <= _MAX_TRAIT_ITEMS:
        return ()
    items = items.iloc[:: 1 + len(items) // _ROWS_FOR_SCALES]
    domains = {name: BINARY if kinds[name] == "binary" else LEVEL for name in items}
    codes = np.column_stack([Column.learn(items[name], own).encode(items[name]) for name, own in domains.items()])
    scale = scales(codes, np.ones(len(codes)))
    found = (tuple(items.columns[scale == number]) for number in dict.fromkeys(scale))
    return tuple(own for own in found if len(own) >= TRAIT_ITEMS)


def is_recorded(family: FamilySpec | Columns) -> bool:
    """Whether it says that some column has errors, or is censored, binned or truncated."""
    responses = [response_of(own) for _, own in blocks_of([family])]
    return any(len(own.layers) > 1 or getattr(own, "errors", None) for own in responses)


def _is_open(family: FamilySpec) -> bool:
    return type(family.latent) is Gaussian and not (family.priors or family.fixed)


def _for_measurements(own: Candidate) -> FamilySpec:
    if own.tails in SKEWED:
        return SkewNormal() if own.tails == "SkewNormal" else SkewT()
    if own.n_factors:
        return Factors(own.n_factors, shared=own.form == SHARED_FACTORS)
    if own.tails == "Gaussian":
        return Gaussian(own.form, shrink=own.shrink)
    return StudentT(covariance=own.form) if own.tails == "StudentT" else LogNormal()


def _families(own: Candidate, measurement: FamilySpec | None = None) -> dict[str, Any]:
    """The family for each kind of column."""
    measurement = measurement or _for_measurements(own)
    named: dict[str, FamilySpec] = {
        "Gaussian": measurement,
        "Categorical": Categorical(shrink=own.shrink),
        "Ordinal": Ordinal(),
    }
    named |= {"Poisson": Poisson(), "NegativeBinomial": NegativeBinomial()}
    return {
        "measurement": measurement,
        "apart": LogNormal() if own.tails == "LogNormal" else Gaussian(),
        "count": named[own.counts],
        "rating": named[own.ratings],
        "binary": Bernoulli(shrink=own.shrink),
        "level": named["Categorical"],
    }


def _kind(cells: pd.Series, domain: Domain, n_rows: float) -> str:
    """A Gaussian would collapse onto the few values of a rating, so ratings are never measurements."""
    if domain is BINARY:
        return "binary"
    if domain is LEVEL:
        ordered = isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered
        return "rating" if ordered and cells.nunique() > 1 else "level"
    numbers = as_numbers(cells)
    values = np.unique(numbers[~np.isnan(numbers)])
    if len(values) < 2 or (values % 1).any():
        return "measurement"
    few = len(values) <= _MAX_RATINGS and n_rows >= _MIN_ROWS_FOR_A_RATING * len(values)
    if few and np.ptp(values) < 2 * len(values) and cells.dtype.kind in "iuf":
        return "rating"
    like_poisson = np.nanmean(numbers) / 2 < np.nanvar(numbers) < 2 * np.nanmean(numbers) and values[-1] < _MAX_POISSON
    return "count" if values[0] >= 0 and (values[0] <= _MAX_LEAST_COUNT or like_poisson) else "measurement"
