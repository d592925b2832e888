"""What a report is about, and the figures that several of its sections share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.errors import BayesmixError, ModelError
from bayesmix.record import external
from bayesmix.record.record import HasRecord, Record
from bayesmix.report import budget
from bayesmix.report.wording import class_title
from bayesmix.summaries.classes import dependence
from bayesmix.summaries.classes.classification import Classification, classification
from bayesmix.summaries.outcomes.distal import Distal
from bayesmix.text import listing, percent, render

LEVEL = 0.05  # of the tests that a report comments on


class Selection(Protocol):
    """As much of the result of `bm.select` as a report reads."""

    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def fits(self) -> Mapping[Any, HasRecord]: ...
    @property
    def reason(self) -> str: ...
    def enumeration(self) -> pd.DataFrame: ...


@dataclass(frozen=True, eq=False)
class Study:
    """The arguments of `Fit.report`, checked."""

    record: Record
    outcomes: Mapping[str, Distal]
    predictors: pd.DataFrame | None
    rows: bool
    table: Any
    prob: float
    selection: Selection | None = None  # where the fit was chosen
    given_enumeration: pd.DataFrame | None = None
    accuracy: pd.DataFrame | None = None
    reference: Any = None  # the class that a gate's odds are against
    command: str | None = None  # shown in place of the Python that repeats the fit

    def __post_init__(self) -> None:
        if self.table is not None:
            external.screened(self.cells)
        if not isinstance(self.outcomes, Mapping) or not all(isinstance(one, Distal) for one in self.outcomes.values()):
            raise ModelError('outcomes must be a dict of results of distal, such as {"age": fit.distal(data["age"])}.')
        for name, outcome in self.outcomes.items():
            self._require_classes(f"The outcome {name!r}", outcome.means, self.record.n_components)
        if self.predictors is not None:
            _require_table("predictors", self.predictors, "odds_ratio", 'fit.predictors("~ age", data)')
            self._require_classes("The table of predictors", self.predictors, self.record.n_components - 1)
        if self.accuracy is not None:
            _require_table("accuracy", self.accuracy, "fixed", "fit.accuracy()")
        external.class_place(self.record, "reference", self.reference)
        if self.given_enumeration is not None:
            _require_table("enumeration", self.given_enumeration, "n_components", "a selection's enumeration()")

    def _require_classes(self, what: str, table: pd.DataFrame, count: int) -> None:
        found = table.index.unique(0).tolist()
        if len(found) != count or not set(found) <= set(self.record.classes):
            raise ModelError(
                f"{what} is about the classes {listing(found)}, and this fit has {listing(self.record.classes)}. "
                "Compute it from this fit, after any rename."
            )

    @cached_property
    def titled(self) -> Record:
        """The record of the rows that it holds, with its classes named as the page names them."""
        return self.record.on_held_rows.with_classes(self.titles)

    @cached_property
    def thinned(self) -> Record:
        """`titled`, with fewer draws if its rows are very many."""
        return budget.for_row_passes(self.titled)

    @property
    def titles(self) -> list[str]:
        return list(map(class_title, self.record.classes))

    @property
    def shows_rows(self) -> bool:
        """To give a table is to ask for its rows."""
        return self.rows or self.table is not None

    @property
    def noun(self) -> str:
        """What the counts on the page are of."""
        return "sampled row" if self.record.full_data else self.record.noun

    @property
    def interval(self) -> str:
        return f"{percent(self.prob)} {'credible' if self.record.engine.has_posterior else 'confidence'} interval"

    @cached_property
    def chosen(self) -> Any:
        """The key of this fit in the selection."""
        fits = self.selection.fits if self.selection else {}
        return next((key for key, fit in fits.items() if fit.record.draws is self.record.draws), None)

    @property
    def screened(self) -> pd.DataFrame | None:
        """Every model that `bm.cluster` tried, of which the selection's fits are the finalists."""
        return self.selection.table if self.selection and "status" in self.selection.table else None

    @cached_property
    def enumeration(self) -> pd.DataFrame | None:
        if self.given_enumeration is not None or self.selection is None:
            return self.given_enumeration
        # Criteria that count parameters have no meaning where their number is unknown.
        return None if any(f.record.unknown_k for f in self.selection.fits.values()) else self.selection.enumeration()

    @cached_property
    def classification(self) -> Classification:
        return classification(self.thinned, self.prob)

    @cached_property
    def cells(self) -> pd.DataFrame | None:
        """What to show beside a row. Columns that the model doesn't use may be private, so only if they are given."""
        if self.table is not None:
            return external.matched(self.record, self.table, "The report's table")
        binding = self.record.binding
        has_lines = binding.parts and binding.groups is None and not sparse.issparse(binding.table)
        return binding.table[binding.schema.used] if has_lines else None

    def shown(self, text: str) -> str:
        """A finding, a warning or an error as the page may show it."""
        return render(text, rows=self.shows_rows)

    @cached_property
    def n_simulated(self) -> int:
        """Simulated rows are independent, so they say nothing of chance under a design or in a sample of the rows."""
        return budget.n_simulated_tables(self.record) if self.record.has_counts else 0

    @cached_property
    def dependence(self) -> pd.DataFrame | str | None:
        """The table of local dependence, or why it is left out, or None if no two columns are held independent."""
        if not self.record.finite:
            return None
        try:
            pairs = dependence.Pairs.of(self.record, 4 * budget.MAX_CHECKED_COLUMNS)
            if not len(pairs.first) and not pairs.with_covariates:
                return None
            if len(self.record.modelled) > budget.MAX_CHECKED_COLUMNS:
                return "There are too many pairs of columns for a report. fit.local_dependence() lists them."
            return dependence.table(self.titled, self.n_simulated)
        except BayesmixError as error:
            return self.shown(error.text)

    @property
    def n_dependent(self) -> int:
        """How many pairs of columns are more dependent than chance explains."""
        found = self.dependence
        return int(np.sum(found["p_adjusted"] <= LEVEL)) if isinstance(found, pd.DataFrame) else 0


def _require_table(name: str, table: Any, column: str, source: str) -> None:
    if not isinstance(table, pd.DataFrame) or column not in table:
        raise ModelError(f"{name} must be the table from {source}.")
