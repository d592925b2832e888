"""A model that has met its data. The layers above ask it, and never look for what kind of model it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data import screen
from bayesmix.data.align import Roster
from bayesmix.data.domains import Domain
from bayesmix.data.rows import Rows, take_rows
from bayesmix.data.schema import Schema
from bayesmix.data.screen.base import Input
from bayesmix.data.table import Table, renamed, with_own_labels
from bayesmix.density.base import Target, Variable
from bayesmix.errors import ModelError
from bayesmix.findings import warn_of
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.inputs import table_inputs
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import either


class Observed(NamedTuple):
    """One column of the rows. `levels` names the codes 0, 1, ... of a column of answers."""

    name: str
    field: str
    position: int
    domain: Domain
    levels: tuple[Any, ...] | None = None
    modelled: bool = True  # a covariate is not

    def cells(self, fields: Params) -> Array:
        """A float for each measurement, row after row, with NaN for a gap."""
        field = fields[self.field]
        if sparse.issparse(field):
            return field[:, [self.position]].toarray().ravel()
        return np.asarray(field.reshape(len(field), -1)[:, self.position], float)


@dataclass(frozen=True)
class Binding(ABC):
    """The target, and the names that the target does without.

    The defaults are those of a user's program, which names no families. It has no parts and an empty schema and table,
    so whatever goes over those does nothing, and whatever needs them calls `require_families`.
    """

    target: Target
    classes: list[Any]  # the name of each component
    remarks: list[str]  # for whoever prints the fit
    labelled: bool  # False if the rows came as bare arrays, so that no index can match other input to them
    schema: Schema = field(default_factory=lambda: Schema((), ()))
    choices: Sequence[Choice] = ()  # the family of each part, as it was written
    table: Table = field(default_factory=pd.DataFrame)  # the training data as it was given

    # What it is

    @property
    @abstractmethod
    def variables(self) -> dict[str, Variable]:
        """The quantities that it reports."""

    @property
    def generated(self) -> dict[str, Variable]:
        """Those that are worked out after the fit, from the relabelled draws."""
        return {}

    def is_random(self, name: str) -> bool:
        """Whether a generated quantity needs a draw of z."""
        return False

    def generate(self, reported: Mapping[str, Array], z: Array, keys: Array, given_data: bool = True) -> Params:
        """Their values [S, ...], from draws of the parameters and z [S, N], of the posterior or else the prior."""
        return {}

    @property
    def coords(self) -> dict[str, list[Any]]:
        """The labels along their axes."""
        return {"component": self.classes}

    @property
    @abstractmethod
    def chosen_priors(self) -> dict[str, str]:
        """The raw parameters whose priors the user wrote, each with the name that the user knows it by."""

    @property
    @abstractmethod
    def lower_levels(self) -> list[str]:
        """The raw parameters whose priors are part of a hierarchy, and so of the model, and are not in doubt."""

    @property
    def unshown(self) -> list[str]:
        """The variables that a printed fit leaves to `summary`."""
        return []

    @property
    def has_pi(self) -> bool:
        """Whether it reports the classes' sizes."""
        return "pi" in self.variables and self.variables["pi"].dims == ("component",)

    @property
    def parts(self) -> tuple[Part, ...]:
        return ()

    @property
    def weights(self) -> Weights | None:
        return None

    @property
    def groups(self) -> str | None:
        """The column that names each measurement's subject."""
        return self.schema.groups

    @property
    def noun(self) -> str:
        """What owns one z."""
        return "row" if self.groups is None else "subject"

    @property
    def unit_noun(self) -> str:
        """What is independent of the others."""
        return self.schema.links.noun if self.schema.links else self.noun

    @property
    def varies(self) -> bool:
        """Whether some column has other parameters in each known group."""
        return len({part.group for part in self.parts} - {None}) > 1

    def in_group(self, group: int) -> Self:
        """With only the parts that describe one known group."""
        return self

    @property
    @abstractmethod
    def n_cells(self) -> float:
        """How many different rows are possible; infinite unless every column has few values."""

    @property
    def description(self) -> list[str]:
        """Lines that tell the user what is being fitted."""
        return self.remarks

    def hints(self, rows: Rows, guessed: bool) -> list[str]:
        """Lines about families that might suit the rows better. `guessed` says that the user named none."""
        return []

    @abstractmethod
    def columns(self, rows: Rows) -> list[Observed]:
        """The modelled columns of the training rows, and then the others."""

    # What it can't do

    def require_families(self, what: str, instead: str) -> None:
        if not self.parts:
            raise ModelError(
                f"{what} needs a {either('bm.Mixture', 'built-in model')}. For your own program, use {instead}."
            )

    @property
    def why_no_scores(self) -> str:
        """Why its rows' log-likelihoods would mislead, and what to do, if they would."""
        return ""

    def require_scores(self, what: str) -> None:
        if self.why_no_scores:
            raise ModelError(f"{what} needs each row's own likelihood, and {self.why_no_scores}")

    def require_fit(self, rows: Rows, uses_prior: bool, has_posterior: bool = True) -> None:
        """Refuse a new fit that could only mislead. A saved one opens all the same."""
        return

    # Rows in

    @abstractmethod
    def read(self, data: Any) -> Rows:
        """New data, encoded as the training data was."""

    @abstractmethod
    def read_screened(self, data: Any, training: Rows) -> Rows:
        """`read`, with a warning of any cell that looks like a code beside the `training` rows."""

    @abstractmethod
    def read_covariates(self, data: Any) -> Rows:
        """New rows to be drawn, which may lack what the model describes."""

    @abstractmethod
    def inputs(self, rows: Rows) -> list[Input]:
        """The columns of the training rows that have any weight, as the screen takes them."""

    def roster(self, rows: Rows) -> Roster:
        """The training rows, for other input to be matched to."""
        if not self.parts or sparse.issparse(self.table):
            return Roster(rows.index, labelled=self.labelled)
        withheld = tuple(name for name in self.schema.inputs if name not in self.table)
        return Roster(self.table.index, self.schema.subjects(self.table), self.table, self.labelled, withheld)

    def new_table(self, data: Any) -> Table:
        """New data under the training table's names, once it has been screened. It may lack some of the columns."""
        table, columns_of = self.schema.align(data), partial(table_inputs, self.schema, self.parts)
        warn_of(screen.signs_in_new_rows(columns_of(table), partial(columns_of, self.table)))
        return table

    def counted_table(self, rows: Rows) -> Table:
        """The lines of the training table whose rows have any weight."""
        if rows.weight.all() or sparse.issparse(self.table) or not self.parts:
            return self.table
        subjects = self.schema.subjects(self.table)
        return self.table[(rows.weight[subjects.codes] if subjects else rows.weight) > 0]

    def without_blanks(self, rows: Rows) -> Rows:
        """The same rows, with weight 0 for those that add nothing to the likelihood and so must count nowhere."""
        return rows

    def largest_cell(self, rows: Rows) -> tuple[str, float] | None:
        """The column and size of the largest cell or covariate, if columns have names."""
        return None

    # Rows out

    @property
    @abstractmethod
    def observed_fields(self) -> list[str]:
        """The fields of the rows that it gives a density."""

    @abstractmethod
    def observations(self, fields: Params) -> Params:
        """The cells [measurements] of each column that it describes, with levels as codes and NaN for gaps."""

    @abstractmethod
    def write(self, fields: Params) -> pd.DataFrame:
        """Encoded rows in the user's terms."""

    def blank_rows(self, rows: Rows, count: int) -> Params:
        """The fields of single measurements with nothing observed, and with the covariates of the first of `rows`."""
        return take_rows(rows.fields, np.zeros(count, int))

    # Other forms of it

    def from_report(self, reported: Params) -> Params:
        """The parameters behind values that are named and shaped as in `fit.posterior`."""
        return reported

    def with_components(self, target: Target, n_components: int, remark: str) -> "Binding":
        """With K unknown, the same model with K fixed. `target` is the form of it that was sampled."""
        raise TypeError("The model has a fixed K.")

    def without_unused_columns(self) -> Self:
        """They may be private, as may the table's `attrs` or whatever a subclass of DataFrame carries."""
        if not self.parts or sparse.issparse(self.table):
            return self
        table, names = self.table, self.schema.used
        kept = pd.DataFrame(with_own_labels(table.copy(deep=False)).iloc[:, table.columns.get_indexer(names)])
        kept.attrs = {}
        return replace(self, table=renamed(kept, names))
